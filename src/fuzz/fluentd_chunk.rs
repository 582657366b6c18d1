//! The names, meta files, entries and lines of Fluentd's chunks.

use super::Check;
use super::records::{batch, documents, packed};
use crate::codec::fluentd_chunk::{LineReader, Meta, Name, read_entry};
use crate::event::Tag;
use crate::event::msgpack::{Scan, Value};

pub const FILES: Check = Check { name: "fluentd-chunk", run: file, seeds };

fn seeds() -> Vec<Vec<u8>> {
    vec![
        b"es.app%2F.b513b61c9791029c2.log".into(),
        [&b"\xc1\0\0\0\0\x20"[..], &packed(r#"{"timekey":1700000000,"tag":"a","s":2}"#)].concat(),
        packed(r#"["a",1700000000,{"n":[1,{}]}]"#),
        packed(r#"[1.5,{"n":"text"}]"#),
        b"2023-11-14T22:13:20+00:00\tapp\t{\"time\":\"2023-11-14T22:13:20Z\"}".into(),
    ]
}

fn file(input: &[u8]) -> bool {
    let key = str::from_utf8(input).ok().and_then(Name::parse).map(|name| name.key(Some("es.")));
    let (mut scan, mut lines) = (Scan::at(0), LineReader::new(None));
    let entry = (scan.advance(input) == Ok(true)).then(|| Value::trusted(&input[..scan.position]));
    let record = entry.and_then(|entry| read_entry(entry).ok()).or(lines.read(input));
    let checked = record.map(|record| documents(&batch(Tag::new("a").unwrap(), record.body)));
    Meta::parse(input).is_some() | key.is_some() | checked.is_some()
}
