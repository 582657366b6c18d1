//! Turns whole frames into batches, on a worker.
//!
//! A frame's ids come from its content, so that a resend gets the same ones on any replica, but
//! only where an equal frame cannot be a second original: its chunk id is random, or it is not in
//! Message mode and holds a time from a fine clock. Other frames get fresh ids. Ids never depend
//! on whether the frame was spooled.

use std::ops::Range;

use bytes::Bytes;
use twox_hash::XxHash3_64;

use super::Limits;
use super::slicer::{self, Piece, Slicer};
use crate::codec::forward::{
    self, Content, Encoding, EntryEnd, EntryFault, FrameError, Framer, Layout, Mode, Options,
    Signal,
};
use crate::codec::{Compression, json};
use crate::event::msgpack::Value;
use crate::event::{
    Batch, ByTag, Entry, MAX_TAG_BYTES, RecordId, Slice, Store, Tag, TagError, Time,
};
use crate::input::{Consumer, SLICE_BYTES};
use crate::intake::Source;

type Result<T> = std::result::Result<T, FrameError>;

/// This much of a frame's second element tells what it is, so a spooled frame is judged alike.
const HEAD_BYTES: usize = 64;

/// Frames that follow one another in `source`.
pub struct Job {
    pub source: Source,
    pub frames: Vec<Layout>,
    pub encoding: Encoding,
    pub limits: Limits,
    /// Set after a half-close.
    pub late: Option<Late>,
}

/// What becomes of a frame that asks for an ack, when none can be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Late {
    /// To be sent again.
    Left,
    /// Unless it has a chunk id of Fluentd's kind, whose senders all send it again.
    Stored,
}

#[derive(Default)]
pub struct Outcome {
    /// For the frames before the error, if there is one.
    pub acks: Vec<u8>,
    pub not_logs: usize,
    pub too_large: usize,
    /// Frames that asked for an ack.
    pub asking: usize,
    /// Those of them that were [`Late::Left`].
    pub left: usize,
    /// Whether any frame asked for no ack.
    pub has_unasked: bool,
    pub error: Option<FrameError>,
}

pub fn run(job: Job, feed: &mut impl Consumer) -> Outcome {
    let mut decoder = Decoder {
        feed,
        encoding: job.encoding,
        limits: job.limits,
        late: job.late,
        fresh: None,
        is_acked: false,
        outcome: Outcome::default(),
    };
    let decoded = match job.encoding {
        Encoding::MessagePack => decoder.frames(&job.source, &job.frames),
        Encoding::Json => decoder.json_frames(&job.source, &job.frames),
    };
    Outcome { error: decoded.err(), ..decoder.outcome }
}

struct Decoder<'d, C> {
    feed: &'d mut C,
    encoding: Encoding,
    limits: Limits,
    late: Option<Late>,
    /// The next of the job's fresh ids.
    fresh: Option<RecordId>,
    /// Whether the last frame gets an ack.
    is_acked: bool,
    outcome: Outcome,
}

/// What is known of the frame being read, from one slice to the next.
struct Frame<'f> {
    tag: &'f str,
    options: &'f Options<'f>,
    source: &'f Source,
    payload: Range<usize>,
    /// The next id, if ids come from the content. Unset before the first slice.
    ids: Option<Option<RecordId>>,
    /// Of the tag, chunk id and payload, where the frame may turn out to be recognisable.
    digest: Option<u128>,
    group: Slice,
}

