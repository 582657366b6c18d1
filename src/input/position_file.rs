//! The file in the data directory in which an input keeps how far it has read.

use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::buffer::fs::{Access, Disk, FileSystem};
use crate::intake::Port;

/// `name` is the user's, and may hold anything.
pub fn path(port: &Port, kind: &str, name: &str, extension: &str) -> PathBuf {
    let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
    port.data_dir().join(format!("{kind}-{name}.{extension}"))
}

/// A crash leaves the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let next = path.with_extension("new");
    let file = Disk.open(&next, Access::Write)?;
    file.truncate(0)?;
    file.write_at(content, 0)?;
    file.sync()?;
    std::fs::rename(next, path)?;
    Disk.sync_dir(&path.with_file_name("."))
}
