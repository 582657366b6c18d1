//! MessagePack to JSON that any strict parser accepts.
//!
//! - A key appears once in an object, with its last value. Keys are compared as JSON text, since
//!   different keys, such as `1` and `"1"`, can give the same text.
//! - Invalid UTF-8 in a string becomes U+FFFD. NaN and the infinities become null.
//! - A bin is text if it is UTF-8, and Base64 otherwise. An ext is `ext:TYPE:BASE64`, except for
//!   Forward's EventTime, which is an RFC 3339 time.

use std::hash::BuildHasher;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use foldhash::HashSet;
use foldhash::fast::RandomState;

use super::TimeWriter;
use super::string::{Plain, is_short_and_plain, write_string};
use crate::codec::forward::event_time;
use crate::event::msgpack::{Reader, Token, Value};

#[derive(Default)]
pub struct Encoder {
    /// The members of every object that is still open, outermost first.
    members: Vec<Member>,
    hasher: RandomState,
    /// For `hashes_differ`.
    slots: Vec<u64>,
    ruby_floats: bool,
}

/// Every member is written with a comma before it. Closing the object turns the first into `{`.
#[derive(Clone, Copy)]
struct Member {
    key_hash: u64,
    comma: usize,
    key_len: usize,
}

impl Member {
    fn key(self) -> Range<usize> {
        self.comma + 1..self.comma + 1 + self.key_len
    }
}

/// An open object.
#[must_use]
pub struct Object {
    first_member: usize,
}

/// A finished member, which can be repeated for as long as its text stays where it is.
#[derive(Clone, Copy)]
pub struct Written {
    member: Member,
    end: usize,
}

impl Encoder {
    /// Writes `1.0e-05` where others write `0.00001`, as Fluentd's lines have it.
    pub fn with_ruby_floats() -> Self {
        Self { ruby_floats: true, ..Self::default() }
    }

    pub fn value(&mut self, out: &mut Vec<u8>, value: Value<'_>) {
        self.next_value(out, &mut value.reader());
    }

    #[inline(always)]
    pub fn next_value(&mut self, out: &mut Vec<u8>, reader: &mut Reader<'_>) {
        match Plain::read(reader) {
            Some(plain) => plain.write_between(b"\"", b"\"", out),
            None => self.other_value(out, reader),
        }
    }

    fn other_value(&mut self, out: &mut Vec<u8>, reader: &mut Reader<'_>) {
        match reader.token() {
            Token::Str(text) => write_string(out, text),
            Token::Map(members) => {
                let object = self.begin();
                for _ in 0..members {
                    self.next_key(out, reader);
                    self.next_value(out, reader);
                }
                self.end(out, object);
            }
            Token::Array(items) => {
                out.push(b'[');
                for item in 0..items {
                    if item > 0 {
                        out.push(b',');
                    }
                    self.next_value(out, reader);
                }
                out.push(b']');
            }
            Token::F64(number)
                if self.ruby_floats
                    && number.is_normal()
                    && !(1e-4..1e15).contains(&number.abs()) =>
            {
                out.extend_from_slice(crate::codec::scalar::ruby::float_text(number).as_bytes())
            }
            scalar => write_scalar(out, scalar),
        }
    }

    #[inline]
    pub fn begin(&self) -> Object {
        Object { first_member: self.members.len() }
    }

    /// Starts a member. Its value is to be written next.
    #[inline]
    pub fn key(&mut self, out: &mut Vec<u8>, key: &[u8]) {
        let comma = out.len();
        if is_short_and_plain(key) {
            self.note_plain_key(key, comma);
            out.extend_from_slice(b",\"");
            out.extend_from_slice(key);
            out.extend_from_slice(b"\":");
        } else {
            out.push(b',');
            write_string(out, key);
            self.end_key(out, comma);
        }
    }

    /// Hashes the source, since reading back what was just written would stall.
    #[inline(always)]
    fn note_plain_key(&mut self, key: &[u8], comma: usize) {
        let key_hash = self.hasher.hash_one(key);
        self.members.push(Member { key_hash, comma, key_len: key.len() + 2 });
    }

    /// Starts a member, unless `object` has the key already.
    #[inline]
    pub fn key_if_absent(&mut self, out: &mut Vec<u8>, object: &Object, key: &[u8]) -> bool {
        self.key(out, key);
        self.keep_if_new(out, object)
    }

    /// Takes the last member back if `object` had its key before. Tells whether it stays.
    #[inline]
    pub fn keep_if_new(&mut self, out: &mut Vec<u8>, object: &Object) -> bool {
        let (new, earlier) = self.members[object.first_member..].split_last().expect("just added");
        let taken = earlier
            .iter()
            .any(|old| old.key_hash == new.key_hash && out[old.key()] == out[new.key()]);
        if taken {
            out.truncate(new.comma);
            self.members.pop();
        }
        !taken
    }

