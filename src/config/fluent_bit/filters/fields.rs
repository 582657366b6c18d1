//! How the editing plugins name fields and values.

use crate::config::build::{IntoNode, Map};
pub use crate::config::build::{key, key_under, literal};
use crate::config::fluent_bit::accessor;
use crate::config::fluent_bit::section::{Section, Text};
use crate::settings::Node;

/// The field that Fluent Bit reads for a key or a record accessor. An accessor ends at a dot.
pub fn accessed(section: &Section<'_>, written: &Text) -> Option<Text> {
    let name = written.value.split('[').next().unwrap_or_default();
    match name.split_once('.').filter(|_| name.starts_with('$')) {
        Some((start, rest)) => {
            let notice = format!(
                "as in Fluent Bit, the key ends at its first dot; for a nested field write {start}['{rest}']"
            );
            section.report.notice(&written.span, notice);
            accessor::field(section, &written.span.text(start))
        }
        None => accessor::field(section, written),
    }
}

/// The selector for a key, or for all that start like it when it ends in `*`.
pub fn wildcard(written: &Text, ignores_case: bool) -> Node {
    let (map, span) = (Map::at(&written.span), &written.span);
    let selector = match written.value.strip_suffix('*') {
        Some(prefix) => map.with("prefix", prefix),
        None if ignores_case => map.with("key", written.clone()),
        None => return key(written).into_node(span),
    };
    selector.maybe("ignore_case", ignores_case.then_some(true)).into_node(span)
}

/// The rule `kind: { field: value }`.
pub fn rule(kind: &str, field: &Text, value: Text) -> Map {
    Map::at(&field.span).with(&field.value, value).under(kind)
}

/// The words of a line, each with the line's place.
pub fn placed(line: &Text, words: Vec<String>) -> Vec<Text> {
    words.into_iter().map(|value| line.span.text(value)).collect()
}

/// For a plugin without rules, which Fluent Bit runs too.
pub fn no_steps(section: &Section<'_>) -> Vec<Map> {
    section.report.notice(&section.span, "this filter has no rule, and so changes nothing");
    Vec::new()
}
