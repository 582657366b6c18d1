//! Joins the lines that belong to one record: stack traces, and what a container runtime has split.

mod built_in;
mod closing;
mod container;
mod exceptions;
mod group;
mod joiner;
mod overflow;
mod parser;
mod rules;
mod streams;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use self::closing::Closing;
use self::group::Glue;
use self::joiner::Joiner;
use self::overflow::Overflow;
use self::parser::Parser;
use self::streams::Streams;
use super::condition::Conditions;
use super::{Forecast, Resume, Stage, StageContext, StageFactory, TagSketch};
use crate::event::FieldPath;
use crate::metrics::Counter;
use crate::resources::Resources;
use crate::settings::{Error, Node, Period, Result, Size, Spanned};

/// All that is held may be flushed into one segment of a store.
const LARGEST_MEMORY: Size = Size::mib(1024);

/// [Joins lines](multiline.md) into one record.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The [field](configuration.md#field-paths) with the text. Of several, the first that a record
    /// has counts. Default: `log`.
    field: Option<Spanned<Vec<FieldPath>>>,
    /// [Built-in ones](multiline.md#built-in-parsers), or your own. They are alternatives: to apply
    /// one after another, use two steps.
    #[schemars(with = "Vec<parser::Forms>")]
    parsers: Vec<Node>,
    /// All must hold. Other records go on at once, and end nothing.
    #[serde(default, rename = "if")]
    applies: Conditions,
    /// Stands between all lines or pieces, in place of the line break that a parser adds.
    separator: Option<String>,
    /// The same, but only before a line that does not contain it.
    separator_if_missing: Option<Spanned<String>>,
    /// What a record takes from [the line that closes it](multiline.md#the-closing-line).
    #[serde(default)]
    closing_line: Closing,
    /// Fields that tell streams apart, besides the tag. Lines are joined only within a stream.
    #[serde(default)]
    stream: Vec<FieldPath>,
    /// Top-level keys that stay when `cri_file` or `docker_file` replaces the record.
    #[serde(default)]
    keep: Vec<String>,
    /// A record goes on when it has had no line for this long, and after 30 times as long in any
    /// case. Default: `2s`.
    timeout: Option<Spanned<Period>>,
    /// With `false`, each record ends with its frame. Default: `true`.
    across_frames: Option<bool>,
    /// A record goes on at this many lines, and the next begins another. Default: `10000`.
    max_lines: Option<Spanned<usize>>,
    /// The same for the size of its text. Default: `2MiB`.
    max_size: Option<Size>,
    /// A further limit, on the keys and values of a record's lines.
    overflow: Option<overflow::Settings>,
    /// For all waiting records, at most `1GiB`. Past it, those of the quietest streams go on.
    /// Default: an eighth of [the memory limit](operations.md#in-a-container), from 4 to 32 MiB.
    max_memory: Option<Spanned<Size>>,
    /// All records start at the top of this route. They pass this step untouched if they meet it
    /// next. Default: the next step.
    route: Option<Spanned<String>>,
    /// The same for records that go on at a timeout or a shutdown. Default: that of `route`.
    timeout_route: Option<Spanned<String>>,
}

/// The settings, compiled.
struct Plan {
    /// The first that a record has holds its text.
    fields: Vec<FieldPath>,
    parsers: Vec<Parser>,
    applies: Conditions,
    /// In place of the parsers' own.
    glue: Option<Glue>,
    closing: Closing,
    stream: Vec<FieldPath>,
    keep: Vec<String>,
    timeout: Duration,
    across_frames: bool,
    max_lines: usize,
    max_size: usize,
    overflow: Option<Overflow>,
    max_memory: usize,
    routes: Vec<Spanned<String>>,
    /// Where records go on, and where those do that ran out of time.
    resume: Resume,
    late_resume: Resume,
    timeouts: Counter,
    limits: Counter,
}

pub struct Multiline(Arc<Plan>);

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<Multiline> {
    let Settings { timeout, max_lines, max_memory, mut stream, .. } = settings;
    let parsers: Vec<_> = settings.parsers.iter().map(Parser::new).collect::<Result<_>>()?;
    if parsers.is_empty() {
        return Err(Error::new("multiline needs at least one parser"));
    }
    if let Some(lines) = max_lines.as_ref().filter(|lines| lines.value < 2) {
        return Err(lines.span.error("with fewer than 2 lines, nothing is joined"));
    }
    if let Some(size) = max_memory.as_ref().filter(|size| size.value.0 > LARGEST_MEMORY.0) {
        return Err(size.span.error("the most is 1GiB"));
    }
    if let Some(fields) = settings.field.as_ref().filter(|fields| fields.value.is_empty()) {
        return Err(fields.span.error("expected at least one field"));
    }
    let glue = match (settings.separator, settings.separator_if_missing) {
        (Some(_), Some(other)) => return Err(other.span.error("there is a `separator` already")),
        (always, other) => always.map(Glue::Always).or(other.map(|it| Glue::IfMissing(it.value))),
    };
    let across_frames = settings.across_frames != Some(false);
    let about_waiting = [
        timeout.as_ref().map(|setting| &setting.span),
        max_memory.as_ref().map(|setting| &setting.span),
        settings.timeout_route.as_ref().map(|setting| &setting.span),
    ];
    if let Some(span) = about_waiting.into_iter().flatten().find(|_| !across_frames) {
        return Err(span.error("with `across_frames: false` no line waits, so this has no effect"));
    }
    stream.extend(parsers.iter().find_map(Parser::stream_field));

    let mut routes = Vec::new();
    let mut list = |route| {
        routes.push(route);
        Resume::Route(routes.len() - 1)
    };
    let resume = settings.route.map_or(Resume::NextStep, &mut list);
    let late_resume = settings.timeout_route.map_or(resume, &mut list);
    let overflow = settings.overflow.map(|it| Overflow {
        size: it.size.bytes(),
        drops_line: it.drop_line,
        resume: it.route.map_or(resume, list),
    });
    let flushes = |reason| {
        context.metrics.counter(
            "logweir_multiline_flushes_total",
            "Records that went on before a line ended them.",
            &[("step", context.name), ("reason", reason)],
        )
    };
    Ok(Multiline(Arc::new(Plan {
        fields: settings.field.map_or_else(|| vec![key("log")], |fields| fields.value),
        parsers,
        applies: settings.applies,
        glue,
        closing: settings.closing_line,
        stream,
        keep: settings.keep,
        timeout: timeout.map_or(Period::seconds(2), |timeout| timeout.value).0,
        across_frames,
        max_lines: max_lines.map_or(10_000, |lines| lines.value),
        max_size: settings.max_size.unwrap_or(Size::mib(2)).bytes(),
        overflow,
        max_memory: max_memory
            .map_or(Resources::of_this_process().held_records(), |size| size.value.bytes()),
        routes,
        resume,
        late_resume,
        timeouts: flushes("timeout"),
        limits: flushes("limit"),
    })))
}

fn key(name: &str) -> FieldPath {
    name.parse().expect("a plain key")
}

impl StageFactory for Multiline {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(Joiner { plan: self.0.clone(), streams: Streams::new() }))
    }

    fn holds(&self) -> bool {
        true
    }

    fn retags(&self) -> bool {
        !self.0.routes.is_empty()
    }

    fn routes(&self) -> Vec<Spanned<String>> {
        self.0.routes.clone()
    }

    fn forecast(&self, tag: &TagSketch, _: bool) -> Forecast {
        Forecast::to_routes(self.0.routes.len(), tag)
    }
}
