//! Wires a pipeline to its queues, listeners and threads, changes it, and takes it down again.

#[cfg(test)]
mod added_tests;
pub mod control;
mod desk;
mod endpoints;
mod fluentd;
mod inputs;
mod itinerary;
mod outline;
mod outputs;
mod overview;
mod pipeline;
mod registry;
mod rehearsal;
mod reload;
mod routes;
mod schema;
mod stages;
mod status;
mod status_page;
mod storage;
mod tapping;
#[cfg(test)]
mod tests;
mod throttles;
mod upkeep;
mod watch;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use desk::{Desk, Order, Reloaded};
pub use itinerary::{Itinerary, Leg, Stop};
pub use overview::{MAX_STREAMS, Overview};
pub use pipeline::Pipeline;
pub use registry::Registry;
pub use rehearsal::Rehearsal;
pub use reload::{Loader, Successor};
pub use tapping::{TapNews, TapRequest};
pub use throttles::{Change, Throttling};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
pub use upkeep::{Chore, Drained, Import, Imported, Progress, Purged, Redirect, Selection};

use self::endpoints::Endpoints;
use self::inputs::Inputs;
use self::outputs::Outputs;
use self::status::Status;
use self::storage::Storage;
use self::upkeep::{Heir, Upkeep};
use crate::buffer::DEAD_LETTERS;
use crate::intake::{self, Intake};
use crate::resources::Resources;
use crate::stage::quota::Quota;

/// However short the grace period, the last sync gets this long.
const LAST_SYNC: Duration = Duration::from_secs(5);
/// After the grace period, for the requests that are in flight.
const LAST_REPLY: Duration = Duration::from_secs(2);
/// An outage that is older than this and the grace period is unlikely to end within the latter.
const SHORT_OUTAGE: Duration = Duration::from_secs(60);
const SEE_OFF_EVERY: Duration = Duration::from_millis(50);

pub struct Server {
    pipeline: Pipeline,
    /// As it was at the start.
    max_memory: usize,
    storage: Storage,
    intake: Intake,
    inputs: Inputs,
    outputs: Outputs,
    endpoints: Endpoints,
    desk: Desk,
    watch: watch::Watch,
    orders: mpsc::UnboundedReceiver<Order>,
    /// The control socket, ticks and expiry, which outlive the inputs.
    services: JoinSet<()>,
}

impl Server {
    /// Recovers the data directory, and starts delivering and listening.
    pub async fn start(pipeline: Pipeline, data_dir: &Path) -> io::Result<Self> {
        Self::start_with(pipeline, data_dir, drop).await
    }

