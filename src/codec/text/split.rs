//! The formats that cut a line at delimiters and know no quotes. Every line matches them.

use crate::event::Regex;
use crate::event::msgpack::write::{self, Open};

/// The last column takes the rest of the line, and those that the line lacks are null.
#[derive(Clone)]
pub struct Columns {
    pub names: Vec<String>,
    pub delimiter: String,
}

/// Pieces that each hold a label and a value. Other pieces are passed over.
#[derive(Clone)]
pub struct Labeled {
    pub delimiter: Delimiter,
    pub after_label: String,
}

#[derive(Clone)]
pub enum Delimiter {
    Text(String),
    Pattern(Regex),
}

/// Cuts a text as Ruby's `split` does: a space stands for any run of white space, and an empty
/// delimiter for the gap after each character. The last of `limit` pieces is all the rest.
pub fn pieces<'t>(
    text: &'t str,
    delimiter: &'t str,
    limit: usize,
) -> impl Iterator<Item = &'t str> {
    let is_space = |c: char| matches!(c, ' ' | '\t'..='\r' | '\0');
    let trimmed = move |text: &'t str| match delimiter {
        " " => text.trim_start_matches(is_space),
        _ => text,
    };
    let mut rest = Some(text).filter(|text| !text.is_empty()).map(trimmed);
    (1..=limit).map_while(move |number| {
        let text = rest.take()?;
        let cut = match delimiter {
            _ if number == limit => None,
            " " => text.split_once(is_space),
            "" => text.chars().next().map(|first| text.split_at(first.len_utf8())),
            _ => text.split_once(delimiter),
        };
        rest = cut.map(|(_, after)| trimmed(after));
        Some(cut.map_or(text, |(piece, _)| piece))
    })
}

pub fn write_column(name: &str, value: Option<&[u8]>, out: &mut Vec<u8>) {
    write::str(out, name);
    match value {
        Some(value) => write::str(out, value),
        None => write::nil(out),
    }
}

impl Columns {
    pub fn parse(&self, line: &str, out: &mut Vec<u8>) -> bool {
        let mut values = pieces(line, &self.delimiter, self.names.len());
        write::map(out, self.names.len());
        self.names
            .iter()
            .for_each(|name| write_column(name, values.next().map(str::as_bytes), out));
        true
    }
}

impl Labeled {
    pub fn parse(&self, line: &str, out: &mut Vec<u8>) -> Result<bool, String> {
        let mut map = Open::begin(out);
        let mut add = |piece: &str| {
            if let Some((label, value)) = piece.split_once(&self.after_label) {
                map.key(out, label);
                write::str(out, value);
            }
        };
        match &self.delimiter {
            Delimiter::Text(delimiter) => pieces(line, delimiter, usize::MAX).for_each(add),
            Delimiter::Pattern(delimiter) => {
                let mut start = 0;
                delimiter.for_each_match(line, |found| {
                    add(line.get(start..found.start).unwrap_or_default());
                    start = found.end;
                })?;
                add(&line[start..]);
            }
        }
        map.end_map(out);
        Ok(true)
    }
}
