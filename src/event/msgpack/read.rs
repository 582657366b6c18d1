use std::fmt::Write;

use super::scan::head;

/// A scalar, or the header of a container.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token<'a> {
    /// JSON's `null`.
    Nil,
    /// True or false.
    Bool(bool),
    /// An integer from zero up.
    Uint(u64),
    /// An integer below zero.
    Int(i64),
    /// A float of 32 bits.
    F32(f32),
    /// A float of 64 bits.
    F64(f64),
    /// Text, which need not be UTF-8.
    Str(&'a [u8]),
    /// Bytes.
    Bin(&'a [u8]),
    /// A MessagePack extension, with its type.
    Ext(i8, &'a [u8]),
    /// A list of so many [items](Value::items).
    Array(usize),
    /// A map of so many [members](Value::members).
    Map(usize),
}

impl<'a> Token<'a> {
    /// The bytes of a str or a bin, which senders use interchangeably.
    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Str(bytes) | Self::Bin(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Appends a string, number or boolean as text. Other values have none, and give false.
    pub fn write_text(self, out: &mut String) -> bool {
        let written = match self {
            Self::Str(bytes) | Self::Bin(bytes) => out.write_str(&crate::event::lossy(bytes)),
            Self::Bool(value) => write!(out, "{value}"),
            Self::Uint(value) => write!(out, "{value}"),
            Self::Int(value) => write!(out, "{value}"),
            Self::F32(value) => out.write_str(zmij::Buffer::new().format(value)),
            Self::F64(value) => out.write_str(zmij::Buffer::new().format(value)),
            Self::Nil | Self::Ext(..) | Self::Array(_) | Self::Map(_) => return false,
        };
        written.is_ok()
    }
}

/// Exactly one checked MessagePack value, which is read in place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Value<'a>(&'a [u8]);

impl<'a> Value<'a> {
    pub(crate) const EMPTY_MAP: Value<'static> = Value(&[0x80]);

    /// For bytes that were checked before, or that this program wrote.
    #[inline]
    pub(crate) fn trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Its MessagePack.
    #[inline]
    pub fn encoded(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub(crate) fn reader(self) -> Reader<'a> {
        Reader(self.0)
    }

    /// What it is.
    #[inline]
    pub fn token(self) -> Token<'a> {
        self.reader().token()
    }

    #[inline]
    pub(crate) fn is_map(self) -> bool {
        matches!(self.0.first(), Some(0x80..=0x8f | 0xde | 0xdf))
    }

    /// Whether this is a str or a bin with just these bytes.
    #[inline(always)]
    pub(crate) fn is_key(self, key: &[u8]) -> bool {
        match self.0 {
            [0xa0..=0xbf, name @ ..] => same_key(name, key),
            _ => self.token().bytes() == Some(key),
        }
    }

    /// The keys and values of a map. Any other value has none.
    #[inline]
    pub fn members(self) -> Members<'a> {
        let mut reader = self.reader();
        let left = if let Token::Map(members) = reader.token() { members } else { 0 };
        Members { reader, left }
    }

    /// The items of an array. Any other value has none.
    pub fn items(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        let mut reader = self.reader();
        let count = if let Token::Array(items) = reader.token() { items } else { 0 };
        (0..count).map(move |_| reader.value())
    }

    /// The value of a map's key. When a key repeats, the last one counts, here as everywhere.
    pub fn get(self, key: &[u8]) -> Option<Value<'a>> {
        self.members().filter(|(name, _)| name.is_key(key)).last().map(|(_, value)| value)
    }
}

/// The keys and values of a map.
#[derive(Clone)]
pub struct Members<'a> {
    reader: Reader<'a>,
    left: usize,
}

