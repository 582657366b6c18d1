//! The `quota` stage and `logweir throttle`. Rates by the day make the counts exact.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{destinations, printing_outputs};
use crate::support::forward::{Frame, Sender, ack};
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::msgpack::pack;
use crate::support::process::run;
use crate::support::records::merged;
use crate::support::server::{Server, folder_with, logweir};
use crate::support::wait::{assert_becomes, wait_until};

const DROPPED: &str = r#"logweir_step_dropped_records_total{reason="quota"}"#;
const NO_ROOM: &str = r#"logweir_step_dropped_records_total{reason="buffer_quota"}"#;
const EXCESS: &str = "logweir_quota_excess_records_total";
const PAUSED: &str = "logweir_input_paused_connections";

fn step(settings: Value) -> Value {
    json!({ "quota": merged(json!({ "key": "$.k8s.ns", "summary": false }), &settings) })
}

fn limiting(settings: Value) -> Server {
    Server::with_route(json!([step(settings), { "to": ["out"] }]))
}

/// All of one size.
fn of(namespace: &str, numbers: Range<u64>) -> Vec<Value> {
    let record = |n| json!({ "k8s": { "ns": namespace, "pod": "p" }, "log": format!("{n:060}") });
    numbers.map(record).collect()
}

fn counts<const N: usize>(documents: &[Value], namespaces: [&str; N]) -> [usize; N] {
    namespaces.map(|name| documents.iter().filter(|it| it["k8s"]["ns"] == name).count())
}

fn passed(server: &mut Server, namespace: &str, count: u64) -> usize {
    server.send("app", &of(namespace, 0..count));
    server.printed().len()
}

#[test]
fn each_key_has_its_own_rate_and_the_excess_is_counted() {
    let size = pack(&of("b", 0..1)[0]).len();
    let overrides = json!({
        "b": format!("{}B/d", size * 7),
        "c": "unlimited",
        "d": { "burst": 20 },
    });
    let mut server = limiting(json!({ "rate": "10/d", "overrides": overrides }));
    let mixed = (0..50).flat_map(|n| ["a", "b", "c", "d"].map(|name| of(name, n..n + 1)));
    server.send("app", &mixed.flatten().chain(of("e", 0..3)).collect::<Vec<_>>());
    assert_eq!(counts(&server.printed(), ["a", "b", "c", "d", "e"]), [10, 7, 50, 20, 3]);
    assert_eq!([DROPPED, EXCESS].map(|name| server.metric(name)), [113, 113]);
    assert_eq!(server.metric("logweir_quota_excess_bytes_total"), 113 * size as u64);
}

#[test]
fn a_volume_step_tells_whose_records_were_dropped() {
    let volume = json!({ "volume": { "labels": { "ns": "$.k8s.ns" } } });
    let server =
        Server::with_route(json!([volume, step(json!({ "rate": "3/d" })), { "to": ["out"] }]));
    server.send("app", &[of("a", 0..9), of("b", 0..4), of("c", 0..3)].concat());
    let dropped = |name| {
        server.metric(&format!(
            r#"logweir_stream_dropped_records_total{{ns="{name}",reason="quota"}}"#
        ))
    };
    assert_eq!(["a", "b", "c"].map(dropped), [6, 1, 0]);
}

#[test]
fn the_excess_can_be_sampled_or_routed() {
    let mut server = limiting(json!({ "rate": "10/d", "excess": { "sample": 20 } }));
    assert_eq!(passed(&mut server, "a", 110), 15);
    assert_eq!([DROPPED, EXCESS].map(|name| server.metric(name)), [95, 100]);

    let quota = step(json!({ "rate": "1/d", "excess": { "route": "spill" } }));
    let mut server = Server::start(json!({
        "routes": { "main": [quota, { "to": ["dear"] }], "spill": [{ "to": ["cheap"] }] },
        "outputs": printing_outputs(&["dear", "cheap"]),
    }));
    server.send("app", &of("a", 0..3));
    assert_eq!(destinations(&mut server), ["cheap:app", "cheap:app", "dear:app"]);
}

#[test]
fn a_summary_goes_where_the_keys_records_go() {
    let quota = json!({ "rate": "2/d", "summary": true, "summary_fields": ["team"] });
    let retag = json!([{ "field": "$.k8s.ns", "pattern": "^(.+)$", "tag": "ns.$1" }]);
    let mut server = Server::start(json!({
        "routes": { "main": [
            merged(step(merged(quota, &json!({ "report_every": "200ms" }))), &json!({ "match": "app" })),
            { "match": "app", "rewrite_tag": retag },
            { "to": ["out"] },
        ] },
        "outputs": printing_outputs(&["out"]),
    }));
    let loud = of("a", 0..9).into_iter().map(|record| merged(record, &json!({ "team": "t" })));
    server.send("app", &loud.chain(of("b", 0..2)).collect::<Vec<_>>());
    let summary = server.await_printed(5).pop().unwrap();
    assert_eq!([&summary["out"], &summary["team"], &summary["k8s"]["pod"]], ["ns.a", "t", "p"]);
    assert_eq!(summary["logweir_quota"]["dropped"], 7);
    assert!(summary["message"].as_str().unwrap().contains("\"a\" is over its quota of 2 records"));
    assert!(summary.get("log").is_none());
    assert_eq!(server.metric("logweir_step_created_records_total"), 1);
}

