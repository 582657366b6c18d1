//! The Rust half of `cjson`. JSON meets Lua by way of MessagePack.

use mlua::{Lua, LuaString, Table};

use super::Answer;
use crate::codec::json::{self, Encoder};
use crate::event::lossy;
use crate::event::msgpack::{MAX_DEPTH, Token, Value, nests_within};
use crate::stage::lua::bridge::plain::{self, ArrayMarks, Rules};
use crate::stage::lua::bridge::{ARRAY_MARK, EMPTY_ARRAY_MARK};

pub fn natives(lua: &Lua, max_memory: usize) -> mlua::Result<Table> {
    let natives = lua.create_table()?;
    natives.set("null", mlua::Value::NULL)?;
    natives.set("array_mt", lua.create_table_from([("type", ARRAY_MARK)])?)?;
    natives.set("empty_array_mt", lua.create_table_from([("type", EMPTY_ARRAY_MARK)])?)?;
    natives.set("decode", lua.create_function(decode)?)?;
    natives.set(
        "encoder",
        lua.create_function(move |lua, settings: Table| encoder(lua, &settings, max_memory))?,
    )?;
    Ok(natives)
}

fn decode(
    lua: &Lua,
    (text, max_depth, empty, filled): (LuaString, usize, Table, Option<Table>),
) -> Answer<mlua::Value> {
    let text = text.as_bytes();
    let mut packed = Vec::with_capacity(text.len());
    if let Err(error) = json::to_msgpack(&lossy(&text), &mut packed) {
        return Ok(Err(format!("Cannot parse JSON: {error}")));
    }
    if !nests_within(Value::trusted(&packed), max_depth.min(MAX_DEPTH)) {
        return Ok(Err("Found too many nested data structures".to_owned()));
    }
    let marks = ArrayMarks { empty: &empty, filled: filled.as_ref() };
    plain::to_lua(lua, Value::trusted(&packed), marks).map(Ok)
}

/// Gives a function that encodes under these settings.
fn encoder(lua: &Lua, settings: &Table, max_bytes: usize) -> mlua::Result<mlua::Function> {
    let rules = Rules {
        max_depth: settings.get::<usize>("encode_max_depth")?.min(MAX_DEPTH),
        max_bytes,
        precision: Some(settings.get("encode_number_precision")?).filter(|&digits| digits < 17),
        empty_is_map: settings.get("encode_empty_table_as_object")?,
        invalid_numbers: settings.get("encode_invalid_numbers")?,
        sparse_is_map: settings.get("sparse_convert")?,
        sparse_ratio: settings.get("sparse_ratio")?,
        sparse_safe: settings.get("sparse_safe")?,
    };
    let escapes_slashes: bool = settings.get("encode_escape_forward_slash")?;
    lua.create_function(move |lua, value: mlua::Value| -> Answer<LuaString> {
        let packed = match plain::from_lua(lua, &value, &rules)? {
            Ok(packed) => packed,
            Err(problem) => return Ok(Err(problem)),
        };
        match json_within(packed, escapes_slashes, max_bytes) {
            Some(text) => lua.create_string(text).map(Ok),
            None => Ok(Err(plain::TOO_LARGE.to_owned())),
        }
    })
}

/// `None` if the text would exceed `max_bytes`. The VM's own limit does not see this memory.
fn json_within(packed: Vec<u8>, escapes_slashes: bool, max_bytes: usize) -> Option<Vec<u8>> {
    let size = Some(least_json_size(Value::trusted(&packed))).filter(|&size| size <= max_bytes)?;
    let mut text = Vec::with_capacity(size);
    Encoder::default().value(&mut text, Value::trusted(&packed));
    drop(packed);
    let slashes = if escapes_slashes { memchr::memchr_iter(b'/', &text).count() } else { 0 };
    if text.len() + slashes > max_bytes {
        return None;
    }
    // From the end, so that each byte moves once and no second buffer is needed.
    let mut end = text.len();
    text.resize(end + slashes, 0);
    for shift in (1..=slashes).rev() {
        let slash = memchr::memrchr(b'/', &text[..end]).expect("a slash that was counted");
        text.copy_within(slash..end, slash + shift);
        text[slash + shift - 1] = b'\\';
        end = slash;
    }
    Some(text)
}

/// Counts what grows most in JSON, so that a text far too large is never made.
fn least_json_size(value: Value<'_>) -> usize {
    let is_spelled_out = |byte: &&u8| matches!(**byte, 0..=7 | 11 | 14..=31);
    let (mut reader, mut size) = (value.reader(), 0);
    while !reader.rest().is_empty() {
        size += match reader.token() {
            Token::Str(text) => 2 + text.len() + 5 * text.iter().filter(is_spelled_out).count(),
            Token::Nil | Token::Bool(_) => 4,
            Token::Array(commas) | Token::Map(commas) => commas + 1,
            _ => 1,
        };
    }
    size
}
