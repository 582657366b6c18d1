//! Regular expressions in Ruby's syntax, which both Fluentd and Fluent Bit use.

use fancy_regex::internal::{
    FLAG_IGNORE_NUMBERED_GROUPS_WHEN_NAMED_GROUPS_EXIST, FLAG_MULTI, FLAG_ONIGURUMA_MODE,
    FLAG_UNICODE,
};
use fancy_regex::{Assertion, Expr};
use serde::Deserialize;

/// Plain patterns run in linear time. Look-around and back-references run under a budget, and
/// exceeding it is an error of the match.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Regex {
    engine: Engine,
    names: Vec<Option<String>>,
}

#[derive(Debug, Clone)]
enum Engine {
    /// `fancy_regex` would backtrack through any pattern with a `^`, only because in Ruby no line
    /// starts after the last newline. So a match that reaches that place has to be checked.
    Linear(regex::Regex, LineStart),
    Backtracking(fancy_regex::Regex),
}

/// Where a pattern has `^`.
#[derive(Debug, Clone)]
enum LineStart {
    Nowhere,
    /// A match is wrong just if it starts after the last newline.
    First,
    /// Only the other engine can tell.
    Elsewhere(fancy_regex::Regex),
}

pub enum Captures<'t> {
    Linear(regex::Captures<'t>),
    Backtracking(fancy_regex::Captures<'t, str>),
}

impl<'t> Captures<'t> {
    pub fn get(&self, group: usize) -> Option<&'t str> {
        match self {
            Self::Linear(groups) => groups.get(group).map(|found| found.as_str()),
            Self::Backtracking(groups) => groups.get(group).map(|found| found.as_str()),
        }
    }
}

impl Regex {
    /// Takes a bare pattern, or `/pattern/` followed by any of the flags `i`, `m` and `x`.
    pub fn new(text: &str) -> Result<Self, String> {
        let pattern = translate(&Self::bare(text));
        let compiled = fancy_regex::RegexBuilder::new(&pattern)
            .oniguruma_mode(true)
            .ignore_numbered_groups_when_named_groups_exist(true)
            .multi_line(true)
            .build()
            .map_err(|error| format!("{text:?} is not a regular expression: {error}"))?;
        let names = compiled.capture_names().map(|name| name.map(str::to_owned)).collect();
        let engine = linear(&pattern, &compiled).unwrap_or(Engine::Backtracking(compiled));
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
            Engine::Linear(regex, _) if !text.ends_with('\n') => Ok(regex.is_match(text)),
            _ => self.captures(text).map(|groups| groups.is_some()),
        }
    }

    pub fn captures<'t>(&self, text: &'t str) -> Result<Option<Captures<'t>>, String> {
        let backtracking = match &self.engine {
            Engine::Linear(regex, line_start) => {
                let Some(groups) = regex.captures(text) else { return Ok(None) };
                let is_past_last_line = |place| place == text.len() && text.ends_with('\n');
                let found = groups.get_match();
                match line_start {
                    LineStart::First if is_past_last_line(found.start()) => return Ok(None),
                    LineStart::Elsewhere(exact) if is_past_last_line(found.end()) => exact,
                    _ => return Ok(Some(Captures::Linear(groups))),
                }
            }
            Engine::Backtracking(regex) => regex,
        };
        let groups = backtracking.captures(text).map_err(|error| error.to_string())?;
        Ok(groups.map(Captures::Backtracking))
    }

    /// Visits each match: its first group that took part, or else all of it.
    pub fn for_each_match(
        &self,
        text: &str,
        mut visit: impl FnMut(std::ops::Range<usize>),
    ) -> Result<(), String> {
        let groups = || (1..self.names.len()).chain([0]);
        match &self.engine {
            Engine::Linear(regex, _) if self.names.len() == 1 => {
                regex.find_iter(text).for_each(|found| visit(found.range()))
            }
            Engine::Linear(regex, _) if !regex.is_match(text) => {}
            Engine::Linear(regex, _) => {
                for found in regex.captures_iter(text) {
                    groups()
                        .find_map(|group| found.get(group))
                        .into_iter()
                        .for_each(|part| visit(part.range()));
                }
            }
            Engine::Backtracking(regex) => {
                for found in regex.captures_iter(text) {
                    let found = found.map_err(|error| error.to_string())?;
                    groups()
                        .find_map(|group| found.get(group))
                        .into_iter()
                        .for_each(|part| visit(part.range()));
                }
            }
        }
        Ok(())
    }

    /// The name of each group, if it has one, starting with the whole match.
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.names.iter().map(Option::as_deref)
    }
}

