//! Runs Fluent Bit's Lua filters.
//!
//! `analysis` decides from the source how much of a record the script can reach and whether it can
//! keep state. `vm` loads it, `bridge` moves records in and out, and `filter` deals with runaways.
//! `modules` has what a script can `require` without a file, and `search` finds the others.

pub(crate) mod analysis;
mod bridge;
mod coerce;
mod deputy;
mod excerpt;
mod filter;
mod modules;
mod remarks;
pub mod request;
mod search;
#[cfg(test)]
mod tests;
mod vm;
mod watchdog;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use self::analysis::Projection;
use self::coerce::Coercions;
use self::deputy::Abandoned;
use self::filter::Filter;
use self::watchdog::Cooling;
use super::{Failure, Stage, StageContext, StageFactory};
use crate::event::Tag;
use crate::metrics::Metrics;
use crate::resources::Resources;
use crate::settings::{
    Error, FilePath, Files, LateReader, Period, Result, Secret, Size, Span, Spanned,
};

/// Runs [a Lua script](lua.md).
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The file with the script.
    script: Option<FilePath>,
    /// The source itself, in place of `script`.
    code: Option<Spanned<String>>,
    /// The global function to call for each record.
    call: Option<Spanned<String>>,
    /// In place of `call`: the function to call [for each OTLP group](lua.md#editing-a-group).
    call_group: Option<Spanned<String>>,
    /// Pass the time as `{ sec, nsec }` and not as a float.
    #[serde(default)]
    time_as_table: bool,
    /// Pass null as the global `flb_null` and not as nil.
    #[serde(default)]
    enable_flb_null: bool,
    /// Keys, at any depth, whose numbers are cut to integers. A list, or names with spaces between
    /// them.
    #[serde(default)]
    type_int_key: Vec<String>,
    /// Keys, at any depth, whose empty tables are arrays.
    #[serde(default)]
    type_array_key: Vec<String>,
    /// For the global table `FLB_ENV`. In a Fluent Bit file, that has the file's own variables.
    #[serde(default)]
    env: BTreeMap<String, Secret>,
    /// `true` gives each worker its own VM, and `false` gives one VM in all. Default: as the script
    /// allows.
    parallel: Option<bool>,
    /// `false` opens `io`, all of `os`, `package`, `debug` and `ffi`. Default: `true`.
    sandbox: Option<bool>,
    /// For each VM, and for the text of one `cjson.encode`. Default: a quarter of
    /// [the memory limit](operations.md#in-a-container), from 16 to 128 MiB.
    max_memory: Option<Size>,
    /// For one call, to within 0.2 s. Top-level code gets ten times as long. Default: `2s`.
    timeout: Option<Period>,
}

/// Everything that a VM is made from.
struct Script {
    source: Vec<u8>,
    /// What Lua's error messages call it.
    name: String,
    /// Where `require` looks.
    folder: PathBuf,
    /// What it has found there.
    modules: LateReader,
    span: Span,
    call: Spanned<String>,
    per_group: bool,
    env: BTreeMap<String, Secret>,
    sandbox: bool,
    max_memory: usize,
    timeout: Duration,
    cooling: Cooling,
    /// Whether it may call a C function whose time has no useful bound.
    can_stick: bool,
    abandoned: Arc<Abandoned>,

    metrics: Metrics,
    time_as_table: bool,
    null_sentinel: bool,
    coercions: Coercions,
    projection: Projection,
    stateless: bool,
    /// The script can neither change a nested table, nor tell that it has had it before.
    shares_nested: bool,
}

impl Script {
    /// `what` may quote the record, so only the place and the tag are logged.
    fn failure(&self, reason: &'static str, place: &str, what: impl Display, tag: &Tag) -> Failure {
        tracing::warn!(
            at = place,
            tag = &**tag,
            reason,
            advice = "mend the script; the record's dead letter has the message",
            "a script failed on a record, which follows the step's on_error"
        );
        Failure::new(reason, format!("{place}: {what} (tag {tag:?})"))
    }

    fn timed_out(&self, place: &str, tag: &Tag) -> Failure {
        self.failure("timeout", place, format!("the script ran for over {:?}", self.timeout), tag)
    }
}

