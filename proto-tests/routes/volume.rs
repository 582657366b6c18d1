//! The `volume` stage.

use serde_json::{Value, json};

use crate::support::msgpack::pack;
use crate::support::records::{numbered, padded};
use crate::support::server::Server;
use crate::support::wait::wait_until;

const RECORDS: &str = "logweir_stream_records_total";

fn counting(settings: Value) -> Server {
    Server::with_route(json!([{ "volume": settings }, { "to": ["out"] }]))
}

fn pods(numbers: std::ops::Range<u32>) -> Vec<Value> {
    numbers.map(|n| json!({ "pod": format!("pod-{n}") })).collect()
}

#[test]
fn without_labels_records_and_bytes_are_counted_by_tag() {
    let mut server = counting(json!({}));
    let (small, large) = (numbered(0..3), padded(0..2, 1000));
    server.send("small", &small);
    server.send("large", &large);
    let metrics = server.metrics();
    for (tag, records) in [("small", small), ("large", large)] {
        let bytes: usize = records.iter().map(|record| pack(record).len()).sum();
        let count = |name| metrics.sum(&format!("{name}{{tag={tag:?}}}")) as usize;
        assert_eq!([RECORDS, "logweir_stream_bytes_total"].map(count), [records.len(), bytes]);
    }
    assert_eq!(server.printed().len(), 5);
}

#[test]
fn labels_come_from_fields_and_the_tag() {
    let server =
        counting(json!({ "labels": { "namespace": "$.k8s.namespace", "source": "${tag[0]}" } }));
    let namespaces = [json!("shop"), json!("bank"), json!("shop"), json!(7), json!("a\"b\\\n")];
    server.send("kube.a", &namespaces.map(|name| json!({ "k8s": { "namespace": name } })));
    server.send("host.a", &[json!({ "k8s": { "namespace": "shop" } }), json!({})]);
    let metrics = server.metrics();
    for (labels, expected) in [
        (r#"namespace="shop",source="kube""#, 2),
        (r#"namespace="bank",source="kube""#, 1),
        (r#"namespace="7""#, 1),
        (r#"namespace="a\"b\\\n""#, 1),
        (r#"namespace="shop",source="host""#, 1),
        (r#"source="host""#, 2),
        (r#"overflow="true""#, 0),
    ] {
        assert_eq!(metrics.sum(&format!("{RECORDS}{{{labels}}}")), expected, "{labels}");
    }
    assert_eq!(metrics.sum(RECORDS), 7);
}

#[test]
fn streams_beyond_the_cap_share_one_overflow_series_and_totals_stay_exact() {
    let server = counting(json!({ "labels": { "pod": "$.pod" }, "max_series": 100 }));
    server.send("app", &pods(0..10_000));
    server.send("app", &pods(0..1));
    let metrics = server.metrics();
    assert_eq!(metrics.series(RECORDS).len(), 101);
    assert_eq!(metrics.sum(r#"logweir_stream_records_total{pod="pod-0"}"#), 2);
    assert_eq!(metrics.sum(r#"logweir_stream_records_total{overflow="true"}"#), 9900);
    assert_eq!(
        [RECORDS, "logweir_volume_records_total"].map(|name| metrics.sum(name)),
        [10_001; 2]
    );
}

#[test]
fn idle_series_expire_and_make_room() {
    let settings = json!({ "labels": { "pod": "$.pod" }, "max_series": 2, "expire_after": "1s" });
    let server = counting(settings);
    server.send("app", &pods(0..2));
    wait_until("new pods to take the place of the idle ones", || {
        server.send("app", &pods(2..4));
        let metrics = server.metrics();
        let has = |n| metrics.sum(&format!("{RECORDS}{{pod=\"pod-{n}\"}}")) > 0;
        [0, 1, 2, 3].map(has) == [false, false, true, true]
    });
    let metrics = server.metrics();
    assert_eq!(
        metrics.sum("logweir_volume_records_total"),
        metrics.sum("logweir_input_records_total")
    );
}

#[test]
fn a_retagged_record_counts_once_in_its_stream() {
    let server = Server::with_route(json!([
        { "volume": { "labels": { "pod": "$.pod" } } },
        { "match": "app", "rewrite_tag": [{ "field": "pod", "pattern": ".", "tag": "moved" }] },
        { "to": "out" },
    ]));
    server.send("app", &pods(0..3));
    server.drain();
    let counts = [RECORDS, "logweir_stream_delivered_records_total"];
    assert_eq!(counts.map(|name| server.metric(name)), [3, 3]);
}
