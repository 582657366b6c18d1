//! How a stage says what becomes of each record.
//!
//! `pass`, `send`, `discard`, `fail` and `hold` each settle one record of the batch. `create` and
//! `join` add records. An edit is a copy of the entry whose slices come from `write`.

use std::borrow::Cow;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use twox_hash::XxHash3_64;

use super::Pause;
use super::held::{Held, HoldGroup, Join, Trail};
use crate::event::{Batch, ByTag, Draft, Entry, Record, RecordId, Slice, Store, Tag, TagError};
use crate::metrics::{Claim, Shares, Volume};

/// Where a record goes on.
#[derive(Debug, Clone, Copy)]
pub enum To<'t> {
    /// The next step, with the batch's tag.
    Next,
    /// With another tag. Its factory must say that it [retags](super::StageFactory::retags).
    Tag(&'t str, Resume),
}

/// Where a record with a new tag goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resume {
    /// The step after this one.
    NextStep,
    /// The first step of this route.
    Top,
    /// The top of one of [`StageFactory::routes`](super::StageFactory::routes).
    Route(usize),
}

/// Why a stage cannot deal with a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// A word for the metric.
    pub reason: &'static str,
    /// Goes into the dead letter only, so it may quote the record.
    pub detail: String,
}

impl Failure {
    /// From its two parts.
    pub fn new(reason: &'static str, detail: impl ToString) -> Self {
        Self { reason, detail: detail.to_string() }
    }

    /// A pattern gave no answer within its budget.
    pub(crate) fn regex(detail: String) -> Self {
        Self { reason: "regex", detail }
    }
}

/// Takes what becomes of each record: it is passed, sent, discarded or failed, exactly once.
pub struct Emitter<'a> {
    source: Cow<'a, Batch>,
    salt: u64,
    own_output: bool,
    pass_failures: bool,
    written: Vec<u8>,
    settled: usize,
    /// Their ids, if it is not enough to count them.
    audit: Option<Vec<RecordId>>,
    next: Vec<Entry>,
    retagged: Vec<(Resume, ByTag)>,
    emitted: Emitted,
    trail: Trail,
    /// The records that were held, with `None` for those that were joined since.
    holding: Option<(Vec<Option<Entry>>, Arc<HoldGroup>)>,
}

/// What a stage made of a batch.
#[derive(Default)]
pub struct Emitted {
    pub next: Option<Batch>,
    pub retagged: Vec<(Resume, Batch)>,
    /// Entries of the source batch, as they came.
    pub failed: Vec<(Entry, Failure)>,
    pub held: Option<(Vec<Entry>, Arc<HoldGroup>)>,
    /// They began before this batch, so they go on ahead of it.
    pub joins: Vec<Join>,
    /// The stored records that `joins` replace.
    pub replaced: Vec<Held>,
    pub joined: u64,
    pub dropped: Vec<(&'static str, u64)>,
    /// What the streams have in each of `dropped`.
    pub dropped_shares: Vec<Shares>,
    pub created: u64,
    pub pause: Option<Pause>,
    pub claims: Vec<Claim>,
}

impl<'a> Emitter<'a> {
    /// `salt` sets this visit to this step apart in the ids of what it creates. With
    /// `pass_failures`, failed records also go on unchanged, in their place.
    pub(crate) fn new(source: &'a Batch, salt: u64, own_output: bool, pass_failures: bool) -> Self {
        Self::of(Cow::Borrowed(source), salt, own_output, pass_failures)
    }

    fn of(source: Cow<'a, Batch>, salt: u64, own_output: bool, pass_failures: bool) -> Self {
        Self {
            source,
            salt,
            own_output,
            pass_failures,
            written: Vec::new(),
            settled: 0,
            audit: None,
            next: Vec::new(),
            retagged: Vec::new(),
            emitted: Emitted::default(),
            trail: Trail::default(),
            holding: None,
        }
    }

    #[must_use]
    pub(crate) fn on_trail(self, trail: Trail) -> Self {
        Self { trail, ..self }
    }

    /// Also finds a forgotten record that is hidden by another one's being settled twice.
    #[must_use]
    pub(crate) fn audited(self, is_audited: bool) -> Self {
        Self { audit: is_audited.then(Vec::new), ..self }
    }

    pub(crate) fn trail(&self) -> Trail {
        self.trail
    }

    /// Moves all that was emitted so far into an emitter that another thread can keep.
    pub(crate) fn detach(&mut self) -> Emitter<'static> {
        let source = Cow::Owned(Batch::clone(&self.source));
        let mut detached = Emitter::of(source, self.salt, self.own_output, self.pass_failures);
        detached.take_over(self);
        detached
    }

