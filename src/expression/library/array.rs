//! Array.

use super::{Answer, Call, enumerable, from_start, item_at, slice_at};
use crate::expression::fault::{INDEX, Outcome, raise};
use crate::expression::heap::Items;
use crate::expression::machine::Machine;
use crate::expression::table::{Key, Table};
use crate::expression::value::{List, Val};

pub fn item<'a>(m: &Machine<'a>, list: &List<'a>, position: Val<'a>) -> Outcome<Option<Val<'a>>> {
    let items = list.open(m);
    Ok(item_at(position.position()?, items.len()).map(|at| items[at]))
}

pub fn method<'a>(m: &Machine<'a>, list: &'a List<'a>, call: Call<'a>) -> Answer<'a> {
    if call.method.changes && call.name == call.method.name {
        return change(m, list, call);
    }
    let (this, len) = (Val::Array(list), list.open(m).len());
    let at = |position| Ok(item(m, list, position)?.unwrap_or(Val::Nil));
    match (call.name, call.args) {
        ("[]" | "slice", &[position]) if !matches!(position, Val::Range(_)) => return at(position),
        ("first", []) => return at(Val::Int(0)),
        ("last", []) => return at(Val::Int(-1)),
        ("length" | "size", _) => return Ok(Val::count(len)),
        ("empty?", _) => return Ok(Val::Bool(len == 0)),
        ("to_a", _) => return Ok(this),
        ("values_at", positions) if !positions.iter().any(|it| matches!(it, Val::Range(_))) => {
            return m.try_array(positions.iter().map(|&position| at(position)));
        }
        ("fetch", &[position, ref otherwise @ ..]) => {
            return match (item(m, list, position)?, otherwise) {
                (Some(found), _) => Ok(found),
                _ if call.block.is_some() => call.run(m, &[position]),
                (None, &[otherwise]) => Ok(otherwise),
                _ => raise(INDEX, "the index is outside of the array"),
            };
        }
        _ => {}
    }
    let items = list.snapshot(m)?;
    let copy = |items: &[Val<'a>]| m.array(items.iter().copied());
    match (call.name, call.args) {
        ("[]" | "slice", args) => slice_at(args, len)?.map_or(Ok(Val::Nil), |at| copy(&items[at])),
        ("last", [count]) => copy(&items[len.saturating_sub(count.size()?)..]),
        ("dup" | "clone", _) => copy(items),
        ("reverse", _) => m.array(items.iter().rev().copied()),
        ("compact", _) => m.array(items.iter().copied().filter(|item| !item.is_nil())),
        ("join", [] | [Val::Nil]) => join(m, items, b""),
        ("join" | "*", [between @ Val::Str(_)]) => join(m, items, between.bytes()?),
        ("*", [count]) => {
            m.array(items.iter().copied().cycle().take(len.saturating_mul(count.size()?)))
        }
        ("flatten", levels @ ([] | [Val::Int(_)])) => {
            let levels = levels.first().map_or(Ok(-1), |levels| levels.position())?;
            let mut flat = m.items();
            flatten(m, items, levels, 0, &mut flat).map(|()| m.list(flat))
        }
        ("+" | "-" | "&" | "|", &[other]) => {
            let other = items_of(m, other)?;
            let both = items.iter().chain(other).copied();
            let known =
                Table::of(other.iter().filter(|_| call.name != "+").map(|&it| Ok((it, it))), m)?;
            let those = |wanted: bool| {
                enumerable::select(m, items, |it| {
                    Ok(known.get(Key::of(it, m)?, m)?.is_some() == wanted)
                })
            };
            match call.name {
                "+" => m.array(both),
                "-" => Ok(m.list(those(false)?)),
                "&" => enumerable::unique(m, &those(true)?, call),
                _ => enumerable::unique(m, &m.collect(both.map(Ok))?, call),
            }
        }
        ("index", _) => enumerable::method(m, this, items, call.named("find_index")),
        _ => enumerable::method(m, this, items, call),
    }
}

pub fn items_of<'a>(m: &Machine<'a>, array: Val<'a>) -> Outcome<&'a [Val<'a>]> {
    match array {
        Val::Array(list) => list.snapshot(m),
        _ => array.not_a("Array"),
    }
}

fn change<'a>(m: &Machine<'a>, list: &'a List<'a>, call: Call<'a>) -> Answer<'a> {
    let (this, len) = (Val::Array(list), list.open(m).len());
    let remove = |at: Option<usize>| {
        m.charge(at.map_or(0, |at| len - at) / 8)?;
        Ok(at.map_or(Val::Nil, |at| list.edit(m).remove(at)))
    };
    let cut = |range: std::ops::Range<usize>| {
        m.charge(len).and_then(|()| m.array(list.edit(m).drain(range)))
    };
    match (call.name, call.args) {
        ("<<" | "push" | "append", more) => m.append(&mut list.edit(m), more)?,
        ("concat", &[other]) => {
            let more = items_of(m, other)?;
            m.append(&mut list.edit(m), more)?;
        }
        ("unshift" | "prepend", more) => {
            m.charge(len / 8)?;
            let mut items = list.edit(m);
            m.append(&mut items, more)?;
            items.rotate_right(more.len());
        }
        ("[]=", &[position, value]) if !matches!(position, Val::Range(_)) => {
            let Some(at) = from_start(position.position()?, len) else {
                return raise(INDEX, "the index is too small for the array");
            };
            m.room(at.saturating_sub(len).saturating_mul(size_of::<Val<'_>>()))?;
            let mut items = list.edit(m);
            items.resize(len.max(at + 1), Val::Nil);
            items[at] = value;
            return Ok(value);
        }
        ("pop", []) => return remove(len.checked_sub(1)),
        ("shift", []) => return remove(item_at(0, len)),
        ("pop", [count]) => return cut(len.saturating_sub(count.size()?)..len),
        ("shift", [count]) => return cut(0..count.size()?.min(len)),
        ("delete_at" | "slice!", [position]) if !matches!(position, Val::Range(_)) => {
            return remove(item_at(position.position()?, len));
        }
        ("slice!", args) => return slice_at(args, len)?.map_or(Ok(Val::Nil), cut),
        ("delete", &[value]) => {
            let kept = enumerable::select(m, list.snapshot(m)?, |it| Ok(!m.equal(it, value)?))?;
            if kept.len() == len {
                return Ok(Val::Nil);
            }
            *list.edit(m) = kept;
            return Ok(value);
        }
        ("clear", _) => list.edit(m).clear(),
        (name, args) => {
            let new = match (without_change(name), args) {
                (Some(plain), _) => method(m, list, call.named(plain))?,
                (None, &[other]) if name == "replace" => other,
                _ => return call.missing(this),
            };
            let new = Items::from_iter_in(items_of(m, new)?.iter().copied(), m.bump);
            let is_same = match name {
                "flatten!" => !list.open(m).iter().any(|it| matches!(it, Val::Array(_))),
                _ => tells_no_change(name) && new.len() == len,
            };
            if is_same {
                return Ok(Val::Nil);
            }
            *list.edit(m) = new;
        }
    }
    Ok(this)
}

/// The method that gives as a new value what `name` does to its receiver.
pub fn without_change(name: &'static str) -> Option<&'static str> {
    match name {
        "delete_if" => Some("reject"),
        "keep_if" => Some("select"),
        _ => name.strip_suffix('!'),
    }
}

/// Whether it gives nil if it removed nothing.
pub fn tells_no_change(name: &str) -> bool {
    matches!(name, "select!" | "filter!" | "reject!" | "compact!" | "uniq!")
}

fn join<'a>(m: &Machine<'a>, items: &[Val<'a>], between: &[u8]) -> Answer<'a> {
    fn add<'a>(
        m: &Machine<'a>,
        (items, depth): (&[Val<'a>], usize),
        between: &[u8],
        out: &mut Items<'a, u8>,
    ) -> Outcome<()> {
        items.iter().enumerate().try_for_each(|(position, &item)| {
            m.append(out, if position == 0 { b"" } else { between })?;
            match item {
                Val::Array(list) => add(m, (list.snapshot(m)?, m.descend(depth)?), between, out),
                _ => m.append(out, m.to_s(item)?),
            }
        })
    }
    let mut text = m.items();
    add(m, (items, 0), between, &mut text)?;
    Ok(m.string(text.into_bump_slice()))
}

/// Negative `levels` mean all.
pub fn flatten<'a>(
    m: &Machine<'a>,
    items: &[Val<'a>],
    levels: i64,
    depth: usize,
    out: &mut Items<'a, Val<'a>>,
) -> Outcome<()> {
    items.iter().try_for_each(|&item| match item {
        Val::Array(list) if levels != 0 => {
            flatten(m, list.snapshot(m)?, levels.saturating_sub(1), m.descend(depth)?, out)
        }
        _ => m.append(out, &[item]),
    })
}
