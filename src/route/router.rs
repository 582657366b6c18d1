//! Takes batches through routes, on one worker. It does no I/O: a [`Destination`] gets the results.
//!
//! Every record that enters, or that a step creates, leaves through the destination exactly once
//! or is counted as dropped. Two records of one origin never leave with the same id.

mod holding;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::{Action, OnError, Point, RouteTable, StageStep, Target};
use crate::buffer::DeadLetter;
use crate::event::{Batch, Entry, Store, Tag};
use crate::metrics::{Claim, Counter, Fate, Metrics, Shares};
use crate::stage::{Emitted, Emitter, Failure, Holding, Pause, Resume, Stage, Trail};

/// How often a record may be given a new tag.
pub const MAX_HOPS: usize = 10;
/// The cache of plans starts over at this size, which bounds it whatever the tag count.
const MAX_PLANS: usize = 16_384;

const TICK_PATIENCE: Duration = Duration::from_millis(20);

pub trait Destination {
    fn output(&mut self, output: usize, batch: &Batch);
    fn dead_letter(&mut self, letter: &DeadLetter, batch: &Batch);

    /// A destination that does not outlive the process needs none of the rest.
    fn store(&mut self, _step: Start, _holding: Holding<'_>) {}

    /// If the step has had any of these records before: the new ones, and the resent ones.
    fn split_off_resends(
        &mut self,
        _step: Start,
        _batch: &Batch,
        _trail: Trail,
    ) -> Option<(Batch, Batch)> {
        None
    }

    /// Takes out of a resend what the step has stored already.
    fn remove_stored(&mut self, _step: Start, _batch: &mut Batch, _trail: Trail) {}

    /// See [`Emitter::pause_sender`].
    fn pause_sender(&mut self, _pause: Pause) {}

    /// See [`Emitter::claim`].
    fn claim(&mut self, _claim: Claim) {}

    /// Whether the step should give up what it holds, to make room.
    fn is_crowded(&self, _step: Start) -> bool {
        false
    }
}

/// A step, by its route's position and its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Start {
    pub route: usize,
    pub step: usize,
}

impl Start {
    pub fn top_of(route: usize) -> Self {
        Self { route, step: 0 }
    }
}

/// Where a batch is, and what it has been through.
#[derive(Clone, Copy)]
struct Journey {
    at: Start,
    hops: usize,
    /// Moves to another route since the tag last changed. With more than there are routes, it is
    /// going in circles.
    jumps: usize,
    retagged_by: Option<Start>,
}

impl Journey {
    fn new(at: Start) -> Self {
        Self { at, hops: 0, jumps: 0, retagged_by: None }
    }

    fn jump(self, route: usize) -> Self {
        Self { at: Start::top_of(route), jumps: self.jumps + 1, ..self }
    }

    fn next_step(self) -> Self {
        Self { at: Start { step: self.at.step + 1, ..self.at }, ..self }
    }

    /// Where a record goes on that `stage`, the step it is at, has sent somewhere.
    fn resumed(self, resume: Resume, stage: &StageStep) -> Self {
        let route = match resume {
            Resume::NextStep => return self.next_step(),
            Resume::Top => self.at.route,
            Resume::Route(listed) => stage.routes[listed],
        };
        Self { at: Start::top_of(route), hops: self.hops + 1, jumps: 0, retagged_by: Some(self.at) }
    }
}

pub struct Router {
    table: Arc<RouteTable>,
    worker: usize,
    metrics: Metrics,
    /// For each route and tag, the positions of the steps whose pattern matches.
    plans: Vec<HashMap<Tag, Rc<[usize]>>>,
    counters: HashMap<(Start, &'static str, &'static str), Counter>,
    waiting: VecDeque<(Batch, Journey)>,
}

type Count = (&'static str, &'static str);
const CREATED: Count =
    ("logweir_step_created_records_total", "Records that a step added, copies included.");
