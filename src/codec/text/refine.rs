//! Gives parsed fields their types, and takes the time out of them.

use super::Quirks;
use super::format::Format;
use super::times::TimeReader;
use super::types::Type;
use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{Token, Value};
use crate::event::{Regex, Time, lossy};

#[derive(Clone)]
pub struct Refiner {
    types: Vec<(String, Type)>,
    time: Option<TimeField>,
    /// Text that it matches becomes null.
    nulls: Option<Regex>,
    quirks: Quirks,
    bad_time: BadTime,
}

#[derive(Clone)]
pub struct TimeField {
    pub name: String,
    /// Tried in turn.
    pub readers: Vec<TimeReader>,
    pub keep: bool,
    /// A text that does not fit is treated like one that does, and only gives no time.
    pub is_lenient: bool,
    /// A line whose time does not fit does not match.
    pub must_fit: bool,
}

/// What a time that does not fit its format costs. In Fluent Bit that depends on the line's format.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BadTime {
    Nothing,
    Field,
    Match,
}

#[derive(Default)]
pub struct Stamp {
    pub time: Option<Time>,
    pub is_bad: bool,
}

impl Refiner {
    /// `None` when there is nothing to do.
    pub fn new(
        types: Vec<(String, Type)>,
        time: Option<TimeField>,
        nulls: Option<Regex>,
        format: &Format,
        quirks: Quirks,
    ) -> Option<Self> {
        let bad_time = match (quirks, format) {
            (Quirks::FluentBit, Format::Regex(..)) => BadTime::Field,
            (Quirks::FluentBit, Format::Logfmt(_) | Format::Ltsv) => BadTime::Match,
            _ => BadTime::Nothing,
        };
        let has_work = time.is_some() || nulls.is_some() || !types.is_empty();
        has_work.then_some(Self { types, time, nulls, quirks, bad_time })
    }

    /// `None` means that the line does not match after all. The error is that of a regex.
    pub fn write(
        &self,
        fields: Value<'_>,
        now: Time,
        out: &mut Vec<u8>,
    ) -> Result<Option<Stamp>, String> {
        let is_fluent_bit = self.quirks == Quirks::FluentBit;
        let (mut map, mut stamp) = (Open::begin(out), Stamp::default());
        let mut wanted = self.time.as_ref();
        for (key, value) in fields.members() {
            if let Some(time) = wanted.filter(|time| key.is_key(time.name.as_bytes())) {
                // Of a key that JSON repeats, Fluent Bit looks at the first.
                wanted = wanted.filter(|_| !is_fluent_bit || self.bad_time != BadTime::Nothing);
                match self.read_time(time, value.token(), now, &mut stamp) {
                    Some(true) => {}
                    Some(false) => continue,
                    None => return Ok(None),
                }
            }
            map.len += 1;
            out.extend_from_slice(key.encoded());
            if let Some(nulls) = &self.nulls
                && let Some(text) = value.token().bytes()
                && nulls.is_match(&lossy(text))?
            {
                write::nil(out);
                continue;
            }
            let kind = self.types.iter().find(|(name, _)| key.is_key(name.as_bytes()));
            kind.and_then(|(_, kind)| kind.write(value, self.quirks, now, out))
                .unwrap_or_else(|| out.extend_from_slice(value.encoded()));
        }
        let is_void = map.len == 0 && self.bad_time == BadTime::Match;
        map.end_map(out);
        stamp.time = stamp.time.filter(|&time| !is_fluent_bit || time != Time::EPOCH);
        Ok((!is_void).then_some(stamp))
    }

    /// Tells whether the field stays.
    fn read_time(
        &self,
        field: &TimeField,
        value: Token<'_>,
        now: Time,
        stamp: &mut Stamp,
    ) -> Option<bool> {
        match value {
            Token::Str([]) if self.bad_time == BadTime::Match => return Some(true),
            Token::Str(_) => {}
            _ if self.quirks == Quirks::FluentBit => return Some(true),
            _ => {}
        }
        let time = field.readers.iter().find_map(|reader| reader.read(value, now));
        stamp.time = time.or(stamp.time);
        stamp.is_bad |= time.is_none();
        match self.bad_time {
            _ if time.is_some() || field.is_lenient => Some(field.keep),
            _ if field.must_fit => None,
            BadTime::Nothing => Some(true),
            BadTime::Field => Some(false),
            BadTime::Match => None,
        }
    }
}
