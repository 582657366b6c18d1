//! The record path: a lookup and an encoding for each run of records from one container, and a
//! splice for each record.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Step;
use super::cluster::{Cluster, Lookup};
use super::fluent_bit::{Buffers, Wishes};
use super::layout::{Facts, KEY, Style};
use super::object::Object;
use super::place::{Place, SourceReader};
use super::store::Miss;
use crate::event::msgpack::{Token, Value, write};
use crate::event::{Batch, Draft, EditError, Entry, Member, PathPart, Record};
use crate::metrics::Counter;
use crate::stage::{Emitter, Failure, Stage, StageContext};

/// Why a record got less than all.
#[derive(Clone, Copy)]
enum Lack {
    NoPodNamed,
    UnknownPod,
    OtherPod,
    Unavailable,
    UnknownNamespace,
}

const REASONS: [&str; 5] =
    ["no_pod_named", "unknown_pod", "other_pod", "unavailable", "unknown_namespace"];

pub struct Tally([Counter; REASONS.len()]);

impl Tally {
    pub fn new(context: &StageContext<'_>) -> Self {
        Self(REASONS.map(|reason| {
            context.metrics.counter(
                "logweir_kubernetes_missed_records_total",
                "Records that passed without their pod's or their namespace's metadata.",
                &[("step", context.name), ("reason", reason)],
            )
        }))
    }
}

pub struct Enricher {
    step: Arc<Step>,
    /// The run's new top-level members, as a map.
    added: Vec<u8>,
    key: String,
    merging: Buffers,
    /// What is written after a record's own members.
    tail: Vec<u8>,
    members: Vec<Member>,
}

/// Neighbouring records that get the same.
struct Run<'a> {
    place: Place<'a>,
    /// The time can decide between pods of one name.
    second: i64,
    found: [Option<Arc<Object>>; 2],
    follows_namespace: bool,
    lack: Option<Lack>,
    wishes: Wishes,
}

impl Stage for Enricher {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        out.expect_edits();
        let step = self.step.clone();
        let mut readers: SmallVec<[_; 3]> = step.sources.iter().map(|it| it.reader()).collect();
        let (mut run, mut draft, mut lacks) = (None::<Run>, Draft::default(), [0; REASONS.len()]);
        for record in batch.records() {
            let settled = place_of(record, &mut readers).and_then(|place| {
                let Some(place) = place else {
                    lacks[Lack::NoPodNamed as usize] += 1;
                    out.pass(*record.entry);
                    return Ok(());
                };
                let second = record.entry.time.seconds();
                let run = match &mut run {
                    Some(run) if run.second == second && run.place == place => run,
                    other => {
                        let next = self.look_up(place, second, other.take());
                        other.insert(next)
                    }
                };
                if run.wishes.exclude(record) {
                    out.discard(record.entry, "excluded");
                    return Ok(());
                }
                run.lack.into_iter().for_each(|lack| lacks[lack as usize] += 1);
                self.splice(record, run.wishes, &mut draft, out)
            });
            settled.unwrap_or_else(|failure| out.fail(record, failure));
        }
        for (counter, count) in step.tally.0.iter().zip(lacks).filter(|(_, count)| *count > 0) {
            counter.inc_by(count);
        }
    }
}

fn place_of<'a>(
    record: Record<'a>,
    readers: &mut [SourceReader<'_, 'a>],
) -> Result<Option<Place<'a>>, Failure> {
    readers.iter_mut().find_map(|reader| reader.read(record).transpose()).transpose()
}

impl Enricher {
    pub(super) fn new(step: Arc<Step>) -> Self {
        let (added, key, merging, tail, members) = Default::default();
        Self { step, added, key, merging, tail, members }
    }

