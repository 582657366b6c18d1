//! The stage itself: it feeds batches to a VM, and replaces a VM that has run away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::deputy::{self, MAX_ABANDONED};
use super::vm::{LOADING_TIMEOUTS, Vm};
use super::watchdog::{Interruption, TIMEOUTS_BEFORE_COOLING};
use super::{Script, bridge};
use crate::event::{Batch, Tag};
use crate::settings::Result;
use crate::stage::{Emitter, Failure, Stage};

/// How long a C function may go on after its script was told to stop.
pub const GRACE: Duration = Duration::from_millis(500);

pub struct Filter {
    script: Arc<Script>,
    /// `None` after it was given up, until the script loads again.
    vm: Option<Vm>,
}

impl Filter {
    pub fn new(script: Arc<Script>) -> Result<Self> {
        Ok(Self { vm: Some(load(&script)?), script })
    }

    /// Tells why the script is not to run, or gives a VM for it.
    fn vm_for(&mut self, tag: &Tag) -> std::result::Result<Vm, Failure> {
        let script = &self.script;
        let (stuck, stuck_on_tag) = script.abandoned.count(Some(tag));
        if stuck_on_tag >= TIMEOUTS_BEFORE_COOLING || script.cooling.applies(tag, Instant::now) {
            return Err(Failure::new(
                "cooling",
                "the script was not run, because it keeps timing out on this tag",
            ));
        }
        if stuck >= MAX_ABANDONED {
            tracing::error!(script = %script.span, stuck, advice = "mend it, restart, and replay the dead letters", "a script no longer runs, because too many of its calls are stuck in C functions; its records follow on_error");
            return Err(Failure::new(
                "stuck",
                format!(
                    "the script was not run, because {stuck} of its calls are stuck in C functions"
                ),
            ));
        }
        self.vm.take().map_or_else(|| load(script), Ok).map_err(|error| {
            tracing::error!(script = %script.span, %error, advice = "mend it, reload, and replay the dead letters", "a script cannot start over; its records follow on_error");
            Failure::new("script_error", "the script was stopped, and does not load any more")
        })
    }

    /// Settles records until one runs away. Without a VM in the result, that one is stuck.
    fn run(&self, vm: Vm, batch: &Batch, out: &mut Emitter<'_>) -> Option<(Vm, Option<Failure>)> {
        if !self.script.can_stick {
            let failure = bridge::run(&vm, batch, &Mutex::new(out)).err();
            return Some((vm, failure));
        }
        let (shared, watch) = (Arc::new(Mutex::new(out.detach())), vm.watch.clone());
        let (theirs, own_batch) = (shared.clone(), batch.clone());
        let work = move || {
            let failure = bridge::run(&vm, &own_batch, &theirs).err();
            (vm, failure)
        };
        let ran = deputy::run(work, || watch.interruption().is_some(), GRACE);
        out.take_over(&mut shared.lock());
        ran.map_err(|stuck| self.script.abandoned.add(stuck, Some(&batch.tag))).ok()
    }

    fn note_timeout(&self, tag: &Tag, cause: &str) {
        self.note_loss_of_state(cause);
        self.script.cooling.note_timeout(tag, Instant::now());
    }

    fn note_loss_of_state(&self, cause: &str) {
        tracing::warn!(script = %self.script.span, error = cause, advice = "mend the script, or raise its timeout or max_memory", "a script starts over without its state");
    }
}

pub fn load(script: &Arc<Script>) -> Result<Vm> {
    let own = script.clone();
    if !script.can_stick {
        return Vm::load(own);
    }
    let allowed = script.timeout * LOADING_TIMEOUTS + GRACE;
    deputy::run(|| Vm::load(own), || true, allowed).unwrap_or_else(|stuck| {
        script.abandoned.add(stuck, None);
        Err(Vm::slow_to_load(script))
    })
}

impl Stage for Filter {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        const TOO_LONG: &str = "it ran past `timeout`";
        // The script has seen these, and gave them their tag.
        if out.is_own_output() {
            return batch.entries.iter().for_each(|entry| out.pass(*entry));
        }
        out.expect_edits();
        while out.settled() < batch.len() {
            let mut vm = match self.vm_for(&batch.tag) {
                Ok(vm) => vm,
                Err(failure) => {
                    let rest = batch.records().skip(out.settled());
                    return rest.for_each(|record| out.fail(record, failure.clone()));
                }
            };
            vm.keep_headroom();
            let failure = match self.run(vm, batch, out) {
                None => {
                    self.note_timeout(&batch.tag, "it is stuck in a C function");
                    Some(self.script.timed_out(&self.script.name[1..], &batch.tag))
                }
                Some((mut vm, failure)) => match vm.watch.interruption() {
                    Some(Interruption::ThisCall) if failure.is_some() => {
                        self.note_timeout(&batch.tag, TOO_LONG);
                        failure
                    }
                    Some(_) => {
                        self.note_loss_of_state(TOO_LONG);
                        None
                    }
                    None if failure.is_some() && !vm.recover_memory() => {
                        self.note_loss_of_state("its state filled max_memory");
                        failure
                    }
                    None => {
                        self.vm = Some(vm);
                        failure
                    }
                },
            };
            if let Some((failure, record)) = failure.zip(batch.records().nth(out.settled())) {
                out.fail(record, failure);
            }
        }
    }
}
