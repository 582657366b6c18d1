//! MessagePack put together from encoded parts, so that a test can choose each byte.

use rmp::encode;
use serde_json::Value;

pub type Packed = Vec<u8>;

pub const NIL: &[u8] = &[0xc0];

pub fn pack(value: &Value) -> Packed {
    let mut out = Vec::new();
    match value {
        Value::Null => out.extend(NIL),
        Value::Bool(value) => encode::write_bool(&mut out, *value).unwrap(),
        Value::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(number), _) => _ = encode::write_uint(&mut out, number).unwrap(),
            (_, Some(number)) => _ = encode::write_sint(&mut out, number).unwrap(),
            _ => encode::write_f64(&mut out, number.as_f64().unwrap()).unwrap(),
        },
        Value::String(text) => out = str(text),
        Value::Array(items) => out = array(&items.iter().map(pack).collect::<Vec<_>>()),
        Value::Object(members) => {
            out =
                map(&members.iter().map(|(key, value)| (str(key), pack(value))).collect::<Vec<_>>())
        }
    }
    out
}

/// The bytes need not be UTF-8.
pub fn str(bytes: impl AsRef<[u8]>) -> Packed {
    let (mut out, bytes) = (Vec::new(), bytes.as_ref());
    encode::write_str_len(&mut out, bytes.len() as u32).unwrap();
    out.extend_from_slice(bytes);
    out
}

/// A str with the longest header, whatever its length.
pub fn str32(bytes: &[u8]) -> Packed {
    [&[0xdb], &(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
}

pub fn bin(bytes: impl AsRef<[u8]>) -> Packed {
    let mut out = Vec::new();
    encode::write_bin(&mut out, bytes.as_ref()).unwrap();
    out
}

pub fn array(items: &[Packed]) -> Packed {
    let mut out = Vec::new();
    encode::write_array_len(&mut out, items.len() as u32).unwrap();
    items.iter().for_each(|item| out.extend_from_slice(item));
    out
}

pub fn map(members: &[(Packed, Packed)]) -> Packed {
    let mut out = Vec::new();
    encode::write_map_len(&mut out, members.len() as u32).unwrap();
    for (key, value) in members {
        out.extend_from_slice(key);
        out.extend_from_slice(value);
    }
    out
}
