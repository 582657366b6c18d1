//! Everything that a run sends, encoded beforehand so that senders take little CPU from the server.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;

use crate::record::{NODE_COUNT, PODS, Pod, Record};
use crate::{Result, forward, http, multiline, otlp, text_inputs};

pub const RECORDS_PER_FRAME: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Forward mode, with acks.
    Forward,
    /// The same without metadata, which Fluentd refuses.
    Plain,
    /// The same, but some records are stack traces that are sent line by line.
    Lines,
    /// Forward's Message mode: one record a frame, no acks.
    Message,
    /// Protobuf over HTTP.
    Otlp,
    /// Arrays of JSON over HTTP.
    Json,
    /// RFC 5424 over TCP.
    Syslog,
    /// Lines of JSON, in a file for each sender.
    Files,
}

impl Protocol {
    /// What stands before a record's sequence number in its document.
    pub fn seq_marker(self) -> &'static str {
        match self {
            Self::Forward
            | Self::Plain
            | Self::Lines
            | Self::Message
            | Self::Json
            | Self::Files => "\"seq\":",
            Self::Otlp | Self::Syslog => " seq=",
        }
    }

    pub fn send(self, address: SocketAddr, frames: &[Vec<u8>]) -> Result<()> {
        match self {
            Self::Forward | Self::Plain | Self::Lines => {
                forward::send_with_acks(&http::connect(address)?, frames)
            }
            Self::Message | Self::Syslog => forward::send_without_acks(address, frames),
            Self::Otlp | Self::Json => otlp::send(address, frames),
            Self::Files => Err("files have no address".into()),
        }
    }

    fn records_per_frame(self) -> u64 {
        match self {
            Self::Message => 1,
            _ => RECORDS_PER_FRAME,
        }
    }

    pub fn encode(self, records: &[Record]) -> Vec<u8> {
        match self {
            Self::Forward | Self::Lines => forward::forward_frame(&records[0].pod.tag, records),
            Self::Plain => forward::plain_frame(&records[0].pod.tag, records),
            Self::Message => forward::message_frame(&records[0]),
            Self::Otlp => otlp::request(records),
            Self::Json => text_inputs::request(records),
            Self::Syslog => text_inputs::messages(records),
            Self::Files => text_inputs::lines(records),
        }
    }
}

/// The pods take turns, a frame each.
pub fn pod_of_frame(number: usize) -> &'static Pod {
    &PODS[number % PODS.len()]
}

pub fn records(seqs: Range<u64>, pod: &'static Pod) -> Vec<Record> {
    seqs.map(|seq| Record::new(seq, pod)).collect()
}

pub struct Traffic {
    pub protocol: Protocol,
    pub records: u64,
    /// The frames of each sender, in order.
    pub senders: Vec<Vec<Vec<u8>>>,
    /// The sequence numbers in each frame.
    frames: Vec<Range<u64>>,
}

impl Traffic {
    pub fn empty(protocol: Protocol, senders: usize) -> Self {
        Self { protocol, records: 0, senders: vec![Vec::new(); senders], frames: Vec::new() }
    }

    pub fn generate(protocol: Protocol, records: u64) -> Self {
        let mut traffic = Self::empty(protocol, NODE_COUNT);
        while traffic.records < records {
            let batch =
                traffic.next_frame(protocol.records_per_frame().min(records - traffic.records));
            let frames = &mut traffic.senders[batch[0].pod.node];
            match protocol {
                Protocol::Lines => frames.extend(multiline::frames(batch)),
                _ => frames.push(protocol.encode(&batch)),
            }
        }
        traffic
    }

    /// The records of one more frame, for the caller to encode and give to a sender.
    pub fn next_frame(&mut self, len: u64) -> Vec<Record> {
        let (seqs, pod) = (self.records..self.records + len, pod_of_frame(self.frames.len()));
        self.records = seqs.end;
        self.frames.push(seqs.clone());
        records(seqs, pod)
    }

    pub fn record(&self, seq: u64) -> Record {
        let record =
            Record::new(seq, pod_of_frame(self.frames.partition_point(|seqs| seqs.end <= seq)));
        if self.protocol == Protocol::Lines { multiline::with_trace(record) } else { record }
    }

    pub fn records_by_namespace(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for (number, seqs) in self.frames.iter().enumerate() {
            let namespace = pod_of_frame(number).namespace;
            *counts.entry(namespace.to_owned()).or_default() += seqs.end - seqs.start;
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
            self.records / self.frames.len() as u64,
            bytes as u64 / self.records,
        )
    }
}
