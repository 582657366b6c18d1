//! The records of one lease that still have to be sent, and the way from them into a sink.
//!
//! It holds places, not records. Only the frame in hand is in memory, and a retry reads it again.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::buffer::{Frame, FrameBuilder, Lease, Parcel};
use crate::event::Batch;
use crate::metrics::Shares;
use crate::output::{Cause, Output, Partitions, Sink, Verdict};

/// Records go to a sink in pieces of this size, and its size is checked between them.
const PIECE_BYTES: usize = 128 << 10;

/// Neighbouring records of one batch.
#[derive(Debug, Clone)]
pub struct Run {
    frame: usize,
    batch: usize,
    pub records: Range<usize>,
    /// Known once the run has been written.
    pub partition: Arc<str>,
    /// The same. It spares reading the frame again to count what was delivered.
    shares: Option<Shares>,
}

impl Run {
    #[cfg(test)]
    pub fn of_partition(key: &str) -> Self {
        Self { frame: 0, batch: 0, records: 0..1, partition: key.into(), shares: None }
    }

    pub fn part(&self, records: Range<usize>) -> Self {
        let shares = self.shares.as_ref().filter(|_| records == self.records).cloned();
        Self { records, shares, partition: self.partition.clone(), ..*self }
    }
}

/// What goes into one commit.
pub struct Load<'l> {
    pub output: &'l dyn Output,
    pub max_bytes: usize,
    pub max_records: usize,
    /// Tells why a partition's records are not to be sent.
    pub block: &'l dyn Fn(&str) -> Option<Cause>,
    pub written: Vec<Run>,
    pub unsent: Vec<(Run, Verdict)>,
}

pub struct Outbox {
    pub lease: Lease,
    /// To be sent before the frames that were not read yet.
    runs: VecDeque<Run>,
    unread: Range<usize>,
    in_hand: Option<(usize, Vec<Parcel>)>,
}

impl Outbox {
    pub fn new(lease: Lease) -> Self {
        Self { unread: 0..lease.frames(), lease, runs: VecDeque::new(), in_hand: None }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.unread.is_empty()
    }

    /// Puts runs back, ahead of the others.
    pub fn put_back(&mut self, runs: Vec<Run>) {
        runs.into_iter().rev().for_each(|run| self.runs.push_front(run));
    }

    /// The parcel that `run` is part of. `None` if its frame has been damaged since it was read.
    pub fn parcel(&mut self, run: &Run) -> io::Result<Option<&Parcel>> {
        Ok(self.frame(run.frame)?.get(run.batch))
    }

