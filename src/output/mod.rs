//! The contract of an output, the one loop that drives them all, and the built-in ones.

pub mod arrow;
mod aws;
mod compression;
mod delivery;
mod disk;
mod document;
pub mod file;
pub mod forward;
mod guarded;
pub mod http;
mod json_lines;
mod layout;
mod lines;
pub mod loki;
pub mod opensearch;
mod pacing_settings;
mod resends;
pub mod stdout;

use std::ops::Range;
use std::time::Duration;

use crate::event::{Batch, Template};
use crate::metrics::Metrics;
use crate::net::http_client;
pub use compression::Compress;
pub use delivery::{Delivery, Detours, Fallbacks, Figures, Queues, Sinks, Standing, State};
pub use document::{DocumentShape, DocumentWriter, TimeFormat};
pub use guarded::Guarded;
pub use json_lines::JsonLines;
pub use pacing_settings::{FluentdBuffer, PacingSettings, WhenFull};

/// What an output's constructor gets besides its settings.
pub struct OutputContext<'a> {
    /// The output's name in the configuration.
    pub name: &'a str,
    /// For metrics of its own. Those that all outputs have need no code.
    pub metrics: &'a Metrics,
}

/// An output as it was configured. It never changes, and opens nothing until [`Output::open`].
pub trait Output: Send + Sync {
    /// What holds where the configuration is silent.
    fn pacing(&self) -> Pacing {
        Pacing::default()
    }

    /// Gives each record its partition key, in order: an index, a URL, a path.
    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        keys.push("", batch.len());
    }

    /// Makes the sink of one worker, which runs on a thread of its own and may block.
    /// `checkpoint` is that of the last commit whose records all left the queue; what the output
    /// wrote after it will be written again.
    ///
    /// An error stops the start, so leave connecting to [`Sink::commit`]. There, and not here, a sink
    /// may `block_on` the runtime.
    fn open(
        &self,
        checkpoint: &[u8],
        runtime: &tokio::runtime::Handle,
    ) -> std::io::Result<Box<dyn Sink>>;
}

/// Takes a stream of records, and answers for them on each commit.
pub trait Sink: Send {
    /// Comes before the first record. The sink may keep a file of its own in its queue's `folder`.
    fn resume(&mut self, _folder: &std::path::Path) -> std::io::Result<()> {
        Ok(())
    }

    /// Adds these records of `batch` to the next commit. It should only encode them.
    fn write(&mut self, partition: &str, batch: &Batch, records: Range<usize>);

    /// The bytes written since the last commit.
    fn size(&self) -> usize;

    /// Sends what was written, and starts afresh.
    fn commit(&mut self) -> Commit;

    /// The records of all commits so far have left the queue.
    fn lease_finished(&mut self) {}

    /// What the log calls a partition. The key itself may hold credentials.
    fn destination<'k>(&self, _partition: &'k str) -> Option<&'k str> {
        None
    }
}

/// The partition keys of a batch's records, as runs.
#[derive(Default)]
pub struct Partitions(Vec<(std::sync::Arc<str>, usize)>);

impl Partitions {
    /// Gives the next so many records this key.
    #[inline]
    pub fn push(&mut self, key: &str, records: usize) {
        match self.0.last_mut() {
            Some((last, count)) if **last == *key => *count += records,
            _ => self.0.push((key.into(), records)),
        }
    }

    /// Gives each record of `batch` the template's text, cut to `max_bytes`. Without a template
    /// that is empty.
    fn push_rendered(&mut self, template: Option<&Template>, batch: &Batch, max_bytes: usize) {
        let Some(template) = template else { return self.push("", batch.len()) };
        let is_by_tag = !template.uses_fields() && !template.uses_time();
        let run = if is_by_tag { batch.len().max(1) } else { 1 };
        let (mut renderer, mut key) = (template.renderer(), String::new());
        for record in batch.records().step_by(run) {
            key.clear();
            renderer.render(record, record.entry.time, None, &mut key);
            self.push(&key[..key.floor_char_boundary(max_bytes)], run);
        }
    }
}