const JOINED: Count = ("logweir_step_joined_records_total", "Records that became part of another.");
pub const DROPPED_RECORDS: &str = "logweir_step_dropped_records_total";
const DROPPED: Count = (DROPPED_RECORDS, "Records that a step dropped on purpose.");
const FAILED: Count = ("logweir_step_failed_records_total", "Records that a stage failed on.");

fn counter(metrics: &Metrics, (name, help): Count, step: &str, reason: &str) -> Counter {
    let labels = [("step", step), ("reason", reason)];
    metrics.counter(name, help, &labels[..if reason.is_empty() { 1 } else { 2 }])
}

/// For a step that need not be in the routes any more.
pub fn count_dropped(metrics: &Metrics, step: &str, reason: &str, records: u64) {
    if records > 0 {
        counter(metrics, DROPPED, step, reason).inc_by(records);
    }
}

impl Router {
    pub fn new(table: Arc<RouteTable>, worker: usize, metrics: Metrics) -> Self {
        let plans = table.routes.iter().map(|_| HashMap::default()).collect();
        Self {
            table,
            worker,
            metrics,
            plans,
            counters: HashMap::default(),
            waiting: VecDeque::new(),
        }
    }

    pub fn worker(&self) -> usize {
        self.worker
    }

    pub fn run(&mut self, batch: Batch, start: Start, destination: &mut dyn Destination) {
        self.table.taps.show(Point::Entrance, &batch);
        self.waiting.push_back((batch, Journey::new(start)));
        self.run_waiting(destination);
    }

    /// Ticks every instance of every stage.
    pub fn tick(&mut self, now: Instant, destination: &mut dyn Destination) {
        self.prompt(destination, |_, _| true, |stage, out| stage.tick(now, out));
        self.make_room(destination);
    }

    pub fn close(&mut self, destination: &mut dyn Destination) {
        self.close_unless(|_| false, destination);
    }

    /// Closes the stages, except those that go on in another table.
    pub fn close_unless(
        &mut self,
        goes_on: impl Fn(&StageStep) -> bool,
        destination: &mut dyn Destination,
    ) {
        self.close_holders(&goes_on, destination);
        let ends = |_, stage: &StageStep| !stage.factory.holds() && !goes_on(stage);
        self.prompt(destination, ends, |stage, out| stage.close(out));
    }

