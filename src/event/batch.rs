//! A batch is one tag and a list of entries that point into shared bytes. Passing, splitting and
//! retagging move entries and never copy a record.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::msgpack::Value;
use super::{RecordId, Tag, TagError, Time};
use crate::metrics::{Shares, Volume};

/// A group is repeated in each frame and each document of its records, so it must stay small.
pub const MAX_GROUP_BYTES: usize = 256 << 10;

/// The bytes behind entries: what arrived, and a segment for each stage that wrote something.
#[derive(Debug, Clone, Default)]
pub struct Store(SmallVec<[Bytes; 3]>);

/// A place in a [`Store`]. The default is empty, and stands for "none".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Slice {
    segment: u32,
    start: u32,
    len: u32,
}

impl Slice {
    #[inline]
    pub fn new(segment: usize, range: std::ops::Range<usize>) -> Self {
        let end = u32::try_from(range.end).expect("a segment below 4 GiB");
        Self { segment: segment as u32, start: range.start as u32, len: end - range.start as u32 }
    }

    /// The place of `part`, which must be a piece of the segment's `bytes`.
    #[inline]
    pub fn within(segment: usize, bytes: &[u8], part: &[u8]) -> Self {
        let start = part.as_ptr().addr() - bytes.as_ptr().addr();
        Self::new(segment, start..start + part.len())
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

impl Store {
    pub fn new(segments: impl IntoIterator<Item = Bytes>) -> Arc<Self> {
        Arc::new(Self(segments.into_iter().collect()))
    }

    /// The number that a segment added by [`Store::with`] gets.
    pub fn next_segment(&self) -> usize {
        self.0.len()
    }

    pub fn with(&self, segment: Bytes) -> Arc<Self> {
        Self::new(self.0.iter().cloned().chain([segment]))
    }

    #[inline]
    pub fn get(&self, slice: Slice) -> &[u8] {
        if slice.is_empty() {
            return &[];
        }
        &self.0[slice.segment as usize][slice.start as usize..][..slice.len as usize]
    }
}

/// What a stage hands on for a [`Record`]. It is good only with the batch that it came from.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    /// The same on each resend, so a destination can tell repeats by it.
    pub id: RecordId,
    /// When the event happened. A stage may change it.
    pub time: Time,
    /// When the record reached this server, in nanoseconds since 1970.
    pub(crate) received: u64,
    /// A map.
    pub(crate) body: Slice,
    /// A map, or none.
    pub(crate) metadata: Slice,
    /// The OTLP resource and scope as a map, or none. Records of one group share the slice.
    pub(crate) group: Slice,
    /// The marks of the streams that `volume` steps counted the record in, and of the owners whose
    /// shares it counts for, or none. Neighbours with the same marks share the slice.
    pub(crate) stream: Slice,
}

impl Entry {
    /// An entry with nothing in it, to fill in.
    pub(crate) const BLANK: Self = {
        let none = Slice { segment: 0, start: 0, len: 0 };
        Self {
            id: RecordId(0),
            time: Time::EPOCH,
            received: 0,
            body: none,
            metadata: none,
            group: none,
            stream: none,
        }
    };

    pub(crate) fn new(id: RecordId, time: Time, received: Time, body: Slice) -> Self {
        Self { id, time, received: received.as_nanos(), body, ..Self::BLANK }
    }

    /// The MessagePack bytes of body and metadata, which is what volume is measured in.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.body.len as usize + self.metadata.len as usize
    }
}

/// Records with one tag. A clone shares their bytes.
#[derive(Debug, Clone)]
pub struct Batch {
    /// That of all its records.
    pub tag: Tag,
    pub(crate) entries: Vec<Entry>,
    pub(crate) store: Arc<Store>,
}

