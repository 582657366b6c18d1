//! Values to and from text, by the rules of Ruby, which Fluentd's conversions follow.

use crate::event::lossy;
use crate::event::msgpack::{Reader, Token, Value};

/// The integer that `text` starts with, or else zero. One past 128 bits is the largest there is.
pub fn to_i(text: &[u8]) -> i128 {
    leading_integer(text, Some(10)).map_or(0, |(value, _)| value.unwrap_or(i128::MAX))
}

/// The number that `text` starts with, or else zero.
pub fn to_f(text: &[u8]) -> f64 {
    leading_float(text).map_or(0.0, |(value, _)| value)
}

pub fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Whether it is negative, and what follows the sign.
fn sign(text: &[u8]) -> (bool, &[u8]) {
    match &text[text.iter().take_while(|byte| is_space(byte)).count()..] {
        [sign @ (b'+' | b'-'), rest @ ..] => (*sign == b'-', rest),
        rest => (false, rest),
    }
}

/// Ruby allows one `_` between digits.
fn digits(text: &[u8], radix: u32) -> usize {
    let is_digit = |at: usize| text.get(at).is_some_and(|&byte| char::from(byte).is_digit(radix));
    (0..text.len())
        .take_while(|&at| is_digit(at) || text[at] == b'_' && at > 0 && is_digit(at + 1))
        .count()
}

/// The integer that `text` starts with, and the rest. Without a radix, a prefix decides. One past
/// 128 bits has no value.
pub fn leading_integer(text: &[u8], radix: Option<u32>) -> Option<(Option<i128>, &[u8])> {
    let (is_negative, text) = sign(text);
    let marked = match text {
        [b'0', marker, rest @ ..] => b"xbod"
            .iter()
            .position(|known| known.eq_ignore_ascii_case(marker))
            .map(|at| ([16, 2, 8, 10][at], rest)),
        _ => None,
    };
    let (radix, text) = match (radix, marked) {
        (_, Some(marked)) if radix.is_none_or(|radix| radix == marked.0) => marked,
        (Some(radix), _) => (radix, text),
        (None, _) => (if text.starts_with(b"0") { 8 } else { 10 }, text),
    };
    let (number, rest) = text.split_at(digits(text, radix));
    let mut values = number.iter().filter_map(|&digit| char::from(digit).to_digit(radix));
    let value = values
        .try_fold(0_i128, |sum, digit| sum.checked_mul(radix.into())?.checked_add(digit.into()));
    (!number.is_empty()).then_some((value.map(|it| if is_negative { -it } else { it }), rest))
}

pub fn leading_float(text: &[u8]) -> Option<(f64, &[u8])> {
    let (is_negative, text) = sign(text);
    let mut end = digits(text, 10);
    let mut extend = |marks: &[&[u8]]| {
        let Some(mark) = marks.iter().find(|mark| text[end..].starts_with(mark)) else { return };
        let count = digits(&text[end + mark.len()..], 10);
        end += if count > 0 { mark.len() + count } else { 0 };
    };
    extend(&[b"."]);
    extend(&[b"e+", b"e-", b"E+", b"E-", b"e", b"E"]);
    let number = str::from_utf8(&text[..end]).ok()?;
    let value: f64 = number.parse().or_else(|_| number.replace('_', "").parse()).ok()?;
    Some((if is_negative { -value } else { value }, &text[end..]))
}

/// What `to_s` gives.
#[inline]
pub fn text_of<'t>(value: Value<'t>, scratch: &'t mut String) -> &'t [u8] {
    match value.token() {
        Token::Str(text) | Token::Bin(text) => text,
        Token::Nil => &[],
        _ => {
            scratch.clear();
            inspect(value, scratch);
            scratch.as_bytes()
        }
    }
}

/// Appends what `inspect` gives, up to Ruby 3.3.
fn inspect(value: Value<'_>, out: &mut String) {
    fn next(reader: &mut Reader<'_>, out: &mut String) {
        match reader.token() {
            Token::Nil | Token::Ext(..) => out.push_str("nil"),
            Token::Str(text) | Token::Bin(text) => {
                let mut literal = Vec::new();
                inspect_text(text, &mut literal);
                out.push_str(&lossy(&literal));
            }
            Token::F32(number) => out.push_str(&float_text(number.into())),
            Token::F64(number) => out.push_str(&float_text(number)),
            header @ (Token::Array(count) | Token::Map(count)) => {
                let is_map = matches!(header, Token::Map(_));
                out.push(if is_map { '{' } else { '[' });
                for position in 0..count {
                    out.push_str(if position == 0 { "" } else { ", " });
                    if is_map {
                        next(reader, out);
                        out.push_str("=>");
                    }
                    next(reader, out);
                }
                out.push(if is_map { '}' } else { ']' });
            }
            other => _ = other.write_text(out),
        }
    }
    next(&mut value.reader(), out);
}

/// Appends a string as a literal.
pub fn inspect_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for chunk in text.utf8_chunks() {
        for (at, c) in chunk.valid().char_indices() {
            match "\"\\\x07\x08\x1b\x0c\n\r\t\x0b".find(c) {
                Some(found) => out.extend([b'\\', b"\"\\abefnrtv"[found]]),
                None if c == '#' && chunk.valid()[at + 1..].starts_with(['{', '$', '@']) => {
                    out.extend(b"\\#");
                }
                None if c.is_control() && c != '\u{85}' || matches!(c, '\u{2028}' | '\u{2029}') => {
                    out.extend(format!("\\u{:04X}", u32::from(c)).bytes());
                }
                None => out.extend(c.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        chunk.invalid().iter().for_each(|byte| out.extend(format!("\\x{byte:02X}").bytes()));
    }
    out.push(b'"');
}

pub fn float_text(value: f64) -> String {
    if !value.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    // Rust changes to an exponent at the same sizes as Ruby, but for whole numbers of 16 digits.
    let is_long = value.abs() >= 1e15 && value.fract() == 0.0;
    let text = if is_long { format!("{value:e}") } else { format!("{value:?}") };
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    let point = if digits.contains('.') { "" } else { ".0" };
    format!("{digits}{point}e{:+03}", exponent.parse::<i32>().expect("a number"))
}
