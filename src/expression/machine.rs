//! Evaluates trees for one record.

use std::cell::{Cell, OnceCell};

use bumpalo::Bump;

use super::fault::{ARGUMENT, Fault, Outcome, raise, unsupported};
use super::heap::{BYTES_PER_STEP, Heap, Items};
use super::library::{self, Call, ComputedPatterns};
use super::moment::Moment;
use super::table::{Key, Table};
use super::tree::{Expr, Op, TagForm};
use super::value::{Bounds, Source, Val};
use crate::event::Record;
use crate::event::msgpack::Value;

/// The packed value of an [`Op::PerTag`], or `None` if it has no packed form.
pub type PerTag = OnceCell<Option<Box<[u8]>>>;

pub struct Machine<'a> {
    pub heap: Heap<'a>,
    pub record: &'a Table<'a>,
    original: Record<'a>,
    time: OnceCell<Val<'a>>,
    /// `$~`
    pub(super) last_match: Cell<Val<'a>>,
    /// What `next` gives its block.
    next_value: Cell<Val<'a>>,
    locals: &'a [Cell<Val<'a>>],
    per_tag: &'a [PerTag],
    pub(super) patterns: &'a ComputedPatterns,
}

impl<'a> std::ops::Deref for Machine<'a> {
    type Target = Heap<'a>;

    #[inline]
    fn deref(&self) -> &Heap<'a> {
        &self.heap
    }
}

impl<'a> Machine<'a> {
    #[inline]
    pub(super) fn new(
        record: Record<'a>,
        bump: &'a Bump,
        locals: usize,
        per_tag: &'a [PerTag],
        patterns: &'a ComputedPatterns,
    ) -> Self {
        let heap = Heap::new(bump, record.size());
        Self {
            record: bump.alloc(Table::packed(Source { value: record.body(), depth: 0 }, &heap)),
            heap,
            original: record,
            time: OnceCell::new(),
            last_match: Val::Nil.into(),
            next_value: Val::Nil.into(),
            locals: bump.alloc_slice_fill_with(locals, |_| Cell::new(Val::Nil)),
            per_tag,
            patterns,
        }
    }

