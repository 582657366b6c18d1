//! A configuration as it may be shown.

use super::build::IntoNode;
use super::{Config, yaml};
use crate::settings::Node;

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
    if node.text().is_some() && !is_harmless {
        return MASK.into_node(&node.span);
    }
    node.map_children(|key, child| {
        masked(child, key.map_or(is_harmless, |it| HARMLESS.contains(&it)))
    })
}
