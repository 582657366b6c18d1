//! The placeholders that Fluentd fills in from a chunk's keys.

use std::sync::LazyLock;

use super::Buffering;
use crate::config::build::Map;
use crate::config::fluentd::section::{Section, Text, field};

impl Buffering {
    pub fn has_key(&self, key: &str) -> bool {
        self.chunk_keys.iter().any(|known| known == key)
    }

    /// The template for a parameter with placeholders, for a setting in which `%` starts a time.
    /// As in Fluentd, only those of the chunk keys are filled in, and a missing field gives nothing.
    pub fn template(&self, section: &Section<'_>, written: &Text) -> Text {
        static PLACEHOLDER: LazyLock<regex::Regex> = LazyLock::new(|| {
            regex::Regex::new(r"\$\{(tag\[-?[0-9]+\]|[-_.@$a-zA-Z0-9]+)\}|[$%]").expect("a regex")
        });
        let has_fields = self.chunk_keys.iter().any(|key| key != "tag" && key != "time");
        let replace = |found: &regex::Captures<'_>| {
            let (whole, name) = (&found[0], found.get(1).map(|name| name.as_str()));
            let Some(name) = name else {
                return whole.repeat(if whole == "%" && self.has_key("time") { 1 } else { 2 });
            };
            let key = if name.starts_with("tag[") { "tag" } else { name };
            match key {
                "tag" if self.has_key(key) => format!("${{{name}:-}}"),
                _ if self.has_key(key) && key != "time" => {
                    let path = field(&written.span.text(key)).value;
                    if path == key && !key.starts_with('$') {
                        format!("${{$['{key}']:-}}")
                    } else {
                        format!("${{{path}:-}}")
                    }
                }
                "chunk_id" => {
                    section.report.error(
                        &written.span,
                        "${chunk_id} is not supported; logweir has no such chunks",
                    );
                    String::new()
                }
                _ => {
                    let warning = format!(
                        "as in Fluentd, {whole} is not filled in; <buffer {key}> would do that"
                    );
                    section.report.warning(&written.span, warning);
                    if has_fields && key != "tag" { String::new() } else { format!("${whole}") }
                }
            }
        };
        written.clone().map(|text| PLACEHOLDER.replace_all(&text, replace).into_owned())
    }

    /// `time_zone` and `time_slice`, for an output with a time in one of those templates.
    pub fn time_settings(&self) -> Map {
        Map::at(&self.span)
            .with("time_zone", self.zone.clone())
            .maybe("time_slice", self.timekey.clone())
    }
}
