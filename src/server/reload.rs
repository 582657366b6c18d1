//! Puts a pipeline in the place of the running one. Starting is the same, from an empty one.
//!
//! All that can go wrong with a configuration does so in `prepare`, which changes nothing that runs.
//! An error after that is the machine's, and ends the server.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::future::join_all;

use super::storage::Division;
use super::{Pipeline, Reloaded, Server, endpoints, inputs, outputs};
use crate::buffer::{DEAD_LETTERS, HELD_PREFIX, Queue};
use crate::intake::Wiring;
use crate::logging::ON_REQUEST;
use crate::net::Estate;
use crate::resources::Resources;
use crate::route::Start;

/// A pipeline that is compiled from the configuration as it is now.
pub struct Successor {
    pub pipeline: Pipeline,
    /// Changed settings that the caller of the server has applied, and cannot apply again.
    pub need_restart: Vec<String>,
}

/// Compiles the successor of the running pipeline.
pub type Loader<'l> = dyn FnMut(&Pipeline) -> Result<Successor, String> + 'l;

pub(super) struct Prepared {
    division: Division,
    outputs: outputs::Plan,
    held: Vec<(Start, Arc<Queue>)>,
    inputs: inputs::Plan,
    endpoints: endpoints::Plan,
}

pub(super) struct Refusal {
    pub cause: String,
    /// The configuration has compiled, and the machine was not ready for it.
    pub may_pass: bool,
}

pub(super) fn guarded(load: &mut Loader<'_>, running: &Pipeline) -> Result<Successor, String> {
    catch_unwind(AssertUnwindSafe(|| load(running)))
        .unwrap_or_else(|_| Err("compiling it panicked".to_owned()))
}

impl Server {
    /// The inner error leaves the old pipeline running.
    pub(super) async fn apply(
        &mut self,
        loaded: Result<Successor, String>,
    ) -> io::Result<Result<Reloaded, Refusal>> {
        let loaded = loaded.map_err(|cause| Refusal { cause, may_pass: false });
        let prepared = loaded.and_then(|next| match self.prepare(&next.pipeline) {
            Ok(prepared) => Ok((prepared, next)),
            Err(error) => {
                self.outputs.abandon(&next.pipeline);
                Err(Refusal { cause: error.to_string(), may_pass: true })
            }
        });
        let outcome = match prepared {
            Ok((prepared, Successor { pipeline, mut need_restart })) => {
                if pipeline.max_memory != self.max_memory {
                    need_restart.push("buffer.max_memory".to_owned());
                }
                crate::logging::configure(pipeline.log);
                self.commit(prepared, pipeline).await?;
                Ok(Reloaded { need_restart })
            }
            Err(error) => Err(error),
        };
        self.tidy_queues();
        Ok(outcome)
    }

    pub(super) fn report(&self, outcome: &Result<Reloaded, Refusal>) {
        let result = match outcome {
            Ok(Reloaded { need_restart }) => {
                for setting in need_restart {
                    tracing::warn!(target: ON_REQUEST, setting, advice = "restart to apply it", "a setting has changed, and keeps its old value");
                }
                tracing::info!(target: ON_REQUEST, "reloaded");
                "applied"
            }
            Err(Refusal { cause: error, .. }) => {
                tracing::error!(target: ON_REQUEST, error, advice = "mend the cause, try the file with `logweir check`, and reload", "the configuration was not reloaded, and the old one goes on");
                "refused"
            }
        };
        let help = "Times that the configuration was read again.";
        self.pipeline.metrics.counter("logweir_reloads_total", help, &[("result", result)]).inc();
    }

    pub(super) fn note_configuration(&self, is_current: bool) {
        let help = "0 while the last reload has been refused.";
        self.pipeline.metrics.gauge("logweir_config_current", help, &[]).set(is_current.into());
    }

    fn note_resources(&self) {
        let Resources { cpu_limit, memory_limit, .. } = Resources::of_this_process();
        let figures = [
            ("logweir_workers", "Threads that run stages.", Some(self.pipeline.workers as f64)),
            ("logweir_read_buffer_limit_bytes", "buffer.max_memory.", Some(self.max_memory as f64)),
            ("logweir_cpu_limit_cores", "The container's limit.", cpu_limit),
            (
                "logweir_memory_limit_bytes",
                "The container's limit.",
                memory_limit.map(|it| it as f64),
            ),
        ];
        for (name, help, value) in figures {
            value
                .into_iter()
                .for_each(|it| self.pipeline.metrics.reading(name, help, &[], move || it));
        }
    }

