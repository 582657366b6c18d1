use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

use super::reading::{self, Item, Reading};
use super::{Zone, guess};
use crate::event::Time;

const DAY: i64 = 86_400;
const START_OF_1970: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// How far in the future a time without a year may lie, before it counts as last year's.
const LEEWAY: i64 = 7 * DAY;

#[derive(Debug, Clone, Default)]
pub struct TimeRules {
    pub zone: Zone,
    /// Takes a text that stops fitting the format somewhere after the day.
    pub partial: bool,
    /// Reads as Fluent Bit does. Text after the time is ignored, a missing year is the present one,
    /// the zone also shifts `%s`, a local zone beats a written offset, and the fraction passes
    /// through a float.
    pub like_fluent_bit: bool,
    /// Reads as Fluentd does, which shares the first two of those, and wants the `T` in `iso8601`.
    /// A zone other than the local one shifts `%s`.
    pub like_fluentd: bool,
    /// As in Ruby's `Time`, the name of a zone counts only if it is UTC or one of the USA's.
    pub few_zone_names: bool,
    /// February 30 is no time, where Ruby and C make it a day of March.
    pub only_real_days: bool,
}

impl TimeRules {
    fn is_imported(&self) -> bool {
        self.like_fluent_bit || self.like_fluentd
    }
}

#[derive(Debug, Clone)]
pub struct TimeParser {
    items: Vec<Item>,
    rules: TimeRules,
    /// A text that does not fit is searched for a date and a time.
    guesses: bool,
}

impl TimeParser {
    /// Takes a format with `%`, or `auto`, `iso8601`, `unix`, `unix_ms`, `unix_us` or `unix_ns`.
    pub fn new(format: &str, rules: TimeRules) -> Result<Self, String> {
        let guesses = format == "auto";
        let mut items = reading::items(if guesses { "iso8601" } else { format })?;
        if rules.like_fluentd && !guesses {
            let separators = items.iter_mut().filter(|item| **item == Item::Separator);
            separators.for_each(|item| *item = Item::Literal(b'T'));
        }
        Ok(Self { items, rules, guesses })
    }

    /// `iso8601`, but the text must state its offset.
    pub fn with_offset() -> Self {
        let mut parser = Self::new("iso8601", TimeRules::default()).expect("a known format");
        parser.items.retain(|&item| item != Item::MaybeOffset);
        parser.items.push(Item::Directive(b'z'));
        parser
    }

    /// `now` supplies the year or the day, if the format has none.
    pub fn parse(&self, text: &[u8], now: Time) -> Option<Time> {
        self.parse_with_offset(text, now).map(|(time, _)| time)
    }

    /// Also gives the seconds east of UTC, if the text states them.
    #[inline]
    pub fn parse_with_offset(&self, text: &[u8], now: Time) -> Option<(Time, Option<i32>)> {
        let TimeRules { partial, like_fluent_bit, like_fluentd, few_zone_names, .. } = self.rules;
        let (mut reading, is_imported) = (Reading::new(text), self.rules.is_imported());
        let mut is_whole = self.items.iter().all(|&item| reading.take(item).is_some())
            && (is_imported && !self.guesses || reading.rest.trim_ascii().is_empty());
        if !is_whole && self.guesses {
            (reading, is_whole) = (guess::read(text)?, true);
        }
        let has_date = reading.epoch.is_some() || reading.month.and(reading.day).is_some();
        if !(is_whole || partial && has_date) {
            return None;
        }
        reading.offset.take_if(|_| few_zone_names && super::zone::is_rare(reading.from_offset));
        let has_other_zone = !self.rules.zone.is_local && reading.offset.is_none();
        let seconds = match (reading.epoch, reading.year()) {
            (Some(seconds), _) if like_fluent_bit || like_fluentd && has_other_zone => {
                self.without_zone(seconds, &reading)?
            }
            (Some(seconds), _) => seconds,
            (None, Some(year)) => self.in_year(year, &reading)?,
            (None, None) => self.near(now, &reading)?,
        };
        let through_float = || (f64::from(reading.nanos) / 1e9 * 1e9) as u32;
        let time =
            Time::new(seconds, if like_fluent_bit { through_float() } else { reading.nanos });
        time.timestamp().map(|_| (time, reading.offset))
    }

