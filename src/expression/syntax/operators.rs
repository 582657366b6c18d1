//! Operators, by Ruby's precedence, and assignments.

use super::calls::{call, group, refuse_change};
use super::{Parsed, Parser, node};
use crate::expression::tree::{Expr, Op};

/// A sign stands before those that are its start. Higher levels bind tighter.
#[rustfmt::skip]
const BINARY: [(&str, u8); 25] = [
    ("...", 1), ("..", 1), ("||", 2), ("&&", 3),
    ("<=>", 4), ("===", 4), ("==", 4), ("!=", 4), ("=~", 4), ("!~", 4),
    ("<<", 8), (">>", 8), ("<=", 5), (">=", 5), ("<", 5), (">", 5),
    ("|", 6), ("^", 6), ("&", 7), ("+", 9), ("-", 9), ("**", POWER), ("*", 10), ("/", 10), ("%", 10),
];
const POWER: u8 = 11;

impl Parser<'_> {
    /// An expression that can be an argument.
    pub(super) fn operand(&mut self) -> Parsed {
        self.nested(|parser| {
            let mut arms = vec![parser.binary(0)?];
            while parser.eat("?") {
                arms.push(parser.operand()?);
                parser.expect(":")?;
                arms.push(parser.binary(0)?);
            }
            if arms.len() == 1 { Ok(arms.remove(0)) } else { node(Op::If, arms) }
        })
    }

    fn binary(&mut self, least: u8) -> Parsed {
        let mut left = self.unary()?;
        loop {
            self.skip_spaces();
            let next = BINARY.iter().find(|(sign, _)| self.rest.starts_with(sign));
            let Some(&(sign, level)) = next.filter(|(_, level)| *level >= least) else {
                return Ok(left);
            };
            self.take(sign);
            self.skip_lines();
            let right = if sign.starts_with("..") && self.rest.starts_with([']', ')']) {
                Op::Nil.into()
            } else {
                self.nested(|parser| parser.binary(level + u8::from(level != POWER)))?
            };
            left = self.combine(sign, left, right)?;
        }
    }

    fn combine(&mut self, sign: &str, mut left: Expr, right: Expr) -> Parsed {
        match (sign, &left.op) {
            ("||", Op::Or) | ("&&", Op::And) => {
                left.args.push(right);
                node(left.op, left.args)
            }
            ("||", _) => node(Op::Or, vec![left, right]),
            ("&&", _) => node(Op::And, vec![left, right]),
            (".." | "...", _) => node(Op::Range { excludes_end: sign == "..." }, vec![left, right]),
            ("!~", _) => node(Op::Not, vec![call("=~", vec![left, right])?]),
            // With the pattern on the left, its named groups become variables.
            ("=~", Op::Regex(pattern)) if pattern.regex.group_names().any(|it| it.is_some()) => {
                let (pattern, mut steps) = (pattern.clone(), Vec::new());
                let position = self.stored(call("=~", vec![left, right])?, &mut steps)?;
                for name in pattern.regex.group_names().flatten() {
                    let value = group(Expr::text(name))?;
                    steps.push(node(Op::Assign(self.assignable(name)), vec![value])?);
                }
                steps.push(position);
                node(Op::Sequence, steps)
            }
            _ => call(sign, vec![left, right]),
        }
    }

    fn unary(&mut self) -> Parsed {
        self.skip_lines();
        if self.take("!") {
            return node(Op::Not, vec![self.nested(Self::unary)?]);
        }
        if self.rest.starts_with("..") {
            return Ok(Op::Nil.into());
        }
        if self.take("+") {
            return call("+@", vec![self.nested(Self::unary)?]);
        }
        // In `-2.abs` the sign belongs to the number, and in `-2 ** 2` it does not.
        let negative = self.attempt(|parser| {
            parser.rest.starts_with('-').then_some(())?;
            parser.number().filter(|_| !parser.rest.trim_start().starts_with("**"))
        });
        if let Some(number) = negative {
            return self.calls_on(number?);
        }
        if self.take("-") {
            return call("-@", vec![self.nested(|parser| parser.binary(POWER))?]);
        }
        let receiver = self.primary()?;
        self.calls_on(receiver)
    }

    /// Takes `=`, which gives an empty sign, or `||=` and the like.
    pub(super) fn assignment_sign(&mut self) -> Option<&'static str> {
        self.attempt(|parser| {
            parser.skip_spaces();
            let signs = ["||", "&&", "+", "-", "*", "/", "%", ""];
            let sign = signs.into_iter().find(|sign| parser.take(sign))?;
            (parser.take("=") && !parser.rest.starts_with(['=', '~', '>'])).then_some(sign)
        })
    }

    fn assigned_value(&mut self) -> Parsed {
        let value = self.operand()?;
        if !self.keyword("rescue") {
            return Ok(value);
        }
        node(Op::Rescue(Vec::new()), vec![value, self.operand()?])
    }

    fn assignment(&mut self, sign: &str, read: Expr, write: impl FnOnce(Expr) -> Parsed) -> Parsed {
        let value = self.assigned_value()?;
        match sign {
            "" => write(value),
            "||" | "&&" => self.combine(sign, read, write(value)?),
            _ => write(call(sign, vec![read, value])?),
        }
    }

    pub(super) fn assign_variable(&mut self, name: &str, sign: &str) -> Parsed {
        let slot = self.assignable(name);
        self.assignment(sign, Op::Local(slot).into(), |value| node(Op::Assign(slot), vec![value]))
    }

    /// `place` is the receiver and the key.
    pub(super) fn assign_item(&mut self, mut place: Vec<Expr>, sign: &str) -> Parsed {
        let mut steps = Vec::new();
        refuse_change(&place[0])?;
        if !sign.is_empty() {
            let stored = place.into_iter().map(|part| self.stored(part, &mut steps));
            place = stored.collect::<Parsed<_>>()?;
        }
        let read = if sign.is_empty() { Op::Nil.into() } else { call("[]", place.clone())? };
        steps.push(self.assignment(sign, read, |value| {
            place.push(value);
            call("[]=", place)
        })?);
        node(Op::Sequence, steps)
    }
}
