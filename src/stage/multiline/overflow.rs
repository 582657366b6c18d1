//! A limit on a record's lines as wholes, and what it costs to pass it.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::scalar::ruby;
use crate::event::msgpack::Value;
use crate::settings::{Size, Spanned};
use crate::stage::Resume;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MultilineOverflow")]
pub struct Settings {
    /// The line that passes it closes the record, and begins another.
    pub size: Size,
    /// That line is dropped, with the reason `overflow`.
    #[serde(default)]
    pub drop_line: bool,
    /// Takes such records, in place of the step's.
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
