//! Dead letters are an ordinary queue whose parcels carry a note.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chunk::{Extent, Folder};
use super::fs::{Access, FileSystem};
use super::recovery;
use crate::event::Batch;

/// The name of their queue.
pub const DEAD_LETTERS: &str = "dead-letters";

/// Why records were refused, and where a replay resumes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    /// `input`, `step` or `output`.
    pub kind: String,
    /// The name of the input, step or output.
    pub at: String,
    /// A short word, as in the metric.
    pub reason: String,
    /// The error's text. It may quote the record, so it goes nowhere but here.
    pub detail: String,
    /// For a step, a digest of its route, which tells a replay whether the route has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route_digest: Option<String>,
}

impl DeadLetter {
    const MAX_DETAIL_BYTES: usize = 2048;

    pub fn new(kind: &str, at: &str, reason: &str, detail: &str) -> Self {
        let detail = detail[..detail.floor_char_boundary(Self::MAX_DETAIL_BYTES)].to_owned();
        Self {
            kind: kind.to_owned(),
            at: at.to_owned(),
            reason: reason.to_owned(),
            detail,
            route_digest: None,
        }
    }

    pub fn to_note(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a struct of strings")
    }

    pub fn counter(&self, metrics: &crate::metrics::Metrics) -> crate::metrics::Counter {
        let labels = &[("kind", self.kind.as_str()), ("at", &self.at), ("reason", &self.reason)];
        metrics.counter("logweir_dead_letters_total", "Records that became dead letters.", labels)
    }
}

/// Visits the dead letters in a data directory, oldest first, and gives the number of records in
/// damaged frames. It changes nothing, so a server may be running.
pub fn read_dead_letters(
    fs: Arc<dyn FileSystem>,
    root: &Path,
    mut visit: impl FnMut(&DeadLetter, &Batch) -> io::Result<()>,
) -> io::Result<u64> {
    let folder = Folder::new(fs, root, DEAD_LETTERS);
    let survey = recovery::survey(&folder)?;
    let start = survey.cursor.position;
    let mut unread = 0;
    for found in survey.chunks.iter().filter(|found| found.id.number >= start.chunk) {
        let chunk = folder.open(found.id, Access::Read)?;
        let mut from = if found.id.number == start.chunk { start.within } else { Extent::EMPTY };
        unread += found.extent.records.saturating_sub(from.records);
        while let Some(frame) = chunk.next_frame(from.offset..found.extent.offset)? {
            for parcel in chunk.parcels(&frame)?.unwrap_or_default() {
                visit(&serde_json::from_slice(&parcel.note)?, &parcel.batch)?;
                unread -= parcel.batch.len() as u64;
            }
            from = frame.end();
        }
    }
    Ok(unread)
}
