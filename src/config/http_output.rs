//! What both dialects need for the output `http`.

use super::build::IntoNode;
use super::section::{Dialect, Section, Text};
use crate::event::Template;
use crate::settings::Node;

/// Many services take their key as a segment of the path.
const SHORTEST_KEY: usize = 16;

/// A URL that may hold a credential is a secret.
pub fn url_node<D: Dialect>(section: &Section<'_, D>, key: &str, url: Text) -> Node {
    let own: String = Template::pieces(&url.value).filter(|it| !it.starts_with("${")).collect();
    let mut segments = own.split('/').skip(3);
    if !own.contains(['@', '?']) && segments.all(|segment| segment.len() < SHORTEST_KEY) {
        return url.into_node(&section.span);
    }
    // The text has been expanded and rewritten, so no variable of the file has it any more.
    section.expanded_secret(key, url)
}

pub fn without_user(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or_default()
}

/// A header's value, which is a secret and no template.
pub fn fixed_header<D: Dialect>(
    section: &Section<'_, D>,
    name: &str,
    written: Text,
    has_time: bool,
) -> Node {
    let node = section.expanded_secret(name, written);
    let percent = if has_time { "%%" } else { "%" };
    match node.text() {
        Some(text) => text.replace('$', "$$").replace('%', percent).into_node(&node.span),
        None => node,
    }
}
