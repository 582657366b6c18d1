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
use crate::buffer::{DeadLetter, FrameBuilder, Haste, Lease, Level};
use crate::event::Batch;
use crate::metrics::Counter;

const REROUTED: Count =
    ("logweir_output_rerouted_records_total", "Refused records that went to a route.");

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

    /// Whether a lease should go to make room. Only the oldest file frees any, and a destination
    /// that keeps up frees it by itself.
    pub(super) fn must_drop(&self, lane: Lane, lease: &Lease) -> bool {
        let is_stuck = || {
            lane == Lane::Parked
                || self.up.get() == 0
                || self.behind[lane as usize].load(Ordering::Relaxed)
        };
        self.fallbacks.drops_oldest
            && self.queues.main.account().level() == Level::Full
            && is_stuck()
            && lease.is_in_oldest_chunk()
    }

    pub(super) fn drop_rest(&self, lease: &Lease) {
        self.dropped().inc_by(lease.unsettled());
        self.warn(&Cause::new("full", ""), "the queue is full, so its oldest records are dropped");
    }

    /// Why a lease has waited long enough. Now and then one is sent all the same, as a probe.
    pub(super) fn reason_to_give_up(&self, lease: &Lease) -> Option<Cause> {
        let patience = self.fallbacks.give_up_after?;
        let outage = self.outage.lock().clone()?;
        let is_over = outage.began.elapsed() >= patience && lease.age() >= patience;
        let is_known = outage.last_try.elapsed() <= 2 * self.pacing.longest_retry_wait;
        (is_over && is_known).then_some(outage.cause)
    }

    /// Moves the rest of a lease to `retry.then_to` or the dead letters, if there is room.
    pub(super) fn give_up(&self, outbox: &mut Outbox, cause: &Cause) -> std::io::Result<bool> {
        let rest = outbox.rest()?;
        let is_first = rest.iter().all(|parcel| !Strikes::has_detoured(&parcel.note));
        let batches: Vec<_> = rest.into_iter().map(|parcel| parcel.batch).collect();
        if let Some(route) = self.fallbacks.then_to.as_ref().filter(|_| is_first) {
            return Ok(self.reroute(route, &batches, "given_up"));
        }
        let dead_letters = &self.queues.dead_letters;
        if dead_letters.account().level() != Level::Open {
            return Ok(false);
        }
        let cause = Cause::new("given_up", format!("{}: {}", cause.reason, cause.detail));
        let mut frames = FrameBuilder::default();
        batches.iter().for_each(|batch| self.bury(batch, &cause, &mut frames));
        dead_letters.append(frames.finish(), Haste::Now).wait();
        Ok(true)
    }

    pub(super) fn bury(&self, batch: &Batch, cause: &Cause, frames: &mut FrameBuilder) {
        let letter = DeadLetter::new("output", &self.name, cause.reason, &cause.detail);
        letter.counter(&self.metrics).inc_by(batch.len() as u64);
        self.warn(
            cause,
            "records became dead letters; `logweir dead-letters show` has the details",
        );
        frames.push(batch, &letter.to_note());
    }

    pub(super) fn reroute(&self, route: &str, batches: &[Batch], reason: &'static str) -> bool {
        let is_taken = self.detours.send(route, batches.to_vec(), Strikes::detour_note());
        if is_taken {
            self.count(REROUTED, reason, batches.iter().map(Batch::len).sum());
            self.warn(
                &Cause::new(reason, ""),
                &format!("records were sent on to the route {route}"),
            );
        }
        is_taken
    }
}
