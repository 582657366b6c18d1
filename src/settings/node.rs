use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{Error, Result};

/// A place in a configuration file.
#[derive(Debug, Clone)]
pub struct Span {
    pub(crate) file: Arc<Path>,
    pub(crate) line: u64,
    pub(crate) column: u64,
}

impl Span {
    /// An error at this place.
    pub fn error(&self, message: impl Display) -> Error {
        Error::new(message).at(self)
    }

    /// The folder that relative paths written here start from.
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file.display(), self.line, self.column)
    }
}

/// A value from a configuration file, with its place.
#[derive(Clone)]
pub struct Node {
    pub content: Content,
    pub span: Span,
}

/// Scalars stay text until a settings type asks for a number or a boolean, so `0123` and `1.10`
/// reach a text setting as they were typed.
#[derive(Clone, Hash)]
pub enum Content {
    Null,
    Text(Arc<str>),
    List(Arc<[Node]>),
    Map(Arc<[(Node, Node)]>),
}

impl Node {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(self).map_err(|error| error.at(&self.span))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A copy in which each item, or each member's value, is what `change` makes of it. A member's
    /// key comes along.
    #[must_use]
    pub fn map_children(&self, change: impl Fn(Option<&str>, &Self) -> Self) -> Self {
        let member = |(key, value): &(Self, Self)| (key.clone(), change(key.text(), value));
        let content = match &self.content {
            Content::List(items) => {
                Content::List(items.iter().map(|it| change(None, it)).collect())
            }
            Content::Map(members) => Content::Map(members.iter().map(member).collect()),
            scalar => scalar.clone(),
        };
        Self { content, span: self.span.clone() }
    }

    /// Splits a map into the members named in `keys`, as a map, and the others.
    pub fn partition(&self, keys: &[&str]) -> Result<(Node, Vec<(Node, Node)>)> {
        let Content::Map(members) = &self.content else {
            return Err(self.span.error("expected a map"));
        };
        let (named, others): (Vec<_>, Vec<_>) = members
            .iter()
            .cloned()
            .partition(|(key, _)| key.text().is_some_and(|key| keys.contains(&key)));
        Ok((Node { content: Content::Map(named.into()), span: self.span.clone() }, others))
    }
}

/// Moving a value in its file does not change its hash.
impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.content.hash(state);
    }
}

/// Shows the place only: the content may be a secret.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.span)
    }
}