    /// `connect` gets the desk before the stages are waited for, so that a stop can end that wait.
    pub async fn start_with(
        pipeline: Pipeline,
        data_dir: &Path,
        connect: impl FnOnce(Desk),
    ) -> io::Result<Self> {
        let mut storage = Storage::open(data_dir, &pipeline)?;
        let dead_letters = storage.queue(DEAD_LETTERS)?;
        let limits =
            intake::Limits { memory: pipeline.max_memory, spool_folder: storage.root().to_owned() };
        let intake = Intake::new(dead_letters.clone(), storage.budget(), limits, &pipeline.metrics);
        let upkeep = Upkeep {
            queues: Vec::new(),
            dead_letters_at_start: dead_letters.records(),
            dead_letters,
            dead_letters_expire_after: None,
            orphans: Vec::new(),
            names_on_disk: Vec::new(),
            deliveries: Vec::new(),
            heirs: Vec::new(),
            replayer: intake.replayer(),
            takes_traffic: !pipeline.inputs.is_empty(),
            stopping: CancellationToken::new(),
            metrics: pipeline.metrics.clone(),
        };
        let empty = Pipeline::empty();
        let (desk, orders) = Desk::new(Status {
            listeners: Vec::new(),
            http: None,
            endpoints: Vec::new(),
            upkeep: upkeep.into(),
            entrances: Vec::new(),
            outputs: Vec::new(),
            table: empty.table.clone(),
            monitor: empty.monitor.clone(),
        });
        connect(desk.clone());
        let mut server = Self {
            pipeline: empty,
            max_memory: pipeline.max_memory,
            storage,
            outputs: Outputs::new(intake.detours()),
            intake,
            inputs: Inputs::default(),
            endpoints: Endpoints::default(),
            desk,
            watch: watch::Watch::default(),
            orders,
            services: JoinSet::new(),
        };
        let prepared = server.prepare(&pipeline)?;
        if pipeline.table.stages().any(|(.., it)| it.factory.quota().is_some_and(Quota::has_shares))
        {
            server.storage.count_shares().await;
        }
        server.storage.open_orphans()?;
        server.commit(prepared, pipeline).await?;
        server.publish_status();
        server.note_configuration(true);
        if server.pipeline.inputs.is_empty() {
            // No sender can come back with the rest of a record.
            server.intake.let_go_of_held().await;
        } else {
            server.desk.status().upkeep.report_fluentd_chunks();
        }
        server.services.spawn(server.intake.ticks());
        server.services.spawn(server.desk.clone().expire_dead_letters());
        server.services.spawn(control::serve(server.storage.root(), server.desk.clone())?);
        let Resources { cpu_limit, memory_limit, .. } = Resources::of_this_process();
        tracing::info!(
            workers = server.pipeline.workers,
            max_memory = server.max_memory,
            cpu_limit,
            memory_limit,
            "ready"
        );
        Ok(server)
    }

    pub fn desk(&self) -> &Desk {
        &self.desk
    }

    /// Where an input listens, with the port that the system chose if 0 was asked for.
    #[cfg(test)]
    pub fn address_of(&self, input: &str) -> Option<crate::net::Address> {
        self.inputs
            .addresses()
            .into_iter()
            .find(|(name, _)| name == input)
            .map(|(_, address)| address)
    }

    fn publish_status(&mut self) {
        let (orphans, before) = (self.orphans(), self.desk.status());
        self.storage.set_orphans(&orphans, !self.pipeline.table.routes.is_empty());
        let expiry =
            self.pipeline.dead_letters.expire_after.filter(|_| before.upkeep.takes_traffic);
        let heir = |output: &pipeline::NamedOutput| Heir {
            output: output.name.clone(),
            buffer: output.fluentd_buffer.clone(),
        };
        let upkeep = Upkeep {
            queues: self.storage.queues(),
            dead_letters_expire_after: expiry.map(|age| age.0),
            orphans,
            names_on_disk: self.storage.names_on_disk().unwrap_or_default(),
            deliveries: self.outputs.deliveries().cloned().collect(),
            heirs: self.pipeline.outputs.iter().map(heir).collect(),
            ..Upkeep::clone(&before.upkeep)
        };
        let Pipeline { inputs, outputs, .. } = &self.pipeline;
        self.desk.publish(Status {
            listeners: self.inputs.addresses(),
            http: self.endpoints.metrics_address(),
            endpoints: self.endpoints.addresses(),
            entrances: inputs.iter().map(|input| (input.name.clone(), input.route)).collect(),
            outputs: outputs.iter().map(|output| output.name.clone()).collect(),
            table: self.pipeline.table.clone(),
            monitor: self.pipeline.monitor.clone(),
            upkeep: Arc::new(upkeep),
        });
    }

    /// Runs with this one pipeline until `stop` ends.
    pub async fn run(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        self.run_with(&mut |_| Err("this server cannot reload".to_owned()), stop).await
    }

    /// Follows orders until `stop` ends, or one says so.
    pub async fn run_with(
        self,
        load: &mut Loader<'_>,
        stop: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let desk = self.desk.clone();
        let relay = async {
            stop.await;
            desk.order(Order::Stop);
            std::future::pending().await
        };
        tokio::select! {
            outcome = self.follow_orders(load) => outcome,
            never = relay => never,
        }
    }

