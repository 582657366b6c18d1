//! MessagePack to Lua.

use std::ops::Range;

use super::stack::{Item, TOP};
use super::{
    ANCHORS, ARRAY_METATABLE, Bridge, Form, Given, KEPT, KEYS, MAP_METATABLE, Scratch, UNREAD,
};
use crate::event::msgpack::{Reader, Token, Value, same_key};
use crate::stage::lua::analysis::Projection;

// How much is kept for the next record: of how many fields, and how much of each.
pub(super) const KEPT_FIELDS: usize = 32;
const KEPT_TABLES: usize = 16;
const KEPT_BYTES: usize = 16 << 10;

/// The keys of one map that the script can reach, in the order of their bytes.
pub struct Shape(pub(super) Vec<Key>);

pub(super) struct Key {
    pub name: Vec<u8>,
    /// Its place in the VM's table of keys.
    pub slot: usize,
    is_read: bool,
    inner: Option<Shape>,
}

impl Shape {
    /// `None` stands for the whole value. Each key is added to `names`.
    pub fn new(projection: &Projection, names: &mut Vec<Vec<u8>>) -> Option<Self> {
        let Projection::Keys(keys) = projection else { return None };
        let keys = keys.iter().map(|(name, inner)| {
            names.push(name.clone());
            let is_read = *inner != Projection::Unread;
            Key { name: name.clone(), slot: names.len(), is_read, inner: Self::new(inner, names) }
        });
        Some(Self(keys.collect()))
    }
}

/// A member of a projected map whose key is in the shape.
#[derive(Clone, Copy)]
pub(super) struct Found<'a> {
    /// The key's position in the shape.
    pub key: usize,
    /// The bytes since the previous found member, which the script cannot reach.
    pub before: &'a [u8],
    pub name: Value<'a>,
    pub value: Value<'a>,
    /// Whether the key comes again, so that this member does not count.
    pub repeated: bool,
}

