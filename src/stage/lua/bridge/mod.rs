//! Calls the script for each record, under Fluent Bit's conventions.
//!
//! What the script does not change keeps its bytes. For that, every table made from a record is
//! remembered with the MessagePack that it came from (`push`), and what comes back is written by
//! comparing it with that (`pull`). A projected record must give the same result as a whole one,
//! so nothing written may depend on the order in which Lua iterates a table.

mod pull;
mod push;
mod stack;

use std::borrow::BorrowMut;
use std::ops::Range;

use foldhash::HashMap;
use parking_lot::Mutex;

use self::pull::{Member, Unwritable};
pub use self::push::Shape;
use self::stack::{CallError, Index, Item, Stack, TOP, TableId};
pub use self::stack::{Interrupter, new_state};
use super::Script;
use super::vm::{Vm, message};
use super::watchdog::Watch;
use crate::event::msgpack::{Token, Value};
use crate::event::{Batch, Entry, Record, Slice, Time};
use crate::stage::{Emitter, Failure, To};

/// The `type` in the metatable of an array and of a map.
pub const ARRAY_MARK: f64 = 1.0;
pub const MAP_MARK: f64 = 2.0;

// What stays at the bottom of the stack for a whole batch.
const CALLBACK: Index = 1;
const KEYS: Index = 2;
const ARRAY_METATABLE: Index = 3;
const MAP_METATABLE: Index = 4;
const TAG: Index = 5;
/// Keeps the given tables alive, so that no new table takes the address of one.
const ANCHORS: Index = 6;
// What the callback returns. The short form has the record in place of the metadata.
const CODE: Index = 7;
const TIME: Index = 8;
const METADATA: Index = 9;

/// A table that was made from the current record.
#[derive(Clone)]
struct Given<'a> {
    id: TableId,
    source: Value<'a>,
    /// For a partial table: its shape, and its part of `Bridge::found`.
    partial: Option<(&'a Shape, Range<usize>)>,
}

struct Bridge<'s, 'a> {
    stack: Stack,
    script: &'a Script,
    watch: &'a Watch,
    shape: Option<&'a Shape>,
    extended: bool,
    /// The group, metadata and body of the current record.
    sources: [Value<'a>; 3],
    scratch: &'s mut Scratch<'a>,
}

/// Owned outside the protected call, which a Lua error may leave at any point.
#[derive(Default)]
struct Scratch<'a> {
    given: Vec<Given<'a>>,
    /// Positions in `given`, made only when there are many.
    given_index: HashMap<TableId, usize>,
    found: Vec<push::Found<'a>>,
    members: Vec<Member<'a>>,
    originals: Vec<(Value<'a>, Value<'a>, Option<usize>)>,
    /// The record's integers that a float cannot hold, once they were needed.
    large_integers: Option<HashMap<u64, Option<Token<'a>>>>,
    out: Vec<u8>,
    /// The metadata and body of each resulting record, in `out`. No metadata keeps the original.
    results: Vec<(Option<Range<usize>>, Range<usize>)>,
}

enum Verdict {
    Keep,
    Drop,
    Replace(Time),
}

