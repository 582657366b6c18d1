//! The `parse` stage.

use serde_json::{Value, json};

use crate::support::records::{TIMESTAMP, merged};
use crate::support::server::Server;

#[track_caller]
fn assert_parses(settings: Value, cases: &[(Value, Value)]) -> Server {
    let mut server = Server::with_route(json!([{ "parse": settings }, { "to": ["out"] }]));
    let added = json!({ "@timestamp": TIMESTAMP, "tag": "app" });
    let (records, expected): (Vec<_>, Vec<_>) =
        cases.iter().cloned().map(|(record, parsed)| (record, merged(parsed, &added))).unzip();
    server.send("app", &records);
    assert_eq!(server.printed(), expected);
    server
}

#[test]
fn the_first_parser_that_fits_replaces_the_field() {
    let parsers =
        json!(["json", { "regex": "^(?<method>[A-Z]+) (?<path>\\S+)( (?<code>\\d+))?$" }]);
    let unchanged = |record: Value| (record.clone(), record);
    let server = assert_parses(
        json!({ "field": "log", "parsers": parsers }),
        &[
            (
                json!({ "pod": "a", "log": r#"{"id":9007199254740993,"ratio":3.0,"tags":[]}"# }),
                json!({ "pod": "a", "id": 9_007_199_254_740_993_u64, "ratio": 3.0, "tags": [] }),
            ),
            (
                json!({ "log": "GET /a 200" }),
                json!({ "method": "GET", "path": "/a", "code": "200" }),
            ),
            (json!({ "log": "GET /a" }), json!({ "method": "GET", "path": "/a" })),
            unchanged(json!({ "log": "{\"cut\":" })),
            unchanged(json!({ "log": "[1]" })),
            unchanged(json!({ "log": 7 })),
            unchanged(json!({ "other": "GET /a" })),
        ],
    );
    assert_eq!(server.metric("logweir_parse_unmatched_records_total"), 4);
}

#[test]
fn a_line_cannot_overwrite_what_the_agent_says_about_it() {
    let line = r#"{"ns":"bank","password":"x"}"#;
    assert_parses(
        json!({ "field": "log", "parsers": ["json"] }),
        &[
            (
                json!({ "ns": "shop", "log": line }),
                json!({ "ns": "shop", "password": "x", "ns_": "bank" }),
            ),
            (
                json!({ "ns": 1, "ns_": 2, "log": r#"{"ns":3,"ns_2":4}"# }),
                json!({ "ns": 1, "ns_": 2, "ns_2": 4, "ns_3": 3 }),
            ),
        ],
    );
}

#[test]
fn keep_field_keeps_the_text_even_of_a_nested_field() {
    let record = json!({ "event": { "raw": r#"{"level":"info"}"# } });
    let parsed = merged(record.clone(), &json!({ "level": "info" }));
    let settings = json!({ "field": "$.event.raw", "parsers": ["json"], "keep_field": true });
    assert_parses(settings, &[(record, parsed)]);
}

#[test]
fn a_nested_field_is_taken_out_of_its_map_or_list() {
    let record = json!({ "a": { "b": ["k=1", { "raw": "k=2", "c": 3.0 }], "d": {} }, "e": null });
    for (field, rest, parsed) in [
        ("$.a.b[0]", json!([{ "raw": "k=2", "c": 3.0 }]), "1"),
        ("$.a.b[-1].raw", json!(["k=1", { "c": 3.0 }]), "2"),
    ] {
        let expected = json!({ "a": { "b": rest, "d": {} }, "e": null, "k": parsed });
        assert_parses(
            json!({ "field": field, "parsers": "logfmt" }),
            &[(record.clone(), expected)],
        );
    }
}

#[test]
fn the_settings_say_what_stays_and_who_wins() {
    let line = "ns=bank k=1";
    for (settings, expected) in [
        (json!({ "on_clash": "line_wins" }), json!({ "pod": "a", "ns": "bank", "k": "1" })),
        (json!({ "on_clash": "record_wins" }), json!({ "ns": "shop", "pod": "a", "k": "1" })),
        (json!({ "keep_others": false }), json!({ "ns": "bank", "k": "1" })),
        (
            json!({ "into": "log" }),
            json!({ "ns": "shop", "pod": "a", "log": { "ns": "bank", "k": "1" } }),
        ),
    ] {
        let settings = merged(settings, &json!({ "field": "log", "parsers": "logfmt" }));
        assert_parses(settings, &[(json!({ "ns": "shop", "log": line, "pod": "a" }), expected)]);
    }
}

#[test]
fn the_line_gives_the_time_and_one_that_does_not_fit_is_counted() {
    let parse = json!({ "field": "log", "parsers": { "format": "logfmt", "time": {} } });
    let mut server = Server::with_route(json!([{ "parse": parse }, { "to": ["out"] }]));
    let time = "2020-01-02T03:04:05.123456789Z";
    server.send("app", &[json!({ "log": format!("time={time}") }), json!({ "log": "time=soon" })]);
    let expected = [
        json!({ "@timestamp": time, "tag": "app" }),
        json!({ "@timestamp": TIMESTAMP, "tag": "app", "time": "soon" }),
    ];
    assert_eq!(server.printed(), expected);
    assert_eq!(server.metric("logweir_parse_bad_time_records_total"), 1);
}
