use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::Deserialize;

use super::c::{TOO_LARGE, leading_float, leading_integer};
use super::{Scalar, alone};
use crate::event::msgpack::Token;

/// An integer stays exact, even beside a float.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(
    with = "String",
    title = "number",
    description = "An integer, which stays exact, or a float."
)]
pub enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    /// Text gives the number that it starts with, as in `12.5ms`.
    pub fn of(token: Token<'_>) -> Option<Self> {
        match Scalar::of(token)? {
            Scalar::Int(value) => Some(Self::Int(value)),
            Scalar::Float(value) => Some(Self::Float(value)),
            Scalar::Text(text) => Self::leading(text).map(|(number, _)| number),
            Scalar::Null | Scalar::Bool(_) => None,
        }
    }

    pub(super) fn leading(text: &[u8]) -> Option<(Self, &[u8])> {
        let integer = leading_integer(text, 10).filter(|(value, _)| value.abs() < TOO_LARGE);
        let float = || leading_float(text).map(|(value, rest)| (Self::Float(value), rest));
        match integer {
            Some((value, rest @ [b'.' | b'e' | b'E', ..])) => {
                float().filter(|it| it.1.len() < rest.len()).or(Some((Self::Int(value), rest)))
            }
            Some((value, rest)) => Some((Self::Int(value), rest)),
            None => float(),
        }
    }

    pub fn as_float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// `None` if either is NaN.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        let whole = |number| match number {
            Self::Int(value) => value,
            Self::Float(value) => value as i128,
        };
        // Rounding keeps the order, but can make two integers equal.
        let rounded = self.as_float().partial_cmp(&other.as_float())?;
        Some(rounded.then_with(|| whole(self).cmp(&whole(other))))
    }
}

impl TryFrom<String> for Number {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        alone(Self::leading(text.as_bytes())).ok_or("expected a number")
    }
}
