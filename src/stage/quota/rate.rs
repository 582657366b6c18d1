//! Rates and amounts, in records or in bytes.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::event::Record;
use crate::settings::{Period, Size};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Records,
    Bytes,
}

impl Unit {
    #[inline]
    pub fn cost(self, record: Record<'_>) -> u64 {
        match self {
            Self::Records => 1,
            Self::Bytes => record.size() as u64,
        }
    }
}

/// A bare number counts records, and a size bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "amount")]
pub struct Amount(pub NonZeroU32, pub Unit);

impl TryFrom<String> for Amount {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (count, unit) = if text.ends_with(|last: char| last.is_ascii_digit()) {
            (text.parse().ok(), Unit::Records)
        } else {
            (Size::try_from(text.clone()).ok().map(|size| size.0), Unit::Bytes)
        };
        let count = count.and_then(|count| NonZeroU32::new(count.try_into().ok()?));
        count.map(|count| Self(count, unit)).ok_or_else(|| {
            format!("{text:?} is not a number of records or a size, above zero and below 4Gi")
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    pub amount: Amount,
    pub per: Duration,
    pub burst: NonZeroU32,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per = jiff::SignedDuration::try_from(self.per).unwrap_or_default();
        match self.amount {
            Amount(count, Unit::Records) => write!(f, "{count} records in {per:#}"),
            Amount(count, Unit::Bytes) => {
                write!(f, "{} in {per:#}", bytesize::ByteSize(count.get().into()))
            }
        }
    }
}

/// Records (`1000/s`, `6000/5m`) or bytes (`1MiB/s`) in a time, or `unlimited`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "rate")]
pub struct Rate(pub Option<Limit>);

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "unlimited" {
            return Ok(Self(None));
        }
        let wrong = |cause| {
            format!("{text:?} is not a rate such as 1000/s, 1MiB/s, 6000/5m or unlimited: {cause}")
        };
        let (amount, per) = text.split_once('/').unwrap_or((&text, "s"));
        let (amount, per) = (amount.trim().to_owned(), per.trim());
        let one = if per.starts_with(char::is_alphabetic) { "1" } else { "" };
        let amount = Amount::try_from(amount).map_err(wrong)?;
        let per = Period::try_from(format!("{one}{per}")).map_err(wrong)?.0;
        Ok(Self(Some(Limit { amount, per, burst: amount.0 })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_parse_as_people_write_them() {
        let read = |text: &str| Some(Rate::try_from(text.to_owned()).ok()?.0?.to_string());
        assert_eq!(read("1000").unwrap(), "1000 records in 1s");
        assert_eq!(read("6000 / 5m").unwrap(), "6000 records in 5m");
        assert_eq!(read("1MiB/h").unwrap(), "1.0 MiB in 1h");
        assert_eq!(read("100B/s").unwrap(), "100 B in 1s");
        for wrong in ["", "0", "-1", "1.5", "5/", "5/0s", "5/x", "4GiB/s", "fast"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
