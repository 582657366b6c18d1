//! The position of a replica that may not use a Lease.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::position::Positions;
use crate::input::position_file;
use crate::intake::Port;

/// The lock keeps a write that nobody waits for any more from landing after a later one.
pub struct LocalFile(Arc<Mutex<PathBuf>>);

impl LocalFile {
    pub fn of(port: &Port) -> Self {
        Self(Arc::new(position_file::path(port, "events", port.name(), "json").into()))
    }

    /// Without a readable file everything is read again, which loses nothing.
    pub async fn load(&self) -> Positions {
        let text = fs::read(&*self.0.lock().await).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    pub async fn save(&self, positions: String) -> io::Result<()> {
        let path = self.0.clone().lock_owned().await;
        let write = move || position_file::replace(&path, positions.as_bytes());
        tokio::task::spawn_blocking(write).await?
    }
}
