//! Adds what the Kubernetes API server knows about a record's pod.
//!
//! Building it opens nothing: the watches begin with `start`. Records only ever read memory.

mod annotations;
mod cluster;
mod enrich;
mod fluent_bit;
mod follower;
mod layout;
mod object;
mod patience;
mod place;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod watch;
mod wire;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Deserialize;

use self::annotations::Choice;
use self::cluster::{Cluster, Supply};
use self::enrich::{Enricher, Tally};
use self::fluent_bit::Extras;
use self::layout::{Layout, Style};
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use self::place::Place;
use self::place::Source;
pub use self::settings::Settings;
use self::store::Store;
use self::watch::{Needs, Subscription};
use self::wire::Described;
use super::{Readiness, Stage, StageContext, StageFactory};
use crate::metrics::Metrics;
use crate::net::kubernetes::{ApiServer, in_cluster_url};
use crate::settings::{Error, Period, Result, Spanned};

pub struct Kubernetes(Arc<Step>);

struct Step {
    name: String,
    api: ApiServer,
    /// Of pods and of namespaces, unless it has no use for them.
    needs: [Option<Arc<Needs>>; 2],
    wait: Duration,
    cluster: OnceLock<Cluster>,
    preloaded: Store,
    sources: Vec<Source>,
    layout: Layout,
    extras: Option<Extras>,
    tally: Tally,
    metrics: Metrics,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<Kubernetes> {
    let Settings { api, from, fluent_bit, fluentd, mut annotations, .. } = settings;
    let style = match (&fluent_bit, fluentd) {
        (None, None) => Style::Own,
        (Some(it), None) => Style::FluentBit { has_pod: !it.value.namespace_only },
        (None, Some(mut it)) => {
            if it.master_url.as_deref() == Some("in_cluster") {
                it.master_url = in_cluster_url().map(|url| url + "/api");
            }
            Style::Fluentd(it)
        }
        (Some(it), Some(_)) => return Err(it.span.error("`fluent_bit` excludes `fluentd`")),
    };
    let sources = match from {
        None => vec![Source::tag(), Source::fields()],
        Some(all) if all.is_empty() => return Err(Error::new("`from` needs at least one source")),
        Some(all) => {
            Error::gather(all.into_iter().map(|it| Source::new(it, fluent_bit.is_some())))?
        }
    };
    let imitates = !matches!(style, Style::Own);
    let layout = Layout {
        style,
        labels: settings.labels.unwrap_or(true),
        annotations: Choice::new(&annotations, imitates)?,
        owners: settings.owners,
        namespace_labels: settings.namespace_labels.unwrap_or(true),
        namespace_annotations: Choice::new(&settings.namespace_annotations, imitates)?,
    };
    let extras = fluent_bit.map(|Spanned { value, span }| {
        let extras = Extras::new(value)?;
        let wishes = Spanned { value: fluent_bit::WISH_PATTERN.to_owned(), span };
        annotations.extend(extras.hears_pods().then_some(wishes));
        Ok::<_, Error>(extras)
    });
    let keep_deleted = settings.keep_deleted.unwrap_or(Period::seconds(3600)).0;
    let needs = |is_used: bool, annotations| {
        (is_used && settings.watch != Some(false))
            .then(|| Arc::new(Needs { annotations, keep_deleted }))
    };
    let uses_pods = !matches!(layout.style, Style::FluentBit { has_pod: false });
    Ok(Kubernetes(Arc::new(Step {
        name: context.name.to_owned(),
        api,
        extras: extras.transpose()?,
        needs: [
            needs(uses_pods, Choice::new(&annotations, imitates)?),
            needs(settings.namespaces != Some(false), layout.namespace_annotations.clone()),
        ],
        wait: settings.wait.unwrap_or(Period::seconds(300)).0,
        cluster: OnceLock::new(),
        preloaded: settings.preload.as_ref().map(cluster::preload).transpose()?.unwrap_or_default(),
        sources,
        layout,
        tally: Tally::new(context),
        metrics: context.metrics.clone(),
    })))
}

impl StageFactory for Kubernetes {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(Enricher::new(self.0.clone())))
    }

    fn start(&self) -> std::io::Result<Option<Readiness>> {
        let step = self.0.clone();
        if step.cluster.get().is_some() {
            return Ok(None);
        }
        let subscribe = |needs: &Option<Arc<Needs>>, resource| {
            let new = |needs| Subscription::new(&step.api, resource, needs, &step.metrics);
            needs.clone().map(|needs| new(needs).map(Supply::Watched)).transpose()
        };
        let ([pods, namespaces], began) = (&step.needs, tokio::time::Instant::now());
        let (pods, namespaces) = (subscribe(pods, "pods")?, subscribe(namespaces, "namespaces")?);
        _ = step.cluster.set(Cluster { pods, namespaces });
        if step.needs.iter().all(Option::is_none) {
            return Ok(None);
        }
        Ok(Some(Box::pin(async move {
            let cluster = step.cluster.wait();
            let advice = tokio::select! {
                biased;
                () = cluster.listed() => return,
                advice = patience::runs_out(began, step.wait, || cluster.last_page()) => advice,
            };
            tracing::warn!(
                step = step.name,
                advice,
                "Kubernetes has not been listed yet, and records go on with what their tag says"
            );
        })))
    }

    fn rehearse(&self, objects: &[serde_json::Value]) -> Result<()> {
        let read = |object: &serde_json::Value| {
            let described = Described::deserialize(object).map_err(Error::new)?;
            match (object["kind"].as_str(), described.metadata.namespace.is_empty()) {
                (Some("Pod"), false) | (Some("Namespace"), true) => Ok(described),
                _ => Err(Error::new(
                    "each of `kubernetes` needs `kind: Pod` and a namespace, or `kind: Namespace`",
                )),
            }
        };
        let objects = objects.iter().map(read).collect::<Result<Vec<_>>>()?;
        let [pods, namespaces] = self
            .0
            .needs
            .each_ref()
            .map(|needs| needs.as_ref().map(|_| Supply::given(objects.iter())));
        _ = self.0.cluster.set(Cluster { pods, namespaces });
        Ok(())
    }
}
