//! Decodes text within the fields of a parsed line, such as JSON inside JSON.

use std::mem::swap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Quirks, escapes, json};
use crate::event::lossy;
use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{Token, Value};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decoder {
    /// A parsed field.
    pub field: String,
    /// `json` for an object, `escaped` for `\n` and the like, `escaped_utf8` for `\u00e9` too, or
    /// `mysql_quoted`.
    #[serde(rename = "as")]
    pub encoding: Encoding,
    /// For `json`: keep the field, and add the object's members beside it. They replace parsed
    /// fields of the same name.
    #[serde(default)]
    pub merge: bool,
    /// When the field's next decoder runs: `always`, `on_failure` or `never`.
    #[serde(default)]
    next: Next,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    Json,
    Escaped,
    EscapedUtf8,
    MysqlQuoted,
}

/// When the field's next decoder runs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Next {
    Never,
    OnFailure,
    #[default]
    Always,
}

#[derive(Clone)]
pub struct Decoders(pub Vec<Decoder>);

#[derive(Default)]
pub struct Scratch {
    /// The field's value so far, as MessagePack.
    value: Vec<u8>,
    decoded: Vec<u8>,
    text: Vec<u8>,
    /// The object that one field gave for merging.
    object: Vec<u8>,
    /// The members of all of them.
    merged: Vec<u8>,
}

impl Decoders {
    pub fn write(
        &self,
        fields: Value<'_>,
        quirks: Quirks,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) {
        let (mut map, mut merged_count) = (Open::begin(out), 0);
        scratch.merged.clear();
        for (key, value) in fields.members() {
            map.len += 1;
            out.extend_from_slice(key.encoded());
            let mut own = self.0.iter().filter(|decoder| key.is_key(decoder.field.as_bytes()));
            if value.token().bytes().is_none() || own.clone().next().is_none() {
                out.extend_from_slice(value.encoded());
                continue;
            }
            scratch.decode(value, own.clone(), quirks);
            out.extend_from_slice(&scratch.value);
            // Fluent Bit merges only the last such field.
            if quirks == Quirks::FluentBit && own.any(|decoder| decoder.merge) {
                scratch.merged.clear();
                merged_count = 0;
            }
            if !scratch.object.is_empty() {
                let mut reader = Value::trusted(&scratch.object).reader();
                if let Token::Map(members) = reader.token() {
                    merged_count += members;
                    scratch.merged.extend_from_slice(reader.rest());
                }
            }
        }
        map.len += merged_count;
        out.extend_from_slice(&scratch.merged);
        map.end_map(out);
    }
}

impl Scratch {
    fn decode<'d>(
        &mut self,
        value: Value<'_>,
        decoders: impl Iterator<Item = &'d Decoder>,
        quirks: Quirks,
    ) {
        self.value.clear();
        self.value.extend_from_slice(value.encoded());
        self.object.clear();
        for decoder in decoders {
            let Some(text) = Value::trusted(&self.value).token().bytes() else { break };
            self.decoded.clear();
            let fits = decoder.encoding.decode(text, quirks, &mut self.text, &mut self.decoded);
            if fits {
                let target = if decoder.merge { &mut self.object } else { &mut self.value };
                swap(target, &mut self.decoded);
            }
            if decoder.next == Next::Never || fits && decoder.next == Next::OnFailure {
                break;
            }
        }
    }
}

impl Encoding {
    fn decode(self, text: &[u8], quirks: Quirks, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> bool {
        scratch.clear();
        match self {
            // Fluent Bit allows only spaces before the object.
            Self::Json
                if quirks == Quirks::FluentBit
                    && text.iter().find(|&&c| c != b' ') != Some(&b'{') =>
            {
                return false;
            }
            Self::Json => return json::object(&lossy(text), quirks, scratch, out),
            Self::Escaped => escapes::simple(text, scratch),
            Self::EscapedUtf8 => escapes::unicode(text, scratch),
            Self::MysqlQuoted => escapes::mysql(text, scratch),
        }
        write::str(out, scratch);
        true
    }
}
