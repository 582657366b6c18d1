//! A part of Ruby, compiled at load and evaluated over MessagePack. docs/expressions.md lists it.
//!
//! - An expression gives what Ruby 3.1 gives, raises where Ruby raises, or fails as unsupported.
//!   What can be known to be unsupported at load is refused then.
//! - Nothing is kept from one record to the next, except what depends on the tag alone, and
//!   compiled patterns.
//! - All that a record's expressions make lies in one arena, which the next record reuses.

mod at_load;
mod compare;
mod fault;
mod heap;
mod library;
mod machine;
mod methods;
mod moment;
mod pack;
mod print;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod tree;
mod value;

use bumpalo::Bump;

pub use self::at_load::{evaluate_at_load, length_at_load};
pub use self::fault::{Fault, Outcome};
use self::library::ComputedPatterns;
pub use self::machine::Machine;
use self::machine::PerTag;
use self::methods::Method;
pub use self::print::quote;
use self::syntax::{Parser, Piece, Shared};
pub use self::table::{Key, Table};
use self::tree::{Expr, Op};
pub use self::value::Val;
use crate::event::{Record, Tag};

/// An arena that grew past this is given back.
const MAX_IDLE_BYTES: usize = 1 << 20;

/// Good only for a [`Machine`] that comes from the same [`Compiler`].
#[derive(Debug, Clone)]
pub struct Expression(Expr);

/// Compiles the expressions of one step.
#[derive(Default)]
pub struct Compiler {
    shared: Shared,
    per_tag: usize,
}

impl Compiler {
    /// With `time_is_number`, `time` is Fluentd's EventTime in place of a Time.
    pub fn new(time_is_number: bool) -> Self {
        Self { shared: Shared { time_is_number, ..Shared::default() }, per_tag: 0 }
    }

    /// Takes `@name = value` statements, whose names the expressions after it can use.
    pub fn define(&mut self, source: &str) -> Result<(), String> {
        Parser::new(source, &mut self.shared).definitions().map_err(refusal(source))
    }

    pub fn code(&mut self, source: &str) -> Result<Expression, String> {
        let code = Parser::new(source, &mut self.shared).code().map_err(refusal(source))?;
        Ok(self.finish(code))
    }

    /// Text with `${...}` in it. With `keeps_type`, one that is all of it need not give text.
    pub fn template(&mut self, source: &str, keeps_type: bool) -> Result<Expression, String> {
        let parsed = Parser::new(source, &mut self.shared).template(keeps_type);
        Ok(self.finish(parsed.map_err(refusal(source))?))
    }

    /// Rewrites a Ruby string, in `"..."` or `%Q[...]`, as a template that gives the same text.
    pub fn template_for_string(&mut self, literal: &str) -> Result<String, String> {
        let pieces = Parser::new(literal, &mut self.shared).string_pieces();
        let pieces = pieces.map_err(refusal(literal))?;
        let written = pieces.iter().map(|piece| match piece {
            Piece::Code(_, code) if pieces.len() == 1 => format!("${{({code}).to_s}}"),
            Piece::Code(_, code) => format!("${{{code}}}"),
            Piece::Text(text) => literal_template(&String::from_utf8_lossy(text)),
        });
        Ok(written.collect())
    }

    fn finish(&mut self, expr: Expr) -> Expression {
        let reads_matches = expr.any(&|op| matches!(op, Op::LastMatch));
        Expression(expr.with_shortcuts(reads_matches, &mut self.per_tag))
    }

    /// For the expressions that were compiled so far.
    pub fn evaluator(&self) -> Evaluator {
        Evaluator {
            bump: Bump::new(),
            locals: self.shared.locals,
            tag: None,
            per_tag: vec![PerTag::new(); self.per_tag],
            patterns: ComputedPatterns::default(),
            repeated_map: Vec::new(),
        }
    }
}

/// A template that gives just `text`.
pub fn literal_template(text: &str) -> String {
    text.replace("${", "${'${'}")
}

fn refusal(source: &str) -> impl Fn(String) -> String {
    move |cause| {
        let shown = source.replace(char::is_control, " ");
        format!(
            "cannot compile the Ruby in `{shown}`: {cause}; a `lua` stage can do what expressions cannot"
        )
    }
}

impl Expression {
    pub fn nil() -> Self {
        Self(Op::Nil.into())
    }

    pub fn array(items: Vec<Self>) -> Self {
        Self(Expr::new(Op::Array, items.into_iter().map(|item| item.0).collect()))
    }

    pub fn hash(pairs: Vec<(Self, Self)>) -> Self {
        let parts = pairs.into_iter().flat_map(|(key, value)| [key.0, value.0]);
        Self(Expr::new(Op::Hash, parts.collect()))
    }

    /// Whether its value may differ between records with one tag.
    pub fn is_per_record(&self) -> bool {
        !self.0.is_per_tag(false)
    }
}

/// One worker's memory for evaluating.
pub struct Evaluator {
    bump: Bump,
    locals: usize,
    /// The one that `per_tag` is good for.
    tag: Option<Tag>,
    per_tag: Vec<PerTag>,
    patterns: ComputedPatterns,
    repeated_map: Vec<u8>,
}

impl Evaluator {
    /// To be called before the records of each batch.
    pub fn begin(&mut self, tag: &Tag) {
        if self.tag.as_ref() != Some(tag) {
            self.tag = Some(tag.clone());
            self.per_tag.fill_with(PerTag::new);
        }
    }

    #[inline]
    pub fn machine<'a>(&'a mut self, record: Record<'a>) -> Outcome<Machine<'a>> {
        if self.bump.allocated_bytes() > MAX_IDLE_BYTES {
            self.bump = Bump::new();
        }
        self.bump.reset();
        self.patterns.make_room();
        let machine = Machine::new(record, &self.bump, self.locals, &self.per_tag, &self.patterns);
        machine.record.open_record(&mut self.repeated_map, &machine)?;
        Ok(machine)
    }
}
