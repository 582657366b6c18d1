//! Protobuf's wire format. Generated types would allocate a tree for every record.

use super::DecodeError;

#[derive(Debug, Clone, Copy)]
pub enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32(u32),
}

/// The fields of one message, with their numbers.
pub struct Fields<'a>(pub &'a [u8]);

const CUT_SHORT: DecodeError = DecodeError::Protobuf("a field is cut short");

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(u64, Field<'a>)>, DecodeError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let key = self.varint()?;
        let field = match key & 7 {
            _ if key < 8 => return Err(DecodeError::Protobuf("a field has the number zero")),
            0 => Field::Varint(self.varint()?),
            1 => Field::Fixed64(u64::from_le_bytes(self.fixed()?)),
            2 => {
                let len = self.varint()? as usize;
                let Some(bytes) = self.0.split_off(..len) else { return Err(CUT_SHORT) };
                Field::Bytes(bytes)
            }
            5 => Field::Fixed32(u32::from_le_bytes(self.fixed()?)),
            _ => return Err(DecodeError::Protobuf("a field has an unknown wire type")),
        };
        Ok(Some((key >> 3, field)))
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64, DecodeError> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let Some(byte) = self.0.split_off_first() else { return Err(CUT_SHORT) };
            value |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(value);
            }
        }
        Err(DecodeError::Protobuf("a number is too long"))
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let Some((bytes, rest)) = self.0.split_first_chunk() else { return Err(CUT_SHORT) };
        self.0 = rest;
        Ok(*bytes)
    }
}

pub fn put_field(out: &mut Vec<u8>, number: u64, field: Field<'_>) {
    let mut key = |wire_type| put_varint(out, number << 3 | wire_type);
    match field {
        Field::Varint(value) => {
            key(0);
            put_varint(out, value);
        }
        Field::Fixed64(value) => {
            key(1);
            out.extend_from_slice(&value.to_le_bytes());
        }
        Field::Bytes(bytes) => {
            key(2);
            put_varint(out, bytes.len() as u64);
            out.extend_from_slice(bytes);
        }
        Field::Fixed32(value) => {
            key(5);
            out.extend_from_slice(&value.to_le_bytes());
        }
    }
}

/// Writes a nested message. Its length is padded to five bytes, so it can be filled in afterwards.
pub fn put_message<E>(
    out: &mut Vec<u8>,
    number: u64,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    put_varint(out, number << 3 | 2);
    out.extend_from_slice(&[0x80, 0x80, 0x80, 0x80, 0]);
    let start = out.len();
    write(out)?;
    let len = out.len() - start;
    for (group, byte) in out[start - 5..start].iter_mut().enumerate() {
        *byte |= (len >> (7 * group)) as u8 & 0x7f;
    }
    Ok(())
}

fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// A `google.rpc.Status`.
pub fn status_message(code: u8, message: &str) -> Vec<u8> {
    let mut out = Vec::new();
    put_field(&mut out, 1, Field::Varint(code.into()));
    put_field(&mut out, 2, Field::Bytes(message.as_bytes()));
    out
}

/// An `ExportLogsServiceResponse` that reports rejected records.
pub fn partial_success_message(rejected: u64, message: &str) -> Vec<u8> {
    let (mut partial, mut out) = (Vec::new(), Vec::new());
    put_field(&mut partial, 1, Field::Varint(rejected));
    put_field(&mut partial, 2, Field::Bytes(message.as_bytes()));
    put_field(&mut out, 1, Field::Bytes(&partial));
    out
}
