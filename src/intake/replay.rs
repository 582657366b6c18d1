//! Sends dead letters on from where they were refused.
//!
//! The queue is read from its head, one lease at a time. Letters that stay go to its tail. A lease
//! is finished only after they and the replayed records are synced, so a crash can repeat a letter
//! and never loses one.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::worker::Worker;
use super::{Hub, Shared};
use crate::buffer::{DeadLetter, Parcel};
use crate::route::{RouteTable, Start};
use crate::stage::{Resume, Trail};

/// Counts of records.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Replayed {
    pub examined: u64,
    pub replayed: u64,
    /// Replayed, and refused by a step once more.
    pub failed_again: u64,
    /// The routes have changed, and no step was named.
    pub need_step: u64,
    /// They never were records, or their output is gone.
    pub cannot_replay: u64,
}

pub(super) enum Resumption {
    Step(Start),
    /// A record that the step held when the last run ended.
    Held(Start, Trail),
    /// A record that it had joined, and that may not have got further.
    Joined(Start, Trail, Resume),
    Output(usize),
}

fn find_step(table: &RouteTable, name: &str) -> Option<Start> {
    table.routes.iter().enumerate().find_map(|(route, steps)| {
        Some(Start { route, step: steps.steps.iter().position(|step| step.name == name)? })
    })
}

fn step_named(table: &RouteTable, name: &str) -> io::Result<Start> {
    find_step(table, name).ok_or_else(|| {
        let steps = table.routes.iter().flat_map(|route| &route.steps);
        let names: Vec<_> = steps.map(|step| &step.name).collect();
        let hint = crate::settings::suggestion(name, &names);
        io::Error::other(format!("there is no step {name:?}; {hint}"))
    })
}

#[derive(Clone)]
pub struct Replayer(pub(super) Arc<Hub>);

impl Replayer {
    /// Replays the letters that are there now, as far as it `selects` them. Those of steps resume at
    /// `step`, if that is given. Traffic goes on between the leases, and `report` gets the number of
    /// records in each. Nobody else may consume the dead letters meanwhile.
    pub async fn replay(
        &self,
        selects: impl Fn(&Parcel) -> bool + Clone + Send + 'static,
        step: Option<&str>,
        mut report: impl FnMut(u64) -> io::Result<()>,
    ) -> io::Result<Replayed> {
        let stopping = || io::Error::other("the server is stopping");
        let (total, mut counts) = (self.0.current().dead_letters.records(), Replayed::default());
        let sync = self.0.jobs.run(|worker| worker.shared().dead_letters.sync_now());
        sync.await.ok_or_else(stopping)?.synced().await;
        loop {
            let (selects, step, before) =
                (selects.clone(), step.map(str::to_owned), counts.examined);
            let job =
                move |worker: &mut Worker| worker.replay(selects, step.as_deref(), total, counts);
            counts = self.0.jobs.run(job).await.ok_or_else(stopping)??;
            if counts.examined == before {
                return Ok(counts);
            }
            report(counts.examined - before)?;
        }
    }
}

impl Worker {
    /// Treats the next lease of a pass over `total` dead letters, and adds it to `counts`.
    fn replay(
        &mut self,
        selects: impl Fn(&Parcel) -> bool,
        step: Option<&str>,
        total: u64,
        mut counts: Replayed,
    ) -> io::Result<Replayed> {
        let shared = self.shared();
        let step = step.map(|name| step_named(&shared.table, name)).transpose()?;
        let next = shared.dead_letters.next_of_pass(total.saturating_sub(counts.examined))?;
        let Some((mut lease, parcels)) = next else { return Ok(counts) };
        // A letter may meet a step for the second time, and must not pass for a resend.
        shared.holds.values().for_each(|holds| holds.forget_sightings());
        for parcel in parcels {
            let resumption =
                DeadLetter::of(&parcel).filter(|_| selects(&parcel)).and_then(|letter| {
                    let resumption = resumption(&letter, step, &shared);
                    *match (&resumption, letter.kind.as_str()) {
                        (Some(_), _) => &mut counts.replayed,
                        (None, "step") => &mut counts.need_step,
                        (None, _) => &mut counts.cannot_replay,
                    } += parcel.batch.len() as u64;
                    resumption
                });
            counts.failed_again += self.resume(parcel.batch, resumption, &parcel.note);
        }
        self.sync();
        counts.examined += lease.records();
        lease.finish(None).map(|()| counts)
    }
}

/// Once any route has changed, the step of the same name may come after a redaction that the record has
/// not been through.
fn resumption(letter: &DeadLetter, chosen: Option<Start>, shared: &Shared) -> Option<Resumption> {
    let is_unchanged = letter.route_digest == Some(shared.table.digest_text());
    match letter.kind.as_str() {
        "step" => chosen
            .or_else(|| find_step(&shared.table, &letter.at).filter(|_| is_unchanged))
            .map(Resumption::Step),
        "output" => shared
            .outputs
            .iter()
            .position(|output| output.name() == letter.at)
            .map(Resumption::Output),
        _ => None,
    }
}
