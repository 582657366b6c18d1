//! The one durable queue, and the data directory that holds all of them.
//!
//! A queue is an append-only log cut into chunk files (`chunk`). Any thread appends frames
//! (`frame`); one writer per queue writes and syncs them together (`writer`); consumers lease
//! frames and finish them in any order (`lease`). These hold at every moment:
//!
//! - A ticket resolves, and a consumer sees a frame, only after the frame and its file's directory
//!   entry are synced.
//! - A frame that could not be written or synced stays in memory and goes to a fresh file. Nothing
//!   is appended to a file after a failure, or after a restart.
//! - The cursor never passes an unfinished lease, and a file is deleted only once the cursor has
//!   passed it. Losing the cursor repeats records, with their ids, and loses none.
//! - A position past a lease is never saved without that lease's checkpoint, and nothing is deleted
//!   on the word of a checkpoint that is not synced.

mod budget;
mod chunk;
mod cursor;
mod dead_letter;
mod frame;
pub mod fs;
mod inspect;
mod lease;
#[cfg(test)]
mod model;
mod permissions;
mod queue;
mod recovery;
mod repeats;
mod share;
mod sieve;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use budget::{Account, Budget, Level};
pub use cursor::Position;
pub use dead_letter::{DEAD_LETTERS, DeadLetter};
pub use frame::{Frame, FrameBuilder, Packing, Parcel};
use fs::FileSystem;
pub use inspect::{Snapshot, Soundness};
pub use lease::{Lease, Want};
pub use queue::{Haste, Queue, Ticket};
pub use share::Tally;
pub use writer::Writer;

use crate::metrics::Metrics;

const QUEUES: &str = "queues";
pub const DAMAGED: &str = "damaged";

/// The main, fresh and parked queue of an output.
pub fn output_queue_names(output: &str) -> [String; 3] {
    ["output", "fresh", "parked"].map(|kind| format!("{kind}.{output}"))
}

/// With a step's name after it, the queue of the records that the step holds.
pub const HELD_PREFIX: &str = "held.";

/// Where records go from `queue` when they are parked.
pub fn parked_queue_after(queue: &str) -> Option<String> {
    let [main, fresh, parked] = output_queue_names(queue.split_once('.')?.1);
    (queue == main || queue == fresh).then_some(parked)
}

/// The main queue of the output that `queue` belongs to.
pub fn main_queue_of(queue: &str) -> Option<String> {
    let names = output_queue_names(queue.split_once('.')?.1);
    names.iter().any(|name| name == queue).then(|| names[0].clone())
}

/// Whether a server has ever run on `root`. Where this user may not look, that is an error.
pub fn is_data_directory(root: &Path) -> io::Result<bool> {
    let queues = root.join(QUEUES);
    match queues.metadata() {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(false)
        }
        found => Ok(found.map_err(|error| permissions::explain(error, &queues))?.is_dir()),
    }
}

/// Whether logweir would give a queue this name.
pub fn is_queue_name(name: &str) -> bool {
    name == DEAD_LETTERS || name.starts_with(HELD_PREFIX) || main_queue_of(name).is_some()
}

/// Whether one with this output has.
pub fn has_output(root: &Path, output: &str) -> bool {
    root.join(QUEUES).join(&output_queue_names(output)[0]).is_dir()
}

/// A data directory, locked for this process.
pub struct Buffer {
    fs: Arc<dyn FileSystem>,
    root: PathBuf,
    metrics: Metrics,
    _lock: Box<dyn Send + Sync>,
}

impl Buffer {
    pub fn open(fs: Arc<dyn FileSystem>, root: &Path, metrics: &Metrics) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        create_synced_dir(&*fs, &root)?;
        // An earlier process may have made any of the parents, and died before syncing it.
        root.ancestors().skip(2).try_for_each(|above| sync_dir_if_ours(&*fs, above))?;
        let lock = fs.lock(&root.join("lock"))?;
        create_synced_dir(&*fs, &root.join(QUEUES))?;
        Ok(Self { fs, root, metrics: metrics.clone(), _lock: lock })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The names of the queues on disk, whether or not a configuration still uses them.
    pub fn queue_names(&self) -> io::Result<Vec<String>> {
        Snapshot::names(&*self.fs, &self.root)
    }

    /// The bytes in all chunk files.
    pub fn size(&self) -> io::Result<u64> {
        let mut size = 0;
        for name in self.queue_names()? {
            let folder = chunk::Folder::new(self.fs.clone(), &self.root, &name);
            for id in folder.chunk_ids().unwrap_or_default() {
                size += folder.open(id, fs::Access::Read)?.file.size()?;
            }
        }
        Ok(size)
    }

    /// Recovers or creates a queue. Nothing reaches the disk until the caller drives its writer.
    pub fn queue(&self, name: &str, account: Account) -> io::Result<(Arc<Queue>, Writer)> {
        let folder = chunk::Folder::new(self.fs.clone(), &self.root, name);
        create_synced_dir(&*self.fs, &folder.path)?;
        let queue = Arc::new(Queue::open(folder, account, &self.metrics)?);
        Ok((queue.clone(), Writer::new(queue, &self.metrics)))
    }
}

/// The parent is synced even when the directory exists: the process that made it may have died
/// before doing so.
fn create_synced_dir(fs: &dyn FileSystem, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    match fs.create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create_synced_dir(fs, parent)?;
            create_synced_dir(fs, path)
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => sync_dir_if_ours(fs, parent),
        created => created.and_then(|()| sync_dir_if_ours(fs, parent)),
    }
}

/// What lies above a mount point may be read-only or unreadable, and then is not ours to sync.
fn sync_dir_if_ours(fs: &dyn FileSystem, path: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    fs.sync_dir(path).or_else(|error| match error.kind() {
        InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported => Ok(()),
        _ => Err(error),
    })
}
