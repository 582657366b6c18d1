//! Sends records to routes by what they hold. Each case that fits gets the record.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::condition::Conditions;
use super::{Emitter, Failure, Forecast, Resume, Stage, StageContext, StageFactory, TagSketch, To};
use crate::event::{Batch, Entry, Record, Tag};
use crate::settings::{Error, Result, Spanned};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// All must hold.
    #[serde(rename = "if")]
    conditions: Conditions,
    /// The record starts at the top of this route.
    route: Spanned<String>,
    /// Its tag there. Default: the one that it has.
    tag: Option<Spanned<String>>,
}

/// With this many cases, looking an answer up is quicker than asking each.
const MANY_CASES: usize = 8;
const MAX_ANSWERS: usize = 1024;
const MAX_QUESTION_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Branch {
    cases: Arc<[Case]>,
    /// The top-level keys that decide all cases, if answers are kept.
    keys: Option<Vec<Box<[u8]>>>,
    /// The cases that fit, by the values of those keys. A pod's records repeat them.
    answers: HashMap<Vec<u8>, Vec<usize>>,
}

/// [Sends records to routes](routes.md#branch) by their fields. The settings are a list of cases.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Cases(Vec<Case>);

pub fn build(Cases(cases): Cases, _: &StageContext<'_>) -> Result<Branch> {
    if cases.is_empty() {
        return Err(Error::new("branch needs at least one case"));
    }
    for tag in cases.iter().filter_map(|case| case.tag.as_ref()) {
        Tag::new(&tag.value).map_err(|error| tag.span.error(error))?;
    }
    let keys: Option<Vec<_>> = cases.iter().map(|case| case.conditions.keys_read()).collect();
    let keys = keys.filter(|_| cases.len() >= MANY_CASES).map(|keys| {
        keys.into_iter().flatten().collect::<BTreeSet<_>>().into_iter().map(Box::from).collect()
    });
    Ok(Branch { cases: cases.into(), keys, answers: HashMap::default() })
}

impl StageFactory for Branch {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }

    fn retags(&self) -> bool {
        true
    }

    fn routes(&self) -> Vec<Spanned<String>> {
        self.cases.iter().map(|case| case.route.clone()).collect()
    }

    fn forecast(&self, tag: &TagSketch, _: bool) -> Forecast {
        let exits = self.cases.iter().enumerate().map(|(position, case)| {
            let own = case.tag.as_ref().map(|own| TagSketch::whole(&own.value));
            (own.unwrap_or_else(|| tag.clone()), Resume::Route(position))
        });
        Forecast { exits: exits.collect(), passes: true }
    }
}

impl Stage for Branch {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let Self { cases, keys, answers } = self;
        let (mut judges, mut question, mut fitting) = (Vec::new(), Vec::new(), Vec::new());
        for record in batch.records() {
            question.clear();
            for key in keys.iter().flatten() {
                // No MessagePack value starts with this byte.
                question.extend(record.body().get(key).map_or(&[0xc1][..], |it| it.encoded()));
            }
            if let Some(known) = answers.get(&question) {
                send(record, known, cases, out);
                continue;
            }
            if judges.is_empty() {
                judges.extend(cases.iter().map(|case| case.conditions.all()));
            }
            fitting.clear();
            let judged = judges.iter_mut().enumerate().try_for_each(|(case, judge)| {
                fitting.extend(judge.holds(record)?.then_some(case));
                Ok::<_, Failure>(())
            });
            if let Err(failure) = judged {
                out.fail(record, failure);
                continue;
            }
            if (1..=MAX_QUESTION_BYTES).contains(&question.len()) {
                if answers.len() >= MAX_ANSWERS {
                    answers.clear();
                }
                answers.insert(question.clone(), fitting.clone());
            }
            send(record, &fitting, cases, out);
        }
    }
}

fn send(record: Record<'_>, fitting: &[usize], cases: &[Case], out: &mut Emitter<'_>) {
    const CHECKED: &str = "the tag was checked when the stage was built";
    let way = |case: usize| {
        let tag = cases[case].tag.as_ref().map_or(&**record.tag(), |tag| &tag.value);
        To::Tag(tag, Resume::Route(case))
    };
    let entry = *record.entry;
    let Some((&first, others)) = fitting.split_first() else { return out.pass(entry) };
    out.send(entry, way(first)).expect(CHECKED);
    for &case in others {
        let id = out.derive_id(entry.id, case, &[]);
        out.create(Entry { id, ..entry }, way(case)).expect(CHECKED);
    }
}