    #[inline]
    pub fn value(&self, expression: &'a super::Expression) -> Outcome<Val<'a>> {
        self.last_match.set(Val::Nil);
        self.eval(&expression.0)
    }

    fn eval(&self, expr: &'a Expr) -> Outcome<Val<'a>> {
        let args = &expr.args[..];
        Ok(match &expr.op {
            Op::Nil => Val::Nil,
            Op::Bool(value) => Val::Bool(*value),
            Op::Int(value) => Val::Int(*value),
            Op::Float(value) => Val::Float(*value),
            Op::Text(text) => self.string(text),
            Op::Symbol(name) => Val::Symbol(name),
            Op::Regex(pattern) => Val::Regex(pattern),
            Op::Class(name) => Val::Class(name),
            Op::Record => Val::Hash(self.record),
            Op::Time => {
                *self.time.get_or_init(|| self.heap.time(Moment::local(self.original.entry.time)))
            }
            Op::EventTime => Val::EventTime(self.original.entry.time),
            Op::LastMatch => self.last_match.get(),
            Op::Local(slot) => self.locals[*slot].get(),
            Op::Field(keys) => return self.field(keys, &args[0]),
            Op::PerTag(slot) => return self.per_tag(*slot, &args[0]),
            Op::Join => return self.join(args),
            Op::Call { method, skips_nil } => {
                let receiver = self.eval(&args[0])?;
                if *skips_nil && receiver.is_nil() {
                    return Ok(Val::Nil);
                }
                return library::method(self, receiver, self.call(method, &args[1..])?);
            }
            Op::Function(function) => return library::function(self, self.call(function, args)?),
            Op::Not => Val::Bool(!self.eval(&args[0])?.is_true()),
            Op::And | Op::Or | Op::Sequence => {
                let mut value = Val::Nil;
                for arg in args {
                    value = self.eval(arg)?;
                    if matches!((&expr.op, value.is_true()), (Op::And, false) | (Op::Or, true)) {
                        break;
                    }
                }
                value
            }
            Op::If => {
                let (arms, otherwise) = args.as_chunks();
                for [condition, result] in arms {
                    if self.eval(condition)?.is_true() {
                        return self.eval(result);
                    }
                }
                return self.eval(&otherwise[0]);
            }
            _ => return self.eval_rare(expr),
        })
    }

    #[inline(never)]
    fn eval_rare(&self, expr: &'a Expr) -> Outcome<Val<'a>> {
        let args = &expr.args[..];
        match &expr.op {
            Op::Array => self.try_array(args.iter().map(|item| self.eval(item))),
            Op::Hash => {
                let pair = |[key, value]: &'a [Expr; 2]| Ok((self.eval(key)?, self.eval(value)?));
                Table::of(args.as_chunks().0.iter().map(pair), self).map(Val::Hash)
            }
            &Op::Range { excludes_end } => {
                let (start, end) = (self.eval(&args[0])?, self.eval(&args[1])?);
                if !start.is_nil() && !end.is_nil() && self.order(start, end, 0)?.is_none() {
                    return raise(ARGUMENT, "bad value for range");
                }
                Ok(Val::Range(self.bump.alloc(Bounds { start, end, excludes_end })))
            }
            Op::Tag(form) => self.tag(*form),
            Op::Assign(slot) => self.eval(&args[0]).inspect(|&value| self.locals[*slot].set(value)),
            Op::Spread(slots) => self.eval(&args[0]).inspect(|&value| self.spread(value, slots)),
            Op::Rescue(classes) => self.eval(&args[0]).or_else(|fault| match *fault {
                Fault::Raised { class, .. } if classes.is_empty() || classes.contains(&class) => {
                    self.eval(&args[1])
                }
                _ => Err(fault),
            }),
            Op::Next => {
                self.next_value.set(match args {
                    [] => Val::Nil,
                    [one] => self.eval(one)?,
                    _ => self.try_array(args.iter().map(|item| self.eval(item)))?,
                });
                Err(Box::new(Fault::Next))
            }
            Op::Splat => unsupported("this use of `*`"),
            _ => unreachable!("only a method runs a block"),
        }
    }

    #[inline]
    fn call(&self, method: &'static super::Method, args: &'a [Expr]) -> Outcome<Call<'a>> {
        let (block, args) = match args.split_last() {
            Some((block @ Expr { op: Op::Block { .. }, .. }, others)) => (Some(block), others),
            _ => (None, args),
        };
        self.charge(1)?;
        if let [Expr { op: Op::Splat, args: array, .. }] = args {
            let args = library::items_of(self, self.eval(&array[0])?)?;
            return Ok(Call { method, name: method.name, args, block });
        }
        let values = self.bump.alloc_slice_fill_copy(args.len(), Val::Nil);
        for (value, arg) in values.iter_mut().zip(args) {
            *value = self.eval(arg)?;
        }
        Ok(Call { method, name: method.name, args: values, block })
    }

    #[inline]
    fn field(&self, keys: &'a [Box<[u8]>], the_long_way: &'a Expr) -> Outcome<Val<'a>> {
        let mut value = Val::Hash(self.record);
        for key in keys {
            let Val::Hash(table) = value else { return self.eval(the_long_way) };
            value = table.item(Key::Text(key), self)?;
        }
        Ok(value)
    }

    #[inline]
    fn per_tag(&self, slot: usize, expr: &'a Expr) -> Outcome<Val<'a>> {
        let Some(kept) = self.per_tag.get(slot) else { return self.eval(expr) };
        if let Some(Some(packed)) = kept.get() {
            return Ok(self.view(Value::trusted(packed), 0));
        }
        let value = self.eval(expr)?;
        kept.get_or_init(|| {
            let mut packed = Vec::new();
            self.pack(value, &mut packed).ok()?;
            self.survives_packing(value).ok()?.then(|| packed.into())
        });
        Ok(value)
    }

    fn join(&self, parts: &'a [Expr]) -> Outcome<Val<'a>> {
        let mut text = Items::with_capacity_in(64, self.bump);
        for part in parts {
            let more = match &part.op {
                Op::Text(text) => text,
                _ => self.to_s(self.eval(part)?)?,
            };
            self.append(&mut text, more)?;
        }
        self.charge(text.len() / BYTES_PER_STEP)?;
        Ok(self.string(text.into_bump_slice()))
    }

    fn tag(&self, form: TagForm) -> Outcome<Val<'a>> {
        let tag: &'a str = self.original.tag();
        // Like `split`, which leaves out empty parts at the end.
        let kept = tag.trim_end_matches('.');
        let mut start = 0;
        let parts = kept.split_terminator('.').map(|part| {
            let (from, to) = (start, start + part.len());
            start = to + 1;
            match form {
                TagForm::Prefixes => &kept.as_bytes()[..to],
                TagForm::Suffixes => &kept.as_bytes()[from..],
                _ => part.as_bytes(),
            }
        });
        if let TagForm::Whole = form {
            Ok(self.string(tag.as_bytes()))
        } else {
            self.strings(parts)
        }
    }

    fn spread(&self, value: Val<'a>, slots: &[usize]) {
        for (position, &slot) in slots.iter().enumerate() {
            let item = match value {
                Val::Array(list) => list.open(self).get(position).copied(),
                _ => (position == 0).then_some(value),
            };
            self.locals[slot].set(item.unwrap_or(Val::Nil));
        }
    }

    /// One array is spread over several parameters.
    pub(super) fn run_block(&self, block: &'a Expr, values: &[Val<'a>]) -> Outcome<Val<'a>> {
        let Op::Block { parameters, locals } = &block.op else { unreachable!("it is a block") };
        self.charge(1 + block.height)?;
        self.locals[locals.clone()].iter().for_each(|local| local.set(Val::Nil));
        match values {
            &[value] if parameters.len() > 1 => self.spread(value, parameters),
            _ => parameters.iter().zip(values).for_each(|(&at, &value)| self.locals[at].set(value)),
        }
        let outcome = block.args.iter().try_fold(Val::Nil, |_, step| self.eval(step));
        outcome.or_else(|fault| match *fault {
            Fault::Next => Ok(self.next_value.get()),
            _ => Err(fault),
        })
    }
}
