use crate::intake::Port;
use crate::metrics::{Counter, Gauge};

/// The connections of one input.
#[derive(Clone)]
pub struct Gauges {
    pub open: Gauge,
    pub paused: Gauge,
    pub aged: Counter,
    limit: usize,
}

impl Gauges {
    pub fn new(port: &Port, max_connections: usize) -> Self {
        let labels = &[("input", port.name())];
        Self {
            limit: crate::net::connection_limit(max_connections),
            aged: super::door::aged_connections(port),
            open: port.metrics().gauge("logweir_input_connections", "Open connections.", labels),
            paused: port.metrics().gauge(
                "logweir_input_paused_connections",
                "Connections that wait for room in the buffer.",
                labels,
            ),
        }
    }

    pub fn is_at_limit(&self) -> bool {
        self.open.get() >= self.limit as i64
    }
}
