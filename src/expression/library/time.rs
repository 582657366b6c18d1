//! The methods of Time, DateTime and Date, and of Fluentd's EventTime.

use std::cell::Cell;

use super::{Answer, Call, Ratio, number, object};
use crate::event::Time;
use crate::expression::fault::{ARGUMENT, FLOAT_DOMAIN, Outcome, TYPE, raise, unsupported};
use crate::expression::machine::Machine;
use crate::expression::moment::{Clock, Kind, Moment};
use crate::expression::table::Key;
use crate::expression::value::Val;

const SECOND: i128 = 1_000_000_000;

/// By the digits of the fraction, and then with `Z` or with an offset.
macro_rules! iso_formats {
    ($($fraction:literal)*) => {
        [$([concat!("%FT%T", $fraction, "Z"), concat!("%FT%T", $fraction, "%:z")]),*]
    };
}
const ISO_FORMATS: [[&str; 2]; 10] =
    iso_formats!("" ".%1N" ".%2N" ".%3N" ".%4N" ".%5N" ".%6N" ".%7N" ".%8N" ".%9N");

pub fn method<'a>(m: &Machine<'a>, object: &'a Cell<Moment>, call: Call<'a>) -> Answer<'a> {
    let (this, moment) = (Val::Time(object), object.get());
    let is_time = moment.kind == Kind::Time;
    let print = |moment: Moment, format| {
        let mut text = String::with_capacity(40);
        moment.strftime(format, &mut text).map(|()| m.copied(text))
    };
    let on = |clock| Moment { clock, ..moment };
    let asked = || call.args.first().map_or(Ok(Clock::Local), |&offset| clock(offset));
    let change = |clock| {
        object.set(on(clock));
        this
    };
    Ok(match (call.name, call.args) {
        // A Date compares with numbers as a count of days.
        ("<" | "<=" | ">" | ">=" | "<=>" | "===" | "between?" | "clamp", others)
            if !is_time
                && (call.name == "==="
                    || others.iter().any(|it| it.is_a("Numeric") || it.number().is_some())) =>
        {
            return call.missing(this);
        }
        ("strftime", [format]) => print(moment, format.text()?)?,
        ("iso8601" | "xmlschema", []) if moment.kind == Kind::Date => print(moment, "%F")?,
        ("iso8601" | "xmlschema" | "rfc3339", digits @ ([] | [Val::Int(_)])) => {
            let digits = digits.first().map_or(Ok(0), |digits| digits.position())?;
            let Some(formats) = ISO_FORMATS.get(digits.max(0) as usize) else {
                return call.missing(this);
            };
            print(moment, formats[usize::from(!is_time || moment.clock != Clock::Utc)])?
        }
        ("to_r", _) if !moment.is_finer => Ratio::new(moment.nanos(), SECOND)?.value(m),
        ("to_i" | "tv_sec", []) => Val::Int(moment.time.seconds().into()),
        ("to_f", _) => Val::Float(as_float(moment)),
        ("utc" | "gmtime", _) => change(Clock::Utc),
        ("localtime", _) => change(asked()?),
        ("getutc" | "getgm", _) => m.time(on(Clock::Utc)),
        ("getlocal", _) => m.time(on(asked()?)),
        ("new_offset", [] | [Val::Int(0)]) => m.time(on(Clock::Fixed(0))),
        ("new_offset", [Val::Ratio(days)])
            if let (seconds @ -86_399..86_400, false) = days.times(86_400)? =>
        {
            m.time(on(Clock::Fixed(seconds as i32)))
        }
        ("new_offset", [Val::Str(_)]) if let Ok(clock) = asked() => m.time(on(clock)),
        ("dup" | "clone", _) => m.time(moment),
        ("utc?", _) => Val::Bool(moment.clock == Clock::Utc),
        ("utc_offset" | "gmt_offset", _) => Val::Int(moment.offset()?.into()),
        ("zone", _) if is_time && matches!(moment.clock, Clock::Fixed(_)) => Val::Nil,
        ("zone", _) => print(moment, "%Z")?,
        ("to_time", _) if is_time => this,
        ("to_time", _) if moment.kind == Kind::Date => {
            m.time(midnight(moment, Clock::Local, Kind::Time)?)
        }
        ("to_time", _) => m.time(Moment { kind: Kind::Time, ..moment }),
        ("to_datetime", _) => m.time(as_date_time(moment)?),
        ("to_date", _) => m.time(midnight(moment, Clock::Fixed(0), Kind::Date)?),
        ("rfc2822", _) if is_time && moment.clock == Clock::Utc => {
            print(moment, "%a, %d %b %Y %T -0000")?
        }
        ("rfc2822", _) if is_time => print(moment, "%a, %d %b %Y %T %z")?,
        ("httpdate", _) => print(on(Clock::Utc), "%a, %d %b %Y %T GMT")?,
        ("nsec" | "tv_nsec", _) => Val::Int(moment.time.nanos().into()),
        ("usec", _) => Val::Int((moment.time.nanos() / 1000).into()),
        ("year", _) => Val::Int(moment.civil()?.year().into()),
        ("month" | "mon", _) => Val::Int(moment.civil()?.month().into()),
        ("day" | "mday", _) => Val::Int(moment.civil()?.day().into()),
        ("hour", _) => Val::Int(moment.civil()?.hour().into()),
        ("min", []) => Val::Int(moment.civil()?.minute().into()),
        ("sec", _) => Val::Int(moment.civil()?.second().into()),
        ("wday", _) => Val::Int(moment.civil()?.weekday().to_sunday_zero_offset().into()),
        ("yday", _) => Val::Int(moment.civil()?.day_of_year().into()),
        ("round", digits)
            if let Ok(digits @ 0..=9) = digits.first().map_or(Ok(0), |it| it.size()) =>
        {
            let unit = 10_i128.pow(9 - digits as u32);
            m.time(moved(moment, (moment.nanos() + unit / 2).div_euclid(unit) * unit, false)?)
        }
        ("-", &[other @ Val::Time(earlier)]) if is_time && other.is_a("Time") => {
            Val::Float((moment.nanos() - earlier.get().nanos()) as f64 / 1e9)
        }
        ("+" | "-", &[amount]) if is_time || matches!(amount, Val::Int(_) | Val::Ratio(_)) => {
            let unit = if is_time { SECOND } else { 86_400 * SECOND };
            let (nanos, is_finer) = nanos_of(amount, if call.name == "+" { unit } else { -unit })?;
            m.time(moved(
                moment,
                moment.nanos().saturating_add(nanos),
                is_finer || moment.is_finer,
            )?)
        }
        _ => return object::method(m, this, call),
    })
}

