//! JSON to and from MessagePack, with no tree in between.

mod decode;
mod encode;
mod record;
mod string;
#[cfg(test)]
mod tests;
mod time;

pub use decode::to_msgpack;
pub use encode::{Encoder, Object, Written};
pub use record::RecordWriter;
pub use string::{write_for_terminal, write_string};
pub use time::TimeWriter;
