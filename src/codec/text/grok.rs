//! Grok: a regex in which `%{PATTERN}`, `%{PATTERN:field}` and `%{PATTERN:field:type}` stand for
//! named patterns. The built-in ones have no look-around, so they run in linear time.

use std::collections::BTreeMap;

use super::Quirks;
use super::types::Type;
use crate::settings::suggestion;

/// Patterns that refer to each other can double the length at each level.
const MAX_LENGTH: usize = 1 << 20;

/// In Fluentd a number never starts inside another. Looking behind costs the linear time, so it is
/// done only after a wildcard, which could end anywhere.
const GUARDS: &[(&str, &str)] = &[("BASE10NUM", r"(?<![\d.+-])"), ("BASE16NUM", r"(?<!\h)")];
const WILDCARD_ENDS: &[&str] = &["*", "+", "*?", "+?"];

/// The names and patterns in the text of a pattern file.
pub fn definitions(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines
        .filter_map(|line| line.split_once([' ', '\t']))
        .map(|(name, rest)| (name, rest.trim_start()))
}

pub fn built_in() -> impl Iterator<Item = (&'static str, &'static str)> {
    definitions(include_str!("grok_patterns.txt"))
}

/// Gives the regex, and adds the types that it names. `own` patterns come before built-in ones.
pub fn expand(
    text: &str,
    own: &BTreeMap<String, String>,
    quirks: Quirks,
    types: &mut Vec<(String, Type)>,
) -> Result<String, String> {
    let mut known: BTreeMap<&str, &str> = built_in().collect();
    if quirks == Quirks::Fluentd {
        known.extend(definitions(include_str!("grok_patterns_fluentd.txt")));
    }
    known.extend(own.iter().map(|(name, pattern)| (name.as_str(), pattern.as_str())));
    // The group keeps a pattern such as `/%{WORD:a}/` from being read as one between slashes.
    let out = "(?:)".to_owned();
    let mut expansion =
        Expansion { known, quirks, open: Vec::new(), types, out, follows_wildcard: false };
    expansion.add(text)?;
    Ok(expansion.out)
}

struct Expansion<'a> {
    known: BTreeMap<&'a str, &'a str>,
    quirks: Quirks,
    /// The patterns that are being expanded.
    open: Vec<&'a str>,
    types: &'a mut Vec<(String, Type)>,
    out: String,
    follows_wildcard: bool,
}

impl<'a> Expansion<'a> {
    fn add(&mut self, mut text: &'a str) -> Result<(), String> {
        while let Some((before, after)) = text.split_once("%{") {
            let (reference, after) = after.split_once('}').ok_or("a `%{` is not closed")?;
            self.add_plain(before);
            self.add_reference(reference)?;
            text = after;
        }
        self.add_plain(text);
        if self.out.len() > MAX_LENGTH { Err("the pattern is too long".to_owned()) } else { Ok(()) }
    }

    fn add_plain(&mut self, text: &str) {
        if !matches!(text, "" | "|") {
            let stem =
                WILDCARD_ENDS.iter().find_map(|end| text.trim_end_matches(')').strip_suffix(end));
            self.follows_wildcard =
                stem.is_some_and(|stem| stem.ends_with('.') || stem.ends_with(r"\S"));
        }
        self.out.push_str(text);
    }

    fn add_reference(&mut self, reference: &'a str) -> Result<(), String> {
        let mut parts = reference.splitn(3, ':');
        let name = parts.next().unwrap_or_default();
        let Some(&pattern) = self.known.get(name) else {
            let known: Vec<_> = self.known.keys().collect();
            return Err(format!("unknown grok pattern {name:?}; {}", suggestion(name, &known)));
        };
        if self.open.contains(&name) {
            return Err(format!("the grok pattern {name:?} contains itself"));
        }
        // Logstash writes `[http][method]` for what OpenSearch calls `http.method`.
        let field = parts.next().map(|field| match self.quirks {
            Quirks::Fluentd => field.to_owned(),
            _ => field.replace("][", ".").replace(['[', ']'], ""),
        });
        self.out.push_str(&field.as_ref().map_or("(?:".to_owned(), |field| format!("(?<{field}>")));
        if let Some((field, kind)) = field.zip(parts.next()) {
            self.types.push((field, Type::named(kind, self.quirks)?));
        }
        if let Some((_, guard)) = GUARDS.iter().find(|(guarded, _)| *guarded == name)
            && self.quirks == Quirks::Fluentd
            && self.follows_wildcard
        {
            self.out.push_str(guard);
        }
        self.open.push(name);
        self.add(pattern)?;
        self.open.pop();
        self.out.push(')');
        Ok(())
    }
}
