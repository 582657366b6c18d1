//! The filter `rename_key`, and the output that also changes the tag.

use std::sync::LazyLock;

use crate::config::build::{Map, literal};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Section, Text};
use crate::event::Regex;

/// A key meets the first fitting rule of each kind, so each kind is a step.
pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    let reach = if section.flag("deep_rename") == Some(false) { "top" } else { "flat_lists" };
    if !section
        .keys()
        .iter()
        .any(|key| key.starts_with("rename_rule") || key.starts_with("replace_rule"))
    {
        section
            .report
            .error(&section.span, "`rename_key` needs a `rename_rule1` or a `replace_rule1`");
    }
    let kinds =
        [rules(section, "rename_rule", "to"), rules(section, "replace_rule", "replace_with")];
    let step =
        |rules| section.map().with("rules", rules).with("reach", reach).with("overwrite", true);
    kinds
        .into_iter()
        .filter(|rules| !rules.is_empty())
        .map(|rules| step(rules).under("rename_keys"))
        .collect()
}

pub fn lower_output(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let prefix = section.text("remove_tag_prefix");
    let strip = prefix.map(|prefix| prefix.map(|it| format!(r"\A{}\.?", fancy_regex::escape(&it))));
    let tag =
        literal(&section.text_or("append_tag", "key_renamed")).map(|end| format!("${{tag}}.{end}"));
    let rule = section.map().with("tag", tag).with("route", context.emit_route(section));
    let retag =
        section.map().maybe("strip_tag", strip).with("trim_dots", true).with("rules", vec![rule]);
    lower(section, context).into_iter().chain([retag.under("rewrite_tag")]).collect()
}

fn rules(section: &mut Section<'_>, start: &str, setting: &str) -> Vec<Map> {
    let mut keys: Vec<_> =
        section.keys().into_iter().filter(|key| key.starts_with(start)).collect();
    keys.sort_by_key(|key| key[start.len()..].parse::<u64>().unwrap_or(0));
    let mut rule = |key: &String| {
        let Text { value, span } = section.required(key)?;
        let (pattern, new) = value.split_once([' ', '\t']).unwrap_or((&value, ""));
        let (pattern, new) = (format!("/{pattern}/"), new.trim_start());
        let fault = match setting {
            "to" => new.is_empty().then_some("expected a pattern and a new key"),
            _ => new.contains('\\').then_some(
                "a backslash is not supported in a replacement; write ${md[1]} for a group",
            ),
        };
        let regex = fault.map_or_else(|| Regex::new(&pattern), |fault| Err(fault.to_owned()));
        let groups =
            section.checked(regex.map_err(|cause| span.error(cause)))?.group_names().count();
        Some(Map::at(&span).with("matches", pattern).with(setting, template(new, groups)))
    };
    keys.iter().filter_map(&mut rule).collect()
}

/// A group that the pattern lacks gives nothing.
fn template(text: &str, groups: usize) -> String {
    static PLACEHOLDER: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new(r"\$\{md\[([0-9]+)\]\}|\$").expect("a regex"));
    let replace = |found: &regex::Captures<'_>| match found
        .get(1)
        .map(|digits| digits.as_str().parse::<usize>())
    {
        None => "$$".to_owned(),
        Some(Ok(group)) if group < groups => format!("${{{group}}}"),
        Some(_) => String::new(),
    };
    PLACEHOLDER.replace_all(text, replace).into_owned()
}