    fn near(&self, now: Time, reading: &Reading<'_>) -> Option<i64> {
        let today = self.rules.zone.rules.to_datetime(now.timestamp()?).date();
        if reading.month.or(reading.day_of_year).is_none() {
            return self.on(
                today.first_of_month(),
                reading.day.unwrap_or(today.day().into()),
                reading,
            );
        }
        if self.rules.is_imported() {
            return self.in_year(today.year(), reading);
        }
        let years = (today.year() - 1..=today.year() + 1).rev();
        years
            .filter_map(|year| self.in_year(year, reading))
            .find(|&time| time <= now.seconds() + LEEWAY)
    }

    fn in_year(&self, year: i16, reading: &Reading<'_>) -> Option<i64> {
        let (month, day) = match (reading.month, reading.day_of_year) {
            (None, Some(day)) => (1, day),
            (month, _) => (month.unwrap_or(1), reading.day.unwrap_or(1)),
        };
        let first = Date::new(year, month as i8, 1).ok()?;
        let runs_over = reading.month.is_some() && day > first.days_in_month().into();
        self.on(first, day, reading).filter(|_| !(runs_over && self.rules.only_real_days))
    }

    /// As in Ruby and C, a day past the month's end and a leap second roll over.
    fn on(&self, month: Date, day: i16, reading: &Reading<'_>) -> Option<i64> {
        let start = month.duration_since(START_OF_1970.date()).as_secs();
        self.without_zone(start + i64::from(day - 1) * DAY + reading.second_of_day(), reading)
    }

