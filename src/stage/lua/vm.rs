//! One Lua state with its script loaded.

use std::sync::Arc;

use mlua::chunk::ChunkMode;
use mlua::{Function, LightUserData, Lua, Table, Value, Variadic};

use super::Script;
use super::bridge::{self, Interrupter, Shape};
use super::excerpt::Excerpt;
use super::modules::{self, Current};
use super::search::Search;
use super::watchdog::Watch;
use crate::settings::LateReader;
use crate::settings::{Error, Result};

/// Top-level code may take this many times as long as a call.
pub const LOADING_TIMEOUTS: u32 = 10;

/// LuaJIT collects whenever its heap has doubled, and goes through all of its libraries each time.
/// With this much more on the heap, a small script does so several times less often.
const BALLAST_BYTES: usize = 256 << 10;

pub struct Vm {
    pub(super) script: Arc<Script>,
    pub(super) lua: Lua,
    pub(super) watch: Arc<Watch>,
    pub(super) callback: Function,
    /// The file and line of the callback.
    pub(super) place: String,
    /// Turns an error into text that starts with its file and line.
    pub(super) on_error: Function,
    pub(super) current: Arc<Current>,
    /// Whether the callback also takes the group and the metadata.
    pub(super) extended: bool,
    /// The part of the record that is converted. `None` is all of it.
    pub(super) shape: Option<Shape>,
    /// The keys of `shape` as Lua strings, so that they are not hashed for every record.
    pub(super) keys: Table,
    /// Fluent Bit's way of telling an emptied array from an emptied map.
    pub(super) array_mark: Table,
    pub(super) map_mark: Table,
    /// The bytes in use after the last full collection.
    after_collection: usize,
    _ballast: Value,
}

impl Vm {
    /// Runs the script's top-level code.
    pub fn load(script: Arc<Script>) -> Result<Self> {
        let failed = |error: mlua::Error| script.span.error(message(&error));
        let lua = bridge::new_state(script.sandbox);
        let current = Arc::<Current>::default();
        let on_error = lua.load(include_str!("on_error.lua")).set_name("=logweir");
        let on_error = on_error.call(script.name.as_str()).map_err(failed)?;
        let parameters = prepare(&lua, &script, &current).map_err(failed)?;
        let watch =
            Watch::new(Interrupter::new(&lua).map_err(failed)?, script.timeout * LOADING_TIMEOUTS);
        let chunk = lua.load(&script.source).set_name(&script.name).set_mode(ChunkMode::Text);
        let loaded = watch.during(|| chunk.exec());
        if watch.interruption().is_some() {
            return Err(Self::slow_to_load(&script));
        }
        loaded.map_err(failed)?;
        watch.allow(script.timeout);
        let call = &script.call;
        let Value::Function(callback) = lua.globals().get(call.value.as_str()).map_err(failed)?
        else {
            return Err(call
                .span
                .error(format!("the script defines no global function {:?}", call.value)));
        };
        let (info, mut keys) = (callback.info(), Vec::new());
        let place =
            format!("{}:{}", info.short_src.unwrap_or_default(), info.line_defined.unwrap_or(0));
        let shape = Shape::new(&script.projection, &mut keys);
        let ballast = vec![0; BALLAST_BYTES.min(script.max_memory / 64)];
        let finish = || {
            Ok(Self {
                extended: parameters.call::<usize>(&callback)? >= 5,
                keys: lua.create_sequence_from(keys.into_iter().map(mlua::BString::from))?,
                array_mark: lua.create_table_from([("type", bridge::ARRAY_MARK)])?,
                map_mark: lua.create_table_from([("type", bridge::MAP_MARK)])?,
                after_collection: 0,
                _ballast: Value::String(lua.create_string(&ballast)?),
                script: script.clone(),
                lua: lua.clone(),
                watch,
                callback,
                place,
                on_error,
                current,
                shape,
            })
        };
        finish().map_err(failed)
    }

    /// LuaJIT collects when its heap has doubled, and not when an allocation fails. So garbage must
    /// be collected before it takes a large script over its limit.
    pub fn keep_headroom(&mut self) {
        if self.lua.used_memory() > self.after_collection.midpoint(self.script.max_memory) {
            self.collect();
        }
    }

    /// After running out of memory. False if the script's own state is what fills the VM.
    pub fn recover_memory(&mut self) -> bool {
        self.collect();
        self.after_collection < self.script.max_memory / 8 * 7
    }

    pub fn slow_to_load(script: &Script) -> Error {
        script.span.error(format!(
            "the script's top-level code ran for over {LOADING_TIMEOUTS} times `timeout`"
        ))
    }

