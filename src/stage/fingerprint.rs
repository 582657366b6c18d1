//! Adds a hash of chosen fields: that of their values as a JSON list.

use std::sync::Arc;

use serde::Deserialize;

use super::digest::{CanonicalJson, Digest};
use super::{Emitter, Stage, StageContext, StageFactory};
use crate::event::msgpack::{Value, write};
use crate::event::{Batch, Entry, FieldPath, MapEditor};
use crate::settings::{Error, Result, Secret, Spanned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    fields: Vec<FieldPath>,
    target: Option<Spanned<FieldPath>>,
    key: Option<Secret>,
}

#[derive(Clone)]
pub struct Fingerprint {
    fields: Arc<[FieldPath]>,
    target: Arc<[u8]>,
    digest: Digest,
}

pub fn build(settings: Settings, _: &StageContext<'_>) -> Result<Fingerprint> {
    if settings.fields.is_empty() {
        return Err(Error::new("fingerprint needs at least one field"));
    }
    let target = match &settings.target {
        Some(target) => target
            .value
            .top_level_key()
            .ok_or_else(|| target.span.error("the target must be a top-level field"))?,
        None => b"fingerprint",
    };
    Ok(Fingerprint {
        target: target.into(),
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
        let (mut json, mut text, mut added) = (CanonicalJson::default(), Vec::new(), Vec::new());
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
            added.clear();
            write::map(&mut added, 1);
            write::str(&mut added, &self.target);
            write::str(&mut added, self.digest.hex(&text));
            let editor = MapEditor::new(record.body()).without([&*self.target]);
            let body = out.write(|body| _ = editor.filled_from(Value::trusted(&added)).write(body));
            out.pass(Entry { body, ..*record.entry });
        }
    }
}
