//! Replaces the dots in keys.

use schemars::JsonSchema;
use serde::Deserialize;

use super::keys::{Naming, Reach, Renaming};
use super::{Editing, Outcome, OwnSettings, Written};
use crate::event::FieldPath;
use crate::event::msgpack::write;
use crate::settings::{Result, Spanned};
use crate::stage::StageContext;

/// [Replaces the dots](editing.md#dedot) in keys.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Only the keys within this field. Default: the whole record.
    field: Option<FieldPath>,
    /// Takes the place of each dot. Default: `_`.
    separator: Option<Spanned<String>>,
    /// `top` leaves nested maps alone, and `flat_lists` those in a list within a list.
    #[serde(default)]
    reach: Reach,
    /// Of keys that end up with one name, only the last value stays.
    #[serde(default)]
    overwrite: bool,
}

impl OwnSettings for Settings {}

pub struct Dedot {
    separator: String,
}

pub fn build(written: Written<Settings>, _: &StageContext<'_>) -> Result<Editing<Renaming<Dedot>>> {
    let (scope, Settings { field, separator, reach, overwrite }) = written.read()?;
    let separator = match separator {
        Some(text) if text.value.is_empty() && !overwrite || text.value.contains('.') => {
            return Err(text.span.error("expected some text without a dot"));
        }
        Some(text) => text.value,
        None => "_".to_owned(),
    };
    Ok(scope.around(Renaming { naming: Dedot { separator }, field, reach, overwrite }))
}

impl Naming for Dedot {
    #[inline]
    fn rename(&self, name: &[u8], out: &mut Vec<u8>) -> Outcome<bool> {
        let dots = memchr::memchr_iter(b'.', name).count();
        if dots > 0 {
            write::str_header(out, name.len() - dots + dots * self.separator.len());
            for (position, part) in name.split(|&byte| byte == b'.').enumerate() {
                out.extend_from_slice(if position == 0 { &[] } else { self.separator.as_bytes() });
                out.extend_from_slice(part);
            }
        }
        Ok(dots > 0)
    }

    fn separator(&self) -> &str {
        &self.separator
    }
}
