//! What a log record becomes.

use serde_json::{Value, json};

use crate::support::agents::client_script;
use crate::support::environment::service;
use crate::support::otlp::{self, JSON, PROTOBUF, export, request, to_protobuf, usual_nanos};
use crate::support::process::run;
use crate::support::records::{
    TIMESTAMP, assert_each_once, assert_recent, gzip, numbered, padded, to_json_lines, zstd,
};
use crate::support::server::Server;
use crate::support::tls::Pki;

const TRACE_ID: &str = "5b8efff798038103d269b633813fc60c";
const SPAN_ID: &str = "eee19b7ec3c1b174";

fn attribute(key: &str, value: Value) -> Value {
    json!({ "key": key, "value": value })
}

fn text(text: &str) -> Value {
    json!({ "stringValue": text })
}

/// The documents of a request sent as JSON, then those of the same as protobuf.
fn in_both_encodings(server: &mut Server, request: &Value) -> [Vec<Value>; 2] {
    [(JSON, request.to_string().into_bytes()), (PROTOBUF, to_protobuf(request))].map(
        |(content_type, body)| {
            export(server, &[content_type], &body);
            server.printed()
        },
    )
}

#[test]
fn every_encoding_and_compression_gives_the_whole_document() {
    let request = json!({ "resourceLogs": [{
        "resource": {
            "attributes": [attribute("service.name", text("shop"))],
            "droppedAttributesCount": 1,
        },
        "schemaUrl": "https://example.com/resource",
        "scopeLogs": [{
            "scope": {
                "name": "cart",
                "version": "1.2.3",
                "attributes": [attribute("tier", text("web"))],
                "droppedAttributesCount": 2,
            },
            "schemaUrl": "https://example.com/scope",
            "logRecords": [{
                "timeUnixNano": usual_nanos(),
                "observedTimeUnixNano": "1700000001000000002",
                "severityNumber": 13,
                "severityText": "WARN",
                "body": text("out of stock"),
                "attributes": [attribute("http.method", text("GET"))],
                "droppedAttributesCount": 3,
                "flags": 1,
                "traceId": TRACE_ID,
                "spanId": SPAN_ID,
                "eventName": "cart.add",
            }],
        }],
    }] });
    let expected = json!({
        "log": "out of stock",
        "@timestamp": TIMESTAMP,
        "tag": "otlp",
        "otel": {
            "observed_timestamp": "2023-11-14T22:13:21.000000002Z",
            "severity_number": 13,
            "severity_text": "WARN",
            "attributes": { "http.method": "GET" },
            "dropped_attributes_count": 3,
            "trace_flags": 1,
            "trace_id": TRACE_ID,
            "span_id": SPAN_ID,
            "event_name": "cart.add",
            "resource": {
                "attributes": { "service.name": "shop" },
                "dropped_attributes_count": 1,
                "schema_url": "https://example.com/resource",
            },
            "scope": {
                "name": "cart",
                "version": "1.2.3",
                "attributes": { "tier": "web" },
                "dropped_attributes_count": 2,
                "schema_url": "https://example.com/scope",
            },
        },
    });
    let mut server = Server::start(json!({}));
    let json = request.to_string().into_bytes();
    for (content_type, body) in [
        (PROTOBUF, to_protobuf(&request)),
        (JSON, json.clone()),
        (("content-type", "application/json; charset=utf-8"), json),
    ] {
        export(&server, &[content_type], &body);
        export(&server, &[content_type, ("content-encoding", "gzip")], &gzip(&body));
        export(&server, &[content_type, ("content-encoding", "zstd")], &zstd(&body));
        assert_eq!(server.printed(), vec![expected.clone(); 3], "{content_type:?}");
    }
}

#[test]
fn every_kind_of_value_survives_in_bodies_and_attributes() {
    let nested = json!({ "kvlistValue": { "values": [attribute("a.b", text("c"))] } });
    let cases = [
        (text("grüße \"😀\"\n"), json!("grüße \"😀\"\n")),
        (text(""), json!("")),
        (json!({ "boolValue": false }), json!(false)),
        (json!({ "intValue": "0" }), json!(0)),
        (json!({ "intValue": "9007199254740993" }), json!(9_007_199_254_740_993_u64)),
        (json!({ "intValue": i64::MAX.to_string() }), json!(i64::MAX)),
        (json!({ "intValue": i64::MIN.to_string() }), json!(i64::MIN)),
        (json!({ "doubleValue": 3.0 }), json!(3.0)),
        (json!({ "bytesValue": "/wA=" }), json!("/wA=")),
        (json!({ "arrayValue": { "values": [] } }), json!([])),
        (json!({ "arrayValue": { "values": [text("a"), nested] } }), json!(["a", { "a.b": "c" }])),
    ];
    let records = cases.each_ref().map(
        |(value, _)| json!({ "body": value, "attributes": [attribute("key", value.clone())] }),
    );
    let mut server = Server::start(json!({}));
    for documents in in_both_encodings(&mut server, &request(&records)) {
        assert_eq!(documents.len(), cases.len());
        for (document, (_, expected)) in documents.iter().zip(&cases) {
            assert_eq!([&document["log"], &document["otel"]["attributes"]["key"]], [expected; 2]);
        }
    }
}

