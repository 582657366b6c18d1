//! Rates that are set on a running server, and the list of keys that are limited now.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::ledger::Throttle;
use super::settings::cut;
use super::{EVERYTHING, Quota, Rate};

const MAX_THROTTLES: usize = 10_000;

/// A key that is throttled, or over its quota.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub step: String,
    pub key: String,
    pub limit: String,
    pub action: String,
    /// Of its throttle, if it has one.
    pub seconds_left: Option<u64>,
    pub is_over: bool,
}

impl Quota {
    /// Whether any record could have this key.
    pub fn can_have(&self, key: &str) -> bool {
        self.policy.key.is_some() || key == EVERYTHING
    }

    /// Takes the place of the key's rate for a while.
    pub fn throttle(&self, key: &str, rate: Rate, length: Duration) -> Result<(), String> {
        let (key, throttles) = (cut(key), &mut self.ledger.lock().throttles);
        if throttles.len() >= MAX_THROTTLES && !throttles.contains_key(key) {
            return Err(format!("{} has {MAX_THROTTLES} throttles; lift some first", self.step));
        }
        throttles.insert(key.into(), Throttle { rate, until: Instant::now() + length });
        Ok(())
    }

    /// Tells whether the key had a throttle.
    pub fn lift(&self, key: &str) -> bool {
        self.ledger.lock().throttles.remove(cut(key)).is_some()
    }

    pub fn standings(&self) -> Vec<Standing> {
        let (ledger, now) = (self.ledger.lock(), Instant::now());
        let excess = |key: &str| {
            let account = ledger.accounts.get(key)?;
            let owed = || Some(account.terms.limit.filter(|_| account.is_in_debt())?.to_string());
            account.report.as_ref().map(|report| report.limit()).or_else(owed)
        };
        let mut keys: Vec<_> = ledger.accounts.keys().chain(ledger.throttles.keys()).collect();
        keys.sort();
        keys.dedup();
        let standing = |key: &str| {
            let (throttle, excess) = (ledger.throttles.get(key), excess(key));
            let rate = throttle.map(|throttle| match throttle.rate.0 {
                Some(limit) => limit.to_string(),
                None => "unlimited".to_owned(),
            });
            let left = |throttle: &Throttle| throttle.until.saturating_duration_since(now);
            Some(Standing {
                is_over: excess.is_some(),
                limit: rate.or(excess)?,
                step: self.step.to_string(),
                key: key.to_owned(),
                action: self.policy.excess.name().to_owned(),
                seconds_left: throttle.map(|it| left(it).as_secs_f64().round() as u64),
            })
        };
        keys.into_iter().filter_map(|key| standing(key)).collect()
    }
}
