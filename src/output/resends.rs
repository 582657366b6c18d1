//! Keeps the resends that follow a crash from a destination that knows no ids.
//!
//! A crash between the sync of records and their ack, or their `tail` position, leaves them in the
//! queue and makes them come again. So the last records that an earlier run queued are remembered,
//! and a later arrival with the same id, tag, body and partition counts as delivered without being sent.
//!
//! - The earliest arrival is never passed over, so neither is a retry, and one copy always goes on.
//! - A start with an empty queue remembers nothing, and costs nothing.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::{Answer, Commit, Sink, Verdict};
use crate::event::{Batch, Record, Time};

/// Up to twice as many are remembered, in about 3 MiB.
const REMEMBERED: usize = 57_000;
/// Senders have sent their unacked frames again by this time after a start.
const EXPECTED_FOR: Duration = Duration::from_secs(600);

pub struct WithoutResends<S> {
    sink: S,
    opened: Time,
    /// When each record arrived: the newer ones, and the older.
    arrivals: [HashMap<[u64; 2], u64>; 2],
    /// The records since the last commit, and the positions of the resends among them.
    records: usize,
    resends: Vec<usize>,
}

impl<S: Sink> WithoutResends<S> {
    pub fn new(sink: S) -> Self {
        let arrivals = Default::default();
        Self { sink, opened: Time::now(), arrivals, records: 0, resends: Vec::new() }
    }

    fn is_resend(&mut self, partition: &str, record: Record<'_>) -> bool {
        let (id, received) = (record.entry.id.0, record.entry.received);
        let parts = [partition.as_bytes(), record.tag().as_bytes(), record.body().encoded()];
        let key =
            [(id >> 64) as u64, parts.into_iter().fold(id as u64, XxHash3_64::oneshot_with_seed)];
        if let Some(&first) = self.arrivals.iter().find_map(|known| known.get(&key)) {
            return first < received;
        }
        if record.received() < self.opened {
            if self.arrivals[0].len() >= REMEMBERED {
                self.arrivals.swap(0, 1);
                self.arrivals[0].clear();
            }
            self.arrivals[0].insert(key, received);
        }
        false
    }

    fn pass_on(&mut self, partition: &str, batch: &Batch, records: Range<usize>) {
        if !records.is_empty() {
            self.sink.write(partition, batch, records);
        }
    }
}

impl<S: Sink> Sink for WithoutResends<S> {
    fn resume(&mut self, folder: &Path) -> io::Result<()> {
        self.sink.resume(folder)
    }

    fn write(&mut self, partition: &str, batch: &Batch, records: Range<usize>) {
        let received = batch.record(records.start).received();
        if received.since(self.opened) > EXPECTED_FOR {
            self.arrivals = Default::default();
        }
        let mut next = records.start;
        if received < self.opened || !self.arrivals[0].is_empty() {
            for index in records.clone() {
                if self.is_resend(partition, batch.record(index)) {
                    self.pass_on(partition, batch, next..index);
                    self.resends.push(self.records + index - records.start);
                    next = index + 1;
                }
            }
        }
        self.pass_on(partition, batch, next..records.end);
        self.records += records.len();
    }

    fn size(&self) -> usize {
        self.sink.size()
    }

    fn commit(&mut self) -> Commit {
        let (records, resends) =
            (std::mem::take(&mut self.records), std::mem::take(&mut self.resends));
        match resends.len() {
            0 => self.sink.commit(),
            all if all == records => Answer::Delivered.into(),
            _ => {
                let commit = self.sink.commit();
                Commit { answer: with_resends(commit.answer, &resends), ..commit }
            }
        }
    }

    fn lease_finished(&mut self) {
        self.sink.lease_finished();
    }

    fn destination<'k>(&self, partition: &'k str) -> Option<&'k str> {
        self.sink.destination(partition)
    }
}

/// The answer for all records, from that for those which were sent.
fn with_resends(answer: Answer, resends: &[usize]) -> Answer {
    let verdicts = match answer {
        Answer::Each(verdicts) => verdicts.into_iter().enumerate().collect(),
        Answer::AllBut(verdicts) => verdicts,
        whole => return whole,
    };
    let mut before = 0;
    let refused = verdicts.into_iter().filter(|(_, verdict)| *verdict != Verdict::Delivered);
    let placed = refused.map(|(position, verdict)| {
        while resends.get(before).is_some_and(|&resend| resend <= position + before) {
            before += 1;
        }
        (position + before, verdict)
    });
    Answer::AllBut(placed.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::Cause;
    use crate::testing;

    /// Rejects the records that have a field.
    #[derive(Default)]
    struct Picky {
        verdicts: Vec<Verdict>,
        ids: Vec<u128>,
    }

    impl Sink for Picky {
        fn write(&mut self, _: &str, batch: &Batch, records: Range<usize>) {
            for record in records.map(|index| batch.record(index)) {
                self.ids.push(record.entry.id.0);
                self.verdicts.push(match record.body().members().next() {
                    Some(_) => Verdict::Reject(Cause::new("picky", "")),
                    None => Verdict::Delivered,
                });
            }
        }

        fn size(&self) -> usize {
            0
        }

        fn commit(&mut self) -> Commit {
            Answer::Each(std::mem::take(&mut self.verdicts)).into()
        }
    }

    /// Their ids count from 1.
    fn arriving(time: Time, bodies: &[&str]) -> Batch {
        let mut batch = testing::batch("t", bodies);
        batch.entries.iter_mut().for_each(|entry| entry.received = time.as_nanos());
        batch
    }

    #[test]
    fn only_a_later_arrival_with_the_same_body_is_passed_over() {
        let mut sink = WithoutResends::new(Picky::default());
        let queued = arriving(Time::new(1, 0), &["{}"; 4]);
        for _try in 0..2 {
            sink.write("", &queued, 0..4);
            sink.commit();
            assert_eq!(std::mem::take(&mut sink.sink.ids), [1, 2, 3, 4]);
        }
        let other = r#"{"a":1}"#;
        let resent = arriving(Time::now(), &["{}", other, "{}", "{}", other, "{}"]);
        sink.write("", &resent, 0..3);
        sink.write("", &resent, 3..6);
        let Answer::AllBut(refused) = sink.commit().answer else { panic!("some are rejected") };
        assert_eq!(Vec::from_iter(refused.iter().map(|(position, _)| *position)), [1, 4]);
        assert_eq!(std::mem::take(&mut sink.sink.ids), [2, 5, 6]);
        sink.write("elsewhere", &resent, 0..1);
        assert_eq!(sink.sink.ids, [1]);
    }
}
