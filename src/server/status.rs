//! What the server tells about itself, as of its last change. The control socket and HTTP read it.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::fluentd::Monitor;
use super::upkeep::Upkeep;
use crate::buffer::Queue;
use crate::net::Address;
use crate::route::RouteTable;

pub(super) struct Status {
    pub listeners: Vec<(String, Address)>,
    pub http: Option<Address>,
    /// The HTTP ports, by their kind.
    pub endpoints: Vec<(String, Address)>,
    pub upkeep: Arc<Upkeep>,
    /// Each input with its route in `table`.
    pub entrances: Vec<(String, usize)>,
    /// As `table` counts them.
    pub outputs: Vec<String>,
    pub table: Arc<RouteTable>,
    pub monitor: Arc<Monitor>,
}

impl Status {
    /// What `logweir status` prints.
    pub fn to_json(&self) -> Value {
        let counts = |queues: &[Arc<Queue>]| -> Map<_, _> {
            queues.iter().map(|queue| (queue.name().to_owned(), queue.records().into())).collect()
        };
        let addresses = |named: &[(String, Address)]| -> Map<_, _> {
            named.iter().map(|(name, address)| (name.clone(), address.to_string().into())).collect()
        };
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "pid": std::process::id(),
            "state": if self.upkeep.stopping.is_cancelled() { "stopping" } else { "running" },
            "http": self.http.as_ref().map(Address::to_string),
            "endpoints": addresses(&self.endpoints),
            "inputs": addresses(&self.listeners),
            "queued_records": counts(&self.upkeep.queues),
            "orphaned_records": counts(&self.upkeep.orphans),
        })
    }
}
