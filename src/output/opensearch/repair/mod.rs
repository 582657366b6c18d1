//! Gets a document indexed although OpenSearch refuses one of its fields.
//!
//! A refused document climbs a ladder, one rung for each refusal: the offending fields move into
//! [`REPAIR_FIELD`] as JSON text; then all of it goes there; then all of it goes into a text field
//! that the index already has, because at the field limit the repair field is refused too. Only
//! then is it rejected. Every attempt starts from the original, and has its id.
//!
//! Text escapes an ingest pipeline's `remove`, so an index with a pipeline gets no repair unless
//! the user allows it. Nor does an update, whose text would replace that of an earlier repair.

mod culprit;
mod knowledge;
mod rewrite;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use self::culprit::{Culprit, Diagnosis, Form};
pub use self::knowledge::Knowledge;
use self::knowledge::Mapping;
use self::rewrite::{as_text, without};
use super::action::{Action, unpack};
use super::site::Site;
use crate::event::msgpack::Value;
use crate::metrics::{Counter, Metrics};
use crate::output::{Answer, Cause, Commit, OutputContext, Verdict};

const REPAIR_FIELD: &str = "logweir_repaired";
/// OpenSearch names one field at a time. After this many, the whole document becomes text.
const MAX_FIELD_ROUNDS: usize = 8;
/// Index and field names come from senders, so the series are bounded.
const MAX_SERIES: usize = 1000;

pub struct Repair {
    output: String,
    despite_pipelines: bool,
    time_key: String,
    metrics: Metrics,
    requests: Counter,
    series: Mutex<HashSet<(String, String)>>,
}

/// One item of a bulk request.
struct Item<'r> {
    index: &'r str,
    action: &'r [u8],
    original: &'r [u8],
    rung: Rung,
    /// What is sent in place of the original, and the name of the field to blame.
    repaired: Option<(Vec<u8>, String)>,
}

enum Rung {
    Fields { culprits: Arc<[Culprit]>, rounds: usize },
    AllInRepairField,
    AllInOtherField,
}

impl Repair {
    pub fn new(context: &OutputContext<'_>, despite_pipelines: bool, time_key: &str) -> Self {
        let (output, metrics) = (context.name, context.metrics);
        Self {
            output: output.to_owned(),
            despite_pipelines,
            time_key: time_key.to_owned(),
            metrics: metrics.clone(),
            requests: metrics.counter(
                "logweir_opensearch_repair_requests_total",
                "Further bulk requests that repairs took.",
                &[("output", output)],
            ),
            series: Mutex::default(),
        }
    }

    /// Sends `body`, whose `count` documents go to `indices` in runs, and repairs what is refused.
    pub async fn send(
        &self,
        site: &Site,
        body: Bytes,
        count: usize,
        indices: &[(String, usize)],
    ) -> Commit {
        let mut known = HashMap::default();
        for (index, _) in indices {
            if let Some(culprits) = site.knowledge.culprits(index)
                && self.is_allowed(site, index).await == Ok(true)
            {
                known.insert(index.as_str(), culprits);
            }
        }
        let (has_conflicts, time_key) = (!known.is_empty(), &self.time_key);
        let mut items = Vec::new();
        let mut commit = if has_conflicts {
            items = to_items(&body, indices, &known, time_key);
            site.post(join(items.iter()), count).await
        } else {
            site.post(body.clone(), count).await
        };
        match &mut commit.answer {
            Answer::Delivered => items.iter().for_each(|item| self.count(item)),
            Answer::Each(verdicts) => {
                if !has_conflicts {
                    items = to_items(&body, indices, &known, time_key);
                }
                self.mend(site, &mut items, verdicts).await;
                let delivered = items
                    .iter()
                    .zip(&*verdicts)
                    .filter(|(_, verdict)| **verdict == Verdict::Delivered);
                delivered.for_each(|(item, _)| self.count(item));
            }
            Answer::AllBut(_) | Answer::Failed(_) | Answer::Split(_) => {}
        }
        commit
    }