impl<'a> Iterator for Members<'a> {
    type Item = (Value<'a>, Value<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let key = self.reader.value();
        let value = self.reader.member_value(self.left);
        Some((key, value))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Members<'_> {}

/// Reads checked values one token or one whole value at a time.
#[derive(Debug, Clone, Copy)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// The bytes read since this reader was at `earlier`.
    #[inline]
    pub fn since(&self, earlier: Reader<'a>) -> &'a [u8] {
        &earlier.0[..earlier.0.len() - self.0.len()]
    }

    /// Whether a map or an array comes next.
    #[inline]
    pub fn is_at_container(&self) -> bool {
        matches!(self.0.first(), Some(0x80..=0x9f | 0xdc..=0xdf))
    }

    /// Passes `values` if they come next. MessagePack delimits itself, so equal bytes are equal
    /// values, and one comparison replaces a walk.
    #[inline]
    pub fn skip_if_equal(&mut self, values: &[u8]) -> bool {
        self.0.strip_prefix(values).map(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    pub fn value(&mut self) -> Value<'a> {
        let size = match *self.0 {
            [marker @ 0xa0..=0xbf, ..] => 1 + usize::from(marker & 0x1f),
            [0xd9, len, ..] => 2 + usize::from(len),
            _ => size_of_value(self.0),
        };
        Value(self.take(size))
    }

    /// The value of a member that has `left` more after it, in a reader of just that map. The last
    /// runs to the end, so there is no need to walk it.
    #[inline(always)]
    pub fn member_value(&mut self, left: usize) -> Value<'a> {
        if left == 0 { Value(self.take(self.0.len())) } else { self.value() }
    }

    #[inline(always)]
    pub fn token(&mut self) -> Token<'a> {
        let [marker] = self.array();
        if marker & 0xe0 == 0xa0 {
            return Token::Str(self.take(usize::from(marker & 0x1f)));
        }
        match marker {
            0x00..=0x7f => Token::Uint(marker.into()),
            0x80..=0x8f => Token::Map(usize::from(marker & 0x0f)),
            0x90..=0x9f => Token::Array(usize::from(marker & 0x0f)),
            0xc2 => Token::Bool(false),
            0xc3 => Token::Bool(true),
            0xc4..=0xc6 => Token::Bin(self.counted(marker - 0xc4)),
            0xc7..=0xc9 => {
                let len = self.length(marker - 0xc7);
                self.ext(len)
            }
            0xca => Token::F32(f32::from_be_bytes(self.array())),
            0xcb => Token::F64(f64::from_be_bytes(self.array())),
            0xcc..=0xce => Token::Uint(self.length(marker - 0xcc) as u64),
            0xcf => Token::Uint(u64::from_be_bytes(self.array())),
            0xd0 => signed(i8::from_be_bytes(self.array()).into()),
            0xd1 => signed(i16::from_be_bytes(self.array()).into()),
            0xd2 => signed(i32::from_be_bytes(self.array()).into()),
            0xd3 => signed(i64::from_be_bytes(self.array())),
            0xd4..=0xd8 => self.ext(1 << (marker - 0xd4)),
            0xd9..=0xdb => Token::Str(self.counted(marker - 0xd9)),
            0xdc | 0xdd => Token::Array(self.length(marker - 0xdb)),
            0xde | 0xdf => Token::Map(self.length(marker - 0xdd)),
            0xe0..=0xff => Token::Int(marker.cast_signed().into()),
            _ => Token::Nil,
        }
    }

    #[inline(always)]
    fn take(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(count);
        self.0 = rest;
        taken
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> [u8; N] {
        self.take(N).try_into().expect("N bytes")
    }

    /// Reads a number of 1, 2 or 4 bytes, for a `width` of 0, 1 or 2.
    #[inline(always)]
    fn length(&mut self, width: u8) -> usize {
        match width {
            0 => u8::from_be_bytes(self.array()).into(),
            1 => u16::from_be_bytes(self.array()).into(),
            _ => u32::from_be_bytes(self.array()) as usize,
        }
    }

    #[inline(always)]
    fn counted(&mut self, width: u8) -> &'a [u8] {
        let len = self.length(width);
        self.take(len)
    }

    #[inline(always)]
    fn ext(&mut self, len: usize) -> Token<'a> {
        let kind = i8::from_be_bytes(self.array());
        Token::Ext(kind, self.take(len))
    }
}

fn size_of_value(bytes: &[u8]) -> usize {
    let (mut size, mut pending) = (0, 1);
    while pending > 0 {
        let (own, children) = head(&bytes[size..]).ok().flatten().expect("checked MessagePack");
        size += own;
        pending = pending - 1 + children;
    }
    size
}

/// Compares keys. They are short, and two overlapping loads beat a call to `memcmp`.
#[inline(always)]
pub fn same_key(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk::<N>() && a.last_chunk::<N>() == b.last_chunk::<N>()
    }
    a.len() == b.len()
        && match a.len() {
            2..4 => same_ends::<2>(a, b),
            4..8 => same_ends::<4>(a, b),
            8..=16 => same_ends::<8>(a, b),
            _ => a == b,
        }
}

#[inline(always)]
fn signed(value: i64) -> Token<'static> {
    u64::try_from(value).map_or(Token::Int(value), Token::Uint)
}
