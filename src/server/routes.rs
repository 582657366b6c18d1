//! Compiles the routes of a configuration.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;

use super::Registry;

use super::stages::{self, Lineage};
use crate::config::{Config, MAIN_ROUTE, Named, StepConfig, checked_name, numbered_name};
use crate::metrics::Metrics;
use crate::route::{Action, OnError, Route, RouteTable, StageStep, Step, TagPattern, Target};
use crate::settings::{Content, Error, Node, Origin, Result, Span, Spanned, no_such, suggestion};
use crate::stage::StageContext;

pub(super) const MOVES: [&str; 3] = ["to", "copy_to", "drop"];

/// Outputs and routes, which share one space of names.
pub struct Names<'c> {
    routes: Vec<&'c str>,
    outputs: Vec<&'c str>,
}

impl<'c> Names<'c> {
    pub fn new(config: &'c Config) -> Result<Self> {
        let routes: Vec<_> = config.routes.iter().map(|route| route.name.value.as_str()).collect();
        if let Some(output) =
            config.outputs.iter().find(|output| routes.contains(&output.name.value.as_str()))
        {
            return Err(output
                .name
                .span
                .error(format!("{:?} is also the name of a route", output.name.value)));
        }
        Ok(Self {
            routes,
            outputs: config.outputs.iter().map(|output| output.name.value.as_str()).collect(),
        })
    }

    pub fn route(&self, name: &Spanned<String>) -> Result<usize> {
        let missing = || name.span.error(no_such("route", &name.value, &self.routes));
        self.find_route(&name.value).ok_or_else(missing)
    }

    /// Where the input that stands at `span` enters.
    pub fn entrance(&self, route: Option<&Spanned<String>>, span: &Span) -> Result<usize> {
        let missing =
            "there is no route \"main\" for this input; add one, or name another with `route`";
        route.map_or_else(
            || self.find_route(MAIN_ROUTE).ok_or_else(|| span.error(missing)),
            |route| self.route(route),
        )
    }

    fn find_route(&self, name: &str) -> Option<usize> {
        self.routes.iter().position(|route| *route == name)
    }

    fn targets(&self, from: &str, node: &Node) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for name in node.parse::<Vec<Spanned<String>>>()? {
            let output =
                self.outputs.iter().position(|output| *output == name.value).map(Target::Output);
            let target =
                output.or_else(|| self.route(&name).ok().map(Target::Route)).ok_or_else(|| {
                    let known = [&self.outputs[..], &self.routes].concat();
                    name.span.error(no_such("output or route", &name.value, &known))
                })?;
            if name.value == from {
                return Err(name.span.error("a route cannot send records to itself"));
            }
            if targets.contains(&target) {
                return Err(name.span.error(format!("{:?} is named twice", name.value)));
            }
            targets.push(target);
        }
        if targets.is_empty() {
            Err(node
                .span
                .error("expected an output or a route; to discard records, use `drop: true`"))
        } else {
            Ok(targets)
        }
    }
}

/// Stages that are unchanged since `earlier` are shared with it.
pub fn compile(
    config: &Config,
    names: &Names<'_>,
    registry: &Registry,
    workers: usize,
    metrics: &Metrics,
    earlier: &Lineage,
) -> Result<(RouteTable, Lineage)> {
    let mut compiler = Compiler {
        names,
        registry,
        workers,
        metrics,
        kinds: registry.stages.keys().copied().chain(MOVES).collect(),
        step_names: HashSet::default(),
        earlier,
        lineage: earlier.next(),
    };
    let mut routes = Error::gather(config.routes.iter().map(|route| compiler.route(route)))?;
    refuse_circles(config, &routes)?;
    compiler.lineage.renew_moved_holders(config, &mut routes)?;
    for (position, output) in config.outputs.iter().enumerate() {
        let feeds = |step: &Step| targets(step).contains(&Target::Output(position));
        if !routes.iter().flat_map(|route| &route.steps).any(feeds) {
            tracing::warn!(target: crate::logging::ON_REQUEST, "{}: no step sends to {:?}, so it only delivers what its queue holds", output.name.span, output.name.value);
        }
    }
    Ok((RouteTable { routes, taps: earlier.taps.clone() }, compiler.lineage))
}

/// The outputs and routes that a step names.
pub fn targets(step: &Step) -> Vec<Target> {
    match &step.action {
        Action::To(targets) | Action::CopyTo(targets) => targets.clone(),
        Action::Stage(stage) => {
            let on_error =
                if let OnError::Route(route) = stage.on_error { Some(route) } else { None };
            stage.routes.iter().copied().chain(on_error).map(Target::Route).collect()
        }
        Action::Drop => Vec::new(),
    }
}

