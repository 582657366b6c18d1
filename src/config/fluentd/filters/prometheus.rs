//! The filter and the output `prometheus`.

use std::sync::LazyLock;

use regex::Regex;

use crate::config::build::{IntoNode, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, Text, is_accessor};
use crate::expression::{literal_template, quote};
use crate::settings::Node;

/// Those of the Ruby client, as it spells them.
const USUAL_BUCKETS: &str = "0.005,0.01,0.025,0.05,0.1,0.25,0.5,1,2.5,5,10";

type Labels = Vec<(String, Text)>;

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let mut shared = with_labels(Labels::new(), section);
    if context.workers > 1 {
        put(&mut shared, "worker_id", section.span.text("0"));
    }
    let metrics = section.children("metric").into_iter();
    metrics.map(|child| metric(child.section, shared.clone()).under("log_to_metrics")).collect()
}

pub fn lower_output(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let mut steps = lower(section, context);
    steps.push(section.map().with("drop", true));
    steps
}

fn put(labels: &mut Labels, name: &str, value: Text) {
    labels.retain(|(known, _)| known != name);
    labels.push((name.to_owned(), value));
}

fn with_labels(mut labels: Labels, section: &mut Section<'_>) -> Labels {
    if let Some(Child { mut section, .. }) = section.child("labels") {
        section.pairs().into_iter().for_each(|(name, value)| put(&mut labels, &name.value, value));
        section.finish_with_warnings();
    }
    labels
}

fn metric(mut section: Section<'_>, shared: Labels) -> Map {
    if section.peek("type").is_none() {
        section.required("type");
    }
    let kind = section.choice("type", &["counter", "gauge", "summary", "histogram"]);
    if kind.is_some_and(|kind| kind != "counter") && section.peek("key").is_none() {
        section.required("key");
    }
    let (labels, value) = (with_labels(shared, &mut section), section.field("key"));
    let written =
        labels.iter().fold(section.map(), |map, (name, text)| map.with(name, label(text)));
    let buckets =
        (kind == Some("histogram")).then(|| buckets(&section.text_or("buckets", USUAL_BUCKETS)));
    let first_series = first_series(&mut section, &labels);
    let settings = section
        .map()
        .maybe("name", section.required("name"))
        .maybe("type", kind)
        .maybe("help", section.required("desc"))
        .maybe("value", value.clone())
        .maybe("only_numbers", value.map(|_| true))
        .maybe("bounds_as_written", buckets.as_ref().map(|_| true))
        .maybe("buckets", buckets)
        .unless_empty("labels", written)
        .unless_empty("start_with", first_series)
        .maybe("max_series", section.text("max_series"))
        // Fluentd never forgets a series.
        .with("keep_idle", true);
    section.finish_with_warnings();
    settings
}

/// What is not digits, a point and digits counts as the whole number that it starts with.
fn buckets(list: &Text) -> Vec<Text> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?:([0-9]+\.[0-9]+)$|[-+]?[0-9]+)").expect("a regex"));
    let bound = |text: &str| match NUMBER.captures(text.trim()) {
        Some(found) if found.get(1).is_some() => format!("{:?}", found[0].parse().unwrap_or(0.0)),
        found => found.and_then(|found| found[0].parse().ok()).unwrap_or(0_i64).to_string(),
    };
    list.value.split_terminator(',').map(|text| list.span.text(bound(text))).collect()
}

fn first_series(section: &mut Section<'_>, labels: &Labels) -> Vec<Map> {
    let is_asked = section.text("initialized").is_some_and(|text| text.value == "true");
    if !is_asked {
        // The client shows a metric without labels from the start.
        return labels.is_empty().then(|| section.map()).into_iter().collect();
    }
    let blocks = section.children("initlabels").into_iter().map(|mut child| child.section.pairs());
    let mut blocks: Vec<_> = blocks.collect();
    if blocks.is_empty() {
        blocks.push(Vec::new());
    }
    let series = |given: Vec<(Text, Text)>| {
        let mut values = section.map();
        for (name, text) in
            labels.iter().filter(|(name, _)| given.iter().all(|it| it.0.value != *name))
        {
            match text.value.as_str() {
                "${hostname}" => values.add(name, crate::net::host_name()),
                "${worker_id}" => values.add(name, "0"),
                value if is_accessor(value) || value.starts_with("${") => {
                    let fault = format!("with `initialized`, each <initlabels> needs {name:?}");
                    section.report.error(&text.span, fault);
                }
                _ => values.add(name, text.clone()),
            }
        }
        given.into_iter().fold(values, |values, (name, value)| values.with(&name.value, value))
    };
    blocks.into_iter().map(series).collect()
}

fn label(text: &Text) -> Node {
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([^\[}]+)(?:\[([^\]]+)\])?\}").expect("a regex"));
    if is_accessor(&text.value) || text.value == "${tag}" {
        return text.clone().into_node(&text.span);
    }
    let (mut template, mut end) = (String::new(), 0);
    for found in PLACEHOLDER.captures_iter(&text.value) {
        let whole = found.get_match();
        template += &literal_template(&text.value[end..whole.start()]);
        template += &placeholder(whole.as_str(), &found[1], found.get(2).map(|it| it.as_str()));
        end = whole.end();
    }
    template += &literal_template(&text.value[end..]);
    Map::at(&text.span).with("text", template).into_node(&text.span)
}

/// One that has no value stays as it is written.
fn placeholder(written: &str, name: &str, index: Option<&str>) -> String {
    let position =
        index.and_then(|index| index.parse::<i32>().ok().filter(|it| it.to_string() == index));
    let member = index.and_then(|index| index.strip_prefix('"')?.strip_suffix('"'));
    let (key, unknown) = (quote(name), quote(written));
    let within = |class, index| {
        format!("v = record[{key}]; v.is_a?({class}) ? v.fetch({index}, {unknown}) : {unknown}")
    };
    let code = match (name, index, position) {
        ("tag" | "hostname", None, _) => name.to_owned(),
        ("worker_id", None, _) => return "0".to_owned(),
        ("tag_parts", _, Some(at)) | ("tag_prefix", _, Some(at @ 0..)) => {
            format!("{name}[{at}] || {unknown}")
        }
        // This plugin counts suffixes from the shortest.
        ("tag_suffix", _, Some(at @ 0..)) => format!("tag_suffix[{}] || {unknown}", -1 - at),
        (_, None, _) => {
            format!("v = record.fetch({key}, []); v.is_a?(Array) || v.is_a?(Hash) ? {unknown} : v")
        }
        (_, _, Some(at)) => within("Array", at.to_string()),
        _ if let Some(member) = member => within("Hash", quote(member)),
        _ => return literal_template(written),
    };
    format!("${{{code}}}")
}
