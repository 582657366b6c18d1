//! Finds a date and a time in a text of unknown format, with the results of Ruby's `Time.parse`.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::reading::{Item, Reading};

/// No time is longer, whatever surrounds it. Ruby has the same limit.
const LONGEST: usize = 128;

const CLOCK: &str = r"(?<H>\d+):(?<M>\d+)(?::(?<S>\d+)(?:[.,](?<N>\d+))?)?(?:\s*(?<p>[ap]m)\b)?(?:\s*(?<z>[-+]\d[\d:]*|[a-z]+))?";

/// Tried in turn on what is left. A group is named for the directive that reads it.
const DATES: &[&str] = &[
    r"\b(?<Y>\d{4})[-/. ]+MONTH[-/. ]+(?<d>\d\d?)",
    r"\b(?<d>\d\d?)(?:st|nd|rd|th)?[-/. ]*MONTH(?:[-/., ]*(?:(?<Y>\d{4})|(?<y>\d\d))\b)?",
    r"\bMONTH[-/. ]*(?<d>\d\d?)(?:st|nd|rd|th)?\b(?:[-/., ]*(?:(?<Y>\d{4})|(?<y>\d\d))\b)?",
    r"(?<Y>\d{4})[-/.](?<m>\d+)[-/.](?<d>\d+)",
    r"(?<d>\d+)[-/.](?<m>\d+)[-/.](?<Y>\d{4})",
    r"(?<y>\d+)[-/.](?<m>\d+)[-/.](?<d>\d+)",
    r"\b(?<Y>\d{4})(?<m>\d\d)(?<d>\d\d)(?:[t ]?(?<H>\d\d)(?<M>\d\d)(?<S>\d\d)?(?:[.,](?<N>\d+))?\s*(?<z>z|[-+]\d[\d:]*)?)?\b",
    r"\b(?<y>\d\d)?(?<m>\d\d)/?(?<d>\d\d)\b",
];

const MONTH: &str = "(?<b>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*";

fn compiled(pattern: &str) -> Regex {
    Regex::new(&format!("(?i-u){}", pattern.replace("MONTH", MONTH))).expect("a constant")
}

pub fn read(text: &[u8]) -> Option<Reading<'_>> {
    static PATTERNS: LazyLock<(Regex, Vec<Regex>)> =
        LazyLock::new(|| (compiled(CLOCK), DATES.iter().copied().map(compiled).collect()));
    let (clock, dates) = &*PATTERNS;
    let mut room = [0; LONGEST];
    let rest = room.get_mut(..text.len())?;
    rest.copy_from_slice(text);
    let mut reading = Reading::new(text);
    let time = clock.captures(text);
    if let Some(time) = &time {
        take_groups(clock, time, text, &mut reading)?;
        rest[time.get_match().range()].fill(b' ');
    }
    match dates.iter().find_map(|date| Some((date, date.captures(rest)?))) {
        Some((date, found)) => take_groups(date, &found, text, &mut reading)?,
        None => _ = time?,
    }
    Some(reading)
}

fn take_groups<'t>(
    pattern: &Regex,
    found: &Captures<'_>,
    text: &'t [u8],
    reading: &mut Reading<'t>,
) -> Option<()> {
    for (name, group) in pattern.capture_names().zip(found.iter()) {
        let Some((name, group)) = name.zip(group) else { continue };
        reading.rest = &text[group.range()];
        let is_read = reading.take(Item::Directive(name.as_bytes()[0])).is_some();
        // A word after the time need not be a zone.
        (name == "z" || is_read && reading.rest.is_empty()).then_some(())?;
    }
    Some(())
}
