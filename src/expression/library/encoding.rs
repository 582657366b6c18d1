//! `scrub`, and `encode` to UTF-8 or ASCII.

use crate::expression::fault::{Outcome, raise, unsupported};
use crate::expression::machine::Machine;
use crate::expression::table::Key;
use crate::expression::value::Val;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Utf8,
    Ascii,
    Binary,
    Latin1,
}

impl Encoding {
    pub fn named(name: &str) -> Option<Self> {
        match &*name.to_ascii_lowercase() {
            "utf-8" | "utf8" => Some(Self::Utf8),
            "ascii" | "us-ascii" => Some(Self::Ascii),
            "binary" | "ascii-8bit" => Some(Self::Binary),
            "iso-8859-1" => Some(Self::Latin1),
            _ => None,
        }
    }
}

pub fn scrub<'a>(m: &Machine<'a>, bytes: &[u8], stand_in: Option<Val<'a>>) -> Outcome<&'a [u8]> {
    let (stand_in, mut text) = (stand_in.map_or(Ok("\u{fffd}"), Val::text)?, m.items());
    for chunk in bytes.utf8_chunks() {
        m.append(&mut text, chunk.valid().as_bytes())?;
        m.append(&mut text, if chunk.invalid().is_empty() { b"" } else { stand_in.as_bytes() })?;
    }
    Ok(text.into_bump_slice())
}

/// `args` are the new encoding, perhaps the old one, and perhaps options. They were checked at load.
pub fn encode<'a>(m: &Machine<'a>, bytes: &'a [u8], args: &[Val<'a>]) -> Outcome<&'a [u8]> {
    let named = |at: usize| args.get(at).and_then(|name| Encoding::named(name.text().ok()?));
    let option = |name: &'static str| match args.last() {
        Some(Val::Hash(options)) => options.get(Key::of(Val::Symbol(name.as_bytes()), m)?, m),
        _ => Ok(None),
    };
    let (to_ascii, from) = (named(0) == Some(Encoding::Ascii), named(1).unwrap_or(Encoding::Utf8));
    let (mends, stand_in) = (option("invalid")?.is_some(), option("replace")?);
    if !to_ascii && from == Encoding::Utf8 {
        return if mends { scrub(m, bytes, stand_in) } else { Ok(bytes) };
    }
    let usual = if to_ascii { "?" } else { "\u{fffd}" };
    let (stand_in, mut text) = (stand_in.map_or(Ok(usual), Val::text)?, m.items());
    if option("xml")?.or(option("fallback")?).is_some() || to_ascii && from == Encoding::Ascii {
        return unsupported("this use of `encode`");
    }
    let fills = option("undef")?.is_some();
    let mut add = |c: char, is_valid: bool| match c {
        _ if is_valid && (c.is_ascii() || from == Encoding::Latin1 && !to_ascii) => {
            m.append(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes())
        }
        _ if is_valid && !fills => raise("Encoding::UndefinedConversionError", "no such character"),
        _ if !is_valid && !mends => raise("Encoding::InvalidByteSequenceError", "an invalid byte"),
        _ => m.append(&mut text, stand_in.as_bytes()),
    };
    if from == Encoding::Utf8 {
        for chunk in bytes.utf8_chunks() {
            chunk.valid().chars().try_for_each(|c| add(c, true))?;
            chunk.invalid().first().map_or(Ok(()), |&byte| add(byte.into(), false))?;
        }
    } else {
        let is_valid = |byte: u8| byte.is_ascii() || from != Encoding::Ascii;
        bytes.iter().try_for_each(|&byte| add(byte.into(), is_valid(byte)))?;
    }
    Ok(text.into_bump_slice())
}
