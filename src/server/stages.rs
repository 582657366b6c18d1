//! Decides which stages a reload keeps, with their VMs, series and held records.
//!
//! A stage is kept if its step has the same name, and it would be built the same. One that holds
//! records must also be approached in the same way: what it holds has been through the old steps
//! before it, and could miss a redaction that has moved there from behind it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::routes::targets;
use crate::config::Config;
use crate::route::{Action, Route, Start, Step, Taps, Target};
use crate::settings::{Node, Origin, Result};
use crate::stage::{Stage, StageFactory};

#[derive(Clone)]
pub struct Built {
    pub factory: Arc<dyn StageFactory>,
    pub instances: Arc<[Mutex<Box<dyn Stage>>]>,
    origin: Origin,
    /// For a stage that holds: the digest of the steps that records can pass on their way to it.
    approach: Option<u64>,
}

fn instances_wanted(factory: &dyn StageFactory, workers: usize) -> usize {
    if factory.is_shared() || factory.holds() { 1 } else { workers }
}

impl Built {
    pub fn new(factory: Arc<dyn StageFactory>, origin: Origin, workers: usize) -> Result<Self> {
        let instances = (0..instances_wanted(&*factory, workers))
            .map(|_| factory.instantiate().map(Mutex::new))
            .collect::<Result<_>>()?;
        Ok(Self { factory, instances, origin, approach: None })
    }
}

/// What a pipeline's routes can pass on to their successors.
#[derive(Default)]
pub struct Lineage {
    /// By the names of their steps.
    stages: HashMap<String, Built>,
    pub taps: Arc<Taps>,
}

impl Lineage {
    /// The successor's, before it has any stage.
    pub fn next(&self) -> Self {
        Self { stages: HashMap::default(), taps: self.taps.clone() }
    }

    pub fn add(&mut self, step: &str, built: Built) {
        self.stages.insert(step.to_owned(), built);
    }

    pub fn factory(&self, step: &str) -> Option<&dyn StageFactory> {
        Some(&*self.stages.get(step)?.factory)
    }

    pub fn unchanged(
        &self,
        step: &str,
        kind: &str,
        settings: &Node,
        workers: usize,
    ) -> Option<Built> {
        let built = self.stages.get(step)?;
        let is_unchanged = built.instances.len() == instances_wanted(&*built.factory, workers)
            && built.origin.is_that_of(kind, settings)
            && !built.factory.is_outdated();
        is_unchanged.then(|| built.clone())
    }

    /// Gives a new instance to each kept stage that holds records and is approached differently now.
    pub fn renew_moved_holders(&mut self, config: &Config, routes: &mut [Route]) -> Result<()> {
        for route in 0..routes.len() {
            for step in 0..routes[route].steps.len() {
                let built = self.stages.get_mut(&routes[route].steps[step].name);
                let Some(built) = built.filter(|built| built.factory.holds()) else { continue };
                let approach = approach(config, routes, Start { route, step });
                if built.approach.is_some_and(|earlier| earlier != approach) {
                    *built = Built::new(built.factory.clone(), built.origin.clone(), 1)?;
                }
                built.approach = Some(approach);
                if let Action::Stage(stage) = &mut routes[route].steps[step].action {
                    stage.instances = built.instances.clone();
                }
            }
        }
        Ok(())
    }
}

/// Positions are part of it, since a held record's trail names steps by them.
fn approach(config: &Config, routes: &[Route], holder: Start) -> u64 {
    // For each route, how many of its steps can come before the holder.
    let mut lengths = vec![0; routes.len()];
    lengths[holder.route] = holder.step + 1;
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for (position, route) in routes.iter().enumerate() {
            let leads_on = |step: &Step| exits(step, position).any(|to| lengths[to] > 0);
            let length = route.steps.iter().rposition(leads_on).map_or(0, |last| last + 1);
            has_grown |= length > lengths[position];
            lengths[position] = length.max(lengths[position]);
        }
    }
    let mut digest = twox_hash::XxHash3_64::new();
    holder.hash(&mut digest);
    for (position, &length) in lengths.iter().enumerate() {
        let steps = &config.routes[position].value[..length];
        steps.iter().for_each(|step| (position, &step.source).hash(&mut digest));
    }
    digest.finish()
}

/// The routes at whose top records can go on from `step`, which is in the route `own`.
fn exits(step: &Step, own: usize) -> impl Iterator<Item = usize> {
    let retags = matches!(&step.action, Action::Stage(stage) if stage.factory.retags());
    let named = targets(step).into_iter().filter_map(|target| match target {
        Target::Route(route) => Some(route),
        Target::Output(_) => None,
    });
    named.chain(retags.then_some(own))
}
