//! One size limit for all queues.
//!
//! A quarter of the limit is split into guaranteed shares, a twentieth is a reserve for frames that
//! overshoot, and the rest is a pool for whoever needs it. The budget only reports levels: the
//! intake decides who waits.
//!
//! An account with a quota of its own is full past that, and only its overshoot takes from the pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

const MAX_CHUNK_BYTES: u64 = 16 << 20;
/// The headers of empty files must not fill an account.
const SMALLEST_CAP: u64 = 4 << 10;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Open,
    /// Past its quota or its cap, or past its share while the pool is used up.
    Full,
    /// The disk refuses writes.
    Failing,
}

#[derive(Clone, Default)]
struct Usage {
    /// Of its main queue, for the log.
    name: Option<Arc<str>>,
    bytes: u64,
    quota: Option<u64>,
    /// Unlike a quota, it gives no claim to room.
    cap: Option<u64>,
    failing_queues: usize,
    is_exempt: bool,
    level: Level,
}

impl Usage {
    /// A failing disk is the writer's to report.
    fn log_change(&self, before: Level) {
        let Some(queue) = self.name.as_deref() else { return };
        match (before, self.level) {
            (_, Level::Full) if self.quota.is_some() => tracing::warn!(
                queue,
                advice = "replay or purge them with `logweir dead-letters`",
                "the dead letters have filled their room; none is lost, and what could add to them waits"
            ),
            (_, Level::Full) => tracing::warn!(
                queue,
                advice = "mend the destination, or raise buffer.max_size; `logweir top` shows who sends most",
                "a queue is full; its senders wait, and records are dropped only if when_full says so"
            ),
            (Level::Full, Level::Open) => {
                tracing::info!(target: crate::logging::RECOVERY, queue, "a queue has room again")
            }
            _ => {}
        }
    }

    /// What it takes from the pool.
    fn excess(&self, share: u64) -> u64 {
        if self.is_exempt { 0 } else { self.bytes.saturating_sub(self.quota.unwrap_or(share)) }
    }
}

pub struct Budget {
    limit: AtomicU64,
    /// The number of accounts that get a share.
    sharers: AtomicU64,
    accounts: Mutex<Vec<Usage>>,
    pressure: AtomicBool,
    changes: watch::Sender<()>,
}

impl Budget {
    pub fn new(limit: u64, accounts: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: limit.into(),
            sharers: (accounts as u64).into(),
            accounts: Mutex::default(),
            pressure: AtomicBool::new(false),
            changes: watch::Sender::new(()),
        })
    }

    pub fn resize(&self, limit: u64, accounts: usize) {
        self.limit.store(limit, Ordering::Relaxed);
        self.sharers.store(accounts as u64, Ordering::Relaxed);
        self.review(&mut self.accounts.lock());
        self.changes.send_replace(());
    }

    fn share(&self) -> u64 {
        self.limit.load(Ordering::Relaxed) / 4 / self.sharers.load(Ordering::Relaxed).max(1)
    }

    fn pool(&self) -> u64 {
        let limit = self.limit.load(Ordering::Relaxed);
        limit - limit / 4 - limit / 20
    }

    pub fn open_account(self: &Arc<Self>) -> Account {
        self.open(None)
    }

    /// The quota comes on top of the budget's limit.
    pub fn open_account_with_quota(self: &Arc<Self>, quota: u64) -> Account {
        self.open(Some(quota))
    }

    fn open(self: &Arc<Self>, quota: Option<u64>) -> Account {
        let mut accounts = self.accounts.lock();
        accounts.push(Usage { quota, ..Usage::default() });
        Account { budget: self.clone(), index: accounts.len() - 1 }
    }

    /// Whether any account is full.
    pub fn under_pressure(&self) -> bool {
        self.pressure.load(Ordering::Relaxed)
    }

    pub fn reserve(&self) -> u64 {
        self.limit.load(Ordering::Relaxed) / 20
    }

    /// Wakes when any account's level changes.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn update(&self, index: usize, change: impl FnOnce(&mut Usage)) {
        let mut accounts = self.accounts.lock();
        change(&mut accounts[index]);
        self.review(&mut accounts);
    }

    fn review(&self, accounts: &mut [Usage]) {
        let (share, pool) = (self.share(), self.pool());
        let excess = |usage: &Usage| usage.excess(share);
        let pooled: u64 = accounts.iter().map(excess).sum();
        let mut changed = false;
        for usage in accounts.iter_mut() {
            let level = match excess(usage) > 0 {
                _ if usage.failing_queues > 0 => Level::Failing,
                _ if !usage.is_exempt && usage.cap.is_some_and(|cap| usage.bytes > cap) => {
                    Level::Full
                }
                true if usage.quota.is_some() || pooled >= pool => Level::Full,
                _ => Level::Open,
            };
            let before = std::mem::replace(&mut usage.level, level);
            if before != level {
                changed = true;
                usage.log_change(before);
            }
        }
        if changed {
            self.pressure
                .store(accounts.iter().any(|usage| usage.level != Level::Open), Ordering::Relaxed);
            self.changes.send_replace(());
        }
    }
}