    fn prompt(
        &mut self,
        destination: &mut dyn Destination,
        chosen: impl Fn(Start, &StageStep) -> bool,
        call: impl Fn(&mut dyn Stage, &mut Emitter<'_>),
    ) {
        let table = self.table.clone();
        let nothing = Batch {
            tag: Tag::new("").expect("within the limit"),
            entries: Vec::new(),
            store: Store::new([]),
        };
        for (route, step, stage) in table.stages() {
            let journey = Journey::new(Start { route, step });
            for instance in stage.instances.iter().filter(|_| chosen(journey.at, stage)) {
                // An instance that stays busy gets the next tick, and does not hold this worker too.
                let Some(mut instance) = instance.try_lock_for(TICK_PATIENCE) else { continue };
                let mut emitted =
                    self.guard(stage, &nothing, journey, |out| call(&mut **instance, out));
                holding::store(&mut emitted, &nothing, journey.at, destination);
                drop(instance);
                self.dispatch(stage, emitted, &nothing, journey, destination);
                self.run_waiting(destination);
            }
        }
    }

    fn run_waiting(&mut self, destination: &mut dyn Destination) {
        let table = self.table.clone();
        while let Some((batch, journey)) = self.waiting.pop_front() {
            let plan = if journey.hops > MAX_HOPS || journey.jumps > table.routes.len() {
                Err(Failure::new(
                    "hop_limit",
                    format!(
                        "the record goes in circles, or got a new tag more than {MAX_HOPS} times"
                    ),
                ))
            } else {
                self.plan(journey.at.route, &batch.tag).map_err(Failure::regex)
            };
            match plan {
                Ok(plan) => self.follow(&table, &plan, batch, journey, destination),
                Err(failure) => self.refuse(journey.at, &failure, &batch, destination),
            }
        }
    }

    fn plan(&mut self, route: usize, tag: &Tag) -> Result<Rc<[usize]>, String> {
        let plans = &mut self.plans[route];
        if let Some(plan) = plans.get(tag) {
            return Ok(plan.clone());
        }
        let mut plan = Vec::new();
        for (position, step) in self.table.routes[route].steps.iter().enumerate() {
            if step.takes(tag)? {
                plan.push(position);
            }
        }
        if plans.len() >= MAX_PLANS {
            plans.clear();
        }
        Ok(plans.entry(tag.clone()).or_insert(plan.into()).clone())
    }

    fn follow(
        &mut self,
        table: &RouteTable,
        plan: &[usize],
        mut batch: Batch,
        mut journey: Journey,
        destination: &mut dyn Destination,
    ) {
        let first = journey.at.step;
        let steps = &table.routes[journey.at.route].steps;
        let mut ahead = plan.iter().copied().filter(|&position| position >= first).peekable();
        while let Some(position) = ahead.next() {
            journey.at.step = position;
            steps[position].note_entering(batch.len());
            table.taps.show(Point::Before(&steps[position].name), &batch);
            if matches!(steps[position].action, Action::To(_) | Action::CopyTo(_)) {
                table.taps.show(Point::After(&steps[position].name), &batch);
            }
            // An original that would only be dropped goes in place of the last copy. So a final
            // `drop` counts just the records that went nowhere.
            let is_last =
                ahead.peek().is_some_and(|&next| matches!(steps[next].action, Action::Drop));
            match &steps[position].action {
                Action::Stage(stage) if stage.factory.holds() => {
                    return self.visit_holder(stage, batch, journey, destination);
                }
                Action::Stage(stage) => {
                    let instance = &stage.instances[self.worker % stage.instances.len()];
                    let mut emitted = self
                        .guard(stage, &batch, journey, |out| instance.lock().process(&batch, out));
                    let next = emitted.next.take();
                    self.dispatch(stage, emitted, &batch, journey, destination);
                    let Some(next) = next else { return };
                    batch = next;
                }
                Action::CopyTo(targets) if !is_last => {
                    self.copy(&batch, targets, journey, destination)
                }
                Action::To(targets) | Action::CopyTo(targets) => {
                    let (first, others) = targets.split_first().expect("`to` names a target");
                    self.copy(&batch, others, journey, destination);
                    return self.send(batch, *first, journey, destination);
                }
                Action::Drop => {
                    return self.count_drop(
                        journey.at,
                        "drop",
                        batch.len() as u64,
                        &batch.shares(),
                    );
                }
            }
        }
        unreachable!("a route's last step takes every record");
    }

    /// Differs for each way of reaching a step, since one record can meet a step more than once.
    fn salt(&self, journey: Journey) -> u64 {
        let name = &self.table.routes[journey.at.route].steps[journey.at.step].name;
        XxHash3_64::oneshot_with_seed(
            (journey.hops as u64) << 32 | journey.jumps as u64,
            name.as_bytes(),
        )
    }

    fn copy(
        &mut self,
        batch: &Batch,
        targets: &[Target],
        journey: Journey,
        destination: &mut dyn Destination,
    ) {
        for (position, target) in targets.iter().enumerate() {
            let salt = self.salt(journey).wrapping_add(position as u64);
            let copies =
                batch.entries.iter().map(|entry| Entry { id: entry.id.derive(salt), ..*entry });
            self.count(CREATED, journey.at, "", batch.len() as u64);
            self.send(batch.with_entries(copies.collect()), *target, journey, destination);
        }
    }

    fn send(
        &mut self,
        batch: Batch,
        target: Target,
        journey: Journey,
        destination: &mut dyn Destination,
    ) {
        match target {
            Target::Output(output) => destination.output(output, &batch),
            Target::Route(route) => self.waiting.push_back((batch, journey.jump(route))),
        }
    }

    /// Runs a stage. One that panics or miscounts has failed on the whole batch.
    fn guard(
        &self,
        stage: &StageStep,
        batch: &Batch,
        journey: Journey,
        call: impl FnOnce(&mut Emitter<'_>),
    ) -> Emitted {
        let emitter = || {
            Emitter::new(
                batch,
                self.salt(journey),
                journey.retagged_by == Some(journey.at),
                stage.on_error == OnError::Pass,
            )
            .on_trail(journey.trail())
        };
        let mut out = emitter().audited(stage.is_audited);
        let returned = catch_unwind(AssertUnwindSafe(|| call(&mut out)));
        let is_astray = |(resume, _): &(Resume, Batch)| matches!(resume, Resume::Route(route) if *route >= stage.routes.len());
        let emitted = match returned.map_err(|_| "the stage panicked").and_then(|()| out.finish()) {
            Ok(emitted) if emitted.retagged.iter().any(is_astray) => {
                Err("the stage has sent a record to a route that it does not list")
            }
            outcome => outcome,
        };
        let emitted = emitted.unwrap_or_else(|bug| {
            let mut out = emitter();
            batch.records().for_each(|record| out.fail(record, Failure::new("stage_bug", bug)));
            out.finish().expect("each record has failed once")
        });
        self.table.taps.show_emitted(&self.table.step(journey.at).name, batch, &emitted);
        emitted
    }

    fn dispatch(
        &mut self,
        stage: &StageStep,
        emitted: Emitted,
        source: &Batch,
        journey: Journey,
        destination: &mut dyn Destination,
    ) {
        let at = journey.at;
        self.count(CREATED, at, "", emitted.created);
        self.count(JOINED, at, "", emitted.joined);
        for ((reason, records), shares) in emitted.dropped.into_iter().zip(emitted.dropped_shares) {
            self.count_drop(at, reason, records, &shares);
        }
        emitted.pause.into_iter().for_each(|pause| destination.pause_sender(pause));
        emitted.claims.into_iter().for_each(|claim| destination.claim(claim));
        for join in emitted.joins {
            let journey = Journey::on_trail(at, join.trail).resumed(join.resume, stage);
            self.waiting.push_back((join.batch, journey));
        }
        self.waiting.extend(emitted.next.map(|batch| (batch, journey.next_step())));
        for (resume, batch) in emitted.retagged {
            self.waiting.push_back((batch, journey.resumed(resume, stage)));
        }
        for alike in emitted.failed.chunk_by(|a, b| a.1 == b.1) {
            let failure = &alike[0].1;
            self.count(FAILED, at, failure.reason, alike.len() as u64);
            let batch = source.with_entries(alike.iter().map(|(entry, _)| *entry).collect());
            match stage.on_error {
                OnError::DeadLetter => self.refuse(at, failure, &batch, destination),
                OnError::Route(route) => self.waiting.push_back((batch, journey.jump(route))),
                OnError::Pass => {}
            }
        }
    }

    fn refuse(
        &self,
        at: Start,
        failure: &Failure,
        batch: &Batch,
        destination: &mut dyn Destination,
    ) {
        let step = &self.table.routes[at.route].steps[at.step].name;
        tracing::warn!(
            step,
            tag = &*batch.tag,
            reason = failure.reason,
            advice = DeadLetter::ADVICE,
            "records became dead letters"
        );
        let route_digest = Some(self.table.digest_text());
        destination.dead_letter(
            &DeadLetter {
                route_digest,
                ..DeadLetter::new("step", step, failure.reason, &failure.detail)
            },
            batch,
        );
    }

    fn count_drop(&mut self, at: Start, reason: &'static str, records: u64, shares: &Shares) {
        self.metrics.count_streams(Fate::Dropped(reason), shares);
        self.count(DROPPED, at, reason, records);
    }

    fn count(&mut self, count: Count, at: Start, reason: &'static str, records: u64) {
        if records == 0 {
            return;
        }
        let counter = self.counters.entry((at, count.0, reason)).or_insert_with(|| {
            counter(&self.metrics, count, &self.table.routes[at.route].steps[at.step].name, reason)
        });
        counter.inc_by(records);
    }
}
