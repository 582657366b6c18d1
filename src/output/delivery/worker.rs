//! One worker: it leases frames, commits them to its sink, and acts on the answers.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::outbox::{Load, Outbox, Run};
use super::outcome::Outcome;
use super::refusals::{self, Fate, History, RETRIES_BEFORE_PARKING, Strikes};
use super::{Delivery, FAILED, Lane, PARKED, Queues, RETRIED};
use crate::buffer::{FrameBuilder, Haste, Level, Parcel, Queue, Want};
use crate::event::{Batch, Time};
use crate::metrics;
use crate::net::Backoff;
use crate::output::{Cause, Sink, Verdict};

/// After more than these in a row, it is likely the destination that is at fault.
const MOST_LONE_REFUSALS: u64 = 16;

/// Bounds the traffic of a large parked queue that is going round, and of lone refusals.
const BREATHER: Duration = Duration::from_millis(100);

/// A rejected record keeps its whole frame in memory until it is rerouted, and a commit may have
/// thousands of frames.
const MOST_HELD_FRAMES: usize = 32;

pub struct Worker {
    delivery: Arc<Delivery>,
    lane: Lane,
    queue: Arc<Queue>,
    sink: Box<dyn Sink>,
    backoff: Backoff,
    /// Bytes in the sink for each byte in the queue, as last seen. It sizes the next lease.
    growth: f64,
    /// Parked records that were only parked again since the last pause.
    in_vain: u64,
    /// The last attempt to give records up found no place for them.
    lacks_room: bool,
}

/// What is known while one lease is being delivered.
struct Progress {
    max_records: usize,
    retries: u32,
    /// The last request is being sent again in halves, also if it was a blocked partition's probe.
    halving: bool,
    parked: bool,
    delivered: bool,
    checkpoint: Option<Vec<u8>>,
}

impl Worker {
    pub fn new(delivery: Arc<Delivery>, lane: Lane, sink: Box<dyn Sink>) -> Self {
        let backoff =
            Backoff::new(delivery.pacing.first_retry_wait, delivery.pacing.longest_retry_wait);
        let queue = delivery.queues.of(lane).clone();
        Self { delivery, lane, queue, sink, backoff, growth: 2.0, in_vain: 0, lacks_room: false }
    }

    pub fn run(mut self) {
        self.insist(|worker| worker.sink.resume(worker.queue.path()));
        let pacing = self.delivery.pacing;
        loop {
            // Aiming a little low spares most leases a second, tiny request.
            let bytes = (pacing.max_bytes as f64 * 0.95 / self.growth) as u64;
            let want = Want {
                bytes: bytes.min(self.delivery.largest_lease()).max(1),
                records: pacing.max_records as u64,
                linger: pacing.max_wait,
            };
            let claim = |worker: &mut Self| {
                worker.queue.claim_unless(want, || worker.delivery.is_dismissed())
            };
            let Some(lease) = self.insist(claim) else { return };
            self.delivery.note_wait(self.lane, lease.age());
            self.deliver(Outbox::new(lease));
        }
    }

    /// Repeats a step that only the disk can refuse.
    fn insist<T>(&mut self, mut step: impl FnMut(&mut Self) -> io::Result<T>) -> T {
        loop {
            match step(self) {
                Ok(done) => return done,
                Err(error) => {
                    self.delivery.report_setback(&Cause::new("buffer", error));
                    std::thread::sleep(self.backoff.next_wait());
                }
            }
        }
    }

