//! What a step that holds records remembers, to recognise a resend.
//!
//! Small frames share a batch, and a resent one may have other neighbours than it had at first. So a
//! batch is judged frame by frame.

use foldhash::HashSet;

use crate::event::{Batch, Entry};
use crate::stage::{Sighting, Visit};

/// Up to twice as many are remembered, in about 2 MiB.
const RECENT: usize = 57_000;

/// The newer ones, and the older.
#[derive(Default)]
struct Recent([HashSet<Sighting>; 2]);

impl Recent {
    #[inline]
    fn contains(&self, sighting: Sighting) -> bool {
        self.0.iter().any(|set| set.contains(&sighting))
    }

    fn insert(&mut self, sighting: Sighting) {
        if self.0[0].len() >= RECENT {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        self.0[0].insert(sighting);
    }
}

#[derive(Default)]
pub struct Sightings {
    /// Records that the journal has or had, alone or in a join.
    stored: Recent,
    /// The first record of each frame.
    frames: Recent,
}

impl Sightings {
    pub fn note_stored(&mut self, sightings: impl IntoIterator<Item = Sighting>) {
        sightings.into_iter().for_each(|sighting| self.stored.insert(sighting));
    }

    /// Notes the batch's frames. If any is known, gives the new ones and the known ones.
    pub fn split_off_resends(&mut self, batch: &Batch, visit: Visit) -> Option<(Batch, Batch)> {
        let (mut parted, mut start): (Option<(Vec<Entry>, Vec<Entry>)>, _) = (None, 0);
        for frame in batch.entries.chunk_by(|before, entry| entry.id.continues(before.id)) {
            let first = visit.of(frame[0].id);
            let is_stored = |entry: &Entry| self.stored.contains(visit.of(entry.id));
            if self.frames.contains(first) || frame.iter().any(is_stored) {
                let all_new = || (batch.entries[..start].to_vec(), Vec::new());
                parted.get_or_insert_with(all_new).1.extend(frame);
            } else {
                self.frames.insert(first);
                parted.iter_mut().for_each(|(new, _)| new.extend(frame));
            }
            start += frame.len();
        }
        parted.map(|(new, resent)| (batch.with_entries(new), batch.with_entries(resent)))
    }

    pub fn remove_stored(&self, batch: &mut Batch, visit: Visit) {
        batch.entries.retain(|entry| !self.stored.contains(visit.of(entry.id)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{RecordId, Time};
    use crate::stage::Trail;
    use crate::testing;

    /// Two records of each frame.
    fn batch(frames: &[u128]) -> Batch {
        let mut batch = testing::batch("t", &vec!["{}"; 2 * frames.len()]);
        for (entries, frame) in batch.entries.chunks_mut(2).zip(frames) {
            RecordId::of_frame(Time::EPOCH, frame << 24).hand_out(entries);
        }
        batch
    }

    fn ids(batch: &Batch) -> Vec<RecordId> {
        batch.entries.iter().map(|entry| entry.id).collect()
    }

    #[test]
    fn a_frame_is_recognised_among_other_neighbours_but_not_on_another_visit() {
        let (mut sightings, visit) = (Sightings::default(), Visit::new("t", Trail(0)));
        assert!(sightings.split_off_resends(&batch(&[1, 2]), visit).is_none());
        let (new, resent) = sightings.split_off_resends(&batch(&[3, 2, 4, 4]), visit).unwrap();
        assert_eq!((ids(&new), ids(&resent)), (ids(&batch(&[3, 4])), ids(&batch(&[2, 4]))));
        assert!(sightings.split_off_resends(&batch(&[1]), Visit::new("t", Trail(1))).is_none());
    }

    #[test]
    fn the_latest_are_remembered_and_the_oldest_forgotten() {
        let (mut recent, count) = (Recent::default(), RECENT as u128);
        (0..=2 * count).for_each(|sighting| recent.insert(sighting));
        assert!(!recent.contains(count - 1));
        assert!((count..=2 * count).all(|sighting| recent.contains(sighting)));
    }
}
