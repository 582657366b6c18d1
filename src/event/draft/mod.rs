//! A map under a series of edits, at any depth.
//!
//! - A draft is a list of members that point into the original. Only the containers on the way to
//!   an edit are taken apart; all else keeps its bytes and its order.
//! - Those containers form a stack in `members`. The methods work on its top, the open level.
//! - Of a repeated key the last counts. An edit that names the key drops the others, so that none
//!   of them comes to light later.
//! - The result never nests deeper than `MAX_DEPTH`.
//! - After an error, a draft is good for nothing but opening the next map. Its memory is reused.

mod free_keys;
mod pieces;
mod values;

use std::mem::replace;

use self::free_keys::Claims;
pub use self::pieces::{Member, Piece};
use self::pieces::{Names, Pieces};
use super::msgpack::{MAX_DEPTH, Token, Value, nests_within, write};
use super::{FieldPath, PathPart};

/// Why a [`Draft`] cannot be changed so.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    /// The way to the field leads through a value that is no map.
    #[error("the way to a field leads through a value that cannot hold it")]
    Blocked,
    /// The record would nest too deeply.
    #[error("the record would nest more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

/// A record's body under a series of edits: see [`Emitter::edit`](crate::Emitter::edit). Use one for
/// a whole batch, since it keeps its memory.
#[derive(Default)]
pub struct Draft<'a> {
    pieces: Pieces<'a>,
    members: Vec<Member>,
    level: Level,
    names: Names,
    claims: Claims,
}

#[derive(Default)]
struct Level {
    /// Where its members start.
    first: usize,
    /// The containers around it.
    depth: usize,
    is_list: bool,
    is_changed: bool,
}

impl<'a> Draft<'a> {
    #[inline]
    pub(crate) fn open(&mut self, map: Value<'a>) {
        self.members.clear();
        self.level = Level::default();
        self.pieces.open(map, &mut self.members);
    }

