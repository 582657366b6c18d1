//! What becomes of records that a destination refuses one by one.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::outbox::Run;
use super::{Cause, Verdict};
use crate::event::Time;

/// Records that are refused this often in a row make way for the others.
const RETRIES_BEFORE_PARKING: u32 = 3;
/// A suspect record that was parked this often, while its partition took others, is given up.
const STRIKES_BEFORE_REJECTING: u8 = 5;
/// Partition keys come from senders, so the memory of them is bounded.
const MAX_PARTITIONS: usize = 10_000;

pub enum Fate {
    SendAgain(Cause),
    /// With its strikes, which the parked queue keeps as the parcel's note.
    Park(Cause, u8),
    DeadLetter(Cause),
}

/// What is known about a refused record.
pub struct History {
    /// In this lease, without a break.
    pub retries: u32,
    pub strikes: u8,
    /// Whether its partition has taken a record since this one arrived.
    pub others_entered: bool,
}

/// With no room among the dead letters, a rejected record is parked and tried again.
pub fn fate(verdict: Verdict, history: &History, may_reject: bool) -> Option<Fate> {
    let History { retries, strikes, others_entered } = *history;
    Some(match verdict {
        Verdict::Delivered => return None,
        Verdict::Retry(cause) | Verdict::Suspect(cause) if retries < RETRIES_BEFORE_PARKING => {
            Fate::SendAgain(cause)
        }
        Verdict::Suspect(cause)
            if may_reject && others_entered && strikes >= STRIKES_BEFORE_REJECTING =>
        {
            Fate::DeadLetter(cause)
        }
        Verdict::Suspect(cause) => Fate::Park(cause, strikes.saturating_add(others_entered.into())),
        Verdict::Reject(cause) if may_reject => Fate::DeadLetter(cause),
        Verdict::Retry(cause) | Verdict::Park(cause) | Verdict::Reject(cause) => {
            Fate::Park(cause, strikes)
        }
    })
}

/// Cuts the written runs where the verdict changes.
pub fn by_verdict(written: &[Run], verdicts: &[Verdict]) -> Vec<(Run, Verdict)> {
    let (mut judged, mut verdicts) = (Vec::new(), verdicts);
    for run in written {
        let mut start = run.records.start;
        for alike in
            verdicts.split_off(..run.records.len()).unwrap_or_default().chunk_by(Verdict::eq)
        {
            judged.push((run.part(start..start + alike.len()), alike[0].clone()));
            start += alike.len();
        }
    }
    judged
}

/// When each partition last took a record.
#[derive(Default)]
pub struct Entries(Mutex<HashMap<Arc<str>, Time>>);

impl Entries {
    pub fn note<'r>(&self, delivered: impl Iterator<Item = &'r Run>) {
        let (mut partitions, now) = (self.0.lock(), Time::now());
        if partitions.len() >= MAX_PARTITIONS {
            partitions.clear();
        }
        partitions.extend(delivered.map(|run| (run.partition.clone(), now)));
    }

    pub fn any_since(&self, partition: &str, time: Time) -> bool {
        self.0.lock().get(partition).is_some_and(|latest| *latest >= time)
    }
}
