//! The workloads: each one's work in both programs' words, and the document that must come of it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::editing;
use crate::otlp;
use crate::privacy;
use crate::program::Program;
use crate::record::Record;
use crate::traffic::Protocol;

pub struct Workload {
    pub name: &'static str,
    pub protocol: Protocol,
    /// Written beside the configuration as `filter.lua`.
    pub script: Option<&'static str>,
    /// The steps before the output, as a YAML list.
    pub logweir_steps: &'static str,
    /// The name of logweir's index, as a template.
    pub logweir_index: &'static str,
    /// Further settings of logweir's output, each after a comma.
    pub logweir_output: &'static str,
    /// The same work as a YAML list of Fluent Bit's filters.
    pub fluent_bit_filters: &'static str,
    /// One more line for Fluent Bit's output.
    pub fluent_bit_output: &'static str,
    /// With the name of a compression, the output is `http` with JSON lines.
    pub http_output: Option<&'static str>,
    /// In place of all the above, a whole file for logweir and Fluentd.
    pub fluent_conf: Option<&'static str>,
    /// Whether the server must have counted the records of each namespace.
    pub counts_streams: bool,
    /// The document that a record must become, without its `@timestamp`.
    pub document: fn(&Record, Program) -> Value,
}

/// The combined log format. Configurations refer to it as `ACCESS_LOG`.
pub const ACCESS_LOG: &str = r#"^(?<remote>\S+) \S+ (?<user>\S+) \[(?<request_time>[^\]]+)\] "(?<method>\S+) (?<path>\S+) (?<protocol>[^"]+)" (?<status>\d+) (?<size>\d+) "(?<referer>[^"]*)" "(?<agent>[^"]*)"$"#;

pub const SHIP: Workload = Workload {
    name: "ship",
    protocol: Protocol::Forward,
    script: None,
    logweir_steps: "",
    logweir_index: "logs-%Y.%m.%d",
    logweir_output: "",
    fluent_bit_filters: "",
    fluent_bit_output: "",
    http_output: None,
    fluent_conf: None,
    counts_streams: false,
    document: |record, _| shipped(record),
};

pub const MISSION: Workload = Workload {
    name: "mission",
    script: Some(include_str!("mission.lua")),
    logweir_steps: r#"
    - match: kube.**
      lua: { script: filter.lua, call: filter }
    - match: kube.**
      rewrite_tag:
        - { field: $.kubernetes.namespace_name, pattern: "^(.+)$", tag: "app.$1" }
    - match: app.**
      volume: { labels: { namespace: $.kubernetes.namespace_name } }"#,
    // By default the emitter keeps retagged records off the disk and, past 10 MB, leaves
    // records under their old tag; and all counters are emitted again for every record.
    fluent_bit_filters: r#"
    - { name: lua, match: kube.*, script: filter.lua, call: filter }
    - name: rewrite_tag
      match: kube.*
      rule: $kubernetes['namespace_name'] ^(.+)$ app.$1 false
      emitter_storage.type: filesystem
      emitter_mem_buf_limit: 1G
    - name: log_to_metrics
      match: app.*
      tag: metrics
      metric_mode: counter
      metric_namespace: fluentbit
      metric_subsystem: stream
      metric_name: records_total
      metric_description: Records by namespace
      add_label: namespace $kubernetes['namespace_name']
      flush_interval_sec: 1"#,
    counts_streams: true,
    document: |record, _| enriched(record),
    ..SHIP
};

const HTTP_OUTPUT: Workload = Workload {
    name: "to-http",
    http_output: Some("none"),
    document: |record, _| record.fields(),
    ..SHIP
};

