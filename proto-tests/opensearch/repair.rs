//! Records that a real OpenSearch refuses over a field are indexed all the same.

use serde_json::{Value, json};

use crate::support::opensearch::OpenSearch;
use crate::support::records::merged;
use crate::support::server::Server;
use crate::support::wait::wait_until;

const REPAIRED: &str = "logweir_repaired";

fn moved(document: &Value) -> Value {
    serde_json::from_str(document[REPAIRED].as_str().unwrap_or("null")).unwrap()
}

fn deliver(server: &Server, tag: &str, records: &[Value]) {
    server.send(tag, records);
    server.drain();
}

fn with_number(documents: &[Value], number: usize) -> &Value {
    documents.iter().find(|document| document["n"] == number).unwrap()
}

#[test]
fn the_offending_field_moves_into_text_and_the_rest_stays() {
    let Some(cluster) = OpenSearch::find() else { return };
    let nest = |levels, inner: Value| (0..levels).fold(inner, |inner, _| json!({ "d": inner }));
    let long = "x".repeat(40_000);
    // What the index has seen, the awkward record, and what has to move.
    let cases = [
        (json!({ "a": "x" }), json!({ "a": { "b": 1 } }), json!({ "a": { "b": 1 } })),
        (json!({ "b": { "c": 1 } }), json!({ "b": "x" }), json!({ "b": "x" })),
        (
            json!({ "c": { "n": 1 } }),
            json!({ "c": { "n": "x]y" } }),
            json!({ "c": { "n": "x]y" } }),
        ),
        (json!({ "e": "2020-01-01" }), json!({ "e": "soon" }), json!({ "e": "soon" })),
        (
            json!({ "f": { "app": "x" } }),
            json!({ "f": { "app.io/name": "y" } }),
            json!({ "f": { "app.io/name": "y" } }),
        ),
        (
            json!({ "g": { "app.io/name": "y" } }),
            json!({ "g": { "app": "x" } }),
            json!({ "g": { "app": "x" } }),
        ),
        (
            json!({}),
            json!({ "h": { "app": "x", "app.io": "y" } }),
            json!({ "h": { "app": "x", "app.io": "y" } }),
        ),
        (json!({}), json!({ "i": [1, "x"] }), json!({ "i": [1, "x"] })),
        (
            json!({ "j": [{ "n": 1 }] }),
            json!({ "j": [{ "n": "x" }] }),
            json!({ "j": [{ "n": "x" }] }),
        ),
        (
            json!({}),
            json!({ "": 1, "k": { ".a": 2, "a..b": 3 } }),
            json!({ "": 1, "k": { ".a": 2, "a..b": 3 } }),
        ),
        (json!({}), json!({ "_id": 1, "_source": 2 }), json!({ "_id": 1, "_source": 2 })),
        (json!({}), json!({ "l": u64::MAX, "m": 1e300 }), json!({ "l": u64::MAX, "m": 1e300 })),
        (json!({}), nest(25, json!(1)), nest(25, json!(1))),
        (
            json!({ "p": { "q": "t" } }),
            json!({ "p": { "q": { "x": 1 }, "fine": 0 }, "p.q": { "x": 2 } }),
            json!({ "p": { "q": { "x": 1 } }, "p.q": { "x": 2 } }),
        ),
        (json!({}), json!({ "word": long }), json!({ "word": long })),
        (json!({}), json!({ "@timestamp": "noon" }), json!({ "@timestamp": "noon" })),
        (json!({}), json!({ "a": {}, REPAIRED: "own" }), json!({ "a": {}, REPAIRED: "own" })),
    ];
    cluster.call(
        "PUT",
        &cluster.name,
        json!({ "mappings": { "properties": { "word": { "type": "keyword" } } } }),
    );
    let server = Server::with_output(cluster.output(json!({})));
    deliver(&server, "app", &cases.iter().map(|case| case.0.clone()).collect::<Vec<_>>());
    let awkward =
        cases.iter().enumerate().map(|(n, case)| merged(json!({ "n": n, "kept": 3.0 }), &case.1));
    deliver(&server, "app", &awkward.collect::<Vec<_>>());

    let documents = cluster.documents();
    assert_eq!(documents.len(), 2 * cases.len());
    for (n, (.., expected)) in cases.iter().enumerate() {
        let document = with_number(&documents, n);
        assert_eq!((&moved(document), &document["kept"]), (expected, &json!(3.0)), "case {n}");
    }
    let found =
        cluster.call("GET", &format!("{}/_count?q={REPAIRED}:soon", cluster.name), Value::Null);
    assert_eq!(found["count"], 1);
    assert_eq!(server.metric("logweir_opensearch_repaired_records_total"), cases.len() as u64);
    assert_eq!(server.metric(r#"logweir_opensearch_repaired_records_total{field="c.n"}"#), 1);
}

#[test]
fn a_known_conflict_costs_no_second_request_and_spares_good_values() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({})));
    deliver(&server, "app", &[json!({ "status": 200 })]);
    deliver(&server, "app", &[json!({ "status": "ok" })]);
    deliver(
        &server,
        "app",
        &[json!({ "n": 0, "status": "fine" }), json!({ "n": 1, "status": "404" })],
    );
    assert_eq!(server.metric("logweir_opensearch_repair_requests_total"), 1);
    deliver(&server, "app", &[json!({ "id": u64::MAX })]);
    deliver(&server, "app", &[json!({ "n": 2, "id": "abc" })]);
    let documents = cluster.documents();
    assert_eq!(with_number(&documents, 2)["id"], "abc");
    assert_eq!(moved(with_number(&documents, 0)), json!({ "status": "fine" }));
    assert_eq!(with_number(&documents, 1)["status"], "404");
}

