//! Each record is written once, as a piece. Any selection of pieces makes a body.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::codec::forward::write_time;
use crate::codec::json;
use crate::event::msgpack::{Value, write};
use crate::event::{Batch, Record, RecordId, lossy};
use crate::output::document::Stamp;
use crate::output::lines::{FormatSettings, LineFormat};
use crate::output::{DocumentShape, DocumentWriter};
use crate::settings::Result;

/// How the records of a request make its body.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "HttpBody")]
pub enum Framing {
    #[default]
    JsonLines,
    JsonArray,
    JsonStream,
    Msgpack,
    FluentBit,
}

impl Framing {
    fn is_binary(self) -> bool {
        matches!(self, Self::Msgpack | Self::FluentBit)
    }
}

enum Layout {
    Document(DocumentShape, Option<String>),
    Line(LineFormat),
}

pub struct Body {
    layout: Layout,
    framing: Framing,
    /// Then a piece is what the script gets for a record, in MessagePack.
    is_scripted: bool,
}

/// The records since the last commit.
#[derive(Default)]
pub struct Pieces {
    bytes: Vec<u8>,
    /// Where each ends.
    records: Vec<(usize, RecordId)>,
    documents: DocumentWriter,
}

impl Pieces {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.records[before].0);
        &self.bytes[start..self.records[index].0]
    }

    pub fn id(&self, index: usize) -> RecordId {
        self.records[index].1
    }

    /// Keeps the room for a usual batch, but not that for a huge record.
    pub fn clear(&mut self) {
        self.records.clear();
        self.bytes.clear();
        self.bytes.shrink_to(4 << 20);
    }
}

impl Body {
    pub fn of_documents(
        shape: DocumentShape,
        id_key: Option<String>,
        framing: Framing,
        is_scripted: bool,
    ) -> Self {
        Self { layout: Layout::Document(shape, id_key), framing, is_scripted }
    }

    pub fn of_lines(
        format: FormatSettings,
        framing: Option<Framing>,
        is_scripted: bool,
    ) -> Result<Self> {
        let span = format.span.clone();
        let format = LineFormat::new(format, if is_scripted { "" } else { "\n" })?;
        let framing = match framing {
            None => Framing::JsonStream,
            Some(Framing::JsonArray) if !format.is_binary() => Framing::JsonArray,
            _ => return Err(span.error("the only `body` for a `format` is `json_array`, for text")),
        };
        Ok(Self { layout: Layout::Line(format), framing, is_scripted })
    }

    pub fn content_type(&self) -> &'static str {
        match (&self.layout, self.framing) {
            (_, framing) if self.is_scripted || framing == Framing::JsonArray => "application/json",
            (Layout::Line(format), _) if format.is_binary() => "application/msgpack",
            (Layout::Line(_), _) => "text/plain",
            (_, Framing::JsonLines) => "application/x-ndjson",
            (_, framing) if framing.is_binary() => "application/msgpack",
            _ => "application/json",
        }
    }

    pub fn write(&self, batch: &Batch, records: Range<usize>, pieces: &mut Pieces) {
        let Pieces { bytes: out, records: ends, documents: writer } = pieces;
        let records = records.map(|index| batch.record(index));
        let (mut text, mut packed) = (Vec::new(), Vec::new());
        match &self.layout {
            Layout::Line(format) => {
                let mut lines = format.writer();
                for record in records {
                    if self.is_scripted {
                        text.clear();
                        lines.write(record, &mut text);
                        write_for_script(record, &text, out);
                    } else {
                        lines.write(record, out);
                    }
                    ends.push((out.len(), record.entry.id));
                }
            }
            Layout::Document(shape, id_key) if self.is_scripted || self.framing.is_binary() => {
                for record in records {
                    text.clear();
                    let mut documents =
                        writer.documents(shape, &mut text).with_id(id_key.as_deref());
                    match self.framing {
                        Framing::FluentBit => write_event(record, out),
                        Framing::Msgpack => {
                            documents.write_as(record, Value::EMPTY_MAP, Stamp::Usual);
                            write_msgpack(record, &text, &mut packed, out);
                        }
                        _ => {
                            documents.write(record);
                            write_for_script(record, &text, out);
                        }
                    }
                    ends.push((out.len(), record.entry.id));
                }
            }
            Layout::Document(shape, id_key) => {
                let mut documents = writer.documents(shape, out).with_id(id_key.as_deref());
                for record in records {
                    documents.write(record);
                    ends.push((documents.position(), record.entry.id));
                }
            }
        }
    }

    pub fn assemble(&self, pieces: &Pieces, chosen: &[usize]) -> Vec<u8> {
        let size: usize = chosen.iter().map(|&index| pieces.get(index).len() + 1).sum();
        let mut body = Vec::with_capacity(size + 5);
        let after: &[u8] = match self.framing {
            _ if self.is_scripted || self.framing == Framing::Msgpack => {
                write::array(&mut body, chosen.len());
                b""
            }
            Framing::JsonLines => b"\n",
            Framing::JsonArray => {
                body.push(b'[');
                b","
            }
            _ => b"",
        };
        for &index in chosen {
            body.extend_from_slice(pieces.get(index));
            body.extend_from_slice(after);
        }
        if after == b"," {
            body.pop();
            body.push(b']');
        }
        body
    }
}

/// The record's own bytes, and those members of the JSON map `added` that it lacks.
fn write_msgpack(record: Record<'_>, added: &[u8], packed: &mut Vec<u8>, out: &mut Vec<u8>) {
    packed.clear();
    let added = match json::to_msgpack(&lossy(added), packed) {
        Ok(_) => Value::trusted(packed),
        Err(_) => Value::EMPTY_MAP,
    };
    let body = record.body();
    let is_new = |(key, _): &(Value<'_>, Value<'_>)| {
        key.token().bytes().is_some_and(|key| body.get(key).is_none())
    };
    write::map(out, body.members().len() + added.members().filter(is_new).count());
    for (key, value) in body.members().chain(added.members().filter(is_new)) {
        out.extend_from_slice(key.encoded());
        out.extend_from_slice(value.encoded());
    }
}

/// `[[time, metadata], record]`.
fn write_event(record: Record<'_>, out: &mut Vec<u8>) {
    write::array(out, 2);
    write::array(out, 2);
    write_time(out, record.entry.time);
    out.extend_from_slice(record.metadata().unwrap_or(Value::EMPTY_MAP).encoded());
    out.extend_from_slice(record.body().encoded());
}

fn write_for_script(record: Record<'_>, text: &[u8], out: &mut Vec<u8>) {
    let (time, id) = (record.entry.time, record.entry.id.text());
    write::map(out, 6);
    for (key, value) in [("tag", record.tag().as_bytes()), ("id", &id), ("text", text)] {
        write::str(out, key);
        write::str(out, value);
    }
    for (key, value) in [("sec", time.seconds()), ("nsec", time.nanos().into())] {
        write::str(out, key);
        write::int(out, value);
    }
    write::str(out, "record");
    out.extend_from_slice(record.body().encoded());
}
