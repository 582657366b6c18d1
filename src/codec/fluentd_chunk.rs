//! The chunk files of Fluentd's file buffers.
//!
//! A chunk is its output's input as it was appended: MessagePack entries, or lines that a formatter
//! made. `compress gzip` makes each append a gzip member. The tag is in a `.meta` file beside it, or
//! in its name for v0.12 and `file_single`.

use crate::codec::forward::{self, Content, EntryFault};
use crate::codec::json;
use crate::event::msgpack::{self, Scan, Token, Value, write};
use crate::event::{Time, TimeParser, lossy};

/// `PREFIX.KEY.bID.SUFFIX`, with a `q` once the chunk is full.
#[derive(Debug, PartialEq, Eq)]
pub struct Name<'n> {
    /// The prefix and the key, of which only the configuration tells where one ends.
    pub start: &'n str,
    pub id: &'n str,
}

impl<'n> Name<'n> {
    pub fn parse(name: &'n str) -> Option<Self> {
        let (stem, suffix) = name.rsplit_once('.')?;
        // Old versions leave out the zeros that start a byte.
        let is_id = |id: &&str| {
            matches!(id.len(), 13..=16 | 32) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let mut dots = stem.rmatch_indices('.').filter(|_| suffix != "meta");
        dots.find_map(|(at, _)| {
            let id = stem[at + 1..].split('.').next()?.strip_prefix(['b', 'q']).filter(is_id)?;
            Some(Self { start: &stem[..at], id })
        })
    }

    /// Without a `prefix` that fits, the prefix is taken to end at the first dot.
    pub fn key(&self, prefix: Option<&str>) -> String {
        let start = format!("{}.", self.start);
        let rest = prefix.and_then(|prefix| start.strip_prefix(prefix));
        let rest = rest.or_else(|| start.split_once('.').map(|(_, rest)| rest)).unwrap_or_default();
        let key = rest.strip_suffix('.').unwrap_or(rest);
        percent_encoding::percent_decode_str(key).decode_utf8_lossy().into_owned()
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Meta {
    pub tag: Option<String>,
    /// As of the last append that was finished.
    pub records: u64,
    /// The start of the chunk's time slice, or else when it was made.
    pub time: Option<Time>,
}

impl Meta {
    /// The file is overwritten in place, so the rest of a longer version may follow the map.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let bytes = file.strip_prefix(b"\xc1\0").map_or(Some(file), |sized| sized.get(4..))?;
        let mut scan = Scan::at(0);
        let map = scan.advance(bytes).ok()?.then(|| Value::trusted(&bytes[..scan.position]))?;
        let number = |key: &[u8]| match map.get(key)?.token() {
            Token::Uint(number) => Some(number),
            _ => None,
        };
        map.is_map().then(|| Self {
            tag: map.get(b"tag").and_then(|tag| tag.token().bytes()).map(|tag| lossy(tag).into()),
            records: number(b"s").unwrap_or(0),
            time: number(b"timekey")
                .or(number(b"c"))
                .map(|time| Time::from_seconds(time.cast_signed())),
        })
    }
}

pub struct Record<'r> {
    pub tag: Option<&'r [u8]>,
    pub time: Option<Time>,
    pub body: &'r [u8],
}

/// Whether a chunk with this first byte holds entries. No text starts so.
pub fn starts_entries(byte: u8) -> bool {
    matches!(byte, 0x92 | 0x93)
}

/// `[time, record]`, or v0.12's `[tag, time, record]`.
pub fn read_entry(entry: Value<'_>) -> Result<Record<'_>, EntryFault> {
    let mut reader = entry.reader();
    let tag = match reader.token() {
        Token::Array(2) => None,
        Token::Array(3) => Some(reader.value().token().bytes().ok_or(EntryFault::Shape)?),
        _ => return Err(EntryFault::Shape),
    };
    match forward::read_message(reader.value().token(), None, reader.value(), true)? {
        Content::Record { time, body, .. } => Ok(Record { tag, time, body: body.encoded() }),
        Content::Group(_) => Err(EntryFault::Shape),
    }
}

/// Reads formatted lines back into records.
pub struct LineReader {
    /// The output writes just this field, so a line is its text.
    sole_field: Option<String>,
    times: TimeParser,
    body: Vec<u8>,
}

impl LineReader {
    pub fn new(sole_field: Option<String>) -> Self {
        Self { sole_field, times: TimeParser::with_offset(), body: Vec::new() }
    }

    /// A JSON object, alone or after a time and a tag with tabs between them.
    pub fn read<'r>(&'r mut self, line: &'r [u8]) -> Option<Record<'r>> {
        self.body.clear();
        if let Some(key) = &self.sole_field {
            write::map(&mut self.body, 1);
            write::str(&mut self.body, key);
            write::str(&mut self.body, line);
            return Some(Record { tag: None, time: None, body: &self.body });
        }
        let mut columns = line.splitn(3, |&byte| byte == b'\t');
        let (tag, time, object) = match [columns.next(), columns.next(), columns.next()] {
            [Some(time), Some(tag), Some(object)] => {
                (Some(tag), Some(self.times.parse(time, Time::EPOCH)?), object)
            }
            // An `http` output with `json_array` has a comma after each line break.
            _ => (None, None, line.strip_prefix(b",").unwrap_or(line)),
        };
        json::to_msgpack(&lossy(object), &mut self.body).ok()?;
        let body = msgpack::check(&self.body).ok().filter(|body| body.is_map())?;
        // An output that puts the time into the record would otherwise put a vague one over it.
        let own_time =
            |key: &str| self.times.parse(body.get(key.as_bytes())?.token().bytes()?, Time::EPOCH);
        let time =
            time.or_else(|| ["time", "@timestamp", "timestamp"].into_iter().find_map(own_time));
        Some(Record { tag, time, body: &self.body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_their_id_and_key() {
        let id = "513b61c9791029c2";
        for (name, prefix, key) in [
            ("buffer.bID.log", None, ""),
            ("es.old.qID.log.gz", Some("es.old."), ""),
            ("es.old.app.b.bID.buffer", Some("es.old."), "app.b"),
            ("fsb.a%2Fb.c.qID.buf", Some("other."), "a/b.c"),
        ] {
            let name = name.replace("ID", id);
            let parsed = Name::parse(&name).unwrap();
            assert_eq!((parsed.id, parsed.key(prefix).as_str()), (id, key), "{name}");
        }
        for other in ["buffer.bID.log.meta", "app.bad.log", "buffer.bID", "buffer.xID.log"] {
            assert_eq!(Name::parse(&other.replace("ID", id)), None, "{other}");
        }
    }
}
