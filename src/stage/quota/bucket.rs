//! One key's allowance, on `governor`.
//!
//! `governor` rounds a unit's time to whole nanoseconds, which is 5% off at 100 MiB/s. So each
//! limiter has a clock of its own that ticks once per unit earned. That clock also carries debt,
//! which `governor` lacks: it runs ahead when units are borrowed, and stands until they are earned.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};

use super::rate::Limit;
use crate::settings::Period;

pub struct Bucket {
    pub limit: Limit,
    limiter: RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    started: Instant,
    /// Units that time has brought since then.
    earned: u128,
    /// Units that the clock was given, or that were spent past it. Above `earned`, it is debt.
    granted: u128,
    /// `granted` at the last use.
    used_at: u128,
}

impl Bucket {
    pub fn new(limit: Limit, now: Instant) -> Self {
        let quota = Quota::with_period(Duration::from_nanos(1)).expect("above zero");
        let limiter =
            RateLimiter::direct_with_clock(quota.allow_burst(limit.burst), Default::default());
        Self { limit, limiter, started: now, earned: 0, granted: 0, used_at: 0 }
    }

    pub fn refill(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.started).as_nanos();
        let earned = elapsed * u128::from(self.limit.amount.0.get()) / self.limit.per.as_nanos();
        self.earned = self.earned.max(earned);
        let due = self.earned.saturating_sub(self.granted);
        self.granted += due;
        let useful = due.min(self.limit.burst.get().into());
        self.limiter.clock().advance(Duration::from_nanos(useful as u64));
    }

    /// A cost above the burst needs a full bucket, and leaves the rest as debt.
    #[inline]
    pub fn take(&mut self, cost: u64) -> bool {
        self.try_take(cost).is_ok()
    }

    /// Takes it in any case, and tells whether it was there.
    pub fn borrow(&mut self, cost: u64) -> bool {
        let Err(lacking) = self.try_take(cost) else { return self.granted <= self.earned };
        self.limiter.clock().advance(lacking);
        self.granted += lacking.as_nanos();
        self.take(cost);
        false
    }

    fn try_take(&mut self, cost: u64) -> Result<(), Duration> {
        let part = cost.min(self.limit.burst.get().into());
        let Some(units) = NonZeroU32::new(part as u32) else { return Ok(()) };
        let verdict = self.limiter.check_n(units).expect("no more than the burst");
        verdict.map_err(|not_until| not_until.wait_time_from(self.limiter.clock().now()))?;
        self.granted += u128::from(cost - part);
        self.used_at = self.granted;
        Ok(())
    }

    /// How long it takes to earn what was borrowed.
    pub fn debt(&self) -> Duration {
        let owed = self.granted.saturating_sub(self.earned) as f64;
        let seconds = owed * self.limit.per.as_secs_f64() / f64::from(self.limit.amount.0.get());
        Duration::from_secs_f64(seconds.min(Period::LONGEST.as_secs_f64()))
    }

    /// Whether a new one would do the same.
    pub fn is_rested(&self) -> bool {
        self.earned >= self.used_at + u128::from(self.limit.burst.get())
    }
}

#[cfg(test)]
mod tests {
    use super::super::Rate;
    use super::*;

    fn bucket(rate: &str) -> (Bucket, impl Fn(u64) -> Instant + use<>) {
        let (limit, start) = (Rate::try_from(rate.to_owned()).unwrap().0.unwrap(), Instant::now());
        (Bucket::new(limit, start), move |millis| start + Duration::from_millis(millis))
    }

    fn drain(bucket: &mut Bucket, now: Instant, cost: u64) -> usize {
        bucket.refill(now);
        std::iter::repeat(()).take_while(|()| bucket.take(cost)).count()
    }

    #[test]
    fn a_high_rate_is_exact_and_rest_earns_only_the_burst() {
        let (mut bucket, at) = bucket("600MB/s");
        assert_eq!(drain(&mut bucket, at(0), 1_000_000), 600);
        assert_eq!(drain(&mut bucket, at(500), 1_000_000), 300);
        assert!(!bucket.is_rested());
        bucket.refill(at(60_000));
        assert!(bucket.is_rested());
        assert_eq!(drain(&mut bucket, at(90_000), 1_000_000), 600);
    }

    #[test]
    fn a_record_above_the_burst_passes_and_is_paid_in_full() {
        let (mut bucket, at) = bucket("100B/s");
        let passed = [0, 4999, 5000].map(|millis| drain(&mut bucket, at(millis), 500));
        assert_eq!(passed, [1, 0, 1]);
    }

    #[test]
    fn what_is_borrowed_must_be_earned_first() {
        let (mut bucket, at) = bucket("10/s");
        assert_eq!((0..40).filter(|_| bucket.borrow(1)).count(), 10);
        assert_eq!(bucket.debt(), Duration::from_secs(3));
        assert_eq!([3000, 3500].map(|millis| drain(&mut bucket, at(millis), 1)), [0, 5]);
    }
}
