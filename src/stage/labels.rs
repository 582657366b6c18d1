//! Metric labels whose values come from records.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::event::{Features, Record, Renderer, Template, lossy};
use crate::expression::{Compiler, Evaluator, Expression};
use crate::metrics::{LabelName, LabelValues};
use crate::settings::{Result, Spanned, TextOr};

/// Each is a field path, a template, or text with expressions.
pub type Settings = BTreeMap<LabelName, Spanned<TextOr<Computed>>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Computed {
    /// A constant, or text with [expressions](expressions.md). One that fails gives the empty
    /// value.
    text: String,
}

/// `T` is a template, or what renders it.
enum Source<T, E> {
    Template(T),
    Expression(E),
}

pub struct Labels {
    pub names: Vec<LabelName>,
    values: Vec<Source<Template, Expression>>,
    compiler: Compiler,
}

impl Labels {
    pub fn new(settings: Settings) -> Result<Self> {
        let mut compiler = Compiler::default();
        let values = settings.values().map(|written| {
            let source = match &written.value {
                TextOr::Text(text) => template(text).map(Source::Template),
                TextOr::Map(it) => compiler.template(&it.text, false).map(Source::Expression),
            };
            source.map_err(|cause| written.span.error(cause))
        });
        let values = values.collect::<Result<_>>()?;
        Ok(Self { values, names: settings.into_keys().collect(), compiler })
    }

    /// The one label `tag`.
    pub fn tag() -> Self {
        let label =
            LabelName::try_from("tag".to_owned()).and_then(|n| Ok((n, template("${tag}")?)));
        let (name, value) = label.expect("constants");
        Self {
            names: vec![name],
            values: vec![Source::Template(value)],
            compiler: Compiler::default(),
        }
    }

    /// A reader for the records of one batch.
    pub fn reader<'a>(&self) -> LabelReader<'_, 'a> {
        let sources = self.values.iter().map(|source| match source {
            Source::Template(template) => Source::Template(template.renderer()),
            Source::Expression(expression) => Source::Expression((expression, None)),
        });
        LabelReader {
            sources: sources.collect(),
            evaluator: self.compiler.evaluator(),
            per_record: self.values.iter().any(|source| match source {
                Source::Template(template) => template.uses_fields(),
                Source::Expression(expression) => expression.is_per_record(),
            }),
            has_read: false,
            current: LabelValues::default(),
            previous: LabelValues::default(),
            text: String::new(),
        }
    }
}

pub fn template(text: &str) -> std::result::Result<Template, String> {
    match (text.contains("${"), text.starts_with('$')) {
        (true, _) => Template::parse(text, &Features::default()),
        (false, true) => text.parse().map(Template::field),
        (false, false) => Err(format!(
            "{text:?} is the same for every record; write $.{text} for a field, or ${{tag}}"
        )),
    }
}

/// With its text, once that is known to hold for the whole batch.
type Evaluation<'l> = (&'l Expression, Option<String>);

/// Finds runs of neighbours with the same labels, each of which can reach its table as one update.
pub struct LabelReader<'l, 'a> {
    sources: Vec<Source<Renderer<'l, 'a>, Evaluation<'l>>>,
    evaluator: Evaluator,
    per_record: bool,
    has_read: bool,
    /// Those of the last record.
    pub current: LabelValues,
    /// When a run starts, those of the run before it.
    pub previous: LabelValues,
    text: String,
}

impl<'a> LabelReader<'_, 'a> {
    #[inline]
    pub fn starts_run(&mut self, record: Record<'a>) -> bool {
        let is_first = !std::mem::replace(&mut self.has_read, true);
        if !is_first && !self.per_record {
            return false;
        }
        std::mem::swap(&mut self.current, &mut self.previous);
        self.current.clear();
        for source in &mut self.sources {
            self.text.clear();
            match source {
                Source::Template(renderer) => {
                    renderer.render(record, record.entry.time, None, &mut self.text);
                }
                Source::Expression((_, Some(known))) => self.text.push_str(known),
                Source::Expression((expression, known)) => {
                    // A label is not worth failing a record for.
                    let text =
                        self.evaluator.machine(record).and_then(|m| m.value(expression)?.bytes());
                    self.text.push_str(&lossy(text.unwrap_or_default()));
                    *known = (is_first && !expression.is_per_record()).then(|| self.text.clone());
                }
            }
            self.current.push(&self.text);
        }
        is_first || self.current != self.previous
    }
}
