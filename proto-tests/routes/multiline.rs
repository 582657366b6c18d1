//! The `multiline` stage across crashes, resends and restarts.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::forward::{Frame, send_until_acked};
use crate::support::mock_bulk::MockBulk;
use crate::support::net::ReservedPort;
use crate::support::records::{from_json_lines, merged, sorted_texts};
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_until};

const HELD: &str = r#"logweir_queue_records{queue="held.main.multiline"}"#;

fn lines(lines: &[&str]) -> Vec<Value> {
    lines.iter().map(|line| json!({ "log": line })).collect()
}

/// No timeout runs out, unless `changes` sets one.
fn java(changes: Value) -> Value {
    json!({ "multiline": merged(json!({ "parsers": "java", "timeout": "10m" }), &changes) })
}

fn indexing(step: Value, index: &MockBulk) -> Server {
    Server::start(json!({
        "routes": { "main": [step, { "to": "out" }] },
        "outputs": { "out": index.output(json!({})) },
    }))
}

fn restart_with_routes(server: &mut Server, routes: Value) {
    server.rewrite(json!({ "routes": routes }));
    server.restart();
}

/// The reason and the text of each.
fn letters(server: &Server) -> Vec<[Value; 2]> {
    let parts = |letter: &Value| [letter["reason"].clone(), letter["record"]["log"].clone()];
    server.dead_letters().iter().map(parts).collect()
}

#[track_caller]
fn assert_accounts(server: &Server, held: u64) {
    assert_becomes("the accounts", (held, 0), || {
        let metrics = server.metrics();
        let sum = |names: &[&str]| -> i64 {
            names.iter().map(|name| metrics.sum(&format!("logweir_{name}")) as i64).sum()
        };
        let sources =
            sum(&["queue_recovered_records", "input_records_total", "step_created_records_total"]);
        let fates = sum(&[
            "output_delivered_records_total",
            "queue_records",
            "step_joined_records_total",
            "step_dropped_records_total",
        ]);
        (metrics.queued(), sources - fates)
    });
}

#[test]
fn interleaved_traces_outlive_a_crash() {
    let index = MockBulk::start();
    let mut server = indexing(java(json!({ "stream": "container" })), &index);
    let frame = |lines: &[(&str, &str)]| -> Vec<_> {
        lines.iter().map(|(container, log)| json!({ "container": container, "log": log })).collect()
    };
    server.send("kube", &frame(&[("a", "a.Error: 1"), ("b", "b.Error: 1"), ("a", "\tat a2")]));
    server.send("kube", &frame(&[("b", "\tat b2"), ("a", "\tat a3")]));
    assert_accounts(&server, 5);
    server.kill();
    server.restart();
    server.send("kube", &frame(&[("a", "\tat a4"), ("b", "\tat b3"), ("a", "a goes on")]));

    assert_accounts(&server, 3);
    assert_eq!(server.metric("logweir_step_failed_records_total"), 0);
    server.stop();
    assert_eq!(
        sorted_texts(&index.stored(), "log"),
        ["a goes on", "a.Error: 1\n\tat a2\n\tat a3\n\tat a4", "b.Error: 1\n\tat b2\n\tat b3"]
    );
    assert!(!server.log().contains("ERROR"));
}