pub static WORKLOADS: &[Workload] = &[
    SHIP,
    crate::log_metrics::VOLUME,
    // Every record must arrive, so the limit is never reached. Fluent Bit's has no keys.
    Workload {
        name: "quota",
        logweir_steps: "
    - quota: { key: $.kubernetes.namespace_name, rate: 100000000/s }",
        fluent_bit_filters: "
    - { name: throttle, match: kube.*, rate: 100000000, window: 5, interval: 1s }",
        ..SHIP
    },
    MISSION,
    crate::fluentd::WORKLOAD,
    Workload {
        name: "walk",
        script: Some(include_str!("walk.lua")),
        logweir_steps: "
    - match: kube.**
      lua: { script: filter.lua, call: filter }",
        fluent_bit_filters: "
    - { name: lua, match: kube.*, script: filter.lua, call: filter }",
        document: |record, _| walked(record),
        ..SHIP
    },
    Workload {
        name: "parse",
        logweir_steps: "
    - match: kube.**
      parse: { field: $.log, parsers: [json, { regex: 'ACCESS_LOG' }] }",
        fluent_bit_filters: "
    - name: parser
      match: kube.*
      key_name: log
      parser: [json, access_log]
      reserve_data: on",
        document: |record, _| parsed(record),
        ..SHIP
    },
    editing::GREP,
    editing::LOOK_AROUND,
    editing::MODIFY,
    editing::NEST,
    editing::LIFT,
    editing::CONVERT,
    editing::DEDOT,
    privacy::REDACT,
    privacy::FINGERPRINT,
    privacy::SAMPLE,
    crate::parse::STOCK,
    crate::log_metrics::LOG_TO_METRICS,
    crate::kubernetes::WORKLOAD,
    crate::multiline::WORKLOAD,
    Workload { name: "single", protocol: Protocol::Message, ..SHIP },
    Workload { name: "otlp", protocol: Protocol::Otlp, document: exported, ..SHIP },
    crate::text_inputs::HTTP,
    crate::text_inputs::SYSLOG,
    crate::text_inputs::TAIL,
    HTTP_OUTPUT,
    Workload { name: "to-http-gzip", http_output: Some("gzip"), ..HTTP_OUTPUT },
];

pub fn shipped(record: &Record) -> Value {
    let mut document = record.fields();
    document["tag"] = record.pod.tag.as_str().into();
    document
}

pub fn level(line: &str) -> &'static str {
    let is_named = |level: &&str| line.contains(level) || line.contains(&level.to_uppercase());
    ["error", "warn"].into_iter().find(is_named).unwrap_or("info")
}

fn enriched(record: &Record) -> Value {
    json!({
        "stream": record.stream,
        "seq": record.seq,
        "kubernetes": record.pod.kubernetes,
        "hostname": record.pod.kubernetes["host"],
        "message": record.log,
        "cluster": "prod-eu-1",
        "level": level(&record.log),
        "tag": format!("app.{}", record.pod.namespace),
    })
}

fn walked(record: &Record) -> Value {
    fn text_bytes(value: &Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Object(fields) => fields.values().map(text_bytes).sum(),
            _ => 0,
        }
    }
    let mut document = shipped(record);
    document["text_bytes"] = text_bytes(&record.fields()).into();
    document
}

fn parsed(record: &Record) -> Value {
    let mut document = shipped(record);
    let fields = serde_json::from_str(&record.log).ok();
    if let Some(fields) = fields.or_else(|| access_log_fields(&record.log))
        && let Value::Object(document) = &mut document
    {
        document.remove("log");
        document.extend(fields);
    }
    document
}

pub fn access_log_fields(line: &str) -> Option<Map<String, Value>> {
    static REGEX: LazyLock<Regex> = LazyLock::new(|| Regex::new(ACCESS_LOG).expect("a regex"));
    let captures = REGEX.captures(line)?;
    let field = |name: &str| (name.to_owned(), captures[name].into());
    Some(REGEX.capture_names().flatten().map(field).collect())
}

fn exported(record: &Record, program: Program) -> Value {
    let mut document = json!({ "log": otlp::body(record), "tag": "otlp" });
    // Fluent Bit's OpenSearch output writes the body alone.
    if program == Program::Logweir {
        document["otel"] = json!({
            "resource": { "attributes": otlp::resource_attributes(record.pod) },
            "attributes": otlp::attributes(record),
            "trace_id": hex::encode(otlp::trace_id(record)),
        });
    }
    document
}
