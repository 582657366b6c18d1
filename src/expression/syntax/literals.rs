//! Numbers, strings, symbols and regular expressions.

use std::sync::Arc;

use super::calls::function;
use super::scanner::is_in_name;
use super::{Parsed, Parser, node, unsupported};
use crate::expression::tree::{Expr, Op, Pattern};

pub enum Piece<'s> {
    Text(Vec<u8>),
    /// What stands in `#{...}`, parsed and as written.
    Code(Expr, &'s str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    Single,
    Double,
    Regex,
}

impl<'s> Parser<'s> {
    pub(super) fn number(&mut self) -> Option<Parsed> {
        let start = self.rest;
        let digits_follow = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
        digits_follow(start.strip_prefix('-').unwrap_or(start)).then_some(())?;
        let sign = if self.take("-") { -1 } else { 1 };
        self.take_while(is_in_name);
        if self.rest.strip_prefix('.').is_some_and(digits_follow) {
            self.take(".");
            self.take_while(is_in_name);
        }
        if self.since(start).ends_with(['e', 'E']) && !self.since(start).contains('x') {
            _ = self.take("-") || self.take("+");
            self.take_while(is_in_name);
        }
        let text = self.since(start).replace('_', "");
        let whole = match text.trim_start_matches('-') {
            digits if let Some(hex) = digits.strip_prefix("0x") => i128::from_str_radix(hex, 16),
            digits if let Some(bits) = digits.strip_prefix("0b") => i128::from_str_radix(bits, 2),
            digits => i128::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
        };
        Some(match (whole, text.parse()) {
            (Ok(whole), _) => Ok(Op::Int(sign * whole).into()),
            (_, Ok(float)) if text.contains(['.', 'e', 'E']) => Ok(Op::Float(float).into()),
            _ => unsupported(format!("the number {text}")),
        })
    }

    pub(super) fn quoted_literal(&mut self) -> Option<Parsed> {
        let (kind, open) = self.attempt(|parser| match parser.next_char()? {
            '"' => Some(('Q', '"')),
            '\'' => Some(('q', '\'')),
            '/' => Some(('r', '/')),
            ':' if !parser.rest.starts_with(':') => Some((':', ':')),
            '%' => match parser.next_char()? {
                kind @ ('Q' | 'q' | 'r' | 'w') => Some((kind, parser.next_char()?)),
                open => Some(('Q', open)),
            }
            .filter(|(_, open)| open.is_ascii_punctuation()),
            _ => None,
        })?;
        Some(if kind == ':' { self.symbol() } else { self.quoted(kind, open) })
    }

    fn quoted(&mut self, kind: char, open: char) -> Parsed {
        let close = "([{<".find(open).map_or(open, |at| char::from(b")]}>"[at]));
        let quoting = match kind {
            'Q' => Quoting::Double,
            'r' => Quoting::Regex,
            _ => Quoting::Single,
        };
        let parts = self.pieces(open, close, quoting)?.into_iter().map(|piece| match piece {
            Piece::Text(text) => Expr::text(text),
            Piece::Code(code, _) => Expr::new(Op::Sequence, vec![code]),
        });
        let mut parts: Vec<_> = parts.collect();
        let string = match &parts[..] {
            [] => Expr::text(""),
            [Expr { op: Op::Text(_), .. }] => parts.remove(0),
            _ => node(Op::Join, parts)?,
        };
        match (kind, string.as_text()) {
            ('r', Some(source)) => regex(source, self.take_while(|c| c.is_ascii_lowercase())),
            ('r', None) => match self.take_while(|c| c.is_ascii_lowercase()) {
                flags if flags.contains('o') => unsupported("the flag `o` after `#{...}`"),
                flags => function("regex.new", vec![string, Expr::text(known_flags(flags)?)]),
            },
            ('w', Some(words)) if words.contains('\\') => unsupported("a backslash in `%w`"),
            ('w', Some(words)) => {
                node(Op::Array, words.split_ascii_whitespace().map(Expr::text).collect())
            }
            _ => Ok(string),
        }
    }

