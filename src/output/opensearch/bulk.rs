//! One worker's bulk request, written straight from MessagePack.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use opensearch::http::Method;
use opensearch::http::headers::{CONTENT_TYPE, HeaderName};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::runtime::Handle;

use super::data_stream::Obstacle;
use super::{RequestCompression, Shared, reply};
use crate::codec::json;
use crate::event::{Batch, FieldPath};
use crate::output::{Answer, Cause, Commit, DocumentWriter, Sink, Verdict};

/// A longer id would fail the whole request.
const MAX_ID_BYTES: usize = 512;

pub struct Bulk {
    shared: Arc<Shared>,
    runtime: Handle,
    writer: DocumentWriter,
    body: Vec<u8>,
    documents: usize,
    /// The indices of the documents, in runs.
    indices: Vec<(String, usize)>,
    /// Records that are not in the body: how many documents precede them, their number, and why.
    left_out: Vec<(usize, usize, String, Cause)>,
    failure: Option<Cause>,
}

impl Bulk {
    pub fn new(shared: Arc<Shared>, runtime: Handle) -> Self {
        Self {
            shared,
            runtime,
            writer: DocumentWriter::default(),
            body: Vec::new(),
            documents: 0,
            indices: Vec::new(),
            left_out: Vec::new(),
            failure: None,
        }
    }

    /// Why nothing can be written to `name` yet.
    fn obstacle(&mut self, name: &str) -> Option<Cause> {
        let streams =
            self.shared.data_streams.as_ref().filter(|streams| !streams.is_known(name))?;
        let known =
            self.left_out.iter().find(|(_, _, failed, _)| failed == name).map(|(.., cause)| cause);
        if let Some(cause) = self.failure.as_ref().or(known) {
            return Some(cause.clone());
        }
        Some(match self.runtime.block_on(streams.ensure(&self.shared.cluster, name)).err()? {
            Obstacle::Cluster(cause) => self.failure.insert(cause).clone(),
            Obstacle::Name(cause) => cause,
        })
    }

    fn send(&self, body: Bytes, documents: usize) -> Commit {
        self.runtime.block_on(async {
            match &self.shared.repair {
                Some(repair) => repair.send(&self.shared, body, documents, &self.indices).await,
                None => self.shared.post(body, documents).await,
            }
        })
    }
}

impl Shared {
    pub(super) async fn post(&self, request: Bytes, documents: usize) -> Commit {
        let mut body = request.clone();
        let mut headers = vec![(CONTENT_TYPE, "application/x-ndjson")];
        if self.compression == RequestCompression::Gzip {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            body = encoder
                .write_all(&body)
                .and_then(|()| encoder.finish())
                .expect("writing to a vector cannot fail")
                .into();
            headers.push((HeaderName::from_static("content-encoding"), "gzip"));
        }
        // Without a timeout of its own, one index with no primary holds the whole reply for 60 s.
        let patience = (self.cluster.timeout / 12).min(Duration::from_secs(1)).as_millis();
        let mut path = format!("/_bulk?filter_path={}&timeout={patience}ms", reply::FILTER);
        if let Some(pipeline) = &self.pipeline {
            path.push_str("&pipeline=");
            path.extend(utf8_percent_encode(pipeline, NON_ALPHANUMERIC));
        }
        match self.cluster.send(Method::Post, &path, &headers, Some(body)).await {
            Ok(reply) => {
                let (answer, already_there) = reply::judge(&reply, &request, documents);
                self.duplicates.inc_by(already_there);
                Commit { retry_after: reply.retry_after, ..answer.into() }
            }
            Err(cause) => Answer::Failed(cause).into(),
        }
    }
}

impl Sink for Bulk {
    fn write(&mut self, index: &str, batch: &Batch, records: Range<usize>) {
        if let Some(cause) = self.obstacle(index) {
            return self.left_out.push((self.documents, records.len(), index.to_owned(), cause));
        }
        self.documents += records.len();
        match self.indices.last_mut() {
            Some((last, count)) if last == index => *count += records.len(),
            _ => self.indices.push((index.to_owned(), records.len())),
        }
        let mut action = Vec::with_capacity(index.len() * 6 + 128);
        action.extend_from_slice(br#"{"create":{"_index":"#);
        json::write_string(&mut action, index.as_bytes());
        action.extend_from_slice(br#","_id":"#);
        let (mut id_field, mut own_id) =
            (self.shared.id_field.as_ref().map(FieldPath::reader), Vec::new());
        let mut documents = self.writer.documents(&self.shared.shape, &mut self.body);
        for record in records.map(|index| batch.record(index)) {
            documents.put(&action);
            let id = id_field.as_mut().and_then(|field| field.find(record.body())?.token().bytes());
            if let Some(id) =
                id.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()) && str::from_utf8(id).is_ok())
            {
                own_id.clear();
                json::write_string(&mut own_id, id);
                documents.put(&own_id);
                documents.put(b"}}\n");
            } else {
                documents.put(b"\"");
                documents.put(&record.entry.id.text());
                documents.put(b"\"}}\n");
            }
            documents.write(record);
            documents.put(b"\n");
        }
    }

    fn size(&self) -> usize {
        self.body.len()
    }

    fn commit(&mut self) -> Commit {
        let (body, documents, left_out) = (
            std::mem::take(&mut self.body),
            std::mem::take(&mut self.documents),
            std::mem::take(&mut self.left_out),
        );
        let body = Bytes::from(body);
        let mut commit = match self.failure.take() {
            Some(cause) => Answer::Failed(cause).into(),
            None if documents == 0 => Answer::Delivered.into(),
            None => self.send(body.clone(), documents),
        };
        self.indices.clear();
        // Under load the space is used again, which spares its page faults. A trickle gives it up.
        if let Some(used) = body.try_into_mut().ok().filter(|used| used.len() > used.capacity() / 8)
        {
            self.body = used.into();
            self.body.clear();
        }
        let mut sent = match commit.answer {
            Answer::Delivered if !left_out.is_empty() => {
                vec![Verdict::Delivered; documents].into_iter()
            }
            Answer::Each(verdicts) => verdicts.into_iter(),
            _ => return commit,
        };
        let mut verdicts = Vec::new();
        for (preceding, count, _, cause) in left_out {
            let taken = documents - sent.len();
            verdicts.extend(sent.by_ref().take(preceding - taken));
            verdicts.extend(std::iter::repeat_n(Verdict::Park(cause), count));
        }
        verdicts.extend(sent);
        commit.answer = Answer::Each(verdicts);
        commit
    }
}
