//! What is asked of the server for a record that brings its own id.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::codec::json::{self, Encoder};
use crate::event::msgpack::{Token, Value};
use crate::event::{FieldPath, lossy};
use crate::settings::{Error, Result};

/// A longer id would fail the whole request.
const MAX_ID_BYTES: usize = 512;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    #[default]
    Create,
    Index,
    Update,
    Upsert,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct UpdateSettings {
    /// Keys that only a new document gets.
    except: Vec<String>,
    /// A key of the record that lists such keys in their place. It is left out.
    except_key: Option<String>,
    /// The document is the update's whole body, as for a script.
    raw: bool,
}

pub struct Actions {
    pub action: Action,
    pub id_field: Option<FieldPath>,
    pub requires_id: bool,
    pub routing_field: Option<FieldPath>,
    /// Its collections for logs refuse ids and versions.
    pub is_serverless: bool,
    numeric_ids: bool,
    update: UpdateSettings,
}

impl Action {
    /// The start of an action line.
    pub fn opening(self) -> &'static [u8] {
        match self {
            Self::Create => br#"{"create":{"_index":"#,
            Self::Index => br#"{"index":{"_index":"#,
            Self::Update | Self::Upsert => br#"{"update":{"_index":"#,
        }
    }

    pub fn is_update(self) -> bool {
        matches!(self, Self::Update | Self::Upsert)
    }
}

impl Actions {
    pub fn new(settings: &Settings) -> Result<Self> {
        let action = settings.action.as_ref().map(|action| action.value).unwrap_or_default();
        if let Some(written) = settings.action.as_ref().filter(|_| action != Action::Create) {
            if settings.id_field.is_none() {
                return Err(written.span.error("this action needs `id_field`"));
            }
            if settings.data_stream.is_some() {
                return Err(written.span.error("a data stream only takes `create`"));
            }
        }
        if let Some(update) = settings.update.as_ref().filter(|_| !action.is_update()) {
            return Err(update.span.error("this needs the action `update` or `upsert`"));
        }
        if settings.id_field.is_none() && (settings.require_id || settings.numeric_ids) {
            return Err(Error::new("`require_id` and `numeric_ids` need `id_field`"));
        }
        Ok(Self {
            action,
            id_field: settings.id_field.clone(),
            requires_id: settings.require_id,
            routing_field: settings.routing_field.clone(),
            is_serverless: settings.aws.as_ref().is_some_and(|aws| aws.value.is_serverless()),
            numeric_ids: settings.numeric_ids,
            update: settings.update.as_ref().map(|update| update.value.clone()).unwrap_or_default(),
        })
    }

    pub fn changes_documents(&self) -> bool {
        self.action != Action::Create
    }

    /// Puts the id that `value` gives into `id`. False if it gives none.
    pub fn read_id(&self, value: Value<'_>, id: &mut String) -> bool {
        id.clear();
        match value.token() {
            Token::Str(text) | Token::Bin(text) => {
                id.extend((text.len() <= MAX_ID_BYTES).then(|| str::from_utf8(text).ok()).flatten())
            }
            Token::Bool(_) => {}
            number if self.numeric_ids => _ = number.write_text(id),
            _ => {}
        }
        !id.is_empty()
    }

    /// Writes the body of an update with the JSON `document`, which was made of the record's `body`.
    pub fn write_update(&self, document: &[u8], body: Value<'_>, out: &mut Vec<u8>) {
        let UpdateSettings { except, except_key, raw } = &self.update;
        let parts =
            (!except.is_empty() || except_key.is_some()).then(|| self.split(document, body));
        let (whole, changes) =
            parts.as_ref().map_or((document, document), |(whole, changes)| (whole, changes));
        let pieces: &[&[u8]] = match self.action {
            _ if *raw => &[changes],
            Action::Upsert if whole == changes => {
                &[br#"{"doc":"#, whole, br#","doc_as_upsert":true}"#]
            }
            Action::Upsert => &[br#"{"doc":"#, changes, br#","upsert":"#, whole, b"}"],
            _ => &[br#"{"doc":"#, changes, b"}"],
        };
        pieces.iter().for_each(|piece| out.extend_from_slice(piece));
    }

    /// The document for a new id, and for a known one. It is read back, because the keys that are
    /// left out may be ones that the output added.
    fn split(&self, document: &[u8], body: Value<'_>) -> (Vec<u8>, Vec<u8>) {
        let list_key = self.update.except_key.as_ref().map(String::as_bytes);
        let listed =
            list_key.and_then(|key| body.get(key)).filter(|list| list.token() != Token::Nil);
        let except: foldhash::HashSet<_> = match listed {
            Some(list) => list.items().filter_map(|key| key.token().bytes()).collect(),
            None => self.update.except.iter().map(String::as_bytes).collect(),
        };
        let packed = unpack(document);
        let only = |keeps: &dyn Fn(&[u8]) -> bool| {
            let (mut encoder, mut out) = (Encoder::default(), Vec::new());
            let object = encoder.begin();
            for (key, value) in Value::trusted(&packed).members() {
                let key = key.token().bytes().unwrap_or_default();
                if Some(key) != list_key && keeps(key) {
                    encoder.key(&mut out, key);
                    encoder.value(&mut out, value);
                }
            }
            encoder.end(&mut out, object);
            out
        };
        (only(&|_| true), only(&|key| !except.contains(key)))
    }
}

/// A document as MessagePack.
pub fn unpack(line: &[u8]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(line.len());
    json::to_msgpack(&lossy(line), &mut packed).expect("JSON that this program wrote");
    packed
}
