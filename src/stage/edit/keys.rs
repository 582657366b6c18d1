//! Gives keys new names, at every depth. `dedot` and `rename_keys` say which.
//!
//! Unless the step overwrites, no value is lost: a key whose new name is taken in its map gets a
//! number, from 2 on. Keys that are not renamed never change, and a repeated key stays a repeated key.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Edit, Outcome};
use crate::event::msgpack::{Reader, Token, Value, write};
use crate::event::{Draft, FieldPath, Record};
use crate::stage::Failure;

/// How many of a record's maps and lists are remembered for the next record.
const REMEMBERED: usize = 8;

pub trait Naming: Send + Sync + 'static {
    /// Appends the key's new name as a string, if it gets one, and tells whether it did.
    fn rename(&self, name: &[u8], out: &mut Vec<u8>) -> Outcome<bool>;

    /// What stands between a name that is taken and its number.
    fn separator(&self) -> &str;
}

/// The maps whose keys are renamed.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    #[default]
    All,
    /// All but those in a list within a list.
    FlatLists,
    Top,
}

pub struct Renaming<N> {
    pub naming: N,
    pub field: Option<FieldPath>,
    pub reach: Reach,
    /// Of keys with one name, the first keeps its place and the last its value.
    pub overwrite: bool,
}

impl<N: Naming> Edit for Renaming<N> {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let mut field = self.field.as_ref().map(|field| (field, field.reader()));
        let mut walk = Walk {
            step: self,
            keys: Vec::new(),
            hashes: Vec::new(),
            remembered_depth: usize::from(field.is_none()),
            remembered: Vec::new(),
            containers: 0,
            failure: None,
        };
        move |_, draft| {
            let map = draft.original();
            let Some(value) = field.as_mut().map_or(Some(map), |(_, field)| field.find(map)) else {
                return Ok(());
            };
            walk.containers = 0;
            let mut is_changed = false;
            let new = draft.store(|out| is_changed = walk.value(&mut value.reader(), 0, out));
            if let Some(failure) = walk.failure.take() {
                walk.remembered.clear();
                return Err(failure);
            }
            match &field {
                _ if !is_changed => {}
                Some((field, _)) => draft.set(field, new)?,
                None => draft.replace_members(new),
            }
            Ok(())
        }
    }
}

struct Walk<'a, N> {
    step: &'a Renaming<N>,
    /// The text keys of the maps that are being written, the innermost last.
    keys: Vec<Key<'a>>,
    hashes: Vec<u64>,
    /// The containers at this depth are compared with those of the record before, in order.
    remembered_depth: usize,
    remembered: Vec<(&'a [u8], Vec<u8>, bool)>,
    containers: usize,
    /// Once it is set, no more keys of the record are looked at.
    failure: Option<Failure>,
}

struct Key<'a> {
    old: &'a [u8],
    /// Where it is in the output.
    written: Range<usize>,
    is_renamed: bool,
}

impl Key<'_> {
    fn name_in<'o>(&self, out: &'o [u8]) -> &'o [u8] {
        Value::trusted(&out[self.written.clone()]).token().bytes().unwrap_or_default()
    }
}

impl<'a, N: Naming> Walk<'a, N> {
    /// Copies the next value, and tells whether a key in it changed.
    #[inline]
    fn value(&mut self, reader: &mut Reader<'a>, depth: usize, out: &mut Vec<u8>) -> bool {
        if !matches!(reader.rest().first(), Some(0x80..=0x9f | 0xdc..=0xdf)) {
            out.extend_from_slice(reader.value().encoded());
            return false;
        }
        if depth != self.remembered_depth || self.containers == REMEMBERED {
            return self.container(reader, depth, out);
        }
        let position = self.containers;
        self.containers += 1;
        match self.remembered.get(position) {
            Some((old, new, is_changed)) if reader.skip_if_equal(old) => {
                out.extend_from_slice(new);
                return *is_changed;
            }
            Some(_) => {}
            None => self.remembered.push(Default::default()),
        }
        let (before, start) = (*reader, out.len());
        let is_changed = self.container(reader, depth, out);
        let known = &mut self.remembered[position];
        (known.0, known.2) = (reader.since(before), is_changed);
        out[start..].clone_into(&mut known.1);
        is_changed
    }

