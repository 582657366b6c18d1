//! `==`, `<=>` and `===`.

use std::cmp::Ordering;

use super::fault::{ARGUMENT, Outcome, raise, unsupported};
use super::heap::{BYTES_PER_STEP, Heap};
use super::table::Key;
use super::value::{Bounds, Val};
use crate::codec::scalar::Number;

impl Val<'_> {
    pub fn number(self) -> Option<Number> {
        match self {
            Self::Int(value) => Some(Number::Int(value)),
            Self::Float(value) => Some(Number::Float(value)),
            Self::EventTime(time) => Some(Number::Int(time.seconds().into())),
            _ => None,
        }
    }
}

impl<'a> Heap<'a> {
    pub fn equal(&self, a: Val<'a>, b: Val<'a>) -> Outcome<bool> {
        self.equal_at(a, b, 0)
    }

    fn equal_at(&self, a: Val<'a>, b: Val<'a>, depth: usize) -> Outcome<bool> {
        match (a, b) {
            (Val::Nil, Val::Nil) => Ok(true),
            (Val::Bool(a), Val::Bool(b)) => Ok(a == b),
            (Val::Class(a), Val::Class(b)) => Ok(a == b),
            (Val::Packed(a), Val::Packed(b)) => Ok(a == b),
            (Val::Hash(a), Val::Hash(b)) => {
                if a.len(self)? != b.len(self)? {
                    return Ok(false);
                }
                for &(key, value) in a.pairs(self)? {
                    match b.get(Key::of(key, self)?, self)? {
                        Some(other) if self.equal_at(value, other, self.descend(depth)?)? => {}
                        _ => return Ok(false),
                    }
                }
                Ok(true)
            }
            (Val::Array(a), Val::Array(b)) => {
                let (a, b) = (a.snapshot(self)?, b.snapshot(self)?);
                for (&a, &b) in a.iter().zip(b) {
                    if !self.equal_at(a, b, self.descend(depth)?)? {
                        return Ok(false);
                    }
                }
                Ok(a.len() == b.len())
            }
            (Val::Range(_), Val::Range(_))
            | (Val::Uri(_), Val::Uri(_))
            | (Val::Address(_), Val::Address(_))
            | (Val::Regex(_), Val::Regex(_))
            | (Val::Match(_), Val::Match(_)) => unsupported(format!("`==` on a {}", a.class().0)),
            _ => Ok(self.order_of_scalars(a, b)? == Some(Ordering::Equal)),
        }
    }

    fn order_of_scalars(&self, a: Val<'a>, b: Val<'a>) -> Outcome<Option<Ordering>> {
        Ok(match (a, b) {
            (Val::Str(a), Val::Str(b)) => {
                self.charge(a.get().len().min(b.get().len()) / BYTES_PER_STEP)?;
                Some(a.get().cmp(b.get()))
            }
            (Val::Symbol(a), Val::Symbol(b)) => Some(a.cmp(b)),
            (Val::Time(x), Val::Time(y)) if a.class().1 == b.class().1 => {
                Some(x.get().time.cmp(&y.get().time))
            }
            (Val::Int(a), Val::Int(b)) => Some(a.cmp(&b)),
            (Val::Ratio(_), _) | (_, Val::Ratio(_)) => Some(super::library::order_ratio(a, b)?),
            _ => a.number().zip(b.number()).and_then(|(a, b)| a.compare(b)),
        })
    }

    /// `<=>`
    pub fn order(&self, a: Val<'a>, b: Val<'a>, depth: usize) -> Outcome<Option<Ordering>> {
        if let (Val::Array(a), Val::Array(b)) = (a, b) {
            let (a, b) = (a.snapshot(self)?, b.snapshot(self)?);
            for (&a, &b) in a.iter().zip(b) {
                match self.order(a, b, self.descend(depth)?)? {
                    Some(Ordering::Equal) => {}
                    decided => return Ok(decided),
                }
            }
            return Ok(Some(a.len().cmp(&b.len())));
        }
        match self.order_of_scalars(a, b)? {
            None => Ok(self.equal_at(a, b, depth)?.then_some(Ordering::Equal)),
            known => Ok(known),
        }
    }

    /// Raises if there is no order.
    pub fn compare(&self, a: Val<'a>, b: Val<'a>) -> Outcome<Ordering> {
        let failed = || format!("comparison of {} with {} failed", a.class().0, b.class().0);
        self.order(a, b, 0)?.map_or_else(|| raise(ARGUMENT, failed()), Ok)
    }

    pub fn covers(&self, range: &Bounds<'a>, value: Val<'a>) -> Outcome<bool> {
        let below_end = |order: Ordering| order.is_lt() || order.is_eq() && !range.excludes_end;
        Ok((range.start.is_nil()
            || self.order(range.start, value, 0)?.is_some_and(Ordering::is_le))
            && (range.end.is_nil() || self.order(value, range.end, 0)?.is_some_and(below_end)))
    }
}
