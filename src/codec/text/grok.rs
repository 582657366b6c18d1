//! Grok: a regex in which `%{PATTERN}`, `%{PATTERN:field}` and `%{PATTERN:field:type}` stand for
//! named patterns. The built-in ones have no look-around, so they run in linear time.

use std::collections::BTreeMap;

use super::types::Type;
use crate::settings::suggestion;

/// Patterns that refer to each other can double the length at each level.
const MAX_LENGTH: usize = 1 << 20;

pub fn built_in() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("grok_patterns.txt").lines();
    lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '))
}

/// Gives the regex, and adds the types that it names. `own` patterns come before built-in ones.
pub fn expand(
    text: &str,
    own: &BTreeMap<String, String>,
    types: &mut Vec<(String, Type)>,
) -> Result<String, String> {
    let mut known: BTreeMap<&str, &str> = built_in().collect();
    known.extend(own.iter().map(|(name, pattern)| (name.as_str(), pattern.as_str())));
    // The group keeps a pattern such as `/%{WORD:a}/` from being read as one between slashes.
    let mut expansion = Expansion { known, open: Vec::new(), types, out: "(?:)".to_owned() };
    expansion.add(text)?;
    Ok(expansion.out)
}

struct Expansion<'a> {
    known: BTreeMap<&'a str, &'a str>,
    /// The patterns that are being expanded.
    open: Vec<&'a str>,
    types: &'a mut Vec<(String, Type)>,
    out: String,
}

impl<'a> Expansion<'a> {
    fn add(&mut self, mut text: &'a str) -> Result<(), String> {
        while let Some((before, after)) = text.split_once("%{") {
            let (reference, after) = after.split_once('}').ok_or("a `%{` is not closed")?;
            self.out.push_str(before);
            self.add_reference(reference)?;
            text = after;
        }
        self.out.push_str(text);
        if self.out.len() > MAX_LENGTH { Err("the pattern is too long".to_owned()) } else { Ok(()) }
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
        let field = parts.next().map(|field| field.replace("][", ".").replace(['[', ']'], ""));
        self.out.push_str(&field.as_ref().map_or("(?:".to_owned(), |field| format!("(?<{field}>")));
        if let Some((field, kind)) = field.zip(parts.next()) {
            let kind = match kind {
                "int" | "integer" | "long" => Type::Integer,
                "float" | "double" => Type::Float,
                "bool" | "boolean" => Type::Bool,
                "hex" => Type::Hex,
                "string" => Type::String,
                _ => {
                    return Err(format!("unknown type {kind:?}; expected int, float, bool or hex"));
                }
            };
            self.types.push((field, kind));
        }
        self.open.push(name);
        self.add(pattern)?;
        self.open.pop();
        self.out.push(')');
        Ok(())
    }
}
