//! One worker's entries, sorted into tenants and streams.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::runtime::Handle;

use super::reply::{self, Judgement};
use super::{Shared, tenant_fault};
use crate::codec::json;
use crate::event::msgpack::Value;
use crate::event::{Batch, Draft, RecordId};
use crate::output::document::Stamp;
use crate::output::{Answer, Cause, Commit, DocumentWriter, Sink, Verdict};

/// The bytes of JSON around a stream's labels.
const STREAM_OVERHEAD: usize = 24;
/// The same around an entry's line, with its time.
const TIME_OVERHEAD: usize = 24;

/// By a stream's labels as JSON, its entries.
type Streams = IndexMap<Box<[u8]>, Vec<Entry>, RandomState>;

struct Entry {
    id: RecordId,
    /// In nanoseconds since 1970.
    time: i128,
    /// Of its line and metadata, in the JSON of all entries.
    place: Range<usize>,
    line_end: usize,
}

pub struct Push {
    shared: Arc<Shared>,
    runtime: Handle,
    tenants: IndexMap<String, Streams, RandomState>,
    /// The JSON of all entries, without their times.
    entries: Vec<u8>,
    /// What labels and times add to that.
    other_bytes: usize,
    /// The records as they were written: their tenant, and their count.
    runs: Vec<(usize, usize)>,
}

impl Push {
    pub fn new(shared: Arc<Shared>, runtime: Handle) -> Self {
        let (tenants, entries, other_bytes, runs) = Default::default();
        Self { shared, runtime, tenants, entries, other_bytes, runs }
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
    let sizes = streams.iter().map(|(labels, values)| {
        let lines = values.iter().map(|entry| entry.place.len() + TIME_OVERHEAD + 1);
        labels.len() + STREAM_OVERHEAD + lines.sum::<usize>()
    });
    let mut body = Vec::with_capacity(STREAM_OVERHEAD + sizes.sum::<usize>());
    body.extend_from_slice(br#"{"streams":["#);
    for (labels, mut values) in streams {
        sort_and_keep_apart(&mut values, entries);
        body.extend_from_slice(br#"{"stream":"#);
        body.extend_from_slice(&labels);
        body.extend_from_slice(br#","values":["#);
        for Entry { time, place, .. } in values {
            body.extend_from_slice(b"[\"");
            body.extend_from_slice(itoa::Buffer::new().format(time).as_bytes());
            body.extend_from_slice(b"\",");
            body.extend_from_slice(&entries[place]);
            body.extend_from_slice(b"],");
        }
        body.pop();
        body.extend_from_slice(b"]},");
    }
    body.pop();
    body.extend_from_slice(b"]}");
    body
}

/// Loki merges entries with the same time and line, as repeated lines have where times are whole
/// seconds. So each repeat gets one more nanosecond, unless it is the same record again.
fn sort_and_keep_apart(values: &mut [Entry], entries: &[u8]) {
    values.sort_by_key(|entry| entry.time);
    for peers in values.chunk_by_mut(|a, b| a.time == b.time).filter(|peers| peers.len() > 1) {
        let (mut repeats, mut delays) = (HashMap::default(), HashMap::default());
        for Entry { id, time, place, line_end } in peers {
            *time += *delays.entry(*id).or_insert_with(|| {
                *repeats
                    .entry(&entries[place.start..*line_end])
                    .and_modify(|it| *it += 1)
                    .or_insert(0_i128)
            });
        }
    }
    values.sort_by_key(|entry| entry.time);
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
        let mut documents = DocumentWriter::default();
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
            let fields = Value::trusted(&rest);
            let has_surroundings = record.metadata().is_some() || record.group().is_some();
            match shared.otel_shape.as_ref().filter(|_| has_surroundings) {
                Some(shape) => {
                    documents.documents(shape, &mut line).write_as(record, fields, Stamp::Omitted)
                }
                None => lines.write_as(record, fields, &mut line),
            }

            let (start, time) = (out.len(), record.entry.time.as_signed_nanos());
            json::write_string(out, &line);
            let line_end = out.len();
            if metadata != b"{}" {
                out.push(b',');
                out.extend_from_slice(&metadata);
            }
            self.other_bytes += TIME_OVERHEAD;

            let labels = if labels == b"{}" { &shared.fallback[..] } else { &labels[..] };
            let stream = streams.get_index_of(labels).unwrap_or_else(|| {
                self.other_bytes += labels.len() + STREAM_OVERHEAD;
                streams.insert_full(labels.into(), Vec::new()).0
            });
            streams[stream].push(Entry {
                id: record.entry.id,
                time,
                place: start..out.len(),
                line_end,
            });
        }
    }

    fn size(&self) -> usize {
        self.entries.len() + self.other_bytes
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
