//! Puts parsed fields into their record.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::event::msgpack::{Value, write};
use crate::event::{Draft, EditError, FieldPath, Member};

/// What happens when the record already has a key that the line gives.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnClash {
    /// A line cannot overwrite what the agent says about it, such as its namespace. Its own value
    /// gets a free key.
    Rename,
    RecordWins,
    LineWins,
    /// The same, and the key keeps its place.
    Update,
}

#[derive(Clone)]
pub struct Merge {
    pub field: FieldPath,
    pub keep_field: bool,
    pub keep_others: bool,
    pub into: Option<String>,
    pub prefix: String,
    pub on_clash: OnClash,
}

impl Merge {
    /// Gives the map that is still to be written after the draft. `members` is scratch space.
    #[inline]
    pub fn apply<'p>(
        &self,
        draft: &mut Draft<'_>,
        parsed: Value<'p>,
        members: &mut Vec<Member>,
    ) -> Result<Value<'p>, EditError> {
        members.clear();
        if !self.keep_others {
            let kept = self.field.top_level_key().filter(|_| self.keep_field);
            draft.take_if(members, |name, _| Ok(kept.is_none() || name != kept))?;
            members.clear();
        } else if !self.keep_field {
            draft.remove(&self.field)?;
        }
        if self.into.is_none() && self.prefix.is_empty() && !draft.shares_a_key(parsed) {
            return Ok(parsed);
        }
        let parsed = draft.store(|out| {
            if let Some(key) = &self.into {
                write::map(out, 1);
                write::str(out, key);
            }
            self.write_with_prefix(parsed, out);
        });
        draft.unpack(parsed, members);
        if self.on_clash == OnClash::Update {
            draft.update(members)?;
        }
        draft.merge(&[], members, self.on_clash == OnClash::LineWins)?;
        if self.on_clash == OnClash::Rename && !members.is_empty() {
            draft.merge_renaming(&[], members)?;
        }
        Ok(Value::EMPTY_MAP)
    }

    fn write_with_prefix(&self, parsed: Value<'_>, out: &mut Vec<u8>) {
        if self.prefix.is_empty() {
            return out.extend_from_slice(parsed.encoded());
        }
        write::map(out, parsed.members().count());
        for (key, value) in parsed.members() {
            let name = key.token().bytes().unwrap_or_default();
            write::str_header(out, self.prefix.len() + name.len());
            [self.prefix.as_bytes(), name, value.encoded()]
                .iter()
                .for_each(|it| out.extend_from_slice(it));
        }
    }
}
