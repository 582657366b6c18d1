//! What the search outputs do besides naming and shaping documents, which the cases cover.

use serde_json::{Value, json};

use crate::support::forward::Frame;
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::opensearch::OpenSearch;
use crate::support::process::run;
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{Server, folder_with, logweir};

const SOURCE: &str = "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>\n";

/// Sends the records, and stops once they are delivered.
fn deliver(output: &str, template: &str, records: &[Value]) {
    let folder = folder_with(&[("template.json", template)]);
    let file = folder.path().join("template.json");
    let output = output.replace("TEMPLATE_FILE", file.to_str().unwrap());
    let text = format!("{SOURCE}<match **>\nflush_interval 0.02\n{output}\n</match>\n");
    let mut server = Server::on_text(folder, &text);
    server.send("App.web", records);
    server.stop();
}

fn indices(cluster: &OpenSearch) -> Vec<String> {
    let name = |hit: &Value| hit["_index"].as_str().unwrap().replace(&cluster.name, "NAME");
    cluster.hits().iter().map(name).collect()
}

#[test]
fn a_legacy_template_is_customized_for_each_tag() {
    let Some(cluster) = OpenSearch::find() else { return };
    let OpenSearch { url, name } = &cluster;
    let output = format!(
        "@type opensearch\nhosts {url}\nindex_name {name}-${{tag[0]}}\ntemplate_name {name}-${{tag[0]}}
         template_file TEMPLATE_FILE\ncustomize_template {{\"<<INDEX>>\": \"{name}-${{tag[0]}}\", \"<<TYPE>>\": \"SHORT\"}}"
    );
    let template =
        r#"{"index_patterns":["<<INDEX>>"],"mappings":{"properties":{"n":{"type":"<<TYPE>>"}}}}"#;
    deliver(&output, template, &numbered(0..1));
    let index = format!("{name}-app");
    cluster.call("DELETE", &format!("_template/{index}"), Value::Null);
    let mapping = cluster.call("GET", &format!("{index}/_mapping"), Value::Null);
    assert_eq!(mapping[&index]["mappings"]["properties"]["n"]["type"], "short");
}

#[test]
fn data_streams_get_their_template_and_time() {
    for kind in ["opensearch", "elasticsearch"] {
        let Some(cluster) = OpenSearch::find() else { return };
        let OpenSearch { url, name } = &cluster;
        let output = format!(
            "@type {kind}_data_stream\nhosts {url}\ndata_stream_name {name}-${{tag[1]}}\ntime_precision 3"
        );
        deliver(&output, "", &[json!({ "@timestamp": "2021-03-04T10:11:12+09:00" })]);
        assert_eq!(indices(&cluster), [".ds-NAME-web-000001"]);
        let fraction = if kind == "opensearch" { ".000" } else { "" };
        assert_eq!(
            cluster.documents()[0]["@timestamp"],
            format!("2021-03-04T10:11:12{fraction}+09:00")
        );
        let found =
            cluster.call("GET", &format!("_index_template/{name}-web_template"), Value::Null);
        let patterns = &found["index_templates"][0]["index_template"]["index_patterns"];
        assert_eq!(*patterns, json!([format!("{name}-web*")]));
    }
}

#[test]
fn an_index_that_has_the_streams_name_goes_on_getting_its_records() {
    let Some(cluster) = OpenSearch::find() else { return };
    let OpenSearch { url, name } = &cluster;
    cluster.call("PUT", name, json!({}));
    let output = format!("@type opensearch_data_stream\nhosts {url}\ndata_stream_name {name}");
    deliver(&output, "", &numbered(0..1));
    assert_eq!(indices(&cluster), ["NAME"]);
}

#[test]
fn documents_go_through_the_rollover_alias_also_after_a_restart() {
    let Some(cluster) = OpenSearch::find() else { return };
    let OpenSearch { url, name } = &cluster;
    let output = format!(
        "@type elasticsearch\nhosts {url}\nindex_name {name}\ntemplate_name unused\nenable_ilm true
         template_file TEMPLATE_FILE\nuse_legacy_template false\nindex_date_pattern now/y{{'day'}}"
    );
    deliver(&output, r#"{"template":{}}"#, &numbered(0..1));
    cluster.call("POST", &format!("{name}/_rollover"), Value::Null);
    deliver(&output, r#"{"template":{}}"#, &numbered(1..2));
    let mut found = indices(&cluster);
    found.sort();
    assert_eq!(found, ["NAME-default-day-000001", "NAME-default-day-000002"]);
}

/// OpenSearch has no such policies, so a mock stands in for Elasticsearch.
#[test]
fn a_lifecycle_policy_comes_with_a_template_and_an_alias_for_each_day() {
    let mock = MockBulk::start();
    mock.answer(|request| match request.headers[":request"].starts_with("GET") {
        true => Reply::Whole(404, "{}"),
        false => Reply::Accept,
    });
    let output = format!(
        "@type elasticsearch\nhosts {}\nlogstash_format true\ntemplate_name unused\nenable_ilm true
         template_file TEMPLATE_FILE\nilm_policy_id Keep\nilm_policy {{\"policy\":{{}}}}",
        mock.url
    );
    deliver(&output, r#"{"template":"old-*","settings":{"a":1}}"#, &numbered(0..1));
    let mut puts = Vec::new();
    for request in mock.take_requests() {
        let line = request.headers[":request"].replace("2023.11.14", "DAY");
        let body = request.body.replace("2023.11.14", "DAY");
        puts.extend(
            line.strip_prefix("PUT ").map(|it| format!("{} {body}", it.replace(" HTTP/1.1", ""))),
        );
    }
    let template = json!({
        "settings": { "a": 1, "index.lifecycle.name": "Keep", "index.lifecycle.rollover_alias": "logstash-DAY" },
        "order": 53,
        "index_patterns": "logstash-default-DAY-*",
    });
    let expected = [
        r#"/_ilm/policy/Keep {"policy":{}}"#,
        &format!("/_template/logstash-DAY {template}"),
        "/logstash-default-DAY-000001 ",
        r#"/logstash-default-DAY-000001/_alias/logstash-DAY {"is_write_index":true}"#,
    ];
    assert_eq!(puts, expected);
}

#[test]
fn a_generated_id_keeps_equal_records_apart_and_a_resend_out() {
    let Some(cluster) = OpenSearch::find() else { return };
    let OpenSearch { url, name } = &cluster;
    let text = format!(
        "{SOURCE}<filter **>\n@type elasticsearch_genid\n</filter>
         <match **>\n@type elasticsearch\nhosts {url}\nindex_name {name}\nid_key _hash\nremove_keys _hash\n</match>"
    );
    let mut server = Server::on_text(folder_with(&[]), &text);
    let frame = Frame::new("app", &[json!({ "n": 1 }), json!({ "n": 1 })]);
    (0..2).for_each(|_| server.connect().send(&frame));
    server.stop();
    assert_eq!(cluster.documents(), [json!({ "n": 1 }), json!({ "n": 1 })]);
}

#[test]
fn each_host_has_its_own_path_and_password_and_convert_prints_none() {
    let mock = MockBulk::start();
    let address = mock.url.trim_start_matches("http://");
    for (keys, path, authorization) in [
        (
            format!(
                "hosts http://%{{j+d}}:%{{p@s/s}}@{address}/own\npath /base\nuser u\npassword hunter2"
            ),
            "/own/",
            "Basic aitkOnBAcy9z",
        ),
        (
            format!("hosts http://u:hunter2%41@{address}\nindex_name a\ninclude_index_in_url true"),
            "/a/",
            "Basic dTpodW50ZXIyJTQx",
        ),
        (
            format!("hosts {address},http://a:b@{address}\nuser u\npassword %{{hunter2}}"),
            "/",
            "Basic dTpodW50ZXIy",
        ),
        (
            format!("host {address}\npath /base\nuser u\npassword %{{hunter2}}"),
            "/base/",
            "Basic dTpodW50ZXIy",
        ),
        (
            format!("hosts {address}\napi_key id:hunter2\ncustom_headers X-A:hunter2,Accept:old"),
            "/",
            "ApiKey aWQ6aHVudGVyMg==",
        ),
    ] {
        let output = format!("@type elasticsearch\n{keys}");
        deliver(&output, "", &numbered(0..1));
        let requests = mock.take_requests();
        assert_each_once(&requests[0].documents, 0..1);
        assert!(requests[0].headers[":request"].starts_with(&format!("POST {path}_bulk")));
        assert_eq!(requests[0].headers["authorization"], authorization);
        assert_eq!(requests[0].headers["accept"], "application/json");

        let folder =
            folder_with(&[("fluent.conf", &format!("{SOURCE}<match **>\n{output}\n</match>"))]);
        let converted = run(logweir().current_dir(&folder).args(["convert", "fluent.conf"]), "");
        let printed = format!("{}{}", converted.stdout, converted.stderr);
        assert!(
            printed.contains("env: ") && !printed.contains("hunter2") && !printed.contains("p%40"),
            "{printed}"
        );
    }
}

#[test]
fn a_lifecycle_without_a_template_is_pointed_out() {
    let text = format!("{SOURCE}<match **>\n@type elasticsearch\nenable_ilm true\n</match>");
    let folder = folder_with(&[("fluent.conf", &text)]);
    let said = run(logweir().current_dir(&folder).args(["check", "fluent.conf"]), "").stderr;
    assert!(said.contains("`enable_ilm` has no effect without `template_name`"), "{said}");
}