#[test]
fn a_trace_is_flushed_on_timeout_before_and_after_a_crash() {
    let index = MockBulk::start();
    let mut server = indexing(java(json!({ "timeout": "300ms" })), &index);
    server.send("app", &lines(&["a.Error: 1", "\tat 2"]));
    assert_accounts(&server, 0);
    assert_eq!(server.metric(r#"logweir_multiline_flushes_total{reason="timeout"}"#), 1);
    server.send("app", &lines(&["b.Error: 1", "\tat 2"]));
    server.kill();
    server.restart();
    assert_accounts(&server, 0);
    assert_eq!(sorted_texts(&index.stored(), "log"), ["a.Error: 1\n\tat 2", "b.Error: 1\n\tat 2"]);
}

#[test]
fn held_lines_skip_no_redaction_when_the_routes_change_after_a_crash() {
    let (cri, java) =
        (json!({ "multiline": { "parsers": "cri", "timeout": "10m" } }), java(json!({})));
    let redact = json!({ "name": "hide", "redact": { "patterns": ["hunter2"] } });
    let (out, middle) = (json!({ "to": "out" }), json!([java, { "to": "last" }]));
    for (before, after) in [
        (json!({ "main": [cri, redact, java, out] }), json!({ "main": [redact, java, out] })),
        (json!({ "main": [java, redact, out] }), json!({ "main": [redact, java, out] })),
        (
            json!({ "main": [{ "to": "middle" }], "middle": middle, "last": [redact, out] }),
            json!({ "main": [redact, { "to": "middle" }], "middle": middle, "last": [out] }),
        ),
    ] {
        let mut server = Server::start(json!({ "routes": before }));
        server.send("app", &[json!({ "_p": "P", "log": "a.Error: hunter2" })]);
        server.kill();
        restart_with_routes(&mut server, after);
        assert_accounts(&server, 0);
        assert_eq!(server.take_output(), "");

        server.kill();
        server.restart();
        server.tool(&["dead-letters", "replay"]);
        assert_eq!(letters(&server), [["left_open", "a.Error: hunter2"]]);
        server.tool(&["dead-letters", "replay", "--step", "hide"]).expect_success();
        server.stop();
        let printed = server.take_output();
        assert_eq!(from_json_lines(&printed).len(), 1);
        assert!(printed.contains("a.Error: ") && !printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn of_a_journal_whose_step_is_gone_only_what_is_unfinished_becomes_dead_letters() {
    let mut server = Server::with_route(json!([java(json!({})), { "to": "out" }]));
    server.send("slow", &lines(&["slow.Error: 1"]));
    server.send("app", &lines(&["a.Error: 1", "\tat 2"]));
    server.send("app", &lines(&["b.Error: 1"]));
    // A start sees all joins through. The cursor from before the next one makes that look unsent.
    server.kill();
    server.restart();
    let cursor = server.data_dir().join("queues/held.main.multiline/cursor");
    let earlier = std::fs::read(&cursor).unwrap();
    server.send("app", &lines(&["\tat 2", "plain"]));
    server.await_metric(HELD, 1);
    server.await_metric(r#"logweir_queue_records{queue="output.out"}"#, 0);
    server.kill();
    std::fs::write(&cursor, earlier).unwrap();
    restart_with_routes(&mut server, json!({ "main": [{ "name": "end", "to": "out" }] }));

    assert_accounts(&server, 0);
    assert_eq!(server.metric(r#"logweir_step_dropped_records_total{reason="already_joined"}"#), 6);
    assert!(!server.log().contains("--redirect"), "{}", server.log());
    server.kill();
    server.restart();
    assert_eq!(
        letters(&server),
        [["left_open", "slow.Error: 1"], ["left_joined", "b.Error: 1\n\tat 2"]]
    );
    server.tool(&["dead-letters", "replay", "--step", "end"]).expect_success();
    assert!(sorted_texts(&server.printed(), "log").contains(&"slow.Error: 1"));
    server.tool(&["drain"]).expect_success();
}

#[test]
fn a_drain_after_a_crash_waits_for_no_timeout() {
    let index = MockBulk::start();
    let mut server = indexing(java(json!({})), &index);
    server.send("app", &lines(&["a.Error: 1", "\tat 2"]));
    server.kill();
    server.tool(&["drain", "-c", "logweir.yaml", "--expect-empty"]).expect_success();
    server.restart();
    assert_accounts(&server, 0);
    assert_eq!(sorted_texts(&index.stored(), "log"), ["a.Error: 1\n\tat 2"]);
}

#[test]
fn parts_do_not_come_back_after_a_join_and_a_crash() {
    let index = MockBulk::start();
    let mut server = indexing(java(json!({})), &index);
    // It keeps all that follows in the journal.
    server.send("slow", &lines(&["slow.Error: 1"]));
    server.send("app", &lines(&["a.Error: 1", "\tat 2"]));
    server.send("app", &lines(&["\tat 3", "plain"]));
    for _ in 0..2 {
        server.kill();
        server.restart();
        server.await_metric(HELD, 1);
    }
    assert_accounts(&server, 1);
    server.stop();
    assert_eq!(
        sorted_texts(&index.stored(), "log"),
        ["a.Error: 1\n\tat 2\n\tat 3", "plain", "slow.Error: 1"]
    );

    server.restart();
    assert_eq!(server.metric("logweir_queue_recovered_records"), 0);
}

#[test]
fn a_resent_frame_adds_nothing_and_cuts_no_trace() {
    let index = MockBulk::start();
    let mut server = indexing(java(json!({})), &index);
    let frames = [
        &["a.Error: 1", "\tat 2"][..],
        &["\tat 3", "plain", "b.Error: 1", "\tat 2", "c.Error: 1"],
        &["\tat 2"],
        &["\tat 3", "end"],
    ];
    for (number, frame) in frames.iter().enumerate() {
        let frame = Frame::new("app", &lines(frame));
        server.connect().send(&frame);
        server.connect().send(&frame);
        if number == 1 {
            server.kill();
            server.restart();
            server.connect().send(&frame);
        }
    }
    server.await_metric(HELD, 0);
    server.stop();
    assert_eq!(
        sorted_texts(&index.stored(), "log"),
        [
            "a.Error: 1\n\tat 2\n\tat 3",
            "b.Error: 1\n\tat 2",
            "c.Error: 1\n\tat 2\n\tat 3",
            "end",
            "plain"
        ]
    );
}

#[test]
fn a_resend_of_a_frame_that_left_nothing_held_stays_out_of_the_open_record() {
    let index = MockBulk::start();
    let mut server =
        indexing(json!({ "multiline": { "parsers": "cri", "timeout": "10m" } }), &index);
    let frame = |pieces: &[(&str, &str)]| {
        let piece = |(log, mark): &(&str, &str)| json!({ "log": log, "_p": mark });
        Frame::new("app", &pieces.iter().map(piece).collect::<Vec<_>>())
    };
    let whole = frame(&[("one", "F"), ("t", "P"), ("wo", "F")]);
    let mut sender = server.connect();
    for frame in [&whole, &frame(&[("long-", "P")]), &whole] {
        sender.send(frame);
    }
    // In one write, so that they share a batch.
    sender.write(&[&whole.bytes[..], &frame(&[("er-", "P")]).bytes].concat());
    assert!(sender.read().and(sender.read()).is_some());
    sender.send(&frame(&[("tail", "F")]));
    assert_accounts(&server, 0);
    drop(sender);
    server.stop();
    assert_eq!(sorted_texts(&index.stored(), "log"), ["long-er-tail", "one", "two"]);
}

#[test]
fn kills_under_load_leave_each_trace_whole_and_once_also_in_copies() {
    const SENDERS: usize = 3;
    const TRACES: usize = 400;
    const KILLS: usize = 12;
    let (port, indices) = (ReservedPort::new(), [MockBulk::start(), MockBulk::start()]);
    let mut server = Server::start(json!({
        "inputs": { "forward": { "forward": { "listen": port.address() }, "route": "entry" } },
        "routes": {
            "entry": [{ "to": "main" }],
            "main": [java(json!({})), { "copy_to": "copy" }, { "to": "out" }],
        },
        "outputs": { "out": indices[0].output(json!({})), "copy": indices[1].output(json!({})) },
    }));
    let traces = |sender: usize| -> Vec<String> {
        let trace = |n| format!("s{sender}.Error: {n}{}", "\n\tat frame".repeat(n % 9));
        (0..TRACES).map(trace).collect()
    };
    let frames = |sender: usize| -> Vec<_> {
        let text = traces(sender).join("\n");
        let all = lines(&text.split('\n').collect::<Vec<_>>());
        all.chunks(7).map(|lines| Frame::new(&format!("app.{sender}"), lines)).collect()
    };
    let (total, acked) = (SENDERS * frames(0).len(), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for sender in 0..SENDERS {
            let (frames, address, acked) = (frames(sender), port.address(), &acked);
            scope.spawn(move || {
                for frame in frames {
                    send_until_acked(&address, &frame);
                    acked.fetch_add(1, Ordering::Relaxed);
                    std::thread::sleep(Duration::from_millis(5));
                }
            });
        }
        for kill in 1..=KILLS {
            wait_until("more acks", || acked.load(Ordering::Relaxed) >= total * kill / (KILLS + 1));
            server.kill();
            server.restart();
        }
    });
    server.stop();
    let mut expected: Vec<_> = (0..SENDERS).flat_map(traces).collect();
    expected.sort();
    for index in indices {
        assert_eq!(sorted_texts(&index.stored(), "log"), expected);
    }
}

#[test]
fn stopping_flushes_through_every_step_that_holds() {
    let pieces = json!({ "multiline": { "parsers": "docker", "timeout": "10m" } });
    let mut server = Server::start(json!({
        "inputs": { "forward": { "forward": { "listen": "127.0.0.1:0" }, "route": "pieces" } },
        "routes": { "main": [java(json!({})), { "to": "out" }], "pieces": [pieces, { "to": "main" }] },
    }));
    server.send("app", &lines(&["a.Err", "or: 1\n", "\tat "]));
    server.send("app", &lines(&["2\n", "\tat ", "3"]));
    server.stop();
    let printed = from_json_lines(&server.take_output());
    assert_eq!(sorted_texts(&printed, "log"), ["\tat 3", "a.Error: 1\n\tat 2\n"]);
}

#[test]
fn a_record_that_goes_in_circles_through_timeouts_meets_the_hop_limit() {
    let rule = |from, to| json!({ "match": from, "rewrite_tag": [{ "tag": to }] });
    let steps =
        json!([java(json!({ "timeout": "1ms" })), rule("a", "b"), rule("b", "a"), { "to": "out" }]);
    let server = Server::with_route(steps);
    server.send("a", &lines(&["a.Error: 1"]));
    assert_becomes("the dead letters", 1, || server.dead_letters().len());
    assert_eq!(server.dead_letters()[0]["reason"], "hop_limit");
}

#[test]
fn the_journal_gives_its_space_back_even_behind_a_record_that_stays_open() {
    const LIMIT: u64 = 2 << 20;
    let index = MockBulk::start();
    let server = Server::start(json!({
        "buffer": { "max_size": LIMIT.to_string() },
        "routes": { "main": [java(json!({})), { "to": "out" }] },
        "outputs": { "out": index.output(json!({})) },
    }));
    server.send("slow", &lines(&["slow.Error: 1"]));
    let (mut sender, mut random) = (server.connect(), fastrand::Rng::with_seed(1));
    for _ in 0..150 {
        let noise: String = (0..20_000).map(|_| random.alphanumeric()).collect();
        sender.send(&Frame::new("app", &lines(&[&format!("a.Error: {noise}")])));
    }
    sender.send(&Frame::new("app", &lines(&["end"])));
    assert_accounts(&server, 0);
    assert_eq!(index.stored().len(), 152);
    wait_until("the files to go", || {
        let files = server.data_dir().join("queues/held.main.multiline").read_dir().unwrap();
        files.flatten().flat_map(|file| file.metadata()).map(|file| file.len()).sum::<u64>()
            < LIMIT / 8
    });
}
