//! `logweir schema`, in the hands of Python's `jsonschema`. Each run also checks the schema against
//! its metaschema, and each default against its setting.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::fluent_bit::differential::FLUENT_BIT;
use crate::fluentd::differential::FLUENTD;
use crate::support::environment::service;
use crate::support::process::{Finished, run};
use crate::support::server::{folder_with, logweir, repository};

/// Each is a part of a file, and what stands there in place of the usual.
const SHORTHANDS: &[(&str, &str)] = &[
    ("top", "http: off"),
    ("top", "http: false"),
    ("top", "http: 127.0.0.1:0"),
    ("top", "http: { listen: ['127.0.0.1:0', 'unix:/run/a'] }"),
    ("top", "workers: '2'"),
    ("top", "buffer:"),
    ("top", "buffer: { max_size: 10 gb, max_memory: 33554432 }"),
    ("top", "buffer: { max_memory: ' .5G ' }"),
    ("top", "shutdown_grace: PT1M"),
    ("top", "log: { rotate_age: 7, rotate_size: 1.5Mi }"),
    ("top", "fluentd: { prometheus: { listen: '127.0.0.1:0' }, status_metrics: }"),
    ("input", "forward:"),
    ("input", "forward: { shared_key: 1234, keepalive: No, users: { username: 7, password: p } }"),
    ("input", "forward: { shared_key: { env: UNSET_KEY, default: k }, idle_timeout: 1h 30m }"),
    ("input", "http: { reply: 204, tls: { generate_for: a, min_version: 1.3 } }, route: main"),
    ("input", "syslog: { parsers: { syslog: rfc5424 }, allow: }"),
    ("input", "lines: { parsers: [json, { csv: time, time: }, { whole: b, add: { c: } }] }"),
    ("step", "match: a, drop:"),
    ("step", "match: a, drop: yes"),
    ("step", "copy_to: out, name: 1"),
    ("step", "dedot:"),
    ("step", "modify: [{ set: { a: 1, b: { json: 0 } } }, { remove: { prefix: _ } }]"),
    ("step", "modify: { rules: { uuid: id }, if: { not: { field: a, above: 1.5 } }, in: body }"),
    ("step", "rewrite_tag: [{ tag: b }]"),
    ("step", "branch: { if: { field: a, equals: true, type: bool }, route: main }"),
    ("step", "multiline: { parsers: [go, { exceptions: js }] }"),
    (
        "step",
        "quota: { key: $.k, rate: 9/s, burst: 20, excess: { sample: 5 }, overrides: { a: 1/s } }",
    ),
    ("step", "transform: { set: { a: [1, { b: }] }, keep: }"),
    ("output", "forward: { servers: 'a:1', tls: }, batch:"),
    ("output", "file: { path: a, format: logfmt, permissions: { files: 0600 } }"),
    ("output", "opensearch: { urls: 'http://a', index: a }, fluentd_buffer: /a"),
];

const MISTAKES: &[(&str, &str)] = &[
    ("top", "input: {}"),
    ("top", "http: true"),
    ("top", "http: { port: 1 }"),
    ("top", "workers: 0"),
    ("top", "workers: many"),
    ("top", "buffer: { max_size: lots }"),
    ("top", "shutdown_grace: 20"),
    ("top", "log: { level: loud }"),
    ("top", "fluentd: { rpc: {} }"),
    ("input", "foward: {}"),
    ("input", "stdout: {}"),
    ("input", "route: main"),
    ("input", "forward: {}, otlp: {}"),
    ("input", "forward: { listen: 24224 }"),
    ("input", "forward: { shared_key: }"),
    ("input", "forward: { shared_key: { variable: KEY } }"),
    ("input", "forward: { shared_key: { env: A, file: b } }"),
    ("input", "forward: { keepalive: maybe }"),
    ("input", "forward: { tls: { certificate: a } }"),
    ("input", "http: { reply: 202 }"),
    ("step", "match: a, drop: false"),
    ("step", "match: [a, b], dedot: {}"),
    ("step", "dedot: {}, route: main"),
    ("step", "dedot: { in: header }"),
    ("step", "sample: {}"),
    ("step", "nest: { field: a, under: b }"),
    ("step", "modify: { set: { a: b } }"),
    ("step", "modify: [{ set: {} }]"),
    ("step", "modify: [{ delete: a }]"),
    ("step", "grep: { keep: { not: { field: a, equal: b } } }"),
    ("step", "parse: { field: log, parsers: ngnix }"),
    ("step", "parse: { field: log, parsers: { syslog: auto, regex: a } }"),
    ("step", "multiline: { parsers: cobol }"),
    ("step", "quota: { excess: sample }"),
    ("output", "stdout: { batch: {} }"),
    ("output", "stdout: { format: { encoding: json } }"),
    ("output", "stdout: {}, when_full: wait"),
    ("output", "file: {}"),
    ("output", "file: { path: a, format: xml }"),
    ("output", "forward: { servers: [{ weight: 1 }] }"),
    ("output", "forward: { servers: [24224] }"),
    ("output", "opensearch: { urls: 'http://a', index: a, templates: { name: a, fille: b } }"),
];