impl<C: Consumer> Decoder<'_, C> {
    /// Small frames of one tag share a batch.
    fn frames(&mut self, source: &Source, frames: &[Layout]) -> Result<()> {
        let (mut lists, mut start) = (ByTag::default(), 0);
        let decoded = frames.iter().try_for_each(|layout| {
            start += layout.len;
            if layout.len > self.limits.kept_frame_bytes {
                self.outcome.too_large += 1;
                return Ok(());
            }
            self.frame(source, start - layout.len, layout, &mut lists)
        });
        self.flush(source, &mut lists);
        decoded
    }

    fn flush(&mut self, source: &Source, lists: &mut ByTag) {
        if let Source::Memory(bytes) = source {
            std::mem::take(lists)
                .into_batches(&Store::new([bytes.clone()]))
                .for_each(|batch| self.feed.push(batch));
        }
    }

    /// Makes MessagePack frames of the arrays. Like Fluentd, it passes over other values.
    fn json_frames(&mut self, source: &Source, frames: &[Layout]) -> Result<()> {
        let text = source.view(source.all()).map_err(FrameError::Unpacking)?;
        let (mut rest, mut packed, mut layouts) = (&text[..], Vec::new(), Vec::new());
        let mut framer = Framer::new(Encoding::MessagePack, usize::MAX);
        let converted =
            frames.iter().filter_map(|frame| rest.split_off(..frame.len)).try_for_each(|value| {
                match value {
                    [b'[', ..] => {
                        let start = packed.len();
                        json::to_msgpack(&crate::event::lossy(value), &mut packed)
                            .map_err(FrameError::NotJson)?;
                        framer.advance(&packed[start..]).map(|layout| layouts.extend(layout))
                    }
                    _ => Ok(()),
                }
            });
        self.frames(&Source::Memory(packed.into()), &layouts).and(converted)
    }

    #[inline]
    fn frame(
        &mut self,
        source: &Source,
        start: usize,
        layout: &Layout,
        lists: &mut ByTag,
    ) -> Result<()> {
        let element =
            |index| layout.element(index).map(|range| start + range.start..start + range.end);
        let (Some(tag), Some(second)) = (element(0), element(1)) else { return Ok(()) };
        let load = |range| source.view(range).map_err(FrameError::Unpacking);
        // A string's header takes five bytes at most.
        if tag.len() > MAX_TAG_BYTES + 5 {
            return Err(TagError(tag.len()).into());
        }
        let tag = load(tag)?;
        let tag = crate::event::lossy(
            Value::trusted(&tag)
                .token()
                .bytes()
                .ok_or(FrameError::Malformed("its tag is not a string"))?,
        );
        let head = load(second.start..second.end.min(second.start + HEAD_BYTES))?;
        // Text stands in the place of the time. Entries never are text: they start with an array.
        let (mode, is_text) = match Mode::of(head[0]) {
            mode @ Mode::Entries { header_bytes, packed: true } => {
                let is_text = starts_as_text(&head[header_bytes..]);
                // Only Message mode has four elements, and then the options are the last.
                (if is_text && layout.elements == 4 { Mode::Message } else { mode }, is_text)
            }
            mode => (mode, false),
        };
        let whole = start..start + layout.len;
        let options = element(mode.options_element());
        if options.as_ref().is_some_and(|options| options.len() > self.limits.held_bytes()) {
            return Err(FrameError::Malformed("its options are larger than a record may be"));
        }
        if (mode == Mode::Message || is_text)
            && matches!(source, Source::File(..))
            && whole.len() <= self.limits.held_bytes()
        {
            let whole = load(whole)?.into_owned().into();
            return self.frames(&Source::Memory(whole), std::slice::from_ref(layout));
        }
        let options = options.map(load).transpose()?;
        let options = options
            .as_deref()
            .map_or(Ok(Options::default()), |options| Options::read(Value::trusted(options)))?;
        self.outcome.has_unasked |= options.chunk.is_none();
        self.outcome.asking += usize::from(options.chunk.is_some());
        let is_left = self.late.is_some_and(|late| late == Late::Left || options.chunk_is_random());
        if is_left && options.chunk.is_some() {
            self.outcome.left += 1;
            return Ok(());
        }
        let ack = options.chunk.filter(|_| self.late.is_none());
        if ack.is_some() != self.is_acked {
            // The feed counts the two kinds apart, so they share no batch.
            self.flush(source, lists);
            self.is_acked = ack.is_some();
            if self.is_acked { self.feed.sender_waits() } else { self.feed.no_ack_follows() }
        }

        let mut frame = Frame {
            tag: &tag,
            options: &options,
            source,
            payload: second.clone(),
            ids: None,
            digest: None,
            group: Slice::default(),
        };
        match (mode, source) {
            _ if options.signal != Signal::Logs => self.outcome.not_logs += 1,
            (Mode::Message, Source::Memory(bytes)) => {
                let body =
                    element(2).ok_or(FrameError::Malformed("it has a time but no record"))?;
                self.message(&mut frame, bytes, body, whole, layout.may_be_too_deep, lists)?;
            }
            (Mode::Message, Source::File(..)) => {
                self.reject_in_parts(&frame, whole, EntryFault::PartOfTooLarge)?;
            }
            (Mode::Entries { header_bytes, .. }, _)
                if is_text && options.compression(&head[header_bytes..])? == Compression::None =>
            {
                self.reject_in_parts(&frame, whole, EntryFault::Time)?;
            }
            (Mode::Entries { header_bytes, packed }, _) => {
                frame.payload.start += header_bytes;
                // Being one pass from start to end, this also brings the payload into the cache.
                frame.compute_digest()?;
                let compression = if packed {
                    options.compression(&head[header_bytes..])?
                } else {
                    Compression::None
                };
                self.payload(
                    &mut frame,
                    compression,
                    (!packed).then_some((start, &layout.entry_ends)),
                    lists,
                )?;
            }
        }
        if let Some(chunk) = ack {
            forward::write_ack(&mut self.outcome.acks, self.encoding, chunk);
        }
        Ok(())
    }

    #[inline]
    fn message(
        &mut self,
        frame: &mut Frame<'_>,
        bytes: &[u8],
        body: Range<usize>,
        whole: Range<usize>,
        may_be_too_deep: bool,
        lists: &mut ByTag,
    ) -> Result<()> {
        let time = Value::trusted(&bytes[frame.payload.clone()]).token();
        frame.payload.end = body.end;
        if frame.options.chunk_is_random() {
            frame.compute_digest()?;
        }
        let content = forward::read_message(
            time,
            frame.options.metadata,
            Value::trusted(&bytes[body]),
            may_be_too_deep,
        );
        let list = lists.list(frame.tag)?;
        let first = list.len();
        self.add(frame, content, bytes, whole, list)?;
        self.give_ids(frame, &mut list[first..], false);
        Ok(())
    }

    /// `walked` is the frame's start and the ends of its entries, where the framer found them.
    fn payload(
        &mut self,
        frame: &mut Frame<'_>,
        compression: Compression,
        walked: Option<(usize, &Vec<EntryEnd>)>,
        lists: &mut ByTag,
    ) -> Result<()> {
        let (Source::Memory(bytes), Compression::None) = (frame.source, compression) else {
            self.flush(frame.source, lists);
            return self.payload_in_slices(frame, compression);
        };
        let start = frame.payload.start;
        let scanned;
        let (base, ends) = match walked {
            Some(walked) => walked,
            None => {
                scanned = slicer::entry_ends(&bytes[frame.payload.clone()])?;
                (start, &scanned)
            }
        };
        self.entries(frame, bytes, start, base, ends, lists.list(frame.tag)?)
    }

    fn payload_in_slices(&mut self, frame: &mut Frame<'_>, compression: Compression) -> Result<()> {
        let (source, tag) = (frame.source, Tag::new(frame.tag)?);
        let (payload, limits) = (frame.payload.clone(), self.limits);
        let open = || {
            let plain = compression.decoder(source.reader(payload.clone()));
            plain.map(|plain| Slicer::new(plain, limits)).map_err(FrameError::Unpacking)
        };
        let (mut slicer, mut group, mut checked) = (open()?, Bytes::new(), false);
        while let Some(piece) = slicer.next()? {
            let (bytes, ends, is_last) = match piece {
                Piece::Entries { bytes, ends, is_last } => (Bytes::from(bytes), ends, is_last),
                Piece::Oversized(part) => {
                    self.reject(&tag, &part, EntryFault::PartOfTooLarge)?;
                    continue;
                }
            };
            let store = Store::new([bytes.clone(), group.clone()]);
            frame.group = Slice::new(1, 0..group.len());
            let mut entries = Vec::new();
            self.entries(frame, &bytes, 0, 0, &ends, &mut entries)?;
            // A frame that fails further on is sent again, and fresh ids would double its start.
            if !is_last && frame.ids == Some(None) && !std::mem::replace(&mut checked, true) {
                let mut ahead = open()?;
                while ahead.next()?.is_some() {}
            }
            group = Bytes::copy_from_slice(store.get(frame.group));
            if !entries.is_empty() {
                self.feed.push(Batch { tag: tag.clone(), entries, store });
            }
        }
        Ok(())
    }

    fn reject(&mut self, tag: &str, raw: &[u8], fault: EntryFault) -> Result<()> {
        self.feed.reject(&Tag::new(tag)?, raw, fault.reason(), fault);
        Ok(())
    }

    /// There is one part, unless `raw` is too large to hold.
    fn reject_in_parts(
        &mut self,
        frame: &Frame<'_>,
        raw: Range<usize>,
        fault: EntryFault,
    ) -> Result<()> {
        let size = self.limits.held_bytes();
        raw.clone().step_by(size).try_for_each(|from| {
            let part = frame.source.view(from..raw.end.min(from + size));
            self.reject(frame.tag, &part.map_err(FrameError::Unpacking)?, fault)
        })
    }

    /// Reads the entries from `start` on. Their `ends` count from `base`.
    fn entries(
        &mut self,
        frame: &mut Frame<'_>,
        bytes: &[u8],
        start: usize,
        base: usize,
        ends: &[EntryEnd],
        list: &mut Vec<Entry>,
    ) -> Result<()> {
        let (first, mut from, mut has_fine_time) = (list.len(), start, false);
        list.reserve(ends.len());
        for end in ends {
            let range = from..base + end.offset as usize;
            let content =
                forward::read_entry(Value::trusted(&bytes[range.clone()]), end.may_be_too_deep);
            // Only what every first slice holds is evidence.
            if let (Ok(Content::Record { time: Some(time), .. }), false) = (&content, has_fine_time)
            {
                has_fine_time = from - start < SLICE_BYTES && time.is_finer_than_milliseconds();
            }
            from = range.end;
            self.add(frame, content, bytes, range, list)?;
        }
        self.give_ids(frame, &mut list[first..], has_fine_time);
        Ok(())
    }

    #[inline]
    fn add(
        &mut self,
        frame: &mut Frame<'_>,
        content: std::result::Result<Content<'_>, EntryFault>,
        bytes: &[u8],
        raw: Range<usize>,
        list: &mut Vec<Entry>,
    ) -> Result<()> {
        let place = |value: Option<Value<'_>>| {
            value.map(|value| Slice::within(0, bytes, value.encoded())).unwrap_or_default()
        };
        match content.and_then(|content| {
            if raw.len() > self.limits.record_bytes {
                Err(EntryFault::TooLarge)
            } else {
                Ok(content)
            }
        }) {
            Ok(Content::Record { time, metadata, body }) => {
                let now = self.feed.now();
                let entry = Entry::new(RecordId(0), time.unwrap_or(now), now, place(Some(body)));
                list.push(Entry { metadata: place(metadata), group: frame.group, ..entry });
            }
            Ok(Content::Group(group)) => frame.group = place(group),
            Err(fault) => {
                frame.group =
                    if fault == EntryFault::GroupTooLarge { Slice::default() } else { frame.group };
                self.reject(frame.tag, &bytes[raw], fault)?
            }
        }
        Ok(())
    }

    #[inline]
    fn give_ids(&mut self, frame: &mut Frame<'_>, entries: &mut [Entry], has_fine_time: bool) {
        if frame.ids.is_none() {
            let recognisable = has_fine_time || frame.options.chunk_is_random();
            // A time that the sender left out is the receive time, which differs for a resend.
            let first_time = entries
                .first()
                .map(|entry| entry.time)
                .filter(|time| *time != self.feed.now())
                .unwrap_or(Time::EPOCH);
            let digest = frame.digest.filter(|_| recognisable);
            frame.ids = Some(digest.map(|digest| RecordId::of_frame(first_time, digest)));
        }
        let next = match &mut frame.ids {
            Some(Some(derived)) => derived,
            _ => self.fresh.get_or_insert_with(|| RecordId::fresh(self.feed.now())),
        };
        next.hand_out(entries);
    }
}

impl Frame<'_> {
    fn compute_digest(&mut self) -> Result<()> {
        let chunk = self.options.chunk.unwrap_or_default();
        let seed = XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(self.tag.as_bytes()), chunk);
        let digest = self.source.digest(self.payload.clone(), seed);
        self.digest = Some(digest.map_err(FrameError::Unpacking)?);
        Ok(())
    }
}

/// The last character may be cut.
fn starts_as_text(start: &[u8]) -> bool {
    !start.is_empty() && str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none())
}
