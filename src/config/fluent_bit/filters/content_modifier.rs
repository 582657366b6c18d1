use super::{condition, fields};
use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::{Section, Text};

const ACTIONS: &[&str] = &["insert", "upsert", "delete", "rename", "hash", "extract", "convert"];

/// Each context with its place, and the path to its map in there.
const CONTEXTS: [(&str, Option<&str>, Option<&str>); 10] = [
    ("body", None, None),
    ("message", None, None),
    ("record", None, None),
    ("attributes", Some("metadata"), None),
    ("metadata", Some("metadata"), None),
    ("otel_log_attributes", Some("metadata"), Some("$.otlp.attributes")),
    ("otel_resource_attributes", Some("group"), Some("$.resource.attributes")),
    ("otel_scope_attributes", Some("group"), Some("$.scope.attributes")),
    ("otel_scope_name", Some("group"), Some("$.scope")),
    ("otel_scope_version", Some("group"), Some("$.scope")),
];

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Vec<Map> {
    step(section).into_iter().collect()
}

fn step(section: &mut Section<'_>) -> Option<Map> {
    let context = section.choice("context", &CONTEXTS.map(|(name, ..)| name)).unwrap_or("body");
    let &(_, place, parent) = CONTEXTS.iter().find(|(name, ..)| *name == context)?;
    // An edit of a group is decided by the group, which then stands in for the body.
    let applies = condition::lower_in(section, place.filter(|&place| place == "group"));
    let settings = section.map().maybe("if", applies).maybe("in", place);
    let (action, key) = (section.choice("action", ACTIONS), section.text("key"));
    // A value may be empty.
    let (value, pattern) = (section.all("value").pop(), section.text("pattern"));
    let target = section.choice("converted_type", &["string", "boolean", "int", "double"]);

    let action = needed(section, action, "action")?;
    for (name, is_unused) in [
        ("value", value.is_some() && !matches!(action, "insert" | "upsert" | "rename")),
        ("pattern", pattern.is_some() && action != "extract"),
        ("converted_type", target.is_some() && action != "convert"),
    ] {
        if is_unused {
            section.report.notice(&section.span, format!("`{action}` has no use for `{name}`"));
        }
    }
    let key = match context.strip_prefix("otel_scope_").filter(|&name| name != "attributes") {
        Some(name) => Some(scope_key(section, name, key, action)),
        None => needed(section, key, "key"),
    }?;
    let path =
        |key: &Text| parent.map_or_else(|| fields::key(key), |it| fields::key_under(it, key));
    let (field, value) = (path(&key), || needed(section, value, "value"));
    let rule = match action {
        "insert" => fields::rule("add", &field, fields::literal(&value()?)),
        "upsert" => fields::rule("set", &field, fields::literal(&value()?)),
        "rename" => fields::rule("hard_rename", &field, path(&value()?)),
        "delete" => section.map().with("remove", field),
        "hash" => section.map().with("sha256", field),
        "extract" => {
            let pattern = needed(section, pattern, "pattern")?;
            section.map().with("field", field).with("pattern", pattern).under("extract")
        }
        _ => {
            let target = match needed(section, target, "converted_type")? {
                "boolean" => "bool",
                "double" => "float",
                same => same,
            };
            let conversion = section.map().with("field", field).with("type", target);
            let settings = settings.with("fields", vec![conversion]).with("invalid", "keep");
            return Some(settings.with("like", "content_modifier").under("convert"));
        }
    };
    Some(settings.with("rules", vec![rule]).under("modify"))
}

fn needed<T>(section: &Section<'_>, value: Option<T>, key: &str) -> Option<T> {
    section.checked(value.ok_or_else(|| section.span.error(format!("a valid `{key}` is missing"))))
}

/// The contexts for a scope's name and version stand for that one key.
fn scope_key(section: &Section<'_>, name: &str, key: Option<Text>, action: &str) -> Text {
    if let Some(key) = key.filter(|key| !key.value.eq_ignore_ascii_case(name)) {
        section.report.error(&key.span, format!("in this context the key is always `{name}`"));
    }
    if matches!(action, "rename" | "extract" | "convert") {
        section.report.error(&section.span, format!("a scope's {name} cannot take `{action}`"));
    }
    section.span.text(name)
}
