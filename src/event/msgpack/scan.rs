//! Finds where values end, in bytes that may be incomplete or wrong.

use super::{Reader, Token, Value};

/// How deeply maps and arrays may nest in a record. It bounds every recursion over a record.
pub const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the data is not MessagePack")]
pub struct Invalid;

/// The start of a value: how many bytes it takes itself, and how many values it contains.
/// `None` means that its length field is cut off.
#[inline(always)]
pub(super) fn head(bytes: &[u8]) -> Result<Option<(usize, u64)>, Invalid> {
    let Some(&marker) = bytes.first() else { return Ok(None) };
    // Short strings are most of a log record.
    if marker & 0xe0 == 0xa0 {
        return Ok(Some((1 + usize::from(marker & 0x1f), 0)));
    }
    let len8 = || bytes.get(1).map(|&len| usize::from(len));
    let len16 = || bytes[1..].first_chunk().map(|&len| usize::from(u16::from_be_bytes(len)));
    let len32 = || bytes[1..].first_chunk().map(|&len| u32::from_be_bytes(len) as usize);
    Ok(match marker {
        0x80..=0x8f => Some((1, u64::from(marker & 0x0f) * 2)),
        0x90..=0x9f => Some((1, u64::from(marker & 0x0f))),
        0xc1 => return Err(Invalid),
        0xc4 | 0xd9 => len8().map(|len| (2 + len, 0)),
        0xc5 | 0xda => len16().map(|len| (3 + len, 0)),
        0xc6 | 0xdb => len32().map(|len| (5 + len, 0)),
        0xc7 => len8().map(|len| (3 + len, 0)),
        0xc8 => len16().map(|len| (4 + len, 0)),
        0xc9 => len32().map(|len| (6 + len, 0)),
        0xcc | 0xd0 => Some((2, 0)),
        0xcd | 0xd1 | 0xd4 => Some((3, 0)),
        0xca | 0xce | 0xd2 => Some((5, 0)),
        0xcb | 0xcf | 0xd3 => Some((9, 0)),
        0xd5 => Some((4, 0)),
        0xd6 => Some((6, 0)),
        0xd7 => Some((10, 0)),
        0xd8 => Some((18, 0)),
        0xdc => len16().map(|len| (3, len as u64)),
        0xdd => len32().map(|len| (5, len as u64)),
        0xde => len16().map(|len| (3, len as u64 * 2)),
        0xdf => len32().map(|len| (5, len as u64 * 2)),
        _ => Some((1, 0)),
    })
}

/// A walk over one value that can pause when the bytes run out, and goes on from there.
#[derive(Debug, Clone, Copy)]
pub struct Scan {
    /// Where the walk goes on. Inside a long string this is past the bytes at hand.
    pub position: usize,
    /// Values still to be passed.
    pub pending: u64,
    containers: usize,
}

/// A map that has been checked.
#[derive(Clone, Copy, Default)]
pub struct Repeat<'b> {
    map: &'b [u8],
    containers: usize,
}

impl Scan {
    pub fn at(position: usize) -> Self {
        Self { position, pending: 1, containers: 0 }
    }

    /// Walks on through `bytes`, and tells whether the value is whole. It then ends at `position`.
    #[inline]
    pub fn advance(&mut self, bytes: &[u8]) -> Result<bool, Invalid> {
        self.walk(bytes, |_| None)
    }

    /// The same for one of a series of entries. The first map inside a record tends to repeat from
    /// the entry before, and then one comparison checks it.
    #[inline]
    pub fn advance_after<'b>(
        &mut self,
        bytes: &'b [u8],
        before: &mut Repeat<'b>,
    ) -> Result<bool, Invalid> {
        let mut maps = 0;
        self.walk(bytes, |rest| {
            maps += usize::from(Value::trusted(rest).is_map());
            // The first is the record itself.
            if maps != 2 {
                return None;
            }
            maps += 1;
            if before.map.is_empty() || !rest.starts_with(before.map) {
                let mut scan = Self::at(0);
                scan.advance(rest).ok().filter(|&is_whole| is_whole)?;
                *before = Repeat { map: &rest[..scan.position], containers: scan.containers };
            }
            Some(*before)
        })
    }

    /// `pass` may vouch for a whole container at the start of the bytes that it gets.
    #[inline(always)]
    fn walk<'b>(
        &mut self,
        bytes: &'b [u8],
        mut pass: impl FnMut(&'b [u8]) -> Option<Repeat<'b>>,
    ) -> Result<bool, Invalid> {
        let Self { mut position, mut pending, mut containers } = *self;
        while pending > 0 {
            let rest = bytes.get(position..).unwrap_or_default();
            let Some((size, children)) = head(rest)? else { break };
            pending -= 1;
            if children == 0 {
                position += size;
            } else if let Some(passed) = pass(rest) {
                position += passed.map.len();
                containers += passed.containers;
            } else {
                position += size;
                pending = pending.saturating_add(children);
                containers += 1;
            }
        }
        *self = Self { position, pending, containers };
        Ok(pending == 0 && position <= bytes.len())
    }

    /// For reading one value and not a byte more: the length that `bytes` must have next, or `None`
    /// once the value is whole. A value over `limit` bytes is invalid.
    pub fn needs(&mut self, bytes: &[u8], limit: usize) -> Result<Option<usize>, Invalid> {
        if self.advance(bytes)? {
            return Ok(None);
        }
        let needed = self.position.saturating_add(self.pending as usize).max(bytes.len() + 1);
        if needed > limit { Err(Invalid) } else { Ok(Some(needed)) }
    }

    /// False for nearly all values, which spares them the exact test of [`nests_within`].
    pub fn may_be_too_deep(&self) -> bool {
        self.containers >= MAX_DEPTH
    }

    /// The number of values that the array starting `bytes` holds, and the size of its header.
    pub fn array_header(bytes: &[u8]) -> Option<(usize, usize)> {
        let is_array = matches!(bytes.first(), Some(0x90..=0x9f | 0xdc | 0xdd));
        let (size, items) = head(bytes).ok().flatten().filter(|_| is_array)?;
        Some((items as usize, size))
    }
}

/// Checks that `bytes` are exactly one value, within the nesting limit.
pub fn check(bytes: &[u8]) -> Result<Value<'_>, Invalid> {
    let mut scan = Scan::at(0);
    let whole = scan.advance(bytes)? && scan.position == bytes.len();
    let value = Value::trusted(bytes);
    if whole && (!scan.may_be_too_deep() || nests_within(value, MAX_DEPTH)) {
        Ok(value)
    } else {
        Err(Invalid)
    }
}

/// Whether maps and arrays in `value` nest at most `levels` deep.
pub fn nests_within(value: Value<'_>, levels: usize) -> bool {
    fn fits(reader: &mut Reader<'_>, levels: usize) -> bool {
        let children = match reader.token() {
            Token::Array(items) => items,
            Token::Map(members) => members * 2,
            _ => return true,
        };
        levels > 0 && (0..children).all(|_| fits(reader, levels - 1))
    }
    fits(&mut value.reader(), levels)
}
