//! Takes the parts of a time out of a text. Calendars and zones come later.

use super::zone;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Item {
    Literal(u8),
    /// Any amount of white space, or none.
    Space,
    /// The letter after a `%`.
    Directive(u8),
    /// The `T` or space between date and time.
    Separator,
    /// The fraction with its point or comma, if there is one.
    MaybeFraction,
    MaybeOffset,
    /// A count since 1970, of units that have this many digits within a second.
    Epoch(u32),
}

pub fn items(format: &str) -> Result<Vec<Item>, String> {
    let epoch = |digits| Ok(vec![Item::Epoch(digits), Item::MaybeFraction]);
    match format {
        "iso8601" | "rfc3339" | "%iso8601" => {
            let end = vec![Item::MaybeFraction, Item::MaybeOffset];
            return Ok([items("%F")?, vec![Item::Separator], items("%T")?, end].concat());
        }
        "unix" => return epoch(0),
        "unix_ms" => return epoch(3),
        "unix_us" => return epoch(6),
        "unix_ns" => return epoch(9),
        _ if !format.contains('%') => {
            return Err(format!(
                "{format:?} is not a time format; write one such as %Y-%m-%d, or auto, iso8601, unix, unix_ms, unix_us or unix_ns"
            ));
        }
        _ => {}
    }
    let (mut all, mut bytes) = (Vec::new(), format.bytes());
    while let Some(byte) = bytes.next() {
        if byte != b'%' {
            all.push(if byte.is_ascii_whitespace() { Item::Space } else { Item::Literal(byte) });
            continue;
        }
        // Widths, padding and the like only matter in printing.
        match bytes.find(|byte| !b"0123456789-_^:EO".contains(byte)).unwrap_or(b' ') {
            b'%' => all.push(Item::Literal(b'%')),
            b'n' | b't' => all.push(Item::Space),
            b'F' => all.extend(items("%Y-%m-%d")?),
            b'D' | b'x' => all.extend(items("%m/%d/%y")?),
            b'T' | b'X' => all.extend(items("%H:%M:%S")?),
            b'R' => all.extend(items("%H:%M")?),
            b'r' => all.extend(items("%I:%M:%S %p")?),
            b'c' => all.extend(items("%a %b %e %T %Y")?),
            b's' => all.push(Item::Epoch(0)),
            b'Q' => all.push(Item::Epoch(3)),
            letter if b"YyCmbBhdejHkIlpPMSLNzZaAuwUWVGg".contains(&letter) => {
                all.push(Item::Directive(letter));
            }
            other => {
                let other = other.escape_ascii();
                return Err(format!("{format:?} is not a time format: `%{other}` has no meaning"));
            }
        }
    }
    Ok(all)
}

#[derive(Default)]
pub struct Reading<'t> {
    pub rest: &'t [u8],
    year: Option<i16>,
    short_year: Option<i16>,
    century: Option<i16>,
    pub month: Option<i16>,
    pub day: Option<i16>,
    pub day_of_year: Option<i16>,
    hour: i16,
    is_afternoon: Option<bool>,
    minute: i16,
    second: i16,
    pub nanos: u32,
    pub offset: Option<i32>,
    /// The text from its offset on.
    pub from_offset: &'t [u8],
    pub epoch: Option<i64>,
    /// How many digits of `nanos` an [`Item::Epoch`] has filled.
    epoch_digits: u32,
}

impl<'t> Reading<'t> {
    pub fn new(text: &'t [u8]) -> Self {
        Self { rest: text, ..Self::default() }
    }

    pub fn year(&self) -> Option<i16> {
        let century = |year| self.century.unwrap_or(if year < 69 { 20 } else { 19 });
        self.year.or(self.short_year.map(|year| century(year) * 100 + year))
    }

    pub fn second_of_day(&self) -> i64 {
        let hour =
            self.is_afternoon.map_or(self.hour, |late| self.hour % 12 + 12 * i16::from(late));
        (i64::from(hour) * 60 + i64::from(self.minute)) * 60 + i64::from(self.second)
    }

