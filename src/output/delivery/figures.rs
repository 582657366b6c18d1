//! How a delivery is doing, for monitoring that wants more than single metrics.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use prometheus::core::Metric;
use serde::{Deserialize, Serialize};

use super::{BEHIND, Cause, Delivery, FAILED};
use crate::buffer::Level;
use crate::event::{Batch, Time};
use crate::metrics::seconds_since_1970;

pub struct Figures {
    /// Records and batches.
    pub received: (u64, u64),
    /// Undelivered, as they are on disk.
    pub bytes: u64,
    /// The requests that the undelivered records need.
    pub batches: u64,
    /// Whether they wait for more than their batch to fill.
    pub is_backed_up: bool,
    /// Of the oldest and the newest of them.
    pub arrivals: Option<(Time, Time)>,
    /// Of the room that the output can have, from 0 to 1.
    pub free_part: f64,
    pub requests: u64,
    pub failed_requests: u64,
    pub slow_requests: u64,
    pub request_time: Duration,
    pub retrying: Option<Retrying>,
}

pub struct Retrying {
    pub since: Duration,
    pub failures: u32,
    pub next_within: Duration,
}

/// An output at a glance.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standing {
    pub name: String,
    pub state: State,
    /// Whether its queue takes no more.
    pub is_full: bool,
    pub received_records: u64,
    pub delivered_records: u64,
    pub queued_records: u64,
    /// As they are on disk.
    pub queued_bytes: u64,
    /// Since the oldest queued record arrived.
    pub lag_seconds: f64,
    pub last_error: Option<LastError>,
    /// Where it sends what is refused or given up.
    #[serde(default)]
    pub fallback_routes: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Ok,
    /// Records wait for more than their batch to fill.
    Behind,
    /// The last request has failed as a whole.
    Failing,
}

/// Without its text, which may quote a record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastError {
    /// As the `reason` in metrics.
    pub kind: String,
    /// In seconds since 1970.
    pub time: f64,
}

impl Delivery {
    pub(super) fn note_error(&self, cause: &Cause) {
        let (kind, time) = (cause.reason.to_owned(), seconds_since_1970());
        *self.last_error.lock() = Some(LastError { kind, time });
    }

    /// This reads the disk.
    pub fn standing(&self) -> Standing {
        let Figures { received, bytes, is_backed_up, arrivals, retrying, .. } =
            self.figures(Duration::ZERO);
        Standing {
            name: self.name.clone(),
            state: match (retrying, is_backed_up) {
                (Some(_), _) => State::Failing,
                (None, true) => State::Behind,
                (None, false) => State::Ok,
            },
            is_full: self.queues.main.account().level() != Level::Open,
            received_records: received.0,
            delivered_records: self.delivered.get(),
            queued_records: self.queues.own().iter().map(|queue| queue.records()).sum(),
            queued_bytes: bytes,
            lag_seconds: arrivals
                .map_or(0.0, |(oldest, _)| Time::now().since(oldest).as_secs_f64()),
            last_error: self.last_error.lock().clone(),
            fallback_routes: self
                .fallbacks
                .on_error
                .iter()
                .chain(&self.fallbacks.then_to)
                .cloned()
                .collect(),
        }
    }

    pub fn note_received(&self, batch: &Batch) {
        self.received.add(batch.len());
        let arrival = batch.records().next().map_or(0, |record| record.received().as_nanos());
        self.last_arrival.store(arrival, Ordering::Relaxed);
    }

    /// This reads the disk. `slow` is one of the histogram's bounds.
    pub fn figures(&self, slow: Duration) -> Figures {
        let (queues, pacing) = (self.queues.own(), self.pacing);
        let records: u64 = queues.iter().map(|queue| queue.records()).sum();
        let bytes: u64 = queues.iter().map(|queue| queue.unfinished_bytes()).sum();
        let age = queues.iter().map(|queue| queue.age()).max().unwrap_or_default();
        let oldest = Time::now().as_nanos().saturating_sub(age.as_nanos() as u64);
        let newest = self.last_arrival.load(Ordering::Relaxed).max(oldest);
        let times = self.commit_seconds.metric();
        let times = times.get_histogram();
        let quick =
            times.get_bucket().iter().rfind(|bucket| bucket.upper_bound() <= slow.as_secs_f64());
        let retrying = self.outage.lock().as_ref().map(|outage| {
            let wait =
                pacing.first_retry_wait.saturating_mul(2_u32.saturating_pow(outage.failures - 1));
            let next_within =
                wait.min(pacing.longest_retry_wait).saturating_sub(outage.last_try.elapsed());
            Retrying { since: outage.began.elapsed(), failures: outage.failures, next_within }
        });
        let is_late = age > pacing.max_wait + BEHIND || self.queues.parked.records() > 0;
        Figures {
            received: self.received.get(),
            bytes,
            batches: records
                .div_ceil(pacing.max_records as u64)
                .max(bytes.div_ceil(pacing.max_bytes as u64)),
            is_backed_up: retrying.is_some() || is_late,
            arrivals: (records > 0).then(|| (Time::from_nanos(oldest), Time::from_nanos(newest))),
            free_part: self.queues.main.account().free_part(bytes),
            requests: times.get_sample_count(),
            failed_requests: self.metrics.total_of(FAILED.0, "output", &self.name),
            slow_requests: times.get_sample_count()
                - quick.map_or(0, |bucket| bucket.cumulative_count()),
            request_time: Duration::from_secs_f64(times.get_sample_sum()),
            retrying,
        }
    }
}
