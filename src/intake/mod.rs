//! The way from an input to the queues: admission, memory, and the workers that decode and route.
//!
//! An input asks its [`Port`] whether a frame is admitted, reads it into an [`Inbox`], and submits
//! a job that decodes it on a worker. It acks when the [`Receipt`] says so. A connection submits
//! one job at a time, which keeps its order while any worker may take any job.

mod gate;
mod holds;
mod inbox;
mod replay;
mod restore;
mod sightings;
mod worker;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use foldhash::HashMap;
pub use inbox::{Arrival, Inbox, Source};
use parking_lot::{Condvar, Mutex};
pub use replay::{Replayed, Replayer};
use tokio::sync::oneshot;
pub use worker::Feed;

use self::gate::Gate;
use self::holds::{Holds, Replaced};
use self::inbox::Memory;
use self::worker::Worker;
use crate::buffer::{Budget, Queue, Ticket};
use crate::metrics::{Counter, Histogram, Metrics, Throttle};
use crate::net::Peer;
use crate::output::Delivery;
use crate::route::{RouteTable, Start};

/// The queues that routes write to.
pub struct Queues {
    /// In the order of the route table's outputs. One with a counter drops records while it is
    /// full, and makes nobody wait.
    pub outputs: Vec<(Arc<Delivery>, Option<Counter>)>,
    pub dead_letters: Arc<Queue>,
    /// For each step that holds records.
    pub held: Vec<(Start, Arc<Queue>)>,
    /// Those of such steps that the routes no longer have.
    pub orphaned_held: Vec<Arc<Queue>>,
}

pub struct Limits {
    pub workers: usize,
    /// For the read buffers of all connections.
    pub memory: usize,
    /// Where frames go that do not fit into memory.
    pub spool_folder: PathBuf,
}

type Job = Box<dyn FnOnce(&mut Worker) + Send>;

struct Shared {
    table: Arc<RouteTable>,
    outputs: Vec<Arc<Delivery>>,
    dead_letters: Arc<Queue>,
    /// For each output.
    drops: Vec<Option<Counter>>,
    holds: HashMap<Start, Holds>,
    /// What each job has joined, with the tickets of all that it stored.
    joined: Mutex<Vec<(Vec<Ticket>, Replaced)>>,
    gate: Gate,
    memory: Arc<Memory>,
    metrics: Metrics,
    /// `None` once the workers are to end.
    jobs: Mutex<Option<VecDeque<Job>>>,
    job_added: Condvar,
    unfinished_jobs: AtomicUsize,
}

pub struct Intake {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Intake {
    /// Starts the workers, and gives the stages back what they held when the last run ended.
    pub async fn start(
        table: Arc<RouteTable>,
        queues: Queues,
        budget: Arc<Budget>,
        limits: Limits,
        metrics: &Metrics,
    ) -> io::Result<Self> {
        let (outputs, drops): (Vec<_>, Vec<_>) = queues.outputs.into_iter().unzip();
        let accounts = outputs
            .iter()
            .zip(&drops)
            .map(|(output, drops)| drops.is_none().then(|| output.queues().main.account().clone()))
            .collect();
        let routes = table.digest();
        let holds = queues.held.into_iter().map(|(step, queue)| (step, Holds::new(queue, routes)));
        let shared = Arc::new(Shared {
            gate: Gate::new(table.clone(), budget, accounts, queues.dead_letters.account().clone()),
            table,
            joined: Mutex::default(),
            drops,
            outputs,
            dead_letters: queues.dead_letters,
            holds: holds.collect(),
            memory: Arc::new(Memory::new(limits.memory, limits.spool_folder)),
            metrics: metrics.clone(),
            jobs: Mutex::new(Some(VecDeque::new())),
            job_added: Condvar::new(),
            unfinished_jobs: AtomicUsize::new(0),
        });
        let workers = (0..limits.workers).map(|number| {
            let shared = shared.clone();
            crate::threads::with_room_for_scripts("worker")
                .spawn(move || Worker::new(shared, number).run())
        });
        let intake = Self { workers: workers.collect::<io::Result<_>>()?, shared };
        let orphans: Vec<_> =
            queues.orphaned_held.into_iter().map(|queue| Holds::new(queue, routes)).collect();
        let restore = move |worker: &mut Worker| worker.restore_held(&orphans);
        intake.shared.run(restore).await.ok_or(io::ErrorKind::Other)??;
        Ok(intake)
    }

    pub fn port(&self, input: &str, route: usize) -> Port {
        let (metrics, labels) = (&self.shared.metrics, &[("input", input)]);
        Port(Arc::new(Entrance {
            shared: self.shared.clone(),
            name: input.to_owned(),
            route,
            records: metrics.counter("logweir_input_records_total", "Records received.", labels),
            bytes: metrics.counter(
                "logweir_input_bytes_total",
                "Bytes of MessagePack in the records received.",
                labels,
            ),
            ack_seconds: metrics.latency(
                "logweir_input_ack_seconds",
                "Time from a whole frame to its being synced.",
                labels,
            ),
            logs: Mutex::default(),
        }))
    }

