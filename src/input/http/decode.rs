//! Turns a request into records, on a worker.
//!
//! A request that is refused stores nothing, so sending it again doubles nothing. It is refused if
//! it cannot be taken apart, or has only bad records. Bad records among good ones become dead letters.

use std::borrow::Cow;
use std::ops::ControlFlow::{self, Break, Continue};

use super::payload::{self, BodyFormat, Payload};
use super::reply::Refusal;
use super::{Quirks, head};
use crate::codec::forward::event_time;
use crate::codec::scalar::c;
use crate::codec::text::{Parsers, Scratch, mend_like_fluentd};
use crate::event::msgpack::{MAX_DEPTH, Token, Value, nests_within};
use crate::event::{FieldPath, Tag, Time, TimeParser, lossy};
use crate::input::Consumer;
use crate::input::records::{Records, one_field, write_amended};
use crate::input::request::Fault;

/// How many times `max_request_size` the added fields of one request may come to.
const MAX_SWELLING: usize = 16;
/// In 1973. A smaller number under `time` is a duration.
const FIRST_SECOND: i64 = 100_000_000;
const BAD_TIME: &str = "the record's time field does not hold a time";

pub struct Decoder {
    pub body: BodyFormat,
    pub parsers: Option<Parsers>,
    pub time: Option<TimeField>,
    pub tag_field: Option<FieldPath>,
    pub quirks: Option<Quirks>,
    pub max_request_bytes: usize,
    pub max_record_bytes: usize,
}

/// A number in it is seconds, unless the parser takes it.
pub struct TimeField {
    pub key: String,
    pub parser: Option<TimeParser>,
    pub keep: bool,
}

/// What a request has besides its body.
pub struct Envelope {
    pub tag: Tag,
    pub query: String,
    pub content_type: String,
    /// A map.
    pub added: Vec<u8>,
}

struct Good<'g> {
    fields: Value<'g>,
    time: Option<Time>,
    /// The key that held the time.
    dropped: Option<&'g [u8]>,
}

struct Bad<'b> {
    raw: &'b [u8],
    is_text: bool,
    reason: &'static str,
    detail: Cow<'static, str>,
}

impl<'b> Bad<'b> {
    fn text(raw: &'b [u8], reason: &'static str, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { raw, is_text: true, reason, detail: detail.into() }
    }
}

type Visit<'v> = &'v mut dyn FnMut(Result<Good<'_>, Bad<'_>>) -> ControlFlow<()>;

/// One pass over a payload whose JSON, unless it is for parsers or in lines, is MessagePack by now.
struct Walk<'w> {
    decoder: &'w Decoder,
    payload: &'w Payload<'w>,
    /// From the parameter, for all records.
    time: Option<Time>,
    now: Time,
}

impl Decoder {
    /// `admits` is given while the buffer is short of room.
    pub fn run(
        &self,
        envelope: &Envelope,
        body: &[u8],
        admits: Option<impl Fn(&str) -> bool>,
        feed: &mut impl Consumer,
    ) -> Result<(), Refusal> {
        let mut payload = Payload::find(envelope, body, self.body, self.quirks)?;
        feed.sender_waits();
        let mut records = Records::new(feed, payload.bytes.len());
        if let Err(cause) = self.prepare(&mut payload) {
            // Fluentd answers 200 and forgets the data.
            if self.quirks != Some(Quirks::Fluentd) || self.body != BodyFormat::Auto {
                return Err(Refusal::Undecodable(cause));
            }
            for part in payload.bytes.chunks(self.max_record_bytes.max(1 << 20)) {
                records.reject_text(&envelope.tag, part, "malformed", &cause);
            }
            return Ok(());
        }
        let now = records.feed.now();
        let time = payload.time.as_deref().map(|text| parameter_time(text).unwrap_or(now));
        let walk = Walk { decoder: self, payload: &payload, time, now };
        self.judge(&walk, envelope, admits)?;
        let added = Value::trusted(&envelope.added);
        let _ = walk.run(&mut |item| {
            match item {
                Ok(good) => self.store(&good, &envelope.tag, added, &mut records),
                Err(Bad { raw, is_text: true, reason, detail }) => {
                    records.reject_text(&envelope.tag, raw, reason, detail)
                }
                Err(bad) => records.feed.reject(&envelope.tag, bad.raw, bad.reason, bad.detail),
            }
            Continue(())
        });
        records.flush();
        Ok(())
    }

