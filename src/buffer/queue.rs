//! A queue's shared state, and the appending side.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::chunk::{ChunkFile, ChunkId, Extent, FRAME_HEADER_BYTES, Folder, FrameAt, SEAL_BYTES};
use super::cursor::{Cursor, Position};
use super::fs::Access;
use super::recovery::{self, Found};
use super::share::Tenancy;
use super::{Account, Frame, Packing};
use crate::event::Time;
use crate::metrics::{Counter, Gauge, Metrics};

/// Appending waits above this, so that a slow disk slows senders and does not fill memory.
const MAX_PENDING_BYTES: u64 = 4 << 20;
/// Pending frames of this size are worth a sync of their own.
const WORTH_A_SYNC: u64 = 1 << 20;

/// A queue larger than this many chunks has a backlog.
const QUICK_CHUNKS: u64 = 16;

/// How long an append may wait for others to share its sync.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    /// Someone waits for it, and nothing else is coming.
    Now,
    /// Someone waits for it, and more appends are on their way.
    Soon,
    /// Nobody waits for it.
    Later,
}

impl Haste {
    fn delay(self) -> Duration {
        Duration::from_millis(match self {
            Self::Now => 0,
            Self::Soon => 4,
            Self::Later => 200,
        })
    }
}

pub struct Queue {
    pub(super) folder: Folder,
    pub(super) account: Account,
    pub(super) state: Mutex<State>,
    /// Wakes the writer.
    pub(super) sync_due: Condvar,
    /// Wakes whoever waits for a sync: appenders, blocking tickets and the claiming consumer.
    pub(super) progress: Condvar,
    /// The number of the last synced append.
    pub(super) synced: watch::Sender<u64>,
    /// Held while claiming, so that one lease fills at a time. It keeps the file being read.
    pub(super) claiming: Mutex<Option<ChunkFile>>,
    pub(super) cursor: Mutex<Cursor>,
    pub(super) gauges: Gauges,
    pub(super) tenancy: Tenancy,
    flowing: AtomicBool,
    pub(super) slow_disk: AtomicBool,
}

pub(super) struct State {
    /// Oldest first. Only the last can still grow.
    pub chunks: VecDeque<Chunk>,
    pub next_number: u64,
    pub pending: Vec<Frame>,
    /// Includes the frames that the writer is working on.
    pub pending_bytes: u64,
    pub sync_at: Option<Instant>,
    pub appends: u64,
    pub unclaimed: Position,
    /// Where the unfinished leases start.
    pub leases: BTreeSet<Position>,
    pub phase: Phase,
    pub suspended: bool,
    /// Asks the writer to leave the growing chunk as it is, and to begin another.
    pub roll: bool,
    /// Counts the times that a lingering claim was told to make do with what it has.
    pub nudges: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Running,
    /// Nothing lingers for a fuller batch.
    Hurrying,
    Closed,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Chunk {
    pub id: ChunkId,
    /// The synced frames.
    pub extent: Extent,
    /// What it costs the budget.
    pub size: u64,
    pub growing: bool,
}

pub(super) struct Gauges {
    pub records: Gauge,
    pub bytes: Gauge,
    damaged_frames: Counter,
    damaged_records: Counter,
}

impl State {
    /// The start of the oldest frame that is not finished.
    pub(super) fn head(&self) -> Position {
        self.leases.first().copied().unwrap_or(self.unclaimed)
    }

    /// The chunks with frames that are not finished, each with the start of the first.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (&Chunk, Extent)> {
        let head = self.head();
        self.chunks.iter().filter_map(move |chunk| {
            let from = head.first_unread_in(chunk.id.number)?;
            (from.offset < chunk.extent.offset).then_some((chunk, from))
        })
    }
}

