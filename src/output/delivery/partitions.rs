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
/// After this long without another refusal, fresh records try the partition again.
const BLOCK_LIFETIME: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Health {
    last_entry: Option<Time>,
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

    /// Why the partition's fresh records should be parked unsent. One index without a primary
    /// would otherwise hold up every request that it is in.
    pub fn block(&self, partition: &str, now: Time) -> Option<Cause> {
        let (since, reason) = self.0.lock().get(partition)?.block?;
        (now.since(since) < BLOCK_LIFETIME).then(|| Cause::new(reason, ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_blocked_until_it_takes_a_record_or_time_passes() {
        let (health, at) = (PartitionHealth::default(), |second| Time::new(second, 0));
        let park = |partition| (Run::of_partition(partition), Verdict::Park(Cause::new("red", "")));
        let take = |partition| (Run::of_partition(partition), Verdict::Delivered);
        health.note(&[park("a"), park("b"), take("b"), take("c"), park("c")], at(0));
        let blocked =
            |second| ["a", "b", "c"].map(|partition| health.block(partition, at(second)).is_some());
        assert_eq!([blocked(14), blocked(15)], [[true, false, false], [false; 3]]);
        health.note(&[take("a")], at(1));
        assert_eq!(blocked(2), [false; 3]);
    }
}
