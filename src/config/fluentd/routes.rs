//! The top of the file, its labels and its workers, as routes.

use std::ops::Range;

use super::context::{Context, ERROR_LABEL};
use super::inputs::Source;
use super::section::{Child, Section};
use super::tag_pattern::tag_pattern;
use super::{filters, inputs, outputs};
use crate::config::MAIN_ROUTE;
use crate::config::build::Map;
use crate::settings::Span;

const RULES: [&str; 2] = ["filter", "match"];

/// The top of the file, or a `<worker>`.
struct Scope<'d> {
    span: Span,
    sources: Vec<Source<'d>>,
    rules: Vec<Child<'d>>,
    labels: Vec<Child<'d>>,
}

impl<'d> Scope<'d> {
    fn take(mut section: Section<'d>, workers: Range<u64>) -> Self {
        let source = |child: Child<'d>| Source { section: child.section, workers: workers.clone() };
        let scope = Self {
            span: section.span.clone(),
            sources: section.children("source").into_iter().map(source).collect(),
            rules: section.children_of(&RULES),
            labels: section.children("label"),
        };
        finish(section);
        scope
    }

    fn has_routing(&self) -> bool {
        !self.rules.is_empty() || !self.labels.is_empty()
    }

    fn absorb(&mut self, other: Self) {
        self.sources.extend(other.sources);
        self.rules.extend(other.rules);
        self.labels.extend(other.labels);
    }
}

/// Fluentd passes over a misspelled directive, and with it a filter that may hide secrets.
fn finish(mut section: Section<'_>) {
    for key in section.keys().iter().filter(|key| key.starts_with('<')) {
        let name = key.trim_matches(['<', '>']).to_lowercase();
        let directives = ["source", "filter", "match", "label", "system", "worker"];
        let is_meant = |known: &&str| strsim::osa_distance(known, &name) < 2;
        if let Some(meant) =
            directives.into_iter().find(is_meant).filter(|it| *key != format!("<{it}>"))
        {
            section.refuse(&[key], &format!("did you mean <{meant}>?"));
        }
    }
    section.finish_with_warnings();
}

pub fn lower(mut root: Section<'_>, context: &mut Context) {
    let workers = root.children("worker").into_iter();
    let workers = workers.map(|Child { argument, section, .. }| {
        let numbers = worker_numbers(&argument.value);
        (argument, Scope::take(section, numbers))
    });
    let (mut routing, plain): (Vec<_>, Vec<_>) =
        workers.partition(|(_, scope)| scope.has_routing());
    let (report, mut top) = (root.report, Scope::take(root, 0..context.workers.max(1)));
    // One process does the work of all, so only workers with routes of their own stay apart.
    let only = if routing.len() == 1 { routing.pop() } else { None };
    plain.into_iter().chain(only).for_each(|(_, scope)| top.absorb(scope));

    let shared_rules = top.rules.clone();
    let mut sources = std::mem::take(&mut top.sources);
    let is_unrouted = top.rules.is_empty();
    lower_scope(top, MAIN_ROUTE.to_owned(), context, |context| {
        if routing.is_empty() || !is_unrouted {
            inputs::lower_all(std::mem::take(&mut sources), context);
        }
    });
    for (number, mut scope) in routing {
        let (route, known) =
            (context.names.reserve(&format!("worker.{}", number.value)), context.labels.len());
        context.labels.push(("@ROOT".to_owned(), route.clone()));
        scope.rules.splice(..0, shared_rules.clone());
        sources.append(&mut scope.sources);
        lower_scope(scope, route, context, |context| {
            inputs::lower_all(std::mem::take(&mut sources), context);
        });
        context.labels.truncate(known);
    }
    if context.inputs.is_empty() && !report.has_errors() {
        report.error(&context.top.span, "the file has no <source> of records");
        for pattern in &report.document.unmatched_includes {
            report.error(&pattern.span, format!("no file matches {:?}", pattern.value));
        }
    }
}

/// From `2` or `2-5`. Like Ruby, it reads anything else as 0.
fn worker_numbers(text: &str) -> Range<u64> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let [first, last] =
        [first, last].map(|number| number.trim().parse::<u16>().unwrap_or(0).into());
    first..u64::max(first, last) + 1
}

fn lower_scope(
    scope: Scope<'_>,
    route: String,
    context: &mut Context,
    sources: impl FnOnce(&mut Context),
) {
    let (known, mut labels) = (context.labels.len(), Vec::new());
    for Child { argument, section, .. } in scope.labels {
        let is_repeated = context.labels[known..].iter().any(|(label, _)| *label == argument.value);
        if is_repeated || matches!(argument.value.as_str(), "" | "@ROOT" | "@") {
            section
                .report
                .error(&section.span, "a label needs a name of its own, other than @ROOT");
            continue;
        }
        let route = context.names.reserve(argument.value.trim_start_matches('@'));
        context.labels.push((argument.value.clone(), route.clone()));
        labels.push((route, section));
    }
    let error_route = context.find_label(ERROR_LABEL);
    (context.route, context.error_route) = (route, error_route.clone());
    sources(context);
    add_route(scope.rules, &scope.span, context);
    for (route, mut section) in labels {
        context.error_route = error_route.clone().filter(|error_route| *error_route != route);
        context.route = route;
        add_route(section.children_of(&RULES), &section.span, context);
        finish(section);
    }
}

/// The first `<match>` that fits takes a record, and one that none takes is counted.
fn add_route(rules: Vec<Child<'_>>, span: &Span, context: &mut Context) {
    let place = context.routes.len();
    let (mut steps, mut catch_all) = (Vec::new(), None::<Span>);
    for Child { name, argument, section } in rules {
        // Records that miss such a filter keep what it should have removed.
        let hides = name == "filter" && super::guards::hides(&section);
        let complain = |span: &Span, message: &str| match hides {
            true => section.report.error(span, message),
            false => section.report.warning(span, message),
        };
        let pattern = tag_pattern(argument, complain);
        if let Some(before) = &catch_all {
            let message = format!("no record gets here; the <match> at {before} takes them all");
            complain(&section.span, &message);
        }
        let (start, is_match) = (section.span.clone(), name == "match");
        let listed = context.plugins.len();
        let own = match is_match {
            true => outputs::lower_match(section, &pattern, context),
            false => filters::lower(section, context),
        };
        if catch_all.is_none() {
            let opening = Map::at(&start).with("match", pattern.clone());
            steps.extend(own.into_iter().map(|step| opening.clone().and(step)));
            let takes_all = is_match && pattern.value.split(' ').any(|part| part == "**");
            catch_all = takes_all.then_some(start);
        } else {
            // Their steps are left out.
            let is_output = |name: &String| context.outputs.has(name);
            for plugin in &mut context.plugins[listed..] {
                plugin.name.take_if(|name| !is_output(name));
            }
        }
    }
    if catch_all.is_none() || !steps.last().is_some_and(outputs::consumes) {
        let name = match context.route.as_str() {
            MAIN_ROUTE => context.step_names.reserve("unmatched"),
            route => context.step_names.reserve(&format!("{route}.unmatched")),
        };
        steps.push(Map::at(span).with("name", name).with("drop", true));
    }
    let steps = context.guarded(steps);
    context.routes.insert(place, &context.route, steps);
}
