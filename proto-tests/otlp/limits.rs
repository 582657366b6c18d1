//! Past a limit, the log and the metrics tell an operator who sent what.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, any_value};
use prost::Message;
use serde_json::json;

use crate::support::http::Headers;
use crate::support::otlp::{JSON, PROTOBUF, encode, export, post, request, to_protobuf};
use crate::support::records::{gzip, numbered, numbers, padded};
use crate::support::server::Server;
use crate::support::wait::DEADLINE;

/// A request of one record, with lists nested in its body or in an attribute of its resource.
fn nested(lists: usize, in_resource: bool) -> Vec<u8> {
    let value = (0..lists).fold(AnyValue::default(), |inner, _| AnyValue {
        value: Some(any_value::Value::ArrayValue(ArrayValue { values: vec![inner] })),
    });
    let plain = with_resource_attribute("");
    let mut request = ExportLogsServiceRequest::decode(&plain[..]).unwrap();
    let logs = &mut request.resource_logs[0];
    if in_resource {
        logs.resource.as_mut().unwrap().attributes[0].value = Some(value);
    } else {
        logs.scope_logs[0].log_records[0].body = Some(value);
    }
    request.encode_to_vec()
}

fn with_resource_attribute(text: &str) -> Vec<u8> {
    let mut request = request(&[json!({})]);
    request["resourceLogs"][0]["resource"] =
        json!({ "attributes": [{ "key": "a", "value": { "stringValue": text } }] });
    to_protobuf(&request)
}

#[test]
fn a_refused_request_is_logged_and_counted() {
    let large = encode(&[json!({ "log": "private".repeat(100_000) })]);
    let large_resource = with_resource_attribute(&"private".repeat(40_000));
    let deep_json = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    let gzipped = [PROTOBUF, ("content-encoding", "gzip")];
    let cases: [(Headers<'_>, _, _, _, _); 6] = [
        (&gzipped, gzip(&large), 413, "too_large", "max_request_size (524288 bytes)"),
        (&[PROTOBUF], large, 413, "too_large", "max_request_size (524288 bytes)"),
        (&[PROTOBUF], large_resource, 400, "too_large", "more than 262144 bytes"),
        (&[PROTOBUF], nested(200, true), 400, "too_deep", "nests deeper than 100 levels"),
        (&[JSON], deep_json.into_bytes(), 400, "undecodable", "recursion limit"),
        (&[PROTOBUF], b"private".to_vec(), 400, "undecodable", "not protobuf"),
    ];
    for (headers, body, status, reason, cause) in cases {
        // A server for each, because a repeated refusal is logged a few times only.
        let mut server = Server::with_input("otlp", json!({ "max_request_size": "512KiB" }));
        assert_eq!(post(&server, headers, &body).status, status, "{cause}");
        server.expect_refusal("otlp", reason, cause);
        export(&server, &[PROTOBUF], &encode(&numbered(0..1)));
        assert_eq!(numbers(&server.printed()), [0], "{cause}");
        assert!(!server.log().contains("private"));
    }
}

#[test]
fn a_record_past_a_limit_is_logged_and_counted_and_one_within_it_arrives() {
    // The map around the body is one level.
    let cases = [
        ([nested(99, false), nested(100, false)], "too_deep", "nests deeper than 100 levels"),
        ([900, 1100].map(|bytes| encode(&padded(0..1, bytes))), "too_large", "max_record_size"),
    ];
    let mut server = Server::with_input("otlp", json!({ "max_record_size": "1KiB" }));
    for (requests, reason, cause) in cases {
        export(&server, &[PROTOBUF], &requests.concat());
        assert_eq!(server.printed().len(), 1, "{cause}");
        server.expect_rejected_record("otlp", reason, cause);
    }
}

#[test]
fn connections_beyond_the_limit_wait_and_lose_nothing() {
    let mut server = Server::with_input("otlp", json!({ "max_connections": 1 }));
    let send = |mut socket: &TcpStream, n| {
        let body = encode(&numbered(n..n + 1));
        let head = format!(
            "POST /v1/logs HTTP/1.1\r\nhost: test\r\ncontent-type: {}\r\ncontent-length: {}\r\n\r\n",
            PROTOBUF.1,
            body.len()
        );
        socket.write_all(&[head.as_bytes(), &body].concat()).unwrap();
    };
    let expect_success = |socket: &TcpStream| {
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let lines = BufReader::new(socket).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "HTTP/1.1 200 OK");
    };
    let [first, second] = [(); 2].map(|()| TcpStream::connect(server.address("otlp")).unwrap());
    send(&second, 2);
    for n in 0..2 {
        send(&first, n);
        expect_success(&first);
    }
    assert_eq!(numbers(&server.printed()), [0, 1]);
    drop(first);
    expect_success(&second);
    assert_eq!(numbers(&server.printed()), [2]);
    assert_eq!(server.metric("logweir_input_refusals_total"), 0);
}
