//! A configuration, compiled. Compiling reads scripts, secrets and certificates, and opens no
//! socket and no data directory.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use super::Registry;
use super::endpoints::Site;
use super::fluentd::{self, Compiled, Monitor};
use super::routes::{self, Names};
use super::stages::Lineage;
use crate::buffer::HELD_PREFIX;
use crate::config::{Config, DeadLetterSettings, Http};
use crate::input::Input;
use crate::logging;
use crate::metrics::Metrics;
use crate::net::Address;
use crate::output::{Fallbacks, FluentdBuffer, Output, OutputContext, Pacing, WhenFull};
use crate::resources::Resources;
use crate::route::{RouteTable, Start};
use crate::settings::{Content, Error, Node, Origin, Result, Size};

const HTTP_PORT: u16 = 24231;
/// Within the 30 s that Kubernetes gives a pod by default.
const DEFAULT_GRACE: Duration = Duration::from_secs(20);

pub struct Pipeline {
    pub(super) inputs: Vec<NamedInput>,
    pub(super) table: Arc<RouteTable>,
    lineage: Lineage,
    pub(super) outputs: Vec<NamedOutput>,
    pub(super) metrics: Metrics,
    pub(super) sites: Vec<Arc<Site>>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) workers: usize,
    /// Whether a changed configuration or script is loaded unasked.
    pub(super) watches: bool,
    pub(super) log: logging::Settings,
    pub(super) max_buffer: Option<u64>,
    pub(super) dead_letters: DeadLetterSettings,
    pub(super) max_memory: usize,
    pub(super) shutdown_grace: Duration,
}

pub(super) struct NamedInput {
    pub name: String,
    pub route: usize,
    pub input: Box<dyn Input>,
    pub origin: Origin,
    /// The digest of the settings that its open connections depend on, if any can outlast a change.
    pub terms: Option<u64>,
}

pub(super) struct NamedOutput {
    pub name: String,
    pub pacing: Pacing,
    pub when_full: WhenFull,
    pub fallbacks: Fallbacks,
    pub fluentd_buffer: FluentdBuffer,
    pub output: Arc<dyn Output>,
    pub origin: Origin,
}

impl Pipeline {
    pub fn compile(config: &Config, registry: &Registry, metrics: &Metrics) -> Result<Self> {
        Self::compile_for(config.workers, config, registry, metrics, &Lineage::default())
    }

    /// Compiles what is to take this one's place. They share the stages that are unchanged.
    pub fn successor(&self, config: &Config, registry: &Registry) -> Result<Self> {
        Self::compile_for(config.workers, config, registry, &self.metrics.draft(), &self.lineage)
    }

    pub(super) fn compile_for(
        workers: Option<NonZero<u8>>,
        config: &Config,
        registry: &Registry,
        metrics: &Metrics,
        earlier: &Lineage,
    ) -> Result<Self> {
        if config.inputs.is_empty() {
            return Err(config.span.error("`inputs` needs at least one input"));
        }
        config.buffer.max_size.map(|limit| config.dead_letters.quota(limit.0)).transpose()?;
        let names = Names::new(config)?;
        let resources = Resources::of_this_process();
        let workers =
            workers.map_or(resources.workers(config.outputs.len()), |workers| workers.get().into());

        let inputs = compile_inputs(config, &names, registry);
        let table = routes::compile(config, &names, registry, workers, metrics, earlier);
        let outputs = compile_outputs(config, &names, registry, metrics);
        let errors = [inputs.as_ref().err(), table.as_ref().err(), outputs.as_ref().err()];
        Error::all(errors.into_iter().flatten().cloned().collect())?;
        let (mut inputs, (mut table, lineage)) = (inputs?, table?);
        let Compiled { monitor, sites, inputs: reporters } =
            fluentd::compile(config, &names, &mut table, metrics)?;
        inputs.extend(reporters);
        metrics
            .gauge("logweir_build_info", "Always 1.", &[("version", env!("CARGO_PKG_VERSION"))])
            .set(1);
        Ok(Self {
            sites: all_sites(config, &inputs, sites)?,
            monitor: Arc::new(monitor),
            inputs,
            table: Arc::new(table),
            lineage,
            outputs: outputs?,
            metrics: metrics.clone(),
            workers,
            watches: config.watch,
            log: config.log,
            max_buffer: config.buffer.max_size.map(|size| size.0),
            dead_letters: config.dead_letters.clone(),
            max_memory: config.buffer.max_memory.map_or(resources.read_buffers(), Size::bytes),
            shutdown_grace: config.shutdown_grace.map_or(DEFAULT_GRACE, |grace| grace.0),
        })
    }

    /// For work on a data directory that needs neither routes nor outputs.
    pub fn empty() -> Self {
        Self {
            inputs: Vec::new(),
            table: Arc::default(),
            lineage: Lineage::default(),
            outputs: Vec::new(),
            metrics: Metrics::default(),
            sites: Vec::new(),
            monitor: Arc::new(Monitor::empty()),
            workers: 1,
            watches: false,
            log: logging::Settings::default(),
            max_buffer: None,
            dead_letters: DeadLetterSettings::default(),
            max_memory: 0,
            shutdown_grace: DEFAULT_GRACE,
        }
    }

    #[must_use]
    pub fn without_listeners(self) -> Self {
        Self { inputs: Vec::new(), sites: Vec::new(), ..self }
    }