enum Fault {
    Call(CallError),
    Returned(&'static str),
    Unwritable(Unwritable),
}

impl From<Unwritable> for Fault {
    fn from(cause: Unwritable) -> Self {
        Self::Unwritable(cause)
    }
}

/// Settles the records that are not settled yet. An error means that the VM ran out of memory at the
/// next one, or was interrupted. `out` is never locked while the script runs.
pub fn run<'e>(
    vm: &Vm,
    batch: &Batch,
    out: &Mutex<impl BorrowMut<Emitter<'e>>>,
) -> Result<(), Failure> {
    let mut next = (*out.lock()).borrow_mut().settled();
    let mut scratch = Scratch::default();
    let slots = (&vm.callback, &vm.keys, &vm.array_mark, &vm.map_mark, &*batch.tag);
    let scratch = &mut scratch;
    let ran = stack::protected(&vm.lua, slots, |stack| {
        let mut bridge = Bridge {
            stack,
            script: &vm.script,
            watch: &vm.watch,
            shape: vm.shape.as_ref(),
            extended: vm.extended,
            sources: [Value::EMPTY_MAP; 3],
            scratch,
        };
        stack.reserve(16);
        stack.push_table(4, 0);
        for record in (next..batch.len()).map(|index| batch.record(index)) {
            let called = bridge.call(record);
            if !bridge.settle(record, called, (*out.lock()).borrow_mut()) {
                break;
            }
            stack.set_height(ANCHORS);
            next += 1;
        }
    });
    match ran {
        Ok(()) if next == batch.len() => Ok(()),
        Ok(()) | Err(mlua::Error::MemoryError(_)) => Err(Failure::new(
            "out_of_memory",
            format!("the script needs more than max_memory ({} bytes)", vm.script.max_memory),
        )),
        Err(error) => Err(Failure::new("script_error", message(&error))),
    }
}

