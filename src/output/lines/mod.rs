//! Records as lines of text, for every output that writes some. docs/lines.md has the settings.

pub(super) mod added;
mod body;
#[cfg(test)]
mod tests;

use std::io::Write;

use schemars::JsonSchema;
use serde::Deserialize;

use self::added::{Added, Adder, Additions};
use self::body::{Body, BodyWriter, Encoding, SingleField, Values};
use crate::event::msgpack::Value;
use crate::event::{Features, FieldPath, Record, Renderer, Template, TimePrinter, Zone};
use crate::settings::{Result, Span, Spanned, TextOr};

const RFC_3339: &str = "%Y-%m-%dT%H:%M:%S.%N%:z";

/// The name of an encoding, or all the settings.
pub type FormatSettings = Spanned<TextOr<Settings>>;
/// The same for the schema, which knows the names.
pub type FormatForms = crate::settings::schema::Either<Encoding, Settings>;

/// How a record is written as [a line](lines.md). As text, it is the value of `record`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "LineFormat", title = "line format")]
pub struct Settings {
    /// The line. It also has `${time}` and `${record}`. Control characters in `${tag}` are escaped.
    /// Default: `${record}`.
    #[schemars(with = "Option<Template>")]
    line: Option<Spanned<String>>,
    /// What follows each line. Nothing does for Loki and for MessagePack. Default: a line feed.
    end: Option<String>,
    /// For `${time}`. `%s` is the seconds since 1970, `%L` milliseconds, `%6N` microseconds and
    /// `%N` nanoseconds. Default: RFC 3339 with nine digits.
    time_format: Option<Spanned<String>>,
    /// For `${time}`. Default: `UTC`.
    time_zone: Zone,
    /// Fields to set first, each with a template or a map. A field that the record has keeps its
    /// place.
    add: Option<Additions>,
    /// The [encoding](lines.md#encodings) of `${record}`.
    record: Encoding,
    /// For `csv` and `text`: the columns. Default: all of the record's values.
    fields: Vec<FieldPath>,
    /// For `ltsv`, `csv` and `text`: what stands between values. Default: a tab; `,` for `csv`.
    delimiter: Option<String>,
    /// For `ltsv`: what follows a label. Default: `:`.
    label_delimiter: Option<String>,
    /// For `ltsv`: what stands for the delimiter within a value. Default: a space.
    delimiter_replacement: Option<String>,
    /// For `csv`: puts each value in quotes.
    quote_all: bool,
    /// For `logfmt`, `ltsv` and `text`: how each value is written.
    values: Values,
    /// With `text` or `json`, a record that has one field is written as just its value.
    single_field: SingleField,
    /// Takes one line ending off the end of `${record}`.
    trim_newline: bool,
    /// Leaves a record's line breaks as they are, so that a sender can forge a line. Otherwise they
    /// become `\n` and `\r` wherever a line feed ends the line.
    keep_line_breaks: bool,
}

pub struct LineFormat {
    parts: Vec<Part>,
    time: TimePrinter,
    added: Vec<Added>,
    body: Body,
    trim_newline: bool,
    escapes_line_breaks: bool,
}

enum Part {
    Text(String),
    Time,
    Tag,
    Record,
    Lookup(Template),
}

impl LineFormat {
    /// `end` closes a line of text where the settings name nothing else.
    pub fn new(settings: FormatSettings, end: &str) -> Result<Self> {
        let Spanned { value, span } = settings;
        let settings = match value {
            TextOr::Map(settings) => settings,
            TextOr::Text(name) => {
                let content = crate::settings::Content::Text(name.into());
                let record = crate::settings::Node { content, span: span.clone() }.parse()?;
                Settings { record, ..Settings::default() }
            }
        };
        Self::of(settings, end, &span)
    }

    /// The record as JSON, and nothing around it.
    pub fn json(end: &str, span: &Span) -> Result<Self> {
        Self::of(Settings::default(), end, span)
    }

    fn of(mut settings: Settings, end: &str, span: &Span) -> Result<Self> {
        let mut parts = match &settings.line {
            Some(line) => parts(&line.value).map_err(|cause| line.span.error(cause))?,
            None => vec![Part::Record],
        };
        let end = if settings.record.is_binary() { "" } else { end };
        parts.push(Part::Text(settings.end.take().unwrap_or_else(|| end.to_owned())));
        let (format, place) = match &settings.time_format {
            Some(format) => (format.value.as_str(), &format.span),
            None => (RFC_3339, span),
        };
        let time = TimePrinter::new(format, settings.time_zone.rules().clone())
            .map_err(|cause| place.error(cause))?;
        let is_a_line = parts.iter().any(|it| matches!(it, Part::Text(it) if it.contains('\n')));
        Ok(Self {
            escapes_line_breaks: is_a_line && !settings.keep_line_breaks,
            parts,
            time,
            added: Added::all(settings.add.take())?,
            trim_newline: settings.trim_newline,
            body: Body::new(settings).map_err(|cause| span.error(cause))?,
        })
    }

