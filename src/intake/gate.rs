//! Decides which frames wait while a queue is full: those that would add to it.
//!
//! That must be known before the frame is read, but stages can route by content. So where the
//! routes leave it open, a tag is judged by where its recent frames went. A tag that was not seen
//! lately gets one frame to show that. Once such frames have used up the budget's reserve in a
//! full queue, new tags that could reach that queue wait too.
//!
//! Dead letters do not drain, and any tag may make one. While they are full, a tag waits for a
//! time that grows with the bytes that it has added to them, and with the number of tags that wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::buffer::{Account, Budget, Level};
use crate::event::Tag;
use crate::route::{OnError, Reach, RouteTable};

/// What was seen is kept for two periods. A period also ends at this many tags.
const PERIOD: Duration = Duration::from_secs(300);
const TAGS_PER_PERIOD: usize = 10_000;

const DEAD_LETTER_BYTES_PER_SECOND: f64 = 1024.0;
/// What other tags have added does not make a tag wait longer than this.
const LONGEST_SHARED_WAIT: Duration = Duration::from_secs(10);

/// Positions in the intake's list of queues.
pub type Fed = SmallVec<[usize; 4]>;

pub struct Gate {
    table: Arc<RouteTable>,
    routes_by_content: bool,
    budget: Arc<Budget>,
    /// Of the outputs that senders wait for.
    accounts: Vec<Option<Account>>,
    dead_letters: Account,
    seen: Mutex<Seen>,
}

struct Seen {
    /// For each route, the queues that each tag has added to: in this period and the last.
    tags: Vec<[HashMap<Tag, Fed>; 2]>,
    period_started: Instant,
    /// For each queue, the bytes that new tags have added since it became full.
    trial_bytes: Vec<u64>,
    /// Until when each tag waits for having added to full dead letters.
    penalties: HashMap<Tag, Instant>,
}

impl Gate {
    pub fn new(
        table: Arc<RouteTable>,
        budget: Arc<Budget>,
        accounts: Vec<Option<Account>>,
        dead_letters: Account,
    ) -> Self {
        let routes_by_content = table.stages().any(|(.., stage)| {
            stage.factory.retags() || matches!(stage.on_error, OnError::Route(_))
        });
        let seen = Seen {
            tags: vec![Default::default(); table.routes.len()],
            period_started: Instant::now(),
            trial_bytes: vec![0; accounts.len()],
            penalties: HashMap::default(),
        };
        Self { table, routes_by_content, budget, accounts, dead_letters, seen: Mutex::new(seen) }
    }

    /// Takes over what `earlier` has seen, or each reload would let more into a full queue. Under
    /// other routes, a tag that fed such a queue may have been led away, and is judged anew.
    /// `positions` are those that the earlier outputs have now.
    pub fn learn_from(&self, earlier: &Self, positions: &[Option<usize>]) {
        let (seen, before) = (&mut *self.seen.lock(), &*earlier.seen.lock());
        let is_same = self.table.digest() == earlier.table.digest();
        let carried = |(tag, fed): (&Tag, &Fed)| {
            let fed: Fed = fed.iter().filter_map(|&queue| positions[queue]).collect();
            let holds = is_same || fed.iter().all(|&queue| self.level(queue) == Level::Open);
            holds.then(|| (tag.clone(), fed))
        };
        for (route, periods) in earlier.table.routes.iter().zip(&before.tags) {
            if let Some(own) = self.table.routes.iter().position(|own| own.name == route.name) {
                seen.tags[own] =
                    periods.each_ref().map(|tags| tags.iter().filter_map(carried).collect());
            }
        }
        if is_same {
            seen.penalties = before.penalties.clone();
            for (position, &bytes) in positions.iter().zip(&before.trial_bytes) {
                position.iter().for_each(|&queue| seen.trial_bytes[queue] = bytes);
            }
        }
    }

    /// To be asked while the budget is under pressure.
    pub fn admits(&self, route: usize, tag: &str) -> bool {
        let seen = self.seen.lock();
        if seen.penalties.get(tag).is_some_and(|until| *until > Instant::now()) {
            return false;
        }
        let fed = seen.tags[route].iter().find_map(|period| period.get(tag));
        (0..self.accounts.len()).all(|queue| match (self.level(queue), fed) {
            (Level::Open, _) => true,
            (_, Some(fed)) => !fed.contains(&queue),
            (level, None) => {
                let reach = self.table.reach(route, tag, queue);
                let may_try =
                    level == Level::Full && seen.trial_bytes[queue] < self.budget.reserve();
                reach == Reach::Never || (reach == Reach::Maybe && may_try)
            }
        })
    }

    fn level(&self, queue: usize) -> Level {
        self.accounts[queue].as_ref().map_or(Level::Open, Account::level)
    }

    /// Whether [`Gate::watch`] is of any use now.
    pub fn is_watching(&self) -> bool {
        self.routes_by_content || self.budget.under_pressure()
    }

    /// Notes where a batch of `tag` went.
    pub fn watch(&self, route: usize, tag: Tag, bytes: u64, queues: &Fed) {
        let pressure = self.budget.under_pressure();
        let is_full = |queue: usize| pressure && self.level(queue) != Level::Open;
        let Seen { tags, trial_bytes, .. } = &mut *self.seen.lock();
        let [current, last] = &mut tags[route];
        if current.len() >= TAGS_PER_PERIOD {
            *last = std::mem::take(current);
        }
        let is_new = pressure && !current.contains_key(&tag) && !last.contains_key(&tag);
        let fed = current.entry(tag).or_default();
        for &queue in queues.iter().filter(|&&queue| queue < self.accounts.len()) {
            if !fed.contains(&queue) {
                fed.push(queue);
            }
            if is_new && is_full(queue) {
                trial_bytes[queue] += bytes;
            }
        }
    }

    /// Notes that a batch of `tag` has added `bytes` to the dead letters.
    pub fn watch_dead_letters(&self, tag: Tag, bytes: usize) {
        let wait = match self.dead_letters.level() {
            Level::Open => return,
            Level::Full | Level::Failing => {
                Duration::from_secs_f64(bytes as f64 / DEAD_LETTER_BYTES_PER_SECOND)
            }
        };
        let (penalties, now) = (&mut self.seen.lock().penalties, Instant::now());
        if penalties.len() < TAGS_PER_PERIOD {
            let sharing = penalties.len() + usize::from(!penalties.contains_key(&tag));
            let until = penalties.entry(tag).or_insert(now);
            *until = now.max(*until) + wait.max(LONGEST_SHARED_WAIT.min(wait * sharing as u32));
        }
    }

    /// While a queue is full, its tags are silent because they wait, and so must not be forgotten.
    pub fn tidy(&self) {
        let (seen, now) = (&mut *self.seen.lock(), Instant::now());
        let still_full = self.dead_letters.level() != Level::Open;
        seen.penalties.retain(|_, until| still_full && *until > now);
        for (queue, trial_bytes) in seen.trial_bytes.iter_mut().enumerate() {
            if self.level(queue) == Level::Open {
                *trial_bytes = 0;
            }
        }
        if seen.period_started.elapsed() >= PERIOD && !self.budget.under_pressure() {
            seen.period_started = Instant::now();
            seen.tags.iter_mut().for_each(|[current, last]| *last = std::mem::take(current));
        }
    }
}
