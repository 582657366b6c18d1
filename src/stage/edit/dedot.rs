//! Replaces the dots in keys.

use serde::Deserialize;

use super::keys::{Naming, Reach, Renaming};
use super::{Editing, Outcome, Scope};
use crate::event::FieldPath;
use crate::event::msgpack::write;
use crate::settings::{Node, Result, Spanned};
use crate::stage::StageContext;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    field: Option<FieldPath>,
    separator: Option<Spanned<String>>,
    #[serde(default)]
    reach: Reach,
    #[serde(default)]
    overwrite: bool,
}

pub struct Dedot {
    separator: String,
}

pub fn build(node: Node, _: &StageContext<'_>) -> Result<Editing<Renaming<Dedot>>> {
    let (scope, Settings { field, separator, reach, overwrite }) = Scope::read(node, None)?;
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
