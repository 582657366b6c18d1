//! The senders that an input holds back because a stage asked for it.
//!
//! A stage judges records, but a frame waits before it is read. So a pause applies to the host and
//! the tag with which the records arrived. It cannot be the connection, since senders open more when
//! they have to wait. Each waits for the debt at its own last frame, which gives the senders of one
//! key their turns in order.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::net::Peer;
use crate::stage::Pause;

/// A pause can end early, and tells nobody.
pub const LOOK_EVERY: Duration = Duration::from_millis(50);
const MAX_SENDERS: usize = 50_000;
const TIDY_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pauses {
    /// Spares all frames the lock while nobody waits.
    has_any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By a hash of host and tag.
    senders: HashMap<u64, Option<Pause>>,
    tidied: Option<Instant>,
}

impl Pauses {
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    pub fn add(&self, peer: Peer, tag: &str, pause: Pause) {
        let senders = &mut self.state.lock().senders;
        let sender = senders.hasher().hash_one((peer.ip(), tag));
        if senders.len() < MAX_SENDERS || senders.contains_key(&sender) {
            pause.extend(senders.entry(sender).or_default());
            self.has_any.store(true, Ordering::Relaxed);
        }
    }

    pub fn holds(&self, peer: Peer, tag: &str) -> bool {
        if !self.has_any() {
            return false;
        }
        let (State { senders, tidied }, now) = (&mut *self.state.lock(), Instant::now());
        let lasts = |pause: &Option<Pause>| pause.as_ref().is_some_and(|pause| pause.lasts(now));
        if tidied.is_none_or(|last| now >= last + TIDY_EVERY) {
            *tidied = Some(now);
            senders.retain(|_, pause| lasts(pause));
            self.has_any.store(!senders.is_empty(), Ordering::Relaxed);
        }
        senders.get(&senders.hasher().hash_one((peer.ip(), tag))).is_some_and(lasts)
    }
}
