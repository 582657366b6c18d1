//! Limits the rate of each key, and its share of the buffer.
//!
//! All workers share one ledger, and lock it once for each batch, after reading its keys.
//! Nothing here waits: to slow a key, its records pass and the intake pauses their senders.

mod bucket;
mod ledger;
mod rate;
mod report;
mod settings;
mod throttles;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
pub use rate::Rate;
pub use settings::Settings;
pub use throttles::Standing;

use self::ledger::{Account, Ledger};
use self::report::{Cause, Report};
use self::settings::{Excess, Policy, cut};
use super::{Emitter, Forecast, Resume, Stage, StageContext, StageFactory, TagSketch, To};
use crate::event::{Batch, Entry, Record, Slice};
use crate::metrics::{Counter, Gauge, Owner};
use crate::settings::{Period, Result, Spanned};

/// The key of all records in a step without `key`.
const EVERYTHING: &str = "all";

#[derive(Clone)]
pub struct Quota {
    step: Arc<str>,
    policy: Arc<Policy>,
    ledger: Arc<Mutex<Ledger>>,
    excess_records: Counter,
    excess_bytes: Counter,
    keys: Gauge,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<Quota> {
    let (policy, metrics) = (Policy::new(settings)?, context.metrics);
    let labels = [("step", context.name), ("action", policy.excess.name())];
    Ok(Quota {
        step: context.name.into(),
        policy: policy.into(),
        ledger: Arc::new(Ledger::new(context.name, metrics.owners().clone()).into()),
        excess_records: metrics.counter(
            "logweir_quota_excess_records_total",
            "Records over a quota.",
            &labels,
        ),
        excess_bytes: metrics.counter(
            "logweir_quota_excess_bytes_total",
            "Bytes of MessagePack in the records over a quota.",
            &labels,
        ),
        keys: metrics.gauge("logweir_quota_keys", "Keys that a quota tracks.", &labels[..1]),
    })
}

impl StageFactory for Quota {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }

    fn retags(&self) -> bool {
        matches!(self.policy.excess, Excess::Route(_))
    }

    fn forecast(&self, tag: &TagSketch, _: bool) -> Forecast {
        Forecast::to_routes(self.routes().len(), tag)
    }

    fn routes(&self) -> Vec<Spanned<String>> {
        match &self.policy.excess {
            Excess::Route(route) => vec![route.clone()],
            _ => Vec::new(),
        }
    }

    fn inherit(&mut self, earlier: &dyn StageFactory) {
        if let Some(earlier) = earlier.quota() {
            self.ledger = earlier.ledger.clone();
        }
    }

    fn quota(&self) -> Option<&Quota> {
        Some(self)
    }
}

impl Stage for Quota {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let (now, Policy { key, usual, overrides, .. }) = (Instant::now(), &*self.policy);
        if usual.is_free() && overrides.is_empty() && self.ledger.lock().throttles.is_empty() {
            return batch.records().for_each(|record| out.pass(*record.entry));
        }
        let Some(template) = key else {
            return self.judge_all([(EVERYTHING, 0..batch.len())], batch, now, out);
        };
        let keyed = if template.uses_fields() { batch.len() } else { 1 };
        let (mut renderer, mut keys, mut key) = (template.renderer(), String::new(), String::new());
        // Neighbours with the same key: its place in `keys`, and theirs in the batch.
        let mut runs: Vec<(Range<usize>, Range<usize>)> = Vec::new();
        for (position, record) in batch.records().take(keyed).enumerate() {
            key.clear();
            let mut escaped = 0..self.policy.escaped_values;
            renderer.write(record, &mut key, |key, start| {
                if escaped.next().is_some() && key[start..].contains(['/', '%']) {
                    let value = key[start..].replace('%', "%25").replace('/', "%2F");
                    key.replace_range(start.., &value);
                }
            });
            let key = cut(&key);
            match runs.last_mut() {
                Some((last, _)) if keys[last.clone()] == *key => continue,
                Some((_, records)) => records.end = position,
                None => {}
            }
            runs.push((keys.len()..keys.len() + key.len(), position..batch.len()));
            keys.push_str(key);
        }
        self.judge_all(runs.into_iter().map(|(key, run)| (&keys[key], run)), batch, now, out);
    }

    fn tick(&mut self, now: Instant, out: &mut Emitter<'_>) {
        let every = self.policy.report_every;
        self.review(now, |report| now.saturating_duration_since(report.since) >= every, out);
    }

    fn close(&mut self, out: &mut Emitter<'_>) {
        self.review(Instant::now(), |_| true, out);
        // A successor that still slows them will do so again at their next frame.
        for account in self.ledger.lock().accounts.values_mut() {
            account.rate_brake.release();
            account.share_brake.release();
        }
        self.keys.set(0);
    }
}

/// Marks neighbouring records with their owner, for the queues that they reach.
struct Marker {
    owner: Owner,
    /// The last record's marks, before and after.
    last: Option<(Slice, Slice)>,
}

impl Marker {
    fn new(owner: Owner) -> Self {
        Self { owner, last: None }
    }

