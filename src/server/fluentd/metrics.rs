//! The metrics of fluent-plugin-prometheus's `prometheus_monitor` and `prometheus_output_monitor`.

use std::fmt::Write;

use serde_json::Value;

use super::MetricSettings;
use super::plugins::Report;
use crate::metrics::{LabelName, label_text};
use crate::settings::Result;

/// The end of its name, its help text, and where in a [`Report`] its value is.
type Metric = (&'static str, &'static str, &'static [&'static str]);

pub struct Family {
    prefix: &'static str,
    /// The members of a report that become labels.
    labels: &'static [&'static str],
    gauges: &'static [Metric],
    /// These are counters on request.
    totals: &'static [Metric],
}

const QUEUE_LENGTH: Metric = (
    "buffer_queue_length",
    "Batches that wait because the output is down or behind.",
    &["buffer_queue_length"],
);
const TOTAL_BYTES: Metric =
    ("buffer_total_bytes", "Bytes of undelivered records on disk.", &["buffer_total_queued_size"]);
const OLDEST: Metric = (
    "buffer_oldest_timekey",
    "When the oldest undelivered record arrived.",
    &["buffer_oldest_timekey"],
);
const NEWEST: Metric = (
    "buffer_newest_timekey",
    "When the newest undelivered record arrived.",
    &["buffer_newest_timekey"],
);
const RETRY_COUNT: Metric = ("retry_count", "Requests that have failed.", &["retry_count"]);

pub const STATUS: Family = Family {
    prefix: "fluentd_status_",
    labels: &["plugin_id", "plugin_category", "type"],
    gauges: &[QUEUE_LENGTH, TOTAL_BYTES, OLDEST, NEWEST, RETRY_COUNT],
    totals: &[],
};

pub const OUTPUT: Family = Family {
    prefix: "fluentd_output_status_",
    labels: &["plugin_id", "type"],
    gauges: &[
        QUEUE_LENGTH,
        TOTAL_BYTES,
        OLDEST,
        NEWEST,
        ("buffer_stage_length", "1 while a batch is filling.", &["buffer_stage_length"]),
        ("buffer_stage_byte_size", "Bytes in that batch.", &["buffer_stage_byte_size"]),
        ("buffer_queue_byte_size", "Bytes in the batches that wait.", &["buffer_queue_byte_size"]),
        (
            "queue_byte_size",
            "The older name of buffer_queue_byte_size.",
            &["buffer_queue_byte_size"],
        ),
        (
            "buffer_available_space_ratio",
            "Percent of the output's room that is free.",
            &["buffer_available_buffer_space_ratios"],
        ),
        ("rollback_count", "Requests whose records stayed in the buffer.", &["rollback_count"]),
        (
            "retry_wait",
            "Seconds from the first failed request to the next try.",
            &["retry", "wait"],
        ),
    ],
    totals: &[
        RETRY_COUNT,
        ("num_errors", "Requests that have failed.", &["retry_count"]),
        ("emit_count", "Batches that were routed here.", &["emit_count"]),
        ("emit_records", "Records that were routed here.", &["emit_records"]),
        ("write_count", "Requests to the destination.", &["write_count"]),
        ("flush_time_count", "Milliseconds spent in requests.", &["flush_time_count"]),
        ("slow_flush_count", "Requests that took over 20 seconds.", &["slow_flush_count"]),
    ],
};

pub struct MetricSet {
    family: &'static Family,
    labels: Vec<String>,
    totals_type: &'static str,
}

impl MetricSet {
    pub(super) fn new(family: &'static Family, settings: MetricSettings) -> Result<Self> {
        let (host, mut labels) = (crate::net::host_name(), Vec::new());
        for (name, value) in &settings.labels {
            if family.labels.contains(&name.as_str()) {
                return Err(value.span.error(LabelName::taken(name.as_str())));
            }
            let value = value.value.replace("${hostname}", &host).replace("${host}", &host);
            labels.push(label_text(name.as_str(), &value.replace("${worker_id}", "0")));
        }
        Ok(Self {
            family,
            labels,
            totals_type: if settings.counters { "counter" } else { "gauge" },
        })
    }

    pub fn render(&self, reports: &[Report], text: &mut String) {
        let outputs = reports.iter().filter(|report| report["plugin_category"] == "output");
        let outputs: Vec<_> = outputs.map(|report| (self.labels_of(report), report)).collect();
        let gauges = self.family.gauges.iter().map(|metric| (metric, "gauge"));
        for ((name, help, place), kind) in
            gauges.chain(self.family.totals.iter().map(|metric| (metric, self.totals_type)))
        {
            let name = format!("{}{name}", self.family.prefix);
            // A step may have defined it, and a name that is there twice fails the whole scrape.
            if text.contains(&format!("# TYPE {name} ")) {
                continue;
            }
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for (labels, report) in &outputs {
                if let Some(found) = report.get(place[0]) {
                    let value = place[1..].iter().fold(found, |value, key| &value[key]);
                    let _ = writeln!(text, "{name}{{{labels}}} {}", value.as_f64().unwrap_or(0.0));
                }
            }
        }
    }

    fn labels_of(&self, report: &Report) -> String {
        let own = |name: &&str| {
            label_text(name, report.get(*name).and_then(Value::as_str).unwrap_or_default())
        };
        let own = self.family.labels.iter().map(own);
        self.labels.iter().cloned().chain(own).collect::<Vec<_>>().join(",")
    }
}
