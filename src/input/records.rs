//! Writes the records that an input makes itself, and collects them into batches.

use super::{Consumer, SLICE_BYTES};
use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{Token, Value};
use crate::event::{ByTag, Entry, RecordId, Slice, Store, Tag, TagError, Time};

/// Records get fresh ids: nothing tells a resent line or request from one that only looks alike.
pub struct Records<'f, C: Consumer> {
    pub feed: &'f mut C,
    bodies: Vec<u8>,
    lists: ByTag,
    /// The bytes of the entries in `lists`.
    listed: usize,
    next_id: RecordId,
}

impl<'f, C: Consumer> Records<'f, C> {
    pub fn new(feed: &'f mut C, expected_bytes: usize) -> Self {
        let (next_id, bodies) =
            (RecordId::fresh(feed.now()), Vec::with_capacity(expected_bytes.min(SLICE_BYTES)));
        Self { feed, bodies, lists: ByTag::default(), listed: 0, next_id }
    }

    /// For an input that can tell.
    #[inline]
    pub fn set_next_id(&mut self, id: RecordId) {
        self.next_id = id;
    }

    /// `body` appends a map.
    #[inline]
    pub fn add(
        &mut self,
        tag: &str,
        time: Option<Time>,
        body: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), TagError> {
        let (list, start, now) = (self.lists.list(tag)?, self.bodies.len(), self.feed.now());
        body(&mut self.bodies);
        let body = Slice::new(0, start..self.bodies.len());
        list.push(Entry::new(self.next_id, time.unwrap_or(now), now, body));
        (self.next_id, self.listed) = (self.next_id.next(), self.listed + size_of::<Entry>());
        if self.bodies.len() + self.listed >= SLICE_BYTES {
            self.flush();
        }
        Ok(())
    }

    /// Makes a dead letter that shows `text` as text, where it is that.
    pub fn reject_text(
        &mut self,
        tag: &Tag,
        text: &[u8],
        reason: &'static str,
        detail: impl ToString,
    ) {
        let mut entry = Vec::with_capacity(text.len() + 5);
        match str::from_utf8(text) {
            Ok(text) => write::str(&mut entry, text),
            Err(_) => write::bin(&mut entry, text),
        }
        self.feed.reject(tag, &entry, reason, detail);
    }

    pub fn flush(&mut self) {
        let store = Store::new([std::mem::take(&mut self.bodies).into()]);
        std::mem::take(&mut self.lists)
            .into_batches(&store)
            .for_each(|batch| self.feed.push(batch));
        self.listed = 0;
    }
}

/// A map of one text, in place of what `out` held.
pub fn one_field<'o>(key: &str, text: &[u8], out: &'o mut Vec<u8>) -> Value<'o> {
    out.clear();
    write::map(out, 1);
    write::str(out, key);
    write::str(out, text);
    Value::trusted(out)
}

/// Writes `record` without the key `dropped`, and with the members of the map `added`. One whose
/// key the record has takes that place, and the others come last.
pub fn write_amended(
    record: Value<'_>,
    dropped: Option<&[u8]>,
    added: Value<'_>,
    out: &mut Vec<u8>,
) {
    let is_dropped = |key: Value<'_>| dropped.is_some_and(|dropped| key.is_key(dropped));
    let (mut map, mut replaces) = (Open::begin(out), false);
    for (key, value) in record.members().filter(|(key, _)| !is_dropped(*key)) {
        let new = key.token().bytes().and_then(|key| added.get(key));
        replaces |= new.is_some();
        map.len += 1;
        out.extend_from_slice(key.encoded());
        out.extend_from_slice(new.unwrap_or(value).encoded());
    }
    let is_placed = |key: Value<'_>| {
        !is_dropped(key) && matches!(key.token(), Token::Str(key) if record.get(key).is_some())
    };
    for (key, value) in added.members().filter(|(key, _)| !(replaces && is_placed(*key))) {
        map.len += 1;
        out.extend_from_slice(key.encoded());
        out.extend_from_slice(value.encoded());
    }
    map.end_map(out);
}
