//! Lua to MessagePack.
//!
//! Each value is written with a `hint`: what the record had at that path. A scalar that equals its
//! hint keeps its bytes. A map has its hint's keys first, in their order, and then its new keys,
//! sorted. A table that came from the record is its own hint wherever it was moved, and only such
//! a table gets its nulls back.

use std::cmp::Ordering;
use std::ops::Range;

use foldhash::HashMap;

use super::push::{Shape, as_item, as_key};
use super::stack::{Index, Item, TOP, TableId};
use super::{ARRAY_MARK, Bridge, EMPTY_ARRAY_MARK, Form, Given, KEYS, MAP_MARK, Scratch, UNREAD};
use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{MAX_DEPTH, Token, Value, nests_within};

/// Up to this many, a search beats an index.
const FEW: usize = 16;
/// Comparing many split records with an original above this size would take quadratic time.
const SMALL_RECORD_BYTES: usize = 4096;
/// From here on, a float no longer holds every integer.
const EXACT_LIMIT: f64 = (1_u64 << 53) as f64;

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum Unwritable {
    #[error("a {0}, which a record cannot hold")]
    Value(&'static str),
    #[error("a table with a key that is not a string, number or boolean")]
    Key,
    #[error("tables that contain themselves, or nest deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("more data than max_memory")]
    TooLarge,
}

type Result<T> = std::result::Result<T, Unwritable>;

/// One member of a Lua table.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    key: Item<'a>,
    value: Item<'a>,
    /// The last place in `Scratch::originals` with this key.
    original: Option<usize>,
}

/// A key that a record can have, in a form that can be hashed.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum KeyId<'a> {
    Text(&'a [u8]),
    Number(u64),
    Bool(bool),
}

impl<'a> KeyId<'a> {
    fn of(key: Item<'a>) -> Option<Self> {
        match key {
            Item::Text(text) => Some(Self::Text(text)),
            Item::Number(number) => Some(Self::Number(number.to_bits())),
            Item::Bool(value) => Some(Self::Bool(value)),
            _ => None,
        }
    }
}

fn by_key(a: &Member<'_>, b: &Member<'_>) -> Ordering {
    a.key.partial_cmp(&b.key).unwrap_or(Ordering::Equal)
}

