//! Packs records into PackedForward frames that a receiving logweir knows when they come again.
//!
//! A frame holds one batch as the queue stores it, and its chunk id is a digest of the records' ids.
//! So a retry or a restart sends the same bytes, however the delivery loop cuts its commits.

use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use twox_hash::XxHash3_128;

use crate::codec::forward::{write_event_time, write_time};
use crate::event::msgpack::{Value, write};
use crate::event::{Batch, Record, Slice, Store, Time};
use crate::output::Compress;

/// The times of the entries that open and close an OTLP group.
const GROUP_START: Time = Time::from_seconds(0xffff_ffff);
const GROUP_END: Time = Time::from_seconds(0xffff_fffe);

#[derive(Clone, Copy)]
pub struct Packing {
    pub compression: Compress,
    pub whole_seconds: bool,
    /// Sends metadata and OTLP groups in Fluent Bit's form, which Fluentd refuses.
    pub with_metadata: bool,
    pub asks_ack: bool,
}

pub struct Frame {
    pub bytes: Vec<u8>,
    pub chunk: Option<String>,
    pub records: usize,
}

impl Frame {
    /// `entries` are `count` of `[time, record]`. An `id` asks for an ack, and must be unique to them.
    pub fn new(
        tag: &str,
        count: usize,
        entries: Vec<u8>,
        compression: Compress,
        id: Option<[u8; 16]>,
    ) -> Self {
        // This is Fluentd's form, by which a receiver knows that an equal frame is a resend.
        let chunk = id.map(|id| base64::engine::general_purpose::STANDARD.encode(id) + "\n");
        let entries = compression.encode(entries);
        let mut bytes = Vec::with_capacity(entries.len() + tag.len() + 80);
        write::array(&mut bytes, 3);
        write::str(&mut bytes, tag);
        write::bin(&mut bytes, &entries);
        let mut options = write::Open::begin(&mut bytes);
        options.key(&mut bytes, "size");
        write::uint(&mut bytes, count as u64);
        for (key, value) in [("compressed", compression.name()), ("chunk", chunk.as_deref())] {
            if let Some(value) = value {
                options.key(&mut bytes, key);
                write::str(&mut bytes, value);
            }
        }
        options.end_map(&mut bytes);
        Self { bytes, chunk, records: count }
    }
}

/// A frame that may still get records.
struct Open {
    tag: String,
    /// Shared by the records of one frame of the queue.
    store: Arc<Store>,
    entries: Vec<u8>,
    ids: Vec<u8>,
    records: usize,
    markers: usize,
    group: Slice,
}

pub struct Packer {
    packing: Packing,
    open: Option<Open>,
    frames: Vec<Frame>,
    size: usize,
}

impl Packer {
    pub fn new(packing: Packing) -> Self {
        Self { packing, open: None, frames: Vec::new(), size: 0 }
    }

    pub fn add(&mut self, tag: &str, batch: &Batch, records: Range<usize>) {
        if self
            .open
            .as_ref()
            .is_some_and(|it| it.tag != tag || !Arc::ptr_eq(&it.store, &batch.store))
        {
            self.close();
        }
        let open = self.open.get_or_insert_with(|| {
            let (entries, ids, records, markers, group) = Default::default();
            Open {
                tag: tag.to_owned(),
                store: batch.store.clone(),
                entries,
                ids,
                records,
                markers,
                group,
            }
        });
        let before = open.entries.len();
        records.for_each(|index| open.add(batch.record(index), self.packing));
        self.size += open.entries.len() - before;
    }

    /// Before compression.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn take(&mut self) -> Vec<Frame> {
        self.close();
        self.size = 0;
        std::mem::take(&mut self.frames)
    }

    fn close(&mut self) {
        let Some(mut open) = self.open.take() else { return };
        open.enter_group(Slice::default());
        let id = self.packing.asks_ack.then(|| XxHash3_128::oneshot(&open.ids).to_be_bytes());
        let count = open.records + open.markers;
        let frame = Frame::new(&open.tag, count, open.entries, self.packing.compression, id);
        self.frames.push(Frame { records: open.records, ..frame });
    }
}

impl Open {
    #[inline]
    fn add(&mut self, record: Record<'_>, packing: Packing) {
        let metadata = record.metadata().filter(|_| packing.with_metadata);
        if packing.with_metadata && record.entry.group != self.group {
            self.enter_group(record.entry.group);
        }
        let (out, time) = (&mut self.entries, record.entry.time);
        write::array(out, 2);
        if metadata.is_some() {
            write::array(out, 2);
        }
        if packing.whole_seconds {
            write::int(out, time.seconds());
        } else {
            write_time(out, time);
        }
        out.extend_from_slice(metadata.map_or(&[], Value::encoded));
        out.extend_from_slice(record.body().encoded());
        self.ids.extend_from_slice(&record.entry.id.0.to_le_bytes());
        self.records += 1;
    }

    fn enter_group(&mut self, group: Slice) {
        let left = std::mem::replace(&mut self.group, group);
        let out = &mut self.entries;
        if !left.is_empty() {
            out.extend_from_slice(b"\x92\x92");
            write_event_time(out, GROUP_END);
            out.extend_from_slice(b"\x80\x80");
            self.markers += 1;
        }
        if !group.is_empty() {
            out.extend_from_slice(b"\x92\x92");
            write_event_time(out, GROUP_START);
            write::map(out, 3);
            ["schema", "otlp"].iter().for_each(|text| write::str(out, text));
            for key in ["resource_id", "scope_id"] {
                write::str(out, key);
                write::uint(out, self.markers as u64 / 2);
            }
            out.extend_from_slice(self.store.get(group));
            self.markers += 1;
        }
    }
}
