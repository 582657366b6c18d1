//! What one value becomes in another type: by logweir's rules, or by those of either of Fluent
//! Bit's plugins, which agree neither with these nor with each other.

use std::fmt::Write;

use serde::Deserialize;

use super::numbers::{leading_float, leading_integer, print_general};
use crate::codec::json::Encoder;
use crate::event::msgpack::{Token, Value, write};
use crate::stage::condition::plain_text;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    String,
    Int,
    Uint,
    Hex,
    Float,
    Bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    #[default]
    Logweir,
    TypeConverter,
    ContentModifier,
}

#[derive(Clone, Copy)]
enum Scalar<'t> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(&'t [u8]),
}

use Scalar::{Bool, Float, Int, Null, Text};

impl<'t> Scalar<'t> {
    fn of(token: Token<'t>) -> Option<Self> {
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
    fn write(self, out: &mut Vec<u8>) -> Option<()> {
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

pub struct Caster {
    manner: Manner,
    text: String,
    json: Option<(Encoder, Vec<u8>)>,
}

impl Caster {
    pub fn new(manner: Manner) -> Self {
        Self { manner, text: String::new(), json: None }
    }

    /// Appends nothing if the value has no form in that type.
    pub fn cast(&mut self, value: Value<'_>, target: Target, out: &mut Vec<u8>) -> Option<()> {
        let (token, text) = (value.token(), &mut self.text);
        text.clear();
        let cast = match (self.manner, target, Scalar::of(token)) {
            (Manner::Logweir, _, Some(Null)) => Null,
            (Manner::Logweir, Target::String, Some(_)) => Text(plain_text(token, text)?),
            (Manner::Logweir, Target::String, None) => {
                let (encoder, json) = self.json.get_or_insert_default();
                json.clear();
                encoder.value(json, value);
                Text(json)
            }
            (Manner::Logweir, _, scalar) => exactly(scalar?, target)?,
            (Manner::TypeConverter, _, scalar) => like_type_converter(scalar?, target, text)?,
            (Manner::ContentModifier, Target::String, _) => {
                Text(content_modifier_text(token, text)?)
            }
            (Manner::ContentModifier, _, scalar) => like_content_modifier(scalar?, target)?,
        };
        cast.write(out)
    }
}

/// Text must be one number or one word, with nothing but spaces around it.
fn exactly(value: Scalar<'_>, target: Target) -> Option<Scalar<'_>> {
    fn alone<T>(found: Option<(T, &[u8])>) -> Option<T> {
        found.filter(|(_, rest)| rest.trim_ascii().is_empty()).map(|(value, _)| value)
    }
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
        (Text(text), _) => {
            let integer = alone(leading_integer(text, 10)).map(Int);
            exactly(integer.or_else(|| alone(leading_float(text)).map(Float))?, target)?
        }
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

/// Text counts by its start, and zero is taken for a failure. Integers wrap at 64 bits.
fn like_type_converter<'t>(
    value: Scalar<'t>,
    target: Target,
    scratch: &'t mut String,
) -> Option<Scalar<'t>> {
    let integer = |text, radix| Some(leading_integer(text, radix)?.0).filter(|&value| value != 0);
    let unsigned = |value: i128| {
        let fits = value.unsigned_abs() <= u64::MAX.into();
        Int(if fits { value as u64 } else { u64::MAX }.into())
    };
    let starts_with = |text: &[u8], word: &[u8]| {
        text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    Some(match (value, target) {
        (Text(text), Target::Int) => {
            Int(integer(text, 10)?.clamp(i64::MIN.into(), i64::MAX.into()))
        }
        (Text(text), Target::Uint) => unsigned(integer(text, 10)?),
        (Text(text), Target::Hex) => unsigned(integer(text, 16)?),
        (Text(text), Target::Float) => Float(c_float(text)),
        (Text(text), Target::Bool) if starts_with(text, b"true") => Bool(true),
        (Text(text), Target::Bool) if starts_with(text, b"false") => Bool(false),
        (Int(value), Target::Int) => Int((value as i64).into()),
        (Int(value), Target::Uint) => unsigned(value),
        (Int(value), Target::Float) => Float(value as f64),
        (Float(value), Target::Int) => Int((value as i64).into()),
        (Float(value), Target::Uint) => unsigned(value as i128),
        (Int(_) | Float(_), Target::String) => {
            match value {
                Int(value) => _ = write!(scratch, "{value}"),
                Float(value) if value == value as i64 as f64 => _ = write!(scratch, "{value:.1}"),
                Float(value) => print_general(value, 16, scratch),
                _ => {}
            }
            Text(scratch.as_bytes())
        }
        _ => return None,
    })
}

/// An integer in text must be all of it and fit 32 bits. Floats are rounded.
fn like_content_modifier(value: Scalar<'_>, target: Target) -> Option<Scalar<'_>> {
    Some(match (value, target) {
        (Text(text), Target::Bool) => Bool(text.eq_ignore_ascii_case(b"true")),
        (Text(text), Target::Float) => Float(Some(c_float(text)).filter(|it| it.is_finite())?),
        (Text([]) | Null, _) => exactly(Int(0), target)?,
        (Text(text), Target::Int) => {
            let (value, rest) = leading_integer(text, 10)?;
            let fits = (i32::MIN.into()..=u32::MAX.into()).contains(&value);
            (fits && rest.is_empty()).then_some(Int(value))?
        }
        (Float(value), Target::Int) => exactly(Float(value.round()), target)?,
        _ => exactly(value, target)?,
    })
}

pub fn content_modifier_text<'t>(token: Token<'t>, scratch: &'t mut String) -> Option<&'t [u8]> {
    match Scalar::of(token)? {
        Null => Some(b"null"),
        Float(value) => {
            print_general(value, 17, scratch);
            Some(scratch.as_bytes())
        }
        _ => plain_text(token, scratch),
    }
}

/// Like `atof`, which gives zero for text that starts with no number.
fn c_float(text: &[u8]) -> f64 {
    match leading_float(text) {
        Some((0.0, [b'x' | b'X', ..])) => leading_integer(text, 16).map_or(0.0, |it| it.0 as f64),
        found => found.map_or(0.0, |(value, _)| value),
    }
}
