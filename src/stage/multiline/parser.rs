//! The ways to tell which lines belong together.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::built_in::BuiltIn;
use super::container::Runtime;
use super::exceptions::{self, Language};
use super::rules::{Machine, RuleSettings, State};
use crate::event::msgpack::Value;
use crate::event::{FieldPath, Record, Regex, Time, lossy};
use crate::settings::{Node, Result, Spanned};

/// The name of a built-in parser, or one's own.
pub type Forms = crate::settings::schema::Either<BuiltIn, Settings>;

/// A parser of [your own](multiline.md#your-own-parsers) for `multiline`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MultilineParser", title = "multiline parser")]
pub struct Settings {
    /// Beside any form, in place of the step's.
    field: Option<FieldPath>,
    /// Beside any form, a field whose values are joined apart, up to 16 at a time in a stream.
    per: Option<FieldPath>,
    /// A line that begins a record. Without it, any line can.
    start: Option<Regex>,
    /// A line that is added to the open record. Without it, any line that is no `start` is.
    #[serde(rename = "continue")]
    more: Option<Regex>,
    /// A line that is added and completes the record.
    end: Option<Regex>,
    /// A line takes the first matching rule from the stream's state, or else from `start`, which
    /// begins a record.
    rules: Option<Spanned<Vec<RuleSettings>>>,
    /// Joins pieces up to the one that passes a test.
    until: Option<Spanned<UntilSettings>>,
    /// Joins this many lines.
    lines: Option<NonZeroUsize>,
    /// Joins the traces that Fluentd's `detect_exceptions` does; for `ruby`, as Rails logs them.
    /// After a stray line, a limit or a timeout, the rest of a trace is single lines.
    exceptions: Option<Vec<Language>>,
    /// With `true`, a line that fits both `start` and `end` is a record of its own, and a line that
    /// `continue` refuses begins none unless it fits `start`.
    #[serde(default)]
    start_wins: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UntilSettings {
    /// The field to test. Default: the piece's text.
    field: Option<FieldPath>,
    /// The last piece is just this text.
    equals: Option<String>,
    /// The last piece ends with this text.
    ends_with: Option<String>,
    /// The last piece matches this pattern.
    matches: Option<Regex>,
    /// Turns the test round.
    #[serde(default)]
    invert: bool,
}

pub struct Parser {
    field: Option<FieldPath>,
    per: Option<FieldPath>,
    form: Form,
}

pub enum Form {
    Patterns(Box<Patterns>),
    Rules(Machine),
    /// It starts afresh after each record.
    Exceptions(Machine),
    Lines(usize),
    Until(Until),
    Container(Runtime),
}

pub struct Patterns {
    start: Option<Regex>,
    more: Option<Regex>,
    end: Option<Regex>,
    start_wins: bool,
}

/// Takes every line as a piece, up to the one that is marked as the last.
pub struct Until {
    /// The line's text, if there is none.
    field: Option<FieldPath>,
    mark: Mark,
    invert: bool,
}

enum Mark {
    Whole(String),
    End(String),
    Pattern(Box<Regex>),
}

/// A string in a body.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub value: Value<'a>,
    pub bytes: &'a [u8],
}

impl<'a> Text<'a> {
    #[inline]
    pub fn of(value: Value<'a>) -> Option<Self> {
        value.token().bytes().map(|bytes| Self { value, bytes })
    }
}

/// A record as a parser sees it.
pub struct Line<'a> {
    pub body: Value<'a>,
    /// Whether `body` is not the record's own.
    pub is_rewritten: bool,
    pub time: Time,
    pub text: Text<'a>,
    /// Lines are joined only with those that have the same.
    pub lane: &'a [u8],
    /// For a runtime's pieces.
    pub is_last: bool,
    /// What `until` looks at.
    pub mark: &'a [u8],
}

impl<'a> Line<'a> {
    #[inline]
    pub fn new(record: Record<'a>, text: Text<'a>) -> Self {
        let (body, time) = (record.body(), record.entry.time);
        Self { body, is_rewritten: false, time, text, lane: &[], is_last: false, mark: &[] }
    }
}

/// What a line that a parser takes does to its lane.
pub struct Step {
    /// It ends the open record, and is the first line of another.
    pub begins: bool,
    pub ends: bool,
    pub state: State,
}

impl Step {
    fn stateless(begins: bool, ends: bool) -> Self {
        Self { begins, ends, state: State::START }
    }
}

