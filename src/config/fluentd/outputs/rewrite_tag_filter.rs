//! The output `rewrite_tag_filter`, and the changes of tag that other plugins make.

use std::sync::LazyLock;

use crate::config::build::{Map, literal};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, Text, field};
use crate::event::Regex;
use crate::settings::Span;

/// A change of tag for every record.
#[derive(Default)]
pub struct Retag {
    /// Replaces the whole tag.
    pub tag: Option<Text>,
    /// With the dot after it.
    pub remove_prefix: Option<Text>,
    pub add_prefix: Option<Text>,
}

impl Retag {
    /// The step that makes the change, and sends the records to the top of `route`.
    pub fn step(self, span: &Span, route: String) -> Map {
        let start = self.add_prefix.map(|prefix| literal(&prefix).value + ".").unwrap_or_default();
        let tag = self.tag.map_or(start + "${tag}", |tag| literal(&tag).value);
        let strip = self.remove_prefix.map(|prefix| prefix.map(|it| start_of_tag(&it) + r"\."));
        let rule = Map::at(span).with("tag", tag).with("route", route);
        Map::at(span).maybe("strip_tag", strip).with("rules", vec![rule]).under("rewrite_tag")
    }
}

fn start_of_tag(prefix: &str) -> String {
    format!(r"\A{}", fancy_regex::escape(prefix))
}

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let prefix =
        section.text("remove_tag_prefix").map(|it| it.map(|it| start_of_tag(&it) + r"\.?"));
    let regex = section.regexp("remove_tag_regexp").filter(|it| !it.value.is_empty());
    if let Some(second) = prefix.as_ref().and(regex.as_ref()) {
        section
            .report
            .error(&second.span, "give either `remove_tag_prefix` or `remove_tag_regexp`");
    }
    let host = host_name(section);
    let mut rules = numbered_rules(section, &host);
    for Child { mut section, .. } in section.children("rule") {
        let [key, tag] = ["key", "tag"].map(|key| section.required(key));
        let pattern = section.regexp("pattern").or_else(|| section.required("pattern"));
        let (inverts, route) = (section.is_on("invert"), context.label(&mut section, "label"));
        if let (Some(key), Some(pattern), Some(tag)) = (key, pattern, tag) {
            let rule = rule(&section, [key, pattern, tag], inverts, &host);
            rules.extend(rule.map(|rule| rule.maybe("route", route)));
        }
        section.finish_with_warnings();
    }
    section.ignore(&["emit_mode"]);
    let settings = section
        .map()
        .with("rules", rules)
        .with("route", context.emit_route(section))
        .maybe("strip_tag", prefix.or(regex))
        .maybe("capitalize_groups", section.is_on("capitalize_regex_backreference").then_some(true))
        .with("any_value", true)
        .with("unmatched", "drop")
        .with("unchanged", "drop");
    vec![settings.under("rewrite_tag")]
}

fn host_name(section: &mut Section<'_>) -> String {
    let command = section.text_or("hostname_command", "hostname");
    let name = crate::net::host_name_by_command(&command.value)
        .ok_or_else(|| command.span.error("logweir runs no commands; write the name into the tag"));
    section.checked(name).unwrap_or_default()
}

/// The form of v0.12: `rewriterule1 KEY PATTERN TAG`, with a `!` before an inverted pattern.
fn numbered_rules(section: &mut Section<'_>, host: &str) -> Vec<Map> {
    let number = |key: String| Some((key.strip_prefix("rewriterule")?.parse::<u32>().ok()?, key));
    let mut keys: Vec<_> = section.keys().into_iter().filter_map(number).collect();
    keys.sort();
    let mut read = |key: &str| {
        let Text { value, span } = section.required(key)?;
        let parts = value
            .split_once([' ', '\t'])
            .and_then(|(key, rest)| Some((key, rest.rsplit_once([' ', '\t'])?)));
        let (key, (pattern, tag)) = section
            .checked(parts.ok_or_else(|| span.error("expected a key, a pattern and a tag")))?;
        let (pattern, inverts) =
            (pattern.trim().trim_start_matches('!'), pattern.trim().starts_with('!'));
        let pattern =
            pattern.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(pattern);
        let parts = [key, &format!("/{pattern}/"), tag].map(|part| span.text(part));
        rule(section, parts, inverts, host)
    };
    keys.iter().filter_map(|(_, key)| read(key)).collect()
}

fn rule(
    section: &Section<'_>,
    [key, pattern, tag]: [Text; 3],
    inverts: bool,
    host: &str,
) -> Option<Map> {
    let regex =
        section.checked(Regex::new(&pattern.value).map_err(|cause| pattern.span.error(cause)))?;
    let groups = (!inverts).then(|| regex.group_names().count());
    let tag = template(section, &tag, groups, host);
    let rule =
        Map::at(&key.span).with("field", field(&key)).with("pattern", pattern).with("tag", tag);
    Some(rule.maybe("invert", inverts.then_some(true)))
}

/// Without `groups`, as in an inverted rule, `$1` is plain text.
fn template(section: &Section<'_>, tag: &Text, groups: Option<usize>, host: &str) -> Text {
    static PLACEHOLDER: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(r"\$([0-9]+)|\$\{([a-z_]+)(\[[0-9]+\])?\}|__[A-Z_]+__|\$")
            .expect("a regex")
    });
    let replace = |found: &regex::Captures<'_>| {
        let number = found.get(1).and_then(|digits| digits.as_str().parse::<usize>().ok());
        match (&found[0], number.zip(groups), found.get(2).zip(found.get(3))) {
            ("${tag}" | "__TAG__", ..) => "${tag}".to_owned(),
            ("${hostname}" | "__HOSTNAME__", ..) => host.replace('$', "$$"),
            (.., Some((name, position))) if name.as_str() == "tag_parts" => {
                format!("${{tag{}}}", position.as_str())
            }
            (_, Some((number @ 1..=9, groups)), _) if number < groups => format!("${number}"),
            (_, Some((number @ 10.., groups)), _) if number < groups => format!("${{{number}}}"),
            (plain, None, _) if plain == "$" || number.is_some() => format!("${plain}"),
            (unknown, ..) => {
                section
                    .report
                    .warning(&tag.span, format!("as in Fluentd, {unknown} gives nothing here"));
                String::new()
            }
        }
    };
    tag.clone().map(|text| PLACEHOLDER.replace_all(&text, replace).into_owned())
}
