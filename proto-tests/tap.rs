//! `logweir tap`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::process::Process;
use crate::support::records::{from_json_lines, numbered, padded};
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_until};

fn open(server: &Server, words: &[&str]) -> Process {
    let tap = Process::spawn(server.command(&["tap"]).args(words));
    await_notice(&tap, "watching");
    tap
}

fn await_notice(tap: &Process, notice: &str) {
    wait_until(notice, || tap.stderr().lines().last().is_some_and(|last| last.contains(notice)));
}

/// The tag and record of each line, once the tap has exited.
fn seen(tap: Process) -> Vec<Value> {
    let lines = from_json_lines(&tap.finish().expect_success());
    lines.iter().map(|line| json!([line["tag"], line["record"]])).collect()
}

fn steps() -> Value {
    json!([
        { "match": "kube.**", "name": "keep", "grep": { "drop": { "field": "n", "equals": 0 } } },
        { "match": "kube.**", "name": "retag", "rewrite_tag": [{ "tag": "app.${$.n}" }] },
        { "match": "junk", "drop": true },
        { "to": "out" },
    ])
}

#[test]
fn records_are_shown_as_they_are_at_the_chosen_place() {
    let mut server = Server::with_route(steps());
    let record = |tag: &str, n: u64| json!([tag, { "n": n }]);
    let cases = [
        (vec!["kube.*"], vec![record("kube.a", 0), record("kube.a", 1), record("kube.a", 2)]),
        (vec!["**", "--before", "keep"], vec![record("kube.a", 0)]),
        (vec!["**", "--after", "keep"], vec![record("kube.a", 1), record("kube.a", 2)]),
        (vec!["kube.*", "--after", "retag"], vec![record("app.1", 1), record("app.2", 2)]),
        (vec!["app.2", "--after", "retag"], vec![record("app.2", 2)]),
        (vec!["app.*", "--after", "main.to"], vec![record("app.1", 1)]),
        (vec!["**", "--before", "main.drop"], vec![record("junk", 7)]),
    ];
    let taps = cases.map(|(words, expected)| {
        (open(&server, &[&words[..], &["-n", &expected.len().to_string()]].concat()), expected)
    });
    server.send("junk", &numbered(7..8));
    server.send("kube.a", &numbered(0..3));
    for (tap, expected) in taps {
        assert_eq!(seen(tap), expected);
    }
    assert_eq!(server.printed().len(), 2);
}

#[test]
fn fields_choose_the_records() {
    let server = Server::start(json!({}));
    let records = [
        json!({ "level": "info", "http": { "status": 200 }, "log": "fine" }),
        json!({ "level": "error", "http": { "status": 404 }, "log": "a=b" }),
        json!({ "level": "error", "http": { "status": 503 }, "log": "timed out", "a=b": 1 }),
    ];
    let cases: [(&[&str], usize); 7] = [
        (&["--where", "level=error"], 1),
        (&["--where", "log=a=b"], 1),
        (&["--where", "level != info", "--where", "log!~="], 2),
        (&["--where", "$.http.status>=500"], 2),
        (&["--where", "$.http.status=404"], 1),
        (&["--where", "log~^timed"], 2),
        (&["--where", "$['a=b']"], 2),
    ];
    let taps = cases.map(|(words, first)| (open(&server, &[&["a", "-n1"], words].concat()), first));
    server.send("a", &records);
    for (tap, first) in taps {
        assert_eq!(seen(tap), [json!(["a", records[first]])]);
    }
}

#[test]
fn records_cannot_command_the_terminal_and_numbers_stay_exact() {
    let server = Server::start(json!({}));
    let tap = open(&server, &["**", "-n1"]);
    let record = json!({ "\u{1b}[2J": "\u{9b}31m\u{7}\u{7f}\r\n", "big": u64::MAX, "float": 3.0 });
    server.send("a\u{1b}]0;x", std::slice::from_ref(&record));
    let line = tap.finish().expect_success();
    assert!(!line.trim_end().contains(char::is_control), "{line:?}");
    assert_eq!(from_json_lines(&line)[0]["record"], record);
}

#[test]
fn mistakes_are_named() {
    let server = Server::with_route(steps());
    for (words, code, cause) in [
        (&["a", "--before", "retga"][..], 1, "there is no step \"retga\"; did you mean `retag`?"),
        (&["a", "--after", "main.drop"], 1, "use --before"),
        (&["{a"], 2, "closing brace"),
        (&["a", "--where", "n>many"], 2, "many"),
        (&["a", "--where", "n==1"], 2, "write ="),
        (&["a", "--where", "=1"], 2, "a field must come first"),
    ] {
        let finished = server.tool(&[&["tap"], words].concat());
        assert!(finished.code == Some(code) && finished.stderr.contains(cause), "{finished:?}");
    }
}

#[test]
fn a_tap_outlasts_reloads_and_ends_with_the_server() {
    let mut server = Server::with_route(steps());
    let tap = open(&server, &["**", "--before", "retag"]);
    server.reload_with(json!({ "routes": { "main": [{ "to": "out" }] } }));
    await_notice(&tap, "there is no step \"retag\"");
    server.reload_with(json!({ "routes": { "main": [{ "name": "retag", "to": "out" }] } }));
    server.send("a", &numbered(0..2));
    await_notice(&tap, "watching");
    assert_becomes("the records", 2, || tap.lines_from(0).lines().count());
    server.stop();
    tap.finish().expect_failure();
}

#[test]
fn a_stalled_reader_holds_nothing_up_and_learns_what_it_missed() {
    const RECORDS: u64 = 2_000;
    let server = Server::with_route(json!([{ "drop": true }]));
    let mut tap = open(&server, &["**"]);
    tap.signal(Signal::STOP);
    (0..RECORDS / 100).for_each(|_| server.send("a", &padded(0..100, 10_000)));
    tap.signal(Signal::CONT);
    let unseen = || -> u64 {
        tap.stderr().lines().filter_map(|line| line.split(' ').next()?.parse::<u64>().ok()).sum()
    };
    assert_becomes("all records", RECORDS, || tap.lines_from(0).lines().count() as u64 + unseen());
    assert!(unseen() > RECORDS / 2);
}

#[test]
fn a_rare_record_is_found_in_more_traffic_than_a_tap_could_carry() {
    let server = Server::with_route(json!([{ "drop": true }]));
    let tap = open(&server, &["**", "--where", "level=fatal", "-n1"]);
    let mut records = padded(0..100, 100_000);
    records.push(json!({ "level": "fatal" }));
    server.send("a", &records);
    assert_eq!(seen(tap), [json!(["a", { "level": "fatal" }])]);
}

#[test]
fn a_stalled_reader_does_not_keep_the_server_from_stopping() {
    let mut server = Server::with_route(json!([{ "drop": true }]));
    let mut tap = open(&server, &["**"]);
    tap.signal(Signal::STOP);
    (0..5).for_each(|_| server.send("a", &padded(0..100, 10_000)));
    server.stop();
    tap.signal(Signal::CONT);
    tap.finish().expect_failure();
}

#[test]
fn taps_leave_room_for_other_commands() {
    let server = Server::start(json!({}));
    let mut taps: Vec<_> = (0..8).map(|_| open(&server, &["**"])).collect();
    assert!(server.tool(&["tap", "a"]).expect_failure().contains("8 taps are open"));
    server.tool(&["reload"]).expect_success();
    taps.pop();
    wait_until("a free place", || {
        let mut next = Process::spawn(&mut server.command(&["tap", "a"]));
        wait_until("an answer", || next.has_ended() || next.stderr().contains("watching"));
        next.stderr().contains("watching")
    });
}
