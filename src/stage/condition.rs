//! Questions about a record, which `grep` and every `if` ask.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Failure;
use super::selection::{KeyTest, Selector, is_any};
use crate::codec::scalar::{Number, ruby};
use crate::event::msgpack::{Token, Value};
use crate::event::{FieldPath, FieldReader, Record, Regex, lossy};

/// One of the maps of a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    #[default]
    Body,
    Metadata,
    Group,
}

impl Place {
    #[inline]
    pub fn of(self, record: Record<'_>) -> Value<'_> {
        match self {
            Self::Body => record.body(),
            Self::Metadata => record.metadata().unwrap_or(Value::EMPTY_MAP),
            Self::Group => record.group().unwrap_or(Value::EMPTY_MAP),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    String,
    Int,
    Float,
    Bool,
    Null,
    Map,
    List,
}

impl Kind {
    pub fn of(token: Token<'_>) -> Option<Self> {
        Some(match token {
            Token::Str(_) | Token::Bin(_) => Self::String,
            Token::Uint(_) | Token::Int(_) => Self::Int,
            Token::F32(_) | Token::F64(_) => Self::Float,
            Token::Bool(_) => Self::Bool,
            Token::Nil => Self::Null,
            Token::Map(_) => Self::Map,
            Token::Array(_) => Self::List,
            Token::Ext(..) => return None,
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1))]
pub struct Settings {
    /// Holds if all of them do.
    all: Option<Vec<Condition>>,
    /// Holds if one of them does.
    any: Option<Vec<Condition>>,
    /// Holds if this does not.
    not: Option<Box<Condition>>,
    /// What to test. Of several fields, one that passes is enough.
    field: Option<Selector>,
    /// The same, but all must pass. It holds if there are none.
    every_field: Option<Selector>,
    /// The map with the field, even when the step edits another. Default: `body`.
    #[serde(rename = "in")]
    place: Option<Place>,
    /// Stands alone. A field that is null exists.
    exists: Option<bool>,
    /// The value is of one of these types. In YAML, `"null"` needs its quotes.
    #[serde(rename = "type")]
    kinds: Option<Vec<Kind>>,
    /// This text, or one of a list. Numbers and booleans count as their text.
    equals: Option<Vec<String>>,
    /// Text in which the pattern is found, numbers and booleans included.
    matches: Option<Regex>,
    /// The same for any value, as Ruby prints it: `{"a"=>1}`, `[1, nil]`. Null counts as empty
    /// text, and so does a missing field if this is the only test.
    text_matches: Option<Regex>,
    /// The value is a greater number, or text that starts with one, as `250ms` does.
    above: Option<Number>,
    /// The same for a smaller number.
    below: Option<Number>,
    /// The same for this number or a greater one.
    at_least: Option<Number>,
    /// The same for this number or a smaller one.
    at_most: Option<Number>,
}

/// A field with tests that must all pass, or a combination. See
/// [Conditions](editing.md#conditions).
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Settings")]
#[schemars(with = "Settings", title = "condition")]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Fields(Box<Question>),
}

/// Whether some of the selected fields pass all the tests, or every one does.
pub struct Question {
    place: Place,
    selector: Selector,
    of_every_field: bool,
    tests: Vec<Test>,
}

enum Test {
    Kind(Vec<Kind>),
    Equals(Vec<String>),
    Matches(Regex),
    /// Every value has a text, as in Ruby. That of null and of a missing field is empty.
    TextMatches(Regex),
    Compares(fn(Ordering) -> bool, Number),
}

impl TryFrom<Settings> for Condition {
    type Error = &'static str;

    fn try_from(it: Settings) -> Result<Self, Self::Error> {
        let lists = [
            it.all.as_ref().map(Vec::len),
            it.any.as_ref().map(Vec::len),
            it.kinds.as_ref().map(Vec::len),
            it.equals.as_ref().map(Vec::len),
        ];
        if lists.contains(&Some(0)) {
            return Err("a list of this condition is empty; the word null needs quotes");
        }
        let tests = [
            it.kinds.map(Test::Kind),
            it.equals.map(Test::Equals),
            it.above.map(|limit| Test::Compares(Ordering::is_gt, limit)),
            it.below.map(|limit| Test::Compares(Ordering::is_lt, limit)),
            it.at_least.map(|limit| Test::Compares(Ordering::is_ge, limit)),
            it.at_most.map(|limit| Test::Compares(Ordering::is_le, limit)),
            it.matches.map(Test::Matches),
            it.text_matches.map(Test::TextMatches),
        ];
        let tests: Vec<_> = tests.into_iter().flatten().collect();
        let is_bare = tests.is_empty() && it.exists.is_none() && it.place.is_none();
        let (selector, of_every_field) = match (it.all, it.any, it.not, it.field, it.every_field) {
            (Some(all), None, None, None, None) if is_bare => return Ok(Self::All(all)),
            (None, Some(any), None, None, None) if is_bare => return Ok(Self::Any(any)),
            (None, None, Some(not), None, None) if is_bare => return Ok(Self::Not(not)),
            (None, None, None, Some(selector), None) => (selector, false),
            (None, None, None, None, Some(selector)) => (selector, true),
            _ => {
                return Err(
                    "expected `field` or `every_field` with tests, or one of `all`, `any` and `not` alone",
                );
            }
        };
        if it.exists.is_some() != tests.is_empty() {
            return Err(
                "expected `exists` alone, or tests: `equals`, `matches`, `text_matches`, `type`, `above`, `below`, `at_least`, `at_most`",
            );
        }
        if of_every_field && (tests.is_empty() || matches!(selector, Selector::Field(_))) {
            return Err(
                "`every_field` needs a `prefix` or `matches` for keys, and a test of their values",
            );
        }
        let place = it.place.unwrap_or_default();
        let fields = Self::Fields(Box::new(Question { place, selector, of_every_field, tests }));
        Ok(if it.exists == Some(false) { Self::Not(Box::new(fields)) } else { fields })
    }
}

/// Conditions that must all hold. The default holds for every record.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Condition>")]
#[schemars(with = "Vec<Condition>", description = "One condition, or a list of them.")]
pub struct Conditions(Vec<Condition>);

impl TryFrom<Vec<Condition>> for Conditions {
    type Error = &'static str;

    fn try_from(all: Vec<Condition>) -> Result<Self, Self::Error> {
        if all.is_empty() { Err("expected a condition") } else { Ok(Self(all)) }
    }
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The top-level keys whose values alone decide the answer, if those are known.
    pub fn keys_read(&self) -> Option<Vec<&[u8]>> {
        let (mut ahead, mut keys): (Vec<_>, _) = (self.0.iter().collect(), Vec::new());
        while let Some(condition) = ahead.pop() {
            match condition {
                Condition::All(inner) | Condition::Any(inner) => ahead.extend(inner),
                Condition::Not(inner) => ahead.push(inner),
                Condition::Fields(question) => match (&question.selector, question.place) {
                    (Selector::Field(field), Place::Body) => keys.push(field.parts()[0].key()?),
                    _ => return None,
                },
            }
        }
        Some(keys)
    }

    /// Tells for the records of one batch whether all of them hold.
    pub fn all(&self) -> Judge<'_> {
        Judge(Step::All(self.0.iter().map(Step::new).collect()))
    }

    /// Tells for the records of one batch whether any of them holds.
    pub fn any(&self) -> Judge<'_> {
        Judge(Step::Any(self.0.iter().map(Step::new).collect()))
    }
}

pub struct Judge<'a>(Step<'a>);

