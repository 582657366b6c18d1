//! Keeps other writers, and readers who ask, away from a file.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::FlockOperation::{NonBlockingLockExclusive, Unlock};
use rustix::fs::{fcntl_lock, flock};
use rustix::io::Errno;

/// Then the commit fails and is tried again, so that a stop need not wait for another process.
const PATIENCE: Duration = Duration::from_secs(3);
const TRY_EVERY: Duration = Duration::from_millis(5);

/// NFS and SMB, by their numbers in `statfs`. They make a `lockf` of a `flock`, so each of the two
/// would wait for the other.
const WITH_ONE_KIND_OF_LOCK: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// A `lockf` belongs to the process, and ends when any thread closes the file. So threads take
/// turns at opening it.
static CLAIMED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

struct Claim(PathBuf);

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().remove(&self.0);
    }
}

pub struct Locked {
    pub file: File,
    _claim: Claim,
}

/// Takes both `lockf` and `flock`: versions of PG-Strom's plugin use one or the other.
pub fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Locked> {
    let deadline = Instant::now() + PATIENCE;
    let wait = || {
        std::thread::sleep(TRY_EVERY);
        let busy = || io::Error::new(ErrorKind::ResourceBusy, "another program keeps it locked");
        (Instant::now() < deadline).then_some(()).ok_or_else(busy)
    };
    while !CLAIMED.lock().insert(path.to_owned()) {
        wait()?;
    }
    let claim = Claim(path.to_owned());
    loop {
        let file = options.read(true).write(true).open(path)?;
        let opened = file.metadata()?;
        if !opened.is_file() {
            return Err(super::footer::unfit("it is not a regular file"));
        }
        while !try_lock(&file)? {
            wait()?;
        }
        // Whoever had the lock may have renamed the file.
        if path.metadata().is_ok_and(|named| named.ino() == opened.ino()) {
            return Ok(Locked { file, _claim: claim });
        }
        wait()?;
    }
}

fn try_lock(file: &File) -> io::Result<bool> {
    let is_granted = |answer| match answer {
        Ok(()) => Ok(true),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        Err(error) => Err(io::Error::from(error)),
    };
    if !is_granted(fcntl_lock(file, NonBlockingLockExclusive))? {
        return Ok(false);
    }
    let has_both = WITH_ONE_KIND_OF_LOCK.contains(&(rustix::fs::fstatfs(file)?.f_type as u32))
        || is_granted(flock(file, NonBlockingLockExclusive))?;
    if !has_both {
        fcntl_lock(file, Unlock)?;
    }
    Ok(has_both)
}
