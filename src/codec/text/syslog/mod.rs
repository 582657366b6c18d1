//! Syslog messages: RFC 5424, and the many forms that RFC 3164 describes.
//!
//! A header is cut at spaces and never searched, so a message costs one pass.

mod bsd;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::msgpack::write::{self, Open};
use crate::event::{Time, TimeParser, TimeRules, Zone};
use crate::settings::{Content, Node, Result, Spanned};

const BSD_TIME: &str = "%b %d %H:%M:%S";
const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv",
    "ftp", "ntp", "audit", "alert", "at", "local0", "local1", "local2", "local3", "local4",
    "local5", "local6", "local7",
];
const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warn", "notice", "info", "debug"];
/// The fields of RFC 5424 between the time and the structured data, with their greatest lengths.
const HEADER: [(&str, usize); 4] = [("host", 255), ("ident", 48), ("pid", 128), ("msgid", 32)];

/// The number in `<...>` that starts a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Priority(u16);

impl Priority {
    /// Gives what follows it too.
    #[inline]
    pub fn split(line: &[u8]) -> Option<(Self, &[u8])> {
        let inner = line.strip_prefix(b"<")?;
        let digits = inner.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
        let rest = inner[digits..].strip_prefix(b">").filter(|_| digits > 0)?;
        let number =
            inner[..digits].iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
        Some((Self(number), rest))
    }

    pub fn facility(self) -> Option<&'static str> {
        FACILITIES.get(usize::from(self.0 >> 3)).copied()
    }

    pub fn severity(self) -> &'static str {
        SEVERITIES[usize::from(self.0 & 7)]
    }
}

/// Reads [syslog messages](parsing.md#syslog) without a pattern.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SyslogParser", title = "syslog parser")]
pub(super) struct Settings {
    /// The standard that messages follow.
    syslog: Standard,
    /// Whether lines start with `<...>`. Default: either.
    priority: Option<bool>,
    /// How the header's time is read.
    #[serde(default)]
    time: TimeSettings,
    /// Gives the fields of one of Fluentd's two engines.
    quirks: Option<Quirks>,
    /// For `fluentd_string`: whether the word after the host is `ident` even without a colon.
    /// Default: `true`.
    colonless_ident: Option<Spanned<bool>>,
    /// Fields that every matching line gets. Their values are text or null.
    #[serde(default)]
    add: BTreeMap<String, Node>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "SyslogTime")]
struct TimeSettings {
    /// The time's format in RFC 3164 messages, in place of the usual ones.
    rfc3164_format: Option<Spanned<String>>,
    /// The time's format in RFC 5424 messages, in place of the usual ones.
    rfc5424_format: Option<Spanned<String>>,
    /// For times that state none. Default: `UTC`.
    zone: Zone,
    /// Gives the field `time`.
    keep: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Standard {
    #[default]
    Auto,
    Rfc3164,
    Rfc5424,
}

/// Fluentd's two engines. Both demand every part of a header, and keep a `-` as text.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Quirks {
    Fluentd,
    FluentdString,
}

#[derive(Clone)]
pub struct Syslog {
    standard: Standard,
    priority: Option<bool>,
    bsd_times: Vec<Clock>,
    modern_times: Vec<Clock>,
    keep_time: bool,
    quirks: Option<Quirks>,
    colonless_ident: bool,
}

/// A time format, and the number of words that it spans.
#[derive(Clone)]
struct Clock(TimeParser, usize);

struct Fields<'o> {
    map: Open,
    out: &'o mut Vec<u8>,
}

impl Fields<'_> {
    #[inline]
    fn add(&mut self, key: &str, text: &str) {
        self.map.key(self.out, key);
        write::str(self.out, text);
    }
}

impl Default for Syslog {
    fn default() -> Self {
        Self::new(Settings::default()).expect("constant formats")
    }
}

impl Syslog {
    /// Gives the setting `add` too. `None` for the settings of any other parser.
    pub(super) fn from_settings(node: &Node) -> Result<Option<(Self, BTreeMap<String, Node>)>> {
        let Content::Map(members) = &node.content else { return Ok(None) };
        if members.iter().all(|(key, _)| key.text() != Some("syslog")) {
            return Ok(None);
        }
        let mut settings: Settings = node.parse()?;
        let added = std::mem::take(&mut settings.add);
        Ok(Some((Self::new(settings)?, added)))
    }

    fn new(
        Settings { syslog, priority, time, quirks, colonless_ident, .. }: Settings,
    ) -> Result<Self> {
        if let Some(key) =
            colonless_ident.as_ref().filter(|_| quirks != Some(Quirks::FluentdString))
        {
            return Err(key.span.error("`colonless_ident` is only for `quirks: fluentd_string`"));
        }
        let clock = |format: &str| {
            let rules = TimeRules {
                zone: time.zone.clone(),
                like_fluentd: quirks.is_some(),
                ..TimeRules::default()
            };
            TimeParser::new(format, rules)
                .map(|parser| Clock(parser, format.split_whitespace().count()))
        };
        let known =
            |formats: &[&str]| formats.iter().filter_map(|format| clock(format).ok()).collect();
        let own = |format: &Spanned<String>| {
            clock(&format.value).map_err(|cause| format.span.error(cause))
        };
        let bsd_times = match (&time.rfc3164_format, quirks) {
            (Some(format), _) => vec![own(format)?],
            (None, Some(_)) => known(&[BSD_TIME]),
            (None, None) => known(&[BSD_TIME, "%b %d %H:%M:%S.%N", "iso8601", "%b %d %Y %H:%M:%S"]),
        };
        let mut modern_times = Vec::from_iter(time.rfc5424_format.as_ref().map(own).transpose()?);
        modern_times.extend::<Vec<_>>(known(&["iso8601"]));
        Ok(Self {
            standard: syslog,
            priority,
            bsd_times,
            modern_times,
            keep_time: time.keep,
            quirks,
            colonless_ident: colonless_ident.is_none_or(|allowed| allowed.value),
        })
    }

