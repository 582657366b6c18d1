//! Moves the members of all maps to the top, under the keys on their way joined into one. Lists
//! stay as they are, and empty maps vanish.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Edit, Editing, Outcome, OwnSettings, Written};
use crate::event::msgpack::Value;
use crate::event::msgpack::write::Open;
use crate::event::{Draft, Record};
use crate::settings::Result;
use crate::stage::{Failure, StageContext};

/// Each member repeats the keys above it, so a long one could multiply the record's size.
const MAX_GROWTH: usize = 16;
const ALWAYS_ALLOWED_BYTES: usize = 64 << 10;

/// [Moves the members](editing.md#flatten) of all maps to the top.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Stands between the keys. Default: `_`.
    separator: Option<String>,
    /// Drops the earlier of two members with one name. Otherwise it gets `_` added, or `_2` and so on.
    #[serde(default)]
    overwrite: bool,
}

impl OwnSettings for Settings {}

pub struct Flatten {
    separator: String,
    overwrite: bool,
}

pub fn build(written: Written<Settings>, _: &StageContext<'_>) -> Result<Editing<Flatten>> {
    let (scope, Settings { separator, overwrite }) = written.read()?;
    Ok(scope.around(Flatten { separator: separator.unwrap_or_else(|| "_".to_owned()), overwrite }))
}

impl Edit for Flatten {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let mut name = String::new();
        move |_, draft| {
            let (map, mut outcome) = (draft.original(), Ok(()));
            if map.members().any(|(_, value)| value.is_map()) {
                name.clear();
                let flat = draft.store(|out| {
                    let most = (map.encoded().len() * MAX_GROWTH).max(ALWAYS_ALLOWED_BYTES);
                    let (end, mut flat) = (out.len() + most, Open::begin(out));
                    outcome = self.write(map, &mut name, &mut flat, out, end);
                    flat.end_map(out);
                });
                draft.replace_members(flat);
                if !self.overwrite && outcome.is_ok() {
                    draft.rename_hidden_members()?;
                }
            }
            outcome
        }
    }
}

impl Flatten {
    fn write(
        &self,
        map: Value<'_>,
        name: &mut String,
        flat: &mut Open,
        out: &mut Vec<u8>,
        end: usize,
    ) -> Outcome {
        let start = name.len();
        for (key, value) in map.members() {
            key.token().write_text(name);
            if value.is_map() {
                name.push_str(&self.separator);
                self.write(value, name, flat, out, end)?;
            } else if out.len() > end {
                let detail = format!("the record would grow over {MAX_GROWTH} times");
                return Err(Failure::new("too_large", detail));
            } else {
                flat.key(out, &*name);
                out.extend_from_slice(value.encoded());
            }
            name.truncate(start);
        }
        Ok(())
    }
}
