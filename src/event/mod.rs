//! Records and batches, and the ways to read and rewrite them.

mod batch;
mod editor;
mod id;
pub mod msgpack;
mod path;
mod regex;
mod tag;
mod template;
mod time;

pub use batch::{Batch, ByTag, Entry, Record, Slice, Store};
pub use editor::MapEditor;
pub use id::RecordId;
pub use path::{FieldPath, FieldReader};
pub use regex::{Captures, Regex};
pub use tag::{MAX_TAG_BYTES, Tag, TagError};
pub use template::{Features, Renderer, Template};
pub use time::Time;