    async fn is_allowed(&self, site: &Site, index: &str) -> Result<bool, Cause> {
        Ok(!site.knowledge.has_pipeline(&site.cluster, index).await? || self.despite_pipelines)
    }

    /// Sends the refused items again until each is taken or at the top of the ladder.
    async fn mend(&self, site: &Site, items: &mut [Item<'_>], verdicts: &mut [Verdict]) {
        let mut open: Vec<_> = (0..items.len()).collect();
        loop {
            let (mut again, mut mappings) = (Vec::new(), HashMap::default());
            for position in open {
                let Verdict::Reject(Cause { reason: "mapping", detail }) = &verdicts[position]
                else {
                    continue;
                };
                match self.climb(site, &mut items[position], detail, &mut mappings).await {
                    Ok(true) => again.push(position),
                    Ok(false) => {}
                    Err(cause) => verdicts[position] = Verdict::Retry(cause),
                }
            }
            if again.is_empty() {
                return;
            }
            // Repairs make documents larger, so a request that fitted before may need splitting.
            let mut parts = vec![&again[..]];
            while let Some(part) = parts.pop() {
                self.requests.inc();
                let answer = site
                    .post(join(part.iter().map(|&position| &items[position])), part.len())
                    .await
                    .answer;
                if matches!(answer, Answer::Split(_)) && part.len() > 1 {
                    parts.extend(part.chunks(part.len().div_ceil(2)));
                    continue;
                }
                for (nth, &position) in part.iter().enumerate() {
                    verdicts[position] = match &answer {
                        Answer::Delivered => Verdict::Delivered,
                        Answer::Each(verdicts) => verdicts[nth].clone(),
                        Answer::AllBut(others) => others
                            .iter()
                            .find(|(at, _)| *at == nth)
                            .map_or(Verdict::Delivered, |(_, verdict)| verdict.clone()),
                        Answer::Split(verdict) => verdict.clone(),
                        Answer::Failed(cause) => Verdict::Retry(cause.clone()),
                    };
                }
            }
            open = again;
        }
    }

    /// Gives the item its next form. False if there is none.
    async fn climb<'r>(
        &self,
        site: &Site,
        item: &mut Item<'r>,
        error: &str,
        mappings: &mut HashMap<&'r str, Mapping>,
    ) -> Result<bool, Cause> {
        // A strict mapping is its owner's decision against unknown fields, and so against this one.
        if error.starts_with("400 strict_")
            || is_update(item.action)
            || !self.is_allowed(site, item.index).await?
        {
            return Ok(false);
        }
        let diagnosis = culprit::diagnose(error);
        let needs_mapping = matches!(diagnosis, Diagnosis::FieldLimit(_))
            || matches!(item.rung, Rung::AllInRepairField);
        if needs_mapping && !mappings.contains_key(item.index) {
            mappings.insert(item.index, Mapping::fetch(&site.cluster, item.index).await?);
        }
        let (mapping, time_key) = (mappings.get(item.index), &self.time_key);
        let other_field = mapping.and_then(|mapping| mapping.text_field.as_deref());
        let (rung, field) = match (&item.rung, other_field) {
            (Rung::Fields { culprits, rounds }, _) => {
                let culprit = Self::blame(site, item, diagnosis, mapping)
                    .filter(|_| *rounds < MAX_FIELD_ROUNDS);
                let culprits: Arc<[_]> = culprits.iter().cloned().chain(culprit).collect();
                let repaired = without(item.original, &culprits, time_key);
                if repaired.is_some() && repaired != item.repaired {
                    (item.rung, item.repaired) =
                        (Rung::Fields { culprits, rounds: rounds + 1 }, repaired);
                    return Ok(true);
                }
                (Rung::AllInRepairField, REPAIR_FIELD)
            }
            (Rung::AllInRepairField, Some(field)) => (Rung::AllInOtherField, field),
            _ => return Ok(false),
        };
        (item.rung, item.repaired) =
            (rung, Some((as_text(item.original, field, time_key), "(all)".to_owned())));
        Ok(true)
    }

