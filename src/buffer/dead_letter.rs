//! Dead letters are an ordinary queue whose parcels carry a note.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Parcel;
use crate::event::Batch;
use crate::metrics::{Fate, Metrics};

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
    pub refused: Timestamp,
    /// For a step, a digest of the routes, which tells a replay whether they have changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route_digest: Option<String>,
}

impl DeadLetter {
    /// For the log.
    pub const ADVICE: &str =
        "`logweir dead-letters show` has the cause; mend it, and run `logweir dead-letters replay`";

    const MAX_DETAIL_BYTES: usize = 2048;

    pub fn new(kind: &str, at: &str, reason: &str, detail: &str) -> Self {
        let detail = detail[..detail.floor_char_boundary(Self::MAX_DETAIL_BYTES)].to_owned();
        Self {
            kind: kind.to_owned(),
            at: at.to_owned(),
            reason: reason.to_owned(),
            detail,
            refused: Timestamp::now(),
            route_digest: None,
        }
    }

    /// `None` for a parcel of another queue.
    pub fn of(parcel: &Parcel) -> Option<Self> {
        serde_json::from_slice(&parcel.note).ok()
    }

    pub fn to_note(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings and a time")
    }

    pub fn count(&self, batch: &Batch, metrics: &Metrics) {
        metrics.count_streams(Fate::DeadLetter, &batch.shares());
        let labels = &[("kind", self.kind.as_str()), ("at", &self.at), ("reason", &self.reason)];
        let help = "Records that became dead letters.";
        metrics.counter("logweir_dead_letters_total", help, labels).inc_by(batch.len() as u64);
    }
}
