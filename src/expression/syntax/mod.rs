//! Parses a part of Ruby, and refuses the rest.
//!
//! What a character means in Ruby depends on what came before it, so there is no list of tokens:
//! each rule asks the scanner for what it could use. Variables get their slots here, and `case`,
//! `||=`, `$1` and the like become simpler forms.

mod at_load;
mod calls;
mod literals;
mod operators;
mod primary;
mod scanner;
mod statements;

pub use literals::Piece;

use super::tree::{Expr, Op};

/// How deep rules and trees may nest. It keeps the parser and the evaluator within their stacks.
const MAX_NESTING: usize = 40;
const MAX_HEIGHT: usize = 80;

type Parsed<T = Expr> = Result<T, String>;

/// What the expressions of one program share.
#[derive(Default)]
pub struct Shared {
    /// The number of slots for variables so far.
    pub locals: usize,
    /// The values of `@names`.
    pub constants: Vec<(String, Expr)>,
    pub time_is_number: bool,
    pub is_at_load: bool,
}

pub struct Parser<'s> {
    rest: &'s str,
    shared: &'s mut Shared,
    /// The variables in sight, innermost last.
    variables: Vec<(String, usize)>,
    nesting: usize,
    blocks: usize,
}

impl<'s> Parser<'s> {
    pub fn new(source: &'s str, shared: &'s mut Shared) -> Self {
        Self { rest: source, shared, variables: Vec::new(), nesting: 0, blocks: 0 }
    }

    pub fn code(mut self) -> Parsed {
        let code = self.statements()?;
        self.finish(code)
    }

    /// Text with `${...}` in it. If that is all there is, its value keeps its type.
    pub fn template(mut self, keeps_type: bool) -> Parsed {
        let mut parts = Vec::new();
        while let Some((text, after)) = self.rest.split_once("${") {
            parts.extend((!text.is_empty()).then(|| Expr::text(text)));
            self.rest = after;
            parts.push(self.statements()?);
            self.expect("}")?;
        }
        parts.extend((!self.rest.is_empty()).then(|| Expr::text(self.rest)));
        match &parts[..] {
            [only] if keeps_type || only.as_text().is_some() => Ok(parts.remove(0)),
            _ => node(Op::Join, parts),
        }
    }

    /// The pieces of a string literal that is all of the source.
    pub fn string_pieces(mut self) -> Parsed<Vec<Piece<'s>>> {
        let (open, close) = if self.take("%Q[") { ('[', ']') } else { ('"', '"') };
        if open == '"' {
            self.expect("\"")?;
        }
        let pieces = self.pieces(open, close, literals::Quoting::Double)?;
        self.finish(pieces)
    }

    /// Statements of the forms `@name = value` and `require "library"`.
    pub fn definitions(mut self) -> Parsed<()> {
        self.skip_separators();
        while !self.rest.is_empty() {
            if self.take("@") {
                let name = self.name().ok_or_else(|| self.unexpected())?;
                self.expect("=")?;
                let value = self.operand()?;
                if !value.is_per_tag(false) || value.any(&|op| matches!(op, Op::Tag(_))) {
                    return Err(format!("the value of @{name} is not a constant"));
                }
                self.shared.constants.push((name.to_owned(), value));
            } else if !matches!(self.statement()?.op, Op::Bool(_)) {
                return Err("only `@name = constant` and `require` can be prepared".to_owned());
            }
            self.skip_separators();
        }
        Ok(())
    }

    fn finish<T>(&mut self, parsed: T) -> Parsed<T> {
        self.skip_lines();
        if self.rest.is_empty() { Ok(parsed) } else { Err(self.unexpected()) }
    }

    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(format!("it nests more than {MAX_NESTING} levels deep"));
        }
        let parsed = rule(self);
        self.nesting -= 1;
        parsed
    }

    fn variable(&self, name: &str) -> Option<usize> {
        self.variables.iter().rfind(|(known, _)| known == name).map(|&(_, slot)| slot)
    }

    /// A new variable, which hides any other of its name.
    fn declare(&mut self, name: &str) -> usize {
        self.variables.push((name.to_owned(), self.shared.locals));
        self.temporary()
    }

    fn assignable(&mut self, name: &str) -> usize {
        self.variable(name).unwrap_or_else(|| self.declare(name))
    }

    fn temporary(&mut self) -> usize {
        self.shared.locals += 1;
        self.shared.locals - 1
    }

    /// Adds to `steps` one that stores `value`, and gives what reads it back.
    fn stored(&mut self, value: Expr, steps: &mut Vec<Expr>) -> Parsed {
        let slot = self.temporary();
        steps.push(node(Op::Assign(slot), vec![value])?);
        Ok(Op::Local(slot).into())
    }
}

fn node(op: Op, args: Vec<Expr>) -> Parsed {
    let expr = Expr::new(op, args);
    if expr.height > MAX_HEIGHT {
        return Err(format!("it has more than {MAX_HEIGHT} operations inside each other"));
    }
    Ok(expr)
}

fn unsupported<T>(what: impl std::fmt::Display) -> Parsed<T> {
    Err(format!("{what} is not supported"))
}
