//! The modules that a script can `require` without a file: `cjson`, `cjson.safe` and `logweir`.
//!
//! Each has a Lua half that checks arguments and raises errors, and a Rust half that returns its
//! value, or nil and a message. An error raised in Rust would be no string and name no line.
//! `analysis::library` describes every member, and must change with them.

mod cjson;
mod counter;
mod current;
mod logweir;

use std::sync::Arc;

use mlua::{Lua, Table};

pub use self::current::Current;

use super::Script;

/// What a Rust half returns.
type Answer<T> = mlua::Result<Result<T, String>>;

/// Gives entries for `package.preload`. It needs `debug`, and so comes before the sandbox.
pub fn load(lua: &Lua, script: &Arc<Script>, current: &Arc<Current>) -> mlua::Result<Table> {
    let preload = lua.create_table()?;
    for (source, natives) in [
        (include_str!("cjson.lua"), cjson::natives(lua, script.max_memory)?),
        (include_str!("logweir.lua"), logweir::natives(lua, script, current)?),
    ] {
        lua.load(source).set_name("=logweir").call::<()>((natives, &preload))?;
    }
    Ok(preload)
}
