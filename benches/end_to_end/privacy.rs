//! The workloads of `redact`, `fingerprint` and `sample`. Fluent Bit has no such filters, so it does
//! the nearest work in the way that its users do.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use crate::program::Program;
use crate::workload::{LUA, SHIP, Workload, shipped};

/// logweir searches every field, and the script only one.
pub const REDACT: Workload = Workload {
    name: "redact",
    logweir_steps: r"
    - redact: { patterns: 'HTTP/\d\.\d', mask: '*' }",
    script: Some(
        "function filter(tag, time, record)
           local log, count = record.log:gsub('HTTP/%d%.%d', '*')
           record.log = log
           return count > 0 and 2 or 0, time, record
         end",
    ),
    fluent_bit_filters: LUA.fluent_bit_filters,
    document: |record, _| {
        let mut document = shipped(record);
        let versions = ["HTTP/1.0", "HTTP/1.1", "HTTP/2.0"];
        document["log"] = versions
            .iter()
            .fold(record.log.clone(), |log, version| log.replace(version, "*"))
            .into();
        document
    },
    ..SHIP
};

pub const FINGERPRINT: Workload = Workload {
    name: "fingerprint",
    logweir_steps: "
    - fingerprint: { fields: log }",
    fluent_bit_filters: "
    - { name: modify, match: kube.*, copy: log fingerprint }",
    fluent_bit_output: ", processors: { logs: [{ name: content_modifier, action: hash, key: fingerprint }] }",
    document: |record, program| {
        let hashed = if program == Program::Logweir {
            json!([record.log]).to_string()
        } else {
            record.log.clone()
        };
        let mut document = shipped(record);
        document["fingerprint"] = hex::encode(digest(&SHA256, hashed.as_bytes())).into();
        document
    },
    ..SHIP
};

/// Every record must arrive, so the choice is made and always falls on keeping.
pub const SAMPLE: Workload = Workload {
    name: "sample",
    logweir_steps: "
    - sample: { one_in: 1 }",
    script: Some("function filter() return math.random(1) == 1 and 0 or -1, 0, 0 end"),
    fluent_bit_filters: LUA.fluent_bit_filters,
    ..SHIP
};