impl<'a> Judge<'a> {
    #[inline]
    pub fn holds(&mut self, record: Record<'a>) -> Result<bool, Failure> {
        self.0.holds(record)
    }
}

enum Step<'a> {
    All(Vec<Step<'a>>),
    Any(Vec<Step<'a>>),
    Not(Box<Step<'a>>),
    Fields(Asker<'a>),
}

impl<'a> Step<'a> {
    fn new(condition: &'a Condition) -> Self {
        match condition {
            Condition::All(all) => Self::All(all.iter().map(Self::new).collect()),
            Condition::Any(any) => Self::Any(any.iter().map(Self::new).collect()),
            Condition::Not(inner) => Self::Not(Box::new(Self::new(inner))),
            Condition::Fields(question) => {
                let (path, keys) = match &question.selector {
                    Selector::Field(field) => (Some(field), None),
                    Selector::Keys { under, test } => (under.as_ref(), Some(test)),
                };
                let reader = path.map(FieldPath::reader);
                Self::Fields(Asker { question, reader, keys, previous: None, text: String::new() })
            }
        }
    }

    fn holds(&mut self, record: Record<'a>) -> Result<bool, Failure> {
        match self {
            Self::All(all) => is_any(all, |step| Ok(!step.holds(record)?)).map(|fails| !fails),
            Self::Any(any) => is_any(any, |step| step.holds(record)),
            Self::Not(inner) => inner.holds(record).map(|holds| !holds),
            Self::Fields(asker) => asker.ask(record),
        }
    }
}

struct Asker<'a> {
    question: &'a Question,
    /// Finds the field, or the map in which `keys` picks.
    reader: Option<FieldReader<'a, 'a>>,
    keys: Option<&'a KeyTest>,
    /// What was found last, and the answer. Neighbours tend to repeat it.
    previous: Option<(Value<'a>, bool)>,
    text: String,
}

impl<'a> Asker<'a> {
    fn ask(&mut self, record: Record<'a>) -> Result<bool, Failure> {
        let (map, of_every_field) = (self.question.place.of(record), self.question.of_every_field);
        let found = self.reader.as_mut().map_or(Some(map), |reader| reader.find(map));
        let takes_missing =
            || self.keys.is_none() && matches!(self.question.tests[..], [Test::TextMatches(_)]);
        let Some(found) = found.or_else(|| takes_missing().then(|| Value::trusted(&[0xc0]))) else {
            return Ok(of_every_field);
        };
        if let Some((_, answer)) = self.previous.filter(|(previous, _)| *previous == found) {
            return Ok(answer);
        }
        let answer = match self.keys {
            None => self.passes(found)?,
            Some(keys) => {
                // One field that passes settles "some", and one that fails settles "every".
                let is_settled = is_any(found.members(), |(key, value)| {
                    let is_picked =
                        key.token().bytes().map_or(Ok(false), |name| keys.picks(name))?;
                    Ok(is_picked && self.passes(value)? != of_every_field)
                })?;
                is_settled != of_every_field
            }
        };
        self.previous = Some((found, answer));
        Ok(answer)
    }

    fn passes(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        let fails = |test: &Test| Ok(!test.passes(value, &mut self.text)?);
        is_any(&self.question.tests, fails).map(|fails| !fails)
    }
}

impl Test {
    fn passes(&self, value: Value<'_>, scratch: &mut String) -> Result<bool, Failure> {
        let token = value.token();
        Ok(match self {
            Self::Kind(kinds) => Kind::of(token).is_some_and(|kind| kinds.contains(&kind)),
            Self::Equals(choices) => plain_text(token, scratch)
                .is_some_and(|text| choices.iter().any(|choice| choice.as_bytes() == text)),
            Self::Matches(pattern) => plain_text(token, scratch)
                .map_or(Ok(false), |text| pattern.is_match(&lossy(text)))
                .map_err(Failure::regex)?,
            Self::TextMatches(pattern) => {
                pattern.is_match(&lossy(ruby::text_of(value, scratch))).map_err(Failure::regex)?
            }
            Self::Compares(holds, limit) => {
                Number::of(token).and_then(|value| value.compare(*limit)).is_some_and(holds)
            }
        })
    }
}

/// The bytes of a string, or the text of a number or a boolean.
pub(super) fn plain_text<'t>(token: Token<'t>, scratch: &'t mut String) -> Option<&'t [u8]> {
    token.bytes().or_else(|| {
        scratch.clear();
        token.write_text(scratch).then_some(scratch.as_bytes())
    })
}
