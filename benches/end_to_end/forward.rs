//! Forward frames as Fluent Bit writes them, and their senders.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use rmp::encode::{self, ByteBuf};
use serde_json::{Value, json};

use crate::record::Record;
use crate::transport::Transport;
use crate::{Result, http};

/// The length of a chunk id: 16 bytes in Base64.
const CHUNK_ID_LEN: usize = 24;

/// `[tag, [[[time, metadata], record], ...], options]`, which ends with the chunk id.
pub fn forward_frame(tag: &str, records: &[Record]) -> Vec<u8> {
    frame(tag, records, entry_with_metadata)
}

/// The same entries in CompressedPackedForward mode.
pub fn compressed_frame(tag: &str, records: &[Record]) -> Vec<u8> {
    let mut entries = ByteBuf::new();
    write_entries(&mut entries, records, entry_with_metadata);
    let mut out = start_frame(tag);
    let Ok(()) = encode::write_bin(&mut out, &Transport::Gzip.pack(entries.into_vec()));
    end_frame(out, records, json!({ "compressed": "gzip" }))
}

fn entry_with_metadata(out: &mut ByteBuf, record: &Record) {
    array(out, 2);
    time(out, record);
    value(out, &json!({}));
    body(out, record);
}

/// Forward mode with a bare time in each entry.
pub fn plain_frame(tag: &str, records: &[Record]) -> Vec<u8> {
    frame(tag, records, |out, record| {
        time(out, record);
        body(out, record);
    })
}

/// A plain frame, with other `fields` than the records' own.
pub fn frame_of(tag: &str, records: &[Record], fields: fn(&Record) -> Value) -> Vec<u8> {
    frame(tag, records, |out, record| {
        time(out, record);
        value(out, &fields(record));
    })
}

fn frame(tag: &str, records: &[Record], entry: impl Fn(&mut ByteBuf, &Record)) -> Vec<u8> {
    let mut out = start_frame(tag);
    array(&mut out, records.len());
    write_entries(&mut out, records, entry);
    end_frame(out, records, json!({}))
}

fn start_frame(tag: &str) -> ByteBuf {
    let mut out = ByteBuf::new();
    array(&mut out, 3);
    string(&mut out, tag);
    out
}

fn write_entries(out: &mut ByteBuf, records: &[Record], entry: impl Fn(&mut ByteBuf, &Record)) {
    for record in records {
        array(out, 2);
        entry(out, record);
    }
}

fn end_frame(mut out: ByteBuf, records: &[Record], mut options: Value) -> Vec<u8> {
    let id = Rng::with_seed(records[0].seed).u128(..).to_be_bytes();
    options["size"] = records.len().into();
    options["fluent_signal"] = 0.into();
    options["chunk"] = BASE64_STANDARD.encode(id).into();
    value(&mut out, &options);
    out.into_vec()
}

/// `[tag, time, record]`.
pub fn message_frame(record: &Record) -> Vec<u8> {
    let mut out = start_frame(&record.tag());
    time(&mut out, record);
    body(&mut out, record);
    // A copy has no spare capacity, which would add up over a million frames.
    out.as_slice().to_vec()
}

/// Keeps one frame unacknowledged at a time, as Fluent Bit and Fluentd do.
pub fn send_with_acks(
    mut stream: impl Read + Write,
    frames: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Result<()> {
    for frame in frames {
        let frame = frame.as_ref();
        stream.write_all(frame)?;
        let id = str::from_utf8(&frame[frame.len() - CHUNK_ID_LEN..])?;
        let mut expected = ByteBuf::new();
        value(&mut expected, &json!({ "ack": id }));
        let mut ack = vec![0; expected.as_slice().len()];
        stream.read_exact(&mut ack)?;
        if ack != expected.as_slice() {
            return Err(format!("the ack of {id} was {}", ack.escape_ascii()).into());
        }
    }
    Ok(())
}

/// Writes each frame on its own, as a logging library does.
pub fn send_without_acks(address: SocketAddr, frames: &[Vec<u8>]) -> Result<()> {
    let mut stream = http::connect(address)?;
    for frame in frames {
        stream.write_all(frame)?;
    }
    Ok(stream.shutdown(Shutdown::Write)?)
}

fn body(out: &mut ByteBuf, record: &Record) {
    map(out, record.members().iter().map(|(key, field)| (&**key, &**field)));
}

fn time(out: &mut ByteBuf, record: &Record) {
    let Ok(_) = encode::write_ext_meta(out, 8, 0);
    let bytes = out.as_mut_vec();
    bytes.extend((record.time.as_second() as u32).to_be_bytes());
    bytes.extend(record.time.subsec_nanosecond().to_be_bytes());
}

fn array(out: &mut ByteBuf, len: usize) {
    let Ok(_) = encode::write_array_len(out, len as u32);
}

fn string(out: &mut ByteBuf, text: &str) {
    let Ok(()) = encode::write_str(out, text);
}

fn map<'m>(out: &mut ByteBuf, members: impl ExactSizeIterator<Item = (&'m str, &'m Value)>) {
    let Ok(_) = encode::write_map_len(out, members.len() as u32);
    for (key, field) in members {
        string(out, key);
        value(out, field);
    }
}

fn value(out: &mut ByteBuf, item: &Value) {
    match item {
        Value::String(text) => string(out, text),
        Value::Object(fields) => map(out, fields.iter().map(|(key, field)| (&**key, field))),
        Value::Null => {
            let Ok(()) = encode::write_nil(out);
        }
        Value::Array(items) => {
            array(out, items.len());
            items.iter().for_each(|item| value(out, item));
        }
        Value::Bool(truth) => {
            let Ok(()) = encode::write_bool(out, *truth);
        }
        Value::Number(number) => match number.as_u64() {
            Some(count) => _ = encode::write_uint(out, count),
            None => _ = encode::write_f64(out, number.as_f64().expect("a number")),
        },
    }
}
