//! Parsers that turn a line of text into a map of fields, and perhaps a time.
//!
//! A format writes the fields as MessagePack. Types, the time and decoders then each rewrite that
//! map, if they are set. What comes out is a checked map that nests no deeper than was asked.

mod csv;
mod decoders;
mod escapes;
mod format;
mod grok;
mod json;
mod pairs;
mod refine;
mod settings;
mod split;
mod stock;
pub mod syslog;
#[cfg(test)]
mod tests;
mod times;
mod types;

use std::mem::swap;

use self::decoders::Decoders;
use self::format::Format;
pub use self::grok::definitions as grok_definitions;
pub use self::json::mend_like_fluentd;
use self::refine::{Refiner, Stamp};
pub use self::settings::ParserSettings;
pub use self::stock::{names as stock_names, regex as stock_pattern};
use crate::event::msgpack::{Value, nests_within, write};
use crate::event::{Time, lossy};
use crate::settings::{Error, Result};

/// Tried in turn.
#[derive(Clone)]
pub struct Parsers {
    all: Vec<Parser>,
    levels: usize,
    takes_any_json: bool,
}

#[derive(Clone)]
struct Parser {
    format: Format,
    /// Fields that every matching line gets.
    added: Vec<(String, Option<String>)>,
    refiner: Option<Refiner>,
    decoders: Option<Decoders>,
    quirks: Quirks,
}

/// Whose oddities a parser shares, so that an imported file gives the documents that it always did.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    serde::Deserialize,
    serde::Serialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
enum Quirks {
    #[default]
    None,
    FluentBit,
    Fluentd,
}

/// Buffers that one line leaves to the next.
#[derive(Default)]
pub struct Scratch {
    fields: Vec<u8>,
    rewritten: Vec<u8>,
    text: Vec<u8>,
    decoding: decoders::Scratch,
}

pub struct Parsed<'s> {
    pub fields: Value<'s>,
    pub time: Option<Time>,
    /// The line had a time that did not fit its format.
    pub has_bad_time: bool,
}

impl Parsers {
    /// Fields that nest more than `levels` deep, their own map included, do not match.
    pub fn new(settings: Vec<ParserSettings>, levels: usize) -> Result<Self> {
        if settings.is_empty() {
            return Err(Error::new("at least one parser is needed"));
        }
        let all = settings.into_iter().map(ParserSettings::build).collect::<Result<_>>()?;
        Ok(Self { all, levels, takes_any_json: false })
    }

    /// For a caller that puts the result under a key. With Fluentd's quirks, it may then be any JSON
    /// value but null and false.
    #[must_use]
    pub fn taking_any_json(self) -> Self {
        Self { takes_any_json: true, ..self }
    }

    /// For a value that is not text, which only a `whole` parser takes.
    pub fn wrap<'s>(&self, value: Value<'_>, scratch: &'s mut Scratch) -> Option<Parsed<'s>> {
        let (parser, key) = self.all.iter().find_map(|parser| match &parser.format {
            Format::Whole(key) => Some((parser, key)),
            _ => None,
        })?;
        scratch.fields.clear();
        write::map(&mut scratch.fields, 1);
        write::str(&mut scratch.fields, key);
        scratch.fields.extend_from_slice(value.encoded());
        parser.add_fields(scratch);
        let fields = Value::trusted(&scratch.fields);
        nests_within(fields, self.levels).then_some(Parsed {
            fields,
            time: None,
            has_bad_time: false,
        })
    }

    /// A JSON object, as Fluent Bit reads it.
    pub fn json(levels: usize) -> Self {
        let (added, refiner, decoders) = Default::default();
        let quirks = Quirks::FluentBit;
        let parser = Parser { format: Format::Json, added, refiner, decoders, quirks };
        Self { all: vec![parser], levels, takes_any_json: false }
    }

    /// Any syslog message.
    pub fn syslog() -> Self {
        Self { all: vec![syslog::Syslog::default().into()], levels: 1, takes_any_json: false }
    }