    async fn follow_orders(mut self, load: &mut Loader<'_>) -> io::Result<()> {
        let (desk, mut orders) = (self.desk.clone(), Vec::new());
        let mut persists = false;
        let failure = loop {
            tokio::select! {
                _ = self.orders.recv_many(&mut orders, usize::MAX) => {}
                () = tokio::time::sleep(SEE_OFF_EVERY), if self.outputs.has_leaving() => {}
                () = tokio::time::sleep_until(self.watch.next_look.into()) => {}
            }
            if self.outputs.see_off(&self.pipeline.metrics) {
                self.tidy_queues();
            }
            // Requests that have piled up share a reload, which reads the file after all of them.
            let mut callers = Vec::new();
            let mut is_over = false;
            for order in orders.drain(..) {
                match order {
                    Order::Reload(caller) => callers.push(caller),
                    Order::Flush => {
                        crate::logging::reopen();
                        tracing::info!(target: crate::logging::ON_REQUEST, "flushing");
                        self.outputs.flush();
                    }
                    Order::Stop => is_over = true,
                    Order::Retire => (is_over, persists) = (true, true),
                }
            }
            if is_over {
                break None;
            }
            let due = if callers.is_empty() { self.look_at_files() } else { None };
            if !callers.is_empty() || due.is_some() {
                // A reload waits for the stages and the disk, and a stop only so long for it.
                let patience = self.pipeline.shutdown_grace.max(LAST_SYNC);
                let overdue = async {
                    desk.stop_ordered.cancelled().await;
                    desk.status().upkeep.stopping.cancel();
                    tokio::time::sleep(patience).await;
                };
                let reload = async {
                    if let Some(due) = due {
                        return self.act_on_files(due, load).await;
                    }
                    let outcome = self.reload_by_hand(load).await?;
                    callers.into_iter().flatten().for_each(|it| drop(it.send(outcome.clone())));
                    Ok(())
                };
                let reloaded = tokio::select! {
                    reloaded = reload => reloaded,
                    () = overdue => return Err(stuck()),
                };
                if let Err(error) = reloaded {
                    break Some(error);
                }
            }
        };
        let stopped = self.stop(persists).await;
        failure.map_or(stopped, Err)
    }

    /// Stores what senders have written, delivers what it can within the grace period, and leaves
    /// the rest in the buffer. If it `persists`, it sits out a short outage.
    async fn stop(mut self, persists: bool) -> io::Result<()> {
        tracing::info!("stopping");
        let (started, grace) = (Instant::now(), self.pipeline.shutdown_grace);
        drop(self.orders);
        self.desk.status().upkeep.stopping.cancel();
        self.inputs.stop(started + grace * 3 / 4).await;
        let deadline = (started + grace).max(Instant::now() + LAST_SYNC);
        timeout_at(deadline, self.intake.stop()).await.map_err(|_| stuck())?;

        let rest = self.outputs.deliver_the_rest(persists.then_some(grace.max(SHORT_OUTAGE)));
        let _ =
            timeout_at(started + grace, self.desk.stop_repeated.run_until_cancelled(rest)).await;
        let _ = tokio::time::timeout(LAST_REPLY, self.outputs.dismiss()).await;
        for queue in self.storage.queues().iter().filter(|queue| queue.records() > 0) {
            tracing::info!(
                queue = queue.name(),
                records = queue.records(),
                "records stay in the buffer"
            );
        }
        self.endpoints.stop().await;
        self.services.shutdown().await;
        let _ = tokio::time::timeout(LAST_SYNC, self.storage.close()).await;
        Ok(())
    }
}

fn stuck() -> io::Error {
    io::Error::other(
        "a stage or the disk did not finish in time; unacknowledged records may be lost",
    )
}
