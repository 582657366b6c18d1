//! A time that the record carries in a field. It dates the index, and the document.

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::target::offset_at;
use crate::event::msgpack::{Token, Value};
use crate::event::{FieldPath, Record, Time, TimeParser, TimeRules, Zone};
use crate::output::document::Stamp;

/// Tried in turn where no format is given, each with and without a fraction and an offset.
const USUAL_FORMATS: &[&str] = &[
    "%Y/%m/%d %T",
    "%Y.%m.%d %T",
    "%a, %d %b %Y %T",
    "%d %b %Y %T",
    "%d-%b-%Y %T",
    "%Y%m%dT%H%M%S",
    "%b %e, %Y %I:%M:%S %p",
    "%a %b %e %T %Y",
    "%b %e %T",
    "%FT%R",
    "%F %R",
    "%F",
];
/// Go prints a zone's name after its offset.
const GO_FORMATS: &[&str] = &["%F %T.%N %z UTC", "%F %T %z UTC"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    fields: Vec<FieldPath>,
    format: Option<String>,
    #[serde(default)]
    zone: Zone,
    #[serde(default)]
    write: Write,
    dates_index: Option<bool>,
}

/// What `time_key` gets in a record that has one of the fields.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Write {
    #[default]
    IfMissing,
    Always,
    Never,
    /// The field's value as it is, if the key is missing.
    Copy,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "Settings")]
pub struct TimeFrom {
    fields: Vec<FieldPath>,
    parsers: Vec<TimeParser>,
    zone: TimeZone,
    write: Write,
    pub dates_index: bool,
}

impl TryFrom<Settings> for TimeFrom {
    type Error = String;

    fn try_from(settings: Settings) -> Result<Self, String> {
        let Settings { fields, format, zone, write, dates_index } = settings;
        if fields.is_empty() {
            return Err("`fields` needs at least one field".to_owned());
        }
        let usual = USUAL_FORMATS
            .iter()
            .flat_map(|start| ["", ".%N", " %z", ".%N %z"].map(|end| format!("{start}{end}")));
        let formats: Vec<_> = match format {
            Some(format) => vec![format],
            None => ["iso8601"].iter().chain(GO_FORMATS).map(|&f| f.into()).chain(usual).collect(),
        };
        let rules = TimeRules { zone: zone.clone(), ..TimeRules::default() };
        let parsers = formats.iter().map(|format| TimeParser::new(format, rules.clone()));
        let parsers = parsers.collect::<Result<_, _>>()?;
        Ok(Self {
            fields,
            parsers,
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
                let (time, offset) =
                    self.parsers.iter().find_map(|parser| parser.parse_with_offset(text, now))?;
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
