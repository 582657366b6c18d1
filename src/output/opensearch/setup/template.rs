//! An index template, with the policy and the alias that belong to it.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::built_in::{self, BuiltIn};
use super::lifecycle::{Policy, PolicySettings, Rollover, RolloverSettings};
use super::{Outcome, data_stream, exists, put, refusal};
use crate::net::http_client::escaped;
use crate::output::opensearch::Settings as OutputSettings;
use crate::output::opensearch::cluster::Cluster;
use crate::output::opensearch::target::{Kind, Slot, Target, Targets};
use crate::settings::{FilePath, Pairs, Result, Spanned, read_text};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "IndexTemplate")]
pub struct Settings {
    /// The template's name.
    name: Spanned<String>,
    /// The template as JSON. It is read at each installation.
    file: Option<FilePath>,
    /// The JSON itself, in place of `file`.
    body: Option<String>,
    /// [The template for logs](opensearch.md#the-template-for-logs), in place of `file` or `body`.
    built_in: Option<BuiltIn>,
    /// A map of texts in the JSON, and what takes their place.
    replace: Option<Pairs<String, Spanned<String>>>,
    /// Replaces the template's patterns. Its priority, 100 if it has none, rises by one for each
    /// separator in the pattern; so does a legacy template's order, from 50.
    index_pattern: Option<Spanned<String>>,
    /// An Elasticsearch lifecycle policy. It is installed if it is missing, and named in the
    /// template along with the alias. A server without such policies gets a warning and the
    /// template alone.
    lifecycle: Option<PolicySettings>,
    /// A write alias to set up.
    rollover: Option<RolloverSettings>,
    /// Uses `_template` in place of `_index_template`.
    #[serde(default)]
    legacy: bool,
    /// Replaces a template of that name.
    #[serde(default)]
    overwrite: bool,
    /// A refusal is logged, and records go on.
    #[serde(default)]
    optional: bool,
    /// It is installed only if the data stream does not exist yet.
    #[serde(default)]
    for_new_streams: bool,
    /// The file may be missing at the start.
    #[serde(default)]
    wait_for_file: bool,
}

enum Source {
    Text(String),
    /// Read at each installation.
    File(FilePath),
}

pub struct IndexTemplate {
    name: Slot,
    source: Source,
    replacements: Vec<(String, Slot)>,
    index_pattern: Option<Slot>,
    policy: Option<Policy>,
    rollover: Option<Rollover>,
    is_legacy: bool,
    overwrites: bool,
    is_for_new_streams: bool,
    pub is_built_in: bool,
    pub is_optional: bool,
}

impl IndexTemplate {
    pub fn new(
        written: &Spanned<Settings>,
        output: &OutputSettings,
        targets: &mut Targets,
    ) -> Result<Self> {
        let (settings, span) = (&written.value, &written.span);
        let source = match (&settings.file, &settings.body, settings.built_in) {
            (Some(file), None, None) => Source::File(file.clone()),
            (None, Some(body), None) => Source::Text(body.clone()),
            (None, None, Some(own)) => {
                Source::Text(own.text(output).map_err(|cause| span.error(cause))?)
            }
            _ => return Err(span.error("a template needs either `file` or `body`, or `built_in`")),
        };
        let is_built_in = settings.built_in.is_some();
        let takes_over = settings.overwrite || settings.legacy;
        if is_built_in
            && (takes_over || settings.lifecycle.is_some() || settings.rollover.is_some())
        {
            return Err(span.error(
                "`built_in` takes none of `overwrite`, `legacy`, `lifecycle` and `rollover`",
            ));
        }
        if settings.for_new_streams && output.data_stream.is_none() {
            return Err(span.error("`for_new_streams` needs `data_stream`"));
        }
        let text = source.read();
        // A file is read at each use only while it is awaited.
        let source = text.clone().map_or(source, Source::Text);
        match text {
            // Before the replacements, it need not be JSON.
            Ok(text) if settings.replace.is_none() => {
                parse_object(&text)
                    .map_err(|cause| span.error(format!("the template is {cause}")))?;
            }
            Err(error) if !settings.wait_for_file => return Err(error),
            _ => {}
        }
        let mut replacements = Vec::new();
        for (old, new) in settings.replace.iter().flat_map(|pairs| &pairs.0) {
            if old.is_empty() {
                return Err(new.span.error("the text to replace is empty"));
            }
            replacements.push((old.clone(), targets.slot(new, Kind::Fragment)?));
        }
        let index_pattern = match &settings.index_pattern {
            Some(text) => Some(targets.slot(text, Kind::Fragment)?),
            None if is_built_in => {
                let name = output.index.as_ref().or(output.data_stream.as_ref());
                let pattern = name.and_then(|name| built_in::pattern_for(&name.value));
                Some(Slot::Fixed(pattern.ok_or_else(|| {
                    span.error("the index name starts with a placeholder, so the template needs `index_pattern`")
                })?))
            }
            None => None,
        };
        Ok(Self {
            name: targets.slot(&settings.name, Kind::Name)?,
            source,
            replacements,
            index_pattern,
            policy: settings.lifecycle.as_ref().map(|own| Policy::new(own, targets)).transpose()?,
            rollover: settings
                .rollover
                .as_ref()
                .map(|own| Rollover::new(own, targets))
                .transpose()?,
            is_legacy: settings.legacy,
            overwrites: settings.overwrite,
            is_for_new_streams: settings.for_new_streams,
            is_built_in,
            // It only saves cost, which is no reason for records to wait.
            is_optional: settings.optional || is_built_in,
        })
    }

