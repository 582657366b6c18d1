//! Starts and ends a delivery's workers.
//!
//! A queue has the workers of one delivery at a time, because opening a sink may undo what was
//! written after the last checkpoint. A dismissed worker finishes the request that it is in, and
//! leaves the rest of its lease in the queue.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::worker::Worker;
use super::{Delivery, Lane};
use crate::net::Backoff;
use crate::output::{Cause, Sink};

/// The next delivery may be waiting for this one to see its dismissal.
const LONGEST_OPEN_WAIT: Duration = Duration::from_secs(2);

/// One for each worker.
pub struct Sinks(Vec<(Lane, Box<dyn Sink>)>);

impl Delivery {
    pub fn open_sinks(&self) -> io::Result<Sinks> {
        let workers = self.pacing.workers;
        let lanes = [(Lane::Main, workers), (Lane::Fresh, workers.div_ceil(2)), (Lane::Parked, 1)];
        let runtime = tokio::runtime::Handle::current();
        let open =
            |lane| Ok((lane, self.output.open(&self.queues.of(lane).checkpoint(), &runtime)?));
        let lanes = lanes.into_iter().flat_map(|(lane, count)| std::iter::repeat_n(lane, count));
        lanes.map(open).collect::<io::Result<_>>().map(Sinks)
    }

    /// The workers end when their queue closes, or the delivery is dismissed.
    pub fn start(self: &Arc<Self>, sinks: Sinks) -> io::Result<()> {
        self.queues.main.account().set_cap(self.fallbacks.max_size);
        self.queues.own().into_iter().for_each(|queue| queue.fit_to_limits());
        sinks.0.into_iter().try_for_each(|(lane, sink)| {
            let (worker, on_duty) = (Worker::new(self.clone(), lane, sink), self.workers.token());
            let work = move || {
                worker.run();
                drop(on_duty);
            };
            crate::threads::spawn_essential("delivery", work).map(drop)
        })
    }

    /// Dismisses `earlier`, which has the same queues, and starts once its workers have ended.
    pub fn take_over_from(self: &Arc<Self>, earlier: &Self) {
        earlier.dismiss();
        *self.failing_since.lock() = *earlier.failing_since.lock();
        let (delivery, leaving) = (self.clone(), earlier.workers.clone());
        tokio::spawn(self.workers.track_future(async move {
            leaving.wait().await;
            delivery.set_up(true);
            let mut backoff =
                Backoff::new(delivery.pacing.first_retry_wait, delivery.pacing.longest_retry_wait);
            while !delivery.is_dismissed() {
                let starting = delivery.clone();
                let start = move || starting.start(starting.open_sinks()?);
                let Ok(Err(error)) = tokio::task::spawn_blocking(start).await else { break };
                delivery.report_setback(&Cause::new("open", error));
                tokio::time::sleep(backoff.next_wait().min(LONGEST_OPEN_WAIT)).await;
            }
        }));
    }

    pub fn dismiss(&self) {
        self.workers.close();
        self.queues.own().into_iter().for_each(|queue| queue.nudge());
        self.notice_suspension();
    }

    pub(super) fn is_dismissed(&self) -> bool {
        self.workers.is_closed()
    }

    /// Whether it is dismissed, and its workers are gone.
    pub fn has_ended(&self) -> bool {
        self.is_dismissed() && self.workers.is_empty()
    }
}