    #[inline]
    pub fn take(&mut self, item: Item) -> Option<()> {
        match item {
            Item::Literal(byte) => self.rest = self.rest.strip_prefix(&[byte])?,
            Item::Space => self.rest = self.rest.trim_ascii_start(),
            Item::Directive(letter) => self.directive(letter)?,
            Item::Separator => _ = self.rest.split_off_first().filter(|c| b"Tt ".contains(c))?,
            Item::MaybeFraction => {
                if let [b'.' | b',', rest @ ..] = self.rest {
                    self.rest = rest;
                    self.fraction()?;
                }
            }
            Item::MaybeOffset if self.rest.is_empty() => {}
            Item::MaybeOffset => self.directive(b'z')?,
            Item::Epoch(digits) => {
                let count = self.digits()?.iter().try_fold(0_i64, |count, digit| {
                    count.checked_mul(10)?.checked_add((digit - b'0').into())
                })?;
                let per_second = 10_i64.pow(digits);
                (self.epoch, self.epoch_digits) = (Some(count / per_second), digits);
                self.nanos = (count % per_second) as u32 * 10_u32.pow(9 - digits);
            }
        }
        Some(())
    }

    fn directive(&mut self, letter: u8) -> Option<()> {
        if b"ekl".contains(&letter) {
            self.rest = self.rest.trim_ascii_start();
        }
        match letter {
            b'Y' => self.year = Some(self.number(0, 9999)?),
            b'y' => self.short_year = Some(self.number(0, 99)?),
            b'C' => self.century = Some(self.number(0, 99)?),
            b'm' => self.month = Some(self.number(1, 12)?),
            b'b' | b'B' | b'h' => self.month = Some(self.name(&MONTHS)? + 1),
            b'd' | b'e' => self.day = Some(self.number(1, 31)?),
            b'j' => self.day_of_year = Some(self.number(1, 366)?),
            b'H' | b'k' => self.hour = self.number(0, 23)?,
            b'I' | b'l' => self.hour = self.number(1, 12)?,
            b'p' | b'P' => self.is_afternoon = Some(self.name(&["am", "pm"])? == 1),
            b'M' => self.minute = self.number(0, 59)?,
            b'S' => self.second = self.number(0, 60)?,
            b'L' | b'N' => self.fraction()?,
            b'z' | b'Z' => {
                self.from_offset = self.rest.trim_ascii_start();
                let (seconds, rest) = zone::offset(self.from_offset)?;
                (self.offset, self.rest) = (Some(seconds), rest);
            }
            // Weekdays and weeks say nothing that the date does not.
            b'a' | b'A' => _ = self.name(&WEEKDAYS)?,
            b'u' | b'w' => _ = self.number(0, 7)?,
            b'G' => _ = self.number(0, 9999)?,
            _ => _ = self.number(0, 99)?,
        }
        Some(())
    }

    /// Takes no more digits than can fit, so that numbers may follow each other without a gap.
    #[inline]
    fn number(&mut self, min: i16, max: i16) -> Option<i16> {
        let (mut value, mut count, mut room) = (0, 0, max);
        while let Some(digit @ b'0'..=b'9') = self.rest.get(count)
            && room > 0
            && value * 10 <= max
        {
            (value, count, room) = (value * 10 + i16::from(digit - b'0'), count + 1, room / 10);
        }
        self.rest = &self.rest[count..];
        (count > 0 && (min..=max).contains(&value)).then_some(value)
    }

    fn digits(&mut self) -> Option<&'t [u8]> {
        let count = self.rest.iter().take_while(|c| c.is_ascii_digit()).count();
        self.rest.split_off(..count).filter(|digits| !digits.is_empty())
    }

    fn fraction(&mut self) -> Option<()> {
        let places = (0..9 - self.epoch_digits).rev().map(|place| 10_u32.pow(place));
        let digits = self.digits()?.iter().map(|digit| u32::from(digit - b'0'));
        let nanos: u32 = digits.zip(places).map(|(digit, place)| digit * place).sum();
        self.nanos = self.nanos.saturating_add(nanos);
        Some(())
    }

    /// One of `names`, whole or cut to three letters, in any letter case.
    fn name(&mut self, names: &[&str]) -> Option<i16> {
        let comes = |name: &str| {
            self.rest
                .get(..name.len())
                .is_some_and(|text| text.eq_ignore_ascii_case(name.as_bytes()))
        };
        let position = names.iter().position(|name| comes(&name[..name.len().min(3)]))?;
        let name = names[position];
        self.rest = &self.rest[if comes(name) { name.len() } else { 3 }..];
        Some(position as i16)
    }
}
