//! The outputs. Every one that matches a record gets a copy of it.

mod file;
mod forward;
mod http;
mod loki;
mod opensearch;

use super::document::Kind;
use super::section::{Section, with_unit};

use super::{Context, filters, matching};
use crate::config::added_outputs::{self, Form};
use crate::config::addresses::address;
use crate::config::build::{IntoNode, Map};

/// What an output's section comes to.
pub struct Lowered {
    /// Without a component, the records are discarded.
    pub component: Option<Map>,
    /// Tells it from other outputs of its kind, and so keeps its queue when sections are moved.
    pub destination: String,
    /// What its copies meet last.
    pub steps: Vec<Map>,
}

/// `None` takes no logs.
type Lower = fn(&mut Section<'_>, &mut Context<'_>) -> Option<Lowered>;

const PLUGINS: &[(&str, Lower)] = &[
    ("opensearch", |section, context| opensearch::lower(section, context, true)),
    ("es", |section, context| opensearch::lower(section, context, false)),
    ("file", file::lower),
    ("forward", forward::lower),
    ("http", http::lower),
    ("loki", loki::lower),
    ("stdout", stdout),
    ("null", null),
    ("prometheus_exporter", prometheus_exporter),
];

const TUNING: &[&str] = &[
    "log_level",
    "log_suppress_interval",
    "retry_limit",
    "storage.total_limit_size",
    "workers",
    "net.*",
    "ipv6",
];

pub fn output_plugins() -> impl Iterator<Item = &'static str> {
    PLUGINS.iter().map(|(name, _)| *name)
}

/// Gives the steps that lead to them.
pub fn lower_all(context: &mut Context<'_>) -> Vec<Map> {
    let sections = context.sections(Kind::Output);
    let is_only_pair = sections.len() == 1 && context.document.blocks(Kind::Input).count() == 1;
    let mut steps = Vec::new();
    let plugins = added_outputs::beside(PLUGINS, added);
    for mut section in sections {
        let Some((kind, lower)) = section.plugin("output", &plugins) else { continue };
        context.output_kind = kind;
        let everything = is_only_pair.then(|| section.span.text("**"));
        let (pattern, alias) =
            (matching::pattern(&mut section).or(everything), section.text("alias"));
        let processors = filters::lower_processors(&mut section, context);
        match (lower(&mut section, context), pattern) {
            (Some(mut lowered), Some(pattern)) => {
                let digest = twox_hash::XxHash3_64::oneshot(
                    format!("{} {}", lowered.destination, pattern.value).as_bytes(),
                );
                let name = alias
                    .map_or_else(|| format!("{kind}.{:08x}", digest as u32), |alias| alias.value);
                lowered.steps.splice(..0, processors);
                let target = add(&name, lowered, &section, context);
                steps.push(section.map().with("match", pattern).with("copy_to", target));
            }
            (Some(_), None) => section
                .report
                .notice(&section.span, "this output has no `match`, and so gets no records"),
            (None, _) => {}
        }
        section.ignore(TUNING);
        section.finish();
    }
    steps
}

/// Gives the name of the output, or of the route before it.
fn add(name: &str, lowered: Lowered, section: &Section<'_>, context: &mut Context<'_>) -> String {
    let (name, mut steps) = (context.free_name(name), lowered.steps);
    let Some(component) = lowered.component else {
        steps.push(section.map().with("drop", true));
        context.routes.add(&name, steps);
        return name;
    };
    context.outputs.add(&name, component);
    if steps.is_empty() {
        return name;
    }
    let route = context.free_name(&format!("to.{name}"));
    steps.push(section.map().with("to", name));
    context.routes.add(&route, steps);
    route
}

/// The settings for `json_date_key` and `json_date_format`.
fn json_date(section: &mut Section<'_>) -> Map {
    const DATES: [(&str, &str); 7] = [
        ("double", "unix_float"),
        ("epoch", "unix"),
        ("epoch_ms", "unix_millis"),
        ("epoch_millis", "unix_millis"),
        ("epoch_milliseconds", "unix_millis"),
        ("iso8601", "%Y-%m-%dT%H:%M:%S.%6NZ"),
        ("java_sql_timestamp", "%Y-%m-%d %H:%M:%S.%6N"),
    ];
    let date = section.choice("json_date_format", &DATES.map(|(name, _)| name));
    let date = DATES.iter().find(|(name, _)| Some(*name) == date).unwrap_or(&DATES[0]).1;
    let key = section.text_or("json_date_key", "date");
    match key.value.to_lowercase().as_str() {
        "false" | "off" | "no" => section.map().with("time_format", "none"),
        _ => section.map().with("time_key", key).with("time_format", date),
    }
}

fn stdout(section: &mut Section<'_>, _: &mut Context<'_>) -> Option<Lowered> {
    let format = section
        .choice("format", &["msgpack", "json", "json_stream", "json_lines"])
        .unwrap_or("msgpack");
    let date = json_date(section);
    if format != "json_lines" {
        section.report.notice(&section.span, "records are printed as JSON lines");
    }
    let settings = if format == "msgpack" { section.map() } else { date.with("bare", true) };
    Some(Lowered {
        component: Some(settings.under("stdout")),
        destination: String::new(),
        steps: Vec::new(),
    })
}

/// One that another binary has added.
fn added(section: &mut Section<'_>, context: &mut Context<'_>) -> Option<Lowered> {
    let (component, destination) =
        added_outputs::lower(context.output_kind, section, |section, key, form| {
            let text = (form == Form::Duration).then(|| section.text(key))??;
            Some(with_unit(text).into_node(&section.span))
        });
    let workers = section.text("workers").filter(|workers| workers.value != "0");
    let component = Some(component.maybe("workers", workers));
    Some(Lowered { component, destination, steps: Vec::new() })
}

fn null(section: &mut Section<'_>, _: &mut Context<'_>) -> Option<Lowered> {
    section.ignore(&["format", "json_date_format", "json_date_key"]);
    Some(Lowered { component: None, destination: String::new(), steps: Vec::new() })
}

fn prometheus_exporter(section: &mut Section<'_>, context: &mut Context<'_>) -> Option<Lowered> {
    section.refuse(&["add_label"], "add the label in Prometheus's scrape configuration");
    section.ignore(&["add_timestamp"]);
    let host = section.text_or("listen", "0.0.0.0").value;
    context.http.push(address(section, ["host", "port"], &host, "2021").into_node(&section.span));
    None
}
