//! Masks or hashes values: by their path, by their key, or the parts of a text that match a pattern.
//!
//! Outputs write a record's metadata and group too, so all rules reach those as well. No
//! map or list changes its size, so a record is its old bytes with some values spliced in.

use std::ops::Range;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::digest::{CanonicalJson, Digest};
use super::{Emitter, Failure, Stage, StageContext, StageFactory};
use crate::event::msgpack::{Reader, Token, Value, write};
use crate::event::{Batch, Entry, FieldPath, PathPart, Record, Regex, Slice, lossy};
use crate::settings::{Error, Result, Secret, Spanned};

/// A hash is longer than the digit that it may stand for, so a record could grow many times over.
const MAX_COVER_BYTES: usize = 16 << 20;

/// [Masks or hashes](privacy.md#redact) values.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Fields whose whole value is replaced, in the record and in OTLP's attributes.
    #[serde(default)]
    fields: Vec<FieldPath>,
    /// Keys, at any depth, whose whole value is replaced.
    #[serde(default)]
    keys: Vec<Regex>,
    /// Each match in any text or whole number is replaced; if groups named `secret` took part, only
    /// those. Of a group that repeats, only its last turn counts. Fractions and keys are not searched.
    #[serde(default)]
    patterns: Vec<Regex>,
    /// What takes the place. Default: `[REDACTED]`.
    mask: Option<Spanned<String>>,
    /// The HMAC-SHA-256 of the value takes its place, so equal values can still be found together.
    hash_key: Option<Secret>,
}

struct Rules {
    fields: Vec<FieldPath>,
    keys: Vec<Regex>,
    patterns: Vec<Regex>,
    cover: Cover,
}

impl Rules {
    fn searches(&self) -> bool {
        !self.keys.is_empty() || !self.patterns.is_empty()
    }
}

enum Cover {
    Mask(String),
    Hash(Box<Digest>),
}

#[derive(Clone)]
pub struct Redact(Arc<Rules>);

pub fn build(settings: Settings, _: &StageContext<'_>) -> Result<Redact> {
    let Settings { fields, keys, patterns, mask, hash_key } = settings;
    if fields.is_empty() && keys.is_empty() && patterns.is_empty() {
        return Err(Error::new("redact needs `fields`, `keys` or `patterns`"));
    }
    let cover = match (mask, hash_key) {
        (Some(mask), Some(_)) => return Err(mask.span.error("give either `mask` or `hash_key`")),
        (None, Some(key)) => Cover::Hash(Box::new(Digest::new(Some(&key)))),
        (mask, None) => Cover::Mask(mask.map_or("[REDACTED]".to_owned(), |mask| mask.value)),
    };
    Ok(Redact(Arc::new(Rules { fields, keys, patterns, cover })))
}

impl StageFactory for Redact {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for Redact {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let mut redactor = Redactor {
            rules: &self.0,
            edits: Vec::new(),
            values: Vec::new(),
            text: Vec::new(),
            matches: Vec::new(),
            json: CanonicalJson::default(),
            clean_members: Vec::new(),
            group: None,
        };
        for record in batch.records() {
            match redactor.record(record, out) {
                Ok(entry) => out.pass(entry),
                Err(failure) => out.fail(record, failure),
            }
        }
    }
}

type Searched<T = ()> = std::result::Result<T, Failure>;