    /// Turns the seconds that a wall clock has counted since 1970 into true ones.
    fn without_zone(&self, seconds: i64, reading: &Reading<'_>) -> Option<i64> {
        let TimeRules { zone, like_fluent_bit, .. } = &self.rules;
        if let Some(offset) = reading.offset.filter(|_| !(*like_fluent_bit && zone.is_local)) {
            return seconds.checked_sub(offset.into());
        }
        let clock = START_OF_1970.checked_add(SignedDuration::from_secs(seconds)).ok()?;
        Some(zone.rules.to_timestamp(clock).ok()?.as_second())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-01T00:00:10Z.
    const NOW: i64 = 1_798_761_610;

    fn parsed(format: &str, text: &str, rules: &TimeRules) -> String {
        let parser = TimeParser::new(format, rules.clone()).unwrap();
        let time = parser.parse(text.as_bytes(), Time::new(NOW, 0));
        time.map_or("none".to_owned(), |time| time.timestamp().unwrap().to_string())
    }

    #[test]
    fn formats_read_what_ruby_would() {
        for (format, text, expected) in [
            ("%d/%b/%Y:%T %z", "10/oct/2023:13:55:36 -0730", "2023-10-10T21:25:36Z"),
            (
                "%FT%T.%N%:z",
                "2023-10-10T13:55:36.1234567891+02:00",
                "2023-10-10T11:55:36.123456789Z",
            ),
            ("%Y%m%d%H%M%S%L", "20231010135536257", "2023-10-10T13:55:36.257Z"),
            ("%A, %B %-d %y %l:%M %p %Z", "Sun, March 5 23 12:01 AM CET", "2023-03-04T23:01:00Z"),
            ("%Y %j", "2024 366", "2024-12-31T00:00:00Z"),
            ("%F %T", "2016-12-31 23:59:60", "2017-01-01T00:00:00Z"),
            ("%s.%L", "1700000000.5", "2023-11-14T22:13:20.5Z"),
            ("unix_ms", "1700000000123.5", "2023-11-14T22:13:20.1235Z"),
            ("unix_ns", "1700000000123456789", "2023-11-14T22:13:20.123456789Z"),
            ("iso8601", "2023-10-10 13:55:36,5", "2023-10-10T13:55:36.5Z"),
            ("iso8601", "2023-10-10T13:55:36+02", "2023-10-10T11:55:36Z"),
            ("%b %e %T", "Dec 31 23:59:59", "2026-12-31T23:59:59Z"),
            ("%b %e %T", "Jan  1 00:01:00", "2027-01-01T00:01:00Z"),
            ("%T", "08:00:00", "2027-01-01T08:00:00Z"),
            ("%F", "2023-10-10 and more", "none"),
            ("%F", "2023-13-10", "none"),
            ("%F%z", "2023-10-10+021", "none"),
            ("iso8601", "2023-10-10T13:55:36+99:99", "none"),
            ("iso8601", "2023-10-10T13:55:36+24:00", "none"),
            ("%F%z", "2023-10-10-0060", "none"),
            ("%F%z", "2023-10-10-23:59", "2023-10-10T23:59:00Z"),
            ("unix", "1700000000123456", "none"),
            ("unix", "99999999999999999999", "none"),
            ("iso8601", "", "none"),
        ] {
            assert_eq!(parsed(format, text, &TimeRules::default()), expected, "{format}");
        }
        for wrong in ["%Y-%f", "%Y%", "yyyy-MM-dd"] {
            assert!(TimeParser::new(wrong, TimeRules::default()).is_err(), "{wrong}");
        }
    }

    /// The times are those of Ruby's `Time.parse`.
    #[test]
    fn auto_finds_the_usual_forms() {
        for (text, expected) in [
            ("2023-10-11T13:55:36.5+02:00", "2023-10-11T11:55:36.5Z"),
            ("[2023-10-11 13:55:36,123] INFO", "2023-10-11T13:55:36.123Z"),
            ("2023-10-11 13:55:36 +0200 CEST", "2023-10-11T11:55:36Z"),
            ("2023/10/11 13:55:36", "2023-10-11T13:55:36Z"),
            ("11/10/2023 13:55", "2023-10-11T13:55:00Z"),
            ("23.10.11 13:55:36", "2023-10-11T13:55:36Z"),
            ("Wed Oct 11 14:32:52.123456 2000", "2000-10-11T14:32:52.123456Z"),
            ("Wed Oct  1 14:32:52 EST 2000", "2000-10-01T19:32:52Z"),
            ("Tue, 10 Oct 2023 13:55:36 GMT", "2023-10-10T13:55:36Z"),
            ("11-Oct-2023 13:55:36", "2023-10-11T13:55:36Z"),
            ("2023-Oct-11 13:55:36", "2023-10-11T13:55:36Z"),
            ("October 11th, 2023 1:55:36 PM", "2023-10-11T13:55:36Z"),
            ("20231011T135536Z", "2023-10-11T13:55:36Z"),
            ("20231011 13:55:36", "2023-10-11T13:55:36Z"),
            ("0101 13:55:36.5", "2027-01-01T13:55:36.5Z"),
            ("13:55:36", "2027-01-01T13:55:36Z"),
            ("2023-10-11", "2023-10-11T00:00:00Z"),
            ("10/Oct/2023:13:55:36 +0200", "none"),
            ("10/25/2023 13:55:36", "none"),
            ("2023-10-11 25:00:00", "none"),
            ("1700000000", "none"),
            ("-", "none"),
        ] {
            assert_eq!(parsed("auto", text, &TimeRules::default()), expected, "{text}");
        }
    }

    #[test]
    fn the_zone_counts_only_where_the_text_has_none() {
        let zone = |name: &str| TimeRules {
            zone: name.to_owned().try_into().unwrap(),
            ..TimeRules::default()
        };
        for (name, text, expected) in [
            ("Europe/Berlin", "2023-07-01T12:00:00", "2023-07-01T10:00:00Z"),
            ("Europe/Berlin", "2023-01-01T12:00:00", "2023-01-01T11:00:00Z"),
            ("Europe/Berlin", "2023-01-01T12:00:00Z", "2023-01-01T12:00:00Z"),
            ("-03:30", "2023-01-01T12:00:00", "2023-01-01T15:30:00Z"),
        ] {
            assert_eq!(parsed("iso8601", text, &zone(name)), expected);
        }
    }

    #[test]
    fn fluentd_neither_shifts_a_count_by_the_local_zone_nor_knows_all_zones() {
        let rules = |is_local| {
            let zone = Zone { is_local, ..Zone::try_from("+01:00".to_owned()).unwrap() };
            TimeRules { zone, like_fluentd: true, few_zone_names: true, ..TimeRules::default() }
        };
        for (format, text, is_local, expected) in [
            ("%s", "1700000000", true, "2023-11-14T22:13:20Z"),
            ("%s", "1700000000", false, "2023-11-14T21:13:20Z"),
            ("%s %z", "1700000000 +0900", false, "2023-11-14T22:13:20Z"),
            ("%F %T %Z", "2023-01-02 03:04:05 IST", true, "2023-01-02T02:04:05Z"),
            ("%F %T %Z", "2023-01-02 03:04:05 PST", true, "2023-01-02T11:04:05Z"),
        ] {
            assert_eq!(parsed(format, text, &rules(is_local)), expected, "{text}");
        }
    }

    #[test]
    fn fluent_bit_takes_the_present_year_even_at_its_start() {
        let rules = TimeRules { like_fluent_bit: true, ..TimeRules::default() };
        assert_eq!(parsed("%b %d %T", "Dec 31 23:59:59 x", &rules), "2027-12-31T23:59:59Z");
    }
}
