//! What became of each stream's records, as `/metrics` and `logweir top` tell it.

use serde_json::{Value, json};

use crate::support::environment::service;
use crate::support::metrics::Metrics;
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::msgpack::pack;
use crate::support::process::run;
use crate::support::prometheus::Prometheus;
use crate::support::records::merged;
use crate::support::records::{numbered, padded};
use crate::support::server::{Server, folder_with, logweir};
use crate::support::wait::{assert_becomes, wait_until};

const FATES: [&str; 4] = ["", "delivered_", "dropped_", "dead_letter_"];

/// In, delivered, dropped and dead-lettered.
fn fates(metrics: &Metrics, unit: &str, labels: &str) -> [u64; 4] {
    FATES.map(|fate| metrics.sum(&format!("logweir_stream_{fate}{unit}_total{{{labels}}}")))
}

#[track_caller]
fn await_fates(server: &Server, labels: &str, expected: [u64; 4]) {
    assert_becomes(labels, expected, || fates(&server.metrics(), "records", labels));
}

#[test]
fn other_tools_files_count_streams_through_a_logweir_filter() {
    let fluentd = "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>\n\
        <filter app>\n@type logweir\nstep STEP\n</filter>\n<match **>\n@type stdout\n</match>\n";
    let classic = "[INPUT]\n Name forward\n Alias forward\n Listen 127.0.0.1\n Port 0\n\
        [FILTER]\n Name logweir\n Step STEP\n Match app\n[OUTPUT]\n Name stdout\n Match *\n";
    let yaml = "pipeline:\n inputs:\n - { name: forward, alias: forward, listen: 127.0.0.1, port: 0 }\n \
        outputs: [{ name: stdout, match: '*' }]\n filters:\n - name: logweir\n   match: app\n   step: { STEP }\n";
    for file in [fluentd, classic, yaml] {
        let with = |step| file.replace("STEP", step);
        let good = with("volume: { labels: { who: '${tag}-${$.team}' } }");
        let server = Server::on_text(folder_with(&[]), &good);
        server.send("other", &[json!({ "team": "b" })]);
        server.send("app", &[json!({ "team": "a" })]);
        let top = server.tool(&["top", "--interval", "1"]).expect_success();
        assert!(top.contains("who=app-a") && !top.contains("other"), "{top}");

        for (step, cause) in [
            ("volume: { lables: {} }", "labels"),
            ("match: x", "takes the tags of its filter"),
            ("volume: { ] }", ""),
        ] {
            let folder = folder_with(&[("file", &with(step))]);
            let error = run(logweir().current_dir(&folder).args(["check", "file"]), "");
            let error = error.expect_failure();
            assert!(error.contains("file:") && !error.contains("file:1:"), "{error}");
            assert!(error.contains(cause), "{error}");
        }
    }
}

/// The equation of docs/metrics.md, with no figure but those of one scrape.
fn await_balance(server: &Server) {
    let sources = "queue_recovered_records input_records_total step_created_records_total";
    let ends = "output_delivered_records_total queue_records step_joined_records_total \
        step_dropped_records_total output_dropped_records_total purged_records_total \
        queue_damaged_records_total";
    assert_becomes("the records that are not accounted for", 0, || {
        let metrics = server.metrics();
        let sum = |names: &str| -> u64 {
            names.split(' ').map(|name| metrics.sum(&format!("logweir_{name}"))).sum()
        };
        sum(sources).abs_diff(sum(ends))
    });
}

