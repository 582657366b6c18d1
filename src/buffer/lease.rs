//! The consuming side of a queue.
//!
//! A lease names frames and holds no records, so it can be large, and a retry reads them again.
//! Dropping a lease without finishing it keeps its frames in the queue for the next start.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::chunk::{ChunkFile, ChunkId, Extent, FrameAt};
use super::cursor::Position;
use super::queue::{Chunk, Phase, State};
use super::{Level, Parcel, Queue};
use crate::event::Time;

/// Another consumer may wait for frames for as long as it likes.
const UNDO_PATIENCE: Duration = Duration::from_secs(1);

/// How much to lease. A lease has at least one frame, whatever its size.
#[derive(Debug, Clone, Copy)]
pub struct Want {
    /// Uncompressed.
    pub bytes: u64,
    pub records: u64,
    /// How long to wait for more, from the first frame on.
    pub linger: Duration,
}

pub struct Lease {
    queue: Arc<Queue>,
    start: Position,
    end: Position,
    /// A frame that turned out to be damaged is `None`.
    frames: Vec<Option<(ChunkId, FrameAt)>>,
    bytes: u64,
    /// Damaged ones included.
    records: u64,
    unsettled: u64,
    file: Option<ChunkFile>,
}

impl State {
    /// Moves past chunks that are read to their end, and gives the one to read next.
    fn chunk_to_read(&mut self) -> Option<Chunk> {
        let first = self.chunks.partition_point(|chunk| chunk.id.number < self.unclaimed.chunk);
        for chunk in self.chunks.range(first..) {
            self.unclaimed = self.unclaimed.max(Position::start_of(chunk.id.number));
            if self.unclaimed.within.offset < chunk.extent.offset {
                return Some(*chunk);
            }
            if !chunk.growing {
                self.unclaimed = Position::start_of(chunk.id.number + 1);
            }
        }
        None
    }
}

impl Queue {
    /// Waits for frames and leases them. `None` means that the queue is closed.
    /// It also comes once `is_dismissed`, which is looked at after each [`Queue::nudge`].
    pub fn claim_unless(
        self: &Arc<Self>,
        want: Want,
        is_dismissed: impl Fn() -> bool,
    ) -> io::Result<Option<Lease>> {
        let is_over = |state: &State| state.phase == Phase::Closed || is_dismissed();
        loop {
            let mut file = self.claiming.lock();
            let mut state = self.state.lock();
            self.progress.wait_while(&mut state, |state| {
                !is_over(state) && !state.suspended && state.chunk_to_read().is_none()
            });
            if is_over(&state) {
                return Ok(None);
            }
            if !state.suspended {
                return self.fill(state, &mut file, want).map(Some);
            }
            drop(file);
            self.progress.wait_while(&mut state, |state| !is_over(state) && state.suspended);
        }
    }

    /// Leases frames if there are any.
    pub fn try_claim(self: &Arc<Self>, want: Want) -> io::Result<Option<Lease>> {
        let mut file = self.claiming.lock();
        let mut state = self.state.lock();
        state.chunk_to_read().map(|_| self.fill(state, &mut file, want)).transpose()
    }

    fn fill(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        file: &mut Option<ChunkFile>,
        want: Want,
    ) -> io::Result<Lease> {
        let (deadline, nudges) = (Instant::now() + want.linger, state.nudges);
        let start = state.unclaimed;
        state.leases.insert(start);
        let mut lease = Lease {
            queue: self.clone(),
            start,
            end: start,
            frames: Vec::new(),
            bytes: 0,
            records: 0,
            unsettled: 0,
            file: None,
        };
        while lease.bytes < want.bytes && lease.records < want.records {
            let Some(chunk) = state.chunk_to_read() else {
                // A full queue gets no more frames until these are gone.
                let linger = state.phase == Phase::Running
                    && state.nudges == nudges
                    && self.account.level() == Level::Open;
                if !linger || self.progress.wait_until(&mut state, deadline).timed_out() {
                    break;
                }
                continue;
            };
            let from = state.unclaimed.within;
            match MutexGuard::unlocked(&mut state, || lease.extend(file, chunk, from, want)) {
                Ok(Some(within)) => state.unclaimed = Position { chunk: chunk.id.number, within },
                Ok(None) => break,
                Err(_) if state.unclaimed != start => break,
                Err(error) => {
                    state.leases.remove(&start);
                    return Err(error);
                }
            }
        }
        // An open file keeps its space after it is deleted.
        if state.chunk_to_read().is_none() && state.chunks.back().is_none_or(|last| !last.growing) {
            *file = None;
        }
        lease.end = state.unclaimed;
        Ok(lease)
    }

