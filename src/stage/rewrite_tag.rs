//! Gives records a new tag, by the first rule that matches a field.

use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::{Emitter, Failure, Forecast, Resume, Stage, StageContext, StageFactory, TagSketch, To};
use crate::codec::scalar::ruby;
use crate::event::msgpack::Value;
use crate::event::{
    Batch, Entry, Features, FieldPath, FieldReader, Record, Regex, Renderer, Template, lossy,
};
use crate::settings::{Content, Error, Node, Result, Spanned, schema};

/// [Gives records a new tag](routes.md#rewrite_tag) by their fields.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The first whose pattern matches its field counts.
    rules: Vec<RuleSettings>,
    /// The original goes on under its old tag, and a copy gets the new one.
    #[serde(default)]
    keep: bool,
    /// `pass` or `drop` a record that no rule matches.
    #[serde(default)]
    unmatched: Fate,
    /// Never retag a record that has its tag from this step.
    #[serde(default)]
    once: bool,
    /// Numbers and booleans match nothing.
    #[serde(default)]
    only_text: bool,
    /// Maps and lists match as the text that Ruby makes of them. Empty text matches nothing, but an
    /// inverted rule tries its pattern on it, and on a missing field.
    #[serde(default)]
    any_value: bool,
    /// For the rules that name none. Default: this route.
    route: Option<Spanned<String>>,
    /// `pass` or `drop` a record whose tag stays the same, if its rule names no route.
    /// Default: `pass`, unless `route` is given.
    unchanged: Option<Fate>,
    /// Its first match is left out of the tag that placeholders read.
    strip_tag: Option<Regex>,
    /// `$1` gives `Shop` for `SHOP`.
    #[serde(default)]
    capitalize_groups: bool,
    /// Takes the dots off both ends of a new tag, as an empty placeholder can leave them.
    #[serde(default)]
    trim_dots: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RewriteRule")]
struct RuleSettings {
    /// Numbers and booleans match as text. A missing field, null, a map and a list match nothing.
    field: Option<FieldPath>,
    /// It is not anchored. A rule without `field` and `pattern` takes every record.
    pattern: Option<Regex>,
    /// The new tag. If it comes out empty or too long, the record fails.
    #[schemars(with = "Template")]
    tag: Spanned<String>,
    /// Apply the rule when the pattern does not match.
    #[serde(default)]
    invert: bool,
    /// Overrides the step's `keep`.
    keep: Option<bool>,
    /// Start at the top of this route.
    route: Option<Spanned<String>>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Fate {
    #[default]
    Pass,
    Drop,
}

impl Fate {
    fn settle(self, entry: Entry, reason: &'static str, out: &mut Emitter<'_>) {
        match self {
            Self::Pass => out.pass(entry),
            Self::Drop => out.discard(&entry, reason),
        }
    }
}

struct Rule {
    test: Option<(FieldPath, Regex)>,
    only_text: bool,
    any_value: bool,
    invert: bool,
    tag: Template,
    keep: bool,
    resume: Resume,
    unchanged: Option<Fate>,
}

impl Rule {
    fn field(&self) -> Option<&FieldPath> {
        self.test.as_ref().map(|(field, _)| field)
    }
}

#[derive(Clone)]
pub struct RewriteTag {
    rules: Arc<[Rule]>,
    routes: Vec<Spanned<String>>,
    unmatched: Fate,
    once: bool,
    strip_tag: Option<Regex>,
    capitalize_groups: bool,
    trim_dots: bool,
}

/// The settings are a list of rules, or a map that holds one.
/// The settings, or just their rules.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(schema_with = "forms", description = "")]
pub struct Written(Node);

fn forms(generator: &mut SchemaGenerator) -> Schema {
    schema::or_just_the_list(Settings::json_schema(generator), "rules")
}

pub fn build(Written(node): Written, _: &StageContext<'_>) -> Result<RewriteTag> {
    let settings = match node.content {
        Content::List(_) => Settings { rules: node.parse()?, ..Settings::default() },
        _ => node.parse()?,
    };
    if settings.rules.is_empty() {
        return Err(Error::new("rewrite_tag needs at least one rule"));
    }
    let mut routes = Vec::new();
    let rules = settings.rules.into_iter().map(|rule| {
        if rule.tag.value.is_empty() {
            return Err(rule.tag.span.error("the tag is empty"));
        }
        if rule.field.is_some() != rule.pattern.is_some() || (rule.invert && rule.field.is_none()) {
            return Err(rule
                .tag
                .span
                .error("a rule needs both `field` and `pattern`, unless it is for every record"));
        }
        let groups = rule
            .pattern
            .as_ref()
            .filter(|_| !rule.invert)
            .map_or(0, |pattern| pattern.group_names().count());
        let tag = Template::parse(&rule.tag.value, &Features { groups, ..Features::default() })
            .map_err(|cause| rule.tag.span.error(cause))?;
        // Starting over would only lead back here.
        let usually = settings.route.is_none().then_some(Fate::Pass);
        let unchanged = settings.unchanged.or(usually).filter(|_| rule.route.is_none());
        let resume = rule.route.or(settings.route.clone()).map_or(Resume::Top, |route| {
            routes.push(route);
            Resume::Route(routes.len() - 1)
        });
        Ok(Rule {
            test: rule.field.zip(rule.pattern),
            only_text: settings.only_text,
            any_value: settings.any_value,
            invert: rule.invert,
            tag,
            keep: rule.keep.unwrap_or(settings.keep),
            resume,
            unchanged,
        })
    });
    let rules = rules.collect::<Result<_>>()?;
    let Settings { unmatched, once, strip_tag, capitalize_groups, trim_dots, .. } = settings;
    Ok(RewriteTag { rules, routes, unmatched, once, strip_tag, capitalize_groups, trim_dots })
}

impl StageFactory for RewriteTag {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }

