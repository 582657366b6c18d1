//! Puts parsed fields into their record.

use foldhash::HashSet;
use serde::Deserialize;
use smallvec::SmallVec;

use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{Token, Value};
use crate::event::{FieldPath, MapEditor};

/// Among this many, a search is faster than a set.
const FEW_KEYS: usize = 32;

/// What happens when the record already has a key that the line gives.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnClash {
    /// A line cannot overwrite what the agent says about it, such as its namespace. The line is
    /// kept, so that its own value is not lost.
    KeepLine,
    RecordWins,
    LineWins,
}

#[derive(Clone)]
pub struct Merge {
    pub field: FieldPath,
    pub keep_field: bool,
    pub keep_others: bool,
    pub into: Option<String>,
    pub on_clash: OnClash,
}

#[derive(Default)]
pub struct Scratch {
    wrapped: Vec<u8>,
    kept: Vec<u8>,
}

impl Merge {
    pub fn write(
        &self,
        body: Value<'_>,
        parsed: Value<'_>,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) {
        let parsed = self
            .into
            .as_ref()
            .map_or(parsed, |key| only(key.as_bytes(), parsed, &mut scratch.wrapped));
        let (kept, removed) = self.kept(body, &mut scratch.kept);
        let start = out.len();
        let shadowed = MapEditor::new(kept).without(removed).filled_from(parsed).write(out);
        match self.on_clash {
            _ if shadowed == 0 => {}
            OnClash::KeepLine if !self.keep_field => {
                out.truncate(start);
                MapEditor::new(body).filled_from(parsed).write(out);
            }
            OnClash::KeepLine | OnClash::RecordWins => {}
            OnClash::LineWins => {
                out.truncate(start);
                write_overwritten(kept, removed, parsed, out);
            }
        }
    }

    /// What stays of the record: a map, and a key that is still to be taken out of it.
    fn kept<'a>(
        &'a self,
        body: Value<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> (Value<'a>, Option<&'a [u8]>) {
        let source = || self.field.find(body).expect("the field that was parsed");
        match (self.keep_others, self.keep_field, self.field.top_level_key()) {
            (true, true, _) => (body, None),
            (true, false, Some(key)) => (body, Some(key)),
            (true, false, None) => {
                scratch.clear();
                write_without(body, source(), scratch);
                (Value::trusted(scratch), None)
            }
            (false, true, Some(key)) => (only(key, source(), scratch), None),
            (false, ..) => (Value::EMPTY_MAP, None),
        }
    }
}

/// The members of `kept` that `parsed` does not replace, and then all of `parsed`.
fn write_overwritten(
    kept: Value<'_>,
    removed: Option<&[u8]>,
    parsed: Value<'_>,
    out: &mut Vec<u8>,
) {
    let names = || parsed.members().filter_map(|(key, _)| key.token().bytes()).chain(removed);
    let few: SmallVec<[_; FEW_KEYS]> = names().collect();
    let many: Option<HashSet<_>> = few.spilled().then(|| names().collect());
    let goes = |name| many.as_ref().map_or_else(|| few.contains(&name), |many| many.contains(name));
    let staying = kept.members().filter(|(key, _)| !key.token().bytes().is_some_and(goes));
    let mut map = Open::begin(out);
    for (key, value) in staying.chain(parsed.members()) {
        map.len += 1;
        out.extend_from_slice(key.encoded());
        out.extend_from_slice(value.encoded());
    }
    map.end_map(out);
}

/// A map of one member.
fn only<'s>(key: &[u8], value: Value<'_>, scratch: &'s mut Vec<u8>) -> Value<'s> {
    scratch.clear();
    write::map(scratch, 1);
    write::str(scratch, key);
    scratch.extend_from_slice(value.encoded());
    Value::trusted(scratch)
}

/// Copies `outer` without `part`, which lies somewhere in its bytes. Only the header of the map or
/// array that holds it changes, since the others do not state their size in bytes.
fn write_without(outer: Value<'_>, part: Value<'_>, out: &mut Vec<u8>) {
    let start_of =
        |value: Value<'_>| value.encoded().as_ptr().addr() - outer.encoded().as_ptr().addr();
    let holds =
        |value: &Value<'_>| value.encoded().as_ptr_range().contains(&part.encoded().as_ptr());
    let mut parent = outer;
    while let Some(child) =
        parent.members().map(|(_, value)| value).chain(parent.items()).find(holds)
        && start_of(child) != start_of(part)
    {
        parent = child;
    }
    out.extend_from_slice(&outer.encoded()[..start_of(parent)]);
    if let Token::Array(count) = parent.token() {
        write::array(out, count - 1);
        parent
            .items()
            .filter(|item| !holds(item))
            .for_each(|item| out.extend_from_slice(item.encoded()));
    } else {
        let key = parent
            .members()
            .find(|(_, value)| holds(value))
            .and_then(|(key, _)| key.token().bytes());
        MapEditor::new(parent).without(key).write(out);
    }
    out.extend_from_slice(&outer.encoded()[start_of(parent) + parent.encoded().len()..]);
}
