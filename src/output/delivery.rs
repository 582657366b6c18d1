//! The delivery loop: batching, workers, retries, parking and dead letters, for every output.
//!
//! A lease is finished only when each of its records is delivered, or synced in the parked queue
//! or among the dead letters. There is no retry limit.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::outbox::{Outbox, Run};
use super::refusals::{self, Entries, Fate, History, Strikes};
use super::{Answer, Cause, Commit, Output, Pacing, Sink, Verdict};
use crate::buffer::{DeadLetter, FrameBuilder, Haste, Level, Parcel, Queue, Want};
use crate::event::Time;
use crate::metrics::{Counter, Gauge, Histogram, Metrics, Throttle};
use crate::net::Backoff;

/// A destination cannot silence an output for longer than this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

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
    entries: Entries,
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
            entries: Entries::default(),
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
            let worker = Worker {
                sink: output.open(&queue.checkpoint(), &tokio::runtime::Handle::current())?,
                delivery: delivery.clone(),
                queue: queue.clone(),
                backoff: Backoff::new(pacing.first_retry_wait, pacing.longest_retry_wait),
                growth: 2.0,
            };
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

struct Worker {
    delivery: Arc<Delivery>,
    queue: Arc<Queue>,
    sink: Box<dyn Sink>,
    backoff: Backoff,
    /// Bytes in the sink for each byte in the queue, as last seen. It sizes the next lease.
    growth: f64,
}

/// What is known while one lease is being delivered.
struct Progress {
    max_records: usize,
    retries: u32,
    parked: bool,
    delivered: bool,
    checkpoint: Option<Vec<u8>>,
}

impl Worker {
    fn run(mut self) {
        let pacing = self.delivery.pacing;
        loop {
            // Aiming a little low spares most leases a second, tiny request.
            let bytes = (pacing.max_bytes as f64 * 0.95 / self.growth) as u64;
            let want = Want {
                bytes: bytes.max(1),
                records: pacing.max_records as u64,
                linger: pacing.max_wait,
            };
            let queue = self.queue.clone();
            let Some(lease) = self.insist(|_| queue.claim(want)) else { return };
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
                    self.delivery.pause(self.backoff.next_wait());
                }
            }
        }
    }

    fn deliver(&mut self, mut outbox: Outbox) {
        let delivery = self.delivery.clone();
        let mut progress = Progress {
            max_records: delivery.pacing.max_records,
            retries: 0,
            parked: false,
            delivered: false,
            checkpoint: None,
        };
        let mut is_first = true;
        while !outbox.is_empty() {
            let mut written = Vec::new();
            self.insist(|worker| {
                let room = progress.max_records
                    - written.iter().map(|run: &Run| run.records.len()).sum::<usize>();
                outbox.fill(&mut *worker.sink, delivery.pacing.max_bytes, room, &mut written)
            });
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
            self.settle(commit, written, records, &mut outbox, &mut progress);
        }
        self.insist(|_| outbox.lease.finish(progress.checkpoint.as_deref()));
        // Records that were parked again would otherwise go round without a pause.
        if progress.parked
            && !progress.delivered
            && Arc::ptr_eq(&self.queue, &delivery.queues.parked)
        {
            delivery.pause(self.backoff.next_wait());
        }
    }

    fn settle(
        &mut self,
        commit: Commit,
        written: Vec<Run>,
        records: usize,
        outbox: &mut Outbox,
        progress: &mut Progress,
    ) {
        let delivery = self.delivery.clone();
        progress.checkpoint = commit.checkpoint.or(progress.checkpoint.take());
        let judged = match commit.answer {
            Answer::Delivered => {
                Ok(written.iter().map(|run| (run.clone(), Verdict::Delivered)).collect())
            }
            Answer::Each(verdicts) if verdicts.len() == records => {
                Ok(refusals::by_verdict(&written, &verdicts))
            }
            Answer::Each(_) => Err(Cause::new(
                "unknown_reply",
                "the answer does not have one verdict for each record",
            )),
            Answer::TooLarge(cause) if records == 1 => {
                Ok(refusals::by_verdict(&written, &[Verdict::Reject(cause)]))
            }
            Answer::TooLarge(_) => {
                progress.max_records = records / 2;
                return outbox.put_back(written);
            }
            Answer::Failed(cause) => Err(cause),
        };
        let again = match judged {
            Ok(judged) => {
                delivery.set_up(true);
                let (taken, refused): (Vec<_>, Vec<_>) =
                    judged.into_iter().partition(|(_, verdict)| *verdict == Verdict::Delivered);
                delivery.entries.note(taken.iter().map(|(run, _)| run));
                let delivered: usize = taken.iter().map(|(run, _)| run.records.len()).sum();
                delivery.delivered.inc_by(delivered as u64);
                outbox.lease.settle(delivered as u64);
                if delivered > 0 {
                    progress.delivered = true;
                    progress.max_records = delivery
                        .pacing
                        .max_records
                        .min(progress.max_records.saturating_add(progress.max_records / 4 + 1));
                    self.backoff.reset();
                }
                self.sort_out(refused, outbox, progress)
            }
            Err(cause) => {
                delivery.report_setback(&cause);
                written
            }
        };
        if !again.is_empty() {
            outbox.put_back(again);
            let asked = commit.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
            delivery.pause(self.backoff.next_wait().max(asked));
        }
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
        let mut moved = 0;
        for (run, verdict) in refused {
            let read = self.insist(|_| {
                Ok(outbox.parcel(&run)?.map(|Parcel { batch, note }| {
                    (batch.with_entries(batch.entries[run.records.clone()].to_vec()), note.clone())
                }))
            });
            let Some((batch, note)) = read else { continue };
            let strikes = Strikes::from_note(&note, batch.record(0).received());
            let others_entered = delivery.entries.any_since(&run.partition, strikes.since);
            let history = History { retries: progress.retries, strikes, others_entered };
            let may_reject = dead_letters.account().level() == Level::Open;
            match refusals::fate(verdict, &history, may_reject, Time::now()) {
                None => continue,
                Some(Fate::SendAgain(cause)) => {
                    delivery.count(RETRIED, cause.reason, batch.len());
                    again.push(run);
                    continue;
                }
                Some(Fate::Park(cause, strikes)) => {
                    delivery.count(PARKED, cause.reason, batch.len());
                    delivery.warn(&cause, "the destination refuses some records for now; they are parked and sent again");
                    progress.parked = true;
                    to_park.push(&batch, &strikes.to_note());
                }
                Some(Fate::DeadLetter(cause)) => {
                    let letter =
                        DeadLetter::new("output", &delivery.name, cause.reason, &cause.detail);
                    letter.counter(&delivery.metrics).inc_by(batch.len() as u64);
                    delivery.warn(
                        &cause,
                        "records became dead letters; `logweir dead-letters show` has the details",
                    );
                    to_bury.push(&batch, &letter.to_note());
                }
            }
            moved += batch.len() as u64;
        }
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
}
