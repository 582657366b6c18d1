use serde::Deserialize;

use super::Quirks;
use crate::codec::scalar::{Scalar, Target, c, exactly};
use crate::event::msgpack::write;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    String,
    #[serde(alias = "int")]
    Integer,
    Float,
    Bool,
    Hex,
}

impl Type {
    /// Appends `text` as a value of this type, if it is one.
    pub fn write(self, text: &[u8], quirks: Quirks, out: &mut Vec<u8>) -> Option<()> {
        if quirks == Quirks::FluentBit {
            return self.write_start(text, out);
        }
        let target = match self {
            Self::String => return None,
            Self::Integer => Target::Int,
            Self::Float => Target::Float,
            Self::Bool => Target::Bool,
            Self::Hex => Target::Hex,
        };
        exactly(Scalar::Text(text), target)?.write(out)
    }

    /// As C does it: the start of the text counts, and no digits make zero.
    fn write_start(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let integer = |radix| c::leading_integer(text, radix).map_or(0, |(value, _)| value);
        match self {
            Self::String => return None,
            Self::Integer => write::int(out, c::signed(integer(10))),
            Self::Hex => write::uint(out, c::unsigned(integer(16))),
            Self::Float => write::float(out, c::float(text)),
            Self::Bool => write::bool(out, c::leading_bool(text)?),
        }
        Some(())
    }
}
