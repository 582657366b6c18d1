//! What a configuration may ask for in place of waiting and of dead letters: dropping the oldest
//! records, giving up on a destination, and sending refused records to a route.
//!
//! A record takes one such detour at most, so a route that leads back here makes no loop. One that
//! has no room does not take it.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::outbox::Outbox;
use super::refusals::Strikes;
use super::{Cause, Count, Delivery, Lane};
use crate::buffer::{DeadLetter, FrameBuilder, Haste, Lease, Level, Parcel};
use crate::event::Batch;
use crate::metrics::{Counter, Fate};

const REROUTED: Count =
    ("logweir_output_rerouted_records_total", "Refused records that went to a route.");

const PROBE_EVERY: Duration = Duration::from_secs(10);

/// The way back into the routes.
pub trait Detours: Send + Sync {
    /// Blocks until the records are synced wherever `route` takes them, with `note` in each output's
    /// queue. `false` means that none has entered it.
    fn send(&self, route: &str, batches: Vec<Batch>, note: Vec<u8>) -> bool;
}

#[derive(Clone, Default)]
pub struct Fallbacks {
    /// Of the output's queues together.
    pub max_size: Option<u64>,
    pub drops_oldest: bool,
    pub give_up_after: Option<Duration>,
    /// Routes, by name.
    pub then_to: Option<String>,
    pub on_error: Option<String>,
}

/// The first and the last of the requests that have failed since one did not.
#[derive(Clone)]
pub struct Outage {
    pub began: Instant,
    pub failures: u32,
    pub last_try: Instant,
    pub cause: Cause,
}

impl Delivery {
    pub fn dropped(&self) -> Counter {
        let help = "Records that were dropped because the output's queue was full.";
        self.metrics.counter(
            "logweir_output_dropped_records_total",
            help,
            &[("output", &self.name)],
        )
    }

    /// To be called before records are queued that have waited elsewhere. Their age says nothing
    /// about the destination, and they get a try whatever became of earlier ones.
    pub fn expect_old_records(&self) {
        *self.last_move.lock() = Instant::now();
    }

    fn proven_outage(&self) -> Option<Outage> {
        let last_move = *self.last_move.lock();
        self.outage.lock().clone().filter(|outage| outage.last_try >= last_move)
    }

    /// A lease is dropped as a whole, and so must not reach far past the oldest file.
    pub(super) fn largest_lease(&self) -> u64 {
        if self.fallbacks.drops_oldest {
            self.queues.main.account().chunk_size() / 2
        } else {
            u64::MAX
        }
    }

    /// Whether a lease should go to make room. Only the oldest file frees any, and a destination
    /// that keeps up frees it by itself.
    pub(super) fn must_drop(&self, lane: Lane, lease: &Lease) -> bool {
        let is_slow = || {
            self.behind[lane as usize].load(Ordering::Relaxed)
                && lease.age() < self.last_move.lock().elapsed()
        };
        self.fallbacks.drops_oldest
            && (lane == Lane::Parked || self.proven_outage().is_some() || is_slow())
            && lease.is_in_the_way()
    }

    pub(super) fn drop_rest(&self, outbox: &mut Outbox) {
        // Only the streams' counts need the records read, and they are not worth keeping a queue full.
        if self.metrics.has_streams() {
            let _ = outbox.visit_rest(|batch, _| {
                self.metrics.count_streams(Fate::Dropped("full"), &batch.shares());
            });
        }
        self.dropped().inc_by(outbox.lease.unsettled());
        self.log_dropping();
    }

    /// For how long both a lease and the outage have been older than `give_up_after`.
    pub(super) fn overdue(&self, lease: &Lease) -> Option<(Duration, Outage)> {
        let (patience, outage) = (self.fallbacks.give_up_after?, self.proven_outage()?);
        Some((outage.began.elapsed().min(lease.age()).checked_sub(patience)?, outage))
    }

    /// A request must have failed since the lease was overdue, or a destination that is back would
    /// not be noticed. While a backlog is given up, now and then a lease is sent as a probe.
    pub(super) fn reason_to_give_up(&self, lease: &Lease) -> Option<Cause> {
        let (overdue, outage) = self.overdue(lease)?;
        let recently = overdue.min(PROBE_EVERY);
        (outage.last_try.elapsed() <= recently).then_some(outage.cause)
    }

    /// Moves the rest of a lease to `retry.then_to` or the dead letters, if there is room.
    pub(super) fn give_up(&self, outbox: &mut Outbox, cause: &Cause) -> std::io::Result<bool> {
        let (route, dead_letters) = (self.fallbacks.then_to.as_ref(), &self.queues.dead_letters);
        let (mut to_reroute, mut to_bury) = (Vec::new(), Vec::new());
        for Parcel { batch, note } in outbox.rest()? {
            let has_route = route.is_some() && !Strikes::has_detoured(&note);
            if has_route { &mut to_reroute } else { &mut to_bury }.push(batch);
        }
        if !to_bury.is_empty() && dead_letters.account().level() != Level::Open {
            return Ok(false);
        }
        let route = route.filter(|_| !to_reroute.is_empty());
        if route.is_some_and(|route| !self.reroute(route, &to_reroute, "given_up")) {
            return Ok(false);
        }
        if !to_bury.is_empty() {
            let cause = Cause::new("given_up", format!("{}: {}", cause.reason, cause.detail));
            let mut frames = FrameBuilder::default();
            to_bury.iter().for_each(|batch| self.bury(batch, &cause, &mut frames));
            dead_letters.append(frames.finish(), Haste::Now).wait();
        }
        Ok(true)
    }

    pub(super) fn bury(&self, batch: &Batch, cause: &Cause, frames: &mut FrameBuilder) {
        let letter = DeadLetter::new("output", &self.name, cause.reason, &cause.detail);
        letter.count(batch, &self.metrics);
        self.log_burial(cause, &batch.tag);
        frames.push(batch, &letter.to_note());
    }

    pub(super) fn reroute(&self, route: &str, batches: &[Batch], reason: &'static str) -> bool {
        let is_taken = self.detours.send(route, batches.to_vec(), Strikes::detour_note());
        if is_taken {
            self.count(REROUTED, reason, batches.iter().map(Batch::len).sum());
            self.log_detour(reason, route);
        }
        is_taken
    }
}