    /// `now` supplies a missing year. The error is that of a regex that ran out of its budget.
    pub fn parse<'s>(
        &self,
        line: &[u8],
        now: Time,
        scratch: &'s mut Scratch,
    ) -> std::result::Result<Option<Parsed<'s>>, String> {
        let line = lossy(line);
        for parser in &self.all {
            if let Some(Stamp { time, is_bad }) =
                parser.parse(&line, now, self.takes_any_json, scratch)?
                && (!parser.may_nest()
                    || has_few_containers(&scratch.fields, self.levels)
                    || nests_within(Value::trusted(&scratch.fields), self.levels))
            {
                let fields = Value::trusted(&scratch.fields);
                return Ok(Some(Parsed { fields, time, has_bad_time: is_bad }));
            }
        }
        Ok(None)
    }
}

/// Each level takes a byte that starts a map or an array, and counting those is cheaper than a walk.
fn has_few_containers(packed: &[u8], most: usize) -> bool {
    let starts_one = |byte: &u8| u8::from((byte & 0xe0 == 0x80) | (byte & 0xfc == 0xdc));
    // A sum of bytes vectorises well, and cannot overflow within a chunk.
    let count = |chunk: &[u8]| usize::from(chunk.iter().map(starts_one).sum::<u8>());
    packed.chunks(128).map(count).sum::<usize>() <= most
}

impl From<syslog::Syslog> for Parser {
    fn from(syslog: syslog::Syslog) -> Self {
        Self {
            format: Format::Syslog(syslog),
            added: Vec::new(),
            refiner: None,
            decoders: None,
            quirks: Quirks::None,
        }
    }
}

impl Parser {
    fn may_nest(&self) -> bool {
        matches!(self.format, Format::Json) || self.decoders.is_some()
    }

    fn parse(
        &self,
        line: &str,
        now: Time,
        takes_any_json: bool,
        scratch: &mut Scratch,
    ) -> std::result::Result<Option<Stamp>, String> {
        scratch.fields.clear();
        if let Format::Syslog(syslog) = &self.format {
            let time = syslog.parse(line, now, &mut scratch.fields);
            time.inspect(|_| self.add_fields(scratch));
            return Ok(time.map(|time| Stamp { time, ..Stamp::default() }));
        }
        if !self.format.parse(line, self.quirks, &mut scratch.text, &mut scratch.fields)? {
            let is_other_json = takes_any_json
                && matches!((&self.format, self.quirks), (Format::Json, Quirks::Fluentd))
                && json::other_value(line, &mut scratch.fields);
            return Ok(is_other_json.then(Stamp::default));
        }
        self.add_fields(scratch);
        let decodes_last = self.quirks == Quirks::FluentBit && !matches!(self.format, Format::Json);
        if !decodes_last {
            self.decode(scratch);
        }
        let mut stamp = Some(Stamp::default());
        if let Some(refiner) = &self.refiner {
            scratch.rewritten.clear();
            stamp = refiner.write(Value::trusted(&scratch.fields), now, &mut scratch.rewritten)?;
            swap(&mut scratch.fields, &mut scratch.rewritten);
        }
        if decodes_last && stamp.is_some() {
            self.decode(scratch);
        }
        Ok(stamp)
    }

    #[inline]
    fn add_fields(&self, Scratch { fields, rewritten, .. }: &mut Scratch) {
        if self.added.is_empty() {
            return;
        }
        rewritten.clear();
        let mut map = write::Open::begin(rewritten);
        for (key, value) in Value::trusted(fields).members() {
            map.len += 1;
            rewritten.extend_from_slice(key.encoded());
            rewritten.extend_from_slice(value.encoded());
        }
        for (key, value) in &self.added {
            map.len += 1;
            split::write_column(key, value.as_deref().map(str::as_bytes), rewritten);
        }
        map.end_map(rewritten);
        swap(fields, rewritten);
    }

    fn decode(&self, Scratch { fields, rewritten, decoding, .. }: &mut Scratch) {
        if let Some(decoders) = &self.decoders {
            rewritten.clear();
            decoders.write(Value::trusted(fields), self.quirks, decoding, rewritten);
            swap(fields, rewritten);
        }
    }
}
