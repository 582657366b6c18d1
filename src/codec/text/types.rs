use super::times::TimeReader;
use super::{Quirks, split};
use crate::codec::scalar::{Scalar, Target, c, exactly, ruby};
use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{Token, Value};
use crate::event::{Time, TimeRules, Zone, lossy};

#[derive(Clone)]
pub enum Type {
    String,
    Integer,
    Float,
    Bool,
    Hex,
    /// The texts between this delimiter.
    Array(String),
    /// Seconds since 1970.
    Time(Box<TimeReader>),
}

impl Type {
    pub fn named(text: &str, quirks: Quirks) -> Result<Self, String> {
        let (name, option) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        Ok(match (name, option) {
            ("string", None) => Self::String,
            ("int" | "integer" | "long", None) => Self::Integer,
            ("float" | "double", None) => Self::Float,
            ("bool" | "boolean", None) => Self::Bool,
            ("hex", None) => Self::Hex,
            ("array", _) => Self::Array(option.unwrap_or(",").to_owned()),
            ("time", _) => Self::Time(Box::new(time_reader(option.unwrap_or("auto"), quirks)?)),
            _ => {
                return Err(format!(
                    "unknown type {text:?}; expected integer, float, bool, hex, string, array or time"
                ));
            }
        })
    }

    /// Appends `value` as a value of this type, if it is one.
    #[inline]
    pub fn write(
        &self,
        value: Value<'_>,
        quirks: Quirks,
        now: Time,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        if quirks == Quirks::Fluentd {
            return self.write_like_ruby(value, now, out);
        }
        let text = value.token().bytes()?;
        let target = match self {
            Self::String => return None,
            Self::Array(delimiter) => return write_array(&lossy(text), delimiter, out),
            Self::Time(time) => return seconds(time.read(value.token(), now)?).write(out),
            _ if quirks == Quirks::FluentBit => return self.write_start(text, out),
            Self::Integer => Target::Int,
            Self::Float => Target::Float,
            Self::Bool => Target::Bool,
            Self::Hex => Target::Hex,
        };
        exactly(Scalar::Text(text), target)?.write(out)
    }

    /// Every value but null and false is converted, by way of its text if it is no number.
    fn write_like_ruby(&self, value: Value<'_>, now: Time, out: &mut Vec<u8>) -> Option<()> {
        let mut printed = String::new();
        let text = match (self, value.token()) {
            (_, Token::Nil | Token::Bool(false)) => return None,
            (Self::Integer, Token::F64(number)) => return Scalar::Int(number as i128).write(out),
            (Self::Integer, Token::Uint(_) | Token::Int(_)) | (Self::Float, Token::F64(_)) => {
                return None;
            }
            (Self::Time(time), token) => {
                return time.read(token, now).map_or(Scalar::Null, seconds).write(out);
            }
            _ => ruby::text_of(value, &mut printed),
        };
        match self {
            Self::Integer => Scalar::Int(ruby::to_i(text)),
            Self::Float => Scalar::Float(ruby::to_f(text)),
            Self::Bool => Scalar::Bool(
                [&b"true"[..], b"yes", b"1"].iter().any(|it| it.eq_ignore_ascii_case(text)),
            ),
            Self::Hex => return self.write_start(text, out),
            Self::Array(delimiter) => return write_array(&lossy(text), delimiter, out),
            Self::String | Self::Time(_) => Scalar::Text(text),
        }
        .write(out)
    }

    /// As C does it: the start of the text counts, and no digits make zero.
    fn write_start(&self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let integer = |radix| c::leading_integer(text, radix).map_or(0, |(value, _)| value);
        match self {
            Self::String | Self::Array(_) | Self::Time(_) => return None,
            Self::Integer => write::int(out, c::signed(integer(10))),
            Self::Hex => write::uint(out, c::unsigned(integer(16))),
            Self::Float => write::float(out, c::float(text)),
            Self::Bool => write::bool(out, c::leading_bool(text)?),
        }
        Some(())
    }
}

fn seconds(time: Time) -> Scalar<'static> {
    Scalar::Int(time.seconds().into())
}

/// From `FORMAT` or `ZONE:FORMAT`.
fn time_reader(option: &str, quirks: Quirks) -> Result<TimeReader, String> {
    let like_fluentd = quirks == Quirks::Fluentd;
    let zone = |name: &str| Zone::try_from(name.to_owned());
    let written =
        option.split_once(':').and_then(|(name, format)| Some((zone(name).ok()?, format)));
    let (zone, format) = match written {
        Some(written) => written,
        None => (zone(if like_fluentd { "local" } else { "UTC" })?, option),
    };
    let format = match format {
        "unixtime" | "float" => "leading_integer",
        other => other,
    };
    TimeReader::new(format, &TimeRules { zone, like_fluentd, ..TimeRules::default() })
}

/// Empty texts at the end are left out.
fn write_array(text: &str, delimiter: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut array = Open::begin(out);
    let mut kept = (0, out.len());
    for piece in split::pieces(text, delimiter, usize::MAX) {
        array.len += 1;
        write::str(out, piece);
        if !piece.is_empty() {
            kept = (array.len, out.len());
        }
    }
    array.len = kept.0;
    out.truncate(kept.1);
    array.end_array(out);
    Some(())
}
