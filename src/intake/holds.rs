//! The journal of a step that holds records.
//!
//! It is a queue of held records and of joins. A join is a copy of the record that took the place of
//! some held ones, with a note that names them. It is synced side by side with the queues that the
//! record goes to, and after a crash it makes that record go on again with the same id. Without it
//! the parts would come back, and be indexed beside the whole.
//!
//! - A join follows its parts, and the queue is given up from its head. So no part outlasts its join.
//! - Joins are numbered in turns. The cursor's checkpoint is the last turn up to which all have
//!   reached their queues. Those are not sent again.
//! - Each note has the digest of the routes, since it says where a record is only within those.
//!   After its turn, the checkpoint lists the digests between which reloads have kept the step open.
//! - Only records that are still held count as queued.
//! - What one call of the stage holds and joins shares a frame, so a crash keeps both or neither.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

use super::sightings::Sightings;
use crate::buffer::{
    Frame, FrameBuilder, HELD_PREFIX, Haste, Lease, Level, Queue, Tally, Ticket, Want,
};
use crate::event::Batch;
use crate::stage::{Held, HoldGroup, Holding, Join, Resume, Sighting, Trail, Visit};

/// An earlier run's journal stays this long. Its resends are then recognised after another crash too.
const KEEP_LEFT_OVER: Duration = Duration::from_secs(60);

/// A record that stays held through more changes of the routes is a dead letter after a crash.
const MOST_ROUTES: usize = 64;

pub struct Holds {
    queue: Arc<Queue>,
    /// Digests of routes that are the same up to the step. The running ones come last.
    routes: Mutex<Vec<u64>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The earlier run's journal, and when it may go.
    left_over: Option<(Lease, Instant)>,
    /// In the queue's order.
    lots: VecDeque<Lot>,
    /// Those past the checkpoint.
    joins: VecDeque<Arc<Joins>>,
    last_turn: u64,
    /// Records at the head of the queue that are done with. Damage can make a lease longer than was
    /// asked for, and this negative.
    due: i64,
    seen: Sightings,
}

/// What one call of the stage stored.
struct Lot {
    records: u64,
    held: Option<Arc<HoldGroup>>,
    joins: Option<Arc<Joins>>,
}

struct Joins {
    turn: u64,
    arrived: AtomicBool,
}

impl Joins {
    fn have_arrived(&self) -> bool {
        self.arrived.load(Ordering::Acquire)
    }
}

impl Lot {
    fn is_done(&self) -> bool {
        self.held.as_deref().is_none_or(HoldGroup::is_released)
            && self.joins.as_deref().is_none_or(Joins::have_arrived)
    }
}

/// What a job may give up once all that it stored is synced.
#[derive(Default)]
pub struct Replaced {
    parts: Vec<Held>,
    joins: Vec<Arc<Joins>>,
}

impl Replaced {
    pub fn is_empty(&self) -> bool {
        self.joins.is_empty()
    }

    pub fn release(self) {
        self.parts.into_iter().for_each(Held::release);
        self.joins.iter().for_each(|joins| joins.arrived.store(true, Ordering::Release));
    }
}

/// What a parcel of the journal is. docs/buffer-format.md has the byte layout.
pub enum Note {
    Held(Trail),
    Join { trail: Trail, turn: u64, resume: Resume, parts: Vec<Sighting> },
}

impl Note {
    /// Also gives the digest of the routes that it was written under.
    pub fn read(mut note: &[u8]) -> (Self, u64) {
        let routes = note.try_get_u64_le().unwrap_or_default();
        let trail = Trail(note.try_get_u64_le().unwrap_or_default());
        let (Ok(turn), Ok(resume)) = (note.try_get_u64_le(), note.try_get_u32_le()) else {
            return (Self::Held(trail), routes);
        };
        let resume = match resume {
            0 => Resume::NextStep,
            1 => Resume::Top,
            listed => Resume::Route(listed as usize - 2),
        };
        let parts = note.as_chunks().0.iter().copied().map(Sighting::from_le_bytes).collect();
        (Self::Join { trail, turn, resume, parts }, routes)
    }

