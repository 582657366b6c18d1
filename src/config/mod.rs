//! The model that every configuration dialect lowers into.
//!
//! Components appear by the name of their kind, with their settings still as nodes. The server's
//! registry gives those their meaning.

mod added_outputs;
mod addresses;
mod build;
mod dump;
mod file_patterns;
mod fluent_bit;
mod fluentd;
mod http_output;
mod kubernetes;
mod model;
mod names;
mod own_step;
mod secret_variables;
mod section;
mod tail;
pub(crate) mod yaml;

use std::path::Path;

pub use added_outputs::{AddedOutput, announce_outputs};
#[cfg(any(test, feature = "fuzz"))]
pub use model::Component;
pub use model::{
    Config, DeadLetterSettings, File, Http, InputOptions, Named, StepConfig, StepOptions,
};
pub use names::{MAIN_ROUTE, checked_name, numbered_name};

use self::build::IntoNode;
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

/// Otherwise a file with bare carriage returns is one line, and a comment at its top hides it all.
fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The first that is neither blank nor a comment.
fn first_line(text: &str) -> Option<&str> {
    text.split(['\n', '\r']).map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'))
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
    let Remarks { warnings, notices } = &lowered.remarks;
    warnings.iter().for_each(|warning| tracing::warn!(target: ON_REQUEST, "{warning}"));
    notices.iter().for_each(|notice| tracing::info!(target: ON_REQUEST, "{notice}"));
    Ok(Some(lowered))
}

/// The names that outputs have in the other tools' files.
pub fn output_plugins() -> impl Iterator<Item = &'static str> {
    fluentd::output_plugins().chain(fluent_bit::output_plugins())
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
    if let Content::Map(members) = &node.content
        && let [(key, value)] = &members[..]
        && matches!((key.text(), value.text()), (Some("env" | "file"), Some(_)))
        && node.parse::<Secret>().is_err()
    {
        return "https://stand-in.invalid".into_node(&node.span);
    }
    node.map_children(|key, child| match key {
        Some("routes") if is_root => child.clone(),
        _ => with_stand_ins(child, false),
    })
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
