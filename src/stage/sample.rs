//! Keeps one record in so many. The choice is a hash, so a resend and another replica make the same.

use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::{Emitter, Stage, StageContext, StageFactory};
use crate::event::{Batch, FieldPath};
use crate::settings::Result;

/// [Keeps a part](privacy.md#sample) of the records.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// About one record in so many is kept.
    one_in: NonZeroU64,
    /// Records with the same text in this field are kept or dropped together.
    by: Option<FieldPath>,
}

#[derive(Clone)]
pub struct Sample {
    one_in: NonZeroU64,
    by: Option<FieldPath>,
    /// Keeps two such steps from choosing the same records.
    salt: u64,
}

pub fn build(Settings { one_in, by }: Settings, context: &StageContext<'_>) -> Result<Sample> {
    Ok(Sample { one_in, by, salt: XxHash3_64::oneshot(context.name.as_bytes()) })
}

impl StageFactory for Sample {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for Sample {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let (mut by, mut text) = (self.by.as_ref().map(FieldPath::reader), String::new());
        for record in batch.records() {
            text.clear();
            let value = by.as_mut().and_then(|by| by.find(record.body()));
            let hash = if value.is_some_and(|value| value.token().write_text(&mut text)) {
                XxHash3_64::oneshot(text.as_bytes())
            } else {
                XxHash3_64::oneshot_with_seed(self.salt, &record.entry.id.0.to_le_bytes())
            };
            if hash % self.one_in == 0 {
                out.pass(*record.entry);
            } else {
                out.discard(record.entry, "sampled");
            }
        }
    }
}