    pub fn is_binary(&self) -> bool {
        self.body.encoding.is_binary()
    }

    /// A writer for the records of one batch.
    pub fn writer<'a>(&self) -> LineWriter<'_, 'a> {
        let lookups = self.parts.iter().filter_map(|part| match part {
            Part::Lookup(template) => Some(template.renderer()),
            _ => None,
        });
        LineWriter {
            format: self,
            time: self.time.clone(),
            lookups: lookups.collect(),
            adder: Adder::new(&self.added),
            body: self.body.writer(),
            text: String::new(),
        }
    }
}

fn parts(line: &str) -> std::result::Result<Vec<Part>, String> {
    let part = |piece| {
        Ok(match piece {
            "${time}" => Part::Time,
            "${tag}" => Part::Tag,
            "${record}" => Part::Record,
            _ if piece.contains('$') => Part::Lookup(Template::parse(piece, &Features::default())?),
            _ => Part::Text(piece.to_owned()),
        })
    };
    Template::pieces(line).map(part).collect()
}

pub struct LineWriter<'f, 'a> {
    format: &'f LineFormat,
    time: TimePrinter,
    lookups: Vec<Renderer<'f, 'a>>,
    adder: Adder<'f, 'a>,
    body: BodyWriter<'f>,
    text: String,
}

impl<'a> LineWriter<'_, 'a> {
    pub fn write(&mut self, record: Record<'a>, out: &mut Vec<u8>) {
        self.write_as(record, record.body(), out);
    }

    /// With `body` in place of the record's own.
    pub fn write_as(&mut self, record: Record<'a>, body: Value<'_>, out: &mut Vec<u8>) {
        let (body, time) = (self.adder.add_to(body, record), record.entry.time);
        let mut lookups = self.lookups.iter_mut();
        for part in &self.format.parts {
            self.text.clear();
            let start = out.len();
            match part {
                Part::Text(text) => out.extend_from_slice(text.as_bytes()),
                Part::Time => self.time.print(time, &mut self.text),
                // A sender's tag must not add a column or a line.
                Part::Tag => write_harmless(out, record.tag(), &[]),
                Part::Lookup(_) => {
                    let lookup = lookups.next().expect("one for each such part");
                    lookup.render(record, time, None, &mut self.text);
                }
                Part::Record => {
                    self.body.write(body, time, out);
                    if self.format.trim_newline {
                        let text = &out[start..];
                        let text = text.strip_suffix(b"\n").unwrap_or(text);
                        out.truncate(start + text.strip_suffix(b"\r").unwrap_or(text).len());
                    }
                }
            }
            out.extend_from_slice(self.text.as_bytes());
            let is_raw = matches!(part, Part::Lookup(_))
                || matches!(part, Part::Record) && self.format.body.writes_raw_text();
            if is_raw && self.format.escapes_line_breaks {
                escape_line_breaks(out, start);
            }
        }
    }
}

fn escape_line_breaks(out: &mut Vec<u8>, start: usize) {
    let Some(first) = memchr::memchr2(b'\n', b'\r', &out[start..]) else { return };
    for byte in out.split_off(start + first) {
        match byte {
            b'\n' => out.extend_from_slice(br"\n"),
            b'\r' => out.extend_from_slice(br"\r"),
            _ => out.push(byte),
        }
    }
}

/// Writes `text` with its control characters escaped as in JSON, except those that start one of
/// the `kept` sequences.
pub fn write_harmless(out: &mut Vec<u8>, text: &str, kept: &[&str]) {
    let (bytes, mut start) = (text.as_bytes(), 0);
    for (at, byte) in bytes.iter().enumerate() {
        let (code, len) = match (byte, bytes.get(at + 1)) {
            (0..0x20 | 0x7f, _) if !kept.iter().any(|kept| text[at..].starts_with(kept)) => {
                (byte, 1)
            }
            (0xc2, Some(code @ 0x80..=0x9f)) => (code, 2),
            _ => continue,
        };
        out.extend_from_slice(&bytes[start..at]);
        let _ = write!(out, "\\u{code:04x}");
        start = at + len;
    }
    out.extend_from_slice(&bytes[start..]);
}
