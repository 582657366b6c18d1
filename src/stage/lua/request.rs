//! A script that builds the body of a request from records, under the limits of any other script.

use std::collections::BTreeMap;
use std::sync::Arc;

use mlua::Value;
use schemars::JsonSchema;
use serde::Deserialize;

use super::bridge::plain::{self, ArrayMarks};
use super::deputy::{self, MAX_ABANDONED};
use super::filter::{GRACE, load};
use super::vm::{Vm, message};
use super::{Script, Settings};
use crate::event::msgpack;
use crate::settings::{FilePath, Period, Result, Secret, Size, Spanned};
use crate::stage::StageContext;

/// A Lua function that [builds a request's body](http.md#a-body-from-lua).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestScriptSettings {
    /// The file with the script.
    script: Option<FilePath>,
    /// The source itself, in place of `script`.
    code: Option<Spanned<String>>,
    /// The global function to call for each request.
    call: Spanned<String>,
    /// For the global table `FLB_ENV`.
    #[serde(default)]
    env: BTreeMap<String, Secret>,
    /// `false` opens `io`, all of `os`, `package`, `debug` and `ffi`. Default: `true`.
    sandbox: Option<bool>,
    /// For each worker's VM. Default: as for the stage `lua`.
    max_memory: Option<Size>,
    /// For one call, to within 0.2 s. Default: `2s`.
    timeout: Option<Period>,
}

pub struct RequestScript(Arc<Script>);

pub struct RequestBuilder {
    script: Arc<Script>,
    /// `None` before the first call, and after one that ran away.
    vm: Option<Vm>,
}

pub struct Built {
    pub body: Vec<u8>,
    pub headers: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone)]
pub struct ScriptFault {
    pub reason: &'static str,
    /// It may quote a record, unless the fault is general.
    pub detail: String,
    /// The script was not run, so no record is to blame.
    pub is_general: bool,
}

impl ScriptFault {
    pub const TIMEOUT: &str = "script_timeout";

    fn new(reason: &'static str, detail: String) -> Self {
        Self { reason, detail, is_general: false }
    }

    fn general(reason: &'static str, detail: &str) -> Self {
        Self { reason, detail: detail.to_owned(), is_general: true }
    }

    pub fn bad_result(what: &str) -> Self {
        Self::new("bad_result", format!("the script returned {what}"))
    }

    pub fn keeps_timing_out() -> Self {
        Self::general("cooling", "the script was not run, because it keeps timing out")
    }
}

impl RequestScript {
    /// Runs the top-level code once, so that a faulty script fails with its configuration.
    pub fn new(settings: RequestScriptSettings, context: &StageContext<'_>) -> Result<Self> {
        let RequestScriptSettings { script, code, call, env, sandbox, max_memory, timeout } =
            settings;
        let call = Some(call);
        let settings = Settings {
            script,
            code,
            call,
            env,
            sandbox,
            max_memory,
            timeout,
            ..Settings::default()
        };
        let script = super::build(settings, context)?.script;
        load(&script)?;
        Ok(Self(script))
    }

    pub fn builder(&self) -> RequestBuilder {
        RequestBuilder { script: self.0.clone(), vm: None }
    }
}

impl RequestBuilder {
    /// `argument` is MessagePack.
    pub fn build(&mut self, argument: Vec<u8>) -> std::result::Result<Built, ScriptFault> {
        let script = &self.script;
        if script.abandoned.count(None).0 >= MAX_ABANDONED {
            let detail =
                "too many calls of the script are stuck in C functions; mend it, and restart";
            return Err(ScriptFault::general("stuck", detail));
        }
        let mut vm = self.vm.take().map_or_else(|| load(script), Ok).map_err(|_| {
            ScriptFault::general("script_error", "the script does not load any more")
        })?;
        vm.keep_headroom();
        let (watch, place) = (vm.watch.clone(), vm.place.clone());
        let work = move || (vm.watch.during(|| call(&vm, &argument)), vm);
        let ran = match script.can_stick {
            true => deputy::run(work, || watch.interruption().is_some(), GRACE),
            false => Ok(work()),
        };
        let ran = ran.map_err(|stuck| script.abandoned.add(stuck, None)).ok();
        match ran {
            Some((Ok(built), vm)) => {
                self.vm = watch.interruption().is_none().then_some(vm);
                built
            }
            Some((Err(error), mut vm)) if watch.interruption().is_none() => {
                let is_memory = matches!(error, mlua::Error::MemoryError(_));
                self.vm = (!is_memory || vm.recover_memory()).then_some(vm);
                let reason = if is_memory { "out_of_memory" } else { "script_error" };
                let hide = |text: String, secret: &Secret| text.replace(secret.expose(), "***");
                Err(ScriptFault::new(reason, script.env.values().fold(message(&error), hide)))
            }
            _ => {
                let detail = format!("{place}: the script ran for over {:?}", script.timeout);
                Err(ScriptFault::new(ScriptFault::TIMEOUT, detail))
            }
        }
    }
}

fn call(vm: &Vm, argument: &[u8]) -> mlua::Result<std::result::Result<Built, ScriptFault>> {
    let marks = ArrayMarks { empty: &vm.array_mark, filled: Some(&vm.array_mark) };
    let records = plain::to_lua(&vm.lua, msgpack::Value::trusted(argument), marks)?;
    let (body, table) = match vm.callback.call(records)? {
        (Value::String(body), Value::Nil) => (body, None),
        (Value::String(body), Value::Table(headers)) => (body, Some(headers)),
        _ => return Ok(Err(ScriptFault::bad_result("neither a string nor a string and a table"))),
    };
    let mut headers = Vec::new();
    for pair in table.iter().flat_map(mlua::Table::pairs::<mlua::BString, mlua::BString>) {
        let Ok((name, value)) = pair else {
            return Ok(Err(ScriptFault::bad_result("a header that is not text")));
        };
        headers.push((name.into(), value.into()));
    }
    Ok(Ok(Built { body: body.as_bytes().to_vec(), headers }))
}