#[test]
fn at_the_field_limit_every_record_is_stored_even_if_the_repair_field_is_refused() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(
        cluster.output(json!({ "index": format!("{}-${{tag}}", cluster.name) })),
    );
    let wide: Value = (0..50).map(|key| (format!("key{key}"), json!("needle"))).collect();
    // The first record takes four fields.
    for (n, (tag, limit)) in [("roomy", 20), ("full", 4)].into_iter().enumerate() {
        let index = format!("{}-{tag}", cluster.name);
        cluster.call(
            "PUT",
            &index,
            json!({ "settings": { "index.mapping.total_fields.limit": limit } }),
        );
        deliver(&server, tag, &[json!({ "n": 9, "message": "first" })]);
        deliver(&server, tag, &[merged(json!({ "n": n }), &wide)]);
    }
    let documents = cluster.documents();
    assert_eq!(documents.len(), 4);
    assert_eq!(moved(with_number(&documents, 0)), wide);
    let as_text = documents.iter().find(|document| document["n"].is_null()).unwrap();
    let whole: Value = serde_json::from_str(as_text["message"].as_str().unwrap()).unwrap();
    assert_eq!((&whole["n"], &whole["key49"]), (&json!(1), &json!("needle")));
}

#[test]
fn nothing_escapes_an_ingest_pipeline_unless_the_user_allows_it() {
    let Some(cluster) = OpenSearch::find() else { return };
    let pipeline = format!("_ingest/pipeline/{}", cluster.name);
    let remove = json!({ "remove": { "field": "user.password", "ignore_failure": true } });
    cluster.call("PUT", &pipeline, json!({ "processors": [remove] }));
    let mappings = json!({ "properties": { "user": { "type": "keyword" } } });
    cluster.call(
        "PUT",
        &cluster.name,
        json!({ "settings": { "default_pipeline": cluster.name }, "mappings": mappings }),
    );
    let record = [json!({ "user": { "name": "u", "password": "secret" } })];

    for settings in [json!({}), json!({ "repair": false })] {
        let server = Server::with_output(cluster.output(settings));
        server.send("app", &record);
        wait_until("the dead letter", || !server.dead_letters().is_empty());
        assert_eq!(cluster.count(), 0);
    }
    deliver(
        &Server::with_output(cluster.output(json!({ "repair_despite_pipeline": true }))),
        "app",
        &record,
    );
    assert_eq!(moved(&cluster.documents()[0]), record[0]);
    cluster.call("DELETE", &cluster.name, Value::Null);
    cluster.call("DELETE", &pipeline, Value::Null);
}

#[test]
fn a_repair_field_that_a_record_has_mapped_as_an_object_does_not_end_repairs() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({})));
    deliver(&server, "app", &[json!({ REPAIRED: { "x": 1 }, "a": 1, "message": "m" })]);
    deliver(&server, "app", &[json!({ "a": "word" })]);
    assert_eq!((cluster.count(), server.dead_letters().len()), (2, 0));
}