fn linear(pattern: &str, compiled: &fancy_regex::Regex) -> Option<Engine> {
    let flags = FLAG_ONIGURUMA_MODE
        | FLAG_MULTI
        | FLAG_UNICODE
        | FLAG_IGNORE_NUMBERED_GROUPS_WHEN_NAMED_GROUPS_EXIST;
    let tree = Expr::parse_tree_with_flags(pattern, flags).ok()?.expr;
    let is_line_start =
        |node: &Expr| matches!(node, Expr::Assertion(Assertion::StartLineOniguruma { .. }));
    let is_plain = |node: &Expr| match node {
        Expr::Empty | Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. } => true,
        Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) | Expr::Repeat { .. } => true,
        Expr::Assertion(Assertion::StartText | Assertion::EndText | Assertion::EndLine { .. }) => {
            true
        }
        Expr::Assertion(Assertion::WordBoundary | Assertion::NotWordBoundary) => true,
        other => is_line_start(other),
    };
    if tree.has_descendant_or_self(|node| !is_plain(node)) {
        return None;
    }
    let mut plain = String::new();
    tree.to_str(&mut plain, 0);
    let has_none = |node: &Expr| !node.has_descendant_or_self(is_line_start);
    let line_start = match &tree {
        _ if has_none(&tree) => LineStart::Nowhere,
        Expr::Concat(parts)
            if parts.first().is_some_and(is_line_start) && parts[1..].iter().all(has_none) =>
        {
            LineStart::First
        }
        _ => LineStart::Elsewhere(compiled.clone()),
    };
    Some(Engine::Linear(regex::Regex::new(&plain).ok()?, line_start))
}

impl TryFrom<String> for Regex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

/// In Ruby `\d`, `\w` and `\s` are ASCII, and the flag `m` lets a dot match a newline.
fn translate(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    let mut chars = pattern.chars();
    let mut class_depth = 0_usize;
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('d') => out.push_str("[0-9]"),
                Some('D') => out.push_str("[^0-9]"),
                Some('w') => out.push_str("[0-9A-Za-z_]"),
                Some('W') => out.push_str("[^0-9A-Za-z_]"),
                Some('s') => out.push_str(r"[\t-\r\x20]"),
                Some('S') => out.push_str(r"[^\t-\r\x20]"),
                other => out.extend([c].into_iter().chain(other)),
            },
            '(' if class_depth == 0 && chars.as_str().starts_with('?') => {
                let rest = &chars.as_str()[1..];
                let (flags, after) =
                    rest.split_at(rest.find(|c| !"imx-".contains(c)).unwrap_or(rest.len()));
                out.push_str("(?");
                out.push_str(&flags.replace('m', "s"));
                chars = after.chars();
            }
            _ => {
                match c {
                    '[' => class_depth += 1,
                    ']' => class_depth = class_depth.saturating_sub(1),
                    _ => {}
                }
                out.push(c);
            }
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_ruby() {
        for (pattern, text, expected) in [
            (r"^b$", "a\nb\nc", true),
            (r"\Ab", "a\nb", false),
            (r"^$", "a\n", false),
            (r"\n^", "a\n", false),
            (r"^b|\z", "a\n", true),
            (r"^(a+)+$|\bx", &format!("{}b", "a".repeat(5000)), false),
            (r"a.b", "a\nb", false),
            (r"/a.b/m", "a\nb", true),
            (r"(?m)a.b", "a\nb", true),
            (r"/ERROR/i", "error", true),
            (r"/var/log", "/var/log/x", true),
            (r"^\d$", "٣", false),
            (r"^[\w-]+$", "a-b_1", true),
            (r"^[^\s]+$", "a\u{a0}b", true),
            (r"^\h+$", "0aF", true),
            (r"^{.*}$", "{\"a\":1}", true),
            (r"^(?!kube-)", "kube-system", false),
        ] {
            assert_eq!(
                Regex::new(pattern).unwrap().is_match(text),
                Ok(expected),
                "{pattern} on {text:?}"
            );
        }
    }
}