pub fn event_time_method<'a>(m: &Machine<'a>, time: Time, call: Call<'a>) -> Answer<'a> {
    match call.name {
        "to_f" => Ok(Val::Float(time.as_float())),
        "to_r" => Ok(Ratio::new(Moment::local(time).nanos(), SECOND)?.value(m)),
        "sec" => Ok(Val::Int(time.seconds().into())),
        "nsec" => Ok(Val::Int(time.nanos().into())),
        "to_time" => Ok(m.time(Moment::local(time))),
        "class" | "is_a?" | "kind_of?" | "instance_of?" | "inspect" | "dup" | "clone"
        | "itself" | "freeze" | "tap" | "then" | "yield_self" => {
            object::method(m, Val::EventTime(time), call)
        }
        _ if call.method.classes.contains('i') => {
            number::method(m, Val::Int(time.seconds().into()), call)
        }
        _ => call.missing(Val::EventTime(time)),
    }
}

pub fn as_float(moment: Moment) -> f64 {
    match moment.time.nanos() {
        _ if moment.is_finer => moment.time.as_float(),
        0 => moment.time.seconds() as f64,
        _ => moment.nanos() as f64 / 1e9,
    }
}

fn moved(moment: Moment, nanos: i128, is_finer: bool) -> Outcome<Moment> {
    Ok(Moment { time: Moment::from_nanos(nanos)?.time, is_finer, ..moment })
}

pub fn as_date_time(moment: Moment) -> Outcome<Moment> {
    Ok(Moment { clock: Clock::Fixed(moment.offset()?), kind: Kind::DateTime, ..moment })
}

