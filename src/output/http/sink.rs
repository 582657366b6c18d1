//! One worker's records, sorted by their targets.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use reqwest::header::{HOST, HeaderMap, HeaderValue};
use tokio::runtime::Handle;
use twox_hash::XxHash3_128;

use super::Shared;
use super::body::Pieces;
use super::request::Judgement;
use super::search::{self, Attempt};
use super::target::Target;
use crate::event::Batch;
use crate::net::http_client::parse_header_name;
use crate::output::{Answer, Cause, Commit, Sink, Verdict};
use crate::stage::lua::request::{RequestBuilder, ScriptFault};

/// In one commit. What is left then waits, so that neither a hanging server nor a hanging script
/// costs a timeout for each target or record.
const MAX_TIMEOUTS: usize = 3;

pub struct HttpSink {
    shared: Arc<Shared>,
    runtime: Handle,
    builder: Option<RequestBuilder>,
    pieces: Pieces,
    /// Each key with its records, in the order of their first.
    targets: IndexMap<String, Vec<usize>, RandomState>,
}

/// What the requests of one commit have shown.
#[derive(Default)]
struct Findings {
    /// Why no further request is made.
    outage: Option<Cause>,
    retry_after: Option<Duration>,
    timeouts: usize,
    /// One of several targets has failed, which must not hold up records for the others.
    has_lone_failure: bool,
}

impl HttpSink {
    pub fn new(shared: Arc<Shared>, runtime: Handle) -> Self {
        let builder = shared.script.as_ref().map(|script| script.builder());
        let (pieces, targets) = Default::default();
        Self { shared, runtime, builder, pieces, targets }
    }
}

impl Sink for HttpSink {
    fn write(&mut self, key: &str, batch: &Batch, records: Range<usize>) {
        let known = self.targets.get_index_of(key);
        let position = known.unwrap_or_else(|| self.targets.insert_full(key.into(), Vec::new()).0);
        let first = self.pieces.len();
        self.shared.body.write(batch, records, &mut self.pieces);
        self.targets[position].extend(first..self.pieces.len());
    }

    fn size(&self) -> usize {
        self.pieces.size()
    }

    fn commit(&mut self) -> Commit {
        let Self { shared, runtime, builder, pieces, .. } = self;
        let mut verdicts = vec![Verdict::Delivered; pieces.len()];
        let mut courier = Courier { shared, runtime, builder, pieces, found: Findings::default() };
        for (key, records) in self.targets.drain(..) {
            match shared.targets.of_key(&key) {
                Ok(target) => {
                    let attempt = |chosen: &[usize]| courier.attempt(&key, &target, chosen);
                    search::deliver(records, |it| pieces.get(it).len(), attempt, &mut verdicts);
                }
                Err(cause) => {
                    records.iter().for_each(|&it| verdicts[it] = Verdict::Reject(cause.clone()))
                }
            }
        }
        let Findings { retry_after, has_lone_failure, .. } = courier.found;
        self.pieces.clear();
        let answer = match has_lone_failure {
            true => Answer::Each(verdicts),
            false => Answer::of_runs(verdicts.iter().map(|verdict| (verdict, 1))),
        };
        Commit { retry_after, ..answer.into() }
    }
}

struct Courier<'c> {
    shared: &'c Shared,
    runtime: &'c Handle,
    builder: &'c mut Option<RequestBuilder>,
    pieces: &'c Pieces,
    found: Findings,
}

