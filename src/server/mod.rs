//! Wires a pipeline to its queues, listeners and threads, and takes it down again.

pub mod control;
mod endpoints;
mod pipeline;
mod registry;
mod routes;
mod storage;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use pipeline::Pipeline;
pub use registry::Registry;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use self::control::Status;
use self::storage::Storage;
use crate::intake::{self, Intake, Selection, Sifted, Treatment};
use crate::net::{Address, Listener};
use crate::output::{self, Delivery, WhenFull};
use crate::route::Start;

const TICK: Duration = Duration::from_millis(250);
/// However short the grace period, the last sync gets this long.
const LAST_SYNC: Duration = Duration::from_secs(5);

pub struct Server {
    status: Arc<Status>,
    storage: Storage,
    intake: Intake,
    deliveries: Vec<Arc<Delivery>>,
    inputs: JoinSet<()>,
    stop_inputs: CancellationToken,
    /// The metrics port and the control socket, which outlive the inputs.
    services: JoinSet<()>,
    grace: Duration,
    /// Queues with records that the configuration does not name.
    orphans: Vec<(String, u64)>,
}

impl Server {
    /// Recovers the data directory, and starts delivering and listening.
    pub async fn start(pipeline: Pipeline, data_dir: &Path) -> io::Result<Self> {
        let Pipeline { table, inputs, outputs, metrics, .. } = &pipeline;
        let holding: Vec<_> = table
            .stages()
            .filter(|(.., stage)| stage.factory.holds())
            .map(|(route, step, _)| Start { route, step })
            .collect();
        let mut storage = Storage::open(
            data_dir,
            pipeline.max_buffer,
            outputs.len() + holding.len() + 1,
            metrics,
        )?;

        let dead_letters = storage.queue(crate::buffer::DEAD_LETTERS, None)?;
        let mut queues = intake::Queues {
            outputs: Vec::new(),
            dead_letters: dead_letters.clone(),
            held: Vec::new(),
        };
        let mut deliveries = Vec::new();
        for output in outputs {
            let main = storage.queue(&crate::buffer::output_queue_name(&output.name), None)?;
            let parked = storage.queue(&format!("parked.{}", output.name), Some(main.account()))?;
            let help = "Records that were dropped because the output's queue was full.";
            let drops = (output.when_full == WhenFull::Drop).then(|| {
                metrics.counter(
                    "logweir_output_dropped_records_total",
                    help,
                    &[("output", &output.name)],
                )
            });
            queues.outputs.push((main.clone(), drops));
            let own = output::Queues { main, parked, dead_letters: dead_letters.clone() };
            deliveries.push(Delivery::start(
                &output.name,
                &*output.output,
                output.pacing,
                own,
                metrics,
            )?);
        }
        for step in holding {
            queues.held.push((
                step,
                storage.queue(
                    &format!("held.{}", table.routes[step.route].steps[step.step].name),
                    None,
                )?,
            ));
        }
        // A pipeline with no routes names no queue, and that says nothing about them.
        let orphans =
            if table.routes.is_empty() { Vec::new() } else { storage.report_orphans()? };

        let limits = intake::Limits {
            workers: pipeline.workers,
            memory: pipeline.max_memory,
            spool_folder: storage.root().to_owned(),
        };
        let intake =
            Intake::start(table.clone(), queues, storage.budget(), limits, metrics).await?;

        let (stop_inputs, mut listeners, mut tasks) =
            (CancellationToken::new(), Vec::new(), Vec::new());
        let http = pipeline.http.as_ref().map(Listener::bind).transpose()?;
        for input in inputs {
            let started =
                input.input.start(intake.port(&input.name, input.route), stop_inputs.clone())?;
            if let Some(address) = started.address {
                tracing::info!(input = input.name, %address, "listening");
                listeners.push((input.name.clone(), address));
            }
            tasks.push(started.task);
        }
        let http_address = http.as_ref().map(|listener| listener.address().clone());
        let status = Arc::new(Status {
            listeners,
            http: http_address,
            queues: storage.queues(),
            stopping: stop_inputs.clone(),
            sifter: intake.sifter(),
        });
        let mut services = JoinSet::new();
        services.spawn(control::serve(storage.root(), status.clone())?);
        if let Some(listener) = http {
            tracing::info!(address = %listener.address(), "serving /metrics, /healthz and /readyz");
            services.spawn(endpoints::serve(listener, metrics.clone(), stop_inputs.clone()));
        }
        tracing::info!(workers = pipeline.workers, "ready");
        Ok(Self {
            status,
            storage,
            intake,
            deliveries,
            inputs: tasks.into_iter().collect(),
            stop_inputs,
            services,
            grace: pipeline.shutdown_grace,
            orphans,
        })
    }

