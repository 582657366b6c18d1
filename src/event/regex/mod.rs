//! Regular expressions in Ruby's syntax, which both Fluentd and Fluent Bit use.

mod budget;
mod plain;
mod shortcut;
mod syntax;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use fancy_regex::Expr;
use fancy_regex::internal::{
    FLAG_IGNORE_NUMBERED_GROUPS_WHEN_NAMED_GROUPS_EXIST, FLAG_MULTI, FLAG_ONIGURUMA_MODE,
    FLAG_UNICODE,
};

use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input, meta};
use regex_syntax::hir::{Hir, HirKind, Look};
use schemars::JsonSchema;
use serde::Deserialize;
use smallvec::{SmallVec, smallvec};

use self::budget::Budget;
use self::plain::is_line_start;
use self::shortcut::Shortcut;

/// The name of the groups that [`Regex::for_each_match`] visits.
const SECRET: &str = "secret";
/// Only for a loop that never looks at the text. Any other spends its [`Budget`] first.
const MAX_STEPS_BACK: usize = 1 << 30;

/// A search for a plain pattern takes linear time. Look-around, back-references and a series of
/// searches run under a budget, and exceeding it is an error of the match.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "regex")]
#[schemars(
    description = "A [regular expression](configuration.md#regular-expressions) in Ruby's syntax."
)]
pub struct Regex {
    engine: Engine,
    names: Vec<Option<String>>,
}

#[derive(Debug, Clone)]
enum Engine {
    Linear(Linear),
    /// With plain patterns that a text with a match must hold. They rule most texts out far sooner.
    Backtracking(fancy_regex::Regex, Vec<meta::Regex>),
}

#[derive(Debug, Clone)]
struct Linear {
    regex: meta::Regex,
    shortcut: Option<Arc<Shortcut>>,
    /// `fancy_regex` would backtrack through any pattern with a `^`, only because in Ruby no line
    /// starts after the last newline. Here that is checked afterwards.
    line_start: LineStart,
}

/// Where a pattern has `^`.
#[derive(Debug, Clone)]
enum LineStart {
    /// Nowhere, or only before something that takes a character.
    Harmless,
    /// A match is wrong just if it starts after the last newline.
    First,
    /// If a match reaches that place, only the other engine can tell.
    Elsewhere(Box<fancy_regex::Regex>),
}

/// Where a group starts or ends. Each group has two.
type Slot = Option<NonMaxUsize>;

pub struct Captures<'t> {
    text: &'t str,
    slots: SmallVec<[Slot; 64]>,
}

impl<'t> Captures<'t> {
    #[inline]
    pub fn get(&self, group: usize) -> Option<&'t str> {
        self.range(group).map(|range| &self.text[range])
    }

    #[inline]
    pub fn range(&self, group: usize) -> Option<Range<usize>> {
        let [start, end] = *self.slots.get(group * 2..)?.first_chunk()?;
        Some(start?.get()..end?.get())
    }
}

impl Regex {
    /// Takes a bare pattern, or `/pattern/` followed by any of the flags `i`, `m` and `x`.
    pub fn new(text: &str) -> Result<Self, String> {
        let wrong = |error| format!("{text:?} is not a regular expression: {error}");
        let pattern = syntax::translate(&Self::bare(text));
        let compiled = fancy_regex::RegexBuilder::new(&pattern)
            .oniguruma_mode(true)
            .ignore_numbered_groups_when_named_groups_exist(true)
            .multi_line(true)
            .backtrack_limit(MAX_STEPS_BACK)
            .build()
            .map_err(wrong)?;
        let flags = FLAG_ONIGURUMA_MODE
            | FLAG_MULTI
            | FLAG_UNICODE
            | FLAG_IGNORE_NUMBERED_GROUPS_WHEN_NAMED_GROUPS_EXIST;
        let tree = Expr::parse_tree_with_flags(&pattern, flags).map_err(wrong)?;
        let mut names = vec![None; compiled.captures_len()];
        for (name, groups) in &tree.named_groups {
            for &group in groups {
                names.resize(names.len().max(group + 1), None);
                names[group] = Some(name.clone());
            }
        }
        let engine = match Linear::new(&tree.expr, &compiled) {
            Some(linear) => Engine::Linear(linear),
            None => Engine::Backtracking(compiled, plain::needed_parts(&tree.expr)),
        };
        Ok(Self { engine, names })
    }

