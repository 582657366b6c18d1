//! Feeds a counter, a gauge or a histogram from records.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;

use super::condition::Conditions;
use super::labels::{self, Labels};
use super::{Emitter, Stage, StageContext, StageFactory};
use crate::codec::scalar::Number;
use crate::event::{Batch, FieldPath};
use crate::metrics::{Counter, CustomMetric, Definition, Kind, Limits};
use crate::settings::{Error, Period, Result, Spanned};

/// Those of Prometheus's own clients.
const USUAL_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    name: Spanned<String>,
    #[serde(default, rename = "type")]
    kind: KindName,
    help: Option<String>,
    /// Without it, each record counts as 1.
    value: Option<FieldPath>,
    buckets: Option<Spanned<Vec<f64>>>,
    #[serde(default)]
    labels: labels::Settings,
    /// Other records do not count.
    #[serde(default, rename = "if")]
    applies: Conditions,
    max_series: Option<NonZeroUsize>,
    expire_after: Option<Period>,
    #[serde(default)]
    keep_idle: bool,
    #[serde(default)]
    discard: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum KindName {
    #[default]
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone)]
pub struct LogToMetrics {
    metric: Arc<CustomMetric>,
    labels: Arc<Labels>,
    value: Option<FieldPath>,
    applies: Arc<Conditions>,
    discard: bool,
    skipped: Counter,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<LogToMetrics> {
    let kind = match (settings.kind, settings.buckets) {
        (KindName::Histogram, None) => Kind::Histogram(USUAL_BUCKETS.into()),
        (KindName::Histogram, Some(buckets)) => Kind::Histogram(bounds(buckets)?),
        (_, Some(buckets)) => return Err(buckets.span.error("only a histogram has buckets")),
        (KindName::Counter, None) => Kind::Counter,
        (KindName::Gauge, None) => Kind::Gauge,
    };
    if kind != Kind::Counter && settings.value.is_none() {
        return Err(Error::new("a gauge or a histogram needs `value`, the field with its number"));
    }
    let labels = Labels::new(settings.labels)?;
    let limits = Limits::new(settings.max_series, settings.expire_after.map(|period| period.0));
    let definition = Definition {
        name: settings.name.value,
        help: settings.help.unwrap_or_else(|| format!("From the records at {}.", context.name)),
        kind,
        labels: labels.names.clone(),
        limits: Limits { keep_idle: settings.keep_idle, ..limits },
    };
    Ok(LogToMetrics {
        metric: context.metrics.define(definition).map_err(|e| settings.name.span.error(e))?,
        labels: labels.into(),
        value: settings.value,
        applies: settings.applies.into(),
        discard: settings.discard,
        skipped: context.metrics.counter(
            "logweir_log_to_metrics_skipped_records_total",
            "Records that had no usable number for their metric.",
            &[("step", context.name)],
        ),
    })
}

fn bounds(Spanned { value: mut bounds, span }: Spanned<Vec<f64>>) -> Result<Vec<f64>> {
    if bounds.is_empty() || bounds.iter().any(|bound| !bound.is_finite()) {
        return Err(span.error("expected finite numbers; the bucket +Inf is always there"));
    }
    bounds.sort_by(f64::total_cmp);
    bounds.dedup();
    Ok(bounds)
}

impl StageFactory for LogToMetrics {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for LogToMetrics {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let (now, mut labels) = (Instant::now(), self.labels.reader());
        let mut field = self.value.as_ref().map(FieldPath::reader);
        let (mut applies, mut run, mut skipped) = (self.applies.all(), Vec::new(), 0);
        for record in batch.records() {
            match applies.holds(record) {
                Ok(true) => {
                    if labels.starts_run(record) {
                        self.metric.observe(&labels.previous, &run, now);
                        run.clear();
                    }
                    let value = field.as_mut().map_or(Some(1.0), |field| {
                        Number::of(field.find(record.body())?.token()).map(Number::as_float)
                    });
                    match value.filter(|&value| self.metric.takes(value)) {
                        Some(value) => run.push(value),
                        None => skipped += 1,
                    }
                }
                Ok(false) => {}
                Err(failure) => {
                    out.fail(record, failure);
                    continue;
                }
            }
            if self.discard { out.discard("discard") } else { out.pass(*record.entry) }
        }
        self.metric.observe(&labels.current, &run, now);
        self.skipped.inc_by(skipped);
    }
}
