//! Ruby's Hash: members in the order in which they came.
//!
//! Of a key that a packed map repeats, the last value counts, in the place of the first. A small
//! table is searched, and a large one gets an index, so that no loop over it takes quadratic time.

use std::cell::{Cell, RefCell, RefMut};
use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::RandomState;

use super::fault::Outcome;
use super::heap::{Heap, Items};
use super::value::{Source, Val};
use crate::event::msgpack::{Token, Value, same_key};

const SEARCH_LIMIT: usize = 32;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[derive(Clone, Copy)]
pub enum Key<'a> {
    Text(&'a [u8]),
    /// Any other value, with a spelling that equal ones share.
    Other(&'a (Val<'a>, &'a [u8])),
}

pub struct Table<'a> {
    pub source: Cell<Option<Source<'a>>>,
    pub content: RefCell<Content<'a>>,
    /// Counts new keys, which Ruby refuses while it goes through the table.
    pub additions: Cell<usize>,
    /// That of `Hash.new(default)`.
    pub default: Cell<Option<&'a Val<'a>>>,
}

pub struct Content<'a> {
    /// Empty until it is looked into.
    pub members: Items<'a, (Key<'a>, Val<'a>)>,
    is_open: bool,
    /// The containers that were around the values which are still packed.
    pub depth: usize,
    /// Open addressing over positions plus one. Empty when it is stale.
    index: Items<'a, u32>,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn of(value: Val<'a>, heap: &Heap<'a>) -> Outcome<Self> {
        match value {
            Val::Str(text) => Ok(Self::Text(text.get())),
            _ => Ok(Self::Other(heap.bump.alloc((value, heap.inspect(value)?)))),
        }
    }

    pub fn value(self, heap: &Heap<'a>) -> Val<'a> {
        match self {
            Self::Text(text) => heap.string(text),
            Self::Other(&(value, _)) => value,
        }
    }

    #[inline]
    fn spelling(self) -> &'a [u8] {
        match self {
            Self::Text(text) | Self::Other(&(_, text)) => text,
        }
    }

    #[inline]
    fn is(self, other: Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) | (Self::Other(&(_, a)), Self::Other(&(_, b))) => {
                same_key(a, b)
            }
            _ => false,
        }
    }
}

impl<'a> Content<'a> {
    #[inline]
    fn position(&mut self, key: Key<'a>) -> Option<usize> {
        if self.members.len() <= SEARCH_LIMIT {
            return self.members.iter().position(|(known, _)| known.is(key));
        }
        if self.index.len() < self.members.len() * 2 {
            self.index.clear();
            self.index.resize((self.members.len() * 4).next_power_of_two(), 0);
            (0..self.members.len()).for_each(|position| self.enter(position));
        }
        (self.index[self.slot(key)] as usize).checked_sub(1)
    }

    /// The slot of the index that has `key`, or would get it.
    fn slot(&self, key: Key<'a>) -> usize {
        let mask = self.index.len() - 1;
        let mut slot = HASHER.hash_one(key.spelling()) as usize & mask;
        while self.index[slot] != 0 && !self.members[self.index[slot] as usize - 1].0.is(key) {
            slot = (slot + 1) & mask;
        }
        slot
    }

    fn enter(&mut self, position: usize) {
        let slot = self.slot(self.members[position].0);
        self.index[slot] = position as u32 + 1;
    }

    /// Whether the key is new.
    #[inline]
    fn set(&mut self, key: Key<'a>, value: Val<'a>) -> bool {
        if let Some(position) = self.position(key) {
            self.members[position].1 = value;
            return false;
        }
        self.members.push((key, value));
        if !self.index.is_empty() {
            self.enter(self.members.len() - 1);
        }
        true
    }

    /// An object is made once, so that all who read it share it.
    #[inline]
    fn read(&mut self, position: usize, heap: &Heap<'a>) -> Val<'a> {
        let value = &mut self.members[position].1;
        let Val::Packed(packed) = *value else { return *value };
        let viewed = heap.view(packed, self.depth);
        if matches!(viewed, Val::Str(_) | Val::Array(_) | Val::Hash(_)) {
            *value = viewed;
        }
        viewed
    }

    /// `likely` is a map that is expected among the values, and then passed without a walk.
    #[inline]
    fn unpack(&mut self, map: Value<'a>, likely: &[u8], heap: &Heap<'a>) -> Outcome<()> {
        let mut reader = map.reader();
        let Token::Map(count) = reader.token() else { unreachable!("a table is made of a map") };
        heap.room(count * size_of::<(Key<'_>, Val<'_>)>())?;
        self.members.reserve(count);
        // A bit for each key so far, which spares most searches for a repeat.
        let mut seen = 0_u64;
        for left in (0..count).rev() {
            let name = reader.value();
            let key = match name.token().bytes() {
                Some(text) => Key::Text(text),
                None => Key::of(heap.view(name, self.depth), heap)?,
            };
            let start = reader;
            let value = Val::Packed(Value::trusted(if left == 0 {
                reader.rest()
            } else if likely.first() == reader.rest().first() && reader.skip_if_equal(likely) {
                reader.since(start)
            } else {
                reader.value().encoded()
            }));
            let spelling = key.spelling();
            let bit =
                1 << ((spelling.len() * 11 + usize::from(*spelling.last().unwrap_or(&0))) % 64);
            if seen & bit == 0 && self.index.is_empty() {
                self.members.push((key, value));
            } else {
                self.set(key, value);
            }
            seen |= bit;
        }
        self.is_open = true;
        Ok(())
    }
}

impl<'a> Table<'a> {
    #[inline]
    pub fn packed(source: Source<'a>, heap: &Heap<'a>) -> Self {
        let (members, index) = (heap.items(), heap.items());
        let content = Content { members, is_open: false, depth: source.depth + 1, index };
        Self::new(Some(source), content)
    }

