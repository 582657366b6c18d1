//! The pipeline's parts and the ways between them, with the records that have entered each.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::routes::targets;
use super::status::Status;
use crate::route::{Step, Target};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outline {
    inputs: Vec<InputOutline>,
    routes: Vec<RouteOutline>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct InputOutline {
    name: String,
    route: String,
    records: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct RouteOutline {
    name: String,
    steps: Vec<StepOutline>,
}

/// It has none of the step's settings, which may be secrets.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct StepOutline {
    name: String,
    kind: String,
    pattern: Option<String>,
    /// Since the last reload.
    records: u64,
    /// Where it can send records.
    outputs: Vec<String>,
    routes: Vec<String>,
}

impl Outline {
    pub(super) fn of(status: &Status) -> Self {
        let inputs = status.entrances.iter().map(|(name, route)| InputOutline {
            name: name.clone(),
            route: status.table.routes[*route].name.clone(),
            records: status.upkeep.metrics.total_of("logweir_input_records_total", "input", name),
        });
        let routes = status.table.routes.iter().map(|route| RouteOutline {
            name: route.name.clone(),
            steps: route.steps.iter().map(|step| StepOutline::of(step, status)).collect(),
        });
        Self { inputs: inputs.collect(), routes: routes.collect() }
    }
}

impl StepOutline {
    fn of(step: &Step, status: &Status) -> Self {
        let (mut outputs, mut routes) = (Vec::new(), Vec::new());
        for target in targets(step) {
            match target {
                Target::Output(output) => outputs.push(status.outputs[output].clone()),
                Target::Route(route) => routes.push(route),
            }
        }
        routes.sort_unstable();
        routes.dedup();
        Self {
            name: step.name.clone(),
            kind: step.kind.clone(),
            pattern: step.pattern.as_ref().map(ToString::to_string),
            records: step.records.load(Ordering::Relaxed),
            outputs,
            routes: routes.iter().map(|&route| status.table.routes[route].name.clone()).collect(),
        }
    }
}
