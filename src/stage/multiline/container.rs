//! How container runtimes mark the pieces of a long line.

use super::parser::{Line, Text};
use crate::codec::json;
use crate::event::Time;
use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{self, Value};

#[derive(Clone, Copy)]
pub enum Runtime {
    /// An agent has taken the line apart, and `_p` or `logtag` is `P` until the last piece.
    Cri,
    /// The text is `TIME STREAM P|F LOG`.
    CriFile,
    /// Only the last piece ends with a line break.
    Docker,
    /// The text is such a record in JSON.
    DockerFile,
    /// Docker's `fluentd` driver adds `partial_*` fields to pieces.
    DockerDriver,
}

fn text_of<'a>(body: Value<'a>, key: &str) -> Option<&'a [u8]> {
    body.get(key.as_bytes())?.token().bytes()
}

impl Runtime {
    /// `None` if the runtime did not write it.
    pub fn read<'a>(
        self,
        line: Line<'a>,
        keep: &[String],
        scratch: &'a mut Vec<u8>,
    ) -> Option<Line<'a>> {
        scratch.clear();
        match self {
            Self::Cri => cri(line),
            Self::Docker => Some(docker(line)),
            Self::CriFile => {
                split_cri(line.text.bytes, scratch)?;
                carry_over(line.body, keep, scratch);
                cri(unwrapped(scratch, line)?)
            }
            Self::DockerFile => {
                let text = crate::event::lossy(line.text.bytes);
                text.trim_start().starts_with('{').then_some(())?;
                json::to_msgpack(&text, scratch).ok()?;
                msgpack::check(scratch).ok()?;
                carry_over(line.body, keep, scratch);
                Some(docker(unwrapped(scratch, line)?))
            }
            Self::DockerDriver => docker_driver(line, scratch),
        }
    }
}

fn cri(mut line: Line<'_>) -> Option<Line<'_>> {
    let mut mark = None;
    for (key, value) in line.body.members() {
        match key.token().bytes() {
            Some(b"_p" | b"logtag") => mark = value.token().bytes(),
            Some(b"stream") => line.lane = value.token().bytes().unwrap_or_default(),
            _ => {}
        }
    }
    mark.filter(|mark| matches!(*mark, b"P" | b"F"))
        .map(|mark| Line { is_last: mark == b"F", ..line })
}

fn docker(line: Line<'_>) -> Line<'_> {
    let lane = text_of(line.body, "stream").unwrap_or_default();
    Line { lane, is_last: line.text.bytes.ends_with(b"\n"), ..line }
}

fn split_cri(text: &[u8], body: &mut Vec<u8>) -> Option<()> {
    let mut words = text.strip_suffix(b"\n").unwrap_or(text).splitn(4, |&byte| byte == b' ');
    let fields = [words.next()?, words.next()?, words.next()?, words.next()?];
    matches!(fields[1], b"stdout" | b"stderr").then(|| {
        write::map(body, fields.len());
        for (key, value) in ["time", "stream", "_p", "log"].into_iter().zip(fields) {
            write::str(body, key);
            write::str(body, value);
        }
    })
}

/// Adds those of `keys` to the map `body` that it lacks.
fn carry_over(from: Value<'_>, keys: &[String], body: &mut Vec<u8>) {
    for key in keys {
        let (own, key) = (Value::trusted(body), key.as_bytes());
        let Some(value) = from.get(key).filter(|_| own.get(key).is_none()) else { continue };
        let (count, size) = own.members().fold((0, 0), |(count, size), (key, value)| {
            (count + 1, size + key.encoded().len() + value.encoded().len())
        });
        // The new map is written behind the old, whose header may be shorter.
        let end = body.len();
        write::map(body, count + 1);
        body.extend_from_within(end - size..end);
        write::str(body, key);
        body.extend_from_slice(value.encoded());
        body.drain(..end);
    }
}

/// The record that a line of a runtime's file stands for.
fn unwrapped<'a>(body: &'a [u8], line: Line<'a>) -> Option<Line<'a>> {
    let body = Value::trusted(body);
    // For this one format, jiff takes a third less time than `TimeParser`.
    let time = text_of(body, "time").and_then(|time| {
        let time: jiff::Timestamp = str::from_utf8(time).ok()?.parse().ok()?;
        Some(Time::from_nanos(time.as_nanosecond().try_into().ok()?))
    });
    let text = Text::of(body.get(b"log")?)?;
    Some(Line { body, is_rewritten: true, time: time.unwrap_or(line.time), text, ..line })
}

fn docker_driver<'a>(line: Line<'a>, body: &'a mut Vec<u8>) -> Option<Line<'a>> {
    let is_true =
        |key| text_of(line.body, key).is_some_and(|text| text.eq_ignore_ascii_case(b"true"));
    (is_true("partial_message") && line.body.get(b"partial_id").is_some()).then_some(())?;
    let text = line.text.value.encoded();
    let (mut map, mut text_start) = (Open::begin(body), None);
    for (key, value) in line.body.members() {
        let has_text = value.encoded().as_ptr_range().contains(&text.as_ptr());
        if has_text || !key.token().bytes().is_some_and(|key| key.starts_with(b"partial_")) {
            map.len += 1;
            body.extend_from_slice(key.encoded());
            if has_text {
                text_start =
                    Some(body.len() + text.as_ptr().addr() - value.encoded().as_ptr().addr());
            }
            body.extend_from_slice(value.encoded());
        }
    }
    // The header may grow, which moves all but the end.
    let from_end = body.len() - text_start?;
    map.end_map(body);
    let text = Text::of(Value::trusted(&body[body.len() - from_end..][..text.len()]))?;
    Some(Line {
        body: Value::trusted(body),
        is_rewritten: true,
        text,
        is_last: is_true("partial_last"),
        ..line
    })
}
