//! The lines of one record, and how they leave.

use std::ops::Range;

use super::Plan;
use super::closing::Closing;
use super::parser::Line;
use crate::event::msgpack::{Value, write};
use crate::event::{Entry, Record, Store, Tag, Time};
use crate::stage::{Emitter, Held, Resume, To};

/// What a held line costs besides its text, with its share of the batch's bookkeeping.
const BYTES_PER_LINE: usize = 128;

/// What stands between the lines of a record.
pub enum Glue {
    /// A line break, unless there is one.
    Break,
    Always(String),
    /// Before each line that does not contain it.
    IfMissing(String),
}

/// The way out for the records of one tag.
pub struct Exit<'a, 'e> {
    pub out: &'a mut Emitter<'e>,
    pub tag: &'a Tag,
    /// That of the batch in hand.
    pub store: &'a Store,
    pub resume: Resume,
}

const OWN_TAG: &str = "the records have this tag already";

impl<'a> Exit<'a, '_> {
    fn to(&self) -> To<'a> {
        match self.resume {
            Resume::NextStep => To::Next,
            resume => To::Tag(self.tag, resume),
        }
    }

    #[inline]
    pub fn send(&mut self, entry: Entry) {
        self.out.send(entry, self.to()).expect(OWN_TAG);
    }

    pub fn send_alone(&mut self, record: Record<'_>, line: &Line<'_>) {
        let mut entry = Entry { time: line.time, ..*record.entry };
        if line.is_rewritten {
            entry.body = self.out.write(|body| body.extend_from_slice(line.body.encoded()));
        }
        self.send(entry);
    }
}

/// The record is the first line's, with the text of all. Its buffers serve one record after another.
pub struct Group {
    parts: Vec<Held>,
    text: Vec<u8>,
    /// That of its lines, if the step has an `overflow`.
    pub weight: usize,
    first: Entry,
    /// The first line's body, unless the batch in hand has it.
    body: Vec<u8>,
    /// Where that body has its text.
    text_at: Range<usize>,
    /// Its metadata, OTLP group and stream labels, once its batch is gone.
    surroundings: Option<[Box<[u8]>; 3]>,
}

impl Group {
    pub fn new() -> Self {
        Self {
            parts: Vec::new(),
            text: Vec::new(),
            weight: 0,
            first: Entry::BLANK,
            body: Vec::new(),
            text_at: 0..0,
            surroundings: None,
        }
    }

    pub fn is_open(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn lines(&self) -> usize {
        self.parts.len()
    }

    pub fn has_room_for(&self, line: &Line<'_>, plan: &Plan) -> bool {
        self.parts.len() < plan.max_lines && self.text.len() + line.text.bytes.len() < plan.max_size
    }

    pub fn received(&self) -> u64 {
        self.first.received
    }

    pub fn add(
        &mut self,
        record: Record<'_>,
        line: &Line<'_>,
        glue: Option<&Glue>,
        out: &mut Emitter<'_>,
    ) {
        if !self.is_open() {
            self.first = Entry { time: line.time, ..*record.entry };
            let (body, text) = (line.body.encoded(), line.text.value.encoded());
            let start = text.as_ptr().addr() - body.as_ptr().addr();
            self.text_at = start..start + text.len();
            if line.is_rewritten {
                self.body.extend_from_slice(body);
            }
        } else if let Some(glue) = glue {
            self.add_glue(glue, line.text.bytes);
        }
        self.text.extend_from_slice(line.text.bytes);
        self.parts.push(out.hold(record));
    }

    #[inline]
    fn add_glue(&mut self, glue: &Glue, next: &[u8]) {
        match glue {
            // Lines come with their line break or without, and an empty one must not vanish. Only
            // an empty first line does, as in Fluent Bit.
            Glue::Break => {
                if self.text.last().is_some_and(|&last| last != b'\n') {
                    self.text.push(b'\n');
                }
                if next.is_empty() {
                    self.text.push(b'\n');
                }
            }
            Glue::IfMissing(text) if memchr::memmem::find(next, text.as_bytes()).is_some() => {}
            Glue::Always(text) | Glue::IfMissing(text) => {
                self.text.extend_from_slice(text.as_bytes())
            }
        }
    }

    /// Copies what it needs of the batch in hand, and gives back what earlier records made it grow.
    /// Tells whether it was opened in this batch.
    pub fn outlive(&mut self, store: &Store) -> bool {
        self.text.shrink_to(2 * self.text.len());
        self.parts.shrink_to(2 * self.parts.len());
        self.body.shrink_to_fit();
        let is_new = self.is_open() && self.surroundings.is_none();
        if is_new {
            let Entry { body, metadata, group, stream, .. } = self.first;
            if self.body.is_empty() {
                self.body = store.get(body).to_vec();
            }
            self.surroundings =
                Some([metadata, group, stream].map(|slice| store.get(slice).into()));
        }
        is_new
    }

    pub fn memory(&self) -> usize {
        let surroundings: usize = self.surroundings.iter().flatten().map(|bytes| bytes.len()).sum();
        self.text.capacity()
            + self.body.capacity()
            + surroundings
            + self.parts.len() * BYTES_PER_LINE
    }

    #[inline]
    pub fn flush(&mut self, exit: &mut Exit<'_, '_>) {
        self.flush_with(None, exit);
    }

    /// Flushes it because of this record.
    #[inline]
    pub fn close(&mut self, by: Record<'_>, closing: &Closing, exit: &mut Exit<'_, '_>) {
        if closing.time {
            self.first.time = by.entry.time;
        }
        self.flush_with(closing.edits().then(|| (closing, by.body())), exit);
    }

    pub fn time_out(&mut self, closing: &Closing, exit: &mut Exit<'_, '_>) {
        if closing.time {
            self.first.time = Time::now();
        }
        self.flush(exit);
    }

    #[inline]
    fn flush_with(&mut self, closing: Option<(&Closing, Value<'_>)>, exit: &mut Exit<'_, '_>) {
        if self.is_open() {
            let entry = self.write(closing, exit);
            exit.out.join(&mut self.parts, entry, exit.to()).expect(OWN_TAG);
            self.text.clear();
            self.body.clear();
        }
    }

    fn write(
        &mut self,
        closing: Option<(&Closing, Value<'_>)>,
        Exit { out, store, .. }: &mut Exit<'_, '_>,
    ) -> Entry {
        let mut entry = self.first;
        if let Some(surroundings) = self.surroundings.take() {
            [entry.metadata, entry.group, entry.stream] =
                surroundings.map(|bytes| out.write(|out| out.extend_from_slice(&bytes)));
        }
        let first = if self.body.is_empty() { store.get(entry.body) } else { &self.body };
        let write_joined = |body: &mut Vec<u8>| {
            body.extend_from_slice(&first[..self.text_at.start]);
            write::str(body, &self.text);
            body.extend_from_slice(&first[self.text_at.end..]);
        };
        // Lines of one stream tend to have the same keys, and then there is nothing to take.
        let has_news = |(closing, by): &(&Closing, Value<'_>)| {
            !closing.prefer.is_empty() || !keys(*by).eq(keys(Value::trusted(first)))
        };
        if let Some((closing, by)) = closing.filter(has_news) {
            let mut joined = Vec::new();
            write_joined(&mut joined);
            entry.body = out.write(|body| closing.write(Value::trusted(&joined), by, body));
        } else if self.parts.len() > 1 {
            entry.body = out.write(write_joined);
        } else if !self.body.is_empty() {
            entry.body = out.write(|body| body.extend_from_slice(&self.body));
        }
        entry
    }
}

fn keys(map: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    map.members().map(|(key, _)| key)
}
