//! Ruby's values, as views of MessagePack.
//!
//! - A value is a cheap copy. Strings, arrays, hashes and times are objects in the record's heap, so
//!   a change through one name shows through all others, as in Ruby.
//! - A container is taken apart one level at a time, when it is first looked into. Text is never
//!   copied out of the record.
//! - An object keeps the bytes that it came from until it is changed.

use std::cell::{Cell, RefCell, RefMut};

use super::fault::{ARGUMENT, FLOAT_DOMAIN, Outcome, TYPE, raise, unsupported};
use super::heap::{Heap, Items};
use super::library::{Ratio, Uri};
use super::moment::Moment;
use super::table::Table;
use super::tree::Pattern;
use crate::event::Time;
use crate::event::msgpack::{Token, Value};

#[derive(Clone, Copy)]
pub enum Val<'a> {
    Nil,
    Bool(bool),
    Int(i128),
    Float(f64),
    Ratio(&'a Ratio),
    Str(&'a Text<'a>),
    Symbol(&'a [u8]),
    Array(&'a List<'a>),
    Hash(&'a Table<'a>),
    Range(&'a Bounds<'a>),
    Regex(&'a Pattern),
    Match(&'a Match<'a>),
    Time(&'a Cell<Moment>),
    /// Fluentd's own time, which mostly acts as its whole seconds.
    EventTime(Time),
    Class(&'static str),
    Uri(&'a Uri<'a>),
    Address(std::net::IpAddr),
    /// In a hash, a value that nobody has read. Elsewhere an ext, which can only be moved.
    Packed(Value<'a>),
}

/// Where an object came from, for as long as it is unchanged.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub value: Value<'a>,
    /// The containers that were around it.
    pub depth: usize,
}

pub struct Text<'a> {
    bytes: Cell<&'a [u8]>,
    pub source: Cell<Option<Value<'a>>>,
}

pub struct List<'a> {
    pub source: Cell<Option<Source<'a>>>,
    /// `None` until it is looked into.
    pub items: RefCell<Option<Items<'a, Val<'a>>>>,
}

pub struct Bounds<'a> {
    pub start: Val<'a>,
    pub end: Val<'a>,
    pub excludes_end: bool,
}

pub struct Match<'a> {
    pub pattern: Option<&'a Pattern>,
    pub text: &'a [u8],
    /// The first is the whole match.
    pub groups: &'a [Option<(usize, usize)>],
}

impl<'a> Text<'a> {
    #[inline]
    pub fn get(&self) -> &'a [u8] {
        self.bytes.get()
    }

    pub fn set(&self, bytes: &'a [u8]) {
        self.bytes.set(bytes);
        self.source.set(None);
    }
}