#[test]
fn json_may_use_each_spelling_that_the_specification_allows() {
    let record = json!({
        "timeUnixNano": 1_700_000_000_123_456_789_u64,
        "traceId": TRACE_ID.to_uppercase(),
        "spanId": "",
        "severityText": null,
        "aFutureField": { "of": ["any", "shape"] },
        "attributes": [
            attribute("number", json!({ "intValue": 9_007_199_254_740_993_u64 })),
            attribute("whole", json!({ "doubleValue": 3 })),
            attribute("nan", json!({ "doubleValue": "NaN" })),
            attribute("unset", json!({})),
        ],
    });
    let mut server = Server::start(json!({}));
    export(&server, &[JSON], request(&[record]).to_string().as_bytes());
    let attributes =
        json!({ "number": 9_007_199_254_740_993_u64, "whole": 3.0, "nan": null, "unset": null });
    let otel = json!({ "trace_id": TRACE_ID, "attributes": attributes });
    assert_eq!(server.printed(), [json!({ "@timestamp": TIMESTAMP, "tag": "otlp", "otel": otel })]);
}

#[test]
fn a_missing_time_falls_back_to_the_observed_and_then_the_receive_time() {
    let records = [
        json!({ "observedTimeUnixNano": usual_nanos() }),
        json!({ "timeUnixNano": "0", "observedTimeUnixNano": usual_nanos() }),
        json!({ "traceId": TRACE_ID, "spanId": SPAN_ID }),
    ];
    let mut server = Server::start(json!({}));
    for documents in in_both_encodings(&mut server, &request(&records)) {
        assert_eq!([&documents[0]["@timestamp"], &documents[1]["@timestamp"]], [TIMESTAMP; 2]);
        assert_recent(&documents[2]["@timestamp"]);
        assert_eq!(documents[2]["otel"], json!({ "trace_id": TRACE_ID, "span_id": SPAN_ID }));
    }
}

#[test]
fn a_map_body_is_the_record_and_others_go_under_the_body_key() {
    let mut server = Server::with_input("otlp", json!({ "tag": "apps", "body_key": "message" }));
    let map = otlp::log_record(&json!({ "n": 1, "otel": "its own" }));
    let records = [map, json!({ "body": text("plain") })];
    for documents in in_both_encodings(&mut server, &request(&records)) {
        assert_eq!(documents[0]["n"], 1);
        assert_eq!([&documents[0]["otel"], &documents[0]["tag"]], ["its own", "apps"]);
        assert_eq!(documents[1]["message"], "plain");
    }
}

#[test]
fn each_record_keeps_its_own_resource_and_scope() {
    let scope = |name: &str| json!({ "scope": { "name": name }, "logRecords": [{}, {}] });
    let resource = |name, scopes: [&str; 2]| {
        let resource = json!({ "attributes": [attribute("host", text(name))] });
        json!({ "resource": resource, "scopeLogs": scopes.map(scope) })
    };
    let request = json!({ "resourceLogs": [resource("a", ["1", "2"]), resource("b", ["2", "3"])] });
    let origin = |document: &Value| {
        let otel = &document["otel"];
        [&otel["resource"]["attributes"]["host"], &otel["scope"]["name"]]
            .map(|name| name.as_str().unwrap())
            .concat()
    };
    let mut server = Server::start(json!({}));
    for documents in in_both_encodings(&mut server, &request) {
        let origins: Vec<_> = documents.iter().map(origin).collect();
        assert_eq!(origins, ["a1", "a1", "a2", "a2", "b2", "b2", "b3", "b3"]);
    }
}

#[test]
fn a_request_larger_than_the_memory_budget_arrives_whole() {
    let mut server = Server::start(json!({ "buffer": { "max_memory": "4MiB" } }));
    export(&server, &[PROTOBUF], &otlp::encode(&padded(0..1500, 4000)));
    assert_each_once(&server.printed(), 0..1500);
}

#[test]
fn the_sdks_exporter_is_understood_over_tls_with_a_token_and_gzip() {
    let Some(python) = service("TEST_PYTHON") else { return };
    let pki = Pki::new();
    let settings = json!({ "tls": pki.input_settings(), "bearer_token": "token" });
    let mut server = Server::with_input("otlp", settings);
    let options = json!({
        "endpoint": otlp::tls_url(&server),
        "certificate_file": pki.path("ca.pem"),
        "headers": { "authorization": "Bearer token" },
        "compression": "gzip",
    });
    let mut records = numbered(0..1200);
    records.iter_mut().for_each(|record| record["log"] = "out of stock".into());
    run(&mut client_script(&python, "otel_sdk.py", &options), &to_json_lines(&records))
        .expect_success();

    let documents = server.printed();
    let attributes: Vec<_> =
        documents.iter().map(|document| document["otel"]["attributes"].clone()).collect();
    assert_each_once(&attributes, 0..1200);
    assert_recent(&documents[0]["@timestamp"]);
    for (path, expected) in [
        ("/log", json!("out of stock")),
        ("/otel/severity_number", json!(13)),
        ("/otel/severity_text", json!("WARN")),
        ("/otel/trace_id", json!(TRACE_ID)),
        ("/otel/span_id", json!(SPAN_ID)),
        ("/otel/scope", json!({ "name": "shop.cart", "version": "1.2.3" })),
        ("/otel/resource/attributes/service.name", json!("checkout")),
    ] {
        assert_eq!(documents[0].pointer(path), Some(&expected), "{path}");
    }
}
