//! The workloads that choose a record's way: by its fields, or by its tag.

use serde_json::Value;

use crate::record::{PODS, Pod, Record};
use crate::workload::{SHIP, Workload, shipped};

/// One for each pod.
pub const USUAL_RULES: usize = 200;

pub const RETAG: Workload = Workload {
    name: "retag",
    logweir_steps: r#"
    - match: kube.**
      rewrite_tag:
        - { field: $.kubernetes.namespace_name, pattern: "^(.+)$", tag: "app.$1" }"#,
    // Its emitter is set up as in `mission`.
    fluent_bit_filters: "
    - name: rewrite_tag
      match: kube.*
      rule: $kubernetes['namespace_name'] ^(.+)$ app.$1 false
      emitter_storage.type: filesystem
      emitter_mem_buf_limit: 1G",
    document: |record, _| retagged(record, format!("app.{}", record.pod.namespace)),
    ..SHIP
};

pub const BRANCH: Workload = Workload {
    name: "branch",
    // The step that ends every workload's route ends `errors` here.
    logweir_steps: "
    - branch: [{ if: { field: stream, matches: ^stderr$ }, route: errors, tag: errors }]
    - to: [logs]
  errors:",
    fluent_bit_filters: "
    - name: rewrite_tag
      match: kube.*
      rule: $stream ^stderr$ errors false
      emitter_storage.type: filesystem
      emitter_mem_buf_limit: 1G",
    document: |record, _| match record.stream {
        "stderr" => retagged(record, "errors".to_owned()),
        _ => shipped(record),
    },
    ..SHIP
};

/// One step with `count` patterns for a field. On average, the one in the middle matches.
pub fn rules(count: usize) -> Workload {
    let logweir = for_each_name(count, |name| {
        format!(
            "\n        - {{ field: $.kubernetes.pod_name, pattern: ^{name}$, tag: team.{name} }}"
        )
    });
    let fluent_bit = for_each_name(count, |name| {
        format!("\n        - $kubernetes['pod_name'] ^{name}$ team.{name} false")
    });
    let filter = "
    - name: rewrite_tag
      match: kube.*
      emitter_storage.type: filesystem
      emitter_mem_buf_limit: 1G
      rule:";
    Workload {
        name: "rules",
        logweir_steps: format!("\n    - match: kube.**\n      rewrite_tag:{logweir}").leak(),
        fluent_bit_filters: format!("{filter}{fluent_bit}").leak(),
        // Without a pod's name, no rule matches.
        document: |record, _| match record.fields()["kubernetes"]["pod_name"].as_str() {
            Some(name) => retagged(record, format!("team.{name}")),
            None => shipped(record),
        },
        ..SHIP
    }
}

/// `count` steps, of which one matches the tag and adds a field.
pub fn matches(count: usize) -> Workload {
    let tags = |name: &str| format!("match: kube.var.log.containers.{name}_*.log");
    let logweir = for_each_name(count, |name| {
        format!(
            "\n    - {{ {}, modify: {{ rules: [{{ add: {{ team: {name} }} }}] }} }}",
            tags(name)
        )
    });
    let fluent_bit = for_each_name(count, |name| {
        format!("\n    - {{ name: modify, {}, add: team {name} }}", tags(name))
    });
    Workload {
        name: "matches",
        logweir_steps: logweir.leak(),
        fluent_bit_filters: fluent_bit.leak(),
        document: |record, _| {
            let mut document = shipped(record);
            document["team"] = name(record.source).into();
            document
        },
        ..SHIP
    }
}

/// Joins the lines for `count` names: those of the pods, evenly spread among others like them.
fn for_each_name(count: usize, line: impl Fn(&str) -> String) -> String {
    let lines = PODS.iter().flat_map(|pod| {
        let others = (1..count / PODS.len()).map(|number| line(&format!("{}{number}", name(pod))));
        others.chain([line(name(pod))])
    });
    lines.collect()
}

fn name(pod: &Pod) -> &str {
    pod.kubernetes["pod_name"].as_str().expect("a name")
}

fn retagged(record: &Record, tag: String) -> Value {
    let mut document = record.fields();
    document["tag"] = tag.into();
    document
}
