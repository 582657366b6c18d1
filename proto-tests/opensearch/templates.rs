//! What is installed before the first document.

use serde_json::{Value, json};

use crate::support::mock_bulk::MockBulk;
use crate::support::opensearch::OpenSearch;
use crate::support::records::{assert_each_once, merged, numbered};
use crate::support::server::{Server, folder_with};
use crate::support::wait::wait_until;

/// A template for the cluster's own indices, in which `n` has this type.
fn typed(cluster: &OpenSearch, kind: &str) -> Value {
    let mappings = json!({ "properties": { "n": { "type": kind } } });
    json!({ "index_patterns": [format!("{}*", cluster.name)], "template": { "mappings": mappings } })
}

fn type_of_n(cluster: &OpenSearch, index: &str) -> Value {
    let mappings = cluster.call("GET", &format!("{index}/_mapping"), Value::Null);
    mappings[index]["mappings"]["properties"]["n"]["type"].clone()
}

#[test]
fn a_template_shapes_the_first_index_and_replaces_another_only_on_request() {
    let Some(cluster) = OpenSearch::find() else { return };
    for (kind, overwrite, expected) in
        [("short", false, "short"), ("byte", false, "short"), ("float", true, "float")]
    {
        let body = typed(&cluster, kind).to_string();
        let template = json!({ "name": cluster.name, "body": body, "overwrite": overwrite });
        let index = format!("{}-{kind}", cluster.name);
        let server =
            Server::with_output(cluster.output(json!({ "index": index, "templates": [template] })));
        server.send("app", &numbered(0..1));
        server.drain();
        assert_eq!(type_of_n(&cluster, &index), expected);
    }
}

#[test]
fn records_wait_for_a_template_that_is_missing_or_refused() {
    let Some(cluster) = OpenSearch::find() else { return };
    let template = json!({ "name": cluster.name, "file": "t.json", "wait_for_file": true });
    let output = cluster.output(json!({ "templates": [template] }));
    let folder = folder_with(&[]);
    let file = folder.path().join("t.json");
    let server = Server::start_in(folder, json!({ "outputs": { "out": output } }));
    server.send("app", &numbered(0..3));
    wait_until("the complaint", || server.log().contains("t.json"));
    assert_eq!(cluster.count(), 0);
    std::fs::write(file, typed(&cluster, "short").to_string()).unwrap();
    server.drain();
    assert_eq!(type_of_n(&cluster, &cluster.name), "short");
    assert_each_once(&cluster.documents(), 0..3);

    let wrong = json!({ "name": format!("{}-2", cluster.name), "body": typed(&cluster, "no_type").to_string() });
    let start = |more| {
        Server::with_output(cluster.output(json!({ "templates": [merged(wrong.clone(), &more)] })))
    };
    let (strict, lenient) = (start(json!({})), start(json!({ "optional": true })));
    strict.send("app", &numbered(3..4));
    lenient.send("app", &numbered(4..5));
    wait_until("the refusal", || strict.log().contains("was refused with 400"));
    lenient.drain();
    assert_each_once(&cluster.documents(), [0, 1, 2, 4]);
}

#[test]
fn nothing_is_sent_until_a_server_that_was_down_has_the_template() {
    let mock = MockBulk::down();
    let template = json!({ "name": "logs", "body": "{}", "overwrite": true, "optional": true });
    let server = Server::with_output(mock.output(json!({ "templates": [template] })));
    server.send("app", &numbered(0..3));
    server.await_at_least("logweir_output_failed_requests_total", 2);
    mock.recover();
    server.drain();
    let lines: Vec<_> =
        mock.take_requests().iter().map(|it| it.headers[":request"].clone()).collect();
    let (last, before) = lines.split_last().unwrap();
    assert!(last.starts_with("POST /_bulk"), "{lines:?}");
    assert!(before.iter().all(|line| line.starts_with("PUT /_index_template/logs ")), "{lines:?}");
}

#[test]
fn a_senders_text_cannot_widen_a_template() {
    let Some(cluster) = OpenSearch::find() else { return };
    let name = format!("{}-${{$.team}}", cluster.name);
    let body = r#"{"index_patterns":["INDEX"]}"#;
    let template = json!({ "name": name, "body": body, "replace": { "INDEX": name } });
    let server =
        Server::with_output(cluster.output(json!({ "index": name, "templates": [template] })));
    server.send("app", &[json!({ "team": "A\",\"*" })]);
    server.drain();
    let expected = format!("{}-a____", cluster.name);
    let found = cluster.call("GET", &format!("_index_template/{expected}"), Value::Null);
    assert_eq!(found["index_templates"][0]["index_template"]["index_patterns"], json!([expected]));
    assert_eq!(cluster.hits()[0]["_index"], expected);
}
