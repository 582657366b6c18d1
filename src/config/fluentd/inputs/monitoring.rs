//! The sources that bring no records from outside: `monitor_agent` and the `prometheus` family.

use std::collections::HashSet;
use std::ops::Range;

use super::{Lowered, transport};
use crate::config::MAIN_ROUTE;
use crate::config::addresses::address;
use crate::config::build::Map;
use crate::config::fluentd::context::{Context, Plugin};
use crate::config::fluentd::section::{Child, Section, Text, is_accessor};
use crate::settings::Span;

/// Of a source's further workers, this many get a port.
const MOST_SPARE_PORTS: usize = 255;

/// What goes under the model's `fluentd`.
#[derive(Default)]
pub struct Monitoring {
    pub rpc: Option<Map>,
    /// Those that run the source in hand.
    pub workers: Range<u64>,
    agents: Ports,
    prometheus: Ports,
    status_metrics: Option<Map>,
    output_metrics: Option<Map>,
}

/// Those of one type of source.
#[derive(Default)]
struct Ports {
    settings: Vec<Map>,
    /// The worker whose ports report on everything.
    reporter: Option<u64>,
}

impl Ports {
    /// Each worker adds its number to the port. `once` has the settings that only the first gets.
    fn add(&mut self, settings: &Map, once: Map, workers: Range<u64>) {
        let listen = settings.get("listen").and_then(|node| node.parse::<Text>().ok());
        let Some(listen) = listen else { return };
        let (host, port) = listen.value.rsplit_once(':').unwrap_or_default();
        let base = port.parse::<u16>().map_or(0, u64::from);
        let reporter = *self.reporter.get_or_insert(workers.start);
        let first = if workers.contains(&reporter) { workers.start } else { reporter };
        let mut once = Some(once);
        for worker in workers.take(if base == 0 { 1 } else { 1 + MOST_SPARE_PORTS }) {
            let port = if base == 0 { 0 } else { base + worker };
            let mut own = settings.clone();
            own.set("listen", listen.span.text(format!("{host}:{port}")));
            let own = own.maybe("spare", (worker != first).then_some(true));
            self.settings.push(once.take().into_iter().fold(own, Map::and));
        }
    }
}

pub fn agent(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    let every = section.period("emit_interval");
    let emit = section.text("tag").map(|tag| {
        let route = Some(context.route.clone()).filter(|route| route != MAIN_ROUTE);
        section.map().with("tag", tag).maybe("every", every).maybe("route", route)
    });
    // Later versions have this, for Ruby's instance variables.
    section.ignore(&["include_debug_info"]);
    if let Some(Child { argument, section, .. }) = section.child("transport")
        && argument.value == "tls"
    {
        section.report.error(&section.span, "monitor_agent has no TLS here; bind it to 127.0.0.1");
    }
    let agent = section
        .map()
        .with("listen", address(section, ["bind", "port"], "0.0.0.0", "24220"))
        .maybe("include_config", section.flag("include_config"))
        .maybe("include_retry", section.flag("include_retry"));
    let Monitoring { agents, workers, .. } = &mut context.monitoring;
    agents.add(&agent, section.map().maybe("emit", emit), workers.clone());
    None
}

pub fn prometheus(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    let mut settings = transport::lower(section, "24231", &["tcp", "tls"], context).settings;
    let old_tls = section.child("ssl").and_then(|ssl| old_tls(ssl.section, context));
    if let Some(tls) = old_tls.filter(|_| !settings.has("tls")) {
        settings.add("tls", tls);
    }
    let paths = [("metrics_path", "/metrics"), ("aggregated_metrics_path", "/aggregated_metrics")];
    let paths = paths.map(|(key, usual)| {
        section.text_or(key, usual).map(|path| format!("/{}", path.trim_start_matches('/')))
    });
    let gzip = section.choice("content_encoding", &["identity", "gzip"]) == Some("gzip");
    let settings = settings.with("paths", paths.to_vec()).maybe("gzip", gzip.then_some(true));
    let Monitoring { prometheus, workers, .. } = &mut context.monitoring;
    prometheus.add(&settings, section.map(), workers.clone());
    None
}

