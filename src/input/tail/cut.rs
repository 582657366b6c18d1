//! Finds how much of a file's next bytes is whole records, and where those begin.

use memchr::{memchr, memrchr};

use crate::event::{Regex, lossy};

pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub struct Rules {
    /// The bytes of a record, without its line ending.
    pub limit: usize,
    pub record_start: Option<Regex>,
}

/// What is known about the bytes after those at hand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sequel {
    Unknown,
    /// They do not go on with the last record, though they may with the last line.
    NewRecord,
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Records,
    PartOfTooLarge,
    /// The zeros that a writer leaves when it keeps its place in a truncated file.
    Hole,
}

impl Rules {
    /// `None` if more bytes are needed, which is never so for many more than the limit.
    pub fn cut(&self, bytes: &[u8], in_long_line: bool, sequel: Sequel) -> Option<(Kind, usize)> {
        if in_long_line {
            bytes.first()?;
            return Some((Kind::PartOfTooLarge, first_line(bytes).len()));
        }
        if *bytes.first()? == 0 {
            return Some((Kind::Hole, bytes.iter().take_while(|byte| **byte == 0).count()));
        }
        let is_large = bytes.len() > self.limit + 1;
        let lines = memrchr(b'\n', bytes).map(|last| &bytes[..=last]);
        let len = match lines {
            None if is_large => return Some((Kind::PartOfTooLarge, bytes.len())),
            _ if sequel == Sequel::Nothing => bytes.len(),
            Some(lines) if self.record_start.is_some() && sequel == Sequel::Unknown => {
                match self.last_start(lines) {
                    Some(0) if !is_large => return None,
                    Some(0) | None => lines.len(),
                    Some(start) => start,
                }
            }
            lines => lines?.len(),
        };
        Some((Kind::Records, len))
    }

    fn last_start(&self, mut lines: &[u8]) -> Option<usize> {
        loop {
            let start = memrchr(b'\n', lines.split_last()?.1).map_or(0, |end| end + 1);
            if self.starts_record(&lines[start..]) {
                return Some(start);
            }
            lines = &lines[..start];
        }
    }

    fn starts_record(&self, line: &[u8]) -> bool {
        self.record_start.as_ref().is_some_and(|start| {
            start.is_match(&lossy(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line))) == Ok(true)
        })
    }

    /// Each with its line ending. A line before the first start stands alone.
    pub fn records<'b>(&self, mut bytes: &'b [u8]) -> impl Iterator<Item = &'b [u8]> {
        let mut is_in_record = self.starts_record(first_line(bytes));
        std::iter::from_fn(move || {
            bytes.first()?;
            let mut len = first_line(bytes).len();
            while self.record_start.is_some() && len < bytes.len() {
                let next = first_line(&bytes[len..]);
                if self.starts_record(next) {
                    is_in_record = true;
                    break;
                }
                if !is_in_record {
                    break;
                }
                len += next.len();
            }
            bytes.split_off(..len)
        })
    }
}

#[inline]
fn first_line(bytes: &[u8]) -> &[u8] {
    memchr(b'\n', bytes).map_or(bytes, |end| &bytes[..=end])
}