    /// The pattern without its slashes, and with their flags inside it.
    pub fn bare(text: &str) -> String {
        let slashed = text.strip_prefix('/').and_then(|inner| inner.rsplit_once('/'));
        match slashed.filter(|(_, flags)| flags.chars().all(|flag| "imx".contains(flag))) {
            Some((pattern, "")) => pattern.to_owned(),
            Some((pattern, flags)) => format!("(?{flags}){pattern}"),
            None => text.to_owned(),
        }
    }

    pub fn is_match(&self, text: &str) -> Result<bool, String> {
        match &self.engine {
            Engine::Linear(linear) if linear.may_match_past_last_line(text) => {
                match linear.regex.find(text) {
                    Some(found) => linear.checked(&Budget::new(text), found.range(), &mut []),
                    None => Ok(false),
                }
            }
            Engine::Linear(linear) => Ok(linear.regex.is_match(text)),
            Engine::Backtracking(regex, _) => {
                Ok(self.engine.may_match(text) && Budget::new(text).backtrack(regex, 0, &mut [])?)
            }
        }
    }

    #[inline]
    pub fn captures<'t>(&self, text: &'t str) -> Result<Option<Captures<'t>>, String> {
        let mut slots = smallvec![None; self.names.len() * 2];
        let matched = match &self.engine {
            Engine::Linear(linear) => linear.capture(text, &mut slots)?,
            Engine::Backtracking(regex, _) => {
                self.engine.may_match(text) && Budget::new(text).backtrack(regex, 0, &mut slots)?
            }
        };
        Ok(matched.then_some(Captures { text, slots }))
    }

    /// Visits each match: its groups named `secret` that took part, or else all of it.
    pub fn for_each_match(
        &self,
        text: &str,
        mut visit: impl FnMut(Range<usize>),
    ) -> Result<(), String> {
        let secrets =
            || (0..self.names.len()).filter(|&group| self.names[group].as_deref() == Some(SECRET));
        self.search_on(text, secrets().next_back().unwrap_or(0) + 1, |found| {
            let mut parts = secrets().filter_map(|group| found.range(group));
            visit(parts.next().or(found.range(0)).expect("a match has a place"));
            parts.for_each(&mut visit);
            true
        })
    }

    /// Visits each match with all its groups, for as long as `visit` gives true.
    pub fn for_each_captures(
        &self,
        text: &str,
        visit: impl FnMut(&Captures<'_>) -> bool,
    ) -> Result<(), String> {
        self.search_on(text, self.names.len(), visit)
    }

    fn search_on(
        &self,
        text: &str,
        groups: usize,
        mut visit: impl FnMut(&Captures<'_>) -> bool,
    ) -> Result<(), String> {
        if !self.engine.may_match(text) {
            return Ok(());
        }
        let mut found = Captures { text, slots: smallvec![None; groups * 2] };
        let (budget, mut start) = (Budget::new(text), 0);
        while start <= text.len()
            && self.engine.search(&budget, start, &mut found.slots)?
            && visit(&found)
        {
            let whole = found.range(0).expect("a match has a place");
            let next_character = text[whole.end..].chars().next().map_or(1, char::len_utf8);
            start = whole.end + if whole.is_empty() { next_character } else { 0 };
            budget.charge()?;
        }
        Ok(())
    }

    /// The name of each group, if it has one, starting with the whole match. Names may repeat.
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.names.iter().map(Option::as_deref)
    }
}

