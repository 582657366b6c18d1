//! The running outputs.
//!
//! A changed one takes its queues over. A removed one delivers until its queues are empty or a
//! request fails, as at a shutdown, and what stays is then reported as orphaned.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::Pipeline;
use super::pipeline::NamedOutput;
use super::storage::Storage;
use crate::buffer::{DEAD_LETTERS, Queue, output_queue_names};
use crate::metrics::{Counter, Metrics};
use crate::output::{Delivery, Detours, Queues, Sinks, WhenFull};
use crate::settings::Origin;

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// At a stop, in place of pauses that may outlast the grace period.
const LAST_TRIES_EVERY: Duration = Duration::from_secs(1);

pub struct Outputs {
    detours: Arc<dyn Detours>,
    running: Vec<(Arc<Delivery>, Origin)>,
    leaving: Vec<LastTry>,
    flushes: JoinSet<()>,
}

/// What is to become of each output of a pipeline. Nothing is delivered before the commit.
pub struct Plan(Vec<Change>);

enum Change {
    Keep(Arc<Delivery>),
    TakeOver(Arc<Delivery>),
    Start(Arc<Delivery>, Sinks),
}

/// A delivery that is to empty its queues without a pause, and to give up at the first failure.
struct LastTry {
    delivery: Arc<Delivery>,
    setbacks: u64,
    rounds_in_vain: u64,
}

impl LastTry {
    fn begin(delivery: &Arc<Delivery>) -> Self {
        let (setbacks, rounds_in_vain) = (delivery.setbacks(), delivery.rounds_in_vain());
        delivery.retry_now();
        Self { delivery: delivery.clone(), setbacks, rounds_in_vain }
    }

    fn has_failed(&self) -> bool {
        self.delivery.setbacks() != self.setbacks
    }

    fn is_over(&self) -> bool {
        let Queues { main, fresh, parked, .. } = self.delivery.queues();
        let is_done = main.is_drained()
            && fresh.is_drained()
            && (parked.is_drained() || self.delivery.rounds_in_vain() > self.rounds_in_vain);
        is_done || self.has_failed()
    }
}

impl Outputs {
    pub fn new(detours: Arc<dyn Detours>) -> Self {
        Self { detours, running: Vec::new(), leaving: Vec::new(), flushes: JoinSet::new() }
    }

    fn delivery_of(&self, named: &NamedOutput, queues: Queues, metrics: &Metrics) -> Arc<Delivery> {
        let NamedOutput { name, output, pacing, fallbacks, .. } = named;
        Delivery::new(
            name,
            output.clone(),
            *pacing,
            fallbacks.clone(),
            self.detours.clone(),
            queues,
            metrics,
        )
    }

    /// Those that have been removed and are still at work included.
    pub fn deliveries(&self) -> impl Iterator<Item = &Arc<Delivery>> {
        let leaving = self.leaving.iter().map(|leaving| &leaving.delivery);
        self.running.iter().map(|(delivery, _)| delivery).chain(leaving)
    }

    pub fn uses(&self, queue: &Queue) -> bool {
        self.deliveries()
            .flat_map(|delivery| delivery.queues().own())
            .any(|own| own.name() == queue.name())
    }

