//! Counts records and bytes per stream, and marks each record with its stream.

use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::labels::{self, Labels};
use super::{Emitter, Stage, StageContext, StageFactory};
use crate::event::{Batch, Entry, Slice};
use crate::metrics::{self, LabelName, Limits, Shares, StreamTable};
use crate::settings::{Period, Result};

/// Counts [who logs how much](volume.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Label names, each with a field path, a template or a map. Values are cut at 512 bytes.
    /// `step` and `overflow` are taken. Default: the one label `tag`.
    #[serde(default)]
    labels: labels::Settings,
    /// Further streams are counted together in the series with `overflow="true"`,
    /// [unless they are loud](volume.md#more-streams-than-max_series). Default: `10000`.
    max_series: Option<NonZeroUsize>,
    /// A stream that is silent this long loses its series, which makes room. Default: `1h`.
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
        let (mut labels, mut shares) = (self.labels.reader(), Shares::default());
        let (mut mark, mut run) = (Vec::new(), metrics::Volume::default());
        let (mut earlier_marks, mut stream) = (Slice::default(), Slice::default());
        for record in batch.records() {
            if labels.starts_run(record) || record.entry.stream != earlier_marks {
                shares.add(&mark, std::mem::take(&mut run));
                mark.clear();
                self.table.write_mark(&labels.current, &mut mark);
                earlier_marks = record.entry.stream;
                // A retagged record may come by again.
                if metrics::has_mark(record.stream(), &mark) {
                    mark.clear();
                }
                stream = out.write(|marks| {
                    marks.extend_from_slice(record.stream());
                    marks.extend_from_slice(&mark);
                });
            }
            run.add(metrics::Volume::of_record(record.size()));
            out.pass(Entry { stream, ..*record.entry });
        }
        shares.add(&mark, run);
        self.table.count_seen(&shares);
    }
}
