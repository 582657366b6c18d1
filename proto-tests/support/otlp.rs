//! OTLP/HTTP requests.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use prost::Message;
use serde_json::{Value, json};

use super::http::{Client, Headers, Response};
use super::records::{NANOS, SECONDS};
use super::server::Server;

pub const JSON: (&str, &str) = ("content-type", "application/json");
pub const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");

pub fn usual_nanos() -> String {
    format!("{SECONDS}{NANOS:09}")
}

/// A request of one resource and scope, in the JSON encoding.
pub fn request(log_records: &[Value]) -> Value {
    json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": log_records }] }] })
}

/// A log record whose body becomes this record of numbers and strings.
pub fn log_record(record: &Value) -> Value {
    let members = record.as_object().unwrap().iter().map(|(key, value)| match value {
        Value::Number(n) => json!({ "key": key, "value": { "intValue": n.to_string() } }),
        text => json!({ "key": key, "value": { "stringValue": text } }),
    });
    let body = json!({ "kvlistValue": { "values": members.collect::<Vec<_>>() } });
    json!({ "timeUnixNano": usual_nanos(), "body": body })
}

/// A protobuf request of these records.
pub fn encode(records: &[Value]) -> Vec<u8> {
    to_protobuf(&request(&records.iter().map(log_record).collect::<Vec<_>>()))
}

/// Converts with OpenTelemetry's own types.
pub fn to_protobuf(request: &Value) -> Vec<u8> {
    serde_json::from_str::<ExportLogsServiceRequest>(&request.to_string()).unwrap().encode_to_vec()
}

pub fn url(server: &Server) -> String {
    format!("http://{}/v1/logs", server.address("otlp"))
}

pub fn tls_url(server: &Server) -> String {
    url(server).replacen("http", "https", 1)
}

pub fn post(server: &Server, headers: Headers<'_>, body: &[u8]) -> Response {
    Client::plain().request("POST", &url(server), headers, body).unwrap()
}

#[track_caller]
pub fn export(server: &Server, headers: Headers<'_>, body: &[u8]) {
    let response = post(server, headers, body);
    assert_eq!(response.status, 200, "{headers:?}: {}", response.text());
}
