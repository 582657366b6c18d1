//! The built-in template for logs.

use serde_json::{Value, json};

use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::opensearch::OpenSearch;
use crate::support::process::run;
use crate::support::records::{merged, numbered};
use crate::support::server::{Server, folder_with, logweir};

fn built_in(name: &str) -> Value {
    json!({ "templates": [{ "name": format!("{name}-own"), "built_in": "logs" }] })
}

/// Delivers the records to a daily index.
fn deliver(cluster: &OpenSearch, settings: Value, records: &[Value]) -> Server {
    let daily = json!({ "index": format!("{}-%Y.%m.%d", cluster.name) });
    let server = Server::with_output(cluster.output(merged(daily, &settings)));
    server.send("app", records);
    server.drain();
    assert_eq!(cluster.count(), records.len() as u64);
    server
}

fn search(cluster: &OpenSearch, body: Value) -> Value {
    cluster.call("POST", &format!("{}*/_search", cluster.name), body)
}

fn fields(cluster: &OpenSearch) -> Value {
    let found = cluster.call("GET", &format!("{}*/_mapping", cluster.name), Value::Null);
    found.as_object().unwrap().values().next().unwrap()["mappings"]["properties"].clone()
}

fn templates(cluster: &OpenSearch) -> Vec<Value> {
    let all = cluster.call("GET", "_index_template", Value::Null);
    let is_own = |it: &&Value| it["name"].as_str().unwrap().contains(&cluster.name);
    all["index_templates"].as_array().unwrap().iter().filter(is_own).cloned().collect()
}

