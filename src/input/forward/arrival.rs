//! What the input's settings change in the records that senders give.

use std::borrow::Cow;

use crate::event::msgpack::Value;
use crate::event::{Batch, Slice, Tag, Time};
use crate::input::Consumer;
use crate::input::records::write_amended;
use crate::input::sender::SenderKeys;

pub struct Amendments {
    pub tag: Option<Tag>,
    pub tag_prefix: String,
    pub sender_keys: SenderKeys,
    pub zero_time_is_now: bool,
}

impl Amendments {
    pub fn tag<'t>(&'t self, sent: &'t str) -> Cow<'t, str> {
        let tag = self.tag.as_deref().unwrap_or(sent);
        if self.tag_prefix.is_empty() { tag.into() } else { (self.tag_prefix.clone() + tag).into() }
    }
}

/// Stands between the decoder and the intake.
pub struct Amending<'a, C> {
    pub feed: &'a mut C,
    pub amendments: &'a Amendments,
    /// A map, or nothing.
    pub sender_fields: &'a [u8],
}

impl<C: Consumer> Consumer for Amending<'_, C> {
    #[inline]
    fn now(&self) -> Time {
        self.feed.now()
    }

    fn sender_waits(&mut self) {
        self.feed.sender_waits();
    }

    fn no_ack_follows(&mut self) {
        self.feed.no_ack_follows();
    }

    fn push(&mut self, mut batch: Batch) {
        let Amendments { tag, tag_prefix, zero_time_is_now, .. } = self.amendments;
        if tag.is_some() || !tag_prefix.is_empty() {
            match Tag::new(&self.amendments.tag(&batch.tag)) {
                Ok(tag) => batch.tag = tag,
                Err(error) => {
                    return batch.records().for_each(|record| {
                        self.feed.reject(&batch.tag, record.body().encoded(), "too_large", &error)
                    });
                }
            }
        }
        if *zero_time_is_now {
            let unset = batch.entries.iter_mut().filter(|entry| entry.time.seconds() == 0);
            unset.for_each(|entry| entry.time = self.feed.now());
        }
        if !self.sender_fields.is_empty() {
            let added = Value::trusted(self.sender_fields);
            let mut bodies =
                Vec::with_capacity(batch.size() + batch.len() * (self.sender_fields.len() + 2));
            for entry in &mut batch.entries {
                let start = bodies.len();
                write_amended(
                    Value::trusted(batch.store.get(entry.body)),
                    None,
                    added,
                    &mut bodies,
                );
                entry.body = Slice::new(batch.store.next_segment(), start..bodies.len());
            }
            batch.store = batch.store.with(bodies.into());
        }
        self.feed.push(batch);
    }

    fn reject(&mut self, tag: &Tag, raw: &[u8], reason: &'static str, detail: impl ToString) {
        self.feed.reject(tag, raw, reason, detail);
    }
}
