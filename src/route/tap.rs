//! Copies of passing records, for `logweir tap`.
//!
//! With no tap open, a step costs one load of a flag. With one, a worker copies bytes into the
//! tap's tray while that has room, and only counts the records after that. It never waits for the
//! reader, looks into no record, and leaves none of its own buffers with the tap.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::TagPattern;
use crate::event::msgpack::Value;
use crate::event::{Batch, Entry, Record, Slice, Store, Tag};
use crate::stage::Emitted;

/// Each takes one of the control socket's connections, and the other commands need some too.
const MAX_TAPS: usize = 8;
/// The record that fills a tray may overshoot.
const TRAY_BYTES: usize = 2 << 20;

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
    batches: Mutex<Vec<Batch>>,
    bytes: AtomicUsize,
    skipped: AtomicU64,
}

/// Open until it is dropped.
pub struct Tap(Arc<Taps>, Arc<Tray>);

impl Taps {
    pub fn open(self: &Arc<Self>, point: Point, pattern: TagPattern) -> Result<Tap, String> {
        let mut trays = self.trays.write();
        if trays.len() >= MAX_TAPS {
            return Err(format!("{MAX_TAPS} taps are open already; end one of them"));
        }
        let (batches, bytes, skipped) = Default::default();
        let tray = Arc::new(Tray { point, pattern, batches, bytes, skipped });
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

impl Tray {
    fn fill(&self, batch: &Batch) {
        let (mut bytes, mut entries) = (Vec::new(), Vec::new());
        for record in batch.records() {
            if self.bytes.load(Relaxed) >= TRAY_BYTES {
                break;
            }
            let before = bytes.len();
            entries.push(copy(record, &mut bytes));
            self.bytes.fetch_add(bytes.len() - before + size_of::<Entry>(), Relaxed);
        }
        self.skipped.fetch_add((batch.len() - entries.len()) as u64, Relaxed);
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
    /// Empties the tray. Also tells how many records have found it full.
    pub fn take(&self) -> (Vec<Batch>, u64) {
        let batches = std::mem::take(&mut *self.1.batches.lock());
        self.1.bytes.store(0, Relaxed);
        (batches, self.1.skipped.swap(0, Relaxed))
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

    #[test]
    fn a_tap_keeps_a_bounded_copy_and_counts_the_rest() {
        let taps = Arc::<Taps>::default();
        let tap = taps.open(Point::Entrance, TagPattern::new("a").unwrap()).unwrap();
        let record = format!(r#"{{"log":"{}"}}"#, "x".repeat(TRAY_BYTES / 2));
        let records = batch("a", &[record.as_str(); 5]);
        taps.show(Point::Entrance, &records);
        assert_eq!(Arc::strong_count(&records.store), 1);
        let (kept, skipped) = tap.take();
        assert_eq!((kept[0].len(), skipped), (2, 3));
        assert_eq!(kept[0].record(1).body().encoded(), records.record(1).body().encoded());
        drop(tap);
        assert!(!taps.any.load(Relaxed));
    }
}
