use std::fmt::Write;

use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use crate::event::Time;

/// Prints times. Neighbours share their second, so only the fractions are worked out each time.
#[derive(Debug, Clone)]
pub struct TimePrinter {
    /// Each is a format for whole seconds, and the digits of the fraction that follows it.
    pieces: Vec<(String, usize)>,
    zone: TimeZone,
    slice_seconds: i64,
    second: Option<i64>,
    printed: Vec<String>,
}

impl TimePrinter {
    /// `%L` is three digits of the fraction, `%N` nine, and `%6N` six.
    pub fn new(format: &str, zone: TimeZone) -> Result<Self, String> {
        let (mut pieces, mut piece, mut rest) = (Vec::new(), String::new(), format);
        while let Some((before, after)) = rest.split_once('%') {
            piece.push_str(before);
            let (digits, taken) = match after.as_bytes() {
                [b'L', ..] => (3, 1),
                [b'N', ..] => (9, 1),
                [width @ b'1'..=b'9', b'L' | b'N', ..] => (usize::from(width - b'0'), 2),
                [b'%', ..] => (0, 1),
                _ => (0, 0),
            };
            if digits > 0 {
                pieces.push((std::mem::take(&mut piece), digits));
            } else {
                piece.extend(["%", &after[..taken]]);
            }
            rest = &after[taken..];
        }
        pieces.push((piece + rest, 0));
        for (piece, _) in &pieces {
            let at = |nanos| {
                let time = jiff::Timestamp::new(0, nanos).expect("within a second of 1970");
                strtime::format(piece, &time.to_zoned_datetime(zone.clone()))
                    .map_err(|error| format!("{format:?} is not a time format: {error}"))
            };
            if at(0)? != at(999_999_999)? {
                return Err(format!(
                    "in {format:?}: write what is finer than a second as %L or %N"
                ));
            }
        }
        let printed = vec![String::new(); pieces.len()];
        Ok(Self { printed, pieces, zone, slice_seconds: 1, second: None })
    }

    /// Prints the start of the slice that a time lies in. Slices count from midnight in the zone.
    #[must_use]
    pub fn in_slices_of(self, length: std::time::Duration) -> Self {
        Self { slice_seconds: length.as_secs().cast_signed().max(1), ..self }
    }

    pub fn set_zone(&mut self, zone: &TimeZone) {
        if self.zone != *zone {
            (self.zone, self.second) = (zone.clone(), None);
        }
    }

    pub fn has_fraction(&self) -> bool {
        self.pieces.len() > 1
    }

    /// A time that no calendar holds is printed as the start of 1970.
    pub fn print(&mut self, time: Time, out: &mut String) {
        if self.second.replace(time.seconds()) != Some(time.seconds()) {
            let exact = time.timestamp().unwrap_or_default();
            let offset = self.zone.to_offset(exact);
            let local = exact.as_second() + i64::from(offset.seconds());
            let start = exact.as_second() - local.rem_euclid(self.slice_seconds);
            let start = jiff::Timestamp::from_second(start).unwrap_or(exact);
            // If the clocks have changed since, the start would fall into another slice.
            let has_changed = self.zone.to_offset(start) != offset;
            let zone = if has_changed { TimeZone::fixed(offset) } else { self.zone.clone() };
            let zoned = start.to_zoned_datetime(zone);
            for ((format, _), text) in self.pieces.iter().zip(&mut self.printed) {
                text.clear();
                // The format was tried when it was parsed, and formatting here is lenient.
                let _ = write!(text, "{}", zoned.strftime(format));
            }
        }
        let mut buffer = itoa::Buffer::new();
        // The leading one keeps the zeros.
        let fraction = &buffer.format(1_000_000_000 + time.nanos())[1..];
        for ((_, digits), text) in self.pieces.iter().zip(&self.printed) {
            out.extend([text, &fraction[..*digits]]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_on_which_the_clocks_change_is_one_slice() {
        let printer = TimePrinter::new("%F %R;", TimeZone::get("Europe/Berlin").unwrap()).unwrap();
        let mut printer = printer.in_slices_of(std::time::Duration::from_secs(86_400));
        let mut text = String::new();
        for seconds in [1_711_843_200, 1_711_886_400] {
            printer.print(Time::new(seconds, 0), &mut text);
        }
        assert_eq!(text, "2024-03-31 00:00;".repeat(2));
    }

    #[test]
    fn fractions_have_the_digits_that_were_asked_for() {
        let mut printer = TimePrinter::new("%FT%T.%L %6N %N%%L%z", TimeZone::UTC).unwrap();
        let mut text = String::new();
        printer.print(Time::new(1_700_000_000, 1), &mut text);
        text.clear();
        printer.print(Time::new(1_700_000_000, 12_345_678), &mut text);
        assert_eq!(text, "2023-11-14T22:13:20.012 012345 012345678%L+0000");
        assert!(TimePrinter::new("%Y%", TimeZone::UTC).is_err());
    }
}
