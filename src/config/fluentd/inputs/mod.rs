//! The `<source>` sections.

mod forward;
mod http;
mod lines;
mod monitoring;
mod sample;
mod tail;
mod transport;

use std::ops::Range;

pub use self::monitoring::Monitoring;
use super::context::{Context, Plugin};
use super::parsers;
use super::section::Section;
use crate::config::MAIN_ROUTE;
use crate::config::build::Map;
use crate::config::names::free_name;

pub struct Source<'d> {
    pub section: Section<'d>,
    /// The numbers of those that run it.
    pub workers: Range<u64>,
}

/// What a source comes to.
pub struct Lowered {
    pub component: Map,
    /// What its records meet first. A new tag should go on in `Context::route`.
    pub steps: Vec<Map>,
}

/// `None` brings no records. `Context::route` is that of the source's label.
type Lower = fn(&mut Section<'_>, &mut Context) -> Option<Lowered>;

const PLUGINS: &[(&str, Lower)] = &[
    ("forward", forward::lower),
    ("http", http::lower),
    ("sample", sample::lower),
    ("dummy", sample::lower),
    ("syslog", lines::lower_syslog),
    ("tail", tail::lower),
    ("tcp", lines::lower_tcp),
    ("udp", lines::lower_udp),
    ("unix", forward::lower_unix),
    ("monitor_agent", monitoring::agent),
    ("prometheus", monitoring::prometheus),
    ("prometheus_monitor", monitoring::status_metrics),
    ("prometheus_output_monitor", monitoring::output_metrics),
    ("prometheus_tail_monitor", monitoring::tail_metrics),
];

pub fn lower_all(sources: Vec<Source<'_>>, context: &mut Context) {
    let advice =
        || "leave it to a Fluentd that sends its records here with `@type forward`".to_owned();
    let mut sockets = Vec::new();
    for Source { mut section, workers } in sources {
        context.monitoring.workers = workers;
        let Some((plugin, lower)) = Context::plugin(&mut section, "input", PLUGINS, advice) else {
            continue;
        };
        let socket = socket_of(&plugin, &section);
        if socket.is_some() && sockets.contains(&socket) {
            let warning = "an earlier source has this port; Fluentd lets either take a connection, and logweir the first";
            section.report.warning(&section.span, warning);
            continue;
        }
        sockets.push(socket);
        let route = context.emit_route(&mut section);
        let outer = std::mem::replace(&mut context.route, route);
        let name = lower(&mut section, context).map(|lowered| add(&plugin, lowered, context));
        context.route = outer;
        context.plugins.push(Plugin { name, ..plugin });
        section.finish_with_warnings();
    }
}

/// What two sources of one type must differ in. Port 0 is a new one each time.
fn socket_of(plugin: &Plugin, section: &Section<'_>) -> Option<[String; 3]> {
    let port = section.peek("port").filter(|port| port.value != "0")?.value;
    let host = section.peek("bind").map_or("0.0.0.0".to_owned(), |host| host.value);
    ["forward", "http"].contains(&plugin.kind).then(|| [plugin.kind.to_owned(), host, port])
}

fn add(
    plugin: &Plugin,
    Lowered { component, mut steps }: Lowered,
    context: &mut Context,
) -> String {
    let wanted = plugin.id.as_ref().map_or(plugin.kind, |id| &id.value);
    let name = free_name(wanted, |name| context.inputs.has(name));
    let mut route = context.route.clone();
    if !steps.is_empty() {
        steps.push(Map::at(&component.span).with("to", route));
        route = context.add_route(&format!("from.{name}"), steps);
    }
    context.inputs.add(&name, component.maybe("route", Some(route).filter(|it| it != MAIN_ROUTE)));
    name
}

/// A source's `<parse>` section, and its type.
fn parse_section<'d>(source: &mut Section<'d>, usual_type: &str) -> (Section<'d>, String) {
    let mut section = parsers::section_of(source);
    let kind = section.peek("@type").or(section.peek("type"));
    let kind = kind.map_or(usual_type.to_owned(), |kind| kind.value);
    if section.peek("type").is_none() {
        section.default_to("@type", &kind);
    }
    (section, kind)
}

fn parsers_of(parse: Section<'_>, context: &Context) -> Option<Vec<Map>> {
    parsers::lower(parse, context).map(|parsing| parsing.parsers)
}

/// Fluentd feeds its log to `<label @FLUENT_LOG>`.
pub fn add_own_log(context: &mut Context) {
    if let Some(route) = context.find_label("@FLUENT_LOG") {
        let input = Map::at(&context.top.span).with("tag_prefix", "fluent").under("own_log");
        let name = free_name("own_log", |name| context.inputs.has(name));
        context.inputs.add(&name, input.with("route", route));
    }
}
