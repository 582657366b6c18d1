use super::{condition, fields};
use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::{Section, words};

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Vec<Map> {
    let removed = section.entries(&["remove_key"]);
    let allowed = section.entries(&["allowlist_key", "whitelist_key"]);
    if let Some((_, (key, _))) = removed.first().zip(allowed.first()) {
        section
            .report
            .error(&key.span, format!("`{}` and `remove_key` exclude each other", key.value));
    }
    let mut rules = Vec::new();
    for (kind, keys) in [("remove", removed), ("allow", allowed)] {
        let selectors: Vec<_> = keys.iter().map(|(_, key)| fields::wildcard(key, true)).collect();
        rules.extend((!keys.is_empty()).then(|| section.map().with(kind, selectors)));
    }
    let removals = rules.len();
    for line in section.all("record") {
        // Fluent Bit repeats a key that exists, and its outputs then write the last value.
        match &fields::placed(&line, words(&line.value, usize::MAX))[..] {
            [key, value] => {
                rules.push(fields::rule("set", &fields::key(key), fields::literal(value)))
            }
            _ => section.report.error(
                &line.span,
                "expected a key and a value; put a value that has spaces in double quotes",
            ),
        }
    }
    rules.extend(section.text("uuid_key").map(|key| section.map().with("uuid", fields::key(&key))));
    let applies = condition::lower(section);
    if rules.is_empty() {
        return fields::no_steps(section);
    }
    let drop_empty = (rules.len() == removals).then_some(true);
    let settings = section.map().maybe("if", applies).with("rules", rules);
    vec![settings.maybe("drop_empty", drop_empty).under("modify")]
}
