//! One section, from which a plugin's function takes its keys.
//!
//! Nothing here fails. A fault goes into the report, and the key reads as absent, so that one run
//! lists every line that needs a change.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use super::document::{Block, Document};
use crate::config::Purpose;
use crate::config::build::{IntoNode, Map};
use crate::settings::{Content, Error, Node, Result, Span, Spanned, suggestion};

pub type Text = Spanned<String>;

pub struct Report<'d> {
    document: &'d Document,
    purpose: Purpose,
    errors: RefCell<Vec<Error>>,
    notices: RefCell<Vec<Error>>,
    tuning: RefCell<BTreeSet<String>>,
    /// The variables that stand in for secrets.
    secret_names: RefCell<BTreeSet<String>>,
}

impl<'d> Report<'d> {
    pub fn new(document: &'d Document, purpose: Purpose) -> Self {
        Self {
            document,
            purpose,
            errors: document.errors.clone().into(),
            notices: document.notices.clone().into(),
            tuning: RefCell::default(),
            secret_names: RefCell::default(),
        }
    }

    pub fn error(&self, span: &Span, message: impl Display) {
        self.errors.borrow_mut().push(span.error(message));
    }

    pub fn notice(&self, span: &Span, message: impl Display) {
        self.notices.borrow_mut().push(span.error(message));
    }

    /// Gives the notices, or all the errors as one.
    pub fn finish(self) -> Result<Vec<String>> {
        Error::all(self.errors.into_inner())?;
        let mut notices: Vec<_> = self.notices.into_inner().iter().map(Error::to_string).collect();
        notices.dedup();
        let tuning: Vec<_> = self.tuning.into_inner().into_iter().collect();
        if !tuning.is_empty() {
            notices.push(format!(
                "these keys tune Fluent Bit, and have no effect here: {}",
                tuning.join(", ")
            ));
        }
        Ok(notices)
    }
}

pub struct Section<'d> {
    pub span: Span,
    pub report: &'d Report<'d>,
    left: Vec<(Text, Node)>,
    /// For suggestions.
    asked: Vec<String>,
}

impl<'d> Section<'d> {
    pub fn new(block: &Block, report: &'d Report<'d>) -> Self {
        Self { span: block.span.clone(), report, left: block.entries.clone(), asked: Vec::new() }
    }

    /// A map within a section of a YAML file.
    pub fn nested(&self, node: &Node) -> Option<Self> {
        self.checked(super::yaml::block(node)).map(|block| Self::new(&block, self.report))
    }

    pub fn map(&self) -> Map {
        Map::at(&self.span)
    }

