//! Statements, their modifiers, and the forms that end in `end`.

use super::calls::call;
use super::{Parsed, Parser, node, unsupported};
use crate::expression::fault::EXCEPTIONS;
use crate::expression::tree::{Expr, Op};

const CLOSERS: [&str; 6] = ["end", "else", "elsif", "when", "rescue", "ensure"];

impl Parser<'_> {
    pub(super) fn statements(&mut self) -> Parsed {
        let mut all = Vec::new();
        self.skip_separators();
        while !(self.rest.is_empty()
            || self.rest.starts_with([')', '}'])
            || CLOSERS.iter().any(|word| self.sees(word)))
        {
            all.push(self.statement()?);
            if !self.skip_separators() {
                break;
            }
        }
        if all.len() == 1 { Ok(all.remove(0)) } else { node(Op::Sequence, all) }
    }

    pub(super) fn statement(&mut self) -> Parsed {
        let mut done = match self.attempt(Self::spread_targets) {
            Some(slots) => self.spread(slots)?,
            None => self.condition()?,
        };
        loop {
            done = if self.keyword("if") {
                node(Op::If, vec![self.condition()?, done, Op::Nil.into()])?
            } else if self.keyword("unless") {
                node(Op::If, vec![self.condition()?, Op::Nil.into(), done])?
            } else if self.keyword("rescue") {
                node(Op::Rescue(Vec::new()), vec![done, self.condition()?])?
            } else {
                return Ok(done);
            };
        }
    }

    /// `a, b =`
    fn spread_targets(&mut self) -> Option<Vec<usize>> {
        let mut names = vec![self.name()?];
        while self.eat(",") {
            self.skip_spaces();
            names.push(self.name()?);
        }
        (names.len() > 1 && self.eat("="))
            .then(|| names.into_iter().map(|name| self.assignable(name)).collect())
    }

    fn spread(&mut self, slots: Vec<usize>) -> Parsed {
        let mut values = vec![self.operand()?];
        while self.eat(",") {
            values.push(self.operand()?);
        }
        let value = if values.len() == 1 { values.remove(0) } else { node(Op::Array, values)? };
        node(Op::Spread(slots), vec![value])
    }

    /// An expression that may have `and`, `or` and `not`.
    fn condition(&mut self) -> Parsed {
        let mut left = self.negation()?;
        loop {
            let op = if self.keyword("and") {
                Op::And
            } else if self.keyword("or") {
                Op::Or
            } else {
                return Ok(left);
            };
            left = node(op, vec![left, self.negation()?])?;
        }
    }

    fn negation(&mut self) -> Parsed {
        self.skip_lines();
        if self.keyword("not") {
            return node(Op::Not, vec![self.nested(Self::negation)?]);
        }
        self.operand()
    }

    /// What follows `if` or `unless`.
    pub(super) fn branches(&mut self, is_negated: bool) -> Parsed {
        let first = self.condition()?;
        let mut arms = vec![if is_negated { node(Op::Not, vec![first])? } else { first }];
        arms.push(self.consequence()?);
        while !is_negated && self.keyword("elsif") {
            arms.extend([self.condition()?, self.consequence()?]);
        }
        self.last_branch(arms)
    }

    fn consequence(&mut self) -> Parsed {
        if !(self.skip_separators() | self.keyword("then")) {
            return Err(format!("`then` is missing: {}", self.unexpected()));
        }
        self.statements()
    }

    fn last_branch(&mut self, mut arms: Vec<Expr>) -> Parsed {
        arms.push(if self.keyword("else") { self.statements()? } else { Op::Nil.into() });
        self.expect("end")?;
        node(Op::If, arms)
    }

    pub(super) fn case(&mut self) -> Parsed {
        let (mut steps, mut arms) = (Vec::new(), Vec::new());
        self.skip_separators();
        let subject = if self.sees("when") { None } else { Some(self.condition()?) };
        let subject = subject.map(|value| self.stored(value, &mut steps)).transpose()?;
        self.skip_separators();
        while self.keyword("when") {
            let mut tests = Vec::new();
            while tests.is_empty() || self.eat(",") {
                let test = self.operand()?;
                tests.push(match &subject {
                    Some(subject) => call("===", vec![test, subject.clone()])?,
                    None => test,
                });
            }
            arms.extend([node(Op::Or, tests)?, self.consequence()?]);
        }
        steps.push(self.last_branch(arms)?);
        node(Op::Sequence, steps)
    }

    /// What follows `begin`, or the parameters of a block with `do`.
    pub(super) fn guarded(&mut self) -> Parsed {
        let mut body = self.statements()?;
        if self.keyword("rescue") {
            let classes = self.rescued_classes()?;
            // The exception gets no variable, so a use of its name is refused.
            if self.eat("=>") {
                self.skip_spaces();
                self.name();
            }
            body = node(Op::Rescue(classes), vec![body, self.consequence()?])?;
        }
        self.expect("end")?;
        Ok(body)
    }

    fn rescued_classes(&mut self) -> Parsed<Vec<&'static str>> {
        let (mut classes, mut takes_all) = (Vec::new(), false);
        self.skip_spaces();
        while self.rest.starts_with(char::is_uppercase) {
            match self.constant_name() {
                "StandardError" | "Exception" => takes_all = true,
                name => match EXCEPTIONS.iter().find(|known| **known == name) {
                    Some(class) => classes.push(*class),
                    None => return unsupported(format!("rescuing {name}")),
                },
            }
            self.eat(",");
            self.skip_spaces();
        }
        Ok(if takes_all { Vec::new() } else { classes })
    }
}
