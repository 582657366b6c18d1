//! The workloads of the stages that filter and edit records.

use serde_json::{Map, Value, json};

use crate::workload::{LUA, SHIP, Workload, shipped};

/// Every record must arrive, so all the patterns run and none drops anything.
pub const GREP: Workload = Workload {
    name: "grep",
    logweir_steps: r#"
    - grep:
        drop:
          - { field: $.kubernetes.namespace_name, matches: "^(sandbox|scratch)-" }
          - { field: log, matches: "GET /internal/(livez|readyz)" }
        keep: { field: stream, matches: "^std(out|err)$" }"#,
    fluent_bit_filters: r#"
    - name: grep
      match: kube.*
      exclude:
        - $kubernetes['namespace_name'] ^(sandbox|scratch)-
        - log GET /internal/(livez|readyz)
      regex: stream ^std(out|err)$"#,
    ..SHIP
};

/// Patterns that need the backtracking engine.
pub const LOOK_AROUND: Workload = Workload {
    name: "look-around",
    logweir_steps: r#"
    - grep:
        drop: { field: log, matches: '(?<=password=)\S+' }
        keep: { field: log, matches: '^(?!.*/internal/livez)' }"#,
    fluent_bit_filters: r#"
    - name: grep
      match: kube.*
      exclude: log (?<=password=)\S+
      regex: log ^(?!.*/internal/livez)"#,
    ..SHIP
};

pub const MODIFY: Workload = Workload {
    name: "modify",
    logweir_steps: "
    - modify:
        if: { field: $.kubernetes.host, exists: true }
        rules:
          - rename: { log: message }
          - copy: { stream: source }
          - add: { cluster: prod-eu-1 }
          - remove: time",
    fluent_bit_filters: "
    - name: modify
      match: kube.*
      condition: Key_exists $kubernetes['host']
      rename: log message
      copy: stream source
      add: cluster prod-eu-1
      remove: time",
    document: |record, _| {
        let mut document = shipped(record);
        if document["kubernetes"].get("host").is_none() {
            return document;
        }
        document["message"] = take(&mut document, "log");
        document["source"] = record.stream.into();
        document["cluster"] = "prod-eu-1".into();
        take(&mut document, "time");
        document
    },
    ..SHIP
};

pub const NEST: Workload = Workload {
    name: "nest",
    logweir_steps: "
    - nest: { fields: [stream, time], under: container }",
    fluent_bit_filters: "
    - { name: nest, match: kube.*, operation: nest, wildcard: [stream, time], nest_under: container }",
    document: |record, _| {
        let mut document = shipped(record);
        let (stream, time) = (take(&mut document, "stream"), take(&mut document, "time"));
        document["container"] = json!({ "stream": stream, "time": time });
        document
    },
    ..SHIP
};

pub const LIFT: Workload = Workload {
    name: "lift",
    logweir_steps: "
    - lift: { field: kubernetes, add_prefix: k8s_ }",
    fluent_bit_filters: "
    - { name: nest, match: kube.*, operation: lift, nested_under: kubernetes, add_prefix: k8s_ }",
    document: |record, _| lifted(shipped(record), "kubernetes", "k8s_"),
    ..SHIP
};

pub const CONVERT: Workload = Workload {
    name: "convert",
    logweir_steps: "
    - convert: [{ field: seq, type: string, to: position }]",
    fluent_bit_filters: "
    - { name: type_converter, match: kube.*, int_key: seq position string }",
    document: |record, _| {
        let mut document = shipped(record);
        document["position"] = record.seq.to_string().into();
        document
    },
    ..SHIP
};

/// Fluent Bit has no such filter. Its output does the work.
pub const DEDOT: Workload = Workload {
    name: "dedot",
    logweir_steps: "
    - dedot: {}",
    fluent_bit_output: ", replace_dots: on",
    document: |record, _| {
        let mut document = shipped(record);
        let labels = &mut document["kubernetes"]["labels"];
        let members = labels.as_object().into_iter().flatten();
        let dedotted = members.map(|(key, value)| (key.replace('.', "_"), value.clone()));
        *labels = dedotted.collect::<Map<_, _>>().into();
        document
    },
    ..SHIP
};

/// Fluent Bit lifts one map at a time, by its name.
pub const FLATTEN: Workload = Workload {
    name: "flatten",
    logweir_steps: "
    - flatten: {}",
    fluent_bit_filters: "
    - { name: nest, match: kube.*, operation: lift, nested_under: kubernetes, add_prefix: kubernetes_ }
    - name: nest
      match: kube.*
      operation: lift
      nested_under: kubernetes_labels
      add_prefix: kubernetes_labels_",
    document: |record, _| {
        let document = lifted(shipped(record), "kubernetes", "kubernetes_");
        lifted(document, "kubernetes_labels", "kubernetes_labels_")
    },
    ..SHIP
};

/// Fluent Bit renames by no pattern, so it is given the names.
pub const RENAME_KEYS: Workload = Workload {
    name: "rename-keys",
    logweir_steps: "
    - rename_keys: { reach: top, rules: [{ matches: '^(stream|log)$', to: 'container_$1' }] }",
    fluent_bit_filters: "
    - { name: modify, match: kube.*, rename: [stream container_stream, log container_log] }",
    document: |record, _| {
        let mut document = shipped(record);
        document["container_stream"] = take(&mut document, "stream");
        document["container_log"] = take(&mut document, "log");
        document
    },
    ..SHIP
};

/// Fluent Bit computes fields only in a script.
pub const TRANSFORM: Workload = Workload {
    name: "transform",
    logweir_steps: r#"
    - transform:
        set: { source: '${record["kubernetes"]["namespace_name"] + "/" + record["stream"].upcase}' }"#,
    script: Some(
        "function filter(tag, time, record)
           record.source = record.kubernetes.namespace_name .. '/' .. record.stream:upper()
           return 2, time, record
         end",
    ),
    fluent_bit_filters: LUA.fluent_bit_filters,
    document: |record, _| {
        let mut document = shipped(record);
        let stream = record.stream.to_uppercase();
        document["source"] = format!("{}/{stream}", record.pod.namespace).into();
        document
    },
    ..SHIP
};

fn lifted(mut document: Value, field: &str, prefix: &str) -> Value {
    for (key, value) in take(&mut document, field).as_object().into_iter().flatten() {
        document[format!("{prefix}{key}")] = value.clone();
    }
    document
}

pub fn take(document: &mut Value, key: &str) -> Value {
    document.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_default()
}
