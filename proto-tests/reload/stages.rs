use serde_json::{Value, json};

use super::mark;
use crate::support::records::{numbered, sorted_texts};
use crate::support::server::{Server, folder_with};

fn route(steps: &[Value]) -> Value {
    json!({ "routes": { "main": ([steps, &[json!({ "to": "out" })]].concat()) } })
}

#[test]
fn a_script_keeps_its_state_until_it_or_a_module_changes() {
    let script = "local step, sum = require 'step', 0
        function f(tag, time, record) sum = sum + step return 2, time, { sum = sum } end";
    for sandbox in [true, false] {
        let folder = folder_with(&[("sum.lua", script), ("step.lua", "return 1")]);
        let lua = json!({ "lua": { "script": "sum.lua", "call": "f", "sandbox": sandbox } });
        let mut server = Server::start_in(folder, route(std::slice::from_ref(&lua)));
        let sum_after_reload = |server: &mut Server| {
            server.reload_with(route(&[json!({ "volume": {} }), lua.clone()]));
            server.send("app", &numbered(0..2));
            server.printed()[1]["sum"].clone()
        };
        server.send("app", &numbered(0..1));
        server.printed();
        assert_eq!(sum_after_reload(&mut server), 3);
        server.edit("step.lua", |_| "return 10".to_owned());
        assert_eq!(sum_after_reload(&mut server), 20);
        server.edit("sum.lua", |text| text.replace(", 0", ", 100"));
        assert_eq!(sum_after_reload(&mut server), 120);
    }
}

#[test]
fn series_go_on_while_their_definition_does() {
    let counter = |name: &str, labels: Value| json!({ "name": name, "log_to_metrics": { "name": name, "labels": labels } });
    let volume = json!({ "volume": {} });
    let mut server = Server::start(route(&[
        volume.clone(),
        counter("kept", json!({})),
        counter("moved", json!({})),
        counter("changed", json!({})),
        counter("removed", json!({})),
    ]));
    server.send("app", &numbered(0..3));
    let mut moved = counter("moved", json!({}));
    moved["name"] = json!("another_step");
    server.reload_with(route(&[
        counter("changed", json!({ "n": "$.n" })),
        moved,
        counter("kept", json!({})),
        volume,
    ]));
    server.send("app", &numbered(3..4));
    let metrics = server.metrics();
    let sums =
        ["logweir_stream_records_total", "kept", "moved", "changed"].map(|name| metrics.sum(name));
    assert_eq!(sums, [4, 4, 4, 1]);
    assert!(!metrics.0.contains("# TYPE removed"));
}

#[test]
fn held_lines_stay_held_unless_the_steps_before_them_change() {
    let java = json!({ "multiline": { "parsers": "java", "timeout": "10m" } });
    let send = |server: &Server, line: &str| server.send("app", &[json!({ "log": line })]);
    let mut server = Server::start(route(std::slice::from_ref(&java)));
    send(&server, "java.lang.Exception: one");
    server.reload_with(route(&[java.clone(), mark("after", 1)]));
    send(&server, "\tat a.B.c(B.java:1)");
    assert_eq!(server.metric(r#"logweir_queue_records{queue="held.main.multiline"}"#), 2);

    server.reload_with(route(&[json!({ "volume": {} }), java.clone()]));
    let documents = server.printed();
    assert_eq!(sorted_texts(&documents, "log"), ["java.lang.Exception: one\n\tat a.B.c(B.java:1)"]);
    assert_eq!(documents[0]["after"], 1);

    send(&server, "java.lang.Exception: two");
    server.reload_with(route(&[]));
    assert_eq!(sorted_texts(&server.printed(), "log"), ["java.lang.Exception: two"]);
    server.kill();
    server.restart();
    assert_eq!((server.printed(), server.dead_letters()), (vec![], vec![]));
}

#[test]
fn lines_that_a_reload_has_kept_outlive_a_crash() {
    let java = json!({ "multiline": { "parsers": "java", "timeout": "10m" } });
    let mut server = Server::start(route(std::slice::from_ref(&java)));
    for (version, line) in ["java.lang.Exception: one", "\tat a.B.c(B.java:1)"].iter().enumerate() {
        server.send("app", &[json!({ "log": line })]);
        server.reload_with(route(&[java.clone(), mark("after", version)]));
    }
    for _ in 0..2 {
        server.kill();
        server.restart();
    }
    server.reload_with(route(&[]));
    let joined = ["java.lang.Exception: one\n\tat a.B.c(B.java:1)"];
    assert_eq!(sorted_texts(&server.printed(), "log"), joined);
    assert!(server.dead_letters().is_empty());
}
