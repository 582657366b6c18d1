//! Counts records and bytes per stream, and marks each record with its stream.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::{Emitter, Stage, StageContext, StageFactory};
use crate::event::msgpack::write;
use crate::event::{Batch, Entry, Features, Slice, Template};
use crate::metrics::{LabelValues, StreamTable};
use crate::settings::{Period, Result, Spanned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// Each is a field path or a template. Without any, streams are tags.
    labels: BTreeMap<LabelName, Spanned<String>>,
    max_series: NonZeroUsize,
    expire_after: Period,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            labels: BTreeMap::new(),
            max_series: NonZeroUsize::new(10_000).expect("not zero"),
            expire_after: Period::seconds(3600),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct LabelName(String);

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> std::result::Result<Self, String> {
        let well_formed = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !well_formed || name.starts_with("__") {
            return Err(format!(
                "{name:?} is not a Prometheus label name; use letters, digits and _"
            ));
        }
        if StreamTable::RESERVED_LABELS.contains(&name.as_str()) {
            return Err(format!("logweir sets the label {name:?} itself; choose another name"));
        }
        Ok(Self(name))
    }
}

#[derive(Clone)]
pub struct Volume {
    labels: Arc<[Template]>,
    table: Arc<StreamTable>,
    /// Sweeps visit every series, so they are spaced out.
    sweep_every: Duration,
    swept: Instant,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<Volume> {
    let template = |text: &str| {
        if text.starts_with('$') && !text.contains("${") {
            return text.parse().map(Template::field);
        }
        if !text.contains("${") {
            return Err(format!(
                "{text:?} is the same for every record; write $.{text} for a field, or ${{tag}}"
            ));
        }
        Template::parse(text, &Features::default())
    };
    let (mut names, mut labels) = (Vec::new(), Vec::new());
    for (LabelName(name), value) in settings.labels {
        labels.push(template(&value.value).map_err(|cause| value.span.error(cause))?);
        names.push(name);
    }
    if names.is_empty() {
        labels.extend(template("${tag}"));
        names.push("tag".to_owned());
    }
    let Period(expire_after) = settings.expire_after;
    let table =
        Arc::new(StreamTable::new(context.name, names, settings.max_series.get(), expire_after));
    context.metrics.add_streams(table.clone());
    Ok(Volume {
        labels: labels.into(),
        table,
        sweep_every: expire_after / 10,
        swept: Instant::now(),
    })
}

impl StageFactory for Volume {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

/// Neighbouring records of one stream, which reach the table as one update.
#[derive(Default)]
struct Run {
    values: LabelValues,
    mark: Slice,
    records: u64,
    bytes: u64,
}

impl Stage for Volume {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let now = Instant::now();
        let count = |run: &Run| {
            if run.records > 0 {
                self.table.count(&run.values, run.records, run.bytes, now);
            }
        };
        let per_record = self.labels.iter().any(Template::uses_fields);
        let mut renderers: Vec<_> = self.labels.iter().map(Template::renderer).collect();
        let (mut run, mut values, mut text) =
            (Run::default(), LabelValues::default(), String::new());
        for record in batch.records() {
            if per_record || run.records == 0 {
                values.clear();
                for renderer in &mut renderers {
                    text.clear();
                    renderer.render(record, record.entry.time, None, &mut text);
                    values.push(&text);
                }
                if values != run.values {
                    count(&run);
                    std::mem::swap(&mut run.values, &mut values);
                    run.mark = out.write(|mark| {
                        write::str(mark, self.table.step());
                        write::bin(mark, run.values.as_bytes());
                    });
                    (run.records, run.bytes) = (0, 0);
                }
            }
            run.records += 1;
            run.bytes += record.size() as u64;
            out.pass(Entry { stream: run.mark, ..*record.entry });
        }
        count(&run);
    }

    fn tick(&mut self, now: Instant, _: &mut Emitter<'_>) {
        if now.saturating_duration_since(self.swept) >= self.sweep_every {
            self.swept = now;
            self.table.expire(now);
        }
    }
}
