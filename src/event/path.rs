use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::msgpack::{Token, Value};

/// The [way to a field](configuration.md#field-paths): `log`, `$.kubernetes.host`,
/// `$.labels['app.kubernetes.io/name']`, `$.a[0]`. Without the `$`, the text is one top-level key,
/// dots and all.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "field")]
pub struct FieldPath {
    /// Never empty, and the first is a key.
    parts: Vec<PathPart>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PathPart {
    Key(Box<[u8]>),
    /// Negative positions count from the end.
    Item(isize),
}

impl PathPart {
    pub fn key(&self) -> Option<&[u8]> {
        match self {
            Self::Key(key) => Some(key),
            Self::Item(_) => None,
        }
    }

    /// The place of this item in a list of `len`.
    pub fn position(&self, len: usize) -> Option<usize> {
        let Self::Item(position) = *self else { return None };
        let from = if position < 0 { len } else { 0 };
        from.checked_add_signed(position).filter(|&position| position < len)
    }
}

impl FieldPath {
    /// The field in a record's `body`.
    pub fn find<'a>(&self, body: Value<'a>) -> Option<Value<'a>> {
        self.descend(body.get(self.first_key())?)
    }

    /// The key, when the field is at the top of the record.
    pub(crate) fn top_level_key(&self) -> Option<&[u8]> {
        (self.parts.len() == 1).then(|| self.first_key())
    }

    pub(crate) fn parts(&self) -> &[PathPart] {
        &self.parts
    }

    /// The way to the map or list that holds the field, and its place in there.
    pub(crate) fn split(&self) -> (&[PathPart], &PathPart) {
        let (last, parents) = self.parts.split_last().expect("a path has a part");
        (parents, last)
    }

    /// The field `key` of the innermost map on this path.
    #[must_use]
    pub(crate) fn beside(&self, key: &str) -> Self {
        let parents = self.parts.iter().rposition(|part| part.key().is_some()).unwrap_or(0);
        Self { parts: [&self.parts[..parents], &[PathPart::Key(key.as_bytes().into())]].concat() }
    }

    /// A reader for the records of one batch.
    pub(crate) fn reader<'a>(&self) -> FieldReader<'_, 'a> {
        FieldReader { path: self, first_key: self.first_key(), previous: None }
    }

    fn first_key(&self) -> &[u8] {
        self.parts[0].key().expect("a path starts with a key")
    }

    /// Goes on from the value of the first key.
    pub(super) fn descend<'a>(&self, top: Value<'a>) -> Option<Value<'a>> {
        self.parts[1..].iter().try_fold(top, |value, part| match part {
            PathPart::Key(key) => value.get(key),
            PathPart::Item(_) => {
                let mut items = value.items();
                items.nth(part.position(items.len())?)
            }
        })
    }
}

/// Finds one field in neighbouring records. They tend to repeat the map that holds it, and then
/// the last answer is reused without a walk.
pub struct FieldReader<'p, 'a> {
    path: &'p FieldPath,
    first_key: &'p [u8],
    previous: Option<(Value<'a>, Option<Value<'a>>)>,
}

impl<'a> FieldReader<'_, 'a> {
    #[inline]
    pub fn find(&mut self, body: Value<'a>) -> Option<Value<'a>> {
        let mut reader = body.reader();
        let Token::Map(members) = reader.token() else { return None };
        let mut found = None;
        for left in (0..members).rev() {
            let is_wanted = reader.value().is_key(self.first_key);
            match self.previous {
                Some((top, field)) if is_wanted && reader.skip_if_equal(top.encoded()) => {
                    found = field
                }
                _ if is_wanted => {
                    let top = reader.member_value(left);
                    found = self.previous.insert((top, self.path.descend(top))).1
                }
                _ => _ = reader.member_value(left),
            }
        }
        found
    }
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("{text:?} is not a field path; write $.a.b, $['a.b'] or $.a[0]");
        let Some(mut rest) = text.strip_prefix('$') else {
            return if text.is_empty() {
                Err(wrong())
            } else {
                Ok(Self { parts: vec![PathPart::Key(text.as_bytes().into())] })
            };
        };
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let (part, after) = next_part(rest).ok_or_else(wrong)?;
            parts.push(part);
            rest = after;
        }
        match parts.first() {
            Some(PathPart::Key(_)) => Ok(Self { parts }),
            _ => Err(wrong()),
        }
    }
}

fn next_part(text: &str) -> Option<(PathPart, &str)> {
    if let Some(text) = text.strip_prefix('.') {
        let (key, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        return (!key.is_empty()).then(|| (PathPart::Key(key.as_bytes().into()), rest));
    }
    let text = text.strip_prefix('[')?;
    if let Some(quote) = text.chars().next().filter(|c| matches!(c, '\'' | '"')) {
        let (key, rest) = text[1..].split_once(quote)?;
        return Some((PathPart::Key(key.as_bytes().into()), rest.strip_prefix(']')?));
    }
    let (position, rest) = text.split_once(']')?;
    Some((PathPart::Item(position.parse().ok()?), rest))
}

impl TryFrom<String> for FieldPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
