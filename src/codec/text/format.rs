use schemars::JsonSchema;
use serde::Deserialize;

use super::csv::Csv;
use super::pairs::{self, Logfmt};
use super::split::{Columns, Labeled};
use super::syslog::Syslog;
use super::{Quirks, json};
use crate::event::Regex;
use crate::event::msgpack::write::{self, Open};

#[derive(Clone)]
pub enum Format {
    Json,
    Regex(Regex, EmptyValues),
    Logfmt(Logfmt),
    Ltsv,
    Csv(Csv),
    Columns(Columns),
    Labeled(Labeled),
    /// The line is the value of this key.
    Whole(String),
    /// It reads its own time, and is not refined.
    Syslog(Syslog),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EmptyValues {
    Keep,
    Skip,
    /// Even a group that took no part gives an empty string.
    Fill,
    /// Such a group gives null.
    #[serde(rename = "fill_null")]
    Null,
}

impl Format {
    /// Appends a map, if the line has this format. Otherwise it may append anything.
    pub fn parse(
        &self,
        line: &str,
        quirks: Quirks,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<bool, String> {
        Ok(match self {
            Self::Json => json::object(line, quirks, scratch, out),
            Self::Regex(regex, empty) => groups(regex, *empty, line, quirks, out)?,
            Self::Logfmt(_) if quirks == Quirks::Fluentd => pairs::typed_logfmt(line, scratch, out),
            Self::Logfmt(logfmt) => logfmt.parse(line.as_bytes(), quirks, scratch, out),
            Self::Ltsv => pairs::ltsv(line.as_bytes(), quirks, out),
            Self::Csv(csv) if quirks == Quirks::Fluentd => {
                csv.parse_first_row(line.as_bytes(), scratch, out).is_some()
            }
            Self::Csv(csv) => csv.parse(line.as_bytes(), scratch, out).is_some(),
            Self::Columns(columns) => columns.parse(line, out),
            Self::Labeled(labeled) => labeled.parse(line, out)?,
            Self::Whole(key) => {
                write::map(out, 1);
                write::str(out, key);
                write::str(out, line);
                true
            }
            Self::Syslog(_) => false,
        })
    }

    /// Whether a line of this format can have the field.
    pub fn may_give(&self, field: &str) -> bool {
        match self {
            Self::Regex(regex, _) => regex.group_names().any(|name| name == Some(field)),
            Self::Csv(csv) => csv.columns.iter().any(|name| name == field),
            Self::Columns(columns) => columns.names.iter().any(|name| name == field),
            Self::Whole(key) => key == field,
            Self::Json | Self::Logfmt(_) | Self::Ltsv | Self::Labeled(_) | Self::Syslog(_) => true,
        }
    }
}

fn groups(
    regex: &Regex,
    empty: EmptyValues,
    line: &str,
    quirks: Quirks,
    out: &mut Vec<u8>,
) -> Result<bool, String> {
    let Some(groups) = &regex.captures(line)? else { return Ok(false) };
    let (mut map, mut any_took_part) = (Open::begin(out), false);
    for (group, name) in regex.group_names().enumerate() {
        let Some(name) = name else { continue };
        let text = groups.get(group);
        any_took_part |= text.is_some();
        let text = match empty {
            EmptyValues::Keep | EmptyValues::Null => text,
            EmptyValues::Skip => text.filter(|text| !text.is_empty()),
            EmptyValues::Fill => text.or(Some("")),
        };
        if let Some(text) = text {
            map.key(out, name);
            write::str(out, text);
        } else if empty == EmptyValues::Null && !is_named_earlier(regex, group, name) {
            map.key(out, name);
            write::nil(out);
        }
    }
    map.end_map(out);
    Ok(any_took_part || quirks != Quirks::FluentBit)
}

/// The last of a repeated key counts, so null must not follow a group that took part.
fn is_named_earlier(regex: &Regex, group: usize, name: &str) -> bool {
    regex.group_names().take(group).any(|other| other == Some(name))
}
