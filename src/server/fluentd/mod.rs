//! Fluentd's monitoring and control, for the dashboards, probes and scripts that were made for it.
//!
//! `plugins` says of each plugin what Fluentd would. `agent` and `metrics` show that in two forms.

pub mod agent;
mod metrics;
mod plugins;
pub mod rpc;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::Deserialize;

use self::metrics::MetricSet;
use self::plugins::Plugin;
use super::endpoints::{Pages, Site};
use super::pipeline::NamedInput;
use super::routes::Names;
use super::{Desk, Upkeep};
use crate::config::Config;
use crate::metrics::LabelName;
use crate::net::{Address, ServerTls, ServerTlsSettings};
use crate::route::RouteTable;
use crate::settings::{Node, Origin, Result, Spanned};

/// [Fluentd's metrics, monitoring and RPC](fluentd-operations.md#monitoring-and-rpc).
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "FluentdSettings", title = "Fluentd's monitoring")]
pub(super) struct Settings {
    /// Fluentd's RPC calls. They have no authentication, so keep the port on loopback.
    #[schemars(with = "Option<rpc::Settings>")]
    rpc: Option<Node>,
    /// Ports for `/api/plugins` and `/api/config`.
    #[schemars(with = "Vec<agent::Settings>")]
    monitor_agent: Vec<Node>,
    /// Further ports like that of `http`.
    #[schemars(with = "Vec<PrometheusSettings>")]
    prometheus: Vec<Node>,
    /// Serves `fluentd_status_*`, wherever metrics are served.
    status_metrics: Option<MetricSettings>,
    /// Serves `fluentd_output_status_*`.
    output_metrics: Option<MetricSettings>,
    /// What the metrics and the agent report on.
    plugins: Vec<Plugin>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MetricSettings {
    /// Each may hold `${hostname}`, `${host}` or `${worker_id}`, which is 0.
    #[serde(default)]
    labels: BTreeMap<LabelName, Spanned<String>>,
    /// Types the totals as counters, and not as gauges.
    #[serde(default)]
    counters: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PrometheusSettings {
    /// Where it listens.
    listen: Address,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// Where metrics are served besides `/metrics`.
    #[serde(default)]
    paths: Vec<String>,
    /// Compresses the answers.
    #[serde(default)]
    gzip: bool,
    /// It answers with no series, and stays closed if its port is taken.
    #[serde(default)]
    spare: bool,
}

/// What the pages need of a pipeline.
pub struct Monitor {
    plugins: Vec<Plugin>,
    sets: Vec<MetricSet>,
    /// Without secrets.
    dump: String,
    config_path: String,
    /// For the inputs that report on the server.
    desk: Arc<OnceLock<Desk>>,
}

pub struct Compiled {
    pub monitor: Monitor,
    pub sites: Vec<Site>,
    pub inputs: Vec<NamedInput>,
}

/// It gives a counter to each step that stands for a plugin.
pub fn compile(
    config: &Config,
    names: &Names<'_>,
    table: &mut RouteTable,
    metrics: &crate::metrics::Metrics,
) -> Result<Compiled> {
    let mut settings: Settings =
        config.fluentd.as_ref().map(Node::parse).transpose()?.unwrap_or_default();
    plugins::connect(&mut settings.plugins, config, table, metrics)?;
    let sets = [
        settings.status_metrics.map(|settings| MetricSet::new(&metrics::STATUS, settings)),
        settings.output_metrics.map(|settings| MetricSet::new(&metrics::OUTPUT, settings)),
    ];
    let monitor = Monitor {
        plugins: settings.plugins,
        sets: sets.into_iter().flatten().collect::<Result<_>>()?,
        dump: config.fluentd.as_ref().map(|_| config.dump()).unwrap_or_default(),
        config_path: config.span.file.display().to_string(),
        ..Monitor::empty()
    };
    let (mut sites, mut inputs) = (Vec::new(), Vec::new());
    for node in &settings.prometheus {
        let PrometheusSettings { listen, tls, paths, gzip, spare } = node.parse()?;
        sites.push(Site::of("prometheus", node, spare, || {
            let tls = tls.map(|tls| ServerTls::new(&tls, true)).transpose()?;
            Ok((listen, tls, Pages::Metrics { paths, gzip }))
        })?);
    }
    for node in &settings.monitor_agent {
        let agent::Settings { listen, emit, config, retry, spare } = node.parse()?;
        let shown = agent::Shown { config: config.unwrap_or(true), retry: retry.unwrap_or(true) };
        sites.push(Site::of("monitor_agent", node, spare, || {
            Ok((listen, None, Pages::Agent(shown)))
        })?);
        if let Some(emit) = emit {
            let (reporter, origin) =
                Origin::trace("monitor_agent", node, || Ok(emit.reporter(&monitor)))?;
            inputs.push(NamedInput {
                name: format!("monitor_agent:{}", inputs.len() + 1),
                route: names.entrance(emit.route.as_ref(), &node.span)?,
                input: Box::new(reporter),
                origin,
                terms: None,
            });
        }
    }
    if let Some(node) = &settings.rpc {
        let rpc::Settings { listen, get_dump } = node.parse()?;
        sites.push(Site::of("rpc", node, false, || Ok((listen, None, Pages::Rpc { get_dump })))?);
    }
    Ok(Compiled { monitor, sites, inputs })
}

impl Monitor {
    pub fn empty() -> Self {
        let (dump, config_path, desk) = Default::default();
        Self { plugins: Vec::new(), sets: Vec::new(), dump, config_path, desk }
    }

    pub fn report_to(&self, desk: &Desk) {
        self.desk.get_or_init(|| desk.clone());
    }

    /// Appends the `fluentd_*` metrics that were asked for. This reads the disk.
    pub fn render(&self, upkeep: &Upkeep, text: &mut String) {
        if !self.sets.is_empty() {
            let reports: Vec<_> = self.plugins.iter().map(|plugin| plugin.report(upkeep)).collect();
            self.sets.iter().for_each(|set| set.render(&reports, text));
        }
    }
}
