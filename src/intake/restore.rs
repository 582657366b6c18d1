//! Picks up the journals of an earlier run.
//!
//! A journal is read several times and never kept, since most of it may be done with. Records that are
//! still held are stored anew. After another crash they may be in it twice, and count once.
//!
//! Records resume only under the routes that they were stored under, or that a reload has kept them
//! under. After another change to any route, the step of that name may come after a redaction that they
//! have not been through, so they become dead letters.

use std::io;
use std::sync::Arc;

use foldhash::HashSet;

use super::holds::{Holds, Note};
use super::replay::Resumption;
use super::worker::Worker;
use crate::buffer::{DeadLetter, Lease};
use crate::event::Batch;
use crate::route::{Start, count_dropped};
use crate::stage::{Sighting, Visit};

struct Journal<'h> {
    holds: &'h Holds,
    lease: Lease,
    has_same_routes: bool,
    /// Joins up to this turn have reached their queues.
    checkpoint: u64,
    last_turn: u64,
    /// The held records that no join replaces.
    open: HashSet<Sighting>,
}

fn read(lease: &mut Lease, mut visit: impl FnMut(Batch, Note, u64)) -> io::Result<()> {
    for frame in 0..lease.frames() {
        for parcel in lease.read(frame)? {
            let (note, routes) = Note::read(&parcel.note);
            visit(parcel.batch, note, routes);
        }
    }
    Ok(())
}

fn is_held(note: &Note) -> bool {
    matches!(note, Note::Held(_))
}

impl<'h> Journal<'h> {
    fn survey(holds: &'h Holds) -> io::Result<Option<Self>> {
        let Some((mut lease, checkpoint)) = holds.left_over()? else { return Ok(None) };
        let (mut open, mut last_turn, mut has_same_routes) = (HashSet::default(), checkpoint, true);
        read(&mut lease, |batch, note, routes| {
            has_same_routes &= holds.accepts(routes);
            match note {
                Note::Held(trail) => {
                    let visit = Visit::new(&batch.tag, trail);
                    open.extend(batch.entries.iter().map(|entry| visit.of(entry.id)));
                }
                Note::Join { turn, parts, .. } => {
                    last_turn = last_turn.max(turn);
                    parts.iter().for_each(|part| _ = open.remove(part));
                }
            }
        })?;
        holds.pass_turn(last_turn);
        Ok(Some(Self { holds, lease, has_same_routes, checkpoint, last_turn, open }))
    }

    /// Of the `chosen` parcels, gives `take` the open records and the joins that may not have
    /// arrived. The rest is counted as dropped.
    fn take_unfinished(
        &mut self,
        chosen: impl Fn(&Note) -> bool,
        worker: &mut Worker,
        mut take: impl FnMut(&mut Worker, Batch, Note),
    ) -> io::Result<()> {
        let mut stale = 0;
        read(&mut self.lease, |mut batch, note, _| {
            if !chosen(&note) {
                return;
            }
            let found = batch.len();
            match note {
                Note::Held(trail) => {
                    let visit = Visit::new(&batch.tag, trail);
                    batch.entries.retain(|entry| self.open.remove(&visit.of(entry.id)));
                }
                Note::Join { turn, .. } if turn <= self.checkpoint => batch.entries.clear(),
                Note::Join { .. } => {}
            }
            stale += (found - batch.len()) as u64;
            if !batch.is_empty() {
                take(worker, batch, note);
            }
        })?;
        count_dropped(&worker.shared().metrics, self.holds.step_name(), "already_joined", stale);
        Ok(())
    }

    fn resume(
        &mut self,
        chosen: impl Fn(&Note) -> bool,
        step: Start,
        worker: &mut Worker,
    ) -> io::Result<()> {
        self.take_unfinished(chosen, worker, |worker, batch, note| {
            let resumption = match note {
                Note::Held(trail) => Resumption::Held(step, trail),
                Note::Join { trail, resume, .. } => Resumption::Joined(step, trail, resume),
            };
            worker.resume(batch, Some(resumption), &[]);
        })
    }

    fn remember_parts(&mut self) -> io::Result<()> {
        read(&mut self.lease, |_, note, _| {
            if let Note::Join { parts, .. } = note {
                self.holds.remember(parts);
            }
        })
    }

    /// The letters have no route digest, so a replay always asks for the step. The journal goes at
    /// once, or another crash would make them again.
    fn make_dead_letters(mut self, worker: &mut Worker) -> io::Result<()> {
        let (step, mut records) = (self.holds.step_name(), 0);
        let letter = |reason, what| {
            DeadLetter::new("step", step, reason, &format!("{what}, and the routes have changed"))
        };
        let open = letter("left_open", "the step held this record when the last run ended");
        let joined = letter("left_joined", "the step had just joined this when the last run ended");
        self.take_unfinished(
            |_| true,
            worker,
            |worker, batch, note| {
                records += batch.len();
                worker.refuse(if is_held(&note) { &open } else { &joined }, &batch);
            },
        )?;
        worker.sync();
        if records > 0 {
            tracing::warn!(
                step,
                records,
                advice = "`logweir dead-letters replay --step` sends them on",
                "the routes have changed, so what the step held became dead letters"
            );
        }
        self.lease.finish(Some(&self.last_turn.to_le_bytes()))
    }
}

impl Worker {
    /// A journal without a step is that of one that is gone.
    pub(super) fn restore_held(
        &mut self,
        unread: &[(Option<Start>, Arc<Holds>)],
    ) -> io::Result<()> {
        let mut journals = Vec::new();
        for (step, holds) in unread {
            let Some(journal) = Journal::survey(holds)? else { continue };
            match step.filter(|_| journal.has_same_routes) {
                Some(step) => journals.push((step, journal)),
                None => journal.make_dead_letters(self)?,
            }
        }
        // All steps are as they were before any join is sent, because another step may have it already.
        for (step, journal) in &mut journals {
            journal.resume(is_held, *step, self)?;
        }
        journals.iter_mut().try_for_each(|(_, journal)| journal.remember_parts())?;
        for (step, journal) in &mut journals {
            journal.resume(|note| !is_held(note), *step, self)?;
        }
        self.sync();
        journals
            .into_iter()
            .try_for_each(|(_, journal)| journal.holds.retire(journal.lease, journal.last_turn))
    }
}
