//! Waits until the records that are in the buffer now have been delivered.

use std::collections::BTreeMap;
use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{LOOK_EVERY, Meter, Upkeep};
use crate::buffer::{Position, Queue, output_queue_names};
use crate::output::Delivery;
use crate::settings::no_such;

/// Gives the records of an output that is gone to one that is there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Redirect {
    old: String,
    new: String,
}

impl FromStr for Redirect {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (old, new) = text.split_once('=').ok_or("expected two outputs' names, as OLD=NEW")?;
        Ok(Self { old: old.to_owned(), new: new.to_owned() })
    }
}

/// The records that stay, by queue.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Drained {
    pub undelivered: BTreeMap<String, u64>,
    /// In queues that the configuration does not name.
    pub orphaned: BTreeMap<String, u64>,
    pub dead_letters: u64,
    /// Those of them that were refused during the drain.
    pub new_dead_letters: u64,
}

impl Upkeep {
    /// Gives up when nothing has moved for `patience`.
    pub(super) fn drain(
        &self,
        redirects: &[Redirect],
        patience: Duration,
        meter: &mut Meter,
    ) -> io::Result<Drained> {
        let before = if self.takes_traffic {
            self.dead_letters.records()
        } else {
            self.dead_letters_at_start
        };
        let moves = redirects.iter().map(|redirect| self.plan(redirect));
        let moves: Vec<_> = moves.collect::<io::Result<Vec<_>>>()?.concat();
        meter.progress.total = moves.iter().map(|(from, _)| from.records()).sum();
        for (from, to) in moves {
            to.expect_old_records();
            from.sieve(&to.queues().main, |_| false, |moved, _| meter.advance(moved))?;
        }

        let watched: Vec<_> = self
            .queues
            .iter()
            .filter(|queue| !Arc::ptr_eq(queue, &self.dead_letters) && !self.is_orphan(queue))
            .map(|queue| (queue, self.goal(queue)))
            .collect();
        self.deliveries.iter().for_each(|delivery| delivery.retry_now());
        let (mut fewest, mut moved) = (None, Instant::now());
        let undelivered = loop {
            let left = left_in(&watched);
            let records: u64 = left.values().sum();
            if fewest.is_none() {
                meter.progress.total += records;
            }
            let gain = fewest.map_or(0, |fewest: u64| fewest.saturating_sub(records));
            fewest = Some(fewest.unwrap_or(records) - gain);
            if gain > 0 {
                moved = Instant::now();
            }
            meter.advance(gain)?;
            // Records may have moved to a queue that had just been looked at.
            if (left.is_empty() && left_in(&watched).is_empty()) || moved.elapsed() >= patience {
                break left;
            }
            watched.iter().for_each(|(queue, _)| queue.nudge());
            std::thread::sleep(LOOK_EVERY);
        };
        let orphans: Vec<_> = self.orphans.iter().map(|queue| (queue, None)).collect();
        let dead_letters = self.dead_letters.records();
        let new_dead_letters = dead_letters.saturating_sub(before);
        Ok(Drained { undelivered, orphaned: left_in(&orphans), dead_letters, new_dead_letters })
    }

    /// The queues to move records from, each with the delivery that gets them.
    fn plan(
        &self,
        Redirect { old, new }: &Redirect,
    ) -> io::Result<Vec<(&Arc<Queue>, &Arc<Delivery>)>> {
        let outputs: Vec<_> = self.deliveries.iter().map(|delivery| delivery.name()).collect();
        if outputs.contains(&old.as_str()) {
            return Err(io::Error::other(format!(
                "the output {old:?} is still in the configuration"
            )));
        }
        let Some(to) = self.deliveries.iter().find(|delivery| delivery.name() == new) else {
            return Err(io::Error::other(no_such("output", new, &outputs)));
        };
        let names = output_queue_names(old);
        if !self.names_on_disk.contains(&names[0]) {
            return Err(io::Error::other(no_such("queue", &names[0], &self.names_on_disk)));
        }
        let from =
            self.orphans.iter().filter(|queue| names.iter().any(|name| name == queue.name()));
        Ok(from.map(|from| (from, to)).collect())
    }

    /// Under traffic a queue may never be empty, so it only has to pass its present end. Parked
    /// records go round their queue, and so pass any place in it.
    fn goal(&self, queue: &Arc<Queue>) -> Option<Position> {
        let is_parked = self
            .delivery_from(queue)
            .is_some_and(|delivery| Arc::ptr_eq(&delivery.queues().parked, queue));
        (self.takes_traffic && !is_parked).then(|| {
            queue.sync_now().wait();
            queue.end()
        })
    }
}

/// The records before each goal; without one, all of them.
fn left_in(queues: &[(&Arc<Queue>, Option<Position>)]) -> BTreeMap<String, u64> {
    let left = |(queue, goal): &(&Arc<Queue>, Option<Position>)| {
        let records = match goal {
            Some(goal) => Some(queue.records_before(*goal)).filter(|&records| records > 0)?,
            None if queue.is_drained() => return None,
            None => u64::MAX,
        };
        Some((queue.name().to_owned(), records.min(queue.records())))
    };
    queues.iter().filter_map(left).collect()
}
