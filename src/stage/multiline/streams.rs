//! The streams that a step is following.
//!
//! A stream is awake while a batch with its lines is in hand, and may then point into that batch. All
//! others rest. They own their bytes, and those add up to `max_memory` at most. Whatever has to go,
//! for time or for room, is flushed first.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Plan;
use super::group::{Exit, Group};
use super::rules::State;
use crate::event::msgpack::{Value, write};
use crate::event::{Record, Store, Tag, Time};
use crate::stage::{Emitter, Resume, Trail};

/// Bounds the search for a lane.
const MAX_LANES: usize = 16;
/// No record is open for more timeouts than this. It keeps the journal from its first line on.
const LONGEST_WAIT: u32 = 30;
/// After a crash, senders need time to come back with the rest.
const WAIT_AFTER_RESTART: u32 = 5;

/// Senders use str and bin alike, and a missing field counts as null.
#[inline]
pub fn add_to_name(name: &mut Vec<u8>, field: Option<Value<'_>>) {
    match field.map(|value| (value, value.token().bytes())) {
        Some((_, Some(text))) => write::str(name, text),
        Some((value, None)) => name.extend_from_slice(value.encoded()),
        None => write::nil(name),
    }
}

/// Most names are empty, and `memcmp` is slow on the dangling pointer of an empty slice.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}

/// The lines that one parser takes of a stream, or of its part with one value of `per`.
pub struct Lane {
    parser: usize,
    name: Box<[u8]>,
    /// It outlasts the group, so that a trace goes on after a stray line or a limit.
    pub state: State,
    pub group: Group,
    /// Whether the batch in hand had a line for it.
    pub is_touched: bool,
    /// When its group is flushed unless a line comes, and when it is in any case.
    deadlines: Option<(Instant, Instant)>,
}

#[derive(Default)]
pub struct Stream {
    lanes: Vec<Lane>,
    pub recent_parser: usize,
}

impl Stream {
    #[inline]
    fn find(&self, parser: usize, name: &[u8]) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.parser == parser && is_same(&lane.name, name))
    }

    /// A lane's state, and its group if that is open.
    #[inline]
    pub fn standing(&mut self, parser: usize, name: &[u8]) -> (State, Option<&mut Group>) {
        let Some(found) = self.find(parser, name) else { return (State::START, None) };
        let Lane { state, group, .. } = &mut self.lanes[found];
        (*state, Some(group).filter(|group| group.is_open()))
    }

    pub fn lane(
        &mut self,
        parser: usize,
        name: &[u8],
        plan: &Plan,
        exit: &mut Exit<'_, '_>,
    ) -> &mut Lane {
        if let Some(found) = self.find(parser, name) {
            return &mut self.lanes[found];
        }
        if self.lanes.len() >= MAX_LANES.max(plan.parsers.len()) {
            let idle = self.lanes.iter().position(|lane| !lane.group.is_open());
            plan.limits.inc_by(idle.is_none().into());
            self.lanes.remove(idle.unwrap_or(0)).group.flush(exit);
        }
        self.lanes.reserve_exact(1);
        self.lanes.push_mut(Lane {
            parser,
            name: name.into(),
            state: State::START,
            group: Group::new(),
            is_touched: false,
            deadlines: None,
        })
    }

    #[inline]
    pub fn flush(&mut self, exit: &mut Exit<'_, '_>) {
        self.lanes.iter_mut().for_each(|lane| lane.group.flush(exit));
    }

    /// Flushes it because of a line that no parser takes.
    #[inline]
    pub fn close(&mut self, by: Record<'_>, plan: &Plan, exit: &mut Exit<'_, '_>) {
        self.lanes.iter_mut().for_each(|lane| lane.group.close(by, &plan.closing, exit));
    }

    fn open_groups(&self) -> u64 {
        self.lanes.iter().filter(|lane| lane.group.is_open()).count() as u64
    }

    /// Keeps the lanes that have something to remember.
    fn prune(&mut self, store: &Store, mut visit: impl FnMut(&mut Lane, bool)) {
        self.lanes.retain_mut(|lane| {
            let is_new = lane.group.outlive(store);
            visit(lane, is_new);
            lane.group.is_open() || lane.state != State::START
        });
    }
}

/// Records of one tag that came different ways are different streams.
type Key = (Tag, Trail, Box<[u8]>);

struct Resting {
    stream: Stream,
    since: Instant,
    memory: usize,
}

impl Resting {
    fn new(key: &Key, stream: Stream, since: Instant) -> Self {
        let lanes: usize =
            stream.lanes.iter().map(|lane| lane.name.len() + lane.group.memory()).sum();
        // The table may be half empty.
        let fixed = 2 * size_of::<(Key, Self)>() + stream.lanes.capacity() * size_of::<Lane>();
        Self { memory: fixed + key.0.len() + key.2.len() + lanes, stream, since }
    }
}

pub struct Streams {
    resting: HashMap<Key, Resting>,
    memory: usize,
    /// Lines that were received before this are from an earlier run.
    started: Time,
}

impl Streams {
    pub fn new() -> Self {
        Self { resting: HashMap::default(), memory: 0, started: Time::now() }
    }

