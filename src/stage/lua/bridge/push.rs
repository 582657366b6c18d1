//! MessagePack to Lua.

use std::ops::Range;

use super::stack::{Item, TOP};
use super::{ANCHORS, ARRAY_METATABLE, Bridge, Given, KEYS, MAP_METATABLE};
use crate::event::msgpack::{Reader, Token, Value, same_key};
use crate::stage::lua::analysis::Projection;

/// The keys of one map that the script can reach, in the order of their bytes.
pub struct Shape(pub(super) Vec<Key>);

pub(super) struct Key {
    pub name: Vec<u8>,
    /// Its place in the VM's table of keys.
    pub slot: usize,
    inner: Option<Shape>,
}

impl Shape {
    /// `None` stands for the whole value. Each key is added to `names`.
    pub fn new(projection: &Projection, names: &mut Vec<Vec<u8>>) -> Option<Self> {
        let Projection::Keys(keys) = projection else { return None };
        let keys = keys.iter().map(|(name, inner)| {
            names.push(name.clone());
            Key { name: name.clone(), slot: names.len(), inner: Self::new(inner, names) }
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
    pub(super) fn push_part(&mut self, value: Value<'a>, shape: Option<&'a Shape>) {
        let Some(shape) = shape.filter(|_| value.is_map()) else {
            return self.push_whole(&mut value.reader());
        };
        let found = self.find(value, shape);
        self.stack.reserve(4);
        self.stack.push_table(0, shape.0.len());
        for position in found.clone() {
            let member = self.scratch.found[position];
            if !member.repeated {
                let key = &shape.0[member.key];
                self.stack.push_item(KEYS, key.slot);
                self.push_part(member.value, key.inner.as_ref());
                self.stack.set(-3);
            }
        }
        self.remember(value, Some((shape, found)));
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
        let start = *reader;
        match reader.token() {
            token @ (Token::Array(_) | Token::Map(_)) => self.push_container(token, start, reader),
            token => self.stack.push(as_item(token).unwrap_or(if self.script.null_sentinel {
                Item::Null
            } else {
                Item::Nil
            })),
        }
    }

    fn push_container(&mut self, token: Token<'a>, start: Reader<'a>, reader: &mut Reader<'a>) {
        let stack = self.stack;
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
            for _ in 0..members {
                stack.push(as_key(reader.value()));
                self.push_whole(reader);
                stack.set(-3);
            }
        }
        // A stateless script can neither look at a metatable nor keep a table for a later call.
        // Only `cjson` needs to know an array then.
        if !self.script.stateless || metatable == ARRAY_METATABLE {
            stack.push_copy(metatable);
            stack.set_metatable(-2);
        }
        self.remember(Value::trusted(reader.since(start)), None);
    }

    /// Notes where the table on top came from.
    #[inline]
    fn remember(&mut self, source: Value<'a>, partial: Option<(&'a Shape, Range<usize>)>) {
        self.scratch.given.push(Given { id: self.stack.table_id(TOP), source, partial });
        self.stack.push_copy(TOP);
        self.stack.set_item(ANCHORS, self.scratch.given.len());
    }
}