pub struct Lua {
    script: Arc<Script>,
    parallel: bool,
    remarks: Vec<String>,
    /// Of a changed module, which may be required only when a record comes.
    syntax_error: Option<Error>,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<Lua> {
    let (source, name, folder, span) = match (settings.script, settings.code) {
        (Some(file), None) => {
            let folder = file.path.parent().map(PathBuf::from).unwrap_or_default();
            (file.read()?, format!("@{}", file.path.display()), folder, file.span)
        }
        (None, Some(code)) => (
            code.value.into_bytes(),
            format!("={}", context.name),
            code.span.folder().to_owned(),
            code.span,
        ),
        _ => return Err(Error::new("lua needs either `script` or `code`")),
    };
    let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&source).to_vec();
    let (call, per_group) = match (settings.call, settings.call_group) {
        (Some(call), None) => (call, false),
        (None, Some(call)) => (call, true),
        (None, None) => return Err(Error::new("lua needs `call`, or `call_group`")),
        (Some(_), Some(call)) => {
            return Err(call.span.error("a step has one function; give this one its own step"));
        }
    };
    let analysis = analysis::analyse(&source, &call.value);
    let file = name.strip_prefix('@');
    let mut remarks = remarks::on_cores(&analysis, file, settings.parallel);
    remarks.extend((!per_group).then(|| remarks::on_projection(&analysis, file)));
    let (sandbox, abandoned) = (settings.sandbox.unwrap_or(true), Arc::<Abandoned>::default());
    let counted = abandoned.clone();
    context.metrics.reading(
        "logweir_lua_abandoned_vms",
        "VMs that were given up, and are still inside a C function.",
        &[("step", context.name)],
        move || counted.count(None).0 as f64,
    );
    let script = Script {
        can_stick: !sandbox || mentions(&source, &MAY_MATCH_PATTERNS),
        abandoned,
        source,
        name,
        folder: std::path::absolute(folder.join(".")).map_err(Error::new)?,
        modules: LateReader::for_this_load(),
        span,
        call,
        per_group,
        env: settings.env,
        sandbox,
        max_memory: settings.max_memory.map_or(Resources::of_this_process().lua_vm(), Size::bytes),
        timeout: settings.timeout.unwrap_or(Period::seconds(2)).0,
        cooling: Cooling::default(),

        metrics: context.metrics.clone(),
        time_as_table: settings.time_as_table,
        null_sentinel: settings.enable_flb_null,
        coercions: Coercions::new(&settings.type_int_key, &settings.type_array_key),
        projection: analysis.projection.unwrap_or(Projection::Whole),
        stateless: analysis.stateless.is_ok(),
        shares_nested: analysis.stateless.is_ok() && analysis.only_reads_nested,
    };
    let parallel = settings.parallel.unwrap_or(script.stateless);
    Ok(Lua { script: Arc::new(script), parallel, remarks, syntax_error: None })
}

/// In the sandbox, only pattern matching can take for ever. Code that is loaded later may do it too.
const MAY_MATCH_PATTERNS: [&str; 8] =
    ["find", "match", "gmatch", "gfind", "gsub", "require", "load", "loadstring"];

/// Outside the sandbox. Nobody knows which files these read.
const MAY_READ_FILES: [&str; 5] = ["open", "lines", "popen", "dofile", "loadfile"];

const MAY_WRITE_FILES: [&str; 3] = ["write", "popen", "execute"];

fn mentions(source: &[u8], words: &[&str]) -> bool {
    source
        .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
        .any(|found| words.iter().any(|word| word.as_bytes() == found))
}

impl StageFactory for Lua {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        let filter = Filter::new(self.script.clone())?;
        self.syntax_error.clone().map_or(Ok(Box::new(filter)), Err)
    }

    fn inherit(&mut self, earlier: &dyn StageFactory) {
        for (module, old) in earlier.late_files().unwrap_or_default().iter() {
            let source = old.bytes().and_then(|_| self.script.modules.read(module.path()));
            if let Some(source) = source.filter(|source| Some(&source[..]) != old.bytes()) {
                let (lua, name) = (mlua::Lua::new(), format!("@{}", module.path().display()));
                if let Err(error) = lua.load(&source[..]).set_name(name).into_function() {
                    self.syntax_error = Some(self.script.span.error(error));
                }
            }
        }
    }

    fn is_shared(&self) -> bool {
        !self.parallel
    }

    fn retags(&self) -> bool {
        mentions(&self.script.source, &["set_tag"])
    }

    fn is_outdated(&self) -> bool {
        let Script { sandbox, source, modules, .. } = &*self.script;
        let reads_files = !sandbox && mentions(source, &MAY_READ_FILES);
        (reads_files && !Files::is_configuration_pinned()) || modules.files().have_changed()
    }

    fn late_files(&self) -> Option<Files> {
        Some(self.script.modules.files())
    }

    fn remarks(&self) -> Vec<String> {
        self.remarks.clone()
    }
}
