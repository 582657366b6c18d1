//! `format` and `String#%`, with `%s`, `%d`, `%i`, `%x`, `%X` and `%f`.

use super::number::{in_radix, strict_float, strict_integer};
use crate::expression::fault::{ARGUMENT, Outcome, raise, unsupported};
use crate::expression::machine::Machine;
use crate::expression::value::{Val, utf8};

struct Directive<'f> {
    flags: &'f str,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

/// Reads what follows a `%`. Three digits at most keep the result small.
fn directive(text: &str) -> Option<(Directive<'_>, &str)> {
    let rest = text.trim_start_matches(['-', '+', '0', ' ']);
    let flags = &text[..text.len() - rest.len()];
    let (sizes, rest) = rest.split_at(rest.find(|c: char| c != '.' && !c.is_ascii_digit())?);
    let size = |digits: &str| format!("0{digits}").parse().ok().filter(|&size| size < 1000);
    let (width, precision) = match sizes.split_once('.') {
        Some((width, precision)) => (size(width)?, Some(size(precision)?)),
        None => (size(sizes)?, None),
    };
    let known = if precision.is_some() { "sf" } else { "sfdixX%" };
    let letter = rest.chars().next().filter(|&letter| known.contains(letter))?;
    Some((Directive { flags, width, precision, letter }, &rest[1..]))
}

pub fn check_format(format: &str) -> Result<(), String> {
    let mut rest = format;
    while let Some((_, after)) = rest.split_once('%') {
        (_, rest) = directive(after).ok_or(format!("the format {format:?} is not supported"))?;
    }
    Ok(())
}

pub fn format<'a>(m: &Machine<'a>, mut format: &str, args: &[Val<'a>]) -> Outcome<&'a [u8]> {
    let (mut out, mut args) = (m.items(), args.iter());
    while let Some((before, after)) = format.split_once('%') {
        let Some((directive, rest)) = directive(after) else { return unsupported("this format") };
        let text = match directive.letter {
            '%' => "%".to_owned(),
            _ if let Some(&value) = args.next() => directive.apply(m, value)?,
            _ => return raise(ARGUMENT, "too few arguments"),
        };
        m.append(&mut out, before.as_bytes())?;
        m.append(&mut out, text.as_bytes())?;
        format = rest;
    }
    m.append(&mut out, format.as_bytes())?;
    Ok(out.into_bump_slice())
}

impl Directive<'_> {
    fn apply<'a>(&self, m: &Machine<'a>, value: Val<'a>) -> Outcome<String> {
        let text = match self.letter {
            's' => {
                utf8(m.to_s(value)?)?.chars().take(self.precision.unwrap_or(usize::MAX)).collect()
            }
            'f' => match strict_float(value)? {
                value if value.is_finite() => format!("{value:.*}", self.precision.unwrap_or(6)),
                _ => return unsupported("`%f` of a number that is not finite"),
            },
            'd' | 'i' => strict_integer(value)?.to_string(),
            _ => match strict_integer(value)? {
                ..0 => return unsupported("`%x` of a negative number"),
                value if self.letter == 'X' => in_radix(value, 16).to_uppercase(),
                value => in_radix(value, 16),
            },
        };
        let is_number = self.letter != 's';
        let (sign, digits) = match text.strip_prefix('-') {
            _ if !is_number => ("", &text[..]),
            Some(digits) => ("-", digits),
            None => {
                (["+", " "].into_iter().find(|it| self.flags.contains(it)).unwrap_or(""), &text[..])
            }
        };
        let (width, rest) = (self.width, self.width.saturating_sub(sign.len()));
        Ok(if self.flags.contains('-') {
            format!("{sign}{digits:rest$}")
        } else if is_number && self.flags.contains('0') {
            format!("{sign}{digits:0>rest$}")
        } else {
            format!("{:>width$}", [sign, digits].concat())
        })
    }
}
