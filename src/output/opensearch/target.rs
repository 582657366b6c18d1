//! Where a record goes: its index, and whatever else the settings build from it, such as a host or
//! the name of a template. Together they are its partition key.

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;
use smallvec::SmallVec;

use super::Settings;
pub use super::names::Kind;
use super::names::{SEPARATOR, is_forbidden, legal_name};
use super::time_from::TimeFrom;
use crate::event::msgpack::{Token, Value};
use crate::event::{Batch, Features, FieldPath, Record, Template, Time, Zone};
use crate::metrics::Counter;
use crate::output::{OutputContext, Partitions};
use crate::settings::{Error, Result, Spanned};

const YEAR_2000: i64 = 946_684_800;
const MONTH: i64 = 30 * 24 * 3600;
/// The time that dates an index name.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum IndexTime {
    /// The record's, unless it comes from a wrong clock.
    #[default]
    Plausible,
    Record,
    Received,
}

/// A setting that may depend on the record.
pub enum Slot {
    Fixed(String),
    Part(usize),
}

/// A partition key.
#[derive(Clone, Copy)]
pub struct Target<'k>(pub &'k str);

impl<'k> Target<'k> {
    pub fn index(self) -> &'k str {
        self.part(0)
    }

    pub fn get(self, slot: &'k Slot) -> &'k str {
        match slot {
            Slot::Fixed(text) => text,
            Slot::Part(position) => self.part(*position),
        }
    }

    fn part(self, position: usize) -> &'k str {
        self.0.split(SEPARATOR).nth(position).unwrap_or_default()
    }
}

struct Part {
    template: Template,
    kind: Kind,
    /// Names that start with a dot belong to the cluster, unless the configuration spells one out.
    may_be_hidden: bool,
}

pub struct Targets {
    /// The index comes first.
    parts: Vec<Part>,
    pub index_field: Option<FieldPath>,
    pub time_from: Option<TimeFrom>,
    time: IndexTime,
    /// For names.
    features: Features,
    /// With `as_written`, the zone of the times that no field gives an offset.
    as_written: Option<TimeZone>,
    implausible_times: Counter,
}

impl Targets {
    pub fn new(settings: &Settings, context: &OutputContext<'_>) -> Result<Self> {
        let pattern = match (&settings.index, &settings.data_stream) {
            (Some(name), None) | (None, Some(name)) => name,
            (None, None) => {
                return Err(Error::new(
                    "opensearch needs `index`, such as \"logs-%Y.%m.%d\", or `data_stream`",
                ));
            }
            (Some(_), Some(second)) => {
                return Err(second.span.error("give either `index` or `data_stream`"));
            }
        };
        let (zone, as_written) = match &settings.time_zone {
            None => (Zone::default(), None),
            Some(zone) if zone.value == "as_written" => {
                let usual = settings.time_key_zone.as_ref().map(|zone| zone.value.clone());
                (Zone::default(), Some(usual.unwrap_or_default().rules()))
            }
            Some(zone) => {
                (Zone::try_from(zone.value.clone()).map_err(|cause| zone.span.error(cause))?, None)
            }
        };
        let help =
            "Records with a time before 2000 or over 30 days ahead, indexed by their receive time.";
        let mut targets = Self {
            parts: Vec::new(),
            index_field: settings.index_field.clone(),
            time_from: settings.time_from.clone(),
            time: settings.index_time,
            features: Features {
                time_zone: Some(zone.rules()),
                time_slice: settings.time_slice.map(|slice| slice.0),
                missing: "unknown",
                ..Features::default()
            },
            as_written,
            implausible_times: context.metrics.counter(
                "logweir_opensearch_implausible_times_total",
                help,
                &[("output", context.name)],
            ),
        };
        let index = targets.parse(pattern, Kind::Name)?;
        if let Some(zone) = settings.time_zone.as_ref().filter(|_| !index.template.uses_time()) {
            return Err(zone
                .span
                .error("`time_zone` has no effect, because the name has no date in it"));
        }
        targets.parts.push(index);
        Ok(targets)
    }

    /// Makes a setting a part of the key, unless it is the same for every record.
    pub fn slot(&mut self, text: &Spanned<String>, kind: Kind) -> Result<Slot> {
        let part = self.parse(text, kind)?;
        if part.template.is_fixed() {
            let text: String = part.template.literal_text().collect();
            return Ok(Slot::Fixed(if kind == Kind::Name {
                legal_name(&text, true)
            } else {
                text
            }));
        }
        self.parts.push(part);
        Ok(Slot::Part(self.parts.len() - 1))
    }

