//! OTLP/JSON to protobuf, by a table of the messages' fields.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::DecodeError;
use super::wire::{Field, put_field, put_message};
use crate::codec::json;
use crate::event::msgpack::{Reader, Token, Value, same_key};

/// JSON name, field number and type.
type Schema = [(&'static str, u64, Type)];

#[derive(Clone, Copy)]
enum Type {
    Text,
    Bool,
    Unsigned,
    Signed,
    Severity,
    Fixed32,
    Fixed64,
    Double,
    Hex,
    Base64,
    Message(&'static Schema),
    Repeated(&'static Schema),
}

use Type::{
    Base64, Bool, Double, Fixed32, Fixed64, Hex, Message, Repeated, Severity, Signed, Text,
    Unsigned,
};

static REQUEST: [(&str, u64, Type); 1] = [("resourceLogs", 1, Repeated(&RESOURCE_LOGS))];
static RESOURCE_LOGS: [(&str, u64, Type); 3] = [
    ("resource", 1, Message(&RESOURCE)),
    ("scopeLogs", 2, Repeated(&SCOPE_LOGS)),
    ("schemaUrl", 3, Text),
];
static RESOURCE: [(&str, u64, Type); 2] =
    [("attributes", 1, Repeated(&KEY_VALUE)), ("droppedAttributesCount", 2, Unsigned)];
static SCOPE_LOGS: [(&str, u64, Type); 3] = [
    ("scope", 1, Message(&SCOPE)),
    ("logRecords", 2, Repeated(&LOG_RECORD)),
    ("schemaUrl", 3, Text),
];
static SCOPE: [(&str, u64, Type); 4] = [
    ("name", 1, Text),
    ("version", 2, Text),
    ("attributes", 3, Repeated(&KEY_VALUE)),
    ("droppedAttributesCount", 4, Unsigned),
];
static LOG_RECORD: [(&str, u64, Type); 11] = [
    ("timeUnixNano", 1, Fixed64),
    ("observedTimeUnixNano", 11, Fixed64),
    ("severityNumber", 2, Severity),
    ("severityText", 3, Text),
    ("body", 5, Message(&ANY_VALUE)),
    ("attributes", 6, Repeated(&KEY_VALUE)),
    ("droppedAttributesCount", 7, Unsigned),
    ("flags", 8, Fixed32),
    ("traceId", 9, Hex),
    ("spanId", 10, Hex),
    ("eventName", 12, Text),
];
static KEY_VALUE: [(&str, u64, Type); 2] = [("key", 1, Text), ("value", 2, Message(&ANY_VALUE))];
static ANY_VALUE: [(&str, u64, Type); 7] = [
    ("stringValue", 1, Text),
    ("boolValue", 2, Bool),
    ("intValue", 3, Signed),
    ("doubleValue", 4, Double),
    ("arrayValue", 5, Message(&ARRAY)),
    ("kvlistValue", 6, Message(&KEY_VALUE_LIST)),
    ("bytesValue", 7, Base64),
];
static ARRAY: [(&str, u64, Type); 1] = [("values", 1, Repeated(&ANY_VALUE))];
static KEY_VALUE_LIST: [(&str, u64, Type); 1] = [("values", 1, Repeated(&KEY_VALUE))];

/// A record with a wrong field, as MessagePack, and what is wrong.
type BadRecord = (Vec<u8>, DecodeError);

/// A bad record is left out and listed, unless there is no good one.
pub fn to_protobuf(body: Cow<'_, [u8]>) -> Result<(Vec<u8>, Vec<BadRecord>), DecodeError> {
    let mut packed = Vec::new();
    json::to_msgpack(crate::event::lossy(&body).trim_start_matches('\u{feff}'), &mut packed)
        .map_err(|error| DecodeError::Json(error.to_string()))?;
    drop(body);
    let (mut out, mut records) = (Vec::new(), Records::default());
    let request = &mut Value::trusted(&packed).reader();
    write_message(&mut out, "the request", request, &REQUEST, &mut records)?;
    if !records.any_good && !records.bad.is_empty() {
        return Err(records.bad.swap_remove(0).1);
    }
    Ok((out, records.bad))
}

#[derive(Default)]
struct Records {
    any_good: bool,
    bad: Vec<BadRecord>,
}

/// Takes one value from `reader`, unless it fails.
fn write_message(
    out: &mut Vec<u8>,
    name: &'static str,
    reader: &mut Reader<'_>,
    schema: &Schema,
    records: &mut Records,
) -> Result<(), DecodeError> {
    let members = match reader.token() {
        Token::Map(members) => members,
        Token::Nil => 0,
        _ => return Err(DecodeError::Field { field: name, expected: "an object" }),
    };
    for _ in 0..members {
        let key = reader.token().bytes().unwrap_or_default();
        let known = schema.iter().find(|(field, ..)| same_key(key, field.as_bytes()));
        let known = known.or_else(|| schema.iter().find(|(field, ..)| spells_field(key, field)));
        let mut after_token = *reader;
        let (token, Some(&(field, number, kind))) = (after_token.token(), known) else {
            reader.value();
            continue;
        };
        let mut nested = |reader: &mut Reader<'_>, schema: &Schema| {
            let (start, before) = (out.len(), *reader);
            let written =
                put_message(out, number, |out| write_message(out, field, reader, schema, records));
            if !std::ptr::eq(schema, &LOG_RECORD[..]) {
                return written;
            }
            records.any_good |= written.is_ok();
            if let Err(error) = written {
                out.truncate(start);
                *reader = before;
                records.bad.push((reader.value().encoded().to_vec(), error));
            }
            Ok(())
        };
        match (kind, token) {
            (_, Token::Nil) => *reader = after_token,
            (Message(schema), _) => nested(reader, schema)?,
            (Repeated(schema), Token::Array(items)) => {
                *reader = after_token;
                (0..items).try_for_each(|_| nested(reader, schema))?
            }
            _ => {
                *reader = after_token;
                write_scalar(out, number, kind, token)
                    .ok_or(DecodeError::Field { field, expected: kind.description() })?
            }
        }
    }
    Ok(())
}

/// Takes the protobuf spelling, `resource_logs`. Skipping it as unknown would answer 200 for
/// records that were thrown away.
fn spells_field(key: &[u8], field: &str) -> bool {
    let letters = key.iter().filter(|&&byte| byte != b'_').map(u8::to_ascii_lowercase);
    key.len() > field.len() && letters.eq(field.bytes().map(|byte| byte.to_ascii_lowercase()))
}

fn write_scalar(out: &mut Vec<u8>, number: u64, kind: Type, token: Token<'_>) -> Option<()> {
    const ANY_PADDING: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let mut decoded;
    let field = match (kind, token) {
        (Text, Token::Str(text)) => Field::Bytes(text),
        (Bool, Token::Bool(value)) => Field::Varint(value.into()),
        (Severity, Token::Str(name)) if name.starts_with(b"SEVERITY_NUMBER_") => {
            Field::Varint(severity(name)?)
        }
        (Unsigned | Severity, _) => Field::Varint(integer(token)?.try_into().ok()?),
        (Signed, _) => Field::Varint(i64::try_from(integer(token)?).ok()?.cast_unsigned()),
        (Fixed32, _) => Field::Fixed32(integer(token)?.try_into().ok()?),
        (Fixed64, _) => Field::Fixed64(integer(token)?.try_into().ok()?),
        (Double, Token::F64(value)) => Field::Fixed64(value.to_bits()),
        (Double, Token::Str(text)) => {
            Field::Fixed64(str::from_utf8(text).ok()?.parse::<f64>().ok()?.to_bits())
        }
        (Double, _) => Field::Fixed64((integer(token)? as f64).to_bits()),
        (Hex, Token::Str(text)) => {
            decoded = vec![0; text.len() / 2];
            hex::decode_to_slice(text, &mut decoded).ok()?;
            Field::Bytes(&decoded)
        }
        (Base64, Token::Str(text)) => {
            decoded = [STANDARD, URL_SAFE].iter().find_map(|alphabet| {
                GeneralPurpose::new(alphabet, ANY_PADDING).decode(text).ok()
            })?;
            Field::Bytes(&decoded)
        }
        _ => return None,
    };
    put_field(out, number, field);
    Some(())
}

fn integer(token: Token<'_>) -> Option<i128> {
    match token {
        Token::Uint(value) => Some(value.into()),
        Token::Int(value) => Some(value.into()),
        Token::F64(value) if value.fract() == 0.0 => Some(value as i128),
        Token::Str(text) => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// Generic protobuf libraries write the enum's name, such as `SEVERITY_NUMBER_WARN2`.
fn severity(name: &[u8]) -> Option<u64> {
    let (level, step) = match name.strip_prefix(b"SEVERITY_NUMBER_")? {
        b"UNSPECIFIED" => return Some(0),
        [level @ .., digit @ b'2'..=b'4'] => (level, digit - b'0'),
        level => (level, 1),
    };
    let position = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"]
        .iter()
        .position(|known| known.as_bytes() == level)?;
    Some(position as u64 * 4 + u64::from(step))
}

impl Type {
    fn description(self) -> &'static str {
        match self {
            Text => "a string",
            Bool => "true or false",
            Unsigned | Severity | Fixed32 | Fixed64 => "a whole number, not negative",
            Signed => "a 64-bit integer",
            Double => "a number",
            Hex => "a string of hexadecimal digits",
            Base64 => "a Base64 string",
            Message(_) => "an object",
            Repeated(_) => "an array",
        }
    }
}
