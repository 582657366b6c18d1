//! The filter `logweir`, by which another tool's file can use a step that the tool lacks.

use super::build::Map;
use super::section::{Dialect, Section};
use super::yaml::{self, Repeats};
use crate::settings::{Content, Node, Result, Span};

pub fn lower<D: Dialect>(section: &mut Section<'_, D>) -> Vec<Map> {
    let written = section.nodes(&["step"]);
    if written.is_empty() {
        section.report.error(&section.span, "this filter needs a `step`, such as `volume: {}`");
    }
    let read = |(_, node): (_, Node)| {
        let step = match node.content {
            Content::Map(_) => Ok(node),
            _ => {
                // Fluent Bit's variables are not put in, since they look like placeholders.
                let line = node.text().unwrap_or_default();
                let step = yaml::parse(line, &node.span.file, Repeats::Refuse);
                step.map(|step| placed(&step, &node.span)).map_err(|it| it.moved_to(&node.span))
            }
        };
        section.checked(step.and_then(|step| without_match(&hide_secrets(section, &step, ""))))
    };
    written.into_iter().filter_map(read).collect()
}

/// For printing, variables take the place of the steps' secrets. `way` has the keys that lead to `node`.
fn hide_secrets<D: Dialect>(section: &Section<'_, D>, node: &Node, way: &str) -> Node {
    let is_secret =
        matches!(way, ".redact.hash_key" | ".fingerprint.key") || way.starts_with(".lua.env.");
    match node.parse() {
        Ok(text) if is_secret => section.expanded_secret(&way[1..], text),
        _ if is_secret => node.clone(),
        _ => node.map_children(|key, child| {
            hide_secrets(section, child, &format!("{way}.{}", key.unwrap_or_default()))
        }),
    }
}

fn without_match(step: &Node) -> Result<Map> {
    let members = step.partition(&[])?.1;
    members.into_iter().try_fold(Map::at(&step.span), |map, (key, value)| {
        match &*key.parse::<String>()? {
            "match" => Err(key.span.error("the step takes the tags of its filter")),
            name => Ok(map.with(name, value)),
        }
    })
}

/// Places within the line would be taken for places in its file.
pub fn placed(node: &Node, span: &Span) -> Node {
    let place = |node| placed(node, span);
    let content = match &node.content {
        Content::List(items) => Content::List(items.iter().map(place).collect()),
        Content::Map(members) => {
            Content::Map(members.iter().map(|(key, value)| (place(key), place(value))).collect())
        }
        scalar => scalar.clone(),
    };
    Node { content, span: span.clone() }
}
