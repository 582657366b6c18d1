//! Turns pieces of files into records, on a worker.

use super::cut::{BYTE_ORDER_MARK, Kind};
use super::{Plan, Quirks};
use crate::codec::lines::Flaw;
use crate::codec::text::Scratch;
use crate::event::msgpack::{Token, Value, write};
use crate::event::{RecordId, Tag, Time, lossy};
use crate::input::Consumer;
use crate::input::lines::decode::{NO_MATCH, Unmatched};
use crate::input::records::{Records, write_amended};

pub struct Piece {
    pub bytes: Vec<u8>,
    pub kind: Kind,
    pub offset: u64,
    pub generation: RecordId,
    /// For records that have none of their own.
    pub time: Time,
    pub tag: Tag,
    pub name: String,
}

impl Piece {
    /// The offset is the id's position, so ids rise through each 16 MiB of a file.
    #[inline]
    fn id_at(&self, offset: u64) -> RecordId {
        RecordId(self.generation.0 | u128::from(offset & 0xFF_FFFF)).derive(offset >> 24)
    }
}

impl Plan {
    pub(super) fn decode(&self, piece: &Piece, feed: &mut impl Consumer) {
        let mut records = Records::new(feed, piece.bytes.len() * 2);
        match piece.kind {
            Kind::Hole => return,
            Kind::Records => {}
            Kind::PartOfTooLarge => {
                let text = without_ending(&piece.bytes);
                return records.reject_text(&piece.tag, text, "too_large", Flaw::PartOfTooLarge);
            }
        }
        let (mut scratch, mut added, mut end) = (Scratch::default(), Vec::new(), piece.offset);
        for record in self.rules.records(&piece.bytes) {
            let (offset, mut text) = (end, without_ending(record));
            end += record.len() as u64;
            if offset == 0 {
                text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
            }
            if text.len() > self.rules.limit {
                records.reject_text(&piece.tag, text, "too_large", Flaw::PartOfTooLarge);
                continue;
            }
            if text.is_empty() && self.keep_empty_lines == Some(false) {
                continue;
            }
            let parsed = self.parsers.as_ref().map(|it| it.parse(text, piece.time, &mut scratch));
            let parsed = match parsed {
                Some(Ok(Some(parsed))) => Some(parsed),
                _ if text.is_empty() && self.keep_empty_lines.is_none() => continue,
                Some(failed) if self.unmatched == Unmatched::DeadLetter => {
                    let detail = failed.err().unwrap_or_else(|| NO_MATCH.to_owned());
                    records.reject_text(&piece.tag, text, "unmatched", detail);
                    continue;
                }
                _ => None,
            };
            let time = parsed.as_ref().and_then(|parsed| parsed.time).unwrap_or(piece.time);
            let body = |out: &mut Vec<u8>| match parsed {
                Some(parsed) => self.write_parsed(parsed.fields, piece, offset, &mut added, out),
                None => self.write_text(text, piece, offset, out),
            };
            records.set_next_id(piece.id_at(offset));
            records.add(&piece.tag, Some(time), body).expect("it is a tag already");
        }
        records.flush();
    }

    fn origin_fields(&self) -> usize {
        usize::from(self.path_key.is_some()) + usize::from(self.offset_key.is_some())
    }

    fn write_origin(&self, piece: &Piece, offset: u64, out: &mut Vec<u8>) {
        if let Some(key) = &self.path_key {
            write::str(out, key);
            write::str(out, &piece.name);
        }
        if let Some(key) = &self.offset_key {
            write::str(out, key);
            write::uint(out, offset);
        }
    }

    fn write_text(&self, text: &[u8], piece: &Piece, offset: u64, out: &mut Vec<u8>) {
        let text_is_last = self.quirks == Some(Quirks::FluentBit);
        write::map(out, 1 + self.origin_fields());
        if text_is_last {
            self.write_origin(piece, offset, out);
        }
        write::str(out, &self.text_key);
        write::str(out, &*lossy(text));
        if !text_is_last {
            self.write_origin(piece, offset, out);
        }
    }

    fn write_parsed(
        &self,
        fields: Value<'_>,
        piece: &Piece,
        offset: u64,
        added: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) {
        let has_own = |key: &String| {
            let own = fields.get(key.as_bytes()).map(Value::token);
            !matches!(own, None | Some(Token::Nil | Token::Bool(false)))
        };
        if self.origin_fields() == 0
            || self.quirks == Some(Quirks::Fluentd) && self.path_key.as_ref().is_some_and(has_own)
        {
            return out.extend_from_slice(fields.encoded());
        }
        added.clear();
        write::map(added, self.origin_fields());
        self.write_origin(piece, offset, added);
        write_amended(fields, None, Value::trusted(added), out);
    }
}

#[inline]
fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}
