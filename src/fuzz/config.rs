//! Configuration files, as far as a compiled pipeline. Nothing is started.

use std::path::Path;

use super::{Check, texts};
use crate::config::{Component, Config};
use crate::metrics::Metrics;
use crate::server::{Pipeline, Registry};
use crate::settings::{Content, Node};

pub const YAML: Check = Check { name: "yaml", run: yaml, seeds: || texts(FILES) };

pub const FLUENTD: Check = Check {
    name: "fluentd",
    run: fluentd,
    seeds: || {
        texts(&[
            include_str!("../../proto-tests/fluentd/cases/rewrite-tag-filter/pipeline.conf"),
            include_str!("../../proto-tests/fluentd/cases/routing/pipeline.conf"),
            include_str!("../../config/fluent.conf"),
        ])
    },
};

const FILES: &[&str] = &[
    include_str!("../../config/logweir.yaml"),
    r#"
http: off
workers: 2
shutdown_grace: 1h 30m
buffer: { max_size: 1.5GiB, max_memory: 4MB }
inputs:
  a: { forward: { listen: "unix:a", shared_key: &key 'k', max_frame_size: 1MiB,
    users: [{ username: u, password: *key }], clients: [{ network: 127.0.0.0/8, users: u }] } }
  b: { otlp: { tag: t, max_connections: 16 }, route: side }
routes:
  main:
    - { match: "a.{b,c}", name: n, on_error: side, parse: { field: log, parsers: [json, { regex: (?<a>.) }] } }
    - rewrite_tag: { once: true, rules: [{ field: $.a, pattern: (.), tag: $1, route: side }] }
    - volume: { labels: { a: "${tag[0]}" }, max_series: 5, expire_after: 1m }
    - copy_to: [side]
    - drop: true
  side:
    - to: >-
        out
outputs:
  out: { stdout: ~, batch: { max_wait: 250ms }, retry: { first_wait: 1s }, when_full: drop }
"#,
];

/// Keys by which a configuration runs code, or reads files or the environment.
const REACHING_OUT: [&str; 4] = ["lua", "tls", "file", "env"];

fn yaml(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let compiled = Config::from_yaml(&text, Path::new("fuzz.yaml")).and_then(|config| {
        let steps = config.routes.iter().flat_map(|route| &route.value);
        let reaches_out = config.inputs.iter().any(|input| reaches_out(&input.value))
            || config.outputs.iter().any(|output| reaches_out(&output.value))
            || steps.into_iter().any(reaches_out);
        if reaches_out {
            return Ok(());
        }
        Pipeline::compile(&config, &Registry::built_in(), &Metrics::default()).map(drop)
    });
    let Err(error) = compiled.map_err(|error| error.to_string()) else { return true };
    let line =
        error.strip_prefix("fuzz.yaml:").and_then(|rest| rest.split(':').next()?.parse().ok());
    // The end of the file counts as a line.
    let lines = 1..=text.split(['\n', '\r']).count() + 1;
    assert!(line.is_some_and(|line| lines.contains(&line)), "no line of the file: {error}");
    false
}

/// Only lowers the file, and never lets it name another.
fn fluentd(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).replace("@include sink.conf", "@type stdout");
    let text = format!("<source>\n@type forward\n</source>\n{text}");
    let names_file =
        ["include ", "include\t", "read", "_file", "_path"].iter().any(|word| text.contains(word));
    let lowered =
        if names_file { return false } else { Config::from_text(&text, Path::new("fuzz.conf")) };
    let error = lowered.err().map(|error| error.to_string());
    assert!(
        error.as_ref().is_none_or(|error| error.starts_with("fuzz.conf:")),
        "no place: {error:?}"
    );
    error.is_none()
}

fn reaches_out<Options>(component: &Component<Options>) -> bool {
    fn mentions(node: &Node) -> bool {
        match &node.content {
            Content::Null => false,
            Content::Text(text) => REACHING_OUT.contains(&&**text),
            Content::List(items) => items.iter().any(mentions),
            Content::Map(members) => {
                members.iter().any(|(key, value)| mentions(key) || mentions(value))
            }
        }
    }
    let mut kinds = component.kinds.iter();
    kinds.any(|(kind, settings)| REACHING_OUT.contains(&&*kind.value) || mentions(settings))
}