    #[cfg(test)]
    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn wake(&mut self, tag: &Tag, trail: Trail) -> Awake<'_> {
        Awake { all: self, tag: tag.clone(), trail, list: IndexMap::default(), latest: 0 }
    }

    pub fn expire(&mut self, now: Instant, plan: &Plan, out: &mut Emitter<'_>) {
        let store = &Store::default();
        self.resting.retain(|key, resting| {
            let is_due = |lane: &Lane| {
                lane.group.is_open()
                    && lane.deadlines.is_some_and(|(idle, last)| idle.min(last) <= now)
            };
            if resting.stream.lanes.iter().any(is_due) {
                let mut stream = std::mem::take(&mut resting.stream);
                for lane in stream.lanes.iter_mut().filter(|lane| is_due(lane)) {
                    plan.timeouts.inc();
                    lane.group.time_out(
                        &plan.closing,
                        &mut Exit { out, tag: &key.0, store, resume: plan.late_resume },
                    );
                }
                stream.prune(store, |_, _| {});
                self.memory -= resting.memory;
                *resting = Resting::new(key, stream, resting.since);
                self.memory += resting.memory;
            }
            let is_recent = now < resting.since + plan.timeout * LONGEST_WAIT;
            let stays =
                resting.stream.open_groups() > 0 || (is_recent && !resting.stream.lanes.is_empty());
            if !stays {
                self.memory -= resting.memory;
            }
            stays
        });
    }

    /// Gives up the streams that have rested longest. It goes well below the limit, so that it
    /// seldom has to sort.
    pub fn make_room(&mut self, plan: &Plan, out: &mut Emitter<'_>) {
        if self.memory > plan.max_memory {
            let flushed = self.shrink_to(plan.max_memory / 4 * 3, plan.resume, out);
            plan.limits.inc_by(flushed);
        }
    }

    pub fn flush(&mut self, plan: &Plan, out: &mut Emitter<'_>) {
        self.shrink_to(0, plan.late_resume, out);
    }

    /// Tells how many groups it flushed.
    fn shrink_to(&mut self, memory: usize, resume: Resume, out: &mut Emitter<'_>) -> u64 {
        let (mut all, mut flushed): (Vec<_>, _) = (self.resting.drain().collect(), 0);
        all.sort_unstable_by_key(|(_, resting)| resting.since);
        for (key, mut resting) in all {
            if self.memory <= memory {
                self.resting.insert(key, resting);
                continue;
            }
            self.memory -= resting.memory;
            flushed += resting.stream.open_groups();
            resting.stream.flush(&mut Exit { out, tag: &key.0, store: &Store::default(), resume });
        }
        flushed
    }
}

/// The streams of the batch in hand.
pub struct Awake<'s> {
    all: &'s mut Streams,
    tag: Tag,
    trail: Trail,
    list: IndexMap<Box<[u8]>, Stream, RandomState>,
    latest: usize,
}

impl Awake<'_> {
    #[inline]
    pub fn stream(&mut self, name: &[u8]) -> &mut Stream {
        if self.list.get_index(self.latest).is_none_or(|(known, _)| !is_same(known, name)) {
            self.latest = self.position(name);
        }
        &mut self.list[self.latest]
    }

    fn position(&mut self, name: &[u8]) -> usize {
        if let Some(position) = self.list.get_index_of(name) {
            return position;
        }
        let key = (self.tag.clone(), self.trail, name.into());
        let resting =
            self.all.resting.remove(&key).inspect(|resting| self.all.memory -= resting.memory);
        self.list.insert_full(key.2, resting.map(|resting| resting.stream).unwrap_or_default()).0
    }

    pub fn rest(self, now: Instant, plan: &Plan, exit: &mut Exit<'_, '_>) {
        let (started, mut added) = (self.all.started.as_nanos(), 0);
        for (name, mut stream) in self.list {
            if !plan.across_frames {
                stream.flush(exit);
            } else if added > plan.max_memory {
                // Each would copy its OTLP group, so this batch alone could take any amount.
                plan.limits.inc_by(stream.open_groups());
                stream.flush(exit);
                continue;
            }
            stream.prune(exit.store, |lane, is_new| {
                if std::mem::take(&mut lane.is_touched) {
                    lane.set_deadlines(now, plan.timeout, is_new, lane.group.received() < started);
                }
            });
            if !stream.lanes.is_empty() {
                let key = (self.tag.clone(), self.trail, name);
                let resting = Resting::new(&key, stream, now);
                added += resting.memory;
                self.all.memory += resting.memory;
                self.all.resting.insert(key, resting);
            }
        }
    }
}

impl Lane {
    fn set_deadlines(&mut self, now: Instant, timeout: Duration, is_new: bool, is_restored: bool) {
        let idle = now + timeout * if is_restored { WAIT_AFTER_RESTART } else { 1 };
        let last = self
            .deadlines
            .filter(|_| !is_new)
            .map_or(now + timeout * LONGEST_WAIT, |(_, last)| last);
        self.deadlines = Some((idle, last));
    }
}
