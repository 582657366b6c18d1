//! Integer and Float, and numbers from text.

use super::{Answer, Call, object};
use crate::codec::scalar::Number;
use crate::codec::scalar::ruby;
pub use crate::codec::scalar::ruby::{is_space, leading_float};
use crate::expression::fault::{ARGUMENT, Outcome, TYPE, ZERO_DIVISION, raise, unsupported};
use crate::expression::machine::Machine;
use crate::expression::value::{Val, too_large};

pub fn method<'a>(m: &Machine<'a>, this: Val<'a>, call: Call<'a>) -> Answer<'a> {
    let number = this.number().expect("called for numbers");
    let float = number.as_float();
    Ok(match (call.name, this, call.args) {
        (_, _, [Val::Ratio(_)]) => return super::rational::method(m, this, call),
        (
            "+" | "-" | "*" | "/" | "%" | "**" | "modulo" | "div" | "fdiv" | "divmod",
            _,
            &[other],
        ) => {
            let Some(other) = other.number() else {
                let classes = (other.class().0, this.class().0);
                return raise(TYPE, format!("{} can't be coerced into {}", classes.0, classes.1));
            };
            match call.name {
                "fdiv" => Val::Float(float / other.as_float()),
                "div" => floored_quotient(number, other)?,
                "divmod" => {
                    m.array([floored_quotient(number, other)?, operate("%", number, other)?])?
                }
                "modulo" => operate("%", number, other)?,
                sign => operate(sign, number, other)?,
            }
        }
        ("to_f", ..) => Val::Float(float),
        ("to_i" | "truncate", _, []) => Val::Int(this.integer()?),
        ("+@", ..) | ("floor" | "ceil" | "round", Val::Int(_), []) => this,
        ("floor", ..) => Val::Int(Val::Float(float.floor()).integer()?),
        ("ceil", ..) => Val::Int(Val::Float(float.ceil()).integer()?),
        ("round", _, []) => Val::Int(Val::Float(float.round()).integer()?),
        ("round", _, &[digits @ Val::Int(_)]) => round(this, digits.position()?)?,
        ("-@", Val::Int(value), _) => whole(value.checked_neg())?,
        ("-@", ..) => Val::Float(-float),
        ("abs", Val::Int(value), _) => whole(value.checked_abs())?,
        ("abs", ..) => Val::Float(float.abs()),
        ("zero?", ..) => Val::Bool(float == 0.0),
        ("positive?", ..) => Val::Bool(float > 0.0),
        ("negative?", ..) => Val::Bool(float < 0.0),
        ("nan?", ..) => Val::Bool(float.is_nan()),
        ("finite?", ..) => Val::Bool(float.is_finite()),
        ("integer?", ..) => Val::Bool(matches!(this, Val::Int(_))),
        (_, Val::Int(value), _) => return integer_method(m, value, call),
        _ => return object::method(m, this, call),
    })
}

fn integer_method<'a>(m: &Machine<'a>, this: i128, call: Call<'a>) -> Answer<'a> {
    Ok(match (call.name, call.args) {
        ("even?", _) => Val::Bool(this % 2 == 0),
        ("odd?", _) => Val::Bool(this % 2 != 0),
        ("size", _) if i64::try_from(this).is_ok() => Val::Int(8),
        ("chr", _) if let Ok(byte @ ..128) = u8::try_from(this) => m.copied([byte]),
        ("&", &[Val::Int(other)]) => Val::Int(this & other),
        ("|", &[Val::Int(other)]) => Val::Int(this | other),
        ("^", &[Val::Int(other)]) => Val::Int(this ^ other),
        (">>", &[Val::Int(bits @ 0..128)]) => Val::Int(this >> bits),
        ("<<", &[Val::Int(bits @ 0..127)]) => whole(this.checked_mul(1 << bits))?,
        ("[]", [Val::Str(_) | Val::Nil | Val::Symbol(_)]) => return call.args[0].not_a("Integer"),
        ("[]", &[Val::Int(bit @ 0..128)]) => Val::Int(this >> bit & 1),
        ("to_s", &[radix]) => m.copied(in_radix(this, radix_of(radix)?)),
        ("times", _) => {
            (0..this).try_for_each(|count| call.run(m, &[Val::Int(count)]).map(drop))?;
            Val::Int(this)
        }
        _ => return object::method(m, Val::Int(this), call),
    })
}

fn whole<'a>(value: Option<i128>) -> Answer<'a> {
    value.map_or_else(too_large, |value| Ok(Val::Int(value)))
}

