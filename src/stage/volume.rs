//! Counts records and bytes per stream, and marks each record with its stream.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;

use super::labels::{self, Labels};
use super::{Emitter, Stage, StageContext, StageFactory};
use crate::event::msgpack::write;
use crate::event::{Batch, Entry, Slice};
use crate::metrics::{LabelName, Limits, StreamTable};
use crate::settings::{Period, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Without any, streams are tags.
    #[serde(default)]
    labels: labels::Settings,
    max_series: Option<NonZeroUsize>,
    expire_after: Option<Period>,
}

#[derive(Clone)]
pub struct Volume {
    labels: Arc<Labels>,
    table: Arc<StreamTable>,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<Volume> {
    let Settings { labels, max_series, expire_after } = settings;
    if let Some((name, value)) = labels.iter().find(|(name, _)| name.as_str() == StreamTable::STEP)
    {
        return Err(value.span.error(LabelName::taken(name.as_str())));
    }
    let labels = if labels.is_empty() { Labels::tag() } else { Labels::new(labels)? };
    let limits = Limits::new(max_series, expire_after.map(|period| period.0));
    let table =
        context.metrics.streams(StreamTable::new(context.name, labels.names.clone(), limits));
    Ok(Volume { labels: labels.into(), table })
}

impl StageFactory for Volume {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for Volume {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let (now, mut labels) = (Instant::now(), self.labels.reader());
        let (mut stream, mut records, mut bytes) = (Slice::default(), 0, 0);
        for record in batch.records() {
            if labels.starts_run(record) {
                self.table.count(&labels.previous, records, bytes, now);
                stream = out.write(|mark| {
                    write::str(mark, self.table.step());
                    write::bin(mark, labels.current.as_bytes());
                });
                (records, bytes) = (0, 0);
            }
            records += 1;
            bytes += record.size() as u64;
            out.pass(Entry { stream, ..*record.entry });
        }
        self.table.count(&labels.current, records, bytes, now);
    }
}
