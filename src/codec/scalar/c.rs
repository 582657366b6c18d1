//! Numbers to and from text, by the rules of C, which Fluent Bit's conversions follow.

use std::fmt::Write;

/// Where [`leading_integer`] stops counting.
pub const TOO_LARGE: i128 = 1 << 65;

/// The integer that `text` starts with, after spaces, and what follows it. One that is too large
/// for 64 bits comes out too large, but not exact.
pub fn leading_integer(text: &[u8], radix: u32) -> Option<(i128, &[u8])> {
    let (is_negative, text) = sign(text);
    let text = after_hex_marker(text).filter(|_| radix == 16).unwrap_or(text);
    let digits = text.iter().map_while(|&digit| char::from(digit).to_digit(radix));
    let (count, value) = digits.fold((0, 0_i128), |(count, value), digit| {
        (count + 1, (value * i128::from(radix) + i128::from(digit)).min(TOO_LARGE))
    });
    (count > 0).then(|| (if is_negative { -value } else { value }, &text[count..]))
}

/// The decimal number that `text` starts with, after spaces, and what follows it.
pub fn leading_float(text: &[u8]) -> Option<(f64, &[u8])> {
    let (is_negative, text) = sign(text);
    let after_digits =
        |from: usize| from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut end = after_digits(0);
    if text.get(end) == Some(&b'.') {
        end = after_digits(end + 1);
    }
    if matches!(text.get(end), Some(b'e' | b'E')) {
        let exponent = end + 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-')));
        end = Some(after_digits(exponent)).filter(|&after| after > exponent).unwrap_or(end);
    }
    let value: f64 = str::from_utf8(&text[..end]).ok()?.parse().ok()?;
    Some((if is_negative { -value } else { value }, &text[end..]))
}

/// Like `atof`, which gives zero for text that starts with no number.
pub fn float(text: &[u8]) -> f64 {
    match leading_float(text) {
        Some((0.0, [b'x' | b'X', ..])) => leading_integer(text, 16).map_or(0.0, |it| it.0 as f64),
        found => found.map_or(0.0, |(value, _)| value),
    }
}

/// What `strtoll` makes of an integer.
pub fn signed(value: i128) -> i64 {
    value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// What `strtoull` makes of an integer: a negative one wraps.
pub fn unsigned(value: i128) -> u64 {
    if value.unsigned_abs() <= u64::MAX.into() { value as u64 } else { u64::MAX }
}

/// The `true` or `false` that `text` starts with, in any letter case.
pub fn leading_bool(text: &[u8]) -> Option<bool> {
    let comes =
        |word: &[u8]| text.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    if comes(b"true") { Some(true) } else { comes(b"false").then_some(false) }
}

fn sign(text: &[u8]) -> (bool, &[u8]) {
    match text.trim_ascii_start() {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] | rest => (false, rest),
    }
}

fn after_hex_marker(text: &[u8]) -> Option<&[u8]> {
    matches!(text, [b'0', b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit()).then(|| &text[2..])
}

/// Replaces `out` with what `printf` gives for `%.{digits}g`.
pub fn print_general(value: f64, digits: usize, out: &mut String) {
    out.clear();
    _ = write!(out, "{value:.*e}", digits - 1);
    let Some(marker) = out.find('e') else { return out.make_ascii_lowercase() };
    let exponent: isize = out[marker + 1..].parse().expect("an exponent");
    let is_plain = (-4..digits.cast_signed()).contains(&exponent);
    out.truncate(marker);
    if is_plain {
        out.clear();
        _ = write!(out, "{value:.*}", (digits - 1).saturating_add_signed(-exponent));
    }
    if out.contains('.') {
        out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
    }
    if !is_plain {
        _ = write!(out, "e{exponent:+03}");
    }
}
