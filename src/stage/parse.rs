//! Turns the text in a field into fields of the record.

use std::sync::Arc;

use serde::Deserialize;

use super::{Emitter, Failure, Stage, StageContext, StageFactory};
use crate::codec::json;
use crate::event::msgpack::write::{self, Open};
use crate::event::msgpack::{self, Value};
use crate::event::{Batch, Entry, FieldPath, MapEditor, Regex, lossy};
use crate::metrics::Counter;
use crate::settings::{Error, Result, Spanned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    field: Spanned<FieldPath>,
    /// Tried in turn.
    parsers: Vec<Spanned<Parser>>,
    #[serde(default)]
    keep_field: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Parser {
    Json,
    Regex(Regex),
}

#[derive(Clone)]
pub struct Parse {
    field: FieldPath,
    parsers: Arc<[Parser]>,
    keep_field: bool,
    unmatched: Counter,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<Parse> {
    if settings.parsers.is_empty() {
        return Err(Error::new("parse needs at least one parser"));
    }
    if !settings.keep_field && settings.field.value.top_level_key().is_none() {
        return Err(settings
            .field
            .span
            .error("only a top-level field can be replaced; add `keep_field: true`"));
    }
    for parser in &settings.parsers {
        if matches!(&parser.value, Parser::Regex(regex) if regex.group_names().flatten().next().is_none())
        {
            return Err(parser.span.error(
                "the pattern has no named group, such as (?<level>\\w+), so it gives no fields",
            ));
        }
    }
    Ok(Parse {
        field: settings.field.value,
        parsers: settings.parsers.into_iter().map(|parser| parser.value).collect(),
        keep_field: settings.keep_field,
        unmatched: context.metrics.counter(
            "logweir_parse_unmatched_records_total",
            "Records that no parser matched.",
            &[("step", context.name)],
        ),
    })
}

impl StageFactory for Parse {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for Parse {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        out.expect_edits();
        let (mut field, mut parsed) = (self.field.reader(), Vec::new());
        for record in batch.records() {
            let text = field.find(record.body()).and_then(|value| value.token().bytes());
            match text.map_or(Ok(false), |text| self.parse(text, &mut parsed)) {
                Ok(true) => {
                    let body =
                        out.write(|body| self.merge(record.body(), Value::trusted(&parsed), body));
                    out.pass(Entry { body, ..*record.entry });
                }
                Ok(false) => {
                    self.unmatched.inc();
                    out.pass(*record.entry);
                }
                Err(error) => out.fail(record, Failure::new("regex", error)),
            }
        }
    }
}

impl Parse {
    /// Leaves a map in `parsed`, if a parser matches.
    fn parse(&self, text: &[u8], parsed: &mut Vec<u8>) -> std::result::Result<bool, String> {
        let text = lossy(text);
        for parser in self.parsers.iter() {
            parsed.clear();
            if parser.parse(&text, parsed)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A line cannot overwrite what the agent says about it, such as its namespace. When it has
    /// such a key the line is kept, so that its own value is not lost.
    fn merge(&self, body: Value<'_>, parsed: Value<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        let source = self.field.top_level_key().filter(|_| !self.keep_field);
        let shadowed = MapEditor::new(body).without(source).filled_from(parsed).write(out);
        if shadowed > 0 && source.is_some() {
            out.truncate(start);
            MapEditor::new(body).filled_from(parsed).write(out);
        }
    }
}

impl Parser {
    fn parse(&self, text: &str, out: &mut Vec<u8>) -> std::result::Result<bool, String> {
        match self {
            Self::Json => Ok(text.trim_start().starts_with('{')
                && json::to_msgpack(text, out).is_ok()
                && msgpack::check(out).is_ok()),
            Self::Regex(regex) => {
                let Some(groups) = regex.captures(text)? else { return Ok(false) };
                let mut map = Open::begin(out);
                for (group, name) in regex.group_names().enumerate() {
                    if let Some((name, text)) = name.zip(groups.get(group)) {
                        map.key(out, name);
                        write::str(out, text);
                    }
                }
                map.end_map(out);
                Ok(true)
            }
        }
    }
}