    /// Equal for targets that need no installation of their own.
    pub fn identity(&self, target: Target<'_>) -> String {
        let slots = [&self.name]
            .into_iter()
            .chain(self.replacements.iter().map(|(_, slot)| slot))
            .chain(self.policy.iter().map(|policy| &policy.name))
            .chain(self.rollover.iter().map(|rollover| &rollover.alias));
        let index = (self.is_for_new_streams || self.is_built_in).then(|| target.index());
        slots.map(|slot| target.get(slot)).chain(index).collect::<Vec<_>>().join("\0")
    }

    pub async fn install(&self, cluster: &Cluster, target: Target<'_>) -> Outcome {
        let name = target.get(&self.name);
        let kind = if self.is_legacy { "_template" } else { "_index_template" };
        let mut path = format!("/{kind}/{}", escaped(name));
        let is_too_late =
            self.is_for_new_streams && exists(cluster, &data_stream::path(target.index())).await?;
        let is_wanted = match &self.index_pattern {
            _ if is_too_late => false,
            Some(pattern) if self.is_built_in => {
                path += "?create=true";
                built_in::is_wanted(cluster, name, target.get(pattern), target.index()).await?
            }
            _ => self.overwrites || !exists(cluster, &path).await?,
        };
        let mut policy_name = None;
        if let Some(policy) = &self.policy
            && (is_wanted || policy.overwrites || !self.is_for_new_streams)
        {
            policy_name = policy.install(cluster, target).await?.then(|| target.get(&policy.name));
        }
        if is_wanted {
            let what = format!("the template {name:?}");
            let body = self.body(target, policy_name);
            let body = body.map_err(|cause| refusal(format!("{what} is unusable: {cause}")))?;
            put(cluster, &path, &body, &what).await?;
        }
        match &self.rollover {
            Some(rollover) => rollover.install(cluster, target).await,
            None => Ok(()),
        }
    }

    fn body(&self, target: Target<'_>, policy: Option<&str>) -> std::result::Result<Value, String> {
        let text = self.source.read().map_err(|error| error.to_string())?;
        let replace =
            |text: String, (old, new): &(String, Slot)| text.replace(old, target.get(new));
        let mut body = parse_object(&self.replacements.iter().fold(text, replace))?;
        match self.index_pattern.as_ref().map(|pattern| target.get(pattern)) {
            Some(pattern) if self.is_built_in => body["index_patterns"] = json!([pattern]),
            Some(pattern) => self.narrow(&mut body, pattern),
            None => {}
        }
        if let Some(policy) = policy {
            let holder = if self.is_legacy { &mut body } else { object_in(&mut body, "template") };
            let settings = object_in(holder, "settings");
            settings["index.lifecycle.name"] = policy.into();
            if let Some(rollover) = &self.rollover {
                settings["index.lifecycle.rollover_alias"] = target.get(&rollover.alias).into();
            }
        }
        Ok(body)
    }

    /// A pattern with more parts ranks higher, so that `a-b-*` wins over `a-*`.
    fn narrow(&self, body: &mut Value, pattern: &str) {
        let separator = pattern.trim_end_matches('*').chars().next_back().unwrap_or('-');
        let (key, usual) = if self.is_legacy { ("order", 50) } else { ("priority", 100) };
        let parts = pattern.matches(separator).count() as i64;
        body[key] = body[key].as_i64().unwrap_or(usual).saturating_add(parts).into();
        body["index_patterns"] = pattern.into();
        // Before Elasticsearch 6, this key held the pattern.
        if let Some(members) = body.as_object_mut().filter(|_| self.is_legacy) {
            members.shift_remove("template");
        }
    }
}

impl Source {
    fn read(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(file) => read_text(&file.path).map_err(|error| error.at(&file.span)),
        }
    }
}

fn object_in<'v>(parent: &'v mut Value, key: &str) -> &'v mut Value {
    if !parent[key].is_object() {
        parent[key] = json!({});
    }
    &mut parent[key]
}

/// A string may run over several lines, as scripts in templates do.
pub fn parse_object(text: &str) -> std::result::Result<Value, String> {
    serde_json::from_str(text)
        .or_else(|error| serde_json::from_str(&text.replace(['\r', '\n'], "")).map_err(|_| error))
        .map(Value::Object)
        .map_err(|error| format!("not a JSON object: {error}"))
}
