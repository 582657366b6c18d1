//! One worker's requests: one for each cluster that its records go to, which is nearly always one.
//! With `index_in_url` there is one for each index.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;

use super::Shared;
use super::bulk::ItemWriter;
use super::setup::Obstacle;
use super::site::Site;
use super::target::Target;
use crate::event::Batch;
use crate::output::{Answer, Cause, Commit, Sink, Verdict};

pub struct Requests {
    shared: Arc<Shared>,
    runtime: Handle,
    writer: ItemWriter,
    requests: Vec<Request>,
    /// What became of the records that were written, in runs.
    shares: Vec<(Share, usize)>,
    /// The partitions that could not be set up since the last commit, and why.
    unready: foldhash::HashMap<String, Cause>,
    /// The space of an earlier body.
    spare: Vec<u8>,
}

struct Request {
    site: Arc<Site>,
    /// The only index that it takes, if its URL names one.
    only: Option<String>,
    body: Vec<u8>,
    /// The indices of the documents, in runs.
    indices: Vec<(String, usize)>,
    /// The cluster did not answer while it was being set up.
    failure: Option<Cause>,
}

#[derive(PartialEq)]
enum Share {
    InRequest(usize),
    Unsent(Verdict),
}

impl Requests {
    pub fn new(shared: Arc<Shared>, runtime: Handle) -> Self {
        Self {
            shared,
            runtime,
            writer: ItemWriter::default(),
            requests: Vec::new(),
            shares: Vec::new(),
            unready: foldhash::HashMap::default(),
            spare: Vec::new(),
        }
    }

    /// The position of the request that takes the target's records, once its cluster is ready.
    fn request_for(&mut self, target: Target<'_>) -> Result<usize, Verdict> {
        let site = self.shared.sites.of(target)?;
        let only = self.shared.sites.has_index_in_url().then(|| target.index());
        let fits = |it: &Request| Arc::ptr_eq(&it.site, &site) && it.only.as_deref() == only;
        let position = self.requests.iter().position(fits).unwrap_or_else(|| {
            let (body, only) = (std::mem::take(&mut self.spare), only.map(str::to_owned));
            self.requests.push(Request { site, only, body, indices: Vec::new(), failure: None });
            self.requests.len() - 1
        });
        let Request { site, failure, .. } = &mut self.requests[position];
        if self.shared.setup.is_done(site, target) {
            return Ok(position);
        }
        if let Some(cause) = failure.as_ref().or(self.unready.get(target.0)) {
            return Err(Verdict::Park(cause.clone()));
        }
        let cause = match self.runtime.block_on(self.shared.setup.run(site, target)) {
            Ok(()) => return Ok(position),
            Err(Obstacle::Cluster(cause)) => failure.insert(cause),
            Err(Obstacle::Name(cause)) => self.unready.entry(target.0.to_owned()).or_insert(cause),
        };
        Err(Verdict::Park(cause.clone()))
    }

    fn note(&mut self, share: Share, records: usize) {
        match self.shares.last_mut() {
            Some((last, count)) if *last == share => *count += records,
            _ if records == 0 => {}
            _ => self.shares.push((share, records)),
        }
    }

    /// Also gives the number of documents.
    fn send(&mut self, Request { site, body, indices, failure, .. }: Request) -> (Commit, usize) {
        let (body, documents) = (Bytes::from(body), indices.iter().map(|(_, count)| count).sum());
        let commit = match (failure, &self.shared.repair) {
            (Some(cause), _) => Answer::Failed(cause).into(),
            _ if documents == 0 => Answer::Delivered.into(),
            (_, Some(repair)) => {
                self.runtime.block_on(repair.send(&site, body.clone(), documents, &indices))
            }
            (_, None) => self.runtime.block_on(site.post(body.clone(), documents)),
        };
        // Under load the space is used again, which spares its page faults. A trickle gives it up.
        if let Some(used) = body.try_into_mut().ok().filter(|used| used.len() > used.capacity() / 8)
        {
            self.spare = used.into();
            self.spare.clear();
        }
        (commit, documents)
    }
}

impl Sink for Requests {
    fn destination<'k>(&self, partition: &'k str) -> Option<&'k str> {
        Some(Target(partition).index())
    }

    fn write(&mut self, partition: &str, batch: &Batch, records: Range<usize>) {
        let (target, count) = (Target(partition), records.len());
        let position = match self.request_for(target) {
            Ok(position) => position,
            Err(verdict) => return self.note(Share::Unsent(verdict), count),
        };
        let (Request { body, indices, .. }, mut skipped) =
            (&mut self.requests[position], Vec::new());
        self.writer.write(&self.shared, target, (batch, records), body, |at| skipped.push(at));
        match indices.last_mut() {
            Some((last, documents)) if last == target.index() => {
                *documents += count - skipped.len()
            }
            _ => indices.push((target.index().to_owned(), count - skipped.len())),
        }
        let mut next = 0;
        for at in skipped {
            self.note(Share::InRequest(position), at - next);
            let cause = Cause::new("missing_id", "the record has no id of 1 to 512 bytes");
            self.note(Share::Unsent(Verdict::Reject(cause)), 1);
            next = at + 1;
        }
        self.note(Share::InRequest(position), count - next);
    }

    fn size(&self) -> usize {
        self.requests.iter().map(|request| request.body.len()).sum()
    }

    fn commit(&mut self) -> Commit {
        let (requests, shares) =
            (std::mem::take(&mut self.requests), std::mem::take(&mut self.shares));
        self.unready.clear();
        let (is_fixed, is_whole) =
            (self.shared.sites.is_fixed(), matches!(shares[..], [(Share::InRequest(_), _)]));
        let mut answers = Vec::new();
        for request in requests {
            let names_index = request.only.is_some();
            let (commit, documents) = self.send(request);
            answers.push(match commit.answer {
                // One host or index of many must not hold up the others.
                Answer::Failed(cause)
                    if !is_fixed || (names_index && cause.reason == "forbidden") =>
                {
                    tracing::warn!(reason = cause.reason, error = cause.detail, advice = "check that host, and the rights of the output's user", "a host or an index takes no records for now; they are parked and sent again");
                    vec![Verdict::Park(cause); documents].into_iter()
                }
                Answer::Delivered if !is_whole => vec![Verdict::Delivered; documents].into_iter(),
                Answer::Each(verdicts) if !is_whole => verdicts.into_iter(),
                // Repeating the requests that went before this one does no harm.
                _ => return commit,
            });
        }
        let mut verdicts = Vec::new();
        for (share, count) in shares {
            match share {
                Share::InRequest(position) => {
                    verdicts.extend(answers[position].by_ref().take(count))
                }
                Share::Unsent(verdict) => verdicts.extend(repeat_n(verdict, count)),
            }
        }
        Answer::Each(verdicts).into()
    }
}
