//! Elasticsearch's lifecycle policies, and the aliases through which indices roll over.

use opensearch::http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Outcome, ask, exists, is_taken, put};
use crate::net::http_client::escaped;
use crate::output::opensearch::cluster::Cluster;
use crate::output::opensearch::reply::Fault;
use crate::output::opensearch::target::{Kind, Slot, Target, Targets};
use crate::settings::{Pairs, Result, Spanned};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicySettings {
    /// The policy's name.
    name: Spanned<String>,
    /// The policy, as JSON.
    body: Spanned<String>,
    /// Bodies that take the place of `body` for these names.
    bodies: Option<Pairs<String, Spanned<String>>>,
    /// Replaces a policy of that name.
    #[serde(default)]
    overwrite: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RolloverSettings {
    /// The alias that records are written to.
    alias: Spanned<String>,
    /// Is created as its write index if there is no such alias. It may have date math:
    /// `<logs-{now/d}-000001>`.
    first_index: Spanned<String>,
}

pub struct Policy {
    pub name: Slot,
    pub overwrites: bool,
    body: Value,
    bodies: Vec<(String, Value)>,
}

pub struct Rollover {
    pub alias: Slot,
    first_index: Slot,
}

impl Policy {
    pub fn new(settings: &PolicySettings, targets: &mut Targets) -> Result<Self> {
        let parse = |text: &Spanned<String>| {
            super::template::parse_object(&text.value).map_err(|cause| text.span.error(cause))
        };
        let bodies = settings.bodies.iter().flat_map(|pairs| &pairs.0);
        Ok(Self {
            name: targets.slot(&settings.name, Kind::Fragment)?,
            overwrites: settings.overwrite,
            body: parse(&settings.body)?,
            bodies: bodies
                .map(|(name, body)| Ok((name.clone(), parse(body)?)))
                .collect::<Result<_>>()?,
        })
    }

    /// False if the server has no such policies, and so would refuse a template that names one.
    pub async fn install(&self, cluster: &Cluster, target: Target<'_>) -> Outcome<bool> {
        let name = target.get(&self.name);
        let path = format!("/_ilm/policy/{}", escaped(name));
        let found = ask(cluster, Method::Get, &path, None).await?;
        let is_index = || Fault::of(&found).kind == "index_not_found_exception";
        if matches!(found.status.as_u16(), 400 | 405) || is_index() {
            tracing::warn!(
                policy = name,
                advice = "on OpenSearch, use an ISM policy",
                "the server has no index lifecycle management, so indices will not roll over or expire by this policy"
            );
            return Ok(false);
        }
        if self.overwrites || found.status == 404 {
            let own = self.bodies.iter().find(|(known, _)| known == name);
            let body = own.map_or(&self.body, |(_, body)| body);
            put(cluster, &path, body, &format!("the lifecycle policy {name:?}")).await?;
        }
        Ok(true)
    }
}

impl Rollover {
    pub fn new(settings: &RolloverSettings, targets: &mut Targets) -> Result<Self> {
        Ok(Self {
            alias: targets.slot(&settings.alias, Kind::Name)?,
            first_index: targets.slot(&settings.first_index, Kind::Fragment)?,
        })
    }

    pub async fn install(&self, cluster: &Cluster, target: Target<'_>) -> Outcome {
        let (alias, first) = (target.get(&self.alias), escaped(target.get(&self.first_index)));
        if exists(cluster, &format!("/_alias/{}", escaped(alias))).await? {
            return Ok(());
        }
        // Waiting would not make that index go away.
        if is_taken(cluster, alias).await? {
            tracing::warn!(
                destination = alias,
                advice = "delete or rename it, or choose another name",
                "an index has the name of the rollover alias; it gets the records, and cannot roll over"
            );
            return Ok(());
        }
        // It may be left from an attempt that was cut short, so only the alias counts.
        let created = ask(cluster, Method::Put, &format!("/{first}"), None).await?;
        let what = match Fault::of(&created).kind.as_str() {
            "" | "resource_already_exists_exception" => format!("the rollover alias {alias:?}"),
            kind => format!("the rollover alias {alias:?}, whose first index met {kind},"),
        };
        let path = format!("/{first}/_alias/{}", escaped(alias));
        put(cluster, &path, &json!({ "is_write_index": true }), &what).await
    }
}
