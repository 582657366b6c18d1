//! Finds the part of a request that holds its records, and takes that apart.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Quirks;
use super::decode::Envelope;
use super::reply::Refusal;
use crate::codec::{form, json};
use crate::event::lossy;
use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{Scan, Token, Value};

/// The parameters that may hold records. Of several, the first counts.
const PARAMETERS: [(&str, BodyFormat); 3] =
    [("msgpack", BodyFormat::Msgpack), ("json", BodyFormat::Json), ("ndjson", BodyFormat::Ndjson)];

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BodyFormat {
    /// By the Content-Type.
    Auto,
    Json,
    Ndjson,
    Msgpack,
    Text,
}

pub struct Payload<'p> {
    pub format: BodyFormat,
    pub bytes: Cow<'p, [u8]>,
    /// The parameter `time`.
    pub time: Option<Cow<'p, [u8]>>,
}

pub fn is_in_query(query: &str) -> bool {
    form::url_encoded(query.as_bytes())
        .any(|(name, _)| PARAMETERS.iter().any(|(known, _)| known.as_bytes() == &*name))
}

/// The values of `PARAMETERS`, and then that of `time`. Of a name that repeats, the first counts.
fn parameters<'f>(fields: impl Iterator<Item = form::Field<'f>>) -> [Option<Cow<'f, [u8]>>; 4] {
    let mut found = [None, None, None, None];
    for (name, value) in fields {
        let mut names = PARAMETERS.iter().map(|(name, _)| *name).chain(["time"]);
        if let Some(position) = names.position(|known| known.as_bytes() == &*name) {
            found[position].get_or_insert(value);
        }
    }
    found
}

impl<'p> Payload<'p> {
    pub fn find(
        envelope: &'p Envelope,
        body: &'p [u8],
        format: BodyFormat,
        quirks: Option<Quirks>,
    ) -> Result<Self, Refusal> {
        let Envelope { query, content_type, .. } = envelope;
        let media_type =
            content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let is_form = media_type == "application/x-www-form-urlencoded";
        if quirks == Some(Quirks::FluentBit) && is_form {
            return Ok(Self {
                format: BodyFormat::Msgpack,
                bytes: as_record(body).into(),
                time: None,
            });
        }
        let query = query.as_bytes();
        let [in_query @ .., time] = parameters(form::url_encoded(query));
        let time = time.filter(|_| quirks != Some(Quirks::FluentBit));
        if format != BodyFormat::Auto {
            return Ok(Self { format, bytes: body.into(), time });
        }
        let whole =
            Some(body.into()).filter(|_| !body.is_empty() || quirks == Some(Quirks::Fluentd));
        let [in_body @ .., time_in_body] = match media_type.as_str() {
            _ if is_form => parameters(form::url_encoded(body)),
            "multipart/form-data" => parameters(form::multipart(body, content_type)),
            "application/msgpack" | "application/x-msgpack" => [whole, None, None, None],
            "application/x-ndjson" | "application/jsonl" => [None, None, whole, None],
            "application/csp-report" => [None, whole, None, None],
            other if other.starts_with("application/json") => [None, whole, None, None],
            _ => Default::default(),
        };
        let values = in_body.into_iter().zip(in_query).map(|(body, query)| body.or(query));
        let (bytes, (_, format)) = values
            .zip(PARAMETERS)
            .find_map(|(value, kind)| Some((value?, kind)))
            .ok_or(Refusal::NoRecords)?;
        Ok(Self { format, bytes, time: time_in_body.or(time) })
    }
}

fn as_record(body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut map = Open::begin(&mut out);
    for (name, value) in form::url_encoded(body.trim_ascii()) {
        map.key(&mut out, name.trim_ascii());
        write::str(&mut out, value);
    }
    map.end_map(&mut out);
    out
}

/// Appends the JSON values in `text` as MessagePack. The error does not quote them.
pub fn transcode(text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let text = lossy(text);
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    json::to_msgpack(text, out).or_else(|error| {
        let several =
            json_texts(text, false).try_for_each(|value| json::to_msgpack(value?, out).ok());
        several.ok_or_else(|| format!("the data is not JSON: {error}"))
    })
}

/// The JSON values that follow one another in `text`, or with `opens_array` the items of the array
/// that it is. `None` stands for the rest, if that is not JSON.
pub fn json_texts(text: &str, opens_array: bool) -> impl Iterator<Item = Option<&str>> {
    let items = text.trim().strip_prefix('[').and_then(|inner| inner.strip_suffix(']'));
    let items = items.filter(|_| opens_array);
    let mut rest = items.unwrap_or(text).trim_start();
    std::iter::from_fn(move || {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        let is_value = values.next()?.is_ok();
        let (value, after) =
            rest.split_at(if is_value { values.byte_offset() } else { rest.len() });
        rest = after.trim_start();
        rest = rest.strip_prefix(',').filter(|_| items.is_some()).unwrap_or(rest).trim_start();
        Some(is_value.then_some(value))
    })
}

/// The MessagePack values that follow one another in `bytes`. `None` stands for the rest, if that is
/// not whole.
pub fn values(mut bytes: &[u8]) -> impl Iterator<Item = Option<Value<'_>>> {
    std::iter::from_fn(move || {
        let mut scan = bytes.first().map(|_| Scan::at(0))?;
        let is_whole = scan.advance(bytes) == Ok(true);
        let value = bytes.split_off(..if is_whole { scan.position } else { bytes.len() });
        Some(value.filter(|_| is_whole).map(Value::trusted))
    })
}

/// An array stands for its items, and nil for nothing.
pub fn records(value: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let is_one = !matches!(value.token(), Token::Array(_) | Token::Nil);
    value.items().chain(is_one.then_some(value))
}
