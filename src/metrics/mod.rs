//! The server's own metrics, and the bounded ones whose labels come from records.

mod custom;
mod defined;
mod series;
mod share;
mod streams;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
pub use prometheus::{Histogram, IntCounter as Counter, IntGauge as Gauge};
use prometheus::{HistogramOpts, Opts, TextEncoder};

use self::defined::Defined;
pub use custom::{CustomMetric, Definition, Kind, label_text};
pub use series::{LabelName, LabelValues, Limits};
pub use share::{Claim, Owner, Owners, Share};
pub use streams::{
    Fate, Reader, Shares, StreamFigures, StreamTable, Volume, has_mark, seconds_since_1970,
};

pub type Labels<'a> = &'a [(&'static str, &'a str)];

const LATENCY_BUCKETS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 20.0, 60.0];

/// Every metric of one server. Asking twice for a name and its labels gives the same metric, so
/// counters outlive the pipeline that made them.
// The `prometheus` crate's `*Vec` types are not used: they key series by a hash that joins label
// values without a separator.
#[derive(Clone)]
pub struct Metrics {
    registered: Arc<Mutex<Registered>>,
    defined: Arc<Mutex<Defined>>,
    /// Apart from `registered`, which a scrape holds while it reads the disk.
    published: Arc<RwLock<Arc<Mutex<Defined>>>>,
    step: Arc<str>,
    owners: Owners,
}

impl Default for Metrics {
    fn default() -> Self {
        let defined = Arc::<Mutex<Defined>>::default();
        let published = Arc::new(defined.clone().into());
        Self {
            registered: Arc::default(),
            defined,
            published,
            step: Arc::default(),
            owners: Owners::default(),
        }
    }
}

type Key = (&'static str, Vec<(&'static str, String)>);

type Reading = Box<dyn Fn() -> f64 + Send>;

#[derive(Default)]
struct Registered {
    counters: BTreeMap<Key, Counter>,
    gauges: BTreeMap<Key, Gauge>,
    held_gauges: BTreeMap<Key, Weak<Gauge>>,
    histograms: BTreeMap<Key, Histogram>,
    readings: BTreeMap<Key, (prometheus::Gauge, Reading)>,
}

pub const RECOVERED_RECORDS: &str = "logweir_queue_recovered_records";

const WELL_FORMED: &str = "metric and label names are constants";

impl Metrics {
    pub(crate) fn owners(&self) -> &Owners {
        &self.owners
    }

    /// A counter on `/metrics`. Ask for it once, and keep it. A name that Prometheus does not
    /// allow panics.
    pub fn counter(&self, name: &'static str, help: &str, labels: Labels<'_>) -> Counter {
        let make = || Counter::with_opts(options(name, help, labels)).expect(WELL_FORMED);
        self.registered.lock().counters.entry(key(name, labels)).or_insert_with(make).clone()
    }

    /// The sum of a counter over all its labels.
    pub(crate) fn total(&self, name: &str) -> u64 {
        self.sum(|key| key.0 == name)
    }

    /// The same for the series with this label.
    pub(crate) fn total_of(&self, name: &str, label: &str, value: &str) -> u64 {
        self.sum(|key| key.0 == name && has_label(key, label, value))
    }

    fn sum(&self, is_chosen: impl Fn(&Key) -> bool) -> u64 {
        let counters = &self.registered.lock().counters;
        counters.iter().filter(|(key, _)| is_chosen(key)).map(|(_, counter)| counter.get()).sum()
    }

    /// The sum of a gauge over all its labels.
    pub(crate) fn level(&self, name: &str) -> u64 {
        let gauges = &self.registered.lock().gauges;
        gauges.iter().filter(|(key, _)| key.0 == name).map(|(_, it)| it.get().max(0) as u64).sum()
    }

