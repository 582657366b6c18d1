//! What becomes of records that a destination refuses one by one.

use crate::event::Time;
use crate::output::{Cause, Verdict};

/// Records that are refused this often in a row make way for the others.
pub const RETRIES_BEFORE_PARKING: u32 = 3;
/// A suspect record that was parked this often, while its partition took others, is given up.
const STRIKES_BEFORE_REJECTING: u8 = 5;

pub enum Fate {
    SendAgain(Cause),
    Park(Cause, Strikes),
    DeadLetter(Cause),
}

/// How often a record has failed while others did not. The parked queue keeps it as its note.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Strikes {
    count: u8,
    /// The last strike, or else the record's arrival.
    pub since: Time,
    /// The record has come here from another output, or from this one.
    pub has_detoured: bool,
}

/// Ends the note of such a record, after its strikes if it has any.
const DETOUR: u8 = b'd';

impl Strikes {
    pub fn from_note(note: &[u8], received: Time) -> Self {
        let has_detoured = Self::has_detoured(note);
        match note.split_first().and_then(|(&count, time)| Some((count, time.first_chunk()?))) {
            Some((count, &time)) => {
                Self { count, since: Time::from_nanos(u64::from_le_bytes(time)), has_detoured }
            }
            None => Self { count: 0, since: received, has_detoured },
        }
    }

    pub fn has_detoured(note: &[u8]) -> bool {
        note == [DETOUR] || note.get(9..) == Some(&[DETOUR])
    }

    pub fn detour_note() -> Vec<u8> {
        vec![DETOUR]
    }

    pub fn to_note(self) -> Vec<u8> {
        let detour: &[u8] = if self.has_detoured { &[DETOUR] } else { &[] };
        [&[self.count][..], &self.since.as_nanos().to_le_bytes(), detour].concat()
    }
}

/// What is known about a refused record.
pub struct History {
    /// In this lease, without a break.
    pub retries: u32,
    pub strikes: Strikes,
    /// Whether its partition has taken a record since the last strike.
    pub others_entered: bool,
    /// Whether later records must wait for it.
    pub keeps_order: bool,
}

/// With no room among the dead letters, a rejected record is parked and tried again.
pub fn fate(verdict: Verdict, history: &History, may_reject: bool, now: Time) -> Option<Fate> {
    let History { retries, strikes, others_entered, keeps_order } = *history;
    Some(match verdict {
        Verdict::Delivered => return None,
        Verdict::Retry(cause) | Verdict::Park(cause) if keeps_order => Fate::SendAgain(cause),
        Verdict::Retry(cause) | Verdict::Suspect(cause) if retries < RETRIES_BEFORE_PARKING => {
            Fate::SendAgain(cause)
        }
        Verdict::Suspect(cause)
            if may_reject && others_entered && strikes.count >= STRIKES_BEFORE_REJECTING =>
        {
            Fate::DeadLetter(cause)
        }
        Verdict::Suspect(cause) if others_entered => Fate::Park(
            cause,
            Strikes { count: strikes.count.saturating_add(1), since: now, ..strikes },
        ),
        Verdict::Reject(cause) if may_reject => Fate::DeadLetter(cause),
        Verdict::Retry(cause)
        | Verdict::Suspect(cause)
        | Verdict::Park(cause)
        | Verdict::Reject(cause) => Fate::Park(cause, strikes),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of rounds after which a suspect record is given up, within a hundred.
    fn rounds(others_enter: impl Fn(u64) -> bool) -> Option<u64> {
        let (mut note, mut last_entry) = (Vec::new(), Time::EPOCH);
        (1..100).find(|&round| {
            if others_enter(round) {
                last_entry = Time::from_nanos(round * 2);
            }
            let strikes = Strikes::from_note(&note, Time::EPOCH);
            let history = History {
                retries: RETRIES_BEFORE_PARKING,
                strikes,
                others_entered: last_entry > strikes.since,
                keeps_order: false,
            };
            match fate(
                Verdict::Suspect(Cause::new("x", "")),
                &history,
                true,
                Time::from_nanos(round * 2 + 1),
            ) {
                Some(Fate::Park(_, strikes)) => note = strikes.to_note(),
                other => return matches!(other, Some(Fate::DeadLetter(_))),
            }
            false
        })
    }

    #[test]
    fn only_rounds_in_which_others_entered_count_against_a_record() {
        assert_eq!(rounds(|_| true), Some(6));
        assert_eq!(rounds(|round| round == 1), None);
    }
}
