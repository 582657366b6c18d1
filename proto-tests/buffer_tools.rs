//! Looking into a data directory, purging it and draining it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::records::{assert_each_once, from_json_lines, merged, numbered, padded};
use crate::support::server::Server;

const CONFIG: &str = "logweir.yaml";

/// Tag `keep` has the numbers up to 100, and `junk.a` and `junk.b` 50 more each. Once the output
/// has failed, it neither tries again nor sends a small batch within the test.
fn with_backlog() -> (MockBulk, Server) {
    let mock = MockBulk::down();
    let pacing = json!({ "retry": { "first_wait": "1h" }, "batch": { "max_records": 15, "max_wait": "1h" } });
    let server = Server::with_output(merged(mock.output(json!({})), &pacing));
    for first in (0..50).step_by(10) {
        for (tag, offset) in [("keep", 0), ("junk.a", 100), ("keep", 50), ("junk.b", 150)] {
            server.send(tag, &numbered(offset + first..offset + first + 10));
        }
    }
    server.await_at_least("logweir_output_failed_requests_total", 4);
    (mock, server)
}

fn lines(server: &Server, words: &[&str]) -> Vec<Value> {
    from_json_lines(&server.tool(words).expect_success())
}

fn queued(server: &Server, more: &[&str]) -> Vec<Value> {
    let lines = lines(server, &[&["buffer", "cat"], more].concat());
    lines.into_iter().map(|mut line| line["record"].take()).collect()
}