impl IntoIterator for Partitions {
    type Item = (std::sync::Arc<str>, usize);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// The outcome of [`Sink::commit`]. `answer.into()` makes one.
pub struct Commit {
    /// What became of the records.
    pub answer: Answer,
    /// How long the destination asked to be left alone.
    pub retry_after: Option<Duration>,
    /// Stored with the cursor, and given to the next [`Output::open`]. At most 4,000 bytes. It
    /// only makes sense with one worker.
    pub checkpoint: Option<Vec<u8>>,
}

impl From<Answer> for Commit {
    fn from(answer: Answer) -> Self {
        Self { answer, retry_after: None, checkpoint: None }
    }
}

/// What became of the records of one commit.
pub enum Answer {
    /// The destination has all records for good, so they may leave the buffer.
    Delivered,
    /// One verdict for each record, in the order of writing.
    Each(Vec<Verdict>),
    /// All are delivered but these, each with its position in the order of writing. Positions rise.
    /// For commits that are too large to have a verdict for each record.
    AllBut(Vec<(usize, Verdict)>),
    /// Nothing is known to have arrived. All records are sent again, for as long as it takes.
    Failed(Cause),
    /// Nothing arrived, and one record may be the cause. They are sent again in halves, and one
    /// that is refused alone gets this verdict.
    Split(Verdict),
}

impl Answer {
    /// Whether it can be the answer to a commit of this many records.
    fn fits(&self, records: usize) -> bool {
        match self {
            Self::Each(verdicts) => verdicts.len() == records,
            Self::AllBut(others) => {
                others.is_sorted_by(|a, b| a.0 < b.0)
                    && others.last().is_none_or(|(last, _)| *last < records)
            }
            _ => true,
        }
    }

    /// From the verdicts on runs of records. If all are to be sent again, the commit has failed.
    pub(crate) fn of_runs<'v>(runs: impl Iterator<Item = (&'v Verdict, usize)> + Clone) -> Self {
        let mut verdicts = runs.clone().map(|(verdict, _)| verdict);
        match verdicts.next() {
            None => Self::Delivered,
            Some(Verdict::Delivered) if verdicts.all(|it| *it == Verdict::Delivered) => {
                Self::Delivered
            }
            Some(Verdict::Retry(cause)) if verdicts.all(|it| matches!(it, Verdict::Retry(_))) => {
                Self::Failed(cause.clone())
            }
            Some(_) => Self::Each(
                runs.flat_map(|(verdict, count)| std::iter::repeat_n(verdict.clone(), count))
                    .collect(),
            ),
        }
    }
}

/// What became of one record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The destination has it for good.
    Delivered,
    /// Sent again after a pause, and parked if that keeps failing.
    Retry(Cause),
    /// Like `Retry`, but the record itself may be at fault. It is rejected if it keeps failing
    /// while its partition takes other records.
    Suspect(Cause),
    /// Moved to a queue of its own and tried from there, so that other records go on.
    Park(Cause),
    /// Becomes a dead letter.
    Reject(Cause),
}

impl Verdict {
    pub(crate) fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Delivered => None,
            Self::Retry(cause) | Self::Suspect(cause) | Self::Park(cause) | Self::Reject(cause) => {
                Some(cause)
            }
        }
    }
}

/// Why records did not arrive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cause {
    /// A word for the metric.
    pub reason: &'static str,
    /// Logged for a failed request. For a single record it goes into the dead letter only, so
    /// there it may quote the record.
    pub detail: String,
}

impl Cause {
    /// A reason that lowers the number of requests in flight.
    pub const OVERLOADED: &str = "overloaded";
    /// Another that does so.
    pub const TIMEOUT: &str = "timeout";

    /// From its two parts.
    pub fn new(reason: &'static str, detail: impl ToString) -> Self {
        Self { reason, detail: detail.to_string() }
    }

    fn of_request(failure: http_client::Failure) -> Self {
        Self::new(if failure.is_timeout { Self::TIMEOUT } else { "connection" }, failure.detail)
    }
}

/// How the delivery loop batches and retries.
#[derive(Debug, Clone, Copy)]
pub struct Pacing {
    /// A commit is full at this [`Sink::size`].
    pub max_bytes: usize,
    /// Or at this many records.
    pub max_records: usize,
    /// How long a commit waits to fill.
    pub max_wait: Duration,
    /// The most commits in flight.
    pub workers: usize,
    /// What the output can do with, whatever is configured.
    pub most_workers: usize,
    /// The first pause after a failure. It doubles each time.
    pub first_retry_wait: Duration,
    /// The longest pause.
    pub longest_retry_wait: Duration,
    /// With one worker, records that are refused for now are not parked, and later ones wait.
    pub keeps_order: bool,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            max_bytes: 2 << 20,
            max_records: 10_000,
            max_wait: Duration::from_secs(1),
            workers: 1,
            most_workers: usize::MAX,
            first_retry_wait: Duration::from_millis(250),
            longest_retry_wait: Duration::from_secs(10),
            keeps_order: false,
        }
    }
}