    /// Leaves the run's fields in `self.added`.
    fn look_up<'a>(&mut self, told: Place<'a>, second: i64, last: Option<Run<'a>>) -> Run<'a> {
        let (Self { step, key, added, .. }, unstarted) = (self, Cluster::default());
        let (cluster, files) = (step.cluster.get().unwrap_or(&unstarted), &step.preloaded);
        let object = |lookup: &Lookup| lookup.clone().and_then(Result::ok);
        let mut place = told;
        let pod = cluster.pod(files, &mut place, second, key);
        let namespace =
            cluster.namespace(files, place.namespace, object(&pod).as_deref(), second, key);
        let found = [object(&pod), object(&namespace)];
        let lack = match (&pod, &namespace) {
            (Some(Err(Miss::Unknown)), _) => Some(Lack::UnknownPod),
            (Some(Err(Miss::OtherPod)), _) => Some(Lack::OtherPod),
            (Some(Err(Miss::Unavailable)), _) => Some(Lack::Unavailable),
            (_, Some(Err(_))) => Some(Lack::UnknownNamespace),
            _ => None,
        };
        let follows_namespace = found[1].as_ref().is_some_and(|it| it.created <= Some(second));
        let addresses = |found: &[Option<Arc<Object>>; 2]| {
            found.each_ref().map(|object| object.as_ref().map(Arc::as_ptr))
        };
        if let Some(last) = last.filter(|last| {
            (last.place, last.follows_namespace) == (told, follows_namespace)
                && addresses(&last.found) == addresses(&found)
        }) {
            return Run { second, ..last };
        }
        let facts = Facts {
            place,
            pod: found[0].as_deref(),
            namespace: found[1].as_deref(),
            is_orphan: matches!(namespace, Some(Err(Miss::Unknown))),
            follows_namespace,
        };
        added.clear();
        step.layout.write(&facts, added);
        let heard = step.extras.as_ref().filter(|extras| extras.hears_pods()).zip(facts.pod);
        let wishes = heard.map(|(extras, pod)| extras.wishes(pod, place.container));
        Run {
            place: told,
            second,
            found,
            follows_namespace,
            lack,
            wishes: wishes.unwrap_or_default(),
        }
    }

    fn splice<'a>(
        &mut self,
        record: Record<'a>,
        wishes: Wishes,
        draft: &mut Draft<'a>,
        out: &mut Emitter<'_>,
    ) -> Result<(), Failure> {
        let Self { step, added, merging, tail, members, .. } = self;
        draft.open(record.body());
        let (time, parsed) = match &step.extras {
            Some(extras) => extras.merge(record, wishes, draft, merging)?,
            None => (record.entry.time, Value::EMPTY_MAP),
        };
        let mut added = Value::trusted(added);
        if parsed.members().len() > 0 {
            added = joined(parsed, added, tail);
        }
        if draft.shares_a_key(added) {
            settle_clash(&step.layout.style, draft, added, members)?;
            added = Value::EMPTY_MAP;
        }
        let body = out.write(|body| draft.write_with(added, body));
        out.pass(Entry { body, time, ..*record.entry });
        Ok(())
    }
}

/// A line cannot pose as metadata: of its members, those that `added` has too are left out.
fn joined<'t>(parsed: Value<'_>, added: Value<'_>, tail: &'t mut Vec<u8>) -> Value<'t> {
    tail.clear();
    let mut map = write::Open::begin(tail);
    let is_free = |(key, _): &(Value, Value)| {
        let name = key.token().bytes().unwrap_or_default();
        !name.starts_with(KEY.as_bytes()) || added.get(name).is_none()
    };
    for (key, value) in parsed.members().filter(is_free) {
        map.len += 1;
        tail.extend_from_slice(key.encoded());
        tail.extend_from_slice(value.encoded());
    }
    let mut members = added.reader();
    let Token::Map(count) = members.token() else { unreachable!("a layout writes a map") };
    map.len += count;
    tail.extend_from_slice(members.rest());
    map.end_map(tail);
    Value::trusted(tail)
}

/// Adds members to a record that has one of their keys.
fn settle_clash(
    style: &Style,
    draft: &mut Draft<'_>,
    added: Value<'_>,
    members: &mut Vec<Member>,
) -> Result<(), EditError> {
    let unpack = |draft: &mut Draft<'_>, map: Value<'_>, members: &mut Vec<Member>| {
        let stored = draft.store(|out| out.extend_from_slice(map.encoded()));
        members.clear();
        draft.unpack(stored, members);
    };
    let update = |draft: &mut Draft<'_>, members: &mut Vec<Member>| {
        draft.update(members)?;
        draft.merge(&[], members, false)
    };
    match style {
        // What an agent has added stays, unless the server says otherwise.
        Style::Own if draft.original().get(KEY.as_bytes()).is_some_and(Value::is_map) => {
            static WAY: std::sync::LazyLock<[PathPart; 1]> =
                std::sync::LazyLock::new(|| [PathPart::Key(KEY.as_bytes().into())]);
            unpack(draft, added.get(KEY.as_bytes()).unwrap_or(Value::EMPTY_MAP), members);
            draft.within(&*WAY, |draft| update(draft, members))
        }
        Style::Own => {
            let mut displaced = Vec::new();
            draft
                .take_if::<EditError>(&mut displaced, |name, _| Ok(name == Some(KEY.as_bytes())))?;
            unpack(draft, added, members);
            members.append(&mut displaced);
            draft.merge_renaming(&[], members)
        }
        Style::FluentBit { .. } => {
            unpack(draft, added, members);
            draft.merge(&[], members, true)
        }
        Style::Fluentd(_) => {
            unpack(draft, added, members);
            update(draft, members)
        }
    }
}
