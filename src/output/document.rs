//! A record as a JSON document: its fields, then its time and tag, then what OTLP says about it.
//! docs/outputs.md describes the shape. A field of the record is overwritten only on request.

use std::ops::RangeInclusive;

use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::json::{self, Encoder, Object, TimeWriter, Written};
use crate::event::msgpack::{Token, Value};
use crate::event::{Record, Tag, Time, TimePrinter};

/// The seconds that OpenSearch's nanosecond dates can hold: 1970 to 2262.
const STORABLE_SECONDS: RangeInclusive<i64> = 0..=9_223_372_035;

/// The names of the fields that are added.
#[derive(Debug, Clone)]
pub struct DocumentShape {
    pub time_key: String,
    pub tag_key: Option<String>,
    /// For metadata other than OTLP's, which is otherwise left out.
    pub metadata_key: Option<String>,
    pub time_format: TimeFormat,
    pub with_otel: bool,
}

/// How a [document's](outputs.md#documents) time is written: a format such as `%FT%T.%LZ`, or
/// `unix`, `unix_millis`, `unix_float` or `none`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "time format")]
pub enum TimeFormat {
    #[default]
    Rfc3339,
    Pattern(TimePrinter),
    Unix,
    UnixMillis,
    UnixFloat,
    None,
}

impl TryFrom<String> for TimeFormat {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(match text.as_str() {
            "%Y-%m-%dT%H:%M:%S.%NZ" => Self::Rfc3339,
            "unix" => Self::Unix,
            "unix_millis" => Self::UnixMillis,
            "unix_float" => Self::UnixFloat,
            "none" => Self::None,
            _ if text.contains('%') => Self::Pattern(TimePrinter::new(&text, jiff::tz::TimeZone::UTC)?),
            _ => return Err("expected a format such as %Y-%m-%dT%H:%M:%S.%LZ, or unix, unix_millis, unix_float or none".to_owned()),
        })
    }
}

impl DocumentShape {
    pub const TIME_KEY: &str = "@timestamp";
}

/// The time that a document gets.
#[derive(Clone, Copy)]
pub enum Stamp<'v> {
    /// The record's.
    Usual,
    Omitted,
    Copied(Value<'v>),
    /// `offset` is in seconds east of UTC, and takes the place of the format's zone.
    At {
        time: Time,
        offset: Option<i32>,
        overwrites: bool,
    },
}

/// Scratch space that is worth keeping between batches.
#[derive(Default)]
pub struct DocumentWriter {
    encoder: Encoder,
    times: TimeWriter,
    /// The shape's, once it was needed, and what it printed last. The second is for times that have
    /// an offset of their own.
    printers: [Option<(TimePrinter, String)>; 2],
}