impl Engine {
    fn may_match(&self, text: &str) -> bool {
        match self {
            Self::Linear(linear) => linear.regex.is_match(text),
            Self::Backtracking(_, needed) => needed.iter().all(|part| part.is_match(text)),
        }
    }

    fn search(
        &self,
        budget: &Budget<'_>,
        start: usize,
        slots: &mut [Slot],
    ) -> Result<bool, String> {
        match self {
            Self::Linear(linear) => linear.search(budget, start, slots),
            Self::Backtracking(regex, _) => budget.backtrack(regex, start, slots),
        }
    }
}

/// Whether a match may take no character after a `^`.
fn may_end_at_line_start(pattern: &Hir) -> bool {
    match pattern.kind() {
        HirKind::Look(look) => *look == Look::StartLF,
        HirKind::Concat(parts) => {
            let needed = parts.iter().rposition(|part| part.properties().minimum_len() > Some(0));
            parts[needed.unwrap_or(0)..].iter().any(may_end_at_line_start)
        }
        other => other.subs().iter().any(may_end_at_line_start),
    }
}

impl Linear {
    fn new(tree: &Expr, compiled: &fancy_regex::Regex) -> Option<Self> {
        let parsed = plain::parse([tree])?;
        let has_none = |node: &Expr| !node.has_descendant_or_self(is_line_start);
        let line_start = match tree {
            _ if !may_end_at_line_start(&parsed) => LineStart::Harmless,
            Expr::Concat(parts)
                if parts.first().is_some_and(is_line_start) && parts[1..].iter().all(has_none) =>
            {
                LineStart::First
            }
            _ => LineStart::Elsewhere(Box::new(compiled.clone())),
        };
        Some(Self {
            regex: meta::Builder::new().build_from_hir(&parsed).ok()?,
            shortcut: Shortcut::new(&parsed).map(Arc::new),
            line_start,
        })
    }

    fn may_match_past_last_line(&self, text: &str) -> bool {
        !matches!(self.line_start, LineStart::Harmless) && text.ends_with('\n')
    }

    /// Whether a match stands in a text that ends in a newline. It may change `slots`.
    fn checked(
        &self,
        budget: &Budget<'_>,
        found: Range<usize>,
        slots: &mut [Slot],
    ) -> Result<bool, String> {
        match &self.line_start {
            LineStart::First => Ok(found.start < budget.text.len()),
            // It is stricter, so it finds nothing earlier.
            LineStart::Elsewhere(exact) if found.end == budget.text.len() => {
                budget.backtrack(exact, found.start, slots)
            }
            _ => Ok(true),
        }
    }

    /// The same for the match in `slots`, in any text.
    fn confirmed(&self, budget: &Budget<'_>, slots: &mut [Slot]) -> Result<bool, String> {
        match slots[0].zip(slots[1]) {
            Some((start, end)) if self.may_match_past_last_line(budget.text) => {
                self.checked(budget, start.get()..end.get(), slots)
            }
            _ => Ok(true),
        }
    }

    fn search(
        &self,
        budget: &Budget<'_>,
        start: usize,
        slots: &mut [Slot],
    ) -> Result<bool, String> {
        slots.fill(None);
        let input = Input::new(budget.text).range(start..);
        Ok(self.regex.search_slots(&input, slots).is_some() && self.confirmed(budget, slots)?)
    }

    fn capture(&self, text: &str, slots: &mut [Slot]) -> Result<bool, String> {
        let quick = self.shortcut.as_ref().and_then(|shortcut| {
            // Without an anchor, the automaton is faster at saying no.
            if shortcut.is_anchored() || self.regex.is_match(text) {
                shortcut.capture(text, slots)
            } else {
                Some(false)
            }
        });
        let budget = Budget::new(text);
        match quick {
            Some(matched) => Ok(matched && self.confirmed(&budget, slots)?),
            None => self.search(&budget, 0, slots),
        }
    }
}

impl TryFrom<String> for Regex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}
