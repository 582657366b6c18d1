//! The model that every configuration dialect lowers into.
//!
//! Components appear by the name of their kind, with their settings still as nodes. The server's
//! registry gives those their meaning.

mod build;
mod fluent_bit;
mod model;
mod yaml;

use std::path::Path;

pub use model::{Component, Config, DeadLetterSettings, Http, Named, StepConfig, checked_name};

use self::yaml::Repeats;
use crate::settings::{Error, Node, Result, read_text};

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
    notices: Vec<String>,
}

/// `None` for a file that is logweir's own.
fn import(path: &Path, text: &str, purpose: Purpose) -> Result<Option<Node>> {
    if !fluent_bit::is_classic(text) && !fluent_bit::is_yaml(text, path) {
        return Ok(None);
    }
    let Lowered { root, notices } = fluent_bit::lower(path, text, purpose)?;
    notices.iter().for_each(|notice| tracing::info!("{notice}"));
    Ok(Some(root))
}

/// Another tool's file as logweir's own YAML.
pub fn convert(path: &Path) -> Result<String> {
    let root = import(path, &read_text(path)?, Purpose::Print)?;
    yaml::print(
        &root
            .ok_or_else(|| Error::new(format!("{} is not another tool's file", path.display())))?,
    )
}

/// Reads a YAML file in which it matters whether a value is text or a number.
pub fn read_data<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    yaml::deserialize(&read_text(path)?, path, Repeats::Refuse)
}

impl Config {
    /// The dialect is told by what the file holds.
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        import(path, &text, Purpose::Run)?
            .map_or_else(|| Self::from_yaml(&text, path), |root| Self::from_node(&root))
    }

    /// `path` is what errors name, and where relative paths start.
    pub fn from_yaml(text: &str, path: &Path) -> Result<Self> {
        Self::from_node(&yaml::parse(text, path, Repeats::Refuse)?)
    }

    pub fn built_in() -> Result<Self> {
        Self::from_yaml(BUILT_IN, Path::new("built-in configuration"))
    }
}
