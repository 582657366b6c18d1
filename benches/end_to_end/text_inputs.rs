//! Batches of JSON over HTTP, RFC 5424 over TCP, and lines of JSON over TCP and in files.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::input::Protocol;
use crate::record::Record;
use crate::transport::Transport;
use crate::workload::{SHIP, Workload};
use crate::{Result, http, otlp};

pub const HTTP: Workload = Workload {
    name: "http",
    input: Protocol::Json.bare(),
    // Its input takes no time from a record.
    fluent_bit_filters: "
    - { name: parser, match: http, key_name: time, parser: stamp, reserve_data: on }",
    document: |record, _| without_time(record, "http"),
    ..SHIP
};

pub const SYSLOG: Workload = Workload {
    name: "syslog",
    input: Protocol::Syslog.bare(),
    document: |record, _| {
        let pod = &record.pod.kubernetes;
        json!({
            "host": pod["host"],
            "ident": pod["container_name"],
            "pid": "1",
            "message": otlp::body(record),
            "tag": "syslog.local0.info",
        })
    },
    ..SHIP
};

pub const TCP: Workload = Workload {
    name: "tcp",
    input: Protocol::Tcp.bare(),
    // Its input takes no time from a record.
    fluent_bit_filters: "
    - { name: parser, match: tcp, key_name: time, parser: stamp, reserve_data: on }",
    document: |record, _| without_time(record, "tcp"),
    ..SHIP
};

pub const TAIL: Workload = Workload {
    name: "tail",
    input: Protocol::Files.bare(),
    document: |record, _| without_time(record, "tail"),
    ..SHIP
};

fn without_time(record: &Record, tag: &str) -> Value {
    let Value::Object(mut document) = record.fields() else { unreachable!("a record is a map") };
    document.remove("time");
    document.insert("tag".to_owned(), tag.into());
    document.into()
}

pub fn request(records: &[Record], transport: Transport) -> Vec<u8> {
    let body = Value::from_iter(records.iter().map(Record::fields)).to_string();
    http::post("/http", "application/json", body.into(), transport)
}

/// Each with its count of bytes.
pub fn messages(records: &[Record]) -> Vec<u8> {
    let counted = |record: &Record| {
        let name = |key: &str| record.pod.kubernetes[key].as_str().expect("a name");
        let (host, ident, text) = (name("host"), name("container_name"), otlp::body(record));
        let message = format!("<134>1 {:.6} {host} {ident} 1 - - {text}", record.time);
        format!("{} {message}", message.len()).into_bytes()
    };
    records.iter().flat_map(counted).collect()
}

pub fn lines(records: &[Record]) -> Vec<u8> {
    records.iter().flat_map(|record| format!("{}\n", record.fields()).into_bytes()).collect()
}

pub fn write_file(folder: &Path, frames: &[Vec<u8>]) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let (mut file, _) = tempfile::Builder::new().prefix("app").tempfile_in(folder)?.keep()?;
    Ok(frames.iter().try_for_each(|frame| file.write_all(frame))?)
}