    /// Checks what must be whole.
    fn prepare(&self, payload: &mut Payload<'_>) -> Result<(), String> {
        let is_whole = match (payload.format, &self.parsers) {
            (BodyFormat::Json, None) => {
                let mut packed = Vec::with_capacity(payload.bytes.len());
                self.transcode(&payload.bytes, &mut packed)?;
                (payload.format, payload.bytes) = (BodyFormat::Msgpack, packed.into());
                true
            }
            (BodyFormat::Json, Some(_)) => {
                let is_json =
                    |text: &[u8]| payload::json_texts(&lossy(text), true).all(|it| it.is_some());
                is_json(&payload.bytes) || {
                    let mended = self.mended(&payload.bytes).filter(|text| is_json(text));
                    mended.map(|text| payload.bytes = text.into()).is_some()
                }
            }
            (BodyFormat::Msgpack, _) => {
                payload::values(&payload.bytes).all(|value| value.is_some())
            }
            _ => true,
        };
        let name = if payload.format == BodyFormat::Json { "JSON" } else { "MessagePack" };
        if is_whole { Ok(()) } else { Err(format!("the data is not {name}")) }
    }

    /// Scripts write raw tabs and line breaks into strings, and Fluentd takes them.
    fn mended(&self, json: &[u8]) -> Option<Vec<u8>> {
        (self.quirks == Some(Quirks::Fluentd)).then(|| mend_like_fluentd(&lossy(json)))?
    }

    /// In place of what `out` held.
    fn transcode(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let mut attempt = |json: &[u8]| {
            out.clear();
            payload::transcode(json, out)
        };
        attempt(json).or_else(|cause| attempt(&self.mended(json).ok_or(cause)?))
    }

    /// Looks as far as it must to tell whether the request is taken. That is rarely past a record.
    fn judge(
        &self,
        walk: &Walk<'_>,
        envelope: &Envelope,
        admits: Option<impl Fn(&str) -> bool>,
    ) -> Result<(), Refusal> {
        let admits = admits.filter(|_| self.tag_field.is_some());
        let most = self.max_request_bytes * MAX_SWELLING / envelope.added.len();
        let looks_at_all = admits.is_some() || walk.payload.bytes.len() > most;
        let (mut good, mut first_fault, mut refusal) = (0, None, None);
        let _ = walk.run(&mut |item| {
            match item {
                Err(bad) => _ = first_fault.get_or_insert(bad.detail),
                Ok(_) if good >= most => refusal = Some(Refusal::Swollen),
                Ok(record) => {
                    let tag = admits.as_ref().zip(self.own_tag(record.fields));
                    refusal =
                        tag.filter(|(admits, tag)| !admits(tag)).map(|_| Fault::BufferFull.into());
                    good += 1;
                }
            }
            if refusal.is_some() || good > 0 && !looks_at_all { Break(()) } else { Continue(()) }
        });
        let fault =
            first_fault.filter(|_| good == 0).map(|fault| Refusal::Undecodable(fault.into()));
        refusal.or(fault).map_or(Ok(()), Err)
    }

    fn own_tag<'f>(&self, fields: Value<'f>) -> Option<Cow<'f, str>> {
        let Token::Str(text) = self.tag_field.as_ref()?.find(fields)?.token() else { return None };
        let is_fluent_bit = self.quirks == Some(Quirks::FluentBit);
        Some(if is_fluent_bit { head::fluent_bit_tag(text).into() } else { lossy(text) })
    }

    fn store(
        &self,
        good: &Good<'_>,
        tag: &Tag,
        added: Value<'_>,
        records: &mut Records<'_, impl Consumer>,
    ) {
        let Good { fields, time, dropped } = *good;
        let is_known = |(key, _): (Value<'_>, _)| {
            key.token().bytes().is_some_and(|key| fields.get(key).is_some())
        };
        // Fluent Bit adds one field at most, and lets the record's own stand.
        let adds_nothing = added == Value::EMPTY_MAP
            || self.quirks == Some(Quirks::FluentBit) && added.members().any(is_known);
        let body = |out: &mut Vec<u8>| match (adds_nothing, dropped) {
            (true, None) => out.extend_from_slice(fields.encoded()),
            (true, _) => write_amended(fields, dropped, Value::EMPTY_MAP, out),
            (false, _) => write_amended(fields, dropped, added, out),
        };
        if let Err(error) = records.add(self.own_tag(fields).as_deref().unwrap_or(tag), time, body)
        {
            records.feed.reject(tag, fields.encoded(), "too_large", error);
        }
    }
}