    fn container(&mut self, reader: &mut Reader<'a>, depth: usize, out: &mut Vec<u8>) -> bool {
        let (before, start) = (*reader, out.len());
        let header = reader.token();
        out.extend_from_slice(reader.since(before));
        let (first_key, mut has_new_names, mut is_changed) = (self.keys.len(), false, false);
        let (Token::Map(count) | Token::Array(count)) = header else { return false };
        let is_map = matches!(header, Token::Map(_));
        for _ in 0..count {
            if is_map {
                has_new_names |= self.key(reader.value(), out);
            }
            let is_reached = match self.step.reach {
                Reach::All => true,
                Reach::FlatLists => {
                    is_map || !matches!(reader.rest(), [0x90..=0x9f | 0xdc | 0xdd, ..])
                }
                Reach::Top => false,
            };
            if is_reached {
                is_changed |= self.value(reader, depth + 1, out);
            } else {
                out.extend_from_slice(reader.value().encoded());
            }
        }
        if has_new_names && self.may_clash(first_key, out) {
            if self.step.overwrite {
                merge_repeats(start, out);
            } else {
                self.number_clashes(first_key, out);
            }
        }
        self.keys.truncate(first_key);
        is_changed || has_new_names
    }

    #[inline]
    fn key(&mut self, key: Value<'a>, out: &mut Vec<u8>) -> bool {
        let (name, start) = (key.token().bytes(), out.len());
        let renamed =
            name.filter(|_| self.failure.is_none()).map(|it| self.step.naming.rename(it, out));
        let is_renamed = renamed
            .is_some_and(|it| it.map_err(|failure| self.failure = Some(failure)) == Ok(true));
        if !is_renamed {
            out.truncate(start);
            out.extend_from_slice(key.encoded());
        }
        self.keys.extend(name.map(|old| Key { old, written: start..out.len(), is_renamed }));
        is_renamed
    }

    fn may_clash(&mut self, first_key: usize, out: &[u8]) -> bool {
        let hasher = foldhash::fast::FixedState::default();
        self.hashes.clear();
        self.hashes
            .extend(self.keys[first_key..].iter().map(|key| hasher.hash_one(key.name_in(out))));
        self.hashes.sort_unstable();
        self.hashes.windows(2).any(|pair| pair[0] == pair[1])
    }

    /// Writes the map that ends `out` again. This is rare, and may allocate.
    #[cold]
    fn number_clashes(&self, first_key: usize, out: &mut Vec<u8>) {
        let (keys, draft) = (&self.keys[first_key..], &out[..]);
        let is_renamed = |key: &&Key<'_>| key.is_renamed;
        let separator = self.step.naming.separator().as_bytes();
        let wanted: HashSet<_> = keys.iter().map(|key| key.name_in(draft)).collect();
        let mut taken: HashSet<_> =
            keys.iter().filter(|key| !is_renamed(key)).map(|key| key.old.to_vec()).collect();
        let (mut names, mut numbers) = (HashMap::default(), HashMap::default());
        let start = keys[0].written.start;
        let (mut rewritten, mut copied) = (Vec::new(), start);
        for key in keys.iter().filter(is_renamed) {
            let name = names.entry(key.old).or_insert_with(|| {
                let plain = key.name_in(draft);
                let (mut name, number) = (plain.to_vec(), numbers.entry(plain).or_insert(1_usize));
                while taken.contains(&name) || (name != plain && wanted.contains(&name[..])) {
                    *number += 1;
                    name = [plain, separator, number.to_string().as_bytes()].concat();
                }
                taken.insert(name.clone());
                name
            });
            rewritten.extend_from_slice(&draft[copied..key.written.start]);
            write::str(&mut rewritten, name);
            copied = key.written.end;
        }
        out.splice(start..copied, rewritten);
    }
}

/// Writes the map that runs from `start` to the end of `out` again, with each key once.
#[cold]
fn merge_repeats(start: usize, out: &mut Vec<u8>) {
    let old = out.split_off(start);
    let (mut members, mut places) = (Vec::new(), HashMap::default());
    for (key, value) in Value::trusted(&old).members() {
        let name = key.token().bytes().ok_or(key.encoded());
        let place = *places.entry(name).or_insert(members.len());
        match members.get_mut(place) {
            Some((_, earlier)) => *earlier = value,
            None => members.push((key, value)),
        }
    }
    write::map(out, members.len());
    out.extend(members.iter().flat_map(|(key, value)| [key, value]).flat_map(|it| it.encoded()));
}
