//! Wire formats. Everything here works on bytes that it is given, and opens nothing.

mod compression;
pub mod fluentd_chunk;
pub mod form;
pub mod forward;
pub mod json;
pub mod lines;
pub mod otlp;
pub mod scalar;
pub mod text;

pub use compression::Compression;