    fn begin(routes: u64, trail: Trail, note: &mut Vec<u8>) {
        note.clear();
        note.put_u64_le(routes);
        note.put_u64_le(trail.0);
    }

    fn add_join(join: &Join, turn: u64, note: &mut Vec<u8>) {
        note.put_u64_le(turn);
        note.put_u32_le(match join.resume {
            Resume::NextStep => 0,
            Resume::Top => 1,
            Resume::Route(listed) => listed as u32 + 2,
        });
        join.parts.iter().for_each(|&part| note.put_u128_le(part));
    }
}

/// Its turn and its routes.
fn read_checkpoint(queue: &Queue) -> (u64, Vec<u64>) {
    let checkpoint = queue.checkpoint();
    let mut numbers = checkpoint.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    (numbers.next().unwrap_or_default(), numbers.collect())
}

impl Holds {
    pub fn new(queue: Arc<Queue>, routes: u64) -> Self {
        let (last_turn, mut alike) = read_checkpoint(&queue);
        let is_known = alike.contains(&routes);
        alike.retain(|&other| is_known && other != routes);
        alike.push(routes);
        Self {
            queue,
            routes: alike.into(),
            state: Mutex::new(State { last_turn, ..State::default() }),
        }
    }

    pub fn step_name(&self) -> &str {
        self.queue.name().strip_prefix(HELD_PREFIX).expect("the name of a journal")
    }

    fn routes(&self) -> u64 {
        *self.routes.lock().last().expect("the running routes")
    }

    /// Whether a note that was written under these routes holds under the running ones.
    pub fn accepts(&self, routes: u64) -> bool {
        self.routes.lock().contains(&routes)
    }

    /// For a reload that keeps the step open. No sweep may run meanwhile.
    pub fn go_on_under(&self, routes: u64) -> io::Result<()> {
        if routes == self.routes() {
            return Ok(());
        }
        let mut alike = self.routes.lock();
        alike.retain(|&other| other != routes);
        alike.push(routes);
        if alike.len() > MOST_ROUTES {
            alike.remove(0);
        }
        drop(alike);
        self.queue.save_checkpoint(&self.checkpoint(read_checkpoint(&self.queue).0))
    }

    fn checkpoint(&self, turn: u64) -> Vec<u8> {
        let alike = self.routes.lock();
        let listed = if alike.len() > 1 { &alike[..] } else { &[] };
        [turn].iter().chain(listed).flat_map(|number| number.to_le_bytes()).collect()
    }

    /// What an earlier run left, and the last turn that it saw through. To be called before
    /// anything is stored.
    pub fn left_over(&self) -> io::Result<Option<(Lease, u64)>> {
        Ok(self.claim(u64::MAX)?.map(|lease| (lease, self.state.lock().last_turn)))
    }

    /// Numbers new joins after this one of an earlier run.
    pub fn pass_turn(&self, turn: u64) {
        self.state.lock().last_turn = turn;
    }

    /// Takes the earlier run's journal back, once all that it stood for is synced anew. Its joins
    /// went up to `turn`.
    pub fn retire(&self, mut lease: Lease, turn: u64) -> io::Result<()> {
        lease.settle(lease.records());
        self.state.lock().left_over = Some((lease, Instant::now() + KEEP_LEFT_OVER));
        self.queue.save_checkpoint(&self.checkpoint(turn))
    }

