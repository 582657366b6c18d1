//! The data directory as the server uses it: its size limit, and a writer thread for each queue.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::Pipeline;
use crate::buffer::fs::Disk;
use crate::buffer::{
    Account, Budget, Buffer, DEAD_LETTERS, Queue, Snapshot, is_queue_name, main_queue_of,
};
use crate::metrics::Metrics;

const ORPHANED_RECORDS: &str = "logweir_queue_orphaned_records";

const USUAL_LIMIT: u64 = 64 << 30;

/// How long senders are kept out while the owners of a backlog are counted.
const COUNTING_PATIENCE: Duration = Duration::from_secs(10);

pub struct Storage {
    buffer: Buffer,
    budget: Arc<Budget>,
    /// What the volume had room for at the start.
    room: u64,
    metrics: Metrics,
    queues: Vec<(Arc<Queue>, JoinHandle<()>)>,
    /// By the name of the first queue that draws on each.
    accounts: HashMap<String, Account>,
    reported_orphans: HashSet<String>,
}

/// How a pipeline divides the buffer.
pub struct Division {
    limit: u64,
    dead_letter_quota: u64,
    accounts: usize,
}

impl Division {
    fn of(pipeline: &Pipeline, room: u64) -> io::Result<Self> {
        let caps = pipeline.outputs.iter().filter_map(|output| output.fallbacks.max_size);
        let limit = pipeline.max_buffer.unwrap_or(usual_limit(room, caps));
        if limit > room {
            tracing::warn!(room = %bytesize::ByteSize(room), advice = "lower it, or enlarge the volume", "buffer.max_size is more than the volume has room for; senders wait once the disk is full");
        }
        let dead_letter_quota = pipeline.dead_letters.quota(limit).map_err(io::Error::other)?;
        Ok(Self { limit, dead_letter_quota, accounts: pipeline.accounts() })
    }
}

/// Without `buffer.max_size`. Twice the outputs' own limits lets each reach its own, besides the
/// shares of the others and the dead letters.
fn usual_limit(room: u64, caps: impl Iterator<Item = u64>) -> u64 {
    caps.fold(0, u64::saturating_add).saturating_mul(2).max(USUAL_LIMIT).min(room / 5 * 4)
}

