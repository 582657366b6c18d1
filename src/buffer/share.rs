//! Charges the records in an output's queue to their owners' shares.
//!
//! Records are marked with their owners, so each append charges them, also one that only moves them,
//! and a start can count them anew. Leaving needs no reading: a queue is consumed in order, so bytes
//! count until as many records have left it as had entered it with them.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry as Slot;
use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::queue::Phase;
use super::{Frame, Queue, main_queue_of};
use crate::event::{Batch, Entry};
use crate::metrics::{Claim, Owner, Owners};

/// Past it, the shortest stretch joins the next, and counts until that one leaves.
const MAX_STRETCHES: usize = 128;

/// The bytes that each owner has in some records.
#[derive(Default)]
pub struct Tally(HashMap<Owner, u64>);

impl Tally {
    pub fn add(&mut self, batch: &Batch) {
        for run in batch.entries.chunk_by(|a, b| a.stream == b.stream) {
            for owner in Owner::all_in(batch.store.get(run[0].stream)) {
                *self.0.entry(owner).or_default() +=
                    run.iter().map(Entry::size).sum::<usize>() as u64;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(super) struct Tenancy {
    owners: Owners,
    /// Only an output's queues have one. Held records leave in any order, and keep their own claims.
    line: Option<Mutex<Line>>,
}

/// Places in it are counts of records, from the queue's head at its opening.
#[derive(Default)]
struct Line {
    entered: u64,
    left: u64,
    /// By their ends.
    stretches: BTreeMap<u64, HashMap<Owner, Claim>>,
}

impl Line {
    fn charge(&mut self, end: u64, claims: impl IntoIterator<Item = Claim>) {
        if end <= self.left {
            return;
        }
        let stretch = self.stretches.entry(end).or_default();
        for claim in claims {
            match stretch.entry(claim.owner()) {
                Slot::Occupied(mut known) => known.get_mut().absorb(claim),
                Slot::Vacant(free) => drop(free.insert(claim)),
            }
        }
        if self.stretches.len() > MAX_STRETCHES {
            let ends = self.stretches.keys().copied();
            let starts = std::iter::once(self.left).chain(ends.clone());
            let pairs = starts.zip(ends.clone().zip(ends.skip(1)));
            let shortest = pairs.min_by_key(|(start, (_, end))| end - start);
            let (_, (middle, end)) = shortest.expect("several stretches");
            let claims = self.stretches.remove(&middle).expect("one of the ends");
            self.charge(end, claims.into_values());
        }
    }
}

impl Tenancy {
    pub fn new(queue: &str, owners: &Owners) -> Self {
        Self { owners: owners.clone(), line: main_queue_of(queue).map(|_| Mutex::default()) }
    }

    fn claims<'t>(&'t self, tally: &'t Tally) -> impl Iterator<Item = Claim> {
        tally.0.iter().map(|(&owner, &bytes)| self.owners.share(owner).claim(bytes))
    }

    pub fn enter(&self, records: u64, frames: &[Frame]) {
        let Some(mut line) = self.line.as_ref().map(Mutex::lock) else { return };
        line.entered += records;
        let end = line.entered;
        for frame in frames.iter().filter(|frame| !frame.tally.is_empty()) {
            line.charge(end, self.claims(&frame.tally));
        }
    }

    pub fn leave(&self, records: u64) {
        let Some(mut line) = self.line.as_ref().map(Mutex::lock) else { return };
        line.left += records;
        let left = line.left;
        while let Some(gone) = line.stretches.first_entry().filter(|first| *first.key() <= left) {
            gone.remove();
        }
    }
}

impl Queue {
    pub fn claims_for(&self, tally: &Tally) -> Vec<Claim> {
        self.tenancy.claims(tally).collect()
    }

    /// Stops charging the records that it has now.
    pub fn free_shares(&self) {
        self.tenancy.line.iter().for_each(|line| line.lock().stretches.clear());
    }

    /// To be called before the queue is used. It gives the work of reading and charging the records
    /// that were found in it, which may be done while they leave.
    pub fn count_found(self: &Arc<Self>) -> impl FnOnce() -> io::Result<()> + use<> {
        let queue = self.clone();
        let found: Vec<_> = self.state.lock().unfinished().map(|(it, from)| (*it, from)).collect();
        move || {
            let (Some(line), mut passed) = (&queue.tenancy.line, 0) else { return Ok(()) };
            for (chunk, from) in found {
                let (file, mut offset) = (queue.folder.read_if_there(chunk.id)?, from.offset);
                while let Some(file) = &file
                    && queue.state.lock().phase == Phase::Running
                    && let Some(frame) = file.next_frame(offset..chunk.extent.offset)?
                {
                    let mut tally = Tally::default();
                    file.parcels(&frame)?.iter().flatten().for_each(|it| tally.add(&it.batch));
                    if !tally.is_empty() {
                        let end = passed + frame.end().records.saturating_sub(from.records);
                        line.lock().charge(end, queue.tenancy.claims(&tally));
                    }
                    offset = frame.end().offset;
                }
                passed += chunk.extent.records.saturating_sub(from.records);
            }
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_backlog_is_freed_never_early_and_a_little_late() {
        let owners = Owners::default();
        let (tenancy, share) =
            (Tenancy::new("output.a", &owners), owners.share(Owner::new("", "")));
        let line = tenancy.line.as_ref().unwrap();
        (1..=5000).for_each(|end| line.lock().charge(end, [share.claim(1)]));
        assert_eq!(line.lock().stretches.len(), MAX_STRETCHES);
        for queued in (0..5000).rev() {
            tenancy.leave(1);
            assert!((queued..queued + 100).contains(&share.bytes()), "{queued}");
        }
        assert_eq!(share.bytes(), 0);
    }
}
