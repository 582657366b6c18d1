//! The Forward protocol: finding frames in a stream, reading their entries, and the handshake.

mod entry;
mod frame;
mod framer;
pub mod handshake;

pub use entry::{
    Content, EntryFault, event_time, read_entry, read_message, write_event_time, write_time,
};
pub use frame::{Mode, Options, Signal, write_ack};
pub use framer::{Encoding, EntryEnd, Framer, Layout};

use crate::event::TagError;
use crate::event::msgpack::Invalid;

/// Why a frame cannot be read. No variant holds any of the frame's content.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the data is not MessagePack")]
    NotMessagePack,
    #[error("the data is not the Forward protocol: a frame starts with byte {0:#04x}, not with an array{hint}", hint = hint(*.0))]
    NotAnArray(u8),
    #[error("the frame is malformed: {0}")]
    Malformed(&'static str),
    #[error("the frame is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("the frame is over the limit of {0} bytes (max_frame_size, and 16 MiB for JSON)")]
    TooLarge(usize),
    #[error("the frame unpacks to more than max_frame_size ({0} bytes)")]
    UnpacksTooLarge(usize),
    #[error("the frame cannot be unpacked: {0}")]
    Unpacking(std::io::Error),
    #[error(transparent)]
    Tag(#[from] TagError),
}

impl FrameError {
    /// A word for the metric.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::TooLarge(_) | Self::UnpacksTooLarge(_) | Self::Tag(_) => "too_large",
            _ => "undecodable",
        }
    }
}

impl From<Invalid> for FrameError {
    fn from(_: Invalid) -> Self {
        Self::NotMessagePack
    }
}

fn hint(first_byte: u8) -> &'static str {
    match first_byte {
        0x16 => " (it looks like TLS, which this input does not have on)",
        b'G' | b'P' => " (it looks like HTTP)",
        _ => "",
    }
}
