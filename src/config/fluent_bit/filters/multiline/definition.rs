//! `[MULTILINE_PARSER]` and `multiline_parsers`.

use crate::config::build::{self, Map};
use crate::config::fluent_bit::section::{Section, Text, words};

const START: &str = "start_state";

struct Rule {
    from: Vec<Text>,
    pattern: Text,
    to: Text,
}

/// The filter's `multiline.key_content` comes before the parser's own.
pub fn lower(mut section: Section<'_>, filter_has_field: bool) -> Option<Map> {
    let kind = section.choice("type", &["regex", "endswith", "equal", "eq"]);
    let [field, marker, per] = ["key_content", "key_pattern", "key_group"]
        .map(|key| section.text(key).as_ref().map(build::key));
    let has_field = filter_has_field || field.is_some();
    let parser =
        section.map().maybe("field", field.filter(|_| !filter_has_field)).maybe("per", per);
    let (mark, invert) = (section.text("match_string"), section.is_on("negate"));
    let rules = rules(&mut section);
    // The filter's `flush_ms` always takes its place.
    section.ignore(&["flush_timeout"]);
    section.refuse(&["parser"], "put a `parser` filter before the `multiline` filter");

    let missing = |key| {
        section.report.error(&section.span, format!("the key `{key}` is missing or wrong"));
        None
    };
    let parser = match (kind, mark) {
        (None, _) => missing("type"),
        (Some("regex"), _) => Some(parser.with("rules", reachable(rules))),
        (Some(_), None) => missing("match_string"),
        (Some(kind), Some(mark)) => {
            let test = if kind == "endswith" { "ends_with" } else { "equals" };
            let until = section.map().maybe("field", marker).with(test, mark);
            Some(parser.with("until", until.maybe("invert", invert.then_some(true))))
        }
    };
    if !has_field {
        section.report.notice(
            &section.span,
            "this parser joins nothing unless `multiline.key_content` is set",
        );
    }
    section.finish_with_warnings();
    parser.filter(|_| has_field)
}

fn rules(section: &mut Section<'_>) -> Vec<Rule> {
    let mut rules = Vec::new();
    for line in section.all("rule") {
        let mut words = words(&line.value, 4).into_iter().map(|word| line.span.text(word));
        let (Some(from), Some(pattern)) = (words.next(), words.next()) else {
            section.report.error(&line.span, "expected a state, a regex and the next state");
            continue;
        };
        // With no next state, no line can follow.
        let to = words.next().unwrap_or_else(|| line.span.text(START));
        rules.push(Rule { from: from.items(",").collect(), pattern, to });
    }
    for (_, node) in section.nodes(&["rules"]) {
        let Some(mut rule) = section.nested(&node) else { continue };
        if let [Some(from), Some(pattern), Some(to)] =
            ["state", "regex", "next_state"].map(|key| rule.required(key))
        {
            rules.push(Rule { from: from.items(",").collect(), pattern, to });
        }
        rule.finish_with_warnings();
    }
    rules
}

/// Fluent Bit allows states that nothing leads to.
fn reachable(rules: Vec<Rule>) -> Vec<Map> {
    let (mut reached, mut done) = (vec![START], 0);
    while let Some(&state) = reached.get(done) {
        for rule in rules.iter().filter(|rule| rule.from.iter().any(|from| from.value == state)) {
            if !reached.contains(&rule.to.value.as_str()) {
                reached.push(&rule.to.value);
            }
        }
        done += 1;
    }
    let renamed = |state: &Text| {
        state.clone().map(|name| match name.as_str() {
            START => "start".to_owned(),
            "start" => START.to_owned(),
            _ => name,
        })
    };
    let lowered = |Rule { from, pattern, to }: &Rule| {
        let from: Vec<_> = from
            .iter()
            .filter(|from| reached.contains(&from.value.as_str()))
            .map(renamed)
            .collect();
        (!from.is_empty()).then(|| {
            Map::at(&pattern.span)
                .with("from", from)
                .with("pattern", pattern.clone())
                .with("to", renamed(to))
        })
    };
    rules.iter().filter_map(lowered).collect()
}
