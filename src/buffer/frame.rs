//! What a frame holds: batches, laid end to end and compressed with LZ4. docs/buffer-format.md
//! has the byte layout.

use bytes::{Buf, BufMut, Bytes};
use foldhash::HashMap;
use lz4_flex::block;

use super::Tally;
use super::repeats::Repeats;
use crate::event::{Batch, Entry, Record, RecordId, Slice, Store, Tag, Time};

/// A frame is cut at this size, which bounds what a reader holds and what damage can cost.
const TARGET_BYTES: usize = 1 << 20;

// An entry states only what differs from the entry before it.
const NEW_ID: u8 = 1;
const NEW_RECEIVE_TIME: u8 = 2;
const NEW_GROUP: u8 = 4;
const NEW_STREAM: u8 = 8;
const HAS_METADATA: u8 = 16;

/// What a frame's header says about its payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Summary {
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    pub records: u32,
    /// The earliest receive time, in nanoseconds since 1970.
    pub oldest: u64,
    pub checksum: u32,
}

/// A frame that is ready to be appended.
pub struct Frame {
    pub(super) summary: Summary,
    pub(super) payload: Vec<u8>,
    /// On the last frame of a builder, for all of them. It is not stored.
    pub(super) tally: Tally,
}

impl Frame {
    pub fn records(&self) -> u64 {
        self.summary.records.into()
    }
}

/// A batch as it is stored. The note is empty except in dead letters.
pub struct Parcel {
    pub batch: Batch,
    pub note: Bytes,
}

/// How hard to compress. Both give the same format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Packing {
    /// For records that will leave the disk again within moments.
    Quick,
    #[default]
    Tight,
}

/// Packs batches into frames. Its scratch space is meant to be reused.
#[derive(Default)]
pub struct FrameBuilder {
    plain: Vec<u8>,
    records: u32,
    oldest: Option<u64>,
    /// The number under which each group and stream of the current parcel was written.
    shared: HashMap<Slice, u32>,
    /// Set while the current frame is packed quickly.
    repeats: Option<Repeats>,
    packing: Packing,
    compressed: Vec<u8>,
    frames: Vec<Frame>,
    tally: Tally,
}

impl FrameBuilder {
    /// Holds from the next frame on.
    pub fn set_packing(&mut self, packing: Packing) {
        self.packing = packing;
    }

    pub fn push(&mut self, batch: &Batch, note: &[u8]) {
        self.tally.add(batch);
        let mut records = batch.records().peekable();
        while records.peek().is_some() {
            if self.plain.is_empty() {
                self.repeats = (self.packing == Packing::Quick)
                    .then(|| self.repeats.take().unwrap_or_default());
            }
            put_counted(&mut self.plain, batch.tag.as_bytes());
            put_counted(&mut self.plain, note);
            let count_at = self.plain.len();
            self.plain.put_u32_le(0);
            self.shared.clear();
            let (mut count, mut previous) = (0_u32, &Entry::BLANK);
            for record in records.by_ref() {
                self.put_record(record, previous, &batch.store);
                (count, previous) = (count + 1, record.entry);
                if self.plain.len() >= TARGET_BYTES {
                    break;
                }
            }
            self.plain[count_at..][..4].copy_from_slice(&count.to_le_bytes());
            self.records += count;
            if self.plain.len() >= TARGET_BYTES {
                self.cut();
            }
        }
    }

    pub fn finish(&mut self) -> Vec<Frame> {
        if self.records > 0 {
            self.cut();
        }
        if let Some(last) = self.frames.last_mut() {
            last.tally = std::mem::take(&mut self.tally);
        }
        std::mem::take(&mut self.frames)
    }

    /// The frames that have reached their full size, but for one that the tally needs.
    pub fn take_full(&mut self) -> Vec<Frame> {
        let kept = usize::from(self.records == 0 && !self.tally.is_empty());
        self.frames.drain(..self.frames.len().saturating_sub(kept)).collect()
    }

