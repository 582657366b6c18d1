//! The record path: each line is offered to the parsers, and added to its stream's open record.

use std::sync::Arc;
use std::time::Instant;

use super::Plan;
use super::group::{Exit, Glue, Group};
use super::overflow::{self, Overflow};
use super::parser::Text;
use super::streams::{self, Stream, Streams};
use crate::event::{Batch, FieldPath, Record};
use crate::stage::{Emitter, Failure, Stage};

pub(super) struct Joiner {
    pub plan: Arc<Plan>,
    pub streams: Streams,
}

impl Stage for Joiner {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        if out.is_own_output() {
            return batch.entries.iter().for_each(|entry| out.pass(*entry));
        }
        let plan = &*self.plan;
        let mut awake = self.streams.wake(&batch.tag, out.trail());
        let mut exit = Exit { out, tag: &batch.tag, store: &batch.store, resume: plan.resume };
        let mut stream_fields: Vec<_> = plan.stream.iter().map(FieldPath::reader).collect();
        let (mut name, mut scratch) = (Vec::new(), Vec::new());
        let mut applies = (!plan.applies.is_empty()).then(|| plan.applies.all());
        for record in batch.records() {
            match applies.as_mut().map_or(Ok(true), |applies| applies.holds(record)) {
                Ok(true) => {}
                Ok(false) => {
                    exit.send(*record.entry);
                    continue;
                }
                Err(failure) => {
                    exit.out.fail(record, failure);
                    continue;
                }
            }
            name.clear();
            for field in &mut stream_fields {
                streams::add_to_name(&mut name, field.find(record.body()));
            }
            // A reader may answer with an earlier record's bytes, and the text is spliced by its place.
            let text =
                plan.fields.iter().find_map(|field| field.find(record.body())).and_then(Text::of);
            let stream = awake.stream(&name);
            match plan.offer(record, text, stream, &mut scratch, &mut exit) {
                Ok(true) => {}
                Ok(false) => {
                    stream.close(record, plan, &mut exit);
                    exit.send(*record.entry);
                }
                Err(error) => exit.out.fail(record, Failure::regex(error)),
            }
        }
        awake.rest(Instant::now(), plan, &mut exit);
        self.streams.make_room(plan, out);
    }

    fn tick(&mut self, now: Instant, out: &mut Emitter<'_>) {
        self.streams.expire(now, &self.plan, out);
    }

    fn close(&mut self, out: &mut Emitter<'_>) {
        self.streams.flush(&self.plan, out);
    }
}

impl Plan {
    /// Tells whether a parser took the record. The one that took the stream's last line is asked first.
    fn offer(
        &self,
        record: Record<'_>,
        text: Option<Text<'_>>,
        stream: &mut Stream,
        scratch: &mut Vec<u8>,
        exit: &mut Exit<'_, '_>,
    ) -> Result<bool, String> {
        let recent = stream.recent_parser;
        let others = (0..self.parsers.len()).filter(|&other| other != recent);
        for number in std::iter::once(recent).chain(others) {
            let parser = &self.parsers[number];
            let Some(line) = parser.read(record, text, &self.keep, scratch) else { continue };
            let (state, mut open) = stream.standing(number, line.lane);
            if let Some(full) =
                open.take_if(|it| parser.starts_afresh() && !it.has_room_for(&line, self))
            {
                self.limits.inc();
                full.flush(exit);
            }
            let open = open.map_or(0, |group| group.lines());
            let Some(step) = parser.step(&line, state, open)? else { continue };
            let lane = stream.lane(number, line.lane, self, exit);
            let group = &mut lane.group;
            if step.begins {
                group.close(record, &self.closing, exit);
            } else if group.is_open() && !group.has_room_for(&line, self) {
                self.limits.inc();
                group.flush(exit);
            }
            if let Some(overflow) = &self.overflow
                && !self.admit(record, group, overflow, exit)
            {
                return Ok(true);
            }
            match (step.ends, group.is_open()) {
                (true, false) => exit.send_alone(record, &line),
                (ends, _) => {
                    let own_glue = parser.adds_line_breaks().then_some(&Glue::Break);
                    group.add(record, &line, self.glue.as_ref().or(own_glue), exit.out);
                    if ends {
                        group.close(record, &self.closing, exit);
                    }
                }
            }
            (lane.state, lane.is_touched) = (step.state, true);
            stream.recent_parser = number;
            return Ok(true);
        }
        Ok(false)
    }

    /// Makes room for a line, and tells whether it is still to be added.
    fn admit(
        &self,
        record: Record<'_>,
        group: &mut Group,
        overflow: &Overflow,
        exit: &mut Exit<'_, '_>,
    ) -> bool {
        let weight = overflow::weight(record.body());
        if group.is_open() && group.weight + weight > overflow.size {
            self.limits.inc();
            group.close(
                record,
                &self.closing,
                &mut Exit { out: exit.out, resume: overflow.resume, ..*exit },
            );
            if overflow.drops_line {
                exit.out.discard(record.entry, "overflow");
                return false;
            }
        }
        group.weight = weight + if group.is_open() { group.weight } else { 0 };
        true
    }
}