    /// Where an input listens, with the port that the system chose if 0 was asked for.
    pub fn address_of(&self, input: &str) -> Option<&Address> {
        self.status.listeners.iter().find(|(name, _)| name == input).map(|(_, address)| address)
    }

    pub async fn sift(
        &self,
        selection: &Selection,
        treatment: &Treatment,
        progress: impl FnMut(&Sifted),
    ) -> io::Result<Sifted> {
        self.status.sifter.sift(selection, treatment, progress).await
    }

    /// Delivers until nothing is left, or nothing has moved for `patience`. Gives the queues that
    /// still hold records, apart from the dead letters.
    pub async fn drain(
        &self,
        patience: Duration,
        mut progress: impl FnMut(u64),
    ) -> Vec<(String, u64)> {
        self.deliveries.iter().for_each(|delivery| delivery.hurry());
        let left = || {
            let queues =
                self.status.queues.iter().filter(|queue| {
                    queue.name() != crate::buffer::DEAD_LETTERS && !queue.is_drained()
                });
            queues.map(|queue| (queue.name().to_owned(), queue.records())).collect::<Vec<_>>()
        };
        let (mut fewest, mut moved, mut reported) = (u64::MAX, Instant::now(), Instant::now());
        while !left().is_empty() && moved.elapsed() < patience {
            let records = left().iter().map(|(_, records)| records).sum();
            if records < fewest {
                (fewest, moved) = (records, Instant::now());
            }
            if reported.elapsed().as_secs() >= 2 {
                reported = Instant::now();
                progress(records);
            }
            self.intake.tick().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        [left(), self.orphans.clone()].concat()
    }

    /// Runs until `stop` ends. It then stores what senders have written, delivers what it can
    /// within the grace period, and leaves the rest in the buffer.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let ticks = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.intake.tick().await;
            }
        };
        tokio::select! {
            () = stop => {}
            () = ticks => {}
        }
        tracing::info!("stopping");
        let started = Instant::now();
        self.stop_inputs.cancel();
        self.intake.admit_all();
        if timeout_at(started + self.grace * 3 / 4, async {
            while self.inputs.join_next().await.is_some() {}
        })
        .await
        .is_err()
        {
            tracing::warn!(
                "some senders kept writing after they were told to stop; what they write from now on is not stored"
            );
        }
        let deadline = (started + self.grace).max(Instant::now() + LAST_SYNC);
        timeout_at(deadline, self.intake.stop()).await.map_err(|_| {
            io::Error::other(
                "a stage or the disk did not finish in time; unacknowledged records may be lost",
            )
        })?;

        let _ = timeout_at(started + self.grace, last_delivery(&self.deliveries)).await;
        for queue in self.status.queues.iter().filter(|queue| queue.records() > 0) {
            tracing::info!(
                queue = queue.name(),
                records = queue.records(),
                "records stay in the buffer"
            );
        }
        self.services.shutdown().await;
        let _ = tokio::time::timeout(LAST_SYNC, self.storage.close()).await;
        Ok(())
    }
}

/// Waits until each output has delivered its queues, or that has failed.
async fn last_delivery(deliveries: &[Arc<Delivery>]) {
    let before: Vec<_> = deliveries
        .iter()
        .map(|delivery| (delivery.setbacks(), delivery.rounds_in_vain()))
        .collect();
    deliveries.iter().for_each(|delivery| delivery.hurry());
    for (delivery, (setbacks, rounds)) in deliveries.iter().zip(before) {
        let output::Queues { main, parked, .. } = delivery.queues();
        let done =
            || main.is_drained() && (parked.is_drained() || delivery.rounds_in_vain() > rounds);
        while !done() && delivery.setbacks() == setbacks {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