    fn deliver(&mut self, mut outbox: Outbox) {
        let delivery = self.delivery.clone();
        let mut progress = Progress {
            max_records: delivery.pacing.max_records,
            retries: 0,
            halving: false,
            parked: false,
            delivered: false,
            checkpoint: None,
        };
        let mut is_first = true;
        while !outbox.is_empty() && !self.falls_back(&mut outbox) {
            // Parked records take no place, since a blocked index would keep it from the others.
            let place = (self.lane != Lane::Parked).then(|| delivery.window.enter());
            if delivery.must_let_go(self.lane) {
                if delivery.is_dismissed() && outbox.lease.undo() {
                    return;
                }
                self.hand_back(&mut outbox);
                break;
            }
            if let Some(rest) = delivery.window.rest_left() {
                drop(place);
                delivery
                    .pause_unless(self.lane, rest, || delivery.must_drop(self.lane, &outbox.lease));
                continue;
            }
            let now = Time::now();
            let (halving, are_parked) = (progress.halving, self.lane == Lane::Parked);
            let block = |partition: &str| {
                let may_park = !halving && !delivery.pacing.keeps_order;
                delivery.health.block(partition, are_parked, now).filter(|_| may_park)
            };
            let mut load = Load {
                output: &*delivery.output,
                max_bytes: delivery.pacing.max_bytes,
                max_records: progress.max_records,
                block: &block,
                written: Vec::new(),
                unsent: Vec::new(),
            };
            self.insist(|worker| outbox.fill(&mut *worker.sink, &mut load));
            let Load { written, unsent, .. } = load;
            if !unsent.is_empty() {
                self.sort_out(unsent, &mut outbox, &mut progress);
            }
            let (records, bytes) =
                (written.iter().map(|run| run.records.len()).sum::<usize>(), self.sink.size());
            if records == 0 {
                continue;
            }
            if std::mem::take(&mut is_first) {
                let stored =
                    outbox.lease.bytes() as f64 * records as f64 / outbox.lease.records() as f64;
                self.growth = (bytes as f64 / stored).max(0.25);
            }
            delivery.sent_bytes.inc_by(bytes as u64);
            let started = Instant::now();
            let commit = self.sink.commit();
            delivery.commit_seconds.observe(started.elapsed().as_secs_f64());
            commit.retry_after.into_iter().for_each(|time| delivery.window.rest_for(time));
            progress.checkpoint = commit.checkpoint.or(progress.checkpoint.take());
            let mut outcome = Outcome::of(commit.answer, &written, records);
            if delivery.pacing.keeps_order {
                outcome = outcome.failed_if_all_wait();
            }
            if let Some(place) = place {
                let pacing = delivery.pacing;
                let full = bytes >= pacing.max_bytes / 2 || records >= pacing.max_records / 2;
                place.leave(outcome.strain(full, &delivery.health), started);
            }
            self.settle(outcome, written, &mut outbox, &mut progress);
        }
        self.insist(|_| outbox.lease.finish(progress.checkpoint.as_deref()));
        self.sink.lease_finished();
        // The pause comes once for each round of the queue, since records further on may be for a
        // partition that has recovered.
        if self.lane == Lane::Parked && progress.parked && !progress.delivered {
            self.in_vain += outbox.lease.records();
            if self.in_vain < self.queue.records() {
                return delivery.pause(self.lane, BREATHER);
            }
            self.in_vain = 0;
            delivery.rounds_in_vain.fetch_add(1, Ordering::Relaxed);
            delivery.pause(self.lane, self.backoff.next_wait());
        }
    }

    /// Whether the rest of the lease has been dropped or given up.
    fn falls_back(&mut self, outbox: &mut Outbox) -> bool {
        let delivery = self.delivery.clone();
        if let Some(cause) = delivery.reason_to_give_up(&outbox.lease) {
            self.lacks_room = !self.insist(|_| delivery.give_up(outbox, &cause));
            if !self.lacks_room {
                return true;
            }
        }
        let drops = delivery.must_drop(self.lane, &outbox.lease);
        drops.then(|| delivery.drop_rest(outbox)).is_some()
    }

    /// A pause with a lease in hand, which ends when that is to be dropped, or due for its last try.
    fn pause_with(&self, Outbox { lease, .. }: &Outbox, wait: Duration) {
        let Self { delivery, lane, lacks_room, .. } = self;
        delivery.pause_unless(*lane, wait, || {
            delivery.must_drop(*lane, lease) || (!lacks_room && delivery.overdue(lease).is_some())
        });
    }