/// A circle of steps without `match` takes every record round it, copying as it goes. Circles that
/// depend on the tag are left to the hop limit.
fn refuse_circles(config: &Config, routes: &[Route]) -> Result<()> {
    let leads_to = |step: &Step| match (&step.action, &step.pattern) {
        (Action::To(targets) | Action::CopyTo(targets), None) => targets.clone(),
        (Action::Stage(StageStep { on_error: OnError::Route(route), .. }), None) => {
            vec![Target::Route(*route)]
        }
        _ => Vec::new(),
    };
    for (origin, route) in routes.iter().enumerate() {
        for (step, written) in route.steps.iter().zip(&config.routes[origin].value) {
            let (mut ahead, mut visited) = (leads_to(step), HashSet::default());
            while let Some(target) = ahead.pop() {
                match target {
                    Target::Route(next) if next == origin => {
                        return Err(written.span.error(format!(
                            "this step leads records back to the route {:?}, in a circle",
                            route.name
                        )));
                    }
                    Target::Route(next) if visited.insert(next) => {
                        ahead.extend(routes[next].steps.iter().flat_map(leads_to))
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}

struct Compiler<'c> {
    names: &'c Names<'c>,
    registry: &'c Registry,
    workers: usize,
    metrics: &'c Metrics,
    kinds: Vec<&'static str>,
    step_names: HashSet<String>,
    earlier: &'c Lineage,
    lineage: Lineage,
}

impl Compiler<'_> {
    fn route(&mut self, route: &Named<Vec<StepConfig>>) -> Result<Route> {
        let takes_all = |step: &Step| {
            step.consumes() && step.pattern.as_ref().is_none_or(TagPattern::matches_all)
        };
        let (name, mut digest) = (&route.name.value, twox_hash::XxHash3_64::new());
        let steps = Error::gather(route.value.iter().map(|step| self.step(name, step)))?;
        if let Some(next) =
            steps.iter().position(takes_all).and_then(|last| route.value.get(last + 1))
        {
            return Err(next.span.error("no record gets here: the step before takes them all; to go on after it, use `copy_to`"));
        }
        route.value.iter().for_each(|step| step.source.hash(&mut digest));
        if !steps.last().is_some_and(takes_all) {
            let end = route.value.last().map_or(&route.name.span, |step| &step.span);
            return Err(end.error(format!("the route {name:?} must end in a step that takes every record: `to`, or `drop: true`, without `match`")));
        }
        Ok(Route { name: name.clone(), digest: format!("{:016x}", digest.finish()), steps })
    }

    fn step(&mut self, route: &str, config: &StepConfig) -> Result<Step> {
        let (kind, settings) = config.kind(&self.kinds)?;
        let options = &config.options;
        let name = self.step_name(options.name.as_ref(), &format!("{route}.{}", kind.value))?;
        if let Some(policy) = options.on_error.as_ref().filter(|policy| policy.value == route) {
            return Err(policy
                .span
                .error("a failed record would fail here again; name another route"));
        }
        if let Some(policy) =
            options.on_error.as_ref().filter(|_| MOVES.contains(&kind.value.as_str()))
        {
            return Err(policy
                .span
                .error(format!("`on_error` belongs to a stage; `{}` cannot fail", kind.value)));
        }
        let action = match kind.value.as_str() {
            "to" => Action::To(self.names.targets(route, settings)?),
            "copy_to" => Action::CopyTo(self.names.targets(route, settings)?),
            "drop" => match &settings.content {
                Content::Null => Action::Drop,
                Content::Map(members) if members.is_empty() => Action::Drop,
                _ if matches!(settings.parse(), Ok(true)) => Action::Drop,
                _ => return Err(settings.span.error("write `drop: true`, or leave the step out")),
            },
            _ => Action::Stage(
                self.stage(&name, &kind.value, settings, options.on_error.as_ref())
                    .map_err(|error| error.at(&kind.span))?,
            ),
        };
        Ok(Step {
            name,
            kind: kind.value.clone(),
            pattern: options.pattern.clone(),
            action,
            records: 0.into(),
            entered: None,
        })
    }

    /// Unnamed steps are named by route and kind, so that adding a step of another kind renames
    /// no metric and no queue.
    fn step_name(&mut self, given: Option<&Spanned<String>>, usual: &str) -> Result<String> {
        if let Some(given) = given {
            let given = checked_name(given.clone())?;
            let is_new = self.step_names.insert(given.value.clone());
            return if is_new {
                Ok(given.value)
            } else {
                Err(given.span.error(format!("another step is called {:?}", given.value)))
            };
        }
        let name = numbered_name(usual, |name| self.step_names.contains(name));
        self.step_names.insert(name.clone());
        Ok(name)
    }

    fn stage(
        &mut self,
        name: &str,
        kind: &str,
        settings: &Node,
        on_error: Option<&Spanned<String>>,
    ) -> Result<StageStep> {
        let on_error = match on_error.map(|policy| (policy, policy.value.as_str())) {
            None | Some((_, "dead_letter")) => OnError::DeadLetter,
            Some((_, "pass")) => OnError::Pass,
            Some((policy, other)) => OnError::Route(self.names.route(policy).map_err(|_| {
                let hint =
                    suggestion(other, &[&["dead_letter", "pass"], &self.names.routes[..]].concat());
                policy.span.error(format!("`on_error` is dead_letter, pass or a route; {hint}"))
            })?),
        };
        let metrics = &self.metrics.for_step(name);
        let built = match self.earlier.unchanged(name, kind, settings, self.workers) {
            Some(built) => metrics.keep_definitions().map(|()| built).map_err(Error::new)?,
            None => {
                let build = || {
                    (self.registry.stages[kind].build)(settings, &StageContext { name, metrics })
                };
                let (mut factory, origin) = Origin::trace(kind, settings, build)?;
                self.earlier.factory(name).into_iter().for_each(|earlier| factory.inherit(earlier));
                stages::Built::new(Arc::from(factory), origin, self.workers)?
            }
        };
        let routes = built.factory.routes();
        let step = StageStep {
            routes: routes.iter().map(|route| self.names.route(route)).collect::<Result<_>>()?,
            instances: built.instances.clone(),
            factory: built.factory.clone(),
            on_error,
            is_audited: self.registry.stages[kind].is_added,
        };
        self.lineage.add(name, built);
        Ok(step)
    }
}
