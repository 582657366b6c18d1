//! How Fluentd reads a section's values: its types, and sections within sections.

use std::time::Duration;

use super::document::Document;
use super::syntax::ARGUMENT;
use crate::config::build;
pub use crate::config::section::Text;
use crate::config::section::{Block, Dialect};
use crate::settings::{Content, Node, Result, Spanned};

pub type Report<'d> = crate::config::section::Report<'d, Document>;
pub type Section<'d> = crate::config::section::Section<'d, Document>;

impl Dialect for Document {
    const TOOL: &str = "Fluentd";

    /// The parser has put the variables in already.
    fn expand_value<'t>(
        &'t self,
        written: &'t Text,
        note_unset: &mut impl FnMut(&'t str),
    ) -> String {
        if let Some(name) = self.sole_variable(written).filter(|_| written.value.is_empty()) {
            note_unset(name);
        }
        written.value.clone()
    }

    fn has_variables(&self, written: &Text) -> bool {
        self.origin(&written.span).is_some()
    }

    fn sole_variable<'t>(&'t self, written: &'t Text) -> Option<&'t str> {
        self.origin(&written.span)?.variable.as_deref()
    }

    fn objection(key: &str, known: &[String]) -> Option<String> {
        super::guards::objection(key, known)
    }

    /// A key without a value is on.
    fn truth(text: Text) -> Result<Option<bool>> {
        match text.value.to_lowercase().as_str() {
            "true" | "yes" | "" => Ok(Some(true)),
            "false" | "no" => Ok(Some(false)),
            comment if comment.starts_with('#') => Ok(Some(true)),
            _ => Err(text.span.error("expected true or false")),
        }
    }
}

/// A section that stands within another.
#[derive(Clone)]
pub struct Child<'d> {
    /// Without its brackets.
    pub name: String,
    /// What follows the name, or empty text.
    pub argument: Text,
    pub section: Section<'d>,
}

impl<'d> Section<'d> {
    /// Takes the sections with any of these names, in the file's order.
    pub fn children_of(&mut self, names: &[&str]) -> Vec<Child<'d>> {
        let keys: Vec<_> = names.iter().map(|name| format!("<{name}>")).collect();
        let nodes = self.nodes(&keys.iter().map(String::as_str).collect::<Vec<_>>());
        nodes.iter().filter_map(|(key, node)| self.open(key, node)).collect()
    }

    /// Takes each `<name>`. Call `finish_with_warnings` on them in the end.
    pub fn children(&mut self, name: &str) -> Vec<Child<'d>> {
        self.children_of(&[name])
    }

    /// The same for a section that may stand once.
    pub fn child(&mut self, name: &str) -> Option<Child<'d>> {
        let mut children = self.children(name).into_iter();
        let first = children.next()?;
        for Child { section, .. } in children {
            let message =
                format!("there already is a <{name}>, in line {}", first.section.span.line);
            self.report.error(&section.span, message);
        }
        Some(first)
    }

    fn open(&self, key: &Text, node: &Node) -> Option<Child<'d>> {
        let Content::Map(members) = &node.content else { return None };
        let entry = |(key, value): &(Node, Node)| Some((key.parse().ok()?, value.clone()));
        let block =
            Block { span: node.span.clone(), entries: members.iter().filter_map(entry).collect() };
        let mut section = Self::new(&block, self.report);
        let argument = section.text_or(ARGUMENT, "");
        Some(Child { name: key.value.trim_matches(['<', '>']).to_owned(), argument, section })
    }

    /// Takes all keys that have a value, as those of `<record>` and `<labels>`.
    pub fn pairs(&mut self) -> Vec<(Text, Text)> {
        let keys = self.keys();
        let plain = keys.iter().map(String::as_str).filter(|key| !key.starts_with('<'));
        self.entries(&plain.collect::<Vec<_>>())
    }

    /// `@type`, `@id` or `@log_level`, which old files write without the `@`.
    pub fn reserved(&mut self, key: &str) -> Option<Text> {
        self.text(&format!("@{key}")).or_else(|| self.text(key))
    }

    /// A JSON list, or items with commas between them.
    pub fn list(&mut self, key: &str) -> Option<Vec<Text>> {
        let text = self.verbatim(key)?;
        self.checked(list(&text))
    }

    /// A JSON map, or `key:value` pairs with commas between them.
    pub fn hash(&mut self, key: &str) -> Option<Vec<(Text, Text)>> {
        let text = self.verbatim(key)?;
        if !text.value.starts_with('{') {
            return Some(text.pairs().collect());
        }
        let map = serde_json::from_str::<serde_json::Map<_, _>>(&text.value)
            .map_err(|error| text.span.error(format!("`{key}` is not a JSON map: {error}")));
        let pairs = self.checked(map)?.into_iter();
        Some(
            pairs.map(|(key, value)| (text.span.text(key), text.span.text(plain(value)))).collect(),
        )
    }

    fn typed<T>(
        &mut self,
        key: &str,
        form: &str,
        read: fn(&str) -> Option<T>,
    ) -> Option<Spanned<T>> {
        let Text { value, span } = self.text(key)?;
        let value = read(value.trim()).ok_or_else(|| span.error(format!("`{key}` must be {form}")));
        Some(Spanned { value: self.checked(value)?, span })
    }

    pub fn integer(&mut self, key: &str) -> Option<Spanned<u64>> {
        self.typed(key, "a whole number", |text| text.replace('_', "").parse().ok())
    }

    pub fn float(&mut self, key: &str) -> Option<Spanned<f64>> {
        self.typed(key, "a number", |text| {
            text.parse().ok().filter(|value: &f64| value.is_finite())
        })
    }

    /// In bytes.
    pub fn size(&mut self, key: &str) -> Option<Spanned<u64>> {
        self.typed(key, "a size, such as 512k, 8m or 1g", size)
    }

    /// As a value in a map, zero becomes the shortest duration that the model has.
    pub fn period(&mut self, key: &str) -> Option<Spanned<Duration>> {
        self.typed(key, "a time, such as 0.5, 30s, 5m, 1h or 7d", period)
    }

    /// A pattern with slashes or without. After the last slash, only `i` and `m` mean anything.
    pub fn regexp(&mut self, key: &str) -> Option<Text> {
        let normal = |text: String| match text.strip_prefix('/').and_then(|it| it.rsplit_once('/'))
        {
            Some((pattern, flags)) if flags.len() <= 2 => {
                format!("/{pattern}/{}", flags.replace(|flag| !matches!(flag, 'i' | 'm'), ""))
            }
            _ => text,
        };
        Some(self.verbatim(key)?.map(normal))
    }

    /// The field path for a key or a record accessor.
    pub fn field(&mut self, key: &str) -> Option<Text> {
        self.text(key).map(|text| field(&text))
    }
}

