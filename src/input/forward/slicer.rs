//! Cuts a payload of any size into slices that fit into memory.
//!
//! The cuts depend on the payload alone, and the first slice holds every entry that starts within
//! `SLICE_BYTES`. Ids rely on both.

use std::io::Read;

use super::Limits;
use crate::codec::forward::{EntryEnd, FrameError};
use crate::event::msgpack::{Repeat, Scan};
use crate::input::SLICE_BYTES;

type Result<T> = std::result::Result<T, FrameError>;

pub enum Piece {
    Entries {
        bytes: Vec<u8>,
        ends: Vec<EntryEnd>,
        is_last: bool,
    },
    /// The next part of an entry that is too large to hold.
    Oversized(Vec<u8>),
}

pub struct Slicer<'a> {
    payload: Box<dyn Read + 'a>,
    limits: Limits,
    bytes: Vec<u8>,
    walk: Walk,
    total: usize,
    in_oversized: bool,
    finished: bool,
}

impl<'a> Slicer<'a> {
    pub fn new(payload: Box<dyn Read + 'a>, limits: Limits) -> Self {
        Self {
            payload,
            limits,
            bytes: Vec::new(),
            walk: Walk::default(),
            total: 0,
            in_oversized: false,
            finished: false,
        }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        while !self.finished {
            self.walk.advance(&self.bytes)?;
            let unread = self.walk.scan.position.saturating_sub(self.bytes.len());
            if self.total + unread > self.limits.frame_bytes {
                return Err(FrameError::UnpacksTooLarge(self.limits.frame_bytes));
            }
            let end = self.walk.end();
            if let Some(first) = self.walk.ends.first().filter(|_| self.in_oversized) {
                self.in_oversized = false;
                return Ok(Some(Piece::Oversized(self.take(first.offset as usize))));
            }
            let too_large = self.bytes.len() - end > self.limits.held_bytes();
            if too_large && end == 0 {
                let (mut scan, count) =
                    (self.walk.scan, self.walk.scan.position.min(self.bytes.len()));
                let part = self.take(count);
                scan.position -= count;
                (self.walk.scan, self.in_oversized) = (scan, true);
                return Ok(Some(Piece::Oversized(part)));
            }
            if !too_large && end < SLICE_BYTES {
                let mut more = self.payload.by_ref().take(SLICE_BYTES as u64 / 4);
                let read = more.read_to_end(&mut self.bytes).map_err(FrameError::Unpacking)?;
                self.total += read;
                if read > 0 {
                    continue;
                }
                self.walk.expect_end(self.bytes.len() + usize::from(self.in_oversized))?;
                self.finished = true;
            }
            let ends = std::mem::take(&mut self.walk.ends);
            return Ok(Some(Piece::Entries {
                bytes: self.take(end),
                ends,
                is_last: self.finished,
            }));
        }
        Ok(None)
    }

    /// Splits off the first `count` bytes. The walk starts over on the rest.
    fn take(&mut self, count: usize) -> Vec<u8> {
        self.walk = Walk::default();
        let rest = self.bytes.split_off(count);
        std::mem::replace(&mut self.bytes, rest)
    }
}

/// Where the entries of a whole payload end.
pub fn entry_ends(payload: &[u8]) -> Result<Vec<EntryEnd>> {
    let mut walk = Walk::default();
    walk.advance(payload)?;
    walk.expect_end(payload.len()).map(|()| walk.ends)
}

/// Finds the ends of packed entries, in bytes that may still grow.
struct Walk {
    scan: Scan,
    ends: Vec<EntryEnd>,
}

impl Default for Walk {
    fn default() -> Self {
        Self { scan: Scan::at(0), ends: Vec::new() }
    }
}

impl Walk {
    fn advance(&mut self, bytes: &[u8]) -> Result<()> {
        let mut repeat = Repeat::default();
        while self.scan.advance_after(bytes, &mut repeat)? {
            self.ends.push(EntryEnd::of(&self.scan));
            self.scan = Scan::at(self.scan.position);
        }
        Ok(())
    }

    fn end(&self) -> usize {
        self.ends.last().map_or(0, |end| end.offset as usize)
    }

    fn expect_end(&self, len: usize) -> Result<()> {
        if self.end() == len {
            Ok(())
        } else {
            Err(FrameError::Malformed("its last entry is cut short"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::msgpack::write;

    const LIMITS: Limits =
        Limits { frame_bytes: 64 << 20, record_bytes: 1000, kept_frame_bytes: usize::MAX };

    /// The bytes of the oversized parts and of the entries, and the size of the largest piece.
    fn slice(payload: &[u8]) -> Result<(Vec<u8>, Vec<u8>, usize)> {
        let mut slicer = Slicer::new(Box::new(payload), LIMITS);
        let (mut oversized, mut entries, mut largest) = (Vec::new(), Vec::new(), 0);
        while let Some(piece) = slicer.next()? {
            let (all, bytes) = match piece {
                Piece::Oversized(bytes) => (&mut oversized, bytes),
                Piece::Entries { bytes, .. } => (&mut entries, bytes),
            };
            largest = largest.max(bytes.len());
            all.extend(bytes);
        }
        Ok((oversized, entries, largest))
    }

    #[test]
    fn an_oversized_entry_comes_in_parts_and_its_neighbours_stay_whole() {
        let small = b"\x92\x01\x81\xa1a\x02".repeat(300_000);
        let (mut one_string, mut many_values) = (b"\x92\x01".to_vec(), b"\x92\x01".to_vec());
        write::str(&mut one_string, vec![b'x'; 13 << 20]);
        write::array(&mut many_values, 3 << 20);
        many_values.extend(b"\xd9\x01x".repeat(3 << 20));
        for huge in [one_string, many_values] {
            let (oversized, entries, largest) =
                slice(&[&small[..], &huge, &small].concat()).unwrap();
            assert!(oversized == huge && entries == small.repeat(2));
            assert!(largest < LIMITS.held_bytes() + SLICE_BYTES);
            assert!(slice(&huge[..huge.len() - 1]).is_err());
        }
    }
}
