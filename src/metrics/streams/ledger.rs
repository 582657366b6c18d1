//! The counts of one step, and the choice of the streams that have a series.
//!
//! In a full table, a stream that is clearly louder than one of the quietest takes its place. Streams
//! without a series are watched by Misra and Gries's summary, which is bounded and never overrates one.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::counts::{Counts, loudness};
use super::scrape::{Reader, Scrape, Scrapes, Series};
use super::{Event, Volume};
use crate::metrics::Limits;
use crate::metrics::series::{SeriesTable, Snapshot};

/// Loudness is in bytes, and halves this often.
const HALF_LIFE: Duration = Duration::from_secs(30);
/// A stream must be this much louder than twice another to take its place, or series would churn.
const MARGIN: u64 = 4 << 10;
const MAX_CONTENDERS: usize = 2048;
/// One search finds the quietest series in so many.
const QUIETEST_ONE_IN: usize = 16;

pub struct Ledger {
    pub total: Counts,
    series: SeriesTable<Series>,
    scrapes: Scrapes,
    /// The least loudness that streams without a series have, by a hash of their labels.
    contenders: HashMap<u64, u64>,
    /// With their loudness at the search, and the quietest last.
    quietest: Vec<(u64, Arc<[u8]>)>,
    faded: Instant,
}

impl Ledger {
    pub fn new(limits: Limits, now: Instant) -> Self {
        Self {
            total: Counts::default(),
            scrapes: Scrapes::default(),
            series: SeriesTable::new(limits),
            contenders: HashMap::default(),
            quietest: Vec::new(),
            faded: now,
        }
    }

    /// Records of an unknown `stream` count in the overflow series.
    pub(super) fn enter(
        &mut self,
        stream: Option<&[u8]>,
        event: Event,
        volume: Volume,
        now: Instant,
    ) {
        self.fade(now);
        self.total.enter(event, volume);
        let Some(stream) = stream else {
            return self.series.overflow().counts.enter(event, volume);
        };
        if let Some(Series { counts, .. }) = self.series.find_or_add(stream, now) {
            return counts.enter(event, volume);
        }
        let earlier = match event {
            Event::Seen(_) => self.contend(stream, loudness(volume)),
            Event::Met(_) => None,
        };
        match earlier.and_then(|earlier| Some((earlier, self.series.find_or_add(stream, now)?))) {
            Some((earlier, Series { counts, .. })) => {
                counts.loudness = earlier;
                counts.enter(event, volume);
            }
            None => self.series.overflow().counts.enter(event, volume),
        }
    }

    pub(in crate::metrics) fn snapshot(&mut self, now: Instant) -> Snapshot<Counts> {
        self.fade(now);
        self.series.expire(now);
        Snapshot(
            self.series.iter_mut().map(|(key, it)| (key.cloned(), it.counts.clone())).collect(),
        )
    }

    pub fn scrape(&mut self, reader: Reader, now: Instant) -> Scrape {
        self.series.expire(now);
        self.scrapes.take(&mut self.series, &self.total, reader, now)
    }

    /// If the stream has become loud enough, makes room for it and gives its loudness until now.
    fn contend(&mut self, stream: &[u8], added: u64) -> Option<u64> {
        if self.contenders.len() >= MAX_CONTENDERS {
            let mut all: Vec<_> = self.contenders.values().copied().collect();
            let median = *all.select_nth_unstable(MAX_CONTENDERS / 2).1;
            self.lower_contenders(|loudness| loudness.saturating_sub(median));
        }
        let hash = self.contenders.hasher().hash_one(stream);
        let loudness = *self.contenders.entry(hash).and_modify(|it| *it += added).or_insert(added);
        if loudness <= MARGIN || loudness <= 2 * self.least_loudness() + MARGIN {
            return None;
        }
        let displaced = self.series.remove(&self.quietest.pop()?.1)?;
        self.scrapes.note_displaced(&displaced);
        self.contenders.remove(&hash);
        Some(loudness - added)
    }

    /// That of the last of `quietest`. A search visits every series, so each serves for many calls.
    fn least_loudness(&mut self) -> u64 {
        loop {
            while let Some((loudness, stream)) = self.quietest.last() {
                if self.series.get(stream).is_some_and(|it| it.counts.loudness == *loudness) {
                    return *loudness;
                }
                self.quietest.pop();
            }
            let mut all: Vec<_> =
                self.series.iter().map(|(key, it)| (it.counts.loudness, key)).collect();
            let last = all.len() / QUIETEST_ONE_IN;
            all.select_nth_unstable_by_key(last, |(loudness, _)| *loudness);
            self.quietest = all[..=last].iter().map(|&(it, key)| (it, key.clone())).collect();
            self.quietest.sort_unstable_by_key(|(loudness, _)| std::cmp::Reverse(*loudness));
        }
    }

    fn lower_contenders(&mut self, lower: impl Fn(u64) -> u64) {
        self.contenders.retain(|_, loudness| {
            *loudness = lower(*loudness);
            *loudness > 0
        });
    }

    fn fade(&mut self, now: Instant) {
        let halvings = now.duration_since(self.faded).as_secs() / HALF_LIFE.as_secs();
        if halvings == 0 {
            return;
        }
        self.faded = now;
        let fade = |loudness: u64| loudness >> halvings.min(63);
        self.series.iter_mut().for_each(|(_, it)| it.counts.loudness = fade(it.counts.loudness));
        self.lower_contenders(fade);
        self.quietest.clear();
    }
}