fn file_with(&(part, text): &(&str, &str)) -> (String, String) {
    let or = |name, usual| if part == name { text } else { usual };
    let file = format!(
        "inputs: {{ in: {{ {} }} }}\nroutes: {{ main: [{{ {} }}, {{ to: out }}] }}\n\
         outputs: {{ out: {{ {} }} }}\n{}\n",
        or("input", "forward: {}"),
        or("step", "volume: {}"),
        or("output", "stdout: {}"),
        or("top", ""),
    );
    (text.to_owned(), file)
}

fn check(text: &str) -> Finished {
    let folder = folder_with(&[("weir.yaml", text)]);
    run(logweir().current_dir(&folder).args(["check", "weir.yaml"]), "")
}

/// What the validator finds in each named text. `None` without Python.
fn faults(files: &[(String, String)]) -> Option<Vec<(&str, Option<String>)>> {
    let mut python = Command::new(service("TEST_PYTHON")?);
    let schema: Value = run(logweir().arg("schema"), "").expect_success().parse().unwrap();
    let texts: Vec<_> = files.iter().map(|(_, text)| text).collect();
    let job = json!({ "schema": schema, "texts": texts }).to_string();
    let found = run(python.arg(repository().join("proto-tests/clients/validate.py")), &job);
    let found: Vec<Option<String>> = serde_json::from_str(&found.expect_success()).unwrap();
    assert_eq!(found.len(), files.len());
    Some(files.iter().map(|(name, _)| name.as_str()).zip(found).collect())
}

fn assert_valid(files: &[(String, String)]) {
    let Some(mut faults) = faults(files) else { return };
    faults.retain(|(_, fault)| fault.is_some());
    assert!(faults.is_empty(), "{faults:#?}");
}

fn files_under(folder: &str, extension: &str) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(&repository().display().to_string());
    let found = glob::glob(&format!("{root}/{folder}/**/*.{extension}")).unwrap();
    found.map(Result::unwrap).collect()
}

#[test]
fn the_examples_are_valid() {
    let read = |path: &Path| (path.display().to_string(), std::fs::read_to_string(path).unwrap());
    let mut files: Vec<_> = files_under("config", "yaml").iter().map(|path| read(path)).collect();
    // Others are tests, or are meant for other programs.
    files.retain(|(_, text)| text.lines().any(|line| line.starts_with("routes:")));
    assert!(files.len() >= 3);
    assert_valid(&files);
}

#[test]
fn what_convert_prints_is_valid() {
    let mut paths = files_under("proto-tests/outputs/cases", "conf");
    paths.push(repository().join("config/fluent.conf"));
    let convert = |path: &PathBuf| {
        let ports = [("INPUT_PORT", "1"), ("LOKI_PORT", "2")];
        let printed = run(logweir().envs(ports).arg("convert").arg(path), "").expect_success();
        (path.display().to_string(), printed)
    };
    let others = paths.iter().map(convert).collect();
    assert_valid(&[others, FLUENTD.converted(), FLUENT_BIT.converted()].concat());
}

#[test]
fn shorthands_pass_both_the_schema_and_check() {
    let files: Vec<_> = SHORTHANDS.iter().map(file_with).collect();
    for (name, text) in &files {
        let finished = check(text);
        assert_eq!(finished.code, Some(0), "{name}: {}", finished.stderr);
    }
    assert_valid(&files);
}

#[test]
fn mistakes_are_refused_by_both_the_schema_and_check() {
    let files: Vec<_> = MISTAKES.iter().map(file_with).collect();
    for (name, text) in &files {
        assert_eq!(check(text).code, Some(1), "{name}");
    }
    let Some(mut accepted) = faults(&files) else { return };
    accepted.retain(|(_, fault)| fault.is_none());
    assert!(accepted.is_empty(), "{accepted:#?}");
}
