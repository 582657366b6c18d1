use serde::de::IgnoredAny;

use super::Quirks;
use crate::codec::json::to_msgpack;
use crate::event::lossy;

/// Appends the JSON object that is `line`, if it is one.
pub fn object(line: &str, quirks: Quirks, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> bool {
    line.trim_start().starts_with('{')
        && (to_msgpack(line, out).is_ok()
            || quirks != Quirks::None
                && mend(line, quirks, scratch).is_some_and(|rest| match quirks {
                    Quirks::FluentBit => !starts_with_value(rest),
                    _ => rest.trim_ascii().is_empty(),
                })
                && to_msgpack(&lossy(scratch), out).is_ok())
}

/// The object or array that Fluentd would read from `text`, as valid JSON.
pub fn mend_like_fluentd(text: &str) -> Option<Vec<u8>> {
    let mut mended = Vec::new();
    let text = Some(text.trim_start()).filter(|text| text.starts_with(['{', '[']))?;
    mend(text, Quirks::Fluentd, &mut mended)?.trim_ascii().is_empty().then_some(mended)
}

/// Appends the JSON value that is `line`, unless that is null or false.
pub fn other_value(line: &str, out: &mut Vec<u8>) -> bool {
    !matches!(line.trim_ascii(), "null" | "false") && to_msgpack(line, out).is_ok()
}

/// Fluent Bit takes raw control characters in strings, and ignores what follows the object unless
/// that is JSON too. Fluentd takes those characters as well, and a backslash before any other. This
/// copies the object as valid JSON, and gives the rest.
fn mend<'l>(line: &'l str, quirks: Quirks, out: &mut Vec<u8>) -> Option<&'l str> {
    out.clear();
    let (mut depth, mut in_string, mut is_escaped) = (0_usize, false, false);
    for (at, byte) in line.bytes().enumerate() {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {
                let is_needless = quirks == Quirks::Fluentd && !br#""\/bfnrtu"#.contains(&byte);
                out.truncate(out.len() - usize::from(is_needless));
            }
            b'\\' => is_escaped = in_string,
            b'"' => in_string = !in_string,
            ..0x20 if in_string => {
                let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
                out.extend([b'\\', b'u', b'0', b'0', digit(byte >> 4), digit(byte & 15)]);
                continue;
            }
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
        out.push(byte);
        if matches!(byte, b'}' | b']') && depth == 0 {
            return Some(&line[at + 1..]);
        }
    }
    None
}

fn starts_with_value(text: &str) -> bool {
    let mut json = serde_json::Deserializer::from_str(text);
    <IgnoredAny as serde::Deserialize>::deserialize(&mut json).is_ok()
}