#[test]
fn keys_beyond_the_cap_share_a_quota_and_idle_ones_are_forgotten() {
    let mut server =
        limiting(json!({ "rate": "5/d", "max_keys": 10, "overrides": { "own": "7/d" } }));
    let many = (0..1000).flat_map(|n| of(&n.to_string(), 0..1));
    server.send("app", &many.collect::<Vec<_>>());
    assert_eq!(server.printed().len(), 15);
    assert_eq!(passed(&mut server, "own", 9), 7);
    server.await_metric("logweir_quota_keys", 12);

    let server = limiting(json!({ "rate": "2/s" }));
    server.send("app", &of("a", 0..2));
    server.await_metric("logweir_quota_keys", 1);
    server.await_metric("logweir_quota_keys", 0);
}

#[test]
fn a_throttle_is_set_listed_kept_over_a_reload_and_lifted() {
    let mut server = limiting(json!({ "overrides": { "b": "4/d" } }));
    assert_eq!([passed(&mut server, "a", 9), passed(&mut server, "b", 3)], [9, 3]);
    server.tool(&["throttle", "a", "2/d", "--for", "2h"]).expect_success();
    assert_eq!(passed(&mut server, "a", 9), 2);
    let listed = server.tool(&["throttle"]).expect_success();
    assert!(
        listed.starts_with("main.quota: \"a\" is over 2 records in 24h, throttled for "),
        "{listed}"
    );

    let changed = step(json!({ "overrides": { "b": "4/d", "c": "1/d" } }));
    server.reload_with(json!({ "routes": { "main": [changed, { "to": ["out"] }] } }));
    assert_eq!(["a", "b", "c"].map(|name| passed(&mut server, name, 9)), [0, 1, 1]);

    server.tool(&["throttle", "a", "--lift"]).expect_success();
    assert_eq!(passed(&mut server, "a", 9), 9);
    server.tool(&["throttle", "a", "1/d", "--for", "300ms"]).expect_success();
    wait_until("the throttle's end", || passed(&mut server, "a", 9) == 9);
}

#[test]
fn mistakes_are_named() {
    let server = limiting(json!({}));
    for (words, said) in [
        (&["throttle", "a", "fast"][..], "not a rate"),
        (&["throttle", "a", "1", "--for", "long"], "not a duration"),
        (&["throttle", "a", "--lift"], "has no throttle"),
        (&["throttle", "a", "1", "--step", "main.quote"], "main.quota"),
    ] {
        assert!(server.tool(words).expect_failure().contains(said), "{words:?}");
    }
    for (settings, said) in [
        (json!({ "rate": "1MiB/s", "burst": 5 }), "of the same kind"),
        (json!({ "overrides": { "a": "0/s" } }), "not a rate"),
        (json!({ "excess": { "route": "nowhere" } }), "no route"),
    ] {
        server.rewrite(json!({ "routes": { "main": [step(settings), { "to": ["out"] }] } }));
        assert!(server.tool(&["reload"]).expect_failure().contains(said), "{said}");
    }
    let plain = Server::start(json!({}));
    assert!(plain.tool(&["throttle", "a", "1"]).expect_failure().contains("add one"));
}

/// Sends a frame that has to wait, and gives what waits for its ack.
fn stall(server: &Server, mut sender: Sender, frame: Frame) -> impl FnOnce() + use<> {
    sender.write(&frame.bytes);
    server.await_metric(PAUSED, 1);
    move || assert_eq!(sender.read(), Some(ack(&frame.chunk)))
}

#[test]
fn a_slowed_sender_waits_alone_and_loses_nothing() {
    let retag = json!([{ "field": "$.k8s.ns", "pattern": "^(.+)$", "tag": "ns.$1" }]);
    let mut server = Server::start(json!({
        "workers": 1,
        "routes": { "main": [
            { "match": "pod.*", "rewrite_tag": retag },
            step(json!({ "excess": "slow" })),
            { "to": ["out"] },
        ] },
    }));
    server.tool(&["throttle", "a", "5/d"]).expect_success();
    let mut loud = server.connect();
    loud.send(&Frame::new("pod.a", &of("a", 0..10)));
    let acked = stall(&server, loud, Frame::new("pod.a", &of("a", 10..20)));
    server.send("pod.b", &of("b", 0..30));
    assert_eq!(counts(&server.printed(), ["a", "b"]), [10, 30]);

    server.tool(&["throttle", "a", "--lift"]).expect_success();
    acked();
    assert_eq!(counts(&server.printed(), ["a"]), [10]);
    assert_eq!(server.metric(DROPPED), 0);
}

