//! Routes and their stages.

mod log_to_metrics;
mod lua;
mod lua_modules;
mod multiline;
mod parse;
mod privacy;
mod quota;
mod quota_slow;
mod rewrite_tag;
mod steps;
mod transform;
mod volume;
mod workers;

use serde_json::{Map, Value, json};

use crate::support::server::Server;

/// Outputs that print, each with the tag under its own name, which tells their documents apart.
fn printing_outputs(names: &[&str]) -> Value {
    let output = |name: &&str| (name.to_string(), json!({ "stdout": { "tag_key": name } }));
    names.iter().map(output).collect::<Map<_, _>>().into()
}

/// `OUTPUT:TAG` for each new document of [`printing_outputs`], sorted.
fn destinations(server: &mut Server) -> Vec<String> {
    let destination = |document: &Value| {
        let (output, tag) = document.as_object().unwrap().iter().next_back().unwrap();
        format!("{output}:{}", tag.as_str().unwrap())
    };
    let mut all: Vec<_> = server.printed().iter().map(destination).collect();
    all.sort();
    all
}

/// A stage whose function `filter(tag, time, record)` has this body.
fn lua(body: &str) -> Value {
    json!({ "code": format!("function filter(tag, time, record) {body} end"), "call": "filter" })
}