    /// Goes on where an emitter for the same batch stands.
    pub(crate) fn take_over(&mut self, other: &mut Emitter<'_>) {
        self.written = take(&mut other.written);
        self.settled = take(&mut other.settled);
        self.next = take(&mut other.next);
        self.retagged = take(&mut other.retagged);
        self.emitted = take(&mut other.emitted);
        (self.trail, self.holding) = (other.trail, other.holding.take());
    }

    pub(crate) fn settled(&self) -> usize {
        self.settled
    }

    /// Whether this step gave the batch its tag.
    pub fn is_own_output(&self) -> bool {
        self.own_output
    }

    /// Stores bytes for an entry to point at.
    #[inline]
    pub(crate) fn write(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Slice {
        let start = self.written.len();
        write(&mut self.written);
        Slice::new(self.source.store.next_segment(), start..self.written.len())
    }

    /// The record with its body as `change` leaves it. It is still to be settled.
    pub fn edit<'r, E>(
        &mut self,
        record: Record<'r>,
        draft: &mut Draft<'r>,
        change: impl FnOnce(&mut Draft<'r>) -> Result<(), E>,
    ) -> Result<Entry, E> {
        draft.open(record.body());
        change(draft)?;
        let body = draft.is_changed().then(|| self.write(|out| draft.write(out)));
        Ok(Entry { body: body.unwrap_or(record.entry.body), ..*record.entry })
    }

    /// Makes room for a changed copy of every record.
    pub(crate) fn expect_edits(&mut self) {
        let size = self.source.size();
        self.written.reserve(size + size / 4);
    }

    /// Hands a record on to the next step: `*record.entry`, or what [`Emitter::edit`] gave.
    #[inline]
    pub fn pass(&mut self, entry: Entry) {
        self.settle(entry.id);
        self.push_next(entry);
    }

    /// Hands a record on, perhaps with another tag.
    /// After an error the record is not settled.
    #[inline]
    pub fn send(&mut self, entry: Entry, to: To<'_>) -> Result<(), TagError> {
        self.push(entry, to).map(|()| self.settle(entry.id))
    }

    /// Drops a record on purpose. `reason` is a word for the metric.
    pub fn discard(&mut self, entry: &Entry, reason: &'static str) {
        self.settle(entry.id);
        let Emitted { dropped, dropped_shares, .. } = &mut self.emitted;
        let position =
            dropped.iter().position(|(known, _)| *known == reason).unwrap_or_else(|| {
                dropped.push((reason, 0));
                dropped_shares.push(Shares::default());
                dropped.len() - 1
            });
        dropped[position].1 += 1;
        let marks = self.source.store.get(entry.stream);
        dropped_shares[position].add(marks, Volume::of_record(entry.size()));
    }

    /// Leaves a record, as it came, to the step's `on_error`: by default it becomes a dead letter.
    pub fn fail(&mut self, record: Record<'_>, failure: Failure) {
        self.settle(record.entry.id);
        self.emitted.failed.push((*record.entry, failure));
        if self.pass_failures {
            self.push_next(*record.entry);
        }
    }

    /// The stage copies what it needs of the record. One that it joins within the same call never
    /// goes to disk.
    #[inline]
    pub(crate) fn hold(&mut self, record: Record<'_>) -> Held {
        self.settle(record.entry.id);
        let (entries, group) = self
            .holding
            .get_or_insert_with(|| (Vec::new(), HoldGroup::new(&self.source.tag, self.trail)));
        entries.push(Some(*record.entry));
        Held { id: record.entry.id, group: group.clone(), slot: entries.len() - 1 }
    }

    /// Makes the next frames wait that arrive as this batch's records did: by that input and tag.
    pub(crate) fn pause_sender(&mut self, pause: Pause) {
        pause.extend(&mut self.emitted.pause);
    }

    /// Keeps the claim until the batch's records are in their queues.
    pub(crate) fn claim(&mut self, claim: Claim) {
        self.emitted.claims.push(claim);
    }

    /// The id of one of several records made from `parent`. A script may split a resent record
    /// differently, so the content counts too.
    pub(crate) fn derive_id(&self, parent: RecordId, position: usize, content: &[u8]) -> RecordId {
        parent
            .derive(XxHash3_64::oneshot_with_seed(self.salt.wrapping_add(position as u64), content))
    }

    /// Adds a record, whose id comes from [`Emitter::derive_id`].
    pub(crate) fn create(&mut self, entry: Entry, to: To<'_>) -> Result<(), TagError> {
        self.push(entry, to).map(|()| self.emitted.created += 1)
    }

    /// Takes `parts`, and adds a record in their place with an id made from all of theirs. A single
    /// part keeps its id. [`To::Next`] means the first part's tag. After an error they are still held.
    pub(crate) fn join(
        &mut self,
        parts: &mut Vec<Held>,
        entry: Entry,
        to: To<'_>,
    ) -> Result<(), TagError> {
        let first = parts.first().expect("a join has parts");
        let mix =
            |digest, part: &Held| XxHash3_64::oneshot_with_seed(digest, &part.id.0.to_le_bytes());
        let is_single = parts.len() == 1;
        let id = if is_single { first.id } else { first.id.derive(parts.iter().fold(0, mix)) };
        let entry = Entry { id, ..entry };
        let own = self.holding.as_ref().map(|(_, group)| Arc::as_ptr(group));
        let is_stored = |part: &Held| Some(Arc::as_ptr(&part.group)) != own;
        if parts.iter().any(is_stored) {
            let (tag, resume) = match to {
                To::Next => (first.group.tag.clone(), Resume::NextStep),
                To::Tag(tag, resume) => (Tag::new(tag)?, resume),
            };
            self.emitted.joins.push(Join {
                // `finish` puts in the store.
                batch: Batch { tag, entries: vec![entry], store: Store::new([]) },
                resume,
                trail: first.group.trail,
                parts: parts.iter().map(|part| part.group.visit.of(part.id)).collect(),
            });
        } else {
            self.push(entry, to)?;
        }
        if !is_single {
            self.emitted.created += 1;
            self.emitted.joined += parts.len() as u64;
        }
        for part in parts.drain(..) {
            match &mut self.holding {
                Some((entries, _)) if !is_stored(&part) => entries[part.slot] = None,
                _ => self.emitted.replaced.push(part),
            }
        }
        Ok(())
    }

    #[inline]
    fn settle(&mut self, id: RecordId) {
        self.settled += 1;
        if let Some(ids) = &mut self.audit {
            ids.push(id);
        }
    }

    fn check_count(&mut self) -> Result<(), &'static str> {
        let source = self.source.entries.iter().map(|entry| entry.id);
        if self.settled < source.len() {
            return Err("the stage has forgotten a record of this batch");
        }
        if self.settled > source.len() {
            return Err("the stage has settled a record of this batch twice");
        }
        let in_order = |ids: &Vec<RecordId>| source.clone().eq(ids.iter().copied());
        let Some(mut ids) = self.audit.take().filter(|ids| !in_order(ids)) else { return Ok(()) };
        let mut expected: Vec<_> = source.collect();
        expected.sort_unstable();
        ids.sort_unstable();
        if ids != expected {
            return Err(
                "the stage has forgotten a record of this batch, and settled another twice",
            );
        }
        Ok(())
    }

