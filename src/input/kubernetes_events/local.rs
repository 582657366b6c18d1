//! The position of a replica that may not use a Lease.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::Mutex;

use super::position::Positions;
use crate::buffer::fs::{Access, Disk, FileSystem};
use crate::intake::Port;

/// The lock keeps a write that nobody waits for any more from landing after a later one.
pub struct LocalFile(Arc<Mutex<PathBuf>>);

impl LocalFile {
    pub fn of(port: &Port) -> Self {
        let input = utf8_percent_encode(port.name(), NON_ALPHANUMERIC);
        Self(Arc::new(port.data_dir().join(format!("events-{input}.json")).into()))
    }

    /// Without a readable file everything is read again, which loses nothing.
    pub async fn load(&self) -> Positions {
        let text = fs::read(&*self.0.lock().await).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    pub async fn save(&self, positions: String) -> io::Result<()> {
        let path = self.0.clone().lock_owned().await;
        let write = move || {
            let next = path.with_extension("new");
            let file = Disk.open(&next, Access::Write)?;
            file.truncate(0)?;
            file.write_at(positions.as_bytes(), 0)?;
            file.sync()?;
            fs::rename(next, &*path)
        };
        tokio::task::spawn_blocking(write).await?
    }
}
