//! One section of another tool's file, from which a plugin's function takes its keys.
//!
//! Nothing here fails. A fault goes into the report, and the key reads as absent, so that one run
//! lists every line that needs a change.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use super::build::{IntoNode, Map};
use super::names::free_name;
use super::secret_variables::{self, LEFT_OUT};
use super::{Purpose, Remarks};
use crate::settings::{Content, Error, Node, Result, Span, Spanned, near_miss, suggestion};

pub type Text = Spanned<String>;

const VARIABLE_IS_PRINTED: &str = "the value of a variable in this line is printed";

/// A section as it was written.
#[derive(Clone)]
pub struct Block {
    pub span: Span,
    pub entries: Vec<(Text, Node)>,
}

/// How a tool reads the values in its files.
pub trait Dialect {
    const TOOL: &str;

    /// The text with its variables put in.
    fn expand_value<'t>(
        &'t self,
        written: &'t Text,
        note_unset: &mut impl FnMut(&'t str),
    ) -> String;

    fn has_variables(&self, written: &Text) -> bool;

    /// The environment variable, if the value is nothing else.
    fn sole_variable<'t>(&'t self, written: &'t Text) -> Option<&'t str>;

    /// Why an unknown key that the tool passes over is an error here, if it is.
    fn objection(_key: &str, _known: &[String]) -> Option<String> {
        None
    }

    /// `None` leaves the switch as it usually is.
    fn truth(value: Text) -> Result<Option<bool>>;
}

pub struct Report<'d, D> {
    pub document: &'d D,
    pub purpose: Purpose,
    errors: RefCell<Vec<Error>>,
    warnings: RefCell<Vec<Error>>,
    notices: RefCell<Vec<Error>>,
    tuning: RefCell<BTreeSet<String>>,
    /// The variables that stand in for secrets.
    secret_names: RefCell<BTreeSet<String>>,
    /// The values that are printed with their variables put in.
    printed_variables: RefCell<Vec<Span>>,
}

impl<'d, D: Dialect> Report<'d, D> {
    /// Starts with what reading the files has found.
    pub fn new(document: &'d D, errors: &[Error], notices: &[Error], purpose: Purpose) -> Self {
        Self {
            document,
            purpose,
            errors: errors.to_vec().into(),
            warnings: RefCell::default(),
            notices: notices.to_vec().into(),
            tuning: RefCell::default(),
            secret_names: RefCell::default(),
            printed_variables: RefCell::default(),
        }
    }

    pub fn error(&self, span: &Span, message: impl Display) {
        self.errors.borrow_mut().push(span.error(message));
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.borrow().is_empty()
    }

    /// For a line that does not do what it seems to.
    pub fn warning(&self, span: &Span, message: impl Display) {
        self.warnings.borrow_mut().push(span.error(message));
    }

    pub fn notice(&self, span: &Span, message: impl Display) {
        self.notices.borrow_mut().push(span.error(message));
    }

    /// Says that a secret in this line is not printed, and what to do.
    pub fn withhold(&self, span: &Span, advice: impl Display) {
        let untrue = span.error(VARIABLE_IS_PRINTED).to_string();
        self.notices.borrow_mut().retain(|notice| notice.to_string() != untrue);
        self.notice(span, format!("a secret is not printed; {advice}"));
    }

    /// The finished tree, without the secrets that variables have put into what is printed.
    pub fn without_secret_variables(&self, mut root: Node) -> Node {
        for span in self.printed_variables.take() {
            for (name, value) in secret_variables::all() {
                let advice = format!("put the value of {name} in place of {LEFT_OUT}");
                root = secret_variables::leave_out(&root, &span, &value, &|| {
                    self.withhold(&span, &advice)
                });
            }
        }
        root
    }

    /// Gives the notices, or all the errors as one.
    pub fn finish(self) -> Result<Remarks> {
        Error::all(self.errors.into_inner())?;
        let [warnings, mut notices] = [self.warnings, self.notices].map(|remarks| {
            let mut lines: Vec<_> = remarks.into_inner().iter().map(Error::to_string).collect();
            lines.dedup();
            lines
        });
        let tuning: Vec<_> = self.tuning.into_inner().into_iter().collect();
        if !tuning.is_empty() {
            notices.push(format!(
                "these keys tune {}, and have no effect here: {}",
                D::TOOL,
                tuning.join(", ")
            ));
        }
        Ok(Remarks { warnings, notices })
    }
}

pub struct Section<'d, D> {
    pub span: Span,
    pub report: &'d Report<'d, D>,
    left: Vec<(Text, Node)>,
    /// For suggestions.
    asked: Vec<String>,
}

impl<D> Clone for Section<'_, D> {
    fn clone(&self) -> Self {
        let Self { span, report, left, asked } = self;
        Self { span: span.clone(), report, left: left.clone(), asked: asked.clone() }
    }
}

