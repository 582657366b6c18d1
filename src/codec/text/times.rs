//! Reads a time from a parsed value.

use crate::codec::scalar::ruby;
use crate::event::msgpack::Token;
use crate::event::{Time, TimeParser, TimeRules};

#[derive(Clone)]
pub enum TimeReader {
    Format {
        parser: TimeParser,
        takes_numbers: bool,
    },
    /// The number that the value starts with, or else zero. As in Fluentd's buffers, the seconds
    /// wrap at 32 bits.
    Leading {
        has_fraction: bool,
    },
}

impl TimeReader {
    pub fn new(format: &str, rules: &TimeRules) -> Result<Self, String> {
        let is_count = format.starts_with("unix");
        Ok(match format {
            "leading_integer" => Self::Leading { has_fraction: false },
            "leading_float" => Self::Leading { has_fraction: true },
            _ => {
                let like_fluentd = rules.like_fluentd && !is_count;
                let parser = TimeParser::new(format, TimeRules { like_fluentd, ..rules.clone() })?;
                Self::Format { parser, takes_numbers: !like_fluentd }
            }
        })
    }

    #[inline]
    pub fn read(&self, value: Token<'_>, now: Time) -> Option<Time> {
        let (mut integer, mut float) = (itoa::Buffer::new(), zmij::Buffer::new());
        let text = match value {
            Token::Str(text) => text,
            _ if matches!(self, Self::Format { takes_numbers: false, .. }) => return None,
            Token::Uint(number) => integer.format(number).as_bytes(),
            Token::Int(number) => integer.format(number).as_bytes(),
            Token::F64(number) => float.format(number).as_bytes(),
            _ => return None,
        };
        match self {
            Self::Format { parser, .. } => parser.parse(text, now),
            Self::Leading { has_fraction } => Some(leading(text, *has_fraction)),
        }
    }
}

/// Fluentd pads what follows the point to nine characters, and only then reads its digits. So
/// `.123Z` is 123 nanoseconds.
fn leading(text: &[u8], has_fraction: bool) -> Time {
    let mut parts = text.split(|&byte| byte == b'.');
    let seconds = ruby::to_i(parts.next().unwrap_or_default()) as u32;
    let fraction = parts.next().filter(|_| has_fraction).unwrap_or_default();
    let (mut padded, length) = ([b'0'; 10], fraction.len().min(10));
    padded[..length].copy_from_slice(&fraction[..length]);
    Time::new(seconds.into(), ruby::to_i(&padded[..length.max(9)]) as u32)
}
