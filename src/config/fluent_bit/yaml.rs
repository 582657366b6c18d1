//! The YAML format. Unlike logweir's own, it may repeat a key.

use std::path::Path;

use super::document::{Block, Document, Kind};
use crate::config::yaml::{self, Repeats};
use crate::settings::{Content, Node, Result, Spanned, suggestion};

const TOP: [&str; 6] = ["env", "includes", "service", "parsers", "multiline_parsers", "pipeline"];
const PIPELINE: [(&str, Kind); 3] =
    [("inputs", Kind::Input), ("filters", Kind::Filter), ("outputs", Kind::Output)];

/// Whether it has keys that only Fluent Bit's files have at their top, and no `routes`.
pub fn is_yaml(text: &str, path: &Path) -> bool {
    let top = yaml::parse(text, path, Repeats::Keep).and_then(|root| block(&root));
    let has = |names: &[&str]| {
        top.iter().flat_map(|top| &top.entries).any(|(key, _)| names.contains(&key.value.as_str()))
    };
    has(&TOP) && !has(&["routes"])
}

pub fn read(path: &Path, text: &str, document: &mut Document) {
    match yaml::parse(text, path, Repeats::Keep).and_then(|root| block(&root)) {
        Ok(top) => {
            for (key, value) in &top.entries {
                if let Err(error) = read_top(key, value, document) {
                    document.errors.push(error);
                }
            }
        }
        Err(error) => document.errors.push(error),
    }
}

fn read_top(key: &Spanned<String>, value: &Node, document: &mut Document) -> Result<()> {
    let unknown = |key: &Spanned<String>, known: &[&str]| {
        key.span.error(format!(
            "the section {:?} is not supported; {}",
            key.value,
            suggestion(&key.value, known)
        ))
    };
    match key.value.as_str() {
        "env" => {
            for (name, text) in members(value)? {
                let text = if matches!(text.content, Content::Null) {
                    text.span.text(String::new())
                } else {
                    text.parse()?
                };
                document.set_variable(&name.parse::<String>()?, text);
            }
        }
        "includes" => value.parse::<Vec<_>>()?.iter().for_each(|file| document.include(file)),
        "service" => _ = document.add(Kind::Service, block(value)?),
        "parsers" => add_each(Kind::Parser, value, document)?,
        "multiline_parsers" => add_each(Kind::MultilineParser, value, document)?,
        "plugins" => document.notices.push(key.span.error("external plugins are not loaded")),
        "pipeline" => {
            for (key, value) in block(value)?.entries {
                match PIPELINE.iter().find(|(name, _)| *name == key.value) {
                    Some((_, kind)) => add_each(*kind, &value, document)?,
                    None => document.errors.push(unknown(&key, &PIPELINE.map(|(name, _)| name))),
                }
            }
        }
        _ => return Err(unknown(key, &TOP)),
    }
    Ok(())
}

fn add_each(kind: Kind, list: &Node, document: &mut Document) -> Result<()> {
    list.parse::<Vec<Node>>()?
        .iter()
        .try_for_each(|item| block(item).map(|block| _ = document.add(kind, block)))
}

fn members(map: &Node) -> Result<&[(Node, Node)]> {
    match &map.content {
        Content::Map(members) => Ok(members),
        Content::Null => Ok(&[]),
        _ => Err(map.span.error("expected a map of keys and values")),
    }
}

pub fn block(map: &Node) -> Result<Block> {
    let entry = |(key, value): &(Node, Node)| {
        Ok((key.parse::<Spanned<String>>()?.map(|key| snake_case(&key)), value.clone()))
    };
    Ok(Block {
        span: map.span.clone(),
        entries: members(map)?.iter().map(entry).collect::<Result<_>>()?,
    })
}

/// Fluent Bit also takes keys in strict camel case, such as `logstashFormat`.
fn snake_case(key: &str) -> String {
    let is_camel = key.starts_with(|c: char| c.is_ascii_lowercase()) && !key.contains(['_', '.']);
    let part = |c: char| {
        (is_camel && c.is_ascii_uppercase()).then_some('_').into_iter().chain(c.to_lowercase())
    };
    key.chars().flat_map(part).collect()
}
