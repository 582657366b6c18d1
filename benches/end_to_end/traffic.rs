//! Everything that a run sends, encoded beforehand so that senders take little CPU from the server.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use crate::input::{Input, Protocol};
use crate::multiline;
use crate::record::{NODE_COUNT, PODS, Pod, Record};
use crate::shape::Shape;

pub const RECORDS_PER_FRAME: u64 = 500;

/// The pods take turns, a frame each.
pub fn pod_of_frame(number: usize) -> &'static Pod {
    &PODS[number % PODS.len()]
}

pub fn records(seqs: Range<u64>, pod: &'static Pod) -> Vec<Record> {
    seqs.map(|seq| Record::new(seq, pod)).collect()
}

pub struct Traffic {
    pub input: Input,
    pub shape: Shape,
    pub records: u64,
    /// The frames of each sender, in order.
    pub senders: Vec<Vec<Vec<u8>>>,
    /// The sequence numbers in each frame.
    frames: Vec<Range<u64>>,
    pub records_by_namespace: BTreeMap<String, u64>,
}

impl Traffic {
    pub fn empty(input: Input, senders: usize) -> Self {
        Self {
            input,
            shape: Shape::Usual,
            records: 0,
            senders: vec![Vec::new(); senders],
            frames: Vec::new(),
            records_by_namespace: BTreeMap::new(),
        }
    }

    pub fn generate(input: Input, shape: Shape, records: u64) -> Self {
        let mut traffic = Self { shape, ..Self::empty(input, NODE_COUNT) };
        let per_frame = match input.protocol {
            Protocol::Message => 1,
            _ => shape.records_per_frame(),
        };
        while traffic.records < records {
            let node = pod_of_frame(traffic.frames.len()).node;
            let batch = traffic.next_frame(per_frame.min(records - traffic.records));
            match input.protocol {
                Protocol::Traces => traffic.senders[node].extend(multiline::frames(batch)),
                _ => traffic.senders[node].push(input.encode(&batch)),
            }
        }
        traffic
    }

    /// The records of one more frame, for the caller to encode and give to a sender.
    pub fn next_frame(&mut self, len: u64) -> Vec<Record> {
        let (seqs, frame) = (self.records..self.records + len, self.frames.len());
        self.records = seqs.end;
        self.frames.push(seqs.clone());
        let records: Vec<_> = seqs.map(|seq| self.shape.record(seq, frame)).collect();
        for record in &records {
            *self.records_by_namespace.entry(record.pod.namespace.to_owned()).or_default() += 1;
        }
        records
    }

    pub fn record(&self, seq: u64) -> Record {
        let record = self.shape.record(seq, self.frames.partition_point(|seqs| seqs.end <= seq));
        if self.input.protocol == Protocol::Traces { multiline::with_trace(record) } else { record }
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes: usize = self.senders.iter().flatten().map(Vec::len).sum();
        write!(
            f,
            "{} records for {} senders: {:?}, {:?}, {:?}, {} a frame, {} B each on the wire",
            self.records,
            self.senders.len(),
            self.input.protocol,
            self.input.transport,
            self.shape,
            self.records / self.frames.len() as u64,
            bytes as u64 / self.records,
        )
    }
}
