//! One append to one file, and the folders and links around it.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::settings::FileMode;

/// Of what is created, less the umask.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Permissions {
    /// For new files. Default: `640`.
    files: FileMode,
    /// For new folders. Default: `750`.
    folders: FileMode,
}

impl Default for Permissions {
    fn default() -> Self {
        Self { files: FileMode(0o640), folders: FileMode(0o750) }
    }
}

impl Permissions {
    /// Options that make a file if there is none.
    pub(crate) fn creating(self) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.create(true).mode(self.files.0);
        options
    }

    pub(crate) fn make_folder_of(self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(self.folders.0).create(folder)
    }
}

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

/// Any of them may be new. One that cannot be read or synced at all was not made here.
pub fn sync_folders_of(path: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
        match File::open(folder).and_then(|folder| folder.sync_all()) {
            Err(error)
                if matches!(error.kind(), PermissionDenied | InvalidInput | ReadOnlyFilesystem) => {
            }
            synced => synced?,
        }
    }
    Ok(())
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