    pub fn plan(&self, pipeline: &Pipeline, storage: &mut Storage) -> io::Result<Plan> {
        let change = |output: &NamedOutput| {
            let has_name = |delivery: &Arc<Delivery>| delivery.name() == output.name;
            let is_same = |(delivery, origin): &&_| has_name(delivery) && *origin == output.origin;
            if let Some((delivery, _)) = self.running.iter().find(is_same) {
                return Ok(Change::Keep(delivery.clone()));
            }
            if let Some(earlier) = self.deliveries().find(|delivery| has_name(delivery)) {
                return Ok(Change::TakeOver(earlier.clone()));
            }
            let [main, fresh, parked] = output_queue_names(&output.name);
            let queues = Queues {
                main: storage.queue(&main)?,
                fresh: storage.queue(&fresh)?,
                parked: storage.queue(&parked)?,
                dead_letters: storage.queue(DEAD_LETTERS)?,
            };
            let delivery = self.delivery_of(output, queues, &pipeline.metrics);
            let sinks = delivery.open_sinks().map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot open the output {}: {error}", output.name),
                )
            })?;
            Ok(Change::Start(delivery, sinks))
        };
        pipeline.outputs.iter().map(change).collect::<io::Result<_>>().map(Plan)
    }

    /// Removes the traces of a plan that was not committed.
    pub fn abandon(&self, pipeline: &Pipeline) {
        let names = pipeline.outputs.iter().map(|output| &output.name);
        for name in names.filter(|name| self.deliveries().all(|known| known.name() != *name)) {
            pipeline.metrics.forget_gauges("output", name);
        }
    }

    /// Gives each output's delivery, with the counter of its drops if it makes any.
    pub fn commit(
        &mut self,
        plan: Plan,
        pipeline: &Pipeline,
    ) -> io::Result<Vec<(Arc<Delivery>, Option<Counter>)>> {
        let (metrics, mut wired) = (&pipeline.metrics, Vec::new());
        let earlier = std::mem::take(&mut self.running);
        self.leaving.extend(earlier.iter().filter_map(|(delivery, _)| {
            let stays = pipeline.outputs.iter().any(|output| output.name == delivery.name());
            (!stays).then(|| LastTry::begin(delivery))
        }));
        for (change, output) in plan.0.into_iter().zip(&pipeline.outputs) {
            let delivery = match change {
                Change::Keep(delivery) => delivery,
                Change::Start(delivery, sinks) => delivery.start(sinks).map(|()| delivery)?,
                Change::TakeOver(earlier) => {
                    self.leaving.retain(|leaving| !Arc::ptr_eq(&leaving.delivery, &earlier));
                    let delivery = self.delivery_of(output, earlier.queues().clone(), metrics);
                    delivery.take_over_from(&earlier);
                    delivery
                }
            };
            let drops = (output.when_full == WhenFull::Drop).then(|| delivery.dropped());
            self.running.push((delivery.clone(), output.origin.clone()));
            wired.push((delivery, drops));
        }
        Ok(wired)
    }

    pub fn has_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    /// Moves the removed outputs along, and tells whether any has ended.
    pub fn see_off(&mut self, metrics: &Metrics) -> bool {
        for leaving in &self.leaving {
            leaving.delivery.queues().own().into_iter().for_each(|queue| queue.nudge());
            if leaving.is_over() {
                leaving.delivery.dismiss();
            }
        }
        let ended = self.leaving.extract_if(.., |leaving| leaving.delivery.has_ended());
        ended.map(|ended| metrics.forget_gauges("output", ended.delivery.name())).count() > 0
    }

    /// Sends what is queued now without waiting for fuller batches, and ends the pauses of retries.
    pub fn flush(&mut self) {
        self.flushes = self.running.iter().map(|(delivery, _)| flush(delivery.clone())).collect();
    }

    /// Waits until each output has delivered its queues, or that has failed. One whose trouble is
    /// younger than `short_outage` keeps trying.
    pub async fn deliver_the_rest(&self, short_outage: Option<Duration>) {
        let queues = self.deliveries().flat_map(|delivery| delivery.queues().own());
        queues.for_each(|queue| queue.hurry());
        let each = self.deliveries().map(|delivery| deliver_the_rest(delivery, short_outage));
        futures_util::future::join_all(each).await;
    }

    /// Waits for the workers to end their leases. A lease that is cut off stays in its queue whole,
    /// with the records that were delivered or parked, and the next start would double those.
    pub async fn dismiss(&self) {
        self.deliveries().for_each(|delivery| delivery.dismiss());
        while !self.deliveries().all(|delivery| delivery.has_ended()) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

async fn deliver_the_rest(delivery: &Arc<Delivery>, short_outage: Option<Duration>) {
    let Queues { main, fresh, parked, .. } = delivery.queues();
    let is_short = |age: Option<Duration>| short_outage > Some(age.unwrap_or_default());
    let persists = is_short(delivery.failing_for());
    let persists_with_parked = persists && is_short(Some(parked.age()));
    let has_hope = || {
        !delivery.has_ended()
            && (persists && !(main.is_drained() && fresh.is_drained())
                || persists_with_parked && !parked.is_drained())
    };
    for round in 0.. {
        let last = LastTry::begin(delivery);
        while !last.is_over() && !delivery.has_ended() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        if round == 0 && has_hope() {
            tracing::warn!(
                output = delivery.name(),
                advice = "signal again to stop now; the records then stay in the buffer",
                "an output fails, and is tried until the grace period ends"
            );
        }
        let again = Instant::now() + LAST_TRIES_EVERY;
        while has_hope() && Instant::now() < again {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        if !has_hope() {
            return;
        }
    }
}

async fn flush(delivery: Arc<Delivery>) {
    let attempt = LastTry::begin(&delivery);
    let synced = move || {
        delivery.queues().own().map(|queue| {
            queue.sync_now().wait();
            (queue.clone(), queue.end())
        })
    };
    let Ok(goals) = tokio::task::spawn_blocking(synced).await else { return };
    while !attempt.has_failed() && goals.iter().any(|(queue, end)| queue.records_before(*end) > 0) {
        goals.iter().for_each(|(queue, _)| queue.nudge());
        tokio::time::sleep(10 * LOOK_EVERY).await;
    }
}