    pub fn checked<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.report.errors.borrow_mut().push(error.at(&self.span))).ok()
    }

    /// Takes the entries with any of these keys, in the file's order and with lists taken apart.
    pub fn nodes(&mut self, keys: &[&str]) -> Vec<(Text, Node)> {
        self.asked.extend(keys.iter().map(|&key| key.to_owned()));
        let taken = self.left.extract_if(.., |(key, _)| keys.contains(&key.value.as_str()));
        let items = |(key, value): (Text, Node)| match &value.content {
            Content::List(items) => items.iter().map(|item| (key.clone(), item.clone())).collect(),
            _ => vec![(key, value)],
        };
        taken.flat_map(items).collect()
    }

    /// The same for keys whose values are text, with the variables put in.
    pub fn entries(&mut self, keys: &[&str]) -> Vec<(Text, Text)> {
        let nodes = self.nodes(keys);
        nodes.into_iter().filter_map(|(key, value)| Some((key, self.expanded(&value)?))).collect()
    }

    pub fn expanded(&self, node: &Node) -> Option<Text> {
        let text: Text = match node.content {
            Content::Null => Spanned { value: String::new(), span: node.span.clone() },
            _ => self.checked(node.parse())?,
        };
        let mut unset =
            |name| self.report.notice(&node.span, format!("the variable {name:?} is not set"));
        if self.report.purpose == Purpose::Print && text.value.contains("${") {
            self.report.notice(&node.span, "the value of a variable in this line is printed");
        }
        Some(Spanned {
            value: self.report.document.expand(&text.value, &mut unset),
            span: node.span.clone(),
        })
    }

    /// The values of a key that may be repeated.
    pub fn all(&mut self, key: &str) -> Vec<Text> {
        self.entries(&[key]).into_iter().map(|(_, value)| value).collect()
    }

    /// A value that is left empty, as by a variable that is not set, counts as absent.
    pub fn text(&mut self, key: &str) -> Option<Text> {
        let node = self.single(key)?;
        self.expanded(&node).filter(|text| !text.value.is_empty())
    }

    fn single(&mut self, key: &str) -> Option<Node> {
        let mut values = self.nodes(&[key]).into_iter().map(|(_, value)| value);
        let first = values.next()?;
        if let Some(second) = values.find(|second| second.text() != first.text()) {
            self.report.error(
                &second.span,
                format!("`{key}` already has another value, in line {}", first.span.line),
            );
        }
        Some(first)
    }

    pub fn text_or(&mut self, key: &str, default: &str) -> Text {
        self.text(key)
            .unwrap_or_else(|| Spanned { value: default.to_owned(), span: self.span.clone() })
    }

    pub fn required(&mut self, key: &str) -> Option<Text> {
        let text = self.text(key);
        if text.is_none() {
            self.report.error(&self.span, format!("the key `{key}` is missing"));
        }
        text
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        let text = self.text(key)?;
        self.checked(text.into_node(&self.span).parse())
    }

    pub fn is_on(&mut self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    /// One of `choices`, in any letter case.
    pub fn choice(&mut self, key: &str, choices: &[&'static str]) -> Option<&'static str> {
        let text = self.text(key)?;
        let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(&text.value));
        if found.is_none() {
            self.report.error(
                &text.span,
                format!(
                    "`{key}` cannot be {:?} here; {}",
                    text.value,
                    suggestion(&text.value, choices)
                ),
            );
        }
        found.copied()
    }

    pub fn secret(&mut self, key: &str) -> Option<Node> {
        let node = self.single(key)?;
        let written = self.checked(node.parse())?;
        Some(self.secret_from(key, written))
    }

    /// Like [`Section::secret`], but one that is empty when logweir runs counts as absent.
    pub fn optional_secret(&mut self, key: &str) -> Option<Node> {
        let node = self.single(key)?;
        if self.report.purpose == Purpose::Run && self.expanded(&node)?.value.is_empty() {
            return None;
        }
        Some(self.secret_from(key, self.checked(node.parse())?))
    }

    /// `written` still has its variables. For printing, a variable takes the place of the text.
    pub fn secret_from(&self, key: &str, written: Text) -> Node {
        let (document, span) = (self.report.document, &written.span);
        let from_variable = |name: &str| Map::at(span).with("env", name).into_node(span);
        let name = written.value.strip_prefix("${").and_then(|inner| inner.strip_suffix('}'));
        match name
            .filter(|name| !name.contains(['}', ':']) && !document.variables.contains_key(*name))
        {
            Some(name) => from_variable(name),
            None if self.report.purpose == Purpose::Print => {
                let names = &mut *self.report.secret_names.borrow_mut();
                let wanted = format!("{}_{}", key.to_uppercase(), span.line);
                let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                let name = plain(&super::free_name(&wanted, |name| names.contains(&plain(name))));
                names.insert(name.clone());
                self.report.notice(
                    span,
                    format!("a secret is not printed; set the variable {name} to it"),
                );
                from_variable(&name)
            }
            None => document.expand(&written.value, &mut drop).into_node(span),
        }
    }

    /// Accepts keys that only tune Fluent Bit. One that ends in `*` stands for all with that start.
    pub fn ignore(&mut self, keys: &[&str]) {
        let fits = |key: &str| {
            keys.iter().any(|known| {
                known.strip_suffix('*').map_or(*known == key, |start| key.starts_with(start))
            })
        };
        let taken = self.left.extract_if(.., |(key, _)| fits(&key.value));
        self.report.tuning.borrow_mut().extend(taken.map(|(key, _)| key.value));
    }

    /// Refuses keys that would change the data. `advice` says what to do.
    pub fn refuse(&mut self, keys: &[&str], advice: &str) {
        for (key, _) in self.nodes(keys) {
            self.report.error(&key.span, format!("`{}` is not supported; {advice}", key.value));
        }
    }

    /// The same for a switch, unless it is off.
    pub fn refuse_if_on(&mut self, key: &str, advice: &str) {
        let span =
            self.left.iter().find(|(known, _)| known.value == key).map(|(key, _)| key.span.clone());
        if let Some(span) = span.filter(|_| self.is_on(key)) {
            self.report.error(&span, format!("`{key}` is not supported; {advice}"));
        }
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

    /// Reports the keys that nobody took.
    pub fn finish(self) {
        self.unknown_keys().for_each(|(span, message)| self.report.error(span, message));
    }

    /// For a section whose unknown keys Fluent Bit passes over too.
    pub fn finish_with_notices(self) {
        self.unknown_keys().for_each(|(span, message)| {
            self.report.notice(span, format!("as in Fluent Bit, this has no effect: {message}"))
        });
    }

    fn unknown_keys(&self) -> impl Iterator<Item = (&Span, String)> {
        self.left.iter().map(|(key, _)| {
            // What follows may be a password that lacks the space before it.
            let name = key.value.split(['=', ':']).next().unwrap_or_default();
            (&key.span, format!("unknown key {name:?}; {}", suggestion(name, &self.asked)))
        })
    }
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