    /// What the streams have in `runs`. Only a run that was cut since it was written is read again.
    pub fn shares<'r>(&mut self, runs: impl Iterator<Item = &'r Run>) -> Shares {
        let mut shares = Shares::default();
        for run in runs {
            if let Some(known) = &run.shares {
                shares.extend(known);
            } else if let Ok(Some(parcel)) = self.parcel(run) {
                shares.extend(&parcel.batch.shares_of(run.records.clone()));
            }
        }
        shares
    }

    /// The records that are not sent yet.
    pub fn rest(&mut self) -> io::Result<Vec<Parcel>> {
        let mut rest = Vec::new();
        self.visit_rest(|batch, note| {
            rest.push(Parcel { batch: batch.clone(), note: note.to_vec().into() })
        })?;
        Ok(rest)
    }

    /// Packs the records that are not sent yet, to be queued again.
    pub fn pack_rest(&mut self) -> io::Result<Vec<Frame>> {
        let mut builder = FrameBuilder::default();
        self.visit_rest(|batch, note| builder.push(batch, note))?;
        Ok(builder.finish())
    }

    pub fn visit_rest(&mut self, mut visit: impl FnMut(&Batch, &[u8])) -> io::Result<()> {
        for run in self.runs.clone() {
            if let Some(Parcel { batch, note }) = self.parcel(&run)? {
                visit(&batch.part(run.records), note);
            }
        }
        for frame in self.unread.clone() {
            self.frame(frame)?.iter().for_each(|parcel| visit(&parcel.batch, &parcel.note));
        }
        Ok(())
    }

    fn frame(&mut self, frame: usize) -> io::Result<&[Parcel]> {
        if self.in_hand.as_ref().is_none_or(|(held, _)| *held != frame) {
            self.in_hand = None;
            self.in_hand = Some((frame, self.lease.read(frame)?));
        }
        Ok(self.in_hand.as_ref().map_or(&[], |(_, parcels)| parcels))
    }

    /// Writes records until the sink is full, and lists them in `load`, also after an error.
    pub fn fill(&mut self, sink: &mut dyn Sink, load: &mut Load<'_>) -> io::Result<()> {
        loop {
            let Some(run) = self.runs.front().cloned() else {
                let Some(frame) = self.unread.clone().next() else { break };
                let lengths: Vec<_> =
                    self.frame(frame)?.iter().map(|parcel| parcel.batch.len()).collect();
                self.runs.extend(lengths.into_iter().enumerate().map(|(batch, len)| Run {
                    frame,
                    batch,
                    records: 0..len,
                    partition: Arc::default(),
                    shares: None,
                }));
                self.unread.start += 1;
                continue;
            };
            let wanted = run.part(
                run.records.start
                    ..run.records.end.min(run.records.start.saturating_add(load.max_records)),
            );
            let end = match self.parcel(&run)? {
                Some(Parcel { batch, .. }) => {
                    let count = write_records(sink, batch, &wanted, load);
                    load.max_records -= count;
                    run.records.start + count
                }
                None => run.records.end,
            };
            if end < run.records.end {
                self.runs[0] = run.part(end..run.records.end);
                return Ok(());
            }
            self.runs.pop_front();
        }
        // The commit may take long, and nothing needs the frame unless it fails.
        self.in_hand = None;
        Ok(())
    }
}

/// Writes as many records of `run` as fit, and counts them. An empty sink takes one of any size.
fn write_records(sink: &mut dyn Sink, batch: &Batch, run: &Run, load: &mut Load<'_>) -> usize {
    let part;
    let batch = if run.records.len() == batch.len() {
        batch
    } else {
        part = batch.part(run.records.clone());
        &part
    };
    let mut keys = Partitions::default();
    load.output.partition(batch, &mut keys);
    assert_eq!(
        keys.0.iter().map(|(_, count)| count).sum::<usize>(),
        batch.len(),
        "a key for each record"
    );
    let (mut next, mut key_end) = (0, 0);
    for (partition, count) in keys.0 {
        key_end += count;
        let part = |from: usize, to: usize| Run {
            records: run.records.start + from..run.records.start + to,
            partition: partition.clone(),
            shares: None,
            ..*run
        };
        if let Some(cause) = (load.block)(&partition) {
            load.unsent.push((part(next, key_end), Verdict::Park(cause)));
            next = key_end;
        }
        while next < key_end {
            // Records grow as they are written, so only a part of the room is handed out at once.
            let room = load.max_bytes.saturating_sub(sink.size());
            if cost(batch, next) > room && !load.written.is_empty() {
                return next;
            }
            let mut left = (room / 8).min(PIECE_BYTES);
            let fits = |&index: &usize| {
                left.checked_sub(cost(batch, index)).map(|rest| left = rest).is_some()
            };
            let end = next + (next..key_end).take_while(fits).count().max(1);
            sink.write(&partition, batch, next..end);
            let shares = Some(batch.shares_of(next..end));
            load.written.push(Run { shares, ..part(next, end) });
            next = end;
        }
    }
    next
}

/// A guess at what a record takes in a sink: its own size and its group's, and some overhead.
#[inline]
fn cost(batch: &Batch, index: usize) -> usize {
    let record = batch.record(index);
    record.size() + record.group().map_or(0, |group| group.encoded().len()) + 128
}