#[test]
fn ls_and_cat_show_the_same_whether_or_not_the_server_runs() {
    let (_mock, mut server) = with_backlog();
    let look = |server: &Server| {
        let listed = lines(server, &["buffer", "ls", "--json", "--queue", "output.out"]);
        assert_eq!((listed.len(), &listed[0]["records"]), (1, &json!(200)));
        let by_tag = lines(server, &["buffer", "ls", "--json", "--tag", "**"]);
        let by_tag: Vec<_> =
            by_tag.iter().map(|row| format!("{} {}", row["tag"], row["records"])).collect();
        assert_eq!(by_tag, [r#""junk.a" 50"#, r#""junk.b" 50"#, r#""keep" 100"#]);
        assert_each_once(&queued(server, &["--tag", "junk.*"]), 100..200);
        let error = server.tool(&["buffer", "ls", "--queue", "output.ou"]).expect_failure();
        assert!(error.contains("did you mean `output.out`"), "{error}");
    };
    look(&server);
    server.kill();
    look(&server);
}

#[test]
fn a_tag_cannot_write_to_the_terminal() {
    let (_mock, server) = with_backlog();
    server.send("red\u{1b}[31m\nline\u{9b}", &numbered(0..1));
    for command in ["ls", "cat"] {
        let text = server.tool(&["buffer", command, "--tag", "red*"]).expect_success();
        assert!(text.contains("31m") && !text.contains(['\u{1b}', '\u{9b}']), "{text:?}");
        assert!(!text.contains("\nline"), "{text:?}");
    }
}

#[test]
fn a_purge_on_a_running_server_also_takes_what_its_workers_hold() {
    let (mock, server) = with_backlog();
    let dry = lines(&server, &["buffer", "purge", "--tag", "junk.*", "--dry-run", "--json"]);
    assert_eq!(dry.len(), 2);
    assert_eq!(server.metrics().queued(), 200);
    assert_eq!(server.tool(&["buffer", "purge"]).code, Some(2));

    assert_eq!(lines(&server, &["buffer", "purge", "--tag", "junk.*", "--json"])[0]["purged"], 100);
    let counted = r#"logweir_purged_records_total{queue="output.out",reason="request"}"#;
    assert_eq!((server.metric(counted), server.metrics().queued()), (100, 100));
    mock.recover();
    server.tool(&["drain"]).expect_success();
    assert_each_once(&mock.stored(), 0..100);
}

#[test]
fn a_purge_needs_neither_a_server_nor_its_configuration() {
    let (_mock, mut server) = with_backlog();
    server.kill();
    let printed = server.tool(&["buffer", "purge", "--tag", "junk.a"]).expect_success();
    assert_eq!(printed, "50 records purged\n");
    assert_each_once(&queued(&server, &[]), (0..100).chain(150..200));
}

#[test]
fn a_purge_makes_room_in_a_full_buffer() {
    let mock = MockBulk::down();
    let server = Server::start(json!({
        "buffer": { "max_size": "1MiB" },
        "outputs": { "out": mock.output(json!({})) },
    }));
    server.send("keep", &numbered(0..10));
    server.send("junk", &padded(10..1200, 1000));
    server.await_metric(r#"logweir_queue_full{queue="output.out"}"#, 1);
    server.tool(&["buffer", "purge", "--tag", "junk"]).expect_success();
    server.send("keep", &numbered(10..20));
    assert_each_once(&queued(&server, &[]), 0..20);
}

#[test]
fn verify_finds_a_flipped_bit_and_changes_nothing() {
    let (_mock, mut server) = with_backlog();
    server.kill();
    let verify = || server.tool(&["buffer", "verify", "--json", "--queue", "output.out"]);
    assert_eq!(from_json_lines(&verify().expect_success())[0]["sound_records"], 200);

    let files = std::fs::read_dir(server.data_dir().join("queues/output.out")).unwrap();
    let chunk = files.map(|file| file.unwrap().path()).min().unwrap();
    let mut bytes = std::fs::read(&chunk).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(&chunk, &bytes).unwrap();
    let found = verify();
    let row = &from_json_lines(&found.stdout)[0];
    assert_eq!(
        [&row["sound_records"], &row["damaged_records"], &row["damaged_frames"]],
        [190, 10, 1]
    );
    assert!(found.expect_failure().contains("1 damaged frames with 10 records"));
    assert_eq!(std::fs::read(&chunk).unwrap(), bytes);
}

#[test]
fn drain_keeps_the_records_and_fails_until_it_can_deliver_them() {
    let (mock, mut server) = with_backlog();
    let fails = |server: &Server| {
        let failed = server.tool(&["drain", "-c", CONFIG, "--patience", "500ms", "--json"]);
        assert_eq!(from_json_lines(&failed.stdout)[0]["undelivered"], json!({ "output.out": 200 }));
        assert!(failed.expect_failure().contains("200 in output.out"));
    };
    fails(&server);
    server.kill();
    fails(&server);
    mock.recover();
    server.tool(&["drain", "-c", CONFIG]).expect_success();
    assert_each_once(&mock.stored(), 0..200);
}

#[test]
fn drain_does_not_take_parked_records_for_delivered() {
    let mock = MockBulk::start();
    mock.answer(|_| Reply::Refuse(vec![(0, 403, "cluster_block_exception")]));
    let server = Server::with_output(mock.output(json!({})));
    server.send("app", &numbered(0..2));
    assert!(server.tool(&["drain", "--patience", "2s"]).expect_failure().contains("in parked.out"));
}

#[test]
fn drain_does_not_take_dead_letters_for_delivered() {
    let (mock, mut server) = with_backlog();
    server.kill();
    mock.answer(|_| Reply::Refuse(vec![(7, 400, "strict_dynamic_mapping_exception")]));
    assert!(server.tool(&["drain", "-c", CONFIG]).expect_failure().contains("1 in dead-letters"));
    let again = server.tool(&["drain", "-c", CONFIG]);
    assert!(again.code == Some(0) && again.stderr.contains("1 dead letters from before"));
}

#[test]
fn a_slow_cat_misses_nothing_while_the_server_moves_the_records() {
    let mock = MockBulk::down();
    let server = Server::start(json!({
        "buffer": { "max_size": "4MiB" },
        "outputs": { "out": mock.output(json!({})) },
    }));
    padded(0..2000, 1000).chunks(100).for_each(|records| server.send("app", records));
    let mut cat = server.command(&["buffer", "cat"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut pipe = BufReader::new(cat.stdout.take().unwrap());
    pipe.fill_buf().unwrap();
    mock.recover();
    server.drain();
    assert_eq!(pipe.lines().count(), 2000);
    assert!(cat.wait().unwrap().success());
}

#[test]
fn the_queue_of_a_renamed_output_is_reported_and_can_be_redirected() {
    for running in [false, true] {
        let (mock, mut server) = with_backlog();
        server.kill();
        mock.recover();
        server.edit(CONFIG, |text| text.replace("\"out\"", "\"renamed\""));
        if running {
            server.restart();
            assert_eq!(server.metric(r#"logweir_queue_orphaned_records{queue="output.out"}"#), 200);
            assert!(server.log().contains("no longer names"));
        }
        assert_eq!(queued(&server, &["--queue", "output.out"]).len(), 200);
        let drain = |more: &[&str]| server.tool(&[&["drain", "-c", CONFIG], more].concat());
        assert!(
            drain(&[]).expect_failure().contains("200 in output.out (not in the configuration")
        );
        assert!(drain(&["--redirect", "out=renamd"]).expect_failure().contains("did you mean"));
        assert!(drain(&["--redirect", "ou=renamed"]).expect_failure().contains("did you mean"));
        for _ in 0..2 {
            drain(&["--redirect", "out=renamed"]).expect_success();
        }
        assert_each_once(&mock.stored(), 0..200);
        assert!(queued(&server, &[]).is_empty());
    }
}
