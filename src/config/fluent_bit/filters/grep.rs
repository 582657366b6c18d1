use super::{condition, fields};
use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::{Section, Text};

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Vec<Map> {
    let mut rules = section.entries(&["regex", "exclude"]);
    let mode = section.choice("logical_op", &["legacy", "and", "or"]).unwrap_or("legacy");
    let applies = condition::lower(section);
    let Some((first, _)) = rules.first().cloned() else { return fields::no_steps(section) };
    if mode == "legacy" {
        // The first `regex` decides either way.
        let deciding = rules.iter().position(|(kind, _)| kind.value == "regex");
        for (kind, _) in rules.drain(deciding.map_or(rules.len(), |position| position + 1)..) {
            let notice = "as in Fluent Bit, no record gets past the first `regex` to this rule; see `logical_op`";
            section.report.notice(&kind.span, notice);
        }
    } else if let Some((other, _)) = rules.iter().find(|(kind, _)| kind.value != first.value) {
        let cause = "with `logical_op`, `regex` and `exclude` need a filter each";
        section.report.error(&other.span, cause);
    }
    let joined = |wanted: &str| {
        let lines = rules.iter().filter(|(kind, _)| kind.value == wanted);
        let tests = lines.filter_map(|(_, line)| test(section, line)).collect();
        condition::joined(if mode == "and" { "all" } else { "any" }, tests)
    };
    let settings = section.map().maybe("if", applies);
    vec![settings.maybe("drop", joined("exclude")).maybe("keep", joined("regex")).under("grep")]
}

/// The condition for a key, one space, and a pattern.
pub fn test(section: &Section<'_>, line: &Text) -> Option<Map> {
    let parts = line.value.trim_start().split_once(' ').filter(|(_, pattern)| !pattern.is_empty());
    let (key, pattern) =
        section.checked(parts.ok_or_else(|| line.span.error("expected a key and a regex")))?;
    if pattern.starts_with(' ') {
        let notice =
            "as in Fluent Bit, the regex starts after the first space, and so with a space";
        section.report.notice(&line.span, notice);
    }
    let accessor = line.span.text(format!("${}", key.strip_prefix('$').unwrap_or(key)));
    let field = Map::at(&line.span).with("field", fields::accessed(section, &accessor)?);
    Some(field.with("type", "string").with("matches", pattern))
}