    #[inline]
    fn push_next(&mut self, entry: Entry) {
        if self.next.capacity() == 0 {
            self.next.reserve(self.source.len());
        }
        self.next.push(entry);
    }

    #[inline]
    fn push(&mut self, entry: Entry, to: To<'_>) -> Result<(), TagError> {
        let To::Tag(tag, resume) = to else {
            self.push_next(entry);
            return Ok(());
        };
        let position =
            self.retagged.iter().position(|(known, _)| *known == resume).unwrap_or_else(|| {
                self.retagged.push((resume, ByTag::default()));
                self.retagged.len() - 1
            });
        self.retagged[position].1.list(tag)?.push(entry);
        Ok(())
    }

    /// Fails when the stage did not settle each record once.
    pub(crate) fn finish(mut self) -> Result<Emitted, &'static str> {
        self.check_count()?;
        let source = self.source;
        let store = if self.written.is_empty() {
            source.store.clone()
        } else {
            source.store.with(self.written.into())
        };
        for (resume, lists) in self.retagged {
            self.emitted.retagged.extend(lists.into_batches(&store).map(|batch| (resume, batch)));
        }
        self.emitted.joins.iter_mut().for_each(|join| join.batch.store = store.clone());
        self.emitted.held = self.holding.and_then(|(entries, group)| {
            let entries: Vec<_> = entries.into_iter().flatten().collect();
            group.stored.store(entries.len(), Ordering::Release);
            (!entries.is_empty()).then_some((entries, group))
        });
        self.emitted.next = (!self.next.is_empty()).then(|| Batch {
            tag: source.tag.clone(),
            entries: self.next,
            store,
        });
        Ok(self.emitted)
    }
}