    fn symbol(&mut self) -> Parsed {
        let name = match self.rest.starts_with(['"', '\'']) {
            true => self.primary()?.as_text().map(str::to_owned),
            false => self.symbol_name().map(str::to_owned),
        };
        name.map(|name| Op::Symbol(name.into_bytes().into()).into())
            .ok_or_else(|| self.unexpected())
    }

    pub(super) fn symbol_name(&mut self) -> Option<&'s str> {
        self.method_name().or_else(|| ["+", "-", "*", "[]"].into_iter().find(|it| self.take(it)))
    }

    /// Reads up to the `close` that matches the `open` which was just taken.
    pub(super) fn pieces(
        &mut self,
        open: char,
        close: char,
        quoting: Quoting,
    ) -> Parsed<Vec<Piece<'s>>> {
        let (mut pieces, mut text, mut depth) = (Vec::new(), Vec::new(), 0);
        let push = |text: &mut Vec<u8>, c: char| text.extend(c.encode_utf8(&mut [0; 4]).bytes());
        loop {
            match self.next_char().ok_or_else(|| format!("a closing {close} is missing"))? {
                c if c == close && depth == 0 => break,
                '\\' => match (self.next_char().ok_or_else(|| self.unexpected())?, quoting) {
                    (c, Quoting::Double) => self.escape(c, &mut text)?,
                    (c, Quoting::Single) if [open, close, '\\'].contains(&c) => push(&mut text, c),
                    ('/', Quoting::Regex) if close == '/' => text.push(b'/'),
                    (c, _) => ['\\', c].into_iter().for_each(|c| push(&mut text, c)),
                },
                '#' if quoting != Quoting::Single && self.take("{") => {
                    pieces.extend((!text.is_empty()).then(|| Piece::Text(text.split_off(0))));
                    let start = self.rest;
                    pieces.push(Piece::Code(self.statements()?, self.since(start)));
                    self.expect("}")?;
                }
                '#' if quoting != Quoting::Single
                    && let Some(after) = self.rest.strip_prefix(['$', '@'])
                    && after.starts_with(is_in_name) =>
                {
                    return unsupported("a variable after `#` without braces");
                }
                c => {
                    depth += i32::from(c == open) - i32::from(c == close);
                    push(&mut text, c);
                }
            }
        }
        pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
        Ok(pieces)
    }

    /// `letter` follows a backslash between double quotes.
    fn escape(&mut self, letter: char, out: &mut Vec<u8>) -> Parsed<()> {
        let wrong = || format!("the escape `\\{letter}` is wrong or not supported");
        let character = match letter {
            '\n' => return Ok(()),
            'x' => return self.digits(16, 2, None).map(|it| out.push(it as u8)).ok_or_else(wrong),
            '0'..='7' => {
                out.extend(self.digits(8, 2, letter.to_digit(8)).map(|code| code as u8));
                return Ok(());
            }
            'u' if self.take("{") => {
                self.digits(16, 6, None).filter(|_| self.take("}")).and_then(char::from_u32)
            }
            'u' => self.digits(16, 4, None).and_then(char::from_u32),
            'c' | 'C' | 'M' => None,
            _ => Some(
                "abefnrstv"
                    .find(letter)
                    .map_or(letter, |at| b"\x07\x08\x1b\x0c\n\r \t\x0b"[at].into()),
            ),
        };
        out.extend(character.ok_or_else(wrong)?.encode_utf8(&mut [0; 4]).bytes());
        Ok(())
    }

    fn digits(&mut self, radix: u32, most: usize, mut value: Option<u32>) -> Option<u32> {
        for _ in 0..most {
            let Some(digit) = self.attempt(|parser| parser.next_char()?.to_digit(radix)) else {
                break;
            };
            value = Some(value.unwrap_or(0) * radix + digit);
        }
        value
    }
}

pub fn regex(source: &str, flags: &str) -> Parsed {
    Ok(Op::Regex(Arc::new(Pattern::new(source, &known_flags(flags)?)?)).into())
}

fn known_flags(flags: &str) -> Parsed<String> {
    if let Some(flag) = flags.chars().find(|flag| !"mixou".contains(*flag)) {
        return unsupported(format!("the flag `{flag}` of a regular expression"));
    }
    Ok("mix".chars().filter(|&flag| flags.contains(flag)).collect())
}
