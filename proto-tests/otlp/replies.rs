//! Status codes and reply bodies, which tell a client whether to send again.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use prost::Message;
use serde_json::json;

use crate::support::http::{Client, Headers, Response};
use crate::support::mock_bulk::MockBulk;
use crate::support::otlp::{self, JSON, PROTOBUF, encode, export, log_record, post, request};
use crate::support::records::{assert_each_once, gzip, numbered, numbers, padded, zstd};
use crate::support::server::Server;
use crate::support::tls::Pki;

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// A refusal carries a `Status` that says why.
#[track_caller]
fn assert_refusal(response: &Response, status: u16, content_type: (&str, &str)) {
    assert_eq!(response.status, status, "{}", response.text());
    assert_eq!(response.header("content-type"), Some(content_type.1));
    let message = if content_type == JSON {
        response.json()["message"].as_str().unwrap().to_owned()
    } else {
        Status::decode(&response.body[..]).unwrap().message
    };
    assert_ne!(message, "");
}

#[test]
fn success_is_200_with_an_empty_message_in_the_requests_encoding() {
    let server = Server::start(json!({}));
    let one = request(&[json!({})]);
    for (content_type, body, reply) in [
        (PROTOBUF, Vec::new(), ""),
        (PROTOBUF, otlp::to_protobuf(&one), ""),
        (JSON, b"{}".to_vec(), "{}"),
        (JSON, br#"{"resourceLogs":[]}"#.to_vec(), "{}"),
        (JSON, one.to_string().into_bytes(), "{}"),
    ] {
        let response = post(&server, &[content_type], &body);
        assert_eq!((response.status, &*response.text()), (200, reply));
        assert_eq!(response.header("content-type"), Some(content_type.1));
    }
    assert_eq!(server.metric("logweir_input_records_total"), 2);
}

#[test]
fn an_undecodable_request_gets_400_and_stores_nothing() {
    let mut server = Server::start(json!({}));
    let whole = encode(&numbered(0..3));
    let alone = |bad| request(&[bad]).to_string().into_bytes();
    let cases: [(Headers<'_>, Vec<u8>); 9] = [
        (&[PROTOBUF], vec![0xff; 20]),
        (&[PROTOBUF], whole[..whole.len() - 1].to_vec()),
        (&[PROTOBUF, ("content-encoding", "gzip")], whole.clone()),
        (&[PROTOBUF, ("content-encoding", "zstd")], whole.clone()),
        (&[JSON], b"{\"resourceLogs\":[".to_vec()),
        (&[JSON], b"[]".to_vec()),
        (&[JSON], br#"{"resourceLogs":7}"#.to_vec()),
        (&[JSON], alone(json!({ "traceId": "not hex" }))),
        (&[JSON], alone(json!({ "timeUnixNano": "soon" }))),
    ];
    for (headers, body) in cases {
        assert_refusal(&post(&server, headers, &body), 400, headers[0]);
    }
    assert!(server.printed().is_empty());
}

#[test]
fn a_wrong_path_method_or_media_type_gets_its_own_status() {
    let mut server = Server::start(json!({}));
    let body = request(&[json!({})]).to_string();
    let cases: [(&str, &str, Headers<'_>, u16); 8] = [
        ("POST", "/", &[JSON], 404),
        ("POST", "/v1/traces", &[JSON], 404),
        ("POST", "/v1/metrics", &[JSON], 404),
        ("GET", "/v1/logs", &[JSON], 405),
        ("PUT", "/v1/logs", &[JSON], 405),
        ("POST", "/v1/logs", &[("content-type", "text/plain")], 415),
        ("POST", "/v1/logs", &[], 415),
        ("POST", "/v1/logs", &[JSON, ("content-encoding", "br")], 415),
    ];
    for (method, path, headers, status) in cases {
        let url = format!("http://{}{path}", server.address("otlp"));
        let response = Client::plain().request(method, &url, headers, body.as_bytes()).unwrap();
        assert_refusal(&response, status, JSON);
        assert_eq!(response.header("allow"), (status == 405).then_some("POST"));
    }
    assert!(server.printed().is_empty());
}

#[test]
fn a_request_over_the_limit_gets_413_before_or_after_decompression() {
    let mut server = Server::with_input("otlp", json!({ "max_request_size": "64KiB" }));
    let large = encode(&[json!({ "log": "x".repeat(100_000) })]);
    let cases: [(Headers<'_>, Vec<u8>); 4] = [
        (&[PROTOBUF], large.clone()),
        (&[PROTOBUF, ("transfer-encoding", "chunked")], large.clone()),
        (&[PROTOBUF, ("content-encoding", "gzip")], gzip(&large)),
        (&[PROTOBUF, ("content-encoding", "zstd")], zstd(&large)),
    ];
    for (headers, body) in cases {
        assert_refusal(&post(&server, headers, &body), 413, PROTOBUF);
    }
    export(&server, &[PROTOBUF, ("transfer-encoding", "chunked")], &encode(&padded(0..1, 60_000)));
    assert_eq!(numbers(&server.printed()), [0]);
}

#[test]
fn an_oversized_record_is_a_partial_success_and_a_dead_letter() {
    let mut server = Server::with_input("otlp", json!({ "max_record_size": "1KiB" }));
    let records = [numbered(0..1), padded(1..2, 2000), numbered(2..3)].concat();

    let response = post(&server, &[PROTOBUF], &encode(&records));
    assert_eq!(response.status, 200);
    let reply = ExportLogsServiceResponse::decode(&response.body[..]).unwrap();
    let partial = reply.partial_success.unwrap();
    assert_eq!(partial.rejected_log_records, 1);
    assert_ne!(partial.error_message, "");

    let json = request(&records.iter().map(log_record).collect::<Vec<_>>()).to_string();
    let response = post(&server, &[JSON], json.as_bytes());
    assert_eq!(response.status, 200);
    assert_eq!(response.json()["partialSuccess"]["rejectedLogRecords"], "1");

    assert_eq!(numbers(&server.printed()), [0, 2, 0, 2]);
    assert_eq!(server.dead_letters().len(), 2);
}

#[test]
fn without_the_bearer_token_a_request_gets_401() {
    let mut server = Server::with_input("otlp", json!({ "bearer_token": "open-sesame" }));
    let body = encode(&numbered(0..1));
    let wrong = ["", "Bearer", "Bearer open", "Bearer open-sesame2", "Basic open-sesame"];
    for authorization in wrong {
        let response = post(&server, &[PROTOBUF, ("authorization", authorization)], &body);
        assert_refusal(&response, 401, PROTOBUF);
        assert_eq!(response.header("www-authenticate"), Some("Bearer"));
    }
    assert_refusal(&post(&server, &[PROTOBUF], &body), 401, PROTOBUF);
    for authorization in ["Bearer open-sesame", "bearer open-sesame"] {
        export(&server, &[PROTOBUF, ("authorization", authorization)], &body);
    }
    assert_eq!(server.printed().len(), 2);
    assert!(!server.log().contains("open-sesame"));
}

#[test]
fn mutual_tls_takes_only_certificates_of_its_own_authority() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let mut server = Server::with_input("otlp", json!({ "tls": pki.mutual_input_settings() }));
    let (url, body) = (otlp::tls_url(&server), encode(&numbered(0..1)));
    let status = |identity| {
        let response = pki.http_client(identity).request("POST", &url, &[PROTOBUF], &body);
        response.ok().map(|response| response.status)
    };
    assert_eq!([None, Some(&stranger), Some(&pki)].map(status), [None, None, Some(200)]);
    assert_eq!(server.printed().len(), 1);
}

#[test]
fn a_full_buffer_gets_503_with_retry_after_and_loses_nothing_accepted() {
    let mock = MockBulk::down();
    let server = Server::start(json!({
        "buffer": { "max_size": "1MiB" },
        "outputs": { "out": mock.output(json!({})) },
    }));
    let body = |index: u64| encode(&padded(index * 100..(index + 1) * 100, 1000));
    let (accepted, refusal) = (0..50)
        .map(|index| (index, post(&server, &[PROTOBUF], &body(index))))
        .find(|(_, response)| response.status != 200)
        .expect("5 MB do not fit into 1 MiB");
    assert_refusal(&refusal, 503, PROTOBUF);
    assert!(refusal.header("retry-after").is_some_and(|seconds| seconds.parse::<u32>().is_ok()));

    mock.recover();
    server.drain();
    assert_each_once(&mock.stored(), 0..accepted * 100);
    server.await_metric("logweir_queue_full", 0);
    export(&server, &[PROTOBUF], &body(accepted));
}

#[test]
fn a_malformed_json_record_becomes_a_dead_letter_and_its_neighbours_arrive() {
    let mut server = Server::start(json!({}));
    let records = [log_record(&json!({ "n": 0, "log": "HALF" })), json!({ "traceId": "not hex" })];
    let body = request(&records).to_string().replace("HALF", r"cut \ud83d");
    let response = post(&server, &[JSON], body.as_bytes());
    assert_eq!(response.status, 200);
    assert_eq!(response.json()["partialSuccess"]["rejectedLogRecords"], "1");
    assert_eq!(server.printed()[0]["log"], "cut \u{fffd}");
    assert_eq!(server.dead_letters()[0]["record"]["entry"], records[1]);
}
