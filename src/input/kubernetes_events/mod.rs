//! The cluster's events, each once among all replicas.
//!
//! - One replica reads at a time: the holder of a Lease, which also carries the position.
//! - The position moves only past records that are synced.
//! - What is read twice, after a crash or a takeover, gets the same id and time again.

mod event;
mod health;
mod lease;
mod local;
mod names;
mod position;
mod reader;
mod turns;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use self::position::ALL_NAMESPACES;
use super::{Input, Started};
use crate::event::Tag;
use crate::intake::Port;
use crate::net::host_name;
use crate::net::kubernetes::ApiServer;
use crate::settings::{Error, Period, Result, Spanned};

/// Each has a watch of its own, and a position on the Lease.
const MAX_NAMESPACES: usize = 100;
const LEASE_SECONDS: std::ops::RangeInclusive<u64> = 2..=600;

/// Reads the cluster's events, on one replica at a time. See [Events](kubernetes-events.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The tag of all records. Default: `kubernetes.events`.
    tag: Option<Spanned<String>>,
    /// Reads only these, at most 100, and needs rights only there. Default: all.
    namespaces: Option<Spanned<Vec<Spanned<String>>>>,
    /// Passes over events whose time is longer ago than this. Default: none is passed over.
    max_age: Option<Period>,
    /// The name of the Lease. Each input needs its own. Default: the name of the pod's
    /// StatefulSet, Deployment or DaemonSet, a dash, and the input's name.
    lease: Option<Spanned<String>>,
    /// Where the Lease is. Default: the pod's or the kubeconfig's namespace, or `default` with `api.url`.
    lease_namespace: Option<Spanned<String>>,
    /// How long the others wait for a silent reader, in whole seconds from 2s to 10m. Default: `15s`.
    lease_duration: Option<Spanned<Period>>,
    /// Without the right to leases, each replica reads everything and keeps its position in its data
    /// directory. Default: `false`, and nothing is read until the right is given.
    #[serde(default)]
    lease_optional: bool,
    /// Gives the records of another tool's input.
    quirks: Option<Quirks>,
    /// The API server. Default: the pod's own.
    #[serde(default)]
    api: ApiServer,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Quirks {
    FluentBit,
}

struct Plan {
    tag: Tag,
    /// Namespaces, or just [`ALL_NAMESPACES`].
    scopes: BTreeSet<String>,
    max_age: Option<Duration>,
    lease: Option<String>,
    lease_namespace: Option<String>,
    lease_duration: Duration,
    lease_optional: bool,
    quirks: Option<Quirks>,
    api: ApiServer,
}

pub struct KubernetesEvents(Arc<Plan>);

pub fn build(settings: Settings) -> Result<KubernetesEvents> {
    let tag = match settings.tag {
        Some(tag) => Tag::new(&tag.value).map_err(|error| tag.span.error(error)),
        None => Tag::new("kubernetes.events").map_err(Error::new),
    };
    let scopes = match settings.namespaces {
        None => [ALL_NAMESPACES.to_owned()].into(),
        Some(list) if (1..=MAX_NAMESPACES).contains(&list.value.len()) => {
            list.value.into_iter().map(names::namespace).collect::<Result<_>>()?
        }
        Some(list) => {
            return Err(list.span.error(format!(
                "expected 1 to {MAX_NAMESPACES} namespaces; leave the key out to read all"
            )));
        }
    };
    let lease_duration = |Spanned { value: Period(length), span }| {
        let is_usable = length.subsec_nanos() == 0 && LEASE_SECONDS.contains(&length.as_secs());
        is_usable
            .then_some(length)
            .ok_or_else(|| span.error("expected whole seconds from 2s to 10m"))
    };
    Ok(KubernetesEvents(Arc::new(Plan {
        tag: tag?,
        scopes,
        max_age: settings.max_age.map(|age| age.0),
        lease: settings.lease.map(names::lease).transpose()?,
        lease_namespace: settings.lease_namespace.map(names::namespace).transpose()?,
        lease_duration: settings
            .lease_duration
            .map_or(Ok(Duration::from_secs(15)), lease_duration)?,
        lease_optional: settings.lease_optional,
        quirks: settings.quirks,
        api: settings.api,
    })))
}

impl Plan {
    fn lease_of(&self, input: &str) -> String {
        self.lease.clone().unwrap_or_else(|| names::default_lease(&host_name(), input))
    }
}

impl Input for KubernetesEvents {
    /// Only one of two would ever read.
    fn exclusive_claim(&self, name: &str) -> Option<String> {
        let namespace = self.0.lease_namespace.as_ref().map(|it| format!("{it}/"));
        let (namespace, lease) = (namespace.unwrap_or_default(), self.0.lease_of(name));
        Some(format!("the Lease {namespace}{lease} ({})", self.0.api))
    }

    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        Ok(Started { address: None, task: Box::pin(turns::run(self.0.clone(), port, stop)) })
    }
}
