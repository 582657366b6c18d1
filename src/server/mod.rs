//! Wires a pipeline to its queues, listeners and threads, and takes it down again.

pub mod control;
mod endpoints;
mod pipeline;
mod registry;
mod rehearsal;
mod routes;
mod storage;
#[cfg(test)]
mod tests;
mod upkeep;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use pipeline::Pipeline;
pub use registry::Registry;
pub use rehearsal::Rehearsal;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
pub use upkeep::{Chore, Drained, Progress, Purged, Redirect, Selection};

use self::control::Status;
use self::storage::Storage;
use self::upkeep::Upkeep;
use crate::buffer::HELD_PREFIX;
use crate::intake::{self, Intake};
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
            &pipeline.dead_letters,
            outputs.len() + holding.len(),
            metrics,
        )?;

        let dead_letters = storage.dead_letters()?;
        let dead_letters_at_start = dead_letters.records();
        let mut queues = intake::Queues {
            outputs: Vec::new(),
            dead_letters: dead_letters.clone(),
            held: Vec::new(),
            orphaned_held: Vec::new(),
        };
        let mut deliveries = Vec::new();
        for output in outputs {
            let [main, fresh, parked] = crate::buffer::output_queue_names(&output.name);
            let main = storage.queue(&main, None)?;
            let fresh = storage.queue(&fresh, Some(main.account()))?;
            let parked = storage.queue(&parked, Some(main.account()))?;
            let help = "Records that were dropped because the output's queue was full.";
            let drops = (output.when_full == WhenFull::Drop).then(|| {
                metrics.counter(
                    "logweir_output_dropped_records_total",
                    help,
                    &[("output", &output.name)],
                )
            });
            let own = output::Queues { main, fresh, parked, dead_letters: dead_letters.clone() };
            let delivery =
                Delivery::start(&output.name, output.output.clone(), output.pacing, own, metrics)?;
            queues.outputs.push((delivery.clone(), drops));
            deliveries.push(delivery);
        }
        for step in holding {
            let name = &table.routes[step.route].steps[step.step].name;
            queues.held.push((step, storage.queue(&format!("{HELD_PREFIX}{name}"), None)?));
        }
        let mut orphans = storage.open_orphans()?;
        // A pipeline with no routes names no queue, and that says nothing about them.
        if !table.routes.is_empty() {
            let journals = orphans.extract_if(.., |queue| queue.name().starts_with(HELD_PREFIX));
            queues.orphaned_held.extend(journals);
            orphans.iter().for_each(|queue| storage.report_orphan(queue));
        }

        let limits = intake::Limits {
            workers: pipeline.workers,
            memory: pipeline.max_memory,
            spool_folder: storage.root().to_owned(),
        };
        let intake =
            Intake::start(table.clone(), queues, storage.budget(), limits, metrics).await?;

        let (stop_inputs, mut listeners, mut tasks) =
            (CancellationToken::new(), Vec::new(), Vec::new());
        let http = pipeline.http.iter().map(Listener::bind).collect::<io::Result<Vec<_>>>()?;
        for input in inputs {
            let started =
                input.input.start(intake.port(&input.name, input.route), stop_inputs.clone())?;
            if let Some(address) = started.address {
                tracing::info!(input = input.name, %address, "listening");
                listeners.push((input.name.clone(), address));
            }
            tasks.push(started.task);
        }
        let http_address = http.first().map(|listener| listener.address().clone());
        let upkeep = Arc::new(Upkeep {
            queues: storage.queues(),
            dead_letters,
            orphans,
            names_on_disk: storage.names_on_disk()?,
            dead_letters_at_start,
            deliveries: deliveries.clone(),
            replayer: intake.replayer(),
            takes_traffic: !inputs.is_empty(),
            stopping: stop_inputs.clone(),
            metrics: metrics.clone(),
            turn: tokio::sync::Mutex::default(),
        });
        let mut services = JoinSet::new();
        if let Some(age) = pipeline.dead_letters.expire_after.filter(|_| upkeep.takes_traffic) {
            services.spawn(upkeep.clone().expire_dead_letters(age.0));
        }
        let status = Arc::new(Status { listeners, http: http_address, upkeep });
        services.spawn(control::serve(storage.root(), status.clone())?);
        for listener in http {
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
        })
    }

    /// Where an input listens, with the port that the system chose if 0 was asked for.
    pub fn address_of(&self, input: &str) -> Option<&Address> {
        self.status.listeners.iter().find(|(name, _)| name == input).map(|(_, address)| address)
    }

    pub async fn perform(
        &self,
        chore: Chore,
        progress: impl FnMut(Progress) + Send + 'static,
    ) -> io::Result<serde_json::Value> {
        self.while_ticking(self.status.upkeep.perform(chore, progress)).await
    }

    async fn while_ticking<T>(&self, work: impl Future<Output = T>) -> T {
        let ticks = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.intake.tick().await;
            }
        };
        tokio::select! {
            done = work => done,
            never = ticks => never,
        }
    }

    /// Runs until `stop` ends. It then stores what senders have written, delivers what it can
    /// within the grace period, and leaves the rest in the buffer.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> io::Result<()> {
        self.while_ticking(stop).await;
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
        for queue in self.status.upkeep.queues.iter().filter(|queue| queue.records() > 0) {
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
    for delivery in deliveries {
        delivery.queues().own().into_iter().for_each(|queue| queue.hurry());
        delivery.retry_now();
    }
    for (delivery, (setbacks, rounds)) in deliveries.iter().zip(before) {
        let output::Queues { main, fresh, parked, .. } = delivery.queues();
        let done = || {
            main.is_drained()
                && fresh.is_drained()
                && (parked.is_drained() || delivery.rounds_in_vain() > rounds)
        };
        while !done() && delivery.setbacks() == setbacks {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
