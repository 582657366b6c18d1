//! Sets fields from expressions, and then removes fields, sets the time or changes the tag.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Emitter, Failure, Resume, Stage, StageContext, StageFactory, To};
use crate::event::{Batch, Entry, FieldPath, PathPart, Record, lossy};
use crate::expression::{
    Compiler, Evaluator, Expression, Fault, Key, Machine, Outcome, Table, Val,
};
use crate::settings::{Content, Error, Node, Pairs, Result, Spanned};

/// [Computes fields](expressions.md) with Ruby expressions.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// `@name = value` statements, whose names the expressions can read.
    constants: Option<Spanned<String>>,
    /// Code that runs first, for what it does to `record`: `record["a"]["b"] = record.delete("c")`.
    run: Option<Spanned<String>>,
    /// Top-level keys and their values, which may be maps and lists.
    set: Option<Pairs<Spanned<String>, Node>>,
    /// Each value sees those set before it. Otherwise all see the record as it came, and only their
    /// changes below its top level stay.
    #[serde(default)]
    in_place: bool,
    /// The top-level keys that stay, besides those in `set`. `[]` starts from an empty record.
    keep: Option<Vec<String>>,
    /// A top-level key of the result, whose seconds since 1970 become the record's time.
    time_from: Option<String>,
    /// [Fields](configuration.md#field-paths) that are removed last.
    #[serde(default)]
    remove: Vec<FieldPath>,
    /// A new tag, computed from the result. The record starts again at the top of its route.
    tag: Option<Spanned<String>>,
    /// With `tag`: the route at whose top the record starts. Default: its own.
    route: Option<Spanned<String>>,
    /// `time` is its whole seconds, with `nsec`, `to_f` and `to_time`, as in `record_modifier`.
    #[serde(default)]
    time_is_number: bool,
}

struct Program {
    compiler: Compiler,
    run: Option<Expression>,
    set: Vec<Assignment>,
    in_place: bool,
    keep: Option<Vec<String>>,
    time_from: Option<String>,
    remove: Vec<FieldPath>,
    tag: Option<Expression>,
    route: Option<Spanned<String>>,
}

struct Assignment {
    /// As it was written, which is the key itself unless `computed_key` is there.
    name: String,
    computed_key: Option<Expression>,
    value: Expression,
}

pub struct Transform(Arc<Program>);

pub fn build(settings: Settings, _: &StageContext<'_>) -> Result<Transform> {
    let Settings { constants, run, set, in_place, keep, time_from, remove, tag, route, .. } =
        settings;
    if let Some(route) = route.as_ref().filter(|_| tag.is_none()) {
        return Err(route.span.error("`route` goes with `tag`"));
    }
    if run.is_none()
        && set.is_none()
        && keep.is_none()
        && time_from.is_none()
        && remove.is_empty()
        && tag.is_none()
    {
        return Err(Error::new(
            "transform needs one of `set`, `run`, `keep`, `remove`, `time_from` and `tag`",
        ));
    }
    let mut compiler = Compiler::new(settings.time_is_number);
    if let Some(source) = constants {
        compiler.define(&source.value).map_err(|cause| source.span.error(cause))?;
    }
    let run = run.map(|it| compiler.code(&it.value).map_err(|cause| it.span.error(cause)));
    let tag = tag.map(|tag| text(&mut compiler, &tag));
    let set = set.into_iter().flat_map(|pairs| pairs.0).map(|(name, node)| {
        let computed_key = name.value.contains("${").then(|| text(&mut compiler, &name));
        let (computed_key, value) = (computed_key.transpose()?, value(&mut compiler, &node)?);
        Ok(Assignment { name: name.value, computed_key, value })
    });
    let (set, run, tag) = (set.collect::<Result<_>>()?, run.transpose()?, tag.transpose()?);
    Ok(Transform(Arc::new(Program {
        compiler,
        run,
        set,
        in_place,
        keep,
        time_from,
        remove,
        tag,
        route,
    })))
}

fn text(compiler: &mut Compiler, template: &Spanned<String>) -> Result<Expression> {
    compiler.template(&template.value, false).map_err(|cause| template.span.error(cause))
}

fn value(compiler: &mut Compiler, node: &Node) -> Result<Expression> {
    match &node.content {
        Content::Null => Ok(Expression::nil()),
        Content::Text(text) => {
            compiler.template(text, true).map_err(|cause| node.span.error(cause))
        }
        Content::List(items) => items
            .iter()
            .map(|item| value(compiler, item))
            .collect::<Result<_>>()
            .map(Expression::array),
        Content::Map(members) => {
            let pair = |(key, node): &(Node, Node)| {
                Ok((text(compiler, &key.parse()?)?, value(compiler, node)?))
            };
            members.iter().map(pair).collect::<Result<_>>().map(Expression::hash)
        }
    }
}