impl Storage {
    pub fn open(root: &Path, pipeline: &Pipeline) -> io::Result<Self> {
        let metrics = &pipeline.metrics;
        let in_directory = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot use the data directory {}: {error}", root.display()),
            )
        };
        let buffer = Buffer::open(Arc::new(Disk), root, metrics).map_err(in_directory)?;
        let volume = rustix::fs::statvfs(buffer.root())?;
        let room = volume.f_bavail * volume.f_frsize + buffer.size().map_err(in_directory)?;
        let Division { limit, dead_letter_quota, accounts } = Division::of(pipeline, room)?;
        tracing::info!(path = %buffer.root().display(), max_size = %bytesize::ByteSize(limit), "data directory");
        let volatile = volatile_file_system(buffer.root());
        metrics
            .gauge(
                "logweir_buffer_volatile",
                "1 if the data directory is on overlayfs or tmpfs.",
                &[],
            )
            .set(volatile.is_some().into());
        if let Some(kind) = volatile {
            tracing::warn!(
                file_system = kind,
                advice = "put it on a volume",
                "the data directory will not outlive this container or boot, and neither will buffered records"
            );
        }
        let budget = Budget::new(limit - dead_letter_quota, accounts);
        let letters = budget.open_account_with_quota(dead_letter_quota);
        Ok(Self {
            buffer,
            budget,
            room,
            metrics: metrics.clone(),
            queues: Vec::new(),
            accounts: HashMap::from([(DEAD_LETTERS.to_owned(), letters)]),
            reported_orphans: HashSet::new(),
        })
    }

    pub fn division_for(&self, pipeline: &Pipeline) -> io::Result<Division> {
        Division::of(pipeline, self.room)
    }

    pub fn divide(&self, Division { limit, dead_letter_quota, accounts }: Division) {
        self.accounts[DEAD_LETTERS].set_quota(dead_letter_quota);
        self.budget.resize(limit - dead_letter_quota, accounts);
        self.queues.iter().for_each(|(queue, _)| queue.fit_to_limits());
        self.metrics
            .gauge("logweir_buffer_limit_bytes", "The size limit of all queues together.", &[])
            .set(limit.cast_signed());
    }

    pub fn root(&self) -> &Path {
        self.buffer.root()
    }

    pub fn names_on_disk(&self) -> io::Result<Vec<String>> {
        self.buffer.queue_names()
    }

    pub fn budget(&self) -> Arc<Budget> {
        self.budget.clone()
    }

    pub fn queues(&self) -> Vec<Arc<Queue>> {
        self.queues.iter().map(|(queue, _)| queue.clone()).collect()
    }

    /// Opens a queue, unless it is open.
    pub fn queue(&mut self, name: &str) -> io::Result<Arc<Queue>> {
        if let Some((queue, _)) = self.queues.iter().find(|(queue, _)| queue.name() == name) {
            return Ok(queue.clone());
        }
        let main = main_queue_of(name).unwrap_or_else(|| name.to_owned());
        let account = self.accounts.entry(main.clone());
        let account = account.or_insert_with(|| self.budget.open_account()).clone();
        account.name(&main);
        let (queue, writer) = self.buffer.queue(name, account).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot open the queue {name}: {error}"))
        })?;
        if queue.records() > 0 {
            tracing::info!(queue = name, records = queue.records(), "found records in the buffer");
        }
        let (labels, aged, filled) = (&[("queue", name)], queue.clone(), queue.account().clone());
        self.metrics.reading(
            "logweir_queue_oldest_record_age_seconds",
            "Time since the record at the head of the queue arrived.",
            labels,
            move || aged.age().as_secs_f64(),
        );
        self.metrics.reading(
            "logweir_queue_full",
            "1 while senders that would add to the queue have to wait.",
            labels,
            move || (filled.level() != crate::buffer::Level::Open).into(),
        );
        let account = queue.account().clone();
        self.metrics.reading(
            "logweir_queue_free_bytes",
            "Bytes that the queue can still take before it is full.",
            labels,
            move || account.free_bytes() as f64,
        );
        self.queues
            .push((queue.clone(), crate::threads::spawn_essential("sync", || writer.run())?));
        Ok(queue)
    }

    /// Charges what the open queues hold to its owners. A count that takes long goes on alone.
    pub async fn count_shares(&self) {
        let counts: Vec<_> = self.queues.iter().map(|(queue, _)| queue.count_found()).collect();
        let counting = tokio::task::spawn_blocking(|| {
            for error in counts.into_iter().filter_map(|count| count().err()) {
                tracing::warn!(%error, advice = "run `logweir buffer verify`", "cannot read the buffer, so some records count for no `max_buffered`");
            }
        });
        let _ = tokio::time::timeout(COUNTING_PATIENCE, counting).await;
    }

    /// Opens the queues that hold records and were not asked for.
    pub fn open_orphans(&mut self) -> io::Result<()> {
        for name in self.buffer.queue_names()? {
            if self.queues.iter().any(|(queue, _)| queue.name() == name) {
                continue;
            }
            let snapshot = Snapshot::open(Arc::new(Disk), self.root(), &name);
            if snapshot.is_ok_and(|found| found.bytes() == 0 && found.unknown_files() == 0) {
                continue;
            }
            if let Err(error) = self.queue(&name) {
                // Its records would be in no count, and a drain would call the directory empty.
                if is_queue_name(&name) {
                    return Err(error);
                }
                tracing::warn!(queue = name, %error, advice = "check its permissions, or move it out of the data directory", "a folder among the queues is left alone, and nothing in it is delivered");
            }
        }
        Ok(())
    }

    /// Nothing drains `orphans`, so they must not count against the others.
    pub fn set_orphans(&mut self, orphans: &[Arc<Queue>], report: bool) {
        for (queue, _) in &self.queues {
            let is_orphan = orphans.iter().any(|orphan| Arc::ptr_eq(orphan, queue));
            queue.account().set_exempt(is_orphan);
            if is_orphan {
                queue.free_shares();
            }
            if !is_orphan && self.reported_orphans.remove(queue.name()) {
                self.metrics.forget_reading(ORPHANED_RECORDS, &[("queue", queue.name())]);
            } else if is_orphan && report && self.reported_orphans.insert(queue.name().to_owned()) {
                self.report_orphan(queue);
            }
        }
    }

    /// Closes the queues that are empty and `is_unused`. Nobody may append to them any more.
    pub fn close_unused(&mut self, is_unused: impl Fn(&Queue) -> bool) {
        let unused =
            self.queues.extract_if(.., |(queue, _)| is_unused(queue) && queue.is_drained());
        for (queue, writer) in unused {
            queue.close();
            drop(writer.join());
            queue.leave_budget();
            self.metrics.forget_gauges("queue", queue.name());
            self.reported_orphans.remove(queue.name());
        }
    }

    fn report_orphan(&self, queue: &Arc<Queue>) {
        let (labels, counted) = (&[("queue", queue.name())], queue.clone());
        self.metrics.reading(
            ORPHANED_RECORDS,
            "Records in a queue that the configuration does not name.",
            labels,
            move || counted.records() as f64,
        );
        if queue.records() > 0 {
            tracing::warn!(
                queue = queue.name(),
                records = queue.records(),
                advice = "bring the name back, or see `logweir drain --redirect`",
                "the configuration no longer names this queue; its records stay"
            );
        }
    }

    /// Syncs and seals every queue, and gives up the directory.
    pub async fn close(self) {
        self.queues.iter().for_each(|(queue, _)| queue.close());
        let _ = tokio::task::spawn_blocking(move || {
            self.queues.into_iter().for_each(|(_, writer)| drop(writer.join()));
            drop(self.buffer);
        })
        .await;
    }
}

fn volatile_file_system(path: &Path) -> Option<&'static str> {
    // The magic numbers of statfs(2).
    match rustix::fs::statfs(path).ok()?.f_type {
        0x794c_7630 => Some("overlayfs"),
        0x0102_1994 => Some("tmpfs"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_limit_makes_room_for_those_of_the_outputs() {
        let gib = |room: u64, caps: &[u64]| {
            usual_limit(room << 30, caps.iter().map(|cap| cap << 30)) >> 30
        };
        let limits = [gib(1000, &[]), gib(1000, &[8]), gib(1000, &[100, 50]), gib(100, &[100])];
        assert_eq!(limits, [64, 64, 300, 80]);
    }
}
