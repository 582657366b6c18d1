//! What a step knows about its keys. It outlives changes of the step's settings.
//!
//! A key is forgotten only when a new account would do the same. While the ledger is full, new keys
//! without terms of their own share one account.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use super::bucket::Bucket;
use super::rate::Rate;
use super::report::Report;
use super::settings::{Policy, Terms};
use crate::metrics::{Owner, Owners, Share};
use crate::stage::Brake;

/// The key of the account that is shared.
const OVERFLOW: &str = "(other keys)";

pub struct Throttle {
    pub rate: Rate,
    pub until: Instant,
}

pub struct Account {
    pub terms: Terms,
    pub bucket: Option<Bucket>,
    pub share: Arc<Share>,
    /// Holds its senders for its rate.
    pub rate_brake: Brake,
    /// Holds them for its share of the buffer.
    pub share_brake: Brake,
    /// Records over the rate so far, for sampling.
    pub skipped: u64,
    pub report: Option<Box<Report>>,
}

impl Account {
    fn new(share: Arc<Share>) -> Self {
        Self {
            terms: Terms::default(),
            bucket: None,
            share,
            rate_brake: Brake::default(),
            share_brake: Brake::default(),
            skipped: 0,
            report: None,
        }
    }

    fn update(&mut self, terms: Terms, now: Instant) {
        if terms.limit != self.terms.limit {
            self.bucket = terms.limit.map(|limit| Bucket::new(limit, now));
            self.rate_brake.release();
        }
        self.terms = terms;
        self.bucket.iter_mut().for_each(|bucket| bucket.refill(now));
    }

    pub fn is_in_debt(&self) -> bool {
        self.bucket.as_ref().is_some_and(|bucket| !bucket.debt().is_zero())
    }
}

pub struct Ledger {
    step: Box<str>,
    owners: Owners,
    pub accounts: HashMap<Box<str>, Account>,
    pub throttles: BTreeMap<Box<str>, Throttle>,
}

fn own_terms(
    key: &str,
    policy: &Policy,
    throttles: &BTreeMap<Box<str>, Throttle>,
) -> Option<Terms> {
    let written = policy.overrides.get(key).copied();
    let throttled =
        |throttle: &Throttle| Terms { limit: throttle.rate.0, ..written.unwrap_or(policy.usual) };
    throttles.get(key).map(throttled).or(written)
}

impl Ledger {
    pub fn new(step: &str, owners: Owners) -> Self {
        Self { step: step.into(), owners, accounts: HashMap::default(), throttles: BTreeMap::new() }
    }

    /// `None` for a key that nothing limits.
    pub fn account(&mut self, key: &str, policy: &Policy, now: Instant) -> Option<&mut Account> {
        let own = own_terms(key, policy, &self.throttles);
        let terms = Some(own.unwrap_or(policy.usual)).filter(|terms| !terms.is_free())?;
        let mut key = key;
        if !self.accounts.contains_key(key) {
            if own.is_none() && self.accounts.len() >= policy.max_keys {
                key = OVERFLOW;
            }
            if !self.accounts.contains_key(key) {
                let share = self.owners.share(Owner::new(&self.step, key));
                self.accounts.insert(key.into(), Account::new(share));
            }
        }
        let account = self.accounts.get_mut(key)?;
        account.update(terms, now);
        Some(account)
    }

    /// Ends what has run out, and takes the reports that `is_due`.
    pub fn review(
        &mut self,
        policy: &Policy,
        now: Instant,
        is_due: impl Fn(&Report) -> bool,
    ) -> Vec<(Box<str>, Box<Report>)> {
        let mut reports = Vec::new();
        self.throttles.retain(|_, throttle| throttle.until > now);
        self.accounts.retain(|key, account| {
            account.update(own_terms(key, policy, &self.throttles).unwrap_or(policy.usual), now);
            let due = account.report.take_if(|report| is_due(report));
            reports.extend(due.map(|report| (key.clone(), report)));
            let buffered = account.share.bytes();
            // A tag has only its longest pause, so this one also stands for the debt.
            let has_room = account.terms.max_buffered.is_none_or(|most| buffered < most);
            if has_room && !account.is_in_debt() {
                account.share_brake.release();
            }
            let is_rested = account.bucket.as_ref().is_none_or(Bucket::is_rested);
            !is_rested || buffered > 0 || account.report.is_some()
        });
        reports
    }
}
