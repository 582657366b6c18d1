//! Bounds the processor time that one pattern may take on one text.
//!
//! `fancy_regex` counts only steps back. Yet a look-ahead may scan all the text in one step
//! forward, and so may each search for a plain pattern's next match. So time is what counts.
//!
//! - Between two charges lies at most one scan of the text.
//! - Only the thread's own time counts, so a busy machine fails no record.
//! - The backtracker has no hook, but asks its input for the text at each step. That charges the
//!   budget, and once it is spent, unwinds out of the search. No search uses what another left.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use fancy_regex::{Input, RegexInput};
use regex_automata::util::primitives::NonMaxUsize;
use rustix::time::{ClockId, clock_gettime};

use super::Slot;

const LEAST: Duration = Duration::from_millis(100);
const MOST: Duration = Duration::from_secs(10);
const CHARGES_PER_GLANCE: u32 = 32;
/// Reading the thread's time is a system call, which most searches end too soon to make.
const BETWEEN_READINGS: Duration = Duration::from_millis(1);

/// A text, and the time that is left for searching it.
pub struct Budget<'t> {
    pub text: &'t str,
    charges: Cell<u32>,
    next_reading: Cell<Option<Instant>>,
    first_reading: Cell<Option<Duration>>,
}

pub struct Spent;

impl From<Spent> for String {
    fn from(_: Spent) -> Self {
        "the pattern ran out of its time budget".to_owned()
    }
}

impl<'t> Budget<'t> {
    #[inline]
    pub fn new(text: &'t str) -> Self {
        Self { text, charges: 0.into(), next_reading: None.into(), first_reading: None.into() }
    }

    #[inline(always)]
    pub fn charge(&self) -> Result<(), Spent> {
        self.charges.set(self.charges.get().wrapping_add(1));
        if self.charges.get().is_multiple_of(CHARGES_PER_GLANCE) { self.glance() } else { Ok(()) }
    }

    #[cold]
    fn glance(&self) -> Result<(), Spent> {
        let (now, due) = (Instant::now(), self.next_reading.get());
        if due.is_some_and(|due| now < due) {
            return Ok(());
        }
        self.next_reading.set(Some(now + BETWEEN_READINGS));
        if due.is_none() {
            return Ok(());
        }
        let reading = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let first = self.first_reading.get().unwrap_or(reading);
        self.first_reading.set(Some(first));
        let allowed = MOST.min(LEAST + Duration::from_micros(self.text.len() as u64));
        if reading > first + allowed { Err(Spent) } else { Ok(()) }
    }

    /// Searches from `start`, and sets all of `slots` if there is a match.
    pub fn backtrack(
        &self,
        regex: &fancy_regex::Regex,
        start: usize,
        slots: &mut [Slot],
    ) -> Result<bool, String> {
        let search = || -> fancy_regex::Result<bool> {
            let input = RegexInput::new(self).from_pos(start);
            if slots.is_empty() {
                return regex.is_match_input(input);
            }
            let Some(groups) = regex.captures_input(input)? else { return Ok(false) };
            for (group, pair) in slots.chunks_exact_mut(2).enumerate() {
                let ends = groups.get(group).map(|it| [it.start, it.end].map(NonMaxUsize::new));
                pair.copy_from_slice(&ends.unwrap_or_default());
            }
            Ok(true)
        };
        match catch_unwind(AssertUnwindSafe(search)) {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(cause) if cause.is::<Spent>() => Err(Spent.into()),
            Err(panic) => resume_unwind(panic),
        }
    }

    #[inline(always)]
    fn charged_text(&self) -> &str {
        // Unlike a panic, this calls no hook and prints nothing.
        if let Err(spent) = self.charge() {
            resume_unwind(Box::new(spent));
        }
        self.text
    }
}

impl Input for Budget<'_> {
    type Match<'m>
        = Range<usize>
    where
        Self: 'm;

    #[inline]
    fn len(&self) -> usize {
        self.charged_text().len()
    }

    #[inline]
    fn as_bytes(&self) -> &[u8] {
        self.charged_text().as_bytes()
    }

    fn is_char_boundary(&self, at: usize) -> bool {
        self.text.is_char_boundary(at)
    }

    fn is_ascii(&self) -> bool {
        self.charged_text().is_ascii()
    }

    #[inline]
    fn prev_codepoint_ix(&self, at: usize) -> usize {
        self.text.prev_codepoint_ix(at)
    }

    fn make_match(&self, start: usize, end: usize) -> Range<usize> {
        start..end
    }

    fn advance_position(&self, at: usize) -> usize {
        self.text.advance_position(at)
    }
}
