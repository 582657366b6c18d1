//! Text as a number or a boolean, and those as each other.

pub mod c;
mod number;
pub mod ruby;

use schemars::JsonSchema;
use serde::Deserialize;

use self::Scalar::{Bool, Float, Int, Null, Text};
use self::c::{leading_float, leading_integer};
pub use self::number::Number;
use crate::event::msgpack::{Token, write};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    String,
    Int,
    Uint,
    Hex,
    Float,
    Bool,
}

#[derive(Clone, Copy)]
pub enum Scalar<'t> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(&'t [u8]),
}

impl<'t> Scalar<'t> {
    pub fn of(token: Token<'t>) -> Option<Self> {
        Some(match token {
            Token::Nil => Null,
            Token::Bool(value) => Bool(value),
            Token::Uint(value) => Int(value.into()),
            Token::Int(value) => Int(value.into()),
            Token::F32(value) => Float(value.into()),
            Token::F64(value) => Float(value),
            Token::Str(text) | Token::Bin(text) => Text(text),
            Token::Ext(..) | Token::Array(_) | Token::Map(_) => return None,
        })
    }

    /// `None` for an integer that needs more than 64 bits.
    pub fn write(self, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Null => write::nil(out),
            Bool(value) => write::bool(out, value),
            Int(value @ 0..) => write::uint(out, value.try_into().ok()?),
            Int(value) => write::int(out, value.try_into().ok()?),
            Float(value) => write::float(out, value),
            Text(text) => write::str(out, text),
        }
        Some(())
    }
}

/// Text must be one number or one word, with nothing but spaces around it.
pub fn exactly(value: Scalar<'_>, target: Target) -> Option<Scalar<'_>> {
    Some(match (value, target) {
        (Text(text), Target::Bool) => {
            let is_among = |words: [&str; 4]| {
                words.iter().any(|word| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
            };
            let is_true = is_among(["true", "yes", "on", "1"]);
            (is_true || is_among(["false", "no", "off", "0"])).then_some(Bool(is_true))?
        }
        (Text(text), Target::Hex) => Int(alone(leading_integer(text, 16))?),
        (Text(text), Target::Float) => {
            Float(alone(leading_float(text)).filter(|value| value.is_finite())?)
        }
        (Text(text), _) => match alone(Number::leading(text))? {
            Number::Int(value) => exactly(Int(value), target)?,
            Number::Float(value) => exactly(Float(value), target)?,
        },
        (Bool(value), _) => exactly(Int(value.into()), target)?,
        (Int(value), Target::Bool) => Bool(value != 0),
        (Float(value), Target::Bool) => Bool(value != 0.0),
        (Int(value), Target::Float) => Float(value as f64),
        (Float(_), Target::Float) | (Null, _) => value,
        (Float(value), _) if value.is_finite() => exactly(Int(value as i128), target)?,
        (Float(_), _) | (Int(..0), Target::Uint) => return None,
        (Int(_), _) => value,
    })
}

fn alone<T>(found: Option<(T, &[u8])>) -> Option<T> {
    found.filter(|(_, rest)| rest.trim_ascii().is_empty()).map(|(value, _)| value)
}
