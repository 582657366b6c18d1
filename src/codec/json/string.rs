//! Bytes to a JSON string.
//!
//! Log lines are often JSON themselves, with a quote in every few bytes. So each block is searched
//! once, and the pieces between its escapes are copied at a constant length and then cut to size.
//! The same pass tells whether the text is ASCII, which spares most strings the test for UTF-8.

use wide::u8x16;

use crate::event::msgpack::Reader;

const BLOCK: usize = 32;
/// A block and what follows it, so that a copy of a block's length may start anywhere in the first.
type Window = [u8; 2 * BLOCK];

/// The escape of each byte up to the backslash, with its length in the last place.
const ESCAPES: [[u8; 8]; 0x5d] = {
    let (mut escapes, mut byte) = ([[0; 8]; 0x5d], 0);
    while byte < escapes.len() {
        let letter = match byte as u8 {
            0x08 => b'b',
            b'\t' => b't',
            b'\n' => b'n',
            0x0c => b'f',
            b'\r' => b'r',
            ..0x20 => b'u',
            itself => itself,
        };
        let (digits, len) = (b"0123456789abcdef", if letter == b'u' { 6 } else { 2 });
        escapes[byte] = [b'\\', letter, b'0', b'0', digits[byte >> 4], digits[byte & 15], 0, len];
        byte += 1;
    }
    escapes
};

/// Appends `text` in quotes. What is not UTF-8 becomes U+FFFD.
#[inline]
pub fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    if is_short_and_plain(text) {
        out.extend_from_slice(text);
    } else {
        write_any(out, text);
    }
    out.push(b'"');
}

/// A short string of a record that needs no escapes.
pub(super) struct Plain<'a> {
    /// It starts with the text.
    block: &'a [u8; BLOCK],
    len: usize,
}

impl<'a> Plain<'a> {
    /// Takes the next value if it is one. What follows it in the record fills the block, so that
    /// nothing here branches on its length.
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let [marker @ 0xa0..=0xbf, rest @ ..] = reader.rest() else { return None };
        let (block, len) = (rest.first_chunk()?, usize::from(marker & 0x1f));
        let special = bits(block, |bytes| needs_escape(bytes) | bytes);
        if (special.trailing_zeros() as usize) < len {
            return None;
        }
        reader.value();
        Some(Self { block, len })
    }

    #[inline(always)]
    pub fn text(&self) -> &'a [u8] {
        &self.block[..self.len]
    }

    #[inline(always)]
    pub fn write_between(&self, before: &[u8], after: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(before);
        put(out, self.block, self.len);
        out.extend_from_slice(after);
    }
}

fn write_any(out: &mut Vec<u8>, text: &[u8]) {
    let start = out.len();
    let is_ascii = escape(out, text);
    if !is_ascii && simdutf8::basic::from_utf8(text).is_err() {
        out.truncate(start);
        escape(out, String::from_utf8_lossy(text).as_bytes());
    }
}

/// Tells whether the text is ASCII.
fn escape(out: &mut Vec<u8>, mut text: &[u8]) -> bool {
    let mut all = u8x16::splat(0);
    let mut is_plain = |window: &Window| {
        let vectors = window.as_chunks().0.iter().copied().map(u8x16::from_array);
        let escapes = vectors.inspect(|&bytes| all |= bytes).map(needs_escape);
        escapes.fold(u8x16::splat(0), |any, more| any | more).to_bitmask() == 0
    };
    while let Some(window) = text.first_chunk() {
        if is_plain(window) {
            out.extend_from_slice(window);
            text = &text[2 * BLOCK..];
        } else {
            escape_block(out, window);
            text = &text[BLOCK..];
        }
    }
    let mut padded = [b' '; 3 * BLOCK];
    padded[..text.len()].copy_from_slice(text);
    let window = |start: usize| padded[start..].first_chunk().expect("a window");
    if is_plain(window(0)) {
        put(out, window(0), text.len());
    } else {
        escape_block(out, window(0));
        escape_block(out, window(BLOCK));
        out.truncate(out.len() - (2 * BLOCK - text.len()));
    }
    all.to_bitmask() == 0
}

#[inline(always)]
fn escape_block(out: &mut Vec<u8>, window: &Window) {
    let (mut escapes, mut from) = (bits(window.first_chunk().expect("a half"), needs_escape), 0);
    while escapes != 0 {
        let at = escapes.trailing_zeros() as usize;
        put(out, &window[from..from + BLOCK], at - from);
        let escape = &ESCAPES[usize::from(window[at])];
        put(out, escape, escape[7].into());
        (from, escapes) = (at + 1, escapes & (escapes - 1));
    }
    put(out, &window[from..from + BLOCK], BLOCK - from);
}

/// The high bit of each byte of what `test` gives.
#[inline(always)]
fn bits(block: &[u8; BLOCK], test: impl Fn(u8x16) -> u8x16) -> u32 {
    let half = |half: usize| test(u8x16::from_array(block.as_chunks().0[half])).to_bitmask();
    half(0) | half(1) << 16
}

#[inline(always)]
fn needs_escape(bytes: u8x16) -> u8x16 {
    let is = |byte| bytes.simd_eq(u8x16::splat(byte));
    bytes.min(u8x16::splat(0x1f)).simd_eq(bytes) | is(b'"') | is(b'\\')
}

/// Appends the first `len` bytes of a piece whose length is a constant.
#[inline(always)]
fn put(out: &mut Vec<u8>, piece: &[u8], len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(piece);
    out.truncate(end);
}

/// Whether `text` needs no escapes, and is so short that setting up the SIMD routines would cost
/// more than they save.
#[inline(always)]
pub(super) fn is_short_and_plain(text: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    // The high bit of a byte is set if it is a control, a quote, a backslash or not ASCII. A borrow
    // can set further ones, but only next to a byte that counts anyway.
    let special = |word: u64| {
        let zero = |word: u64| word.wrapping_sub(ONES) & !word;
        word | word.wrapping_sub(ONES * 0x20)
            | zero(word ^ (ONES * 0x22))
            | zero(word ^ (ONES * 0x5c))
    };
    let found = match (text.last_chunk::<8>(), text.first_chunk::<4>().zip(text.last_chunk::<4>()))
    {
        _ if text.len() > 48 => return false,
        (Some(last), _) => {
            let words = text.as_chunks::<8>().0.iter().chain([last]);
            words.fold(0, |found, word| found | special(u64::from_le_bytes(*word)))
        }
        (None, Some((first, last))) => special(
            u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last)),
        ),
        (None, None) => {
            special(text.iter().fold(ONES * 0x20, |word, &byte| word << 8 | u64::from(byte)))
        }
    };
    found & (ONES * 0x80) == 0
}

/// Writes JSON text with the control characters that JSON allows escaped too: DEL, and U+0080 to
/// U+009F, which can start a terminal's commands.
pub fn write_for_terminal(out: &mut impl std::io::Write, json: &[u8]) -> std::io::Result<()> {
    let mut start = 0;
    for at in memchr::memchr2_iter(0x7f, 0xc2, json) {
        let (code, len) = match json[at..] {
            [0x7f, ..] => (0x7f, 1),
            [_, code @ 0x80..=0x9f, ..] => (code, 2),
            _ => continue,
        };
        out.write_all(&json[start..at])?;
        write!(out, "\\u{code:04x}")?;
        start = at + len;
    }
    out.write_all(&json[start..])
}
