//! What arrays, hashes and ranges share. A hash's items are its pairs.

use std::cmp::Ordering;

use super::array::{flatten, items_of};
use super::{Answer, Call, object};
use crate::expression::fault::{ARGUMENT, Outcome, TYPE, raise, unsupported};
use crate::expression::heap::Items;
use crate::expression::machine::Machine;
use crate::expression::methods::Method;
use crate::expression::table::{Key, Table};
use crate::expression::value::{Bounds, Val};

pub fn method<'a>(m: &Machine<'a>, this: Val<'a>, items: &[Val<'a>], call: Call<'a>) -> Answer<'a> {
    let run = |item| call.run(m, &[item]);
    let mapped = || m.collect(items.iter().map(|&item| run(item)));
    let copy = |items: &[Val<'a>]| m.array(items.iter().copied());
    // The block, the argument or the item itself decides.
    let passes = |item| match *call.args {
        [other] if matches!(call.name, "include?" | "member?" | "count" | "find_index") => {
            m.equal(item, other)
        }
        [pattern] => object::fits(m, pattern, item),
        _ => run(item).map(Val::is_true),
    };
    let first_that = |wanted: bool| -> Outcome<Option<usize>> {
        for (position, &item) in items.iter().enumerate() {
            if passes(item)? == wanted {
                return Ok(Some(position));
            }
        }
        Ok(None)
    };
    let has_test = call.block.is_some() || !call.args.is_empty();
    Ok(match (call.name, call.args) {
        ("to_a", _) => copy(items)?,
        ("map" | "collect", _) => m.list(mapped()?),
        ("filter_map", _) => m.array(mapped()?.into_iter().filter(|it| it.is_true()))?,
        ("flat_map", _) => {
            let mut flat = m.items();
            flatten(m, &mapped()?, 1, 0, &mut flat).map(|()| m.list(flat))?
        }
        ("each", _) => mapped().map(|_| this)?,
        ("each_slice", [size]) => match size.size()? {
            0 => return raise(ARGUMENT, "invalid slice size"),
            size => m.try_array(items.chunks(size).map(copy))?,
        },
        ("each_with_index", _) if call.block.is_none() => m.try_array(
            items.iter().enumerate().map(|(at, &item)| m.array([item, Val::count(at)])),
        )?,
        ("each_with_index", _) => {
            let mut numbered = items.iter().enumerate();
            numbered.try_for_each(|(at, &item)| call.run(m, &[item, Val::count(at)]).map(drop))?;
            this
        }
        ("each_with_object", &[memo]) => {
            items.iter().try_for_each(|&item| call.run(m, &[item, memo]).map(drop))?;
            memo
        }
        ("inject" | "reduce", start) => {
            let mut all = start.iter().chain(items).copied();
            let first = all.next().unwrap_or(Val::Nil);
            all.try_fold(first, |memo, item| call.run(m, &[memo, item]))?
        }
        ("select" | "filter" | "find_all" | "grep", _) => m.list(select(m, items, passes)?),
        ("reject" | "grep_v", _) => m.list(select(m, items, |item| Ok(!passes(item)?))?),
        ("count", _) if has_test => Val::count(select(m, items, passes)?.len()),
        ("count", _) => Val::count(items.len()),
        ("find" | "detect", _) => first_that(true)?.map_or(Val::Nil, |at| items[at]),
        ("find_index", [] | [_]) if has_test => first_that(true)?.map_or(Val::Nil, Val::count),
        ("any?" | "include?" | "member?", _) => Val::Bool(first_that(true)?.is_some()),
        ("one?", _) => Val::Bool(select(m, items, passes)?.len() == 1),
        ("none?", _) => Val::Bool(first_that(true)?.is_none()),
        ("all?", _) => Val::Bool(first_that(false)?.is_none()),
        ("take_while", _) => copy(&items[..first_that(false)?.unwrap_or(items.len())])?,
        ("drop_while", _) => copy(&items[first_that(false)?.unwrap_or(items.len())..])?,
        ("first", []) => items.first().copied().unwrap_or(Val::Nil),
        ("first" | "take", [count]) => copy(&items[..count.size()?.min(items.len())])?,
        ("drop", [count]) => copy(&items[count.size()?.min(items.len())..])?,
        ("uniq", _) => unique(m, items, call)?,
        ("sort" | "sort_by", _) => m.array(sorted(m, &mapped()?)?.iter().map(|&at| items[at]))?,
        ("min" | "min_by" | "max" | "max_by", []) => {
            let wanted =
                if call.name.starts_with("min") { Ordering::Less } else { Ordering::Greater };
            let (keys, mut best) = (mapped()?, 0);
            for at in 1..keys.len() {
                best = if m.compare(keys[at], keys[best])? == wanted { at } else { best };
            }
            items.get(best).copied().unwrap_or(Val::Nil)
        }
        ("sum", start) => sum(m, start.first().copied().unwrap_or(Val::Int(0)), &mapped()?)?,
        ("zip", &[other @ Val::Array(_)]) => {
            let other = items_of(m, other)?.iter().copied().chain(std::iter::repeat(Val::Nil));
            m.try_array(items.iter().zip(other).map(|(&item, other)| m.array([item, other])))?
        }
        ("to_h", _) => Val::Hash(Table::of(items.iter().map(|&item| pair(m, run(item)?)), m)?),
        ("group_by" | "tally", _) => {
            let groups = Table::empty(m);
            for &item in items {
                let key = Key::of(run(item)?, m)?;
                match (call.name, groups.get(key, m)?) {
                    (_, Some(Val::Array(group))) => group.edit(m).push(item),
                    ("group_by", _) => groups.set(key, m.array([item])?, m)?,
                    (_, count) => {
                        groups.set(key, Val::Int(count.map_or(Ok(0), Val::integer)? + 1), m)?
                    }
                }
            }
            Val::Hash(groups)
        }
        _ => return object::method(m, this, call),
    })
}

pub fn range_method<'a>(m: &Machine<'a>, range: &'a Bounds<'a>, call: Call<'a>) -> Answer<'a> {
    let this = Val::Range(range);
    match (call.name, range.start, range.end) {
        ("cover?", ..) | ("include?" | "member?", Val::Int(_) | Val::Float(_), _) => {
            m.covers(range, call.args[0]).map(Val::Bool)
        }
        ("===", ..) => object::method(m, this, call),
        ("first", ..) if call.args.is_empty() => Ok(range.start),
        ("last", ..) if call.args.is_empty() => Ok(range.end),
        (name, Val::Int(start), Val::Int(end)) => {
            let all = (start..=end).filter(|&it| it < end || !range.excludes_end);
            let items = m.collect(all.map(|it| Ok(Val::Int(it))))?;
            method(m, this, &items, call.named(if name == "size" { "count" } else { name }))
        }
        _ => object::method(m, this, call),
    }
}

pub fn select<'a>(
    m: &Machine<'a>,
    items: &[Val<'a>],
    mut passes: impl FnMut(Val<'a>) -> Outcome<bool>,
) -> Outcome<Items<'a, Val<'a>>> {
    m.collect(
        items.iter().filter_map(|&item| passes(item).map(|it| it.then_some(item)).transpose()),
    )
}

pub fn unique<'a>(m: &Machine<'a>, items: &[Val<'a>], call: Call<'a>) -> Answer<'a> {
    let seen = Table::empty(m);
    let is_new = |item| {
        let before = seen.additions.get();
        seen.set(Key::of(call.run(m, &[item])?, m)?, item, m)?;
        Ok(seen.additions.get() > before)
    };
    select(m, items, is_new).map(|items| m.list(items))
}

pub fn pair<'a>(m: &Machine<'a>, item: Val<'a>) -> Outcome<(Val<'a>, Val<'a>)> {
    match item {
        Val::Array(list) if let [key, value] = list.open(m)[..] => Ok((key, value)),
        Val::Array(_) => raise(ARGUMENT, "the element has the wrong array length"),
        _ => raise(TYPE, format!("wrong element type {}", item.class().0)),
    }
}

