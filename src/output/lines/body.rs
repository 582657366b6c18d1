//! The encodings of a record's fields within a line.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::codec::forward::write_time;
use crate::codec::json::Encoder;
use crate::codec::scalar::ruby;
use crate::event::msgpack::{Token, Value, write};
use crate::event::{FieldPath, Time};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LineEncoding")]
pub enum Encoding {
    #[default]
    Json,
    Logfmt,
    Ltsv,
    Csv,
    /// Values between delimiters, with no quotes.
    Text,
    Ruby,
    Msgpack,
    /// `[time, record]` in MessagePack, as in a Forward frame.
    Forward,
}

impl Encoding {
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Msgpack | Self::Forward)
    }
}

/// How the encodings with columns write a value.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Values {
    #[default]
    Plain,
    Json,
}

/// What a record with just one field comes to.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SingleField {
    #[default]
    Keep,
    Text,
    Json,
}

pub struct Body {
    pub encoding: Encoding,
    /// Without any, all that the record has.
    fields: Vec<FieldPath>,
    delimiter: String,
    label_delimiter: String,
    replacement: String,
    quote_all: bool,
    values: Values,
    single_field: SingleField,
}

impl Body {
    pub fn new(settings: Settings) -> Result<Self, String> {
        use Encoding::{Csv, Logfmt, Ltsv, Text};
        let encoding = settings.record;
        let limited: [(_, _, &[_]); 6] = [
            ("fields", !settings.fields.is_empty(), &[Csv, Text]),
            ("delimiter", settings.delimiter.is_some(), &[Csv, Text, Ltsv]),
            ("label_delimiter", settings.label_delimiter.is_some(), &[Ltsv]),
            ("delimiter_replacement", settings.delimiter_replacement.is_some(), &[Ltsv]),
            ("quote_all", settings.quote_all, &[Csv]),
            ("values", settings.values != Values::Plain, &[Text, Ltsv, Logfmt]),
        ];
        if let Some((key, ..)) =
            limited.iter().find(|(_, is_set, users)| *is_set && !users.contains(&encoding))
        {
            let name = format!("{encoding:?}").to_lowercase();
            return Err(format!("`{key}` has no effect with `record: {name}`"));
        }
        let (delimiter, label_delimiter) = match encoding {
            Csv => (",", ""),
            Logfmt => (" ", "="),
            _ => ("\t", ":"),
        };
        let or = |text: Option<String>, usual: &str| text.unwrap_or_else(|| usual.to_owned());
        Ok(Self {
            encoding,
            fields: settings.fields,
            delimiter: or(settings.delimiter, delimiter),
            label_delimiter: or(settings.label_delimiter, label_delimiter),
            replacement: or(settings.delimiter_replacement, " "),
            quote_all: settings.quote_all,
            values: settings.values,
            single_field: settings.single_field,
        })
    }

    /// Whether a line break in what it writes is a record's, and stands outside any quoting.
    pub fn writes_raw_text(&self) -> bool {
        let has_columns =
            matches!(self.encoding, Encoding::Logfmt | Encoding::Ltsv | Encoding::Text);
        has_columns && !self.delimiter.contains('\n') || self.single_field == SingleField::Text
    }

    pub fn writer(&self) -> BodyWriter<'_> {
        BodyWriter { body: self, json: Encoder::with_ruby_floats(), text: String::new() }
    }
}

pub struct BodyWriter<'f> {
    body: &'f Body,
    json: Encoder,
    text: String,
}

impl BodyWriter<'_> {
    pub fn write(&mut self, record: Value<'_>, time: Time, out: &mut Vec<u8>) {
        let body = self.body;
        if body.single_field != SingleField::Keep
            && let (1, Some((_, value))) = (record.members().len(), record.members().next())
        {
            return match value.token().bytes().filter(|_| body.single_field == SingleField::Text) {
                Some(text) => out.extend_from_slice(text),
                None => self.json.value(out, value),
            };
        }
        match body.encoding {
            Encoding::Json => self.json.value(out, record),
            Encoding::Ruby => out.extend_from_slice(ruby::text_of(record, &mut self.text)),
            Encoding::Msgpack => out.extend_from_slice(record.encoded()),
            Encoding::Forward => {
                write::array(out, 2);
                write_time(out, time);
                out.extend_from_slice(record.encoded());
            }
            _ if body.fields.is_empty() => {
                for (position, (key, value)) in record.members().enumerate() {
                    self.write_column(position, Some(key), Some(value), out);
                }
            }
            _ => {
                for (position, field) in body.fields.iter().enumerate() {
                    self.write_column(position, None, field.find(record), out);
                }
            }
        }
    }

    fn write_column(
        &mut self,
        position: usize,
        key: Option<Value<'_>>,
        value: Option<Value<'_>>,
        out: &mut Vec<u8>,
    ) {
        let body = self.body;
        let delimiter = body.delimiter.as_bytes();
        if position > 0 {
            out.extend_from_slice(delimiter);
        }
        match (key, body.encoding, body.values) {
            (Some(key), Encoding::Ltsv, Values::Json) => self.json.value(out, key),
            (Some(key), Encoding::Ltsv | Encoding::Logfmt, _) => {
                out.extend_from_slice(ruby::text_of(key, &mut self.text))
            }
            _ => {}
        }
        if matches!(body.encoding, Encoding::Ltsv | Encoding::Logfmt) {
            out.extend_from_slice(body.label_delimiter.as_bytes());
        }
        let text = match (value, body.values) {
            (Some(value), Values::Json) => return self.json.value(out, value),
            (Some(value), Values::Plain) => ruby::text_of(value, &mut self.text),
            (None, _) => &[],
        };
        let has_any = |bytes: &[u8]| text.iter().any(|byte| bytes.contains(byte));
        match body.encoding {
            Encoding::Csv => {
                // Quotes tell empty text from null.
                let is_empty_text = value.is_some_and(|value| value.token() == Token::Str(b""));
                let quoted =
                    body.quote_all || is_empty_text || has_any(b"\"\r\n") || has_any(delimiter);
                write_escaped(out, text, b"\"", b'"', quoted);
            }
            Encoding::Logfmt => write_escaped(out, text, b"\"\\", b'\\', has_any(b" =")),
            Encoding::Ltsv if !delimiter.is_empty() => {
                let mut start = 0;
                for at in memchr::memmem::find_iter(text, delimiter) {
                    out.extend_from_slice(&text[start..at]);
                    out.extend_from_slice(body.replacement.as_bytes());
                    start = at + delimiter.len();
                }
                out.extend_from_slice(&text[start..]);
            }
            _ => out.extend_from_slice(text),
        }
    }
}

/// Puts `escape` before each of the `special` bytes.
fn write_escaped(out: &mut Vec<u8>, text: &[u8], special: &[u8], escape: u8, quoted: bool) {
    out.extend(quoted.then_some(b'"'));
    for &byte in text {
        out.extend(special.contains(&byte).then_some(escape));
        out.push(byte);
    }
    out.extend(quoted.then_some(b'"'));
}
