//! The delivery loop: batching, workers, retries, parking and dead letters, for every output.
//!
//! A lease is finished only when each of its records is delivered, or synced in the parked queue
//! or among the dead letters. `fallback` has the other ends that a
//! configuration may ask for.
//!
//! An output has three queues, each with its own workers. While the main one works off a backlog,
//! new records go to the fresh one for as long as that keeps up.

mod fallback;
mod figures;
mod outbox;
mod outcome;
mod partitions;
mod refusals;
mod report;
mod staffing;
mod window;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio_util::task::TaskTracker;

use self::fallback::Outage;
pub use self::fallback::{Detours, Fallbacks};
pub use self::figures::{Figures, LastError, Standing, State};
use self::partitions::PartitionHealth;
pub use self::staffing::Sinks;
use self::window::Window;
use super::{Cause, Output, Pacing};
use crate::buffer::Queue;
use crate::metrics::{Counter, Gauge, Histogram, Metrics, Tally};

type Count = (&'static str, &'static str);
const FAILED: Count = ("logweir_output_failed_requests_total", "Requests that failed as a whole.");
const RETRIED: Count =
    ("logweir_output_retried_records_total", "Records that were refused singly and sent again.");
const PARKED: Count =
    ("logweir_output_parked_records_total", "Records that were put aside to be sent later.");

/// A queue is behind when its records have waited this much longer than a batch may.
const BEHIND: Duration = Duration::from_secs(5);

