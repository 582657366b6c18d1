//! `type_int_key` and `type_array_key`. They apply at any depth, also to fields that the script
//! never saw, so they work on the finished MessagePack.

use crate::event::msgpack::{Reader, Token, Value, write};

pub struct Coercions {
    integers: Vec<Vec<u8>>,
    arrays: Vec<Vec<u8>>,
}

impl Coercions {
    /// Each item may hold several names, with spaces between them.
    pub fn new(integers: &[String], arrays: &[String]) -> Self {
        let names = |items: &[String]| {
            items.iter().flat_map(|item| item.split_whitespace()).map(Vec::from).collect()
        };
        Self { integers: names(integers), arrays: names(arrays) }
    }

    #[inline]
    pub fn apply(&self, value: Value<'_>, out: &mut Vec<u8>) {
        if self.integers.is_empty() && self.arrays.is_empty() {
            out.extend_from_slice(value.encoded());
        } else {
            self.copy(&mut value.reader(), None, out);
        }
    }

    fn copy(&self, reader: &mut Reader<'_>, key: Option<&[u8]>, out: &mut Vec<u8>) {
        let listed =
            |names: &[Vec<u8>]| key.is_some_and(|key| names.iter().any(|name| name == key));
        let start = *reader;
        let token = reader.token();
        match token {
            Token::F32(number) if number.is_finite() && listed(&self.integers) => {
                write::int(out, number as i64)
            }
            Token::F64(number) if number.is_finite() && listed(&self.integers) => {
                write::int(out, number as i64)
            }
            // A table with items is an array already, and one with keys would lose them.
            Token::Map(0) if listed(&self.arrays) => write::array(out, 0),
            _ => out.extend_from_slice(reader.since(start)),
        }
        match token {
            Token::Array(items) => (0..items).for_each(|_| self.copy(reader, None, out)),
            Token::Map(members) => (0..members).for_each(|_| {
                let key = reader.value();
                out.extend_from_slice(key.encoded());
                self.copy(reader, key.token().bytes(), out);
            }),
            _ => {}
        }
    }
}
