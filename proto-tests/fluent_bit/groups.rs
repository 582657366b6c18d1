//! `content_modifier` on what OTLP says around a record, which no Forward case can carry.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::environment::peer;
use crate::support::http::Client;
use crate::support::mock_bulk::MockBulk;
use crate::support::net::{ReservedPort, port_of};
use crate::support::otlp::{PROTOBUF, log_record, to_protobuf};
use crate::support::process::Process;
use crate::support::server::{folder_with, logweir};
use crate::support::wait::wait_until;

/// Fluent Bit's output writes the body alone, so a script moves the rest there.
const PIPELINE: &str = r#"
service: { flush: 0.1, grace: 1 }
pipeline:
  inputs:
    - name: opentelemetry
      listen: 127.0.0.1
      port: ${INPUT_PORT}
      processors:
        logs:
          - { name: content_modifier, context: otel_resource_attributes, action: rename, key: service.name, value: app }
          - { name: content_modifier, context: otel_resource_attributes, action: convert, key: port, converted_type: int }
          - { name: content_modifier, context: otel_scope_attributes, action: insert, key: team, value: core }
          - { name: content_modifier, context: otel_scope_name, action: upsert, value: renamed }
          - { name: content_modifier, context: otel_scope_version, action: delete }
          - { name: content_modifier, context: otel_log_attributes, action: extract, key: url, pattern: '^(?<scheme>\w+):' }
          - name: content_modifier
            context: otel_resource_attributes
            action: upsert
            key: tier
            value: front
            condition:
              rules:
                - { field: "$resource['attributes']['app']", op: eq, value: shop }
  filters:
    - name: lua
      match: '*'
      call: show
      code: |
        function show(tag, time, group, metadata, record)
          record.resource, record.attributes = group.resource.attributes, metadata.otlp.attributes
          record.scope = { name = group.scope.name, version = group.scope.version, attributes = group.scope.attributes }
          return 2, time, metadata, record
        end
  outputs:
    - { name: opensearch, match: '*', host: 127.0.0.1, port: '${SINK_PORT}', suppress_type_name: on }
"#;

fn resource(service: &str, numbers: &[u64]) -> Value {
    let attribute = |key, value| json!({ "key": key, "value": { "stringValue": value } });
    let record = |n: &u64| {
        let mut record = log_record(&json!({ "n": n }));
        record["attributes"] = json!([attribute("url", "https://a")]);
        record
    };
    json!({
        "resource": { "attributes": [attribute("service.name", service), attribute("port", "80")] },
        "scopeLogs": [{
            "scope": { "name": "library", "version": "1.2" },
            "logRecords": numbers.iter().map(record).collect::<Vec<_>>(),
        }],
    })
}

fn assert_edits_groups(mut program: Command) {
    let folder = folder_with(&[("main.yaml", PIPELINE)]);
    let (input, sink) = (ReservedPort::new(), MockBulk::start());
    program
        .current_dir(&folder)
        .env("INPUT_PORT", port_of(&input.address()).to_string())
        .env("SINK_PORT", sink.url.rsplit(':').next().unwrap());
    let _process = Process::spawn(program.args(["-c", "main.yaml"]));
    wait_until("the input", || TcpStream::connect(input.address()).is_ok());
    let request = json!({ "resourceLogs": [resource("shop", &[1, 2]), resource("bank", &[3])] });
    let url = format!("http://{}/v1/logs", input.address());
    Client::plain().request("POST", &url, &[PROTOBUF], &to_protobuf(&request)).unwrap();

    let mut documents = Vec::new();
    wait_until("the documents", || {
        documents.extend(sink.take_requests().into_iter().flat_map(|request| request.documents));
        documents.len() >= 3
    });
    documents.sort_by_key(|document| document["n"].as_u64());
    let shop = json!({ "app": "shop", "port": 80, "tier": "front" });
    let resources = [shop.clone(), shop, json!({ "app": "bank", "port": 80 })];
    for (document, resource) in documents.iter().zip(resources) {
        assert_eq!(document["resource"], resource);
        assert_eq!(
            document["scope"],
            json!({ "name": "renamed", "attributes": { "team": "core" } })
        );
        assert_eq!(document["attributes"], json!({ "url": "https://a", "scheme": "https" }));
    }
}

#[test]
fn content_modifier_edits_resource_scope_and_attributes() {
    assert_edits_groups(logweir());
}

#[test]
fn fluent_bit_edits_them_alike() {
    if let Some(program) = peer("FLUENT_BIT") {
        assert_edits_groups(Command::new(program));
    }
}
