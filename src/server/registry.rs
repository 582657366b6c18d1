//! The kinds of input, stage and output that a configuration can name.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use crate::input::{self, Input};
use crate::output::{self, Output, OutputContext};
use crate::settings::{Node, Result};
use crate::stage::{self, StageContext, StageFactory};

type BuildInput = Box<dyn Fn(&Node) -> Result<Box<dyn Input>>>;
type BuildStage = Box<dyn Fn(&Node, &StageContext<'_>) -> Result<Box<dyn StageFactory>>>;
type BuildOutput = Box<dyn Fn(&Node, &OutputContext<'_>) -> Result<Box<dyn Output>>>;

pub(super) struct Kind<Build> {
    pub build: Build,
    /// That of its settings type.
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

/// Each kind has a name, a settings type and a constructor. Another binary can add its own and
/// hand the registry to [`crate::cli::main`].
pub struct Registry {
    pub(super) inputs: BTreeMap<&'static str, Kind<BuildInput>>,
    pub(super) stages: BTreeMap<&'static str, Kind<BuildStage>>,
    pub(super) outputs: BTreeMap<&'static str, Kind<BuildOutput>>,
}

impl Registry {
    pub fn built_in() -> Self {
        Self { inputs: BTreeMap::new(), stages: BTreeMap::new(), outputs: BTreeMap::new() }
            .input("forward", input::forward::build)
            .input("generate", input::generate::build)
            .input("http", input::http::build)
            .input("kubernetes_events", input::kubernetes_events::build)
            .input("lines", input::lines::build)
            .input("otlp", input::otlp::build)
            .input("syslog", input::lines::build_syslog)
            .input("own_log", input::own_log::build)
            .stage("branch", stage::branch::build)
            .stage("convert", stage::edit::convert::build)
            .stage("dedot", stage::edit::dedot::build)
            .stage("flatten", stage::edit::flatten::build)
            .stage("grep", stage::grep::build)
            .stage("kubernetes", stage::kubernetes::build)
            .stage("lift", stage::edit::nest::build_lift)
            .stage("modify", stage::edit::modify::build)
            .stage("nest", stage::edit::nest::build)
            .stage("log_to_metrics", stage::log_to_metrics::build)
            .stage("lua", stage::lua::build)
            .stage("multiline", stage::multiline::build)
            .stage("parse", stage::parse::build)
            .stage("rename_keys", stage::edit::rename_keys::build)
            .stage("rewrite_tag", stage::rewrite_tag::build)
            .stage("fingerprint", stage::fingerprint::build)
            .stage("quota", stage::quota::build)
            .stage("redact", stage::redact::build)
            .stage("sample", stage::sample::build)
            .stage("transform", stage::transform::build)
            .stage("volume", stage::volume::build)
            .output("file", output::file::build)
            .output("forward", output::forward::build)
            .output("loki", output::loki::build)
            .output("opensearch", output::opensearch::build)
            .output("stdout", output::stdout::build)
    }

    #[must_use]
    pub fn input<S: DeserializeOwned + JsonSchema, I: Input + 'static>(
        mut self,
        kind: &'static str,
        build: impl Fn(S) -> Result<I> + 'static,
    ) -> Self {
        let build: BuildInput = Box::new(move |node| Ok(Box::new(build(node.parse()?)?)));
        self.inputs.insert(kind, Kind { build, schema: S::json_schema });
        self
    }

    #[must_use]
    pub fn stage<S: DeserializeOwned + JsonSchema, F: StageFactory + 'static>(
        mut self,
        kind: &'static str,
        build: impl Fn(S, &StageContext<'_>) -> Result<F> + 'static,
    ) -> Self {
        let build: BuildStage =
            Box::new(move |node, context| Ok(Box::new(build(node.parse()?, context)?)));
        self.stages.insert(kind, Kind { build, schema: S::json_schema });
        self
    }

    #[must_use]
    pub fn output<S: DeserializeOwned + JsonSchema, O: Output + 'static>(
        mut self,
        kind: &'static str,
        build: impl Fn(S, &OutputContext<'_>) -> Result<O> + 'static,
    ) -> Self {
        let build: BuildOutput =
            Box::new(move |node, context| Ok(Box::new(build(node.parse()?, context)?)));
        self.outputs.insert(kind, Kind { build, schema: S::json_schema });
        self
    }
}
