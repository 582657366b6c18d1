//! Values that belong to no record, between Lua and MessagePack, under the rules of `cjson`.

use std::cmp::Ordering;

use mlua::{Lua, Table};

use super::pull::{position, write_plain_number};
use super::push::{as_item, as_key};
use super::stack::{self, Index, Item, Stack, TOP};
use super::{ARRAY_MARK, EMPTY_ARRAY_MARK};
use crate::event::msgpack::{Reader, Token, Value, write};

pub const TOO_LARGE: &str = "Cannot serialise, more data than max_memory";

/// The metatables of new arrays.
pub struct ArrayMarks<'m> {
    pub empty: &'m Table,
    pub filled: Option<&'m Table>,
}

/// Null becomes the sentinel. `value` must not nest deeply.
pub fn to_lua(lua: &Lua, value: Value<'_>, marks: ArrayMarks<'_>) -> mlua::Result<mlua::Value> {
    let slots = (marks.empty, marks.filled.cloned());
    let (_, _, made): (mlua::Value, mlua::Value, _) =
        stack::protected_with_results(lua, slots, |stack| push(stack, &mut value.reader()))?;
    Ok(made)
}

fn push(stack: Stack, reader: &mut Reader<'_>) {
    stack.reserve(3);
    match reader.token() {
        Token::Array(items) => {
            stack.push_table(items, 0);
            for position in 1..=items {
                push(stack, reader);
                stack.set_item(-2, position);
            }
            stack.push_copy(if items == 0 { 1 } else { 2 });
            stack.set_metatable(-2);
        }
        Token::Map(members) => {
            stack.push_table(0, members);
            for _ in 0..members {
                stack.push(as_key(reader.value()));
                push(stack, reader);
                stack.set(-3);
            }
        }
        scalar => stack.push(as_item(scalar).unwrap_or(Item::Null)),
    }
}

pub struct Rules {
    pub max_depth: usize,
    pub max_bytes: usize,
    /// Significant digits. `None` keeps them all.
    pub precision: Option<usize>,
    pub empty_is_map: bool,
    /// NaN and the infinities become null, and are no error.
    pub invalid_numbers: bool,
    /// An array is sparse if it is longer than `sparse_safe`, and than this many times its items.
    pub sparse_ratio: usize,
    pub sparse_safe: usize,
    pub sparse_is_map: bool,
}

/// Keys are sorted, so equal tables give equal bytes. The inner error is for the script.
pub fn from_lua(
    lua: &Lua,
    value: &mlua::Value,
    rules: &Rules,
) -> mlua::Result<Result<Vec<u8>, String>> {
    let (mut out, mut keys, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
    stack::protected(lua, value, |stack| {
        outcome = Writer { stack, rules, out: &mut out, keys: &mut keys }.write_top(0);
    })?;
    Ok(outcome.map(|()| out))
}

struct Writer<'w, 'a> {
    stack: Stack,
    rules: &'w Rules,
    out: &'w mut Vec<u8>,
    /// Those of every table that is being written, outermost first.
    keys: &'w mut Vec<Item<'a>>,
}

impl Writer<'_, '_> {
    /// Writes the value on top, and pops it.
    fn write_top(&mut self, depth: usize) -> Result<(), String> {
        match self.stack.item(TOP) {
            Item::Nil | Item::Null => write::nil(self.out),
            Item::Bool(value) => write::bool(self.out, value),
            Item::Text(text) => write::str(self.out, text),
            Item::Number(number) => self.write_number(number)?,
            Item::Table(_) => self.write_table(self.stack.height(), depth + 1)?,
            Item::Other(kind) => {
                return Err(format!("Cannot serialise {kind}: type not supported"));
            }
        }
        self.stack.pop();
        if self.out.len() > self.rules.max_bytes {
            return Err(TOO_LARGE.to_owned());
        }
        Ok(())
    }

    fn write_number(&mut self, number: f64) -> Result<(), String> {
        if !number.is_finite() && !self.rules.invalid_numbers {
            return Err("Cannot serialise number: must not be NaN or Infinity".to_owned());
        }
        let round = |digits: usize| format!("{number:.*e}", digits.saturating_sub(1)).parse().ok();
        write_plain_number(self.out, self.rules.precision.and_then(round).unwrap_or(number));
        Ok(())
    }

    fn write_table(&mut self, table: Index, depth: usize) -> Result<(), String> {
        if depth > self.rules.max_depth {
            return Err(format!("Cannot serialise, excessive nesting ({depth})"));
        }
        let (stack, first) = (self.stack, self.keys.len());
        stack.reserve(4);
        stack.push_nil();
        while stack.next(table) {
            stack.pop();
            self.keys.push(stack.item(TOP));
        }
        if let Some(length) = self.array_length(table, first)? {
            write::array(self.out, length);
            for position in 1..=length {
                stack.push_item(table, position);
                self.write_top(depth)?;
            }
        } else {
            self.keys[first..].sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            write::map(self.out, self.keys.len() - first);
            for place in first..self.keys.len() {
                match self.keys[place] {
                    Item::Text(text) => write::str(self.out, text),
                    Item::Number(number) => self.write_number(number)?,
                    _ => {
                        return Err("Cannot serialise table: table key must be a number or string"
                            .to_owned());
                    }
                }
                stack.push(self.keys[place]);
                stack.get(table);
                self.write_top(depth)?;
            }
        }
        self.keys.truncate(first);
        Ok(())
    }

    /// `None` for a map. The table's keys start at `first`.
    fn array_length(&self, table: Index, first: usize) -> Result<Option<usize>, String> {
        let (keys, rules, mark) = (&self.keys[first..], self.rules, self.stack.mark(table));
        if keys.is_empty() {
            let is_marked = matches!(mark, Some(ARRAY_MARK | EMPTY_ARRAY_MARK));
            return Ok((is_marked || !rules.empty_is_map).then_some(0));
        }
        let last = keys.iter().try_fold(0, |last, &key| Some(position(key)?.max(last)));
        let Some(last) = last else { return Ok(None) };
        let is_sparse = mark != Some(ARRAY_MARK)
            && rules.sparse_ratio > 0
            && last > rules.sparse_safe.max(keys.len().saturating_mul(rules.sparse_ratio));
        if is_sparse && rules.sparse_is_map {
            Ok(None)
        } else if is_sparse || last > rules.max_bytes.min(i32::MAX as usize) {
            Err("Cannot serialise table: excessively sparse array".to_owned())
        } else {
            Ok(Some(last))
        }
    }
}
