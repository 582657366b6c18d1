//! Appends MessagePack to a vector, which cannot fail.

use rmp::encode;

const IN_MEMORY: &str = "writing to a vector cannot fail";

/// Lengths fit: the largest frame is far below 4 GiB.
fn length(len: usize) -> u32 {
    u32::try_from(len).expect("a length below 4 GiB")
}

#[inline]
pub fn nil(out: &mut Vec<u8>) {
    out.push(0xc0);
}

#[inline]
pub fn bool(out: &mut Vec<u8>, value: bool) {
    out.push(0xc2 + u8::from(value));
}

#[inline]
pub fn uint(out: &mut Vec<u8>, value: u64) {
    encode::write_uint(out, value).expect(IN_MEMORY);
}

#[inline]
pub fn int(out: &mut Vec<u8>, value: i64) {
    encode::write_sint(out, value).expect(IN_MEMORY);
}

#[inline]
pub fn float(out: &mut Vec<u8>, value: f64) {
    encode::write_f64(out, value).expect(IN_MEMORY);
}

#[inline]
pub fn str(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    let text = text.as_ref();
    str_header(out, text.len());
    out.extend_from_slice(text);
}

#[inline]
pub fn str_header(out: &mut Vec<u8>, len: usize) {
    match len {
        0..32 => out.push(0xa0 | len as u8),
        _ => _ = encode::write_str_len(out, length(len)).expect(IN_MEMORY),
    }
}

#[inline]
pub fn bin(out: &mut Vec<u8>, bytes: &[u8]) {
    encode::write_bin(out, bytes).expect(IN_MEMORY);
}

#[inline]
pub fn array(out: &mut Vec<u8>, items: usize) {
    encode::write_array_len(out, length(items)).expect(IN_MEMORY);
}

#[inline]
pub fn map(out: &mut Vec<u8>, members: usize) {
    encode::write_map_len(out, length(members)).expect(IN_MEMORY);
}

/// A map or array whose size is known only at its end. Count each member or item in `len`.
#[must_use]
pub struct Open {
    start: usize,
    pub len: usize,
}

impl Open {
    #[inline]
    pub fn begin(out: &mut Vec<u8>) -> Self {
        out.push(0);
        Self { start: out.len() - 1, len: 0 }
    }

    /// Writes a member's key, and counts the member.
    #[inline]
    pub fn key(&mut self, out: &mut Vec<u8>, key: impl AsRef<[u8]>) {
        self.len += 1;
        str(out, key);
    }

    #[inline]
    pub fn end_map(self, out: &mut Vec<u8>) {
        self.end(out, 0x80, map);
    }

    #[inline]
    pub fn end_array(self, out: &mut Vec<u8>) {
        self.end(out, 0x90, array);
    }

    #[inline]
    fn end(self, out: &mut Vec<u8>, short_marker: u8, header: fn(&mut Vec<u8>, usize)) {
        if self.len < 16 {
            out[self.start] = short_marker | self.len as u8;
            return;
        }
        let end = out.len();
        header(out, self.len);
        let mut bytes = [0; 5];
        let size = out.len() - end;
        bytes[..size].copy_from_slice(&out[end..]);
        out.copy_within(self.start + 1..end, self.start + size);
        out[self.start..self.start + size].copy_from_slice(&bytes[..size]);
        out.pop();
    }
}