    /// Puts what is left of a lease at the end of its queue.
    fn hand_back(&mut self, outbox: &mut Outbox) {
        let frames = self.insist(|_| outbox.pack_rest());
        self.queue.append(frames, Haste::Now).wait();
    }

    fn settle(
        &mut self,
        outcome: Outcome,
        written: Vec<Run>,
        outbox: &mut Outbox,
        progress: &mut Progress,
    ) {
        let delivery = self.delivery.clone();
        progress.halving = matches!(outcome, Outcome::Halve(_));
        // A lease that has sat out an outage shows a backlog. In the fresh queue it says nothing
        // about the wait of the next record, which would go behind the whole backlog for it.
        if self.lane != Lane::Fresh {
            delivery.note_wait(self.lane, outbox.lease.age());
        }
        let again = match outcome {
            Outcome::Judged(judged) => {
                delivery.set_up(true);
                self.act_on(judged, outbox, progress)
            }
            Outcome::Halve(records) => {
                progress.max_records = records;
                return outbox.put_back(written);
            }
            Outcome::RefusedAlone(run, verdict) => {
                // Retrying it here would hold up all that is behind it.
                progress.retries = RETRIES_BEFORE_PARKING;
                if let Verdict::Suspect(cause) = &verdict {
                    self.note_lone_refusal(cause);
                }
                self.act_on(vec![(run, verdict)], outbox, progress)
            }
            Outcome::Failed(cause) => {
                delivery.report_setback(&cause);
                written
            }
        };
        if !again.is_empty() {
            outbox.put_back(again);
            let wait = self.backoff.next_wait();
            self.pause_with(outbox, wait);
        }
    }

    fn note_lone_refusal(&self, cause: &Cause) {
        if self.delivery.lone_refusals.fetch_add(1, Ordering::Relaxed) < MOST_LONE_REFUSALS {
            return self.delivery.count(FAILED, cause.reason, 1);
        }
        self.delivery.report_setback(cause);
        self.delivery.pause(self.lane, BREATHER);
    }

    /// Gives the runs that are to be sent again.
    fn act_on(
        &mut self,
        mut judged: Vec<(Run, Verdict)>,
        outbox: &mut Outbox,
        progress: &mut Progress,
    ) -> Vec<Run> {
        let delivery = &self.delivery;
        let unblocked = delivery.health.review(
            &mut judged,
            progress.retries >= RETRIES_BEFORE_PARKING,
            Time::now(),
        );
        unblocked.iter().for_each(|key| delivery.log_unblocking(self.sink.destination(key)));
        let (taken, refused): (Vec<_>, Vec<_>) =
            judged.into_iter().partition(|(_, verdict)| *verdict == Verdict::Delivered);
        let delivered: usize = taken.iter().map(|(run, _)| run.records.len()).sum();
        if delivery.metrics.has_streams() {
            let shares = outbox.shares(taken.iter().map(|(run, _)| run));
            delivery.metrics.count_streams(metrics::Fate::Delivered, &shares);
        }
        delivery.delivered.inc_by(delivered as u64);
        outbox.lease.settle(delivered as u64);
        if delivered > 0 {
            let more = progress.max_records.saturating_add(progress.max_records / 4 + 1);
            (progress.delivered, progress.max_records) =
                (true, delivery.pacing.max_records.min(more));
            delivery.lone_refusals.store(0, Ordering::Relaxed);
            delivery.log_success();
            self.backoff.reset();
        }
        self.sort_out(refused, outbox, progress)
    }

