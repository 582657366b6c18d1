//! OTLP/HTTP requests in protobuf and in JSON, and their sender.

use std::io::{BufReader, Write};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use serde_json::{Value, json};

use crate::record::{Pod, Record};
use crate::transport::{Stream, Transport};
use crate::{Result, http, line};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const MAX_TRIES: u32 = 1000;

/// The sequence number is in the text, because that is all that Fluent Bit passes on.
pub fn body(record: &Record) -> String {
    format!("{} seq={}", record.log, record.seq)
}

pub fn resource_attributes(pod: &Pod) -> Value {
    let kubernetes = &pod.kubernetes;
    json!({
        "service.name": kubernetes["container_name"],
        "service.version": kubernetes["labels"]["version"],
        "k8s.namespace.name": pod.namespace,
        "k8s.pod.name": kubernetes["pod_name"],
        "k8s.pod.uid": kubernetes["pod_id"],
        "k8s.node.name": kubernetes["host"],
        "container.image.name": kubernetes["container_image"],
    })
}

pub fn attributes(record: &Record) -> Value {
    let mut rng = Rng::with_seed(record.seed);
    json!({
        "log.iostream": record.stream,
        "url.path": line::path(&mut rng),
        "code.line.number": rng.u16(20..600),
        "thread.id": rng.u8(1..33),
    })
}

pub fn trace_id(record: &Record) -> [u8; 16] {
    Rng::with_seed(!record.seed).u128(..).to_be_bytes()
}

pub fn protobuf_request(records: &[Record], transport: Transport) -> Vec<u8> {
    http::post("/v1/logs", "application/x-protobuf", export(records).encode_to_vec(), transport)
}

pub fn json_request(records: &[Record], transport: Transport) -> Vec<u8> {
    let body = serde_json::to_vec(&export(records)).expect("it has no keys but text");
    http::post("/v1/logs", "application/json", body, transport)
}

/// The records are of one pod.
fn export(records: &[Record]) -> ExportLogsServiceRequest {
    let scope_logs = ScopeLogs {
        scope: Some(InstrumentationScope {
            name: "com.example.logging".into(),
            version: "1.4.2".into(),
            ..Default::default()
        }),
        log_records: records.iter().map(log_record).collect(),
        ..Default::default()
    };
    let resource_logs = vec![ResourceLogs {
        resource: Some(Resource {
            attributes: key_values(&resource_attributes(records[0].pod)),
            ..Default::default()
        }),
        scope_logs: vec![scope_logs],
        ..Default::default()
    }];
    ExportLogsServiceRequest { resource_logs }
}

/// Sends one request at a time, and repeats those that the server is too busy for.
pub fn send(connect: impl Fn() -> Result<Box<dyn Stream>>, requests: &[Vec<u8>]) -> Result<()> {
    let mut stream = BufReader::new(connect()?);
    let mut body = Vec::new();
    for request in requests {
        for tries in 1.. {
            stream.get_mut().write_all(request)?;
            let reply = http::read(&mut stream, &mut body)?.ok_or("closed without a reply")?;
            if reply.closes {
                stream = BufReader::new(connect()?);
            }
            match reply.status() {
                Some(200..300) => break,
                Some(429 | 503) if tries < MAX_TRIES => thread::sleep(RETRY_PAUSE),
                _ => return Err(format!("the reply was {}", reply.first_line).into()),
            }
        }
    }
    Ok(())
}

fn log_record(record: &Record) -> LogRecord {
    let nanos = record.time.as_nanosecond() as u64;
    let (severity, severity_text) = match record.stream {
        "stderr" => (SeverityNumber::Warn, "WARN"),
        _ => (SeverityNumber::Info, "INFO"),
    };
    LogRecord {
        time_unix_nano: nanos,
        observed_time_unix_nano: nanos + record.seed % 40_000,
        severity_number: severity.into(),
        severity_text: severity_text.into(),
        body: Some(any_value(&body(record).into())),
        attributes: key_values(&attributes(record)),
        flags: 1,
        trace_id: trace_id(record).into(),
        span_id: record.seed.to_be_bytes().into(),
        ..Default::default()
    }
}

fn key_values(attributes: &Value) -> Vec<KeyValue> {
    let attributes = attributes.as_object().expect("attributes are a map");
    attributes
        .iter()
        .map(|(key, value)| KeyValue {
            key: key.clone(),
            value: Some(any_value(value)),
            ..Default::default()
        })
        .collect()
}

fn any_value(value: &Value) -> AnyValue {
    let value = match value {
        Value::String(text) => any_value::Value::StringValue(text.clone()),
        other => any_value::Value::IntValue(other.as_i64().expect("text or an integer")),
    };
    AnyValue { value: Some(value) }
}