/// The work on one batch.
struct Redactor<'r, 'a> {
    rules: &'r Rules,
    /// Each value to replace, and where in `values` its replacement is.
    edits: Vec<(Value<'a>, Range<usize>)>,
    values: Vec<u8>,
    text: Vec<u8>,
    matches: Vec<Range<usize>>,
    json: CanonicalJson,
    /// By position, the last top-level member that had nothing to redact. Neighbours repeat them.
    clean_members: Vec<&'a [u8]>,
    /// The last group, and what became of it.
    group: Option<(Slice, Slice)>,
}

impl<'a> Redactor<'_, 'a> {
    fn record(&mut self, record: Record<'a>, out: &mut Emitter<'_>) -> Searched<Entry> {
        let (mut entry, rules) = (*record.entry, self.rules);
        self.edits.clear();
        self.values.clear();
        for field in &rules.fields {
            self.cover_field(field.parts(), record.body());
        }
        if rules.searches() {
            self.search_body(record.body())?;
        }
        entry.body = self.splice(record.body(), out).unwrap_or(entry.body);
        if let Some(metadata) = record.metadata() {
            self.search_surroundings(metadata)?;
            entry.metadata = self.splice(metadata, out).unwrap_or(entry.metadata);
        }
        if let Some(group) = record.group() {
            if self.group.is_none_or(|(known, _)| known != entry.group) {
                self.search_surroundings(group)?;
                self.group = Some((entry.group, self.splice(group, out).unwrap_or(entry.group)));
            }
            entry.group = self.group.map_or(entry.group, |(_, redacted)| redacted);
        }
        Ok(entry)
    }

    /// Follows every one of a repeated key, and the names that a clash has given to it.
    fn cover_field(&mut self, parts: &[PathPart], value: Value<'a>) {
        match parts.split_first() {
            None => self.cover_whole(value),
            Some((PathPart::Key(wanted), rest)) => {
                // The first clash gives `key_`, and only later ones give `key_2`.
                let mut has_clashed = false;
                for (key, inner) in value.members() {
                    let ending = key.token().bytes().and_then(|key| key.strip_prefix(&**wanted));
                    has_clashed |= ending == Some(b"_");
                    let is_field = match ending {
                        Some([]) => true,
                        Some([b'_', n @ ..]) => has_clashed && n.iter().all(u8::is_ascii_digit),
                        _ => false,
                    };
                    if is_field {
                        self.cover_field(rest, inner);
                    }
                }
            }
            Some((item, rest)) => {
                let at = item.position(value.items().len());
                if let Some(inner) = at.and_then(|at| value.items().nth(at)) {
                    self.cover_field(rest, inner);
                }
            }
        }
    }

    fn search_body(&mut self, body: Value<'a>) -> Searched {
        let mut reader = body.reader();
        let Token::Map(count) = reader.token() else { return Ok(()) };
        self.clean_members.resize(count.max(self.clean_members.len()), &[]);
        for position in 0..count {
            let (start, edits, clean) = (reader, self.edits.len(), self.clean_members[position]);
            if clean.is_empty() || !reader.skip_if_equal(clean) {
                self.search_member(&mut reader)?;
                if self.edits.len() == edits {
                    self.clean_members[position] = reader.since(start);
                }
            }
        }
        Ok(())
    }

    /// OTLP's own keys are not the user's, and neither are its ids, times and counts.
    fn search_surroundings(&mut self, map: Value<'a>) -> Searched {
        let mut reader = map.reader();
        let Token::Map(count) = reader.token() else { return Ok(()) };
        for _ in 0..count {
            let mut ahead = reader;
            let (key, value) = (ahead.value(), ahead.value());
            if !value.is_map()
                || !matches!(key.token().bytes(), Some(b"otlp" | b"resource" | b"scope"))
            {
                self.search_member(&mut reader)?;
                continue;
            }
            for (key, value) in value.members() {
                if key.is_key(b"attributes") {
                    let fields = &self.rules.fields;
                    fields.iter().for_each(|field| self.cover_field(field.parts(), value));
                }
                let is_id = matches!(key.token().bytes(), Some(b"trace_id" | b"span_id"));
                if !is_id && !matches!(value.token(), Token::Uint(_) | Token::Int(_)) {
                    self.search(&mut value.reader())?;
                }
            }
            reader = ahead;
        }
        Ok(())
    }

    fn search_member(&mut self, reader: &mut Reader<'a>) -> Searched {
        let key = lossy(reader.value().token().bytes().unwrap_or_default());
        for regex in &self.rules.keys {
            if regex.is_match(&key).map_err(Failure::regex)? {
                self.cover_whole(reader.value());
                return Ok(());
            }
        }
        self.search(reader)
    }

