//! What is sent under each number, the stages that it passes, and the document that must result.

use serde_json::{Value, json};

use crate::support::records::TIMESTAMP;

/// Each has an index.
pub const NAMESPACES: [&str; 4] = ["shop", "bank", "search", "mail"];

pub const SCRIPT: (&str, &str) = (
    "redact.lua",
    "function redact(tag, time, record)
       record.log = record.log:gsub('card=%d+', 'card=hidden')
       record.edits = (record.edits or 0) + 1
       return 2, time, record
     end",
);

pub fn route() -> Value {
    let rule = json!({ "field": "namespace", "pattern": "^(.+)$", "tag": "app.$1" });
    json!([
        { "match": "raw.*", "lua": { "script": SCRIPT.0, "call": "redact" } },
        { "match": "raw.*", "rewrite_tag": [rule] },
        { "to": ["out"] },
    ])
}

/// It changes within a frame, so that a blocked index takes a part of each request.
pub fn namespace(n: u64) -> &'static str {
    NAMESPACES[(n / 5) as usize % NAMESPACES.len()]
}

pub fn record(n: u64) -> Value {
    with_card(n, "4111111111111111")
}

pub fn document(n: u64) -> Value {
    let mut document = with_card(n, "hidden");
    document["edits"] = 1.into();
    document["@timestamp"] = TIMESTAMP.into();
    document["tag"] = format!("app.{}", namespace(n)).into();
    document
}

fn with_card(n: u64, card: &str) -> Value {
    let trace = fastrand::Rng::with_seed(n).u128(..);
    json!({
        "n": n,
        "log": format!("WARN payment {n} was declined by the issuer, card={card} trace={trace:032x}"),
        "namespace": namespace(n),
        "pod": format!("web-{}", n / 1000 % 50),
    })
}