/// The positions of `keys` in rising order. It merges by hand, since a comparison may raise.
fn sorted<'a>(m: &Machine<'a>, keys: &[Val<'a>]) -> Outcome<Vec<usize>> {
    let (mut order, mut merged, mut width) = ((0..keys.len()).collect::<Vec<_>>(), Vec::new(), 1);
    while width < keys.len() {
        m.charge(keys.len())?;
        for run in order.chunks(width * 2) {
            let (mut left, mut right) = run.split_at(width.min(run.len()));
            while let ([a, ..], [b, ..]) = (left, right) {
                let side =
                    if m.compare(keys[*a], keys[*b])?.is_le() { &mut left } else { &mut right };
                merged.extend(side.split_off_first());
            }
            merged.extend(left.iter().chain(right));
        }
        (order, width) = (std::mem::take(&mut merged), width * 2);
    }
    Ok(order)
}

/// Ruby makes up for the rounding of floats, after Kahan and Babuška.
fn sum<'a>(m: &Machine<'a>, start: Val<'a>, items: &[Val<'a>]) -> Answer<'a> {
    let Some(method) = Method::named("+") else { return unsupported("`+`") };
    let mut lost = 0.0;
    let total = items.iter().try_fold(start, |total, &item| {
        let call = Call { method, name: "+", args: m.bump.alloc([item]), block: None };
        let next = super::method(m, total, call)?;
        if let (Some(a), Some(b), Val::Float(sum)) = (total.number(), item.number(), next)
            && sum.is_finite()
        {
            let (a, b) = (a.as_float(), b.as_float());
            lost += if a.abs() >= b.abs() { (a - sum) + b } else { (b - sum) + a };
        }
        Outcome::Ok(next)
    })?;
    Ok(if let Val::Float(total) = total { Val::Float(total + lost) } else { total })
}