/// The part of the budget that one output, or the dead letters, or the held records draw on.
#[derive(Clone)]
pub struct Account {
    budget: Arc<Budget>,
    index: usize,
}

impl Account {
    /// The first name stays.
    pub fn name(&self, name: &str) {
        self.budget.accounts.lock()[self.index].name.get_or_insert_with(|| name.into());
    }

    pub fn level(&self) -> Level {
        self.budget.accounts.lock()[self.index].level
    }

    pub fn set_quota(&self, quota: u64) {
        self.budget.update(self.index, |usage| usage.quota = Some(quota));
    }

    /// Makes it full past `cap`, also while the pool has room.
    pub fn set_cap(&self, cap: Option<u64>) {
        self.budget.update(self.index, |usage| usage.cap = cap.map(|cap| cap.max(SMALLEST_CAP)));
    }

    /// Of the room that it can have now, the part that `used` bytes leave. A full one has none.
    pub fn free_part(&self, used: u64) -> f64 {
        let (own, room) = self.room();
        let free = if own.level == Level::Open { room.saturating_sub(used) } else { 0 };
        free as f64 / room.max(1) as f64
    }

    /// What it can take before it is full, if the others stay as they are.
    pub fn free_bytes(&self) -> u64 {
        let (own, room) = self.room();
        room.saturating_sub(own.bytes)
    }

    /// Its usage, and the most bytes that it can have now.
    fn room(&self) -> (Usage, u64) {
        let (accounts, share) = (self.budget.accounts.lock(), self.budget.share());
        let own = accounts[self.index].clone();
        let others =
            accounts.iter().map(|usage| usage.excess(share)).sum::<u64>() - own.excess(share);
        let room = own.quota.unwrap_or(share + self.budget.pool().saturating_sub(others));
        let room = room.min(own.cap.unwrap_or(u64::MAX));
        (own, room)
    }

    /// An exempt account is never full, and takes nothing from the others.
    pub fn set_exempt(&self, is_exempt: bool) {
        self.budget.update(self.index, |usage| usage.is_exempt = is_exempt);
    }

    #[cfg(test)]
    pub(super) fn bytes(&self) -> u64 {
        self.budget.accounts.lock()[self.index].bytes
    }

    /// Small enough that the last files of its drained queues cannot keep the account full.
    pub fn chunk_size(&self) -> u64 {
        let Usage { quota, cap, .. } = self.budget.accounts.lock()[self.index];
        let share = quota.unwrap_or(self.budget.share());
        (share.min(cap.unwrap_or(u64::MAX)) / 4).min(MAX_CHUNK_BYTES)
    }

    pub(super) fn charge(&self, bytes: u64) {
        self.budget.update(self.index, |usage| usage.bytes += bytes);
    }

    pub(super) fn refund(&self, bytes: u64) {
        self.budget.update(self.index, |usage| usage.bytes -= bytes);
    }

    pub(super) fn set_failing(&self, failing: bool) {
        self.budget.update(self.index, |usage| {
            if failing { usage.failing_queues += 1 } else { usage.failing_queues -= 1 }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_keeps_its_share_when_another_takes_the_pool() {
        let budget = Budget::new(8000, 2);
        let (greedy, modest) = (budget.open_account(), budget.open_account());
        greedy.charge(6599);
        assert_eq!((greedy.free_bytes(), modest.free_bytes()), (1, 1001));
        assert!(!budget.under_pressure());
        greedy.charge(1);
        modest.charge(1000);
        assert_eq!((greedy.level(), modest.level()), (Level::Full, Level::Open));
        greedy.refund(1);
        assert!(!budget.under_pressure());
    }

    #[test]
    fn a_quota_is_a_limit_of_its_own() {
        let budget = Budget::new(8000, 1);
        let (output, letters) = (budget.open_account(), budget.open_account_with_quota(500));
        assert_eq!(letters.free_bytes(), 500);
        letters.charge(501);
        assert_eq!((output.level(), letters.level()), (Level::Open, Level::Full));
        letters.refund(1);
        output.charge(8000);
        assert_eq!((output.level(), letters.level()), (Level::Full, Level::Open));
    }
}