    /// Moves refused records to where they belong, and gives those that are to be sent again.
    fn sort_out(
        &mut self,
        refused: Vec<(Run, Verdict)>,
        outbox: &mut Outbox,
        progress: &mut Progress,
    ) -> Vec<Run> {
        let delivery = self.delivery.clone();
        let Queues { parked, dead_letters, .. } = &delivery.queues;
        let (mut to_park, mut to_bury, mut again) =
            (FrameBuilder::default(), FrameBuilder::default(), Vec::new());
        let (mut moved, mut rejected, mut held) = (0, Vec::<(Batch, _, _)>::new(), 0);
        for (run, verdict) in refused {
            let read = self.insist(|_| {
                Ok(outbox
                    .parcel(&run)?
                    .map(|Parcel { batch, note }| (batch.part(run.records.clone()), note.clone())))
            });
            let Some((batch, note)) = read else { continue };
            let strikes = Strikes::from_note(&note, batch.record(0).received());
            let others_entered = delivery.health.took_any_since(&run.partition, strikes.since);
            let (retries, keeps_order) = (progress.retries, delivery.pacing.keeps_order);
            let history = History { retries, strikes, others_entered, keeps_order };
            let may_reroute = delivery.fallbacks.on_error.is_some() && !strikes.has_detoured;
            let may_reject = may_reroute || dead_letters.account().level() == Level::Open;
            match refusals::fate(verdict, &history, may_reject, Time::now()) {
                None => continue,
                Some(Fate::SendAgain(cause)) => {
                    delivery.count(RETRIED, cause.reason, batch.len());
                    again.push(run);
                    continue;
                }
                Some(Fate::Park(cause, strikes)) => {
                    delivery.count(PARKED, cause.reason, batch.len());
                    delivery.log_parking(&cause, self.sink.destination(&run.partition));
                    progress.parked = true;
                    to_park.push(&batch, &strikes.to_note());
                }
                Some(Fate::DeadLetter(cause)) if may_reroute => {
                    let is_held =
                        |(last, ..): &(Batch, _, _)| Arc::ptr_eq(&last.store, &batch.store);
                    held += usize::from(!rejected.last().is_some_and(is_held));
                    rejected.push((batch.clone(), cause, strikes))
                }
                Some(Fate::DeadLetter(cause)) => delivery.bury(&batch, &cause, &mut to_bury),
            }
            moved += batch.len() as u64;
            if held >= MOST_HELD_FRAMES {
                held = 0;
                let some = std::mem::take(&mut rejected);
                progress.parked |= self.detour(some, &mut to_bury, &mut to_park);
            }
        }
        progress.parked |= self.detour(rejected, &mut to_bury, &mut to_park);
        let moves = [(parked, to_park.finish()), (dead_letters, to_bury.finish())];
        let tickets: Vec<_> = moves
            .into_iter()
            .filter(|(_, frames)| !frames.is_empty())
            .map(|(queue, frames)| queue.append(frames, Haste::Now))
            .collect();
        outbox.lease.settle(moved);
        tickets.iter().for_each(crate::buffer::Ticket::wait);
        progress.retries = if again.is_empty() { 0 } else { progress.retries + 1 };
        again
    }

    /// Sends rejected records to `on_error`. Tells whether any had to be parked instead.
    fn detour(
        &self,
        rejected: Vec<(Batch, Cause, Strikes)>,
        to_bury: &mut FrameBuilder,
        to_park: &mut FrameBuilder,
    ) -> bool {
        let (delivery, mut parks) = (&self.delivery, false);
        let batches: Vec<_> = rejected.iter().map(|(batch, ..)| batch.clone()).collect();
        let route = delivery.fallbacks.on_error.as_ref().filter(|_| !batches.is_empty());
        if route.is_some_and(|route| !delivery.reroute(route, &batches, "rejected")) {
            for (batch, cause, strikes) in rejected {
                if delivery.queues.dead_letters.account().level() == Level::Open {
                    delivery.bury(&batch, &cause, to_bury);
                } else {
                    parks = true;
                    to_park.push(&batch, &strikes.to_note());
                }
            }
        }
        parks
    }
}
