//! The contract of an output, the one loop that drives them all, and the built-in ones.

pub mod arrow;
mod aws;
mod compression;
mod delivery;
mod document;
mod entries;
pub mod file;
pub mod forward;
mod guarded;
pub mod http;
mod json_lines;
mod lines;
pub mod loki;
pub mod opensearch;
pub mod stdout;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::Duration;

pub use compression::Compress;
pub use delivery::{Delivery, Detours, Fallbacks, Figures, Queues, Sinks, Standing, State};
pub use document::{DocumentShape, DocumentWriter, TimeFormat};
pub use guarded::Guarded;
pub use json_lines::JsonLines;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Batch;
use crate::metrics::Metrics;
use crate::settings::{Period, Size, Spanned, TextOr};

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
        }
    }
}

/// The keys that stand beside an output's kind.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PacingSettings {
    /// The size of a request.
    batch: BatchSettings,
    /// The most requests in flight. Parked records have one more. Default: 4 for `opensearch` with
    /// `create`, else 1.
    workers: Option<std::num::NonZeroU8>,
    /// What follows a request that fails.
    retry: RetrySettings,
    /// While the output's queue is full, senders wait. With `drop`, new records for it are acked,
    /// dropped and counted. With `drop_oldest`, [old ones](outputs.md#limits-and-fallbacks) make
    /// room.
    pub when_full: WhenFull,
    /// The output's queue is full at this many bytes on disk, even if the buffer has room.
    max_size: Option<Size>,
    /// A route for the records that the destination rejects, as they were queued. Default: they
    /// become dead letters.
    on_error: Option<Spanned<String>>,
    /// For the import of a Fluentd's chunks. As text, it is the `path`.
    fluentd_buffer: Option<TextOr<FluentdBuffer>>,
}

/// What the import of a Fluentd's chunks needs to know of an output.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FluentdBuffer {
    /// Where Fluentd has kept them: a folder, or a file name with a `*`.
    pub path: Option<std::path::PathBuf>,
    /// The route that has the steps that belong to the output, and ends in it.
    pub route: Option<Spanned<String>>,
    /// The output writes just this field, so a line in a chunk is its text.
    pub line_field: Option<String>,
}

/// What happens to new records while the output's queue is full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    #[default]
    Block,
    Drop,
    DropOldest,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BatchSettings {
    /// Bytes before compression, give or take a record. Default: `2MiB`; `1MiB` for `stdout` and
    /// `loki`, `8MiB` for `file`, `256MiB` for `arrow_file`; less in [a small container](operations.md#in-a-container).
    max_size: Option<Size>,
    /// The most records. Default: 10,000; 50,000 for `file`; no limit for `arrow_file`.
    max_records: Option<NonZeroUsize>,
    /// How long a request waits to fill. Default: `1s`; `10ms` for `stdout`, `60s` for `arrow_file`.
    max_wait: Option<Period>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RetrySettings {
    /// The first pause. It doubles each time, with jitter. Default: `250ms`.
    first_wait: Option<Period>,
    /// The longest pause. Default: `10s`.
    max_wait: Option<Period>,
    /// Once all requests have failed for this long, records of that age
    /// [are given up](outputs.md#limits-and-fallbacks). Default: never.
    give_up_after: Option<Period>,
    /// A route for the records that are given up. Default: they become dead letters.
    then_to: Option<Spanned<String>>,
}

impl PacingSettings {
    pub const KEYS: [&str; 7] =
        ["batch", "workers", "retry", "when_full", "max_size", "on_error", "fluentd_buffer"];

    pub fn fluentd_buffer(&self) -> FluentdBuffer {
        match &self.fluentd_buffer {
            Some(TextOr::Text(path)) => {
                FluentdBuffer { path: Some(path.into()), ..Default::default() }
            }
            Some(TextOr::Map(settings)) => settings.clone(),
            None => FluentdBuffer::default(),
        }
    }

    pub fn fallbacks(&self) -> crate::settings::Result<Fallbacks> {
        let RetrySettings { give_up_after, then_to, .. } = &self.retry;
        if let Some(route) = then_to.as_ref().filter(|_| give_up_after.is_none()) {
            return Err(route.span.error("`then_to` needs `give_up_after`"));
        }
        let name =
            |route: &Option<Spanned<String>>| route.as_ref().map(|route| route.value.clone());
        Ok(Fallbacks {
            max_size: self.max_size.map(|size| size.0),
            drops_oldest: self.when_full == WhenFull::DropOldest,
            give_up_after: give_up_after.map(|patience| patience.0),
            then_to: name(then_to),
            on_error: name(&self.on_error),
        })
    }

    pub fn routes(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.on_error.iter().chain(&self.retry.then_to)
    }

    pub fn over(&self, defaults: Pacing) -> Pacing {
        let first_retry_wait =
            self.retry.first_wait.map_or(defaults.first_retry_wait, |wait| wait.0);
        Pacing {
            max_bytes: self.batch.max_size.map_or(defaults.max_bytes, Size::bytes),
            max_records: self.batch.max_records.map_or(defaults.max_records, NonZeroUsize::get),
            max_wait: self.batch.max_wait.map_or(defaults.max_wait, |wait| wait.0),
            workers: self
                .workers
                .map_or(defaults.workers, |workers| workers.get().into())
                .min(defaults.most_workers),
            most_workers: defaults.most_workers,
            first_retry_wait,
            longest_retry_wait: self
                .retry
                .max_wait
                .map_or(defaults.longest_retry_wait.max(first_retry_wait), |wait| wait.0),
        }
    }
}
