//! The callback that edits an OTLP resource and scope: `(tag, group)`, returning `code, group`.

use super::stack::{Index, Item};
use super::{Bridge, CALLBACK, CODE, Code, Fault, TAG, destination};
use crate::event::msgpack::Value;
use crate::event::{Entry, MAX_GROUP_BYTES, Record, Slice, Tag};
use crate::stage::{Emitter, Failure};

const GROUP: Index = CODE + 1;

/// What becomes of every record of a group.
pub(super) enum Outcome {
    Pass(Slice, Option<Tag>),
    Drop,
    Fail(Failure),
}

impl<'a> Bridge<'_, 'a> {
    /// `None` unless the record is the first of a group. A new group is left in `Scratch::out`.
    pub(super) fn call_for_group(&mut self, record: Record<'a>) -> Option<Result<Code, Fault>> {
        let group = record.group()?;
        (!self.scratch.groups.contains_key(&record.entry.group)).then(|| {
            self.sources = [group, Value::EMPTY_MAP, Value::EMPTY_MAP];
            self.scratch.clear();
            self.current.begin_call(record.entry);
            self.stack.push_copy(CALLBACK);
            self.stack.push_copy(TAG);
            self.push_whole(&mut group.reader());
            let code = self.call_for_code(2, 2)?;
            if matches!(code, Code::Replace | Code::ReplaceRecord) {
                self.write_group(group)?;
            }
            Ok(code)
        })
    }

    fn write_group(&mut self, original: Value<'a>) -> Result<(), Fault> {
        if matches!(self.stack.item(GROUP), Item::Table(_)) {
            self.write_returned(GROUP, original)?;
        }
        match &self.scratch.out {
            out if !Value::trusted(out).is_map() => {
                Err(Fault::Returned("a group that is not a table of keys and values"))
            }
            out if out.len() > MAX_GROUP_BYTES => Err(Fault::Returned("a group that is too large")),
            _ => Ok(()),
        }
    }

    /// False when the script ran out of memory or time.
    pub(super) fn settle_in_group(
        &mut self,
        record: Record<'a>,
        called: Option<Result<Code, Fault>>,
        out: &mut Emitter<'_>,
    ) -> bool {
        let entry = *record.entry;
        if let Some(called) = called {
            let new_tag = self.current.new_tag();
            let outcome = match called {
                Ok(Code::Drop) => Outcome::Drop,
                Ok(Code::Keep) => Outcome::Pass(entry.group, new_tag),
                Ok(Code::Replace | Code::ReplaceRecord) => {
                    let group = Value::trusted(&self.scratch.out);
                    Outcome::Pass(out.write(|to| self.script.coercions.apply(group, to)), new_tag)
                }
                Err(fault) => match self.failure(fault, record.tag()) {
                    Some(failure) => Outcome::Fail(failure),
                    None => return false,
                },
            };
            self.scratch.groups.insert(entry.group, outcome);
        }
        match self.scratch.groups.get(&entry.group) {
            None => out.pass(entry),
            Some(Outcome::Pass(group, new_tag)) => {
                let edited = Entry { group: *group, ..entry };
                out.send(edited, destination(new_tag.as_ref())).unwrap_or_default();
            }
            Some(Outcome::Drop) => out.discard(record.entry, "script"),
            Some(Outcome::Fail(failure)) => out.fail(record, failure.clone()),
        }
        true
    }
}