/// The start of the same day of the calendar, on another clock.
pub fn midnight(moment: Moment, clock: Clock, kind: Kind) -> Outcome<Moment> {
    let start = clock.zone().to_timestamp(moment.civil()?.date().into()).or_else(unsupported)?;
    Ok(Moment { time: start.into(), clock, kind, is_finer: false })
}

/// `amount` times `unit` nanoseconds, rounded down, and whether that dropped anything. A float
/// counts with its exact binary value, as in Ruby.
fn nanos_of(amount: Val<'_>, unit: i128) -> Outcome<(i128, bool)> {
    match amount {
        Val::Int(count) => Ok((count.saturating_mul(unit), false)),
        Val::Ratio(ratio) => ratio.times(unit),
        Val::EventTime(time) => {
            Ok((Moment::local(time).nanos().saturating_mul(unit) / SECOND, false))
        }
        Val::Float(count) if !count.is_finite() => raise(FLOAT_DOMAIN, count),
        Val::Float(count) => {
            const BITS: i32 = 90;
            let fraction = (count.fract() * 2_f64.powi(BITS)) as i128 * unit;
            let nanos = (count as i128).saturating_mul(unit).saturating_add(fraction >> BITS);
            Ok((nanos, fraction & ((1 << BITS) - 1) != 0))
        }
        _ => raise(TYPE, format!("can't convert {} into an exact number", amount.class().0)),
    }
}

/// `Time.at`
pub fn at<'a>(m: &Machine<'a>, args: &[Val<'a>]) -> Outcome<Moment> {
    let (args, zone) = match *args {
        [ref args @ .., Val::Hash(options)] if !args.is_empty() => {
            (args, options.get(Key::of(Val::Symbol(b"in"), m)?, m)?)
        }
        _ => (args, None),
    };
    let moment = match *args {
        [this @ Val::Time(moment)] if this.is_a("Time") => moment.get(),
        _ => {
            let unit = match args.get(2) {
                None | Some(Val::Symbol(b"usec" | b"microsecond")) => 1000,
                Some(Val::Symbol(b"millisecond")) => 1_000_000,
                Some(Val::Symbol(b"nsec" | b"nanosecond")) => 1,
                Some(_) => return raise(ARGUMENT, "unexpected unit"),
            };
            let seconds = nanos_of(args[0], SECOND)?;
            let more = args.get(1).map_or(Ok((0, false)), |&more| nanos_of(more, unit))?;
            let is_finer = seconds.1 || more.1;
            Moment { is_finer, ..Moment::from_nanos(seconds.0.saturating_add(more.0))? }
        }
    };
    Ok(Moment { clock: zone.map_or(Ok(moment.clock), clock)?, ..moment })
}

/// From seconds, `+09:00` or `UTC`.
fn clock(offset: Val<'_>) -> Outcome<Clock> {
    let seconds = match offset {
        Val::Nil => return Ok(Clock::Local),
        Val::Str(text) => match text.get() {
            b"UTC" | b"Z" | b"-00:00" => return Ok(Clock::Utc),
            [b'A'..=b'Y'] | [_, _, _, b':', _, _, b':', _, _] => return unsupported("this offset"),
            text => match crate::event::numeric_offset(text) {
                Some((seconds, [])) => seconds.into(),
                _ => {
                    return raise(
                        ARGUMENT,
                        "\"+HH:MM\", \"-HH:MM\" or \"UTC\" expected for utc_offset",
                    );
                }
            },
        },
        Val::Ratio(_) => return unsupported("this offset"),
        _ => offset.integer()?,
    };
    match seconds {
        -86_399..=86_399 => Ok(Clock::Fixed(seconds as i32)),
        _ => raise(ARGUMENT, "utc_offset out of range"),
    }
}

impl<'a> Machine<'a> {
    /// `Time.at(value.to_f)`
    pub fn time_of(&self, value: Val<'a>) -> Outcome<Time> {
        let seconds = match value {
            Val::Nil => 0.0,
            Val::Str(text) => number::leading_float(text.get()).map_or(0.0, |it| it.0),
            Val::Time(moment) => as_float(moment.get()),
            Val::EventTime(time) => time.as_float(),
            _ => number::strict_float(value)?,
        };
        Ok(at(self, &[Val::Float(seconds)])?.time)
    }
}
