//! The disk under the servers' directories.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, fadvise, statvfs};

/// Not the system's temporary directory: that is often in memory, where a sync is free.
pub fn scratch() -> io::Result<&'static Path> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(folder).map(|()| folder)
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let volume = statvfs(folder)?;
    Ok(volume.f_bavail * volume.f_frsize)
}

pub fn used_bytes(folder: &Path) -> u64 {
    files(folder).iter().map(|(_, metadata)| metadata.blocks() * 512).sum()
}

/// Makes the next reads come from the disk, as they do after a reboot or on another node.
pub fn drop_from_page_cache(folder: &Path) -> io::Result<()> {
    for (path, _) in files(folder) {
        fadvise(File::open(path)?, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

/// At any depth. It passes over what a running server removes meanwhile.
fn files(folder: &Path) -> Vec<(PathBuf, Metadata)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => found.extend(files(&entry.path())),
            Ok(metadata) => found.push((entry.path(), metadata)),
            Err(_) => {}
        }
    }
    found
}
