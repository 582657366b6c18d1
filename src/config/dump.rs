//! A configuration as it may be shown.

use super::{Config, yaml};
use crate::settings::{Content, Node};

/// What stands in the place of a value that may be a secret.
pub const MASK: &str = "xxxxxx";

/// Only a component knows which of its settings are secrets, so all others are masked.
const HARMLESS: [&str; 10] =
    ["listen", "route", "match", "name", "to", "copy_to", "drop", "on_error", "level", "index"];

impl Config {
    pub fn dump(&self) -> String {
        let outline = || yaml::print(&masked(&self.root, false)).unwrap_or_default();
        self.masked_original.clone().unwrap_or_else(outline)
    }
}

fn masked(node: &Node, is_harmless: bool) -> Node {
    let content = match &node.content {
        Content::Text(_) if !is_harmless => Content::Text(MASK.into()),
        Content::List(items) => {
            Content::List(items.iter().map(|item| masked(item, is_harmless)).collect())
        }
        Content::Map(members) => {
            let member = |(key, value): &(Node, Node)| {
                (key.clone(), masked(value, key.text().is_some_and(|key| HARMLESS.contains(&key))))
            };
            Content::Map(members.iter().map(member).collect())
        }
        other => other.clone(),
    };
    Node { content, span: node.span.clone() }
}
