//! One entry, in any of the forms that senders use.

use crate::event::msgpack::{MAX_DEPTH, Token, Value, nests_within};
use crate::event::{MAX_GROUP_BYTES, Time};

pub enum Content<'a> {
    /// A time of nil leaves it to the receiver.
    Record { time: Option<Time>, metadata: Option<Value<'a>>, body: Value<'a> },
    /// Fluent Bit's marker: the records after it belong to this OTLP group, or to none.
    Group(Option<Value<'a>>),
}

/// Why an entry is not a record. The frame around it stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum EntryFault {
    #[error("the entry is not an array of a time and a record")]
    Shape,
    #[error("the time is not an integer, a float or an EventTime")]
    Time,
    #[error("the record or its metadata is not a map")]
    NotAMap,
    #[error("the record nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the record is larger than max_record_size")]
    TooLarge,
    #[error("the record is larger than max_record_size; these are the next of its bytes")]
    PartOfTooLarge,
    #[error("the OTLP group is larger than {MAX_GROUP_BYTES} bytes; its records go on without it")]
    GroupTooLarge,
}

impl EntryFault {
    /// A word for the metric.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Shape | Self::Time | Self::NotAMap => "malformed",
            Self::TooDeep => "too_deep",
            Self::TooLarge | Self::PartOfTooLarge | Self::GroupTooLarge => "too_large",
        }
    }
}

/// Reads `[time, record]` or `[[time, metadata], record]`.
#[inline]
pub fn read_entry(entry: Value<'_>, may_be_too_deep: bool) -> Result<Content<'_>, EntryFault> {
    let mut reader = entry.reader();
    if reader.token() != Token::Array(2) {
        return Err(EntryFault::Shape);
    }
    let (time, metadata) = match reader.token() {
        Token::Array(2) => (reader.value().token(), Some(reader.value())),
        time => (time, None),
    };
    read_message(time, metadata, Value::trusted(reader.rest()), may_be_too_deep)
}

/// Reads an entry whose parts came apart, as they do in Message mode.
#[inline]
pub fn read_message<'a>(
    time: Token<'_>,
    metadata: Option<Value<'a>>,
    body: Value<'a>,
    may_be_too_deep: bool,
) -> Result<Content<'a>, EntryFault> {
    let time = match time {
        Token::Nil => None,
        Token::Uint(seconds) => Some(Time::new(seconds.try_into().unwrap_or(i64::MAX), 0)),
        Token::Int(seconds) => Some(Time::new(seconds, 0)),
        Token::F32(seconds) => Some(Time::from_float(seconds.into()).ok_or(EntryFault::Time)?),
        Token::F64(seconds) => Some(Time::from_float(seconds).ok_or(EntryFault::Time)?),
        other => Some(event_time(other).ok_or(EntryFault::Time)?),
    };
    let filled = |map: &Value<'_>| !matches!(map.token(), Token::Nil | Token::Map(0));
    let (may_be_marker, metadata) = (metadata.is_some(), metadata.filter(filled));
    if !body.is_map() || metadata.is_some_and(|metadata| !metadata.is_map()) {
        return Err(EntryFault::NotAMap);
    }
    if may_be_too_deep
        && !metadata.into_iter().chain([body]).all(|map| nests_within(map, MAX_DEPTH))
    {
        return Err(EntryFault::TooDeep);
    }
    // A plain entry with such a time is a record: `mktime` gives -1 for an error. Markers always
    // have the form with metadata.
    Ok(match time.filter(|_| may_be_marker).map(|time| (time.seconds(), time.nanos())) {
        Some((-1 | 0xffff_ffff, 0)) if body.encoded().len() > MAX_GROUP_BYTES => {
            return Err(EntryFault::GroupTooLarge);
        }
        Some((-1 | 0xffff_ffff, 0)) => Content::Group(Some(body).filter(filled)),
        Some((-2 | 0xffff_fffe, 0)) => Content::Group(None),
        _ => Content::Record { time, metadata, body },
    })
}

#[inline]
pub fn event_time(token: Token<'_>) -> Option<Time> {
    let Token::Ext(0, bytes) = token else { return None };
    let both = u64::from_be_bytes(bytes.try_into().ok()?);
    Some(Time::new((both >> 32).cast_signed(), both as u32))
}

/// Writes an EventTime, which holds times from 1970 to 2106.
pub fn write_event_time(out: &mut Vec<u8>, time: Time) {
    out.extend_from_slice(&[0xd7, 0]);
    out.extend_from_slice(&(time.seconds() as u32).to_be_bytes());
    out.extend_from_slice(&time.nanos().to_be_bytes());
}

/// Writes an EventTime, or whole seconds for a time that none holds.
pub fn write_time(out: &mut Vec<u8>, time: Time) {
    match u32::try_from(time.seconds()) {
        Ok(_) => write_event_time(out, time),
        Err(_) => crate::event::msgpack::write::int(out, time.seconds()),
    }
}
