//! `to_s`, `inspect` and `to_json`, as in Ruby 3.1.

use super::fault::{JSON_GENERATOR, Outcome, raise, unsupported};
use super::heap::{BYTES_PER_STEP, Heap, Items};
use super::value::Val;
use crate::codec::json;
use crate::codec::scalar::ruby::{float_text, inspect_text};

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Inspect,
    Json,
}

impl<'a> Heap<'a> {
    #[inline]
    pub fn to_s(&self, value: Val<'a>) -> Outcome<&'a [u8]> {
        let keep = |text: &str| &*self.bump.alloc_slice_copy(text.as_bytes());
        Ok(match value {
            Val::Str(text) => text.get(),
            Val::Nil => b"",
            Val::Bool(value) => keep(if value { "true" } else { "false" }),
            Val::Int(value) => keep(itoa::Buffer::new().format(value)),
            Val::EventTime(time) => keep(itoa::Buffer::new().format(time.seconds())),
            Val::Float(value) => keep(&float_text(value)),
            Val::Symbol(name) => name,
            Val::Class(name) => name.as_bytes(),
            Val::Match(found) => found.group(0).unwrap_or_default(),
            Val::Time(moment) => keep(&moment.get().to_s()?),
            Val::Array(_) | Val::Hash(_) => self.inspect(value)?,
            Val::Ratio(ratio) => keep(&format!("{}/{}", ratio.above, ratio.below)),
            Val::Uri(uri) => keep(&uri.to_s()),
            Val::Regex(pattern) if let Some(text) = pattern.to_s() => keep(&text),
            Val::Range(_) | Val::Regex(_) | Val::Address(_) | Val::Packed(_) => {
                return as_text_is_unknown(value);
            }
        })
    }

    pub fn inspect(&self, value: Val<'a>) -> Outcome<&'a [u8]> {
        self.spelled(value, Style::Inspect)
    }

    pub fn to_json(&self, value: Val<'a>) -> Outcome<&'a [u8]> {
        self.spelled(value, Style::Json)
    }

    fn spelled(&self, value: Val<'a>, style: Style) -> Outcome<&'a [u8]> {
        let mut speller = Speller { heap: self, style, out: self.items(), scratch: Vec::new() };
        speller.value(value, 0)?;
        self.charge(speller.out.len() / BYTES_PER_STEP)?;
        Ok(speller.out.into_bump_slice())
    }
}

fn as_text_is_unknown<T>(value: Val<'_>) -> Outcome<T> {
    unsupported(format!("a {} as text", value.class().0))
}

struct Speller<'h, 'a> {
    heap: &'h Heap<'a>,
    style: Style,
    out: Items<'a, u8>,
    scratch: Vec<u8>,
}

impl<'a> Speller<'_, 'a> {
    fn add(&mut self, text: impl AsRef<[u8]>) -> Outcome<()> {
        self.heap.append(&mut self.out, text.as_ref())
    }

    fn value(&mut self, value: Val<'a>, depth: usize) -> Outcome<()> {
        let (heap, is_json) = (self.heap, self.style == Style::Json);
        let comma = |position| [[", ", ","][usize::from(is_json)], ""][usize::from(position == 0)];
        match value {
            Val::Nil => self.add(if is_json { "null" } else { "nil" }),
            Val::Float(number) if is_json && !number.is_finite() => {
                raise(JSON_GENERATOR, format!("{number} is not allowed in JSON"))
            }
            Val::Bool(_) | Val::Int(_) | Val::Float(_) => self.add(heap.to_s(value)?),
            Val::EventTime(_) if is_json => self.add(heap.to_s(value)?),
            Val::Str(text) => self.quoted(text.get()),
            Val::Array(list) => {
                self.add("[")?;
                for (position, &item) in list.snapshot(heap)?.iter().enumerate() {
                    self.add(comma(position))?;
                    self.value(item, heap.descend(depth)?)?;
                }
                self.add("]")
            }
            Val::Hash(table) => {
                self.add("{")?;
                for (position, &(key, value)) in table.pairs(heap)?.iter().enumerate() {
                    let depth = heap.descend(depth)?;
                    self.add(comma(position))?;
                    if is_json {
                        self.quoted(heap.to_s(key)?)?
                    } else {
                        self.value(key, depth)?
                    }
                    self.add(if is_json { ":" } else { "=>" })?;
                    self.value(value, depth)?;
                }
                self.add("}")
            }
            _ if is_json => self.quoted(heap.to_s(value)?),
            Val::Class(name) => self.add(name),
            Val::Symbol(name) => {
                self.add(":")?;
                let is_plain = name.first().is_some_and(|first| !first.is_ascii_digit())
                    && name.iter().all(|&c| c.is_ascii_alphanumeric() || c == b'_');
                if is_plain { self.add(name) } else { self.quoted(name) }
            }
            _ => as_text_is_unknown(value),
        }
    }

    fn quoted(&mut self, text: &[u8]) -> Outcome<()> {
        self.scratch.clear();
        match self.style {
            Style::Inspect => inspect_text(text, &mut self.scratch),
            Style::Json if simdutf8::basic::from_utf8(text).is_ok() => {
                json::write_string(&mut self.scratch, text);
            }
            Style::Json => return raise(JSON_GENERATOR, "the text is not UTF-8"),
        }
        self.heap.append(&mut self.out, &self.scratch)
    }
}

/// A Ruby literal for `text`.
pub fn quote(text: &str) -> String {
    let mut out = Vec::new();
    inspect_text(text.as_bytes(), &mut out);
    String::from_utf8(out).expect("escapes are ASCII")
}
