//! Records and bytes per stream, in bounded memory.
//!
//! Every record is counted in exactly one series: its stream's, or the overflow series once the
//! table is full. The step's totals include streams that have expired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus::proto::{self, Metric, MetricFamily, MetricType};

use super::label_pair;

/// Ends each label value. It cannot occur in UTF-8, so no two lists of values share a key.
const END: u8 = 0xff;

/// The label values of one stream, joined into the key of its series.
#[derive(Default, PartialEq, Eq)]
pub struct LabelValues(Vec<u8>);

impl LabelValues {
    /// Longer values are cut, so that the series cap also bounds memory.
    pub const MAX_VALUE_BYTES: usize = 512;

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, value: &str) {
        self.0.extend_from_slice(
            &value.as_bytes()[..value.floor_char_boundary(Self::MAX_VALUE_BYTES)],
        );
        self.0.push(END);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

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

#[derive(Default)]
struct State {
    series: HashMap<Arc<[u8]>, (Volume, Instant)>,
    overflow: Volume,
    total: Volume,
}

/// The series of one `volume` step.
pub struct StreamTable {
    step: String,
    label_names: Vec<String>,
    max_series: usize,
    expire_after: Duration,
    state: Mutex<State>,
}

impl StreamTable {
    /// Labels that the table adds itself.
    pub const RESERVED_LABELS: [&str; 2] = ["step", "overflow"];

    pub fn new(
        step: &str,
        label_names: Vec<String>,
        max_series: usize,
        expire_after: Duration,
    ) -> Self {
        Self {
            step: step.to_owned(),
            label_names,
            max_series,
            expire_after,
            state: Mutex::default(),
        }
    }

    pub fn step(&self) -> &str {
        &self.step
    }

    pub fn count(&self, stream: &LabelValues, records: u64, bytes: u64, now: Instant) {
        let volume = Volume { records, bytes };
        let state = &mut *self.state.lock();
        state.total.add(volume);
        if let Some((counted, last_seen)) = state.series.get_mut(stream.as_bytes()) {
            counted.add(volume);
            *last_seen = now;
        } else if state.series.len() < self.max_series {
            state.series.insert(stream.as_bytes().into(), (volume, now));
        } else {
            state.overflow.add(volume);
        }
    }

    /// Forgets the streams that have been silent for too long.
    pub fn expire(&self, now: Instant) {
        let recent =
            |last_seen: Instant| now.saturating_duration_since(last_seen) < self.expire_after;
        self.state.lock().series.retain(|_, (_, last_seen)| recent(*last_seen));
    }

    pub(super) fn collect(&self) -> Vec<MetricFamily> {
        let state = self.state.lock();
        let mut series: Vec<_> =
            state.series.iter().map(|(key, (volume, _))| (key.clone(), *volume)).collect();
        let (overflow, total) = (state.overflow, state.total);
        drop(state);
        series.sort_unstable_by(|a, b| a.0.cmp(&b.0));

        let step = label_pair("step", &self.step);
        let mut streams: Vec<_> = series
            .into_iter()
            .map(|(key, volume)| {
                let values = key.split(|&byte| byte == END).map(String::from_utf8_lossy);
                let labels = self
                    .label_names
                    .iter()
                    .zip(values)
                    .map(|(name, value)| label_pair(name, &value));
                (labels.chain([step.clone()]).collect(), volume)
            })
            .collect();
        if overflow.records > 0 {
            streams.push((vec![label_pair("overflow", "true"), step.clone()], overflow));
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Metrics;

    fn stream(values: [&str; 2]) -> LabelValues {
        let mut stream = LabelValues::default();
        values.iter().for_each(|value| stream.push(value));
        stream
    }

    #[test]
    fn streams_past_the_cap_overflow_until_idle_ones_expire() {
        let minute = Duration::from_secs(60);
        let table = Arc::new(StreamTable::new("v", vec!["a".into(), "b".into()], 2, minute));
        let metrics = Metrics::default();
        metrics.add_streams(table.clone());
        let start = Instant::now();
        table.count(&stream(["ab", "c"]), 1, 10, start);
        table.count(&stream(["a", "bc"]), 2, 20, start + minute / 2);
        table.count(&stream(["late", "\"\n"]), 4, 40, start + minute / 2);
        let text = metrics.render();
        assert!(text.contains("logweir_stream_records_total{a=\"ab\",b=\"c\",step=\"v\"} 1\n"));
        assert!(text.contains("logweir_stream_bytes_total{a=\"a\",b=\"bc\",step=\"v\"} 20\n"));
        assert!(text.contains("logweir_stream_records_total{overflow=\"true\",step=\"v\"} 4\n"));

        table.expire(start + minute);
        table.count(&stream(["late", "\"\n"]), 8, 80, start + minute);
        let text = metrics.render();
        assert!(!text.contains("a=\"ab\""));
        assert!(text.contains(r#"logweir_stream_records_total{a="late",b="\"\n",step="v"} 8"#));
        assert!(text.contains("logweir_volume_records_total{step=\"v\"} 15\n"));
    }
}