impl Walk<'_> {
    fn run(&self, visit: Visit<'_>) -> ControlFlow<()> {
        let (bytes, mut packed, mut scratch) =
            (&*self.payload.bytes, Vec::new(), Scratch::default());
        match self.payload.format {
            BodyFormat::Auto | BodyFormat::Msgpack => self.values(bytes, visit),
            BodyFormat::Text => visit(self.text(bytes, &mut scratch, &mut packed)),
            BodyFormat::Json => payload::json_texts(&lossy(bytes), true)
                .flatten()
                .try_for_each(|text| visit(self.text(text.as_bytes(), &mut scratch, &mut packed))),
            BodyFormat::Ndjson => {
                bytes.split(|&byte| byte == b'\n').try_for_each(|line| {
                    match self.decoder.transcode(line, &mut packed) {
                        Ok(()) => self.values(&packed, visit),
                        Err(cause) => visit(Err(Bad::text(line, "malformed", cause))),
                    }
                })
            }
        }
    }

    fn values(&self, bytes: &[u8], visit: Visit<'_>) -> ControlFlow<()> {
        let mut records = payload::values(bytes).flatten().flat_map(payload::records);
        records.try_for_each(|value| visit(self.value(value)))
    }

    fn value<'v>(&'v self, fields: Value<'v>) -> Result<Good<'v>, Bad<'v>> {
        let raw = fields.encoded();
        let bad =
            |reason, detail: &'static str| Bad { is_text: false, ..Bad::text(raw, reason, detail) };
        if !fields.is_map() {
            return Err(bad("malformed", "the record is not a map"));
        }
        if raw.len() > self.decoder.max_record_bytes {
            return Err(bad("too_large", "the record is larger than max_record_size"));
        }
        if raw.len() > MAX_DEPTH && !nests_within(fields, MAX_DEPTH) {
            return Err(bad("too_deep", "the record nests too deeply"));
        }
        let field = self.decoder.time.as_ref().filter(|_| self.time.is_none());
        let Some((field, value)) =
            field.and_then(|field| Some((field, fields.get(field.key.as_bytes())?)))
        else {
            return Ok(Good { fields, time: self.time, dropped: None });
        };
        let dropped = (!field.keep).then_some(field.key.as_bytes());
        match (value.token(), self.time_in(field, value.token())) {
            (Token::Nil | Token::Bool(false), _) => Ok(Good { fields, time: None, dropped }),
            (_, Some(time)) => Ok(Good { fields, time: Some(time), dropped }),
            _ if self.decoder.quirks.is_none() => Ok(Good { fields, time: None, dropped: None }),
            _ => Err(bad("malformed", BAD_TIME)),
        }
    }

    fn time_in(&self, field: &TimeField, token: Token<'_>) -> Option<Time> {
        let parsed = field.parser.as_ref().and_then(|parser| {
            let mut text = String::new();
            token.write_text(&mut text).then(|| parser.parse(text.as_bytes(), self.now))?
        });
        let number = || match token {
            Token::Uint(seconds) => seconds.try_into().ok().map(Time::from_seconds),
            Token::Int(seconds) => Some(Time::from_seconds(seconds)),
            Token::F32(seconds) => Time::from_float(seconds.into()),
            // Ruby keeps the float's noise.
            Token::F64(seconds) if self.decoder.quirks == Some(Quirks::Fluentd) => seconds
                .is_finite()
                .then(|| Time::new(seconds.floor() as i64, (seconds.rem_euclid(1.0) * 1e9) as u32)),
            Token::F64(seconds) => Time::from_float(seconds),
            other => event_time(other),
        };
        let is_meant =
            |time: &Time| self.decoder.quirks.is_some() || time.seconds() >= FIRST_SECOND;
        let time = parsed.or_else(|| number().filter(is_meant));
        match self.decoder.quirks {
            // Its buffers hold 32 bits of seconds, so milliseconds wrap.
            Some(Quirks::Fluentd) => {
                time.map(|time| Time::new((time.seconds() as u32).into(), time.nanos()))
            }
            _ => time.filter(|time| time.timestamp().is_some()),
        }
    }

    fn text<'t>(
        &self,
        text: &'t [u8],
        scratch: &'t mut Scratch,
        packed: &'t mut Vec<u8>,
    ) -> Result<Good<'t>, Bad<'t>> {
        if text.len() > self.decoder.max_record_bytes {
            return Err(Bad::text(text, "too_large", "the record is larger than max_record_size"));
        }
        let Some(parsers) = &self.decoder.parsers else {
            let fields = one_field("message", text, packed);
            return Ok(Good { fields, time: self.time, dropped: None });
        };
        match parsers.parse(text, self.now, scratch) {
            Ok(Some(parsed)) if parsed.has_bad_time && self.decoder.quirks.is_some() => {
                Err(Bad::text(text, "malformed", BAD_TIME))
            }
            Ok(Some(parsed)) => {
                Ok(Good { fields: parsed.fields, time: self.time.or(parsed.time), dropped: None })
            }
            Ok(None) => {
                Err(Bad::text(text, "unmatched", "the data does not have the input's format"))
            }
            Err(cause) => Err(Bad::text(text, "unmatched", cause)),
        }
    }
}

/// Seconds, with the decimals as they are written. Zero stands for the receive time.
fn parameter_time(text: &[u8]) -> Option<Time> {
    let seconds = Some(c::float(text)).filter(|seconds| seconds.is_finite() && *seconds > 0.0)?;
    let shortest = seconds.to_string();
    let decimals = shortest.split_once('.').map_or("", |(_, decimals)| decimals);
    Some(Time::new(seconds as i64, format!("{decimals:0<9.9}").parse().ok()?))
}
