//! What an input sees of the intake. A port outlives reloads, and each job finds its route in the
//! pipeline that it runs on.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::pauses::{self, Pauses};
use super::{Feed, Hub, Inbox};
use crate::buffer::Ticket;
use crate::metrics::{Counter, Histogram, Metrics};
use crate::net::{Peer, Sockets};

/// Tells an input from an earlier one of its name, whose connections are still ending.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PortId(u64);

/// Of a type that only the input knows.
pub type InputSettings = Arc<dyn Any + Send + Sync>;

/// What a pipeline says about a port.
pub struct Approach {
    pub route: usize,
    pub settings: Option<InputSettings>,
}

impl Approach {
    pub(super) fn settings<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.settings.clone()?.downcast().ok()
    }
}

pub(super) struct Entrance {
    hub: Arc<Hub>,
    pub id: PortId,
    pub name: String,
    /// A stopped input holds no sender back, so that what they have written can be stored.
    stop: CancellationToken,
    is_closed: AtomicBool,
    pub pauses: Pauses,
    pub records: Counter,
    pub unacked: Counter,
    pub bytes: Counter,
    ack_seconds: Histogram,
}

pub(super) fn records_counter(metrics: &Metrics, input: &str) -> Counter {
    metrics.counter("logweir_input_records_total", "Records received.", &[("input", input)])
}

/// One input's access to the intake.
#[derive(Clone)]
pub struct Port(Arc<Entrance>, Sockets);

impl Port {
    pub(super) fn new(
        hub: Arc<Hub>,
        input: &str,
        sockets: Sockets,
        stop: CancellationToken,
    ) -> Self {
        static PORTS: AtomicU64 = AtomicU64::new(0);
        let (metrics, labels) = (&hub.metrics, &[("input", input)]);
        let entrance = Entrance {
            id: PortId(PORTS.fetch_add(1, Ordering::Relaxed)),
            name: input.to_owned(),
            stop,
            is_closed: AtomicBool::new(false),
            pauses: Pauses::default(),
            records: records_counter(metrics, input),
            unacked: metrics.counter(
                "logweir_input_unacked_records_total",
                "Records received that asked for no ack.",
                labels,
            ),
            bytes: metrics.counter(
                "logweir_input_bytes_total",
                "Bytes of MessagePack in the records received.",
                labels,
            ),
            ack_seconds: metrics.latency(
                "logweir_input_ack_seconds",
                "Time from a whole frame to its being synced.",
                labels,
            ),

            hub,
        };
        Self(Arc::new(entrance), sockets)
    }

    /// The same entrance, for the input's next settings.
    #[must_use]
    pub fn with_sockets(&self, sockets: Sockets) -> Self {
        Self(self.0.clone(), sockets)
    }

    pub fn id(&self) -> PortId {
        self.0.id
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Where the input gets its sockets, so that a reload can pass them on.
    pub fn sockets(&self) -> &Sockets {
        &self.1
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.hub.metrics
    }

    /// For an input that keeps a file of its own.
    pub fn data_dir(&self) -> &std::path::Path {
        &self.0.hub.memory.spool_folder
    }

    /// Like [`Feed::settings`], but a reload may come before the next job.
    pub fn settings<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.hub.current().entrances.get(&self.0.id)?.settings()
    }

    pub fn inbox(&self) -> Inbox {
        Inbox::new(self.0.hub.memory.clone())
    }

    /// While this is false, every frame is admitted.
    pub fn under_pressure(&self) -> bool {
        (self.0.hub.budget.under_pressure() || self.0.pauses.has_any())
            && !self.0.stop.is_cancelled()
    }

    pub fn admits(&self, peer: Peer, tag: &str) -> bool {
        !self.under_pressure() || (!self.0.pauses.holds(peer, tag) && self.has_room_for(tag))
    }

    fn has_room_for(&self, tag: &str) -> bool {
        !self.0.hub.budget.under_pressure() || {
            let shared = self.0.hub.current();
            shared.entrances.get(&self.0.id).is_none_or(|way| shared.gate.admits(way.route, tag))
        }
    }

    /// Waits until a frame of `tag` is admitted.
    pub async fn admission(&self, peer: Peer, tag: &str) {
        let mut changes = self.0.hub.budget.changes();
        let admitted = async {
            while !self.admits(peer, tag) {
                // A penalty ends without any change.
                let is_paused = self.0.pauses.has_any();
                let patience = if is_paused { pauses::LOOK_EVERY } else { Duration::from_secs(1) };
                let _ = tokio::time::timeout(patience, changes.changed()).await;
            }
        };
        self.0.stop.run_until_cancelled(admitted).await;
    }

    /// Makes [`Port::submit`] take no more jobs.
    pub fn close(&self) {
        self.0.is_closed.store(true, Ordering::Relaxed);
    }

    /// Runs `decode` on a worker, which routes and queues what it feeds. `None` means that this
    /// did not finish, and nothing may be acked.
    pub async fn submit<T: Send + 'static>(
        &self,
        peer: Peer,
        decode: impl FnOnce(&mut Feed<'_>) -> T + Send + 'static,
    ) -> Option<(T, Receipt)> {
        if self.0.is_closed.load(Ordering::Relaxed) {
            return None;
        }
        let (entrance, started) = (self.0.clone(), Instant::now());
        let (result, tickets) =
            self.0.hub.jobs.run(move |worker| worker.feed(&entrance, peer, decode)).await?;
        Some((result, Receipt { tickets, started, seconds: self.0.ack_seconds.clone() }))
    }

    /// Counts and logs a connection, frame or request that was turned away. `cause` must not quote
    /// a record.
    pub fn report_refusal(
        &self,
        reason: &'static str,
        peer: impl std::fmt::Display,
        cause: impl std::fmt::Display,
    ) {
        let labels = &[("input", self.name()), ("reason", reason)];
        self.metrics()
            .counter(
                "logweir_input_refusals_total",
                "Connections, frames and requests that were turned away.",
                labels,
            )
            .inc();
        tracing::warn!(input = self.name(), %peer, reason, error = %cause, advice = advice_on(reason), "a sender was refused; what was refused is neither stored nor acked");
    }
}

fn advice_on(refusal: &str) -> &'static str {
    match refusal {
        "tls" => "check that both sides have TLS on, and trust each other's certificates",
        "handshake" => {
            "give the sender this input's shared key, and its user and password if it has any"
        }
        "unauthorized" => "give the sender this input's token, or allow its address",
        "proxy" => {
            "send through a balancer that has the PROXY protocol on, and that proxy_protocol trusts"
        }
        "too_large" => "make the sender send less at once, or raise the input's limit",
        "buffer_full" => "see the warning about the full queue",
        "unavailable" => "see the errors before this line",
        "cut_short" | "idle" => "check the sender's log, and the network between",
        _ => "if the peer is one of your senders, check its protocol and port",
    }
}

/// Tells when everything that a job fed is synced.
pub struct Receipt {
    tickets: Vec<Ticket>,
    started: Instant,
    seconds: Histogram,
}

impl Receipt {
    pub async fn synced(self) {
        for ticket in &self.tickets {
            ticket.synced().await;
        }
        self.seconds.observe(self.started.elapsed().as_secs_f64());
    }
}
