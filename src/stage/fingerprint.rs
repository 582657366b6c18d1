//! Adds a hash of chosen fields: that of their values as a JSON list.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::digest::{CanonicalJson, Digest};
use super::{Emitter, Stage, StageContext, StageFactory};
use crate::event::msgpack::write;
use crate::event::{Batch, Draft, Entry, FieldPath};
use crate::settings::{Error, Result, Secret};

/// [Adds a hash](privacy.md#fingerprint) of some fields.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The paths to hash.
    fields: Vec<FieldPath>,
    /// The field for the hash. Default: `fingerprint`.
    target: Option<FieldPath>,
    /// Makes the hash an HMAC.
    key: Option<Secret>,
}

#[derive(Clone)]
pub struct Fingerprint {
    fields: Arc<[FieldPath]>,
    target: FieldPath,
    digest: Digest,
}

pub fn build(settings: Settings, _: &StageContext<'_>) -> Result<Fingerprint> {
    if settings.fields.is_empty() {
        return Err(Error::new("fingerprint needs at least one field"));
    }
    let target = settings.target.map_or_else(|| "fingerprint".parse(), Ok).map_err(Error::new)?;
    Ok(Fingerprint {
        target,
        fields: settings.fields.into(),
        digest: Digest::new(settings.key.as_ref()),
    })
}

impl StageFactory for Fingerprint {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for Fingerprint {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        out.expect_edits();
        let mut fields: Vec<_> = self.fields.iter().map(FieldPath::reader).collect();
        let (mut json, mut text, mut draft) =
            (CanonicalJson::default(), Vec::new(), Draft::default());
        for record in batch.records() {
            text.clear();
            for field in &mut fields {
                text.push(if text.is_empty() { b'[' } else { b',' });
                match field.find(record.body()) {
                    Some(value) => json.write(value, &mut text),
                    None => text.extend_from_slice(b"null"),
                }
            }
            text.push(b']');
            draft.open(record.body());
            let hash = draft.store(|out| write::str(out, self.digest.hex(&text)));
            match draft.set(&self.target, hash) {
                Ok(()) => {
                    let body = out.write(|body| draft.write(body));
                    out.pass(Entry { body, ..*record.entry });
                }
                Err(error) => out.fail(record, error.into()),
            }
        }
    }
}
