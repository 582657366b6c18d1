//! What must exist in a cluster before the first document of an index: templates, lifecycle
//! policies, rollover aliases and the data stream.
//!
//! A worker does this when it first writes to a partition, so start-up never waits for it. Until it
//! has succeeded, nothing of that partition is sent: an index keeps the mapping that it was made with.

mod built_in;
mod data_stream;
mod lifecycle;
mod template;

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use opensearch::http::Method;
use parking_lot::Mutex;
use serde_json::Value;

use self::template::IndexTemplate;
pub use self::template::Settings as TemplateSettings;
use super::Settings;
use super::cluster::{Cluster, Reply};
use super::reply::{Fault, request_failure};
use super::site::Site;
use super::target::{Target, Targets};
use crate::net::http_client::escaped;
use crate::output::Cause;
use crate::settings::Result;

/// Names come from senders, so the memory of them is bounded.
const MAX_KNOWN: usize = 10_000;
/// A new index has its templates looked for again after this time, since they may have been deleted.
const TRUST: Duration = Duration::from_secs(60);

pub struct Setup {
    templates: Vec<IndexTemplate>,
    is_data_stream: bool,
}

/// What one cluster has got.
#[derive(Default)]
pub struct Progress {
    partitions: Mutex<HashSet<String>>,
    /// When each template was installed. Holding it keeps other workers from doing the same.
    templates: tokio::sync::Mutex<HashMap<(usize, String), Instant>>,
}

pub enum Obstacle {
    /// The cluster did not answer, which concerns every name.
    Cluster(Cause),
    Name(Cause),
}

const SETUP_ADVICE: &str = "mend the template, or the rights of the output's user";

type Outcome<T = ()> = std::result::Result<T, Obstacle>;

impl Setup {
    pub fn new(settings: &Settings, targets: &mut Targets) -> Result<Self> {
        let templates = settings.templates.iter();
        let templates = templates.map(|written| IndexTemplate::new(written, settings, targets));
        let mut templates: Vec<_> = templates.collect::<Result<_>>()?;
        // The built-in one gives way to those that are there, so it comes last.
        templates.sort_by_key(|template| template.is_built_in);
        Ok(Self { templates, is_data_stream: settings.data_stream.is_some() })
    }

    #[inline]
    pub fn is_done(&self, site: &Site, target: Target<'_>) -> bool {
        (self.templates.is_empty() && !self.is_data_stream)
            || site.setup.partitions.lock().contains(target.0)
    }

    pub async fn run(&self, site: &Site, target: Target<'_>) -> Outcome {
        let outcome = self.install(site, target).await;
        match &outcome {
            Ok(()) => {
                let mut known = site.setup.partitions.lock();
                if known.len() >= MAX_KNOWN {
                    known.clear();
                }
                known.insert(target.0.to_owned());
            }
            Err(Obstacle::Name(cause)) => {
                tracing::warn!(
                    destination = target.index(),
                    error = cause.detail,
                    advice = SETUP_ADVICE,
                    "the setup of an index failed; its records wait in the buffer"
                );
            }
            Err(_) => {}
        }
        outcome
    }

    async fn install(&self, site: &Site, target: Target<'_>) -> Outcome {
        let mut installed = site.setup.templates.lock().await;
        installed.retain(|_, when| when.elapsed() < TRUST);
        for (position, template) in self.templates.iter().enumerate() {
            let key = (position, template.identity(target));
            if installed.contains_key(&key) {
                continue;
            }
            match template.install(&site.cluster, target).await {
                Err(Obstacle::Name(cause)) if template.is_optional => {
                    tracing::warn!(
                        destination = target.index(),
                        error = cause.detail,
                        advice = SETUP_ADVICE,
                        "an optional template is not installed; records go on without it"
                    );
                }
                outcome => outcome?,
            }
            installed.insert(key, Instant::now());
        }
        drop(installed);
        if self.is_data_stream {
            data_stream::ensure(&site.cluster, target.index()).await?;
        }
        Ok(())
    }
}

/// Gives the reply if it is about this request, and not about the cluster's state.
async fn ask(
    cluster: &Cluster,
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> Outcome<Reply> {
    let body = body.map(|body| body.to_string().into());
    let reply = cluster.send(method, path, &[], body).await.map_err(Obstacle::Cluster)?;
    match reply.status.as_u16() {
        200..300 | 400 | 403..=405 | 409 | 413 | 500 => Ok(reply),
        _ => Err(Obstacle::Cluster(request_failure(&reply))),
    }
}

async fn exists(cluster: &Cluster, path: &str) -> Outcome<bool> {
    Ok(ask(cluster, Method::Get, path, None).await?.status.is_success())
}

/// Whether documents that are sent to this name already have somewhere to go.
async fn is_taken(cluster: &Cluster, name: &str) -> Outcome<bool> {
    exists(cluster, &format!("/{}/_alias", escaped(name))).await
}

/// `what` names the thing for the log.
async fn put(cluster: &Cluster, path: &str, body: &Value, what: &str) -> Outcome {
    let reply = ask(cluster, Method::Put, path, Some(body)).await?;
    if !reply.status.is_success() {
        let reason = Fault::of(&reply).describe();
        return Err(refusal(format!("{what} was refused with {}: {reason:?}", reply.status)));
    }
    tracing::info!(what, "installed");
    Ok(())
}

fn refusal(detail: impl ToString) -> Obstacle {
    Obstacle::Name(Cause::new("no_template", detail))
}
