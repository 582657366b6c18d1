//! Keeping and mending what was refused.

use serde_json::{Value, json};

use crate::support::forward::Frame;
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::records::{
    assert_each_once, assert_recent, from_json_lines, merged, numbered, numbers, padded,
};
use crate::support::server::{Server, folder_with};
use crate::support::wait::wait_until;

const CONFIG: &str = "logweir.yaml";
const FAILING: &str = "function f(tag, time, record) record.secret = nil
    if record.n % 2 == 1 then error('odd') end return 2, time, record end";
const MENDED: &str = "function f(tag, time, record) record.secret = nil return 2, time, record end";
const COUNTING: &str =
    "function f(tag, time, record) record.seen = (record.seen or 0) + 1 return 2, time, record end";

fn listed(server: &Server) -> Vec<Value> {
    from_json_lines(&server.tool(&["dead-letters", "ls", "--json"]).expect_success())
}

fn with_failing_script() -> Server {
    let steps = json!([
        { "lua": { "code": COUNTING, "call": "f" } },
        { "lua": { "script": "redact.lua", "call": "f" }, "name": "redact" },
        { "to": "out" },
    ]);
    let mut server = Server::start_in(
        folder_with(&[("redact.lua", FAILING)]),
        json!({ "routes": { "main": steps } }),
    );
    for (tag, range) in [("a", 0..4), ("b", 4..8)] {
        server.send(tag, &range.map(|n| json!({ "n": n, "secret": 1 })).collect::<Vec<_>>());
    }
    assert_eq!(numbers(&server.printed()), [0, 2, 4, 6]);
    server
}

#[test]
fn a_replay_resumes_at_the_stage_that_failed() {
    let mut server = with_failing_script();
    let all = [json!({ "records": 4, "kind": "step", "at": "redact", "reason": "script_error" })];
    assert_eq!(listed(&server), all);
    assert!(
        server
            .tool(&["dead-letters", "replay"])
            .expect_failure()
            .contains("4 records have failed again")
    );
    assert_eq!((listed(&server), server.printed()), (all.to_vec(), Vec::new()));

    server.stop();
    server.edit("redact.lua", |_| MENDED.to_owned());
    server.restart();
    server.tool(&["dead-letters", "replay", "--tag", "b"]).expect_success();
    let replayed = server.printed();
    assert_eq!(numbers(&replayed), [5, 7]);
    assert!(replayed.iter().all(|record| record["seen"] == 1 && record["secret"].is_null()));
    assert_eq!(listed(&server)[0]["records"], 2);
}