    /// The map as it was opened.
    pub(crate) fn original(&self) -> Value<'a> {
        Value::trusted(self.pieces.original)
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.level.is_changed
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open_members().is_empty()
    }

    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        self.write_with(Value::EMPTY_MAP, out);
    }

    /// Writes the members of `map` after its own, whatever their keys, without taking `map` apart.
    #[inline]
    pub(crate) fn write_with(&self, map: Value<'_>, out: &mut Vec<u8>) {
        let mut added = map.reader();
        let Token::Map(count) = added.token() else { unreachable!("only a map has members") };
        write::map(out, self.members.len() + count);
        for member in &self.members {
            out.extend_from_slice(self.value(member.key).encoded());
            out.extend_from_slice(self.value(member.value).encoded());
        }
        out.extend_from_slice(added.rest());
    }

    /// Whether the open map has any of the keys of `map`.
    #[inline]
    pub(crate) fn shares_a_key(&mut self, map: Value<'_>) -> bool {
        self.names.fill(&self.pieces, &self.members[self.level.first..]);
        let mut keys = map.members().filter_map(|(key, _)| key.token().bytes());
        keys.any(|key| self.names.has(&self.pieces, key))
    }

    #[inline]
    pub(crate) fn value(&self, piece: Piece) -> Value<'_> {
        self.pieces.get(piece)
    }

    pub(crate) fn name(&self, member: Member) -> Option<&[u8]> {
        self.pieces.name(member)
    }

    /// Keeps the one value that `write` appends.
    #[inline]
    pub(crate) fn store(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Piece {
        self.pieces.store(write)
    }

    pub(crate) fn store_map(&mut self, members: &[Member]) -> Piece {
        self.pieces.pack(members, false)
    }

    pub(crate) fn find(&self, field: &FieldPath) -> Option<Piece> {
        let top = self.get(&field.parts()[0])?;
        Some(self.pieces.part_of(top, field.descend(self.value(top))?))
    }

    /// A field that exists keeps its place. A new one comes last, in maps that are made as needed.
    pub(crate) fn set(&mut self, field: &FieldPath, value: Piece) -> Result<(), EditError> {
        let (parents, last) = field.split();
        self.descend(parents, true, |draft| {
            draft.check_depth(value)?;
            draft.place(last, value)
        })
    }

    /// Takes the field out, if it is there.
    pub fn remove(&mut self, field: &FieldPath) -> Result<(), EditError> {
        let (parents, last) = field.split();
        self.within(parents, |draft| {
            draft.remove_member(last);
            Ok(())
        })
    }

    /// Replaces what is at `to`. Within its map, the field keeps its place.
    pub fn rename(&mut self, from: &FieldPath, to: &FieldPath) -> Result<(), EditError> {
        let Some(value) = self.find(from) else { return Ok(()) };
        match (from.split(), to.split()) {
            ((parents, old @ PathPart::Key(_)), (others, new @ PathPart::Key(key)))
                if parents == others =>
            {
                self.within(parents, |draft| {
                    draft.remove_member(new);
                    if let Some(position) = draft.single_out(old) {
                        draft.members[position].key = draft.store(|out| write::str(out, key));
                        draft.level.is_changed = true;
                    }
                    Ok(())
                })
            }
            _ => self.remove(from).and_then(|()| self.set(to, value)),
        }
    }

    /// Runs `edit` with the container at the end of `way` as the open level, if there is one.
    pub(crate) fn within<E: From<EditError>>(
        &mut self,
        way: &[PathPart],
        edit: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.descend(way, false, edit)
    }

    /// A member of the open level.
    #[inline]
    pub(crate) fn get(&self, part: &PathPart) -> Option<Piece> {
        self.position(part).map(|position| self.members[position].value)
    }

    pub(crate) fn remove_member(&mut self, part: &PathPart) {
        if let Some(position) = self.single_out(part) {
            self.members.remove(position);
            self.level.is_changed = true;
        }
    }

    /// Moves members of the open map to `taken`. `picks` gets the key, if it is text, and the value.
    pub(crate) fn take_if<E>(
        &mut self,
        taken: &mut Vec<Member>,
        mut picks: impl FnMut(Option<&[u8]>, Value<'_>) -> Result<bool, E>,
    ) -> Result<(), E> {
        if self.level.is_list {
            return Ok(());
        }
        let mut kept = self.level.first;
        for position in self.level.first..self.members.len() {
            let member = self.members[position];
            if picks(self.name(member), self.value(member.value))? {
                taken.push(member);
                self.level.is_changed = true;
            } else {
                self.members[kept] = member;
                kept += 1;
            }
        }
        self.members.truncate(kept);
        Ok(())
    }

    /// Returns what was just taken from the open map, to its start or its end.
    pub(crate) fn put_back(&mut self, taken: &[Member], at_start: bool) {
        self.members.extend_from_slice(taken);
        if at_start {
            self.members[self.level.first..].rotate_right(taken.len());
        }
    }

    /// Appends the members of a map to `members`.
    pub(crate) fn unpack(&self, map: Piece, members: &mut Vec<Member>) {
        self.pieces.unpack(map, members);
    }

    /// Gives the open map the members of `map` in place of its own. `map` must nest no deeper.
    pub(crate) fn replace_members(&mut self, map: Piece) {
        self.members.truncate(self.level.first);
        self.pieces.unpack(map, &mut self.members);
        self.level.is_changed = true;
    }

    /// Takes `removed` off the start of a member's key, if it is there, and puts `added` in front.
    pub(crate) fn change_prefix(&mut self, member: &mut Member, removed: &[u8], added: &[u8]) {
        let Some(name) = self.name(*member) else { return };
        // An empty slice points nowhere, and `memcmp` takes a hundred cycles to find that out.
        let has_prefix = !removed.is_empty() && name.starts_with(removed);
        let kept = name.len() - if has_prefix { removed.len() } else { 0 };
        if kept < name.len() || !added.is_empty() {
            member.key = self.pieces.store_key(added, member.key, kept);
        }
    }

    /// Moves `new` to the end of the map at `way`, which is made if it is missing. Without
    /// `overwrites`, those whose key is taken stay in `new`.
    pub(crate) fn merge(
        &mut self,
        way: &[PathPart],
        new: &mut Vec<Member>,
        overwrites: bool,
    ) -> Result<(), EditError> {
        self.descend(way, true, |draft| {
            draft.check_room(new)?;
            let (Self { pieces, members, level, names, .. }, count) = (draft, new.len());
            if overwrites {
                names.fill(pieces, new);
                members
                    .extract_if(level.first.., |old| names.has_that_of(pieces, *old))
                    .for_each(drop);
                members.append(new);
            } else {
                names.fill(pieces, &members[level.first..]);
                members.extend(new.extract_if(.., |new| !names.has_that_of(pieces, *new)));
            }
            level.is_changed |= new.len() < count;
            Ok(())
        })
    }

    /// Gives each member of the open map the value that `new` has for its key, if any.
    pub(crate) fn update(&mut self, new: &[Member]) -> Result<(), EditError> {
        self.check_room(new)?;
        let Self { pieces, members, level, names, .. } = self;
        names.fill(pieces, new);
        for old in &mut members[level.first..] {
            if let Some(value) = pieces.name(*old).and_then(|name| names.value_of(pieces, name)) {
                (old.value, level.is_changed) = (value, true);
            }
        }
        Ok(())
    }

    /// With `creates`, what is missing or null on the way becomes a map.
    fn descend<E: From<EditError>>(
        &mut self,
        way: &[PathPart],
        creates: bool,
        edit: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some((part, rest)) = way.split_first() else { return edit(self) };
        let found = self.single_out(part).map(|position| self.members[position].value);
        let is_list = match found.map(|found| self.value(found).token()) {
            Some(Token::Map(_)) => false,
            Some(Token::Array(_)) => true,
            _ if !creates => return Ok(()),
            None | Some(Token::Nil) => false,
            Some(_) => return Err(EditError::Blocked.into()),
        };
        let (first, depth) = (self.members.len(), self.level.depth + 1);
        if depth >= MAX_DEPTH {
            return Err(EditError::TooDeep.into());
        }
        let outer = replace(&mut self.level, Level { first, depth, is_list, is_changed: false });
        if let Some(found) = found {
            self.pieces.unpack(found, &mut self.members);
        }
        self.descend(rest, creates, edit)?;
        let is_changed = replace(&mut self.level, outer).is_changed;
        let packed = is_changed.then(|| self.pieces.pack(&self.members[first..], is_list));
        self.members.truncate(first);
        packed.map_or(Ok(()), |packed| Ok(self.place(part, packed)?))
    }

    fn place(&mut self, part: &PathPart, value: Piece) -> Result<(), EditError> {
        if let Some(position) = self.single_out(part) {
            let old = replace(&mut self.members[position].value, value);
            self.level.is_changed = self.level.is_changed || self.value(old) != self.value(value);
            return Ok(());
        }
        let key = part.key().filter(|_| !self.level.is_list).ok_or(EditError::Blocked)?;
        let key = self.store(|out| write::str(out, key));
        self.members.push(Member { key, value });
        self.level.is_changed = true;
        Ok(())
    }

    fn check_room(&self, new: &[Member]) -> Result<(), EditError> {
        if self.level.is_list {
            return Err(EditError::Blocked);
        }
        new.iter().try_for_each(|member| self.check_depth(member.value))
    }

    /// Any value that is fit to be in a record is fit for its top.
    fn check_depth(&self, value: Piece) -> Result<(), EditError> {
        let depth = self.level.depth;
        let fits = depth == 0 || nests_within(self.value(value), MAX_DEPTH - 1 - depth);
        if fits { Ok(()) } else { Err(EditError::TooDeep) }
    }

    #[inline]
    fn open_members(&self) -> &[Member] {
        &self.members[self.level.first..]
    }

    #[inline]
    fn position(&self, part: &PathPart) -> Option<usize> {
        let members = self.open_members();
        let position = if self.level.is_list {
            part.position(members.len())
        } else {
            let key = part.key()?;
            members.iter().rposition(|member| self.value(member.key).is_key(key))
        };
        Some(self.level.first + position?)
    }

    /// The position of a member, after others with its key are dropped.
    #[inline]
    fn single_out(&mut self, part: &PathPart) -> Option<usize> {
        let position = self.position(part)?;
        let Some(key) = part.key() else { return Some(position) };
        let repeats = |member: &mut Member| self.pieces.get(member.key).is_key(key);
        let dropped = self.members.extract_if(self.level.first..position, repeats).count();
        self.level.is_changed |= dropped > 0;
        Some(position - dropped)
    }
}