    pub(crate) fn tally(&self, [records, batches]: [&'static str; 2], labels: Labels<'_>) -> Tally {
        Tally {
            records: self.counter(records, "Records that were routed here.", labels),
            batches: self.counter(batches, "Batches that were routed here.", labels),
        }
    }

    /// The same for a gauge.
    pub fn gauge(&self, name: &'static str, help: &str, labels: Labels<'_>) -> Gauge {
        let make = || Gauge::with_opts(options(name, help, labels)).expect(WELL_FORMED);
        self.registered.lock().gauges.entry(key(name, labels)).or_insert_with(make).clone()
    }

    /// A gauge that goes with its last holder, so that no alert outlives what it is about.
    pub(crate) fn held_gauge(
        &self,
        name: &'static str,
        help: &str,
        labels: Labels<'_>,
    ) -> Arc<Gauge> {
        let held = &mut self.registered.lock().held_gauges;
        held.retain(|_, gauge| gauge.strong_count() > 0);
        let known = held.entry(key(name, labels)).or_default();
        known.upgrade().unwrap_or_else(|| {
            let gauge = Arc::new(Gauge::with_opts(options(name, help, labels)).expect(WELL_FORMED));
            *known = Arc::downgrade(&gauge);
            gauge
        })
    }

    /// A histogram of seconds.
    pub(crate) fn latency(&self, name: &'static str, help: &str, labels: Labels<'_>) -> Histogram {
        let make = || {
            let options = HistogramOpts::from(options(name, help, labels));
            Histogram::with_opts(options.buckets(LATENCY_BUCKETS.into())).expect(WELL_FORMED)
        };
        self.registered.lock().histograms.entry(key(name, labels)).or_insert_with(make).clone()
    }

    /// A gauge that is read at each scrape. `read` must not ask for a metric.
    pub(crate) fn reading(
        &self,
        name: &'static str,
        help: &str,
        labels: Labels<'_>,
        read: impl Fn() -> f64 + Send + 'static,
    ) {
        let gauge = prometheus::Gauge::with_opts(options(name, help, labels)).expect(WELL_FORMED);
        self.registered.lock().readings.insert(key(name, labels), (gauge, Box::new(read)));
    }

    /// Removes the gauges of something that is gone. Its counters stay, and so does what its queue
    /// had at the start, since the sums must still add up.
    pub(crate) fn forget_gauges(&self, label: &str, value: &str) {
        let stays = |key: &Key| key.0 == RECOVERED_RECORDS || !has_label(key, label, value);
        let registered = &mut *self.registered.lock();
        registered.gauges.retain(|key, _| stays(key));
        registered.readings.retain(|key, _| stays(key));
    }

    pub(crate) fn forget_reading(&self, name: &'static str, labels: Labels<'_>) {
        self.registered.lock().readings.remove(&key(name, labels));
    }

    /// All metrics in the Prometheus text format.
    pub(crate) fn render(&self, reader: Reader) -> String {
        let mut families = BTreeMap::<String, MetricFamily>::new();
        let mut merge = |collected: Vec<MetricFamily>| {
            for mut family in collected {
                if let Some(known) = families.get_mut(family.name()) {
                    known.mut_metric().append(family.mut_metric());
                } else {
                    families.insert(family.name().to_owned(), family);
                }
            }
        };
        {
            let registered = self.registered.lock();
            registered.counters.values().for_each(|metric| merge(metric.collect()));
            registered.gauges.values().for_each(|metric| merge(metric.collect()));
            let held = registered.held_gauges.values().filter_map(Weak::upgrade);
            held.for_each(|metric| merge(metric.collect()));
            registered.histograms.values().for_each(|metric| merge(metric.collect()));
            for (gauge, read) in registered.readings.values() {
                gauge.set(read());
                merge(gauge.collect());
            }
        }
        let families: Vec<_> =
            families.into_values().filter(|family| !family.get_metric().is_empty()).collect();
        let mut text =
            TextEncoder::new().encode_to_string(&families).expect("every family has a series");
        let Defined { streams, custom } = self.published();
        streams::render(streams.values(), reader, &mut text);
        for (metric, _) in custom {
            metric.render(&mut text).expect("writing to a string cannot fail");
        }
        text
    }
}

/// Counts records, and the batches that they come in.
#[derive(Clone)]
pub struct Tally {
    records: Counter,
    batches: Counter,
}

impl Tally {
    pub fn add(&self, records: usize) {
        self.records.inc_by(records as u64);
        self.batches.inc();
    }

    pub fn get(&self) -> (u64, u64) {
        (self.records.get(), self.batches.get())
    }
}

fn has_label((_, labels): &Key, label: &str, value: &str) -> bool {
    labels.iter().any(|own| own.0 == label && own.1 == value)
}

fn key(name: &'static str, labels: Labels<'_>) -> Key {
    (name, labels.iter().map(|&(name, value)| (name, value.to_owned())).collect())
}

fn options(name: &str, help: &str, labels: Labels<'_>) -> Opts {
    labels
        .iter()
        .fold(Opts::new(name, help), |options, &(name, value)| options.const_label(name, value))
}
