//! YAML text to nodes, and back. This is the only file that knows the YAML library.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_saphyr::{Location, Spanned};

use crate::settings::{Content, Node, Result, Span};

/// What to do with a key that a map has twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    Refuse,
    /// As in Fluent Bit's files.
    Keep,
}

pub fn print(root: &Node) -> Result<String> {
    serde_saphyr::to_string(&Printed(root)).map_err(crate::settings::Error::new)
}

struct Printed<'n>(&'n Node);

impl Serialize for Printed<'_> {
    fn serialize<S: Serializer>(&self, yaml: S) -> std::result::Result<S::Ok, S::Error> {
        match &self.0.content {
            Content::Null => yaml.serialize_unit(),
            // These are read back as they are spelled, and so need no quotes.
            Content::Text(text) => match (text.parse::<bool>(), text.parse::<i64>()) {
                (Ok(flag), _) => yaml.serialize_bool(flag),
                (_, Ok(number)) if number.to_string() == **text => yaml.serialize_i64(number),
                // As a block, a line break alone could not be seen.
                _ if text.contains('\n') && text.trim().is_empty() => {
                    serde_saphyr::DoubleQuoted(&**text).serialize(yaml)
                }
                _ => yaml.serialize_str(text),
            },
            Content::List(items) => yaml.collect_seq(items.iter().map(Printed)),
            Content::Map(members) => {
                yaml.collect_map(members.iter().map(|(key, value)| (Printed(key), Printed(value))))
            }
        }
    }
}

pub fn parse(text: &str, path: &Path, repeats: Repeats) -> Result<Node> {
    deserialize(text, path, repeats)
        .map(|root| File { path: path.into(), text, repeats }.node(root))
}

pub fn deserialize<T: DeserializeOwned>(text: &str, path: &Path, repeats: Repeats) -> Result<T> {
    let file = File { path: path.into(), text, repeats };
    let mut options = serde_saphyr::Options::default();
    if repeats == Repeats::Keep {
        options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::PassThrough;
    }
    options.strict_booleans = true;
    options.reject_unsupported_tags = true;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    // A snippet could show a secret.
    options.with_snippet = false;
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(root) => Ok(root),
        Err(error) => {
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let message =
                message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            // What was taken for a tag is most likely a password.
            let is_tag = message.starts_with("unsupported tag");
            let message = if is_tag { "a value that starts with ! needs quotes" } else { message };
            let span = file.span(error.location());
            let line = text.lines().nth(span.line as usize - 1).unwrap_or_default();
            let hint = if line.chars().nth(span.column as usize - 1) == Some('*') {
                "; a value that starts with * needs quotes, as in match: \"**\"".to_owned()
            } else if let Some(before) = text.lines().position(|line| line.contains('\u{a0}')) {
                format!(
                    "; line {} has a no-break space, which YAML does not take for a space",
                    before + 1
                )
            } else {
                String::new()
            };
            Err(span.error(format!("{message}{hint}")))
        }
    }
}

struct File<'t> {
    path: Arc<Path>,
    text: &'t str,
    repeats: Repeats,
}

impl File<'_> {
    fn span(&self, location: Option<Location>) -> Span {
        let (line, column) = location.map_or((1, 1), |at| (at.line().max(1), at.column().max(1)));
        Span { file: self.path.clone(), line, column }
    }

    fn node(&self, raw: Spanned<Raw>) -> Node {
        let content = match raw.value {
            // Those files have a plugin of that name, and no null values.
            Raw::Null
                if self.repeats == Repeats::Keep && self.as_typed(raw.defined) == Some("null") =>
            {
                Content::Text("null".into())
            }
            Raw::Null => Content::Null,
            Raw::Text(text) => Content::Text(text.into()),
            Raw::Typed(rendered) => {
                Content::Text(self.as_typed(raw.defined).unwrap_or(&rendered).into())
            }
            Raw::List(items) => {
                Content::List(items.into_iter().map(|item| self.node(item)).collect())
            }
            Raw::Map(members) => Content::Map(
                members
                    .into_iter()
                    .map(|(key, value)| (self.node(key), self.node(value)))
                    .collect(),
            ),
        };
        Node { content, span: self.span(Some(raw.defined)) }
    }

    fn as_typed(&self, location: Location) -> Option<&str> {
        let (start, len) =
            (location.span().byte_offset()? as usize, location.span().byte_len()? as usize);
        self.text.get(start..start + len)
    }
}

enum Raw {
    Null,
    Text(String),
    /// A number or boolean. Its spelling is taken from the file.
    Typed(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> std::result::Result<Self, D::Error> {
        yaml.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! typed {
    ($($visit:ident($kind:ty))*) => {$(
        fn $visit<E: de::Error>(self, value: $kind) -> std::result::Result<Raw, E> {
            Ok(Raw::Typed(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    typed!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128) visit_f64(f64));

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Raw, E> {
        Ok(Raw::Text(text.to_owned()))
    }

    fn visit_unit<E: de::Error>(self) -> std::result::Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_none<E: de::Error>(self) -> std::result::Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<std::result::Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> std::result::Result<Raw, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose())
            .collect::<std::result::Result<_, _>>()
            .map(Raw::Map)
    }
}