    /// Ends the lease that begins at `lease`, saves the cursor, and deletes the chunks behind it.
    pub(super) fn release(
        &self,
        lease: Option<Position>,
        checkpoint: Option<&[u8]>,
    ) -> io::Result<()> {
        let mut cursor = self.cursor.lock();
        let mut state = self.state.lock();
        let ended = lease.filter(|start| state.leases.remove(start));
        state.chunk_to_read();
        let head = state.head();
        drop(state);
        let saved = if head == cursor.saved.position && checkpoint.is_none() {
            Ok(())
        } else {
            cursor.save(head, checkpoint)
        };
        if saved.is_err() && checkpoint.is_some() {
            // Otherwise the next save would pass these frames under the old checkpoint, and after
            // a crash the output would undo records that the queue no longer has.
            self.state.lock().leases.extend(ended);
            return saved;
        }
        // Deleting is safe without the cursor, unless a checkpoint may roll the output back.
        if saved.is_err() && !cursor.saved.checkpoint.is_empty() {
            return saved;
        }
        loop {
            let oldest = self.state.lock().chunks.front().copied();
            let Some(chunk) = oldest.filter(|chunk| chunk.id.number < head.chunk) else {
                return saved;
            };
            match self.folder.fs.remove(&self.folder.path_of(chunk.id)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.state.lock().chunks.pop_front(),
            };
            self.refund(chunk.size);
        }
    }

    /// Opens a chunk into `slot`, unless it is there. `None` means that someone removed the file.
    fn reopen<'f>(
        &self,
        slot: &'f mut Option<ChunkFile>,
        id: ChunkId,
    ) -> io::Result<Option<&'f ChunkFile>> {
        if slot.as_ref().is_none_or(|file| file.id != id) {
            *slot = self.folder.read_if_there(id)?;
        }
        Ok(slot.as_ref())
    }
}

impl Lease {
    /// Takes the frame at `from`, or the damage there, and tells where reading goes on. `None`
    /// means that the frame would make the lease too large.
    fn extend(
        &mut self,
        file: &mut Option<ChunkFile>,
        chunk: Chunk,
        from: Extent,
        want: Want,
    ) -> io::Result<Option<Extent>> {
        let file = self.queue.reopen(file, chunk.id)?;
        let next = file
            .map(|file| file.next_frame(from.offset..chunk.extent.offset))
            .transpose()?
            .flatten();
        let Some(frame) = next.filter(|frame| frame.start.offset == from.offset) else {
            let resume = next.map_or(chunk.extent, |frame| frame.start);
            let lost = resume.records.saturating_sub(from.records);
            self.queue.report_damage(chunk.id, from.offset..resume.offset, lost);
            self.queue.settle(lost);
            self.records += lost;
            return Ok(Some(resume));
        };
        let (bytes, records) =
            (u64::from(frame.summary.plain_bytes), u64::from(frame.summary.records));
        if !self.frames.is_empty()
            && (self.bytes + bytes > want.bytes || self.records + records > want.records)
        {
            return Ok(None);
        }
        self.frames.push(Some((chunk.id, frame)));
        self.bytes += bytes;
        self.records += records;
        self.unsettled += records;
        Ok(Some(frame.end()))
    }

    pub fn frames(&self) -> usize {
        self.frames.len()
    }

    /// The uncompressed size of the frames.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// The records that still count as queued.
    pub fn unsettled(&self) -> u64 {
        self.unsettled
    }

    /// Whether the account is full, and this is in the chunk that can go next.
    pub fn is_in_the_way(&self) -> bool {
        // A release that is under way may be about to make room.
        let _saving = self.queue.cursor.lock();
        self.queue.account.level() == Level::Full
            && self.start.chunk == self.queue.state.lock().head().chunk
    }

    /// How long ago its first frame's oldest record arrived.
    pub fn age(&self) -> Duration {
        let first = self.frames.iter().flatten().next();
        first.map_or(Duration::ZERO, |(_, frame)| {
            Time::now().since(Time::from_nanos(frame.summary.oldest))
        })
    }

    /// Reads one of the frames. A damaged one is set aside and counted, and reads as empty.
    pub fn read(&mut self, index: usize) -> io::Result<Vec<Parcel>> {
        let Some((id, frame)) = self.frames[index] else { return Ok(Vec::new()) };
        let file = self.queue.reopen(&mut self.file, id)?;
        if let Some(parcels) = file.map(|file| file.parcels(&frame)).transpose()?.flatten() {
            return Ok(parcels);
        }
        self.frames[index] = None;
        self.queue.report_damage(
            id,
            frame.start.offset..frame.end().offset,
            frame.summary.records.into(),
        );
        self.settle(frame.summary.records.into());
        Ok(Vec::new())
    }

    /// Stops counting `records` as queued, ahead of the rest of the lease.
    pub fn settle(&mut self, records: u64) {
        let records = records.min(self.unsettled);
        self.unsettled -= records;
        self.queue.settle(records);
    }

    /// For records that [`Queue::settle_early`] has stopped counting.
    pub fn skip_settling(&mut self) {
        self.unsettled = 0;
    }

    /// Ends the lease and leaves its frames where they are, for the next claim. That works only if
    /// none of its records is settled, and no later frame has been claimed.
    pub fn undo(&self) -> bool {
        let Some(_claiming) = self.queue.claiming.try_lock_for(UNDO_PATIENCE) else { return false };
        let mut state = self.queue.state.lock();
        let works = self.unsettled == self.records && state.unclaimed == self.end;
        if works {
            state.unclaimed = self.start;
            state.leases.remove(&self.start);
        }
        works
    }

    /// Gives the frames up for good. After an error it may be called again.
    pub fn finish(&mut self, checkpoint: Option<&[u8]>) -> io::Result<()> {
        self.file = None;
        let released = self.queue.release(Some(self.start), checkpoint);
        self.settle(self.unsettled);
        released
    }
}
