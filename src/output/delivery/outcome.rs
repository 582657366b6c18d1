//! What a sink's answer means for the runs that were written.

use super::outbox::Run;
use super::partitions::PartitionHealth;
use super::window::Strain;
use crate::output::{Answer, Cause, Verdict};

pub enum Outcome {
    Judged(Vec<(Run, Verdict)>),
    /// They are to be sent again, this many at a time.
    Halve(usize),
    /// The request held one record, and was refused as a whole.
    RefusedAlone(Run, Verdict),
    Failed(Cause),
}

impl Outcome {
    pub fn of(answer: Answer, written: &[Run], records: usize) -> Self {
        match answer {
            Answer::Delivered => {
                Self::Judged(written.iter().map(|run| (run.clone(), Verdict::Delivered)).collect())
            }
            _ if !answer.fits(records) => Self::Failed(Cause::new(
                "unknown_reply",
                "the answer does not have one verdict for each record",
            )),
            Answer::Each(verdicts) => Self::Judged(by_verdict(written, &verdicts)),
            Answer::AllBut(others) => Self::Judged(around(written, others)),
            Answer::Split(verdict) if records == 1 => {
                Self::RefusedAlone(written[0].clone(), verdict)
            }
            Answer::Split(_) => Self::Halve(records / 2),
            Answer::Failed(cause) => Self::Failed(cause),
        }
    }

    /// Where nothing is parked, a commit whose records must all wait is an outage.
    pub fn failed_if_all_wait(self) -> Self {
        let Self::Judged(judged) = &self else { return self };
        let mut verdicts = judged.iter().map(|(_, verdict)| verdict);
        let waits = |verdict: &Verdict| matches!(verdict, Verdict::Retry(_) | Verdict::Park(_));
        match verdicts.clone().next().and_then(Verdict::cause) {
            // The cause's own text may quote a record, and this one is logged.
            Some(Cause { reason, .. }) if verdicts.all(waits) => {
                Self::Failed(Cause::new(reason, "each record was refused for now"))
            }
            _ => self,
        }
    }

    /// A partition that is known to be blocked says nothing about the destination as a whole.
    pub fn strain(&self, full: bool, health: &PartitionHealth) -> Strain {
        let is_overload =
            |cause: &Cause| matches!(cause.reason, Cause::OVERLOADED | Cause::TIMEOUT);
        let shows_overload = |(run, verdict): &(Run, Verdict)| {
            verdict.cause().is_some_and(is_overload) && !health.is_blocked(&run.partition)
        };
        match self {
            Self::Failed(cause) if is_overload(cause) => Strain::Overloaded,
            Self::Judged(judged) if judged.iter().any(shows_overload) => Strain::Overloaded,
            Self::Judged(judged) => {
                let all_taken = judged.iter().all(|(_, verdict)| *verdict == Verdict::Delivered);
                Strain::Served { full: full && all_taken }
            }
            _ => Strain::Unknown,
        }
    }
}

/// Cuts the written runs where the verdict changes.
fn by_verdict(written: &[Run], verdicts: &[Verdict]) -> Vec<(Run, Verdict)> {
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

/// Cuts the written runs around the records that were not delivered.
fn around(written: &[Run], others: Vec<(usize, Verdict)>) -> Vec<(Run, Verdict)> {
    let (mut judged, mut others, mut passed) = (Vec::new(), others.into_iter().peekable(), 0);
    for run in written {
        let (mut start, end) = (run.records.start, passed + run.records.len());
        while let Some((position, verdict)) = others.next_if(|(position, _)| *position < end) {
            let at = run.records.start + position - passed;
            let mut stop = at + 1;
            while others
                .next_if(|next| next.0 == position + stop - at && next.0 < end && next.1 == verdict)
                .is_some()
            {
                stop += 1;
            }
            judged.extend((start < at).then(|| (run.part(start..at), Verdict::Delivered)));
            judged.push((run.part(at..stop), verdict));
            start = stop;
        }
        let rest = start..run.records.end;
        judged.extend((!rest.is_empty()).then(|| (run.part(rest), Verdict::Delivered)));
        passed = end;
    }
    judged
}
