//! Replays or removes dead letters.
//!
//! The queue is read from its head, one lease at a time. Letters that stay go to its tail. A lease
//! is finished only after they and the replayed records are synced, so a crash can repeat a letter
//! and never loses one.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Shared;
use super::worker::Worker;
use crate::buffer::{DeadLetter, Parcel, Want, output_queue_name};
use crate::event::Batch;
use crate::route::{RouteTable, Start, TagPattern};

const LEASE_BYTES: u64 = 4 << 20;

/// Which dead letters are meant. What is left out matches all.
#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct Selection {
    /// Only tags that match this pattern
    #[arg(long, value_name = "PATTERN")]
    pub tag: Option<String>,
    /// Only those of this input, step or output
    #[arg(long, value_name = "NAME")]
    pub at: Option<String>,
    /// Only those with this reason
    #[arg(long)]
    pub reason: Option<String>,
}

impl Selection {
    pub fn compile(&self) -> io::Result<impl Fn(&DeadLetter, &Batch) -> bool + Clone + use<>> {
        let pattern =
            self.tag.as_deref().map(TagPattern::new).transpose().map_err(io::Error::other)?;
        let (at, reason) = (self.at.clone(), self.reason.clone());
        Ok(move |letter: &DeadLetter, batch: &Batch| {
            at.as_ref().is_none_or(|at| *at == letter.at)
                && reason.as_ref().is_none_or(|reason| *reason == letter.reason)
                && pattern.as_ref().is_none_or(|pattern| pattern.matches(&batch.tag) == Ok(true))
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Treatment {
    Purge,
    /// `step` is where the letters of steps resume. It is needed once their route has changed.
    Replay {
        step: Option<String>,
    },
}

/// Counts of records.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sifted {
    pub total: u64,
    pub examined: u64,
    /// Purged or replayed.
    pub treated: u64,
    /// Their route has changed, and no step was named.
    pub need_step: u64,
    /// They never were records, or their output is gone.
    pub cannot_replay: u64,
}

pub(super) enum Resumption {
    Step(Start),
    Output(usize),
}

fn find_step(table: &RouteTable, name: &str) -> Option<Start> {
    table.routes.iter().enumerate().find_map(|(route, steps)| {
        Some(Start { route, step: steps.steps.iter().position(|step| step.name == name)? })
    })
}

/// Access to the dead letters.
#[derive(Clone)]
pub struct Sifter(pub(super) Arc<Shared>);

impl Sifter {
    /// Treats the letters that are there now. Traffic goes on between its leases.
    pub async fn sift(
        &self,
        selection: &Selection,
        treatment: &Treatment,
        mut progress: impl FnMut(&Sifted),
    ) -> io::Result<Sifted> {
        if let Treatment::Replay { step: Some(step) } = treatment
            && find_step(&self.0.table, step).is_none()
        {
            let names: Vec<_> = self
                .0
                .table
                .routes
                .iter()
                .flat_map(|route| &route.steps)
                .map(|step| &step.name)
                .collect();
            return Err(io::Error::other(format!(
                "there is no step {step:?}; {}",
                crate::settings::suggestion(step, &names)
            )));
        }
        let (selects, _only_one) = (selection.compile()?, self.0.sifting.lock().await);
        let stopping = || io::Error::other("the server is stopping");
        let mut sifted = Sifted { total: self.0.dead_letters().records(), ..Sifted::default() };
        self.0
            .run(|worker| worker.shared().dead_letters().sync_now())
            .await
            .ok_or_else(stopping)?
            .synced()
            .await;
        let (mut more, mut reported) = (true, Instant::now());
        while more && sifted.examined < sifted.total {
            let (selects, treatment) = (selects.clone(), treatment.clone());
            let step = move |worker: &mut Worker| {
                worker.sift(selects, &treatment, &mut sifted).map(|more| (more, sifted))
            };
            (more, sifted) = self.0.run(step).await.ok_or_else(stopping)??;
            if reported.elapsed().as_secs() >= 1 {
                reported = Instant::now();
                progress(&sifted);
            }
        }
        Ok(sifted)
    }
}

impl Worker {
    /// Treats the next lease of dead letters. False when there was none.
    fn sift(
        &mut self,
        selects: impl Fn(&DeadLetter, &Batch) -> bool,
        treatment: &Treatment,
        sifted: &mut Sifted,
    ) -> io::Result<bool> {
        let shared = self.shared();
        let want = Want {
            bytes: LEASE_BYTES,
            records: sifted.total - sifted.examined,
            linger: Duration::ZERO,
        };
        let Some(mut lease) = shared.dead_letters().try_claim(want)? else { return Ok(false) };
        let frames: Vec<_> =
            (0..lease.frames()).map(|frame| lease.read(frame)).collect::<io::Result<_>>()?;
        for Parcel { batch, note } in frames.into_iter().flatten() {
            let count = batch.len() as u64;
            let letter =
                serde_json::from_slice(&note).ok().filter(|letter| selects(letter, &batch));
            let resumption = match (letter, treatment) {
                (None, _) => None,
                (Some(_), Treatment::Purge) => {
                    sifted.treated += count;
                    shared
                        .metrics
                        .counter(
                            "logweir_purged_records_total",
                            "Dead letters that were purged.",
                            &[],
                        )
                        .inc_by(count);
                    continue;
                }
                (Some(letter), Treatment::Replay { step }) => {
                    let resumption = resumption(&letter, step.as_deref(), &shared);
                    *match (&resumption, letter.kind.as_str()) {
                        (Some(_), _) => &mut sifted.treated,
                        (None, "step") => &mut sifted.need_step,
                        (None, _) => &mut sifted.cannot_replay,
                    } += count;
                    resumption
                }
            };
            self.resume(batch, resumption, &note);
        }
        self.sync();
        sifted.examined += lease.records();
        lease.finish(None).map(|()| true)
    }
}

/// In a changed route, the step of the same name may come after a redaction that the record has
/// not been through.
fn resumption(
    letter: &DeadLetter,
    chosen_step: Option<&str>,
    shared: &Shared,
) -> Option<Resumption> {
    match (letter.kind.as_str(), chosen_step) {
        ("step", Some(step)) => find_step(&shared.table, step).map(Resumption::Step),
        ("step", None) => find_step(&shared.table, &letter.at)
            .filter(|start| {
                letter.route_digest.as_deref() == Some(&shared.table.routes[start.route].digest)
            })
            .map(Resumption::Step),
        ("output", _) => {
            let name = output_queue_name(&letter.at);
            shared.queues.iter().position(|queue| queue.name() == name).map(Resumption::Output)
        }
        _ => None,
    }
}
