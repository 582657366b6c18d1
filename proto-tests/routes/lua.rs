//! The `lua` stage, as far as it concerns the whole server.

use std::process::Command;

use serde_json::{Value, json};

use super::lua;
use crate::support::otlp::{self, JSON};
use crate::support::process::run;
use crate::support::records::{
    TIMESTAMP, assert_each_once, merged, numbered, numbers, sorted_texts,
};
use crate::support::server::{Server, folder_with};

fn filtering(body: &str) -> Server {
    Server::with_route(json!([{ "name": "script", "lua": lua(body) }, { "to": ["out"] }]))
}

#[test]
fn a_script_file_requires_modules_from_its_own_folder() {
    let script = "local levels = require('lib.levels')
        function enrich(tag, time, record)
          record.level = levels[record.n]
          return 2, time, record
        end";
    let folder = folder_with(&[
        ("filters/enrich.lua", script),
        ("filters/lib/levels.lua", "return { 'info', 'warn' }"),
    ]);
    let step = json!({ "lua": { "script": "filters/enrich.lua", "call": "enrich" } });
    let mut server =
        Server::start_in(folder, json!({ "routes": { "main": [step, { "to": ["out"] }] } }));
    server.send("app", &numbered(1..3));
    assert_eq!(sorted_texts(&server.printed(), "level"), ["info", "warn"]);
}

#[test]
fn return_codes_drop_keep_replace_and_split() {
    let mut server = filtering(
        "record.edited = true
        if record.n == 3 then return 2, time, { { part = 1 }, { part = 2 } } end
        return record.n, 1600000000.5, record",
    );
    server.send("app", &[-1, 0, 1, 2, 3].map(|n| json!({ "n": n })));
    let expected = [
        json!({ "n": 0 }),
        json!({ "n": 1, "edited": true, "@timestamp": "2020-09-13T12:26:40.500000000Z" }),
        json!({ "n": 2, "edited": true }),
        json!({ "part": 1 }),
        json!({ "part": 2 }),
    ];
    let added = json!({ "@timestamp": TIMESTAMP, "tag": "app" });
    assert_eq!(server.printed(), expected.map(|record| merged(added.clone(), &record)));
}

#[test]
fn what_a_script_does_not_touch_does_not_change() {
    let members = r#""z":3.0,"odd":9007199254740993,"null":null,"list":[],"map":{},"a":[7,null,8]"#;
    for body in ["record.added = 1", "for _ in pairs(record) do end record.added = 1"] {
        let mut server = filtering(&format!("{body} return 1, time, record"));
        server.send("app", &[serde_json::from_str(&format!("{{{members}}}")).unwrap()]);
        server.drain();
        let expected = format!(r#"{{{members},"added":1,"@timestamp":"{TIMESTAMP}","tag":"app"}}"#);
        assert_eq!(server.take_output().trim_end(), expected);
    }
}

#[test]
fn a_failing_script_makes_a_dead_letter_and_leaks_nothing() {
    let mut server = filtering(
        "if record.n == 1 then error('cannot redact ' .. record.card) end
        record.card = nil
        return 2, time, record",
    );
    let records = [0, 1, 2].map(|n| json!({ "n": n, "card": "4111-1111" }));
    server.send("app", &records);
    let documents = server.printed();
    assert_eq!(numbers(&documents), [0, 2]);
    for place in [json!(documents).to_string(), server.log(), server.metrics().0] {
        assert!(!place.contains("4111-1111"), "{place}");
    }
    let [letter] = &server.dead_letters()[..] else { panic!("expected one dead letter") };
    assert_eq!(
        ["kind", "at", "tag", "time"].map(|key| &letter[key]),
        ["step", "script", "app", TIMESTAMP]
    );
    assert_eq!(letter["record"], records[1]);
    assert!(letter["detail"].as_str().unwrap().contains("cannot redact"));
    assert!(letter["route_digest"].is_string());
}

#[test]
fn a_script_that_exhausts_its_memory_harms_only_that_record() {
    let mut stage = lua("local hoard = {}
        while record.n == 1 do hoard[#hoard + 1] = string.rep('x', 1000) .. #hoard end
        return 0");
    stage["max_memory"] = "8MiB".into();
    let mut server = Server::with_route(json!([{ "lua": stage }, { "to": ["out"] }]));
    server.send("app", &numbered(0..3));
    assert_eq!(numbers(&server.printed()), [0, 2]);
    assert_eq!(server.dead_letters().len(), 1);
}

#[test]
fn a_script_reaches_files_only_if_its_stage_says_so() {
    for (settings, printed) in [(json!({}), 0), (json!({ "sandbox": false }), 1)] {
        let folder = folder_with(&[("team.txt", "ops")]);
        let path = folder.path().join("team.txt");
        let body = format!("record.team = io.open({path:?}):read() return 2, time, record");
        let stage = merged(lua(&body), &settings);
        let mut server = Server::with_route(json!([{ "lua": stage }, { "to": ["out"] }]));
        server.send("app", &numbered(0..1));
        assert_eq!(sorted_texts(&server.printed(), "team"), vec!["ops"; printed]);
        assert_eq!(server.dead_letters().len(), 1 - printed);
    }
}

#[test]
fn a_script_with_state_sees_the_records_of_every_connection() {
    let code = "local count = 0
        function number(tag, time, record)
          record.n = count
          count = count + 1
          return 2, time, record
        end";
    let mut server = Server::start(json!({
        "workers": 4,
        "routes": { "main": [{ "lua": { "code": code, "call": "number" } }, { "to": ["out"] }] },
    }));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| server.send("app", &vec![json!({}); 500]));
        }
    });
    assert_each_once(&server.printed(), 0..4000);
}

