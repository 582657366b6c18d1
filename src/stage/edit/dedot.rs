//! Replaces the dots in keys, at every depth.
//!
//! No value is lost: a key whose new name is taken in its map gets a number, from 2 on. Keys that
//! had no dot never change, and a repeated key stays a repeated key.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::{Edit, Editing, Outcome, Scope};
use crate::event::msgpack::{Reader, Token, Value, write};
use crate::event::{Draft, FieldPath, Record};
use crate::settings::{Node, Result, Spanned};
use crate::stage::StageContext;

/// How many of a record's maps and lists are remembered for the next record.
const REMEMBERED: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    field: Option<FieldPath>,
    separator: Option<Spanned<String>>,
}

pub struct Dedot {
    field: Option<FieldPath>,
    separator: String,
}

pub fn build(node: Node, _: &StageContext<'_>) -> Result<Editing<Dedot>> {
    let (scope, Settings { field, separator }) = Scope::read(node, None)?;
    let separator = match separator {
        Some(text) if text.value.is_empty() || text.value.contains('.') => {
            return Err(text.span.error("expected some text without a dot"));
        }
        Some(text) => text.value,
        None => "_".to_owned(),
    };
    Ok(scope.around(Dedot { field, separator }))
}

impl Edit for Dedot {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let mut field = self.field.as_ref().map(|field| (field, field.reader()));
        let mut walk = Walk {
            separator: self.separator.as_bytes(),
            remembered_depth: usize::from(field.is_none()),
            ..Walk::default()
        };
        move |_, draft| {
            let map = draft.original();
            let Some(value) = field.as_mut().map_or(Some(map), |(_, field)| field.find(map)) else {
                return Ok(());
            };
            walk.containers = 0;
            let mut is_changed = false;
            let new = draft.store(|out| is_changed = walk.value(&mut value.reader(), 0, out));
            match &field {
                _ if !is_changed => {}
                Some((field, _)) => draft.set(field, new)?,
                None => draft.replace_members(new),
            }
            Ok(())
        }
    }
}

#[derive(Default)]
struct Walk<'a> {
    separator: &'a [u8],
    /// The text keys of the maps that are being written, the innermost last.
    keys: Vec<Key<'a>>,
    hashes: Vec<u64>,
    /// The containers at this depth are compared with those of the record before, in order.
    remembered_depth: usize,
    remembered: Vec<(&'a [u8], Vec<u8>, bool)>,
    containers: usize,
}

struct Key<'a> {
    old: &'a [u8],
    /// Where it is in the output.
    written: Range<usize>,
}

impl Key<'_> {
    fn name_in<'o>(&self, out: &'o [u8]) -> &'o [u8] {
        Value::trusted(&out[self.written.clone()]).token().bytes().unwrap_or_default()
    }
}

impl<'a> Walk<'a> {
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
        let before = *reader;
        let header = reader.token();
        out.extend_from_slice(reader.since(before));
        let (first_key, mut has_dots, mut is_changed) = (self.keys.len(), false, false);
        let (Token::Map(count) | Token::Array(count)) = header else { return false };
        for _ in 0..count {
            if matches!(header, Token::Map(_)) {
                has_dots |= self.key(reader.value(), out);
            }
            is_changed |= self.value(reader, depth + 1, out);
        }
        if has_dots && self.may_clash(first_key, out) {
            self.number_clashes(first_key, out);
        }
        self.keys.truncate(first_key);
        is_changed || has_dots
    }

    #[inline]
    fn key(&mut self, key: Value<'a>, out: &mut Vec<u8>) -> bool {
        let (name, start) = (key.token().bytes(), out.len());
        let dots = name.map_or(0, |name| memchr::memchr_iter(b'.', name).count());
        match name.filter(|_| dots > 0) {
            Some(name) => {
                write::str_header(out, name.len() + dots * (self.separator.len() - 1));
                for (position, part) in name.split(|&byte| byte == b'.').enumerate() {
                    out.extend_from_slice(if position == 0 { &[] } else { self.separator });
                    out.extend_from_slice(part);
                }
            }
            None => out.extend_from_slice(key.encoded()),
        }
        self.keys.extend(name.map(|old| Key { old, written: start..out.len() }));
        dots > 0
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
        let is_renamed = |key: &&Key<'_>| key.old.contains(&b'.');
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
                    name = [plain, self.separator, number.to_string().as_bytes()].concat();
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
