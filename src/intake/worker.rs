//! A thread that decodes, routes, compresses and appends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use smallvec::SmallVec;

use super::Shared;
use super::gate::Fed;
use super::holds::Replaced;
use super::port::Entrance;
use super::replay::Resumption;
use crate::buffer::{DeadLetter, FrameBuilder, Haste, Level, Queue, Ticket};
use crate::event::msgpack::{self, MAX_DEPTH, write};
use crate::event::{Batch, Entry, RecordId, Slice, Store, Tag, Time};
use crate::metrics::{Claim, Fate};
use crate::net::Peer;
use crate::route::{Destination, RouteTable, Router, Start};
use crate::stage::{Holding, Pause, Trail};

pub struct Worker {
    router: Router,
    packer: Packer,
}

/// Collects what one job sends to each queue.
struct Packer {
    shared: Arc<Shared>,
    builders: Vec<FrameBuilder>,
    /// The queue of each target that the job has added to. It stays the same for the whole job.
    job_fed: SmallVec<[(usize, Arc<Queue>); 4]>,
    /// The targets that the current batch has added to.
    batch_fed: Fed,
    /// What the current batch has added to the dead letters.
    dead_bytes: usize,
    dead_records: u64,
    awaited: bool,
    /// The job moves records that are already safe in a queue, and must not drop them for room.
    moving: bool,
    /// Goes with the job's records into the outputs' queues. Only those on a detour have one.
    output_note: Vec<u8>,
    /// The steps whose held queues the job relies on.
    holding: SmallVec<[Start; 2]>,
    held_builder: FrameBuilder,
    replaced: Replaced,
    /// What the stages ask of the current batch's sender.
    pause: Option<Pause>,
    /// They count until the job has appended its records.
    claims: Vec<Claim>,
}

impl Worker {
    pub(super) fn new(shared: Arc<Shared>, number: usize) -> Self {
        let router = Router::new(shared.table.clone(), number, shared.metrics.clone());
        let builders = (0..=shared.outputs.len()).map(|_| FrameBuilder::default()).collect();
        let packer = Packer {
            shared,
            builders,
            job_fed: SmallVec::new(),
            batch_fed: Fed::new(),
            dead_bytes: 0,
            dead_records: 0,
            awaited: false,
            moving: false,
            output_note: Vec::new(),
            holding: SmallVec::new(),
            held_builder: FrameBuilder::default(),
            replaced: Replaced::default(),
            pause: None,
            claims: Vec::new(),
        };
        Self { router, packer }
    }

    pub(super) fn run(mut self) {
        let shared = self.packer.shared.clone();
        while let Some(job) = shared.jobs.next() {
            // The job's sender learns of a panic by getting no answer, and acks nothing.
            if catch_unwind(AssertUnwindSafe(|| job(&mut self))).is_err() {
                self = Self::new(shared.clone(), self.router.worker());
            }
            shared.jobs.unfinished.fetch_sub(1, Ordering::Relaxed);
        }
    }

