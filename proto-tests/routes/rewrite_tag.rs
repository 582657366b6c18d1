//! The `rewrite_tag` stage.

use serde_json::{Value, json};

use super::{destinations, lua, printing_outputs};
use crate::support::records::{TIMESTAMP, numbers, sorted_texts};
use crate::support::server::Server;

/// A server that rewrites the tags under `in`.
fn rewriting(settings: Value) -> Server {
    Server::with_route(json!([{ "match": "in.**", "rewrite_tag": settings }, { "to": ["out"] }]))
}

fn rule(tag: &str) -> Value {
    json!({ "field": "level", "pattern": "error", "tag": tag })
}

fn error_and_info() -> [Value; 2] {
    ["error", "info"].map(|level| json!({ "level": level }))
}

#[test]
fn the_first_matching_rule_gives_the_tag() {
    let mut server = rewriting(json!([
        { "field": "$.pod.labels['app.io/name']", "pattern": "^(.+)-(.+)$", "tag": "app.$2.$1" },
        { "field": "$.hosts[1]", "pattern": "db", "tag": "${tag[1]}.${tag[-1]}.$0" },
        { "field": "status", "pattern": "^5", "tag": "failed.${$.team:-nobody}.${tag}" },
        { "field": "log", "pattern": ".", "invert": true, "tag": "silent" },
    ]));
    for (record, expected) in [
        (
            json!({ "pod": { "labels": { "app.io/name": "shop-web" } }, "status": 500 }),
            "app.web.shop",
        ),
        (json!({ "hosts": ["web", "old-db-1"] }), "a.b.db"),
        (json!({ "status": 503, "team": "ops" }), "failed.ops.in.a.b"),
        (json!({ "status": "500" }), "failed.nobody.in.a.b"),
        (json!({ "status": 200 }), "silent"),
        (json!({ "status": 200, "log": "fine" }), "in.a.b"),
    ] {
        server.send("in.a.b", std::slice::from_ref(&record));
        let mut document = record;
        document["@timestamp"] = TIMESTAMP.into();
        document["tag"] = expected.into();
        assert_eq!(server.printed(), [document]);
    }
}

#[test]
fn keep_and_unmatched_decide_what_stays_under_the_old_tag() {
    let mut kept_by_its_rule = rule("new");
    kept_by_its_rule["keep"] = true.into();
    let cases: [(Value, &[&str], u64); 5] = [
        (json!([rule("new")]), &["in", "new"], 0),
        (json!({ "rules": [rule("new")], "keep": true }), &["in", "in", "new"], 0),
        (json!([kept_by_its_rule]), &["in", "in", "new"], 0),
        (json!({ "rules": [rule("new")], "unmatched": "drop" }), &["new"], 1),
        (json!({ "rules": [rule("new")], "unmatched": "drop", "keep": true }), &["in", "new"], 1),
    ];
    for (settings, expected, dropped) in cases {
        let mut server = rewriting(settings.clone());
        server.send("in", &error_and_info());
        assert_eq!(sorted_texts(&server.printed(), "tag"), expected, "{settings}");
        assert_eq!(server.metric("logweir_step_dropped_records_total"), dropped, "{settings}");
    }
}

#[test]
fn a_retagged_record_starts_again_at_the_top() {
    let mut server = Server::with_route(json!([
        { "lua": lua("record.seen = (record.seen or '') .. '/' .. tag return 2, time, record") },
        { "match": "in", "rewrite_tag": [rule("new")] },
        { "to": ["out"] },
    ]));
    server.send("in", &error_and_info());
    assert_eq!(sorted_texts(&server.printed(), "seen"), ["/in", "/in/new"]);
}

#[test]
fn a_rule_can_name_the_route_to_start_in() {
    let mut to_alerts = rule("new");
    to_alerts["route"] = "alerts".into();
    let mut server = Server::start(json!({
        "routes": {
            "main": [{ "rewrite_tag": [to_alerts] }, { "to": ["out"] }],
            "alerts": [{ "to": ["pager"] }],
        },
        "outputs": printing_outputs(&["out", "pager"]),
    }));
    server.send("in", &error_and_info());
    assert_eq!(destinations(&mut server), ["out:in", "pager:new"]);
}

#[test]
fn once_never_retags_its_own_output() {
    let mut server = rewriting(json!({ "rules": [rule("${tag}.again")], "once": true }));
    server.send("in", &error_and_info());
    assert_eq!(sorted_texts(&server.printed(), "tag"), ["in", "in.again"]);
}

#[test]
fn a_loop_ends_in_a_dead_letter_and_the_server_still_stops() {
    let mut server = Server::with_route(json!([
        { "match": "a", "rewrite_tag": [rule("b")] },
        { "match": "b", "rewrite_tag": [rule("a")] },
        { "match": "long.**", "rewrite_tag": [rule("${tag}.longer")] },
        { "to": ["out"] },
    ]));
    server.send("a", &error_and_info());
    server.send("long", &error_and_info());
    assert_eq!(sorted_texts(&server.printed(), "level"), ["info", "info"]);
    assert_eq!(sorted_texts(&server.dead_letters(), "reason"), ["hop_limit", "hop_limit"]);
    server.stop();
}

#[test]
fn an_empty_or_endless_tag_harms_only_its_record() {
    let mut server = rewriting(json!([{ "field": "to", "pattern": "^(.*)$", "tag": "$1" }]));
    server.send("in", &["", "fine", &"x".repeat(100_000)].map(|to| json!({ "to": to })));
    assert_eq!(sorted_texts(&server.printed(), "tag"), ["fine"]);
    assert_eq!(sorted_texts(&server.dead_letters(), "reason"), ["bad_tag", "bad_tag"]);
}

#[test]
fn records_keep_their_order_within_each_new_tag() {
    let mut server = rewriting(json!([{ "field": "part", "pattern": ".+", "tag": "part.$0" }]));
    let records: Vec<_> = (0..3000).map(|n| json!({ "n": n, "part": n % 3 })).collect();
    records.chunks(500).for_each(|records| server.send("in", records));
    let documents = server.printed();
    for part in 0..3 {
        let mut own = documents.clone();
        own.retain(|document| document["tag"] == format!("part.{part}"));
        assert_eq!(numbers(&own), Vec::from_iter((part..3000).step_by(3)));
    }
}
