use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::json;

use super::{UNREAD, append, inputs, messages, tailing};
use crate::inputs::queued;
use crate::support::environment::peer;
use crate::support::net::ReservedPort;
use crate::support::process::Process;
use crate::support::records::merged;
use crate::support::server::{Server, eager_output, folder_with};
use crate::support::wait::wait_until;

#[test]
fn a_reread_repeats_ids_and_times_and_equal_lines_elsewhere_do_not() {
    let down = ReservedPort::new();
    let output = eager_output(json!({ "urls": [down.url()], "index": "logs" }));
    let config = merged(inputs(json!({})), &json!({ "outputs": { "out": output } }));
    let files = [("a.log", "same\nsame\n"), ("b.log", "same\nsame\n")];
    let mut server = Server::start_in(folder_with(&files), config);
    let distinct = |server: &Server, count| {
        let records = queued(server, count);
        assert_eq!(records.len(), count);
        let ids = BTreeSet::from_iter(records.iter().map(|it| it["id"].as_str().unwrap()));
        let timed = records.iter().map(|it| format!("{} {}", it["id"], it["time"]));
        assert_eq!(BTreeSet::from_iter(timed).len(), ids.len());
        ids.len()
    };
    assert_eq!(distinct(&server, 4), 4);
    // As if it had been killed before it wrote the positions.
    let kill_early = |server: &mut Server| {
        server.stop();
        server.edit("data/tail-files.jsonl", |text| text.replace("\"offset\":10", "\"offset\":0"));
    };
    kill_early(&mut server);
    server.restart();
    assert_eq!(distinct(&server, 8), 4);
    kill_early(&mut server);
    fs::write(server.path("a.log"), "same\nelse\n").unwrap();
    server.restart();
    assert_eq!(distinct(&server, 12), 6);
}

#[test]
fn a_reload_keeps_positions_and_a_new_pattern_starts_where_it_is_told() {
    let mut server =
        tailing(&[("a.log", "old\nbeg"), ("b.txt", "old\n")], json!({ "start": "end" }));
    server.await_metric(UNREAD, 3);
    append(server.path("a.log"), "un\n");
    assert_eq!(messages(&mut server, 1), ["begun"]);
    server.reload_with(inputs(json!({ "paths": ["*.log", "*.txt"], "start": "end" })));
    server.await_metric("logweir_tail_files", 2);
    append(server.path("a.log"), "1\n");
    append(server.path("b.txt"), "2\n");
    assert_eq!(messages(&mut server, 2), ["1", "2"]);
}

#[test]
fn fluentds_positions_are_taken_over_once_and_drain_reads_nothing() {
    let folder = folder_with(&[("a.log.1", "sent\n1\n"), ("a.log", "2\n"), ("b.log", "sent\n3\n")]);
    let root = folder.path().display().to_string();
    let entry = |name: &str, now: &str| {
        let inode = fs::metadata(format!("{root}/{now}")).unwrap().ino();
        format!("{root}/{name}\t0000000000000005\t{inode:016x}\n")
    };
    append(format!("{root}/pos"), entry("b.log", "b.log") + &entry("a.log", "a.log.1"));
    let text = format!(
        "<source>\n@type tail\npath {root}/*.log\npos_file {root}/pos\ntag t\nformat none\n</source>
        <source>\n@type prometheus\nbind 127.0.0.1\nport 0\n</source>
        <match t>\n@type stdout\n<format>\n@type json\n</format>\n</match>"
    );
    let mut server = Server::on_text(folder, &text);
    let mut first = messages(&mut server, 3);
    first.sort();
    assert_eq!(first, ["1", "2", "3"]);
    server.stop();
    append(server.path("b.log"), "4\n");
    let drained = server.tool(&["drain", "-c", &format!("{root}/logweir.yaml")]).expect_success();
    assert!(!drained.contains("message"), "{drained}");
    server.restart();
    assert_eq!(messages(&mut server, 1), ["4"]);
}

#[test]
fn fluent_bits_positions_are_taken_over() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    let folder = folder_with(&[("a.log", "sent\n"), ("b.log", "sent\n")]);
    let root = folder.path().display().to_string();
    let input =
        format!("[INPUT]\n name tail\n path {root}/*.log\n db {root}/db\n key message\n tag t\n");
    let own = format!(" read_from_head on\n[OUTPUT]\n name file\n match t\n path {root}\n");
    append(format!("{root}/own.conf"), input.clone() + &own);
    let tool = Process::spawn(Command::new(program).args(["-c", &format!("{root}/own.conf")]));
    wait_until("it to send both lines", || {
        fs::read_to_string(format!("{root}/t")).is_ok_and(|sent| sent.lines().count() == 2)
    });
    drop(tool);
    append(format!("{root}/a.log"), "1\n");
    fs::rename(format!("{root}/a.log"), format!("{root}/a.log.1")).unwrap();
    append(format!("{root}/a.log"), "2\n");
    append(format!("{root}/b.log"), "3\n");
    let rest = "[OUTPUT]\n name stdout\n match t\n format json_lines
[SERVICE]\n http_server on\n http_listen 127.0.0.1\n http_port 0\n";
    let mut first = messages(&mut Server::on_text(folder, &(input + rest)), 3);
    first.sort();
    assert_eq!(first, ["1", "2", "3"]);
}

#[test]
fn lines_that_a_crash_has_read_twice_reach_a_file_once() {
    let output = json!({ "file": { "path": "out" }, "batch": { "max_wait": "1h" } });
    let config = merged(inputs(json!({})), &json!({ "outputs": { "out": output } }));
    let mut server = Server::start_in(folder_with(&[("a.log", "same\nsame\n")]), config);
    let positions = server.path("data/tail-files.jsonl");
    wait_until("the position", || {
        fs::read_to_string(&positions).is_ok_and(|text| text.contains("\"offset\":10"))
    });
    server.kill();
    server.edit("data/tail-files.jsonl", |text| text.replace("\"offset\":10", "\"offset\":0"));
    append(server.path("a.log"), "same\n");
    server.restart();
    server.await_metric("logweir_input_records_total", 3);
    server.stop();
    assert_eq!(fs::read_to_string(server.path("out")).unwrap().lines().count(), 3);
}
