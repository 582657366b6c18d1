//! How many requests an output may have in flight.
//!
//! The limit halves when the destination says that it is overloaded, falls by one when it answers
//! far slower than usual, and rises by one for each round of good answers. Requests that were
//! already under way at a cut met the same trouble, and do not cut again.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::metrics::Gauge;

/// A destination cannot silence an output for longer than this.
const LONGEST_REST: Duration = Duration::from_secs(300);
const SLOW_FACTOR: u32 = 3;
/// Below this, a change in latency is noise.
const NEVER_SLOW: Duration = Duration::from_millis(250);

/// What one answer says about the destination's load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strain {
    Overloaded,
    /// Only `full` requests, wholly delivered, are alike enough to compare their times.
    Served {
        full: bool,
    },
    Unknown,
}

struct Limit {
    most: usize,
    now: f64,
    usual_latency: Option<Duration>,
    last_cut: Option<Instant>,
}

impl Limit {
    fn new(most: usize) -> Self {
        Self { most, now: most as f64, usual_latency: None, last_cut: None }
    }

    fn get(&self) -> usize {
        self.now as usize
    }

    fn adapt(&mut self, strain: Strain, sent: Instant, answered: Instant) {
        let wanted = match strain {
            Strain::Unknown => return,
            Strain::Overloaded => self.now / 2.0,
            Strain::Served { full: true } if self.is_slow(answered - sent) => self.now - 1.0,
            Strain::Served { .. } => self.now + 1.0 / self.now.floor(),
        };
        if self.last_cut.is_none_or(|cut| sent >= cut) {
            self.last_cut = self.last_cut.max((wanted < self.now).then_some(answered));
            self.now = wanted.clamp(1.0, self.most as f64);
        }
    }

    /// A latency that lasts becomes the usual one.
    fn is_slow(&mut self, latency: Duration) -> bool {
        let usual = self.usual_latency.unwrap_or(latency);
        self.usual_latency = Some((usual * 15 + latency) / 16);
        latency > (usual * SLOW_FACTOR).max(NEVER_SLOW)
    }
}

pub struct Window {
    state: Mutex<State>,
    moved: Condvar,
    gauge: Gauge,
}

struct State {
    limit: Limit,
    /// Places are given in the order of asking, so that each queue's workers get their share.
    asked: usize,
    returned: usize,
    rest_until: Option<Instant>,
}

impl Window {
    pub fn new(most: usize, gauge: Gauge) -> Self {
        gauge.set(most as i64);
        let state = State { limit: Limit::new(most), asked: 0, returned: 0, rest_until: None };
        Self { state: Mutex::new(state), moved: Condvar::new(), gauge }
    }

    /// Waits for a place.
    pub fn enter(&self) -> Place<'_> {
        let mut state = self.state.lock();
        let number = state.asked;
        state.asked += 1;
        self.moved.wait_while(&mut state, |state| number >= state.returned + state.limit.get());
        Place(self)
    }

    /// Keeps every worker from sending for a time.
    pub fn rest_for(&self, time: Duration) {
        let until = &mut self.state.lock().rest_until;
        *until = (*until).max(Some(Instant::now() + time.min(LONGEST_REST)));
    }

    pub fn rest_left(&self) -> Option<Duration> {
        self.state.lock().rest_until?.checked_duration_since(Instant::now())
    }

    pub fn end_rest(&self) {
        self.state.lock().rest_until = None;
    }
}

/// The right to have one request in flight.
pub struct Place<'w>(&'w Window);

impl Place<'_> {
    pub fn leave(self, strain: Strain, sent: Instant) {
        let limit = &mut self.0.state.lock().limit;
        limit.adapt(strain, sent, Instant::now());
        self.0.gauge.set(limit.get() as i64);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.state.lock().returned += 1;
        self.0.moved.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Strain = Strain::Served { full: true };

    /// The limit after each of these answers, whose requests went one after the other.
    fn limits(answers: impl IntoIterator<Item = (Strain, u64)>) -> Vec<usize> {
        let (mut limit, mut now) = (Limit::new(4), Instant::now());
        let step = |(strain, millis)| {
            let sent = now;
            now += Duration::from_millis(millis);
            limit.adapt(strain, sent, now);
            limit.get()
        };
        answers.into_iter().map(step).collect()
    }

    #[test]
    fn overload_halves_the_limit_and_good_answers_bring_it_back() {
        let answers = [vec![(Strain::Overloaded, 10); 3], vec![(FULL, 10); 8]].concat();
        assert_eq!(limits(answers), [2, 1, 1, 2, 2, 3, 3, 3, 4, 4, 4]);
    }

    #[test]
    fn requests_that_were_under_way_together_cut_once() {
        let (mut limit, sent) = (Limit::new(8), Instant::now());
        for millis in 1..8 {
            limit.adapt(Strain::Overloaded, sent, sent + Duration::from_millis(millis));
        }
        assert_eq!(limit.get(), 4);
    }

    #[test]
    fn slow_answers_lower_the_limit_until_they_are_the_usual_ones() {
        let limits = limits([vec![(FULL, 100)], vec![(FULL, 2000); 20]].concat());
        assert_eq!((&limits[..4], limits[20]), (&[4, 3, 2, 1][..], 4));
    }

    #[test]
    fn small_requests_and_small_delays_are_not_slow() {
        assert_eq!(limits([(FULL, 5), (FULL, 200), (Strain::Served { full: false }, 900)]), [4; 3]);
    }
}
