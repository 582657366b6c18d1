//! Metrics that a configuration or a script defines.

use std::fmt::{self, Write};
use std::time::Instant;

use parking_lot::Mutex;

use super::series::{SeriesTable, is_name};
use super::{LabelName, LabelValues, Limits};

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Counter,
    Gauge,
    /// The sum and the count of the values.
    Summary,
    /// With the upper bounds of its buckets, rising, and the label `le` of each.
    Histogram(Vec<(f64, String)>),
}

impl Kind {
    fn bounds(&self) -> &[(f64, String)] {
        if let Self::Histogram(bounds) = self { bounds } else { &[] }
    }
}

#[derive(Debug, Clone)]
pub struct Definition {
    pub name: String,
    pub help: String,
    pub kind: Kind,
    pub labels: Vec<LabelName>,
    pub limits: Limits,
}

impl Definition {
    pub(super) fn check(&self) -> Result<(), String> {
        let Self { name, labels, .. } = self;
        if !is_name(name, &['_', ':']) {
            return Err(format!(
                "{name:?} is not a Prometheus metric name; use letters, digits and _"
            ));
        }
        if name.starts_with("logweir_") {
            return Err("names that start with logweir_ are for logweir's own metrics".to_owned());
        }
        let is_histogram = matches!(self.kind, Kind::Histogram(_));
        for (position, label) in labels.iter().enumerate() {
            if is_histogram && label.as_str() == "le" {
                return Err(LabelName::taken("le"));
            }
            if labels[..position].contains(label) {
                return Err(format!("the label {:?} is named twice", label.as_str()));
            }
        }
        Ok(())
    }

    /// Whether both can be one metric. The help text of the first stands.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        (&self.name, &self.kind, &self.labels, self.limits)
            == (&other.name, &other.kind, &other.labels, other.limits)
    }

    /// Whether it writes lines with this name.
    pub(super) fn claims(&self, name: &str) -> bool {
        match name.strip_prefix(&self.name) {
            Some("") => true,
            Some("_bucket") => matches!(self.kind, Kind::Histogram(_)),
            Some("_sum" | "_count") => matches!(self.kind, Kind::Histogram(_) | Kind::Summary),
            _ => false,
        }
    }
}

#[derive(Clone, Default)]
struct Sample {
    /// For a histogram, the sum.
    value: f64,
    /// The values in each bucket and in no lower one. The last has no bound.
    counts: Vec<u64>,
}

pub struct CustomMetric {
    pub(super) definition: Definition,
    series: Mutex<SeriesTable<Sample>>,
}

impl CustomMetric {
    pub(super) fn new(definition: Definition) -> Self {
        // A lone series takes no room from another.
        let keep_idle = definition.limits.keep_idle || definition.labels.is_empty();
        let series = SeriesTable::new(Limits { keep_idle, ..definition.limits }).into();
        Self { definition, series }
    }

    /// Whether `value` can be observed. A counter cannot fall.
    pub fn takes(&self, value: f64) -> bool {
        value.is_finite() && (value >= 0.0 || !matches!(self.definition.kind, Kind::Counter))
    }

    /// Makes a series show, at zero if it is new.
    pub fn start(&self, labels: &LabelValues) {
        let buckets = self.definition.kind.bounds().len() + 1;
        self.series.lock().update(labels, Instant::now(), |it| it.counts.resize(buckets, 0));
    }

    /// A counter adds the values, a gauge keeps the last, and a histogram sorts them in.
    pub fn observe(&self, labels: &LabelValues, values: &[f64], now: Instant) {
        let Some(&last) = values.last() else { return };
        self.series.lock().update(labels, now, |sample| match &self.definition.kind {
            Kind::Counter => sample.value += values.iter().sum::<f64>(),
            Kind::Gauge => sample.value = last,
            Kind::Histogram(_) | Kind::Summary => {
                let bounds = self.definition.kind.bounds();
                sample.counts.resize(bounds.len() + 1, 0);
                for value in values {
                    sample.value += value;
                    sample.counts[bounds.partition_point(|(bound, _)| bound < value)] += 1;
                }
            }
        });
    }

    /// The `prometheus` crate would write `le="1"`, and queries made for Fluent Bit ask for `"1.0"`.
    pub(super) fn render(&self, out: &mut String) -> fmt::Result {
        let Definition { name, help, kind, labels, .. } = &self.definition;
        let mut snapshot = self.series.lock().snapshot(Instant::now());
        let type_name = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Summary => "summary",
            Kind::Histogram(_) => "histogram",
        };
        writeln!(out, "# HELP {name} {}\n# TYPE {name} {type_name}", escaped(help))?;
        for (labels, sample) in snapshot.labelled(labels) {
            let pairs: Vec<_> =
                labels.into_iter().map(|(name, value)| label_text(name, value)).collect();
            let mut line = |suffix: &str, le: Option<&str>, value: f64| {
                let le = le.map(|bound| format!("le=\"{bound}\""));
                match pairs.iter().chain(&le).map(String::as_str).collect::<Vec<_>>().join(",") {
                    none if none.is_empty() => writeln!(out, "{name}{suffix} {value}"),
                    labels => writeln!(out, "{name}{suffix}{{{labels}}} {value}"),
                }
            };
            if matches!(kind, Kind::Counter | Kind::Gauge) {
                line("", None, sample.value)?;
                continue;
            }
            let bounds = kind.bounds().iter().map(|(_, le)| le.as_str()).chain(["+Inf"]);
            let mut total = 0;
            for (bound, count) in bounds.zip(&sample.counts) {
                total += count;
                if *kind != Kind::Summary {
                    line("_bucket", Some(bound), total as f64)?;
                }
            }
            line("_sum", None, sample.value)?;
            line("_count", None, total as f64)?;
        }
        Ok(())
    }
}

/// A label in the Prometheus text format.
pub fn label_text(name: &str, value: &str) -> String {
    let mut text = String::new();
    push_label(&mut text, name, value);
    text
}

pub(super) fn push_label(out: &mut String, name: &str, value: &str) {
    out.extend([name, "=\""]);
    match memchr::memchr3(b'\\', b'\n', b'"', value.as_bytes()) {
        Some(_) => out.push_str(&escaped(value).replace('"', "\\\"")),
        None => out.push_str(value),
    }
    out.push('"');
}

fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n")
}
