//! A compiled expression, and the shortcuts that are worked out once at load.

use std::ops::Range;
use std::sync::Arc;

use super::methods::Method;
use crate::event::Regex;

#[derive(Debug, Clone)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    /// Bounded by the parser, and with it every recursion over the tree.
    pub height: usize,
}

#[derive(Debug, Clone)]
pub enum Op {
    Nil,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Box<[u8]>),
    Symbol(Box<[u8]>),
    Regex(Arc<Pattern>),
    Class(&'static str),
    /// The arguments as text, one after the other.
    Join,
    Array,
    /// The only argument of a call: an array of the real ones.
    Splat,
    /// Keys and values take turns.
    Hash,
    Range {
        excludes_end: bool,
    },
    Record,
    Time,
    EventTime,
    Tag(TagForm),
    LastMatch,
    Local(usize),
    Assign(usize),
    /// Spreads an array over variables.
    Spread(Vec<usize>),
    Sequence,
    /// Conditions and results take turns, and the last is for `else`.
    If,
    And,
    Or,
    Not,
    /// The second argument stands in if the first raises one of these classes. None means any.
    Rescue(Vec<&'static str>),
    Next,
    /// The receiver comes first, and the block, if there is one, last.
    Call {
        method: &'static Method,
        skips_nil: bool,
    },
    Function(&'static Method),
    Block {
        parameters: Vec<usize>,
        locals: Range<usize>,
    },
    /// Keys into nested maps of the record. If the way leads through anything else, the argument
    /// says what that means.
    Field(Vec<Box<[u8]>>),
    /// The argument depends on nothing but the tag, and its value is kept in this slot.
    PerTag(usize),
}

#[derive(Debug, Clone, Copy)]
pub enum TagForm {
    Whole,
    Parts,
    Prefixes,
    Suffixes,
}

#[derive(Debug)]
pub struct Pattern {
    pub regex: Regex,
    pub source: String,
    pub flags: String,
}

impl Pattern {
    /// `flags` are some of `mix`, in that order.
    pub fn new(source: &str, flags: &str) -> Result<Self, String> {
        let regex = Regex::new(&format!("/{source}/{flags}"))?;
        Ok(Self { regex, source: source.to_owned(), flags: flags.to_owned() })
    }

    /// As it stands within another. `None` where Ruby would rewrite it.
    pub fn to_s(&self) -> Option<String> {
        let off = "mix".replace(|flag| self.flags.contains(flag), "");
        let is_plain = !self.source.starts_with("(?") && !self.source.contains(['/', '\n']);
        let sign = if off.is_empty() { "" } else { "-" };
        is_plain.then(|| format!("(?{}{sign}{off}:{})", self.flags, self.source))
    }
}

impl From<Op> for Expr {
    fn from(op: Op) -> Self {
        Self::new(op, Vec::new())
    }
}

impl Expr {
    pub fn new(op: Op, args: Vec<Self>) -> Self {
        Self { op, height: 1 + args.iter().map(|arg| arg.height).max().unwrap_or(0), args }
    }

    pub fn text(bytes: impl AsRef<[u8]>) -> Self {
        Op::Text(bytes.as_ref().into()).into()
    }

    pub fn as_text(&self) -> Option<&str> {
        let Op::Text(text) = &self.op else { return None };
        str::from_utf8(text).ok()
    }

    pub fn any(&self, test: &impl Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.args.iter().any(|arg| arg.any(test))
    }

    /// Whether the tag decides its value, and working it out has no other effect.
    pub fn is_per_tag(&self, reads_matches: bool) -> bool {
        !self.any(&|op| match op {
            Op::Record | Op::Time | Op::EventTime | Op::LastMatch | Op::Field(_) => true,
            Op::Local(_) | Op::Assign(_) | Op::Spread(_) | Op::Next => true,
            Op::Function(function) => function.varies,
            Op::Regex(_) => reads_matches,
            Op::Call { method, .. } => {
                reads_matches && (method.name.contains("sub") || method.name == "match")
            }
            _ => false,
        })
    }

    /// Puts in [`Op::Field`] and [`Op::PerTag`]. `slots` counts the latter.
    pub fn with_shortcuts(mut self, reads_matches: bool, slots: &mut usize) -> Self {
        let is_work = !self.args.is_empty() || matches!(self.op, Op::Tag(_) | Op::Function(_));
        let is_value = !matches!(self.op, Op::Block { .. } | Op::Range { .. } | Op::Splat);
        if is_work && is_value && self.is_per_tag(reads_matches) {
            *slots += 1;
            return Self::new(Op::PerTag(*slots - 1), vec![self]);
        }
        if let Some(keys) = self.field().filter(|keys| !keys.is_empty()) {
            return Self::new(Op::Field(keys), vec![self]);
        }
        let args = self.args.into_iter().map(|arg| arg.with_shortcuts(reads_matches, slots));
        self.args = args.collect();
        self
    }

    fn field(&self) -> Option<Vec<Box<[u8]>>> {
        match self.op {
            Op::Record => Some(Vec::new()),
            Op::Call { method, .. }
                if method.name == "dig" || method.name == "[]" && self.args.len() == 2 =>
            {
                let mut keys = self.args[0].field()?;
                for key in &self.args[1..] {
                    keys.push(key.as_text()?.as_bytes().into());
                }
                Some(keys)
            }
            _ => None,
        }
    }
}