pub fn operate<'a>(sign: &str, a: Number, b: Number) -> Answer<'a> {
    if let (Number::Int(a), Number::Int(b)) = (a, b) {
        // Ruby rounds down, so the rest has the sign of the divisor.
        let is_off = || a.checked_rem(b).is_some_and(|rest| rest != 0 && (rest < 0) != (b < 0));
        return whole(match sign {
            "+" => a.checked_add(b),
            "-" => a.checked_sub(b),
            "*" => a.checked_mul(b),
            "**" if b < 0 => return unsupported("a Rational"),
            "**" => u32::try_from(b).ok().and_then(|b| a.checked_pow(b)),
            _ if b == 0 => return raise(ZERO_DIVISION, "divided by 0"),
            "/" => a.checked_div(b).map(|quotient| quotient - i128::from(is_off())),
            _ => a.checked_rem(b).map(|rest| rest + b * i128::from(is_off())),
        });
    }
    let (a, b) = (a.as_float(), b.as_float());
    Ok(Val::Float(match sign {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "**" if a < 0.0 && b.fract() != 0.0 => return unsupported("a Complex"),
        "**" => a.powf(b),
        _ if b == 0.0 => return raise(ZERO_DIVISION, "divided by 0"),
        _ if (a % b) * b < 0.0 => a % b + b,
        _ => a % b,
    }))
}

fn floored_quotient<'a>(a: Number, b: Number) -> Answer<'a> {
    match operate("/", a, b)? {
        _ if b.as_float() == 0.0 => raise(ZERO_DIVISION, "divided by 0"),
        Val::Float(quotient) => Val::Float(quotient.floor()).integer().map(Val::Int),
        whole => Ok(whole),
    }
}

/// Halves go away from zero.
fn round(this: Val<'_>, digits: i64) -> Answer<'_> {
    match (this, digits) {
        (Val::Int(_), 0..) => Ok(this),
        (Val::Float(value), 0) => Val::Float(value.round()).integer().map(Val::Int),
        (Val::Float(value), 1..=14) => {
            let exponent = value.abs().log2().floor() + 1.0;
            let decimals = if exponent > 0.0 { exponent / 4.0 } else { exponent / 3.0 - 1.0 };
            if !value.is_normal() || digits as f64 >= 17.0 - decimals.trunc() {
                return Ok(this);
            }
            let scale = 10_f64.powi(digits as i32);
            let mut scaled = (value.abs() * scale).round();
            if (scaled + 0.5) / scale <= value.abs() {
                scaled += 1.0;
            }
            Ok(Val::Float((scaled / scale).copysign(value)))
        }
        (_, -30..0) => {
            let (value, unit) = (this.integer()?, 10_i128.pow(-digits as u32));
            let rest = value % unit;
            whole((value - rest).checked_add(rest * 2 / unit * unit))
        }
        _ => unsupported(format!("rounding to {digits} digits")),
    }
}

pub fn radix_of(radix: Val<'_>) -> Outcome<u32> {
    match radix.integer()? {
        radix @ 2..=36 => Ok(radix as u32),
        0 => unsupported("the radix 0"),
        _ => raise(ARGUMENT, "invalid radix"),
    }
}

pub fn in_radix(value: i128, radix: u32) -> String {
    let base = u128::from(radix);
    let rests = std::iter::successors(Some(value.unsigned_abs()), |rest| {
        Some(rest / base).filter(|&it| it > 0)
    });
    let digits = rests.filter_map(|rest| char::from_digit((rest % base) as u32, radix));
    digits.chain((value < 0).then_some('-')).collect::<Vec<_>>().into_iter().rev().collect()
}

/// The integer that `text` starts with, and the rest. Without a radix, a prefix decides.
pub fn leading_integer(text: &[u8], radix: Option<u32>) -> Outcome<Option<(i128, &[u8])>> {
    match ruby::leading_integer(text, radix) {
        Some((None, _)) => too_large(),
        found => Ok(found.and_then(|(value, rest)| Some((value?, rest)))),
    }
}

pub fn whole_text(text: &[u8], radix: Option<u32>) -> Outcome<i128> {
    match leading_integer(text, radix)? {
        Some((value, rest)) if rest.iter().all(is_space) => Ok(value),
        _ => raise(ARGUMENT, "invalid value for Integer()"),
    }
}

/// `Integer(value)`
pub fn strict_integer(value: Val<'_>) -> Outcome<i128> {
    match value {
        Val::Str(text) => whole_text(text.get(), None),
        Val::Time(moment) if value.is_a("Time") => Ok(moment.get().time.seconds().into()),
        _ => value.integer(),
    }
}

/// `Float(value)`
pub fn strict_float(value: Val<'_>) -> Outcome<f64> {
    match value {
        Val::Str(text) => match leading_float(text.get()) {
            Some((value, rest)) if rest.iter().all(is_space) => Ok(value),
            Some((_, [b'x' | b'X', ..])) => unsupported("a hexadecimal Float"),
            _ => raise(ARGUMENT, "invalid value for Float()"),
        },
        Val::Ratio(ratio) => ratio.as_float(),
        Val::Time(_) | Val::EventTime(_) => unsupported("Float() of a time"),
        _ => value.number().map_or_else(|| value.not_a("Float"), |number| Ok(number.as_float())),
    }
}
