//! The compiled routes. Nothing here changes once it is built, except inside stage instances.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use super::{Start, TagPattern, Taps};
use crate::metrics::{Metrics, Tally};
use crate::stage::{Stage, StageFactory};

#[derive(Default)]
pub struct RouteTable {
    pub routes: Vec<Route>,
    pub taps: Arc<Taps>,
}

pub struct Route {
    pub name: String,
    /// Changes when any step's settings do.
    pub digest: String,
    /// The last one takes every record.
    pub steps: Vec<Step>,
}

pub struct Step {
    /// Unique among all routes.
    pub name: String,
    /// The key that it was written with.
    pub kind: String,
    pub pattern: Option<TagPattern>,
    pub action: Action,
    /// Those that have entered. It is no metric, since there may be thousands of steps.
    pub records: AtomicU64,
    /// Only where it was asked for.
    pub entered: Option<Tally>,
}

pub enum Action {
    Stage(StageStep),
    To(Vec<Target>),
    CopyTo(Vec<Target>),
    Drop,
}

/// An output or a route, by its position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Output(usize),
    Route(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    DeadLetter,
    Pass,
    Route(usize),
}

pub struct StageStep {
    pub factory: Arc<dyn StageFactory>,
    /// One for each worker, or one for all. A later pipeline may share them.
    pub instances: Arc<[Mutex<Box<dyn Stage>>]>,
    pub on_error: OnError,
    /// The positions of the factory's routes.
    pub routes: Vec<usize>,
    /// For a stage of another binary: see `Emitter::audited`.
    pub is_audited: bool,
}

/// Whether records of a tag get to an output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Never,
    /// It depends on the records.
    Maybe,
    Usually,
}

impl Step {
    #[inline]
    pub fn note_entering(&self, records: usize) {
        self.records.fetch_add(records as u64, Ordering::Relaxed);
        self.entered.iter().for_each(|tally| tally.add(records));
    }

    pub fn count_entering(&mut self, metrics: &Metrics) -> Tally {
        let names = ["logweir_step_received_records_total", "logweir_step_received_batches_total"];
        self.entered.insert(metrics.tally(names, &[("step", &self.name)])).clone()
    }

    pub fn takes(&self, tag: &str) -> Result<bool, String> {
        self.pattern.as_ref().map_or(Ok(true), |pattern| pattern.matches(tag))
    }

    pub fn consumes(&self) -> bool {
        matches!(self.action, Action::To(_) | Action::Drop)
    }
}

impl RouteTable {
    /// Changes when any route does, or their order.
    pub fn digest(&self) -> u64 {
        let texts = self.routes.iter().flat_map(|route| [&route.name, &route.digest]);
        texts.fold(0, |digest, text| XxHash3_64::oneshot_with_seed(digest, text.as_bytes()))
    }

    /// The digest as dead letters store it.
    pub fn digest_text(&self) -> String {
        format!("{:016x}", self.digest())
    }

    /// The route, position and stage of each step that has one.
    pub fn stages(&self) -> impl Iterator<Item = (usize, usize, &StageStep)> {
        self.routes.iter().enumerate().flat_map(|(route, Route { steps, .. })| {
            steps.iter().enumerate().filter_map(move |(position, step)| match &step.action {
                Action::Stage(stage) => Some((route, position, stage)),
                _ => None,
            })
        })
    }

    /// Where this table has the very instances of `stage`, which may be of another table.
    pub fn position_of(&self, stage: &StageStep) -> Option<Start> {
        let (route, step, _) =
            self.stages().find(|(.., own)| Arc::ptr_eq(&own.instances, &stage.instances))?;
        Some(Start { route, step })
    }

    pub fn step(&self, at: Start) -> &Step {
        &self.routes[at.route].steps[at.step]
    }

    pub fn reach(&self, route: usize, tag: &str, output: usize) -> Reach {
        self.reach_from(route, tag, output, &mut vec![false; self.routes.len()])
    }

    fn reach_from(&self, route: usize, tag: &str, output: usize, visited: &mut [bool]) -> Reach {
        if std::mem::replace(&mut visited[route], true) {
            return Reach::Never;
        }
        let mut reach = Reach::Never;
        for step in self.routes[route].steps.iter().filter(|step| step.takes(tag) == Ok(true)) {
            match &step.action {
                Action::Stage(stage) if stage.factory.retags() => return reach.max(Reach::Maybe),
                Action::Stage(StageStep { on_error: OnError::Route(route), .. }) => {
                    reach =
                        reach.max(self.reach_from(*route, tag, output, visited).min(Reach::Maybe));
                }
                Action::To(targets) | Action::CopyTo(targets) => {
                    for target in targets {
                        match *target {
                            Target::Output(reached) if reached == output => return Reach::Usually,
                            Target::Output(_) => {}
                            Target::Route(route) => {
                                reach = reach.max(self.reach_from(route, tag, output, visited))
                            }
                        }
                    }
                }
                Action::Stage(_) | Action::Drop => {}
            }
            if step.consumes() {
                break;
            }
        }
        reach
    }
}
