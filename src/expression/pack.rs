//! Values back to MessagePack. What is unchanged is copied as it came.

use super::fault::{Outcome, over_limit, unsupported};
use super::heap::Heap;
use super::table::Key;
use super::value::{Source, Val};
use crate::codec::scalar::Scalar;
use crate::event::msgpack::{MAX_DEPTH, Value, nests_within, write};

struct Packer<'h, 'a> {
    heap: &'h Heap<'a>,
    out: &'h mut Vec<u8>,
    start: usize,
    /// Whether packed bytes went deeper than they were, which only a walk can check.
    has_sunk: bool,
}

impl<'a> Heap<'a> {
    /// Appends one value that is fit to be a record. After an error, `out` is as it was.
    #[inline]
    pub fn pack(&self, value: Val<'a>, out: &mut Vec<u8>) -> Outcome<()> {
        let start = out.len();
        let mut packer = Packer { heap: self, out, start, has_sunk: false };
        let mut outcome = packer.value(value, 0);
        if outcome.is_ok()
            && packer.has_sunk
            && !nests_within(Value::trusted(&out[start..]), MAX_DEPTH)
        {
            outcome = over_limit(format!("a value nests more than {MAX_DEPTH} levels deep"));
        }
        outcome.inspect_err(|_| out.truncate(start))
    }

    /// Whether [`Heap::view`] would make an equal value of its packed form.
    pub fn survives_packing(&self, value: Val<'a>) -> Outcome<bool> {
        let all = |values: &mut dyn Iterator<Item = Val<'a>>| {
            for value in values {
                if !self.survives_packing(value)? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        match value {
            Val::Nil | Val::Bool(_) | Val::Int(_) | Val::Float(_) | Val::Str(_) => Ok(true),
            Val::Array(list) => all(&mut list.snapshot(self)?.iter().copied()),
            Val::Hash(table) if table.default.get().is_some() => Ok(false),
            Val::Hash(table) => all(&mut table.pairs(self)?.iter().flat_map(|&(k, v)| [k, v])),
            _ => Ok(false),
        }
    }
}

impl<'a> Val<'a> {
    /// Its bytes, unless it or something in it was changed. Only a changed value can hold itself.
    pub fn unchanged(self) -> Option<Source<'a>> {
        let is_intact = |value: &Val<'a>| match value {
            Val::Str(text) => text.source.get().is_some(),
            Val::Array(_) | Val::Hash(_) => value.unchanged().is_some(),
            _ => true,
        };
        match self {
            Self::Array(list) => {
                list.source.get().filter(|_| list.items.borrow().iter().flatten().all(is_intact))
            }
            Self::Hash(table) => (table.source.get())
                .filter(|_| table.content.borrow().members.iter().all(|(_, it)| is_intact(it))),
            _ => None,
        }
    }
}

impl<'a> Packer<'_, 'a> {
    #[inline]
    fn copy(&mut self, bytes: &[u8]) -> Outcome<()> {
        self.heap.room(self.out.len() - self.start + bytes.len())?;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn text(&mut self, text: &[u8]) -> Outcome<()> {
        write::str_header(self.out, text.len());
        self.copy(text)
    }

    fn value(&mut self, value: Val<'a>, depth: usize) -> Outcome<()> {
        if let Some(source) = value.unchanged() {
            self.has_sunk |= depth > source.depth;
            return self.copy(source.value.encoded());
        }
        let scalar = match value {
            Val::Packed(packed) => return self.copy(packed.encoded()),
            Val::Str(text) => {
                return match text.source.get() {
                    Some(packed) => self.copy(packed.encoded()),
                    None => self.text(text.get()),
                };
            }
            Val::Hash(table) => {
                let (content, depth) = (table.content.borrow(), self.heap.descend(depth)?);
                self.has_sunk |= depth > content.depth;
                write::map(self.out, content.members.len());
                return content.members.iter().try_for_each(|&(key, value)| {
                    match key {
                        Key::Text(text) => self.text(text)?,
                        Key::Other(&(key, _)) => self.value(key, depth)?,
                    }
                    self.value(value, depth)
                });
            }
            Val::Array(list) => {
                let (items, depth) = (list.snapshot(self.heap)?, self.heap.descend(depth)?);
                write::array(self.out, items.len());
                return items.iter().try_for_each(|&item| self.value(item, depth));
            }
            Val::Nil => Scalar::Null,
            Val::Bool(value) => Scalar::Bool(value),
            Val::Int(value) => Scalar::Int(value),
            Val::Float(value) => Scalar::Float(value),
            Val::EventTime(time) => Scalar::Int(time.seconds().into()),
            // What Fluentd's JSON makes of the rest.
            _ => return self.text(self.heap.to_s(value)?),
        };
        scalar.write(self.out).map_or_else(|| unsupported("a field of more than 64 bits"), Ok)
    }
}
