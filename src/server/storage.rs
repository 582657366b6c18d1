//! The data directory as the server uses it: its size limit, and a writer thread for each queue.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use crate::buffer::fs::Disk;
use crate::buffer::{Account, Budget, Buffer, DEAD_LETTERS, Queue, Snapshot};
use crate::config::DeadLetterSettings;
use crate::metrics::Metrics;

/// Without `buffer.max_size`, the limit is this or four fifths of what the volume has room for.
const LARGEST_DEFAULT_LIMIT: u64 = 64 << 30;

pub struct Storage {
    buffer: Buffer,
    budget: Arc<Budget>,
    dead_letter_quota: u64,
    metrics: Metrics,
    queues: Vec<(Arc<Queue>, JoinHandle<()>)>,
}

impl Storage {
    pub fn open(
        root: &Path,
        max_size: Option<u64>,
        dead_letters: &DeadLetterSettings,
        accounts: usize,
        metrics: &Metrics,
    ) -> io::Result<Self> {
        let in_directory = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot use the data directory {}: {error}", root.display()),
            )
        };
        let buffer = Buffer::open(Arc::new(Disk), root, metrics).map_err(in_directory)?;
        let volume = rustix::fs::statvfs(buffer.root())?;
        let room = volume.f_bavail * volume.f_frsize + buffer.size().map_err(in_directory)?;
        let limit = max_size.unwrap_or((room / 5 * 4).min(LARGEST_DEFAULT_LIMIT));
        tracing::info!(path = ?buffer.root(), max_size = %bytesize::ByteSize(limit), "data directory");
        if limit > room {
            tracing::warn!(room = %bytesize::ByteSize(room), "buffer.max_size is more than the volume has room for");
        }
        metrics
            .gauge("logweir_buffer_limit_bytes", "The size limit of all queues together.", &[])
            .set(limit.cast_signed());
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
                "the data directory is on {kind}, so buffered records will not outlive this container or boot; put it on a volume"
            );
        }
        let dead_letter_quota = dead_letters.quota(limit).map_err(io::Error::other)?;
        Ok(Self {
            buffer,
            budget: Budget::new(limit - dead_letter_quota, accounts),
            dead_letter_quota,
            metrics: metrics.clone(),
            queues: Vec::new(),
        })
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

    pub fn dead_letters(&mut self) -> io::Result<Arc<Queue>> {
        self.queue(DEAD_LETTERS, Some(&self.budget.open_account_with_quota(self.dead_letter_quota)))
    }

    /// Opens a queue, on an account of its own unless one is given.
    pub fn queue(&mut self, name: &str, account: Option<&Account>) -> io::Result<Arc<Queue>> {
        let account = account.cloned().unwrap_or_else(|| self.budget.open_account());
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
        self.queues
            .push((queue.clone(), crate::threads::spawn_essential("sync", || writer.run())?));
        Ok(queue)
    }

    /// Opens the queues that hold records and were not asked for.
    pub fn open_orphans(&mut self) -> io::Result<Vec<Arc<Queue>>> {
        let mut orphans = Vec::new();
        for name in self.buffer.queue_names()? {
            if self.queues.iter().any(|(queue, _)| queue.name() == name) {
                continue;
            }
            let snapshot = Snapshot::open(Arc::new(Disk), self.root(), &name);
            if snapshot.is_ok_and(|found| found.bytes() == 0 && found.unknown_files() == 0) {
                continue;
            }
            // Nothing drains them, so they must not count against the others.
            match self.queue(&name, Some(&Budget::new(u64::MAX, 1).open_account())) {
                Ok(queue) => orphans.push(queue),
                Err(error) => tracing::warn!(%error, "a folder among the queues is left alone"),
            }
        }
        Ok(orphans)
    }

    pub fn report_orphan(&self, queue: &Arc<Queue>) {
        let (labels, counted) = (&[("queue", queue.name())], queue.clone());
        self.metrics.reading(
            "logweir_queue_orphaned_records",
            "Records in a queue that the configuration does not name.",
            labels,
            move || counted.records() as f64,
        );
        if queue.records() > 0 {
            tracing::warn!(
                queue = queue.name(),
                records = queue.records(),
                "the configuration no longer names this queue; bring the name back, or see `logweir drain --redirect`"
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
