//! The inputs.

mod dummy;
mod forward;
mod http;
mod kubernetes_events;
mod lines;
mod opentelemetry;
mod tail;

use super::document::Kind;
use super::section::{Section, Text};
use super::{Context, filters, tls};
use crate::config::MAIN_ROUTE;
use crate::config::addresses::{address, balancer_keys};
use crate::config::build::Map;
use crate::config::names::free_name;
use crate::settings::Span;

/// Gives the component, and the steps that its records meet first. The number is its place among all
/// inputs, which ends its usual tag.
type Lower = fn(&mut Section<'_>, &Context<'_>, usize) -> (Map, Vec<Map>);

const PLUGINS: &[(&str, Lower)] = &[
    ("dummy", dummy::lower),
    ("forward", forward::lower),
    ("http", http::lower),
    ("kubernetes_events", kubernetes_events::lower),
    ("opentelemetry", opentelemetry::lower),
    ("syslog", lines::lower_syslog),
    ("tail", tail::lower),
    ("tcp", lines::lower_tcp),
];

const TUNING: &[&str] = &[
    "log_level",
    "log_suppress_interval",
    "mem_buf_limit",
    "storage.*",
    "threaded",
    "thread.*",
    "rate_*",
    "net.*",
    "ipv6",
    "buffer_chunk_size",
    "buffer_max_size",
    "workers",
    "http_server.*",
    "http2",
    "max_connections",
    "tls.debug",
    "tls.vhost",
    "tls.verify",
    "tls.verify_hostname",
];

pub fn lower(span: &Span, context: &mut Context<'_>) -> Map {
    let (mut inputs, mut kinds) = (Map::at(span), Vec::new());
    for mut section in context.sections(Kind::Input) {
        let Some((kind, lower)) = section.plugin("input", PLUGINS) else { continue };
        let number = kinds.iter().filter(|earlier| **earlier == kind).count();
        kinds.push(kind);
        let name = section.text_or("alias", &format!("{kind}.{number}")).value;
        let name = free_name(&name, |name| inputs.has(name));
        let (mut input, mut steps) = lower(&mut section, context, kinds.len() - 1);
        steps.extend(filters::lower_processors(&mut section, context));
        let routable = section.flag("routable") != Some(false);
        if !steps.is_empty() || !routable {
            steps.push(if routable {
                section.map().with("to", MAIN_ROUTE)
            } else {
                section.map().with("drop", true)
            });
            let route = context.free_name(&format!("from.{name}"));
            context.routes.add(&route, steps);
            input.add("route", route);
        }
        inputs.add(&name, input);
        section.ignore(TUNING);
        section.finish();
    }
    inputs
}

fn listen(section: &mut Section<'_>, port: &str) -> Text {
    let host = section.text_or("host", "0.0.0.0").value;
    address(section, ["listen", "port"], &host, port)
}

fn transport(section: &mut Section<'_>, context: &Context<'_>) -> Map {
    section.map().maybe("tls", tls::server(section, context)).and(balancer_keys(section))
}
