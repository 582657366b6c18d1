//! Answers of a cluster that look like failures and are none, or that no repair can help.

use serde_json::{Value, json};

use crate::support::forward::{Frame, usual_time};
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::msgpack::{array, map, pack, str};
use crate::support::opensearch::OpenSearch;
use crate::support::records::{assert_each_once, numbered, numbers};
use crate::support::server::Server;
use crate::support::wait::wait_until;

const DELIVERED: &str = "logweir_output_delivered_records_total";
const DUPLICATES: &str = "logweir_opensearch_duplicates_total";

#[test]
fn a_conflict_on_every_id_is_a_delivery_and_is_not_retried() {
    let mock = MockBulk::start();
    let conflict = |n| (n, 409, "version_conflict_engine_exception");
    mock.answer(move |_| Reply::Refuse((0..10).map(conflict).collect()));
    let server = Server::with_output(mock.output(json!({})));
    server.send("app", &numbered(0..10));
    server.await_metric(DELIVERED, 10);
    server.drain();
    assert_eq!((mock.take_requests().len(), server.metric(DUPLICATES)), (1, 10));
    assert!(server.dead_letters().is_empty());
}

#[test]
fn a_reply_of_megabytes_is_read_to_its_end() {
    let item = json!({ "create": { "_index": "x".repeat(2 << 10), "status": 201 } });
    let reply = json!({ "items": vec![item; 1000], "errors": false }).to_string();
    let mock = MockBulk::start();
    mock.answer_once(Reply::Whole(200, reply.leak()));
    let server = Server::with_output(mock.output(json!({})));
    server.send("app", &numbered(0..1000));
    server.await_metric(DELIVERED, 1000);
    assert_eq!(mock.take_requests().len(), 1);
}

#[test]
fn a_data_stream_takes_a_resend_once_more_for_each_rollover() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({ "data_stream": cluster.name })));
    let frame = Frame::new("app", &numbered(0..10));
    let send_twice = || {
        (0..2).for_each(|_| server.connect().send(&frame));
        server.drain();
        (cluster.count(), server.metric(DUPLICATES))
    };
    assert_eq!(send_twice(), (10, 10));
    cluster.call("POST", &format!("{}/_rollover", cluster.name), Value::Null);
    assert_eq!(send_twice(), (20, 20));
    // A search can still tell the pairs by their ids.
    let ids = cluster.hits().into_iter().map(|hit| hit["_id"].to_string());
    assert_eq!(ids.collect::<std::collections::HashSet<_>>().len(), 10);
}

#[test]
fn a_data_stream_takes_records_whose_own_timestamp_is_no_time() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({ "data_stream": cluster.name })));
    let times = [json!(null), json!("noon"), json!([]), json!({ "a": 1 }), json!([1, 2])];
    let record = |(n, time)| json!({ "n": n, "@timestamp": time });
    server.send("app", &times.iter().enumerate().map(record).collect::<Vec<_>>());
    server.drain();
    assert_eq!(server.dead_letters(), [Value::Null; 0]);
    assert_eq!(cluster.count(), times.len() as u64);
}

#[test]
fn what_json_cannot_hold_and_keys_that_only_look_bad_need_no_repair() {
    let Some(cluster) = OpenSearch::find() else { return };
    let floats = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(|float| {
        let double = [&[0xcb], &float.to_be_bytes()[..]].concat();
        [double, [&[0xca], &(float as f32).to_be_bytes()[..]].concat()]
    });
    let record = map(&[
        (str("floats"), array(floats.as_flattened())),
        (str(b"bad\xff"), str(b"cut \xe2\x82")),
        (str("twice"), pack(&json!({ "a": 1 }))),
        (str("twice"), str("last")),
        (str("x.y"), str("dot")),
        (str("x_y"), str("underscore")),
        (str("a."), str("ends in a dot")),
    ]);
    let server = Server::with_output(cluster.output(json!({ "repair": false })));
    server.connect().send(&Frame::of_entries("app", &[array(&[usual_time(), record])]));
    server.drain();
    let mut documents = cluster.documents();
    documents[0].as_object_mut().unwrap().remove("@timestamp");
    let expected = json!({
        "floats": vec![Value::Null; 6], "bad\u{fffd}": "cut \u{fffd}", "twice": "last",
        "x.y": "dot", "x_y": "underscore", "a.": "ends in a dot",
    });
    assert_eq!(documents, [expected]);
}

