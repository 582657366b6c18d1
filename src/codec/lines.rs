//! Finds where the messages of a byte stream end: at a delimiter, or after the count of bytes that
//! precedes each (RFC 6587).
//!
//! - No byte is searched twice, and the cuts do not depend on how the bytes arrived.
//! - A message over the limit comes in parts of the limit's size, so none is ever held whole.
//! - The start of the message under way may be forgotten, for a caller that keeps it elsewhere.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

/// With more digits it is no count, but the start of a line.
const MAX_COUNT_DIGITS: usize = 9;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Framing {
    Delimiter,
    /// A message that does not start with a count ends at the delimiter.
    OctetCount,
    /// The C library ends its messages with a zero byte.
    NewlineOrNul,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the message is larger than max_record_size; these are the next of its bytes")]
    PartOfTooLarge,
    #[error("the connection ended inside the message")]
    CutShort,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cut {
    /// The message, without its count or delimiter.
    pub text: Range<usize>,
    pub len: usize,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy)]
enum State {
    Start,
    /// No delimiter starts before `searched`.
    Delimited {
        searched: usize,
    },
    Counted {
        header: usize,
        left: usize,
    },
}

/// Places count from the start of the message under way.
pub struct Splitter<'s> {
    framing: Framing,
    delimiter: &'s [u8],
    limit: usize,
    state: State,
    forgotten: usize,
    /// Parts of this message were given already.
    is_rest: bool,
}

impl<'s> Splitter<'s> {
    /// Neither `delimiter` nor `limit` may be empty.
    pub fn new(framing: Framing, delimiter: &'s [u8], limit: usize) -> Self {
        Self { framing, delimiter, limit, state: State::Start, forgotten: 0, is_rest: false }
    }

    /// `bytes` start with what is not forgotten of the message under way.
    #[inline]
    pub fn advance(&mut self, bytes: &[u8]) -> Option<Cut> {
        if matches!(self.state, State::Start) {
            self.state = self.begin(bytes)?;
        }
        let arrived = self.forgotten + bytes.len();
        match self.state {
            State::Start => None,
            State::Counted { header, left } => {
                let (size, left) = (left.min(self.limit), left.saturating_sub(self.limit));
                let rest = (left > 0).then_some(State::Counted { header: 0, left });
                (arrived >= header + size).then(|| self.cut(header..header + size, 0, rest))
            }
            State::Delimited { searched } => {
                let enough = self.limit + self.delimiter.len();
                let window =
                    &bytes[searched - self.forgotten..arrived.min(enough) - self.forgotten];
                let found = match (self.framing, self.delimiter) {
                    (Framing::NewlineOrNul, _) => memchr::memchr2(b'\n', 0, window),
                    (_, &[byte]) => memchr::memchr(byte, window),
                    (_, delimiter) => memchr::memmem::find(window, delimiter),
                };
                match found {
                    Some(at) => Some(self.cut(0..searched + at, self.delimiter.len(), None)),
                    None if arrived >= enough => {
                        Some(self.cut(0..self.limit, 0, Some(State::Delimited { searched: 0 })))
                    }
                    None => {
                        let searched =
                            (arrived + 1).saturating_sub(self.delimiter.len()).max(searched);
                        self.state = State::Delimited { searched };
                        None
                    }
                }
            }
        }
    }

    fn begin(&self, bytes: &[u8]) -> Option<State> {
        let counts = self.framing == Framing::OctetCount && *bytes.first()? != b'0';
        let digits =
            bytes.iter().take(MAX_COUNT_DIGITS).take_while(|byte| counts && byte.is_ascii_digit());
        let (digits, left) = digits.fold((0, 0), |(digits, sum), digit| {
            (digits + 1, sum * 10 + usize::from(digit - b'0'))
        });
        Some(match bytes.get(digits)? {
            b' ' if digits > 0 => State::Counted { header: digits + 1, left },
            _ => State::Delimited { searched: 0 },
        })
    }

    fn cut(&mut self, text: Range<usize>, trailer: usize, rest: Option<State>) -> Cut {
        let flaw = (self.is_rest || rest.is_some()).then_some(Flaw::PartOfTooLarge);
        (self.state, self.forgotten, self.is_rest) =
            (rest.unwrap_or(State::Start), 0, rest.is_some());
        Cut { len: text.end + trailer, text, flaw }
    }

    /// What is at hand of the start of the message under way, after its count.
    pub fn peek<'b>(&self, bytes: &'b [u8]) -> &'b [u8] {
        match self.state {
            State::Counted { header, .. } => bytes.get(header..).unwrap_or_default(),
            State::Start | State::Delimited { .. } => bytes,
        }
    }

    /// After [`Self::advance`] gave nothing for `held` bytes: forgets as many of them as it can, and
    /// tells how many that is.
    pub fn forget(&mut self, held: usize) -> usize {
        let count = match self.state {
            State::Start => 0,
            State::Delimited { searched } => searched - self.forgotten,
            State::Counted { .. } => held,
        };
        self.forgotten += count;
        count
    }

    /// The last `held` bytes of a stream. A last line needs no delimiter if the sender has `closed`.
    pub fn finish(&mut self, held: usize, closed: bool) -> Option<Cut> {
        let len = self.forgotten + held;
        let (start, is_whole) = match self.state {
            State::Counted { header, .. } => (header, false),
            State::Start | State::Delimited { .. } => (0, closed),
        };
        let cut = self.cut(start..len, 0, None);
        (len > 0).then(|| Cut { flaw: cut.flaw.or((!is_whole).then_some(Flaw::CutShort)), ..cut })
    }
}
