//! Writes and syncs a queue's pending frames, all of them at once.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::chunk::{ChunkFile, ChunkId, Extent, FRAME_HEADER_BYTES, FrameAt};
use super::fs::Access;
use super::queue::{Chunk, Phase};
use super::{Frame, Queue};
use crate::metrics::{Counter, Histogram, Metrics};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// A sync that takes longer than this says that the disk is what holds things up.
const SLOW_SYNC: Duration = Duration::from_millis(50);

pub struct Writer {
    queue: Arc<Queue>,
    /// The growing chunk, and how much of it is synced.
    active: Option<(ChunkFile, Extent)>,
    failing: bool,
    sync_seconds: Histogram,
    failures: Counter,
}

impl Writer {
    pub(super) fn new(queue: Arc<Queue>, metrics: &Metrics) -> Self {
        let labels = &[("queue", queue.name())];
        Self {
            sync_seconds: metrics.latency(
                "logweir_queue_sync_seconds",
                "Time to write and sync a group of frames.",
                labels,
            ),
            failures: metrics.counter(
                "logweir_queue_write_failures_total",
                "Writes or syncs that the disk refused.",
                labels,
            ),
            queue,
            active: None,
            failing: false,
        }
    }

    /// Syncs whenever a sync is due, until the queue is closed and has nothing pending.
    pub fn run(mut self) {
        while self.wait_until_due() {
            if let Err(error) = self.flush() {
                tracing::error!(queue = self.queue.name(), %error, advice = "free space on the data directory's disk, or repair it", "cannot write to the buffer; nothing is acked, and senders wait until the disk takes data again");
                std::thread::sleep(PAUSE_AFTER_FAILURE);
            }
        }
        // Only a seal is left to write, and recovery can do without it.
        if let Some((chunk, extent)) = &self.active {
            let mut seal = Vec::new();
            chunk.id.put_seal(&mut seal, extent.offset, *extent);
            let _ = chunk.file.write_at(&seal, extent.offset);
        }
    }

    fn wait_until_due(&self) -> bool {
        let mut state = self.queue.state.lock();
        loop {
            match state.sync_at {
                Some(due) if due <= Instant::now() => return true,
                Some(due) => _ = self.queue.sync_due.wait_until(&mut state, due),
                None if state.phase == Phase::Closed => return false,
                None => self.queue.sync_due.wait(&mut state),
            }
        }
    }

    /// One attempt to make everything pending durable. After a failure it is all still pending.
    pub fn flush(&mut self) -> io::Result<()> {
        let queue = self.queue.clone();
        let mut state = queue.state.lock();
        let (mut frames, bytes, appends) =
            (std::mem::take(&mut state.pending), state.pending_bytes, state.appends);
        state.sync_at = None;
        let rolls = std::mem::take(&mut state.roll);
        if rolls {
            self.active = None;
            state.chunks.back_mut().into_iter().for_each(|last| last.growing = false);
        }
        drop(state);

        let started = Instant::now();
        let written = if frames.is_empty() { Ok(None) } else { self.write(&frames).map(Some) };
        if written.is_err() != self.failing {
            self.failing = written.is_err();
            queue.account.set_failing(self.failing);
            if !self.failing {
                tracing::info!(target: crate::logging::RECOVERY, queue = queue.name(), "the disk takes data again");
            }
        }

        let mut state = queue.state.lock();
        match written {
            Ok(chunk) => {
                if let Some(chunk) = chunk {
                    self.sync_seconds.observe(started.elapsed().as_secs_f64());
                    queue.slow_disk.store(started.elapsed() > SLOW_SYNC, Ordering::Relaxed);
                    let before = state
                        .chunks
                        .pop_back_if(|last| last.id == chunk.id)
                        .map_or(0, |last| last.size);
                    // The frames were charged when they were appended; header and seal were not.
                    queue.charge(chunk.size - before - bytes);
                    state.chunks.push_back(chunk);
                }
                state.pending_bytes -= bytes;
                queue.synced.send_replace(appends);
                queue.progress.notify_all();
                drop(state);
                if rolls {
                    // No lease may come that would delete the chunk.
                    let _ = queue.release(None, None);
                }
                Ok(())
            }
            Err(error) => {
                self.failures.inc();
                frames.append(&mut state.pending);
                state.pending = frames;
                state.sync_at = Some(Instant::now());
                state.chunks.back_mut().into_iter().for_each(|last| last.growing = false);
                drop(state);
                // On a full disk, the abandoned chunk may be the only space there is to win.
                let _ = queue.release(None, None);
                Err(error)
            }
        }
    }

    fn write(&mut self, frames: &[Frame]) -> io::Result<Chunk> {
        let folder = &self.queue.folder;
        let (chunk, before) = match self.active.take() {
            Some(active) => active,
            None => (folder.open(self.new_id(), Access::Write)?, Extent::EMPTY),
        };
        let is_new = before == Extent::EMPTY;
        let offset = if is_new { 0 } else { before.offset };
        let (mut start, mut headers, mut seal) = (Vec::new(), Vec::new(), Vec::new());
        if is_new {
            ChunkId::put_file_header(&mut start);
        }
        let extent = frames.iter().fold(before, |start, frame| {
            let placed = FrameAt { start, summary: frame.summary };
            chunk.id.put_frame_header(&mut headers, placed);
            placed.end()
        });
        let growing = extent.offset < self.queue.account.chunk_size();
        if !growing {
            chunk.id.put_seal(&mut seal, extent.offset, extent);
        }
        let framed = headers.chunks(FRAME_HEADER_BYTES as usize).zip(frames);
        let framed = framed.flat_map(|(header, frame)| [header, &frame.payload]);
        let parts = std::iter::once(&start[..]).chain(framed).chain([&seal[..]]);
        let mut parts: Vec<_> = parts.map(IoSlice::new).collect();

        let durable = chunk
            .file
            .write_parts_at(&mut parts, offset)
            .and_then(|()| chunk.file.sync())
            .and_then(|()| if is_new { folder.fs.sync_dir(&folder.path) } else { Ok(()) });
        if let Err(error) = durable {
            // The frames go to another file. If these copies cannot be removed, they are repeats
            // with the same ids.
            let _ = if is_new {
                folder.fs.remove(&folder.path_of(chunk.id))
            } else {
                chunk.file.truncate(offset)
            };
            return Err(error);
        }
        let written =
            Chunk { id: chunk.id, extent, size: extent.offset + seal.len() as u64, growing };
        self.active = growing.then_some((chunk, extent));
        Ok(written)
    }

    fn new_id(&self) -> ChunkId {
        let mut state = self.queue.state.lock();
        state.next_number += 1;
        ChunkId { number: state.next_number - 1, salt: fastrand::u32(..) }
    }
}
