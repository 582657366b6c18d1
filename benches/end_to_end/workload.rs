//! The workloads: each one's work in both programs' words, and the document that must come of it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::editing::{self, take};
use crate::input::{Input, Protocol};
use crate::output::{self, Destination, Output};
use crate::program::Program;
use crate::record::Record;
use crate::routing::{self, USUAL_RULES};
use crate::text_inputs::{self, HTTP};
use crate::transport::Transport;
use crate::{otlp, privacy};

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub input: Input,
    pub output: Output,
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
    /// Further settings of Fluent Bit's output, each after a comma.
    pub fluent_bit_output: &'static str,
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
    input: Protocol::Forward.bare(),
    output: Destination::OpenSearch.with(Transport::Bare),
    script: None,
    logweir_steps: "",
    logweir_index: "logs-%Y.%m.%d",
    logweir_output: "",
    fluent_bit_filters: "",
    fluent_bit_output: "",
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
    document: |record, _| {
        let mut document = enriched(record);
        document["tag"] = format!("app.{}", record.pod.namespace).into();
        document
    },
    ..SHIP
};

/// The script of `mission` alone.
pub const LUA: Workload = Workload {
    name: "lua",
    script: MISSION.script,
    logweir_steps: "
    - match: kube.**
      lua: { script: filter.lua, call: filter }",
    fluent_bit_filters: "
    - { name: lua, match: kube.*, script: filter.lua, call: filter }",
    document: |record, _| enriched(record),
    ..SHIP
};

pub const WALK: Workload = Workload {
    name: "walk",
    script: Some(include_str!("walk.lua")),
    document: |record, _| walked(record),
    ..LUA
};

const OTLP: Workload =
    Workload { name: "otlp", input: Protocol::Otlp.bare(), document: exported, ..SHIP };

/// Those with the same input stand together, so that their traffic is prepared once.
pub static WORKLOADS: LazyLock<Vec<Workload>> = LazyLock::new(|| {
    let generated = [routing::rules(USUAL_RULES), routing::matches(USUAL_RULES)];
    [STAGES, &generated, output::WORKLOADS, INPUTS].concat()
});

static STAGES: &[Workload] = &[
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
    LUA,
    WALK,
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
    editing::FLATTEN,
    editing::RENAME_KEYS,
    editing::TRANSFORM,
    privacy::REDACT,
    privacy::FINGERPRINT,
    privacy::SAMPLE,
    crate::parse::STOCK,
    crate::log_metrics::LOG_TO_METRICS,
    crate::kubernetes::WORKLOAD,
    routing::RETAG,
    routing::BRANCH,
];

static INPUTS: &[Workload] = &[
    crate::fluentd::WORKLOAD,
    crate::multiline::WORKLOAD,
    Workload { name: "single", input: Protocol::Message.bare(), ..SHIP },
    Workload { name: "forward-tls", input: Protocol::Forward.with(Transport::Tls), ..SHIP },
    Workload { name: "forward-gzip", input: Protocol::Forward.with(Transport::Gzip), ..SHIP },
    OTLP,
    Workload { name: "otlp-tls", input: Protocol::Otlp.with(Transport::Tls), ..OTLP },
    Workload { name: "otlp-gzip", input: Protocol::Otlp.with(Transport::Gzip), ..OTLP },
    Workload { name: "otlp-json", input: Protocol::OtlpJson.bare(), ..OTLP },
    HTTP,
    Workload { name: "http-tls", input: Protocol::Json.with(Transport::Tls), ..HTTP },
    Workload { name: "http-gzip", input: Protocol::Json.with(Transport::Gzip), ..HTTP },
    text_inputs::SYSLOG,
    text_inputs::TCP,
    text_inputs::TAIL,
];

pub fn shipped(record: &Record) -> Value {
    let mut document = record.fields();
    document["tag"] = record.tag().into();
    document
}

pub fn level(line: &str) -> &'static str {
    let is_named = |level: &&str| line.contains(level) || line.contains(&level.to_uppercase());
    ["error", "warn"].into_iter().find(is_named).unwrap_or("info")
}

fn enriched(record: &Record) -> Value {
    let mut document = shipped(record);
    if let Some(host) = document["kubernetes"].get("host").cloned() {
        document["hostname"] = host;
    }
    document["message"] = take(&mut document, "log");
    document["cluster"] = "prod-eu-1".into();
    document["level"] = level(&record.log).into();
    take(&mut document, "time");
    document
}

fn walked(record: &Record) -> Value {
    fn text_bytes(value: &Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Object(fields) => fields.values().map(text_bytes).sum(),
            Value::Array(items) => items.iter().map(text_bytes).sum(),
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
