//! Times from the clock and from text.
//!
//! Ruby's `parse` finds a time in almost any text. Only the usual forms are read here, and text in
//! another form is unsupported unless it is clear that Ruby would raise.

use std::sync::LazyLock;

use regex::Regex;

use super::time::{as_date_time, midnight};
use crate::event::{Time, TimeParser, TimeRules, Zone};
use crate::expression::fault::{ARGUMENT, Outcome, raise, unsupported};
use crate::expression::moment::{Clock, Kind, Moment};
use crate::expression::value::Val;

const YEAR_1600: i64 = -11_676_096_000;

#[rustfmt::skip]
const DATES: [&str; 9] = [
    "%Y.%m.%d", "%d/%b/%Y", "%b %d %Y",
    "%Y-%m-%d", "%Y/%m/%d", "%a, %d %b %Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y",
];
const TIMES: [&str; 5] = [" %T", " %T.%N", " %T,%N", " %R", " %I:%M:%S %p"];
#[rustfmt::skip]
const OTHERS: [&str; 6] = [
    "%a %b %e %T %Y", "%a %b %e %T.%N %Y", "%a %b %e %T %z %Y",
    "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%S%z", "%FT%R%z",
];

/// For times on the local clock, and for those in UTC.
static PARSERS: LazyLock<[Vec<TimeParser>; 2]> = LazyLock::new(|| {
    let with_time = DATES.iter().flat_map(|date| TIMES.map(|time| format!("{date}{time}")));
    let with_zone = with_time.flat_map(|format| [format.clone(), format + "%z"]);
    let formats: Vec<_> = ["iso8601".to_owned()]
        .into_iter()
        .chain(with_zone)
        .chain(DATES.into_iter().chain(OTHERS).map(str::to_owned))
        .collect();
    [true, false].map(|is_local| {
        formats.iter().map(|format| parser(format, is_local).expect("a constant")).collect()
    })
});

static LOCAL: LazyLock<Zone> = LazyLock::new(|| "local".to_owned().try_into().expect("a constant"));

/// Without any of this, Ruby finds no time.
static TRACE_OF_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let names = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|sun|mon|tue|wed|thu|fri|sat";
    Regex::new(&format!(r"(?i-u)[0-9]|\b({names})")).expect("a constant")
});

fn parser(format: &str, is_local: bool) -> Result<TimeParser, String> {
    let zone = if is_local { LOCAL.clone() } else { Zone::default() };
    TimeParser::new(format, TimeRules { zone, few_zone_names: is_local, ..TimeRules::default() })
}

/// `class` is `Time`, `DateTime` or `Date`.
pub fn make(class: &str, function: &str, args: &[Val<'_>]) -> Outcome<Moment> {
    let moment = match args {
        [] => Moment::local(Time::now()),
        [text, format @ ..] => {
            let (text, is_local) = (text.text()?, class == "Time");
            let text = if function == "parse" { without_extras(text) } else { text };
            let (time, offset) = match format {
                [format] => by_format(text, format.text()?, is_local)?,
                _ => by_form(text, function == "parse", is_local)?,
            };
            let names_utc =
                ["Z", "z", "UTC", "-00:00", "-0000"].iter().any(|it| text.trim_end().ends_with(it));
            let clock = match offset {
                Some(0) if names_utc => Clock::Utc,
                Some(offset) if is_local && Moment::local(time).offset()? == offset => Clock::Local,
                Some(offset) => Clock::Fixed(offset),
                None if is_local => Clock::Local,
                None => Clock::Fixed(0),
            };
            Moment { clock, ..Moment::local(time) }
        }
    };
    match class {
        "Time" => Ok(moment),
        "DateTime" => as_date_time(moment),
        _ => midnight(moment, Clock::Fixed(0), Kind::Date),
    }
}

/// Ruby passes over brackets, and over a zone's name after its offset, as Go prints it.
fn without_extras(text: &str) -> &str {
    let text = text.trim().trim_matches(['[', ']']);
    match text.rsplit_once(' ') {
        Some((start, name))
            if name.bytes().all(|c| c.is_ascii_uppercase())
                && let [.., b' ', b'+' | b'-', _, _, _, _] = start.as_bytes() =>
        {
            start
        }
        _ => text,
    }
}

type Reading = (Time, Option<i32>);

fn by_format(text: &str, format: &str, is_local: bool) -> Outcome<Reading> {
    let has = |directives: &str| directives.split(' ').any(|it| format.contains(it));
    if has("%m %b %B %h %j") && !has("%Y %y %F %D %s %Q %c %x") {
        // Ruby takes the present year, where the parser would take the nearest.
        let year = Moment::local(Time::now()).civil()?.year();
        return by_format(&format!("{year} {text}"), &format!("%Y {format}"), is_local);
    }
    let parser = parser(format, is_local).or_else(unsupported)?;
    let found = parser.parse_with_offset(text.as_bytes(), Time::now());
    found.map_or_else(|| raise(ARGUMENT, "invalid date or strptime format"), Ok)
}

fn by_form(text: &str, is_lenient: bool, is_local: bool) -> Outcome<Reading> {
    let (text, parsers) = (text.trim(), &PARSERS[usize::from(!is_local)]);
    let is_iso = text.as_bytes().get(10).is_some_and(|it| it.eq_ignore_ascii_case(&b'T'));
    let tried = if is_lenient { &parsers[..] } else { &parsers[..usize::from(is_iso)] };
    if is_lenient
        && text.starts_with(char::is_alphabetic)
        && let Ok(found) = by_format(text, "%b %e %T", is_local)
    {
        return Ok(found);
    }
    if is_lenient && text.bytes().all(|c| c.is_ascii_digit()) && matches!(text.len(), 8 | 14) {
        let format = if text.len() == 8 { "%Y%m%d" } else { "%Y%m%d%H%M%S" };
        return by_format(text, format, is_local).or_else(|_| unsupported("this date"));
    }
    let found = tried.iter().find_map(|it| it.parse_with_offset(text.as_bytes(), Time::EPOCH));
    // A parser takes `23` for the year 23, and Ruby does not.
    match found.filter(|(time, _)| time.seconds() >= YEAR_1600) {
        Some(found) => Ok(found),
        None if !TRACE_OF_TIME.is_match(text) => raise(ARGUMENT, "no time information"),
        None if is_local && !is_lenient && !is_iso && text.len() > 10 => {
            raise(ARGUMENT, "invalid xmlschema format")
        }
        None => unsupported(format!("a time in the form of {text:?}")),
    }
}
