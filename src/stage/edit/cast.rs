//! What one value becomes in another type: by logweir's rules, or by those of either of Fluent
//! Bit's plugins, which agree neither with these nor with each other.

use std::fmt::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::codec::json::Encoder;
use crate::codec::scalar::Scalar::{self, Bool, Float, Int, Null, Text};
use crate::codec::scalar::c::{self, leading_integer, print_general};
use crate::codec::scalar::{Target, exactly};
use crate::event::msgpack::{Token, Value};
use crate::stage::condition::plain_text;

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    #[default]
    Logweir,
    TypeConverter,
    ContentModifier,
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

/// Text counts by its start, and zero is taken for a failure. Integers wrap at 64 bits.
fn like_type_converter<'t>(
    value: Scalar<'t>,
    target: Target,
    scratch: &'t mut String,
) -> Option<Scalar<'t>> {
    let integer = |text, radix| Some(leading_integer(text, radix)?.0).filter(|&value| value != 0);
    let unsigned = |value| Int(c::unsigned(value).into());
    Some(match (value, target) {
        (Text(text), Target::Int) => Int(c::signed(integer(text, 10)?).into()),
        (Text(text), Target::Uint) => unsigned(integer(text, 10)?),
        (Text(text), Target::Hex) => unsigned(integer(text, 16)?),
        (Text(text), Target::Float) => Float(c::float(text)),
        (Text(text), Target::Bool) => Bool(c::leading_bool(text)?),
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
        (Text(text), Target::Float) => Float(Some(c::float(text)).filter(|it| it.is_finite())?),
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
