//! What the outputs that write files have in common.

pub mod journal_file;

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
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
    pub fn creating(self) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.create(true).mode(self.files.0);
        options
    }

    pub fn make_folder_of(self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(self.folders.0).create(folder)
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
