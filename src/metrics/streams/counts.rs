//! What one stream has sent, and what became of it.

use super::{Event, Fate, StreamFigures, Volume};

/// Added to a record's bytes, so that many tiny ones are loud too.
const RECORD_LOUDNESS: u64 = 100;

pub fn loudness(volume: Volume) -> u64 {
    volume.bytes + volume.records * RECORD_LOUDNESS
}

#[derive(Clone, Default)]
pub struct Counts {
    pub received: Volume,
    pub delivered: Volume,
    pub dead_letters: Option<Volume>,
    pub dropped: Vec<(&'static str, Volume)>,
    /// The first and the last time.
    pub seen: Option<(f64, f64)>,
    pub loudness: u64,
}

impl Counts {
    pub(super) fn enter(&mut self, event: Event, volume: Volume) {
        match event {
            Event::Seen(time) => {
                self.received.add(volume);
                self.loudness += loudness(volume);
                let (first, last) = self.seen.unwrap_or((time, time));
                self.seen = Some((first.min(time), last.max(time)));
            }
            Event::Met(fate) => self.counter(Some(fate)).add(volume),
        }
    }

    /// That of a fate, or of the records received. It is made if it is not there.
    pub fn counter(&mut self, fate: Option<Fate>) -> &mut Volume {
        match fate {
            None => &mut self.received,
            Some(Fate::Delivered) => &mut self.delivered,
            Some(Fate::DeadLetter) => self.dead_letters.get_or_insert_default(),
            Some(Fate::Dropped(reason)) => {
                let known = self.dropped.iter().position(|(known, _)| *known == reason);
                let position = known.unwrap_or_else(|| {
                    self.dropped.push((reason, Volume::default()));
                    self.dropped.len() - 1
                });
                &mut self.dropped[position].1
            }
        }
    }

    pub fn counters(&self) -> impl Iterator<Item = (Option<Fate>, Volume)> {
        let drops = self.dropped.iter().map(|&(reason, it)| (Some(Fate::Dropped(reason)), it));
        [(None, self.received), (Some(Fate::Delivered), self.delivered)]
            .into_iter()
            .chain(self.dead_letters.map(|it| (Some(Fate::DeadLetter), it)))
            .chain(drops)
    }

    pub fn add(&mut self, other: &Self) {
        other.counters().for_each(|(fate, volume)| self.counter(fate).add(volume));
    }

    /// Takes away what was a part of it.
    pub fn remove(&mut self, part: &Self) {
        for (fate, volume) in part.counters() {
            let own = self.counter(fate);
            own.records -= volume.records;
            own.bytes -= volume.bytes;
        }
    }

    pub fn is_zero(&self) -> bool {
        self.counters().all(|(_, volume)| volume.records == 0)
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
            dead_letters: self.dead_letters.unwrap_or_default(),
            first_seen: self.seen.map(|(first, _)| first),
            last_seen: self.seen.map(|(_, last)| last),
        }
    }
}