    fn collect(&mut self) {
        // Only a finalizer can fail, and what was freed still counts.
        let _ = self.lua.gc_collect();
        self.after_collection = self.lua.used_memory();
    }
}

/// Sets up the script's surroundings, and gives a function that counts a function's parameters.
fn prepare(lua: &Lua, script: &Arc<Script>, current: &Arc<Current>) -> mlua::Result<Function> {
    let parameters = lua
        .load(
            "local getinfo = debug.getinfo; return function(f) return getinfo(f, 'u').nparams end",
        )
        .eval()?;
    let globals = lua.globals();
    // Compiled code looks for the watchdog's hook only if LuaJIT was built to.
    if !option_env!("TARGET_CFLAGS").is_some_and(|flags| flags.contains("LUAJIT_ENABLE_CHECKHOOK"))
    {
        lua.load("jit.off(); jit.on = function() end").exec()?;
    }
    // A handler would run inside the watchdog's hook, where nothing can stop it.
    let guarded_xpcall = "local xpcall, interruption = xpcall, ...
        function _G.xpcall(f, handler, ...)
          return xpcall(f, function(e) if e == interruption then return e end return handler(e) end, ...)
        end";
    lua.load(guarded_xpcall).set_name("=xpcall").call::<()>(LightUserData(std::ptr::null_mut()))?;
    // Standard output may be carrying records.
    let print = |lua: &Lua, values: Variadic<Value>| {
        let mut text = Excerpt::default();
        for value in values {
            text = match value {
                Value::String(word) => text.with(&word.as_bytes()),
                other => text.with(other.to_string()?.as_bytes()),
            };
        }
        let place = |caller: &mlua::debug::Debug<'_>| {
            Some(format!("{}:{}", caller.source().short_src?, caller.current_line()?))
        };
        tracing::info!(at = lua.inspect_stack(1, place).flatten(), %text, "a script says");
        Ok(())
    };
    globals.set("print", lua.create_function(print)?)?;
    let (modules, search) = (modules::load(lua, script, current)?, Search::new(&script.folder));
    let required = script.modules.clone();
    if script.sandbox {
        let path = search.sandbox_path();
        let read_module = lua.create_function(move |lua, (name, path): (String, String)| {
            let Some((source, file)) = search.read(&name, &path, &required) else {
                return Ok((None, None));
            };
            Ok((Some(lua.create_string(&source[..])?), Some(file.display().to_string())))
        })?;
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name("=sandbox");
        sandbox.call::<()>((read_module, path, modules))?;
    } else {
        // LuaJIT has read `LUA_PATH` itself.
        let package: Table = globals.get("package")?;
        package.set("path", search.before(&package.get::<String>("path")?))?;
        let preload: Table = package.get("preload")?;
        modules.for_each(|name: Value, open: Value| preload.set(name, open))?;
        let note_module = lua.create_function(move |_, (name, path): (String, String)| {
            let name = name.replace('.', "/");
            path.split(';')
                .find_map(|template| required.read(template.replace('?', &name).as_ref()));
            Ok(())
        })?;
        let onlooker = "local note, package = ..., package
            table.insert(package.loaders, 2, function(name) note(name, package.path) end)";
        lua.load(onlooker).set_name("=require").call::<()>(note_module)?;
        // One that saves its state as Lua would otherwise reload the server each time.
        if !super::mentions(&script.source, &super::MAY_WRITE_FILES) {
            note_chunks(lua, script.modules.clone())?;
        }
    }
    globals.set(
        "FLB_ENV",
        lua.create_table_from(
            script.env.iter().map(|(name, value)| (name.as_str(), value.expose())),
        )?,
    )?;
    if script.null_sentinel {
        globals.set("flb_null", LightUserData(std::ptr::null_mut()))?;
    }
    lua.set_memory_limit(script.max_memory)?;
    Ok(parameters)
}

/// Has the files watched that `dofile` and `loadfile` read while the script is being loaded.
fn note_chunks(lua: &Lua, reader: LateReader) -> mlua::Result<()> {
    let note = lua.create_function(move |_, file: Value| {
        if let Some(file) = file.as_string().filter(|_| reader.is_loading()) {
            reader.read(file.to_string_lossy().as_ref());
        }
        Ok(())
    })?;
    let wrap = "local note, run, compile = ..., dofile, loadfile
        function dofile(...) note((...)) return run(...) end
        function loadfile(...) note((...)) return compile(...) end";
    lua.load(wrap).set_name("=dofile").call(note)
}

/// The error's own text, which names script and line, without the stack.
pub fn message(error: &mlua::Error) -> String {
    let text = error.to_string();
    text.split("\nstack traceback:").next().unwrap_or_default().to_owned()
}