impl Courier<'_> {
    fn attempt(&mut self, key: &str, target: &Target, chosen: &[usize]) -> Attempt {
        let Shared { requests, targets, .. } = self.shared;
        if let Some(cause) = &self.found.outage {
            return Attempt::Stopped(Verdict::Retry(cause.clone()));
        }
        if let Some(cause) = requests.rests.cause(key) {
            return Attempt::Stopped(Verdict::Park(cause));
        }
        let (body, mut headers) = match self.build(chosen) {
            Ok(request) => request,
            Err(fault) => return self.after_script_fault(fault, chosen),
        };
        if let Some(name) = &requests.idempotency_header {
            headers.insert(name, self.idempotency_key(chosen));
        }
        let (cause, rest) = match self.runtime.block_on(requests.send(target, headers, body)) {
            Judgement::Delivered => return Attempt::Taken,
            Judgement::Refused(cause) => return Attempt::Refused(cause),
            Judgement::TooLarge(cause) => return Attempt::TooLarge(cause),
            Judgement::Later(cause, rest) if targets.are_many() => (cause, rest),
            Judgement::Unreachable(cause) if targets.has_many_hosts() => (cause, None),
            Judgement::Later(cause, rest) => return self.outage(cause, rest),
            Judgement::Unreachable(cause) => return self.outage(cause, None),
        };
        self.found.has_lone_failure = true;
        if cause.reason == Cause::TIMEOUT {
            self.found.timeouts += 1;
            self.found.outage = (self.found.timeouts >= MAX_TIMEOUTS).then(|| cause.clone());
        }
        rest.into_iter().for_each(|rest| requests.rests.begin(key, rest, &cause));
        let is_slow = rest.is_some() || cause.reason == Cause::TIMEOUT;
        Attempt::Stopped(if is_slow { Verdict::Park(cause) } else { Verdict::Retry(cause) })
    }

    fn outage(&mut self, cause: Cause, rest: Option<Duration>) -> Attempt {
        (self.found.outage, self.found.retry_after) = (Some(cause.clone()), rest);
        Attempt::Stopped(Verdict::Retry(cause))
    }

    fn idempotency_key(&self, chosen: &[usize]) -> HeaderValue {
        let ids: Vec<_> =
            chosen.iter().flat_map(|&it| self.pieces.id(it).0.to_le_bytes()).collect();
        format!("{:032x}", XxHash3_128::oneshot(&ids)).try_into().expect("hexadecimal digits")
    }

    fn build(&mut self, chosen: &[usize]) -> Result<(Vec<u8>, HeaderMap), ScriptFault> {
        let (body, mut headers) =
            (self.shared.body.assemble(self.pieces, chosen), HeaderMap::new());
        let Some(builder) = self.builder else { return Ok((body, headers)) };
        let built = builder.build(body)?;
        for (name, value) in built.headers {
            let name = parse_header_name(&name).filter(|name| name != HOST);
            let Some((name, value)) = name.zip(HeaderValue::try_from(value).ok()) else {
                return Err(ScriptFault::bad_result("a header that cannot be sent"));
            };
            headers.insert(name, value);
        }
        Ok((built.body, headers))
    }

    /// Tries the script on each record alone. Halving would meet a record that makes it hang again
    /// and again.
    fn after_script_fault(&mut self, fault: ScriptFault, chosen: &[usize]) -> Attempt {
        let client = &self.shared.requests.client;
        let cause =
            |fault: &ScriptFault| Cause::new(fault.reason, client.hide_secrets(&fault.detail));
        if fault.is_general {
            return self.outage(cause(&fault), None);
        }
        let (mut excluded, mut timeouts) = (Vec::new(), 0);
        for &index in chosen {
            let alone = match chosen.len() {
                1 => Err(fault.clone()),
                _ if timeouts >= MAX_TIMEOUTS => Err(ScriptFault::keeps_timing_out()),
                _ => self.build(&[index]).map(drop),
            };
            let Err(fault) = alone else { continue };
            timeouts += usize::from(fault.reason == ScriptFault::TIMEOUT);
            let verdict = if fault.is_general { Verdict::Park } else { Verdict::Reject };
            excluded.push((index, verdict(cause(&fault))));
        }
        // Then it is their number that the script cannot do with.
        if excluded.is_empty() {
            Attempt::TooLarge(cause(&fault))
        } else {
            Attempt::Excluded(excluded)
        }
    }
}
