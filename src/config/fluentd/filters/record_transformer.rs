//! The filter `record_transformer`, and the `<record>` sections that `record_modifier` has too.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::config::build::{IntoNode, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::guards;
use crate::config::fluentd::section::{Child, Section, Text, field};
use crate::expression::{Compiler, literal_template, quote};
use crate::settings::{Node, Span};

pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    let (has_ruby, keeps_types) = (section.is_on("enable_ruby"), section.flag("auto_typecast"));
    let (renews, kept) = (section.is_on("renew_record"), section.list("keep_keys"));
    if kept.is_some() && !renews {
        section.report.error(&section.span, "`keep_keys` needs `renew_record true`");
    }
    let (pairs, mut set) = (record_pairs(section), section.map());
    let values = Values { section, has_ruby, keeps_types: keeps_types.unwrap_or(true) };
    for (key, text) in pairs {
        set.add(&values.template(&key, false), values.value(&text));
    }
    let removed = section.list("remove_keys").filter(|keys| !keys.is_empty());
    let settings = section
        .map()
        .maybe("keep", renews.then(|| kept.unwrap_or_default()))
        .unless_empty("set", set)
        .maybe("time_from", section.text("renew_time_key"))
        .maybe("remove", removed.map(|keys| keys.iter().map(field).collect::<Vec<_>>()));
    if settings.is_empty() { Vec::new() } else { vec![settings.under("transform")] }
}

/// A key that comes again keeps its first place, and takes its last value.
pub fn record_pairs(section: &mut Section<'_>) -> Vec<(Text, Text)> {
    let mut pairs: Vec<(Text, Text)> = Vec::new();
    for Child { mut section, .. } in section.children("record") {
        for (key, value) in section.pairs() {
            if guards::is_hiding_key(&key.value) {
                let cause =
                    format!("`{}` would be a field here; move it out of <record>", key.value);
                section.report.error(&key.span, cause);
            }
            match pairs.iter_mut().find(|(known, _)| known.value == key.value) {
                Some(pair) => pair.1 = value,
                None => pairs.push((key, value)),
            }
        }
        section.finish_with_warnings();
    }
    pairs
}

/// The code, if `text` is one `${...}` and nothing else.
pub fn sole_code(text: &str) -> Option<&str> {
    text.strip_prefix("${")?.strip_suffix('}').filter(|code| !code.contains("${"))
}

/// Both plugins make a Ruby string of any other text, so escapes and `#{...}` count in it. Whatever
/// cannot be compiled is reported here, where one run can list it all.
pub fn ruby_template(
    section: &Section<'_>,
    compiler: &mut Compiler,
    text: &Text,
    code: Option<&str>,
    [open, close]: [&str; 2],
) -> String {
    let literal = [open, &text.value.replace("${", "#{"), close].concat();
    let template = match code {
        Some(code) => compiler.code(code).map(|_| text.value.clone()),
        None => compiler.template_for_string(&literal),
    };
    let error = |cause: String| {
        let shown = code.unwrap_or(&literal).replace(char::is_control, " ");
        // What `"#{...}"` has put in may be a salt or a key.
        let may_hold_secret = section.report.document.origin(&text.span).is_some();
        text.span.error(if may_hold_secret {
            cause.replace(&format!("`{shown}`"), "this line")
        } else {
            cause
        })
    };
    section.checked(template.map_err(error)).unwrap_or_default()
}

struct Values<'s, 'd> {
    section: &'s Section<'d>,
    has_ruby: bool,
    keeps_types: bool,
}

impl Values<'_, '_> {
    fn value(&self, text: &Text) -> Node {
        if text.value.starts_with(['{', '[']) {
            match serde_json::from_str(&text.value) {
                Ok(json) => return self.json(json, &text.span),
                Err(_) => self.section.report.notice(&text.span, "this is not JSON, so it is text"),
            }
        }
        self.template(text, self.keeps_types).into_node(&text.span)
    }

    fn json(&self, json: Value, span: &Span) -> Node {
        let template = |value, keeps_type| self.template(&span.text(value), keeps_type);
        match json {
            Value::String(text) => template(text, self.keeps_types).into_node(span),
            Value::Array(items) => items
                .into_iter()
                .map(|item| self.json(item, span))
                .collect::<Vec<_>>()
                .into_node(span),
            Value::Object(members) => {
                let add = |map: Map, (key, value)| {
                    map.with(&template(key, false), self.json(value, span))
                };
                members.into_iter().fold(Map::at(span), add).into_node(span)
            }
            Value::Null => "${nil}".into_node(span),
            scalar => format!("${{{scalar}}}").into_node(span),
        }
    }

    fn template(&self, text: &Text, keeps_type: bool) -> String {
        static PLACEHOLDER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{[^}]+\}|__[A-Z_]+__").expect("a regex"));
        if self.has_ruby {
            let code = sole_code(&text.value).filter(|_| keeps_type);
            return ruby_template(self.section, &mut Compiler::default(), text, code, ["%Q[", "]"]);
        }
        let (mut template, mut end) = (String::new(), 0);
        for found in PLACEHOLDER.find_iter(&text.value) {
            let code = plain_code(found.as_str()).unwrap_or_else(|| {
                let shown = found.as_str().replace(char::is_control, " ");
                let note = format!("as in Fluentd, {shown} gives nothing without `enable_ruby`");
                self.section.report.warning(&text.span, note);
                "nil".to_owned()
            });
            let cast = if found.len() == text.value.len() && !keeps_type { ".to_s" } else { "" };
            template +=
                &format!("{}${{{code}{cast}}}", literal_template(&text.value[end..found.start()]));
            end = found.end();
        }
        template + &literal_template(&text.value[end..])
    }
}

/// Without Ruby, a placeholder must be spelled exactly as one of a few.
fn plain_code(placeholder: &str) -> Option<String> {
    static TAG_PART: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^tag_(parts|prefix|suffix)\[(0|-?[1-9][0-9]{0,8})\]$").expect("a regex")
    });
    match placeholder.strip_prefix("${")?.strip_suffix('}')? {
        "time" => Some("time.to_s".to_owned()),
        name if name == "tag" || name == "hostname" || TAG_PART.is_match(name) => {
            Some(name.to_owned())
        }
        other => {
            let key = other.strip_prefix("record[\"")?.strip_suffix("\"]")?;
            (!key.contains("\"]")).then(|| format!("record[{}]", quote(key)))
        }
    }
}
