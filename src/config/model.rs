use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::build::IntoNode;
use super::checked_name;
use crate::logging;
use crate::net::Address;
use crate::output::PacingSettings;
use crate::route::TagPattern;
use crate::settings::{Content, Node, Period, Result, Size, Span, Spanned};

pub struct Config {
    pub data_dir: Option<PathBuf>,
    pub http: Http,
    pub log: logging::Settings,
    /// Fluentd's monitoring and control.
    pub fluentd: Option<Node>,
    /// An imported file in its own syntax, without secrets.
    pub(super) masked_original: Option<String>,
    pub(super) root: Node,
    pub watch: bool,
    pub workers: Option<NonZeroU8>,
    pub buffer: BufferSettings,
    pub dead_letters: DeadLetterSettings,
    pub shutdown_grace: Option<Period>,
    pub inputs: Vec<Named<Component<InputOptions>>>,
    pub routes: Vec<Named<Vec<StepConfig>>>,
    pub outputs: Vec<Named<Component<PacingSettings>>>,
    pub span: Span,
}

/// Where `/metrics` and the probes are served.
pub enum Http {
    /// On the usual port, and as widely as the inputs listen.
    Usual,
    At(Vec<Address>),
    Off,
}

/// A configuration of logweir.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// Where the buffer is kept, relative to the working directory. `--data-dir` and
    /// `LOGWEIR_DATA_DIR` come first. Default: `./data`.
    data_dir: Option<PathBuf>,
    /// Where [metrics and probes](operations.md#http) are served. `--http` comes first.
    /// Default: port 24231, on loopback if all inputs are, else on all interfaces.
    #[schemars(default, schema_with = "http_forms")]
    http: Option<Node>,
    /// [logweir's own log](own-log.md). Flags come first.
    #[serde(default)]
    log: logging::Settings,
    /// [Fluentd's metrics, monitoring and RPC](fluentd-operations.md#monitoring-and-rpc).
    fluentd: Option<Node>,
    /// With `false`, a changed configuration, script or template waits for a reload by hand.
    /// Certificates and secret files are [watched](reloading.md#changed-files) in any case.
    /// `--no-watch` comes first. Default: `true`.
    watch: Option<bool>,
    /// Threads that run stages. Default: the cores, at most 8, or as
    /// [the container](operations.md#in-a-container) allows.
    workers: Option<NonZeroU8>,
    /// The limits of [the buffer](buffer.md).
    #[serde(default)]
    buffer: BufferSettings,
    /// The limits of [dead letters](buffer.md#dead-letters).
    #[serde(default)]
    dead_letters: DeadLetterSettings,
    /// The time allowed for [stopping](operations.md#stopping). `--shutdown-grace` comes first.
    /// Default: `20s`.
    shutdown_grace: Option<Period>,
    /// Names, each with one [input](reference.md#inputs).
    #[schemars(with = "BTreeMap<String, Node>")]
    inputs: Node,
    /// Names, each with a list of [steps](reference.md#steps).
    #[schemars(with = "BTreeMap<String, Vec<Node>>")]
    routes: Node,
    /// Names, each with one [output](reference.md#outputs). The name is also that of its queue on
    /// disk.
    #[schemars(with = "Option<BTreeMap<String, Node>>")]
    outputs: Option<Node>,
}

