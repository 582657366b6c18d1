use std::time::{Duration, SystemTime};

const NANOS_PER_SECOND: u32 = 1_000_000_000;

/// A moment, exact to the nanosecond. It holds whatever a sender claims, however far off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    seconds: i64,
    nanos: u32,
}

impl Time {
    pub(crate) const EPOCH: Self = Self { seconds: 0, nanos: 0 };

    /// From the seconds since 1970.
    /// Nanoseconds past a whole second carry into the seconds.
    #[inline]
    pub fn new(seconds: i64, nanos: u32) -> Self {
        Self {
            seconds: seconds.saturating_add((nanos / NANOS_PER_SECOND).into()),
            nanos: nanos % NANOS_PER_SECOND,
        }
    }

    pub(crate) const fn from_seconds(seconds: i64) -> Self {
        Self { seconds, nanos: 0 }
    }

    /// By the system's clock.
    pub fn now() -> Self {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self::new(elapsed.as_secs().cast_signed(), elapsed.subsec_nanos())
    }

    pub(crate) fn from_nanos(nanos: u64) -> Self {
        let second = u64::from(NANOS_PER_SECOND);
        Self { seconds: (nanos / second).cast_signed(), nanos: (nanos % second) as u32 }
    }

    /// Rounds to the microsecond: the digits below it are noise of the float, and would turn
    /// `.123` into `.122999906`.
    pub(crate) fn from_float(seconds: f64) -> Option<Self> {
        let whole = seconds.floor();
        seconds
            .is_finite()
            .then(|| Self::new(whole as i64, ((seconds - whole) * 1e6).round() as u32 * 1000))
    }

    /// Whole seconds since 1970.
    pub fn seconds(self) -> i64 {
        self.seconds
    }

    /// Nanoseconds past [`Time::seconds`].
    pub fn nanos(self) -> u32 {
        self.nanos
    }

    pub(crate) fn as_float(self) -> f64 {
        self.seconds as f64 + f64::from(self.nanos) / 1e9
    }

    /// Nanoseconds since 1970, for any time.
    pub(crate) fn as_signed_nanos(self) -> i128 {
        i128::from(self.seconds) * i128::from(NANOS_PER_SECOND) + i128::from(self.nanos)
    }

    /// Nanoseconds since 1970, for times that this program took from the clock.
    pub(crate) fn as_nanos(self) -> u64 {
        self.seconds
            .cast_unsigned()
            .saturating_mul(NANOS_PER_SECOND.into())
            .saturating_add(self.nanos.into())
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.as_nanos().saturating_sub(earlier.as_nanos()))
    }

    /// `None` outside the years -9999 to 9999.
    pub(crate) fn timestamp(self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::new(self.seconds, self.nanos.cast_signed()).ok()
    }

    /// Whether a fine clock gave this time, rather than a parser of seconds or milliseconds. The
    /// microsecond of slack covers times that passed through a float.
    pub(crate) fn is_finer_than_milliseconds(self) -> bool {
        (1001..999_000).contains(&(self.nanos % 1_000_000))
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        let (nanos, second) = (time.as_nanosecond(), i128::from(NANOS_PER_SECOND));
        Self { seconds: nanos.div_euclid(second) as i64, nanos: nanos.rem_euclid(second) as u32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_keep_the_digits_that_were_meant() {
        assert_eq!(
            Time::from_float(1_700_000_000.123),
            Some(Time::new(1_700_000_000, 123_000_000))
        );
        assert_eq!(Time::from_float(1_700_000_000.999_999_8), Some(Time::new(1_700_000_001, 0)));
        assert_eq!(Time::from_float(-0.5), Some(Time::new(-1, 500_000_000)));
        assert_eq!(Time::from_float(f64::NAN), None);
    }

    #[test]
    fn a_microsecond_around_a_millisecond_is_not_fine() {
        let fine = |nanos| Time::new(1, nanos).is_finer_than_milliseconds();
        assert!(![0, 1000, 122_999_000, 122_999_906, 123_001_000].into_iter().any(fine));
        assert!([1001, 122_998_999, 123_456_789].into_iter().all(fine));
    }
}
