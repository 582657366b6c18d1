//! The way from an input to the queues: admission, memory, and the workers that decode and route.
//!
//! An input asks its [`Port`] whether a frame is admitted, reads it into an [`Inbox`], and submits
//! a job that decodes it on a worker. It acks when the [`Receipt`] says so. A connection submits
//! one job at a time, which keeps its order while any worker may take any job.
//!
//! A worker knows one pipeline. To change that, all workers finish their jobs and end, and new ones
//! take the jobs that wait. So no two pipelines ever run side by side.

mod detour;
mod gate;
mod holds;
mod import;
mod inbox;
mod jobs;
mod pauses;
mod port;
mod replay;
mod restore;
mod sightings;
mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use foldhash::HashMap;
pub use import::Load;
pub use inbox::{Arrival, Inbox, Source};
use parking_lot::{Mutex, RwLock};
pub use port::{Approach, InputSettings, Port, PortId, Receipt};
pub use replay::{Replayed, Replayer};
use tokio_util::sync::CancellationToken;
pub use worker::Feed;

use self::gate::Gate;
use self::holds::{Holds, Replaced};
use self::inbox::Memory;
use self::jobs::Jobs;
use self::worker::Worker;
use crate::buffer::{Budget, Queue, Ticket};
use crate::metrics::{Counter, Metrics};
use crate::net::Sockets;
use crate::output::{Delivery, Detours};
use crate::route::{RouteTable, Start};

const TICK: Duration = Duration::from_millis(250);

/// A pipeline's routes, with what enters them and the queues that they write to.
pub struct Wiring {
    pub table: Arc<RouteTable>,
    pub workers: usize,
    pub entrances: HashMap<PortId, Approach>,
    /// In the order of the route table's outputs. One with a counter drops records while it is
    /// full, and makes nobody wait.
    pub outputs: Vec<(Arc<Delivery>, Option<Counter>)>,
    /// For each step that holds records.
    pub held: Vec<(Start, Arc<Queue>)>,
    /// Those of such steps that the routes no longer have.
    pub orphaned_held: Vec<Arc<Queue>>,
}

pub struct Limits {
    /// For the read buffers of all connections.
    pub memory: usize,
    /// Where frames go that do not fit into memory.
    pub spool_folder: PathBuf,
}

/// What outlives pipelines.
struct Hub {
    current: RwLock<Arc<Shared>>,
    jobs: Arc<Jobs>,
    budget: Arc<Budget>,
    memory: Arc<Memory>,
    metrics: Metrics,
}

/// What the workers of one pipeline share.
struct Shared {
    table: Arc<RouteTable>,
    entrances: HashMap<PortId, Approach>,
    outputs: Vec<Arc<Delivery>>,
    dead_letters: Arc<Queue>,
    /// For each output.
    drops: Vec<Option<Counter>>,
    holds: HashMap<Start, Arc<Holds>>,
    /// What each job has joined, with the tickets of all that it stored.
    joined: Mutex<Vec<(Vec<Ticket>, Replaced)>>,
    gate: Gate,
    metrics: Metrics,
    jobs: Arc<Jobs>,
}

pub struct Intake {
    hub: Arc<Hub>,
    workers: Vec<JoinHandle<()>>,
}

impl Intake {
    /// Jobs wait until [`Intake::switch_to`] gives it a pipeline.
    pub fn new(
        dead_letters: Arc<Queue>,
        budget: Arc<Budget>,
        limits: Limits,
        metrics: &Metrics,
    ) -> Self {
        let (table, jobs) = (Arc::<RouteTable>::default(), Arc::<Jobs>::default());
        let idle = Shared {
            gate: Gate::new(
                table.clone(),
                budget.clone(),
                Vec::new(),
                dead_letters.account().clone(),
            ),
            table,
            entrances: HashMap::default(),
            outputs: Vec::new(),
            dead_letters,
            drops: Vec::new(),
            holds: HashMap::default(),
            joined: Mutex::default(),
            metrics: metrics.clone(),
            jobs: jobs.clone(),
        };
        let hub = Hub {
            current: Arc::new(idle).into(),
            jobs,
            budget,
            memory: Arc::new(Memory::new(limits.memory, limits.spool_folder)),
            metrics: metrics.clone(),
        };
        Self { hub: Arc::new(hub), workers: Vec::new() }
    }

    /// Stages that `wiring` shares with the running pipeline go on with what they hold. The others
    /// are closed there, and new ones get back what they held when the last run ended.
    pub async fn switch_to(&mut self, wiring: Wiring) -> io::Result<()> {
        let (hub, workers) = (self.hub.clone(), wiring.workers);
        hub.jobs.set_on_hold(true);
        self.after_the_workers(move || hub.rewire(wiring)).await??;
        self.hub.jobs.set_on_hold(false);
        for number in 0..workers {
            let shared = self.hub.current();
            let work = move || Worker::new(shared, number).run();
            self.workers.push(crate::threads::with_room_for_scripts("worker").spawn(work)?);
        }
        Ok(())
    }