    fn retags(&self) -> bool {
        true
    }

    fn routes(&self) -> Vec<Spanned<String>> {
        self.routes.clone()
    }

    fn forecast(&self, tag: &TagSketch, is_own_output: bool) -> Forecast {
        let mut forecast = Forecast { exits: Vec::new(), passes: self.once && is_own_output };
        if forecast.passes {
            return forecast;
        }
        let read = tag.known().and_then(|tag| {
            self.stripped(tag).ok().map(|stripped| stripped.unwrap_or_else(|| tag.to_owned()))
        });
        for rule in self.rules.iter() {
            let (mut start, is_whole) = rule.tag.beginning(read.as_deref());
            if self.trim_dots {
                start = start.trim_matches('.').to_owned();
            }
            let new = TagSketch { start, is_whole };
            let is_known = is_whole && tag.is_whole;
            let may_stay = match is_known {
                true => new == *tag,
                false => tag.start.starts_with(&new.start) || new.start.starts_with(&tag.start),
            };
            let unchanged = rule.unchanged.filter(|_| may_stay);
            forecast.passes |= matches!(unchanged, Some(Fate::Pass));
            if unchanged.is_none() || !is_known {
                forecast.passes |= rule.keep;
                forecast.exits.push((new, rule.resume));
            }
            if rule.test.is_none() {
                return forecast;
            }
        }
        forecast.passes |= matches!(self.unmatched, Fate::Pass);
        forecast
    }
}

impl Stage for RewriteTag {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        if self.once && out.is_own_output() {
            return batch.entries.iter().for_each(|entry| out.pass(*entry));
        }
        let stripped = match self.stripped(&batch.tag) {
            Ok(tag) => tag,
            Err(cause) => {
                return batch
                    .records()
                    .for_each(|record| out.fail(record, Failure::regex(cause.clone())));
            }
        };
        let matcher = |rule| {
            let mut matcher = Matcher::new(rule);
            matcher.renderer.tag = stripped.as_deref();
            matcher.renderer.capitalizes_groups = self.capitalize_groups;
            matcher
        };
        let mut runs: Vec<_> = (self.rules.chunk_by(|a, b| a.field() == b.field()))
            .map(|rules| Run {
                field: rules[0].field().map(FieldPath::reader),
                matchers: rules.iter().map(matcher).collect(),
                previous: None,
            })
            .collect();
        for record in batch.records() {
            if let Err(failure) = self.rewrite(record, &mut runs, out) {
                out.fail(record, failure);
            }
        }
    }
}

impl RewriteTag {
    fn stripped(&self, tag: &str) -> std::result::Result<Option<String>, String> {
        let Some(pattern) = &self.strip_tag else { return Ok(None) };
        let found = pattern.captures(tag)?.and_then(|groups| groups.range(0));
        Ok(found.map(|found| [&tag[..found.start], &tag[found.end..]].concat()))
    }

