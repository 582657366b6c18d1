//! How a dialect writes down logweir's own model. Each node keeps the place of the line that it was
//! made from, so later errors point into the file that the user wrote.

use super::section::Text;
use crate::settings::{Content, Node, Span, Spanned};

/// A value for a [`Map`]. One without a place of its own takes the map's.
pub trait IntoNode {
    fn into_node(self, span: &Span) -> Node;
}

#[derive(Clone)]
pub struct Map {
    pub span: Span,
    members: Vec<(Node, Node)>,
}

impl Map {
    pub fn at(span: &Span) -> Self {
        Self { span: span.clone(), members: Vec::new() }
    }

    /// `None` adds nothing.
    #[must_use]
    pub fn maybe(self, key: &str, value: Option<impl IntoNode>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// A list or a map without members adds nothing.
    #[must_use]
    pub fn unless_empty(self, key: &str, value: impl IntoNode) -> Self {
        let node = value.into_node(&self.span);
        match &node.content {
            Content::List(items) if items.is_empty() => self,
            Content::Map(members) if members.is_empty() => self,
            _ => self.with(key, node),
        }
    }

    #[must_use]
    pub fn with(mut self, key: &str, value: impl IntoNode) -> Self {
        self.add(key, value);
        self
    }

    pub fn add(&mut self, key: &str, value: impl IntoNode) {
        let value = value.into_node(&self.span);
        self.members.push((key.into_node(&value.span), value));
    }

    /// Like [`Map::add`], but an earlier value of the key gives way.
    pub fn set(&mut self, key: &str, value: impl IntoNode) {
        self.members.retain(|(known, _)| known.text() != Some(key));
        self.add(key, value);
    }

    /// Like [`Map::add`], but before the member at `place`.
    pub fn insert(&mut self, place: usize, key: &str, value: impl IntoNode) {
        self.add(key, value);
        self.members[place..].rotate_right(1);
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Adds a member to the map under `outer`, which is made if it is missing.
    #[must_use]
    pub fn with_inner(mut self, outer: &str, key: &str, value: impl IntoNode) -> Self {
        let mut inner = Self::at(&self.span);
        for (_, old) in self.members.extract_if(.., |(known, _)| known.text() == Some(outer)) {
            if let Content::Map(members) = old.content {
                inner.members.extend_from_slice(&members);
            }
        }
        self.with(outer, inner.with(key, value))
    }

    /// Adds the members of `other` after these.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.members.extend(other.members);
        self
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.members.iter().find(|(known, _)| known.text() == Some(key)).map(|(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// `None` without members.
    pub fn filled(self) -> Option<Self> {
        Some(self).filter(|map| !map.is_empty())
    }

    /// The map `{ key: self }`, which is how a component's kind is named.
    pub fn under(self, key: &str) -> Self {
        Self::at(&self.span.clone()).with(key, self)
    }
}

impl Span {
    /// A text that errors place here.
    pub(super) fn text(&self, value: impl Into<String>) -> Text {
        Text { value: value.into(), span: self.clone() }
    }
}

impl Text {
    /// The items between `delimiter`s, trimmed, without the empty ones.
    pub(super) fn items<'t>(&'t self, delimiter: &'t str) -> impl Iterator<Item = Text> {
        let items = self.value.split(delimiter).map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| self.span.text(item))
    }

    /// Those of `key:value,key:value`.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (Text, Text)> {
        self.items(",").map(|Text { value: item, span }| {
            let (key, value) = item.split_once(':').unwrap_or((&item, ""));
            (span.text(key), span.text(value))
        })
    }
}

/// The path of a top-level key, whatever it is made of.
pub fn key(name: &Text) -> Text {
    let is_plain = !name.value.is_empty() && !name.value.starts_with('$');
    if is_plain { name.clone() } else { key_under("$", name) }
}

pub fn key_under(parent: &str, name: &Text) -> Text {
    let quote = if name.value.contains('\'') { '"' } else { '\'' };
    name.clone().map(|name| format!("{parent}[{quote}{name}{quote}]"))
}

/// The path for keys with dots between them.
pub fn nested_keys(dotted: &Text) -> Text {
    let under = |parent: Text, name: &str| key_under(&parent.value, &dotted.span.text(name));
    dotted.value.split('.').fold(dotted.span.text("$"), under)
}

/// The template that gives just this text.
pub fn literal(text: &Text) -> Text {
    text.clone().map(|text| text.replace('$', "$$"))
}

/// The same for a setting in which `%` starts a time.
pub fn timeless_literal(text: &str) -> String {
    text.replace('$', "$$").replace('%', "%%")
}

/// Makes the template of a path absolute, since the model starts a relative one at its file.
pub fn from_working_directory(path: Text) -> Text {
    path.map(|path| match std::env::current_dir().ok().filter(|_| !path.starts_with('/')) {
        Some(folder) => {
            let folder = timeless_literal(&folder.display().to_string());
            format!("{}/{}", folder.trim_end_matches('/'), path.trim_start_matches("./"))
        }
        None => path,
    })
}

impl IntoNode for Map {
    fn into_node(self, _: &Span) -> Node {
        Node { content: Content::Map(self.members.into()), span: self.span }
    }
}

impl IntoNode for Node {
    fn into_node(self, _: &Span) -> Node {
        self
    }
}

impl<T: IntoNode> IntoNode for Spanned<T> {
    fn into_node(self, _: &Span) -> Node {
        self.value.into_node(&self.span)
    }
}

impl<T: IntoNode> IntoNode for Vec<T> {
    fn into_node(self, span: &Span) -> Node {
        let items = self.into_iter().map(|item| item.into_node(span)).collect();
        Node { content: Content::List(items), span: span.clone() }
    }
}

macro_rules! scalars {
    ($($kind:ty)*) => {$(
        impl IntoNode for $kind {
            fn into_node(self, span: &Span) -> Node {
                Node { content: Content::Text(self.to_string().into()), span: span.clone() }
            }
        }
    )*};
}

scalars!(&str String bool u64 usize f64);

impl IntoNode for std::time::Duration {
    fn into_node(self, span: &Span) -> Node {
        let length = self.clamp(Self::from_millis(1), crate::settings::Period::LONGEST);
        format!("{:#}", jiff::SignedDuration::from_millis(length.as_millis() as i64))
            .into_node(span)
    }
}

/// A number of bytes, in the largest unit that states it exactly.
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.iter().find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{}{unit}", bytes >> shift),
        None => bytes.to_string(),
    }
}

/// A setting that takes one value or a list. `None` if there is no value.
pub fn single_or_list<T: IntoNode>(mut values: Vec<T>) -> Option<OneOrMany<T>> {
    match values.len() {
        0 | 1 => values.pop().map(OneOrMany::One),
        _ => Some(OneOrMany::Many(values)),
    }
}

pub enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T: IntoNode> IntoNode for OneOrMany<T> {
    fn into_node(self, span: &Span) -> Node {
        match self {
            Self::One(value) => value.into_node(span),
            Self::Many(values) => values.into_node(span),
        }
    }
}
