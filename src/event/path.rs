use std::str::FromStr;

use serde::Deserialize;

use super::msgpack::{Token, Value};

/// The way to a field: `log`, `$.kubernetes.host`, `$.labels['app.kubernetes.io/name']`, `$.a[0]`.
/// Without the `$`, the text is one top-level key, dots and all.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct FieldPath {
    first: Box<[u8]>,
    rest: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Key(Box<[u8]>),
    /// Negative positions count from the end.
    Item(isize),
}

impl FieldPath {
    pub fn find<'a>(&self, body: Value<'a>) -> Option<Value<'a>> {
        self.descend(body.get(&self.first)?)
    }

    /// The key, when the field is at the top of the record.
    pub fn top_level_key(&self) -> Option<&[u8]> {
        self.rest.is_empty().then_some(&self.first)
    }

    /// A reader for the records of one batch.
    pub fn reader<'a>(&self) -> FieldReader<'_, 'a> {
        FieldReader { path: self, previous: None }
    }

    fn descend<'a>(&self, top: Value<'a>) -> Option<Value<'a>> {
        self.rest.iter().try_fold(top, |value, part| match part {
            Part::Key(key) => value.get(key),
            Part::Item(position) => {
                let mut items = value.items();
                let from = if *position < 0 { items.len() } else { 0 };
                items.nth(from.checked_add_signed(*position)?)
            }
        })
    }
}

/// Finds one field in neighbouring records. They tend to repeat the map that holds it, and then
/// the last answer is reused without a walk.
pub struct FieldReader<'p, 'a> {
    path: &'p FieldPath,
    previous: Option<(Value<'a>, Option<Value<'a>>)>,
}

impl<'a> FieldReader<'_, 'a> {
    #[inline]
    pub fn find(&mut self, body: Value<'a>) -> Option<Value<'a>> {
        let mut reader = body.reader();
        let Token::Map(members) = reader.token() else { return None };
        let mut found = None;
        for _ in 0..members {
            if !reader.value().is_key(&self.path.first) {
                reader.value();
                continue;
            }
            found = match self.previous {
                Some((top, field)) if reader.skip_if_equal(top.encoded()) => field,
                _ => {
                    let top = reader.value();
                    self.previous.insert((top, self.path.descend(top))).1
                }
            };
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
                Ok(Self { first: text.as_bytes().into(), rest: Vec::new() })
            };
        };
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let (part, after) = next_part(rest).ok_or_else(wrong)?;
            parts.push(part);
            rest = after;
        }
        let mut parts = parts.into_iter();
        match parts.next() {
            Some(Part::Key(first)) => Ok(Self { first, rest: parts.collect() }),
            _ => Err(wrong()),
        }
    }
}

fn next_part(text: &str) -> Option<(Part, &str)> {
    if let Some(text) = text.strip_prefix('.') {
        let (key, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        return (!key.is_empty()).then(|| (Part::Key(key.as_bytes().into()), rest));
    }
    let text = text.strip_prefix('[')?;
    if let Some(quote) = text.chars().next().filter(|c| matches!(c, '\'' | '"')) {
        let (key, rest) = text[1..].split_once(quote)?;
        return Some((Part::Key(key.as_bytes().into()), rest.strip_prefix(']')?));
    }
    let (position, rest) = text.split_once(']')?;
    Some((Part::Item(position.parse().ok()?), rest))
}

impl TryFrom<String> for FieldPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
