//! A quick way to an LZ4 block: only the members that a record repeats from the record before it
//! become matches. That catches the `kubernetes` map, and skips the search through the text, which
//! is where a general compressor spends its time.

use crate::event::msgpack::{Token, Value};

/// A shorter match saves too little to be worth a sequence.
const SHORTEST: usize = 24;
/// The block format's rules: how far back a match may lie, and how much of the end is literal.
const FARTHEST: usize = u16::MAX as usize;
const LITERAL_END: usize = 12;

#[derive(Clone, Copy)]
struct Repeat {
    start: usize,
    len: usize,
    distance: u16,
}

#[derive(Default)]
pub struct Repeats {
    found: Vec<Repeat>,
    /// Where each member of the previous body starts in the plain bytes, and its length.
    members: Vec<(usize, usize)>,
}

impl Repeats {
    /// Looks at the body that ends `plain`, and starts at `start`.
    #[inline]
    pub fn note(&mut self, plain: &[u8], start: usize) {
        let mut reader = Value::trusted(&plain[start..]).reader();
        let Token::Map(count) = reader.token() else { return };
        self.members.resize(count, (0, 0));
        for (position, (before, len)) in self.members.iter_mut().enumerate() {
            let at = plain.len() - reader.rest().len();
            if *len >= SHORTEST
                && at - *before <= FARTHEST
                && reader.skip_if_equal(&plain[*before..*before + *len])
            {
                self.found.push(Repeat { start: at, len: *len, distance: (at - *before) as u16 });
            } else if position + 1 == count {
                *len = plain.len() - at;
            } else {
                *len = reader.value().encoded().len() + reader.value().encoded().len();
            }
            *before = at;
        }
    }

    /// Writes `plain` as a block, and starts afresh.
    pub fn compress(&mut self, plain: &[u8]) -> Vec<u8> {
        let saved: usize = self.found.iter().map(|repeat| repeat.len - 8).sum();
        let mut block = Vec::with_capacity(plain.len() - saved + plain.len() / 255 + 32);
        let (mut written, last_match_end) = (0, plain.len().saturating_sub(LITERAL_END));
        for Repeat { start, len, distance } in self.found.drain(..) {
            let len = len.min(last_match_end - start);
            put_literals(&mut block, &plain[written..start], len - 4);
            block.extend_from_slice(&distance.to_le_bytes());
            put_excess(&mut block, len - 4);
            written = start + len;
        }
        put_literals(&mut block, &plain[written..], 0);
        self.members.clear();
        block
    }
}

/// The token, which also holds the start of the match's length, and the literals.
#[inline]
fn put_literals(block: &mut Vec<u8>, literals: &[u8], match_code: usize) {
    block.push((literals.len().min(15) << 4 | match_code.min(15)) as u8);
    put_excess(block, literals.len());
    block.extend_from_slice(literals);
}

/// The part of a length that its four bits in the token cannot hold.
#[inline]
fn put_excess(block: &mut Vec<u8>, len: usize) {
    if let Some(excess) = len.checked_sub(15) {
        block.extend(std::iter::repeat_n(255, excess / 255));
        block.push((excess % 255) as u8);
    }
}
