//! Ruby's methods and functions. Each class's file hands what it does not know to `object`.

mod array;
mod computed_pattern;
mod encoding;
mod enumerable;
mod file_name;
mod format;
mod functions;
mod hash;
mod network;
mod number;
mod object;
mod pattern;
mod rational;
mod string;
mod time;
mod time_text;

use std::ops::Range;

pub use self::array::items_of;
pub use self::computed_pattern::ComputedPatterns;
pub use self::encoding::Encoding;
pub use self::format::check_format;
pub use self::functions::function;
pub use self::network::Uri;
pub use self::rational::{Ratio, order as order_ratio};
use super::fault::{NO_METHOD, Outcome, raise, unsupported};
use super::machine::Machine;
use super::methods::Method;
use super::tree::Expr;
use super::value::Val;

type Answer<'a> = Outcome<Val<'a>>;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub method: &'static Method,
    /// The method's, or that of another which does the work for it.
    pub name: &'static str,
    pub args: &'a [Val<'a>],
    pub block: Option<&'a Expr>,
}

pub fn method<'a>(m: &Machine<'a>, receiver: Val<'a>, call: Call<'a>) -> Answer<'a> {
    match receiver {
        Val::EventTime(time) => time::event_time_method(m, time, call),
        Val::Ratio(_) => rational::method(m, receiver, call),
        Val::Uri(uri) => network::uri_method(m, uri, call),
        Val::Address(address) => network::address_method(m, address, call),
        _ if !call
            .method
            .classes
            .as_bytes()
            .iter()
            .any(|&it| char::from(it) == receiver.class().1) =>
        {
            call.missing(receiver)
        }
        Val::Str(text) => string::method(m, text, call),
        Val::Hash(table) => hash::method(m, table, call),
        Val::Array(list) => array::method(m, list, call),
        Val::Int(_) | Val::Float(_) => number::method(m, receiver, call),
        Val::Time(moment) => time::method(m, moment, call),
        Val::Regex(_) | Val::Match(_) => pattern::method(m, receiver, call),
        Val::Range(range) => enumerable::range_method(m, range, call),
        _ => object::method(m, receiver, call),
    }
}

impl<'a> Call<'a> {
    fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Runs the block. Without one, gives the first of `values`.
    fn run(self, m: &Machine<'a>, values: &[Val<'a>]) -> Answer<'a> {
        self.block.map_or(Ok(values[0]), |block| m.run_block(block, values))
    }

    #[cold]
    fn missing(self, receiver: Val<'a>) -> Answer<'a> {
        let (name, (class, letter)) = (self.method.name, receiver.class());
        if letter == '?' && name == "nil?" {
            return Ok(Val::Bool(false));
        }
        if letter == '?' || self.method.classes.contains(letter) {
            return unsupported(format!("this use of `{name}` on a {class}"));
        }
        raise(NO_METHOD, format!("undefined method `{name}` for {class}"))
    }
}

/// The place of one item among `len`. Negative positions count from the end.
fn item_at(position: i64, len: usize) -> Option<usize> {
    from_start(position, len).filter(|&at| at < len)
}

fn from_start(position: i64, len: usize) -> Option<usize> {
    usize::try_from(if position < 0 { position + len as i64 } else { position }).ok()
}

/// What `[range]` or `[start, count]` picks among `len` items.
fn slice_at(args: &[Val<'_>], len: usize) -> Outcome<Option<Range<usize>>> {
    let start_at = |start| from_start(start, len).filter(|&start| start <= len);
    let (start, end) = match *args {
        [Val::Range(range)] => {
            let start = if range.start.is_nil() { 0 } else { range.start.position()? };
            let end = if range.end.is_nil() {
                len
            } else {
                let last = from_start(range.end.position()?, len);
                last.map_or(0, |last| last + usize::from(!range.excludes_end))
            };
            (start_at(start), Some(end))
        }
        [start, count] => {
            let (start, count) = (start_at(start.position()?), count.position()?);
            (start, start.zip(usize::try_from(count).ok()).map(|(start, count)| start + count))
        }
        _ => return unsupported("a slice with these arguments"),
    };
    Ok(start.zip(end).map(|(start, end)| start..end.clamp(start, len)))
}
