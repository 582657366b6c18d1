//! The model that every configuration dialect lowers into.
//!
//! Components appear by the name of their kind, with their settings still as nodes. The server's
//! registry gives those their meaning.

mod model;
mod yaml;

use std::path::Path;

pub use model::{Component, Config, DeadLetterSettings, Http, Named, StepConfig, checked_name};

use crate::settings::{Result, read_text};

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

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_yaml(&read_text(path)?, path)
    }

    /// `path` is what errors name, and where relative paths start.
    pub fn from_yaml(text: &str, path: &Path) -> Result<Self> {
        Self::from_node(&yaml::parse(text, path)?)
    }

    pub fn built_in() -> Result<Self> {
        Self::from_yaml(BUILT_IN, Path::new("built-in configuration"))
    }
}
