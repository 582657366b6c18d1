//! Where documents go in a real cluster, and what happens when it refuses them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::forward::{Frame, entry, event_time};
use crate::support::msgpack::pack;
use crate::support::net::ReservedPort;
use crate::support::opensearch::OpenSearch;
use crate::support::records::{TIMESTAMP, assert_each_once, numbered, padded};
use crate::support::server::Server;
use crate::support::wait::wait_until;

/// The index of each document, by the documents' numbers, with `NAME` for the test's own word.
fn indices(cluster: &OpenSearch) -> Vec<String> {
    let place = |hit: &Value| {
        let index = hit["_index"].as_str().unwrap().replace(&cluster.name, "NAME");
        (hit["_source"]["n"].as_u64(), index)
    };
    cluster.hits().iter().map(place).collect::<BTreeMap<_, _>>().into_values().collect()
}

fn writing_to(cluster: &OpenSearch, index: &str) -> Server {
    Server::with_output(cluster.output(json!({ "index": index.replace("NAME", &cluster.name) })))
}

#[test]
fn a_document_is_the_record_with_its_time_and_is_found_by_search() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({ "tag_key": "tag" })));
    let mut record =
        json!({ "log": "grüße 😀", "id": i64::MAX, "ratio": 3.0, "none": null, "list": [] });
    server.send("app", std::slice::from_ref(&record));
    server.drain();
    record["@timestamp"] = TIMESTAMP.into();
    record["tag"] = "app".into();
    assert_eq!(cluster.documents(), [record]);
    let that_day =
        json!({ "range": { "@timestamp": { "gte": "2023-11-14", "lt": "2023-11-15" } } });
    let found =
        cluster.call("POST", &format!("{}/_count", cluster.name), json!({ "query": that_day }));
    assert_eq!(found["count"], 1);
}

#[test]
fn index_names_come_from_tag_fields_and_time() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = writing_to(&cluster, "NAME-${tag[1]}-${$.k8s.team}-%Y.%m.%d");
    let at = |seconds, n, team| {
        entry(event_time(seconds, 0), &json!({ "n": n, "k8s": { "team": team } }))
    };
    let midnight = 1_700_006_400;
    let entries = [at(midnight - 1, 0, "ops"), at(midnight, 1, "ops"), at(midnight, 2, "web")];
    server.connect().send(&Frame::of_entries("app.shop", &entries));
    server.drain();
    let expected =
        ["NAME-shop-ops-2023.11.14", "NAME-shop-ops-2023.11.15", "NAME-shop-web-2023.11.15"];
    assert_eq!(indices(&cluster), expected);
}

#[test]
fn any_field_value_gives_a_legal_and_visible_index() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = writing_to(&cluster, "${$.team}-NAME");
    let cases = [
        (json!("Ops"), "ops-NAME"),
        (json!("a/b c,d*\"\n#:"), "a_b_c_d_____-NAME"),
        (json!(".hidden"), "x.hidden-NAME"),
        (json!("_all"), "x_all-NAME"),
        (json!(7), "7-NAME"),
        (json!(""), "unknown-NAME"),
        (Value::Null, "unknown-NAME"),
    ];
    let record = |(n, (team, _)): (usize, &(Value, _))| json!({ "n": n, "team": team });
    server.send("app", &cases.iter().enumerate().map(record).collect::<Vec<_>>());
    server.drain();
    assert_eq!(indices(&cluster), cases.map(|(_, index)| index));
}

#[test]
fn an_overlong_or_absent_field_still_gives_an_index() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = writing_to(&cluster, "NAME-${$.team:-nobody}");
    server.send("app", &[json!({ "n": 0 }), json!({ "n": 1, "team": "é".repeat(400) })]);
    server.drain();
    let [absent, overlong] = &indices(&cluster)[..] else { panic!("expected two documents") };
    assert_eq!(absent, "NAME-nobody");
    assert!(overlong.starts_with("NAME-éé"));
}

#[test]
fn a_wrong_clock_creates_no_index_decades_away() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = writing_to(&cluster, "NAME-%Y");
    // The epoch, milliseconds taken for seconds, and 2090.
    let times = [0, 1_700_000_000_000_u64, 3_786_912_000];
    let entries: Vec<_> = times
        .iter()
        .zip(numbered(0..3))
        .map(|(time, record)| entry(pack(&json!(time)), &record))
        .collect();
    let this_year = || jiff::Timestamp::now().strftime("NAME-%Y").to_string();
    let before = this_year();
    server.connect().send(&Frame::of_entries("app", &entries));
    server.drain();
    let found = indices(&cluster);
    assert_eq!(found.len(), 3);
    assert!(found.iter().all(|index| *index == before || *index == this_year()), "{found:?}");
    let documents = json!(cluster.documents()).to_string();
    for original in ["1970-01-01T00:00:00", "1700000000000", "2090-01-01T00:00:00"] {
        assert!(documents.contains(original), "{original} in {documents}");
    }
    assert!(server.metric("logweir_opensearch_implausible_times_total") >= 3);
}

#[test]
fn a_missing_data_stream_is_created_and_takes_a_resend_once() {
    let Some(cluster) = OpenSearch::find() else { return };
    let name = format!("{}-${{tag}}", cluster.name);
    let server = Server::with_output(cluster.output(json!({ "data_stream": name })));
    let frame = Frame::new("shop", &numbered(0..2));
    (0..2).for_each(|_| server.connect().send(&frame));
    server.send("bank", &numbered(2..3));
    server.drain();
    assert_each_once(&cluster.documents(), 0..3);
    assert_eq!(
        indices(&cluster),
        [".ds-NAME-shop-000001", ".ds-NAME-shop-000001", ".ds-NAME-bank-000001"]
    );
}

