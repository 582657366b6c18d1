use std::time::Duration;

/// Waits that double up to a limit. Each is cut by up to half at random, so that replicas which
/// failed together do not retry together.
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    pub fn next_wait(&mut self) -> Duration {
        let full = self.first.saturating_mul(2_u32.saturating_pow(self.failures)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(1.0 - fastrand::f64() / 2.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_limit_and_start_over() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(30));
        for full in [2, 4, 8, 16].into_iter().chain([30; 100]).map(Duration::from_secs) {
            assert!((full / 2..=full).contains(&backoff.next_wait()));
        }
        backoff.reset();
        assert!(backoff.next_wait() <= Duration::from_secs(2));
    }
}
