//! The sink as a Forward server. It decodes only the records of the sample.

use std::io::{BufRead, BufReader, Read, Write};

use jiff::Timestamp;
use memchr::memmem::Finder;
use rmp::Marker;
use rmpv::Value;
use rmpv::decode::read_value;

use super::{Sample, Shared};
use crate::Result;
use crate::transport::Stream;

/// The key `seq` in MessagePack.
const SEQ_KEY: &[u8] = b"\xa3seq";

pub fn serve(shared: &Shared, mut stream: BufReader<Box<dyn Stream>>) -> Result<()> {
    let (seq_key, mut entries, mut entry) = (Finder::new(SEQ_KEY), Vec::new(), Vec::new());
    while stream.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
        if rmp::decode::read_array_len(&mut stream)? != 3 {
            return Err("a frame without options".into());
        }
        let tag = read_value(&mut stream)?;
        entries.clear();
        // Whether they are an array or packed, the entries follow each other.
        let (bytes, values) = read_head(&mut stream, &mut Vec::new())?;
        stream.by_ref().take(bytes).read_to_end(&mut entries)?;
        copy_values(&mut stream, values, &mut entries)?;
        shared.output.transport.unpack(&mut entries)?;
        let chunk = read_value(&mut stream)?["chunk"].clone();

        let (mut arrivals, mut rest) = (shared.arrivals(), &entries[..]);
        while !rest.is_empty() {
            entry.clear();
            copy_values(&mut rest, 1, &mut entry)?;
            let after_key = seq_key.find(&entry).map(|at| &entry[at + SEQ_KEY.len()..]);
            let seq = after_key.and_then(|mut bytes| rmp::decode::read_int(&mut bytes).ok());
            arrivals.add(seq, &entry, |seq| sample(seq, &tag, &entry))?;
        }
        shared.tick(arrivals);
        let mut ack = Vec::new();
        rmpv::encode::write_value(&mut ack, &Value::Map(vec![("ack".into(), chunk)]))?;
        stream.get_mut().write_all(&ack)?;
    }
    Ok(())
}

/// As the document that OpenSearch would get.
fn sample(seq: u64, tag: &Value, mut entry: &[u8]) -> Result<Sample> {
    let entry = read_value(&mut entry)?;
    // With metadata, the time is the first of a pair.
    let time = if entry[0].is_array() { &entry[0][0] } else { &entry[0] };
    let time = u64::from_be_bytes(time.as_ext().ok_or("a time of whole seconds")?.1.try_into()?);
    let mut document = json(&entry[1]);
    document["@timestamp"] = Timestamp::new((time >> 32) as i64, time as i32)?.to_string().into();
    document["tag"] = json(tag);
    Ok(Sample { seq, action: Vec::new(), document: document.to_string().into() })
}

fn json(value: &Value) -> serde_json::Value {
    match value {
        Value::Map(members) => {
            members.iter().map(|(key, value)| (key.as_str().unwrap_or("?"), json(value))).collect()
        }
        Value::Array(items) => items.iter().map(json).collect(),
        Value::String(text) => text.as_str().into(),
        Value::Integer(number) => number.as_u64().into(),
        Value::Boolean(truth) => (*truth).into(),
        other => other.as_f64().into(),
    }
}

fn copy_values(from: &mut impl Read, mut count: u64, to: &mut Vec<u8>) -> Result<()> {
    while count > 0 {
        let (bytes, values) = read_head(from, to)?;
        copy(from, bytes, to)?;
        count = count - 1 + values;
    }
    Ok(())
}

/// Copies a value's marker and length. Tells the bytes and the values that make up its rest.
fn read_head(from: &mut impl Read, to: &mut Vec<u8>) -> Result<(u64, u64)> {
    let mut number = |bytes| -> Result<u64> {
        Ok(copy(from, bytes, to)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    };
    Ok(match Marker::from_u8(number(1)? as u8) {
        Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => {
            (0, 0)
        }
        Marker::U8 | Marker::I8 => (1, 0),
        Marker::U16 | Marker::I16 => (2, 0),
        Marker::U32 | Marker::I32 | Marker::F32 => (4, 0),
        Marker::U64 | Marker::I64 | Marker::F64 => (8, 0),
        Marker::FixExt8 => (9, 0),
        Marker::FixStr(length) => (length.into(), 0),
        Marker::Str8 | Marker::Bin8 => (number(1)?, 0),
        Marker::Str16 | Marker::Bin16 => (number(2)?, 0),
        Marker::Str32 | Marker::Bin32 => (number(4)?, 0),
        Marker::FixArray(length) => (0, length.into()),
        Marker::Array16 => (0, number(2)?),
        Marker::Array32 => (0, number(4)?),
        Marker::FixMap(length) => (0, 2 * u64::from(length)),
        Marker::Map16 => (0, 2 * number(2)?),
        Marker::Map32 => (0, 2 * number(4)?),
        other => return Err(format!("no record was sent with {other:?}").into()),
    })
}

fn copy<'t>(from: &mut impl Read, bytes: u64, to: &'t mut Vec<u8>) -> Result<&'t [u8]> {
    let start = to.len();
    to.resize(start + bytes as usize, 0);
    from.read_exact(&mut to[start..])?;
    Ok(&to[start..])
}