#[test]
fn slowed_senders_keep_to_the_rate_together() {
    let mut server = limiting(json!({ "rate": "1000/s", "burst": 100, "excess": "slow" }));
    let started = Instant::now();
    std::thread::scope(|scope| {
        for tag in ["one", "two"] {
            let mut sender = server.connect();
            let frame = move |n: u64| Frame::new(tag, &of("a", n * 100..n * 100 + 100));
            scope.spawn(move || (0..8).for_each(|n| sender.send(&frame(n))));
        }
    });
    // The burst and each sender's last frame are not waited for.
    assert!(started.elapsed() >= Duration::from_millis(1300));
    assert_eq!(server.printed().len(), 1600);
}

#[test]
fn in_an_outage_a_key_fills_only_its_share_and_only_where_its_records_wait() {
    let (index, size) = (MockBulk::down(), pack(&of("a", 0..1)[0]).len());
    let elsewhere = json!([{ "field": "$.k8s.ns", "pattern": "^c$", "tag": "healthy" }]);
    let mut server = Server::start(json!({
        "routes": { "main": [
            merged(step(json!({ "max_buffered": size * 20 })), &json!({ "match": "app" })),
            { "match": "app", "rewrite_tag": elsewhere },
            { "match": "healthy", "to": ["out"] },
            { "to": ["index"] },
        ] },
        "outputs": { "out": { "stdout": {} }, "index": index.output(json!({})) },
    }));
    let healthy = r#"logweir_queue_records{queue="output.out"}"#;
    for _ in 0..4 {
        server.send("app", &[of("a", 0..15), of("b", 0..2), of("c", 0..15)].concat());
        server.await_metric(healthy, 0);
    }
    assert_eq!(server.metric(NO_ROOM), 40);
    index.recover();
    assert_eq!(counts(&server.printed(), ["c"]), [60]);
    assert_eq!(counts(&index.stored(), ["a", "b"]), [20, 8]);

    server.send("app", &of("a", 0..15));
    assert_becomes("the documents", 43, || index.stored().len());
}

