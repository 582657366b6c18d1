//! What a decoder needs of the intake. As a trait, it lets decoders be fuzzed without a server.

use crate::event::{Batch, Tag, Time};
use crate::intake::Feed;

/// The methods are those of [`Feed`].
pub trait Consumer {
    fn now(&self) -> Time;
    fn sender_waits(&mut self);
    fn no_ack_follows(&mut self) {}
    fn push(&mut self, batch: Batch);
    fn reject(&mut self, tag: &Tag, raw: &[u8], reason: &'static str, detail: impl ToString);
}

impl Consumer for Feed<'_> {
    #[inline]
    fn now(&self) -> Time {
        Feed::now(self)
    }

    fn sender_waits(&mut self) {
        Feed::sender_waits(self);
    }

    fn no_ack_follows(&mut self) {
        Feed::no_ack_follows(self);
    }

    fn push(&mut self, batch: Batch) {
        Feed::push(self, batch);
    }

    fn reject(&mut self, tag: &Tag, raw: &[u8], reason: &'static str, detail: impl ToString) {
        Feed::reject(self, tag, raw, reason, detail);
    }
}
