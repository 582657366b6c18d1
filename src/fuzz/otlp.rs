//! OTLP requests, in both encodings.

use super::records::Received;
use super::{Check, texts};
use crate::codec::Compression;
use crate::codec::otlp::{DecodeError, to_protobuf};
use crate::event::Tag;
use crate::input::otlp::reply::{Format, Refusal};
use crate::input::otlp::{Endpoint, decode};
use crate::intake::Source;

pub const PROTOBUF: Check = Check { name: "otlp-protobuf", run: protobuf, seeds: protobuf_seeds };
pub const JSON: Check = Check { name: "otlp-json", run: json, seeds: || texts(JSON_SEEDS) };

const JSON_SEEDS: &[&str] = &[
    r#"{"resourceLogs":[{"resource":{"attributes":[{"key":"a","value":{"stringValue":"b"}}],
    "droppedAttributesCount":1},"schemaUrl":"u","scopeLogs":[{"scope":{"name":"s","version":"1"},
    "logRecords":[{"timeUnixNano":"1700000000123456789","observedTimeUnixNano":1,"flags":1,
    "severityNumber":"SEVERITY_NUMBER_WARN2","severityText":"w","traceId":"0aF1","spanId":"01",
    "eventName":"e","body":{"stringValue":"text"}},{}]}]}]}"#,
    r#"{"resource_logs":[{"scope_logs":[{"log_records":[{"body":{"kvlistValue":{"values":[
    {"key":"a","value":{"arrayValue":{"values":[{"intValue":"-1"},{"doubleValue":"NaN"},{}]}}},
    {"key":"b","value":{"bytesValue":"/wA="}}]}},"attributes":[{"key":"c","value":{"boolValue":true}}]},
    {"traceId":"not hex"}]}]}]}"#,
];

fn protobuf_seeds() -> Vec<Vec<u8>> {
    JSON_SEEDS.iter().map(|seed| to_protobuf(seed.as_bytes().into()).unwrap().0).collect()
}

fn receive(body: &[u8], format: Format) -> Result<Received, Refusal> {
    let endpoint = Endpoint {
        bearer_token: None,
        tag: Tag::new("otlp").unwrap(),
        body_key: "log".to_owned(),
        wrap_maps: false,
        max_request_bytes: 1 << 20,
        max_record_bytes: 1024,
    };
    let (source, mut received) = (Source::Memory(body.to_vec().into()), Received::default());
    let rejected = decode::run(&source, format, Compression::None, &endpoint, &mut received)?;
    assert_eq!(rejected, received.rejected.len() as u64);
    Ok(received)
}

/// In protobuf, two requests end to end are one request with the records of both.
fn protobuf(input: &[u8]) -> bool {
    let Ok(once) = receive(input, Format::Protobuf) else { return false };
    let twice = receive(&input.repeat(2), Format::Protobuf).unwrap();
    assert_eq!(twice.documents(), once.documents().repeat(2));
    assert_eq!(twice.rejected, [&once.rejected[..]; 2].concat());
    assert!(twice.records.is_sorted_by(|a, b| a.1 < b.1), "ids rise within a request");
    true
}

/// JSON goes by way of protobuf, which must not be where it fails.
fn json(input: &[u8]) -> bool {
    let refusal = receive(input, Format::Json).err();
    assert!(
        !matches!(refusal, Some(Refusal::Undecodable(DecodeError::Protobuf(_)))),
        "{refusal:?}"
    );
    refusal.is_none()
}
