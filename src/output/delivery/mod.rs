//! The delivery loop: batching, workers, retries, parking and dead letters, for every output.
//!
//! A lease is finished only when each of its records is delivered, or synced in the parked queue
//! or among the dead letters. There is no retry limit.

mod outbox;
mod partitions;
mod refusals;
mod worker;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use self::partitions::PartitionHealth;
use self::worker::Worker;
use super::{Cause, Output, Pacing};
use crate::buffer::Queue;
use crate::metrics::{Counter, Gauge, Histogram, Metrics, Throttle};

type Count = (&'static str, &'static str);
const FAILED: Count = ("logweir_output_failed_requests_total", "Requests that failed as a whole.");
const RETRIED: Count =
    ("logweir_output_retried_records_total", "Records that were refused singly and sent again.");
const PARKED: Count =
    ("logweir_output_parked_records_total", "Records that were put aside to be sent later.");

pub struct Queues {
    pub main: Arc<Queue>,
    pub parked: Arc<Queue>,
    pub dead_letters: Arc<Queue>,
}

/// One output's running delivery.
pub struct Delivery {
    name: String,
    queues: Queues,
    pacing: Pacing,
    metrics: Metrics,
    /// Counts the times that all pauses were cut short.
    wakeups: Mutex<u64>,
    woken: Condvar,
    setbacks: AtomicU64,
    rounds_in_vain: AtomicU64,
    health: PartitionHealth,
    delivered: Counter,
    sent_bytes: Counter,
    commit_seconds: Histogram,
    up: Gauge,
    log: Throttle,
}

impl Delivery {
    /// Starts the workers, and one more for parked records. They end when their queue closes.
    pub fn start(
        name: &str,
        output: &dyn Output,
        pacing: Pacing,
        queues: Queues,
        metrics: &Metrics,
    ) -> io::Result<Arc<Self>> {
        let labels = &[("output", name)];
        let delivery = Arc::new(Self {
            name: name.to_owned(),
            pacing,
            metrics: metrics.clone(),
            wakeups: Mutex::new(0),
            woken: Condvar::new(),
            setbacks: AtomicU64::new(0),
            rounds_in_vain: AtomicU64::new(0),
            health: PartitionHealth::default(),
            delivered: metrics.counter(
                "logweir_output_delivered_records_total",
                "Records that the destination has taken.",
                labels,
            ),
            sent_bytes: metrics.counter(
                "logweir_output_sent_bytes_total",
                "Bytes sent before compression, retries included.",
                labels,
            ),
            commit_seconds: metrics.latency(
                "logweir_output_request_seconds",
                "Time that the destination took to answer.",
                labels,
            ),
            up: metrics.gauge(
                "logweir_output_up",
                "0 while the last request has failed as a whole.",
                labels,
            ),
            log: Throttle::default(),
            queues,
        });
        delivery.up.set(1);
        let Queues { main, parked, .. } = &delivery.queues;
        for queue in std::iter::repeat_n(main, pacing.workers).chain([parked]) {
            let sink = output.open(&queue.checkpoint(), &tokio::runtime::Handle::current())?;
            let worker = Worker::new(delivery.clone(), queue.clone(), sink);
            crate::threads::spawn_essential("delivery", move || worker.run())?;
        }
        Ok(delivery)
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    /// Sends without waiting for fuller batches from now on, and ends the current pauses.
    pub fn hurry(&self) {
        self.queues.main.hurry();
        self.queues.parked.hurry();
        *self.wakeups.lock() += 1;
        self.woken.notify_all();
    }

    /// Counts the requests that have failed as a whole.
    pub fn setbacks(&self) -> u64 {
        self.setbacks.load(Ordering::Relaxed)
    }

    /// Counts the times that parked records were only parked again.
    pub fn rounds_in_vain(&self) -> u64 {
        self.rounds_in_vain.load(Ordering::Relaxed)
    }

    fn pause(&self, wait: Duration) {
        let mut wakeups = self.wakeups.lock();
        let before = *wakeups;
        self.woken.wait_while_for(&mut wakeups, |wakeups| *wakeups == before, wait);
    }

    fn count(&self, (name, help): Count, reason: &str, count: usize) {
        self.metrics
            .counter(name, help, &[("output", &self.name), ("reason", reason)])
            .inc_by(count as u64);
    }

    /// The detail of a single record's cause may quote it, and so is left out.
    fn warn(&self, cause: &Cause, what: &str) {
        if self.log.allows() {
            tracing::warn!(output = self.name, reason = cause.reason, "{what}");
        }
    }

    fn set_up(&self, up: bool) {
        self.up.set(up.into());
        self.queues.main.set_flowing(up);
    }

    fn report_setback(&self, cause: &Cause) {
        self.count(FAILED, cause.reason, 1);
        self.setbacks.fetch_add(1, Ordering::Relaxed);
        self.set_up(false);
        if self.log.allows() {
            tracing::warn!(
                output = self.name,
                reason = cause.reason,
                detail = cause.detail,
                "delivery failed; the records stay in the buffer and are sent again"
            );
        }
    }
}
