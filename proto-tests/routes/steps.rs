//! Patterns, moves and error policies.

use serde_json::json;

use super::{destinations, lua, printing_outputs};
use crate::support::forward::{Frame, Sender};
use crate::support::records::{numbered, numbers, sorted_texts};
use crate::support::server::{ANY_PORT, Server};

#[test]
fn tag_patterns_are_fluentds() {
    let tags = ["a", "a.b", "a.b.c", "a.x.y.b", "ab", "b", "b.c"];
    let cases: [(&str, &[&str]); 12] = [
        ("**", &tags),
        ("a", &["a"]),
        ("*", &["a", "ab", "b"]),
        ("a*", &["a", "ab"]),
        ("a.*", &["a.b"]),
        ("a.**", &["a", "a.b", "a.b.c", "a.x.y.b"]),
        ("a.**.b", &["a.b", "a.x.y.b"]),
        ("**.c", &["a.b.c", "b.c"]),
        ("{a,b}", &["a", "b"]),
        ("{a.*,b}.c", &["a.b.c", "b.c"]),
        ("ab b.*", &["ab", "b.c"]),
        ("/a.?b/", &["a.b", "ab"]),
    ];
    for (pattern, expected) in cases {
        let mut server =
            Server::with_route(json!([{ "match": pattern, "copy_to": ["out"] }, { "drop": true }]));
        tags.iter().for_each(|tag| server.send(tag, &numbered(0..1)));
        assert_eq!(sorted_texts(&server.printed(), "tag"), expected, "{pattern}");
    }
}

#[test]
fn to_consumes_copy_to_goes_on_and_drop_discards() {
    let mut server = Server::start(json!({
        "routes": { "main": [
            { "match": "debug", "name": "noise", "drop": true },
            { "match": "audit both", "copy_to": ["archive"] },
            { "match": "both", "to": ["first", "second"] },
            { "match": "first", "to": ["first"] },
            { "to": ["second"] },
        ] },
        "outputs": printing_outputs(&["archive", "first", "second"]),
    }));
    let cases: [(&str, &[&str]); 5] = [
        ("debug", &[]),
        ("audit", &["archive:audit", "second:audit"]),
        ("both", &["archive:both", "first:both", "second:both"]),
        ("first", &["first:first"]),
        ("other", &["second:other"]),
    ];
    for (tag, expected) in cases {
        server.send(tag, &numbered(0..1));
        assert_eq!(destinations(&mut server), expected);
    }
    assert_eq!(server.metric(r#"logweir_step_dropped_records_total{step="noise"}"#), 1);
}

#[test]
fn a_route_can_be_a_target_and_its_edits_stay_in_its_copy() {
    let redact = lua("record.card = 'hidden' return 2, time, record");
    let mut server = Server::start(json!({ "routes": {
        "main": [{ "copy_to": ["redacted"] }, { "to": ["plain"] }],
        "redacted": [{ "lua": redact }, { "to": ["out"] }],
        "plain": [{ "to": ["out"] }],
    } }));
    server.send("app", &[json!({ "card": "4111" })]);
    assert_eq!(sorted_texts(&server.printed(), "card"), ["4111", "hidden"]);
}

#[test]
fn an_input_enters_the_route_that_it_names() {
    let forward = json!({ "listen": ANY_PORT });
    let mut server = Server::start(json!({
        "inputs": {
            "usual": { "forward": forward },
            "special": { "forward": forward, "route": "side" },
        },
        "routes": { "main": [{ "to": ["first"] }], "side": [{ "to": ["second"] }] },
        "outputs": printing_outputs(&["first", "second"]),
    }));
    for input in ["usual", "special"] {
        Sender::connect(server.address(input)).send(&Frame::new(input, &numbered(0..1)));
    }
    assert_eq!(destinations(&mut server), ["first:usual", "second:special"]);
}

#[test]
fn on_error_decides_where_the_unedited_record_goes() {
    let failing = lua("record.n = 99 error('no')");
    let cases: [(&str, &[&str], usize); 3] =
        [("dead_letter", &[], 1), ("pass", &["out:app"], 0), ("rescue", &["aside:app"], 0)];
    for (policy, expected, dead_letters) in cases {
        let mut server = Server::start(json!({
            "routes": {
                "main": [{ "lua": failing, "on_error": policy }, { "to": ["out"] }],
                "rescue": [{ "to": ["aside"] }],
            },
            "outputs": printing_outputs(&["out", "aside"]),
        }));
        server.send("app", &numbered(0..1));
        assert_eq!(destinations(&mut server), expected, "{policy}");
        assert_eq!(server.dead_letters().len(), dead_letters, "{policy}");
        assert_eq!(server.metric("logweir_step_failed_records_total"), 1, "{policy}");

        server.send("app", &numbered(1..2));
        assert_eq!(numbers(&server.printed()), vec![1; expected.len()], "{policy}");
    }
}

#[test]
fn an_error_route_that_leads_back_ends_in_a_dead_letter() {
    let mut server = Server::start(json!({ "routes": {
        "main": [{ "lua": lua("error('no')"), "on_error": "failed" }, { "to": ["out"] }],
        "failed": [{ "match": "app", "to": "main" }, { "drop": true }],
    } }));
    server.send("app", &numbered(0..1));
    assert!(server.printed().is_empty());
    assert_eq!(sorted_texts(&server.dead_letters(), "reason"), ["hop_limit"]);
}

#[test]
fn a_branch_of_many_cases_tells_records_apart_that_follow_each_other() {
    let case = |field: &str, value: u64| {
        let condition = json!({ "field": field, "equals": value });
        json!({ "if": condition, "route": "side", "tag": format!("{field}={value}") })
    };
    let cases: Vec<_> = (0..5).flat_map(|value| [case("a", value), case("b", value)]).collect();
    let mut server = Server::start(json!({
        "routes": { "main": [{ "branch": cases }, { "to": "out" }], "side": [{ "to": "out" }] },
    }));
    let records =
        [json!({ "a": 1 }), json!({ "b": 1 }), json!({ "a": 1, "b": 2 }), json!({ "a": 9 })];
    server.send("none", &[records.clone(), records].concat());
    let printed = server.await_printed(10);
    let tags = crate::support::records::sorted_texts(&printed, "tag");
    assert_eq!(tags, ["a=1", "a=1", "a=1", "a=1", "b=1", "b=1", "b=2", "b=2", "none", "none"]);
}
