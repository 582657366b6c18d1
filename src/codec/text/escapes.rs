//! Ways to undo backslashes. Each appends the plain text.

/// Copies `text`, and leaves what follows each backslash to `escape`, which gives back the rest.
fn replace(
    mut text: &[u8],
    out: &mut Vec<u8>,
    escape: impl for<'t> Fn(u8, &'t [u8], &mut Vec<u8>) -> &'t [u8],
) {
    while let Some(at) = memchr::memchr(b'\\', text).filter(|at| at + 1 < text.len()) {
        out.extend_from_slice(&text[..at]);
        text = escape(text[at + 1], &text[at + 2..], out);
    }
    out.extend_from_slice(text);
}

/// The character that a letter stands for in C. Any other stands for itself.
fn control(letter: u8) -> u8 {
    b"abtnvfr".iter().position(|&known| known == letter).map_or(letter, |at| 7 + at as u8)
}

/// C's letters, such as `\n`.
pub fn simple(text: &[u8], out: &mut Vec<u8>) {
    replace(text, out, |letter, rest, out| {
        out.push(control(letter));
        rest
    });
}

/// Also characters by number: `\101`, `\x41`, `\u0041` and `\U00000041`.
pub fn unicode(text: &[u8], out: &mut Vec<u8>) {
    replace(text, out, |letter, rest, out| {
        let has_digit = rest.first().is_some_and(u8::is_ascii_hexdigit);
        let (code, rest) = match letter {
            b'0'..=b'7' => number((letter - b'0').into(), rest, 8, 2),
            b'x' if has_digit => number(0, rest, 16, 2),
            b'u' if has_digit => utf16(rest),
            b'U' if has_digit => number(0, rest, 16, 8),
            _ => {
                out.push(control(letter));
                return rest;
            }
        };
        let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        rest
    });
}

fn number(start: u32, text: &[u8], radix: u32, most: usize) -> (u32, &[u8]) {
    let digits = text.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
    let (value, count) =
        digits.fold((start, 0), |(value, count), digit| (value * radix + digit, count + 1));
    (value, &text[count..])
}

fn utf16(text: &[u8]) -> (u32, &[u8]) {
    let (high, rest) = number(0, text, 16, 4);
    match (high, rest.strip_prefix(b"\\u").map(|next| number(0, next, 16, 4))) {
        _ if text.len() - rest.len() < 4 => (char::REPLACEMENT_CHARACTER.into(), rest),
        (0xd800..0xdc00, Some((low @ 0xdc00..0xe000, rest))) => {
            (0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00), rest)
        }
        _ => (high, rest),
    }
}

/// A string in MySQL's quotes. Text without quotes stays as it is.
pub fn mysql(text: &[u8], out: &mut Vec<u8>) {
    let ([b'\'', inner @ .., b'\''] | [b'"', inner @ .., b'"']) = text else {
        return out.extend_from_slice(text);
    };
    replace(inner, out, |letter, rest, out| {
        match letter {
            b'n' | b'r' | b't' | b'\\' | b'\'' | b'"' => out.push(control(letter)),
            b'0' => out.push(0),
            b'Z' => out.push(0x1a),
            _ => out.extend([b'\\', letter]),
        }
        rest
    });
}
