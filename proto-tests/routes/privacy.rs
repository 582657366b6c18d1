//! The stages `redact`, `fingerprint` and `sample`.

use aws_lc_rs::{digest, hmac};
use serde_json::{Value, json};

use crate::support::forward::Frame;
use crate::support::otlp::{self, JSON};
use crate::support::records::{numbered, numbers};
use crate::support::server::Server;

fn with_stage(stage: Value) -> Server {
    Server::with_route(json!([stage, { "to": "out" }]))
}

fn through(stage: Value, records: &[Value]) -> Vec<Value> {
    let mut server = with_stage(stage);
    server.send("app", records);
    let mut documents = server.printed();
    for document in &mut documents {
        document.as_object_mut().unwrap().retain(|key, _| key != "tag" && key != "@timestamp");
    }
    documents
}

#[test]
fn fields_keys_and_matches_are_masked_and_the_rest_stays() {
    let redact = json!({
        "fields": ["$.user.name", "$.list[1]", "whole", "$.whole.inner"],
        "keys": "/^pass/i",
        "patterns": [r"\d{4}-\d{4}", r"token=(?<secret>\S+)", r"\d+-x", "(?<=pin )[0-9]+"],
        "mask": "*",
    });
    let record = json!({
        "user": { "name": "ann 1111-2222", "id": 3.0 },
        "list": [1, { "a": 2 }, "1111-2222-x and é 3333-4444"],
        "whole": { "inner": 1 },
        "deep": [{ "Password": { "token=a": 1 }, "log": "GET /?token=abc ok, pin 12" }],
    });
    let masked = json!({
        "user": { "name": "*", "id": 3.0 },
        "list": [1, "*", "* and é *"],
        "whole": "*",
        "deep": [{ "Password": "*", "log": "GET /?token=* ok, pin *" }],
    });
    let clean = json!({ "user": { "id": 1 }, "log": "nothing" });
    let sent = [&clean, &record, &record, &clean].map(Value::clone);
    assert_eq!(
        through(json!({ "redact": redact }), &sent),
        [&clean, &masked, &masked, &clean].map(Value::clone)
    );
}

#[test]
fn a_text_has_one_keyed_hash_as_a_field_and_as_a_match() {
    let redact = json!({ "fields": "mail", "patterns": r"\S+@\S+", "hash_key": "key" });
    let hash = hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"key"), b"a@b.test"));
    assert_eq!(
        through(
            json!({ "redact": redact }),
            &[json!({ "mail": "a@b.test", "log": "from a@b.test" })]
        ),
        [json!({ "mail": hash, "log": format!("from {hash}") })]
    );
}

#[test]
fn otlp_attributes_and_resources_are_redacted_too() {
    let mut server = with_stage(json!({ "redact": { "keys": "secret" } }));
    let attributes = json!([{ "key": "secret", "value": { "stringValue": "hunter2" } }]);
    let records = json!([{ "attributes": attributes }, { "attributes": attributes }]);
    let request = json!({ "resourceLogs": [{ "resource": { "attributes": attributes }, "scopeLogs": [{ "logRecords": records }] }] });
    otlp::export(&server, &[JSON], request.to_string().as_bytes());
    let printed = json!(server.printed()).to_string();
    assert!(
        !printed.contains("hunter2") && printed.matches("[REDACTED]").count() == 4,
        "{printed}"
    );
}

#[test]
fn a_pattern_past_its_budget_lets_nothing_through() {
    let mut server = with_stage(json!({ "redact": { "patterns": r"^(a|aa)+\1(?=b)" } }));
    server.send("app", &[json!({ "log": "a".repeat(60) })]);
    assert_eq!((server.printed().len(), server.dead_letters().len()), (0, 1));
}

#[test]
fn a_fingerprint_is_the_hash_of_its_fields_as_sorted_json() {
    let expected = hex::encode(digest::digest(&digest::SHA256, br#"["x",{"a":1,"b":[2.5]},null]"#));
    let records = [
        json!({ "log": "x", "k": { "m": { "a": 1, "b": [2.5] } } }),
        json!({ "fingerprint": "old", "k": { "m": { "b": [2.5], "a": 1 } }, "log": "x", "other": 1 }),
    ];
    let documents =
        through(json!({ "fingerprint": { "fields": ["log", "$.k.m", "absent"] } }), &records);
    assert_eq!([&documents[0]["fingerprint"], &documents[1]["fingerprint"]], [&expected; 2]);
}

#[test]
fn a_sample_is_the_same_for_a_resend_and_its_drops_are_counted() {
    let (mut server, frame) =
        (with_stage(json!({ "sample": { "one_in": 10 } })), Frame::new("app", &numbered(0..5000)));
    let mut kept = || {
        server.connect().send(&frame);
        numbers(&server.printed())
    };
    let (first, second) = (kept(), kept());
    assert!(first == second && (350..650).contains(&first.len()), "{}", first.len());
    let dropped = server.metric(r#"logweir_step_dropped_records_total{reason="sampled"}"#);
    assert_eq!(dropped, 2 * (5000 - first.len() as u64));
}

#[test]
fn records_with_one_value_are_sampled_together() {
    let records: Vec<_> = (0..600).map(|n| json!({ "n": n / 3 })).collect();
    let kept = numbers(&through(json!({ "sample": { "one_in": 2, "by": "n" } }), &records));
    assert!(
        (150..450).contains(&kept.len()) && kept.chunk_by(u64::eq).all(|alike| alike.len() == 3)
    );
}