impl StageFactory for Transform {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(Worker { program: self.0.clone(), evaluator: self.0.compiler.evaluator() }))
    }

    fn retags(&self) -> bool {
        self.0.tag.is_some()
    }

    fn routes(&self) -> Vec<Spanned<String>> {
        self.0.route.iter().cloned().collect()
    }
}

struct Worker {
    program: Arc<Program>,
    evaluator: Evaluator,
}

impl From<Box<Fault>> for Failure {
    fn from(fault: Box<Fault>) -> Self {
        let reason = match *fault {
            Fault::Limit(_) => "expression_limit",
            Fault::Unsupported(_) => "expression_unsupported",
            _ => "expression",
        };
        Self::new(reason, fault)
    }
}

impl Stage for Worker {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        self.evaluator.begin(&batch.tag);
        out.expect_edits();
        for record in batch.records() {
            let machine = self.evaluator.machine(record).map_err(Failure::from);
            if let Err(failure) = machine.and_then(|mut m| self.program.settle(&mut m, record, out))
            {
                out.fail(record, failure);
            }
        }
    }
}

impl Program {
    /// After an error the record is not settled.
    #[inline]
    fn settle<'a>(
        &'a self,
        m: &mut Machine<'a>,
        record: Record<'_>,
        out: &mut Emitter<'_>,
    ) -> std::result::Result<(), Failure> {
        if let Some(code) = &self.run {
            m.value(code)?;
        }
        let result = self.with_new_fields(m)?;
        let mut entry: Entry = *record.entry;
        if let Some(key) = &self.time_from
            && let Some(value) = result.get(Key::Text(key.as_bytes()), m)?
        {
            entry.time = m.time_of(value)?;
        }
        self.remove.iter().try_for_each(|field| remove(m, result, field))?;
        m.record = result;
        let tag = self.tag.as_ref().map(|tag| m.value(tag)?.bytes()).transpose()?.map(lossy);
        if Val::Hash(result).unchanged().is_none_or(|source| source.value != record.body()) {
            let mut packed = Ok(());
            entry.body = out.write(|out| packed = m.pack(Val::Hash(result), out));
            packed?;
        }
        if tag.as_deref() == Some("") {
            return Err(Failure::new("bad_tag", "the new tag is empty"));
        }
        let resume = if self.route.is_some() { Resume::Route(0) } else { Resume::Top };
        let to = tag.as_ref().map_or(To::Next, |tag| To::Tag(tag, resume));
        out.send(entry, to).map_err(|error| Failure::new("bad_tag", error))
    }

    #[inline]
    fn with_new_fields<'a>(
        &'a self,
        m: &Machine<'a>,
    ) -> std::result::Result<&'a Table<'a>, Failure> {
        let result = match &self.keep {
            _ if self.in_place => m.record,
            Some(keys) => kept(m, keys.iter())?,
            None => m.record.duplicate(self.set.len(), m)?,
        };
        for assignment in &self.set {
            assignment.apply(m, result).map_err(|fault| {
                let failure = Failure::from(fault);
                Failure {
                    detail: format!("in {:?}: {}", assignment.name, failure.detail),
                    ..failure
                }
            })?;
        }
        match &self.keep {
            Some(keys) if self.in_place => {
                Ok(kept(m, keys.iter().chain(self.set.iter().map(|it| &it.name)))?)
            }
            _ => Ok(result),
        }
    }
}

impl Assignment {
    #[inline]
    fn apply<'a>(&'a self, m: &Machine<'a>, result: &Table<'a>) -> Outcome<()> {
        let key = match &self.computed_key {
            Some(key) => m.value(key)?.bytes()?,
            None => self.name.as_bytes(),
        };
        result.set(Key::Text(key), m.value(&self.value)?, m)
    }
}

fn kept<'a>(m: &Machine<'a>, keys: impl Iterator<Item = &'a String>) -> Outcome<&'a Table<'a>> {
    let result = Table::empty(m);
    for key in keys.map(|key| Key::Text(key.as_bytes())) {
        if let Some(value) = m.record.get(key, m)? {
            result.set(key, value, m)?;
        }
    }
    Ok(result)
}

/// A field that is not there is no error.
fn remove<'a>(m: &Machine<'a>, record: &'a Table<'a>, field: &'a FieldPath) -> Outcome<()> {
    let (parents, last) = field.split();
    let holder = parents.iter().try_fold(Val::Hash(record), |value, part| {
        let inner = match (value, part) {
            (Val::Hash(table), PathPart::Key(key)) => table.get(Key::Text(key), m)?,
            (Val::Array(list), _) => {
                let items = list.open(m);
                part.position(items.len()).map(|at| items[at])
            }
            _ => None,
        };
        Outcome::Ok(inner.unwrap_or(Val::Nil))
    })?;
    match (holder, last) {
        (Val::Hash(table), PathPart::Key(key)) => _ = table.remove(Key::Text(key), m)?,
        (Val::Array(list), _) => {
            let position = last.position(list.open(m).len());
            _ = position.map(|at| list.edit(m).remove(at));
        }
        _ => {}
    }
    Ok(())
}
