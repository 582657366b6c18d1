//! Runs Fluent Bit's Lua filters.
//!
//! `analysis` decides from the source how much of a record the script can reach and whether it can
//! keep state. `vm` loads it, and `bridge` moves records in and out.

mod analysis;
mod bridge;
mod coerce;
#[cfg(test)]
mod tests;
mod vm;
mod watchdog;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use self::analysis::Projection;
use self::coerce::Coercions;
use self::vm::Vm;
use self::watchdog::{Cooling, Interruption};
use super::{Emitter, Failure, Stage, StageContext, StageFactory};
use crate::event::Batch;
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
    let script = Script {
        source,
        name,
        folder: std::path::absolute(folder.join(".")).map_err(Error::new)?,
        span,
        call: settings.call,
        env: settings.env,
        sandbox: settings.sandbox.unwrap_or(true),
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

impl StageFactory for Lua {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(Vm::load(self.script.clone())?))
    }

    fn is_shared(&self) -> bool {
        !self.parallel
    }
}

impl Stage for Vm {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        self.keep_headroom();
        out.expect_edits();
        let mut next = 0;
        while next < batch.len() {
            let skipped = if self.script.cooling.applies(&batch.tag, Instant::now) {
                Some(Failure::new(
                    "cooling",
                    "the script was not run, because it keeps timing out on this tag",
                ))
            } else if self.watch.interruption().is_some()
                && !self.start_over("it ran past `timeout`")
            {
                Some(Failure::new(
                    "script_error",
                    "the script was stopped, and does not load any more",
                ))
            } else {
                None
            };
            if let Some(failure) = skipped {
                return batch
                    .records()
                    .skip(next)
                    .for_each(|record| out.fail(record, failure.clone()));
            }
            let Err(failure) = bridge::run(self, batch, &mut next, out) else { break };
            let failure = match self.watch.interruption() {
                Some(Interruption::EarlierCall) => continue,
                Some(Interruption::ThisCall) => {
                    self.script.cooling.note_timeout(&batch.tag, Instant::now());
                    Failure::new(
                        "timeout",
                        format!("the script ran for over {:?}", self.script.timeout),
                    )
                }
                None => {
                    self.recover_memory();
                    failure
                }
            };
            out.fail(batch.record(next), failure);
            next += 1;
        }
    }
}
