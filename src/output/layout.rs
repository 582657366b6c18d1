//! A record as one line, for `stdout`, `file` and the outputs of other binaries.

use std::ops::Range;
use std::sync::Arc;

use super::lines::LineFormat;
use super::{DocumentShape, DocumentWriter, TimeFormat};
use crate::event::Batch;

pub const TAG_KEY: &str = "tag";
pub const METADATA_KEY: &str = "metadata";

/// What a record is written as.
#[derive(Clone)]
pub enum Layout {
    Document(DocumentShape),
    Line(Arc<LineFormat>),
}

impl Layout {
    /// All that is known about a record, as JSON.
    pub fn whole_document() -> Self {
        Self::Document(DocumentShape {
            time_key: DocumentShape::TIME_KEY.to_owned(),
            tag_key: Some(TAG_KEY.to_owned()),
            metadata_key: Some(METADATA_KEY.to_owned()),
            time_format: TimeFormat::default(),
            with_otel: true,
        })
    }

    pub fn write(
        &self,
        writer: &mut DocumentWriter,
        batch: &Batch,
        records: Range<usize>,
        out: &mut Vec<u8>,
    ) {
        match self {
            Self::Document(shape) => {
                let mut documents = writer.documents(shape, out);
                for index in records {
                    documents.write(batch.record(index));
                    documents.put(b"\n");
                }
            }
            Self::Line(format) => {
                let mut lines = format.writer();
                records.for_each(|index| lines.write(batch.record(index), out));
            }
        }
    }
}
