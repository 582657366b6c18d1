//! The counts of one step, and the choice of the streams that have a series.
//!
//! In a full table, a stream that is clearly louder than one of the quietest takes its place. The
//! counts of that one move to `displaced`, so the sum of all series does not change, and the overflow
//! series does not jump. Streams without a series are watched by Misra and Gries's summary, which
//! is bounded and never overrates one.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::{Event, Fate, StreamFigures, Volume};
use crate::metrics::Limits;
use crate::metrics::series::{SeriesTable, Snapshot};

/// Loudness is in bytes, and halves this often.
const HALF_LIFE: Duration = Duration::from_secs(30);
/// Added to a record's bytes, so that many tiny ones are loud too.
const RECORD_LOUDNESS: u64 = 100;
/// A stream must be this much louder than twice another to take its place, or series would churn.
const MARGIN: u64 = 4 << 10;
const MAX_CONTENDERS: usize = 2048;
/// One search finds the quietest series in so many.
const QUIETEST_ONE_IN: usize = 16;

#[derive(Clone, Default)]
pub struct Counts {
    pub received: Volume,
    pub delivered: Volume,
    pub dead_letters: Volume,
    pub dropped: Vec<(&'static str, Volume)>,
    /// The first and the last time.
    pub seen: Option<(f64, f64)>,
    pub loudness: u64,
}

fn loudness(volume: Volume) -> u64 {
    volume.bytes + volume.records * RECORD_LOUDNESS
}

impl Counts {
    fn enter(&mut self, event: Event, volume: Volume) {
        match event {
            Event::Seen(time) => {
                self.received.add(volume);
                self.loudness += loudness(volume);
                let (first, last) = self.seen.unwrap_or((time, time));
                self.seen = Some((first.min(time), last.max(time)));
            }
            Event::Met(Fate::Delivered) => self.delivered.add(volume),
            Event::Met(Fate::DeadLetter) => self.dead_letters.add(volume),
            Event::Met(Fate::Dropped(reason)) => {
                match self.dropped.iter_mut().find(|(known, _)| *known == reason) {
                    Some((_, dropped)) => dropped.add(volume),
                    None => self.dropped.push((reason, volume)),
                }
            }
        }
    }

    fn absorb(&mut self, other: Self) {
        self.received.add(other.received);
        self.delivered.add(other.delivered);
        self.dead_letters.add(other.dead_letters);
        for (reason, volume) in other.dropped {
            self.enter(Event::Met(Fate::Dropped(reason)), volume);
        }
    }

    pub fn figures(&self, step: &str, labels: Vec<(String, String)>) -> StreamFigures {
        let mut dropped = Volume::default();
        self.dropped.iter().for_each(|(_, volume)| dropped.add(*volume));
        StreamFigures {
            step: step.to_owned(),
            labels,
            received: self.received,
            delivered: self.delivered,
            dropped,
            dead_letters: self.dead_letters,
            first_seen: self.seen.map(|(first, _)| first),
            last_seen: self.seen.map(|(_, last)| last),
        }
    }
}

pub struct Ledger {
    pub total: Counts,
    /// What streams had when they lost their series.
    pub displaced: Option<Counts>,
    series: SeriesTable<Counts>,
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
            displaced: None,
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
        let Some(stream) = stream else { return self.series.overflow().enter(event, volume) };
        if let Some(counts) = self.series.find_or_add(stream, now) {
            return counts.enter(event, volume);
        }
        let earlier = match event {
            Event::Seen(_) => self.contend(stream, loudness(volume)),
            Event::Met(_) => None,
        };
        match earlier.and_then(|earlier| Some((earlier, self.series.find_or_add(stream, now)?))) {
            Some((earlier, counts)) => {
                counts.loudness = earlier;
                counts.enter(event, volume);
            }
            None => self.series.overflow().enter(event, volume),
        }
    }

    pub(in crate::metrics) fn snapshot(&mut self, now: Instant) -> Snapshot<Counts> {
        self.fade(now);
        self.series.snapshot(now)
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
        self.displaced.get_or_insert_default().absorb(displaced);
        self.contenders.remove(&hash);
        Some(loudness - added)
    }

    /// That of the last of `quietest`. A search visits every series, so each serves for many calls.
    fn least_loudness(&mut self) -> u64 {
        loop {
            while let Some((loudness, stream)) = self.quietest.last() {
                if self.series.get(stream).is_some_and(|counts| counts.loudness == *loudness) {
                    return *loudness;
                }
                self.quietest.pop();
            }
            let mut all: Vec<_> = self.series.iter().map(|(key, it)| (it.loudness, key)).collect();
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
        self.series.values_mut().for_each(|counts| counts.loudness = fade(counts.loudness));
        self.lower_contenders(fade);
        self.quietest.clear();
    }
}