impl Parser {
    /// From a built-in parser's name, or a map.
    pub fn new(node: &Node) -> Result<Self> {
        if node.text().is_some() {
            return Ok(Self { field: None, per: None, form: node.parse::<BuiltIn>()?.form() });
        }
        let Settings { field, per, start, more, end, rules, until, lines, exceptions, start_wins } =
            node.parse()?;
        let has_patterns = start.is_some() || more.is_some() || end.is_some();
        let form = match (has_patterns, rules, until, lines, exceptions) {
            (true, None, None, None, None) => {
                Form::Patterns(Box::new(Patterns { start, more, end, start_wins }))
            }
            _ if start_wins => {
                return Err(node
                    .span
                    .error("`start_wins` is only for `start`, `continue` and `end`"));
            }
            (false, Some(rules), None, None, None) => Form::Rules(Machine::from_settings(rules)?),
            (false, None, Some(until), None, None) => Form::Until(Until::new(until)?),
            (false, None, None, Some(lines), None) => Form::Lines(lines.get()),
            (false, None, None, None, Some(languages)) if !languages.is_empty() => {
                Form::Exceptions(exceptions::machine(&languages))
            }
            _ => {
                return Err(node.span.error(
                    "a parser has either `rules`, or `until`, or `lines`, or `exceptions`, or some of `start`, `continue` and `end`",
                ));
            }
        };
        Ok(Self { field, per, form })
    }

    /// A field that must tell streams apart for this parser.
    pub fn stream_field(&self) -> Option<FieldPath> {
        matches!(self.form, Form::Container(Runtime::DockerDriver))
            .then(|| super::key("partial_id"))
    }

    /// Whether it joins lines, and not pieces of one.
    pub fn adds_line_breaks(&self) -> bool {
        !matches!(self.form, Form::Until(_) | Form::Container(_))
    }

    /// Whether it forgets its state when a record goes on.
    pub fn starts_afresh(&self) -> bool {
        matches!(self.form, Form::Exceptions(_))
    }

    /// `text` is that of the step's field. `None` means that the record is not for this parser.
    #[inline]
    pub fn read<'a>(
        &self,
        record: Record<'a>,
        text: Option<Text<'a>>,
        keep: &[String],
        scratch: &'a mut Vec<u8>,
    ) -> Option<Line<'a>> {
        let text_in = |field: &FieldPath| field.find(record.body()).and_then(Text::of);
        let mut line = Line::new(record, self.field.as_ref().map_or(text, text_in)?);
        line.lane = self.per.as_ref().and_then(text_in).map_or(&[], |per| per.bytes);
        match &self.form {
            Form::Container(runtime) => return runtime.read(line, keep, scratch),
            Form::Until(until) => {
                line.mark = until.field.as_ref().map_or(Some(line.text), text_in)?.bytes;
            }
            Form::Patterns(_) | Form::Rules(_) | Form::Exceptions(_) | Form::Lines(_) => {}
        }
        Some(line)
    }

    /// `None` if it does not take the line. `open` counts the lines of the open record.
    #[inline]
    pub fn step(&self, line: &Line<'_>, state: State, open: usize) -> Verdict {
        let piece = |is_last| Ok(Some(Step::stateless(false, is_last)));
        match &self.form {
            Form::Patterns(patterns) => patterns.step(&lossy(line.text.bytes), open > 0),
            Form::Exceptions(machine) if open == 0 => {
                machine.step(&lossy(line.text.bytes), State::START)
            }
            Form::Rules(machine) | Form::Exceptions(machine) => {
                machine.step(&lossy(line.text.bytes), state)
            }
            Form::Lines(count) => piece(open + 1 >= *count),
            Form::Until(until) => piece(until.is_met(line.mark)?),
            Form::Container(_) => piece(line.is_last),
        }
    }
}

/// The error is that of a regex past its budget.
pub type Verdict = std::result::Result<Option<Step>, String>;

impl Patterns {
    fn step(&self, text: &str, is_open: bool) -> Verdict {
        let test =
            |regex: &Option<Regex>| regex.as_ref().map(|regex| regex.is_match(text)).transpose();
        let ends = test(&self.end)? == Some(true);
        if is_open && ends && !(self.start_wins && test(&self.start)? == Some(true)) {
            return Ok(Some(Step::stateless(false, true)));
        }
        let starts = test(&self.start)?;
        if is_open && starts != Some(true) && test(&self.more)? != Some(false) {
            return Ok(Some(Step::stateless(false, false)));
        }
        let begins = starts.unwrap_or(!(self.start_wins && is_open));
        Ok(begins.then(|| Step::stateless(true, ends)))
    }
}

impl Until {
    fn new(Spanned { value: settings, span }: Spanned<UntilSettings>) -> Result<Self> {
        let mark = match (settings.equals, settings.ends_with, settings.matches) {
            (Some(mark), None, None) => Mark::Whole(mark),
            (None, Some(mark), None) if !mark.is_empty() => Mark::End(mark),
            (None, None, Some(pattern)) => Mark::Pattern(Box::new(pattern)),
            _ => {
                return Err(span.error(
                    "expected either `equals`, or `matches`, or `ends_with` and some text",
                ));
            }
        };
        Ok(Self { field: settings.field, mark, invert: settings.invert })
    }

    fn is_met(&self, text: &[u8]) -> std::result::Result<bool, String> {
        let fits = match &self.mark {
            Mark::Whole(mark) => text == mark.as_bytes(),
            Mark::End(mark) => text.ends_with(mark.as_bytes()),
            Mark::Pattern(pattern) => pattern.is_match(&lossy(text))?,
        };
        Ok(fits != self.invert)
    }
}
