//! A time that the record carries in a field. It dates the index, and the document.

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::target::offset_at;
use crate::event::msgpack::{Token, Value};
use crate::event::{FieldPath, Record, Time, TimeParser, TimeRules, Zone};
use crate::output::document::Stamp;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The first that a record has counts.
    fields: Vec<FieldPath>,
    /// One [time format](parsing.md#time). Default: `auto`.
    format: Option<String>,
    /// For a text without an offset. Default: `UTC`.
    #[serde(default)]
    zone: Zone,
    /// When `time_key` gets this time. `copy` gives a missing `time_key` the field's value as it
    /// is.
    #[serde(default)]
    write: Write,
    /// Other text may follow the time.
    #[serde(default)]
    ignore_rest: bool,
    /// Whether this time also dates the index's name. Default: `true`.
    dates_index: Option<bool>,
}

/// What `time_key` gets in a record that has one of the fields.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Write {
    #[default]
    IfMissing,
    Always,
    Never,
    /// The field's value as it is, if the key is missing.
    Copy,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Settings")]
#[schemars(with = "Settings")]
pub struct TimeFrom {
    fields: Vec<FieldPath>,
    parser: TimeParser,
    zone: TimeZone,
    write: Write,
    pub dates_index: bool,
}

impl TryFrom<Settings> for TimeFrom {
    type Error = String;

    fn try_from(settings: Settings) -> Result<Self, String> {
        let Settings { fields, format, zone, write, ignore_rest, dates_index } = settings;
        if fields.is_empty() {
            return Err("`fields` needs at least one field".to_owned());
        }
        let rules =
            TimeRules { zone: zone.clone(), like_fluentd: ignore_rest, ..TimeRules::default() };
        let parser = TimeParser::new(format.as_deref().unwrap_or("auto"), rules)?;
        Ok(Self {
            fields,
            parser,
            zone: zone.rules(),
            write,
            dates_index: dates_index.unwrap_or(true),
        })
    }
}

impl TimeFrom {
    /// The first of the fields that the record has.
    #[inline]
    pub fn find<'a>(&self, record: Record<'a>) -> Option<Value<'a>> {
        self.fields.iter().find_map(|field| field.find(record.body()))
    }

    /// The time, and for a text its seconds east of UTC. A number counts seconds.
    pub fn read(&self, value: Value<'_>, now: Time) -> Option<(Time, Option<i32>)> {
        let time = match value.token() {
            Token::Str(text) | Token::Bin(text) => {
                let (time, offset) = self.parser.parse_with_offset(text, now)?;
                return Some((time, offset.or_else(|| Some(offset_at(&self.zone, time)))));
            }
            Token::Uint(seconds) => Time::from_seconds(seconds.try_into().ok()?),
            Token::F64(seconds) => Time::from_float(seconds)?,
            Token::F32(seconds) => Time::from_float(seconds.into())?,
            _ => return None,
        };
        time.timestamp().map(|_| (time, None))
    }

    /// Whether any document differs from one that was written without this.
    pub fn changes_documents(&self, time_key: &str) -> bool {
        self.write == Write::Always
            || self.fields.iter().any(|field| field.top_level_key() != Some(time_key.as_bytes()))
    }

    pub fn stamp<'a>(&self, record: Record<'a>) -> Stamp<'a> {
        let Some(value) = self.find(record) else { return Stamp::Usual };
        match self.write {
            Write::Never => Stamp::Omitted,
            Write::Copy => Stamp::Copied(value),
            Write::IfMissing | Write::Always => {
                let (time, offset) =
                    self.read(value, record.received()).unwrap_or((record.entry.time, None));
                Stamp::At { time, offset, overwrites: self.write == Write::Always }
            }
        }
    }
}