    /// Appends a map, and gives the time if the line has one. After `None`, `out` may hold anything.
    pub(super) fn parse(&self, line: &str, now: Time, out: &mut Vec<u8>) -> Option<Option<Time>> {
        let start = Priority::split(line.as_bytes());
        let after_priority = start.map(|(_, rest)| &line[line.len() - rest.len()..]);
        let after_version = after_priority.and_then(skip_version);
        let is_modern = match self.standard {
            // A message may start with a number too, so a version needs a date after it.
            Standard::Auto => after_version.is_some_and(|rest| {
                rest.starts_with("- ")
                    || rest.as_bytes().get(4) == Some(&b'-')
                    || self.modern_times.len() > 1
            }),
            standard => standard == Standard::Rfc5424,
        };
        let mut fields = Fields { map: Open::begin(out), out };
        let rest = match (self.priority, start) {
            (Some(true), None) => return None,
            (Some(false), _) | (None, None) => line,
            (_, Some((Priority(number), _))) => {
                fields.map.key(fields.out, "pri");
                write::uint(fields.out, number.into());
                if is_modern { after_version? } else { after_priority? }
            }
        };
        let clocks = if is_modern { &self.modern_times } else { &self.bsd_times };
        let stamped = split_time(clocks, rest, now);
        if let Some((_, text, _)) = stamped.as_ref().filter(|_| self.keep_time) {
            let words: Vec<_> = text.split_whitespace().collect();
            fields.add("time", &words.join(" "));
        }
        match (&stamped, is_modern) {
            (Some((.., rest)), true) => self.modern(rest, &mut fields)?,
            (Some((.., rest)), false) => self.bsd(rest, &mut fields)?,
            (None, _) if self.quirks.is_some() => return None,
            (None, true) => self.modern(rest.strip_prefix("- ")?, &mut fields)?,
            // RFC 3164 has a receiver take whatever follows a priority.
            (None, false) if rest.len() < line.len() => fields.add("message", chomp(rest)),
            (None, false) => return None,
        }
        fields.map.end_map(fields.out);
        Some(stamped.map(|(time, ..)| time))
    }

    /// RFC 5424, from the host on.
    fn modern(&self, mut rest: &str, fields: &mut Fields<'_>) -> Option<()> {
        let shows = |text: &str| text != "-" || self.quirks.is_some();
        for (key, limit) in HEADER {
            let word;
            (word, rest) = rest.split_once(' ')?;
            let is_proper = || {
                (1..=limit).contains(&word.len())
                    && word.bytes().all(|byte| byte.is_ascii_graphic())
            };
            if self.quirks == Some(Quirks::Fluentd) && !is_proper() {
                return None;
            }
            if shows(word) {
                fields.add(key, word);
            }
        }
        let rest = chomp(rest);
        let (data, message) = rest.split_at(structured_data_len(rest)?);
        match self.quirks {
            Some(Quirks::FluentdString) => fields.add("extradata", &data.replace('\\', "")),
            _ if shows(data) => fields.add("extradata", data),
            _ => {}
        }
        if let Some(message) = message.strip_prefix(' ') {
            let unmarked = message.strip_prefix('\u{feff}').filter(|_| self.quirks.is_none());
            fields.add("message", unmarked.unwrap_or(message));
        }
        Some(())
    }
}

fn skip_version(text: &str) -> Option<&str> {
    let digits = text.bytes().take(3).take_while(u8::is_ascii_digit).count();
    text[digits..].strip_prefix(' ').filter(|_| digits > 0 && !text.starts_with('0'))
}

/// Gives the time, its text, and what follows the space after it.
fn split_time<'l>(clocks: &[Clock], line: &'l str, now: Time) -> Option<(Time, &'l str, &'l str)> {
    clocks.iter().find_map(|Clock(parser, words)| {
        let rest = (0..*words).try_fold(line, |rest, _| {
            rest.trim_start_matches(' ').split_once(' ').map(|(_, rest)| rest)
        })?;
        let text = line[..line.len() - rest.len()].trim_matches(' ');
        Some((parser.parse(text.as_bytes(), now)?, text, rest))
    })
}

/// It is `-`, or runs to the first `]` without a backslash that a space or the end follows.
fn structured_data_len(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_end = |&end: &usize| matches!(bytes.get(end), None | Some(b' '));
    match bytes.first()? {
        b'-' => Some(1).filter(is_end),
        b'[' => {
            let closings = memchr::memchr_iter(b']', bytes).filter(|&at| bytes[at - 1] != b'\\');
            closings.map(|at| at + 1).find(is_end)
        }
        _ => None,
    }
}

/// Without one line ending.
fn chomp(text: &str) -> &str {
    let text = text.strip_suffix('\n').unwrap_or(text);
    text.strip_suffix('\r').unwrap_or(text)
}
