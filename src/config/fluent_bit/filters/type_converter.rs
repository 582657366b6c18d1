use super::{condition, fields};
use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::{Section, Text, words};

/// In the order in which Fluent Bit applies them, with the type that each expects.
const KEYS: [(&str, &str); 4] =
    [("str_key", "string"), ("int_key", "int"), ("uint_key", "int"), ("float_key", "float")];

/// Any start of a name stands for the first of these that has it.
const TYPES: [&str; 6] = ["int", "uint", "float", "hex", "string", "bool"];

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Vec<Map> {
    let lines: Vec<_> = KEYS
        .iter()
        .flat_map(|(key, from)| section.all(key).into_iter().map(|line| (*from, line)))
        .collect();
    if lines.is_empty() {
        let expected = "expected `str_key`, `int_key`, `uint_key` or `float_key`";
        section.report.error(&section.span, expected);
    }
    let conversions: Vec<_> =
        lines.iter().filter_map(|(from, line)| conversion(section, from, line)).collect();
    let settings = section.map().maybe("if", condition::lower(section)).with("fields", conversions);
    vec![settings.with("invalid", "keep").with("like", "type_converter").under("convert")]
}

fn conversion(section: &Section<'_>, from: &str, line: &Text) -> Option<Map> {
    let [field, to, target] = &fields::placed(line, words(&line.value, usize::MAX))[..] else {
        section.report.error(&line.span, "expected a key, a new key and a type");
        return None;
    };
    let target = TYPES.iter().find(|name| name.starts_with(&target.value.to_lowercase()));
    let unknown = || line.span.error(format!("the type must be one of: {}", TYPES.join(", ")));
    let conversion = Map::at(&line.span).with("field", fields::accessed(section, field)?);
    let target = *section.checked(target.ok_or_else(unknown))?;
    Some(conversion.with("from", from).with("type", target).with("to", fields::key(to)))
}