    /// The culprit in this item. What will hold for later documents too is learned.
    fn blame(
        site: &Site,
        item: &Item<'_>,
        diagnosis: Diagnosis,
        mapping: Option<&Mapping>,
    ) -> Option<Culprit> {
        let learn = |culprit: &Culprit| site.knowledge.learn(item.index, culprit.clone());
        match diagnosis {
            Diagnosis::Field(path, forms) => {
                // For a number out of range, the error names a type that the field never got. So only
                // the form that was refused just now is sure to be refused again.
                let document = unpack(item.original);
                for lasting in forms.iter().map(|&form| [Culprit::Field(path.clone(), form)]) {
                    if culprit::split(Value::trusted(&document), &lasting).first.is_some() {
                        learn(&lasting[0]);
                    }
                }
                Some(Culprit::Field(path, Form::Any))
            }
            Diagnosis::Everywhere(culprit) => Some(culprit).inspect(learn),
            Diagnosis::FieldLimit(limit) => {
                let fields = &mapping?.fields;
                let culprit = Culprit::Unmapped(fields.clone());
                // One record with too many keys does not mean that the index is full.
                if fields.contains(REPAIR_FIELD) && fields.len() + 2 > limit {
                    learn(&culprit);
                }
                Some(culprit)
            }
            Diagnosis::Unknown => None,
        }
    }

    fn count(&self, item: &Item<'_>) {
        let Some((_, field)) = &item.repaired else { return };
        let key = (item.index.to_owned(), field[..field.floor_char_boundary(128)].to_owned());
        let mut series = self.series.lock();
        let is_new = series.len() < MAX_SERIES && series.insert(key.clone());
        if is_new {
            tracing::warn!(
                output = self.output,
                destination = key.0,
                field = key.1,
                advice = "give the field one type in all records, or change the index template",
                "a field does not fit the index's mapping; its records are indexed with it moved into text"
            );
        }
        let has_series = is_new || series.contains(&key);
        let (index, field) = if has_series { (key.0.as_str(), key.1.as_str()) } else { ("", "") };
        let labels = &[("output", self.output.as_str()), ("index", index), ("field", field)];
        self.metrics
            .counter(
                "logweir_opensearch_repaired_records_total",
                "Records that were indexed with a field moved into text.",
                labels,
            )
            .inc();
    }
}

/// The `known` conflicts are repaired at once.
fn to_items<'r>(
    body: &'r [u8],
    indices: &'r [(String, usize)],
    known: &HashMap<&str, Arc<[Culprit]>>,
    time_key: &str,
) -> Vec<Item<'r>> {
    let (mut lines, mut items) = (body.split_inclusive(|&byte| byte == b'\n'), Vec::new());
    for (index, count) in indices {
        let known = known.get(index.as_str());
        for _ in 0..*count {
            let (action, original) =
                lines.next().zip(lines.next()).expect("two lines for each document");
            let repaired = known
                .filter(|_| !is_update(action))
                .and_then(|culprits| without(original, culprits, time_key));
            let rung = Rung::Fields { culprits: known.cloned().unwrap_or_default(), rounds: 0 };
            items.push(Item { index, action, original, rung, repaired });
        }
    }
    items
}

fn join<'i>(items: impl Iterator<Item = &'i Item<'i>>) -> Bytes {
    let lines = items.flat_map(|item| {
        [item.action, item.repaired.as_ref().map_or(item.original, |(line, _)| line)]
    });
    lines.collect::<Vec<_>>().concat().into()
}

fn is_update(action: &[u8]) -> bool {
    action.starts_with(Action::Update.opening())
}
