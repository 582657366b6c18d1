//! One worker's entries, sorted into tenants and streams.

use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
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

/// By a stream's labels as JSON, its entries' times and places.
type Streams = IndexMap<Box<[u8]>, Vec<(Time, Range<usize>)>, RandomState>;

pub struct Push {
    shared: Arc<Shared>,
    runtime: Handle,
    tenants: IndexMap<String, Streams, RandomState>,
    /// The JSON of all entries.
    entries: Vec<u8>,
    label_bytes: usize,
    /// The records as they were written: their tenant, and their count.
    runs: Vec<(usize, usize)>,
}

impl Push {
    pub fn new(shared: Arc<Shared>, runtime: Handle) -> Self {
        let (tenants, entries, label_bytes, runs) = Default::default();
        Self { shared, runtime, tenants, entries, label_bytes, runs }
    }

    fn post(&self, tenant: &str, streams: Streams, entries: &[u8]) -> Judgement {
        if let Some(fault) = tenant_fault(tenant) {
            return Judgement::Tenant(Verdict::Reject(Cause::new("invalid_tenant", fault)));
        }
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(name) = self.shared.compression.name() {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static(name));
        }
        if !tenant.is_empty() {
            headers.insert("x-scope-orgid", tenant.parse().expect("a tenant's characters"));
        }
        let body = body(streams, entries);
        let (size, body) = (body.len(), self.shared.compression.encode_request(body));
        let reply = self.runtime.block_on(self.shared.client.post(headers, body));
        reply::judge(reply, size, &self.shared)
    }
}

fn body(streams: Streams, entries: &[u8]) -> Vec<u8> {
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
        let known = self.tenants.get_index_of(tenant);
        let position =
            known.unwrap_or_else(|| self.tenants.insert_full(tenant.into(), Streams::default()).0);
        self.runs.push((position, records.len()));
        let (shared, streams, out) =
            (&*self.shared, &mut self.tenants[position], &mut self.entries);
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
            let stream = streams.get_index_of(labels).unwrap_or_else(|| {
                self.label_bytes += labels.len() + STREAM_OVERHEAD;
                streams.insert_full(labels.into(), Vec::new()).0
            });
            streams[stream].push((time, start..out.len()));
        }
    }

    fn size(&self) -> usize {
        self.entries.len() + self.label_bytes
    }

    fn commit(&mut self) -> Commit {
        let fresh = Self::new(self.shared.clone(), self.runtime.clone());
        let Self { tenants, entries, runs, .. } = std::mem::replace(self, fresh);
        let (mut verdicts, mut retry_after, mut outage) = (Vec::new(), None, None::<Verdict>);
        for (tenant, streams) in tenants {
            let judgement = match &outage {
                Some(verdict) => Judgement::Tenant(verdict.clone()),
                None => self.post(&tenant, streams, &entries),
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
