//! What is asked of every record that a decoder gives.

use std::collections::HashSet;

use crate::codec::json;
use crate::event::msgpack::{self, Value};
use crate::event::{Batch, Entry, RecordId, Slice, Store, Tag, Time};
use crate::input::Consumer;
use crate::output::{DocumentShape, DocumentWriter};

pub fn now() -> Time {
    Time::new(1_700_000_000, 123_456_789)
}

pub fn packed(json: &str) -> Vec<u8> {
    let mut out = Vec::new();
    json::to_msgpack(json, &mut out).unwrap();
    out
}

/// One record of this body.
pub fn batch(tag: Tag, body: &[u8]) -> Batch {
    let entry = Entry::new(RecordId(0), now(), now(), Slice::new(0, 0..body.len()));
    Batch { tag, entries: vec![entry], store: Store::new([body.to_vec().into()]) }
}

/// Parses JSON as OpenSearch does, which refuses a key that repeats.
pub fn parse_strictly(json: &[u8]) -> serde_json::Value {
    fn has_each_key_once(value: Value<'_>) -> bool {
        let mut keys = HashSet::new();
        value.items().all(has_each_key_once)
            && value
                .members()
                .all(|(key, value)| keys.insert(key.encoded()) && has_each_key_once(value))
    }
    let text = str::from_utf8(json).unwrap();
    assert!(!text.contains('\n'), "a bulk request has one line for a document: {text}");
    let parsed = serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"));
    assert!(has_each_key_once(Value::trusted(&packed(text))), "a key repeats: {text}");
    parsed
}

/// The documents of a batch, once its records are seen to be what later steps take on trust.
pub fn documents(batch: &Batch) -> Vec<String> {
    let shape = DocumentShape {
        time_format: crate::output::TimeFormat::default(),
        with_otel: true,
        time_key: DocumentShape::TIME_KEY.to_owned(),
        tag_key: Some("tag".to_owned()),
        metadata_key: Some("metadata".to_owned()),
    };
    let (mut writer, mut out) = (DocumentWriter::default(), Vec::new());
    let mut documents = writer.documents(&shape, &mut out);
    for record in batch.records() {
        for map in [Some(record.body()), record.metadata(), record.group()].into_iter().flatten() {
            assert!(msgpack::check(map.encoded()).is_ok_and(Value::is_map), "{map:?}");
        }
        documents.write(record);
        documents.put(b"\n");
    }
    let lines: Vec<_> = String::from_utf8(out).unwrap().lines().map(String::from).collect();
    assert_eq!(lines.len(), batch.len());
    assert!(lines.iter().all(|line| parse_strictly(line.as_bytes()).is_object()));
    lines
}

/// Stands in for the intake.
#[derive(Default)]
pub struct Received {
    pub records: Vec<(Tag, RecordId, String)>,
    /// Each dead letter's tag, bytes and reason.
    pub rejected: Vec<(Tag, Vec<u8>, String)>,
}

impl Received {
    pub fn documents(&self) -> Vec<&str> {
        self.records.iter().map(|(.., document)| document.as_str()).collect()
    }
}

impl Consumer for Received {
    fn now(&self) -> Time {
        now()
    }

    fn sender_waits(&mut self) {}

    fn push(&mut self, batch: Batch) {
        let records = batch.entries.iter().zip(documents(&batch));
        self.records.extend(records.map(|(entry, text)| (batch.tag.clone(), entry.id, text)));
    }

    fn reject(&mut self, tag: &Tag, raw: &[u8], reason: &'static str, _: impl ToString) {
        self.rejected.push((tag.clone(), raw.to_vec(), reason.to_owned()));
    }
}