    /// It relies on the stage's lock for its order. `job` gets what its sync will release.
    pub fn store(&self, holding: Holding<'_>, builder: &mut FrameBuilder, job: &mut Replaced) {
        let Holding { joins, mut replaced, held } = holding;
        let (turn, mut note) = (self.state.lock().last_turn + 1, Vec::new());
        for join in joins {
            Note::begin(self.routes(), join.trail, &mut note);
            Note::add_join(join, turn, &mut note);
            builder.push(&join.batch, &note);
        }
        if let Some((batch, group)) = &held {
            Note::begin(self.routes(), group.trail, &mut note);
            builder.push(batch, &note);
        }
        let frames = builder.finish();
        let mut lot =
            Lot { records: frames.iter().map(Frame::records).sum(), held: None, joins: None };
        self.queue.append(frames, Haste::Later);
        self.queue.settle_early((joins.len() + replaced.len()) as u64);

        let mut state = self.state.lock();
        if !joins.is_empty() {
            state.seen.note_stored(joins.iter().flat_map(|join| join.parts.iter().copied()));
            let joins = lot.joins.insert(Arc::new(Joins { turn, arrived: AtomicBool::new(false) }));
            state.last_turn = turn;
            state.joins.push_back(joins.clone());
            job.joins.push(joins.clone());
            job.parts.append(&mut replaced);
        }
        if let Some((batch, group)) = held {
            state.seen.note_stored(batch.entries.iter().map(|entry| group.visit.of(entry.id)));
            let mut tally = Tally::default();
            tally.add(&batch);
            group.keep(self.queue.claims_for(&tally));
            lot.held = Some(group);
        }
        state.lots.push_back(lot);
    }

    /// Covers all that was stored so far.
    pub fn ticket(&self, haste: Haste) -> Ticket {
        self.queue.append(Vec::new(), haste)
    }

    pub fn is_full(&self) -> bool {
        self.queue.account().level() == Level::Full
    }

    pub fn remember(&self, sightings: Vec<Sighting>) {
        self.state.lock().seen.note_stored(sightings);
    }

    pub fn forget_sightings(&self) {
        self.state.lock().seen = Sightings::default();
    }

    pub fn split_off_resends(&self, batch: &Batch, trail: Trail) -> Option<(Batch, Batch)> {
        self.state.lock().seen.split_off_resends(batch, Visit::new(&batch.tag, trail))
    }

    pub fn remove_stored(&self, batch: &mut Batch, trail: Trail) {
        let visit = Visit::new(&batch.tag, trail);
        self.state.lock().seen.remove_stored(batch, visit);
    }

    /// Moves the checkpoint on, and gives up the oldest lots as far as they are done with. One
    /// thread calls it at a time.
    pub fn sweep(&self, is_last: bool) -> io::Result<()> {
        let hurry = is_last || self.is_full();
        let (mut state, mut checkpoint) = (self.state.lock(), None);
        let left_over = state.left_over.take_if(|(_, until)| hurry || *until <= Instant::now());
        while let Some(lot) = state.lots.pop_front_if(|lot| lot.is_done()) {
            state.due += lot.records.cast_signed();
        }
        while let Some(joins) = state.joins.pop_front_if(|joins| joins.have_arrived()) {
            checkpoint = Some(joins.turn);
        }
        let due = state.due;
        drop(state);

        left_over.map_or(Ok(()), |(mut lease, _)| lease.finish(None))?;
        let checkpoint = checkpoint.map(|turn| self.checkpoint(turn));
        let checkpoint = checkpoint.as_deref();
        let lease = if due > 0 { self.claim(due.cast_unsigned())? } else { None };
        let Some(mut lease) = lease else {
            return checkpoint.map_or(Ok(()), |turn| self.queue.save_checkpoint(turn));
        };
        self.state.lock().due -= lease.records().cast_signed();
        lease.skip_settling();
        // An older checkpoint only repeats joins, but an unfinished lease would keep the queue.
        lease.finish(checkpoint).or_else(|_| lease.finish(None))
    }

    fn claim(&self, records: u64) -> io::Result<Option<Lease>> {
        self.queue.try_claim(Want { bytes: u64::MAX, records, linger: Duration::ZERO })
    }
}
