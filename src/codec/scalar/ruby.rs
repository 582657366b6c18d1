//! Values to and from text, by the rules of Ruby, which Fluentd's conversions follow.

use std::borrow::Cow;
use std::fmt::Write;

use super::c::{leading_float, leading_integer};
use crate::event::lossy;
use crate::event::msgpack::{Reader, Token, Value};

/// The integer that `text` starts with, or else zero. Past 64 bits it is not exact.
pub fn to_i(text: &[u8]) -> i128 {
    leading_integer(&without_underscores(text), 10).map_or(0, |(value, _)| value)
}

/// The number that `text` starts with, or else zero.
pub fn to_f(text: &[u8]) -> f64 {
    let text = without_underscores(text);
    let bare_point = text.windows(2).position(|it| it[0] == b'.' && !it[1].is_ascii_digit());
    leading_float(&text[..bare_point.unwrap_or(text.len())]).map_or(0.0, |(value, _)| value)
}

/// One may stand between two digits.
fn without_underscores(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'_') {
        return text.into();
    }
    let is_digit = |at: usize| text.get(at).is_some_and(u8::is_ascii_digit);
    let is_filler =
        |at: usize| text[at] == b'_' && is_digit(at.wrapping_sub(1)) && is_digit(at + 1);
    (0..text.len()).filter(|&at| !is_filler(at)).map(|at| text[at]).collect()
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
pub fn inspect(value: Value<'_>, out: &mut String) {
    fn next(reader: &mut Reader<'_>, out: &mut String) {
        match reader.token() {
            Token::Nil | Token::Ext(..) => out.push_str("nil"),
            Token::Str(text) | Token::Bin(text) => quote(&lossy(text), out),
            Token::F32(number) => print_float(number.into(), out),
            Token::F64(number) => print_float(number, out),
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
pub fn quote(text: &str, out: &mut String) {
    out.push('"');
    for (at, c) in text.char_indices() {
        let letter = "\x07\x08\t\n\x0b\x0c\r\x1b".find(c).map(|found| &"abtnvfre"[found..=found]);
        match c {
            _ if letter.is_some() => out.extend(["\\", letter.unwrap_or_default()]),
            '"' | '\\' => out.extend(['\\', c]),
            '#' if text[at + 1..].starts_with(['{', '$', '@']) => out.push_str("\\#"),
            '\x7f' => out.push_str("\\x7F"),
            _ if c.is_control() => _ = write!(out, "\\u{:04X}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push('"');
}

/// Appends a float, which always has a point.
pub fn print_float(value: f64, out: &mut String) {
    let start = out.len();
    if value.is_infinite() {
        out.push_str(if value < 0.0 { "-Infinity" } else { "Infinity" });
    } else if value.is_nan() || value == 0.0 || (1e-4..1e16).contains(&value.abs()) {
        _ = write!(out, "{value:?}");
    } else {
        _ = write!(out, "{value:e}");
        let marker = out.rfind('e').expect("an exponent");
        let exponent: i32 = out[marker + 1..].parse().expect("an exponent");
        out.truncate(marker);
        let point = if out[start..].contains('.') { "" } else { ".0" };
        _ = write!(out, "{point}e{exponent:+03}");
    }
}
