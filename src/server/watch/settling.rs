//! Notices that files change, and tells when they have come to rest. It reads none of them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::writers::{Writers, is_own};
use crate::settings::{Files, Source, Stamp};

const REST: Duration = Duration::from_secs(2);
/// For a file that is gone or has shrunk in place, which is how an unfinished one looks.
const LONG_REST: Duration = Duration::from_secs(5);

struct Sighting {
    stamp: Stamp,
    /// The stamp of what was last read from it.
    as_read: Stamp,
    rests_from: Instant,
    is_own: bool,
}

#[derive(Default)]
pub struct Settling {
    sightings: BTreeMap<Source, Sighting>,
    writers: Writers,
}

impl Settling {
    /// Watches just these from now on.
    pub fn follow(&mut self, files: &Files, now: Instant) {
        self.sightings.retain(|source, _| files.get(source).is_some());
        for (source, answer) in files.iter() {
            let stamp = &answer.stamp;
            let rests_from = if stamp.is_younger_than(REST) { now + REST } else { now };
            let new = || Sighting {
                stamp: stamp.clone(),
                as_read: stamp.clone(),
                rests_from,
                is_own: false,
            };
            self.sightings.entry(source.clone()).or_insert_with(new).as_read = stamp.clone();
        }
        self.writers.follow(self.sightings.keys().map(Source::path));
    }

    pub fn follows(&self, source: &Source) -> bool {
        self.sightings.contains_key(source)
    }

    /// Whether any has changed since the last look.
    pub fn look(&mut self, now: Instant) -> bool {
        self.writers.update(now);
        let mut has_changed = false;
        for (source, sighting) in &mut self.sightings {
            let stamp = source.stamp();
            if stamp != sighting.stamp {
                sighting.is_own =
                    sighting.is_own && stamp.is_same_file(&sighting.stamp) || is_own(&stamp);
                sighting.rests_from =
                    now + if stamp.is_less_than(&sighting.as_read) { LONG_REST } else { REST };
                sighting.stamp = stamp;
                has_changed |= !sighting.is_own;
            }
        }
        has_changed
    }

    pub fn is_at_rest(&self, now: Instant) -> bool {
        self.sightings.iter().all(|(source, it)| self.rests(source, it, &it.stamp, now))
    }

    /// Whether each of `files` still is as it was read, and had come to rest before.
    pub fn vouches_for(&self, files: &Files, now: Instant) -> bool {
        files.iter().all(|(source, answer)| {
            self.sightings.get(source).is_none_or(|it| self.rests(source, it, &answer.stamp, now))
        })
    }

    fn rests(&self, source: &Source, sighting: &Sighting, stamp: &Stamp, now: Instant) -> bool {
        sighting.is_own
            || sighting.stamp == *stamp
                && now >= sighting.rests_from
                && !self.writers.are_at(source.path())
    }
}
