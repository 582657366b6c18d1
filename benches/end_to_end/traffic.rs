//! Everything that a run sends, encoded beforehand so that senders take little CPU from the server.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use crate::record::{NODE_COUNT, PODS, Pod, Record};
use crate::{Result, forward, multiline, otlp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Forward mode, with acks.
    Forward,
    /// The same, but some records are stack traces that are sent line by line.
    Lines,
    /// Forward's Message mode: one record a frame, no acks.
    Message,
    /// Protobuf over HTTP.
    Otlp,
}

impl Protocol {
    /// What stands before a record's sequence number in its document.
    pub fn seq_marker(self) -> &'static str {
        match self {
            Self::Forward | Self::Lines | Self::Message => "\"seq\":",
            Self::Otlp => " seq=",
        }
    }

    pub fn record(self, seq: u64) -> Record {
        let record = Record::new(seq, self.pod(seq));
        if self == Self::Lines { multiline::with_trace(record) } else { record }
    }

    pub fn send(self, address: SocketAddr, frames: &[Vec<u8>]) -> Result<()> {
        match self {
            Self::Forward | Self::Lines => forward::send_with_acks(address, frames),
            Self::Message => forward::send_without_acks(address, frames),
            Self::Otlp => otlp::send(address, frames),
        }
    }

    fn records_per_frame(self) -> u64 {
        match self {
            Self::Forward | Self::Lines | Self::Otlp => 500,
            Self::Message => 1,
        }
    }

    /// The pods take turns, a frame each.
    fn pod(self, seq: u64) -> &'static Pod {
        &PODS[(seq / self.records_per_frame()) as usize % PODS.len()]
    }

    fn encode(self, records: &[Record]) -> Vec<Vec<u8>> {
        match self {
            Self::Forward => vec![forward::forward_frame(records)],
            Self::Lines => multiline::frames(records),
            Self::Message => vec![forward::message_frame(&records[0])],
            Self::Otlp => vec![otlp::request(records)],
        }
    }
}

pub struct Traffic {
    pub protocol: Protocol,
    pub records: u64,
    /// The frames of each sender, in order.
    pub senders: Vec<Vec<Vec<u8>>>,
}

impl Traffic {
    pub fn generate(protocol: Protocol, records: u64) -> Self {
        let per_frame = protocol.records_per_frame();
        let mut senders = vec![Vec::new(); NODE_COUNT];
        for first in (0..records).step_by(per_frame as usize) {
            let batch: Vec<Record> =
                (first..records.min(first + per_frame)).map(|seq| protocol.record(seq)).collect();
            senders[batch[0].pod.node].extend(protocol.encode(&batch));
        }
        Self { protocol, records, senders }
    }

    pub fn records_by_namespace(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for seq in 0..self.records {
            let namespace = self.protocol.pod(seq).namespace;
            *counts.entry(namespace.to_owned()).or_default() += 1;
        }
        counts
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes: usize = self.senders.iter().flatten().map(Vec::len).sum();
        write!(
            f,
            "{} records for {} senders: {:?}, {} a frame, {} B each on the wire",
            self.records,
            self.senders.len(),
            self.protocol,
            self.protocol.records_per_frame(),
            bytes as u64 / self.records,
        )
    }
}
