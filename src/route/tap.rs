//! Copies of passing records, for `logweir tap`.
//!
//! With no tap open, a step costs one load of a flag. With one, a worker copies the records that
//! pass its filter into the tap's tray. It never waits for the reader, and leaves none of its own
//! buffers with the tap. Once the tray is full, or filters have had their share of the worker's
//! time, it only counts the records.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::TagPattern;
use crate::event::msgpack::Value;
use crate::event::{Batch, Entry, Record, Slice, Store, Tag};
use crate::stage::Emitted;
use crate::stage::condition::Conditions;

/// Each takes one of the control socket's connections, and the other commands need some too.
const MAX_TAPS: usize = 8;
/// The record that fills a tray may overshoot.
const TRAY_BYTES: usize = 2 << 20;
/// All filters together get one part in so many of a worker's time.
const FILTER_SHARE: u32 = 5;
/// They may use their share of this long at once.
const FILTER_CREDIT: Duration = Duration::from_millis(500);
/// Reading the clock costs about as much as a simple test.
const RECORDS_PER_CLOCK: usize = 16;

thread_local! {
    /// Until when this worker's filters have had their share.
    static FILTERED_UNTIL: Cell<Instant> = Cell::new(Instant::now());
}

/// Steps go by name, so a point means the same after a reload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Point<Name = String> {
    Entrance,
    Before(Name),
    After(Name),
}

impl Point {
    pub fn as_deref(&self) -> Point<&str> {
        match self {
            Self::Entrance => Point::Entrance,
            Self::Before(step) => Point::Before(step),
            Self::After(step) => Point::After(step),
        }
    }
}

impl Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entrance => f.write_str("on arrival"),
            Self::Before(step) => write!(f, "before {step}"),
            Self::After(step) => write!(f, "after {step}"),
        }
    }
}

/// The open taps. Each pipeline passes them on to its successor.
#[derive(Default)]
pub struct Taps {
    any: AtomicBool,
    trays: RwLock<Vec<Arc<Tray>>>,
}

struct Tray {
    point: Point,
    pattern: TagPattern,
    filter: Conditions,
    batches: Mutex<Vec<Batch>>,
    bytes: AtomicUsize,
    unseen: AtomicU64,
    unwanted: AtomicU64,
}

/// What has become of the pattern's records since the tray was last emptied.
pub struct Catch {
    pub batches: Vec<Batch>,
    /// There was no room or no time for them.
    pub unseen: u64,
    /// They failed the filter.
    pub unwanted: u64,
}

/// Open until it is dropped.
pub struct Tap(Arc<Taps>, Arc<Tray>);

impl Taps {
    pub fn open(
        self: &Arc<Self>,
        point: Point,
        pattern: TagPattern,
        filter: Conditions,
    ) -> Result<Tap, String> {
        let mut trays = self.trays.write();
        if trays.len() >= MAX_TAPS {
            return Err(format!("{MAX_TAPS} taps are open already; end one of them"));
        }
        let (batches, bytes, unseen, unwanted) = Default::default();
        let tray = Arc::new(Tray { point, pattern, filter, batches, bytes, unseen, unwanted });
        trays.push(tray.clone());
        self.any.store(true, Relaxed);
        Ok(Tap(self.clone(), tray))
    }

    #[inline]
    pub(super) fn show(&self, point: Point<&str>, batch: &Batch) {
        if self.any.load(Relaxed) {
            self.offer(point, batch, None);
        }
    }

    /// What a stage lets go on. A retagged record is also found by the tag that it came with.
    #[inline]
    pub(super) fn show_emitted(&self, step: &str, source: &Batch, emitted: &Emitted) {
        if !self.any.load(Relaxed) {
            return;
        }
        let point = Point::After(step);
        for batch in emitted.joins.iter().map(|join| &join.batch).chain(&emitted.next) {
            self.offer(point, batch, None);
        }
        for (_, batch) in &emitted.retagged {
            self.offer(point, batch, Some(&source.tag));
        }
    }

    #[cold]
    fn offer(&self, point: Point<&str>, batch: &Batch, former_tag: Option<&Tag>) {
        for tray in self.trays.read().iter().filter(|tray| tray.point.as_deref() == point) {
            let fits = |tag: &Tag| tray.pattern.matches(tag) == Ok(true);
            if fits(&batch.tag) || former_tag.is_some_and(fits) {
                tray.fill(batch);
            }
        }
    }
}

/// What a filter may still take of this worker's time. Dropping it charges for the time.
struct Allowance {
    began: Instant,
    ends: Instant,
}

impl Allowance {
    fn begin() -> Self {
        let began = Instant::now();
        let used = FILTERED_UNTIL.get().saturating_duration_since(began);
        Self { began, ends: began + FILTER_CREDIT.saturating_sub(used) / FILTER_SHARE }
    }