#[test]
fn a_script_with_five_parameters_reads_the_group_and_edits_the_metadata() {
    let code = "function lift(tag, time, group, metadata, record)
          record.scope = group.scope.name
          metadata.otlp.severity_text = metadata.otlp.severity_text:upper()
          return 2, time, metadata, record
        end";
    let mut server =
        Server::with_route(json!([{ "lua": { "code": code, "call": "lift" } }, { "to": ["out"] }]));
    let span_id = "eee19b7ec3c1b174";
    let mut request = otlp::request(&[json!({ "severityText": "warn", "spanId": span_id })]);
    request["resourceLogs"][0]["scopeLogs"][0]["scope"] = json!({ "name": "cart" });
    otlp::export(&server, &[JSON], request.to_string().as_bytes());
    let document = &server.printed()[0];
    assert_eq!(document["scope"], "cart");
    let otel = json!({ "severity_text": "WARN", "span_id": span_id, "scope": { "name": "cart" } });
    assert_eq!(document["otel"], otel);
}

#[test]
fn endless_recursion_through_the_string_library_costs_one_record() {
    let code = "local function deeper(s) return (s:gsub('.', deeper)) end
        function f(tag, time, record) if record.n == 1 then deeper('x') end return 0 end";
    let mut server =
        Server::with_route(json!([{ "lua": { "code": code, "call": "f" } }, { "to": "out" }]));
    server.send("app", &numbered(0..3));
    assert_eq!(numbers(&server.printed()), [0, 2]);
    assert_eq!(server.dead_letters()[0]["reason"], "script_error");
}

/// Counts its calls. Where a record says so, it does `runaway` first.
fn with_runaway(runaway: &str, settings: Value) -> Server {
    let code = format!(
        "function f(tag, time, record) if record.bad then {runaway} end
           calls = (calls or 0) + 1 record.calls = calls return 2, time, record end"
    );
    let lua = json!({ "code": code, "call": "f", "timeout": "300ms", "max_memory": "16MiB" });
    Server::with_route(json!([{ "lua": merged(lua, &settings) }, { "to": "out" }]))
}

fn reasons(server: &Server) -> Vec<Value> {
    server.dead_letters().iter_mut().map(|letter| letter["reason"].take()).collect()
}

#[test]
fn a_runaway_call_costs_its_record_and_the_state() {
    for (runaway, timeout, reason, abandoned) in [
        ("local x = 0 while true do x = x + 1 end", "300ms", "timeout", 0),
        ("all = {} while true do all[#all + 1] = {} end", "60s", "out_of_memory", 0),
        ("string.rep('a', 200):find(string.rep('.-', 12) .. 'b')", "300ms", "timeout", 1),
    ] {
        let mut server = with_runaway(runaway, json!({ "timeout": timeout }));
        server.send("app", &[json!({}), json!({}), json!({ "bad": true }), json!({})]);
        server.send("other", &[json!({})]);
        let calls: Vec<_> =
            server.printed().iter_mut().map(|record| record["calls"].take()).collect();
        assert_eq!(calls, [1, 2, 1, 2], "{runaway}");
        assert_eq!(reasons(&server), [reason]);
        assert_eq!(server.metric("logweir_lua_abandoned_vms"), abandoned, "{runaway}");
        server.stop();
    }
}

#[test]
fn stuck_calls_silence_their_tag_first_and_the_script_only_at_the_cap() {
    // Each call waits for a writer on the pipe.
    let folder = folder_with(&[]);
    let pipe = folder.path().join("pipe");
    run(Command::new("mkfifo").arg(&pipe), "").expect_success();
    let mut server = with_runaway(
        &format!("io.open({pipe:?})"),
        json!({ "sandbox": false, "timeout": "100ms" }),
    );
    let three_bad_and_one_good = [vec![json!({ "bad": true }); 3], numbered(0..1)].concat();
    for tag in ["a", "b", "c"] {
        server.send(tag, &three_bad_and_one_good);
    }
    server.send("good", &numbered(1..2));
    server.send("d", &three_bad_and_one_good);
    server.send("good", &numbered(2..3));
    assert_eq!(server.metric("logweir_lua_abandoned_vms"), 12);
    let of_a_tag = ["timeout", "timeout", "timeout", "cooling"];
    assert_eq!(reasons(&server), [of_a_tag.repeat(4), vec!["stuck"]].concat());

    let _writer = std::fs::File::create(&pipe).unwrap();
    server.await_metric("logweir_lua_abandoned_vms", 0);
    server.send("good", &numbered(3..4));
    assert_eq!(numbers(&server.printed()), [1, 3]);
}
