//! Hash.

use super::array::{tells_no_change, without_change};
use super::{Answer, Call, enumerable, object};
use crate::expression::fault::{KEY, Outcome, RUNTIME, raise};
use crate::expression::machine::Machine;
use crate::expression::table::{Key, Table};
use crate::expression::value::Val;

pub fn method<'a>(m: &Machine<'a>, table: &'a Table<'a>, call: Call<'a>) -> Answer<'a> {
    let this = Val::Hash(table);
    let get = |key| table.get(Key::of(key, m)?, m);
    let twin = || table.duplicate(0, m).inspect(|twin| twin.default.set(table.default.get()));
    Ok(match (call.name, call.args) {
        ("[]", &[key]) => table.item(Key::of(key, m)?, m)?,
        ("key?" | "has_key?" | "include?" | "member?", &[key]) => Val::Bool(get(key)?.is_some()),
        ("[]=" | "store", &[key, value]) => {
            table.set(Key::of(key, m)?, value, m).map(|()| value)?
        }
        ("delete", &[key]) => table.remove(Key::of(key, m)?, m)?.unwrap_or(Val::Nil),
        ("fetch", &[key, ref otherwise @ ..]) => match (get(key)?, otherwise) {
            (Some(found), _) => found,
            _ if call.block.is_some() => call.run(m, &[key])?,
            (None, &[otherwise]) => otherwise,
            _ => return raise(KEY, format!("key not found: {}", m.inspect(key)?.escape_ascii())),
        },
        ("dig" | "nil?" | "is_a?" | "to_json" | "to_s" | "tap", _) => {
            object::method(m, this, call)?
        }
        ("length" | "size", _) => Val::count(table.len(m)?),
        ("empty?", _) => Val::Bool(table.len(m)? == 0),
        ("to_h", _) if call.block.is_none() => this,
        ("dup" | "clone", _) => Val::Hash(twin()?),
        ("values_at", keys) => {
            m.try_array(keys.iter().map(|&key| table.item(Key::of(key, m)?, m)))?
        }
        ("slice", keys) => {
            let found = keys.iter().map(|&key| Ok(get(key)?.map(|value| (key, value))));
            Val::Hash(Table::of(found.filter_map(Outcome::transpose), m)?)
        }
        ("except", keys) => {
            let rest = table.duplicate(0, m)?;
            keys.iter().try_for_each(|&key| rest.remove(Key::of(key, m)?, m).map(drop))?;
            Val::Hash(rest)
        }
        ("merge", _) => merge(m, twin()?, call)?,
        ("merge!" | "update", _) => merge(m, table, call)?,
        ("clear", _) => table.replace_with(Table::empty(m), m).map(|()| this)?,
        ("replace", [Val::Hash(other)]) => {
            table.default.set(other.default.get());
            table.replace_with(other, m).map(|()| this)?
        }
        (name, _) if let Some(plain) = without_change(name) => {
            let Val::Hash(new) = walk(m, table, call.named(plain))? else {
                return call.missing(this);
            };
            if tells_no_change(name) && new.len(m)? == table.len(m)? {
                return Ok(Val::Nil);
            }
            table.replace_with(new, m).map(|()| this)?
        }
        _ => walk(m, table, call)?,
    })
}

/// The methods that go through all pairs.
fn walk<'a>(m: &Machine<'a>, table: &'a Table<'a>, call: Call<'a>) -> Answer<'a> {
    let (this, pairs, additions) = (Val::Hash(table), table.pairs(m)?, table.additions.get());
    let rebuilt = |change: &dyn Fn(Val<'a>, Val<'a>) -> Outcome<Option<(Val<'a>, Val<'a>)>>| {
        let changed = pairs.iter().filter_map(|&(key, value)| change(key, value).transpose());
        Table::of(changed, m).map(Val::Hash)
    };
    let key_of = |wanted| -> Outcome<Option<Val<'a>>> {
        for &(key, value) in pairs {
            if m.equal(value, wanted)? {
                return Ok(Some(key));
            }
        }
        Ok(None)
    };
    let answer = match (call.name, call.args) {
        ("keys", _) => m.array(pairs.iter().map(|pair| pair.0)),
        ("values", _) => m.array(pairs.iter().map(|pair| pair.1)),
        ("key", &[value]) => Ok(key_of(value)?.unwrap_or(Val::Nil)),
        ("value?" | "has_value?", &[value]) => Ok(Val::Bool(key_of(value)?.is_some())),
        ("invert", _) => rebuilt(&|key, value| Ok(Some((value, key)))),
        ("compact", _) => rebuilt(&|key, value| Ok((!value.is_nil()).then_some((key, value)))),
        ("transform_keys", _) => rebuilt(&|key, value| Ok(Some((call.run(m, &[key])?, value)))),
        ("transform_values", _) => rebuilt(&|key, value| Ok(Some((key, call.run(m, &[value])?)))),
        ("select" | "filter" | "reject", _) => rebuilt(&|key, value| {
            let stays = call.run(m, &[key, value])?.is_true() != (call.name == "reject");
            Ok(stays.then_some((key, value)))
        }),
        ("to_h", _) => {
            rebuilt(&|key, value| enumerable::pair(m, call.run(m, &[key, value])?).map(Some))
        }
        ("each_key", _) => {
            pairs.iter().try_fold(this, |_, pair| call.run(m, &[pair.0]).map(|_| this))
        }
        ("each_value", _) => {
            pairs.iter().try_fold(this, |_, pair| call.run(m, &[pair.1]).map(|_| this))
        }
        (name, _) => {
            let items = m.collect(pairs.iter().map(|&(key, value)| m.array([key, value])))?;
            enumerable::method(
                m,
                this,
                &items,
                call.named(if name == "each_pair" { "each" } else { name }),
            )
        }
    };
    if table.additions.get() > additions {
        return raise(RUNTIME, "can't add a new key into hash during iteration");
    }
    answer
}

fn merge<'a>(m: &Machine<'a>, table: &'a Table<'a>, call: Call<'a>) -> Answer<'a> {
    for &other in call.args {
        let Val::Hash(other) = other else { return other.not_a("Hash") };
        for &(name, new) in other.pairs(m)? {
            let key = Key::of(name, m)?;
            let value = match table.get(key, m)? {
                Some(old) if call.block.is_some() => call.run(m, &[name, old, new])?,
                _ => new,
            };
            table.set(key, value, m)?;
        }
    }
    Ok(Val::Hash(table))
}
