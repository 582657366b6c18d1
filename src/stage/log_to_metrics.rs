//! Feeds a counter, a gauge, a summary or a histogram from records.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Conditions;
use super::labels::{self, Labels};
use super::{Emitter, Stage, StageContext, StageFactory};
use crate::codec::scalar::Number;
use crate::event::{Batch, FieldPath};
use crate::metrics::{Counter, CustomMetric, Definition, Kind, LabelName, LabelValues, Limits};
use crate::settings::{Error, Period, Result, Spanned};

/// Those of Prometheus's own clients.
const USUAL_BUCKETS: [&str; 11] =
    ["0.005", "0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10"];

/// Makes [a metric from fields](log-metrics.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The metric's whole name. It cannot start with `logweir_`.
    name: Spanned<String>,
    /// A `summary` has only `_sum` and `_count`.
    #[serde(default, rename = "type")]
    kind: KindName,
    /// The help text. Default: names the step.
    help: Option<String>,
    /// The [field](configuration.md#field-paths) with the number to add, set or observe. Default: 1
    /// for a counter.
    value: Option<FieldPath>,
    /// Text is no value, even if it starts with a number.
    #[serde(default)]
    only_numbers: bool,
    /// A histogram's upper bounds. Default: 0.005 to 10, in 11 steps.
    buckets: Option<Spanned<Vec<String>>>,
    /// The bound `1` gives `le="1"`, and not `le="1.0"`.
    #[serde(default)]
    bounds_as_written: bool,
    /// Series that show at zero before their first record, each as a map with a value for every
    /// label.
    #[serde(default)]
    start_with: Vec<Spanned<BTreeMap<LabelName, String>>>,
    /// Names, each with a field path, a template or a map. `overflow` is taken, and in a histogram
    /// `le`.
    #[serde(default)]
    labels: labels::Settings,
    /// All must hold for a record to count.
    #[serde(default, rename = "if")]
    applies: Conditions,
    /// Further series are merged into one with `overflow="true"`. Default: `10000`.
    max_series: Option<NonZeroUsize>,
    /// A series that is idle this long is forgotten. A metric without labels stays. Default: `1h`.
    expire_after: Option<Period>,
    /// Forget idle series only when their room is needed.
    #[serde(default)]
    keep_idle: bool,
    /// Drop every record afterwards, whether it counted or not.
    #[serde(default)]
    discard: bool,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum KindName {
    #[default]
    Counter,
    Gauge,
    Summary,
    Histogram,
}

#[derive(Clone)]
pub struct LogToMetrics {
    metric: Arc<CustomMetric>,
    labels: Arc<Labels>,
    value: Option<FieldPath>,
    only_numbers: bool,
    applies: Arc<Conditions>,
    discard: bool,
    skipped: Counter,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<LogToMetrics> {
    let kind = match (settings.kind, settings.buckets) {
        (KindName::Histogram, buckets) => {
            let usual = || settings.name.clone().map(|_| USUAL_BUCKETS.map(str::to_owned).into());
            Kind::Histogram(bounds(buckets.unwrap_or_else(usual), settings.bounds_as_written)?)
        }
        (_, Some(buckets)) => return Err(buckets.span.error("only a histogram has buckets")),
        (KindName::Counter, None) => Kind::Counter,
        (KindName::Gauge, None) => Kind::Gauge,
        (KindName::Summary, None) => Kind::Summary,
    };
    if kind != Kind::Counter && settings.value.is_none() {
        return Err(Error::new(
            "a gauge, a summary or a histogram needs `value`, the field with its number",
        ));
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
    let metric = context.metrics.define(definition).map_err(|e| settings.name.span.error(e))?;
    for series in settings.start_with {
        if !series.value.keys().eq(&labels.names) {
            return Err(series.span.error("a series needs a value for each label, and no other"));
        }
        let mut values = LabelValues::default();
        series.value.values().for_each(|value| values.push(value));
        metric.start(&values);
    }
    Ok(LogToMetrics {
        metric,
        only_numbers: settings.only_numbers,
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

fn bounds(written: Spanned<Vec<String>>, as_written: bool) -> Result<Vec<(f64, String)>> {
    let bound = |text: String| {
        let bound = text.parse().ok().filter(|bound: &f64| bound.is_finite())?;
        Some((bound, if as_written { text } else { format!("{bound:?}") }))
    };
    let bounds: Option<Vec<_>> = written.value.into_iter().map(bound).collect();
    let Some(mut bounds) = bounds.filter(|bounds| !bounds.is_empty()) else {
        return Err(written.span.error("expected finite numbers; the bucket +Inf is always there"));
    };
    bounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    bounds.dedup_by_key(|bound| bound.0);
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
                        let token = field.find(record.body())?.token();
                        let is_usable = !self.only_numbers || token.bytes().is_none();
                        Number::of(token).filter(|_| is_usable).map(Number::as_float)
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
            if self.discard {
                out.discard(record.entry, "discard")
            } else {
                out.pass(*record.entry)
            }
        }
        self.metric.observe(&labels.current, &run, now);
        self.skipped.inc_by(skipped);
    }
}
