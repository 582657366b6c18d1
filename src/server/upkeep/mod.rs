//! What an operator does to the queues. A running server is asked through its control socket, and
//! a stopped one is started for the purpose, so both take this one way.
//!
//! One chore runs at a time: each of them relies on being a queue's only other consumer.

mod drain;
mod import;
mod purge;
mod selection;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use drain::{Drained, Redirect};
pub use import::{Heir, Import, Imported};
pub use purge::Purged;
pub use selection::Selection;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::buffer::Queue;
use crate::intake::Replayer;
use crate::metrics::Metrics;
use crate::output::Delivery;

const REPORT_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    /// Answered by [`Replayed`](crate::intake::Replayed).
    Replay { selection: Selection, step: Option<String> },
    /// Answered by [`Purged`].
    Purge { queues: Vec<String>, selection: Selection },
    /// Answered by [`Drained`].
    Drain { redirects: Vec<Redirect>, patience: Duration },
    /// Answered by [`Imported`].
    Import(Import),
}

/// Counts of records.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

/// The queues and deliveries as of one moment.
#[derive(Clone)]
pub struct Upkeep {
    /// All of them, with the next two.
    pub queues: Vec<Arc<Queue>>,
    pub dead_letters: Arc<Queue>,
    /// Those that the configuration does not name.
    pub orphans: Vec<Arc<Queue>>,
    /// Also those of empty queues that were not opened.
    pub names_on_disk: Vec<String>,
    pub dead_letters_at_start: u64,
    pub dead_letters_expire_after: Option<Duration>,
    pub deliveries: Vec<Arc<Delivery>>,
    pub heirs: Vec<Heir>,
    pub replayer: Replayer,
    pub takes_traffic: bool,
    pub stopping: CancellationToken,
    pub metrics: Metrics,
}

/// Tells the operator how far a chore is, and the chore when to give up.
struct Meter {
    progress: Progress,
    reported: Instant,
    report: Box<dyn FnMut(Progress) + Send>,
    stopping: CancellationToken,
}

impl Meter {
    fn advance(&mut self, records: u64) -> io::Result<()> {
        self.progress.done += records;
        if self.reported.elapsed() >= REPORT_EVERY {
            self.reported = Instant::now();
            (self.report)(self.progress);
        }
        if self.stopping.is_cancelled() {
            Err(io::Error::other("the server is stopping"))
        } else {
            Ok(())
        }
    }
}

impl Upkeep {
    pub async fn perform(
        self: &Arc<Self>,
        chore: Chore,
        report: impl FnMut(Progress) + Send + 'static,
    ) -> io::Result<Value> {
        let mut meter = Meter {
            progress: Progress::default(),
            reported: Instant::now(),
            report: Box::new(report),
            stopping: self.stopping.clone(),
        };
        let upkeep = self.clone();
        Ok(match chore {
            Chore::Replay { selection, step } => {
                meter.progress.total = self.dead_letters.records();
                let report = |records| meter.advance(records);
                json!(self.replayer.replay(selection.compile()?, step.as_deref(), report).await?)
            }
            Chore::Purge { queues, selection } => {
                let purge = move || upkeep.purge(&queues, &selection, &mut meter);
                json!(tokio::task::spawn_blocking(purge).await??)
            }
            Chore::Import(import) => {
                let import = move || upkeep.import(&import, &mut meter);
                json!(tokio::task::spawn_blocking(import).await??)
            }
            Chore::Drain { redirects, patience } => {
                let drain = move || upkeep.drain(&redirects, patience, &mut meter);
                json!(tokio::task::spawn_blocking(drain).await??)
            }
        })
    }

    fn is_orphan(&self, queue: &Arc<Queue>) -> bool {
        self.orphans.iter().any(|orphan| Arc::ptr_eq(orphan, queue))
    }

    fn delivery_from(&self, queue: &Arc<Queue>) -> Option<&Arc<Delivery>> {
        let has_it = |delivery: &&Arc<Delivery>| {
            delivery.queues().own().iter().any(|own| Arc::ptr_eq(own, queue))
        };
        self.deliveries.iter().find(has_it)
    }
}
