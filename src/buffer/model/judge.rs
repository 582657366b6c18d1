//! What the buffer owes, kept from the answers that it gave, and the check that it pays.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::disk::Disk;
use crate::buffer::{
    Budget, Buffer, Frame, FrameBuilder, Haste, Lease, Level, Packing, Queue, Want, Writer,
};
use crate::event::msgpack::write;
use crate::event::{Batch, RecordId, Time};
use crate::metrics::Metrics;
use crate::testing;

/// Several levels deep, so that the buffer has to create parents.
const ROOT: &str = "/volume/logweir/data";
pub const QUEUES: [&str; 2] = ["main", "parked"];
/// A record that is larger than a chunk, so that no growing file is left behind it.
const PROBE: u32 = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum Breach {
    #[error("acked records {1:?} are missing from {0}")]
    Lost(&'static str, Vec<u32>),
    #[error("record {1} in {0} was altered, or never appended there")]
    Invented(&'static str, u128),
    #[error("the checkpoint of {0} is neither the last one nor one in progress")]
    Checkpoint(&'static str),
    #[error("a new record did not pass through {0}")]
    Stalled(&'static str),
    #[error("not idle after a drain: {0}")]
    NotIdle(String),
    #[error("{0} was synced again after a failed sync")]
    SyncedAgain(String),
    #[error("failed on a sound disk: {0}")]
    Failed(#[from] io::Error),
}

pub type Verdict<T = ()> = Result<T, Breach>;

// All of a record follows from its number.

fn tag(number: u32) -> &'static str {
    ["app.a", "app.b", "kube"][number as usize / 3 % 3]
}

fn time(number: u32) -> Time {
    Time::new(1_700_000_000 + i64::from(number), number * 997)
}

fn body(number: u32) -> Vec<u8> {
    let (mut rng, mut out) = (Rng::with_seed(number.into()), Vec::new());
    let mut noise = vec![0; if number == PROBE { 1000 } else { rng.usize(..40) }];
    rng.fill(&mut noise);
    write::map(&mut out, 2);
    write::str(&mut out, "pod");
    write::str(&mut out, "long enough for quick packing to match");
    write::str(&mut out, "log");
    write::bin(&mut out, &noise);
    out
}

fn batch(numbers: &[u32]) -> Batch {
    let bodies: Vec<_> = numbers.iter().copied().map(body).collect();
    let mut batch = testing::batch_of(tag(numbers[0]), &bodies);
    for (entry, &number) in batch.entries.iter_mut().zip(numbers) {
        (entry.id, entry.time) = (RecordId(number.into()), time(number));
    }
    batch
}

pub fn frames(numbers: &[u32], packing: Packing) -> Vec<Frame> {
    let mut builder = FrameBuilder::default();
    builder.set_packing(packing);
    numbers.chunk_by(|&a, &b| tag(a) == tag(b)).for_each(|run| builder.push(&batch(run), &[]));
    builder.finish()
}

/// A finish that gave a checkpoint, and has not succeeded.
#[derive(Clone)]
struct Attempt {
    checkpoint: Vec<u8>,
    records: Vec<u32>,
}

/// The promises of one queue.
#[derive(Clone)]
pub struct Ledger {
    name: &'static str,
    appended: BTreeSet<u32>,
    /// Acked, and not finished.
    owed: BTreeSet<u32>,
    checkpoint: Vec<u8>,
    /// Oldest first. A checkpoint covers the output's work up to it, so also the attempts before.
    attempts: Vec<Attempt>,
}

pub type Ledgers = [Ledger; QUEUES.len()];

impl Ledger {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            appended: BTreeSet::from([PROBE]),
            owed: BTreeSet::new(),
            checkpoint: Vec::new(),
            attempts: Vec::new(),
        }
    }

    pub fn appending(&mut self, records: &[u32]) {
        self.appended.extend(records);
    }

    pub fn acked(&mut self, records: &[u32]) {
        self.owed.extend(records);
    }

    /// Records under a checkpoint stay owed until it holds: an output that is opened with an
    /// earlier one undoes them.
    pub fn finishing(&mut self, records: &[u32], checkpoint: Option<&[u8]>) {
        match checkpoint {
            Some(checkpoint) => self
                .attempts
                .push(Attempt { checkpoint: checkpoint.to_vec(), records: records.to_vec() }),
            None => records.iter().for_each(|record| _ = self.owed.remove(record)),
        }
    }

    pub fn checkpoint_holds(&mut self, checkpoint: &[u8]) -> Verdict {
        if checkpoint != self.checkpoint {
            let at = self.attempts.iter().position(|attempt| attempt.checkpoint == checkpoint);
            for attempt in self.attempts.drain(..=at.ok_or(Breach::Checkpoint(self.name))?) {
                attempt.records.iter().for_each(|record| _ = self.owed.remove(record));
                self.checkpoint = attempt.checkpoint;
            }
        }
        Ok(())
    }

    pub fn reopened(&mut self, queue: &Queue) -> Verdict {
        self.checkpoint_holds(&queue.checkpoint())?;
        // The output has now undone the other attempts, so none of them may come back.
        self.attempts.clear();
        Ok(())
    }

    /// The numbers of the records in `lease`, each compared with what was appended.
    pub fn read(&self, lease: &mut Lease) -> Verdict<Vec<u32>> {
        let mut numbers = Vec::new();
        for frame in 0..lease.frames() {
            for parcel in lease.read(frame)? {
                for record in parcel.batch.records() {
                    let id = record.entry.id.0;
                    let number = u32::try_from(id).ok().filter(|&number| {
                        self.appended.contains(&number)
                            && record.entry.time == time(number)
                            && parcel.batch.tag.as_bytes() == tag(number).as_bytes()
                            && record.body().encoded() == body(number)
                    });
                    numbers.push(number.ok_or(Breach::Invented(self.name, id))?);
                }
            }
        }
        Ok(numbers)
    }

    fn drain(&self, queue: &Arc<Queue>) -> Verdict<BTreeSet<u32>> {
        let want = Want { bytes: u64::MAX, records: u64::MAX, linger: Duration::ZERO };
        let mut arrived = BTreeSet::new();
        if let Some(mut lease) = queue.try_claim(want)? {
            arrived.extend(self.read(&mut lease)?);
            lease.finish(None)?;
        }
        Ok(arrived)
    }
}

/// One life of the server.
pub struct Process {
    pub buffer: Buffer,
    pub queues: Vec<(Arc<Queue>, Writer)>,
    budget: Arc<Budget>,
}

impl Process {
    /// What fails to open is tried again after `on_error`, with the same budget and metrics.
    pub fn start(
        disk: &Disk,
        limit: u64,
        mut on_error: impl FnMut(io::Error) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (metrics, budget) = (Metrics::default(), Budget::new(limit, QUEUES.len()));
        let buffer = loop {
            match Buffer::open(Arc::new(disk.clone()), Path::new(ROOT), &metrics) {
                Ok(buffer) => break buffer,
                Err(error) => on_error(error)?,
            }
        };
        let mut queues = Vec::new();
        for name in QUEUES {
            let account = budget.open_account();
            queues.push(loop {
                match buffer.queue(name, account.clone()) {
                    Ok(opened) => break opened,
                    Err(error) => on_error(error)?,
                }
            });
        }
        Ok(Self { buffer, queues, budget })
    }

    /// On a sound disk and with no lease open: all that is owed arrives, a new record follows it,
    /// and nothing stays charged.
    pub fn pay(&mut self, ledgers: &Ledgers) -> Verdict {
        for ((queue, writer), ledger) in self.queues.iter_mut().zip(ledgers) {
            let ticket = queue.append(frames(&[PROBE], Packing::Quick), Haste::Now);
            writer.flush()?;
            let arrived = ledger.drain(queue)?;
            if !arrived.is_superset(&ledger.owed) {
                let lost = ledger.owed.difference(&arrived).copied().collect();
                return Err(Breach::Lost(ledger.name, lost));
            }
            if !ticket.is_synced() || !arrived.contains(&PROBE) {
                return Err(Breach::Stalled(ledger.name));
            }
            let (gauges, account) = (&queue.gauges, queue.account());
            let left = (gauges.records.get(), gauges.bytes.get(), account.bytes(), account.level());
            if left != (0, 0, 0, Level::Open) || !queue.is_drained() {
                let left = format!("records, bytes, charge and level of {}: {left:?}", ledger.name);
                return Err(Breach::NotIdle(left));
            }
        }
        if self.budget.under_pressure() {
            return Err(Breach::NotIdle("the budget is under pressure".to_owned()));
        }
        Ok(())
    }
}

pub fn no_sync_was_retried(disk: &Disk) -> Verdict {
    disk.synced_again().map_or(Ok(()), |path| Err(Breach::SyncedAgain(path)))
}

/// Judges a process that has just started, without faults, on what a crash left.
pub fn after_restart(mut process: Process, disk: &Disk, mut ledgers: Ledgers) -> Verdict {
    for ((queue, _), ledger) in process.queues.iter().zip(&mut ledgers) {
        ledger.reopened(queue)?;
    }
    process.pay(&ledgers)?;
    match process.buffer.size()? {
        0 => no_sync_was_retried(disk),
        size => Err(Breach::NotIdle(format!("{size} bytes of chunks are left"))),
    }
}
