//! A fluent.conf as monitoring shows it.
//!
//! Fluentd masks only the parameters that a plugin declares secret. Here so is each value that
//! comes from the environment, that has a URL's user, or whose key sounds like a secret.

use std::fmt::Write;

use super::document::Document;
use super::syntax::ARGUMENT;
use crate::config::dump::MASK;
use crate::config::section::Text;
use crate::settings::{Content, Node};

const SECRET_WORDS: [&str; 14] = [
    "pass",
    "secret",
    "token",
    "shared_key",
    "api_key",
    "apikey",
    "access_key",
    "credential",
    "auth",
    "header",
    "salt",
    "seed",
    "external_id",
    "thumbprint",
];

pub fn shown(key: &str, value: &Text, document: &Document) -> String {
    let key = key.to_lowercase();
    let has_user = value.value.trim_start_matches('@').contains('@')
        && (key.contains("host") || value.value.contains(':'));
    let has_query = value.value.contains("://") && value.value.contains('?');
    let is_secret = SECRET_WORDS.iter().any(|word| key.contains(word))
        // A `logweir` filter's whole settings.
        || key == "step"
        || crate::config::added_outputs::is_secret(&key)
        // A key may be part of its path.
        || key == "endpoint"
        || has_user
        || has_query
        || document.origin(&value.span).is_some();
    if is_secret { MASK.to_owned() } else { value.value.clone() }
}

pub fn of(document: &Document) -> String {
    let mut text = "<ROOT>\n".to_owned();
    for (key, value) in &document.root.entries {
        entry(&key.value, value, 1, document, &mut text);
    }
    text + "</ROOT>\n"
}

fn entry(key: &str, node: &Node, depth: usize, document: &Document, text: &mut String) {
    let indent = "  ".repeat(depth);
    let value = |key, node: &Node| {
        node.parse().map_or_else(|_| String::new(), |value| shown(key, &value, document))
    };
    let Content::Map(members) = &node.content else {
        let _ = writeln!(text, "{indent}{key} {}", value(key, node).replace('\n', "\\n"));
        return;
    };
    let members = members.iter().filter_map(|(key, value)| Some((key.text()?, value)));
    let (argument, members): (Vec<_>, Vec<_>) = members.partition(|(key, _)| *key == ARGUMENT);
    let name = key.trim_matches(['<', '>']);
    let argument = argument.first().map(|(key, node)| value(key, node)).unwrap_or_default();
    let _ = writeln!(text, "{indent}<{}>", format!("{name} {argument}").trim_end());
    members.into_iter().for_each(|(key, node)| entry(key, node, depth + 1, document, text));
    let _ = writeln!(text, "{indent}</{name}>");
}
