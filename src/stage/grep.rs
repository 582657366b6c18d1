//! Drops records by what they hold.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::condition::Conditions;
use super::{Emitter, Failure, Stage, StageContext, StageFactory};
use crate::event::Batch;
use crate::settings::{Error, Result};

/// [Drops records](editing.md#grep) by their fields.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// All must hold. Other records pass.
    #[serde(default, rename = "if")]
    applies: Conditions,
    /// A record goes on only if all of them hold.
    #[serde(default)]
    keep: Conditions,
    /// A record is dropped if any of them holds.
    #[serde(default)]
    drop: Conditions,
}

#[derive(Clone)]
pub struct Grep(Arc<Settings>);

pub fn build(settings: Settings, _: &StageContext<'_>) -> Result<Grep> {
    if settings.keep.is_empty() && settings.drop.is_empty() {
        return Err(Error::new("grep needs `keep` or `drop`"));
    }
    Ok(Grep(Arc::new(settings)))
}

impl StageFactory for Grep {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for Grep {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let (mut applies, mut keep, mut drop) =
            (self.0.applies.all(), self.0.keep.all(), self.0.drop.any());
        let mut is_dropped = |record| {
            Ok::<_, Failure>(
                applies.holds(record)? && (drop.holds(record)? || !keep.holds(record)?),
            )
        };
        for record in batch.records() {
            match is_dropped(record) {
                Ok(true) => out.discard(record.entry, "filtered"),
                Ok(false) => out.pass(*record.entry),
                Err(failure) => out.fail(record, failure),
            }
        }
    }
}