impl<'a> Bridge<'_, 'a> {
    /// False when the script ran out of memory or time.
    fn settle(
        &mut self,
        record: Record<'a>,
        called: Result<Verdict, Fault>,
        out: &mut Emitter<'_>,
    ) -> bool {
        match called {
            Ok(Verdict::Keep) => out.pass(*record.entry),
            Ok(Verdict::Drop) => out.discard("script"),
            Ok(Verdict::Replace(time)) => self.emit(Entry { time, ..*record.entry }, out),
            Err(Fault::Call(CallError::Memory)) => return false,
            Err(Fault::Call(_)) if self.watch.interruption().is_some() => return false,
            Err(Fault::Call(CallError::Script)) => {
                let text = match self.stack.item(TOP) {
                    Item::Text(text) => String::from_utf8_lossy(text),
                    _ => "the script raised an error that is not a string".into(),
                };
                out.fail(record, Failure::new("script_error", text));
            }
            Err(Fault::Returned(what)) => out.fail(record, self.bad_result(what)),
            Err(Fault::Unwritable(cause)) => out.fail(record, self.bad_result(cause)),
        }
        true
    }

    fn bad_result(&self, what: impl std::fmt::Display) -> Failure {
        Failure::new(
            "bad_result",
            format!("{}: {} returned {what}", &self.script.name[1..], self.script.call.value),
        )
    }

    fn call(&mut self, record: Record<'a>) -> Result<Verdict, Fault> {
        let (stack, time) = (self.stack, record.entry.time);
        self.sources = [record.group(), record.metadata(), Some(record.body())]
            .map(|map| map.unwrap_or(Value::EMPTY_MAP));
        let [group, metadata, body] = self.sources;
        self.scratch.clear();

        stack.push_copy(CALLBACK);
        stack.push_copy(TAG);
        self.push_time(time);
        if self.extended {
            self.push_whole(&mut group.reader());
            self.push_whole(&mut metadata.reader());
        }
        self.push_part(body, self.shape);
        let (arguments, results) = if self.extended { (5, 4) } else { (3, 3) };
        self.watch.during(|| stack.call(arguments, results)).map_err(Fault::Call)?;

        let time = match stack.item(CODE) {
            Item::Nil => return Ok(Verdict::Keep),
            code => match code.number().map(|code| code as i64) {
                Some(-1) => return Ok(Verdict::Drop),
                Some(0) => return Ok(Verdict::Keep),
                Some(1) => self
                    .returned_time(time)
                    .ok_or(Fault::Returned("a time that is neither a number nor {sec, nsec}"))?,
                Some(2) => time,
                _ => return Err(Fault::Returned("a code other than -1, 0, 1 and 2")),
            },
        };
        self.write_results(metadata, body)?;
        Ok(Verdict::Replace(time))
    }

    fn push_time(&self, time: Time) {
        if !self.script.time_as_table {
            return self.stack.push_number(time.as_float());
        }
        self.stack.push_table(0, 2);
        for (key, number) in [("sec", time.seconds() as f64), ("nsec", time.nanos().into())] {
            self.stack.push_text(key.as_bytes());
            self.stack.push_number(number);
            self.stack.set(-3);
        }
    }

    /// A float cannot hold nanoseconds, so one that comes back unchanged stands for the original.
    fn returned_time(&self, original: Time) -> Option<Time> {
        match self.stack.item(TIME) {
            Item::Nil => Some(original),
            Item::Table(_) => {
                let seconds =
                    self.stack.number_in(TIME, "sec").filter(|seconds| seconds.is_finite())?;
                let nanos = self.stack.number_in(TIME, "nsec").unwrap_or(0.0) as i64;
                let seconds = (seconds as i64).saturating_add(nanos.div_euclid(1_000_000_000));
                Some(Time::new(seconds, nanos.rem_euclid(1_000_000_000) as u32))
            }
            other => other.number().and_then(|seconds| {
                if seconds == original.as_float() {
                    Some(original)
                } else {
                    Time::from_float(seconds)
                }
            }),
        }
    }

    /// Writes the returned record, or array of them, and pairs each with its metadata.
    fn write_results(&mut self, metadata: Value<'a>, body: Value<'a>) -> Result<(), Fault> {
        const NOT_A_MAP: Fault = Fault::Returned("a record that is not a table of keys and values");
        let records = self.stack.height();
        if !matches!(self.stack.item(records), Item::Table(_)) {
            return Err(NOT_A_MAP);
        }
        let bodies = self.write_returned(records, body)?;
        let metadata = match self.extended && matches!(self.stack.item(METADATA), Item::Table(_)) {
            true => Some(self.write_returned(METADATA, metadata)?),
            false => None,
        };

        let Scratch { out, results, .. } = &mut *self.scratch;
        let place = |value: Value<'_>| {
            let start = value.encoded().as_ptr().addr() - out.as_ptr().addr();
            start..start + value.encoded().len()
        };
        let bodies = Value::trusted(&out[bodies]);
        for body in bodies.items().chain(bodies.is_map().then_some(bodies)) {
            if !body.is_map() {
                return Err(NOT_A_MAP);
            }
            results.push((metadata.clone(), place(body)));
        }
        if let Some(list) =
            metadata.map(|range| Value::trusted(&out[range])).filter(|value| !value.is_map())
        {
            if list.items().len() != results.len() {
                return Err(Fault::Returned(
                    "an array of metadata that is not as long as its array of records",
                ));
            }
            for ((metadata, _), item) in results.iter_mut().zip(list.items()) {
                *metadata = Some(if item.is_map() { place(item) } else { 0..0 });
            }
        }
        Ok(())
    }

    fn emit(&self, original: Entry, out: &mut Emitter<'_>) {
        let Scratch { out: written, results, .. } = &*self.scratch;
        if results.is_empty() {
            return out.discard("script");
        }
        for (position, (metadata, body)) in results.iter().enumerate() {
            let mut store = |bytes: &[u8]| {
                out.write(|segment| self.script.coercions.apply(Value::trusted(bytes), segment))
            };
            let body = &written[body.clone()];
            let mut entry = Entry { body: store(body), ..original };
            if let Some(metadata) = metadata {
                // Nothing, or the one byte of an empty map.
                entry.metadata = if metadata.len() <= 1 {
                    Slice::default()
                } else {
                    store(&written[metadata.clone()])
                };
            }
            if results.len() > 1 {
                entry.id = out.derive_id(original.id, position, body);
            }
            if position == 0 {
                out.pass(entry);
            } else {
                // Only a new tag can be refused.
                let _ = out.create(entry, To::Next);
            }
        }
    }
}

impl Scratch<'_> {
    fn clear(&mut self) {
        self.given.clear();
        self.given_index.clear();
        self.found.clear();
        self.members.clear();
        self.originals.clear();
        self.large_integers = None;
        self.out.clear();
        self.results.clear();
    }
}
