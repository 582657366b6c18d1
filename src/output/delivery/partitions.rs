//! How each partition of an output has fared lately.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::outbox::Run;
use crate::event::Time;
use crate::output::{Cause, Verdict};

/// Partition keys come from senders, so the memory of them is bounded.
const MAX_PARTITIONS: usize = 10_000;
/// How often some records try a blocked partition.
const PROBE_EVERY: Duration = Duration::from_secs(2);

/// A passing overload must not put a partition behind the parked records of others.
const REFUSALS_BEFORE_BLOCKING: u32 = 3;

#[derive(Default)]
struct Health {
    last_entry: Option<Time>,
    /// The commits in a row of which it took nothing: their number, the first and the last.
    refusals: Option<(u32, Time, Time)>,
    /// When it was last tried, and why it refused.
    block: Option<(Time, &'static str)>,
}

#[derive(Default)]
pub struct PartitionHealth {
    partitions: Mutex<HashMap<Arc<str>, Health>>,
    /// Into any partition.
    last_entry: Mutex<Option<Time>>,
}

impl PartitionHealth {
    /// Notes the verdicts of one commit. A partition that parked records and took none is blocked.
    ///
    /// Retrying would hold up the other partitions. So one that took none has its `Retry` changed
    /// to `Park` if it keeps refusing while others do not, if it is blocked, or on the `last_try`.
    ///
    /// Gives the partitions that are blocked no longer.
    pub fn review(
        &self,
        judged: &mut [(Run, Verdict)],
        last_try: bool,
        now: Time,
    ) -> Vec<Arc<str>> {
        let mut unblocked = Vec::new();
        let (mut partitions, mut last_entry) = (self.partitions.lock(), self.last_entry.lock());
        if partitions.len() >= MAX_PARTITIONS {
            partitions.clear();
        }
        for (run, _) in judged.iter().filter(|(_, verdict)| *verdict == Verdict::Delivered) {
            *last_entry = Some(now);
            let before = partitions.insert(
                run.partition.clone(),
                Health { last_entry: Some(now), ..Health::default() },
            );
            unblocked.extend(before.and_then(|health| health.block).map(|_| run.partition.clone()));
        }
        for (run, verdict) in judged {
            let health = partitions.entry(run.partition.clone()).or_default();
            if health.last_entry == Some(now) {
                continue;
            }
            let (count, first, last) = health.refusals.get_or_insert((1, now, now));
            *count = count.saturating_add((std::mem::replace(last, now) != now).into());
            let is_alone = *count >= REFUSALS_BEFORE_BLOCKING && *last_entry >= Some(*first);
            if let Verdict::Retry(cause) = verdict
                && (is_alone || last_try || health.block.is_some())
            {
                *verdict = Verdict::Park(cause.clone());
            }
            if let Verdict::Park(cause) = verdict {
                health.block = Some((now, cause.reason));
            }
        }
        unblocked
    }

    pub fn is_blocked(&self, partition: &str) -> bool {
        self.partitions.lock().get(partition).is_some_and(|health| health.block.is_some())
    }

    pub fn took_any_since(&self, partition: &str, time: Time) -> bool {
        self.partitions.lock().get(partition).is_some_and(|health| health.last_entry > Some(time))
    }

    /// Why some records of the partition should be parked unsent. One index without a primary
    /// would otherwise hold up every request that it is in.
    ///
    /// One that hangs is probed only by records that `are_parked`, since the others would wait.
    pub fn block(&self, partition: &str, are_parked: bool, now: Time) -> Option<Cause> {
        let mut partitions = self.partitions.lock();
        let (tried, reason) = partitions.get_mut(partition)?.block.as_mut()?;
        if now.since(*tried) < PROBE_EVERY || (*reason == Cause::TIMEOUT && !are_parked) {
            return Some(Cause::new(reason, ""));
        }
        *tried = now;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_blocked_but_for_probes_until_it_takes_a_record() {
        let (health, at) = (PartitionHealth::default(), |second| Time::new(second, 0));
        let park = |partition| (Run::of_partition(partition), Verdict::Park(Cause::new("red", "")));
        let take = |partition| (Run::of_partition(partition), Verdict::Delivered);
        health.review(&mut [park("a"), park("b"), take("b"), take("c"), park("c")], false, at(0));
        let blocked = |second| {
            ["a", "b", "c"].map(|partition| health.block(partition, false, at(second)).is_some())
        };
        assert_eq!(
            [1, 2, 2].map(blocked),
            [[true, false, false], [false; 3], [true, false, false]]
        );
        health.review(&mut [take("a")], false, at(2));
        assert_eq!(blocked(2), [false; 3]);
    }

    #[test]
    fn only_parked_records_probe_a_partition_that_hangs() {
        let (health, hangs) = (PartitionHealth::default(), Cause::new(Cause::TIMEOUT, ""));
        health.review(&mut [(Run::of_partition("a"), Verdict::Park(hangs))], false, Time::EPOCH);
        let probes = |are_parked| health.block("a", are_parked, Time::new(60, 0)).is_none();
        assert_eq!([false, true].map(probes), [false, true]);
    }

    #[test]
    fn a_busy_partition_is_parked_once_it_is_known_to_be_the_only_one() {
        let busy = |key| (Run::of_partition(key), Verdict::Retry(Cause::new("busy", "")));
        let take = |key| (Run::of_partition(key), Verdict::Delivered);
        let (health, mut second) = (PartitionHealth::default(), 0);
        let mut parks_first = |judged: &mut [(Run, Verdict)], last_try| {
            second += 1;
            health.review(judged, last_try, Time::new(second, 0));
            matches!(judged[0].1, Verdict::Park(_))
        };
        for _ in 0..4 {
            assert!(!parks_first(&mut [busy("a"), busy("b")], false));
        }
        assert!(!parks_first(&mut [busy("a"), take("a"), take("b")], false));
        assert!(!parks_first(&mut [busy("a"), busy("a"), busy("a"), take("b")], false));
        assert!(!parks_first(&mut [busy("a")], false));
        assert!(parks_first(&mut [busy("a")], false));
        assert!(parks_first(&mut [busy("c")], true));
    }
}
