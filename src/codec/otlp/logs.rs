//! Reads an `ExportLogsServiceRequest`. Field numbers are those of opentelemetry-proto's
//! `logs.proto`, `common.proto` and `resource.proto`. Unknown fields are skipped.

use std::ops::Range;

use super::DecodeError;
use super::wire::Field::{Bytes, Fixed32, Fixed64, Varint};
use super::wire::Fields;
use crate::event::Time;
use crate::event::msgpack::MAX_DEPTH;
use crate::event::msgpack::write::{self, Open};

type Result<T> = std::result::Result<T, DecodeError>;

/// Attributes sit this far down in a group or in metadata.
const ATTRIBUTE_LEVELS: usize = MAX_DEPTH - 2;

pub trait Visitor {
    /// The records that follow belong to this group.
    fn group(&mut self, group: Group<'_>) -> Result<()>;
    fn record(&mut self, record: LogRecord<'_>) -> Result<()>;
}

pub fn read_request(request: &[u8], visitor: &mut impl Visitor) -> Result<()> {
    each_message(request, 1, |resource_logs| {
        let (resource, resource_schema) = subject_and_schema(resource_logs)?;
        each_message(resource_logs, 2, |scope_logs| {
            let (scope, scope_schema) = subject_and_schema(scope_logs)?;
            // A scope without records costs nothing, however large its resource.
            let mut group = Some(Group { resource, resource_schema, scope, scope_schema });
            each_message(scope_logs, 2, |record| {
                group.take().map_or(Ok(()), |group| visitor.group(group))?;
                visitor.record(LogRecord(record))
            })
        })
    })
}

#[inline]
fn each_message<'a>(
    message: &'a [u8],
    number: u64,
    mut visit: impl FnMut(&'a [u8]) -> Result<()>,
) -> Result<()> {
    let mut fields = Fields(message);
    while let Some(field) = fields.next()? {
        match field {
            (found, Bytes(inner)) if found == number => visit(inner)?,
            (found, _) if found == number => {
                return Err(DecodeError::Protobuf("a field has the wrong wire type"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// `ResourceLogs` and `ScopeLogs` have the same layout.
fn subject_and_schema(message: &[u8]) -> Result<(&[u8], &[u8])> {
    let (mut fields, mut subject, mut schema) = (Fields(message), &[][..], &[][..]);
    while let Some(field) = fields.next()? {
        match field {
            (1, Bytes(bytes)) => subject = bytes,
            (3, Bytes(bytes)) => schema = bytes,
            _ => {}
        }
    }
    Ok((subject, schema))
}

/// A map that leaves out what is unset.
struct Sparse<'o> {
    out: &'o mut Vec<u8>,
    map: Open,
}

impl<'o> Sparse<'o> {
    #[inline]
    fn begin(out: &'o mut Vec<u8>) -> Self {
        Self { map: Open::begin(out), out }
    }

    #[inline]
    fn text(&mut self, key: &str, text: &[u8]) {
        if !text.is_empty() {
            self.map.key(self.out, key);
            write::str(self.out, text);
        }
    }

    #[inline]
    fn id(&mut self, key: &str, id: &[u8]) {
        if id.iter().any(|&byte| byte != 0) {
            self.map.key(self.out, key);
            write::bin(self.out, id);
        }
    }

    #[inline]
    fn number(&mut self, key: &str, number: u64) {
        if number != 0 {
            self.map.key(self.out, key);
            write::uint(self.out, number);
        }
    }

    #[inline]
    fn attributes(&mut self, message: &[u8], number: u64) -> Result<()> {
        let start = self.out.len();
        write::str(self.out, "attributes");
        if write_key_values(self.out, message, number, ATTRIBUTE_LEVELS)? == 0 {
            self.out.truncate(start);
        } else {
            self.map.len += 1;
        }
        Ok(())
    }

    #[inline]
    fn end(self) {
        self.map.end_map(self.out);
    }
}

pub struct Group<'a> {
    resource: &'a [u8],
    resource_schema: &'a [u8],
    scope: &'a [u8],
    scope_schema: &'a [u8],
}

impl Group<'_> {
    /// Writes `{resource: {...}, scope: {...}}`.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        write::map(out, 2);
        write::str(out, "resource");
        let mut resource = Sparse::begin(out);
        resource.attributes(self.resource, 1)?;
        let mut fields = Fields(self.resource);
        while let Some(field) = fields.next()? {
            if let (2, Varint(count)) = field {
                resource.number("dropped_attributes_count", count);
            }
        }
        resource.text("schema_url", self.resource_schema);
        resource.end();

        write::str(out, "scope");
        let mut scope = Sparse::begin(out);
        let mut fields = Fields(self.scope);
        while let Some(field) = fields.next()? {
            match field {
                (1, Bytes(name)) => scope.text("name", name),
                (2, Bytes(version)) => scope.text("version", version),
                (4, Varint(count)) => scope.number("dropped_attributes_count", count),
                _ => {}
            }
        }
        scope.attributes(self.scope, 3)?;
        scope.text("schema_url", self.scope_schema);
        scope.end();
        Ok(())
    }
}

/// A `LogRecord` message.
#[derive(Clone, Copy)]
pub struct LogRecord<'a>(pub &'a [u8]);

pub struct WrittenRecord {
    /// The record's time, or else its observed time.
    pub time: Option<Time>,
    /// Whether either of them came from a fine clock.
    pub has_fine_time: bool,
    pub metadata: Range<usize>,
    pub body: Range<usize>,
}

impl LogRecord<'_> {
    /// Writes the metadata `{otlp: {...}}` and the body. A body that is not a map is put under
    /// `body_key`, and with `wrap_maps` every body does.
    #[inline]
    pub fn write(
        self,
        out: &mut Vec<u8>,
        body_key: &str,
        wrap_maps: bool,
    ) -> Result<WrittenRecord> {
        let start = out.len();
        write::map(out, 1);
        write::str(out, "otlp");
        let mut otlp = Sparse::begin(out);
        let (mut time, mut observed, mut body, mut has_attributes) = (0, 0, &[][..], false);
        let mut fields = Fields(self.0);
        while let Some(field) = fields.next()? {
            match field {
                (1, Fixed64(nanos)) => time = nanos,
                (11, Fixed64(nanos)) => observed = nanos,
                (2, Varint(severity)) => otlp.number("severity_number", severity),
                (3, Bytes(text)) => otlp.text("severity_text", text),
                (5, Bytes(value)) => body = value,
                (6, _) => has_attributes = true,
                (7, Varint(count)) => otlp.number("dropped_attributes_count", count),
                (8, Fixed32(flags)) => otlp.number("trace_flags", flags.into()),
                (9, Bytes(id)) => otlp.id("trace_id", id),
                (10, Bytes(id)) => otlp.id("span_id", id),
                (12, Bytes(name)) => otlp.text("event_name", name),
                _ => {}
            }
        }
        otlp.number("timestamp", time);
        otlp.number("observed_timestamp", observed);
        if has_attributes {
            otlp.attributes(self.0, 6)?;
        }
        otlp.end();

        let middle = out.len();
        match value_kind(body)? {
            Some((6, Bytes(members))) if !wrap_maps => {
                _ = write_key_values(out, members, 1, MAX_DEPTH)?
            }
            None => write::map(out, 0),
            kind => {
                write::map(out, 1);
                write::str(out, body_key);
                write_value(out, kind, MAX_DEPTH - 1)?;
            }
        }
        let mut times =
            [time, observed].into_iter().filter(|&nanos| nanos != 0).map(Time::from_nanos);
        let has_fine_time = times.clone().any(Time::is_finer_than_milliseconds);
        Ok(WrittenRecord {
            time: times.next(),
            has_fine_time,
            metadata: start..middle,
            body: middle..out.len(),
        })
    }
}

type Kind<'a> = Option<(u64, super::wire::Field<'a>)>;

/// The member of an `AnyValue` that is set.
#[inline]
fn value_kind(any_value: &[u8]) -> Result<Kind<'_>> {
    let (mut fields, mut kind) = (Fields(any_value), None);
    while let Some(field) = fields.next()? {
        if field.0 <= 7 {
            kind = Some(field);
        }
    }
    Ok(kind)
}