/// A scalar as Lua sees it. Containers and null have no such form.
#[inline(always)]
pub(super) fn as_item(token: Token<'_>) -> Option<Item<'_>> {
    Some(match token {
        Token::Str(text) | Token::Bin(text) | Token::Ext(_, text) => Item::Text(text),
        Token::Bool(value) => Item::Bool(value),
        Token::Uint(number) => Item::Number(number as f64),
        Token::Int(number) => Item::Number(number as f64),
        Token::F32(number) => Item::Number(number.into()),
        Token::F64(number) => Item::Number(number),
        Token::Nil | Token::Array(_) | Token::Map(_) => return None,
    })
}

/// A key as Lua sees it. One that a table cannot have, or could take for another as with floats,
/// is the string of its MessagePack. A script can then still find and remove the member.
#[inline(always)]
pub(super) fn as_key(key: Value<'_>) -> Item<'_> {
    match key.token() {
        Token::Str(text) | Token::Bin(text) => Item::Text(text),
        Token::Bool(value) => Item::Bool(value),
        Token::Uint(number @ ..0x20_0000_0000_0000) => Item::Number(number as f64),
        Token::Int(number @ -0x1f_ffff_ffff_ffff..) => Item::Number(number as f64),
        _ => Item::Text(key.encoded()),
    }
}

impl<'a> Bridge<'_, 'a> {
    pub(super) fn push_record(&mut self, body: Value<'a>) {
        let shares = self.script.shares_nested;
        match self.shape {
            Some(shape) => self.push_partial(body, shape, shares),
            None => self.push_container(&mut body.reader(), shares),
        }
    }

    fn push_partial(&mut self, map: Value<'a>, shape: &'a Shape, shares: bool) {
        let found = self.find(map, shape);
        self.stack.reserve(4);
        self.stack.push_table(0, shape.0.len());
        for position in found.clone() {
            let Found { key: field, value, repeated: false, .. } = self.scratch.found[position]
            else {
                continue;
            };
            let key = &shape.0[field];
            self.stack.push_item(KEYS, key.slot);
            let push = |bridge: &mut Self, reader: &mut Reader<'a>| match &key.inner {
                Some(inner) if value.is_map() => bridge.push_partial(value, inner, false),
                _ => bridge.push_whole(reader),
            };
            match key.is_read {
                true => self.push_field(shares.then_some(field), &mut value.reader(), push),
                false => self.stack.push_copy(UNREAD),
            }
            self.stack.set(-3);
        }
        self.remember(map, Form::Partial(shape, found));
    }

    /// With the number of a `field`, a table that it had in the record before is used again.
    #[inline(always)]
    fn push_field(
        &mut self,
        field: Option<usize>,
        reader: &mut Reader<'a>,
        push: impl FnOnce(&mut Self, &mut Reader<'a>),
    ) {
        let Some(field) = field.filter(|_| reader.is_at_container()) else {
            return push(self, reader);
        };
        let Scratch { given, kept, .. } = &mut *self.scratch;
        if let Some(tables @ [.., outermost]) = kept.get(field).map(Vec::as_slice)
            && reader.skip_if_equal(outermost.source.encoded())
        {
            given.extend_from_slice(tables);
            return self.stack.push_item(KEPT, field * KEPT_TABLES + tables.len());
        }
        let first = given.len();
        push(self, reader);
        self.share(field, first);
    }

    /// For the tables from `first` on, which make up the value of `field`.
    fn share(&mut self, field: usize, first: usize) {
        let Scratch { given, kept, .. } = &mut *self.scratch;
        let tables = &mut given[first..];
        tables.iter_mut().for_each(|table| table.form = Form::ReadOnly);
        let is_small = |table: &Given<'_>| table.source.encoded().len() <= KEPT_BYTES;
        let fits = tables.len() <= KEPT_TABLES && tables.last().is_some_and(is_small);
        let Some(kept) = kept.get_mut(field).filter(|_| fits) else { return };
        tables.clone_into(kept);
        // Each on its own, since a repeated key leaves a table that the outermost does not hold.
        for number in 1..=tables.len() {
            self.stack.push_item(ANCHORS, first + number);
            self.stack.set_item(KEPT, field * KEPT_TABLES + number);
        }
    }

    fn find(&mut self, map: Value<'a>, shape: &Shape) -> Range<usize> {
        let found = &mut self.scratch.found;
        let first = found.len();
        let mut reader = map.reader();
        reader.token();
        let (members, mut start, mut end) = (reader.rest(), 0, 0);
        for (name, value) in map.members() {
            let member_start = end;
            end += name.encoded().len() + value.encoded().len();
            let Item::Text(text) = as_key(name) else { continue };
            let Some(key) = shape.0.iter().position(|key| same_key(&key.name, text)) else {
                continue;
            };
            if let Some(earlier) = found[first..].iter_mut().rfind(|earlier| earlier.key == key) {
                earlier.repeated = true;
            }
            found.push(Found {
                key,
                before: &members[start..member_start],
                name,
                value,
                repeated: false,
            });
            start = end;
        }
        first..found.len()
    }

    #[inline]
    pub(super) fn push_whole(&mut self, reader: &mut Reader<'a>) {
        if reader.is_at_container() {
            return self.push_container(reader, false);
        }
        let null = if self.script.null_sentinel { Item::Null } else { Item::Nil };
        self.stack.push(as_item(reader.token()).unwrap_or(null));
    }

    fn push_container(&mut self, reader: &mut Reader<'a>, shares: bool) {
        let (stack, start, token) = (self.stack, *reader, reader.token());
        stack.reserve(4);
        let mut metatable = MAP_METATABLE;
        if let Token::Array(items) = token {
            metatable = ARRAY_METATABLE;
            stack.push_table(items, 0);
            for position in 1..=items {
                self.push_whole(reader);
                stack.set_item(-2, position);
            }
        } else if let Token::Map(members) = token {
            stack.push_table(0, members);
            for field in 0..members {
                stack.push(as_key(reader.value()));
                self.push_field(shares.then_some(field), reader, Self::push_whole);
                stack.set(-3);
            }
        }
        // A stateless script can neither look at a metatable nor keep a table for a later call.
        // Only `cjson` needs to know an array then.
        if !self.script.stateless || metatable == ARRAY_METATABLE {
            stack.push_copy(metatable);
            stack.set_metatable(-2);
        }
        self.remember(Value::trusted(reader.since(start)), Form::Whole);
    }

    /// Notes where the table on top came from.
    #[inline]
    fn remember(&mut self, source: Value<'a>, form: Form<'a>) {
        self.scratch.given.push(Given { id: self.stack.table_id(TOP), source, form });
        self.stack.push_copy(TOP);
        self.stack.set_item(ANCHORS, self.scratch.given.len());
    }
}
