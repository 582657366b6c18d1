//! The methods of every value, and those of nil, booleans, symbols and classes.

use std::cmp::Ordering;

use super::{Answer, Call, Ratio};
use crate::expression::fault::{ARGUMENT, Outcome, TYPE, raise};
use crate::expression::machine::Machine;
use crate::expression::methods::Method;
use crate::expression::table::{Key, Table};
use crate::expression::value::Val;

pub fn method<'a>(m: &Machine<'a>, this: Val<'a>, call: Call<'a>) -> Answer<'a> {
    let is_ordered = matches!(this.class().1, 'i' | 'f' | 's' | 'y' | 't' | 'd')
        || matches!(this, Val::Ratio(_));
    Ok(match (call.name, this, call.args) {
        ("nil?", ..) => Val::Bool(this.is_nil()),
        ("==", _, &[other]) => Val::Bool(m.equal(this, other)?),
        ("!=", _, &[other]) => Val::Bool(!m.equal(this, other)?),
        ("===", _, &[other]) => Val::Bool(fits(m, this, other)?),
        ("eql?", _, &[other]) => Val::Bool(this.class() == other.class() && m.equal(this, other)?),
        ("to_s", _, []) => m.string(m.to_s(this)?),
        ("inspect", ..) => m.string(m.inspect(this)?),
        ("to_json", ..) => m.string(m.to_json(this)?),
        ("class", ..) => Val::Class(this.class().0),
        ("name", Val::Class(_) | Val::Symbol(_), _) => m.string(m.to_s(this)?),
        ("is_a?" | "kind_of?", _, &[Val::Class(class)]) => Val::Bool(this.is_a(class)),
        ("instance_of?", _, &[Val::Class(class)]) => Val::Bool(this.class().0 == class),
        ("is_a?" | "kind_of?" | "instance_of?", ..) => return raise(TYPE, "class required"),
        ("respond_to?", _, &[name])
            if let Some(method) = Method::named(&String::from_utf8_lossy(m.to_s(name)?)) =>
        {
            Val::Bool(method.classes.contains(this.class().1))
        }
        ("dup" | "clone" | "freeze" | "itself", ..) | ("to_sym", Val::Symbol(_), _) => this,
        ("tap", ..) => call.run(m, &[this]).map(|_| this)?,
        ("then" | "yield_self", ..) => call.run(m, &[this])?,
        ("<=>", _, &[other]) => {
            m.order(this, other, 0)?.map_or(Val::Nil, |order| Val::Int(order as i128))
        }
        ("<" | "<=" | ">" | ">=", _, &[other]) if is_ordered => {
            let is_nan = |value| matches!(value, Val::Float(value) if f64::is_nan(value));
            let has_nan = is_nan(this) && other.number().is_some()
                || is_nan(other) && this.number().is_some();
            Val::Bool(!has_nan && holds(call.name, m.compare(this, other)?))
        }
        ("between?", _, &[low, high]) if is_ordered => {
            Val::Bool(m.compare(this, low)?.is_ge() && m.compare(this, high)?.is_le())
        }
        ("clamp", _, &[low, high])
            if is_ordered && !low.is_nil() && !high.is_nil() && m.compare(low, high)?.is_le() =>
        {
            match (m.compare(this, low)?, m.compare(this, high)?) {
                (Ordering::Less, _) => low,
                (_, Ordering::Greater) => high,
                _ => this,
            }
        }
        ("=~", Val::Symbol(name), _) => return super::method(m, m.string(name), call),
        ("=~", ..) => Val::Nil,
        ("to_i", Val::Nil, []) => Val::Int(0),
        ("to_f", Val::Nil, _) => Val::Float(0.0),
        ("to_a", Val::Nil, _) => m.array([])?,
        ("to_h", Val::Nil, _) => Val::Hash(Table::empty(m)),
        ("&", Val::Nil | Val::Bool(_), &[other]) => Val::Bool(this.is_true() && other.is_true()),
        ("|", Val::Nil | Val::Bool(_), &[other]) => Val::Bool(this.is_true() || other.is_true()),
        ("^", Val::Nil | Val::Bool(_), &[other]) => Val::Bool(this.is_true() != other.is_true()),
        ("to_r", Val::Int(_) | Val::Float(_) | Val::Str(_), _) => Ratio::of(this)?.value(m),
        ("dig", _, []) => return raise(ARGUMENT, "wrong number of arguments"),
        ("dig", Val::Array(_) | Val::Hash(_), keys) => dig(m, this, keys)?,
        _ => return call.missing(this),
    })
}

fn holds(sign: &str, order: Ordering) -> bool {
    match order {
        Ordering::Less => sign.starts_with('<'),
        Ordering::Equal => sign.ends_with('='),
        Ordering::Greater => sign.starts_with('>'),
    }
}

/// `===`
pub fn fits<'a>(m: &Machine<'a>, pattern: Val<'a>, value: Val<'a>) -> Outcome<bool> {
    match (pattern, value) {
        (Val::Class(class), _) => Ok(value.is_a(class)),
        (Val::Range(range), _) => m.covers(range, value),
        (Val::Regex(pattern), Val::Str(_) | Val::Symbol(_)) => {
            Ok(super::pattern::search(m, pattern, m.to_s(value)?)?.is_some())
        }
        _ => m.equal(pattern, value),
    }
}

fn dig<'a>(m: &Machine<'a>, start: Val<'a>, keys: &[Val<'a>]) -> Answer<'a> {
    keys.iter().try_fold(start, |value, &key| match value {
        Val::Nil => Ok(Val::Nil),
        Val::Hash(table) => table.item(Key::of(key, m)?, m),
        Val::Array(list) => Ok(super::array::item(m, list, key)?.unwrap_or(Val::Nil)),
        _ => raise(TYPE, format!("{} does not have #dig method", value.class().0)),
    })
}
