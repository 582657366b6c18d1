//! JSON for the outputs of other binaries.

use std::ops::Range;

use super::DocumentWriter;
use super::layout::Layout;
use crate::codec::json::Encoder;
use crate::event::Batch;
use crate::event::msgpack::Value;

/// Writes records as the `stdout` output does: a line of JSON for each, with `@timestamp`, `tag`
/// and all else that is known about it. Keep one for each sink.
pub struct JsonLines {
    layout: Layout,
    writer: DocumentWriter,
}

impl Default for JsonLines {
    fn default() -> Self {
        Self { layout: Layout::whole_document(), writer: DocumentWriter::default() }
    }
}

impl JsonLines {
    /// Appends the lines of these records to `out`.
    pub fn write(&mut self, batch: &Batch, records: Range<usize>, out: &mut Vec<u8>) {
        self.layout.write(&mut self.writer, batch, records, out);
    }
}

impl Value<'_> {
    /// Appends just this value as JSON, which is always valid UTF-8.
    pub fn write_json(self, out: &mut Vec<u8>) {
        Encoder::default().value(out, self);
    }
}
