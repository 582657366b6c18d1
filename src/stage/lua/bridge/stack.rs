//! Lua's C API, for the hot path. mlua's safe values cost a registry slot and a protected call each.
//!
//! All `unsafe` of the bridge is here. Its other files keep these rules:
//!
//! - An index names a live slot, and the table operations get a table.
//! - [`Stack::reserve`] comes before pushing.
//! - The bytes of an [`Item::Text`] are used only while the string is on the stack, or in a table
//!   that is, and no script runs in between.
//! - Nothing panics. Lua's own errors unwind to `protected`, and no frame on the way owns anything.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicPtr, Ordering};

use mlua::{FromLuaMulti, IntoLuaMulti, Lua, LuaOptions, StdLib, ffi};

pub type Index = c_int;
pub const TOP: Index = -1;

/// A table's address. It is unique while the table is alive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub struct TableId(usize);

/// A Lua value, seen from outside.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Item<'a> {
    Nil,
    /// The `flb_null` sentinel.
    Null,
    Bool(bool),
    Number(f64),
    Text(&'a [u8]),
    Table(TableId),
    /// Something that a record cannot hold, by the name of its type.
    Other(&'static str),
}

pub fn new_state(sandbox: bool) -> Lua {
    let contained = StdLib::TABLE
        | StdLib::STRING
        | StdLib::MATH
        | StdLib::BIT
        | StdLib::JIT
        | StdLib::OS
        | StdLib::DEBUG;
    // SAFETY: for a sandbox, `debug` is removed before any script runs. Without one, the
    // configuration has chosen to trust the script with `ffi` and `debug`.
    unsafe {
        Lua::unsafe_new_with(if sandbox { contained } else { StdLib::ALL }, LuaOptions::default())
    }
}

/// Makes a VM fail at its next instruction and at every one after, so `pcall` cannot hold it.
pub struct Interrupter {
    /// Keeps the state alive.
    _lua: Lua,
    state: AtomicPtr<ffi::lua_State>,
}

impl Interrupter {
    pub fn new(lua: &Lua) -> mlua::Result<Self> {
        let state = AtomicPtr::default();
        protected(lua, (), |stack| state.store(stack.0, Ordering::Relaxed))?;
        Ok(Self { _lua: lua.clone(), state })
    }

    pub fn interrupt(&self) {
        unsafe extern "C-unwind" fn fail(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
            // SAFETY: a hook may use the stack and raise an error, and this frame owns nothing.
            unsafe {
                ffi::lua_pushlightuserdata(state, std::ptr::null_mut());
                ffi::lua_error(state)
            }
        }
        // SAFETY: the state is alive, and LuaJIT allows this one call from another thread.
        unsafe {
            ffi::lua_sethook(self.state.load(Ordering::Relaxed), Some(fail), ffi::LUA_MASKCOUNT, 1)
        };
    }
}

/// Runs `work` with `slots` on the stack, from index 1 on, and catches Lua's errors.
pub fn protected(
    lua: &Lua,
    slots: impl IntoLuaMulti,
    work: impl FnOnce(Stack),
) -> mlua::Result<()> {
    protected_with_results(lua, slots, |stack| {
        work(stack);
        stack.set_height(0);
    })
}

/// The same, and gives what is on the stack afterwards.
pub fn protected_with_results<R: FromLuaMulti>(
    lua: &Lua,
    slots: impl IntoLuaMulti,
    work: impl FnOnce(Stack),
) -> mlua::Result<R> {
    // SAFETY: the state is live and locked for the call, and `work` keeps the module's rules.
    unsafe { lua.exec_raw(slots, |state| work(Stack(state))) }
}

#[derive(Clone, Copy)]
pub struct Stack(*mut ffi::lua_State);

/// Each of these is one call of the API, sound under the module's rules.
macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident($($arg:ident: $kind:ty),*) $(-> $result:ty)? = |$state:ident| $call:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(self, $($arg: $kind),*) $(-> $result)? {
            let $state = self.0;
            // SAFETY: `protected` gave the state, and the caller keeps the module's rules.
            unsafe { $call }
        }
    )*};
}

