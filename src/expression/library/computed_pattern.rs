//! Regular expressions whose source is not known at load.

use std::cell::OnceCell;

use super::Answer;
use crate::expression::fault::{over_limit, unsupported};
use crate::expression::machine::Machine;
use crate::expression::tree::Pattern;
use crate::expression::value::Val;

/// Each record may add this many to as many that are kept.
const MAX_NEW: usize = 16;
const MAX_SOURCE: usize = 4096;

/// Filled from the start. A record's values borrow from it, so it shrinks only between records.
#[derive(Default)]
pub struct ComputedPatterns([OnceCell<Box<Pattern>>; 2 * MAX_NEW]);

impl ComputedPatterns {
    #[inline]
    pub fn make_room(&mut self) {
        if self.0[MAX_NEW].get().is_some() {
            *self = Self::default();
        }
    }
}

pub fn compile<'a>(m: &Machine<'a>, source: &str, flags: &str) -> Answer<'a> {
    if source.len() > MAX_SOURCE {
        return over_limit(format!("a computed pattern has over {MAX_SOURCE} bytes"));
    }
    for slot in &m.patterns.0 {
        match slot.get() {
            Some(kept) if kept.source == source && kept.flags == flags => {
                return Ok(Val::Regex(kept));
            }
            Some(_) => {}
            None => {
                let new = Pattern::new(source, flags).or_else(unsupported)?;
                return Ok(Val::Regex(slot.get_or_init(|| new.into())));
            }
        }
    }
    over_limit(format!("a record needs over {MAX_NEW} computed patterns"))
}

/// `Regexp.escape`
pub fn escape(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for &byte in text {
        match b"\t\n\x0b\x0c\r".iter().position(|&space| space == byte) {
            Some(at) => out.extend([b'\\', b"tnvfr"[at]]),
            None if br"[]{}()|-*.\?+^$# ".contains(&byte) => out.extend([b'\\', byte]),
            None => out.push(byte),
        }
    }
    out
}