    pub(super) fn feed<T>(
        &mut self,
        entrance: &Entrance,
        peer: Peer,
        decode: impl FnOnce(&mut Feed<'_>) -> T,
    ) -> (T, Vec<Ticket>) {
        let route = self.packer.shared.entrances.get(&entrance.id).map(|way| way.route);
        let result = decode(&mut Feed {
            worker: self,
            entrance,
            route,
            peer,
            now: Time::now(),
            is_acked: false,
        });
        (result, self.packer.finish())
    }

    pub(super) fn tick(&mut self) {
        self.router.tick(Instant::now(), &mut self.packer);
        self.packer.finish();
        self.sweep(false);
        self.packer.shared.gate.tidy();
    }

    /// Stages that go on in the `next` routes stay open.
    pub(super) fn close(&mut self, next: Option<&RouteTable>) {
        let goes_on = |stage: &_| next.is_some_and(|next| next.position_of(stage).is_some());
        self.router.close_unless(goes_on, &mut self.packer);
        self.sync_everything();
    }

    pub(super) fn let_go_of_held(&mut self) {
        self.packer.moving = true;
        self.router.close_holders(|_| false, &mut self.packer);
        self.sync_everything();
    }

    /// Also gives up all of the journals that is done with.
    fn sync_everything(&mut self) {
        self.packer.finish();
        let shared = &self.packer.shared;
        shared.holds.values().for_each(|holds| holds.ticket(Haste::Now).wait());
        let outputs = shared.outputs.iter().map(|output| output.queues());
        for queue in outputs.flat_map(|own| [&own.main, &own.fresh]).chain([&shared.dead_letters]) {
            queue.sync_now().wait();
        }
        self.sweep(true);
    }

    pub(super) fn shared(&self) -> Arc<Shared> {
        self.packer.shared.clone()
    }

    /// Takes records from a queue on, or back to the dead letters with their `note`. Counts those
    /// that a step makes dead letters of.
    pub(super) fn resume(
        &mut self,
        batch: Batch,
        resumption: Option<Resumption>,
        note: &[u8],
    ) -> u64 {
        (self.packer.awaited, self.packer.moving, self.packer.dead_records) = (true, true, 0);
        match resumption {
            Some(Resumption::Step(step)) => self.router.run(batch, step, &mut self.packer),
            Some(Resumption::Held(step, trail)) => {
                self.router.hold_again(batch, step, trail, &mut self.packer)
            }
            Some(Resumption::Joined(step, trail, resume)) => {
                self.router.send_again(batch, step, trail, resume, &mut self.packer)
            }
            Some(Resumption::Output(output)) => self.packer.push(output, &batch, &[]),
            None => self.packer.push(self.packer.builders.len() - 1, &batch, note),
        }
        self.packer.dead_records
    }

    /// Routes records that an output gives back, if all of them are admitted.
    pub(super) fn reroute(
        &mut self,
        route: &str,
        batches: Vec<Batch>,
        note: Vec<u8>,
    ) -> Option<Vec<Ticket>> {
        let shared = self.shared();
        let route = shared.table.routes.iter().position(|known| known.name == route)?;
        if !batches.iter().all(|batch| shared.gate.admits(route, &batch.tag)) {
            return None;
        }
        (self.packer.awaited, self.packer.output_note) = (true, note);
        for mut batch in batches {
            // A step that holds records would take one that it has had before for a resend.
            if !shared.holds.is_empty() {
                batch.entries.iter_mut().for_each(|entry| entry.id = entry.id.derive(0));
            }
            self.watched(Some(route), batch, |worker, batch| {
                worker.router.run(batch, Start::top_of(route), &mut worker.packer);
            });
        }
        Some(self.packer.finish())
    }

    /// Tells the gate where `place` puts a batch that enters at `route`.
    fn watched(
        &mut self,
        route: Option<usize>,
        batch: Batch,
        place: impl FnOnce(&mut Self, Batch),
    ) {
        let watched =
            self.packer.shared.gate.is_watching().then(|| (batch.tag.clone(), batch.size()));
        self.packer.batch_fed.clear();
        self.packer.dead_bytes = 0;
        self.packer.pause = None;
        place(self, batch);
        if let Some(((tag, size), route)) = watched.zip(route) {
            let Packer { shared, dead_bytes, batch_fed, .. } = &self.packer;
            if *dead_bytes > 0 {
                shared.gate.watch_dead_letters(tag.clone(), *dead_bytes);
            }
            shared.gate.watch(route, tag, size as u64, batch_fed);
        }
    }

    /// Blocks until all that this worker has routed is synced.
    pub(super) fn sync(&mut self) {
        self.packer.awaited = true;
        self.packer.finish().iter().for_each(Ticket::wait);
    }

    fn sweep(&self, is_last: bool) {
        let shared = &self.packer.shared;
        shared
            .joined
            .lock()
            .extract_if(.., |(tickets, _)| tickets.iter().all(Ticket::is_synced))
            .for_each(|(_, replaced)| replaced.release());
        for holds in shared.holds.values() {
            if let Err(error) = holds.sweep(is_last) {
                tracing::error!(%error, advice = "check the data directory's disk", "cannot remove joined records from the buffer; they may be repeated after a restart");
            }
        }
    }

    pub(super) fn refuse(&mut self, letter: &DeadLetter, batch: &Batch) {
        self.packer.dead_letter(letter, batch);
    }
}

impl Packer {
    fn push(&mut self, target: usize, batch: &Batch, note: &[u8]) {
        if !self.batch_fed.contains(&target) {
            self.batch_fed.push(target);
        }
        if let Some(output) = self.shared.outputs.get(target).filter(|_| self.moving) {
            output.expect_old_records();
        }
        let position =
            self.job_fed.iter().position(|(fed, _)| *fed == target).unwrap_or_else(|| {
                self.job_fed.push((target, self.shared.queue_for_new_records(target).clone()));
                self.job_fed.len() - 1
            });
        let (queue, builder) = (&self.job_fed[position].1, &mut self.builders[target]);
        builder.set_packing(queue.packing());
        builder.push(batch, note);
        // A large job hands its frames over as it goes. The ticket of its last append covers them.
        let frames = builder.take_full();
        if !frames.is_empty() {
            queue.append(frames, Haste::Later);
        }
    }

