//! Turns a value into the bytes of a column's type, or tells why it does not fit.
//!
//! A float takes the nearest value and a time drops what is finer than its unit. All else is exact.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrow_schema::{DataType, TimeUnit};
use half::f16;

use crate::codec::json::Encoder;
use crate::event::msgpack::{Token, Value};
use crate::event::{Time, TimeParser, TimeRules};

/// What is wrong with a value, to follow "it".
pub type Misfit = &'static str;

const OUT_OF_RANGE: Misfit = "is out of range";
const NO_NUMBER: Misfit = "is not a number";
const NO_TIME: Misfit = "is not a time";

const DAY: i64 = 86_400;
/// The years 1 to 9999. Beyond them, a number is hardly in seconds.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

pub struct Converter {
    iso_8601: TimeParser,
    access_log: TimeParser,
    seconds: TimeParser,
    any_time: TimeParser,
    json: Encoder,
    scratch: String,
}

impl Default for Converter {
    fn default() -> Self {
        let rules = || TimeRules { only_real_days: true, ..TimeRules::default() };
        let parser = |format| TimeParser::new(format, rules()).expect("a constant");
        Self {
            iso_8601: parser("iso8601"),
            access_log: parser("%d/%b/%Y:%T %z"),
            seconds: parser("unix"),
            any_time: parser("auto"),
            json: Encoder::default(),
            scratch: String::new(),
        }
    }
}

impl Converter {
    /// Gives `false` for a null, and then writes nothing.
    #[inline]
    pub fn value(
        &mut self,
        kind: &DataType,
        value: Value<'_>,
        out: &mut Vec<u8>,
    ) -> Result<bool, Misfit> {
        match value.token() {
            Token::Nil => return Ok(false),
            Token::Map(_) | Token::Array(_) if *kind == DataType::Utf8 => {
                self.json.value(out, value);
            }
            token => self.scalar(kind, token, out)?,
        }
        Ok(true)
    }

    /// A column that is not for times takes the seconds since 1970.
    pub fn time(&mut self, kind: &DataType, time: Time, out: &mut Vec<u8>) -> Result<(), Misfit> {
        match kind {
            _ if kind.is_temporal() => write_time(kind, time, out),
            _ if kind.is_floating() => self.scalar(kind, Token::F64(time.as_float()), out),
            _ => self.scalar(kind, Token::Int(time.seconds()), out),
        }
    }

