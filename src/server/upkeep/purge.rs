//! The two ways in which stored records are deleted: on request, and by an expiry that was set.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{LOOK_EVERY, Meter, Selection, Upkeep};
use crate::buffer::{DeadLetter, Parcel, Queue};
use crate::metrics::Fate;

/// Counts of records.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Purged {
    pub examined: u64,
    pub purged: u64,
}

impl Upkeep {
    pub(super) fn purge(
        &self,
        names: &[String],
        selection: &Selection,
        meter: &mut Meter,
    ) -> io::Result<Purged> {
        let (selects, mut purged) = (selection.compile()?, 0);
        let queues: Vec<_> = self
            .queues
            .iter()
            .filter(|queue| names.iter().any(|name| name == queue.name()))
            .collect();
        let is_held = |queue: &&&Arc<Queue>| {
            !Arc::ptr_eq(queue, &self.dead_letters)
                && !self.is_orphan(queue)
                && self.delivery_from(queue).is_none()
        };
        if let Some(held) = queues.iter().find(is_held) {
            return Err(io::Error::other(format!(
                "a step is working with the records in {}; stop the server, or choose other queues with --queue",
                held.name()
            )));
        }
        // All at once, or records could be parked in a queue that is already done.
        let suspensions: Vec<_> = queues.iter().map(|queue| queue.suspend()).collect();
        self.deliveries.iter().for_each(|delivery| delivery.notice_suspension());
        let count = || queues.iter().map(|queue| queue.records()).sum();
        meter.progress.total = count();
        while !suspensions.iter().all(|suspension| suspension.is_complete()) {
            meter.advance(0)?;
            std::thread::sleep(LOOK_EVERY);
        }
        meter.progress.total = count();
        for (queue, _suspension) in queues.iter().zip(suspensions) {
            let deletes = |parcel: &Parcel| {
                let is_selected = selects(parcel);
                // Dead letters have met their fate already.
                if is_selected && !Arc::ptr_eq(queue, &self.dead_letters) {
                    self.metrics.count_streams(Fate::Dropped("purged"), &parcel.batch.shares());
                }
                is_selected
            };
            queue.sieve(queue, deletes, |examined, deleted| {
                purged += deleted;
                self.count_purge(queue, "request", deleted);
                meter.advance(examined)
            })?;
        }
        tracing::warn!(target: crate::logging::ON_REQUEST, queues = names.join(", "), tag = selection.tag, at = selection.at, reason = selection.reason, records = purged, "purged on request");
        Ok(Purged { examined: meter.progress.done, purged })
    }

    pub fn expire(&self, age: Duration) -> io::Result<()> {
        let limit = jiff::Timestamp::now() - age;
        let is_due =
            |parcel: &Parcel| DeadLetter::of(parcel).is_some_and(|letter| letter.refused < limit);
        while !self.stopping.is_cancelled()
            && let Some(records) = self.dead_letters.delete_head_if(is_due)?
        {
            self.count_purge(&self.dead_letters, "expired", records);
        }
        Ok(())
    }

    fn count_purge(&self, queue: &Queue, reason: &str, records: u64) {
        let labels = &[("queue", queue.name()), ("reason", reason)];
        let help = "Records that were deleted on request, or had expired.";
        self.metrics.counter("logweir_purged_records_total", help, labels).inc_by(records);
    }
}
