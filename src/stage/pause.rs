//! How a stage makes senders wait, without waiting itself.

use std::sync::{Arc, Weak};
use std::time::Instant;

/// Gives pauses, and can end them early. Dropping it does so too.
#[derive(Default)]
pub struct Brake(Option<Arc<()>>);

impl Brake {
    pub fn until(&mut self, end: Instant) -> Pause {
        Pause { end, brake: Arc::downgrade(self.0.get_or_insert_default()) }
    }

    pub fn release(&mut self) {
        self.0 = None;
    }
}

#[derive(Clone)]
pub struct Pause {
    end: Instant,
    brake: Weak<()>,
}

impl Pause {
    pub fn lasts(&self, now: Instant) -> bool {
        now < self.end && self.brake.strong_count() > 0
    }

    /// Puts it in the place of `other`, unless that ends later.
    pub fn extend(self, other: &mut Option<Self>) {
        if other.as_ref().is_none_or(|other| !other.lasts(self.end)) {
            *other = Some(self);
        }
    }
}