    fn rewrite<'a>(
        &self,
        record: Record<'a>,
        runs: &mut [Run<'_, 'a>],
        out: &mut Emitter<'_>,
    ) -> std::result::Result<(), Failure> {
        for run in runs {
            let Some(matcher) = run.first_match(record)? else { continue };
            let (rule, tag, entry) = (matcher.rule, matcher.tag.as_str(), *record.entry);
            let tag = if self.trim_dots { tag.trim_matches('.') } else { tag };
            if tag.is_empty() {
                return Err(Failure::new("bad_tag", "the new tag is empty"));
            }
            let to = To::Tag(tag, rule.resume);
            let sent = if let Some(fate) = rule.unchanged.filter(|_| tag == &**record.tag()) {
                fate.settle(entry, "unchanged", out);
                Ok(())
            } else if rule.keep {
                let id = out.derive_id(entry.id, 0, tag.as_bytes());
                out.create(Entry { id, ..entry }, to).map(|()| out.pass(entry))
            } else {
                out.send(entry, to)
            };
            return sent.map_err(|error| Failure::new("bad_tag", error));
        }
        self.unmatched.settle(*record.entry, "unmatched", out);
        Ok(())
    }
}

/// Neighbouring rules on one field, applied to the records of one batch.
struct Run<'r, 'a> {
    field: Option<FieldReader<'r, 'a>>,
    matchers: Vec<Matcher<'r, 'a>>,
    /// The value that was last tried, and how many rules passed it over.
    previous: Option<(Option<Value<'a>>, usize)>,
}

impl<'r, 'a> Run<'r, 'a> {
    #[inline]
    fn first_match(
        &mut self,
        record: Record<'a>,
    ) -> std::result::Result<Option<&Matcher<'r, 'a>>, Failure> {
        let value = self.field.as_mut().and_then(|field| field.find(record.body()));
        let known = self.previous.filter(|(previous, _)| *previous == value);
        let mut passed = known.map_or(0, |(_, passed)| passed);
        // Only the tag is left to make for a known value, and only if other fields go into it.
        let is_done = |it: &Matcher<'_, '_>| known.is_some() && !it.tag_uses_fields;
        if !self.matchers.get(passed).is_some_and(is_done) {
            self.previous = None;
            while passed < self.matchers.len() && !self.matchers[passed].matches(record, value)? {
                passed += 1;
            }
            self.previous = Some((value, passed));
        }
        Ok(self.matchers.get(passed))
    }
}

struct Matcher<'r, 'a> {
    rule: &'r Rule,
    renderer: Renderer<'r, 'a>,
    tag_uses_fields: bool,
    text: String,
    tag: String,
}

impl<'r, 'a> Matcher<'r, 'a> {
    fn new(rule: &'r Rule) -> Self {
        Self {
            rule,
            renderer: rule.tag.renderer(),
            tag_uses_fields: rule.tag.uses_fields(),
            text: String::new(),
            tag: String::new(),
        }
    }

    /// Leaves the new tag in `self.tag`.
    #[inline]
    fn matches(
        &mut self,
        record: Record<'a>,
        value: Option<Value<'a>>,
    ) -> std::result::Result<bool, Failure> {
        self.text.clear();
        let text =
            match value.filter(|value| !self.rule.only_text || value.token().bytes().is_some()) {
                // An inverted rule is tried on a missing field too.
                found if self.rule.any_value => {
                    let text = found.map_or(&[][..], |value| ruby::text_of(value, &mut self.text));
                    (self.rule.invert || !text.is_empty()).then(|| lossy(text))
                }
                Some(value) if value.token().write_text(&mut self.text) => {
                    Some(self.text.as_str().into())
                }
                _ => None,
            };
        let groups = match self.rule.test.as_ref().zip(text.as_ref()) {
            Some(((_, pattern), text)) => pattern.captures(text).map_err(Failure::regex)?,
            None => None,
        };
        let matched = self.rule.test.is_none() || groups.is_some() != self.rule.invert;
        if matched {
            self.tag.clear();
            self.renderer.render(record, record.entry.time, groups.as_ref(), &mut self.tag);
        }
        Ok(matched)
    }
}
