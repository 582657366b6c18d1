//! The kinds of input, stage and output that a configuration can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::routes::MOVES;
use crate::config::{self, AddedOutput, StepOptions};
use crate::input::{self, Input};
use crate::output::{self, Guarded, Output, OutputContext, PacingSettings};
use crate::settings::{Error, Node, Result};
use crate::stage::{self, StageContext, StageFactory};

type BuildInput = Box<dyn Fn(&Node) -> Result<Box<dyn Input>>>;
type BuildStage = Box<dyn Fn(&Node, &StageContext<'_>) -> Result<Box<dyn StageFactory>>>;
type BuildOutput = Box<dyn Fn(&Node, &OutputContext<'_>) -> Result<Box<dyn Output>>>;

pub(super) struct Kind<Build> {
    pub build: Build,
    /// That of its settings type.
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    /// By another binary.
    pub is_added: bool,
}

/// The kinds of component that a configuration can name. Add yours, and hand it to [`crate::main`].
///
/// A kind has a name, a settings type and a constructor. The name is of `a`-`z`, digits, `_` and `-`.
/// If it is taken or reserved, `main` says so and fails.
pub struct Registry {
    pub(super) inputs: BTreeMap<&'static str, Kind<BuildInput>>,
    pub(super) stages: BTreeMap<&'static str, Kind<BuildStage>>,
    pub(super) outputs: BTreeMap<&'static str, Kind<BuildOutput>>,
    has_built_ins: bool,
    /// Why names were refused.
    faults: Vec<Error>,
}

impl Registry {
    /// All that logweir comes with.
    pub fn built_in() -> Self {
        Self { has_built_ins: true, ..Self::usual() }
    }

    fn empty() -> Self {
        let (inputs, stages, outputs) = Default::default();
        Self { inputs, stages, outputs, has_built_ins: false, faults: Vec::new() }
    }

    fn usual() -> Self {
        Self::empty()
            .input("forward", input::forward::build)
            .input("generate", input::generate::build)
            .input("http", input::http::build)
            .input("kubernetes_events", input::kubernetes_events::build)
            .input("lines", input::lines::build)
            .input("otlp", input::otlp::build)
            .input("tail", input::tail::build)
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
            .output("arrow_file", output::arrow::build)
            .output("file", output::file::build)
            .output("forward", output::forward::build)
            .output("http", output::http::build)
            .output("loki", output::loki::build)
            .output("opensearch", output::opensearch::build)
            .output("stdout", output::stdout::build)
    }

    #[must_use]
    pub(crate) fn input<S: DeserializeOwned + JsonSchema, I: Input + 'static>(
        mut self,
        kind: &'static str,
        build: impl Fn(S) -> Result<I> + 'static,
    ) -> Self {
        let is_added = self.has_built_ins;
        let build: BuildInput = Box::new(move |node| Ok(Box::new(build(node.parse()?)?)));
        self.inputs.insert(kind, Kind { build, schema: S::json_schema, is_added });
        self
    }

    /// Adds a kind of step. `build` also runs for `check` and at reloads, so it must open nothing.
    #[must_use]
    pub fn stage<S: DeserializeOwned + JsonSchema, F: StageFactory + 'static>(
        mut self,
        kind: &'static str,
        build: impl Fn(S, &StageContext<'_>) -> Result<F> + 'static,
    ) -> Self {
        let is_added = self.has_built_ins;
        if is_added {
            let reserved = [MOVES, StepOptions::KEYS].concat();
            self.faults.extend(check_name("stage", kind, &self.stages, &reserved).err());
        }
        let build: BuildStage =
            Box::new(move |node, context| Ok(Box::new(build(node.parse()?, context)?)));
        self.stages.insert(kind, Kind { build, schema: S::json_schema, is_added });
        self
    }

    /// Adds a kind of output. `build` also runs for `check` and at reloads, so it must open nothing.
    #[must_use]
    pub fn output<S: DeserializeOwned + JsonSchema, O: Output + 'static>(
        mut self,
        kind: &'static str,
        build: impl Fn(S, &OutputContext<'_>) -> Result<O> + 'static,
    ) -> Self {
        let is_added = self.has_built_ins;
        if is_added {
            let reserved: Vec<_> = config::output_plugins().chain(PacingSettings::KEYS).collect();
            self.faults.extend(check_name("output", kind, &self.outputs, &reserved).err());
        }
        let build: BuildOutput = Box::new(move |node, context| {
            let output = build(node.parse()?, context)?;
            Ok(if is_added {
                Box::new(Guarded { name: context.name.into(), output: Arc::new(output) })
            } else {
                Box::new(output)
            })
        });
        self.outputs.insert(kind, Kind { build, schema: S::json_schema, is_added });
        self
    }

    /// Makes the added outputs known to the other tools' dialects, unless a name was refused.
    pub(crate) fn announce(&self) -> Result<()> {
        Error::all(self.faults.clone())?;
        let added = self.outputs.iter().filter(|(_, kind)| kind.is_added).map(|(name, kind)| {
            let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
            AddedOutput::new(name, (kind.schema)(&mut settings.into_generator()).as_value())
        });
        config::announce_outputs(added.collect());
        Ok(())
    }
}

fn check_name<Build>(
    what: &str,
    name: &str,
    known: &BTreeMap<&str, Kind<Build>>,
    reserved: &[&str],
) -> Result<()> {
    let is_plain = |c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-');
    let cause = match known.get(name) {
        Some(Kind { is_added: true, .. }) => "it is registered twice",
        Some(_) => "a built-in one has that name",
        None if reserved.contains(&name) => "the name has another meaning in configurations",
        None if name.is_empty() || !name.chars().all(is_plain) => "use a-z, digits, _ and -",
        None => return Ok(()),
    };
    Err(Error::new(format!("this binary cannot register the {what} {name:?}: {cause}")))
}
