//! Ruby's Time, DateTime and Date.

use std::cell::RefCell;
use std::sync::LazyLock;

use jiff::tz::{Offset, TimeZone};

use super::fault::{Outcome, unsupported};
use crate::event::{Time, TimePrinter};

pub static LOCAL: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Time,
    pub clock: Clock,
    pub kind: Kind,
    /// It came from a float with digits below the nanosecond, which `to_f` gives back.
    pub is_finer: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Utc,
    Local,
    /// Seconds east of UTC.
    Fixed(i32),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Time,
    DateTime,
    Date,
}

struct KeptPrinter {
    made_for: (String, Clock, Kind),
    printer: TimePrinter,
}

thread_local! {
    /// A printer does the work for a whole second once, so it should outlast a record.
    static PRINTERS: RefCell<Vec<KeptPrinter>> = const { RefCell::new(Vec::new()) };
}
const MAX_PRINTERS: usize = 64;

impl Clock {
    pub fn zone(self) -> TimeZone {
        match self {
            Self::Utc => TimeZone::UTC,
            Self::Local => LOCAL.clone(),
            Self::Fixed(seconds) => {
                Offset::from_seconds(seconds).expect("within a day").to_time_zone()
            }
        }
    }
}

impl Moment {
    #[inline]
    pub fn local(time: Time) -> Self {
        Self { time, clock: Clock::Local, kind: Kind::Time, is_finer: false }
    }

    pub fn from_nanos(nanos: i128) -> Outcome<Self> {
        match jiff::Timestamp::from_nanosecond(nanos) {
            Ok(timestamp) => Ok(Self::local(timestamp.into())),
            Err(_) => beyond_calendar(),
        }
    }

    pub fn nanos(self) -> i128 {
        i128::from(self.time.seconds()) * 1_000_000_000 + i128::from(self.time.nanos())
    }

    pub fn class(self) -> (&'static str, char) {
        match self.kind {
            Kind::Time => ("Time", 't'),
            Kind::DateTime => ("DateTime", 'd'),
            Kind::Date => ("Date", 'd'),
        }
    }

    pub fn timestamp(self) -> Outcome<jiff::Timestamp> {
        self.time.timestamp().map_or_else(beyond_calendar, Ok)
    }

    pub fn civil(self) -> Outcome<jiff::civil::DateTime> {
        Ok(self.clock.zone().to_datetime(self.timestamp()?))
    }

    pub fn offset(self) -> Outcome<i32> {
        Ok(self.clock.zone().to_offset(self.timestamp()?).seconds())
    }

    pub fn to_s(self) -> Outcome<String> {
        let mut text = String::new();
        let format = match (self.kind, self.clock) {
            (Kind::Time, Clock::Utc) => "%F %T UTC",
            (Kind::Time, _) => "%F %T %z",
            (Kind::DateTime, _) => "%FT%T%:z",
            (Kind::Date, _) => "%F",
        };
        self.strftime(format, &mut text).map(|()| text)
    }

    pub fn strftime(self, format: &str, out: &mut String) -> Outcome<()> {
        self.timestamp()?;
        PRINTERS.with_borrow_mut(|kept| {
            let fits = |KeptPrinter { made_for: (known, clock, kind), .. }: &KeptPrinter| {
                (known.as_str(), *clock, *kind) == (format, self.clock, self.kind)
            };
            if let Some(kept) = kept.iter_mut().find(|kept| fits(kept)) {
                kept.printer.print(self.time, out);
                return Ok(());
            }
            let mut printer = printer(format, self.clock, self.kind).or_else(unsupported)?;
            printer.print(self.time, out);
            if kept.len() == MAX_PRINTERS {
                kept.remove(0);
            }
            kept.push(KeptPrinter {
                made_for: (format.to_owned(), self.clock, self.kind),
                printer,
            });
            Ok(())
        })
    }
}

fn beyond_calendar<T>() -> Outcome<T> {
    unsupported("a time after the year 9999")
}

pub fn check_time_format(format: &str) -> Result<(), String> {
    printer(format, Clock::Utc, Kind::Time).map(drop).map_err(|what| what + " is not supported")
}

/// Lets through only the directives that are known to print as in Ruby.
fn printer(format: &str, clock: Clock, kind: Kind) -> Result<TimePrinter, String> {
    let (mut plain, mut rest) = (String::new(), format);
    while let Some((before, after)) = rest.split_once('%') {
        let mut letters =
            after.trim_start_matches(|c: char| "-_^:".contains(c) || c.is_ascii_digit()).chars();
        let flags = &after[..after.len() - letters.as_str().len()];
        let letter = letters.next();
        let written = &rest[before.len()..rest.len() - letters.as_str().len()];
        let translated = match (flags.as_bytes(), letter.unwrap_or(' ')) {
            ([], 'c') => "%a %b %e %T %Y",
            ([], 'x') => "%m/%d/%y",
            ([], 'X') => "%T",
            ([], 'r') => "%I:%M:%S %p",
            ([], 'v') => "%e-%^b-%Y",
            ([], 'Q') if kind == Kind::Time => "%%Q",
            ([], 'Q') => "%s%L",
            ([], 'Z') if kind != Kind::Time => "%:z",
            ([], 'Z') if matches!(clock, Clock::Fixed(_)) => "",
            ([], letter) if "YCymBbhdejHkIlPpMSLNzZAauwGgVUWsntDFTR%".contains(letter) => written,
            ([b'-' | b'_' | b'0'], letter) if "ymdejHkIlMS".contains(letter) => written,
            ([b'^'], 'a' | 'A' | 'b' | 'B' | 'p')
            | ([b'1'..=b'9'], 'L' | 'N')
            | (b":" | b"::", 'z') => written,
            // Ruby prints what it does not know as it stands.
            ([], 'f' | 'i' | 'J' | 'K' | 'o' | 'q') => &format!("%{written}"),
            _ => return Err(format!("`{written}` in a time format")),
        };
        plain.extend([before, translated]);
        rest = letters.as_str();
    }
    TimePrinter::new(&(plain + rest), clock.zone()).map_err(|_| format!("the format {format:?}"))
}
