//! Stops scripts that run for too long.
//!
//! A VM counts up as each call begins and ends, which costs it no clock reading. One thread looks
//! at all counts, and interrupts a VM whose count has stood still inside a call. It measures in its
//! own looks, so a process that was frozen does not blame a script for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::bridge::Interrupter;
use crate::event::Tag;

const LOOK_EVERY: Duration = Duration::from_millis(100);
pub const TIMEOUTS_BEFORE_COOLING: usize = 3;
const COOLING: Duration = Duration::from_secs(60);

struct Watched {
    watch: Weak<Watch>,
    last_count: u64,
    standing: Duration,
}

static WATCHED: LazyLock<Mutex<Vec<Watched>>> = LazyLock::new(|| {
    let look_for_ever = || loop {
        std::thread::sleep(LOOK_EVERY);
        WATCHED.lock().retain_mut(Watched::look);
    };
    crate::threads::spawn_essential("watchdog", look_for_ever).expect("a thread for the watchdog");
    Mutex::default()
});

pub struct Watch {
    interrupter: Interrupter,
    /// Odd inside a call.
    count: AtomicU64,
    allowed_millis: AtomicU64,
    /// The count of the call that was interrupted, or zero. From then on the VM is unusable.
    interrupted: AtomicU64,
}

pub enum Interruption {
    ThisCall,
    /// The slow call ended just as it was interrupted, and this one did nothing wrong.
    EarlierCall,
}

impl Watch {
    pub fn new(interrupter: Interrupter, allowed: Duration) -> Arc<Self> {
        let watch = Arc::new(Self {
            interrupter,
            count: 0.into(),
            allowed_millis: 0.into(),
            interrupted: 0.into(),
        });
        watch.allow(allowed);
        WATCHED.lock().push(Watched {
            watch: Arc::downgrade(&watch),
            last_count: 0,
            standing: Duration::ZERO,
        });
        watch
    }

    pub fn allow(&self, time: Duration) {
        self.allowed_millis.store(time.as_millis() as u64, Relaxed);
    }

    /// Only the thread that runs the VM calls this.
    #[inline]
    pub fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        let count = self.count.load(Relaxed) | 1;
        self.count.store(count, Relaxed);
        let result = call();
        self.count.store(count + 1, Relaxed);
        result
    }

    /// To be asked after a call has failed.
    pub fn interruption(&self) -> Option<Interruption> {
        match self.interrupted.load(Relaxed) {
            0 => None,
            call if call + 1 == self.count.load(Relaxed) => Some(Interruption::ThisCall),
            _ => Some(Interruption::EarlierCall),
        }
    }
}

impl Watched {
    /// False once the VM is gone.
    fn look(&mut self) -> bool {
        let Some(watch) = self.watch.upgrade() else { return false };
        let count = watch.count.load(Relaxed);
        let stands = count % 2 == 1 && count == self.last_count;
        (self.last_count, self.standing) =
            (count, if stands { self.standing + LOOK_EVERY } else { Duration::ZERO });
        if stands && self.standing.as_millis() >= watch.allowed_millis.load(Relaxed).into() {
            watch.interrupted.store(count, Relaxed);
            watch.interrupter.interrupt();
        }
        true
    }
}

/// Keeps a tag whose records make the script hang from holding a worker again and again. Each
/// entry costs a timeout, which bounds their number.
#[derive(Default)]
pub struct Cooling(Mutex<HashMap<Tag, (usize, Instant)>>);

impl Cooling {
    pub fn note_timeout(&self, tag: &Tag, now: Instant) {
        let mut tags = self.0.lock();
        tags.retain(|_, (_, last)| now < *last + COOLING);
        let (timeouts, last) = tags.entry(tag.clone()).or_insert((0, now));
        (*timeouts, *last) = (*timeouts + 1, now);
    }

    pub fn applies(&self, tag: &Tag, now: impl FnOnce() -> Instant) -> bool {
        let known = self.0.lock().get(tag).copied();
        known.is_some_and(|(timeouts, last)| {
            timeouts >= TIMEOUTS_BEFORE_COOLING && now() < last + COOLING
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_cools_after_three_timeouts_and_for_a_minute() {
        let (cooling, tag, start) = (Cooling::default(), Tag::new("t").unwrap(), Instant::now());
        for _ in 0..3 {
            assert!(!cooling.applies(&tag, || start));
            cooling.note_timeout(&tag, start);
        }
        assert!(cooling.applies(&tag, || start + COOLING / 2));
        assert!(!cooling.applies(&Tag::new("other").unwrap(), || start));
        assert!(!cooling.applies(&tag, || start + COOLING));
    }
}
