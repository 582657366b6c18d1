//! Calls the script for each record, under Fluent Bit's conventions.
//!
//! What the script does not change keeps its bytes. For that, every table made from a record is
//! remembered with the MessagePack that it came from (`push`), and what comes back is written by
//! comparing it with that (`pull`). A projected record must give the same result as a whole one,
//! so nothing written may depend on the order in which Lua iterates a table.
//!
//! Where the script provably only reads nested tables, they are written back without a look, and one
//! that repeats from the record before, as a `kubernetes` map does, is given to the script again.

mod group;
pub mod plain;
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
use super::modules::Current;
use super::vm::{Vm, message};
use super::watchdog::{Interruption, Watch};
use crate::event::msgpack::{Token, Value};
use crate::event::{Batch, Entry, Record, Slice, Tag, Time, lossy};
use crate::stage::{Emitter, Failure, Resume, To};

/// The `type` in the metatable of an array and of a map.
pub const ARRAY_MARK: f64 = 1.0;
pub const MAP_MARK: f64 = 2.0;
/// The `type` of a table that is an array while it is empty, and otherwise like any other.
pub const EMPTY_ARRAY_MARK: f64 = 3.0;

// What stays at the bottom of the stack for a whole batch.
const CALLBACK: Index = 1;
const KEYS: Index = 2;
const ARRAY_METATABLE: Index = 3;
const MAP_METATABLE: Index = 4;
const TAG: Index = 5;
const ERROR_HANDLER: Index = 6;
/// Keeps the given tables alive, so that no new table takes the address of one.
const ANCHORS: Index = 7;
/// Does the same for those in `Scratch::kept`.
const KEPT: Index = 8;
/// Stands in for a field that the script only assigns to. The script cannot get hold of it.
const UNREAD: Index = KEYS;
// What the callback returns. The short form has the record in place of the metadata.
const CODE: Index = 9;
const TIME: Index = 10;
const METADATA: Index = 11;

/// A table that was made from the current record.
#[derive(Clone)]
struct Given<'a> {
    id: TableId,
    source: Value<'a>,
    form: Form<'a>,
}

#[derive(Clone)]
enum Form<'a> {
    Whole,
    /// With its part of `Scratch::found`.
    Partial(&'a Shape, Range<usize>),
    ReadOnly,
}

struct Bridge<'s, 'a> {
    stack: Stack,
    script: &'a Script,
    watch: &'a Watch,
    current: &'a Current,
    /// Where the callback is defined.
    place: &'a str,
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
    /// Positions in `given`, made only after many searches.
    given_index: HashMap<TableId, usize>,
    searches: usize,
    /// For each field, the tables of its last value, innermost first. It outlasts the record.
    kept: [Vec<Given<'a>>; push::KEPT_FIELDS],
    /// Positions among the members of a large table.
    member_index: HashMap<pull::KeyId<'a>, usize>,
    found: Vec<push::Found<'a>>,
    members: Vec<Member<'a>>,
    originals: Vec<(Value<'a>, Value<'a>, Option<usize>)>,
    /// The record's integers that a float cannot hold, once they were needed.
    large_integers: Option<HashMap<u64, Option<Token<'a>>>>,
    out: Vec<u8>,
    /// The metadata and body of each resulting record, in `out`. No metadata keeps the original.
    results: Vec<(Option<Range<usize>>, Range<usize>)>,
    /// What became of each group of the batch. It outlasts the record.
    groups: HashMap<Slice, group::Outcome>,
}

enum Code {
    Drop,
    Keep,
    Replace,
    ReplaceRecord,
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
    let (mut scratch, mut stopped_at) = (Scratch::default(), None);
    let slots = (&vm.callback, &vm.keys, &vm.array_mark, &vm.map_mark, &*batch.tag, &vm.on_error);
    vm.current.begin_batch(&batch.tag);
    let scratch = &mut scratch;
    let ran = stack::protected(&vm.lua, slots, |stack| {
        let mut bridge = Bridge {
            stack,
            script: &vm.script,
            watch: &vm.watch,
            current: &vm.current,
            place: &vm.place,
            shape: vm.shape.as_ref(),
            extended: vm.extended,
            sources: [Value::EMPTY_MAP; 3],
            scratch,
        };
        stack.reserve(16);
        stack.push_table(4, 0);
        stack.push_table(0, 0);
        for record in (next..batch.len()).map(|index| batch.record(index)) {
            let settled = if vm.script.per_group {
                let called = bridge.call_for_group(record);
                bridge.settle_in_group(record, called, (*out.lock()).borrow_mut())
            } else {
                let called = bridge.call(record);
                bridge.settle(record, called, (*out.lock()).borrow_mut())
            };
            if !settled {
                stopped_at = bridge.raised().map(|(place, _)| place);
                break;
            }
            stack.set_height(KEPT);
            next += 1;
        }
    });
    let (script, tag, place) = (&vm.script, &batch.tag, stopped_at.as_ref().unwrap_or(&vm.place));
    Err(match (ran, vm.watch.interruption()) {
        (Ok(()), _) if next == batch.len() => return Ok(()),
        (_, Some(Interruption::ThisCall)) => script.timed_out(place, tag),
        (_, Some(Interruption::EarlierCall)) => Failure::new("timeout", "of an earlier record"),
        (Ok(()) | Err(mlua::Error::MemoryError(_)), None) => {
            let what =
                format!("the script needs more than max_memory ({} bytes)", script.max_memory);
            script.failure("out_of_memory", place, what, tag)
        }
        (Err(error), None) => script.failure("script_error", place, message(&error), tag),
    })
}

impl<'a> Bridge<'_, 'a> {
    /// False when the script ran out of memory or time.
    fn settle(
        &mut self,
        record: Record<'a>,
        called: Result<Verdict, Fault>,
        out: &mut Emitter<'_>,
    ) -> bool {
        let new_tag = self.current.new_tag();
        let to = destination(new_tag.as_ref());
        match called {
            Ok(Verdict::Keep) => out.send(*record.entry, to).unwrap_or_default(),
            Ok(Verdict::Drop) => out.discard(record.entry, "script"),
            Ok(Verdict::Replace(time)) => self.emit(Entry { time, ..*record.entry }, to, out),
            Err(fault) => match self.failure(fault, record.tag()) {
                Some(failure) => out.fail(record, failure),
                None => return false,
            },
        }
        true
    }

