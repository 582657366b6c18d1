//! The Rust half of `cjson`. JSON meets Lua by way of MessagePack.

use mlua::{Lua, LuaString, Table};

use super::Answer;
use crate::codec::json::{self, Encoder};
use crate::event::lossy;
use crate::event::msgpack::{MAX_DEPTH, Value, nests_within};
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
        let mut text = Vec::with_capacity(2 * packed.len());
        Encoder::default().value(&mut text, Value::trusted(&packed));
        if escapes_slashes && text.contains(&b'/') {
            text = text.split(|&byte| byte == b'/').collect::<Vec<_>>().join(&b"\\/"[..]);
        }
        lua.create_string(text).map(Ok)
    })
}
