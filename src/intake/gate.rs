//! Decides which frames wait while a queue is full: those that would add to it.
//!
//! That must be known before the frame is read, but stages can route by content. So where the
//! routes leave it open, a tag's frames go through until one is seen to add to the full queue.
//! Once the reserve is used up too, only tags that were seen not to add to it still go through.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::buffer::{Account, Budget, Level};
use crate::event::Tag;
use crate::route::{Reach, RouteTable};

/// Further tags count as never seen.
const MAX_WATCHED_TAGS: usize = 20_000;

/// Positions in the intake's list of queues.
pub type Fed = SmallVec<[usize; 4]>;

pub struct Gate {
    table: Arc<RouteTable>,
    budget: Arc<Budget>,
    /// Of the outputs, then of the dead letters.
    accounts: Vec<Account>,
    /// For each route, the queues that each tag has added to while some queue was full.
    watched: Mutex<Vec<HashMap<Tag, Fed>>>,
    opened: AtomicBool,
    just_opened: Notify,
}

impl Gate {
    pub fn new(table: Arc<RouteTable>, budget: Arc<Budget>, accounts: Vec<Account>) -> Self {
        let watched = Mutex::new(vec![HashMap::default(); table.routes.len()]);
        Self {
            table,
            budget,
            accounts,
            watched,
            opened: AtomicBool::new(false),
            just_opened: Notify::new(),
        }
    }

    pub fn under_pressure(&self) -> bool {
        self.budget.under_pressure() && !self.opened.load(Ordering::Relaxed)
    }

    pub fn admits(&self, route: usize, tag: &str) -> bool {
        if !self.under_pressure() {
            return true;
        }
        let fed = self.watched.lock()[route].get(tag).cloned();
        self.accounts.iter().enumerate().all(|(queue, account)| match (account.level(), &fed) {
            (Level::Open, _) => true,
            (_, Some(fed)) => !fed.contains(&queue),
            (level, None) => {
                let is_output = queue + 1 < self.accounts.len();
                let reach =
                    if is_output { self.table.reach(route, tag, queue) } else { Reach::Maybe };
                reach == Reach::Never || (reach == Reach::Maybe && level == Level::Full)
            }
        })
    }

    pub async fn admission(&self, route: usize, tag: &str) {
        let (mut changes, opened) = (self.budget.changes(), self.just_opened.notified());
        let admitted =
            async { while !self.admits(route, tag) && changes.changed().await.is_ok() {} };
        tokio::select! {
            () = admitted => {}
            () = opened => {}
        }
    }

    /// Notes where a batch of `tag` went. Only needed under pressure.
    pub fn watch(&self, route: usize, tag: Tag, queues: &Fed) {
        let watched = &mut self.watched.lock()[route];
        if watched.len() < MAX_WATCHED_TAGS || watched.contains_key(&tag) {
            let fed = watched.entry(tag).or_default();
            fed.extend_from_slice(queues);
            fed.sort_unstable();
            fed.dedup();
        }
    }

    /// Forgets what was seen, once no queue is full.
    pub fn tidy(&self) {
        if !self.budget.under_pressure() {
            self.watched.lock().fill(HashMap::default());
        }
    }

    pub fn open_for_good(&self) {
        self.opened.store(true, Ordering::Relaxed);
        self.just_opened.notify_waiters();
    }
}
