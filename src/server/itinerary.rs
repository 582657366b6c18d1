//! `logweir check --tag`: the steps and outputs that a tag can meet, found without any record.
//!
//! Where the way depends on the records, every possibility is followed. So an output that is not
//! listed gets nothing of that tag.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashSet;

use super::Pipeline;
use super::pipeline::NamedOutput;
use crate::config::Config;
use crate::route::{Action, MAX_HOPS, OnError, StageStep, Start, Target};
use crate::settings::Span;
use crate::stage::{Resume, TagSketch};

/// Steps that lead back to each other with ever new tags make very many.
const MAX_LEGS: usize = 5_000;

#[derive(Default)]
pub struct Itinerary {
    pub legs: Vec<Leg>,
    pub outputs: BTreeSet<String>,
    pub is_cut_short: bool,
}

/// One tag's way through one route.
pub struct Leg {
    pub tag: TagSketch,
    pub route: String,
    /// Those that enter here.
    pub inputs: Vec<String>,
    /// Whether an output has handed the records back.
    pub has_detoured: bool,
    pub stops: Vec<Stop>,
}

pub struct Stop {
    pub step: String,
    pub span: Span,
    /// What happens there, in words.
    pub effects: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Arrival {
    route: usize,
    tag: TagSketch,
    retagged_by: Option<Start>,
    /// An output hands a record back only if none has done so before.
    has_detoured: bool,
}

impl Arrival {
    fn fresh(route: usize, tag: TagSketch, has_detoured: bool) -> Self {
        Self { route, tag, retagged_by: None, has_detoured }
    }
}

struct Walker<'p> {
    pipeline: &'p Pipeline,
    config: &'p Config,
    /// Each with the number of its new tags.
    ahead: VecDeque<(Arrival, usize)>,
    itinerary: Itinerary,
}

impl Itinerary {
    /// `pipeline` is compiled from `config`.
    pub fn of(tag: &str, pipeline: &Pipeline, config: &Config) -> Self {
        let arrival = |route| Arrival::fresh(route, TagSketch::whole(tag), false);
        let ahead = pipeline.inputs.iter().map(|input| (arrival(input.route), 0)).collect();
        let mut walker = Walker { pipeline, config, ahead, itinerary: Self::default() };
        let (mut walked, mut listed) = (HashSet::default(), HashSet::default());
        while let Some((arrival, hops)) = walker.ahead.pop_front() {
            if hops > MAX_HOPS || !walked.insert(arrival.clone()) {
                continue;
            }
            if walked.len() > MAX_LEGS {
                walker.itinerary.is_cut_short = true;
                break;
            }
            let leg = walker.walk(&arrival, hops);
            let effects: Vec<_> = leg.stops.iter().map(|stop| stop.effects.clone()).collect();
            if listed.insert((arrival.route, arrival.tag, effects)) {
                walker.itinerary.legs.push(leg);
            }
        }
        walker.itinerary
    }
}

