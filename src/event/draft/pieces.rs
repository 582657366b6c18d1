//! The bytes behind a draft: those of the original, and after them all that edits wrote.

use crate::event::msgpack::{Token, Value, write};

/// One value in a [`Draft`](super::Draft). It is good until the draft opens another map.
#[derive(Debug, Clone, Copy, Default)]
pub struct Piece {
    start: usize,
    end: usize,
}

/// A key with its value. The items of a list have empty keys.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub(super) key: Piece,
    pub(super) value: Piece,
}

#[derive(Default)]
pub(super) struct Pieces<'a> {
    pub original: &'a [u8],
    added: Vec<u8>,
    /// The longest value of the map before. A neighbour tends to repeat it, which spares a walk.
    repeated: &'a [u8],
}

impl<'a> Pieces<'a> {
    /// Forgets all pieces, and appends the members of `map`.
    #[inline]
    pub fn open(&mut self, map: Value<'a>, members: &mut Vec<Member>) {
        self.original = map.encoded();
        self.added.clear();
        self.unpack(Piece { start: 0, end: self.original.len() }, members);
        let values = members.iter().map(|member| member.value);
        let longest = values.max_by_key(|value| value.end - value.start).unwrap_or_default();
        self.repeated = &self.original[longest.start..longest.end];
    }

    #[inline]
    pub fn get(&self, piece: Piece) -> Value<'_> {
        Value::trusted(self.bytes(piece))
    }

    #[inline(always)]
    fn bytes(&self, piece: Piece) -> &[u8] {
        match piece.start.checked_sub(self.original.len()) {
            Some(start) => &self.added[start..piece.end - self.original.len()],
            None => &self.original[piece.start..piece.end],
        }
    }

    /// `None` for a key that is not text.
    #[inline]
    pub fn name(&self, member: Member) -> Option<&[u8]> {
        self.get(member.key).token().bytes()
    }

    /// The piece for `inner`, which must lie in `outer`.
    pub fn part_of(&self, outer: Piece, inner: Value<'_>) -> Piece {
        let offset = inner.encoded().as_ptr().addr() - self.get(outer).encoded().as_ptr().addr();
        Piece { start: outer.start + offset, end: outer.start + offset + inner.encoded().len() }
    }

    #[inline]
    pub fn store(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Piece {
        let start = self.end();
        write(&mut self.added);
        Piece { start, end: self.end() }
    }

    /// Stores `prefix` and the last `kept` bytes of `key` as one string.
    pub fn store_key(&mut self, prefix: &[u8], key: Piece, kept: usize) -> Piece {
        let Piece { start, .. } = self.store(|out| {
            write::str_header(out, prefix.len() + kept);
            out.extend_from_slice(prefix);
        });
        self.repeat(Piece { start: key.end - kept, end: key.end });
        Piece { start, end: self.end() }
    }

    /// Appends the members of a map or the items of a list.
    #[inline]
    pub fn unpack(&self, container: Piece, members: &mut Vec<Member>) {
        let mut reader = self.get(container).reader();
        let (count, has_keys) = match reader.token() {
            Token::Map(count) => (count, true),
            Token::Array(count) => (count, false),
            _ => return,
        };
        let mut start = container.end - reader.rest().len();
        for left in (0..count).rev() {
            let middle = start + if has_keys { reader.value().encoded().len() } else { 0 };
            // The last value runs to the end, so there is no need to walk it.
            let end = if left == 0 {
                container.end
            } else if Value::trusted(self.repeated).is_map() && reader.skip_if_equal(self.repeated)
            {
                middle + self.repeated.len()
            } else {
                middle + reader.value().encoded().len()
            };
            members.push(Member {
                key: Piece { start, end: middle },
                value: Piece { start: middle, end },
            });
            start = end;
        }
    }

    pub fn pack(&mut self, members: &[Member], is_list: bool) -> Piece {
        let header = if is_list { write::array } else { write::map };
        let Piece { start, .. } = self.store(|out| header(out, members.len()));
        for member in members {
            self.repeat(member.key);
            self.repeat(member.value);
        }
        Piece { start, end: self.end() }
    }

    fn repeat(&mut self, Piece { start, end }: Piece) {
        match start.checked_sub(self.original.len()) {
            Some(start) => self.added.extend_from_within(start..end - self.original.len()),
            None => self.added.extend_from_slice(&self.original[start..end]),
        }
    }

    #[inline]
    fn end(&self) -> usize {
        self.original.len() + self.added.len()
    }
}

/// The keys of some members, without their headers, to look up many others in.
#[derive(Default)]
pub(super) struct Names(Vec<Member>);

impl Names {
    /// Up to this many, a search is faster than sorting.
    const SEARCH_LIMIT: usize = 16;

    pub fn fill(&mut self, pieces: &Pieces<'_>, members: &[Member]) {
        self.0.clear();
        self.0.extend(members.iter().filter_map(|&member| {
            let key = Piece { start: member.key.end - pieces.name(member)?.len(), ..member.key };
            Some(Member { key, ..member })
        }));
        if self.0.len() > Self::SEARCH_LIMIT {
            self.0.sort_unstable_by_key(|it| (pieces.bytes(it.key), it.key.start));
        }
    }

    pub fn has_that_of(&self, pieces: &Pieces<'_>, member: Member) -> bool {
        pieces.name(member).is_some_and(|name| self.has(pieces, name))
    }

    #[inline]
    pub fn has(&self, pieces: &Pieces<'_>, name: &[u8]) -> bool {
        self.value_of(pieces, name).is_some()
    }

    /// That of the last member with this key.
    #[inline]
    pub fn value_of(&self, pieces: &Pieces<'_>, name: &[u8]) -> Option<Piece> {
        let mut candidates = &self.0[..];
        if candidates.len() > Self::SEARCH_LIMIT {
            let end = candidates.partition_point(|it| pieces.bytes(it.key) <= name);
            candidates = &candidates[end.saturating_sub(1)..end];
        }
        let is_it = |key: Piece| key.end - key.start == name.len() && pieces.bytes(key) == name;
        candidates.iter().rfind(|it| is_it(it.key)).map(|it| it.value)
    }
}