    pub fn replayer(&self) -> Replayer {
        Replayer(self.shared.clone())
    }

    pub async fn tick(&self) {
        self.shared.run(Worker::tick).await;
    }

    /// Stops holding senders back, so that what they have written can be stored before a shutdown.
    pub fn admit_all(&self) {
        self.shared.gate.open_for_good();
    }

    /// Finishes the jobs in hand, closes the stages, and waits until everything is synced.
    pub async fn stop(self) {
        let remaining = self.shared.jobs.lock().take().unwrap_or_default();
        self.shared.job_added.notify_all();
        let finish = move || {
            self.workers.into_iter().for_each(|worker| drop(worker.join()));
            let mut last = Worker::new(self.shared, 0);
            remaining.into_iter().for_each(|job| job(&mut last));
            last.close();
        };
        let _ = tokio::task::spawn_blocking(finish).await;
    }
}

impl Shared {
    /// The outputs count from zero, and the dead letters follow them.
    fn queue_for_new_records(&self, target: usize) -> &Arc<Queue> {
        self.outputs.get(target).map_or(&self.dead_letters, |output| output.queue_for_new_records())
    }

    /// `None` if the job panicked, or the workers have ended.
    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Option<T> {
        let (done, result) = oneshot::channel();
        self.unfinished_jobs.fetch_add(1, Ordering::Relaxed);
        self.jobs.lock().as_mut()?.push_back(Box::new(move |worker| drop(done.send(job(worker)))));
        self.job_added.notify_one();
        result.await.ok()
    }

    fn next_job(&self) -> Option<Job> {
        let mut jobs = self.jobs.lock();
        self.job_added.wait_while(&mut jobs, |jobs| jobs.as_ref().is_some_and(VecDeque::is_empty));
        jobs.as_mut()?.pop_front()
    }
}

struct Entrance {
    shared: Arc<Shared>,
    name: String,
    route: usize,
    records: Counter,
    bytes: Counter,
    ack_seconds: Histogram,
    /// By reason, so that a frequent one does not hide the others.
    logs: Mutex<HashMap<&'static str, Throttle>>,
}

impl Entrance {
    fn may_log(&self, reason: &'static str) -> bool {
        self.logs.lock().entry(reason).or_default().allows()
    }
}

/// One input's access to the intake.
#[derive(Clone)]
pub struct Port(Arc<Entrance>);

impl Port {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.shared.metrics
    }

    pub fn inbox(&self) -> Inbox {
        Inbox::new(self.0.shared.memory.clone())
    }

    /// While this is false, every frame is admitted.
    pub fn under_pressure(&self) -> bool {
        self.0.shared.gate.under_pressure()
    }

    pub fn admits(&self, tag: &str) -> bool {
        self.0.shared.gate.admits(self.0.route, tag)
    }

    /// Waits until a frame of `tag` is admitted.
    pub async fn admission(&self, tag: &str) {
        self.0.shared.gate.admission(self.0.route, tag).await;
    }

    /// Runs `decode` on a worker, which routes and queues what it feeds. `None` means that this
    /// did not finish, and nothing may be acked.
    pub async fn submit<T: Send + 'static>(
        &self,
        peer: Peer,
        decode: impl FnOnce(&mut Feed<'_>) -> T + Send + 'static,
    ) -> Option<(T, Receipt)> {
        let (entrance, started) = (self.0.clone(), Instant::now());
        let (result, tickets) =
            self.0.shared.run(move |worker| worker.feed(&entrance, peer, decode)).await?;
        Some((result, Receipt { tickets, started, seconds: self.0.ack_seconds.clone() }))
    }

    /// Counts and logs a connection, frame or request that was turned away. `cause` must not quote
    /// a record.
    pub fn report_refusal(
        &self,
        reason: &'static str,
        peer: impl std::fmt::Display,
        cause: impl std::fmt::Display,
    ) {
        let labels = &[("input", self.name()), ("reason", reason)];
        self.metrics()
            .counter(
                "logweir_input_refusals_total",
                "Connections, frames and requests that were turned away.",
                labels,
            )
            .inc();
        if self.0.may_log(reason) {
            tracing::warn!(input = self.name(), %peer, "refused: {cause}");
        }
    }
}

/// Tells when everything that a job fed is synced.
pub struct Receipt {
    tickets: Vec<Ticket>,
    started: Instant,
    seconds: Histogram,
}

impl Receipt {
    pub async fn synced(self) {
        for ticket in &self.tickets {
            ticket.synced().await;
        }
        self.seconds.observe(self.started.elapsed().as_secs_f64());
    }
}
