//! What each stream has sent, and what became of it.
//!
//! A `volume` step counts records as they pass, and marks them with their stream. Whoever later
//! delivers, drops or refuses them counts their [`Shares`] by these marks, also after a restart.
//!
//! Each count goes to one series and to the step's total, which includes streams that have expired.
//! Traffic does not wait for a scrape: while a table is in use, counts are put aside for its next user.

mod counts;
mod exposition;
mod ledger;
mod marks;
mod scrape;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

pub(super) use self::exposition::render;
use self::ledger::Ledger;
use self::marks::Mark;
pub use self::marks::{Shares, has_mark};
pub use self::scrape::Reader;
use super::series::values_of;
use super::{LabelName, LabelValues, Limits, Metrics};

/// With more than this put aside, counting waits for the table after all.
const MAX_DEFERRED_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub records: u64,
    pub bytes: u64,
}

impl Volume {
    pub fn of_record(bytes: usize) -> Self {
        Self { records: 1, bytes: bytes as u64 }
    }

    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    /// With a word for the reason.
    Dropped(&'static str),
    DeadLetter,
}

#[derive(Clone, Copy)]
enum Event {
    /// At this time, in seconds since 1970.
    Seen(f64),
    Met(Fate),
}

/// One stream, or all of a step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamFigures {
    pub step: String,
    /// Names and values. The values come from records.
    pub labels: Vec<(String, String)>,
    pub received: Volume,
    pub delivered: Volume,
    pub dropped: Volume,
    pub dead_letters: Volume,
    /// Of the first and the last of `received`, in seconds since 1970.
    pub first_seen: Option<f64>,
    pub last_seen: Option<f64>,
}

/// The series of one `volume` step.
pub struct StreamTable {
    step: String,
    label_names: Vec<LabelName>,
    /// A digest of the names, which tells marks from those of an earlier configuration.
    shape: u32,
    limits: Limits,
    ledger: Mutex<Ledger>,
    /// With their size in memory.
    deferred: Mutex<(Vec<(Event, Shares)>, usize)>,
}

impl StreamTable {
    /// The label that the table adds itself.
    pub const STEP: &str = "step";

    pub fn new(step: &str, label_names: Vec<LabelName>, limits: Limits) -> Self {
        Self {
            step: step.to_owned(),
            shape: marks::shape(&label_names),
            label_names,
            limits,
            ledger: Ledger::new(limits, Instant::now()).into(),
            deferred: Mutex::default(),
        }
    }

    pub fn step(&self) -> &str {
        &self.step
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (&self.label_names, self.limits) == (&other.label_names, other.limits)
    }

    pub fn write_mark(&self, stream: &LabelValues, out: &mut Vec<u8>) {
        Mark::write(&self.step, stream, self.shape, out);
    }

    /// Counts records that pass the step. They have its mark alone.
    pub fn count_seen(&self, shares: &Shares) {
        self.count(Event::Seen(seconds_since_1970()), shares);
    }

    fn count(&self, event: Event, shares: &Shares) {
        let mut ledger = match self.ledger.try_lock() {
            Some(ledger) => ledger,
            None if self.defer(event, shares) => return,
            None => self.ledger.lock(),
        };
        self.catch_up(&mut ledger);
        self.enter(&mut ledger, event, shares);
    }

    fn defer(&self, event: Event, shares: &Shares) -> bool {
        let (deferred, size) = &mut *self.deferred.lock();
        let has_room = *size < MAX_DEFERRED_BYTES;
        if has_room {
            *size += shares.size_in_memory();
            deferred.push((event, shares.clone()));
        }
        has_room
    }

    fn catch_up(&self, ledger: &mut Ledger) {
        let (deferred, _) = std::mem::take(&mut *self.deferred.lock());
        deferred.iter().for_each(|(event, shares)| self.enter(ledger, *event, shares));
    }

    fn enter(&self, ledger: &mut Ledger, event: Event, shares: &Shares) {
        let now = Instant::now();
        for (mark, volume) in shares.marks().filter(|(mark, _)| mark.step == self.step.as_bytes()) {
            let stream = mark.fits(self.shape, self.label_names.len()).then_some(mark.values);
            ledger.enter(stream, event, volume, now);
        }
    }

    /// With all that has been counted so far.
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock();
        self.catch_up(&mut ledger);
        ledger
    }

    /// The overflow series has no key.
    fn labels(&self, key: Option<&[u8]>) -> Vec<(String, String)> {
        let pairs = values_of(&self.label_names, key);
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

pub fn seconds_since_1970() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64 / 1000.0
}

impl Metrics {
    fn stream_tables(&self) -> Vec<Arc<StreamTable>> {
        self.published.read().lock().streams.values().cloned().collect()
    }

    /// Whether any step counts streams.
    pub(crate) fn has_streams(&self) -> bool {
        !self.published.read().lock().streams.is_empty()
    }

    /// Counts records under each `volume` step that they have passed, and that still exists.
    pub(crate) fn count_streams(&self, fate: Fate, shares: &Shares) {
        if shares.is_empty() {
            return;
        }
        for table in self.stream_tables() {
            if shares.marks().any(|(mark, _)| mark.step == table.step.as_bytes()) {
                table.count(Event::Met(fate), shares);
            }
        }
    }

    /// Those that have sent the most in the last minute or so, the loudest first.
    pub(crate) fn loudest_streams(&self, most: usize) -> Vec<StreamFigures> {
        let mut loudest = Vec::new();
        for table in self.stream_tables() {
            let mut series = table.ledger().snapshot(Instant::now()).0;
            if series.len() > most {
                series.select_nth_unstable_by_key(most, |(_, it)| std::cmp::Reverse(it.loudness));
                series.truncate(most);
            }
            loudest.extend(series.into_iter().map(|(key, counts)| {
                (counts.loudness, counts.figures(&table.step, table.labels(key.as_deref())))
            }));
        }
        loudest.sort_by(|a, b| (b.0, &a.1.labels).cmp(&(a.0, &b.1.labels)));
        loudest.into_iter().take(most).map(|(_, figures)| figures).collect()
    }

    /// The total of each `volume` step.
    pub(crate) fn stream_totals(&self) -> Vec<StreamFigures> {
        let total = |table: &Arc<StreamTable>| table.ledger().total.figures(&table.step, vec![]);
        self.stream_tables().iter().map(total).collect()
    }
}
