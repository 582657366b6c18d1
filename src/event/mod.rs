//! Records and batches, and the ways to read and rewrite them.

mod batch;
mod draft;
mod id;
pub mod msgpack;
mod path;
mod regex;
mod tag;
mod template;
mod time;
mod time_format;

pub use batch::{Batch, ByTag, Entry, MAX_GROUP_BYTES, Record, Slice, Store};
pub use draft::{Draft, EditError, Member, Piece};
pub use id::RecordId;
pub use path::{FieldPath, FieldReader, PathPart};
pub use regex::{Captures, Regex};
pub use tag::{MAX_TAG_BYTES, Tag, TagError};
pub use template::{Features, Renderer, Template};
pub use time::Time;
pub use time_format::{TimeParser, TimePrinter, TimeRules, Zone, numeric_offset};

/// Senders' bytes as text, with U+FFFD for what is not UTF-8.
#[inline]
pub fn lossy(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    // The standard library's lossy conversion is many times slower on valid text.
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into)
}
