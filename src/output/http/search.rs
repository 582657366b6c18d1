//! Delivers the records of one target, and finds those that a refusal was meant for.
//!
//! Records go in their order, and none goes again once it was taken. A refusal halves the next
//! request and a success doubles it, so one bad record among n costs about 3 log n requests.

use std::collections::VecDeque;

use crate::output::{Cause, Verdict};

/// After this many refusals of single records, and no success, the rest is sampled.
const REFUSALS_BEFORE_SAMPLING: usize = 32;
const SAMPLES: usize = 64;

pub enum Attempt {
    Taken,
    /// One of the records may be at fault.
    Refused(Cause),
    TooLarge(Cause),
    /// No request was made. These records, by their index, are not to be sent.
    Excluded(Vec<(usize, Verdict)>),
    /// The verdict holds for all records that are left.
    Stopped(Verdict),
}

/// `verdicts` come in as `Delivered`, and have a place for each index in `records`.
pub fn deliver(
    records: Vec<usize>,
    size_of: impl Fn(usize) -> usize,
    mut attempt: impl FnMut(&[usize]) -> Attempt,
    verdicts: &mut [Verdict],
) {
    let mut left = VecDeque::from(records);
    let (mut most_records, mut most_bytes) = (usize::MAX, usize::MAX);
    // `None` once the target has taken something.
    let mut lone_refusals = Some(0);
    while !left.is_empty() {
        let mut bytes = 0;
        let fits = |&&index: &&usize| {
            bytes += size_of(index);
            bytes <= most_bytes
        };
        let count = left.iter().take(most_records).take_while(fits).count().max(1);
        let chosen = &left.make_contiguous()[..count];
        let verdict_on_rest = match attempt(chosen) {
            Attempt::Taken => {
                left.drain(..count);
                (most_records, lone_refusals) = (most_records.saturating_mul(2), None);
                None
            }
            Attempt::Refused(_) if count > 1 => {
                most_records = count / 2;
                None
            }
            Attempt::TooLarge(_) if count > 1 => {
                most_bytes = chosen.iter().map(|&index| size_of(index)).sum::<usize>() / 2;
                most_records = count - 1;
                None
            }
            Attempt::Refused(cause) | Attempt::TooLarge(cause) => {
                verdicts[chosen[0]] = Verdict::Reject(cause);
                left.pop_front();
                lone_refusals = lone_refusals.map(|refusals| refusals + 1);
                let is_due = lone_refusals.take_if(|it| *it >= REFUSALS_BEFORE_SAMPLING).is_some();
                is_due.then(|| sample(&mut left, &mut attempt, verdicts)).flatten()
            }
            Attempt::Excluded(excluded) => {
                excluded.into_iter().for_each(|(index, verdict)| verdicts[index] = verdict);
                left.retain(|&index| verdicts[index] == Verdict::Delivered);
                None
            }
            Attempt::Stopped(verdict) => Some(verdict),
        };
        if let Some(verdict) = verdict_on_rest {
            left.drain(..).for_each(|index| verdicts[index] = verdict.clone());
        }
    }
}

/// Sends single records from all over `left`, until one is taken. Else gives the verdict on the rest.
fn sample(
    left: &mut VecDeque<usize>,
    attempt: &mut impl FnMut(&[usize]) -> Attempt,
    verdicts: &mut [Verdict],
) -> Option<Verdict> {
    let (count, mut last) = (left.len(), None);
    let samples = SAMPLES.min(count);
    // The place within each stretch is random, since bad records may come at regular distances.
    for stretch in (0..samples).rev() {
        let place = fastrand::usize(stretch * count / samples..(stretch + 1) * count / samples);
        let index = left[place];
        match attempt(&[index]) {
            Attempt::Taken => {
                left.remove(place);
                return None;
            }
            Attempt::Refused(cause) | Attempt::TooLarge(cause) => {
                verdicts[index] = Verdict::Reject(last.insert(cause).clone());
                left.remove(place);
            }
            Attempt::Excluded(_) => {}
            Attempt::Stopped(verdict) => return Some(verdict),
        }
    }
    last.map(|cause| Verdict::Reject(Cause { reason: "all_refused", ..cause }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The records that were taken, and the number of requests. Each record has ten bytes.
    fn run(count: usize, limit: usize, is_bad: impl Fn(usize) -> bool) -> (Vec<usize>, usize) {
        let (mut taken, mut requests) = (Vec::new(), 0);
        let mut verdicts = vec![Verdict::Delivered; count];
        let attempt = |chosen: &[usize]| {
            requests += 1;
            if chosen.len() * 10 > limit {
                return Attempt::TooLarge(Cause::new("too_large", ""));
            }
            if chosen.iter().any(|&index| is_bad(index)) {
                return Attempt::Refused(Cause::new("refused", ""));
            }
            taken.extend_from_slice(chosen);
            Attempt::Taken
        };
        deliver((0..count).collect(), |_| 10, attempt, &mut verdicts);
        let delivered = verdicts.iter().filter(|verdict| **verdict == Verdict::Delivered);
        assert_eq!(delivered.count(), taken.len());
        (taken, requests)
    }

    #[test]
    fn one_bad_record_among_thousands_is_found_in_few_requests_and_order_is_kept() {
        for bad in [0, 1, 4999, 7777, 9999] {
            let (taken, requests) = run(10_000, usize::MAX, |index| index == bad);
            assert!(taken.into_iter().eq((0..10_000).filter(|&index| index != bad)));
            assert!(requests <= 56, "{requests}");
        }
    }

    #[test]
    fn a_size_limit_is_learnt_once() {
        let (taken, requests) = run(10_000, 1000, |_| false);
        assert!(taken.into_iter().eq(0..10_000) && requests <= 140, "{requests}");
    }

    #[test]
    fn a_target_that_takes_nothing_gets_a_bounded_number_of_requests() {
        for (taken, requests) in [run(10_000, usize::MAX, |_| true), run(10_000, 0, |_| false)] {
            assert!(taken.is_empty() && requests <= 110, "{requests}");
        }
    }

    #[test]
    fn good_records_behind_and_between_many_bad_ones_arrive() {
        let patterns: [fn(usize) -> bool; 3] =
            [|n| n < 900, |n| n % 2 == 0, |n| n < 50 || n % 2 == 0];
        for is_bad in patterns {
            let (mut taken, _) = run(1000, usize::MAX, is_bad);
            taken.sort_unstable();
            assert!(taken.into_iter().eq((0..1000).filter(|&index| !is_bad(index))));
        }
    }
}