#[test]
fn words_are_found_fields_aggregate_and_no_label_is_refused() {
    let Some(cluster) = OpenSearch::find() else { return };
    let many: Value = (0..1500).map(|n| (format!("label-{n}"), json!("x"))).collect();
    let records = [
        (2, "Card DECLINED for order 7", "shop", json!({ "app": "web" })),
        (
            1,
            "order 8 placed",
            "shop",
            json!({ "app.kubernetes.io/name": "cart", "app": { "a": 1 } }),
        ),
        (3, "declined: no card", "big bank", many),
    ];
    let records = records.map(|(n, log, namespace, labels)| {
        json!({
            "n": n,
            "@timestamp": format!("2026-03-01T12:00:00.00000000{n}Z"),
            "time": if n == 1 { "12 ms" } else { "2026-03-01T12:00:00Z" },
            "log": log,
            "kubernetes": { "namespace_name": namespace, "labels": labels },
        })
    });
    let server = deliver(&cluster, built_in(&cluster.name), &records);
    assert_eq!(server.metric("logweir_opensearch_repaired_records_total"), 0);
    let patterns = &templates(&cluster)[0]["index_template"]["index_patterns"];
    assert_eq!(patterns, &json!([format!("{}-*.*.*", cluster.name)]));

    for (query, expected) in [
        ("*", vec![1, 2, 3]),
        ("declined", vec![2, 3]),
        (r#"log:"card declined""#, vec![2]),
        ("log:ord* AND kubernetes.namespace_name:shop", vec![1, 2]),
        ("kubernetes.labels.app:web", vec![2]),
        (r"kubernetes.labels.app.kubernetes.io\/name:cart", vec![1]),
        ("n:>2", vec![3]),
    ] {
        let body = json!({ "query": { "query_string": { "query": query } }, "sort": "@timestamp" });
        let found = search(&cluster, body);
        let hits = found["hits"]["hits"].as_array().unwrap().iter();
        let numbers: Vec<_> = hits.map(|hit| hit["_source"]["n"].as_u64().unwrap()).collect();
        assert_eq!(numbers, expected, "{query}");
    }

    let aggregations = json!({
        "by": { "terms": { "field": "kubernetes.namespace_name" } },
        "sum": { "sum": { "field": "n" } },
        "when": { "date_histogram": { "field": "@timestamp", "fixed_interval": "1m" } },
    });
    let found = &search(&cluster, json!({ "aggs": aggregations }))["aggregations"];
    let expected =
        json!([{ "key": "shop", "doc_count": 2 }, { "key": "big bank", "doc_count": 1 }]);
    assert_eq!(found["by"]["buckets"], expected);
    assert_eq!(found["sum"]["value"], 6.0);
    assert_eq!(found["when"]["buckets"][0]["doc_count"], 3);
}

#[test]
fn a_repaired_record_is_found_by_its_words() {
    let Some(cluster) = OpenSearch::find() else { return };
    let records = [
        json!({ "user": "ann", "kubernetes": { "labels": { "app": "web" } } }),
        json!({ "user": { "name": "the heron" } }),
        json!({ "kubernetes": { "labels": "a heron" } }),
        json!({ "kubernetes.labels.app": "one heron" }),
    ];
    deliver(&cluster, built_in(&cluster.name), &records);
    let found = search(&cluster, json!({ "query": { "match": { "logweir_repaired": "heron" } } }));
    assert_eq!(found["hits"]["total"]["value"], 3);
}

#[test]
fn it_shapes_a_data_stream() {
    let Some(cluster) = OpenSearch::find() else { return };
    let settings = merged(built_in(&cluster.name), &json!({ "data_stream": cluster.name }));
    let server = Server::with_output(cluster.output(settings));
    server.send("app", &numbered(0..1));
    server.drain();
    cluster.call("GET", &format!("_data_stream/{}", cluster.name), Value::Null);
    assert_eq!(fields(&cluster)["@timestamp"]["type"], "date_nanos");
}

#[test]
fn it_gives_way_to_the_templates_that_are_there() {
    let mappings = json!({ "properties": { "n": { "type": "short" } } });
    // Where it is put, its pattern and priority, and whether ours is installed beside it.
    for (kind, name, pattern, priority, is_installed) in [
        ("_index_template", "own", "*", 0, false),
        ("_index_template", "theirs", "*", 0, false),
        ("_index_template", "theirs", "*", 9, false),
        ("_index_template", "theirs", "audit-*", 0, false),
        ("_index_template", "theirs", "audit-*", 9, true),
        ("_template", "theirs", "*", 0, false),
        ("_template", "theirs", "audit-*", 0, false),
    ] {
        let Some(cluster) = OpenSearch::find() else { return };
        let path = format!("{kind}/{}-{name}", cluster.name);
        let body = match kind {
            "_template" => json!({ "mappings": mappings }),
            _ => json!({ "priority": priority, "template": { "mappings": mappings } }),
        };
        let patterns = json!({ "index_patterns": [format!("{}-{pattern}", cluster.name)] });
        cluster.call("PUT", &path, merged(body, &patterns));
        let (theirs, count) = (cluster.call("GET", &path, Value::Null), templates(&cluster).len());

        deliver(&cluster, built_in(&cluster.name), &numbered(0..1));
        let case = format!("{kind} {name} {pattern} {priority}");
        assert_eq!(cluster.call("GET", &path, Value::Null), theirs, "{case}");
        assert_eq!(templates(&cluster).len(), count + usize::from(is_installed), "{case}");
        assert_eq!(fields(&cluster)["n"]["type"] == "short", pattern == "*", "{case}");
    }
}

#[test]
fn records_go_on_without_it_where_templates_cannot_be_listed() {
    let mock = MockBulk::start();
    mock.answer(|request| match request.documents.is_empty() {
        true => Reply::Whole(403, "{}"),
        false => Reply::Accept,
    });
    let server = Server::with_output(mock.output(built_in("logs")));
    server.send("app", &numbered(0..3));
    server.drain();
    assert_eq!(mock.stored().len(), 3);
    assert!(mock.take_requests().iter().all(|it| !it.headers[":request"].starts_with("PUT")));
    assert!(server.log().contains("cannot be listed (403"), "{}", server.log());
}

#[test]
fn settings_that_do_not_suit_it_are_refused() {
    let overwriting = json!([{ "name": "logs", "built_in": "logs", "overwrite": true }]);
    for (change, cause) in [
        (json!({ "index": "${tag}-%Y" }), "needs `index_pattern`"),
        (json!({ "time_format": "unix" }), "default `time_format`"),
        (json!({ "templates": overwriting }), "none of `overwrite`"),
    ] {
        let config = json!({
            "inputs": { "in": { "forward": { "listen": "127.0.0.1:0" } } },
            "routes": { "main": [{ "to": ["out"] }] },
            "outputs": { "out": MockBulk::start().output(merged(built_in("logs"), &change)) },
        });
        let folder = folder_with(&[("weir.yaml", &config.to_string())]);
        let error = run(logweir().current_dir(&folder).args(["check", "weir.yaml"]), "");
        assert!(error.stderr.contains(cause), "{error:?}");
    }
}
