//! Rational, which keeps the nanoseconds of a time where a Float would round them.

use std::cmp::Ordering;

use super::{Answer, Call, object};
use crate::expression::fault::{Outcome, ZERO_DIVISION, raise, unsupported};
use crate::expression::heap::Heap;
use crate::expression::machine::Machine;
use crate::expression::value::{Val, too_large};

/// In its lowest terms, with a positive denominator.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub above: i128,
    pub below: i128,
}

fn product(a: i128, b: i128) -> Outcome<i128> {
    a.checked_mul(b).map_or_else(too_large, Ok)
}

impl Ratio {
    pub fn new(above: i128, below: i128) -> Outcome<Self> {
        if below == 0 {
            return raise(ZERO_DIVISION, "divided by 0");
        }
        let (above, below) = (product(above, below.signum())?, product(below, below.signum())?);
        let (mut divisor, mut rest) = (below, above.rem_euclid(below));
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Ok(Self { above: above / divisor, below: below / divisor })
    }

    /// `to_r`
    pub fn of(value: Val<'_>) -> Outcome<Self> {
        match value {
            Val::Ratio(ratio) => Ok(*ratio),
            Val::Int(whole) => Self::new(whole, 1),
            Val::Float(float) if float.is_finite() => {
                let is_whole = |bits: &i32| (float * 2_f64.powi(*bits)).fract() == 0.0;
                let Some(bits) = (0..127).find(is_whole) else { return too_large() };
                Self::new(Val::Float(float * 2_f64.powi(bits)).integer()?, 1 << bits)
            }
            Val::Str(_) if let Some(ratio) = Self::decimal(value.text()?.trim_ascii()) => ratio,
            _ => unsupported(format!("this {} as a Rational", value.class().0)),
        }
    }

    fn decimal(text: &str) -> Option<Outcome<Self>> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        whole.parse::<i128>().ok().filter(|_| !fraction.is_empty())?;
        let below = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
        Some(Self::new([whole, fraction].concat().parse().ok()?, below))
    }

    pub fn value<'a>(self, heap: &Heap<'a>) -> Val<'a> {
        Val::Ratio(heap.bump.alloc(self))
    }

    pub fn as_float(self) -> Outcome<f64> {
        // Beyond this, Ruby divides exactly and rounds once.
        if self.above.unsigned_abs().max(self.below.unsigned_abs()) >= 1 << 62 {
            return unsupported("a Float of so long a Rational");
        }
        Ok(self.above as f64 / self.below as f64)
    }

    /// The number of `unit`s in it, rounded down, and whether that dropped anything.
    pub fn times(self, unit: i128) -> Outcome<(i128, bool)> {
        let scaled = product(self.above, unit)?;
        Ok((scaled.div_euclid(self.below), scaled % self.below != 0))
    }

    pub fn operate(self, sign: &str, other: Self) -> Outcome<Self> {
        let (left, right) = (product(self.above, other.below)?, product(self.below, other.above)?);
        let above = match sign {
            "/" => return Self::new(left, right),
            "*" => self.above.checked_mul(other.above),
            "+" => left.checked_add(right),
            _ => left.checked_sub(right),
        };
        Self::new(above.map_or_else(too_large, Ok)?, product(self.below, other.below)?)
    }
}

/// For two values of which one is a Rational.
pub fn order(a: Val<'_>, b: Val<'_>) -> Outcome<Ordering> {
    match (a, b) {
        (Val::Ratio(_) | Val::Int(_), Val::Ratio(_) | Val::Int(_)) => {
            Ok(Ratio::of(a)?.operate("-", Ratio::of(b)?)?.above.cmp(&0))
        }
        _ => unsupported("this comparison with a Rational"),
    }
}

/// The receiver or the argument is a Rational.
pub fn method<'a>(m: &Machine<'a>, this: Val<'a>, call: Call<'a>) -> Answer<'a> {
    Ok(match (call.name, this, call.args) {
        ("+" | "-" | "*" | "/", _, &[other]) => match (this, other) {
            (Val::Ratio(_) | Val::Int(_), Val::Ratio(_) | Val::Int(_)) => {
                Ratio::of(this)?.operate(call.name, Ratio::of(other)?)?.value(m)
            }
            (Val::Ratio(ratio), Val::Float(_)) => {
                super::method(m, Val::Float(ratio.as_float()?), call)?
            }
            (Val::Float(_), Val::Ratio(ratio)) => {
                let args = m.bump.alloc([Val::Float(ratio.as_float()?)]);
                super::method(m, this, Call { args, ..call })?
            }
            _ => return call.missing(this),
        },
        ("to_r", ..) => this,
        ("to_f", Val::Ratio(ratio), _) => Val::Float(ratio.as_float()?),
        ("to_i" | "truncate", _, []) => Val::Int(this.integer()?),
        ("floor", Val::Ratio(ratio), []) => Val::Int(ratio.times(1)?.0),
        ("round", Val::Ratio(ratio), []) => {
            let halves = product(ratio.above, 2)? / ratio.below;
            Val::Int(halves / 2 + halves % 2)
        }
        ("to_s" | "==" | "!=" | "<" | "<=" | ">" | ">=" | "<=>", ..) => {
            object::method(m, this, call)?
        }
        _ => return call.missing(this),
    })
}
