//! What the metrics port tells.

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::environment::service;
use crate::support::forward::{Frame, entry, usual_time};
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::otlp::{self, PROTOBUF};
use crate::support::prometheus::Prometheus;
use crate::support::records::numbered;
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_until};

/// Expects found, received and created records on one side, and on the other those delivered,
/// queued, made dead letters, joined and dropped.
#[track_caller]
fn assert_accounts(server: &Server, sources: [u64; 3], fates: [u64; 5]) {
    assert_eq!(sources.iter().sum::<u64>(), fates.iter().sum::<u64>());
    assert_becomes("the accounts", (sources, fates), || {
        let metrics = server.metrics();
        let sources = [
            metrics.sum("logweir_queue_recovered_records"),
            metrics.sum("logweir_input_records_total"),
            metrics.sum("logweir_step_created_records_total"),
        ];
        let fates = [
            metrics.sum("logweir_output_delivered_records_total"),
            metrics.queued(),
            metrics.sum(r#"logweir_queue_records{queue="dead-letters"}"#),
            metrics.sum("logweir_step_joined_records_total"),
            metrics.sum("logweir_step_dropped_records_total"),
        ];
        (sources, fates)
    });
}

#[test]
fn every_record_is_accounted_for() {
    let (picky, down) = (MockBulk::start(), MockBulk::down());
    picky.answer(|_| {
        Reply::Refuse(vec![
            (0, 400, "strict_dynamic_mapping_exception"),
            (1, 403, "cluster_block_exception"),
        ])
    });
    let code = "function filter(tag, time, record)
          if record.n == 0 then return -1 end
          if record.n == 1 then error('no') end
          return 2, time, { record, record, record }
        end";
    let rule = json!({ "field": "n", "pattern": "0", "tag": "kept", "keep": true });
    let mut server = Server::start(json!({
        "routes": { "main": [
            { "match": "noise", "drop": true },
            { "match": "script", "lua": { "code": code, "call": "filter" } },
            { "match": "retag", "rewrite_tag": { "rules": [rule], "unmatched": "drop" } },
            { "match": "otlp", "copy_to": ["down"] },
            { "match": "picky", "to": ["picky"] },
            { "to": ["out"] },
        ] },
        "outputs": {
            "out": { "stdout": {} },
            "picky": picky.output(json!({})),
            "down": down.output(json!({})),
        },
    }));
    assert_accounts(&server, [0, 0, 0], [0, 0, 0, 0, 0]);
    server.send("noise", &numbered(0..5));
    assert_accounts(&server, [0, 5, 0], [0, 0, 0, 0, 5]);
    server.send("script", &numbered(0..3));
    assert_accounts(&server, [0, 8, 2], [3, 0, 1, 0, 6]);
    server.send("retag", &numbered(0..2));
    assert_accounts(&server, [0, 10, 3], [5, 0, 1, 0, 7]);
    otlp::export(&server, &[PROTOBUF], &otlp::encode(&numbered(0..4)));
    assert_accounts(&server, [0, 14, 7], [9, 4, 1, 0, 7]);
    server.send("picky", &numbered(0..3));
    assert_accounts(&server, [0, 17, 7], [10, 5, 2, 0, 7]);
    server.connect().send(&Frame::of_entries("bad", &[entry(usual_time(), &json!("no map"))]));
    assert_accounts(&server, [0, 18, 7], [10, 5, 3, 0, 7]);
    assert_eq!(server.metric("logweir_dead_letters_total"), 3);

    server.stop();
    server.restart();
    assert_accounts(&server, [8, 0, 0], [0, 5, 3, 0, 0]);
    picky.recover();
    down.recover();
    assert_accounts(&server, [8, 0, 0], [5, 0, 3, 0, 0]);
}

#[test]
fn the_age_of_the_oldest_record_grows_while_an_output_is_down() {
    let mock = MockBulk::down();
    let server = Server::with_output(mock.output(json!({})));
    let age = || {
        server.metrics().series(r#"logweir_queue_oldest_record_age_seconds{queue="output.out"}"#)[0]
            .1
    };
    assert_eq!(age(), 0.0);
    server.send("app", &numbered(0..1));
    wait_until("the record to age", || age() > 0.3);
    mock.recover();
    assert_becomes("the age", 0.0, age);
    for latency in ["input_ack", "queue_sync", "output_request"] {
        server.await_at_least(&format!("logweir_{latency}_seconds_count"), 1);
    }
}

#[test]
fn prometheus_scrapes_counts_per_namespace() {
    let Some(program) = service("PROMETHEUS") else { return };
    let server = Server::with_route(json!([
        { "volume": { "labels": { "namespace": "$.namespace" }, "max_series": 3 } },
        { "volume": {} },
        { "drop": true },
    ]));
    let mut prometheus = Prometheus::start(&program, server.http_address());
    let counts = [("shop", 30), ("bank", 20), ("q\"uo\\te\n😀", 10), ("one too many", 5)];
    for (namespace, count) in counts {
        server.send("kube", &vec![json!({ "namespace": namespace }); count as usize]);
    }
    let mut expected: BTreeMap<_, _> =
        counts[..3].iter().map(|(name, count)| (name.to_string(), *count)).collect();
    expected.insert(String::new(), 5);
    assert_becomes("the scraped counts", expected, || {
        prometheus.query_by("namespace", r#"logweir_stream_records_total{step="main.volume"}"#)
    });
}