    #[inline(always)]
    pub fn next_key(&mut self, out: &mut Vec<u8>, reader: &mut Reader<'_>) {
        let Some(plain) = Plain::read(reader) else { return self.other_key(out, reader.value()) };
        self.note_plain_key(plain.text(), out.len());
        plain.write_between(b",\"", b"\":", out);
    }

    fn other_key(&mut self, out: &mut Vec<u8>, key: Value<'_>) {
        match key.token() {
            Token::Str(text) => self.key(out, text),
            _ => self.odd_key(out, key),
        }
    }

    #[cold]
    fn odd_key(&mut self, out: &mut Vec<u8>, key: Value<'_>) {
        let comma = out.len();
        out.push(b',');
        match key.token() {
            // As JSON text, each level of keys within keys would double the backslashes.
            Token::Array(_) | Token::Map(_) => {
                write_string(out, BASE64.encode(key.encoded()).as_bytes())
            }
            text @ (Token::Str(_) | Token::Bin(_) | Token::Ext(..)) => write_scalar(out, text),
            bare => {
                out.push(b'"');
                write_scalar(out, bare);
                out.push(b'"');
            }
        }
        self.end_key(out, comma);
    }

    fn end_key(&mut self, out: &mut Vec<u8>, comma: usize) {
        let key = &out[comma + 1..];
        let key_hash = self.hasher.hash_one(&key[1..key.len() - 1]);
        self.members.push(Member { key_hash, comma, key_len: key.len() });
        out.push(b':');
    }

    /// The member whose value was just written.
    #[inline]
    pub fn written(&self, out: &[u8]) -> Written {
        Written { member: *self.members.last().expect("an open member"), end: out.len() }
    }

    /// Copies a member of an earlier object into the open one.
    #[inline]
    pub fn repeat(&mut self, out: &mut Vec<u8>, Written { member, end }: Written) {
        self.members.push(Member { comma: out.len(), ..member });
        out.push(b',');
        out.extend_from_within(member.comma + 1..end);
    }

    /// Closes the object. False means that repeated keys were taken out, which moved its text.
    #[inline]
    pub fn end(&mut self, out: &mut Vec<u8>, object: Object) -> bool {
        let members = &self.members[object.first_member..];
        let Some(first) = members.first() else {
            out.extend_from_slice(b"{}");
            return true;
        };
        let distinct = hashes_differ(members, &mut self.slots);
        if !distinct {
            keep_last_of_each_key(out, members);
        }
        out[first.comma] = b'{';
        out.push(b'}');
        self.members.truncate(object.first_member);
        distinct
    }
}

#[inline]
fn hashes_differ(members: &[Member], slots: &mut Vec<u64>) -> bool {
    if members.len() <= 16 {
        return (1..members.len())
            .all(|i| members[..i].iter().all(|earlier| earlier.key_hash != members[i].key_hash));
    }
    // A set that is quicker to empty than a `HashSet`. The hashes are seeded, and none is zero.
    let size = (members.len() * 4).next_power_of_two();
    slots.clear();
    slots.resize(size, 0);
    members.iter().map(|member| member.key_hash | 1 << 63).all(|hash| {
        let mut at = hash as usize & (size - 1);
        while slots[at] != 0 && slots[at] != hash {
            at = (at + 1) & (size - 1);
        }
        std::mem::replace(&mut slots[at], hash) == 0
    })
}

#[cold]
fn keep_last_of_each_key(out: &mut Vec<u8>, members: &[Member]) {
    let (mut seen, mut kept, mut end) = (HashSet::default(), Vec::new(), out.len());
    for member in members.iter().rev() {
        if seen.insert(&out[member.key()]) {
            kept.push(member.comma..end);
        }
        end = member.comma;
    }
    for range in kept.into_iter().rev() {
        out.copy_within(range.clone(), end);
        end += range.len();
    }
    out.truncate(end);
}

fn write_scalar(out: &mut Vec<u8>, token: Token<'_>) {
    match token {
        Token::Str(text) => write_string(out, text),
        Token::Uint(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Token::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Token::F32(number) if number.is_finite() => {
            out.extend_from_slice(zmij::Buffer::new().format_finite(number).as_bytes())
        }
        Token::F64(number) if number.is_finite() => {
            out.extend_from_slice(zmij::Buffer::new().format_finite(number).as_bytes())
        }
        Token::Bool(true) => out.extend_from_slice(b"true"),
        Token::Bool(false) => out.extend_from_slice(b"false"),
        Token::Bin(bytes) => match simdutf8::basic::from_utf8(bytes) {
            Ok(_) => write_string(out, bytes),
            Err(_) => write_string(out, BASE64.encode(bytes).as_bytes()),
        },
        Token::Ext(kind, bytes) => match event_time(token) {
            Some(time) => TimeWriter::default().write(out, time),
            None => write_string(out, format!("ext:{kind}:{}", BASE64.encode(bytes)).as_bytes()),
        },
        Token::Nil | Token::F32(_) | Token::F64(_) | Token::Array(_) | Token::Map(_) => {
            out.extend_from_slice(b"null")
        }
    }
}