/// Writes neighbouring records into one buffer. They tend to repeat members byte for byte, such
/// as their `kubernetes` map, and then the JSON is copied from the record before.
pub struct Documents<'w, 'a> {
    writer: &'w mut DocumentWriter,
    shape: &'w DocumentShape,
    out: &'w mut Vec<u8>,
    members: Vec<(&'a [u8], Written)>,
    group: Option<(Value<'a>, Vec<Written>)>,
    /// Up to the colon.
    time_key: Option<Written>,
    tag: Option<(&'a Tag, Written)>,
    tag_overwrites: bool,
    id_key: Option<&'w str>,
}

impl DocumentWriter {
    pub fn documents<'w, 'a>(
        &'w mut self,
        shape: &'w DocumentShape,
        out: &'w mut Vec<u8>,
    ) -> Documents<'w, 'a> {
        Documents {
            writer: self,
            shape,
            out,
            members: Vec::new(),
            group: None,
            time_key: None,
            tag: None,
            tag_overwrites: false,
            id_key: None,
        }
    }
}

impl<'w, 'a> Documents<'w, 'a> {
    /// The length of the buffer.
    #[inline]
    pub fn position(&self) -> usize {
        self.out.len()
    }

    /// Adds the record's id under this key, unless the record has it.
    #[must_use]
    pub fn with_id(self, id_key: Option<&'w str>) -> Self {
        Self { id_key, ..self }
    }

    /// Adds text between documents.
    #[inline]
    pub fn put(&mut self, text: &[u8]) {
        self.out.extend_from_slice(text);
    }

    #[must_use]
    pub fn overwriting_tag(self, tag_overwrites: bool) -> Self {
        Self { tag_overwrites, ..self }
    }

    #[inline]
    pub fn write(&mut self, record: Record<'a>) {
        self.write_as(record, record.body(), Stamp::Usual);
    }

    /// Writes the record with another body and time.
    #[inline]
    pub fn write_as(&mut self, record: Record<'a>, body: Value<'a>, stamp: Stamp<'_>) {
        let document = self.writer.encoder.begin();
        self.write_body(body);
        self.write_time(&document, record, stamp);
        if let Some(key) = &self.shape.tag_key {
            self.write_tag(&document, key, record.tag());
        }
        if let Some(key) = self.id_key
            && self.writer.encoder.key_if_absent(self.out, &document, key.as_bytes())
        {
            json::write_string(self.out, &record.entry.id.text());
        }
        if record.metadata().is_some() || record.group().is_some() {
            self.write_surroundings(&document, record);
        }
        self.end(document);
    }

    #[inline]
    fn end(&mut self, object: Object) {
        if !self.writer.encoder.end(self.out, object) {
            self.members.clear();
            (self.group, self.time_key, self.tag) = (None, None, None);
        }
    }

    #[inline]
    fn write_body(&mut self, body: Value<'a>) {
        let (encoder, mut reader) = (&mut self.writer.encoder, body.reader());
        let Token::Map(count) = reader.token() else { return };
        for position in 0..count {
            let start = reader;
            match self.members.get(position) {
                Some(&(member, written)) if reader.skip_if_equal(member) => {
                    encoder.repeat(self.out, written)
                }
                _ => {
                    encoder.next_key(self.out, &mut reader);
                    encoder.next_value(self.out, &mut reader);
                    let member = (reader.since(start), encoder.written(self.out));
                    match self.members.get_mut(position) {
                        Some(known) => *known = member,
                        None => self.members.push(member),
                    }
                }
            }
        }
    }

    #[inline]
    fn write_tag(&mut self, document: &Object, key: &str, tag: &'a Tag) {
        let encoder = &mut self.writer.encoder;
        match self.tag {
            Some((known, written)) if std::ptr::eq(known, tag) => encoder.repeat(self.out, written),
            _ => {
                encoder.key(self.out, key.as_bytes());
                json::write_string(self.out, tag.as_bytes());
            }
        }
        self.tag = self.kept(document, self.tag_overwrites).map(|written| (tag, written));
    }

    /// Tells whether the time is to follow.
    #[inline]
    fn write_time_key(&mut self, document: &Object, overwrites: bool) -> bool {
        match self.time_key {
            Some(written) => self.writer.encoder.repeat(self.out, written),
            None => self.writer.encoder.key(self.out, self.shape.time_key.as_bytes()),
        }
        self.time_key = self.kept(document, overwrites);
        self.time_key.is_some()
    }

    /// The member that was just added, unless the record has its key and keeps it.
    #[inline]
    fn kept(&mut self, document: &Object, overwrites: bool) -> Option<Written> {
        // Of a repeated key, the last stays.
        let encoder = &mut self.writer.encoder;
        (overwrites || encoder.keep_if_new(self.out, document)).then(|| encoder.written(self.out))
    }

    #[inline]
    fn write_time(&mut self, document: &Object, record: Record<'a>, stamp: Stamp<'_>) {
        let (time, offset, overwrites) = match stamp {
            Stamp::At { time, offset, overwrites } => (time, offset, overwrites),
            Stamp::Usual | Stamp::Copied(_) => (record.entry.time, None, false),
            Stamp::Omitted => return,
        };
        if matches!(self.shape.time_format, TimeFormat::None)
            || !self.write_time_key(document, overwrites)
        {
            return;
        }
        if let Stamp::Copied(value) = stamp {
            return self.writer.encoder.value(self.out, value);
        }
        if STORABLE_SECONDS.contains(&time.seconds()) {
            return self.write_formatted(time, offset);
        }
        self.write_formatted(record.received(), None);
        self.free_key(document, "logweir_original_time");
        let nanos = time.as_signed_nanos();
        let (sign, size) = (if nanos < 0 { "-" } else { "" }, nanos.abs());
        let text = format!("{sign}{}.{:09}", size / 1_000_000_000, size % 1_000_000_000);
        json::write_string(self.out, text.as_bytes());
    }

    #[inline]
    fn write_formatted(&mut self, time: Time, offset: Option<i32>) {
        let (out, mut digits) = (&mut *self.out, itoa::Buffer::new());
        match &self.shape.time_format {
            TimeFormat::Rfc3339 | TimeFormat::None => self.writer.times.write(out, time),
            TimeFormat::Unix => out.extend_from_slice(digits.format(time.seconds()).as_bytes()),
            TimeFormat::UnixMillis => {
                out.extend_from_slice(digits.format(time.as_nanos() / 1_000_000).as_bytes())
            }
            TimeFormat::UnixFloat => {
                out.extend_from_slice(zmij::Buffer::new().format_finite(time.as_float()).as_bytes())
            }
            TimeFormat::Pattern(printer) => {
                let offset = offset.and_then(|seconds| Offset::from_seconds(seconds).ok());
                let (printer, text) = self.writer.printers[usize::from(offset.is_some())]
                    .get_or_insert_with(|| (printer.clone(), String::new()));
                offset.into_iter().for_each(|offset| printer.set_zone(&offset.to_time_zone()));
                text.clear();
                printer.print(time, text);
                json::write_string(out, text.as_bytes());
            }
        }
    }

    /// Starts a member called `key`, with underscores added while the record has such a field.
    fn free_key(&mut self, document: &Object, key: &str) {
        let mut key = std::borrow::Cow::from(key);
        while !self.writer.encoder.key_if_absent(self.out, document, key.as_bytes()) {
            key.to_mut().push('_');
        }
    }

    fn write_surroundings(&mut self, document: &Object, record: Record<'a>) {
        let metadata = record.metadata().unwrap_or(Value::EMPTY_MAP);
        let is_otlp = |(key, value): &(Value<'_>, Value<'_>)| {
            key.token().bytes() == Some(b"otlp") && value.is_map()
        };
        let otlp = metadata.members().filter(is_otlp).last().map(|(_, otlp)| otlp);
        if self.shape.with_otel && (otlp.is_some() || record.group().is_some()) {
            self.free_key(document, "otel");
            let otel = self.writer.encoder.begin();
            otlp.into_iter()
                .flat_map(Value::members)
                .for_each(|(key, value)| self.write_otlp_member(key, value));
            record.group().into_iter().for_each(|group| self.write_group(group));
            self.end(otel);
        }
        if let Some(key) = &self.shape.metadata_key
            && metadata.members().any(|member| !is_otlp(&member))
        {
            self.free_key(document, key);
            let others = self.writer.encoder.begin();
            for (key, value) in metadata.members().filter(|member| !is_otlp(member)) {
                self.write_member(key, value);
            }
            self.end(others);
        }
    }

    #[inline]
    fn write_member(&mut self, key: Value<'_>, value: Value<'_>) {
        self.writer.encoder.next_key(self.out, &mut key.reader());
        self.writer.encoder.value(self.out, value);
    }

    #[inline]
    fn write_otlp_member(&mut self, key: Value<'_>, value: Value<'_>) {
        let name = key.token().bytes().unwrap_or_default();
        match (name, value.token()) {
            // It is the document's own time.
            (b"timestamp", _) => {}
            (b"observed_timestamp", Token::Uint(nanos)) => {
                self.writer.encoder.key(self.out, name);
                self.writer.times.write(self.out, Time::from_nanos(nanos));
            }
            // A script that moves an id makes a string of its bytes. Their count tells them from hex.
            (b"trace_id" | b"span_id", Token::Bin(id)) => self.write_id(name, id),
            (b"trace_id", Token::Str(id)) if id.len() == 16 => self.write_id(name, id),
            (b"span_id", Token::Str(id)) if id.len() == 8 => self.write_id(name, id),
            _ => self.write_member(key, value),
        }
    }

    fn write_id(&mut self, name: &[u8], id: &[u8]) {
        self.writer.encoder.key(self.out, name);
        let start = self.out.len() + 1;
        self.out.resize(start + id.len() * 2 + 1, b'"');
        hex::encode_to_slice(id, &mut self.out[start..start + id.len() * 2])
            .expect("two digits for each byte");
    }

    fn write_group(&mut self, group: Value<'a>) {
        if let Some((_, members)) =
            self.group.as_ref().filter(|(known, _)| std::ptr::eq(known.encoded(), group.encoded()))
        {
            return members.iter().for_each(|&member| self.writer.encoder.repeat(self.out, member));
        }
        let mut members = Vec::new();
        for (key, value) in group.members().filter(|(_, value)| value.token() != Token::Map(0)) {
            self.write_member(key, value);
            members.push(self.writer.encoder.written(self.out));
        }
        self.group = Some((group, members));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::event::Batch;
    use crate::testing::{self, any_record, batch, packed, seeded};

    const NOW: &str = r#""@timestamp":"2023-11-14T22:13:20.123456789Z""#;

    fn lines<'a>(records: impl Iterator<Item = Record<'a>>) -> String {
        let shape = DocumentShape {
            time_key: "@timestamp".into(),
            tag_key: Some("tag".into()),
            metadata_key: Some("meta".into()),
            time_format: TimeFormat::default(),
            with_otel: true,
        };
        let (mut writer, mut out) = (DocumentWriter::default(), Vec::new());
        let mut documents = writer.documents(&shape, &mut out);
        for record in records {
            documents.write(record);
            documents.put(b"\n");
        }
        String::from_utf8(out).unwrap()
    }

    fn document(batch: &Batch) -> String {
        lines(batch.records()).trim_end().to_owned()
    }

    #[test]
    fn added_fields_give_way_to_the_records_own() {
        assert_eq!(document(&batch("t", &["{}"])), format!(r#"{{{NOW},"tag":"t"}}"#));
        let own = r#"{"tag":1,"@timestamp":"mine","otel":2}"#;
        let record = testing::with_surroundings(
            batch("t", &[own]),
            &[],
            &packed(r#"{"otlp":{"severity_number":9},"k":1}"#),
        );
        assert_eq!(
            document(&record),
            r#"{"tag":1,"@timestamp":"mine","otel":2,"otel_":{"severity_number":9},"meta":{"k":1}}"#
        );
    }

    #[test]
    fn a_time_that_no_index_can_hold_is_kept_beside_the_receive_time() {
        let mut record = batch("t", &["{}"]);
        for (time, text) in [
            (Time::new(1_700_000_000_123, 0), "1700000000123.000000000"),
            (Time::new(-1, 250_000_000), "-0.750000000"),
        ] {
            record.entries[0].time = time;
            let expected = format!(r#"{{{NOW},"logweir_original_time":"{text}","tag":"t"}}"#);
            assert_eq!(document(&record), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn reusing_the_record_before_changes_nothing(
            pool in prop::collection::vec(any_record(), 3),
            picks in prop::collection::vec((0..3_usize, 0..3_usize, "[ab]"), 6),
            group in any_record(),
        ) {
            let body = |(a, b, key): &(usize, usize, String)| [&b"\x82\xa1a"[..], &pool[*a], b"\xa1", key.as_bytes(), &pool[*b]].concat();
            let bodies: Vec<_> = picks.iter().map(body).chain(pool.clone()).collect();
            let batch = testing::with_surroundings(testing::batch_of("t", &bodies), &group, &[]);
            let alone: String = batch.records().map(|record| lines(std::iter::once(record))).collect();
            prop_assert_eq!(lines(batch.records()), alone);
        }
    }
}
