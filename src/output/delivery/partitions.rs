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

#[derive(Default)]
struct Health {
    last_entry: Option<Time>,
    /// When it was last tried, and why it refused.
    block: Option<(Time, &'static str)>,
}

#[derive(Default)]
pub struct PartitionHealth(Mutex<HashMap<Arc<str>, Health>>);

impl PartitionHealth {
    /// Notes the verdicts of one commit. A partition that parked records and took none is blocked.
    pub fn note(&self, judged: &[(Run, Verdict)], now: Time) {
        let mut partitions = self.0.lock();
        if partitions.len() >= MAX_PARTITIONS {
            partitions.clear();
        }
        for (run, verdict) in judged {
            let health = partitions.entry(run.partition.clone()).or_default();
            match verdict {
                Verdict::Delivered => *health = Health { last_entry: Some(now), block: None },
                Verdict::Park(cause) if health.last_entry != Some(now) => {
                    health.block = Some((now, cause.reason))
                }
                _ => {}
            }
        }
    }

    pub fn took_any_since(&self, partition: &str, time: Time) -> bool {
        self.0.lock().get(partition).is_some_and(|health| health.last_entry > Some(time))
    }

    /// Why some records of the partition should be parked unsent. One index without a primary
    /// would otherwise hold up every request that it is in.
    pub fn block(&self, partition: &str, now: Time) -> Option<Cause> {
        let mut partitions = self.0.lock();
        let (tried, reason) = partitions.get_mut(partition)?.block.as_mut()?;
        if now.since(*tried) < PROBE_EVERY {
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
        health.note(&[park("a"), park("b"), take("b"), take("c"), park("c")], at(0));
        let blocked =
            |second| ["a", "b", "c"].map(|partition| health.block(partition, at(second)).is_some());
        assert_eq!(
            [1, 2, 2].map(blocked),
            [[true, false, false], [false; 3], [true, false, false]]
        );
        health.note(&[take("a")], at(2));
        assert_eq!(blocked(2), [false; 3]);
    }
}