    pub(super) fn prepare(&mut self, pipeline: &Pipeline) -> io::Result<Prepared> {
        let estate = Estate::default();
        self.inputs.bequeath(pipeline, &estate);
        self.endpoints.bequeath(pipeline, &estate);
        let division = self.storage.division_for(pipeline)?;
        let inputs = self.inputs.plan(pipeline, &self.intake, &estate)?;
        let endpoints = self.endpoints.plan(pipeline, &estate)?;
        estate.settle();
        let held = pipeline.holders().map(|(step, name)| Ok((step, self.storage.queue(&name)?)));
        let held = held.collect::<io::Result<_>>()?;
        let outputs = self.outputs.plan(pipeline, &mut self.storage)?;
        Ok(Prepared { division, outputs, held, inputs, endpoints })
    }

    pub(super) async fn commit(
        &mut self,
        prepared: Prepared,
        pipeline: Pipeline,
    ) -> io::Result<()> {
        let Prepared { division, outputs, held, inputs, endpoints } = prepared;
        // Meanwhile the old pipeline runs on, and new listeners leave connections in their queue.
        let starting = pipeline.table.stages().map(|(.., stage)| stage.factory.start());
        let unready: Vec<_> = starting.filter_map(Result::transpose).collect::<io::Result<_>>()?;
        let mut endpoints = Some(endpoints);
        if !unready.is_empty() {
            if let Some(plan) = endpoints.take_if(|_| !self.desk.started.is_cancelled()) {
                tracing::info!("waiting for the stages to be ready");
                self.endpoints.commit(plan, &self.desk);
            }
            self.desk.stop_ordered.run_until_cancelled(join_all(unready)).await;
        }
        self.inputs.make_way(&inputs, pipeline.shutdown_grace * 3 / 4).await;
        self.storage.divide(division);
        let is_named = |queue: &Arc<Queue>| held.iter().any(|(_, own)| Arc::ptr_eq(own, queue));
        let mut orphaned_held = self.storage.queues();
        orphaned_held.retain(|queue| is_journal(queue, &pipeline) && !is_named(queue));
        // Before the outputs start, since they count streams by what is published.
        pipeline.metrics.publish();
        let wiring = Wiring {
            table: pipeline.table.clone(),
            workers: pipeline.workers,
            entrances: self.inputs.entrances(&inputs, &pipeline),
            outputs: self.outputs.commit(outputs, &pipeline)?,
            held,
            orphaned_held,
        };
        self.intake.switch_to(wiring).await?;
        pipeline.monitor.report_to(&self.desk);
        self.pipeline = pipeline;
        self.note_resources();
        self.inputs.commit(inputs);
        self.desk.started.cancel();
        endpoints.into_iter().for_each(|plan| self.endpoints.commit(plan, &self.desk));
        Ok(())
    }

    fn uses(&self, queue: &Queue) -> bool {
        queue.name() == DEAD_LETTERS
            || self.outputs.uses(queue)
            || self.pipeline.holders().any(|(_, name)| name == queue.name())
    }

    /// Closes the empty queues that nothing uses any more, unless a chore may be at them.
    pub(super) fn tidy_queues(&mut self) {
        let desk = self.desk.clone();
        let turn = desk.turn_if_free();
        let mut unused = self.storage.queues();
        unused.retain(|queue| turn.is_some() && !self.uses(queue));
        self.storage
            .close_unused(|queue| unused.iter().any(|unused| unused.name() == queue.name()));
        self.publish_status();
    }

    pub(super) fn orphans(&self) -> Vec<Arc<Queue>> {
        let mut orphans = self.storage.queues();
        orphans.retain(|queue| !self.uses(queue) && !is_journal(queue, &self.pipeline));
        orphans
    }
}

/// The intake empties journals that the routes do not name. A pipeline with no routes names no queue,
/// and that says nothing about them.
fn is_journal(queue: &Queue, pipeline: &Pipeline) -> bool {
    queue.name().starts_with(HELD_PREFIX) && !pipeline.table.routes.is_empty()
}
