use serde::Deserialize;

use super::Quirks;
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
        let text = str::from_utf8(text).ok()?.trim_ascii();
        match self {
            Self::String => return None,
            Self::Integer => match text.parse() {
                Ok(value) => write::int(out, value),
                Err(_) => write::uint(out, text.parse().ok()?),
            },
            Self::Float => write::float(out, text.parse().ok().filter(|n: &f64| n.is_finite())?),
            Self::Bool => write::bool(out, boolean(|word| text.eq_ignore_ascii_case(word))?),
            Self::Hex => write::uint(out, u64::from_str_radix(without_0x(text), 16).ok()?),
        }
        Some(())
    }

    /// As C does it: the start of the text counts, and no digits make zero.
    fn write_start(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let text = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let number = text.trim_ascii_start();
        let is_negative = number.starts_with('-');
        let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
        let magnitude = |digits: &str, radix: u32| {
            let digits = digits.chars().map_while(|c| c.to_digit(radix));
            digits.fold(0_u64, |sum, digit| {
                sum.saturating_mul(radix.into()).saturating_add(digit.into())
            })
        };
        match self {
            Self::String => return None,
            Self::Integer if is_negative => {
                write::int(out, 0_i64.saturating_sub_unsigned(magnitude(unsigned, 10)));
            }
            Self::Integer => {
                write::int(out, magnitude(unsigned, 10).try_into().unwrap_or(i64::MAX))
            }
            Self::Hex => {
                let value = magnitude(without_0x(unsigned), 16);
                write::uint(out, if is_negative { value.wrapping_neg() } else { value });
            }
            Self::Float => {
                let length = number.len() - after_float(unsigned).len();
                write::float(out, number[..length].parse().unwrap_or(0.0));
            }
            Self::Bool => {
                let comes = |word: &str| {
                    text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
                };
                write::bool(out, boolean(comes)?);
            }
        }
        Some(())
    }
}

fn boolean(is: impl Fn(&str) -> bool) -> Option<bool> {
    if is("true") { Some(true) } else { is("false").then_some(false) }
}

fn without_0x(text: &str) -> &str {
    text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text)
}

fn after_float(text: &str) -> &str {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = text.trim_start_matches(is_digit);
    let rest = rest.strip_prefix('.').unwrap_or(rest).trim_start_matches(is_digit);
    let exponent =
        rest.strip_prefix(['e', 'E']).map(|after| after.strip_prefix(['+', '-']).unwrap_or(after));
    exponent
        .filter(|digits| digits.starts_with(is_digit))
        .map_or(rest, |digits| digits.trim_start_matches(is_digit))
}