impl Walker<'_> {
    fn walk(&mut self, arrival: &Arrival, hops: usize) -> Leg {
        let (route, tag) = (&self.pipeline.table.routes[arrival.route], &arrival.tag);
        let mut stops = Vec::new();
        // As in the router, the last copy before a drop takes the original along.
        let mut is_copied = Some(false);
        for (position, step) in route.steps.iter().enumerate() {
            let fits = step.pattern.as_ref().map_or(Some(true), |pattern| pattern.fits(tag));
            if fits == Some(false) {
                continue;
            }
            let doubt = step.pattern.iter().filter(|_| fits.is_none());
            let mut effects: Vec<_> = doubt.map(|it| format!("if the tag fits {it}")).collect();
            let mut send = |verb: &str, targets: &[Target]| {
                let names: Vec<_> =
                    targets.iter().map(|&target| self.send(target, arrival, hops)).collect();
                effects.push(format!("{verb} {}", names.join(", ")));
            };
            let mut passes = !step.consumes();
            match &step.action {
                Action::To(targets) => send("to", targets),
                Action::CopyTo(targets) => {
                    send("a copy to", targets);
                    is_copied = is_copied.filter(|&surely| surely).or(fits);
                }
                Action::Drop => effects.push(String::from(match is_copied {
                    Some(true) => "not dropped: it has gone as the last copy",
                    Some(false) => "dropped",
                    None => "dropped, unless it was copied",
                })),
                Action::Stage(stage) => {
                    is_copied =
                        if fits.is_some() { Some(false) } else { is_copied.filter(|it| !it) };
                    effects.push(step.kind.clone());
                    let at = Start { route: arrival.route, step: position };
                    passes = self.visit(stage, at, arrival, hops, &mut effects);
                }
            }
            let span = self.config.routes[arrival.route].value[position].span.clone();
            stops.push(Stop { step: step.name.clone(), span, effects });
            if !passes && fits == Some(true) {
                break;
            }
        }
        let entering = self.pipeline.inputs.iter().filter(|it| it.route == arrival.route);
        let has_detoured = arrival.has_detoured;
        let inputs = entering.filter(|_| hops == 0 && !has_detoured).map(|it| it.name.clone());
        let (tag, route) = (tag.clone(), route.name.clone());
        Leg { tag, route, inputs: inputs.collect(), has_detoured, stops }
    }

    /// Tells whether a record can go on to the next step.
    fn visit(
        &mut self,
        stage: &StageStep,
        at: Start,
        arrival: &Arrival,
        hops: usize,
        effects: &mut Vec<String>,
    ) -> bool {
        let forecast = stage.factory.forecast(&arrival.tag, arrival.retagged_by == Some(at));
        let how_many = if forecast.passes || forecast.exits.len() > 1 { "some " } else { "" };
        let mut listed = HashSet::default();
        for (tag, resume) in forecast.exits {
            let route = if let Resume::Route(own) = resume { stage.routes[own] } else { at.route };
            if listed.insert((route, tag.clone())) {
                let name = &self.pipeline.table.routes[route].name;
                effects.push(format!("{how_many}as {tag} to route {name}"));
                let next = Arrival { route, tag, retagged_by: Some(at), ..*arrival };
                self.ahead.push_back((next, hops + 1));
            }
        }
        if hops == MAX_HOPS && !listed.is_empty() {
            effects.push("those are dead letters, for too many new tags".to_owned());
        }
        if let OnError::Route(route) = stage.on_error {
            effects.push(format!("on error to {}", self.send(Target::Route(route), arrival, hops)));
        }
        forecast.passes || stage.on_error == OnError::Pass
    }

    /// Gives the target in words.
    fn send(&mut self, target: Target, arrival: &Arrival, hops: usize) -> String {
        match target {
            Target::Output(output) => {
                let NamedOutput { name, fallbacks, .. } = &self.pipeline.outputs[output];
                self.itinerary.outputs.insert(name.clone());
                let mut detours = Vec::new();
                for (when, to) in
                    [("refused", &fallbacks.on_error), ("given up", &fallbacks.then_to)]
                {
                    let Some(to) = to.as_ref().filter(|_| !arrival.has_detoured) else { continue };
                    let route = self.pipeline.table.routes.iter().position(|it| it.name == *to);
                    let route = route.expect("compiling has checked the name");
                    self.ahead.push_back((Arrival::fresh(route, arrival.tag.clone(), true), 0));
                    detours.push(format!("if {when}, to route {to}"));
                }
                match detours.is_empty() {
                    true => format!("output {name}"),
                    false => format!("output {name} ({})", detours.join("; ")),
                }
            }
            Target::Route(route) => {
                self.ahead.push_back((Arrival { route, ..arrival.clone() }, hops));
                format!("route {}", self.pipeline.table.routes[route].name)
            }
        }
    }
}