    /// A slow test shows at once, so the first records get more looks at the clock.
    fn lasts_for(&self, position: usize) -> bool {
        let looks = position.is_power_of_two() || position.is_multiple_of(RECORDS_PER_CLOCK);
        !looks || Instant::now() < self.ends
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        let charge = self.began.elapsed() * FILTER_SHARE;
        FILTERED_UNTIL.set(FILTERED_UNTIL.get().max(self.began) + charge);
    }
}

impl Tray {
    fn fill(&self, batch: &Batch) {
        let (mut bytes, mut entries, mut unwanted) = (Vec::new(), Vec::new(), 0);
        let mut filter = (!self.filter.is_empty()).then(|| (Allowance::begin(), self.filter.all()));
        for (position, record) in batch.records().enumerate() {
            if self.bytes.load(Relaxed) >= TRAY_BYTES {
                break;
            }
            if let Some((allowance, judge)) = &mut filter {
                match allowance.lasts_for(position).then(|| judge.holds(record)) {
                    Some(Ok(true)) => {}
                    Some(Ok(false)) => {
                        unwanted += 1;
                        continue;
                    }
                    // A test fails when it takes too long.
                    Some(Err(_)) | None => break,
                }
            }
            let before = bytes.len();
            entries.push(copy(record, &mut bytes));
            self.bytes.fetch_add(bytes.len() - before + size_of::<Entry>(), Relaxed);
        }
        self.unwanted.fetch_add(unwanted as u64, Relaxed);
        self.unseen.fetch_add((batch.len() - entries.len() - unwanted) as u64, Relaxed);
        if !entries.is_empty() {
            let store = Store::new([bytes.into()]);
            self.batches.lock().push(Batch { tag: batch.tag.clone(), entries, store });
        }
    }
}

fn copy(record: Record<'_>, bytes: &mut Vec<u8>) -> Entry {
    let [body, metadata, group] =
        [Some(record.body()), record.metadata(), record.group()].map(|map| {
            let start = bytes.len();
            bytes.extend_from_slice(map.map_or(&[], Value::encoded));
            Slice::new(0, start..bytes.len())
        });
    Entry { body, metadata, group, stream: Slice::default(), ..*record.entry }
}

impl Tap {
    /// Empties the tray.
    pub fn take(&self) -> Catch {
        let tray = &self.1;
        let batches = std::mem::take(&mut *tray.batches.lock());
        tray.bytes.store(0, Relaxed);
        let [unseen, unwanted] = [&tray.unseen, &tray.unwanted].map(|it| it.swap(0, Relaxed));
        Catch { batches, unseen, unwanted }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let mut trays = self.0.trays.write();
        trays.retain(|tray| !Arc::ptr_eq(tray, &self.1));
        self.0.any.store(!trays.is_empty(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::batch;

    fn open(taps: &Arc<Taps>, filter: Conditions) -> Tap {
        taps.open(Point::Entrance, TagPattern::new("a").unwrap(), filter).unwrap()
    }

    #[test]
    fn a_filter_rests_while_it_has_had_its_share_of_the_time() {
        let taps = Arc::<Taps>::default();
        let filter = serde_json::from_str(r#"[{ "field": "n", "equals": ["1"] }]"#).unwrap();
        let (filtered, plain) = (open(&taps, filter), open(&taps, Conditions::default()));
        let records = batch("a", &[r#"{"n":0}"#, r#"{"n":1}"#, r#"{"n":2}"#]);
        let counts = |tap: &Tap| {
            let Catch { batches, unseen, unwanted } = tap.take();
            (batches.iter().map(Batch::len).sum::<usize>(), unseen, unwanted)
        };
        taps.show(Point::Entrance, &records);
        assert_eq!([counts(&filtered), counts(&plain)], [(1, 0, 2), (3, 0, 0)]);

        let long_ago = Instant::now() - Duration::from_secs(10);
        drop(Allowance { began: long_ago, ends: long_ago });
        taps.show(Point::Entrance, &records);
        assert_eq!([counts(&filtered), counts(&plain)], [(0, 3, 0), (3, 0, 0)]);
    }

    #[test]
    fn a_tap_keeps_a_bounded_copy_and_counts_the_rest() {
        let taps = Arc::<Taps>::default();
        let tap = open(&taps, Conditions::default());
        let record = format!(r#"{{"log":"{}"}}"#, "x".repeat(TRAY_BYTES / 2));
        let records = batch("a", &[record.as_str(); 5]);
        taps.show(Point::Entrance, &records);
        assert_eq!(Arc::strong_count(&records.store), 1);
        let Catch { batches: kept, unseen, .. } = tap.take();
        assert_eq!((kept[0].len(), unseen), (2, 3));
        assert_eq!(kept[0].record(1).body().encoded(), records.record(1).body().encoded());
        drop(tap);
        assert!(!taps.any.load(Relaxed));
    }
}
