//! Once in an index: a resend is indexed once, and records that only look alike are never merged.

use serde_json::json;

use crate::support::forward::{Frame, entries, entry, event_time, usual_time};
use crate::support::msgpack::{Packed, array, bin, pack};
use crate::support::opensearch::OpenSearch;
use crate::support::otlp::{self, PROTOBUF};
use crate::support::records::{
    SECONDS, assert_each_once, gzip, numbered, numbers, padded, sorted_texts,
};
use crate::support::server::Server;

const DUPLICATES: &str = "logweir_opensearch_duplicates_total";

fn entry_at(nanos: u32, n: u64) -> Packed {
    entry(event_time(SECONDS, nanos), &json!({ "n": n }))
}

#[test]
fn a_resend_is_indexed_once_after_a_kill_and_on_another_replica() {
    let Some(cluster) = OpenSearch::find() else { return };
    let fluentd = json!({ "chunk": "YJ3kq1mB0dWl5m2vXo8xzg==\n" });
    let zipped = bin(gzip(&entries(&numbered(10..20)).concat()));
    let frames = [
        Frame::new("fine", &numbered(0..10)),
        Frame::of_parts("gzip", &[zipped], json!({ "compressed": "gzip" })),
        Frame::of_parts("coarse", &[bin([entry_at(0, 20), entry_at(0, 21)].concat())], fluentd),
    ];
    let request = otlp::encode(&numbered(22..30));
    let send_all = |server: &Server| {
        frames.iter().for_each(|frame| server.connect().send(frame));
        otlp::export(server, &[PROTOBUF], &request);
        server.drain();
    };

    let mut server = Server::with_output(cluster.output(json!({})));
    send_all(&server);
    send_all(&server);
    assert_eq!(server.metric(DUPLICATES), 30);
    server.kill();
    server.restart();
    send_all(&server);
    let replica = Server::with_output(cluster.output(json!({})));
    send_all(&replica);
    assert_eq!(replica.metric(DUPLICATES), 30);
    assert_each_once(&cluster.documents(), 0..30);
    assert!(server.dead_letters().is_empty());
}

#[test]
fn a_resend_is_recognised_whether_or_not_it_was_spooled() {
    let Some(cluster) = OpenSearch::find() else { return };
    let mappings = json!({ "properties": { "log": { "type": "text", "index": false } } });
    cluster.call("PUT", &cluster.name, json!({ "mappings": mappings }));
    let frame = Frame::new("app", &padded(0..300, 10_000));
    for memory in ["1MiB", "256MiB"] {
        let server = Server::start(json!({
            "buffer": { "max_memory": memory },
            "outputs": { "out": cluster.output(json!({})) },
        }));
        server.connect().send(&frame);
        server.drain();
    }
    assert_each_once(&cluster.documents(), 0..300);
}

#[test]
fn records_that_only_look_alike_stay_apart() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({})));
    // Fluent Bit's ids are not unique; some versions give this one to every record.
    let frame = |tag, parts: &[Packed]| {
        Frame::of_parts(tag, parts, json!({ "chunk": "z4PhNX7vuL3xVChQ1m2ABw==" }))
    };
    let single = |tag, nanos, n| frame(tag, &[array(&[entry_at(nanos, n)])]);
    let fine = 123_456_789;
    let frames = [
        // Equal lines in one frame.
        frame("app", &[array(&[entry_at(fine, 0), entry_at(fine, 0)])]),
        // Equal frames, with times that were parsed to seconds or milliseconds.
        single("app", 0, 1),
        single("app", 0, 1),
        single("app", 123_000_000, 2),
        single("app", 123_000_000, 2),
        single("app", 122_999_906, 3),
        single("app", 122_999_906, 3),
        // Equal frames in Message mode.
        frame("app", &[usual_time(), pack(&json!({ "n": 4 }))]),
        frame("app", &[usual_time(), pack(&json!({ "n": 4 }))]),
        // One chunk under two tags.
        single("app", fine, 5),
        single("other", fine, 5),
        // Equal entries under two chunk ids.
        Frame::new("app", &numbered(6..7)),
        Frame::new("app", &numbered(6..7)),
    ];
    frames.iter().for_each(|frame| server.connect().send(frame));
    let mut coarse = otlp::log_record(&json!({ "n": 7 }));
    coarse["timeUnixNano"] = "1700000000123000000".into();
    let request = otlp::to_protobuf(&otlp::request(&[coarse]));
    (0..2).for_each(|_| otlp::export(&server, &[PROTOBUF], &request));
    server.drain();

    let mut found = numbers(&cluster.documents());
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter((0..8).flat_map(|n| [n, n])));
}

#[test]
fn copies_and_splits_stay_apart_and_their_resend_is_indexed_once() {
    let Some(cluster) = OpenSearch::find() else { return };
    let split = "function split(tag, time, record) return 2, time, { record, record } end";
    let rule = json!({ "field": "n", "pattern": ".", "tag": "kept", "keep": true });
    let output = cluster.output(json!({ "tag_key": "tag" }));
    let server = Server::start(json!({
        "routes": {
            "main": [
                { "match": "copied", "copy_to": ["out", "side"] },
                { "match": "both", "to": ["out", "same_index"] },
                { "match": "split", "lua": { "code": split, "call": "split" } },
                { "match": "retagged", "rewrite_tag": [rule] },
                { "to": ["out"] },
            ],
            "side": [{ "to": ["out"] }],
        },
        "outputs": { "out": output, "same_index": output },
    }));
    for tag in ["copied", "both", "split", "retagged"] {
        let frame = Frame::new(tag, &numbered(0..1));
        (0..2).for_each(|_| server.connect().send(&frame));
    }
    server.drain();
    let expected =
        ["both", "both", "copied", "copied", "copied", "kept", "retagged", "split", "split"];
    assert_eq!(sorted_texts(&cluster.documents(), "tag"), expected);
}

#[test]
fn a_frame_whose_sender_left_before_the_ack_is_indexed_once_however_often_it_returns() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({})));
    let frame = Frame::new("app", &numbered(0..10));
    server.connect().write(&frame.bytes);
    (0..5).for_each(|_| server.connect().send(&frame));
    server.await_metric(DUPLICATES, 50);
    assert_each_once(&cluster.documents(), 0..10);
}