    #[inline]
    fn put_record(&mut self, record: Record<'_>, previous: &Entry, store: &Store) {
        let entry = record.entry;
        let flag = |differs: bool, flag: u8| if differs { flag } else { 0 };
        let flags = flag(entry.id != previous.id.next(), NEW_ID)
            | flag(entry.received != previous.received, NEW_RECEIVE_TIME)
            | flag(entry.group != previous.group, NEW_GROUP)
            | flag(entry.stream != previous.stream, NEW_STREAM)
            | flag(!entry.metadata.is_empty(), HAS_METADATA);
        let mut head = [flags; 13];
        head[1..9].copy_from_slice(&entry.time.seconds().to_le_bytes());
        head[9..].copy_from_slice(&entry.time.nanos().to_le_bytes());
        self.plain.extend_from_slice(&head);
        if flags & NEW_ID != 0 {
            self.plain.put_u128_le(entry.id.0);
        }
        if flags & NEW_RECEIVE_TIME != 0 {
            self.plain.put_u64_le(entry.received);
            self.oldest =
                Some(self.oldest.map_or(entry.received, |oldest| oldest.min(entry.received)));
        }
        for (flag, slice) in [(NEW_GROUP, entry.group), (NEW_STREAM, entry.stream)] {
            if flags & flag != 0 {
                let next = self.shared.len() as u32;
                let number = *self.shared.entry(slice).or_insert(next);
                self.plain.put_u32_le(number);
                if number == next {
                    put_counted(&mut self.plain, store.get(slice));
                }
            }
        }
        if let Some(metadata) = record.metadata() {
            put_counted(&mut self.plain, metadata.encoded());
        }
        let body = record.body().encoded();
        put_counted(&mut self.plain, body);
        if let Some(repeats) = &mut self.repeats {
            repeats.note(&self.plain, self.plain.len() - body.len());
        }
    }

    fn cut(&mut self) {
        let payload = match &mut self.repeats {
            Some(repeats) => repeats.compress(&self.plain),
            None => {
                let room = block::get_maximum_output_size(self.plain.len());
                self.compressed.resize(room.max(self.compressed.len()), 0);
                let size = block::compress_into(&self.plain, &mut self.compressed);
                self.compressed[..size.expect("room for the worst case")].to_vec()
            }
        };
        let summary = Summary {
            stored_bytes: payload.len() as u32,
            plain_bytes: self.plain.len() as u32,
            records: std::mem::take(&mut self.records),
            oldest: self.oldest.take().unwrap_or_default(),
            checksum: crc32c::crc32c(&payload),
        };
        self.frames.push(Frame { summary, payload, tally: Tally::default() });
        self.plain.clear();
        // One huge record must not keep its space for good.
        for scratch in [&mut self.plain, &mut self.compressed] {
            if scratch.capacity() > 4 * TARGET_BYTES {
                *scratch = Vec::new();
            }
        }
    }
}

#[inline]
fn put_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

/// Unpacks a payload. `None` means that it is damaged.
pub(super) fn decode(summary: &Summary, payload: &[u8]) -> Option<Vec<Parcel>> {
    if crc32c::crc32c(payload) != summary.checksum {
        return None;
    }
    let plain = Bytes::from(block::decompress(payload, summary.plain_bytes as usize).ok()?);
    let store = Store::new([plain.clone()]);
    let mut input = Input { rest: &plain, size: plain.len() };
    let mut parcels = Vec::new();
    while !input.rest.is_empty() {
        let tag = Tag::new(str::from_utf8(store.get(input.counted()?)).ok()?).ok()?;
        let note = plain.slice_ref(store.get(input.counted()?));
        let count = input.rest.try_get_u32_le().ok()?;
        let mut entries = Vec::with_capacity(count.min(summary.records) as usize);
        let (mut entry, mut shared) = (Entry::BLANK, Vec::new());
        for _ in 0..count {
            input.next_entry(&mut entry, &mut shared)?;
            entries.push(entry);
        }
        parcels.push(Parcel { batch: Batch { tag, entries, store: store.clone() }, note });
    }
    Some(parcels)
}

struct Input<'a> {
    rest: &'a [u8],
    size: usize,
}

impl Input<'_> {
    #[inline]
    fn counted(&mut self) -> Option<Slice> {
        let len = self.rest.try_get_u32_le().ok()? as usize;
        let start = self.size - self.rest.len();
        self.rest = self.rest.get(len..)?;
        Some(Slice::new(0, start..start + len))
    }

    #[inline]
    fn next_entry(&mut self, entry: &mut Entry, shared: &mut Vec<Slice>) -> Option<()> {
        let flags = self.rest.try_get_u8().ok()?;
        entry.time = Time::new(self.rest.try_get_i64_le().ok()?, self.rest.try_get_u32_le().ok()?);
        entry.id = if flags & NEW_ID == 0 {
            entry.id.next()
        } else {
            RecordId(self.rest.try_get_u128_le().ok()?)
        };
        if flags & NEW_RECEIVE_TIME != 0 {
            entry.received = self.rest.try_get_u64_le().ok()?;
        }
        for (flag, slice) in [(NEW_GROUP, &mut entry.group), (NEW_STREAM, &mut entry.stream)] {
            if flags & flag != 0 {
                let number = self.rest.try_get_u32_le().ok()? as usize;
                if number == shared.len() {
                    shared.push(self.counted()?);
                }
                *slice = *shared.get(number)?;
            }
        }
        entry.metadata = if flags & HAS_METADATA == 0 { Slice::default() } else { self.counted()? };
        entry.body = self.counted()?;
        Some(())
    }
}
