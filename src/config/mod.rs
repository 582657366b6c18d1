//! The model that every configuration dialect lowers into.
//!
//! Components appear by the name of their kind, with their settings still as nodes. The server's
//! registry gives those their meaning.

mod added_outputs;
mod build;
mod dump;
mod fluent_bit;
mod fluentd;
mod http_output;
mod kubernetes;
mod model;
mod own_step;
mod section;
mod tail;
pub(crate) mod yaml;

use std::path::Path;

pub use added_outputs::{AddedOutput, announce_outputs};
#[cfg(any(test, feature = "fuzz"))]
pub use model::Component;
pub use model::{
    Config, DeadLetterSettings, File, Http, InputOptions, Named, StepConfig, StepOptions,
    checked_name,
};

use self::yaml::Repeats;
use crate::logging::ON_REQUEST;
use crate::settings::{Content, Error, Node, Result, Secret, read_text};

/// What runs when no file is given.
const BUILT_IN: &str = "
inputs:
  forward: { forward: {} }
  otlp: { otlp: {} }
routes:
  main:
    - volume: {}
    - to: stdout
outputs:
  stdout: { stdout: {} }
";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Run,
    /// No secret may be in the result.
    Print,
}

/// A file of any dialect, in the terms of logweir's own YAML.
struct Lowered {
    root: Node,
    remarks: Remarks,
    /// The file in its own syntax, without secrets.
    masked_original: Option<String>,
}

struct Remarks {
    warnings: Vec<String>,
    notices: Vec<String>,
}

/// `None` for a file that is logweir's own.
fn import(path: &Path, text: &str, purpose: Purpose) -> Result<Option<Lowered>> {
    let lowered = if let Some(document) = fluentd::read(path, text) {
        fluentd::lower(&document, purpose)?
    } else if fluent_bit::is_classic(text) || fluent_bit::is_yaml(text, path) {
        fluent_bit::lower(path, text, purpose)?
    } else {
        return Ok(None);
    };
    lowered
        .remarks
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!(target: ON_REQUEST, "{warning}"));
    lowered
        .remarks
        .notices
        .iter()
        .for_each(|notice| tracing::info!(target: ON_REQUEST, "{notice}"));
    Ok(Some(lowered))
}

/// The names that outputs have in the other tools' files.
pub fn output_plugins() -> impl Iterator<Item = &'static str> {
    fluentd::output_plugins().chain(fluent_bit::output_plugins())
}

/// A name that is not taken, made of what a name may hold.
fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "_-.".contains(c) { c } else { '_' };
    let name: String = wanted.chars().map(plain).take(80).collect();
    let mut candidates =
        std::iter::once(name.clone()).chain((2..).map(|count| format!("{name}.{count}")));
    candidates.find(|name| !is_taken(name)).expect("endless candidates")
}

/// Another tool's file as logweir's own YAML.
pub fn convert(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    match import(path, &text, Purpose::Print)? {
        Some(lowered) => yaml::print(&lowered.root),
        None => yaml::parse(&text, path, Repeats::Keep)
            .and(Err(Error::new(format!("{} is not another tool's file", path.display())))),
    }
}

/// Also gives [`Lowered::masked_original`].
fn read_any_dialect(path: &Path) -> Result<(Node, Option<String>)> {
    parse_any_dialect(&read_text(path)?, path)
}

fn parse_any_dialect(text: &str, path: &Path) -> Result<(Node, Option<String>)> {
    Ok(match import(path, text, Purpose::Run)? {
        Some(lowered) => (lowered.root, lowered.masked_original),
        None => (yaml::parse(text, path, Repeats::Refuse)?, None),
    })
}

/// Puts a text that is also a URL in the place of each secret that cannot be had. Under `routes`
/// secrets shape the results, and so are left.
fn with_stand_ins(node: &Node, is_root: bool) -> Node {
    let content = match &node.content {
        Content::List(items) => {
            Content::List(items.iter().map(|item| with_stand_ins(item, false)).collect())
        }
        Content::Map(members) => {
            let is_source = |(key, value): &(Node, Node)| {
                matches!(key.text(), Some("env" | "file")) && value.text().is_some()
            };
            let member = |(key, value): &(Node, Node)| match key.text() {
                Some("routes") if is_root => (key.clone(), value.clone()),
                _ => (key.clone(), with_stand_ins(value, false)),
            };
            match &members[..] {
                [only] if is_source(only) && node.parse::<Secret>().is_err() => {
                    Content::Text("https://stand-in.invalid".into())
                }
                _ => Content::Map(members.iter().map(member).collect()),
            }
        }
        other => other.clone(),
    };
    Node { content, span: node.span.clone() }
}

/// Reads a YAML file in which it matters whether a value is text or a number.
pub fn read_data<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    yaml::deserialize(&read_text(path)?, path, Repeats::Refuse)
}

#[cfg(any(test, feature = "fuzz"))]
pub fn node_of(yaml: &str) -> Result<Node> {
    yaml::parse(yaml, Path::new("test.yaml"), Repeats::Refuse)
}

impl Config {
    /// The dialect is told by what the file holds.
    pub fn load(path: &Path) -> Result<Self> {
        let (root, masked_original) = read_any_dialect(path)?;
        Ok(Self { masked_original, ..Self::from_node(&root)? })
    }

    /// For a run that opens no input and no output, and so needs none of their secrets.
    pub fn load_for_tests(path: &Path) -> Result<Self> {
        Self::from_node(&with_stand_ins(&read_any_dialect(path)?.0, true))
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub fn from_text(text: &str, path: &Path) -> Result<Self> {
        Self::from_node(&parse_any_dialect(text, path)?.0)
    }

    /// `path` is what errors name, and where relative paths start.
    pub fn from_yaml(text: &str, path: &Path) -> Result<Self> {
        Self::from_node(&yaml::parse(text, path, Repeats::Refuse)?)
    }

    pub fn built_in() -> Result<Self> {
        Self::from_yaml(BUILT_IN, Path::new("built-in configuration"))
    }
}
