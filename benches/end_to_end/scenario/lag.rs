//! How long the frames of a steady stream take to reach the sink whole.
//!
//! A lag counts from when its frame was due, so a server cannot hide one by holding up the sender.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::live::{self, Schedule};
use crate::report;
use crate::sink::Tally;

pub struct Lags<'s> {
    schedule: &'s Schedule,
    awaited: BTreeSet<u64>,
    /// When each frame that has arrived was due, and its lag.
    arrived: Vec<(Instant, Duration)>,
}

impl<'s> Lags<'s> {
    pub fn of(schedule: &'s Schedule) -> Self {
        Self { schedule, awaited: schedule.frames.clone().collect(), arrived: Vec::new() }
    }

    /// The lags are as exact as this is called often.
    pub fn observe(&mut self, tally: &Tally) {
        let now = Instant::now();
        let is_whole = |&frame: &u64| live::has_arrived(frame, tally);
        let due = self.awaited.extract_if(.., is_whole).map(|frame| self.schedule.due(frame));
        self.arrived.extend(due.map(|due| (due, now - due)));
    }

    pub fn awaited(&self) -> usize {
        self.awaited.len()
    }

    /// Reports on the frames that were due by `end`.
    pub fn report(&self, name: &str, end: Instant) {
        let counted = self.arrived.iter().filter(|(due, _)| *due <= end);
        let mut lags: Vec<_> = counted.map(|(_, lag)| *lag).collect();
        report::figure(&format!("{name}, frames timed"), lags.len());
        for (label, lag) in report::percentiles(&mut lags) {
            report::time(&format!("{name}, {label}"), lag);
        }
    }
}