impl Queue {
    pub(super) fn open(folder: Folder, account: Account, metrics: &Metrics) -> io::Result<Self> {
        let survey = recovery::survey(&folder)?;
        let labels = &[("queue", folder.name.as_str())];
        let gauges = Gauges {
            records: metrics.gauge("logweir_queue_records", "Records in the queue.", labels),
            bytes: metrics.gauge(
                "logweir_queue_bytes",
                "Bytes that the queue takes on disk.",
                labels,
            ),
            damaged_frames: metrics.counter(
                "logweir_queue_damaged_frames_total",
                "Damaged stretches that were set aside.",
                labels,
            ),
            damaged_records: metrics.counter(
                "logweir_queue_damaged_records_total",
                "Records in damaged stretches.",
                labels,
            ),
        };
        metrics
            .gauge(
                "logweir_queue_unknown_files",
                "Chunk files of an unknown format version.",
                labels,
            )
            .set(survey.unknown.len() as i64);
        for &(id, version) in &survey.unknown {
            tracing::warn!(file = %folder.path_of(id).display(), version, advice = "run the logweir that wrote it to deliver its records", "a file is of an unknown format version, and stays as it is");
        }
        let start = survey.cursor.position;
        let queue = Self {
            tenancy: Tenancy::new(&folder.name, metrics.owners()),
            cursor: Mutex::new(Cursor::open(&folder, survey.cursor)?),
            folder,
            account,
            state: Mutex::new(State {
                chunks: VecDeque::new(),
                next_number: survey.next_number,
                pending: Vec::new(),
                pending_bytes: 0,
                sync_at: None,
                appends: 0,
                unclaimed: start,
                leases: BTreeSet::new(),
                phase: Phase::Running,
                suspended: false,
                roll: false,
                nudges: 0,
            }),
            sync_due: Condvar::new(),
            progress: Condvar::new(),
            synced: watch::Sender::new(0),
            claiming: Mutex::new(None),
            gauges,
            flowing: AtomicBool::new(false),
            slow_disk: AtomicBool::new(false),
        };
        let mut unread = Vec::new();
        for found in survey.chunks {
            if let Some(tail) = found.damaged_tail.clone() {
                queue.report_damage(found.id, tail, 0);
            }
            let consumed = if found.id.number == start.chunk { start.within.records } else { 0 };
            if found.id.number < start.chunk || consumed >= found.extent.records {
                queue.folder.fs.remove(&queue.folder.path_of(found.id))?;
            } else {
                unread.push((found, consumed));
            }
        }
        // The budget and the gauges outlive a failed opening, so nothing may fail from here on.
        for (found, consumed) in unread {
            queue.adopt(found, consumed);
        }
        metrics
            .gauge(
                crate::metrics::RECOVERED_RECORDS,
                "Records found in the queue at start.",
                &[("queue", queue.name())],
            )
            .add(queue.gauges.records.get());
        Ok(queue)
    }

    fn adopt(&self, found: Found, consumed: u64) {
        let Found { id, mut size, extent, .. } = found;
        if !found.sealed {
            // The seal only spares the next start a scan, so it is neither synced nor required.
            let mut seal = Vec::new();
            id.put_seal(&mut seal, size, extent);
            if self
                .folder
                .open(id, Access::Write)
                .and_then(|chunk| chunk.file.write_at(&seal, size))
                .is_ok()
            {
                size += SEAL_BYTES;
            }
        }
        self.state.lock().chunks.push_back(Chunk { id, extent, size, growing: false });
        self.gauges.records.add((extent.records - consumed) as i64);
        self.tenancy.enter(extent.records - consumed, &[]);
        self.charge(size);
    }

    pub fn name(&self) -> &str {
        &self.folder.name
    }

