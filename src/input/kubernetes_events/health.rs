//! What goes wrong, and how operators learn of it.

use std::sync::Arc;
use std::time::Duration;

use crate::event::Time;
use crate::intake::Port;
use crate::metrics::{Counter, Gauge};
use crate::net::root_cause;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", with_causes(.0))]
    Api(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Silence,
    #[error("the API server's answer is unusable: {0}")]
    Answer(String),
    #[error("{0}")]
    Access(String),
    #[error("the position cannot be written: {0}")]
    Disk(#[from] std::io::Error),
    /// The turn has ended, or the intake has. Neither is the API server's fault.
    #[error("the records were not stored")]
    NotStored,
}

fn with_causes(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return format!("{} {}", status.code, status.message);
    }
    match (error.to_string(), root_cause(error)) {
        (text, cause) if text.contains(&cause) => text,
        (text, cause) => format!("{text}: {cause}"),
    }
}

impl Failure {
    pub fn has_status(&self, code: u16) -> bool {
        matches!(self, Self::Api(kube::Error::Api(status)) if status.code == code)
    }
}

pub async fn within<T>(
    patience: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    Ok(tokio::time::timeout(patience, request).await.map_err(|_| Failure::Silence)??)
}

pub const LEASE_RIGHTS: &str = "let the service account get, create and update leases in its namespace, as the chart's rbac.events does";

pub struct Health {
    input: String,
    pub leader: Arc<Gauge>,
    last_success: Arc<Gauge>,
    failures: Counter,
    gaps: Counter,
}

impl Health {
    pub fn new(port: &Port) -> Self {
        let (metrics, labels) = (port.metrics(), &[("input", port.name())]);
        Self {
            input: port.name().to_owned(),
            leader: metrics.held_gauge(
                "logweir_kubernetes_events_leader",
                "1 while this replica is the one that reads events.",
                labels,
            ),
            last_success: metrics.held_gauge(
                "logweir_kubernetes_events_last_success_timestamp_seconds",
                "When this replica last stored events, or found that there were no new ones.",
                labels,
            ),
            failures: metrics.counter(
                "logweir_kubernetes_events_failures_total",
                "Failed attempts to read events, or to keep the Lease or the position.",
                labels,
            ),
            gaps: metrics.counter(
                "logweir_kubernetes_events_gaps_total",
                "Times that events may have left the API server before they were read.",
                labels,
            ),
        }
    }

    pub fn succeeded(&self) {
        self.last_success.set(Time::now().seconds());
    }

    pub fn reading_failed(&self, namespace: &str, failure: &Failure) {
        if !matches!(failure, Failure::NotStored) {
            let rights =
                "let the service account list and watch events, as the chart's rbac.events does";
            self.failures.inc();
            tracing::warn!(input = self.input, namespace, error = %failure, advice = advice(failure, rights), "cannot read events, and will try again");
        }
    }

    pub fn keeping_failed(&self, failure: &Failure) {
        self.failures.inc();
        tracing::warn!(input = self.input, error = %failure, advice = advice(failure, LEASE_RIGHTS), "cannot read or write the position of events");
    }

    pub fn gap(&self, namespace: &str, cause: &str) {
        self.gaps.inc();
        tracing::warn!(
            input = self.input,
            namespace,
            cause,
            advice = "keep outages shorter than the API server's --event-ttl",
            "events may be missing"
        );
    }
}

fn advice(failure: &Failure, rights: &'static str) -> &'static str {
    match failure {
        _ if failure.has_status(403) => rights,
        _ if failure.has_status(401) => "check the token or the certificate",
        Failure::Access(_) => "mount the service account's token, or set `api`",
        Failure::Disk(_) => "check the data directory's volume",
        _ => "check the API server, and the network on the way to it",
    }
}