impl Batch {
    /// The number of records.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has no record.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The record at `index`, which must be below [`Batch::len`].
    #[inline]
    pub fn record(&self, index: usize) -> Record<'_> {
        Record { entry: &self.entries[index], batch: self }
    }

    /// Its records, in order.
    #[inline]
    pub fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> + Clone {
        self.entries.iter().map(|entry| Record { entry, batch: self })
    }

    /// The sum of [`Record::size`].
    pub(crate) fn size(&self) -> usize {
        self.records().map(Record::size).sum()
    }

    /// What each stream has in the batch.
    pub(crate) fn shares(&self) -> Shares {
        self.shares_of(0..self.len())
    }

    pub(crate) fn shares_of(&self, records: std::ops::Range<usize>) -> Shares {
        let mut shares = Shares::default();
        let runs = self.entries[records].chunk_by(|a, b| a.stream == b.stream);
        for run in runs.filter(|run| !run[0].stream.is_empty()) {
            let bytes = run.iter().map(Entry::size).sum::<usize>() as u64;
            shares.add(self.store.get(run[0].stream), Volume { records: run.len() as u64, bytes });
        }
        shares
    }

    /// Some neighbouring records.
    #[must_use]
    pub(crate) fn part(&self, records: std::ops::Range<usize>) -> Self {
        self.with_entries(self.entries[records].to_vec())
    }

    /// Other entries of the same tag and store.
    #[must_use]
    pub(crate) fn with_entries(&self, entries: Vec<Entry>) -> Self {
        Self { tag: self.tag.clone(), entries, store: self.store.clone() }
    }
}

/// A view of one record.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Its id and time.
    pub entry: &'a Entry,
    batch: &'a Batch,
}

impl<'a> Record<'a> {
    /// That of its batch.
    #[inline]
    pub fn tag(self) -> &'a Tag {
        &self.batch.tag
    }

    /// When it reached this server.
    #[inline]
    pub fn received(self) -> Time {
        Time::from_nanos(self.entry.received)
    }

    /// Its fields, as a map.
    #[inline]
    pub fn body(self) -> Value<'a> {
        Value::trusted(self.batch.store.get(self.entry.body))
    }

    /// The map that its sender gave beside the body.
    #[inline]
    pub fn metadata(self) -> Option<Value<'a>> {
        self.optional(self.entry.metadata)
    }

    /// Its OTLP resource and scope, as a map.
    #[inline]
    pub fn group(self) -> Option<Value<'a>> {
        self.optional(self.entry.group)
    }

    #[inline]
    pub(crate) fn stream(self) -> &'a [u8] {
        self.batch.store.get(self.entry.stream)
    }

    /// The MessagePack bytes of body and metadata.
    #[inline]
    pub fn size(self) -> usize {
        self.entry.size()
    }

    #[inline]
    fn optional(self, slice: Slice) -> Option<Value<'a>> {
        (!slice.is_empty()).then(|| Value::trusted(self.batch.store.get(slice)))
    }
}

/// Sorts entries into one list per tag, each in the order of arrival.
#[derive(Default)]
pub struct ByTag {
    lists: Vec<(Tag, Vec<Entry>)>,
    positions: HashMap<Tag, usize>,
    latest: usize,
}

impl ByTag {
    #[inline]
    pub fn list(&mut self, tag: &str) -> Result<&mut Vec<Entry>, TagError> {
        if self.lists.get(self.latest).is_none_or(|(latest, _)| **latest != *tag) {
            self.latest = self.position(tag)?;
        }
        Ok(&mut self.lists[self.latest].1)
    }

    fn position(&mut self, tag: &str) -> Result<usize, TagError> {
        // The usual single tag needs no index.
        if let ([(first, _)], true) = (&self.lists[..], self.positions.is_empty()) {
            self.positions.insert(first.clone(), 0);
        }
        if let Some(&position) = self.positions.get(tag) {
            return Ok(position);
        }
        let tag = Tag::new(tag)?;
        if !self.lists.is_empty() {
            self.positions.insert(tag.clone(), self.lists.len());
        }
        self.lists.push((tag, Vec::new()));
        Ok(self.lists.len() - 1)
    }

    pub fn into_batches(self, store: &Arc<Store>) -> impl Iterator<Item = Batch> {
        let filled = self.lists.into_iter().filter(|(_, entries)| !entries.is_empty());
        filled.map(|(tag, entries)| Batch { tag, entries, store: store.clone() })
    }
}