#[test]
fn after_its_route_has_changed_a_replay_asks_for_the_step() {
    let mut server = with_failing_script();
    server.stop();
    server.edit("redact.lua", |_| MENDED.to_owned());
    server.edit(CONFIG, |text| text.replace("or 0", "or 10"));
    let replay =
        |more: &[&str]| server.tool(&[&["dead-letters", "replay", "-c", CONFIG], more].concat());
    assert!(replay(&[]).expect_failure().contains("--step"));
    assert!(replay(&["--step", "redakt"]).expect_failure().contains("did you mean `redact`"));
    let printed = replay(&["--step", "redact"]).expect_success();
    assert_eq!(printed.matches(r#""seen":1"#).count(), 4, "{printed}");
    assert!(listed(&server).is_empty());
}

#[test]
fn a_purge_is_counted_has_a_dry_run_and_needs_no_server() {
    let mut server = with_failing_script();
    assert!(
        server.tool(&["dead-letters", "purge", "--dry-run"]).expect_success().contains("redact")
    );
    server.tool(&["dead-letters", "purge", "--reason", "timeout"]).expect_success();
    server.tool(&["dead-letters", "purge", "--tag", "a"]).expect_success();
    assert_eq!(
        (server.metric("logweir_purged_records_total"), server.dead_letters().len()),
        (2, 2)
    );
    let files = server.data_dir().join("queues/dead-letters").read_dir().unwrap();
    let names: Vec<_> =
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    assert!(!names.iter().any(|name| name.starts_with("000000000001")), "{names:?}");
    server.kill();
    assert!(
        server.tool(&["dead-letters", "purge"]).expect_success().contains("2 dead letters purged")
    );
    assert!(listed(&server).is_empty());
}

#[test]
fn what_an_output_rejected_is_replayed_into_that_output() {
    let mock = MockBulk::start();
    mock.answer(|_| Reply::Refuse(vec![(4, 400, "strict_dynamic_mapping_exception")]));
    let server = Server::with_output(mock.output(json!({})));
    server.send("app", &numbered(0..10));
    wait_until("the dead letter", || !server.dead_letters().is_empty());
    mock.recover();
    server.tool(&["dead-letters", "replay"]).expect_success();
    server.drain();
    assert_each_once(&mock.stored(), 0..10);
    assert!(server.dead_letters().is_empty());
}

#[test]
fn a_replay_drops_nothing_for_an_output_that_drops_when_full() {
    let mock = MockBulk::down();
    let lua = json!({ "script": "redact.lua", "call": "f" });
    let config = json!({
        "buffer": { "max_size": "1MiB" },
        "routes": { "main": [{ "match": "odd", "lua": lua }, { "to": "out" }] },
        "outputs": { "out": merged(mock.output(json!({})), &json!({ "when_full": "drop" })) },
    });
    let mut server = Server::start_in(folder_with(&[("redact.lua", FAILING)]), config);
    server.send("odd", &numbered(1..2));
    server.send("app", &padded(2..1500, 1000));
    server.stop();
    server.edit("redact.lua", |_| MENDED.to_owned());
    server.restart();
    server.tool(&["dead-letters", "replay"]).expect_success();
    mock.recover();
    server.drain();
    assert_each_once(&mock.stored(), 1..1500);
}

fn failing_for_tag_bad(dead_letters: Value) -> Server {
    let lua = json!({ "code": "function f() error('no') end", "call": "f" });
    Server::start(json!({
        "dead_letters": dead_letters,
        "routes": { "main": [{ "match": "bad", "lua": lua }, { "to": "out" }] },
    }))
}

#[test]
fn full_dead_letters_hold_back_only_the_tags_that_add_to_them_and_none_is_deleted() {
    let mut server = failing_for_tag_bad(json!({ "max_size": "100KiB" }));
    // The first frame fills them, and the second shows that the tag adds to them.
    padded(0..400, 1000).chunks(200).for_each(|records| server.send("bad", records));
    let mut sender = server.connect();
    let sending = std::thread::spawn(move || sender.send(&Frame::new("bad", &numbered(400..401))));
    server.await_metric("logweir_input_paused_connections", 1);
    assert_eq!(server.metric(r#"logweir_queue_full{queue="dead-letters"}"#), 1);
    server.send("good", &numbered(0..10));
    assert_each_once(&server.printed(), 0..10);
    assert_eq!(server.dead_letters().len(), 400);

    server.tool(&["dead-letters", "purge"]).expect_success();
    sending.join().unwrap();
    assert_eq!(server.dead_letters()[0]["record"]["n"], 400);
}

#[test]
fn dead_letters_expire_only_when_an_expiry_is_set_and_has_passed() {
    let mut server = failing_for_tag_bad(json!({ "expire_after": "1h" }));
    server.send("bad", &numbered(0..3));
    server.stop();
    server.restart();
    assert_recent(&server.dead_letters()[2]["refused"]);
    server.stop();
    assert_eq!(server.dead_letters().len(), 3);

    server.edit(CONFIG, |text| text.replace("1h", "200ms"));
    server.restart();
    server.send("bad", &numbered(3..5));
    server.await_metric(r#"logweir_purged_records_total{reason="expired"}"#, 5);
    assert!(server.dead_letters().is_empty());
}
