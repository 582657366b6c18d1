use foldhash::HashSet;
use smallvec::SmallVec;

use super::msgpack::Value;
use super::msgpack::write::Open;

/// Writes a changed copy of a map. Members that no change names keep their bytes and their order.
pub struct MapEditor<'a> {
    original: Value<'a>,
    removed: SmallVec<[&'a [u8]; 4]>,
    merged: Value<'a>,
}

impl<'a> MapEditor<'a> {
    /// Up to this many comparisons, a search is faster than a set.
    const SEARCH_LIMIT: usize = 256;

    pub fn new(original: Value<'a>) -> Self {
        Self { original, removed: SmallVec::new(), merged: Value::EMPTY_MAP }
    }

    #[must_use]
    pub fn without(mut self, keys: impl IntoIterator<Item = &'a [u8]>) -> Self {
        self.removed.extend(keys);
        self
    }

    /// Adds the members of `map` after the others. Keys that the map already has keep their value.
    #[must_use]
    pub fn filled_from(self, merged: Value<'a>) -> Self {
        Self { merged, ..self }
    }

    /// Tells how many members could not be added, because their key was taken.
    pub fn write(&self, out: &mut Vec<u8>) -> usize {
        let mut map = Open::begin(out);
        let mut copy = |key: Value<'_>, value: Value<'_>| {
            map.len += 1;
            out.extend_from_slice(key.encoded());
            out.extend_from_slice(value.encoded());
        };
        let mut kept = SmallVec::<[&[u8]; 16]>::new();
        for (key, value) in self.original.members() {
            let name = key.token().bytes();
            if name.is_none_or(|name| !self.removed.contains(&name)) {
                kept.extend(name);
                copy(key, value);
            }
        }
        let added = self.merged.members();
        let index: Option<HashSet<_>> =
            (kept.len() * added.len() > Self::SEARCH_LIMIT).then(|| kept.iter().copied().collect());
        let taken = |name: &[u8]| {
            index.as_ref().map_or_else(|| kept.contains(&name), |index| index.contains(name))
        };
        let mut shadowed = 0;
        for (key, value) in added {
            if key.token().bytes().is_some_and(taken) {
                shadowed += 1;
            } else {
                copy(key, value);
            }
        }
        map.end_map(out);
        shadowed
    }
}
