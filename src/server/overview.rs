//! The server's state at a glance. It has nothing from records but the labels of their streams.
//!
//! It gives totals and a time, so rates are the difference of two overviews.

use serde::{Deserialize, Serialize};

use super::outline::Outline;
use super::status::Status;
use crate::metrics::{StreamFigures, seconds_since_1970};
use crate::output::Standing;

/// However many are asked for.
pub const MAX_STREAMS: usize = 1000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    /// In seconds since 1970.
    pub time: f64,
    /// The loudest first.
    pub streams: Vec<StreamFigures>,
    /// The total of each `volume` step.
    pub volume: Vec<StreamFigures>,
    pub outputs: Vec<Standing>,
    pub buffer: Fill,
    pub pipeline: Outline,
    /// Whether the last reload has left the server on an older configuration.
    #[serde(default)]
    pub is_reload_refused: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Fill {
    /// On disk, of all queues.
    pub bytes: u64,
    pub limit_bytes: u64,
    pub dead_letters: u64,
}

impl Overview {
    /// This reads the disk.
    pub(super) fn of(status: &Status, most_streams: usize) -> Self {
        let (upkeep, metrics) = (&status.upkeep, &status.upkeep.metrics);
        Self {
            time: seconds_since_1970(),
            // The slower to read, the later, so that each count is close to the time.
            pipeline: Outline::of(status),
            volume: metrics.stream_totals(),
            outputs: upkeep.deliveries.iter().map(|delivery| delivery.standing()).collect(),
            streams: metrics.loudest_streams(most_streams.min(MAX_STREAMS)),
            is_reload_refused: metrics.level("logweir_config_current") == 0,
            buffer: Fill {
                bytes: metrics.level("logweir_queue_bytes"),
                limit_bytes: metrics.level("logweir_buffer_limit_bytes"),
                dead_letters: upkeep.dead_letters.records(),
            },
        }
    }
}