    fn rely_on(&mut self, step: Start) {
        if !self.holding.contains(&step) {
            self.holding.push(step);
        }
    }

    fn haste(&self) -> Haste {
        match (self.awaited, self.shared.jobs.unfinished.load(Ordering::Relaxed)) {
            (false, _) => Haste::Later,
            (true, 0 | 1) => Haste::Now,
            (true, _) => Haste::Soon,
        }
    }

    fn finish(&mut self) -> Vec<Ticket> {
        let haste = self.haste();
        let mut tickets: Vec<_> =
            self.holding.drain(..).map(|step| self.shared.holds[&step].ticket(haste)).collect();
        (self.awaited, self.moving) = (false, false);
        self.output_note.clear();
        tickets.extend(
            self.job_fed
                .iter()
                .map(|(target, queue)| queue.append(self.builders[*target].finish(), haste)),
        );
        self.claims.clear();
        self.job_fed.clear();
        if !self.replaced.is_empty() {
            self.shared.joined.lock().push((tickets.clone(), std::mem::take(&mut self.replaced)));
        }
        tickets
    }
}

impl Destination for Packer {
    fn output(&mut self, output: usize, batch: &Batch) {
        self.shared.outputs[output].note_received(batch);
        match &self.shared.drops[output] {
            Some(drops)
                if !self.moving
                    && self.shared.outputs[output].queues().main.account().level()
                        != Level::Open =>
            {
                self.shared.metrics.count_streams(Fate::Dropped("full"), &batch.shares());
                drops.inc_by(batch.len() as u64)
            }
            _ => self.push(output, batch, &self.output_note.clone()),
        }
    }

    fn dead_letter(&mut self, letter: &DeadLetter, batch: &Batch) {
        letter.count(batch, &self.shared.metrics);
        self.dead_bytes += batch.size();
        self.dead_records += batch.len() as u64;
        self.push(self.builders.len() - 1, batch, &letter.to_note());
    }

    fn store(&mut self, step: Start, holding: Holding<'_>) {
        self.rely_on(step);
        self.shared.holds[&step].store(holding, &mut self.held_builder, &mut self.replaced);
    }

    fn split_off_resends(
        &mut self,
        step: Start,
        batch: &Batch,
        trail: Trail,
    ) -> Option<(Batch, Batch)> {
        if !self.output_note.is_empty() {
            // Records that stayed in the step would lose their note, and could go round for ever.
            return Some((batch.with_entries(Vec::new()), batch.clone()));
        }
        self.shared.holds[&step].split_off_resends(batch, trail)
    }