    #[inline]
    pub fn scalar(
        &mut self,
        kind: &DataType,
        token: Token<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Misfit> {
        use DataType::*;
        macro_rules! whole {
            ($type:ty) => {{
                let number = <$type>::try_from(self.scaled(token, 0)?);
                out.extend_from_slice(&number.map_err(|_| OUT_OF_RANGE)?.to_le_bytes())
            }};
        }
        match kind {
            Utf8 => out.extend_from_slice(self.text(token)?.as_bytes()),
            Boolean => out.push(boolean(token).ok_or("is neither true nor false")?.into()),
            Int8 => whole!(i8),
            Int16 => whole!(i16),
            Int32 => whole!(i32),
            Int64 => whole!(i64),
            UInt8 => whole!(u8),
            UInt16 => whole!(u16),
            UInt32 => whole!(u32),
            UInt64 => whole!(u64),
            Float16 => out.extend(narrowed(token, f16::from_f64)?.to_le_bytes()),
            Float32 => out.extend(narrowed(token, |it| it as f32)?.to_le_bytes()),
            Float64 => out.extend(float(token)?.to_le_bytes()),
            Decimal128(precision, scale) => {
                let number = self.scaled(token, scale.unsigned_abs().into())?;
                if number.unsigned_abs() >= 10_u128.pow((*precision).into()) {
                    return Err(OUT_OF_RANGE);
                }
                out.extend(number.to_le_bytes());
            }
            FixedSizeBinary(4) => {
                out.extend(parsed::<Ipv4Addr>(token).ok_or("is not an IPv4 address")?.octets());
            }
            FixedSizeBinary(_) => {
                out.extend(parsed::<Ipv6Addr>(token).ok_or("is not an IPv6 address")?.octets());
            }
            _ => write_time(kind, self.read_time(kind, token).ok_or(NO_TIME)?, out)?,
        }
        Ok(())
    }

    #[inline]
    fn text<'t>(&'t mut self, token: Token<'t>) -> Result<&'t str, Misfit> {
        match token.bytes() {
            // Most texts are too short for the vector instructions to pay.
            Some(bytes) if bytes.len() < 64 => str::from_utf8(bytes).map_err(|_| "is not UTF-8"),
            Some(bytes) => simdutf8::basic::from_utf8(bytes).map_err(|_| "is not UTF-8"),
            None => {
                self.scratch.clear();
                token.write_text(&mut self.scratch).then_some(&*self.scratch).ok_or("is not text")
            }
        }
    }

    /// The number times 10 to the power of `scale`, which must be whole.
    #[inline]
    fn scaled(&mut self, token: Token<'_>, scale: u32) -> Result<i128, Misfit> {
        let whole = match token {
            Token::Uint(number) => i128::from(number),
            Token::Int(number) => i128::from(number),
            // The shortest digits of a large float are not the whole number that it is.
            Token::F64(number) if scale == 0 && number.fract() == 0.0 => number as i128,
            Token::F32(number) if scale == 0 && number.fract() == 0.0 => number as i128,
            _ => return scaled_text(self.text(token).map_err(|_| NO_NUMBER)?.trim_ascii(), scale),
        };
        if scale == 0 { Ok(whole) } else { times_ten(whole, scale.into()) }
    }

    fn read_time(&self, kind: &DataType, token: Token<'_>) -> Option<Time> {
        match token {
            Token::Uint(seconds) => Some(Time::from_seconds(seconds.try_into().ok()?)),
            Token::Int(seconds) => Some(Time::from_seconds(seconds)),
            Token::F32(seconds) => Time::from_float(seconds.into()),
            Token::F64(seconds) => Time::from_float(seconds),
            // Forward's EventTime.
            Token::Ext(0, bytes) => {
                let both = u64::from_be_bytes(bytes.try_into().ok()?);
                let (seconds, nanos) = ((both >> 32) as i64, both as u32);
                (nanos < 1_000_000_000).then(|| Time::new(seconds, nanos))
            }
            _ => {
                let text = token.bytes()?;
                // With another count of digits, a number is more likely a date than seconds.
                let parser = match text.iter().take_while(|it| it.is_ascii_digit()).count() {
                    9 | 10 => &self.seconds,
                    1 | 2 => &self.access_log,
                    _ => &self.iso_8601,
                };
                parser.parse(text, Time::EPOCH).or_else(|| self.guess_time(kind, text))
            }
        }
    }

    /// A text that leaves the day to the clock is good only for a time of day.
    fn guess_time(&self, kind: &DataType, text: &[u8]) -> Option<Time> {
        let time = self.any_time.parse(text, Time::from_seconds(400 * DAY))?;
        let is_whole = match kind {
            DataType::Time32(_) | DataType::Time64(_) => text.contains(&b':'),
            _ => self.any_time.parse(text, Time::from_seconds(4000 * DAY)) == Some(time),
        };
        is_whole.then_some(time)
    }
}

fn parsed<T: std::str::FromStr>(token: Token<'_>) -> Option<T> {
    str::from_utf8(token.bytes()?).ok()?.trim_ascii().parse().ok()
}

fn boolean(token: Token<'_>) -> Option<bool> {
    match token {
        Token::Bool(value) => Some(value),
        Token::Uint(number @ 0..=1) => Some(number == 1),
        _ => match token.bytes()? {
            b"true" | b"True" | b"TRUE" | b"t" | b"T" | b"1" => Some(true),
            b"false" | b"False" | b"FALSE" | b"f" | b"F" | b"0" => Some(false),
            _ => None,
        },
    }
}

fn float(token: Token<'_>) -> Result<f64, Misfit> {
    let number = match token {
        Token::Uint(number) => number as f64,
        Token::Int(number) => number as f64,
        Token::F32(number) => number.into(),
        Token::F64(number) => number,
        _ => {
            let number: f64 = parsed(token).ok_or(NO_NUMBER)?;
            let text = token.bytes().unwrap_or_default().iter();
            let mut digits = text.take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
            let is_lost = number == 0.0 && digits.any(|byte| matches!(byte, b'1'..=b'9'));
            Some(number).filter(|it| it.is_finite() && !is_lost).ok_or(OUT_OF_RANGE)?
        }
    };
    // Without a sign it sorts last, as in PostgreSQL.
    Ok(if number.is_nan() { number.abs() } else { number })
}

/// Rounding must not end at infinity or at zero.
fn narrowed<T: Copy + Into<f64>>(token: Token<'_>, narrow: fn(f64) -> T) -> Result<T, Misfit> {
    let number = float(token)?;
    let (result, class) = (narrow(number), |it: f64| (it.is_finite(), it == 0.0));
    (class(result.into()) == class(number)).then_some(result).ok_or(OUT_OF_RANGE)
}

fn times_ten(number: i128, power: i64) -> Result<i128, Misfit> {
    let factor = u32::try_from(power).ok().and_then(|power| 10_i128.checked_pow(power));
    factor.and_then(|factor| number.checked_mul(factor)).ok_or(OUT_OF_RANGE)
}

fn scaled_text(text: &str, scale: u32) -> Result<i128, Misfit> {
    let (digits, exponent) = match text.split_once(['e', 'E']) {
        Some((digits, exponent)) => (digits, exponent.parse::<i32>().map_err(|_| NO_NUMBER)?),
        None => (text, 0),
    };
    let unsigned = digits.strip_prefix(['-', '+']).unwrap_or(digits);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return Err(NO_NUMBER);
    }
    // Zeros count only once another digit follows, so any number of them may trail.
    let (mut number, mut zeros) = (0_i128, 0);
    for byte in whole.bytes().chain(fraction.bytes()) {
        match byte {
            b'0' => zeros += i64::from(number != 0),
            b'1'..=b'9' => {
                let shifted = times_ten(number, std::mem::take(&mut zeros) + 1)?;
                number = shifted.checked_add((byte - b'0').into()).ok_or(OUT_OF_RANGE)?;
            }
            _ => return Err(NO_NUMBER),
        }
    }
    match zeros + i64::from(exponent) + i64::from(scale) - fraction.len() as i64 {
        _ if number == 0 => Ok(0),
        ..0 => Err("has too many digits after the point"),
        power => times_ten(if digits.starts_with('-') { -number } else { number }, power),
    }
}

fn write_time(kind: &DataType, time: Time, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let seconds = Some(time.seconds()).filter(|it| SECONDS.contains(it)).ok_or(OUT_OF_RANGE)?;
    let count = |seconds: i64, unit: &TimeUnit| {
        let in_a_second: u32 = match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1_000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000,
        };
        let part = time.nanos() / (1_000_000_000 / in_a_second);
        i64::try_from(i128::from(seconds) * i128::from(in_a_second) + i128::from(part))
            .map_err(|_| OUT_OF_RANGE)
    };
    let (day, of_day) = (seconds.div_euclid(DAY), seconds.rem_euclid(DAY));
    match kind {
        DataType::Timestamp(unit, _) => out.extend(count(seconds, unit)?.to_le_bytes()),
        DataType::Time32(unit) => out.extend((count(of_day, unit)? as i32).to_le_bytes()),
        DataType::Time64(unit) => out.extend(count(of_day, unit)?.to_le_bytes()),
        DataType::Date32 => out.extend((day as i32).to_le_bytes()),
        // Arrow wants whole days here too.
        _ => out.extend((day * DAY * 1000).to_le_bytes()),
    }
    Ok(())
}
