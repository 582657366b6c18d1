//! The formats of keys and values: logfmt and LTSV.

use super::{Quirks, escapes};
use crate::codec::scalar::{Scalar, Target, exactly};
use crate::event::msgpack::write::{self, Open};

#[derive(Clone)]
pub struct Logfmt {
    /// Whether a key may stand alone, and is then true.
    pub bare_keys: bool,
    /// Every value is a string as it was written, which is what Fluent Bit makes of a line once
    /// any field has a type.
    pub is_raw: bool,
}

/// Takes the bytes that fit off the start of `text`.
#[inline]
fn take<'t>(text: &mut &'t [u8], fits: impl Fn(u8) -> bool) -> &'t [u8] {
    let (taken, rest) = text.split_at(text.iter().position(|&c| !fits(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn skip(text: &mut &[u8], byte: u8) -> bool {
    text.strip_prefix(&[byte]).map(|rest| *text = rest).is_some()
}

#[inline]
fn in_key(c: u8) -> bool {
    c > b' ' && c != b'=' && c != b'"'
}

/// As Ruby's library reads it. Any line matches, numbers without quotes are numbers, `key=` is true,
/// and the only escape is that of a quote.
pub fn typed_logfmt(line: &str, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> bool {
    let (mut line, mut map) = (line.as_bytes(), Open::begin(out));
    loop {
        take(&mut line, |c| !in_key(c));
        let key = take(&mut line, in_key);
        if key.is_empty() {
            map.end_map(out);
            return true;
        }
        map.key(out, key);
        let has_value = skip(&mut line, b'=');
        if has_value && skip(&mut line, b'"') {
            scratch.clear();
            for &byte in quoted(&mut line) {
                scratch.pop_if(|last| (*last, byte) == (b'\\', b'"'));
                scratch.push(byte);
            }
            write::str(out, &scratch);
            continue;
        }
        let value = take(&mut line, |c| has_value && (in_key(c) || c == b'='));
        let is_whole = value.iter().all(|c| !b".eE".contains(c));
        let number =
            exactly(Scalar::Text(value), if is_whole { Target::Int } else { Target::Float });
        if value.is_empty() {
            write::bool(out, true);
        } else if number.filter(|_| !value.ends_with(b".")).and_then(|it| it.write(out)).is_none() {
            write::str(out, value);
        }
    }
}

impl Logfmt {
    /// Fluent Bit takes any words for a match, ends a value at `=` or `"`, reads `key=` as true,
    /// and stops at the end of the first line.
    pub fn parse(
        &self,
        mut line: &[u8],
        quirks: Quirks,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> bool {
        let is_fluent_bit = quirks == Quirks::FluentBit;
        let (mut map, mut has_pair) = (Open::begin(out), false);
        loop {
            take(&mut line, |c| !in_key(c));
            let key = take(&mut line, in_key);
            if key.is_empty() {
                break;
            }
            map.key(out, key);
            let has_value = skip(&mut line, b'=');
            if !has_value && !self.bare_keys {
                return false;
            }
            has_pair |= has_value;
            if has_value && skip(&mut line, b'"') {
                let value = quoted(&mut line);
                if self.is_raw || !value.contains(&b'\\') {
                    write::str(out, value);
                } else {
                    scratch.clear();
                    escapes::unicode(value, scratch);
                    write::str(out, &scratch);
                }
            } else {
                let value =
                    take(&mut line, |c| has_value && (in_key(c) || !is_fluent_bit && c > b' '));
                if value.is_empty() && !self.is_raw && (is_fluent_bit || !has_value) {
                    write::bool(out, true);
                } else {
                    write::str(out, value);
                }
            }
            if is_fluent_bit && matches!(line, [b'\r' | b'\n', ..]) {
                break;
            }
        }
        let matched = has_pair || is_fluent_bit && map.len > 0;
        map.end_map(out);
        matched
    }
}

/// What comes before the closing quote, or all that is left of a line that was cut.
fn quoted<'t>(text: &mut &'t [u8]) -> &'t [u8] {
    let mut end = 0;
    while let Some(found) = text.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        end += found;
        if text[end] == b'"' {
            let value = &text[..end];
            *text = &text[end + 1..];
            return value;
        }
        end += 2;
    }
    std::mem::take(text)
}

/// Fluent Bit is content with the fields before the first fault.
pub fn ltsv(mut line: &[u8], quirks: Quirks, out: &mut Vec<u8>) -> bool {
    let is_fluent_bit = quirks == Quirks::FluentBit;
    let mut map = Open::begin(out);
    let is_whole = loop {
        if matches!(line, b"" | b"\n" | b"\r\n") {
            break true;
        }
        let label = take(&mut line, |c| c.is_ascii_alphanumeric() || b"_.-".contains(&c));
        if !skip(&mut line, b':') || label.is_empty() && !is_fluent_bit {
            break false;
        }
        let value = take(&mut line, |c| !matches!(c, 0 | b'\t' | b'\n' | b'\r' | 0x0e));
        if !label.is_empty() {
            map.key(out, label);
            write::str(out, value);
        }
        skip(&mut line, b'\t');
    };
    let matched = map.len > 0 && (is_whole || is_fluent_bit);
    map.end_map(out);
    matched
}
