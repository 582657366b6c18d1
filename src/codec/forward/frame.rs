//! The parts of a frame around its entries.

use super::{Encoding, FrameError};
use crate::codec::{Compression, json};
use crate::event::msgpack::{Token, Value, write};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Message,
    /// Forward and PackedForward differ only in the header before the entries.
    Entries {
        header_bytes: usize,
        packed: bool,
    },
}

impl Mode {
    /// Tells the mode from the first byte of the second element.
    pub fn of(marker: u8) -> Self {
        let entries = |header_bytes, packed| Self::Entries { header_bytes, packed };
        match marker {
            0x90..=0x9f => entries(1, false),
            0xdc => entries(3, false),
            0xdd => entries(5, false),
            0xa0..=0xbf => entries(1, true),
            0xc4 | 0xd9 => entries(2, true),
            0xc5 | 0xda => entries(3, true),
            0xc6 | 0xdb => entries(5, true),
            _ => Self::Message,
        }
    }

    pub fn options_element(self) -> usize {
        if self == Self::Message { 3 } else { 2 }
    }
}

/// What Fluent Bit says that a frame carries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Signal {
    #[default]
    Logs,
    Other,
}

#[derive(Debug, Default)]
pub struct Options<'a> {
    /// Present when the sender wants an ack.
    pub chunk: Option<&'a [u8]>,
    pub signal: Signal,
    /// Fluent Bit's place for an entry's metadata in Message mode.
    pub metadata: Option<Value<'a>>,
    compressed: Option<&'a [u8]>,
}

impl<'a> Options<'a> {
    pub fn read(options: Value<'a>) -> Result<Self, FrameError> {
        if !options.is_map() && options.token() != Token::Nil {
            return Err(FrameError::Malformed("its options are not a map"));
        }
        let mut read = Self::default();
        for (key, value) in options.members() {
            match (key.token().bytes(), value.token()) {
                (_, Token::Nil) => {}
                (Some(b"chunk"), id) => {
                    read.chunk = Some(
                        id.bytes().ok_or(FrameError::Malformed("its chunk id is not a string"))?,
                    )
                }
                (Some(b"compressed"), name) => read.compressed = name.bytes(),
                (Some(b"fluent_signal"), Token::Uint(1..)) => read.signal = Signal::Other,
                (Some(b"metadata"), Token::Map(1..)) => read.metadata = Some(value),
                _ => {}
            }
        }
        Ok(read)
    }

    /// Plain entries start with an array, so the first bytes settle this whatever the label says.
    pub fn compression(&self, payload_start: &[u8]) -> Result<Compression, FrameError> {
        match (payload_start, self.compressed) {
            ([0x1f, 0x8b, ..], _) => Ok(Compression::Gzip),
            ([0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..], _) => {
                Ok(Compression::Zstd)
            }
            ([] | [0x90..=0x9f | 0xdc | 0xdd, ..], _) | (_, None | Some(b"text")) => {
                Ok(Compression::None)
            }
            _ => Err(FrameError::Malformed(
                "it is labelled as compressed, but is neither gzip nor zstd",
            )),
        }
    }

    /// Whether the chunk id is Fluentd's, which is random: Base64 of 16 bytes, and a newline that
    /// no other sender adds.
    pub fn chunk_is_random(&self) -> bool {
        self.chunk.is_some_and(|id| id.len() == 25 && id.ends_with(b"==\n"))
    }
}

pub fn write_ack(out: &mut Vec<u8>, encoding: Encoding, chunk: &[u8]) {
    match encoding {
        Encoding::MessagePack => {
            write::map(out, 1);
            write::str(out, "ack");
            write::str(out, chunk);
        }
        Encoding::Json => {
            out.extend_from_slice(b"{\"ack\":");
            json::write_string(out, chunk);
            out.push(b'}');
        }
    }
}