    /// Its folder.
    pub fn path(&self) -> &std::path::Path {
        &self.folder.path
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Records that were appended and are not settled yet.
    pub fn records(&self) -> u64 {
        self.gauges.records.get().max(0).cast_unsigned()
    }

    pub(super) fn settle(&self, records: u64) {
        self.tenancy.leave(records);
        self.gauges.records.sub(records as i64);
    }

    /// Stops counting records that stay in the files a while longer. Their lease must be told, with
    /// [`Lease::skip_settling`](super::Lease::skip_settling).
    pub fn settle_early(&self, records: u64) {
        self.settle(records);
    }

    /// Saves and syncs a checkpoint without moving the cursor.
    pub fn save_checkpoint(&self, checkpoint: &[u8]) -> io::Result<()> {
        self.release(None, Some(checkpoint))
    }

    /// Whether every record has been consumed, and the cursor says so.
    pub fn is_drained(&self) -> bool {
        let _saving = self.cursor.lock();
        self.records() == 0 && self.state.lock().leases.is_empty()
    }

    /// What the last finished lease stored with the cursor. Empty if none did.
    pub fn checkpoint(&self) -> Vec<u8> {
        self.cursor.lock().saved.checkpoint.clone()
    }

    /// Tells the queue whether its consumer's last attempt worked.
    pub fn set_flowing(&self, flowing: bool) {
        self.flowing.store(flowing, Ordering::Relaxed);
    }

    /// Full compression is a quarter of all the work on a record. It is worth that when space or
    /// the disk's speed matters: while the queue does not drain, holds a backlog, or syncs slowly.
    pub fn packing(&self) -> Packing {
        let backlog =
            self.gauges.bytes.get().cast_unsigned() > QUICK_CHUNKS * self.account.chunk_size();
        let at_ease =
            self.flowing.load(Ordering::Relaxed) && !self.slow_disk.load(Ordering::Relaxed);
        if at_ease && !backlog { Packing::Quick } else { Packing::Tight }
    }

    /// Queues frames for the writer.
    pub fn append(self: &Arc<Self>, frames: Vec<Frame>, haste: Haste) -> Ticket {
        let bytes: u64 =
            frames.iter().map(|frame| FRAME_HEADER_BYTES + frame.payload.len() as u64).sum();
        let records = frames.iter().map(Frame::records).sum::<u64>();
        self.gauges.records.add(records as i64);
        self.tenancy.enter(records, &frames);
        self.charge(bytes);
        let mut state = self.state.lock();
        self.progress.wait_while(&mut state, |state| state.pending_bytes > MAX_PENDING_BYTES);
        state.pending.extend(frames);
        state.pending_bytes += bytes;
        state.appends += 1;
        let at_once = state.pending_bytes >= WORTH_A_SYNC || state.phase != Phase::Running;
        let due = Instant::now() + if at_once { Duration::ZERO } else { haste.delay() };
        if state.sync_at.is_none_or(|planned| due < planned) {
            state.sync_at = Some(due);
            self.sync_due.notify_one();
        }
        Ticket { queue: self.clone(), append: state.appends }
    }

    /// Asks for a sync of all that was appended so far.
    pub fn sync_now(self: &Arc<Self>) -> Ticket {
        self.append(Vec::new(), Haste::Now)
    }

    /// To be called when its account may have got less room. A growing chunk is never deleted, so one
    /// that is too large now would keep the account full, and with that itself from ending.
    pub fn fit_to_limits(&self) {
        let (size, mut state) = (self.account.chunk_size(), self.state.lock());
        // The writer may be making a chunk of the old size just now.
        let is_large = |last: &Chunk| last.growing && last.extent.offset >= size;
        if state.pending_bytes > 0 || state.chunks.back().is_some_and(is_large) {
            (state.roll, state.sync_at) = (true, Some(Instant::now()));
            self.sync_due.notify_one();
        }
    }

    /// Stops all lingering for fuller syncs and batches, as before a shutdown.
    pub fn hurry(&self) {
        self.enter(Phase::Hurrying);
    }

    /// Ends the lingering of the claim that is under way.
    pub fn nudge(&self) {
        self.state.lock().nudges += 1;
        self.progress.notify_all();
    }

    /// Ends all claims, and the writer once it has synced what is pending.
    pub fn close(&self) {
        self.enter(Phase::Closed);
    }

    /// Gives the budget back what a closed queue has left on disk. Opening it charges that anew.
    pub fn leave_budget(&self) {
        self.refund(self.gauges.bytes.get().cast_unsigned());
    }

    fn enter(&self, phase: Phase) {
        let mut state = self.state.lock();
        state.phase = state.phase.max(phase);
        state.sync_at = state.sync_at.map(|_| Instant::now());
        self.sync_due.notify_one();
        self.progress.notify_all();
    }

    /// The place after the last synced frame.
    pub fn end(&self) -> Position {
        let state = self.state.lock();
        let last = state.chunks.back();
        last.map_or(state.unclaimed, |last| Position { chunk: last.id.number, within: last.extent })
    }

    /// The records from the oldest unfinished frame up to `end`.
    pub fn records_before(&self, end: Position) -> u64 {
        let count = |(chunk, from): (&Chunk, Extent)| {
            let to = if chunk.id.number == end.chunk { end.within } else { chunk.extent };
            (chunk.id.number <= end.chunk).then(|| to.records.saturating_sub(from.records))
        };
        self.state.lock().unfinished().map_while(count).sum()
    }

    /// Unlike the files' sizes, it leaves out what has been consumed.
    pub fn unfinished_bytes(&self) -> u64 {
        let state = self.state.lock();
        let stored = state.unfinished().map(|(chunk, from)| chunk.extent.offset - from.offset);
        stored.sum::<u64>() + state.pending_bytes
    }

    /// How long ago the record at the head of the queue arrived. This reads the disk.
    pub fn age(&self) -> Duration {
        let pending = self.state.lock().pending.first().map(|frame| frame.summary);
        let stored = self.head_frame().ok().flatten();
        let oldest = stored.map(|(_, frame)| frame.summary).or(pending);
        oldest.map_or(Duration::ZERO, |summary| Time::now().since(Time::from_nanos(summary.oldest)))
    }

    /// The oldest frame that is not finished, and whose header is sound.
    pub(super) fn head_frame(&self) -> io::Result<Option<(ChunkFile, FrameAt)>> {
        let first = self.state.lock().unfinished().next().map(|(chunk, from)| (*chunk, from));
        let Some((chunk, from)) = first else { return Ok(None) };
        let Some(file) = self.folder.read_if_there(chunk.id)? else { return Ok(None) };
        Ok(file.next_frame(from.offset..chunk.extent.offset)?.map(|frame| (file, frame)))
    }

    pub(super) fn charge(&self, bytes: u64) {
        self.account.charge(bytes);
        self.gauges.bytes.add(bytes as i64);
    }

    pub(super) fn refund(&self, bytes: u64) {
        self.account.refund(bytes);
        self.gauges.bytes.sub(bytes as i64);
    }

    pub(super) fn report_damage(&self, id: ChunkId, range: Range<u64>, records: u64) {
        self.gauges.damaged_frames.inc();
        self.gauges.damaged_records.inc_by(records);
        let (queue, path) = (self.name(), self.folder.path_of(id));
        let (file, offset, bytes) = (path.display(), range.start, range.end - range.start);
        let advice = "check the disk, and run `logweir buffer verify`";
        match self.folder.set_aside(id, range.clone()) {
            Ok(copy) => {
                tracing::error!(queue, %file, offset, bytes, records, copy = %copy.display(), advice, "damaged bytes were set aside; their records are not delivered, and all others are")
            }
            Err(error) => {
                tracing::error!(queue, %file, offset, bytes, records, %error, advice, "damaged bytes were skipped, and could not be copied; their records are lost, and all others are delivered")
            }
        }
    }
}

/// The promise that an append will be synced. It never fails: the writer keeps trying.
#[derive(Clone)]
pub struct Ticket {
    queue: Arc<Queue>,
    append: u64,
}

impl Ticket {
    pub fn is_synced(&self) -> bool {
        *self.queue.synced.borrow() >= self.append
    }

    pub async fn synced(&self) {
        // The ticket keeps the sender alive, so this cannot fail.
        let _ = self.queue.synced.subscribe().wait_for(|&synced| synced >= self.append).await;
    }

    /// Blocks the thread.
    pub fn wait(&self) {
        self.queue.progress.wait_while(&mut self.queue.state.lock(), |_| !self.is_synced());
    }
}