    /// The steps that hold records, each with the name of its queue.
    pub(super) fn holders(&self) -> impl Iterator<Item = (Start, String)> {
        let holders = self.table.stages().filter(|(.., stage)| stage.factory.holds());
        holders.map(|(route, step, _)| {
            let at = Start { route, step };
            (at, format!("{HELD_PREFIX}{}", self.table.step(at).name))
        })
    }

    /// How many share the buffer.
    pub(super) fn accounts(&self) -> usize {
        self.outputs.len() + self.holders().count()
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    /// What the stages have to say, each line after the name of its step.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.table.stages().flat_map(|(route, step, stage)| {
            let name = &self.table.routes[route].steps[step].name;
            stage.factory.remarks().into_iter().map(move |remark| format!("{name}: {remark}"))
        })
    }
}

/// Fluentd's port for Prometheus has all that `http` has, and takes its place.
fn all_sites(
    config: &Config,
    inputs: &[NamedInput],
    fluentds: Vec<Site>,
) -> Result<Vec<Arc<Site>>> {
    let addresses = || inputs.iter().filter_map(|input| input.input.address());
    let mut plain = match &config.http {
        Http::At(addresses) => addresses.clone(),
        Http::Off => Vec::new(),
        Http::Usual if fluentds.iter().any(Site::has_metrics) => Vec::new(),
        Http::Usual if addresses().all(Address::is_local) => vec![Address::loopback(HTTP_PORT)],
        Http::Usual => vec![Address::Tcp(format!("0.0.0.0:{HTTP_PORT}"))],
    };
    let is_served = |address: &Address| {
        fluentds.iter().any(|site| site.has_metrics() && site.listen == *address)
    };
    plain.retain(|address| !is_served(address));
    let sites: Vec<_> = plain.into_iter().map(Site::plain).chain(fluentds).map(Arc::new).collect();
    let needed: Vec<_> =
        sites.iter().filter(|site| !site.is_spare).map(|site| &site.listen).collect();
    for (position, listen) in needed.iter().enumerate() {
        if !listen.is_any_port() && needed[..position].contains(listen) {
            return Err(config.span.error(format!("two HTTP ports have the address {listen}")));
        }
    }
    Ok(sites)
}

fn compile_inputs(
    config: &Config,
    names: &Names<'_>,
    registry: &Registry,
) -> Result<Vec<NamedInput>> {
    let kinds: Vec<_> = registry.inputs.keys().copied().collect();
    let mut inputs: Vec<NamedInput> = Vec::new();
    for named in &config.inputs {
        let (kind, settings) = named.value.kind(&kinds)?;
        let build = || (registry.inputs[kind.value.as_str()].build)(settings);
        let (input, origin) =
            Origin::trace(&kind.value, settings, build).map_err(|error| error.at(&kind.span))?;
        let terms =
            input.handover().and_then(|handover| terms(&kind.value, settings, handover.keys));
        let terms =
            terms.or_else(|| input.outlasts_certificates().then(|| origin.apart_from_tls()));
        let address = input.address().filter(|address| !address.is_any_port());
        if let Some(other) = inputs.iter().find(|other| {
            address.is_some()
                && other.input.address() == address
                && other.input.takes_datagrams() == input.takes_datagrams()
        }) {
            return Err(kind
                .span
                .error(format!("the input {:?} listens on the same address", other.name)));
        }
        let claim = input.exclusive_claim(&named.name.value);
        let rival = inputs.iter().find(|other| other.input.exclusive_claim(&other.name) == claim);
        if let (Some(claim), Some(other)) = (&claim, rival) {
            let cause = format!("the input {:?} has {claim} too; give each its own", other.name);
            return Err(kind.span.error(cause));
        }
        let route = names.entrance(named.value.options.route.as_ref(), &named.name.span)?;
        inputs.push(NamedInput { name: named.name.value.clone(), route, input, origin, terms });
    }
    Ok(inputs)
}

fn compile_outputs(
    config: &Config,
    names: &Names<'_>,
    registry: &Registry,
    metrics: &Metrics,
) -> Result<Vec<NamedOutput>> {
    let kinds: Vec<_> = registry.outputs.keys().copied().collect();
    let outputs = config.outputs.iter().map(|named| {
        let (kind, settings) = named.value.kind(&kinds)?;
        let context = OutputContext { name: &named.name.value, metrics };
        let build = || (registry.outputs[kind.value.as_str()].build)(settings, &context);
        let (output, origin) = Origin::trace(&kind.value, &named.value.source, build)
            .map_err(|error| error.at(&kind.span))?;
        named.value.options.routes().try_for_each(|route| names.route(route).map(drop))?;
        let fluentd_buffer = named.value.options.fluentd_buffer();
        fluentd_buffer.route.as_ref().map(|route| names.route(route)).transpose()?;
        let mut usual = output.pacing();
        let in_flight = named.value.options.over(usual).workers;
        usual.max_bytes = Resources::of_this_process().request_size(
            usual.max_bytes,
            in_flight,
            config.outputs.len(),
        );
        Ok(NamedOutput {
            fluentd_buffer,
            fallbacks: named.value.options.fallbacks()?,
            name: named.name.value.clone(),
            pacing: named.value.options.over(usual),
            when_full: named.value.options.when_full,
            output: output.into(),
            origin,
        })
    });
    Error::gather(outputs)
}

fn terms(kind: &str, settings: &Node, left_out: &[&str]) -> Option<u64> {
    let (_, others) = settings.partition(left_out).ok()?;
    let others = Node { content: Content::Map(others.into()), span: settings.span.clone() };
    Some(Origin::digest(kind, &others))
}
