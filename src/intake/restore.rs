//! Picks up the journals of an earlier run.
//!
//! A journal is read several times and never kept, since most of it may be done with. Records that are
//! still held are stored anew. After another crash they may be in it twice, and count once.

use std::io;

use foldhash::HashSet;

use super::holds::{Holds, Note};
use super::replay::Resumption;
use super::worker::Worker;
use crate::buffer::Lease;
use crate::event::Batch;
use crate::route::Start;
use crate::stage::{Sighting, Visit};

struct Journal<'h> {
    step: Start,
    holds: &'h Holds,
    lease: Lease,
    /// Joins up to this turn have reached their queues.
    checkpoint: u64,
    last_turn: u64,
    /// The held records that no join replaces.
    open: HashSet<Sighting>,
}

fn read(lease: &mut Lease, mut visit: impl FnMut(Batch, Note)) -> io::Result<()> {
    for frame in 0..lease.frames() {
        for parcel in lease.read(frame)? {
            visit(parcel.batch, Note::read(&parcel.note));
        }
    }
    Ok(())
}

impl<'h> Journal<'h> {
    fn survey(step: Start, holds: &'h Holds) -> io::Result<Option<Self>> {
        let Some((mut lease, checkpoint)) = holds.left_over()? else { return Ok(None) };
        let (mut open, mut last_turn) = (HashSet::default(), checkpoint);
        read(&mut lease, |batch, note| match note {
            Note::Held(trail) => {
                let visit = Visit::new(&batch.tag, trail);
                open.extend(batch.entries.iter().map(|entry| visit.of(entry.id)));
            }
            Note::Join { turn, parts, .. } => {
                last_turn = last_turn.max(turn);
                parts.iter().for_each(|part| _ = open.remove(part));
            }
        })?;
        holds.pass_turn(last_turn);
        Ok(Some(Self { step, holds, lease, checkpoint, last_turn, open }))
    }

    fn hold_again(&mut self, worker: &mut Worker) -> io::Result<()> {
        read(&mut self.lease, |mut batch, note| {
            let Note::Held(trail) = note else { return };
            let (visit, found) = (Visit::new(&batch.tag, trail), batch.len());
            batch.entries.retain(|entry| self.open.remove(&visit.of(entry.id)));
            worker.count_stale(self.step, (found - batch.len()) as u64);
            if !batch.is_empty() {
                worker.resume(batch, Some(Resumption::Held(self.step, trail)), &[]);
            }
        })
    }

    fn remember_parts(&mut self) -> io::Result<()> {
        read(&mut self.lease, |_, note| {
            if let Note::Join { parts, .. } = note {
                self.holds.remember(parts);
            }
        })
    }

    fn send_joins_again(&mut self, worker: &mut Worker) -> io::Result<()> {
        read(&mut self.lease, |batch, note| match note {
            Note::Join { trail, turn, resume, .. } if turn > self.checkpoint => {
                worker.resume(batch, Some(Resumption::Joined(self.step, trail, resume)), &[]);
            }
            Note::Join { .. } => worker.count_stale(self.step, batch.len() as u64),
            Note::Held(_) => {}
        })
    }
}

impl Worker {
    pub(super) fn restore_held(&mut self) -> io::Result<()> {
        let (shared, mut journals) = (self.shared(), Vec::new());
        for (&step, holds) in &shared.holds {
            journals.extend(Journal::survey(step, holds)?);
        }
        // All steps are as they were before any join is sent, because another step may have it already.
        journals.iter_mut().try_for_each(|journal| journal.hold_again(self))?;
        journals.iter_mut().try_for_each(Journal::remember_parts)?;
        journals.iter_mut().try_for_each(|journal| journal.send_joins_again(self))?;
        self.sync();
        journals
            .into_iter()
            .try_for_each(|journal| journal.holds.retire(journal.lease, journal.last_turn))
    }
}
