use super::{condition, fields};
use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::{Section, Text};
use crate::settings::suggestion;

const RULES: &[&str] = &[
    "set",
    "add",
    "rename",
    "hard_rename",
    "copy",
    "hard_copy",
    "remove",
    "remove_wildcard",
    "remove_regex",
    "move_to_start",
    "move_to_end",
];

/// Each with the number of words that follow it.
const CONDITIONS: [(&str, usize); 10] = [
    ("key_exists", 1),
    ("key_does_not_exist", 1),
    ("a_key_matches", 1),
    ("no_key_matches", 1),
    ("key_value_equals", 2),
    ("key_value_does_not_equal", 2),
    ("key_value_matches", 2),
    ("key_value_does_not_match", 2),
    ("matching_keys_have_matching_values", 2),
    ("matching_keys_do_not_have_matching_values", 2),
];

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Vec<Map> {
    let (lines, written) = (section.entries(RULES), section.nodes(&["condition"]));
    let conditions = written.iter().filter_map(|(_, node)| match node.text() {
        Some(_) => test(section, &section.expanded(node)?),
        None => condition::block(section, node, None),
    });
    let applies = condition::joined("all", conditions.collect());
    let rules: Vec<_> =
        lines.iter().filter_map(|(kind, line)| rule(section, &kind.value, line)).collect();
    if rules.is_empty() {
        return fields::no_steps(section);
    }
    vec![section.map().maybe("if", applies).with("rules", rules).under("modify")]
}

fn rule(section: &Section<'_>, kind: &str, line: &Text) -> Option<Map> {
    let here = || Map::at(&line.span);
    Some(match (kind, &words(section, line)?[..]) {
        ("set" | "add", [key, value]) => {
            fields::rule(kind, &fields::key(key), fields::literal(value))
        }
        ("hard_rename", [from, to]) if from.value == to.value => {
            here().with("remove", fields::key(from))
        }
        ("rename" | "copy" | "hard_copy", [from, to]) if from.value == to.value => return None,
        ("rename" | "hard_rename" | "copy" | "hard_copy", [from, to]) => {
            fields::rule(kind, &fields::key(from), fields::key(to))
        }
        ("remove", [key]) => here().with("remove", fields::key(key)),
        ("remove_wildcard", [start]) => here().with("prefix", start.clone()).under("remove"),
        ("remove_regex", [pattern]) => here().with("matches", pattern.clone()).under("remove"),
        ("move_to_start" | "move_to_end", [start]) => {
            here().with("prefix", start.clone()).under(kind)
        }
        _ => {
            let takes_one = kind.starts_with("remove") || kind.starts_with("move");
            let expected = if takes_one { "one word" } else { "two words" };
            let cause = format!("`{kind}` takes {expected}; put one that has spaces in quotes");
            section.report.error(&line.span, cause);
            return None;
        }
    })
}

fn test(section: &Section<'_>, line: &Text) -> Option<Map> {
    let (words, here) = (words(section, line)?, || Map::at(&line.span));
    let name = words.first().map(|name| name.value.to_lowercase()).unwrap_or_default();
    let fault = match CONDITIONS.iter().find(|(known, _)| *known == name) {
        Some((_, count)) if words.len() == count + 1 => None,
        Some((_, 1)) => Some(format!("`{name}` takes one word")),
        Some(_) => Some(format!("`{name}` takes two words; put one that has spaces in quotes")),
        None => Some(format!(
            "unknown condition {name:?}; {}",
            suggestion(&name, &CONDITIONS.map(|(name, _)| name))
        )),
    };
    section.checked(fault.map_or(Ok(()), |fault| Err(line.span.error(fault))))?;

    let (key, value) = (&words[1], words[words.len() - 1].clone());
    let is_negated = name.contains("_not_") || name.starts_with("no_");
    let matching =
        |field: Map| field.with("type", vec!["string", "bool"]).with("matches", value.clone());
    let keys = here().with("matches", key.clone());
    if name.ends_with("key_matches") {
        return Some(here().with("field", keys).with("exists", !is_negated));
    }
    if name.starts_with("matching_keys") {
        let every = matching(here().with("every_field", keys));
        return Some(if is_negated { every.under("not") } else { every });
    }
    let field = here().with("field", fields::accessed(section, key)?);
    let test = match &name {
        name if name.contains("exist") => return Some(field.with("exists", !is_negated)),
        name if name.contains("equal") => {
            field.clone().with("type", "string").with("equals", value)
        }
        _ => matching(field.clone()),
    };
    // Neither form holds for a field that is missing.
    Some(if is_negated {
        here().with("all", vec![field.with("exists", true), test.under("not")])
    } else {
        test
    })
}

/// This plugin takes either kind of quotes, in which a backslash escapes the quote and itself.
fn words(section: &Section<'_>, line: &Text) -> Option<Vec<Text>> {
    let (mut words, mut chars) = (Vec::new(), line.value.chars().peekable());
    while let Some(first) = chars.find(|&c| c != ' ') {
        if !matches!(first, '"' | '\'') {
            words.push(
                [first].into_iter().chain(chars.by_ref().take_while(|&c| c != ' ')).collect(),
            );
            continue;
        }
        let mut word = String::new();
        loop {
            let next = chars.next().ok_or_else(|| line.span.error("a quote is not closed"));
            match section.checked(next)? {
                c if c == first => break,
                '\\' => word.push(chars.next_if(|&c| c == first || c == '\\').unwrap_or('\\')),
                c => word.push(c),
            }
        }
        words.push(word);
    }
    Some(fields::placed(line, words))
}