#[test]
fn each_fate_is_counted_under_every_volume_step_and_the_accounts_balance() {
    let picky = MockBulk::start();
    picky.answer(|_| Reply::Refuse(vec![(3, 400, "strict_dynamic_mapping_exception")]));
    let code = "function filter(tag, time, record)
          if record.n == 0 then return -1 end
          if record.n == 1 then error('no') end
          return 0
        end";
    let server = Server::start(json!({
        "routes": { "main": [
            { "name": "teams", "volume": { "labels": { "team": "$.team" }, "max_series": 2 } },
            { "name": "tags", "volume": {} },
            { "match": "noise", "drop": true },
            { "lua": { "code": code, "call": "filter" } },
            { "to": ["picky"] },
        ] },
        "outputs": { "picky": picky.output(json!({})) },
    }));
    let record = |n: usize| json!({ "n": n, "team": (["a", "b", "c"][n % 3]) });
    let records: Vec<_> = (0..9).map(record).collect();
    let before = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    server.send("app", &records);
    server.send("noise", &records[..2]);
    await_fates(&server, r#"team="a""#, [4, 1, 2, 1]);
    await_fates(&server, r#"team="b""#, [4, 2, 1, 1]);
    await_fates(&server, r#"overflow="true""#, [3, 3, 0, 0]);
    await_fates(&server, r#"tag="app""#, [9, 6, 1, 2]);
    await_fates(&server, r#"tag="noise""#, [2, 0, 2, 0]);
    await_balance(&server);

    let (metrics, size) = (server.metrics(), pack(&records[0]).len() as u64);
    assert_eq!(fates(&metrics, "bytes", r#"team="a""#), [4, 1, 2, 1].map(|count| count * size));
    for reason in ["script", "drop"] {
        assert_eq!(fates(&metrics, "records", &format!("team=\"a\",reason={reason:?}"))[2], 1);
    }
    let total =
        |fate| metrics.sum(&format!("logweir_volume_{fate}records_total{{step=\"teams\"}}"));
    assert_eq!(FATES.map(total), [11, 6, 3, 2]);
    let seen = metrics.sum(r#"logweir_stream_last_seen_timestamp_seconds{tag="app"}"#);
    assert!((before..before + 600).contains(&seen), "{seen}");
}

fn counting_into(output: Value) -> Server {
    let steps = json!([{ "volume": {} }, { "to": ["out"] }]);
    Server::start(json!({ "routes": { "main": steps }, "outputs": { "out": output } }))
}

#[test]
fn queued_records_keep_their_stream_over_a_restart() {
    let mock = MockBulk::down();
    let mut server = counting_into(mock.output(json!({})));
    server.send("good", &numbered(0..5));
    server.send("junk", &numbered(0..3));
    server.tool(&["buffer", "purge", "--tag", "junk"]).expect_success();
    await_fates(&server, r#"tag="junk",reason="purged""#, [0, 0, 3, 0]);
    await_balance(&server);
    server.kill();
    mock.recover();
    server.restart();
    await_fates(&server, r#"tag="good""#, [0, 5, 0, 0]);
    await_balance(&server);
}

#[test]
fn what_a_full_output_drops_is_counted_by_stream() {
    for when_full in ["drop", "drop_oldest"] {
        let mock = MockBulk::down();
        let server = counting_into(merged(
            mock.output(json!({})),
            &json!({ "when_full": when_full, "max_size": "8KB" }),
        ));
        wait_until("a drop", || {
            server.send("app", &padded(0..200, 100));
            server.metric("logweir_output_dropped_records_total") > 0
        });
        mock.recover();
        server.drain();
        await_balance(&server);
        let count = |name| server.metric(&format!("logweir_{name}_records_total"));
        let [sent, dropped] = ["input", "output_dropped"].map(count);
        await_fates(&server, r#"tag="app""#, [sent, sent - dropped, dropped, 0]);
    }
}

#[test]
fn a_loud_stream_that_comes_after_the_cap_gets_a_series() {
    let server = Server::with_route(json!([{ "volume": { "max_series": 3 } }, { "to": ["out"] }]));
    (0..10).for_each(|n| server.send(&format!("quiet.{n}"), &numbered(0..2)));
    await_fates(&server, "", [20, 20, 0, 0]);
    server.send("loud", &numbered(0..500));
    await_fates(&server, r#"tag="loud""#, [500, 500, 0, 0]);
    await_fates(&server, "", [520, 520, 0, 0]);
    // Only traffic raises the overflow series, and not the past of the stream that gave way.
    assert_eq!(server.metric(r#"logweir_stream_records_total{overflow="true"}"#), 14);
    assert_eq!(server.metrics().series("logweir_stream_records_total").len(), 5);
}

#[test]
fn prometheus_sees_each_record_once_as_a_rise_while_series_come_and_go() {
    let Some(program) = service("PROMETHEUS") else { return };
    let server = Server::with_route(json!([{ "volume": { "max_series": 1 } }, { "drop": true }]));
    let mut prometheus = Prometheus::start(&program, server.http_address());
    let mut sent = 0;
    wait_until("a scrape", || !prometheus.query("logweir_volume_records_total").is_empty());
    for (tag, count) in [("a", 10), ("b", 200), ("quiet", 3), ("c", 2000)] {
        server.send(tag, &numbered(0..count));
        sent += count;
        for name in ["logweir_stream_records_total", "logweir_stream_dropped_records_total"] {
            // `increase` would extrapolate.
            let rises = format!("max_over_time({name}[1h]) - min_over_time({name}[1h])");
            let mut sum = |query: &str| prometheus.query_by("job", query).into_values().sum();
            assert_becomes(tag, [sent; 2], || [sum(name), sum(&rises)]);
        }
    }
    assert_eq!(prometheus.query_by("tag", "logweir_stream_records_total")["c"], 2000);
}

#[test]
fn records_without_an_ack_are_counted_apart() {
    let server = Server::with_route(json!([{ "volume": {} }, { "to": ["out"] }]));
    let unacked = pack(&json!(["app", 1_700_000_000, { "n": 0 }]));
    let acked = pack(&json!(["app", 1_700_000_000, { "n": 1 }, { "chunk": "c" }]));
    let mut sender = server.connect();
    sender.write(&[&unacked[..], &acked, &unacked, &unacked].concat());
    server.send("app", &numbered(0..5));
    await_fates(&server, r#"tag="app""#, [9, 9, 0, 0]);
    assert_eq!(server.metric("logweir_input_unacked_records_total"), 3);
}

#[test]
fn top_shows_the_loudest_streams_and_each_output_as_harmless_text() {
    let mock = MockBulk::down();
    let mut server = counting_into(mock.output(json!({})));
    server.send("quiet", &numbered(0..1));
    server.send("evil\x1b]0;title\x07\n\u{9b}\u{202e}", &numbered(0..20));
    server.send("loud", &numbered(0..300));
    server.await_metric("logweir_output_up", 0);
    let text = server.tool(&["top", "-n", "2", "--interval", "0.1"]).expect_success();
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[3][..5], ["out", "failing", "0.0", "0.0", "321"], "{text}");
    assert_eq!(rows[3].last(), Some(&"ago"), "{text}");
    let streams: Vec<_> = rows[6..].iter().map(|row| (row[4], *row.last().unwrap())).collect();
    let evil = r"tag=evil\u{1b}]0;title\u{7}\n\u{9b}\u{202e}";
    assert_eq!(streams, [("321", "main.volume"), ("300", "tag=loud"), ("20", evil)], "{text}");

    assert!(server.tool(&["top", "-n", "1001"]).stderr.contains("from 1 to 1000"));
    server.kill();
    assert!(server.tool(&["top", "--once"]).expect_failure().contains("no server answers"));
}
