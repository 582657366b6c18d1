//! Turns a request into batches, on a worker. If it holds a time from a fine clock, its ids come
//! from its content, so that a resend gets the same ones.

use twox_hash::{XxHash3_64, XxHash3_128};

use super::Endpoint;
use super::reply::{Format, Refusal};
use crate::codec::Compression;
use crate::codec::otlp::{self, DecodeError, Group, LogRecord, Visitor};
use crate::event::{Batch, Entry, MAX_GROUP_BYTES, RecordId, Slice, Store, Time};
use crate::input::{Consumer, SLICE_BYTES, body};
use crate::intake::Source;

/// Counts the records that became dead letters.
pub fn run(
    source: &Source,
    format: Format,
    compression: Compression,
    endpoint: &Endpoint,
    feed: &mut impl Consumer,
) -> Result<u64, Refusal> {
    let (_turn, mut request) = body::unpack(source, compression, endpoint.max_request_bytes)?;
    feed.sender_waits();
    let mut rejected = 0;
    if format == Format::Json && !request.is_empty() {
        let (protobuf, bad_records) = otlp::to_protobuf(request)?;
        request = protobuf.into();
        for (record, error) in bad_records {
            feed.reject(&endpoint.tag, &record, "malformed", error);
            rejected += 1;
        }
    }
    let mut slices = Slices {
        request: &request,
        endpoint,
        feed,
        bytes: Vec::with_capacity((request.len() * 2).min(SLICE_BYTES + SLICE_BYTES / 4)),
        entries: Vec::new(),
        group: 0..0,
        first_time: None,
        has_fine_time: false,
        next_id: None,
        rejected,
    };
    otlp::read_request(&request, &mut slices)?;
    slices.flush();
    Ok(slices.rejected)
}

struct Slices<'s, C> {
    request: &'s [u8],
    endpoint: &'s Endpoint,
    feed: &'s mut C,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// In `bytes`.
    group: std::ops::Range<usize>,
    first_time: Option<Time>,
    has_fine_time: bool,
    next_id: Option<RecordId>,
    rejected: u64,
}

impl<C: Consumer> Slices<'_, C> {
    fn flush(&mut self) {
        let next = self.next_id.get_or_insert_with(|| {
            match self.first_time.filter(|_| self.has_fine_time) {
                Some(time) => RecordId::of_frame(
                    time,
                    XxHash3_128::oneshot_with_seed(
                        XxHash3_64::oneshot(self.endpoint.tag.as_bytes()),
                        self.request,
                    ),
                ),
                None => RecordId::fresh(self.feed.now()),
            }
        });
        next.hand_out(&mut self.entries);
        let group = self.bytes[self.group.clone()].to_vec();
        self.group = 0..group.len();
        let store = Store::new([std::mem::replace(&mut self.bytes, group).into()]);
        if !self.entries.is_empty() {
            self.feed.push(Batch {
                tag: self.endpoint.tag.clone(),
                entries: std::mem::take(&mut self.entries),
                store,
            });
        }
    }
}

impl<C: Consumer> Visitor for Slices<'_, C> {
    fn group(&mut self, group: Group<'_>) -> Result<(), DecodeError> {
        let start = self.bytes.len();
        group.write(&mut self.bytes)?;
        self.group = start..self.bytes.len();
        if self.group.len() > MAX_GROUP_BYTES {
            Err(DecodeError::GroupTooLarge(MAX_GROUP_BYTES))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn record(&mut self, record: LogRecord<'_>) -> Result<(), DecodeError> {
        let start = self.bytes.len();
        let written = (record.0.len() <= self.endpoint.max_record_bytes).then(|| {
            record.write(&mut self.bytes, &self.endpoint.body_key, self.endpoint.wrap_maps)
        });
        let (reason, detail) = match written {
            Some(Ok(written)) => {
                let now = self.feed.now();
                self.first_time = self.first_time.or(written.time);
                self.has_fine_time |= written.has_fine_time;
                let entry = Entry::new(
                    RecordId(0),
                    written.time.unwrap_or(now),
                    now,
                    Slice::new(0, written.body),
                );
                self.entries.push(Entry {
                    metadata: Slice::new(0, written.metadata),
                    group: Slice::new(0, self.group.clone()),
                    ..entry
                });
                if self.bytes.len() >= SLICE_BYTES + self.group.len() {
                    self.flush();
                }
                return Ok(());
            }
            Some(Err(error @ DecodeError::TooDeep)) => ("too_deep", error.to_string()),
            Some(Err(error)) => return Err(error),
            None => ("too_large", "the record is larger than max_record_size".to_owned()),
        };
        self.bytes.truncate(start);
        self.rejected += 1;
        self.feed.reject(&self.endpoint.tag, record.0, reason, detail);
        Ok(())
    }
}