    fn marked(&mut self, record: Record<'_>, out: &mut Emitter<'_>) -> Entry {
        let before = record.entry.stream;
        let stream = match self.last {
            Some((known, after)) if known == before => after,
            _ if Owner::all_in(record.stream()).any(|owner| owner == self.owner) => before,
            _ => out.write(|marks| {
                marks.extend_from_slice(record.stream());
                self.owner.write_mark(marks);
            }),
        };
        self.last = Some((before, stream));
        Entry { stream, ..*record.entry }
    }
}

impl Quota {
    /// Whether any key has a `max_buffered`.
    pub fn has_shares(&self) -> bool {
        let Policy { usual, overrides, .. } = &*self.policy;
        overrides.values().chain([usual]).any(|terms| terms.max_buffered.is_some())
    }

    fn judge_all<'k>(
        &self,
        runs: impl IntoIterator<Item = (&'k str, Range<usize>)>,
        batch: &Batch,
        now: Instant,
        out: &mut Emitter<'_>,
    ) {
        let mut ledger = self.ledger.lock();
        for (key, run) in runs {
            let records = run.map(|at| batch.record(at));
            match ledger.account(key, &self.policy, now) {
                Some(account) => self.judge(account, records, now, out),
                None => records.for_each(|record| out.pass(*record.entry)),
            }
        }
    }

    /// Settles neighbours that have the same key.
    fn judge<'b>(
        &self,
        account: &mut Account,
        records: impl Iterator<Item = Record<'b>>,
        now: Instant,
        out: &mut Emitter<'_>,
    ) {
        let slows = matches!(self.policy.excess, Excess::Slow);
        let mut room =
            account.terms.max_buffered.map(|it| it.saturating_sub(account.share.bytes()));
        let (mut marker, mut claimed) = (Marker::new(account.share.owner()), 0);
        let (mut excess_records, mut excess_bytes) = (0, 0);
        for record in records {
            let size = record.size() as u64;
            let is_full = room == Some(0);
            let is_in_rate = account.bucket.as_mut().is_none_or(|bucket| {
                let cost = bucket.limit.amount.1.cost(record);
                if slows { bucket.borrow(cost) } else { is_full || bucket.take(cost) }
            });
            if is_full || !is_in_rate {
                (excess_records, excess_bytes) = (excess_records + 1, excess_bytes + size);
                let cause = if is_full { Cause::Buffer } else { Cause::Rate };
                if self.divert(record, cause, account, now, out) {
                    continue;
                }
            }
            let mut entry = *record.entry;
            if let Some(left) = &mut room {
                (*left, claimed) = (left.saturating_sub(size), claimed + size);
                entry = marker.marked(record, out);
            }
            out.pass(entry);
        }
        if claimed > 0 {
            out.claim(account.share.claim(claimed));
        }
        if let Some(bucket) = account.bucket.as_ref().filter(|_| slows && account.is_in_debt()) {
            out.pause_sender(account.rate_brake.until(now + bucket.debt()));
        }
        if slows && room == Some(0) {
            out.pause_sender(account.share_brake.until(now + Period::LONGEST));
        }
        if excess_records > 0 {
            self.excess_records.inc_by(excess_records);
            self.excess_bytes.inc_by(excess_bytes);
        }
    }

    /// Notes a record in excess, and settles it unless it is to go on.
    fn divert(
        &self,
        record: Record<'_>,
        cause: Cause,
        account: &mut Account,
        now: Instant,
        out: &mut Emitter<'_>,
    ) -> bool {
        let report =
            account.report.get_or_insert_with(|| Report::new(record, &self.policy, now).into());
        (report.cause, report.terms) = (cause, account.terms);
        report.records += 1;
        report.bytes += record.size() as u64;
        account.skipped += 1;
        match self.policy.excess {
            Excess::Slow | Excess::Pass => return false,
            // Samples would make a full share grow without end.
            Excess::Sample(one_in) if cause == Cause::Rate && account.skipped % one_in == 0 => {
                return false;
            }
            Excess::Drop | Excess::Sample(_) => {
                report.dropped += 1;
                out.discard(record.entry, cause.name());
            }
            Excess::Route(_) => out
                .send(*record.entry, To::Tag(record.tag(), Resume::Route(0)))
                .expect("it was a tag before"),
        }
        true
    }

    fn review(&self, now: Instant, is_due: impl Fn(&Report) -> bool, out: &mut Emitter<'_>) {
        let mut ledger = self.ledger.lock();
        let reports = ledger.review(&self.policy, now, is_due);
        self.keys.set(ledger.accounts.len() as i64);
        drop(ledger);
        for (key, report) in reports {
            tracing::warn!(
                step = &*self.step,
                key = &*key,
                limit = report.limit(),
                records = report.records,
                action = self.policy.excess.name(),
                advice =
                    "quieten the sender, or raise its limit; `logweir throttle` lists all that are",
                "a key is over its quota"
            );
            if self.policy.summary_fields.is_some() {
                report.summarize(&self.step, &key, &self.policy.excess, out);
            }
        }
    }
}