#[test]
fn keys_that_opensearch_reserves_cost_neither_the_request_nor_the_record() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({})));
    let records = [
        json!({ "n": 0, "_id": "" }),
        json!({ "n": 1, "_id": "x".repeat(600) }),
        json!({ "n": 2, "_index": "other" }),
        json!({ "n": 3, "_type": "log" }),
        json!({ "n": 4, ".": 1 }),
        json!({ "n": 5 }),
    ];
    server.send("app", &records);
    server.drain();
    assert_each_once(&cluster.documents(), 0..6);
    assert_eq!(server.metric("logweir_output_failed_requests_total"), 0);
}

#[test]
fn a_dead_letter_has_the_innermost_reason() {
    let Some(cluster) = OpenSearch::find() else { return };
    let limit = json!({ "index.mapping.total_fields.limit": 20 });
    cluster.call("PUT", &cluster.name, json!({ "settings": limit }));
    let server = Server::with_output(cluster.output(json!({ "repair": false })));
    server.send("app", &[(0..50).map(|key| (format!("key{key}"), key)).collect()]);
    wait_until("the dead letter", || !server.dead_letters().is_empty());
    let detail = server.dead_letters()[0]["detail"].to_string();
    assert!(detail.contains("Limit of total fields [20]"), "{detail}");
}

#[test]
fn records_wait_for_a_missing_pipeline_and_those_that_it_refuses_are_dead_letters() {
    let Some(cluster) = OpenSearch::find() else { return };
    cluster.call("PUT", &cluster.name, json!({ "settings": { "default_pipeline": cluster.name } }));
    let server = Server::with_output(cluster.output(json!({})));
    let record = |(n, log)| json!({ "n": n, "log": log });
    server.send("app", &[(0, "7"), (1, "no number")].map(record));
    server.await_at_least(r#"logweir_output_parked_records_total{reason="pipeline_missing"}"#, 2);

    let pipeline = format!("_ingest/pipeline/{}", cluster.name);
    let processors = json!([
        { "grok": { "field": "log", "patterns": ["^%{INT:number}$"] } },
        { "fail": { "if": "ctx.n == 2", "message": "not wanted" } },
    ]);
    cluster.call("PUT", &pipeline, json!({ "processors": processors }));
    wait_until("a dead letter", || !server.dead_letters().is_empty());
    server.send("app", &[record((2, "8"))]);
    wait_until("two dead letters", || server.dead_letters().len() == 2);
    server.drain();
    assert_eq!(numbers(&cluster.documents()), [0]);
    let letters = server.dead_letters();
    for (letter, cause) in letters.iter().zip(["Grok expressions do not match", "not wanted"]) {
        assert!(letter["detail"].to_string().contains(cause), "{letter}");
    }
    cluster.call("DELETE", &cluster.name, Value::Null);
    cluster.call("DELETE", &pipeline, Value::Null);
}

#[test]
fn records_that_a_pipeline_fails_and_drops_are_not_taken_for_each_other() {
    let Some(cluster) = OpenSearch::find() else { return };
    let pipeline = format!("_ingest/pipeline/{}", cluster.name);
    let processors = json!([
        { "grok": { "field": "log", "patterns": ["^%{INT:number}$"] } },
        { "drop": { "if": "ctx.log == '0'" } },
    ]);
    cluster.call("PUT", &pipeline, json!({ "processors": processors }));
    cluster.call("PUT", &cluster.name, json!({ "settings": { "default_pipeline": cluster.name } }));
    let server = Server::with_output(cluster.output(json!({})));
    let logs = ["text", "0", "1", "0", "text", "0"];
    server.send(
        "app",
        &logs.iter().zip(0..).map(|(log, n)| json!({ "n": n, "log": log })).collect::<Vec<_>>(),
    );
    server.drain();
    wait_until("the dead letters", || server.dead_letters().len() == 2);
    let refused: Vec<_> =
        server.dead_letters().iter_mut().map(|letter| letter["record"].take()).collect();
    assert_each_once(&refused, [0, 4]);
    assert_eq!(numbers(&cluster.documents()), [2]);
    cluster.call("DELETE", &cluster.name, Value::Null);
    cluster.call("DELETE", &pipeline, Value::Null);
}
