//! Feeds a counter, a gauge or a histogram from records.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;

use super::labels::{self, Labels};
use super::{Emitter, Failure, Stage, StageContext, StageFactory};
use crate::event::msgpack::{Token, Value};
use crate::event::{Batch, FieldPath, Regex, lossy};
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
    #[serde(default)]
    include: Vec<Test>,
    #[serde(default)]
    exclude: Vec<Test>,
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

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    field: FieldPath,
    pattern: Regex,
}

#[derive(Clone)]
pub struct LogToMetrics {
    metric: Arc<CustomMetric>,
    labels: Arc<Labels>,
    value: Option<FieldPath>,
    /// Each with the outcome that lets a record count.
    tests: Vec<(Test, bool)>,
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
    let included = settings.include.into_iter().map(|test| (test, true));
    Ok(LogToMetrics {
        metric: context.metrics.define(definition).map_err(|e| settings.name.span.error(e))?,
        labels: labels.into(),
        value: settings.value,
        tests: included.chain(settings.exclude.into_iter().map(|test| (test, false))).collect(),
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
        let (mut run, mut skipped) = (Vec::new(), 0);
        for record in batch.records() {
            match self.selects(record.body()) {
                Ok(true) => {
                    if labels.starts_run(record) {
                        self.metric.observe(&labels.previous, &run, now);
                        run.clear();
                    }
                    let value = field
                        .as_mut()
                        .map_or(Some(1.0), |field| field.find(record.body()).and_then(number));
                    match value.filter(|&value| self.metric.takes(value)) {
                        Some(value) => run.push(value),
                        None => skipped += 1,
                    }
                }
                Ok(false) => {}
                Err(cause) => {
                    out.fail(record, Failure::new("regex", cause));
                    continue;
                }
            }
            if self.discard { out.discard("discard") } else { out.pass(*record.entry) }
        }
        self.metric.observe(&labels.current, &run, now);
        self.skipped.inc_by(skipped);
    }
}

impl LogToMetrics {
    fn selects(&self, body: Value<'_>) -> std::result::Result<bool, String> {
        for (Test { field, pattern }, wanted) in &self.tests {
            let text = field.find(body).and_then(|value| value.token().bytes());
            if text.map_or(Ok(false), |text| pattern.is_match(&lossy(text)))? != *wanted {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn number(value: Value<'_>) -> Option<f64> {
    match value.token() {
        Token::Uint(number) => Some(number as f64),
        Token::Int(number) => Some(number as f64),
        Token::F32(number) => Some(number.into()),
        Token::F64(number) => Some(number),
        other => leading_number(other.bytes()?.trim_ascii_start()),
    }
}

/// The decimal number that `text` starts with, as in `12.5ms`.
fn leading_number(text: &[u8]) -> Option<f64> {
    let past = |at: usize, marks: &[u8]| text.get(at).filter(|b| marks.contains(b)).map(|_| at + 1);
    let digits = |at: usize| at + text[at..].iter().take_while(|b| b.is_ascii_digit()).count();
    let integer = |at: usize| digits(past(at, b"+-").unwrap_or(at));
    let mantissa = integer(0);
    let mantissa = past(mantissa, b".").map_or(mantissa, digits);
    let parse = |end: usize| str::from_utf8(&text[..end]).ok()?.parse().ok();
    past(mantissa, b"eE").map(integer).and_then(parse).or_else(|| parse(mantissa))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_gives_the_number_that_it_starts_with() {
        for (text, expected) in [
            ("12.5ms", 12.5),
            ("-.5", -0.5),
            ("+3.", 3.0),
            ("1e3x", 1e3),
            ("2e-", 2.0),
            ("1,5", 1.0),
        ] {
            assert_eq!(leading_number(text.as_bytes()), Some(expected), "{text}");
        }
        for text in ["", "-", ".", "e5", "nan", "ms12"] {
            assert_eq!(leading_number(text.as_bytes()), None, "{text}");
        }
    }
}
