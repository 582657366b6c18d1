//! One worker's entries, sorted into tenants and streams.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::runtime::Handle;

use super::reply::{self, Judgement};
use super::{Shared, tenant_fault};
use crate::codec::json;
use crate::event::msgpack::Value;
use crate::event::{Batch, Draft, Time};
use crate::output::{Answer, Cause, Commit, Sink, Verdict};

/// The bytes of JSON around a stream's labels.
const STREAM_OVERHEAD: usize = 24;

/// A stream's labels as JSON, and its entries' times and places.
type Stream = (Arc<[u8]>, Vec<(Time, Range<usize>)>);

#[derive(Default)]
struct Tenant {
    name: String,
    streams: Vec<Stream>,
    positions: HashMap<Arc<[u8]>, usize>,
}

pub struct Push {
    shared: Arc<Shared>,
    runtime: Handle,
    tenants: Vec<Tenant>,
    positions: HashMap<String, usize>,
    /// The JSON of all entries.
    entries: Vec<u8>,
    label_bytes: usize,
    /// The records as they were written: their tenant, and their count.
    runs: Vec<(usize, usize)>,
}

impl Push {
    pub fn new(shared: Arc<Shared>, runtime: Handle) -> Self {
        let (tenants, positions, entries, label_bytes, runs) = Default::default();
        Self { shared, runtime, tenants, positions, entries, label_bytes, runs }
    }

    fn post(&self, tenant: Tenant, entries: &[u8]) -> Judgement {
        if let Some(fault) = tenant_fault(&tenant.name) {
            return Judgement::Tenant(Verdict::Reject(Cause::new("invalid_tenant", fault)));
        }
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(name) = self.shared.compression.name() {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static(name));
        }
        if !tenant.name.is_empty() {
            headers.insert("x-scope-orgid", tenant.name.parse().expect("a tenant's characters"));
        }
        let body = body(tenant.streams, entries);
        let (size, body) = (body.len(), self.shared.compression.encode(body));
        let reply = self.runtime.block_on(self.shared.client.post(headers, body));
        reply::judge(reply, size, &self.shared)
    }
}

fn body(streams: Vec<Stream>, entries: &[u8]) -> Vec<u8> {
    let mut body = br#"{"streams":["#.to_vec();
    for (labels, mut values) in streams {
        values.sort_by_key(|(time, _)| *time);
        body.extend_from_slice(br#"{"stream":"#);
        body.extend_from_slice(&labels);
        body.extend_from_slice(br#","values":["#);
        for (_, place) in values {
            body.extend_from_slice(&entries[place]);
            body.push(b',');
        }
        body.pop();
        body.extend_from_slice(b"]},");
    }
    body.pop();
    body.extend_from_slice(b"]}");
    body
}

impl Sink for Push {
    fn destination<'k>(&self, tenant: &'k str) -> Option<&'k str> {
        Some(tenant).filter(|tenant| !tenant.is_empty())
    }

    fn write(&mut self, tenant: &str, batch: &Batch, records: Range<usize>) {
        let position = self.positions.get(tenant).copied().unwrap_or_else(|| {
            self.tenants.push(Tenant { name: tenant.to_owned(), ..Tenant::default() });
            self.positions.insert(tenant.to_owned(), self.tenants.len() - 1);
            self.tenants.len() - 1
        });
        self.runs.push((position, records.len()));
        let (shared, tenant, out) = (&*self.shared, &mut self.tenants[position], &mut self.entries);
        let (mut label_writer, mut metadata_writer) =
            (shared.labels.writer(), shared.metadata.writer());
        let (mut lines, mut draft) = (shared.format.writer(), Draft::default());
        let [mut labels, mut metadata, mut rest, mut line] = [const { Vec::new() }; 4];
        for record in records.map(|index| batch.record(index)) {
            [&mut labels, &mut metadata, &mut rest, &mut line].into_iter().for_each(Vec::clear);
            draft.open(record.body());
            metadata_writer.write(record, &mut draft, &mut metadata);
            label_writer.write(record, &mut draft, &mut labels);
            for field in &shared.remove {
                draft.remove(field).expect("a removal adds no depth");
            }
            draft.write(&mut rest);
            lines.write_as(record, Value::trusted(&rest), &mut line);

            let (start, time) = (out.len(), record.entry.time);
            out.extend_from_slice(b"[\"");
            out.extend_from_slice(itoa::Buffer::new().format(time.as_signed_nanos()).as_bytes());
            out.extend_from_slice(b"\",");
            json::write_string(out, &line);
            if metadata != b"{}" {
                out.push(b',');
                out.extend_from_slice(&metadata);
            }
            out.push(b']');

            let labels = if labels == b"{}" { &shared.fallback[..] } else { &labels[..] };
            let stream = tenant.positions.get(labels).copied().unwrap_or_else(|| {
                let labels: Arc<[u8]> = labels.into();
                self.label_bytes += labels.len() + STREAM_OVERHEAD;
                tenant.positions.insert(labels.clone(), tenant.streams.len());
                tenant.streams.push((labels, Vec::new()));
                tenant.streams.len() - 1
            });
            tenant.streams[stream].1.push((time, start..out.len()));
        }
    }

    fn size(&self) -> usize {
        self.entries.len() + self.label_bytes
    }

    fn commit(&mut self) -> Commit {
        let fresh = Self::new(self.shared.clone(), self.runtime.clone());
        let Self { tenants, entries, runs, .. } = std::mem::replace(self, fresh);
        let (mut verdicts, mut retry_after, mut outage) = (Vec::new(), None, None::<Verdict>);
        for tenant in tenants {
            let judgement = match &outage {
                Some(verdict) => Judgement::Tenant(verdict.clone()),
                None => self.post(tenant, &entries),
            };
            match judgement {
                Judgement::Split(cause) => return Answer::Split(Verdict::Reject(cause)).into(),
                Judgement::Tenant(verdict) => verdicts.push(verdict),
                Judgement::Outage(cause, pause) => {
                    verdicts.push(outage.insert(Verdict::Retry(cause)).clone());
                    retry_after = pause;
                }
            }
        }
        let answer =
            Answer::of_runs(runs.iter().map(|&(tenant, count)| (&verdicts[tenant], count)));
        Commit { retry_after, ..answer.into() }
    }
}