    fn search(&mut self, reader: &mut Reader<'a>) -> Searched {
        let start = *reader;
        let mut digits = itoa::Buffer::new();
        let text = match reader.token() {
            Token::Map(count) => return (0..count).try_for_each(|_| self.search_member(reader)),
            Token::Array(count) => return (0..count).try_for_each(|_| self.search(reader)),
            _ if self.rules.patterns.is_empty() => return Ok(()),
            Token::Str(bytes) | Token::Bin(bytes) => lossy(bytes),
            // A parser makes a number of a card's or a phone's.
            Token::Uint(number) => digits.format(number).into(),
            Token::Int(number) => digits.format(number).into(),
            // Lua and JavaScript have no other kind of number.
            Token::F64(number) if number.fract() == 0.0 && number.abs() < 1e20 => {
                digits.format(number as i128).into()
            }
            _ => return Ok(()),
        };
        self.search_text(Value::trusted(reader.since(start)), &text)
    }

    fn search_text(&mut self, value: Value<'a>, text: &str) -> Searched {
        self.matches.clear();
        for regex in &self.rules.patterns {
            regex.for_each_match(text, |range| self.matches.push(range)).map_err(Failure::regex)?;
        }
        self.matches.retain(|range| !range.is_empty());
        if self.matches.is_empty() {
            return Ok(());
        }
        self.matches.sort_unstable_by_key(|range| range.start);
        self.matches.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
            overlaps
        });
        if self.values.len() + self.matches.len() * self.rules.cover.size() > MAX_COVER_BYTES {
            return Err(Failure::new("too_large", "the record has too many matches to cover"));
        }
        let (bytes, mut copied) = (text.as_bytes(), 0);
        self.text.clear();
        for range in &self.matches {
            self.text.extend_from_slice(&bytes[copied..range.start]);
            self.rules.cover.write(&bytes[range.clone()], &mut self.text);
            copied = range.end;
        }
        self.text.extend_from_slice(&bytes[copied..]);
        self.replace_with_text(value);
        Ok(())
    }

    /// A text has the same hash whether it is a whole value or a match in one.
    fn cover_whole(&mut self, value: Value<'a>) {
        let mut json = Vec::new();
        let secret = value.token().bytes().unwrap_or_else(|| {
            self.json.write(value, &mut json);
            &json
        });
        self.text.clear();
        self.rules.cover.write(secret, &mut self.text);
        self.replace_with_text(value);
    }

    fn replace_with_text(&mut self, value: Value<'a>) {
        let start = self.values.len();
        write::str(&mut self.values, &self.text);
        self.edits.push((value, start..self.values.len()));
    }

    /// Applies the edits, which all lie in `whole`. `None` if there are none.
    fn splice(&mut self, whole: Value<'a>, out: &mut Emitter<'_>) -> Option<Slice> {
        if self.edits.is_empty() {
            return None;
        }
        let bytes = whole.encoded();
        let offset = |value: Value<'_>| value.encoded().as_ptr().addr() - bytes.as_ptr().addr();
        // It is stable, so a whole value comes before a match in it, and wins.
        self.edits.sort_by_key(|(value, _)| offset(*value));
        let slice = out.write(|spliced| {
            let mut copied = 0;
            for (value, replacement) in self.edits.drain(..) {
                if offset(value) >= copied {
                    spliced.extend_from_slice(&bytes[copied..offset(value)]);
                    spliced.extend_from_slice(&self.values[replacement]);
                    copied = offset(value) + value.encoded().len();
                }
            }
            spliced.extend_from_slice(&bytes[copied..]);
        });
        self.values.clear();
        Some(slice)
    }
}

impl Cover {
    fn size(&self) -> usize {
        match self {
            Self::Mask(mask) => mask.len(),
            Self::Hash(_) => 64,
        }
    }

    fn write(&self, secret: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Mask(mask) => out.extend_from_slice(mask.as_bytes()),
            Self::Hash(digest) => out.extend_from_slice(&digest.hex(secret)),
        }
    }
}