    /// After `stop`, the port admits everything.
    pub fn port(&self, input: &str, sockets: Sockets, stop: CancellationToken) -> Port {
        Port::new(self.hub.clone(), input, sockets, stop)
    }

    pub fn detours(&self) -> Arc<dyn Detours> {
        Arc::new(detour::Rerouter(self.hub.jobs.clone(), tokio::runtime::Handle::current()))
    }

    pub fn replayer(&self) -> Replayer {
        Replayer(self.hub.clone())
    }

    /// Sends on what the stages hold, without waiting for their timeouts. No tick may run meanwhile.
    pub async fn let_go_of_held(&self) {
        self.hub.jobs.run(Worker::let_go_of_held).await;
    }

    /// Ticks the stages, for as long as it is polled.
    pub fn ticks(&self) -> impl Future<Output = ()> + use<> {
        let jobs = self.hub.jobs.clone();
        async move {
            loop {
                tokio::time::sleep(TICK).await;
                jobs.run(Worker::tick).await;
            }
        }
    }

    /// Finishes the jobs in hand, closes the stages, and waits until everything is synced.
    pub async fn stop(&mut self) {
        let (remaining, shared) = (self.hub.jobs.close(), self.hub.current());
        let finish = move || {
            let mut last = Worker::new(shared, 0);
            remaining.into_iter().for_each(|job| job(&mut last));
            last.close(None);
        };
        let _ = self.after_the_workers(finish).await;
    }

    /// Runs `work` once they have ended, on a thread like theirs.
    async fn after_the_workers<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (workers, (done, result)) =
            (std::mem::take(&mut self.workers), tokio::sync::oneshot::channel());
        crate::threads::with_room_for_scripts("worker").spawn(move || {
            workers.into_iter().for_each(|worker| drop(worker.join()));
            drop(done.send(work()));
        })?;
        result.await.map_err(io::Error::other)
    }
}

impl Hub {
    fn current(&self) -> Arc<Shared> {
        self.current.read().clone()
    }

    fn rewire(&self, wiring: Wiring) -> io::Result<()> {
        let Wiring { table, entrances, outputs, held, orphaned_held, .. } = wiring;
        let (old, routes) = (self.current(), table.digest());
        Worker::new(old.clone(), 0).close(Some(&table));

        let mut kept = HashMap::default();
        for (route, step, stage) in old.table.stages() {
            if let Some((holds, step)) =
                old.holds.get(&Start { route, step }).zip(table.position_of(stage))
            {
                if let Err(error) = holds.go_on_under(routes) {
                    tracing::warn!(%error, advice = "check the data directory's disk", "a crash would make dead letters of what is held now");
                }
                kept.insert(step, holds.clone());
            }
        }
        let journal = |queue| Arc::new(Holds::new(queue, routes));
        let new = held.into_iter().filter(|(step, _)| !kept.contains_key(step));
        let new = new.map(|(step, queue)| (Some(step), journal(queue)));
        let unread: Vec<_> =
            new.chain(orphaned_held.into_iter().map(|queue| (None, journal(queue)))).collect();
        kept.extend(unread.iter().filter_map(|(step, holds)| Some(((*step)?, holds.clone()))));

        let (outputs, drops): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        let accounts = outputs
            .iter()
            .zip(&drops)
            .map(|(output, drops)| drops.is_none().then(|| output.queues().main.account().clone()))
            .collect();
        let dead_letters = old.dead_letters.clone();
        let shared = Arc::new(Shared {
            gate: Gate::new(
                table.clone(),
                self.budget.clone(),
                accounts,
                dead_letters.account().clone(),
            ),
            table,
            entrances,
            outputs,
            dead_letters,
            drops,
            holds: kept,
            joined: Mutex::default(),
            metrics: self.metrics.clone(),
            jobs: self.jobs.clone(),
        });
        let same_output = |earlier: &Arc<Delivery>| {
            shared.outputs.iter().position(|output| output.name() == earlier.name())
        };
        shared.gate.learn_from(&old.gate, &old.outputs.iter().map(same_output).collect::<Vec<_>>());
        *self.current.write() = shared.clone();
        Worker::new(shared, 0).restore_held(&unread)
    }
}

impl Shared {
    /// The outputs count from zero, and the dead letters follow them.
    fn queue_for_new_records(&self, target: usize) -> &Arc<Queue> {
        self.outputs.get(target).map_or(&self.dead_letters, |output| output.queue_for_new_records())
    }
}
