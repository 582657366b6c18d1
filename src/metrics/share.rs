//! How many bytes each owner has in the buffer: the sum of the claims that live.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use twox_hash::XxHash3_64;

/// A key of a step. It is stored with records, so its digest must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner(pub(super) u64);

impl Owner {
    pub fn new(step: &str, key: &str) -> Self {
        Self(XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(step.as_bytes()), key.as_bytes()))
    }
}

/// Where steps and queues find the same share. It has only those that somebody holds.
#[derive(Clone, Default)]
pub struct Owners(Arc<Mutex<HashMap<Owner, Weak<Share>>>>);

impl Owners {
    pub fn share(&self, owner: Owner) -> Arc<Share> {
        let mut shares = self.0.lock();
        let known = shares.entry(owner).or_default();
        known.upgrade().unwrap_or_else(|| {
            let share = Arc::new(Share { owner, bytes: AtomicU64::new(0), owners: self.clone() });
            *known = Arc::downgrade(&share);
            share
        })
    }
}

pub struct Share {
    owner: Owner,
    bytes: AtomicU64,
    owners: Owners,
}

impl Share {
    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn claim(self: &Arc<Self>, bytes: u64) -> Claim {
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        Claim { share: self.clone(), bytes }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut shares = self.owners.0.lock();
        // A successor may have its place already.
        if shares.get(&self.owner).is_some_and(|known| known.strong_count() == 0) {
            shares.remove(&self.owner);
        }
    }
}

/// Bytes that count for as long as it lives.
pub struct Claim {
    share: Arc<Share>,
    bytes: u64,
}

impl Claim {
    pub fn owner(&self) -> Owner {
        self.share.owner
    }

    /// Takes over another claim of the same owner.
    pub fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.share.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