#[inline]
fn write_value(out: &mut Vec<u8>, kind: Kind<'_>, levels: usize) -> Result<()> {
    match kind {
        None => write::nil(out),
        Some((1, Bytes(text))) => write::str(out, text),
        Some((2, Varint(value))) => write::bool(out, value != 0),
        Some((3, Varint(value))) => write::int(out, value.cast_signed()),
        Some((4, Fixed64(bits))) => write::float(out, f64::from_bits(bits)),
        Some((5, Bytes(items))) => write_items(out, items, levels)?,
        Some((6, Bytes(members))) => _ = write_key_values(out, members, 1, levels)?,
        Some((7, Bytes(bytes))) => write::bin(out, bytes),
        Some(_) => return Err(DecodeError::Protobuf("a value has the wrong wire type")),
    }
    Ok(())
}

fn write_items(out: &mut Vec<u8>, message: &[u8], levels: usize) -> Result<()> {
    let levels = levels.checked_sub(1).ok_or(DecodeError::TooDeep)?;
    let mut array = Open::begin(out);
    each_message(message, 1, |item| {
        array.len += 1;
        write_value(out, value_kind(item)?, levels)
    })?;
    array.end_array(out);
    Ok(())
}

/// Writes the `KeyValue`s in the field `number` as a map, and counts them.
fn write_key_values(
    out: &mut Vec<u8>,
    message: &[u8],
    number: u64,
    levels: usize,
) -> Result<usize> {
    let levels = levels.checked_sub(1).ok_or(DecodeError::TooDeep)?;
    let mut map = Open::begin(out);
    each_message(message, number, |pair| {
        let (mut fields, mut key, mut value) = (Fields(pair), &[][..], &[][..]);
        while let Some(field) = fields.next()? {
            match field {
                (1, Bytes(bytes)) => key = bytes,
                (2, Bytes(bytes)) => value = bytes,
                _ => {}
            }
        }
        map.key(out, key);
        write_value(out, value_kind(value)?, levels)
    })?;
    let count = map.len;
    map.end_map(out);
    Ok(count)
}
