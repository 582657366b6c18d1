//! The records of one lease that still have to be sent, and the way from them into a sink.
//!
//! It holds places, not records. Only the frame in hand is in memory, and a retry reads it again.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::{Partitions, Sink};
use crate::buffer::Lease;
use crate::event::Batch;

/// Records go to a sink in pieces of this size, and its size is checked between them.
const PIECE_BYTES: usize = 128 << 10;

/// Neighbouring records of one batch.
#[derive(Debug, Clone)]
pub struct Run {
    frame: usize,
    batch: usize,
    pub records: Range<usize>,
}

impl Run {
    pub fn part(&self, records: Range<usize>) -> Self {
        Self { records, ..*self }
    }
}

pub struct Outbox {
    pub lease: Lease,
    /// To be sent before the frames that were not read yet.
    runs: VecDeque<Run>,
    unread: Range<usize>,
    in_hand: Option<(usize, Vec<Batch>)>,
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

    /// The batch that `run` is part of. `None` if its frame has been damaged since it was read.
    pub fn batch(&mut self, run: &Run) -> io::Result<Option<&Batch>> {
        Ok(self.frame(run.frame)?.get(run.batch))
    }

    fn frame(&mut self, frame: usize) -> io::Result<&[Batch]> {
        if self.in_hand.as_ref().is_none_or(|(held, _)| *held != frame) {
            self.in_hand = None;
            let parcels = self.lease.read(frame)?;
            self.in_hand = Some((frame, parcels.into_iter().map(|parcel| parcel.batch).collect()));
        }
        Ok(self.in_hand.as_ref().map_or(&[], |(_, batches)| batches))
    }

    /// Writes records until the sink is full, and lists them in `written`, also after an error.
    pub fn fill(
        &mut self,
        sink: &mut dyn Sink,
        max_bytes: usize,
        mut max_records: usize,
        written: &mut Vec<Run>,
    ) -> io::Result<()> {
        loop {
            let Some(run) = self.runs.front().cloned() else {
                let Some(frame) = self.unread.clone().next() else { break };
                let lengths: Vec<_> = self.frame(frame)?.iter().map(Batch::len).collect();
                self.runs.extend(lengths.into_iter().enumerate().map(|(batch, len)| Run {
                    frame,
                    batch,
                    records: 0..len,
                }));
                self.unread.start += 1;
                continue;
            };
            let wanted = run.records.start
                ..run.records.end.min(run.records.start.saturating_add(max_records));
            let end = match self.batch(&run)? {
                Some(batch) => {
                    let count =
                        write_records(sink, batch, wanted.clone(), max_bytes, written.is_empty());
                    written
                        .extend((count > 0).then(|| run.part(wanted.start..wanted.start + count)));
                    max_records -= count;
                    wanted.start + count
                }
                None => run.records.end,
            };
            if end < run.records.end {
                self.runs[0].records.start = end;
                return Ok(());
            }
            self.runs.pop_front();
        }
        // The commit may take long, and nothing needs the frame unless it fails.
        self.in_hand = None;
        Ok(())
    }
}

/// Writes as many of `records` as fit, and counts them. An empty sink takes one of any size.
fn write_records(
    sink: &mut dyn Sink,
    batch: &Batch,
    records: Range<usize>,
    max_bytes: usize,
    sink_is_empty: bool,
) -> usize {
    let part;
    let batch = if records.len() == batch.len() {
        batch
    } else {
        part = batch.with_entries(batch.entries[records].to_vec());
        &part
    };
    let mut keys = Partitions::default();
    sink.partition(batch, &mut keys);
    let (mut next, mut run_end) = (0, 0);
    for (key, count) in keys.0 {
        run_end += count;
        while next < run_end {
            // Records grow as they are written, so only a part of the room is handed out at once.
            let room = max_bytes.saturating_sub(sink.size());
            let (mut left, mut end) = ((room / 8).min(PIECE_BYTES), next);
            while let Some(rest) =
                (end < run_end).then(|| left.checked_sub(cost(batch, end))).flatten()
            {
                (left, end) = (rest, end + 1);
            }
            if end == next {
                if cost(batch, next) > room && !(sink_is_empty && next == 0) {
                    return next;
                }
                end += 1;
            }
            sink.write(&key, batch, next..end);
            next = end;
        }
    }
    assert_eq!(next, batch.len(), "the output gave a partition key for each record");
    next
}

/// A guess at what a record takes in a sink: its own size and its group's, and some overhead.
#[inline]
fn cost(batch: &Batch, index: usize) -> usize {
    let record = batch.record(index);
    record.size() + record.group().map_or(0, |group| group.encoded().len()) + 128
}
