use std::fs;
use std::process::Command;

use serde_json::json;

use super::{UNREAD, append, inputs, messages, rename, tailing};
use crate::support::mock_bulk::MockBulk;
use crate::support::records::merged;
use crate::support::server::{Server, folder_with};
use crate::support::wait::assert_becomes;

#[test]
fn a_renamed_file_is_finished_whether_or_not_it_still_matches() {
    for pattern in ["a.log", "a.log*"] {
        let mut server = tailing(&[("a.log", "1\n")], json!({ "paths": [pattern] }));
        assert_eq!(messages(&mut server, 1), ["1"]);
        append(server.path("a.log"), "2\n");
        rename(&server, "a.log", "a.log.1");
        append(server.path("a.log"), "3\n");
        assert_eq!(messages(&mut server, 2), ["2", "3"]);
        append(server.path("a.log.1"), "late\nunended");
        assert_eq!(messages(&mut server, 2), ["late", "unended"]);
    }
}

#[test]
fn rotations_while_it_is_down_lose_nothing() {
    let files = [("a.log.3", "ancient\n"), ("a.log", "old\n")];
    let mut server = tailing(&files, json!({ "start": "end" }));
    server.await_metric("logweir_tail_files", 1);
    server.kill();
    append(server.path("a.log"), "1\n");
    rename(&server, "a.log", "a.log.2");
    append(server.path("a.log.1"), "2\n");
    append(server.path("a2.log.1"), "another file's\n");
    append(server.path("a.log"), "3\n");
    append(server.path("b.log"), "4\n");
    server.restart();
    assert_eq!(messages(&mut server, 4), ["1", "2", "3", "4"]);
}

#[test]
fn a_truncation_is_seen_after_the_file_has_regrown_and_its_copy_is_finished() {
    for pattern in ["a.log", "a.log*"] {
        let mut server = tailing(&[("a.log", "1\n")], json!({ "paths": [pattern] }));
        assert_eq!(messages(&mut server, 1), ["1"]);
        server.stop();
        append(server.path("a.log"), "2\n");
        fs::copy(server.path("a.log"), server.path("a.log.1")).unwrap();
        fs::write(server.path("a.log"), "a longer line\n").unwrap();
        server.restart();
        assert_eq!(messages(&mut server, 2), ["2", "a longer line"]);
        fs::copy(server.path("a.log"), server.path("a.log.0")).unwrap();
        fs::write(server.path("a.log"), "\0\0\0after a hole, and longer still\n").unwrap();
        assert_eq!(messages(&mut server, 1), ["after a hole, and longer still"]);
    }
}

#[test]
fn a_full_buffer_pauses_reading_and_loses_no_file_that_is_deleted_meanwhile() {
    let index = MockBulk::down();
    let output = merged(index.output(json!({})), &json!({ "max_size": "64KiB" }));
    let lines = |file: usize| {
        let line = |_| format!("{file} {:x} {:x}\n", fastrand::u128(..), fastrand::u128(..));
        String::from_iter((0..10_000).map(line))
    };
    let config = merged(inputs(json!({})), &json!({ "outputs": { "out": output } }));
    let server = Server::start_in(folder_with(&[("a.log", &lines(0))]), config);
    server.await_at_least("logweir_input_records_total", 1);
    for file in 1..3 {
        fs::remove_file(server.path("a.log")).unwrap();
        append(server.path("a.log"), lines(file));
        server.await_metric("logweir_tail_files", file as u64 + 1);
    }
    server.await_at_least(UNREAD, 1_200_000);
    index.recover();
    assert_becomes("the documents", 30_000, || index.stored().len());
    server.await_metric("logweir_tail_files", 1);
}

#[test]
fn a_stop_finishes_the_files_that_the_next_start_would_not_find() {
    let index = MockBulk::down();
    let output = merged(index.output(json!({})), &json!({ "max_size": "64KiB" }));
    let line = |_| format!("{:x} {:x}\n", fastrand::u128(..), fastrand::u128(..));
    let config = merged(inputs(json!({})), &json!({ "outputs": { "out": output } }));
    let first = String::from_iter((0..5000).map(line));
    let mut server = Server::start_in(folder_with(&[("a.log", &first), ("b.log", "")]), config);
    server.await_metric("logweir_input_records_total", 5000);
    append(server.path("a.log"), "moved\n");
    append(server.path("b.log"), "deleted\n");
    fs::create_dir(server.path("old")).unwrap();
    rename(&server, "a.log", "old/a.log");
    fs::remove_file(server.path("b.log")).unwrap();
    server.stop();
    index.recover();
    server.restart();
    assert_becomes("the documents", 5002, || index.stored().len());
}

#[test]
fn the_rest_of_a_file_is_read_from_its_compressed_form() {
    let gzip = |server: &Server, name: &str| {
        assert!(Command::new("gzip").arg(server.path(name)).status().unwrap().success());
    };
    let mut server = tailing(&[("a.log", &"read\n".repeat(1000))], json!({}));
    assert_eq!(messages(&mut server, 1000).len(), 1000);
    server.stop();
    append(server.path("a.log"), "1\n");
    fs::copy(server.path("a.log"), server.path("a.log.1")).unwrap();
    fs::write(server.path("a.log"), "2\n").unwrap();
    gzip(&server, "a.log.1");
    server.restart();
    assert_eq!(messages(&mut server, 2), ["1", "2"]);
    server.stop();
    append(server.path("a.log"), "3\n");
    rename(&server, "a.log", "a.log.2");
    append(server.path("a.log"), "4\n");
    gzip(&server, "a.log.2");
    server.restart();
    assert_eq!(messages(&mut server, 2), ["3", "4"]);
}

#[test]
fn a_copy_that_has_the_inode_of_an_earlier_one_is_not_taken_for_it() {
    let mut server = tailing(&[("a.log", "1\n")], json!({ "paths": ["a.log*"] }));
    assert_eq!(messages(&mut server, 1), ["1"]);
    for (rest, next) in [("2", "3"), ("4", "5")] {
        server.stop();
        append(server.path("a.log"), format!("{rest}\n"));
        fs::copy(server.path("a.log"), server.path("a.log.1")).unwrap();
        fs::write(server.path("a.log"), format!("{next}\n")).unwrap();
        server.restart();
        assert_eq!(messages(&mut server, 2), [rest, next]);
    }
}