impl<'a> List<'a> {
    /// To be given back before anything else runs.
    pub fn open(&self, heap: &Heap<'a>) -> RefMut<'_, Items<'a, Val<'a>>> {
        RefMut::map(self.items.borrow_mut(), |items| {
            items.get_or_insert_with(|| {
                let Source { value, depth } =
                    self.source.get().expect("a list has one or the other");
                Items::from_iter_in(value.items().map(|it| heap.view(it, depth + 1)), heap.bump)
            })
        })
    }

    pub fn edit(&self, heap: &Heap<'a>) -> RefMut<'_, Items<'a, Val<'a>>> {
        let items = self.open(heap);
        self.source.set(None);
        items
    }

    /// A copy, which stays as it is whatever a block does.
    pub fn snapshot(&self, heap: &Heap<'a>) -> Outcome<&'a [Val<'a>]> {
        let items = self.open(heap);
        heap.charge(items.len())?;
        Ok(heap.bump.alloc_slice_copy(&items))
    }
}

impl<'a> Heap<'a> {
    #[inline]
    pub fn view(&self, value: Value<'a>, depth: usize) -> Val<'a> {
        let source = Source { value, depth };
        match value.token() {
            Token::Str(bytes) | Token::Bin(bytes) => {
                Val::Str(self.bump.alloc(Text { bytes: bytes.into(), source: Some(value).into() }))
            }
            Token::Map(_) => Val::Hash(self.bump.alloc(Table::packed(source, self))),
            Token::Array(_) => Val::Array(
                self.bump.alloc(List { source: Some(source).into(), items: None.into() }),
            ),
            Token::Nil => Val::Nil,
            Token::Bool(value) => Val::Bool(value),
            Token::Uint(value) => Val::Int(value.into()),
            Token::Int(value) => Val::Int(value.into()),
            Token::F32(value) => Val::Float(value.into()),
            Token::F64(value) => Val::Float(value),
            Token::Ext(..) => Val::Packed(value),
        }
    }

    #[inline]
    pub fn string(&self, bytes: &'a [u8]) -> Val<'a> {
        Val::Str(self.bump.alloc(Text { bytes: bytes.into(), source: None.into() }))
    }

    pub fn copied(&self, bytes: impl AsRef<[u8]>) -> Val<'a> {
        self.string(self.bump.alloc_slice_copy(bytes.as_ref()))
    }

    pub fn string_or_nil(&self, bytes: Option<&'a [u8]>) -> Val<'a> {
        bytes.map_or(Val::Nil, |bytes| self.string(bytes))
    }

    pub fn list(&self, items: Items<'a, Val<'a>>) -> Val<'a> {
        Val::Array(self.bump.alloc(List { source: None.into(), items: Some(items).into() }))
    }

    pub fn array(&self, items: impl IntoIterator<Item = Val<'a>>) -> Outcome<Val<'a>> {
        self.try_array(items.into_iter().map(Ok))
    }

    pub fn try_array(&self, items: impl IntoIterator<Item = Outcome<Val<'a>>>) -> Outcome<Val<'a>> {
        self.collect(items).map(|items| self.list(items))
    }

    pub fn strings(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> Outcome<Val<'a>> {
        self.array(parts.into_iter().map(|part| self.string(part)))
    }

    pub fn time(&self, moment: Moment) -> Val<'a> {
        Val::Time(self.bump.alloc(Cell::new(moment)))
    }
}

impl<'a> Val<'a> {
    #[inline]
    pub fn is_true(self) -> bool {
        !matches!(self, Self::Nil | Self::Bool(false))
    }

    pub fn is_nil(self) -> bool {
        matches!(self, Self::Nil)
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count as i128)
    }

    /// The name of its class, and its letter in the list of methods. With `?` the list does not
    /// tell which methods it has.
    pub fn class(self) -> (&'static str, char) {
        match self {
            Self::Nil => ("NilClass", 'n'),
            Self::Bool(true) => ("TrueClass", 'b'),
            Self::Bool(false) => ("FalseClass", 'b'),
            Self::Int(_) => ("Integer", 'i'),
            Self::Float(_) => ("Float", 'f'),
            Self::Str(_) => ("String", 's'),
            Self::Symbol(_) => ("Symbol", 'y'),
            Self::Array(_) => ("Array", 'a'),
            Self::Hash(_) => ("Hash", 'h'),
            Self::Range(_) => ("Range", 'r'),
            Self::Regex(_) => ("Regexp", 'x'),
            Self::Match(_) => ("MatchData", 'm'),
            Self::Time(moment) => moment.get().class(),
            Self::EventTime(_) => ("Fluent::EventTime", 'i'),
            Self::Class(_) => ("Class", 'c'),
            Self::Ratio(_) => ("Rational", '?'),
            Self::Uri(_) => ("URI", '?'),
            Self::Address(_) => ("Addrinfo", '?'),
            Self::Packed(_) => ("MessagePack::ExtensionValue", '?'),
        }
    }

    pub fn is_a(self, class: &str) -> bool {
        class == "Object"
            || matches!(
                (self.class().0, class),
                ("Integer" | "Float" | "Rational", "Numeric") | ("DateTime", "Date")
            )
            || self.class().0 == class
    }

    pub fn not_a<T>(self, class: &str) -> Outcome<T> {
        raise(TYPE, format!("no implicit conversion of {} into {class}", self.class().0))
    }

    /// For an argument that must be a string.
    #[inline]
    pub fn bytes(self) -> Outcome<&'a [u8]> {
        match self {
            Self::Str(text) => Ok(text.get()),
            _ => self.not_a("String"),
        }
    }

    pub fn text(self) -> Outcome<&'a str> {
        utf8(self.bytes()?)
    }

    /// For an argument that must be a whole number.
    pub fn integer(self) -> Outcome<i128> {
        match self {
            Self::Int(value) => Ok(value),
            Self::Float(value) if !value.is_finite() => raise(FLOAT_DOMAIN, value),
            Self::Float(value) if value.abs() < 1e38 => Ok(value as i128),
            Self::Float(_) => too_large(),
            Self::Ratio(ratio) => Ok(ratio.above / ratio.below),
            Self::EventTime(time) => Ok(time.seconds().into()),
            _ => self.not_a("Integer"),
        }
    }

    /// For a position, which may be negative.
    pub fn position(self) -> Outcome<i64> {
        i64::try_from(self.integer()?).or_else(|_| raise("RangeError", "the number is too big"))
    }

    pub fn size(self) -> Outcome<usize> {
        usize::try_from(self.position()?).or_else(|_| raise(ARGUMENT, "negative size"))
    }
}

pub fn utf8(bytes: &[u8]) -> Outcome<&str> {
    simdutf8::basic::from_utf8(bytes).or_else(|_| raise(ARGUMENT, "invalid byte sequence in UTF-8"))
}

pub fn too_large<T>() -> Outcome<T> {
    unsupported("an integer of more than 128 bits")
}
