//! What a stage and the intake tell each other about held records.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use twox_hash::XxHash3_64;

use super::Resume;
use crate::event::{Batch, RecordId, Tag};
use crate::metrics::Claim;

/// What a batch has been through, in the router's own terms. A held record goes on with the trail
/// that it came with, so neither the hop limit nor the ids of its copies depend on when it leaves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Trail(pub u64);

/// The tag and trail with which records meet a step. One record can meet a step twice, but not in
/// the same way.
#[derive(Debug, Clone, Copy)]
pub struct Visit(u64);

/// One record on one [`Visit`].
pub type Sighting = u128;

impl Visit {
    pub fn new(tag: &str, trail: Trail) -> Self {
        Self(XxHash3_64::oneshot_with_seed(trail.0, tag.as_bytes()))
    }

    #[inline]
    pub fn of(self, id: RecordId) -> Sighting {
        id.0 ^ u128::from(self.0) << 24
    }
}

/// The records that a stage held of one batch.
pub struct HoldGroup {
    pub tag: Tag,
    pub trail: Trail,
    pub visit: Visit,
    /// How many of them are on disk and not released.
    pub(super) stored: AtomicUsize,
    /// What they take of their owners' shares of the buffer.
    claims: Mutex<Vec<Claim>>,
}

impl HoldGroup {
    pub(super) fn new(tag: &Tag, trail: Trail) -> Arc<Self> {
        let visit = Visit::new(tag, trail);
        Arc::new(Self {
            tag: tag.clone(),
            trail,
            visit,
            stored: AtomicUsize::new(0),
            claims: Mutex::default(),
        })
    }

    /// Keeps the claims until the last record is released.
    pub fn keep(&self, claims: Vec<Claim>) {
        *self.claims.lock() = claims;
    }

    pub fn is_released(&self) -> bool {
        self.stored.load(Ordering::Acquire) == 0
    }
}

/// A record that is safe until it is given to [`Emitter::join`](super::Emitter::join).
#[must_use]
pub struct Held {
    pub(super) id: RecordId,
    pub(super) group: Arc<HoldGroup>,
    /// Its position in the group.
    pub(super) slot: usize,
}

impl Held {
    /// For the intake, once what replaces the record is synced.
    pub fn release(self) {
        if self.group.stored.fetch_sub(1, Ordering::Release) == 1 {
            self.group.claims.lock().clear();
        }
    }
}

/// A record that takes the place of some that were held from an earlier batch.
pub struct Join {
    /// Just that record.
    pub batch: Batch,
    pub resume: Resume,
    pub trail: Trail,
    /// All that it is made of, stored or not.
    pub parts: Vec<Sighting>,
}

/// What one call of a stage changed about the records that it holds.
pub struct Holding<'a> {
    pub joins: &'a [Join],
    /// The stored records that `joins` replace. They are to be released once those are synced.
    pub replaced: Vec<Held>,
    /// These are to stay on disk until the group is released.
    pub held: Option<(Batch, Arc<HoldGroup>)>,
}