    fn parse(&self, text: &Spanned<String>, kind: Kind) -> Result<Part> {
        let features = match kind {
            Kind::Name | Kind::Fragment => self.features.clone(),
            Kind::Host | Kind::Text => Features::default(),
        };
        let template =
            Template::parse(&text.value, &features).map_err(|cause| text.span.error(cause))?;
        if kind == Kind::Name
            && (text.value.is_empty()
                || text.value.starts_with(['_', '-', '+'])
                || template.literal_text().any(|text| text.contains(is_forbidden)))
        {
            return Err(text.span.error("an index name cannot be empty, start with _, - or +, or hold a space or any of \\/*?\"<>|,#:"));
        }
        if text.value.contains(SEPARATOR) {
            return Err(text.span.error("the text holds a NUL"));
        }
        Ok(Part { template, kind, may_be_hidden: text.value.starts_with('.') })
    }

    /// Whether all records have the same key.
    pub fn is_single(&self) -> bool {
        self.index_field.is_none() && self.parts.iter().all(|part| part.template.is_fixed())
    }

    pub fn assign(&self, batch: &Batch, keys: &mut Partitions) {
        let templates = || self.parts.iter().map(|part| &part.template);
        let uses_fields = self.index_field.is_some() || templates().any(Template::uses_fields);
        let uses_time = templates().any(Template::uses_time);
        let mut renderers: SmallVec<[_; 1]> = templates().map(Template::renderer).collect();
        let mut index_field = self.index_field.as_ref().map(FieldPath::reader);
        let (mut text, mut previous_text, mut key) = (String::new(), String::new(), String::new());
        let mut previous_second = None;
        for record in batch.records() {
            let time = if uses_time { self.index_time(record) } else { Time::EPOCH };
            if uses_fields || previous_second != Some(time.seconds()) {
                previous_second = Some(time.seconds());
                text.clear();
                let own = index_field.as_mut().and_then(|field| field.find(record.body()));
                if let Some(own) = own.filter(|&own| names_an_index(own)) {
                    own.token().write_text(&mut text);
                    Kind::Name.clean(&mut text, 0);
                }
                let is_named = !text.is_empty();
                for (position, renderer) in renderers.iter_mut().enumerate().skip(is_named.into()) {
                    text.extend((position > 0).then_some(SEPARATOR));
                    let kind = self.parts[position].kind;
                    let clean = |text: &mut String, start| kind.clean(text, start);
                    renderer.render_cleaned(record, time, None, &mut text, clean);
                }
                if text != previous_text || key.is_empty() {
                    key = self.key(&text, is_named);
                    std::mem::swap(&mut text, &mut previous_text);
                }
            }
            keys.push(&key, 1);
        }
    }

    /// With `is_named`, all of the index name is the sender's.
    fn key(&self, rendered: &str, is_named: bool) -> String {
        let mut key = String::new();
        for (position, (text, part)) in rendered.split(SEPARATOR).zip(&self.parts).enumerate() {
            key.extend((position > 0).then_some(SEPARATOR));
            match part.kind {
                Kind::Name => key += &legal_name(text, part.may_be_hidden && !is_named),
                _ => key += text,
            }
        }
        key
    }

    #[inline]
    fn index_time(&self, record: Record<'_>) -> Time {
        let (time, offset) = self.chosen_time(record);
        let Some(usual) = &self.as_written else { return time };
        let offset = offset.unwrap_or_else(|| offset_at(usual, time));
        Time::from_seconds(time.seconds().saturating_add(offset.into()))
    }

    /// A wrong clock must not create indices decades away.
    #[inline]
    fn chosen_time(&self, record: Record<'_>) -> (Time, Option<i32>) {
        let received = record.received();
        if self.time == IndexTime::Received {
            return (received, None);
        }
        let written = self.time_from.as_ref().filter(|from| from.dates_index);
        let written = written.and_then(|from| from.read(from.find(record)?, received));
        let (time, offset) = written.unwrap_or((record.entry.time, None));
        let plausible: RangeInclusive<i64> = YEAR_2000..=received.seconds() + MONTH;
        if self.time == IndexTime::Record || plausible.contains(&time.seconds()) {
            return (time, offset);
        }
        self.implausible_times.inc();
        (received, None)
    }
}

/// Whether a value of `index_field` is used up, and so left out of the document.
pub fn names_an_index(value: Value<'_>) -> bool {
    matches!(value.token(), Token::Str(_) | Token::Bin(_) | Token::Uint(_))
}

/// Seconds east of UTC.
pub fn offset_at(zone: &TimeZone, time: Time) -> i32 {
    zone.to_offset(time.timestamp().unwrap_or_default()).seconds()
}