const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Queues {
    pub main: Arc<Queue>,
    pub fresh: Arc<Queue>,
    pub parked: Arc<Queue>,
    pub dead_letters: Arc<Queue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Lane {
    Main,
    Fresh,
    Parked,
}

impl Queues {
    /// Those that only this output has.
    pub fn own(&self) -> [&Arc<Queue>; 3] {
        [&self.main, &self.fresh, &self.parked]
    }

    fn of(&self, lane: Lane) -> &Arc<Queue> {
        match lane {
            Lane::Main => &self.main,
            Lane::Fresh => &self.fresh,
            Lane::Parked => &self.parked,
        }
    }
}

/// One output's running delivery.
pub struct Delivery {
    name: String,
    output: Arc<dyn Output>,
    queues: Queues,
    pacing: Pacing,
    fallbacks: Fallbacks,
    detours: Arc<dyn Detours>,
    outage: Mutex<Option<Outage>>,
    /// For the log. Unlike the outage, it lasts over a reload, and until a record is delivered.
    failing_since: Mutex<Option<Instant>>,
    last_error: Mutex<Option<LastError>>,
    /// When it took its queues over, or last got records that had waited elsewhere.
    last_move: Mutex<Instant>,
    metrics: Metrics,
    /// Closed once the delivery is dismissed.
    workers: TaskTracker,
    /// Counts the times that all pauses were cut short.
    wakeups: Mutex<u64>,
    woken: Condvar,
    setbacks: AtomicU64,
    rounds_in_vain: AtomicU64,
    /// Requests of one record that were refused as a whole, since a record was last delivered.
    lone_refusals: AtomicU64,
    health: PartitionHealth,
    window: Window,
    /// For each lane, as of its last lease.
    behind: [AtomicBool; 3],
    received: Tally,
    /// In nanoseconds since 1970.
    last_arrival: AtomicU64,
    delivered: Counter,
    sent_bytes: Counter,
    commit_seconds: Histogram,
    up: Gauge,
}

impl Delivery {
    /// It takes records, and delivers them from [`Delivery::start`] on.
    pub fn new(
        name: &str,
        output: Arc<dyn Output>,
        pacing: Pacing,
        fallbacks: Fallbacks,
        detours: Arc<dyn Detours>,
        queues: Queues,
        metrics: &Metrics,
    ) -> Arc<Self> {
        let labels = &[("output", name)];
        let delivery = Arc::new(Self {
            name: name.to_owned(),
            output,
            workers: TaskTracker::new(),
            pacing,
            fallbacks,
            detours,
            outage: Mutex::default(),
            failing_since: Mutex::default(),
            last_error: Mutex::default(),
            last_move: Instant::now().into(),
            metrics: metrics.clone(),
            wakeups: Mutex::new(0),
            woken: Condvar::new(),
            setbacks: AtomicU64::new(0),
            rounds_in_vain: AtomicU64::new(0),
            lone_refusals: AtomicU64::new(0),
            health: PartitionHealth::default(),
            window: Window::new(
                pacing.workers,
                metrics.gauge(
                    "logweir_output_request_limit",
                    "Requests that may be in flight now.",
                    labels,
                ),
            ),
            behind: Default::default(),
            received: metrics.tally(
                ["logweir_output_received_records_total", "logweir_output_received_batches_total"],
                labels,
            ),
            last_arrival: AtomicU64::new(0),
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
            queues,
        });
        delivery.up.set(1);
        delivery
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    /// An output with one worker keeps its records in order, so none may overtake.
    pub fn queue_for_new_records(&self) -> &Arc<Queue> {
        let is_behind = |lane: Lane| {
            self.behind[lane as usize].load(Ordering::Relaxed) && self.queues.of(lane).records() > 0
        };
        let catching_up = self.pacing.workers > 1 && is_behind(Lane::Main) && !self.has_stalled();
        self.queues.of(if catching_up && !is_behind(Lane::Fresh) {
            Lane::Fresh
        } else {
            Lane::Main
        })
    }

    /// A backlog brings its destination to its limit, so a failure or two are part of catching up.
    fn has_stalled(&self) -> bool {
        let is_lasting = |outage: &Outage| outage.began.elapsed() > BEHIND;
        self.outage.lock().as_ref().is_some_and(|it| is_lasting(it) || self.delivered.get() == 0)
    }

    fn note_wait(&self, lane: Lane, waited: Duration) {
        self.behind[lane as usize].store(waited > self.pacing.max_wait + BEHIND, Ordering::Relaxed);
    }

    /// Ends the current pauses, also one that the destination asked for.
    pub fn retry_now(&self) {
        self.window.end_rest();
        *self.wakeups.lock() += 1;
        self.woken.notify_all();
    }

    /// Makes pausing workers see that their queue was suspended.
    pub fn notice_suspension(&self) {
        let _pausing = self.wakeups.lock();
        self.woken.notify_all();
    }

    /// Counts the requests that have failed as a whole.
    pub fn setbacks(&self) -> u64 {
        self.setbacks.load(Ordering::Relaxed)
    }

    /// For how long requests have failed, without a record being delivered.
    pub fn failing_for(&self) -> Option<Duration> {
        self.failing_since.lock().map(|since| since.elapsed())
    }

    /// Counts the times that parked records were only parked again.
    pub fn rounds_in_vain(&self) -> u64 {
        self.rounds_in_vain.load(Ordering::Relaxed)
    }

    /// Whether a worker is to give up its lease.
    fn must_let_go(&self, lane: Lane) -> bool {
        self.is_dismissed() || self.queues.of(lane).is_suspended()
    }

    fn pause(&self, lane: Lane, wait: Duration) {
        self.pause_unless(lane, wait, || false);
    }

    /// Nothing announces that `is_over`, so it is asked now and then, if any fallback could make it so.
    fn pause_unless(&self, lane: Lane, wait: Duration, is_over: impl Fn() -> bool) {
        let looks = self.fallbacks.drops_oldest || self.fallbacks.give_up_after.is_some();
        let (mut wakeups, end) = (self.wakeups.lock(), Instant::now() + wait);
        let before = *wakeups;
        while *wakeups == before && !self.must_let_go(lane) && Instant::now() < end && !is_over() {
            let until = if looks { end.min(Instant::now() + LOOK_EVERY) } else { end };
            self.woken.wait_until(&mut wakeups, until);
        }
    }

    fn count(&self, (name, help): Count, reason: &str, count: usize) {
        self.metrics
            .counter(name, help, &[("output", &self.name), ("reason", reason)])
            .inc_by(count as u64);
    }

    fn set_up(&self, up: bool) {
        self.up.set(up.into());
        self.outage.lock().take_if(|_| up);
        self.queues.main.set_flowing(up);
        self.queues.fresh.set_flowing(up);
    }

    fn report_setback(&self, cause: &Cause) {
        self.note_error(cause);
        self.count(FAILED, cause.reason, 1);
        self.setbacks.fetch_add(1, Ordering::Relaxed);
        self.set_up(false);
        let (mut outage, now) = (self.outage.lock(), Instant::now());
        let (began, earlier) = outage.as_ref().map_or((now, 0), |it| (it.began, it.failures));
        *outage = Some(Outage {
            began,
            failures: earlier.saturating_add(1),
            last_try: now,
            cause: cause.clone(),
        });
        drop(outage);
        self.log_failure(cause);
    }
}
