//! Which part of a document OpenSearch objects to, and the document without it.
//!
//! OpenSearch names a field by its keys joined with dots, whether they nest or have dots in them.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use regex::Regex;

use crate::event::lossy;
use crate::event::msgpack::write::Open;
use crate::event::msgpack::{Token, Value};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Culprit {
    Field(String, Form),
    /// Empty, starting with a dot, or with two dots in a row.
    BadKeys,
    DeeperThan(usize),
    /// Every field that is not among these.
    Unmapped(Arc<HashSet<String>>),
}

/// The values of a field that are meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Any,
    Object,
    Scalar,
    /// Text that is clearly no number, date or boolean.
    Word,
}

pub enum Diagnosis {
    /// With the forms that its type refuses.
    Field(String, &'static [Form]),
    Everywhere(Culprit),
    FieldLimit(usize),
    Unknown,
}

/// Reads an item's error. Patterns are tied to the start of a reason, since a record's own text can
/// appear further on.
pub fn diagnose(error: &str) -> Diagnosis {
    static PATTERNS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
        [
            r"failed to parse field \[(.*?)\] of type \[(\w+)\]",
            r"object mapping for \[(.*?)\] tried to parse",
            r"Could not dynamically add mapping .*\. Existing mapping for \[(.*)\] must be of type object",
            r#"(?:can't merge a non object mapping \[|mapper \[|Document contains at least one immense term in field=")(.*?)(?:\] with an|\] cannot be|" \(whose)"#,
            r"(?:failed to parse(?:; caused by \w+)?: )?(?:[Ff]ield name cannot|object field )",
            r"(?:failed to parse(?:; caused by \w+)?: )?(?:The depth of the field has exceeded the allowed limit of|Limit of mapping depth) \[(\d+)\]",
            r"(?:failed to parse(?:; caused by \w+)?: )?Limit of total fields \[(\d+)\]",
        ]
        // Elasticsearch 8 starts with a line and a column.
        .map(|pattern| format!(r"(?s)^\d+ \w+: (?:\[-?\d+:-?\d+\] )?{pattern}"))
        .map(|pattern| Regex::new(&pattern).expect("a constant"))
    });
    let Some((which, found)) = PATTERNS
        .iter()
        .enumerate()
        .find_map(|(which, pattern)| Some((which, pattern.captures(error)?)))
    else {
        return Diagnosis::Unknown;
    };
    // A key can imitate the words around a name, and must not get another field moved for everyone.
    let field = |marker: &str, forms: &'static [Form]| {
        Diagnosis::Field(
            found[1].to_owned(),
            if error.matches(marker).count() == 1 { forms } else { &[] },
        )
    };
    match which {
        0 => field(
            "] of type [",
            match &found[2] {
                "text" | "keyword" | "match_only_text" => &[Form::Object],
                "long" | "integer" | "float" | "double" | "boolean" => &[Form::Object, Form::Word],
                "date" if error.contains("[strict_date_optional_time||epoch_millis]") => {
                    &[Form::Object, Form::Word]
                }
                metadata if metadata.starts_with('_') => &[Form::Any],
                _ => &[],
            },
        ),
        1 => field("] tried to parse", &[Form::Scalar]),
        2 => field("Existing mapping for [", &[Form::Object]),
        3 => Diagnosis::Field(found[1].to_owned(), &[]),
        4 => Diagnosis::Everywhere(Culprit::BadKeys),
        5 => found[1]
            .parse()
            .map_or(Diagnosis::Unknown, |limit| Diagnosis::Everywhere(Culprit::DeeperThan(limit))),
        _ => found[1].parse().map_or(Diagnosis::Unknown, Diagnosis::FieldLimit),
    }
}

impl Form {
    fn fits(self, value: Value<'_>) -> bool {
        match (self, value.token()) {
            (Self::Any, _) => true,
            (_, Token::Array(_)) => value.items().any(|item| self.fits(item)),
            (Self::Object, token) => matches!(token, Token::Map(_)),
            (Self::Scalar, token) => !matches!(token, Token::Map(_) | Token::Nil),
            (Self::Word, Token::Str(b"true" | b"false")) => false,
            (Self::Word, token) => {
                token.bytes().and_then(<[u8]>::first).is_some_and(u8::is_ascii_alphabetic)
            }
        }
    }
}

impl Culprit {
    /// For the metric.
    pub fn name(&self) -> &str {
        match self {
            Self::Field(path, _) => path,
            Self::BadKeys => "(key)",
            Self::DeeperThan(_) => "(depth)",
            Self::Unmapped(_) => "(field limit)",
        }
    }

