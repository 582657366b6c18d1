//! What a record takes from the line that closes it. That is its last line, or else the next one.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::event::msgpack::Value;
use crate::event::{Draft, EditError, FieldPath};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Closing {
    /// That line's time. At a timeout the record gets the present time.
    pub time: bool,
    /// The fields of that line that the first line lacks.
    pub fields: bool,
    /// That line's values of these fields, even if the first line has them.
    pub prefer: Vec<FieldPath>,
}

impl Closing {
    pub fn edits(&self) -> bool {
        self.fields || !self.prefer.is_empty()
    }

    pub fn write(&self, joined: Value<'_>, closing: Value<'_>, out: &mut Vec<u8>) {
        let mut draft = Draft::default();
        draft.open(if self.fields { closing } else { joined });
        let mut edit = || {
            if self.fields {
                let own = draft.store(|out| out.extend_from_slice(joined.encoded()));
                let members = &mut Vec::new();
                draft.unpack(own, members);
                draft.update(members)?;
                draft.merge(&[], members, false)?;
            }
            for (field, value) in self.prefer.iter().filter_map(|it| Some((it, it.find(closing)?)))
            {
                let value = draft.store(|out| out.extend_from_slice(value.encoded()));
                draft.set(field, value)?;
            }
            Ok::<_, EditError>(())
        };
        match edit() {
            Ok(()) => draft.write(out),
            // The first line has no room for a preferred field. Its record is still whole.
            Err(_) => out.extend_from_slice(joined.encoded()),
        }
    }
}
