//! How Fluent Bit reads a section's values.

use super::document::Document;
use crate::config::build::IntoNode;
use crate::config::section::Dialect;
pub use crate::config::section::Text;
use crate::settings::{Node, Result};

pub type Report<'d> = crate::config::section::Report<'d, Document>;
pub type Section<'d> = crate::config::section::Section<'d, Document>;

impl Dialect for Document {
    const TOOL: &str = "Fluent Bit";

    fn expand_value<'t>(&self, written: &'t Text, note_unset: &mut impl FnMut(&'t str)) -> String {
        self.expand(&written.value, note_unset)
    }

    fn has_variables(&self, written: &Text) -> bool {
        written.value.contains("${")
    }

    fn sole_variable<'t>(&'t self, written: &'t Text) -> Option<&'t str> {
        let name = written.value.strip_prefix("${")?.strip_suffix('}');
        name.filter(|name| !name.contains(['}', ':']) && !self.variables.contains_key(*name))
    }

    fn truth(value: Text) -> Result<Option<bool>> {
        let span = value.span.clone();
        (!value.value.is_empty()).then(|| value.into_node(&span).parse()).transpose()
    }
}

impl Section<'_> {
    /// A map within a section of a YAML file.
    pub fn nested(&self, node: &Node) -> Option<Self> {
        self.checked(super::yaml::block(node)).map(|block| Self::new(&block, self.report))
    }

    /// A length of time. Zero leaves the default.
    pub fn period(&mut self, key: &str) -> Option<Text> {
        self.text(key).map(with_unit).filter(|text| text.value != "0s")
    }

    /// Looks the plugin up by the key `name`. If there is none, the other keys are not judged.
    pub fn plugin<T: Copy>(
        &mut self,
        what: &str,
        plugins: &[(&'static str, T)],
    ) -> Option<(&'static str, T)> {
        let name = self.required("name");
        let found = name.as_ref().and_then(|name| {
            plugins.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name.value))
        });
        if let Some(name) = name.filter(|_| found.is_none()) {
            let known: Vec<_> = plugins.iter().map(|(name, _)| *name).collect();
            self.report.error(&name.span, format!(
                "the {what} {:?} is not supported; leave it to a Fluent Bit that forwards here, or use one of: {}",
                name.value, known.join(", ")
            ));
        }
        found.copied()
    }
}

/// Fluent Bit takes a bare number for seconds.
pub fn with_unit(period: Text) -> Text {
    period.map(|period| {
        let unit = if period.ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
        period.to_ascii_lowercase() + unit
    })
}

/// Splits a value into `count` words, the last of which is the rest as it stands. Double quotes keep
/// spaces in a word.
pub fn words(text: &str, count: usize) -> Vec<String> {
    let (mut words, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let closing = |inner: &str| {
            inner.match_indices('"').map(|(at, _)| at).find(|&at| !inner[..at].ends_with('\\'))
        };
        let quoted = rest.strip_prefix('"').and_then(|inner| Some(inner.split_at(closing(inner)?)));
        let (word, after) = match quoted {
            Some((word, after)) if words.len() + 1 < count || after.len() == 1 => {
                (word.replace("\\\"", "\""), &after[1..])
            }
            _ if words.len() + 1 == count => (rest.to_owned(), ""),
            _ => rest
                .split_once([' ', '\t'])
                .map_or((rest.to_owned(), ""), |(word, after)| (word.to_owned(), after)),
        };
        words.push(word);
        rest = after.trim_start();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_keep_spaces_and_the_last_word_keeps_the_rest() {
        assert_eq!(
            words(r#"$log  "^a \"b\" \d$" new	false"#, 4),
            ["$log", r#"^a "b" \d$"#, "new", "false"]
        );
        assert_eq!(words(r#"key a "b" c"#, 2), ["key", r#"a "b" c"#]);
        assert_eq!(words(r#""a key" "a value""#, 2), ["a key", "a value"]);
        assert_eq!(words("alone", 2), ["alone"]);
    }
}