    fn remove_stored(&mut self, step: Start, batch: &mut Batch, trail: Trail) {
        self.shared.holds[&step].remove_stored(batch, trail);
        // The first copies may not be synced yet.
        self.rely_on(step);
    }

    fn pause_sender(&mut self, pause: Pause) {
        pause.extend(&mut self.pause);
    }

    fn claim(&mut self, claim: Claim) {
        self.claims.push(claim);
    }

    fn is_crowded(&self, step: Start) -> bool {
        self.shared.holds[&step].is_full()
    }
}

/// Takes what an input has decoded.
pub struct Feed<'w> {
    worker: &'w mut Worker,
    entrance: &'w Entrance,
    /// A reload may have removed it with its input, whose connections are ending.
    route: Option<usize>,
    peer: Peer,
    now: Time,
    is_acked: bool,
}

impl Feed<'_> {
    /// The receive time of the job's records.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The input's settings in the pipeline that the job runs on, if it hands any over.
    pub fn settings<T: std::any::Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.worker.packer.shared.entrances.get(&self.entrance.id)?.settings()
    }

    /// Asks for the sync at once, because a sender is waiting. Call it before feeding its records.
    pub fn sender_waits(&mut self) {
        (self.worker.packer.awaited, self.is_acked) = (true, true);
    }

    /// Says that no sender waits for the next records, as at first.
    pub fn no_ack_follows(&mut self) {
        self.is_acked = false;
    }

    pub fn push(&mut self, batch: Batch) {
        let (route, input) = (self.route, &self.entrance.name);
        self.receive(batch, |worker, batch| match route {
            Some(route) => worker.router.run(batch, Start::top_of(route), &mut worker.packer),
            None => {
                let detail = "it arrived after a reload had removed its input and route";
                worker.refuse(&DeadLetter::new("step", input, "route_removed", detail), &batch);
            }
        });
    }

    /// Makes a dead letter of something that should have been a record.
    pub fn reject(&mut self, tag: &Tag, raw: &[u8], reason: &'static str, detail: impl ToString) {
        let letter = DeadLetter::new("input", &self.entrance.name, reason, &detail.to_string());
        tracing::warn!(input = letter.at, peer = %self.peer, tag = &**tag, reason, error = letter.detail, advice = "`logweir dead-letters show` has the entry; mend its sender", "an entry became a dead letter");
        let batch = rejected_entry(tag, raw, self.now);
        self.receive(batch, |worker, batch| worker.packer.dead_letter(&letter, &batch));
    }

    fn receive(&mut self, batch: Batch, place: impl FnOnce(&mut Worker, Batch)) {
        self.entrance.records.inc_by(batch.len() as u64);
        if !self.is_acked {
            self.entrance.unacked.inc_by(batch.len() as u64);
        }
        self.entrance.bytes.inc_by(batch.size() as u64);
        let tag = batch.tag.clone();
        self.worker.watched(self.route, batch, place);
        if let Some(pause) = self.worker.packer.pause.take() {
            self.entrance.pauses.add(self.peer, &tag, pause);
        }
    }
}

/// Keeps `raw` in the field `entry`: as it is if it is MessagePack that a record can hold, and as
/// bytes otherwise.
pub(super) fn rejected_entry(tag: &Tag, raw: &[u8], now: Time) -> Batch {
    let mut body = Vec::with_capacity(raw.len() + 16);
    write::map(&mut body, 1);
    write::str(&mut body, "entry");
    match msgpack::check(raw) {
        Ok(value) if msgpack::nests_within(value, MAX_DEPTH - 1) => body.extend_from_slice(raw),
        _ => write::bin(&mut body, raw),
    }
    let entry = Entry::new(RecordId::fresh(now), now, now, Slice::new(0, 0..body.len()));
    Batch { tag: tag.clone(), entries: vec![entry], store: Store::new([body.into()]) }
}
