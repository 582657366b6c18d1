//! The `condition` block of a processor.
//!
//! Fluent Bit turns the field into text first: nothing for a missing one, and `null` for null. A
//! comparison reads that text as a number, and takes zero if it is none. No rule holds for a list.

use super::fields;
use crate::config::build::Map;
use crate::config::fluent_bit::section::{Section, Text};
use crate::event::Regex;
use crate::settings::Node;

const OPERATORS: &[&str] =
    &["eq", "neq", "gt", "lt", "gte", "lte", "regex", "not_regex", "in", "not_in"];

/// The section's condition, as the value of an `if`.
pub fn lower(section: &mut Section<'_>) -> Option<Map> {
    lower_in(section, None)
}

/// `body` is the place that stands in for the record's body.
pub fn lower_in(section: &mut Section<'_>, body: Option<&str>) -> Option<Map> {
    let (_, node) = section.nodes(&["condition"]).pop()?;
    block(section, &node, body)
}

pub fn block(owner: &Section<'_>, node: &Node, body: Option<&str>) -> Option<Map> {
    let mut block = owner.nested(node)?;
    let join = if block.choice("op", &["and", "or"]) == Some("or") { "any" } else { "all" };
    let written = block.nodes(&["rules"]);
    if written.is_empty() {
        block.report.error(&block.span, "a condition needs `rules`");
    }
    let rules = written.iter().filter_map(|(_, node)| rule(block.nested(node)?, body)).collect();
    block.finish();
    joined(join, rules)
}

/// `all` or `any` of the conditions.
pub fn joined(join: &str, mut conditions: Vec<Map>) -> Option<Map> {
    match &conditions[..] {
        [first, _, ..] => Some(Map::at(&first.span).with(join, conditions)),
        _ => conditions.pop(),
    }
}

fn rule(mut section: Section<'_>, body: Option<&str>) -> Option<Map> {
    let field = section.required("field");
    let is_metadata = section.choice("context", &["body", "metadata"]) == Some("metadata");
    let (operator, values) = (section.choice("op", OPERATORS), section.all("value"));
    let rule = field.and_then(|field| {
        if !field.value.starts_with('$') {
            let advice = format!("Fluent Bit compares this very text; write ${}", field.value);
            section.report.error(&field.span, advice);
        }
        let place = if is_metadata { Some("metadata") } else { body };
        let field = section.map().with("field", fields::accessed(&section, &field)?);
        test(&section, field.maybe("in", place), operator, values)
    });
    section.finish();
    rule
}

fn test(
    section: &Section<'_>,
    field: Map,
    operator: Option<&str>,
    values: Vec<Text>,
) -> Option<Map> {
    let (is_negated, test) = match (operator, &values[..]) {
        (Some(operator @ ("eq" | "neq")), [_]) | (Some(operator @ ("in" | "not_in")), [_, ..]) => {
            let holds_for = |text: &str| values.iter().any(|value| value.value == text);
            let test = field.clone().with("equals", values.clone());
            (operator.starts_with('n'), or_without_text(test, &field, holds_for)?)
        }
        (Some(operator @ ("regex" | "not_regex")), [pattern]) => {
            let regex = Regex::new(&pattern.value).map_err(|cause| pattern.span.error(cause));
            let regex = section.checked(regex)?;
            let holds_for = |text: &str| regex.is_match(text) == Ok(true);
            let test = field.clone().with("matches", pattern.clone());
            (operator.starts_with('n'), or_without_text(test, &field, holds_for)?)
        }
        (Some(operator), [value]) => {
            let limit = value.value.parse().map_err(|_| value.span.error("expected a number"));
            let limit: f64 = section.checked(limit)?;
            let (name, opposite, holds_for_zero) = match operator {
                "gt" => ("above", "at_most", 0.0 > limit),
                "gte" => ("at_least", "below", 0.0 >= limit),
                "lt" => ("below", "at_least", 0.0 < limit),
                _ => ("at_most", "above", 0.0 <= limit),
            };
            let name = if holds_for_zero { opposite } else { name };
            (holds_for_zero, field.clone().with(name, value.clone()))
        }
        _ => {
            let expected = "a rule needs `op` and one `value`, or a list for `in` and `not_in`";
            section.report.error(&section.span, expected);
            return None;
        }
    };
    if is_negated {
        Some(joined("any", vec![test, field.with("type", "list")])?.under("not"))
    } else {
        Some(test)
    }
}

/// Extends a test to missing fields and null, where it holds for their text.
fn or_without_text(test: Map, field: &Map, holds_for: impl Fn(&str) -> bool) -> Option<Map> {
    let missing = holds_for("").then(|| field.clone().with("exists", false));
    let null = holds_for("null").then(|| field.clone().with("type", "null"));
    joined("any", [Some(test), missing, null].into_iter().flatten().collect())
}