#[test]
fn a_data_stream_keeps_the_template_that_an_administrator_made() {
    let Some(cluster) = OpenSearch::find() else { return };
    let template = json!({
        "index_patterns": [format!("{}*", cluster.name)],
        "data_stream": {},
        "template": { "mappings": { "properties": { "n": { "type": "keyword" } } } },
    });
    cluster.call("PUT", &format!("_index_template/{}", cluster.name), template);
    let server = Server::with_output(cluster.output(json!({ "data_stream": cluster.name })));
    server.send("app", &numbered(0..1));
    server.drain();
    assert_each_once(&cluster.documents(), 0..1);
    let streams = cluster.call("GET", &format!("_data_stream/{}", cluster.name), Value::Null);
    assert_eq!(streams["data_streams"][0]["template"], cluster.name);
}

#[test]
fn a_mapping_conflict_becomes_a_dead_letter_that_outlives_a_kill() {
    let Some(cluster) = OpenSearch::find() else { return };
    let mappings = json!({
        "dynamic": "strict",
        "properties": { "n": { "type": "long" }, "@timestamp": { "type": "date" } },
    });
    cluster.call("PUT", &cluster.name, json!({ "mappings": mappings }));
    let mut server = Server::with_output(cluster.output(json!({})));
    let mut records = numbered(0..10);
    records[4]["surprise"] = "private text".into();
    server.send("app", &records);
    wait_until("the dead letter to be written", || !server.dead_letters().is_empty());
    assert_each_once(&cluster.documents(), (0..10).filter(|n| *n != 4));
    for text in [server.log(), server.metrics().0] {
        assert!(!text.contains("private text") && !text.contains("surprise"), "{text}");
    }

    server.kill();
    server.restart();
    server.drain();
    let letter = &server.dead_letters()[0];
    assert_eq!(["kind", "at", "reason"].map(|key| &letter[key]), ["output", "out", "mapping"]);
    assert_eq!(letter["record"], records[4]);
    let detail = letter["detail"].as_str().unwrap();
    assert!(detail.contains("strict_dynamic_mapping_exception") && detail.contains("surprise"));
}

#[test]
fn a_blocked_or_closed_index_holds_up_no_other_and_recovers() {
    let Some(cluster) = OpenSearch::find() else { return };
    let [blocked, closed] = ["blocked", "closed"].map(|tag| format!("{}-{tag}", cluster.name));
    cluster.call("PUT", &blocked, json!({ "settings": { "index.blocks.write": true } }));
    cluster.call("PUT", &closed, json!({}));
    cluster.call("POST", &format!("{closed}/_close"), Value::Null);
    let server = writing_to(&cluster, "NAME-${tag}");
    for (tag, numbers) in [("blocked", 0..100), ("closed", 100..200), ("healthy", 200..300)] {
        server.send(tag, &numbered(numbers));
    }
    server.await_metric("logweir_output_delivered_records_total", 100);
    for reason in ["blocked", "index_closed"] {
        server.await_at_least(
            &format!("logweir_output_parked_records_total{{reason={reason:?}}}"),
            100,
        );
    }
    assert_each_once(&cluster.documents(), 200..300);

    cluster.call("PUT", &format!("{blocked}/_settings"), json!({ "index.blocks.write": false }));
    cluster.call("POST", &format!("{closed}/_open"), Value::Null);
    server.await_metric("logweir_output_delivered_records_total", 300);
    assert_each_once(&cluster.documents(), 0..300);
    assert!(server.dead_letters().is_empty());
}

#[test]
fn gzipped_requests_are_indexed() {
    let Some(cluster) = OpenSearch::find() else { return };
    let server = Server::with_output(cluster.output(json!({ "compression": "gzip" })));
    server.send("app", &padded(0..1000, 100));
    server.drain();
    assert_each_once(&cluster.documents(), 0..1000);
}

#[test]
fn a_dead_node_among_several_loses_nothing() {
    let Some(cluster) = OpenSearch::find() else { return };
    let dead = ReservedPort::new();
    let server = Server::with_output(cluster.output(json!({ "urls": [dead.url(), cluster.url] })));
    for records in numbered(0..60).chunks(10) {
        server.send("app", records);
        server.drain();
    }
    assert_each_once(&cluster.documents(), 0..60);
    assert!(server.metric(r#"logweir_output_failed_requests_total{reason="connection"}"#) > 0);
    assert_eq!(server.metric("logweir_output_up"), 1);
}

#[test]
fn records_for_an_index_without_a_primary_are_parked_unsent_until_it_has_one() {
    let Some(cluster) = OpenSearch::find() else { return };
    let (red, rule) = (format!("{}-red", cluster.name), "index.routing.allocation.require._name");
    cluster.call(
        "PUT",
        &format!("{red}?wait_for_active_shards=0"),
        json!({ "settings": { rule: "nowhere" } }),
    );
    let server = writing_to(&cluster, "NAME-${tag}");
    let parked = r#"logweir_output_parked_records_total{reason="shard_unavailable"}"#;
    server.send("red", &numbered(0..1));
    server.await_at_least(parked, 1);
    server.send("red", &numbered(1..1000));
    server.send("healthy", &numbered(1000..1100));
    server.await_metric("logweir_output_delivered_records_total", 100);
    server.await_metric(r#"logweir_queue_records{queue="output.out"}"#, 0);

    cluster.call("PUT", &format!("{red}/_settings"), json!({ rule: null }));
    server.await_metric("logweir_output_delivered_records_total", 1100);
    assert_each_once(&cluster.documents(), 0..1100);
}