fn old_tls(mut ssl: Section<'_>, context: &Context) -> Option<Map> {
    let tls = ssl.is_on("enable").then(|| {
        ssl.refuse(&["extra_conf"], "it is for Ruby's server; use <transport tls>");
        match ssl.text("certificate_path") {
            Some(cert) => {
                let key = ssl.required("private_key_path").map(|key| context.file(key));
                ssl.map().with("cert", context.file(cert)).maybe("key", key)
            }
            None => ssl.map().with("generate_for", crate::net::host_name()),
        }
    });
    ssl.ignore(&["certificate_path", "private_key_path", "ca_path", "extra_conf"]);
    ssl.finish_with_warnings();
    tls
}

pub fn status_metrics(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    context.monitoring.status_metrics.get_or_insert(labelled(section));
    None
}

pub fn output_metrics(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    let counters = section.flag("gauge_all") == Some(false);
    let settings = labelled(section).maybe("counters", counters.then_some(true));
    context.monitoring.output_metrics.get_or_insert(settings);
    None
}

/// Its series for each file are left out, since their number has no bound.
pub fn tail_metrics(section: &mut Section<'_>, _: &mut Context) -> Option<Lowered> {
    labelled(section);
    None
}

fn labelled(section: &mut Section<'_>) -> Map {
    // Values are read at each scrape.
    section.ignore(&["interval"]);
    let mut labels = section.map();
    if let Some(Child { mut section, .. }) = section.child("labels") {
        for (name, value) in section.pairs() {
            if is_accessor(&value.value) {
                section
                    .report
                    .error(&value.span, "this source has no records to take a label from");
            }
            labels.add(&name.value, value);
        }
        section.finish_with_warnings();
    }
    section.map().unless_empty("labels", labels)
}

impl Monitoring {
    pub fn finish(self, mut plugins: Vec<Plugin>, span: &Span) -> Option<Map> {
        let has_agent = !self.agents.settings.is_empty();
        if !has_agent {
            let has_metrics = self.status_metrics.is_some() || self.output_metrics.is_some();
            plugins.retain(|plugin| has_metrics && plugin.category == "output");
        }
        let mut ids = HashSet::new();
        let plugins = plugins.into_iter().map(|plugin| listed(plugin, has_agent, &mut ids, span));

        let settings = Map::at(span)
            .maybe("rpc", self.rpc)
            .unless_empty("monitor_agent", self.agents.settings)
            .unless_empty("prometheus", self.prometheus.settings)
            .maybe("status_metrics", self.status_metrics)
            .maybe("output_metrics", self.output_metrics)
            .unless_empty("plugins", plugins.collect::<Vec<_>>());
        settings.filled()
    }
}

/// Fluentd makes an id of an object's address. These look the same, and outlast a restart.
fn listed(plugin: Plugin, with_config: bool, ids: &mut HashSet<String>, span: &Span) -> Map {
    let made_up = (0..).map(|attempt| {
        let identity = format!("{} {} {:?}", plugin.category, plugin.kind, plugin.name);
        format!(
            "object:{:x}",
            twox_hash::XxHash3_64::oneshot_with_seed(attempt, identity.as_bytes()) as u32
        )
    });
    let mut candidates = plugin.id.iter().map(|id| id.value.clone()).chain(made_up);
    let id = candidates.find(|id| ids.insert(id.clone())).expect("endless candidates");
    let part = match plugin.category {
        "input" => "input",
        _ if plugin.is_steps => "step",
        _ => "output",
    };
    Map::at(span)
        .with("id", id)
        .with("category", plugin.category)
        .with("type", plugin.kind)
        .maybe(part, plugin.name)
        .maybe("config", with_config.then_some(plugin.config))
}
