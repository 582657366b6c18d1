//! The output `label_router`, which picks labels by a record's Kubernetes metadata.

use super::Retag;
use crate::config::build::{Map, key_under};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, Text};
use crate::expression::literal_template;

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let counts = section.is_on("metrics");
    let mut cases = Vec::new();
    for Child { mut section, .. } in section.children("route") {
        let route = target(&mut section, ["@label", "metrics_labels"], counts, context);
        let tag = section.text("tag");
        if let Some(condition) = condition(section.children("match")) {
            let case = section.map().with("if", condition).with("route", route);
            cases.push(case.maybe("tag", tag));
        }
        section.finish_with_warnings();
    }
    let has_default = ["default_route", "default_tag"]
        .iter()
        .any(|key| section.peek(key).is_some_and(|text| !text.value.is_empty()));
    let counts = counts && has_default;
    let route = target(section, ["default_route", "default_metrics_labels"], counts, context);
    let retag = Retag { tag: section.text("default_tag"), ..Retag::default() };
    let rest = if has_default {
        retag.step(&section.span, route)
    } else {
        section.map().with("drop", true)
    };
    section.ignore(&["emit_mode", "sticky_tags"]);
    let branch = (!cases.is_empty()).then(|| section.map().with("branch", cases));
    branch.into_iter().chain([rest]).collect()
}

/// The label's route, or one before it that counts the records.
fn target(
    section: &mut Section<'_>,
    [label, extra]: [&str; 2],
    counts: bool,
    context: &mut Context,
) -> String {
    let flow = section.peek(label).map(|flow| flow.value).unwrap_or_default();
    let route = context.label(section, label).map_or_else(|| context.route.clone(), |it| it.value);
    let extra = section.hash(extra).unwrap_or_default();
    if !counts {
        return route;
    }
    let mut labels = section.map();
    for (name, usual) in [("flow", flow.as_str()), ("id", "default")] {
        let given = extra.iter().find(|(key, _)| key.value == name).map(|(_, value)| value.clone());
        let text = given.map_or(usual.to_owned(), |given| given.value);
        labels.add(name, section.map().with("text", literal_template(&text)));
    }
    let counter = section
        .map()
        .with("name", "fluentd_router_records_total")
        .with("help", "Records that were routed to the flow.")
        .with("labels", labels)
        .with("keep_idle", true);
    let steps = vec![counter.under("log_to_metrics"), section.map().with("to", route.as_str())];
    context.add_route(&format!("count.{route}"), steps)
}

/// The first `<match>` that selects a record decides. `None` takes no record.
fn condition(matches: Vec<Child<'_>>) -> Option<Map> {
    let span = matches.first()?.section.span.clone();
    let (mut exclusions, mut ways) = (Vec::new(), Vec::new());
    for Child { mut section, .. } in matches {
        let tests = selection(&mut section);
        if section.is_on("negate") {
            exclusions.push(section.map().with("not", all(tests, &section)));
        } else {
            ways.push(all([exclusions.clone(), tests].concat(), &section));
        }
        section.finish_with_warnings();
    }
    if ways.len() > 1 { Some(Map::at(&span).with("any", ways)) } else { ways.pop() }
}

fn all(mut tests: Vec<Map>, section: &Section<'_>) -> Map {
    match tests.len() {
        0 => {
            let has =
                |exists: bool| section.map().with("field", "kubernetes").with("exists", exists);
            section.map().with("any", vec![has(true), has(false)])
        }
        1 => tests.remove(0),
        _ => section.map().with("all", tests),
    }
}

fn selection(section: &mut Section<'_>) -> Vec<Map> {
    let mut tests = Vec::new();
    let of = |section: &Section<'_>, name: &str| {
        section.map().with("field", format!("$.kubernetes.{name}"))
    };
    for (key, name) in
        [("namespaces", "namespace_name"), ("hosts", "host"), ("container_names", "container_name")]
    {
        let choices = section.list(key).filter(|choices| !choices.is_empty());
        tests.extend(choices.map(|choices| of(section, name).with("equals", choices)));
    }
    if let Some(patterns) = section.list("namespaces_regex").filter(|patterns| !patterns.is_empty())
    {
        let test = |pattern: Text| of(section, "namespace_name").with("matches", pattern);
        tests.push(section.map().with("any", patterns.into_iter().map(test).collect::<Vec<_>>()));
    }
    for (key, parent) in
        [("labels", "$.kubernetes.labels"), ("namespace_labels", "$.kubernetes_namespace.labels")]
    {
        for (name, value) in section.hash(key).unwrap_or_default() {
            tests.push(section.map().with("field", key_under(parent, &name)).with("equals", value));
        }
    }
    tests
}
