//! Records and bytes per stream. The step's totals include streams that have expired.

use std::time::Instant;

use parking_lot::Mutex;
use prometheus::proto::{self, Metric, MetricFamily, MetricType};

use super::series::SeriesTable;
use super::{LabelName, LabelValues, Limits, label_pair};

#[derive(Clone, Copy, Default)]
struct Volume {
    records: u64,
    bytes: u64,
}

impl Volume {
    fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

/// The series of one `volume` step.
pub struct StreamTable {
    step: String,
    label_names: Vec<LabelName>,
    limits: Limits,
    /// The streams, and their total.
    state: Mutex<(SeriesTable<Volume>, Volume)>,
}

impl StreamTable {
    /// The label that the table adds itself.
    pub const STEP: &str = "step";

    pub fn new(step: &str, label_names: Vec<LabelName>, limits: Limits) -> Self {
        let state = Mutex::new((SeriesTable::new(limits), Volume::default()));
        Self { step: step.to_owned(), label_names, limits, state }
    }

    pub fn step(&self) -> &str {
        &self.step
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (&self.label_names, self.limits) == (&other.label_names, other.limits)
    }

    pub fn count(&self, stream: &LabelValues, records: u64, bytes: u64, now: Instant) {
        if records == 0 {
            return;
        }
        let volume = Volume { records, bytes };
        let (streams, total) = &mut *self.state.lock();
        total.add(volume);
        streams.update(stream, now, |counted| counted.add(volume));
    }

    pub(super) fn collect(&self) -> Vec<MetricFamily> {
        let (mut snapshot, total) = {
            let (streams, total) = &mut *self.state.lock();
            (streams.snapshot(Instant::now()), *total)
        };
        let step = label_pair(Self::STEP, &self.step);
        let streams: Vec<_> = snapshot
            .labelled(&self.label_names)
            .map(|(labels, volume)| {
                let labels = labels.into_iter().map(|(name, value)| label_pair(name, value));
                (labels.chain([step.clone()]).collect(), *volume)
            })
            .collect();
        let total = [(vec![step], total)];
        vec![
            family("logweir_stream_records_total", "Records per stream.", &streams, |v| v.records),
            family(
                "logweir_stream_bytes_total",
                "Bytes of MessagePack per stream.",
                &streams,
                |v| v.bytes,
            ),
            family(
                "logweir_volume_records_total",
                "Records of all streams, expired ones included.",
                &total,
                |v| v.records,
            ),
            family(
                "logweir_volume_bytes_total",
                "Bytes of all streams, expired ones included.",
                &total,
                |v| v.bytes,
            ),
        ]
    }
}

fn family(
    name: &str,
    help: &str,
    series: &[(Vec<proto::LabelPair>, Volume)],
    value: fn(Volume) -> u64,
) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(name.to_owned());
    family.set_help(help.to_owned());
    family.set_field_type(MetricType::COUNTER);
    family.mut_metric().extend(series.iter().map(|(labels, volume)| {
        let mut counter = proto::Counter::default();
        counter.set_value(value(*volume) as f64);
        let mut metric = Metric::from_label(labels.clone());
        metric.set_counter(counter);
        metric
    }));
    family
}
