//! What Lua offers beyond Fluent Bit, as far as it concerns the whole server.

use serde_json::{Value, json};

use super::{destinations, lua, printing_outputs};
use crate::support::otlp::{self, JSON};
use crate::support::process::run;
use crate::support::records::numbered;
use crate::support::server::{Server, folder_with, logweir};

fn configuration(stage: &Value) -> String {
    let config = json!({
        "inputs": { "in": { "forward": {} } },
        "routes": { "main": [{ "lua": stage }, { "drop": true }] },
    });
    config.to_string()
}

#[test]
fn a_retagged_record_starts_over_and_skips_the_script_that_retagged_it() {
    let mut server = Server::start(json!({
        "routes": { "main": [
            { "match": "odd.*", "copy_to": "early" },
            { "lua": lua("if record.n == 1 then require('logweir').set_tag('odd.' .. tag) end") },
            { "to": "late" },
        ] },
        "outputs": printing_outputs(&["early", "late"]),
    }));
    server.send("app", &numbered(0..2));
    assert_eq!(destinations(&mut server), ["early:odd.app", "late:app", "late:odd.app"]);
}

#[test]
fn all_workers_add_to_one_bounded_counter() {
    let code = "local seen = require('logweir').counter('seen_total', { labels = { 'n' }, max_series = 2 })
        function f(tag, time, record) seen:inc(record.n) seen:add(0.5, record.n) end";
    let server = Server::start(json!({
        "workers": 4,
        "routes": { "main": [{ "lua": { "code": code, "call": "f" } }, { "to": "out" }] },
    }));
    for _ in 0..8 {
        server.send("app", &numbered(0..5));
    }
    let expected = [(r#"overflow="true""#, 36.0), (r#"n="0""#, 12.0), (r#"n="1""#, 12.0)];
    assert_eq!(server.metrics().series("seen_total"), expected);
}

#[test]
fn the_log_names_line_and_tag_and_is_not_flooded() {
    let stage =
        lua("\nrequire('logweir').log('warn', 'saw', record.n)\nerror('card ' .. 4111 * 1001)");
    let server = Server::with_route(json!([{ "lua": stage, "on_error": "pass" }, { "to": "out" }]));
    server.send("app", &numbered(0..100));
    let log = server.log();
    assert!(log.contains(r#"at="main.lua:2" tag="app" text="saw 0""#), "{log}");
    assert!(log.contains(r#"at="main.lua:3" tag="app" reason="script_error""#), "{log}");
    assert_eq!(log.matches("a script ").count(), 4, "{log}");
    assert!(!log.contains("card 4115111"), "{log}");
}

#[test]
fn an_edited_resource_reaches_every_document_of_its_group() {
    let code = "function mark(tag, group)
          calls = (calls or 0) + 1
          group.resource = { attributes = { calls = calls } }
          group.scope.name = group.scope.name:upper()
          return 1, group
        end";
    let step = json!({ "lua": { "code": code, "call_group": "mark" } });
    let mut server = Server::with_route(json!([step, { "to": "out" }]));
    let mut request = otlp::request(&vec![json!({}); 3]);
    request["resourceLogs"][0]["scopeLogs"][0]["scope"] = json!({ "name": "cart" });
    otlp::export(&server, &[JSON], request.to_string().as_bytes());
    let otel = json!({ "resource": { "attributes": { "calls": 1 } }, "scope": { "name": "CART" } });
    let found: Vec<_> =
        server.printed().iter_mut().map(|document| document["otel"].take()).collect();
    assert_eq!(found, vec![otel; 3]);
}

#[test]
fn modules_are_found_on_lua_path_with_and_without_the_sandbox() {
    let shared = folder_with(&[("site/words.lua", "return 'hi'")]);
    for sandbox in [true, false] {
        let code = "assert(require('site.words') == 'hi') function f() end";
        let stage = json!({ "code": code, "call": "f", "sandbox": sandbox });
        let folder = folder_with(&[("weir.yaml", &configuration(&stage))]);
        let check = |path: String| {
            run(
                logweir().current_dir(&folder).env("LUA_PATH", path).args(["check", "weir.yaml"]),
                "",
            )
        };
        check(format!("{}/?.lua;;", shared.path().display())).expect_success();
        assert!(check(";;".to_owned()).expect_failure().contains("site.words"));
    }
}

#[test]
fn check_says_how_each_script_runs_and_why() {
    let plain =
        "local json = require('cjson')\nfunction f(tag, time, r) r.b = json.decode(r.a) end";
    let stateful = "n = 0\nfunction f(tag, time, r)\n n = n + 1\n next(r)\nend";
    for (script, parallel, expected) in [
        (plain, None, &["runs on all cores", "takes the projected path, and gets only: a, b"][..]),
        (
            stateful,
            None,
            &[
                "runs on one core, because `n` keeps its value between calls (f.lua:3)",
                "any state that it keeps is shared by all senders",
                "gets whole records, because the record is passed to `next` (f.lua:4)",
            ],
        ),
        (stateful, Some(true), &["runs on all cores because of `parallel: true`, although `n`"]),
    ] {
        let mut stage = json!({ "script": "f.lua", "call": "f" });
        parallel.inspect(|&parallel| stage["parallel"] = parallel.into());
        let folder = folder_with(&[("weir.yaml", &configuration(&stage)), ("f.lua", script)]);
        let said =
            run(logweir().current_dir(&folder).args(["check", "weir.yaml"]), "").expect_success();
        for remark in expected {
            assert!(said.contains(&format!("main.lua: {remark}")), "{said}");
        }
    }
}
