//! MessagePack without a tree of values.
//!
//! Bytes are checked once, by [`Scan`], when they arrive. [`Value`] and [`Reader`] assume checked
//! bytes; on anything else they give wrong answers or panic, but stay memory-safe.

mod read;
mod scan;
pub mod write;

pub use read::{Members, Reader, Token, Value, same_key};
pub use scan::{Invalid, MAX_DEPTH, Repeat, Scan, check, nests_within};