impl<'d, D: Dialect> Section<'d, D> {
    pub fn new(block: &Block, report: &'d Report<'d, D>) -> Self {
        Self { span: block.span.clone(), report, left: block.entries.clone(), asked: Vec::new() }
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
            Content::Null => node.span.text(String::new()),
            _ => self.checked(node.parse())?,
        };
        let mut unset =
            |name| self.report.notice(&node.span, format!("the variable {name:?} is not set"));
        if self.report.purpose == Purpose::Print && self.report.document.has_variables(&text) {
            self.report.notice(&node.span, VARIABLE_IS_PRINTED);
            self.report.printed_variables.borrow_mut().push(node.span.clone());
        }
        Some(Spanned {
            value: self.report.document.expand_value(&text, &mut unset),
            span: node.span.clone(),
        })
    }

    /// The values of a key that may be repeated.
    pub fn all(&mut self, key: &str) -> Vec<Text> {
        self.entries(&[key]).into_iter().map(|(_, value)| value).collect()
    }

    /// A value that is left empty, as by a variable that is not set, counts as absent.
    pub fn text(&mut self, key: &str) -> Option<Text> {
        self.verbatim(key).filter(|text| !text.value.is_empty())
    }

    /// For a key whose value may be empty.
    pub fn verbatim(&mut self, key: &str) -> Option<Text> {
        let node = self.single(key)?;
        self.expanded(&node)
    }

    /// The value as it is written. The key stays to be taken.
    pub fn peek(&self, key: &str) -> Option<Text> {
        self.left.iter().find(|(known, _)| known.value == key)?.1.parse().ok()
    }

    /// Whether the value of a key that is not taken yet has variables.
    pub fn has_variables(&self, key: &str) -> bool {
        self.peek(key).is_some_and(|written| self.report.document.has_variables(&written))
    }

    /// Gives a key this value if it has none.
    pub fn default_to(&mut self, key: &str, value: &str) {
        if self.peek(key).is_none() {
            let key = self.span.text(key);
            self.left.push((key, value.into_node(&self.span)));
        }
    }

    /// Moves keys into a section of their own. Each pair is a key's name there, and its name here.
    pub fn split_off(&mut self, names: &[(&str, &str)]) -> Self {
        let mut entries = Vec::new();
        for &(new, old) in names {
            let taken = self.nodes(&[old]).into_iter();
            entries.extend(taken.map(|(key, value)| (key.map(|_| new.to_owned()), value)));
        }
        Self::new(&Block { span: self.span.clone(), entries }, self.report)
    }

    /// The keys that are not taken yet, in the file's order.
    pub fn keys(&self) -> Vec<String> {
        self.left.iter().map(|(key, _)| key.value.clone()).collect()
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
        self.text(key).unwrap_or_else(|| self.span.text(default))
    }

    pub fn required(&mut self, key: &str) -> Option<Text> {
        let text = self.text(key);
        if text.is_none() {
            self.report.error(&self.span, format!("the key `{key}` is missing"));
        }
        text
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        let text = self.verbatim(key)?;
        self.checked(D::truth(text))?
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
        match document.sole_variable(&written) {
            Some(name) => Map::at(span).with("env", name).into_node(span),
            None => {
                let value = document.expand_value(&written, &mut drop);
                self.expanded_secret(key, span.text(value))
            }
        }
    }

    /// The same for text that has no variables any more.
    pub fn expanded_secret(&self, key: &str, Text { value, span }: Text) -> Node {
        if self.report.purpose != Purpose::Print {
            return value.into_node(&span);
        }
        let names = &mut *self.report.secret_names.borrow_mut();
        let wanted = format!("{}_{}", key.to_uppercase(), span.line);
        let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let name = plain(&free_name(&wanted, |name| names.contains(&plain(name))));
        names.insert(name.clone());
        self.report.withhold(&span, format!("set the variable {name} to it"));
        Map::at(&span).with("env", name).into_node(&span)
    }

    /// Accepts keys that only tune the other tool.
    pub fn ignore(&mut self, keys: &[&str]) {
        let taken = self.left.extract_if(.., |(key, _)| is_among(&key.value, keys));
        self.report.tuning.borrow_mut().extend(taken.map(|(key, _)| key.value));
    }

    /// Refuses keys that would change the data. `advice` says what to do.
    pub fn refuse(&mut self, keys: &[&str], advice: &str) {
        self.asked.extend(keys.iter().filter(|key| !key.ends_with('*')).map(|&key| key.to_owned()));
        for (key, _) in self.left.extract_if(.., |(key, _)| is_among(&key.value, keys)) {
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

    /// Refuses the keys for certificates in a section that does not say whether it has TLS, and so has
    /// none. `on` and `off` are how it would say so.
    pub fn refuse_idle_tls(&self, keys: &[&str], [on, off]: [&str; 2]) {
        for key in keys {
            let is_set = |text: &Text| !matches!(&*text.value.to_lowercase(), "" | "false" | "off");
            if let Some(Text { span, .. }) = self.peek(key).filter(is_set) {
                let cause = format!("`{key}` needs `{on}`; if plain text is meant, write `{off}`");
                self.report.error(&span, cause);
            }
        }
    }

    /// Reports the keys that nobody took.
    pub fn finish(self) {
        for (span, name) in self.unknown_keys() {
            self.report
                .error(span, format!("unknown key {name:?}; {}", suggestion(name, &self.asked)));
        }
    }

    /// For a section whose unknown keys the other tool passes over too.
    pub fn finish_with_warnings(self) {
        for (span, name) in self.unknown_keys() {
            if let Some(objection) = D::objection(name, &self.asked) {
                self.report.error(span, format!("unknown key {name:?}; {objection}"));
                continue;
            }
            let hint =
                near_miss(name, &self.asked).map(|hint| format!("; {hint}")).unwrap_or_default();
            let warning =
                format!("as in {}, this has no effect: unknown key {name:?}{hint}", D::TOOL);
            self.report.warning(span, warning);
        }
    }

    /// What follows a name may be a password that lacks the space before it.
    fn unknown_keys(&self) -> impl Iterator<Item = (&Span, &str)> {
        let keys = self.left.iter().map(|(key, _)| key);
        keys.map(|key| (&key.span, key.value.split(['=', ':']).next().unwrap_or_default()))
    }
}

/// One of `known` that ends in `*` stands for all with that start.
fn is_among(key: &str, known: &[&str]) -> bool {
    known.iter().any(|it| it.strip_suffix('*').map_or(*it == key, |start| key.starts_with(start)))
}
