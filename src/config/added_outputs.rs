//! The outputs that another binary has added, as plugins of the other tools' files.
//!
//! A plugin's parameters are the keys of its settings type, whose schema says how each is read.

use std::sync::OnceLock;

use serde_json::Value;

use super::build::{IntoNode, Map};
use super::section::{Dialect, Section, Text};
use super::yaml::{self, Repeats};
use super::{Purpose, own_step};
use crate::settings::Node;

/// They are a fact about the binary, like the tables of the built-in plugins.
static ADDED: OnceLock<Vec<AddedOutput>> = OnceLock::new();

pub struct AddedOutput {
    kind: &'static str,
    parameters: Vec<Parameter>,
}

struct Parameter {
    key: String,
    form: Form,
    has_secrets: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Text,
    Switch,
    Secret,
    Size,
    Duration,
    List,
    Map,
}

pub fn announce_outputs(outputs: Vec<AddedOutput>) {
    ADDED.get_or_init(|| outputs);
}

fn added() -> impl Iterator<Item = &'static AddedOutput> {
    ADDED.get().into_iter().flatten()
}

/// A dialect's table of plugins, and `lower` for each added output.
pub fn beside<T: Copy>(plugins: &[(&'static str, T)], lower: T) -> Vec<(&'static str, T)> {
    plugins.iter().copied().chain(added().map(|output| (output.kind, lower))).collect()
}

pub fn is_secret(key: &str) -> bool {
    let mut parameters = added().flat_map(|output| &output.parameters);
    parameters.any(|it| it.has_secrets && it.key.eq_ignore_ascii_case(key))
}

impl AddedOutput {
    /// `schema` has its subschemas inline.
    pub fn new(kind: &'static str, schema: &Value) -> Self {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let parameters = properties.map(|(key, schema)| Parameter {
            key: key.clone(),
            form: Form::of(schema),
            has_secrets: has_secrets(schema),
        });
        Self { kind, parameters: parameters.collect() }
    }
}

fn has_secrets(schema: &Value) -> bool {
    match schema {
        Value::Object(keys) => schema["title"] == "secret" || keys.values().any(has_secrets),
        Value::Array(items) => items.iter().any(has_secrets),
        _ => false,
    }
}

impl Form {
    fn of(schema: &Value) -> Self {
        // An optional value has `null` in second place.
        let kind = schema["type"].get(0).unwrap_or(&schema["type"]);
        match (schema["title"].as_str(), kind.as_str()) {
            (Some("secret"), _) => Self::Secret,
            (Some("size"), _) => Self::Size,
            (Some("duration"), _) => Self::Duration,
            (_, Some("boolean")) => Self::Switch,
            (_, Some("array")) => Self::List,
            (_, Some("object")) => Self::Map,
            _ => schema["anyOf"].get(0).map_or(Self::Text, Self::of),
        }
    }
}

/// Gives the component, and what tells it from others of its kind. `read_own_way` takes the keys
/// whose form the tool spells differently.
pub fn lower<'d, D: Dialect>(
    kind: &str,
    section: &mut Section<'d, D>,
    read_own_way: impl Fn(&mut Section<'d, D>, &str, Form) -> Option<Node>,
) -> (Map, String) {
    let (mut settings, mut destination) = (section.map(), Vec::<String>::new());
    let outputs = added().filter(|output| output.kind == kind);
    for parameter in outputs.flat_map(|output| &output.parameters) {
        let (key, span) = (parameter.key.as_str(), section.span.clone());
        let value = match parameter.form {
            Form::Secret => section.optional_secret(key),
            Form::Switch => section.flag(key).map(|is_on| is_on.into_node(&span)),
            Form::List | Form::Map => structure(section, parameter),
            form => read_own_way(section, key, form)
                .or_else(|| Some(section.text(key)?.into_node(&span))),
        };
        if matches!(parameter.form, Form::Text | Form::List) && !parameter.has_secrets {
            destination.extend(value.iter().flat_map(Node::parse::<Vec<String>>).flatten());
        }
        settings = settings.maybe(key, value);
    }
    (settings.under(kind), destination.join(" "))
}

/// JSON, or items with commas between them, which for a map are `key:value`.
fn structure<D: Dialect>(section: &mut Section<'_, D>, parameter: &Parameter) -> Option<Node> {
    let (key, span) = (parameter.key.as_str(), section.span.clone());
    // Not so the only item of a YAML list.
    let is_line = section.peek(key).is_some();
    let written: Vec<_> = section.nodes(&[key]).into_iter().map(|(_, node)| node).collect();
    let node = match &written[..] {
        [] => return None,
        [line] if is_line => {
            if parameter.has_secrets && section.report.purpose == Purpose::Print {
                // The variables stay as they are written, for `secret_from`.
                from_line(section, line.parse().ok()?, parameter.form)?
            } else {
                return from_line(section, section.expanded(line)?, parameter.form);
            }
        }
        [map] if parameter.form == Form::Map => map.clone(),
        _ => written.into_node(&span),
    };
    Some(with_texts(&node, &|leaf| match leaf.parse() {
        Ok(text) if parameter.has_secrets && section.report.purpose == Purpose::Print => {
            section.secret_from(key, text)
        }
        _ => section.expanded(leaf).map_or_else(|| leaf.clone(), |text| text.into_node(&span)),
    }))
}

fn from_line<D: Dialect>(section: &Section<'_, D>, line: Text, form: Form) -> Option<Node> {
    let Text { value, span } = &line;
    if value.starts_with(['[', '{']) {
        let parsed = yaml::parse(value, &span.file, Repeats::Refuse);
        let node = section.checked(parsed.map_err(|error| error.moved_to(span)))?;
        return Some(own_step::placed(&node, span));
    }

    if form == Form::List {
        return Some(line.items(",").collect::<Vec<_>>().into_node(span));
    }
    Some(
        line.pairs()
            .fold(Map::at(span), |map, (key, value)| map.with(&key.value, value))
            .into_node(span),
    )
}

fn with_texts(node: &Node, change: &impl Fn(&Node) -> Node) -> Node {
    match node.text() {
        Some(_) => change(node),
        None => node.map_children(|_, child| with_texts(child, change)),
    }
}
