//! Streams in the Prometheus text format. The `prometheus` crate would allocate each label of each line.

use std::sync::Arc;
use std::time::Instant;

use super::counts::Counts;
use super::scrape::{Reader, Scrape};
use super::{StreamTable, Volume};
use crate::metrics::custom::push_label;
use crate::metrics::series::{OVERFLOW, values_of};

const REASON: &str = "reason";

struct Scope {
    prefix: &'static str,
    help: &'static str,
}

const STREAMS: Scope = Scope { prefix: "logweir_stream", help: "per stream" };
const TOTALS: Scope = Scope { prefix: "logweir_volume", help: "of all streams" };

type Unit = (&'static str, &'static str, fn(Volume) -> u64);
const UNITS: [Unit; 2] = [
    ("records", "Records", |volume| volume.records),
    ("bytes", "Bytes of MessagePack", |volume| volume.bytes),
];

type Column = (&'static str, &'static str, fn(&Counts) -> Option<Volume>);
const COLUMNS: [Column; 3] = [
    ("", "", |counts| Some(counts.received)),
    ("delivered_", " delivered", |counts| Some(counts.delivered)),
    ("dead_letter_", " made dead letters", |it| it.dead_letters),
];

/// Series, with their labels written once for all their lines.
#[derive(Default)]
struct Sheet {
    labels: String,
    rows: Vec<(std::ops::Range<usize>, Counts)>,
    drops: Vec<(std::ops::Range<usize>, Volume)>,
}

impl Sheet {
    fn add<'l>(
        &mut self,
        labels: impl Iterator<Item = (&'l str, &'l str)> + Clone,
        counts: Counts,
    ) {
        for &(reason, volume) in &counts.dropped {
            let start = self.labels.len();
            // A label of the user's gives way, as it would to one that Prometheus adds.
            let has_own = labels.clone().any(|(name, _)| name == REASON);
            for (name, value) in labels.clone() {
                if has_own && name.trim_start_matches("exported_") == REASON {
                    self.labels.push_str("exported_");
                }
                push_label(&mut self.labels, name, value);
                self.labels.push(',');
            }
            push_label(&mut self.labels, REASON, reason);
            self.drops.push((start..self.labels.len(), volume));
        }
        let start = self.labels.len();
        for (name, value) in labels {
            push_label(&mut self.labels, name, value);
            self.labels.push(',');
        }
        self.labels.pop();
        self.rows.push((start..self.labels.len(), counts));
    }

    fn rows(&self) -> impl Iterator<Item = (&str, &Counts)> {
        self.rows.iter().map(|(at, counts)| (&self.labels[at.clone()], counts))
    }

    fn write_counters(&self, Scope { prefix, help: scope }: Scope, out: &mut String) {
        let integer = |out: &mut String, value| out.push_str(itoa::Buffer::new().format(value));
        for (unit, what, amount) in UNITS {
            let mut counter = |fate, done, lines: &mut dyn Iterator<Item = (&str, Volume)>| {
                let (name, help) =
                    (format!("{prefix}_{fate}{unit}_total"), format!("{what}{done} {scope}."));
                let lines = lines.map(|(labels, volume)| (labels, amount(volume)));
                family([&name, &help, "counter"], lines, integer, out);
            };
            for (fate, done, column) in COLUMNS {
                counter(fate, done, &mut self.rows().filter_map(|(l, it)| Some((l, column(it)?))));
            }
            let mut drops = self.drops.iter().map(|(at, it)| (&self.labels[at.clone()], *it));
            counter("dropped_", " dropped", &mut drops);
        }
    }

    fn write_last_seen(&self, out: &mut String) {
        let name = "logweir_stream_last_seen_timestamp_seconds";
        let lines = self.rows().filter_map(|(labels, counts)| Some((labels, counts.seen?.1)));
        let float = |out: &mut String, time: f64| out.push_str(zmij::Buffer::new().format(time));
        family([name, "When the stream's last record came.", "gauge"], lines, float, out);
    }
}

fn family<'l, T>(
    [name, help, kind]: [&str; 3],
    lines: impl Iterator<Item = (&'l str, T)>,
    write: impl Fn(&mut String, T),
    out: &mut String,
) {
    for (position, (labels, value)) in lines.enumerate() {
        if position == 0 {
            out.push_str(&format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        }
        out.extend([name, "{", labels, "} "]);
        write(out, value);
        out.push('\n');
    }
}

pub fn render<'t>(
    tables: impl Iterator<Item = &'t Arc<StreamTable>>,
    reader: Reader,
    out: &mut String,
) {
    let (mut streams, mut totals) = (Sheet::default(), Sheet::default());
    for table in tables {
        let (Scrape { rows, carried }, total) = {
            let mut ledger = table.ledger();
            (ledger.scrape(reader, Instant::now()), ledger.total.clone())
        };
        let step = std::iter::once((StreamTable::STEP, table.step()));
        streams.rows.reserve(rows.len());
        for (key, counts) in rows {
            streams.add(values_of(&table.label_names, key.as_deref()).chain(step.clone()), counts);
        }
        if let Some((label, counts)) = carried {
            streams.add(std::iter::once((OVERFLOW.0, &*label)).chain(step.clone()), counts);
        }
        totals.add(step, total);
    }
    // Five lines for each stream, and growing would copy them all.
    out.reserve(5 * (streams.labels.len() + 56 * streams.rows.len()));
    streams.write_counters(STREAMS, out);
    streams.write_last_seen(out);
    totals.write_counters(TOTALS, out);
}
