//! Takes records out of the middle of a queue.
//!
//! A log can only be consumed from its head. So all of it is read, a lease at a time, and what stays
//! is appended again. A lease is finished only after that is synced, so a crash can repeat records,
//! with their ids, and never loses one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{FrameBuilder, Haste, Lease, Parcel, Queue, Want};

const LEASE_BYTES: u64 = 4 << 20;

/// Keeps a queue's consumers away while it lives.
pub struct Suspension<'q>(&'q Queue);

impl Queue {
    /// Makes [`Queue::claim_unless`] wait. Whoever holds a lease is to see [`Queue::is_suspended`], append
    /// what it has not consumed, and finish the lease.
    pub fn suspend(&self) -> Suspension<'_> {
        self.state.lock().suspended = true;
        self.nudge();
        Suspension(self)
    }

    pub fn is_suspended(&self) -> bool {
        self.state.lock().suspended
    }

    /// Leases and reads the next frames of a pass that has `records` to go.
    pub fn next_of_pass(
        self: &Arc<Self>,
        records: u64,
    ) -> io::Result<Option<(Lease, Vec<Parcel>)>> {
        let want = Want { bytes: LEASE_BYTES, records, linger: Duration::ZERO };
        let lease = if records == 0 { None } else { self.try_claim(want)? };
        let Some(mut lease) = lease else { return Ok(None) };
        let frames = (0..lease.frames()).map(|frame| lease.read(frame));
        let parcels = frames.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect();
        Ok(Some((lease, parcels)))
    }

    /// Deletes the parcels that `selects`, and moves the others to the end of `keep_in`. After each
    /// lease, `report` gets the records that were examined and deleted in it, and may end the pass.
    /// No other consumer may hold a lease.
    pub fn sieve(
        self: &Arc<Self>,
        keep_in: &Arc<Self>,
        selects: impl Fn(&Parcel) -> bool,
        mut report: impl FnMut(u64, u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut left = self.records();
        self.roll();
        while let Some((examined, deleted)) = self.sieve_next(left, keep_in, &selects)? {
            left = left.saturating_sub(examined);
            report(examined, deleted)?;
        }
        Ok(())
    }

    /// Only a chunk that has stopped growing can be deleted, and deleted records must leave the disk.
    fn roll(self: &Arc<Self>) {
        self.sync_now().wait();
        self.state.lock().roll = true;
        self.sync_now().wait();
    }

    /// Deletes the first frame if it `selects` all of it, and counts its records.
    pub fn delete_head_if(
        self: &Arc<Self>,
        selects: impl Fn(&Parcel) -> bool,
    ) -> io::Result<Option<u64>> {
        // Damage has no parcels, and so is consumed and set aside.
        let parcels = self.head_frame()?.map(|(file, frame)| file.parcels(&frame)).transpose()?;
        if !self.state.lock().leases.is_empty() || !parcels.flatten().iter().flatten().all(&selects)
        {
            return Ok(None);
        }
        if self.records() > 0 && self.state.lock().chunks.len() == 1 {
            self.roll();
        }
        Ok(self.sieve_next(1, self, selects)?.map(|(_, deleted)| deleted))
    }

    fn sieve_next(
        self: &Arc<Self>,
        records: u64,
        keep_in: &Arc<Self>,
        selects: impl Fn(&Parcel) -> bool,
    ) -> io::Result<Option<(u64, u64)>> {
        let Some((mut lease, parcels)) = self.next_of_pass(records)? else { return Ok(None) };
        let (deleted, kept): (Vec<_>, Vec<_>) = parcels.into_iter().partition(selects);
        let mut builder = FrameBuilder::default();
        kept.iter().for_each(|parcel| builder.push(&parcel.batch, &parcel.note));
        keep_in.append(builder.finish(), Haste::Now).wait();
        lease.finish(None)?;
        Ok(Some((lease.records(), deleted.iter().map(|parcel| parcel.batch.len() as u64).sum())))
    }
}

impl Suspension<'_> {
    /// Whether the consumers have given up their leases.
    pub fn is_complete(&self) -> bool {
        self.0.state.lock().leases.is_empty()
    }
}

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        self.0.state.lock().suspended = false;
        self.0.progress.notify_all();
    }
}