impl Stack {
    calls! {
        height() -> Index = |state| ffi::lua_gettop(state);
        set_height(height: Index) = |state| ffi::lua_settop(state, height);
        pop() = |state| ffi::lua_settop(state, -2);
        reserve(slots: c_int) = |state| ffi::luaL_checkstack(state, slots, std::ptr::null());
        push_copy(index: Index) = |state| ffi::lua_pushvalue(state, index);
        push_nil() = |state| ffi::lua_pushnil(state);
        push_null() = |state| ffi::lua_pushlightuserdata(state, std::ptr::null_mut());
        push_bool(value: bool) = |state| ffi::lua_pushboolean(state, value.into());
        push_number(value: f64) = |state| ffi::lua_pushnumber(state, value);
        push_text(text: &[u8]) = |state| ffi::lua_pushlstring_(state, text.as_ptr().cast(), text.len());
        push_table(items: usize, members: usize) = |state| ffi::lua_createtable(state, items as c_int, members as c_int);
        /// Pushes `table[position]`.
        push_item(table: Index, position: usize) = |state| ffi::lua_rawgeti_(state, table, position as c_int);
        /// Pops a value into `table[position]`.
        set_item(table: Index, position: usize) = |state| ffi::lua_rawseti_(state, table, position as c_int);
        /// Replaces the key on top with its value.
        get(table: Index) = |state| ffi::lua_rawget_(state, table);
        /// Pops a value and the key below it into the table.
        set(table: Index) = |state| ffi::lua_rawset(state, table);
        /// Replaces the key on top with the next key and its value, or pops it at the end.
        next(table: Index) -> bool = |state| ffi::lua_next(state, table) != 0;
        /// Pushes the table's metatable, if it has one.
        push_metatable(table: Index) -> bool = |state| ffi::lua_getmetatable(state, table) != 0;
        /// Pops a table, to be the metatable of `table`.
        set_metatable(table: Index) = |state| _ = ffi::lua_setmetatable(state, table);
        table_id(table: Index) -> TableId = |state| TableId(ffi::lua_topointer(state, table).addr());
    }

    /// Calls the function below the arguments. After a script's error, what `handler` made of it is
    /// on top.
    #[inline]
    pub fn call(self, arguments: c_int, results: c_int, handler: Index) -> Result<(), CallError> {
        // SAFETY: as for `calls!`.
        match unsafe { ffi::lua_pcall(self.0, arguments, results, handler) } {
            ffi::LUA_OK => Ok(()),
            ffi::LUA_ERRMEM => Err(CallError::Memory),
            _ => Err(CallError::Script),
        }
    }

    #[inline(always)]
    pub fn item<'a>(self, index: Index) -> Item<'a> {
        // SAFETY: each accessor matches the slot's type, so none converts the value. The module's
        // rules cover the lifetime of a string's bytes, and type names are static.
        unsafe {
            match ffi::lua_type(self.0, index) {
                ffi::LUA_TSTRING => {
                    let mut len = 0;
                    let bytes = ffi::lua_tolstring(self.0, index, &raw mut len);
                    Item::Text(std::slice::from_raw_parts(bytes.cast(), len))
                }
                ffi::LUA_TNIL => Item::Nil,
                ffi::LUA_TNUMBER => Item::Number(ffi::lua_tonumber(self.0, index)),
                ffi::LUA_TTABLE => Item::Table(self.table_id(index)),
                ffi::LUA_TBOOLEAN => Item::Bool(ffi::lua_toboolean(self.0, index) != 0),
                ffi::LUA_TLIGHTUSERDATA if ffi::lua_touserdata(self.0, index).is_null() => {
                    Item::Null
                }
                other => Item::Other(
                    CStr::from_ptr(ffi::lua_typename(self.0, other)).to_str().unwrap_or_default(),
                ),
            }
        }
    }

    /// Pushes a scalar. Anything else is pushed as nil.
    #[inline(always)]
    pub fn push(self, item: Item<'_>) {
        match item {
            Item::Text(text) => self.push_text(text),
            Item::Number(value) => self.push_number(value),
            Item::Bool(value) => self.push_bool(value),
            Item::Null => self.push_null(),
            Item::Nil | Item::Table(_) | Item::Other(_) => self.push_nil(),
        }
    }

    /// The `type` in the table's metatable.
    pub fn mark(self, table: Index) -> Option<f64> {
        if !self.push_metatable(table) {
            return None;
        }
        let mark = self.number_in(self.height(), "type");
        self.pop();
        mark
    }

    /// The number under `key`, if there is one.
    pub fn number_in(self, table: Index, key: &str) -> Option<f64> {
        self.push_text(key.as_bytes());
        self.get(table);
        let number = self.item(TOP).number();
        self.pop();
        number
    }
}

pub enum CallError {
    Script,
    Memory,
}

impl Item<'_> {
    /// Like Lua, it also takes a string of digits for a number.
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(text) => str::from_utf8(text).ok()?.trim().parse().ok(),
            _ => None,
        }
    }
}