/// The field path for a key or a record accessor.
pub fn field(written: &Text) -> Text {
    if is_accessor(&written.value) { written.clone() } else { build::key(written) }
}

pub fn is_accessor(value: &str) -> bool {
    value.starts_with("$.") || value.starts_with("$[")
}

pub fn list(text: &Text) -> Result<Vec<Text>> {
    if !text.value.starts_with('[') {
        return Ok(text.items(",").collect());
    }
    let values = serde_json::from_str::<Vec<serde_json::Value>>(&text.value)
        .map_err(|error| text.span.error(format!("this is not a JSON list: {error}")))?;
    Ok(values.into_iter().map(|value| text.span.text(plain(value))).collect())
}

fn plain(value: serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A number, and the letters after it in lower case.
fn with_unit(text: &str) -> Option<(f64, String)> {
    let (number, unit) =
        text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let number = number.trim().replace('_', "").parse().ok().filter(|number| *number >= 0.0)?;
    Some((number, unit.to_lowercase()))
}

/// Every unit is binary, however it is spelled.
fn size(text: &str) -> Option<u64> {
    let (number, unit) = with_unit(text)?;
    let prefix = unit.trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
    Some((number * 1024_f64.powi(power as i32)) as u64)
}

fn period(text: &str) -> Option<Duration> {
    let (number, unit) = with_unit(text)?;
    let seconds = match unit.chars().next() {
        _ if unit == "ms" => 0.001,
        None | Some('s') => 1.0,
        Some('m') => 60.0,
        Some('h') => 3600.0,
        Some('d') => 86_400.0,
        Some(_) => return None,
    };
    Duration::try_from_secs_f64(number * seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_and_bare_times_are_seconds() {
        let sizes = ["100", "8k", "8M", "8MB", "2 GiB", "1.5g", "lots", "8x"].map(size);
        let expected = [100, 8 << 10, 8 << 20, 8 << 20, 2 << 30, 3 << 29].map(Some);
        assert_eq!(sizes[..], [&expected[..], &[None, None]].concat());
        let times = ["0.5", "5", "5s", "5sec", "2m", "1h", "1d", "-1", "1w"].map(period);
        let expected = [0.5, 5.0, 5.0, 5.0, 120.0, 3600.0, 86_400.0].map(Duration::from_secs_f64);
        assert_eq!(times[..], [&expected.map(Some)[..], &[None, None]].concat());
    }
}
