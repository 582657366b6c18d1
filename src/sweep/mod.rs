//! Finds the volumes that a StatefulSet's removed replicas have left, and has a Job drain each.
//!
//! It runs apart from the replicas, so that what takes traffic has no right to make pods. It never
//! deletes a claim: that could race with a replica that comes back.

mod cluster;
mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::cluster::Cluster;
use self::plan::State;
use crate::metrics::{Metrics, Reader};
use crate::net::Listener;
use crate::net::http::{self, Request, response};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The exit code of `drain --expect-empty` that trying again would not change.
pub const ONLY_DEAD_LETTERS: u8 = 3;
const ROUND_LIMIT: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: usize = 16;

/// The volumes are as last seen, also while the API server does not answer.
#[derive(Default)]
struct Findings {
    volumes: BTreeMap<String, State>,
    is_current: bool,
}

/// Never ends.
pub async fn run(cluster: &Cluster, every: Duration, listener: Listener) {
    let findings = Arc::<Mutex<Findings>>::default();
    let rounds = async {
        loop {
            let outcome = tokio::time::timeout(ROUND_LIMIT, round(cluster, &findings)).await;
            let outcome = outcome.unwrap_or_else(|_| Err("the API server does not answer".into()));
            if let Err(error) = &outcome {
                tracing::warn!(
                    %error,
                    advice = "check the API server and this pod's role",
                    "the volumes of removed replicas keep their records, but cannot be drained"
                );
            }
            findings.lock().is_current = outcome.is_ok();
            tokio::time::sleep(every).await;
        }
    };
    let connection = |stream, _| {
        let findings = findings.clone();
        let respond = move |request| std::future::ready(respond(&request, &findings.lock()));
        http::serve(stream, http::USUAL_IDLE_TIMEOUT, CancellationToken::new(), respond)
    };
    tokio::join!(rounds, listener.serve(MAX_CONNECTIONS, CancellationToken::new(), connection));
}

async fn round(cluster: &Cluster, findings: &Mutex<Findings>) -> Result<()> {
    let sight = cluster.look().await?;
    let plan = sight.plan();
    let known =
        std::mem::replace(&mut findings.lock().volumes, plan.volumes.iter().cloned().collect());
    for (claim, state) in plan.volumes.iter().filter(|it| known.get(&it.0) != Some(&it.1)) {
        match state {
            State::Stopping => {}
            State::Draining => tracing::info!(claim, "draining a removed replica's volume"),
            State::Empty => tracing::info!(claim, "a removed replica's volume is empty"),
            State::DeadLetters => tracing::warn!(
                claim,
                advice = "see its Job's log; for dead letters, scale up and run `logweir dead-letters ls`",
                "a removed replica's volume keeps dead letters or damaged frames"
            ),
        }
    }
    // One that is refused must not hold up the others.
    let mut outcome = Ok(());
    for action in &plan.actions {
        outcome = outcome.and(cluster.carry_out(action, &sight).await);
    }
    outcome
}

fn respond(request: &Request, findings: &Findings) -> http::Response {
    match request.uri().path() {
        "/metrics" => response(StatusCode::OK, prometheus::TEXT_FORMAT, findings.render()),
        "/healthz" => response(StatusCode::OK, "text/plain", "ok\n"),
        _ => response(StatusCode::NOT_FOUND, "text/plain", "not found\n"),
    }
}

impl Findings {
    fn render(&self) -> String {
        let metrics = Metrics::default();
        let help = "0 if the last search for removed replicas' volumes has failed.";
        metrics.gauge("logweir_sweep_current", help, &[]).set(self.is_current.into());
        for (claim, state) in &self.volumes {
            let (help, labels) =
                ("A volume that has no replica.", [("claim", &**claim), ("state", state.name())]);
            metrics.gauge("logweir_sweep_volume", help, &labels).set(1);
        }
        metrics.render(Reader::Other)
    }
}
