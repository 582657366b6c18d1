//! Gives parsed fields their types, and takes the time out of them.

use super::Quirks;
use super::format::Format;
use super::types::Type;
use crate::event::msgpack::write::Open;
use crate::event::msgpack::{Token, Value};
use crate::event::{Time, TimeParser};

#[derive(Clone)]
pub struct Refiner {
    types: Vec<(String, Type)>,
    time: Option<TimeField>,
    quirks: Quirks,
    bad_time: BadTime,
}

#[derive(Clone)]
pub struct TimeField {
    pub name: String,
    /// Tried in turn.
    pub parsers: Vec<TimeParser>,
    pub keep: bool,
    /// A text that does not fit is treated like one that does, and only gives no time.
    pub is_lenient: bool,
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
        format: &Format,
        quirks: Quirks,
    ) -> Option<Self> {
        let bad_time = match (quirks, format) {
            (Quirks::FluentBit, Format::Regex(..)) => BadTime::Field,
            (Quirks::FluentBit, Format::Logfmt(_) | Format::Ltsv) => BadTime::Match,
            _ => BadTime::Nothing,
        };
        (time.is_some() || !types.is_empty()).then_some(Self { types, time, quirks, bad_time })
    }

    /// `None` means that the line does not match after all.
    pub fn write(&self, fields: Value<'_>, now: Time, out: &mut Vec<u8>) -> Option<Stamp> {
        let is_fluent_bit = self.quirks == Quirks::FluentBit;
        let (mut map, mut stamp) = (Open::begin(out), Stamp::default());
        let mut wanted = self.time.as_ref();
        for (key, value) in fields.members() {
            if let Some(time) = wanted.filter(|time| key.is_key(time.name.as_bytes())) {
                // Of a key that JSON repeats, Fluent Bit looks at the first.
                wanted = wanted.filter(|_| !is_fluent_bit || self.bad_time != BadTime::Nothing);
                if !self.read_time(time, value.token(), now, &mut stamp)? {
                    continue;
                }
            }
            map.len += 1;
            out.extend_from_slice(key.encoded());
            let kind = self.types.iter().find(|(name, _)| key.is_key(name.as_bytes()));
            kind.and_then(|(_, kind)| kind.write(value.token().bytes()?, self.quirks, out))
                .unwrap_or_else(|| out.extend_from_slice(value.encoded()));
        }
        let is_void = map.len == 0 && self.bad_time == BadTime::Match;
        map.end_map(out);
        stamp.time = stamp.time.filter(|&time| !is_fluent_bit || time != Time::EPOCH);
        (!is_void).then_some(stamp)
    }

    /// Tells whether the field stays.
    fn read_time(
        &self,
        field: &TimeField,
        value: Token<'_>,
        now: Time,
        stamp: &mut Stamp,
    ) -> Option<bool> {
        let (mut integer, mut float) = (itoa::Buffer::new(), zmij::Buffer::new());
        let text = match value {
            Token::Str([]) if self.bad_time == BadTime::Match => return Some(true),
            Token::Str(text) => text,
            _ if self.quirks == Quirks::FluentBit => return Some(true),
            Token::Uint(number) => integer.format(number).as_bytes(),
            Token::F64(number) => float.format(number).as_bytes(),
            _ => b"",
        };
        let time = field.parsers.iter().find_map(|parser| parser.parse(text, now));
        stamp.time = time.or(stamp.time);
        stamp.is_bad |= time.is_none();
        match self.bad_time {
            _ if time.is_some() || field.is_lenient => Some(field.keep),
            BadTime::Nothing => Some(true),
            BadTime::Field => Some(false),
            BadTime::Match => None,
        }
    }
}
