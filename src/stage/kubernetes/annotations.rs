//! Which annotations a step wants. The others are never stored, since they can hold secrets.

use crate::event::Regex;
use crate::event::msgpack::Value;
use crate::settings::{Result, Spanned};

/// A copy of the whole object, with the values of its environment.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Default)]
pub struct Choice(Vec<Pattern>);

#[derive(Clone)]
struct Pattern {
    text: String,
    regex: Regex,
    takes_last_applied: bool,
}

impl Pattern {
    fn has(&self, name: &str) -> bool {
        (self.takes_last_applied || name != LAST_APPLIED) && self.regex.is_match(name) == Ok(true)
    }
}

impl Choice {
    /// The other tools spare no annotation.
    pub fn new(patterns: &[Spanned<String>], imitates: bool) -> Result<Self> {
        let compile = |Spanned { value, span }: &Spanned<String>| {
            Ok(Pattern {
                text: value.clone(),
                regex: Regex::new(value).map_err(|cause| span.error(cause))?,
                takes_last_applied: imitates || value.contains("last-applied"),
            })
        };
        patterns.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.has(name))
    }

    /// Whether the others are sure to have all that this has.
    pub fn is_within<'a>(&self, others: impl Iterator<Item = &'a Self> + Clone) -> bool {
        self.0.iter().all(|own| {
            others.clone().flat_map(|other| &other.0).any(|other| {
                other.text == own.text && other.takes_last_applied >= own.takes_last_applied
            })
        })
    }

    /// The chosen members of a map, each once, in the order of the patterns.
    pub fn among<'a>(
        &'a self,
        all: Value<'a>,
    ) -> impl Iterator<Item = (&'a str, Value<'a>)> + Clone {
        self.0.iter().enumerate().flat_map(move |(position, pattern)| {
            named(all).filter(move |(name, _)| {
                pattern.has(name) && !self.0[..position].iter().any(|earlier| earlier.has(name))
            })
        })
    }
}

/// The members of a map of labels or annotations.
pub fn named(map: Value<'_>) -> impl Iterator<Item = (&str, Value<'_>)> + Clone {
    map.members()
        .filter_map(|(name, value)| Some((std::str::from_utf8(name.token().bytes()?).ok()?, value)))
}