#[test]
fn records_that_multiline_gives_out_together_count_for_their_own_keys() {
    let line = |name| json!({ "k8s": { "ns": name }, "log": "java.lang.RuntimeException: no" });
    let (index, size) = (MockBulk::down(), pack(&line("a")).len());
    let quota = step(json!({ "max_buffered": size * 3 }));
    let joining = json!({ "multiline": { "parsers": "java", "timeout": "1h" } });
    let routes = |steps| json!({ "main": steps });
    let mut server = Server::start(json!({
        "routes": routes(json!([joining, quota, { "to": ["out"] }])),
        "outputs": { "out": index.output(json!({})) },
    }));
    for name in ["a", "b", "c", "d", "e"] {
        server.send(name, &[line(name)]);
    }
    server.reload_with(json!({ "routes": routes(json!([quota, { "to": ["out"] }])) }));
    server.await_metric(r#"logweir_queue_records{queue="output.out"}"#, 5);
    server.send("a", &vec![line("a"); 5]);
    assert_eq!(server.metric(NO_ROOM), 3);
}

/// Each key has room for 20 records.
fn sharing(index: &MockBulk) -> Server {
    let quota = step(json!({ "max_buffered": pack(&of("a", 0..1)[0]).len() * 20 }));
    Server::start(json!({
        "routes": { "main": [quota, { "to": ["out"] }] },
        "outputs": { "out": index.output(json!({})) },
    }))
}

/// How many more records of the key its share takes.
fn room(server: &Server, namespace: &str) -> u64 {
    let before = server.metric(NO_ROOM);
    server.send(namespace, &of(namespace, 0..30));
    30 + before - server.metric(NO_ROOM)
}

#[test]
fn a_share_outlasts_a_restart_and_a_purge_frees_only_what_it_removes() {
    let index = MockBulk::down();
    let mut server = sharing(&index);
    server.send("a", &of("a", 0..15));
    server.send("b", &of("b", 0..12));
    server.kill();
    server.restart();
    assert_eq!([room(&server, "b"), room(&server, "c")], [8, 20]);
    server.tool(&["buffer", "purge", "--tag", "b"]).expect_success();
    assert_eq!(["a", "b", "c"].map(|name| room(&server, name)), [5, 20, 0]);

    server.stop();
    index.recover();
    server.restart();
    server.drain();
    assert_eq!(room(&server, "a"), 20);
}

#[test]
fn parked_records_count_for_their_share() {
    let index = MockBulk::start();
    index.answer(|_| Reply::Refuse(vec![(7, 403, "cluster_block_exception")]));
    let server = sharing(&index);
    let blocked = json!({ "n": 7, "k8s": { "ns": "a" }, "log": "x".repeat(4000) });
    server.send("a", &[blocked]);
    server.await_at_least(r#"logweir_queue_records{queue="parked.out"}"#, 1);
    server.await_metric(r#"logweir_queue_records{queue="output.out"}"#, 0);
    assert_eq!(room(&server, "a"), 0);
    index.recover();
    server.drain();
    assert_eq!(room(&server, "a"), 20);
}

#[test]
fn held_records_count_for_their_share_also_after_a_crash() {
    let line = [json!({ "k8s": { "ns": "a" }, "log": "java.lang.RuntimeException: no" })];
    let quota = step(json!({ "max_buffered": pack(&line[0]).len() * 2 }));
    let joining = json!({ "multiline": { "parsers": "java", "timeout": "1h" } });
    let mut server = Server::with_route(json!([quota, joining, { "to": ["out"] }]));
    ["one", "two", "three"].iter().for_each(|tag| server.send(tag, &line));
    assert_eq!(server.metric(NO_ROOM), 1);
    server.kill();
    server.restart();
    assert_eq!(room(&server, "a"), 0);

    server.reload_with(json!({ "routes": { "main": [quota, { "to": ["out"] }] } }));
    server.await_printed(2);
    wait_until("room", || room(&server, "a") > 0);
}

#[test]
fn a_full_share_can_slow_its_senders_until_the_output_is_back() {
    let index = MockBulk::down();
    let quota = step(json!({ "max_buffered": "1KiB", "excess": "slow" }));
    let server = Server::start(json!({
        "routes": { "main": [quota, { "to": ["out"] }] },
        "outputs": { "out": index.output(json!({})) },
    }));
    let mut loud = server.connect();
    loud.send(&Frame::new("a", &of("a", 0..20)));
    let acked = stall(&server, loud, Frame::new("a", &of("a", 20..40)));
    server.send("b", &of("b", 0..3));
    assert_eq!(server.metrics().queued(), 23);
    index.recover();
    acked();
    assert_becomes("the documents", [40, 3], || counts(&index.stored(), ["a", "b"]));
}

/// The file's server, and one on what `convert` makes of it.
fn imported(text: &str) -> [Server; 2] {
    let folder = folder_with(&[("in.conf", text)]);
    let converted = run(logweir().current_dir(&folder).args(["convert", "in.conf"]), "");
    [text, &converted.expect_success()].map(|text| Server::on_text(folder_with(&[]), text))
}

#[test]
fn fluent_bits_throttle_lets_a_window_through() {
    let text = "[INPUT]\n  Name forward\n  Alias forward\n  Listen 127.0.0.1\n  Port 0\n\
        [FILTER]\n  Name throttle\n  Match *\n  Rate 2.5\n  Window 3\n  Interval 1h\n\
        [OUTPUT]\n  Name stdout\n  Match *\n  Format json_lines\n";
    for mut server in imported(text) {
        server.send("app", &[of("a", 0..5), of("b", 0..5)].concat());
        server.stop();
        assert_eq!(server.take_output().lines().count(), 8);
    }
}

#[test]
fn fluentds_throttle_limits_each_group_or_only_warns() {
    for (drops, expected) in [(true, 5), (false, 11)] {
        let text = format!(
            "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>\n\
            <filter **>\n@type throttle\ngroup_key k8s.ns,k8s.pod\ngroup_bucket_limit 3\n\
            group_bucket_period_s 3600\ngroup_drop_logs {drops}\n</filter>\n\
            <match app>\n@type stdout\n</match>\n"
        );
        for mut server in imported(&text) {
            server.send("app", &[of("a", 0..9), of("b", 0..2)].concat());
            assert!(server.tool(&["throttle"]).expect_success().contains("\"a/p\" is over"));
            server.stop();
            assert_eq!(server.take_output().lines().count(), expected);
            assert!(server.log().contains("over its quota"));
        }
    }
}

#[test]
fn a_slash_in_a_value_does_not_make_two_keys_one() {
    let overrides = json!({ "a/b/c": "2/d" });
    let mut server =
        limiting(json!({ "key": "${$.x}/${$.y}", "rate": "1/d", "overrides": overrides }));
    for (x, y, allowed) in [("a", "b/c", 2), ("a/b", "c", 1), ("a%2Fb", "c", 1)] {
        server.send("app", &vec![json!({ "x": x, "y": y }); 3]);
        assert_eq!(server.printed().len(), allowed, "{x} {y}");
    }
}