    /// The place and the text of the error on top, if the error handler has seen it.
    fn raised(&self) -> Option<(String, String)> {
        let Item::Text(text) = self.stack.item(TOP) else { return None };
        lossy(text).split_once(": ").map(|(place, what)| (place.to_owned(), what.to_owned()))
    }

    /// `None` when the script ran out of memory or time.
    #[cold]
    fn failure(&self, fault: Fault, tag: &Tag) -> Option<Failure> {
        let returned = match fault {
            Fault::Call(CallError::Memory) => return None,
            Fault::Call(_) if self.watch.interruption().is_some() => return None,
            Fault::Call(_) if self.stack.item(TOP) == Item::Bool(false) => return None,
            Fault::Call(CallError::Script) => {
                // The handler itself fails when the stack is full.
                let unplaced = || (self.place.to_owned(), "stack overflow".to_owned());
                let (place, what) = self.raised().unwrap_or_else(unplaced);
                return Some(self.script.failure("script_error", &place, what, tag));
            }
            Fault::Returned(what) => what.to_owned(),
            Fault::Unwritable(cause) => cause.to_string(),
        };
        let what = format!("{} returned {returned}", self.script.call.value);
        Some(self.script.failure("bad_result", self.place, what, tag))
    }

    fn call(&mut self, record: Record<'a>) -> Result<Verdict, Fault> {
        let (stack, time) = (self.stack, record.entry.time);
        self.sources = [record.group(), record.metadata(), Some(record.body())]
            .map(|map| map.unwrap_or(Value::EMPTY_MAP));
        let [group, metadata, body] = self.sources;
        self.scratch.clear();
        self.current.begin_call(record.entry);

        stack.push_copy(CALLBACK);
        stack.push_copy(TAG);
        self.push_time(time);
        if self.extended {
            self.push_whole(&mut group.reader());
            self.push_whole(&mut metadata.reader());
        }
        self.push_record(body);
        let (arguments, results) = if self.extended { (5, 4) } else { (3, 3) };
        let time = match self.call_for_code(arguments, results)? {
            Code::Drop => return Ok(Verdict::Drop),
            Code::Keep => return Ok(Verdict::Keep),
            Code::Replace => self
                .returned_time(time)
                .ok_or(Fault::Returned("a time that is neither a number nor {sec, nsec}"))?,
            Code::ReplaceRecord => time,
        };
        self.write_results(metadata, body)?;
        Ok(Verdict::Replace(time))
    }

    #[inline]
    fn call_for_code(&self, arguments: Index, results: Index) -> Result<Code, Fault> {
        let call = || self.stack.call(arguments, results, ERROR_HANDLER);
        self.watch.during(call).map_err(Fault::Call)?;
        match self.stack.item(CODE) {
            Item::Nil => Ok(Code::Keep),
            code => match code.number().map(|code| code as i64) {
                Some(-1) => Ok(Code::Drop),
                Some(0) => Ok(Code::Keep),
                Some(1) => Ok(Code::Replace),
                Some(2) => Ok(Code::ReplaceRecord),
                _ => Err(Fault::Returned("a code other than -1, 0, 1 and 2")),
            },
        }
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

    fn returned_time(&self, original: Time) -> Option<Time> {
        match self.stack.item(TIME) {
            Item::Nil => Some(original),
            Item::Table(_) => time_of_parts(
                self.stack.number_in(TIME, "sec")?,
                self.stack.number_in(TIME, "nsec").unwrap_or(0.0),
            ),
            other => time_of_float(other.number()?, original),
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

    fn emit(&self, original: Entry, to: To<'_>, out: &mut Emitter<'_>) {
        let Scratch { out: written, results, .. } = &*self.scratch;
        if results.is_empty() {
            return out.discard(&original, "script");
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
            let sent = if position == 0 { out.send(entry, to) } else { out.create(entry, to) };
            sent.unwrap_or_default();
        }
    }
}

/// The time for `{ sec, nsec }`. Nanoseconds out of range carry into the seconds.
pub fn time_of_parts(seconds: f64, nanos: f64) -> Option<Time> {
    let nanos = nanos as i64;
    let whole = (seconds as i64).saturating_add(nanos.div_euclid(1_000_000_000));
    seconds.is_finite().then(|| Time::new(whole, nanos.rem_euclid(1_000_000_000) as u32))
}

/// A float cannot hold nanoseconds, so one that comes back unchanged stands for the original.
pub fn time_of_float(seconds: f64, original: Time) -> Option<Time> {
    if seconds == original.as_float() { Some(original) } else { Time::from_float(seconds) }
}

/// Sending there cannot fail, since `new_tag` is a tag already.
fn destination(new_tag: Option<&Tag>) -> To<'_> {
    new_tag.map_or(To::Next, |tag| To::Tag(tag, Resume::Top))
}

impl Scratch<'_> {
    fn clear(&mut self) {
        self.given.clear();
        self.given_index.clear();
        self.searches = 0;
        self.found.clear();
        self.members.clear();
        self.originals.clear();
        self.large_integers = None;
        self.out.clear();
        self.results.clear();
    }
}