    /// Whether it is the member with this `key`, whose whole name is `path`.
    fn is(&self, path: &str, key: &str, value: Value<'_>) -> bool {
        match self {
            Self::Field(field, form) => match path.strip_prefix(field.as_str()) {
                Some("") => form.fits(value),
                // A key with dots makes an object of the field, if the field ends within that key.
                Some(rest) => {
                    rest.starts_with('.')
                        && rest.len() < key.len()
                        && matches!(form, Form::Any | Form::Object)
                }
                None => false,
            },
            Self::BadKeys => key.is_empty() || key.starts_with('.') || key.contains(".."),
            Self::DeeperThan(limit) => {
                path.split('.').count() + usize::from(Form::Object.fits(value)) > *limit
            }
            Self::Unmapped(mapped) => !mapped.contains(path) && value.token() != Token::Nil,
        }
    }
}

/// A document in two parts, each a MessagePack map that nests as the document does.
#[derive(Default)]
pub struct Split<'c> {
    pub kept: Vec<u8>,
    pub moved: Vec<u8>,
    /// The culprit of the first moved member.
    pub first: Option<&'c Culprit>,
}

/// Members below a longer name are not looked at, since each would cost the name's length.
const MAX_PATH_BYTES: usize = 1024;

pub fn split<'c>(document: Value<'_>, culprits: &'c [Culprit]) -> Split<'c> {
    let mut parts = Split::default();
    split_map(document, &mut String::new(), culprits, &mut parts);
    parts
}

/// Tells whether anything moved.
fn split_map<'c>(
    map: Value<'_>,
    path: &mut String,
    culprits: &'c [Culprit],
    parts: &mut Split<'c>,
) -> bool {
    let (mut kept, mut moved) = (Open::begin(&mut parts.kept), Open::begin(&mut parts.moved));
    for (key, value) in map.members() {
        let (name, start) = (lossy(key.token().bytes().unwrap_or_default()), path.len());
        path.push_str(&name);
        let culprit = culprits.iter().find(|culprit| culprit.is(path, &name, value));
        // A list moves whole, since a place in it has no name.
        if let Some(culprit) =
            culprit.or_else(|| value.items().find_map(|item| culprit_within(item, path, culprits)))
        {
            parts.first.get_or_insert(culprit);
            moved.key(&mut parts.moved, &*name);
            parts.moved.extend_from_slice(value.encoded());
        } else if value.is_map() && path.len() <= MAX_PATH_BYTES {
            let before = parts.moved.len();
            kept.key(&mut parts.kept, &*name);
            moved.key(&mut parts.moved, &*name);
            path.push('.');
            if !split_map(value, path, culprits, parts) {
                parts.moved.truncate(before);
                moved.len -= 1;
            }
        } else {
            kept.key(&mut parts.kept, &*name);
            parts.kept.extend_from_slice(value.encoded());
        }
        path.truncate(start);
    }
    let any_moved = moved.len > 0;
    kept.end_map(&mut parts.kept);
    moved.end_map(&mut parts.moved);
    any_moved
}

fn culprit_within<'c>(
    value: Value<'_>,
    path: &mut String,
    culprits: &'c [Culprit],
) -> Option<&'c Culprit> {
    let start = path.len();
    if start > MAX_PATH_BYTES {
        return None;
    }
    let in_member = value.members().find_map(|(key, value)| {
        let name = lossy(key.token().bytes().unwrap_or_default());
        path.extend([".", &name]);
        let own = culprits.iter().find(|culprit| culprit.is(path, &name, value));
        let found = own.or_else(|| culprit_within(value, path, culprits));
        path.truncate(start);
        found
    });
    in_member.or_else(|| value.items().find_map(|item| culprit_within(item, path, culprits)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wording_of_elasticsearch_8_is_understood() {
        let of = |reason: &str| diagnose(&format!("400 document_parsing_exception: {reason}"));
        let typed = of("[1:6] failed to parse field [n] of type [long] in document with id 'x'");
        assert!(matches!(typed, Diagnosis::Field(name, [Form::Object, Form::Word]) if name == "n"));
        let object = of("[1:896] object mapping for [a.b] tried to parse field [b] as object");
        assert!(matches!(object, Diagnosis::Field(name, [Form::Scalar]) if name == "a.b"));
        let limit = of("[1:9] failed to parse: Limit of total fields [1000] has been exceeded");
        assert!(matches!(limit, Diagnosis::FieldLimit(1000)));
    }
}
