//! The memory and the steps that one record may use.
//!
//! Whatever can make more than it was given calls [`Heap::room`] first, and whatever takes more than
//! constant time calls [`Heap::charge`].

use std::cell::Cell;

use bumpalo::Bump;

use super::fault::{Outcome, over_limit};
use crate::event::msgpack::MAX_DEPTH;

pub type Items<'a, T> = bumpalo::collections::Vec<'a, T>;

/// Each limit is a fixed part, and a part for each byte of the record.
const BYTES: (usize, usize) = (16 << 20, 64);
const STEPS: (usize, usize) = (4_000_000, 64);
/// Going over this many bytes of text counts as a step.
pub const BYTES_PER_STEP: usize = 16;

pub struct Heap<'a> {
    pub bump: &'a Bump,
    max_bytes: usize,
    steps_left: Cell<usize>,
}

impl<'a> Heap<'a> {
    #[inline]
    pub fn new(bump: &'a Bump, record_size: usize) -> Self {
        let limit = |(fixed, each): (usize, usize)| fixed + each * record_size;
        Self { bump, max_bytes: limit(BYTES), steps_left: limit(STEPS).into() }
    }

    #[inline]
    pub fn charge(&self, steps: usize) -> Outcome<()> {
        match self.steps_left.get().checked_sub(steps) {
            Some(left) => self.steps_left.set(left),
            None => return over_limit("the expressions take too many steps on this record"),
        }
        self.room(0)
    }

    #[inline]
    pub fn room(&self, bytes: usize) -> Outcome<()> {
        if self.bump.allocated_bytes().saturating_add(bytes) > self.max_bytes {
            let limit = self.max_bytes;
            return over_limit(format!("the expressions need over {limit} bytes for this record"));
        }
        Ok(())
    }

    /// A step into a container, which may hold itself.
    #[inline]
    pub fn descend(&self, depth: usize) -> Outcome<usize> {
        if depth >= MAX_DEPTH {
            return over_limit(format!("a value nests more than {MAX_DEPTH} levels deep"));
        }
        self.charge(1).map(|()| depth + 1)
    }

    #[inline]
    pub fn items<T>(&self) -> Items<'a, T> {
        Items::new_in(self.bump)
    }

    #[inline]
    pub fn append<T: Copy>(&self, out: &mut Items<'a, T>, more: &[T]) -> Outcome<()> {
        self.room(size_of_val(more))?;
        out.extend_from_slice_copy(more);
        Ok(())
    }

    pub fn collect<T>(&self, all: impl IntoIterator<Item = Outcome<T>>) -> Outcome<Items<'a, T>> {
        let mut items = self.items();
        for item in all {
            self.charge(1)?;
            items.push(item?);
        }
        Ok(items)
    }
}