fn http_forms(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [
        generator.subschema_for::<Vec<Address>>(),
        generator.subschema_for::<HttpSettings>(),
        crate::settings::schema::switched(false, "`off`"),
    ] })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HttpSettings {
    /// The long form of the same.
    listen: Vec<Address>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BufferSettings {
    /// Disk space for all queues. See [the buffer](buffer.md#size-limit). Default: 80% of the room
    /// on the volume, at most 64 GiB or twice the outputs' own `max_size`, whichever is more.
    pub max_size: Option<Size>,
    /// Read buffers of all connections. What does not fit is spooled to the data directory.
    /// Default: 32 MiB, or as [the container](operations.md#in-a-container) allows.
    pub max_memory: Option<Size>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeadLetterSettings {
    /// Their part of `buffer.max_size`, half at most. Default: a tenth of it.
    pub max_size: Option<Spanned<Size>>,
    /// Deletes [dead letters](buffer.md#dead-letters) of this age. Default: never.
    pub expire_after: Option<Period>,
}

impl DeadLetterSettings {
    /// Their size limit in a buffer of `limit` bytes.
    pub fn quota(&self, limit: u64) -> Result<u64> {
        match &self.max_size {
            None => Ok(limit / 10),
            Some(size) if size.value.0 <= limit / 2 => Ok(size.value.0),
            Some(size) => Err(size.span.error(format!(
                "dead letters may take half of the buffer at most, and buffer.max_size is {}",
                bytesize::ByteSize(limit)
            ))),
        }
    }
}

pub struct Named<T> {
    pub name: Spanned<String>,
    pub value: T,
}

/// An input, stage or output: `{ KIND: SETTINGS }`, with the keys that all kinds have beside it.
pub struct Component<Options> {
    /// The keys that are not options. Exactly one, naming a known kind, is right; only the
    /// registry can tell which is a typo.
    pub kinds: Vec<(Spanned<String>, Node)>,
    pub options: Options,
    pub option_keys: &'static [&'static str],
    pub span: Span,
    /// As it was written.
    pub source: Node,
}

#[derive(Deserialize, JsonSchema)]
pub struct InputOptions {
    /// The route that its records enter. Default: `main`.
    pub route: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct StepOptions {
    /// The tags that the step applies to. Default: every tag.
    #[serde(rename = "match")]
    pub pattern: Option<TagPattern>,
    /// The step's name in metrics and dead letters. Default: `ROUTE.KIND`, then `ROUTE.KIND.2`.
    pub name: Option<Spanned<String>>,
    /// Where a record goes when a stage fails on it: `dead_letter`, `pass` (on to the next step,
    /// unchanged) or a route. Stages redact, so passing on is never the default.
    /// Default: `dead_letter`.
    pub on_error: Option<Spanned<String>>,
}

impl StepOptions {
    pub const KEYS: [&str; 3] = ["match", "name", "on_error"];
}

pub type StepConfig = Component<StepOptions>;

impl Config {
    /// For the inputs whose senders all connect again, unless they state their own age or are on a
    /// Unix socket.
    pub fn default_connection_age(&mut self, age: &str) {
        const KEY: &str = "max_connection_age";
        let keeps_own = |(key, value): &(Node, Node)| match key.text() {
            Some("listen") => matches!(value.parse(), Ok(Address::Unix(_))),
            key => key == Some(KEY),
        };
        for (kind, settings) in self.inputs.iter_mut().flat_map(|input| &mut input.value.kinds) {
            let mut members = match &settings.content {
                Content::Map(members) => members.to_vec(),
                Content::Null => Vec::new(),
                _ => continue,
            };
            if matches!(&*kind.value, "forward" | "otlp" | "http") && !members.iter().any(keeps_own)
            {
                members.push((KEY.into_node(&kind.span), age.into_node(&kind.span)));
                settings.content = Content::Map(members.into());
            }
        }
    }

    pub(super) fn from_node(root: &Node) -> Result<Self> {
        let file: File = root.parse()?;
        let http = match file.http {
            None => Http::Usual,
            Some(node) if matches!(node.parse(), Ok(false)) => Http::Off,
            Some(node @ Node { content: Content::Text(_) | Content::List(_), .. }) => {
                Http::At(node.parse()?)
            }
            Some(node) => Http::At(node.parse::<HttpSettings>()?.listen),
        };
        let step = |source: Node| Component::read(&source, &StepOptions::KEYS);
        Ok(Self {
            data_dir: file.data_dir,
            http,
            log: file.log,
            fluentd: file.fluentd,
            masked_original: None,
            root: root.clone(),
            watch: file.watch.unwrap_or(true),
            workers: file.workers,
            buffer: file.buffer,
            dead_letters: file.dead_letters,
            shutdown_grace: file.shutdown_grace,
            inputs: named(Some(&file.inputs), |node| Component::read(node, &["route"]))?,
            routes: named(Some(&file.routes), |node| {
                node.parse::<Vec<Node>>()?.into_iter().map(step).collect()
            })?,
            outputs: named(file.outputs.as_ref(), |node| {
                Component::read(node, &PacingSettings::KEYS)
            })?,
            span: root.span.clone(),
        })
    }
}

fn named<T>(section: Option<&Node>, read: impl Fn(&Node) -> Result<T>) -> Result<Vec<Named<T>>> {
    match section.map(|section| (&section.content, &section.span)) {
        Some((Content::Map(members), _)) => members
            .iter()
            .map(|(name, value)| {
                Ok(Named { name: checked_name(name.parse()?)?, value: read(value)? })
            })
            .collect(),
        None | Some((Content::Null, _)) => Ok(Vec::new()),
        Some((_, span)) => Err(span.error("expected a map from names to settings")),
    }
}

impl<Options: serde::de::DeserializeOwned> Component<Options> {
    fn read(node: &Node, option_keys: &'static [&'static str]) -> Result<Self> {
        let (options, others) = node.partition(option_keys)?;
        let kinds = others
            .into_iter()
            .map(|(kind, settings)| Ok((kind.parse()?, settings)))
            .collect::<Result<_>>()?;
        let (span, source) = (node.span.clone(), node.clone());
        Ok(Self { kinds, options: options.parse()?, option_keys, span, source })
    }
}

impl<Options> Component<Options> {
    /// Its one kind, which must be among `known`, and that kind's settings.
    pub fn kind(&self, known: &[&str]) -> Result<(&Spanned<String>, &Node)> {
        if let Some((key, _)) =
            self.kinds.iter().find(|(key, _)| !known.contains(&key.value.as_str()))
        {
            let keys = [known, self.option_keys].concat();
            let has_kind = self.kinds.iter().any(|(key, _)| known.contains(&key.value.as_str()));
            let hint = match crate::settings::near_miss(&key.value, &keys) {
                None if !has_kind => format!(
                    "expected a kind here, with its settings inside it: one of {}",
                    known.join(", ")
                ),
                _ => crate::settings::suggestion(&key.value, &keys),
            };
            return Err(key.span.error(format!("unknown key {:?}; {hint}", key.value)));
        }
        match &self.kinds[..] {
            [(kind, settings)] => Ok((kind, settings)),
            [] => Err(self.span.error(format!("expected one of: {}", known.join(", ")))),
            [(first, _), (second, _), ..] => Err(second.span.error(format!(
                "`{}` and `{}` each need an entry of their own",
                first.value, second.value
            ))),
        }
    }
}
