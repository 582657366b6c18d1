//! Keeps the records that one step holds on disk, until what replaces them is synced.
//!
//! Groups leave the queue whole and oldest first. After a crash a record may thus come back
//! although it was joined; it is never missing.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::buffer::{Frame, Haste, Lease, Queue, Ticket, Want};
use crate::stage::HoldGroup;

pub struct Holds {
    queue: Arc<Queue>,
    /// In the queue's order, each with its number of records.
    groups: Mutex<VecDeque<(Arc<HoldGroup>, u64, Ticket)>>,
}

impl Holds {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { queue, groups: Mutex::default() }
    }

    /// What an earlier run left. To be called before anything is stored.
    pub fn left_over(&self) -> io::Result<Option<Lease>> {
        self.queue.try_claim(Want { bytes: u64::MAX, records: u64::MAX, linger: Duration::ZERO })
    }

    pub fn store(&self, frames: Vec<Frame>, group: Arc<HoldGroup>, haste: Haste) -> Ticket {
        let records = frames.iter().map(Frame::records).sum();
        let mut groups = self.groups.lock();
        let ticket = self.queue.append(frames, haste);
        groups.push_back((group, records, ticket.clone()));
        ticket
    }

    pub fn sync(&self) {
        self.queue.sync_now().wait();
    }

    /// Gives up the oldest groups, as far as they are released.
    pub fn sweep(&self) -> io::Result<()> {
        let mut groups = self.groups.lock();
        let released = groups
            .iter()
            .take_while(|(group, _, ticket)| group.is_released() && ticket.is_synced());
        let (count, records) =
            released.fold((0, 0), |(count, total), (_, records, _)| (count + 1, total + records));
        if count == 0 {
            return Ok(());
        }
        let lease =
            self.queue.try_claim(Want { bytes: u64::MAX, records, linger: Duration::ZERO })?;
        groups.drain(..count);
        lease.map_or(Ok(()), |mut lease| lease.finish(None))
    }
}
