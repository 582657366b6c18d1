//! A limit on a record's lines as wholes, and what it costs to pass it.

use serde::Deserialize;

use crate::codec::scalar::ruby;
use crate::event::msgpack::Value;
use crate::settings::{Size, Spanned};
use crate::stage::Resume;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub size: Size,
    #[serde(default)]
    pub drop_line: bool,
    pub route: Option<Spanned<String>>,
}

pub struct Overflow {
    pub size: usize,
    /// Otherwise the line that does not fit begins another record.
    pub drops_line: bool,
    /// Where the record goes that it did not fit into.
    pub resume: Resume,
}

/// The length of a line's keys and values as text.
pub fn weight(body: Value<'_>) -> usize {
    let mut scratch = String::new();
    let parts = body.members().flat_map(|(key, value)| [key, value]);
    parts.map(|part| ruby::text_of(part, &mut scratch).len()).sum()
}
