//! Records that bring their own id, routing or pipeline.

use serde_json::{Value, json};

use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::opensearch::OpenSearch;
use crate::support::records::{assert_each_once, merged, numbered, sorted_texts};
use crate::support::server::Server;

fn by_id(cluster: &OpenSearch, action: &str, more: Value) -> Server {
    let settings = json!({ "id_field": "id", "action": action, "time_format": "none" });
    Server::with_output(cluster.output(merged(settings, &more)))
}

fn stored(cluster: &OpenSearch, id: &str) -> Value {
    cluster.call("GET", &format!("{}/_source/{id}", cluster.name), Value::Null)
}

#[test]
fn the_last_record_of_an_id_stays_and_those_without_one_stay_apart() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = by_id(&cluster, "index", json!({ "numeric_ids": true, "remove": ["id"] }));
    server.send("app", &[json!({ "id": 7, "n": 1 }), json!({ "id": "7", "n": 2 })]);
    server.send("app", &[json!({ "id": 7, "n": 3 }), json!({ "n": 4 }), json!({ "n": 5 })]);
    server.drain();
    assert_eq!(stored(&cluster, "7"), json!({ "n": 3 }));
    assert_each_once(&cluster.documents(), 3..6);
}

#[test]
fn a_version_that_was_held_up_does_not_replace_a_later_one() {
    let Some(cluster) = OpenSearch::find() else { return };
    // The first server waits for a pipeline, and meanwhile another takes a later version.
    let held = by_id(&cluster, "index", json!({ "pipeline": cluster.name }));
    held.send("app", &[json!({ "id": "a", "n": 1 })]);
    held.await_at_least("logweir_output_parked_records_total", 1);
    let prompt = by_id(&cluster, "index", json!({}));
    prompt.send("app", &[json!({ "id": "a", "n": 2 })]);
    prompt.drain();
    let pipeline = format!("_ingest/pipeline/{}", cluster.name);
    cluster.call("PUT", &pipeline, json!({ "processors": [] }));
    held.drain();
    cluster.call("DELETE", &pipeline, Value::Null);
    assert_eq!(stored(&cluster, "a")["n"], 2);
    assert_eq!(held.metric("logweir_opensearch_id_conflicts_total"), 1);
}

#[test]
fn a_repair_keeps_the_id_and_never_brings_back_a_replaced_version() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = by_id(&cluster, "index", json!({}));
    let versions = [("a", json!(1)), ("b", json!("word")), ("b", json!(2)), ("c", json!("word"))];
    server.send("app", &versions.map(|(id, n)| json!({ "id": id, "n": n })));
    server.drain();
    assert_eq!(stored(&cluster, "b"), json!({ "id": "b", "n": 2 }));
    assert_eq!(stored(&cluster, "c"), json!({ "id": "c", "logweir_repaired": r#"{"n":"word"}"# }));
}

#[test]
fn an_upsert_merges_and_sets_some_keys_only_once() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = by_id(&cluster, "upsert", json!({ "update": { "except": ["first"] } }));
    server.send("app", &[json!({ "id": "a", "first": 1, "x": 1 })]);
    server.send("app", &[json!({ "id": "a", "first": 2, "y": 2 })]);
    server.drain();
    assert_eq!(stored(&cluster, "a"), json!({ "id": "a", "first": 1, "x": 1, "y": 2 }));
}

#[test]
fn an_update_that_a_blocked_index_refused_comes_before_later_ones() {
    let Some(cluster) = OpenSearch::find() else { return };
    cluster.call("PUT", &format!("{}/_doc/a", cluster.name), json!({ "n": 0 }));
    let block = |is_on: bool| {
        let path = format!("{}/_settings", cluster.name);
        cluster.call("PUT", &path, json!({ "index.blocks.write": is_on }));
    };
    block(true);
    let server = by_id(&cluster, "upsert", json!({}));
    server.send("app", &[json!({ "id": "a", "n": 1, "first": true })]);
    server.await_at_least("logweir_output_failed_requests_total", 2);
    server.send("app", &[json!({ "id": "a", "n": 2 })]);
    block(false);
    server.send("app", &[json!({ "id": "a", "n": 3 })]);
    server.drain();
    assert_eq!(stored(&cluster, "a"), json!({ "id": "a", "n": 3, "first": true }));
    assert_eq!(server.metric("logweir_output_parked_records_total"), 0);
}

#[test]
fn an_update_that_cannot_be_made_is_a_dead_letter_and_harms_no_other() {
    let Some(cluster) = OpenSearch::find() else { return };
    cluster.call("PUT", &format!("{}/_doc/a", cluster.name), json!({ "n": 0 }));
    let server = by_id(&cluster, "update", json!({ "require_id": true, "remove": ["id"] }));
    let records = [
        json!({ "id": "absent", "n": 1 }),
        json!({ "n": 2 }),
        json!({ "id": "a", "more": true }),
        json!({ "id": "a", "n": "word" }),
    ];
    server.send("app", &records);
    server.drain();
    assert_eq!(cluster.documents(), [json!({ "n": 0, "more": true })]);
    let letters = server.dead_letters();
    assert_eq!(sorted_texts(&letters, "reason"), ["mapping", "missing_document", "missing_id"]);
    let without_id = letters.iter().find(|letter| letter["reason"] == "missing_id").unwrap();
    assert_eq!(without_id["record"], records[1]);
}

#[test]
fn routing_and_the_pipeline_can_come_from_the_record() {
    let Some(cluster) = OpenSearch::find() else { return };
    let pipeline = format!("_ingest/pipeline/{}-Web", cluster.name);
    let mark = json!({ "set": { "field": "seen", "value": true } });
    cluster.call("PUT", &pipeline, json!({ "processors": [mark] }));
    let name = format!("{}-${{tag}}", cluster.name);
    let server =
        Server::with_output(cluster.output(json!({ "routing_field": "user", "pipeline": name })));
    let user = "a\"}}\n{\"delete\":{";
    server.send("Web", &[json!({ "user": user })]);
    server.drain();
    cluster.call("DELETE", &pipeline, Value::Null);
    let hits = cluster.hits();
    assert_eq!((&hits[0]["_routing"], &hits[0]["_source"]["seen"]), (&json!(user), &json!(true)));
}

#[test]
fn an_update_that_loses_a_race_is_sent_again() {
    let mock = MockBulk::start();
    let lost = r#"{"errors":true,"items":[{"update":{"_id":"a","status":409}}]}"#;
    mock.answer_once(Reply::Whole(200, lost));
    let server = Server::with_output(mock.output(json!({ "id_field": "id", "action": "update" })));
    server.send("app", &[json!({ "id": "a" })]);
    server.drain();
    assert_eq!(mock.take_requests().len(), 2);
}

#[test]
fn only_a_server_that_demands_a_type_gets_one() {
    const MISSING: &str = r#"{"error":{"type":"action_request_validation_exception",
        "reason":"Validation Failed: 1: type is missing;"}}"#;
    let mock = MockBulk::start();
    mock.answer(|request| {
        match request.headers[":request"].starts_with("POST /logs/event/_bulk?") {
            true => Reply::Accept,
            false => Reply::Whole(400, MISSING),
        }
    });
    let server = Server::with_output(mock.output(json!({ "legacy_type": "event" })));
    for records in numbered(0..2).chunks(1) {
        server.send("app", records);
        server.drain();
    }
    assert_each_once(&mock.stored(), 0..2);
    assert_eq!(mock.take_requests().len(), 3);
}
