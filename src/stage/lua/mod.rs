//! Runs Fluent Bit's Lua filters.
//!
//! `analysis` decides from the source how much of a record the script can reach and whether it can
//! keep state. `vm` loads it, `bridge` moves records in and out, and `filter` deals with runaways.

pub(crate) mod analysis;
mod bridge;
mod coerce;
mod deputy;
mod filter;
#[cfg(test)]
mod tests;
mod vm;
mod watchdog;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use self::analysis::Projection;
use self::coerce::Coercions;
use self::deputy::Abandoned;
use self::filter::Filter;
use self::watchdog::Cooling;
use super::{Stage, StageContext, StageFactory};
use crate::metrics::Throttle;
use crate::settings::{Error, FilePath, Period, Result, Secret, Size, Span, Spanned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    script: Option<FilePath>,
    code: Option<Spanned<String>>,
    call: Spanned<String>,
    #[serde(default)]
    time_as_table: bool,
    #[serde(default)]
    enable_flb_null: bool,
    #[serde(default)]
    type_int_key: Vec<String>,
    #[serde(default)]
    type_array_key: Vec<String>,
    /// Becomes the global `FLB_ENV`.
    #[serde(default)]
    env: BTreeMap<String, Secret>,
    /// One VM per worker, or one in all. Left out, the analysis decides.
    parallel: Option<bool>,
    sandbox: Option<bool>,
    max_memory: Option<Size>,
    /// For one call.
    timeout: Option<Period>,
}

/// Everything that a VM is made from.
struct Script {
    source: Vec<u8>,
    /// What Lua's error messages call it.
    name: String,
    /// Where `require` looks.
    folder: PathBuf,
    span: Span,
    call: Spanned<String>,
    env: BTreeMap<String, Secret>,
    sandbox: bool,
    max_memory: usize,
    timeout: Duration,
    cooling: Cooling,
    /// Whether it may call a C function whose time has no useful bound.
    can_stick: bool,
    abandoned: Arc<Abandoned>,
    log: Throttle,
    time_as_table: bool,
    null_sentinel: bool,
    coercions: Coercions,
    projection: Projection,
    stateless: bool,
}

pub struct Lua {
    script: Arc<Script>,
    parallel: bool,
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
    let analysis = analysis::analyse(&source, &settings.call.value);
    for (obstacle, effect) in [
        (analysis.projection.as_ref().err(), "the script gets whole records"),
        (analysis.stateless.as_ref().err(), "the script may keep state"),
    ] {
        if let Some(obstacle) = obstacle {
            tracing::debug!(
                step = context.name,
                line = obstacle.line,
                reason = obstacle.reason,
                "{effect}"
            );
        }
    }
    let (sandbox, abandoned) = (settings.sandbox.unwrap_or(true), Arc::<Abandoned>::default());
    let counted = abandoned.clone();
    context.metrics.reading(
        "logweir_lua_abandoned_vms",
        "VMs that were given up, and are still inside a C function.",
        &[("step", context.name)],
        move || counted.count(None).0 as f64,
    );
    let script = Script {
        can_stick: !sandbox || may_match_patterns(&source),
        abandoned,
        source,
        name,
        folder: std::path::absolute(folder.join(".")).map_err(Error::new)?,
        span,
        call: settings.call,
        env: settings.env,
        sandbox,
        max_memory: settings.max_memory.unwrap_or(Size::mib(128)).bytes(),
        timeout: settings.timeout.unwrap_or(Period::seconds(2)).0,
        cooling: Cooling::default(),
        log: Throttle::default(),
        time_as_table: settings.time_as_table,
        null_sentinel: settings.enable_flb_null,
        coercions: Coercions::new(&settings.type_int_key, &settings.type_array_key),
        projection: analysis.projection.unwrap_or(Projection::Whole),
        stateless: analysis.stateless.is_ok(),
    };
    Ok(Lua { parallel: settings.parallel.unwrap_or(script.stateless), script: Arc::new(script) })
}

/// In the sandbox, only pattern matching can take for ever. Code that is loaded later may do it too.
fn may_match_patterns(source: &[u8]) -> bool {
    const WORDS: [&[u8]; 8] =
        [b"find", b"match", b"gmatch", b"gfind", b"gsub", b"require", b"load", b"loadstring"];
    source
        .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
        .any(|word| WORDS.contains(&word))
}

impl StageFactory for Lua {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(Filter::new(self.script.clone())?))
    }

    fn is_shared(&self) -> bool {
        !self.parallel
    }
}
