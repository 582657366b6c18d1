//! The tags that an input holds back because a stage asked for it.
//!
//! A stage judges records, but a frame waits before it is read. So a pause applies to the tag with
//! which the records arrived. Each tag waits for the debt at its own last frame, which gives the
//! tags of one key their turns in order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::event::Tag;
use crate::stage::Pause;

/// A pause can end early, and tells nobody.
pub const LOOK_EVERY: Duration = Duration::from_millis(50);
const MAX_TAGS: usize = 50_000;
const TIDY_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pauses {
    /// Spares all frames the lock while nobody waits.
    has_any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tags: HashMap<Tag, Option<Pause>>,
    tidied: Option<Instant>,
}

impl Pauses {
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    pub fn add(&self, tag: Tag, pause: Pause) {
        let tags = &mut self.state.lock().tags;
        if tags.len() < MAX_TAGS || tags.contains_key(&tag) {
            pause.extend(tags.entry(tag).or_default());
            self.has_any.store(true, Ordering::Relaxed);
        }
    }

    pub fn holds(&self, tag: &str) -> bool {
        if !self.has_any() {
            return false;
        }
        let (State { tags, tidied }, now) = (&mut *self.state.lock(), Instant::now());
        let lasts = |pause: &Option<Pause>| pause.as_ref().is_some_and(|pause| pause.lasts(now));
        if tidied.is_none_or(|last| now >= last + TIDY_EVERY) {
            *tidied = Some(now);
            tags.retain(|_, pause| lasts(pause));
            self.has_any.store(!tags.is_empty(), Ordering::Relaxed);
        }
        tags.get(tag).is_some_and(lasts)
    }
}