    #[inline]
    fn new(source: Option<Source<'a>>, content: Content<'a>) -> Self {
        let (source, content) = (source.into(), content.into());
        Self { source, content, additions: 0.into(), default: None.into() }
    }

    pub fn empty(heap: &Heap<'a>) -> &'a Self {
        heap.bump.alloc(Self::packed(Source { value: Value::EMPTY_MAP, depth: 0 }, heap))
    }

    pub fn of(
        pairs: impl IntoIterator<Item = Outcome<(Val<'a>, Val<'a>)>>,
        heap: &Heap<'a>,
    ) -> Outcome<&'a Self> {
        let table = Self::empty(heap);
        for pair in pairs {
            let (key, value) = pair?;
            heap.charge(1)?;
            table.set(Key::of(key, heap)?, value, heap)?;
        }
        Ok(table)
    }

    /// Takes a record apart. Neighbours tend to repeat their largest map, which `likely` keeps.
    #[inline]
    pub fn open_record(&self, likely: &mut Vec<u8>, heap: &Heap<'a>) -> Outcome<()> {
        let (mut content, source) = (self.content.borrow_mut(), self.source.get().expect("new"));
        content.unpack(source.value, likely, heap)?;
        let all_but_last = content.members.split_last().map_or(&[][..], |(_, others)| others);
        let maps = all_but_last.iter().filter_map(|(_, value)| match value {
            Val::Packed(value) if value.is_map() => Some(value.encoded()),
            _ => None,
        });
        if let Some(largest) = maps.max_by_key(|map| map.len()).filter(|map| map.len() <= 4096) {
            likely.clear();
            likely.extend_from_slice(largest);
        }
        Ok(())
    }

    #[inline]
    fn open(&self, heap: &Heap<'a>) -> Outcome<RefMut<'_, Content<'a>>> {
        let mut content = self.content.borrow_mut();
        if !content.is_open {
            content.unpack(self.source.get().expect("unchanged until open").value, &[], heap)?;
        }
        Ok(content)
    }

    pub fn len(&self, heap: &Heap<'a>) -> Outcome<usize> {
        Ok(self.open(heap)?.members.len())
    }

    #[inline]
    pub fn get(&self, key: Key<'a>, heap: &Heap<'a>) -> Outcome<Option<Val<'a>>> {
        let mut content = self.open(heap)?;
        Ok(content.position(key).map(|position| content.read(position, heap)))
    }

    /// `[]`
    #[inline]
    pub fn item(&self, key: Key<'a>, heap: &Heap<'a>) -> Outcome<Val<'a>> {
        Ok(self.get(key, heap)?.or_else(|| self.default.get().copied()).unwrap_or(Val::Nil))
    }

    #[inline]
    pub fn set(&self, key: Key<'a>, value: Val<'a>, heap: &Heap<'a>) -> Outcome<()> {
        let is_new = self.open(heap)?.set(key, value);
        self.additions.set(self.additions.get() + usize::from(is_new));
        self.source.set(None);
        Ok(())
    }

    pub fn remove(&self, key: Key<'a>, heap: &Heap<'a>) -> Outcome<Option<Val<'a>>> {
        let mut content = self.open(heap)?;
        let Some(position) = content.position(key) else { return Ok(None) };
        heap.charge(content.members.len() / 4)?;
        let value = content.read(position, heap);
        content.members.remove(position);
        content.index.clear();
        self.source.set(None);
        Ok(Some(value))
    }

    /// A copy, which stays as it is whatever a block does.
    pub fn pairs(&self, heap: &Heap<'a>) -> Outcome<&'a [(Val<'a>, Val<'a>)]> {
        let mut content = self.open(heap)?;
        let pairs = (0..content.members.len())
            .map(|at| Ok((content.members[at].0.value(heap), content.read(at, heap))));
        Ok(heap.collect(pairs)?.into_bump_slice())
    }

    /// Another table with the same values, and room for `more`.
    #[inline]
    pub fn duplicate(&self, more: usize, heap: &Heap<'a>) -> Outcome<&'a Self> {
        let mut content = self.open(heap)?;
        let count = content.members.len();
        heap.charge(count)?;
        (0..count).for_each(|position| _ = content.read(position, heap));
        let mut members = Items::with_capacity_in(count + more, heap.bump);
        members.extend_from_slice_copy(&content.members);
        let content = Content { members, is_open: true, depth: content.depth, index: heap.items() };
        Ok(heap.bump.alloc(Self::new(self.source.get(), content)))
    }

    pub fn replace_with(&self, other: &Self, heap: &Heap<'a>) -> Outcome<()> {
        self.content.swap(&other.duplicate(0, heap)?.content);
        self.source.set(None);
        Ok(())
    }
}
