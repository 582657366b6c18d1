//! One append to one file, and the link that leads to it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use crate::output::disk::{Permissions, sync_folders_of};

/// An open file, locked so that no other output moves its end.
pub struct Appender {
    file: File,
    /// `None` for a device or a pipe, which has no end to go back to.
    pub start: Option<u64>,
}

impl Appender {
    /// Gives `None` if the file is locked, unless it `may_wait`.
    pub fn open(path: &Path, permissions: Permissions, may_wait: bool) -> io::Result<Option<Self>> {
        let open = || permissions.creating().append(true).open(path);
        let file = match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                permissions.make_folder_of(path).and_then(|()| open())?
            }
            opened => opened?,
        };
        if !file.metadata()?.is_file() {
            return Ok(Some(Self { file, start: None }));
        }
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if may_wait => file.lock()?,
            Err(TryLockError::WouldBlock) => return Ok(None),
            // Some network file systems have no locks, and one writer needs none.
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
        let start = file.metadata()?.len();
        // This comes before the first line, so the way to a file with lines is known to be synced.
        if start == 0 {
            sync_folders_of(path)?;
        }
        Ok(Some(Self { file, start: Some(start) }))
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).inspect_err(|_| self.undo())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.start.map_or(Ok(()), |_| self.file.sync_data().inspect_err(|_| self.undo()))
    }

    /// Takes back what a failed append left. If that fails too, the first error tells why.
    fn undo(&self) {
        if let Some(start) = self.start
            && self.file.metadata().is_ok_and(|file| file.len() > start)
        {
            let _ = self.file.set_len(start).and_then(|()| self.file.sync_data());
        }
    }
}

/// Makes `link` lead to `file`, in one step. It never replaces what is not a link.
pub fn point(link: &Path, file: &Path, permissions: Permissions) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    match fs::read_link(link) {
        Ok(current) if current == file => return Ok(()),
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            return Err(io::Error::other("what is there is not a symbolic link"));
        }
        _ => permissions.make_folder_of(link)?,
    }
    let new = link.with_file_name(format!(".logweir-{:016x}", fastrand::u64(..)));
    std::os::unix::fs::symlink(file, &new)?;
    fs::rename(&new, link).inspect_err(|_| drop(fs::remove_file(&new)))
}