impl<'a> Bridge<'_, 'a> {
    /// Writes a returned table: one map like `original`, or an array of them.
    pub(super) fn write_returned(
        &mut self,
        table: Index,
        original: Value<'a>,
    ) -> Result<Range<usize>> {
        let start = self.scratch.out.len();
        self.write_table(table, self.stack.table_id(table), Some(original), 0)?;
        Ok(start..self.scratch.out.len())
    }

    /// Writes the value on top, and pops it. `depth` counts the containers around it.
    #[inline]
    fn write_top(&mut self, item: Item<'_>, hint: Option<Value<'a>>, depth: usize) -> Result<()> {
        match item {
            Item::Table(id) => self.write_table(self.stack.height(), id, hint, depth)?,
            scalar => self.write_scalar(scalar, hint)?,
        }
        self.stack.pop();
        Ok(())
    }

    #[inline]
    fn write_scalar(&mut self, item: Item<'_>, hint: Option<Value<'a>>) -> Result<()> {
        let out = &mut self.scratch.out;
        match (item, hint) {
            (_, Some(hint)) if as_item(hint.token()) == Some(item) => {
                out.extend_from_slice(hint.encoded())
            }
            (Item::Text(text), _) => write::str(out, text),
            (Item::Number(number), _) => self.write_number(number),
            (Item::Bool(value), _) => write::bool(out, value),
            (Item::Nil | Item::Null, _) => write::nil(out),
            (Item::Table(_), _) => return Err(Unwritable::Key),
            (Item::Other(kind), _) => return Err(Unwritable::Value(kind)),
        }
        if self.scratch.out.len() > self.script.max_memory {
            Err(Unwritable::TooLarge)
        } else {
            Ok(())
        }
    }

    fn write_number(&mut self, number: f64) {
        let exact = if number.abs() >= EXACT_LIMIT { self.large_integer(number) } else { None };
        let out = &mut self.scratch.out;
        match exact {
            Some(Token::Uint(integer)) => write::uint(out, integer),
            Some(Token::Int(integer)) => write::int(out, integer),
            _ => write_plain_number(out, number),
        }
    }

    /// The record's one integer that Lua would see as `number`. It keeps a renamed id exact.
    #[cold]
    fn large_integer(&mut self, number: f64) -> Option<Token<'a>> {
        let integers = self.scratch.large_integers.get_or_insert_with(|| {
            let mut integers = HashMap::default();
            for mut reader in self.sources.map(Value::reader) {
                while !reader.rest().is_empty() {
                    let token = reader.token();
                    if let (Token::Uint(_) | Token::Int(_), Some(Item::Number(seen))) =
                        (token, as_item(token))
                    {
                        integers
                            .entry(seen.to_bits())
                            .or_insert(Some(token))
                            .take_if(|known| *known != token);
                    }
                }
            }
            integers
        });
        *integers.get(&number.to_bits())?
    }

    fn write_table(
        &mut self,
        table: Index,
        id: TableId,
        hint: Option<Value<'a>>,
        depth: usize,
    ) -> Result<()> {
        if depth >= MAX_DEPTH {
            return Err(Unwritable::TooDeep);
        }
        if self.scratch.out.len() > self.script.max_memory {
            return Err(Unwritable::TooLarge);
        }
        self.stack.reserve(4);
        let source = match self.given(id) {
            Some(Given { source, form: Form::Partial(shape, found), .. }) => {
                return self.splice(table, source, shape, found, depth + 1);
            }
            // It was inside the record, so it fits at least at the record's first level.
            Some(Given { source, form: Form::ReadOnly, .. }) => {
                let fits = depth <= 1 || nests_within(source, MAX_DEPTH - depth);
                self.scratch.out.extend_from_slice(source.encoded());
                return if fits { Ok(()) } else { Err(Unwritable::TooDeep) };
            }
            given => given.map(|given| given.source),
        };
        let first = self.collect(table);
        let last_position =
            self.scratch.members[first..].iter().filter_map(|member| position(member.key)).max();
        let may_be_marked = source.is_none() || !self.script.stateless;
        let is_array = match may_be_marked.then(|| self.stack.mark(table)).flatten() {
            Some(ARRAY_MARK) => true,
            Some(MAP_MARK) => false,
            Some(EMPTY_ARRAY_MARK) if first == self.scratch.members.len() => true,
            _ => source.map_or(last_position.is_some(), |source| !source.is_map()),
        };
        let hint = source.or(hint);
        if is_array {
            self.scratch.members.truncate(first);
            return self.write_array(
                table,
                last_position.unwrap_or(0),
                hint,
                source.is_some(),
                depth,
            );
        }
        self.write_map(table, first, hint, source.is_some(), depth + 1)?;
        self.scratch.members.truncate(first);
        Ok(())
    }

    fn given(&mut self, id: TableId) -> Option<Given<'a>> {
        let Scratch { given, given_index: index, searches, .. } = &mut *self.scratch;
        *searches += 1;
        if given.len().min(*searches) <= FEW {
            return given.iter().rfind(|given| given.id == id).cloned();
        }
        if index.is_empty() {
            index.extend(given.iter().enumerate().map(|(position, given)| (given.id, position)));
        }
        index.get(&id).map(|&position| given[position].clone())
    }

    /// Adds the table's members to `Scratch::members`, and tells where they start.
    fn collect(&mut self, table: Index) -> usize {
        let (stack, members) = (self.stack, &mut self.scratch.members);
        let first = members.len();
        stack.push_nil();
        while stack.next(table) {
            members.push(Member { key: stack.item(-2), value: stack.item(TOP), original: None });
            stack.pop();
        }
        first
    }

    /// Holes become null, and keys that are not positions vanish, as in Fluent Bit.
    fn write_array(
        &mut self,
        table: Index,
        last: usize,
        hint: Option<Value<'a>>,
        was_given: bool,
        depth: usize,
    ) -> Result<()> {
        if last > self.script.max_memory.min(i32::MAX as usize) {
            return Err(Unwritable::TooLarge);
        }
        // An array at the top holds records, each of which is compared with the original.
        let affordable =
            |hint: &Value<'_>| last <= FEW || hint.encoded().len() <= SMALL_RECORD_BYTES;
        let each = hint.filter(|hint| depth == 0 && hint.is_map() && affordable(hint));
        let mut hints = hint.unwrap_or(Value::EMPTY_MAP).items();
        let mut array = Open::begin(&mut self.scratch.out);
        for position in 1..=last {
            self.stack.push_item(table, position);
            self.write_top(self.stack.item(TOP), hints.next().or(each), depth + 1)?;
        }
        array.len = last;
        let trailing = hints.len();
        if was_given && !self.script.null_sentinel && hints.all(|item| item.token() == Token::Nil) {
            (0..trailing).for_each(|_| write::nil(&mut self.scratch.out));
            array.len += trailing;
        }
        array.end_array(&mut self.scratch.out);
        Ok(())
    }

    fn write_map(
        &mut self,
        table: Index,
        first: usize,
        hint: Option<Value<'a>>,
        was_given: bool,
        depth: usize,
    ) -> Result<()> {
        let originals = self.pair_with_originals(first, hint.unwrap_or(Value::EMPTY_MAP));
        let mut map = Open::begin(&mut self.scratch.out);
        for place in originals.clone() {
            let (key, value, member) = self.scratch.originals[place];
            match member.map(|member| self.scratch.members[member]) {
                Some(member) if member.original == Some(place) => {
                    self.scratch.out.extend_from_slice(key.encoded());
                    self.write_member(table, member, Some(value), depth)?;
                }
                None if was_given && self.is_hidden_null(value) => {
                    self.scratch.out.extend_from_slice(key.encoded());
                    self.scratch.out.extend_from_slice(value.encoded());
                }
                _ => continue,
            }
            map.len += 1;
        }
        self.scratch.originals.truncate(originals.start);

        let members = &mut self.scratch.members;
        members.extract_if(first.., |member| member.original.is_some()).for_each(drop);
        members[first..].sort_unstable_by(by_key);
        for position in first..members.len() {
            let member = self.scratch.members[position];
            if matches!(member.key, Item::Null | Item::Other(_)) {
                return Err(Unwritable::Key);
            }
            self.write_scalar(member.key, None)?;
            self.write_member(table, member, None, depth)?;
            map.len += 1;
        }
        map.end_map(&mut self.scratch.out);
        Ok(())
    }

    /// Lists the members of `original`, each with the table's member of the same key.
    fn pair_with_originals(&mut self, first: usize, original: Value<'a>) -> Range<usize> {
        let Scratch { members, originals, member_index: index, .. } = &mut *self.scratch;
        let (members, start) = (&mut members[first..], originals.len());
        let is_indexed = members.len() > FEW && original.members().len() > 0;
        if is_indexed {
            let keys = members.iter().enumerate();
            index.extend(keys.filter_map(|(at, member)| Some((KeyId::of(member.key)?, at))));
        }
        for (name, value) in original.members() {
            let key = as_key(name);
            let position = match is_indexed {
                true => KeyId::of(key).and_then(|key| index.get(&key).copied()),
                false => members.iter().position(|member| member.key == key),
            };
            if let Some(position) = position {
                members[position].original = Some(originals.len());
            }
            originals.push((name, value, position.map(|position| first + position)));
        }
        if is_indexed {
            index.clear();
            // Clearing takes as long as the largest table so far was large.
            index.shrink_to(4 * members.len());
        }
        start..originals.len()
    }

    #[inline]
    fn write_member(
        &mut self,
        table: Index,
        member: Member<'a>,
        hint: Option<Value<'a>>,
        depth: usize,
    ) -> Result<()> {
        if !matches!(member.value, Item::Table(_)) {
            return self.write_scalar(member.value, hint);
        }
        self.stack.push(member.key);
        self.stack.get(table);
        self.write_top(self.stack.item(TOP), hint, depth)
    }

    /// Writes a partial table into the map that it was made from.
    fn splice(
        &mut self,
        table: Index,
        source: Value<'a>,
        shape: &'a Shape,
        found: Range<usize>,
        depth: usize,
    ) -> Result<()> {
        let mut reader = source.reader();
        reader.token();
        let (mut rest, unread) = (reader.rest(), Item::Table(self.stack.table_id(UNREAD)));
        let mut map = Open::begin(&mut self.scratch.out);
        map.len = source.members().len() - found.len();
        for position in found.clone() {
            let member = self.scratch.found[position];
            rest = &rest[member.before.len()
                + member.name.encoded().len()
                + member.value.encoded().len()..];
            self.scratch.out.extend_from_slice(member.before);
            let item = self.push_member(table, shape, member.key);
            let restored = item == Item::Nil && self.is_hidden_null(member.value);
            if restored || (item != Item::Nil && !member.repeated) {
                map.len += 1;
                self.scratch.out.extend_from_slice(member.name.encoded());
                if item != unread {
                    self.write_top(item, Some(member.value), depth)?;
                    continue;
                }
                self.scratch.out.extend_from_slice(member.value.encoded());
            }
            self.stack.pop();
        }
        self.scratch.out.extend_from_slice(rest);
        for (key, name) in shape.0.iter().map(|key| &key.name).enumerate() {
            if self.scratch.found[found.clone()].iter().any(|member| member.key == key) {
                continue;
            }
            match self.push_member(table, shape, key) {
                Item::Nil => self.stack.pop(),
                item => {
                    map.key(&mut self.scratch.out, name);
                    self.write_top(item, None, depth)?;
                }
            }
        }
        map.end_map(&mut self.scratch.out);
        Ok(())
    }

    /// Whether the script got nil for `value`, and so could not have meant to remove it.
    fn is_hidden_null(&self, value: Value<'_>) -> bool {
        !self.script.null_sentinel && value.token() == Token::Nil
    }

    #[inline]
    fn push_member(&self, table: Index, shape: &Shape, key: usize) -> Item<'a> {
        self.stack.push_item(KEYS, shape.0[key].slot);
        self.stack.get(table);
        self.stack.item(TOP)
    }
}

/// Lua has one kind of number, so a whole one becomes an integer.
#[inline]
pub(super) fn write_plain_number(out: &mut Vec<u8>, number: f64) {
    if number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
        write::int(out, number as i64);
    } else {
        write::float(out, number);
    }
}

pub(super) fn position(key: Item<'_>) -> Option<usize> {
    match key {
        Item::Number(number) if number >= 1.0 && number.fract() == 0.0 => Some(number as usize),
        _ => None,
    }
}
