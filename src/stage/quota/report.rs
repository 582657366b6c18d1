//! What a key had in excess since the last report, and the record that tells its owner.

use std::time::Instant;

use super::settings::{Excess, Policy, Terms};
use crate::event::msgpack::write::{self, Open};
use crate::event::{Entry, FieldPath, PathPart, Record, RecordId, Tag, Time};
use crate::stage::{Emitter, Resume, To};

/// For each field that a summary takes over, and for the OTLP group.
const MAX_KEPT_BYTES: usize = 4 << 10;
const MESSAGE: &str = "message";
const DETAILS: &str = "logweir_quota";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Rate,
    Buffer,
}

impl Cause {
    /// As the reason of a drop.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rate => "quota",
            Self::Buffer => "buffer_quota",
        }
    }
}

pub struct Report {
    pub since: Instant,
    pub records: u64,
    pub bytes: u64,
    pub dropped: u64,
    /// Those of the latest excess.
    pub cause: Cause,
    pub terms: Terms,
    /// These three are the first record's, so that the summary goes where that would have.
    tag: Tag,
    members: Vec<(Box<[u8]>, Vec<u8>)>,
    group: Vec<u8>,
}

impl Report {
    pub fn new(first: Record<'_>, policy: &Policy, now: Instant) -> Self {
        let mut members: Vec<(Box<[u8]>, _)> = Vec::new();
        for (name, value) in policy.summary_fields.iter().flatten().filter_map(|f| member(f, first))
        {
            let taken = members.iter().map(|(known, _)| &**known);
            if !taken.chain([MESSAGE, DETAILS].map(str::as_bytes)).any(|known| known == name) {
                members.push((name.into(), value));
            }
        }
        let group = first.group().map(|group| group.encoded());
        Self {
            since: now,
            records: 0,
            bytes: 0,
            dropped: 0,
            cause: Cause::Rate,
            terms: Terms::default(),
            tag: first.tag().clone(),
            members,
            group: group.filter(|group| group.len() <= MAX_KEPT_BYTES).unwrap_or_default().into(),
        }
    }

    pub fn limit(&self) -> String {
        match (self.cause, self.terms.limit) {
            (Cause::Rate, Some(limit)) => limit.to_string(),
            _ => {
                let most = bytesize::ByteSize(self.terms.max_buffered.unwrap_or_default());
                format!("{most} in the buffer")
            }
        }
    }

    pub fn summarize(&self, step: &str, key: &str, excess: &Excess, out: &mut Emitter<'_>) {
        let (limit, records) = (self.limit(), self.records);
        let seconds = self.since.elapsed().as_secs_f64().round().max(1.0) as u64;
        let fate = match excess {
            Excess::Drop | Excess::Sample(_) => format!("{} were dropped", self.dropped),
            Excess::Route(route) => format!("they went to the route {}", route.value),
            Excess::Slow => "their senders were slowed".to_owned(),
            Excess::Pass => "they were let through".to_owned(),
        };
        let message = format!(
            "logweir: {key:?} is over its quota of {limit}, by {records} records in {seconds}s; {fate}"
        );
        let body = out.write(|body| {
            write::map(body, self.members.len() + 2);
            for (name, value) in &self.members {
                write::str(body, name);
                body.extend_from_slice(value);
            }
            write::str(body, MESSAGE);
            write::str(body, &message);
            write::str(body, DETAILS);
            let mut details = Open::begin(body);
            let texts =
                [("step", step), ("key", key), ("limit", &limit), ("action", excess.name())];
            for (name, text) in texts {
                details.key(body, name);
                write::str(body, text);
            }
            for (name, count) in [
                ("records", records),
                ("bytes", self.bytes),
                ("dropped", self.dropped),
                ("seconds", seconds),
            ] {
                details.key(body, name);
                write::uint(body, count);
            }
            details.end_map(body);
        });
        let (now, group) = (Time::now(), out.write(|group| group.extend_from_slice(&self.group)));
        let entry = Entry { group, ..Entry::new(RecordId::fresh(now), now, now, body) };
        out.create(entry, To::Tag(&self.tag, Resume::NextStep)).expect("it was a tag before");
    }
}

/// The top-level member that `field` is in. One that is too large is reduced to the field.
fn member<'f>(field: &'f FieldPath, record: Record<'_>) -> Option<(&'f [u8], Vec<u8>)> {
    let (top, inner) = field.parts().split_first()?;
    let whole = record.body().get(top.key()?)?.encoded();
    if whole.len() <= MAX_KEPT_BYTES {
        return Some((top.key()?, whole.to_vec()));
    }
    let value = Some(field.find(record.body())?.encoded()).filter(|v| v.len() <= MAX_KEPT_BYTES)?;
    let mut reduced = Vec::new();
    for key in inner.iter().map(PathPart::key) {
        write::map(&mut reduced, 1);
        write::str(&mut reduced, key?);
    }
    reduced.extend_from_slice(value);
    Some((top.key()?, reduced))
}
