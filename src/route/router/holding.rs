//! The router's part in stages that hold records.
//!
//! What such a stage holds and joins is stored while the stage is still locked. So its queue has the
//! order in which it saw the records, whichever workers brought them.

use super::{Destination, Journey, Router, Start};
use crate::event::Batch;
use crate::route::{Action, StageStep};
use crate::stage::{Emitted, Holding, Resume, Trail};

impl Journey {
    pub(super) fn trail(self) -> Trail {
        let (route, step) = self.retagged_by.map_or((0, 0), |by| (by.route + 1, by.step));
        let fields = [self.hops, self.jumps, route, step];
        Trail(fields.iter().fold(0, |trail, &field| trail << 16 | u64::from(field as u16)))
    }

    pub(super) fn on_trail(at: Start, trail: Trail) -> Self {
        let [hops, jumps, route, step] =
            [48, 32, 16, 0].map(|shift| (trail.0 >> shift) as u16 as usize);
        let retagged_by = route.checked_sub(1).map(|route| Start { route, step });
        Self { at, hops, jumps, retagged_by }
    }
}

pub(super) fn store(
    emitted: &mut Emitted,
    source: &Batch,
    step: Start,
    destination: &mut dyn Destination,
) {
    let held = emitted.held.take().map(|(entries, group)| (source.with_entries(entries), group));
    if held.is_some() || !emitted.joins.is_empty() {
        let replaced = std::mem::take(&mut emitted.replaced);
        destination.store(step, Holding { joins: &emitted.joins, replaced, held });
    }
}

impl Router {
    pub(super) fn visit_holder(
        &mut self,
        stage: &StageStep,
        batch: Batch,
        journey: Journey,
        destination: &mut dyn Destination,
    ) {
        let mut instance = stage.instances[0].lock();
        let parted = destination.split_off_resends(journey.at, &batch, journey.trail());
        let (batch, resend) = parted
            .and_then(|(new, resent)| {
                Some((new, Some((resent, stage.factory.instantiate().ok()?))))
            })
            .unwrap_or((batch, None));
        let mut emitted = self.guard(stage, &batch, journey, |out| instance.process(&batch, out));
        store(&mut emitted, &batch, journey.at, destination);
        // What is left of a resend was complete within its batch. An instance of its own joins it
        // as before, with the same ids, and it does not break into the records that are open now.
        let resend = resend.map(|(mut rest, mut apart)| {
            let mut stored = rest.clone();
            destination.remove_stored(journey.at, &mut rest, journey.trail());
            let mut kept = rest.entries.iter().peekable();
            stored.entries.retain(|entry| kept.next_if(|kept| kept.id == entry.id).is_none());
            self.count_drop(journey.at, "resend", stored.len() as u64, &stored.shares());
            let mut emitted = self.guard(stage, &rest, journey, |out| {
                apart.process(&rest, out);
                apart.close(out);
            });
            store(&mut emitted, &rest, journey.at, destination);
            (emitted, rest)
        });
        drop(instance);
        // These go on before whatever else waits, as they would after any other stage.
        let waited = self.waiting.len();
        if let Some((emitted, rest)) = resend {
            self.dispatch(stage, emitted, &rest, journey, destination);
        }
        self.dispatch(stage, emitted, &batch, journey, destination);
        self.waiting.rotate_left(waited);
    }

    /// What one of them gives up may be held by another, also by one that was closed before it.
    pub fn close_holders(
        &mut self,
        goes_on: impl Fn(&StageStep) -> bool,
        destination: &mut dyn Destination,
    ) {
        for _ in 0..self.holders().count() {
            self.prompt(
                destination,
                |_, stage| stage.factory.holds() && !goes_on(stage),
                |stage, out| stage.close(out),
            );
        }
    }

    pub(super) fn make_room(&mut self, destination: &mut dyn Destination) {
        let crowded: Vec<_> = self.holders().filter(|&step| destination.is_crowded(step)).collect();
        if !crowded.is_empty() {
            self.prompt(
                destination,
                |step, _| crowded.contains(&step),
                |stage, out| stage.close(out),
            );
        }
    }

    fn holders(&self) -> impl Iterator<Item = Start> {
        let holders = self.table.stages().filter(|(.., stage)| stage.factory.holds());
        holders.map(|(route, step, _)| Start { route, step })
    }

    /// Gives a step records that it held in an earlier run.
    pub fn hold_again(
        &mut self,
        batch: Batch,
        step: Start,
        trail: Trail,
        destination: &mut dyn Destination,
    ) {
        self.waiting.push_back((batch, Journey::on_trail(step, trail)));
        self.run_waiting(destination);
    }

    /// Takes on a record that a step joined in an earlier run with the same routes.
    pub fn send_again(
        &mut self,
        batch: Batch,
        step: Start,
        trail: Trail,
        resume: Resume,
        destination: &mut dyn Destination,
    ) {
        let Action::Stage(stage) = &self.table.routes[step.route].steps[step.step].action else {
            unreachable!("only stages hold records");
        };
        self.waiting.push_back((batch, Journey::on_trail(step, trail).resumed(resume, stage)));
        self.run_waiting(destination);
    }
}
