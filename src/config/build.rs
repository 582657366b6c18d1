//! How a dialect writes down logweir's own model. Each node keeps the place of the line that it was
//! made from, so later errors point into the file that the user wrote.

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

    #[must_use]
    pub fn with(mut self, key: &str, value: impl IntoNode) -> Self {
        self.add(key, value);
        self
    }

    pub fn add(&mut self, key: &str, value: impl IntoNode) {
        let value = value.into_node(&self.span);
        self.members.push((key.into_node(&value.span), value));
    }

    /// Adds the members of `other` after these.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.members.extend(other.members);
        self
    }

    pub fn has(&self, key: &str) -> bool {
        self.members.iter().any(|(known, _)| known.text() == Some(key))
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The map `{ key: self }`, which is how a component's kind is named.
    pub fn under(self, key: &str) -> Self {
        Self::at(&self.span.clone()).with(key, self)
    }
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
