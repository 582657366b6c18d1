//! The stages `redact`, `fingerprint` and `sample`.

use aws_lc_rs::{digest, hmac};
use serde_json::{Value, json};

use crate::support::forward::{Frame, usual_time};
use crate::support::msgpack::{array, map, pack, str};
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
        "patterns": [r"\d{4}-\d{4}", r"(token|key)=(?<secret>\S+)", r"\d+-x", "(?<=pin )[0-9]+"],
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
fn a_pattern_finds_a_number_too_but_not_otlps_own() {
    let redact = json!({ "redact": { "patterns": r"\d{13,19}", "mask": "*" } });
    assert_eq!(
        through(redact.clone(), &[json!({ "card": 4_111_111_111_111_111_u64, "status": 200 })]),
        [json!({ "card": "*", "status": 200 })]
    );
    let floats = json!({ "card": 4_111_111_111_111_111.0, "share": 1.0 / 3.0 });
    assert_eq!(through(redact.clone(), &[floats]), [json!({ "card": "*", "share": 1.0 / 3.0 })]);
    let mut server = with_stage(redact);
    let card = json!({ "key": "card", "value": { "intValue": "4111111111111111" } });
    let record = json!({ "observedTimeUnixNano": "1700000000000000000", "attributes": [card] });
    let request = json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [record] }] }] });
    otlp::export(&server, &[JSON], request.to_string().as_bytes());
    let otel = &server.printed()[0]["otel"];
    assert_eq!(otel["attributes"], json!({ "card": "*" }));
    assert_eq!(otel["observed_timestamp"], "2023-11-14T22:13:20.000000000Z");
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
    ["keys", "fields"].into_iter().for_each(redacts_otlp_by);
}

fn redacts_otlp_by(rule: &str) {
    let mut server = with_stage(json!({ "redact": { rule: "secret" } }));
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
fn the_ids_and_keys_of_otlp_itself_are_left_alone() {
    let mut server = with_stage(json!({ "redact": { "keys": "name", "patterns": "@" } }));
    let logs =
        json!({ "scope": { "name": "cards" }, "logRecords": [{ "spanId": "4040404040404040" }] });
    otlp::export(
        &server,
        &[JSON],
        json!({ "resourceLogs": [{ "scopeLogs": [logs] }] }).to_string().as_bytes(),
    );
    let otel = &server.printed()[0]["otel"];
    assert_eq!([&otel["span_id"], &otel["scope"]["name"]], ["4040404040404040", "cards"]);
}

#[test]
fn a_field_is_masked_under_each_of_a_repeated_key() {
    let steps = json!([{ "redact": { "fields": "$.a.b" } }, { "modify": [{ "allow": "$.a.b" }] }, { "to": "out" }]);
    let mut server = Server::with_route(steps);
    let record = map(&[(str("a"), pack(&json!({ "b": "hunter2" }))), (str("a"), str("text"))]);
    server.connect().send(&Frame::of_entries("app", &[array(&[usual_time(), record])]));
    assert!(!json!(server.printed()).to_string().contains("hunter2"));
}

#[test]
fn a_record_that_would_grow_without_measure_fails() {
    let server = with_stage(json!({ "redact": { "patterns": r"\d", "hash_key": "key" } }));
    server.send("app", &[json!({ "log": "1".repeat(300_000) })]);
    assert_eq!(server.dead_letters()[0]["reason"], "too_large");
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

#[test]
fn a_field_is_masked_under_the_names_that_a_clash_gives_it() {
    let redact = json!({ "redact": { "fields": ["pin", "line"], "mask": "*" } });
    let record = json!({ "pin": 1, "pin_": 2, "pin_2": 3, "pin_set": true, "line_2": "x" });
    assert_eq!(
        through(redact, &[record]),
        [json!({ "pin": "*", "pin_": "*", "pin_2": "*", "pin_set": true, "line_2": "x" })]
    );
}
