use super::split::write_column;
use crate::event::msgpack::write::{self, Open};

#[derive(Clone)]
pub struct Csv {
    pub columns: Vec<String>,
    pub delimiter: u8,
    pub skips_empty: bool,
}

impl Csv {
    /// A line must have just as many values as there are columns: any text is one value.
    pub fn parse(&self, line: &[u8], scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
        let mut rest =
            line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
        let mut map = Open::begin(out);
        for (position, column) in self.columns.iter().enumerate() {
            if position > 0 {
                rest = rest.strip_prefix(&[self.delimiter])?;
            }
            let value;
            (value, rest) = match rest.strip_prefix(b"\"") {
                Some(inner) => unquote(inner, scratch)?,
                None => rest.split_at(memchr::memchr(self.delimiter, rest).unwrap_or(rest.len())),
            };
            if !(self.skips_empty && value.is_empty()) {
                map.key(out, column);
                write::str(out, value);
            }
        }
        map.end_map(out);
        rest.is_empty().then_some(())
    }

    /// As Ruby reads it: any number of values will do, and one that is missing, or empty without
    /// quotes, is null.
    pub fn parse_first_row(
        &self,
        line: &[u8],
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let mut rest = Some(Some(line).filter(|line| !line.is_empty())?);
        let mut columns = self.columns.iter();
        write::map(out, columns.len());
        while let Some(text) = rest {
            let (value, after) = match text.strip_prefix(b"\"") {
                Some(inner) => {
                    unquote(inner, scratch).map(|(value, after)| (Some(value), after))?
                }
                None => {
                    let ends = |byte| [self.delimiter, b'"', b'\r', b'\n'].contains(byte);
                    let (value, after) =
                        text.split_at(text.iter().position(ends).unwrap_or(text.len()));
                    (Some(value).filter(|value| !value.is_empty()), after)
                }
            };
            rest = match after {
                [] | [b'\r' | b'\n', ..] => None,
                _ => Some(after.strip_prefix(&[self.delimiter])?),
            };
            columns.next().into_iter().for_each(|column| write_column(column, value, out));
        }
        columns.for_each(|column| write_column(column, None, out));
        Some(())
    }
}

/// Gives the value, in which two quotes stand for one, and what follows its closing quote.
fn unquote<'t, 's>(mut text: &'t [u8], value: &'s mut Vec<u8>) -> Option<(&'s [u8], &'t [u8])> {
    value.clear();
    loop {
        let quote = memchr::memchr(b'"', text)?;
        value.extend_from_slice(&text[..quote]);
        match &text[quote + 1..] {
            [b'"', rest @ ..] => text = rest,
            rest => return Some((value, rest)),
        }
        value.push(b'"');
    }
}
