//! Numbers the files of a path with `${part}`. The files themselves tell where things stand, so a
//! restart goes on with the last one.

use std::fs::Metadata;
use std::path::PathBuf;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::path::PART;
use crate::settings::{Period, Size};

/// Paths come from senders, so the memory of them is bounded.
pub const MOST_REMEMBERED: usize = 10_000;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PartSettings {
    /// `${part}` counts from 0, and moves on once its file has this size. Default: `256MiB`.
    max_size: Size,
    /// It also moves on when nothing was written to its file for this long.
    max_idle: Option<Period>,
}

impl Default for PartSettings {
    fn default() -> Self {
        Self { max_size: Size::mib(256), max_idle: None }
    }
}

impl PartSettings {
    fn is_finished(&self, file: &Metadata) -> bool {
        let idle = file.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        file.len() >= self.max_size.0 || self.max_idle.is_some_and(|most| idle >= most.0)
    }
}

/// The number that each path had last, which spares a walk from zero.
#[derive(Default)]
pub struct Parts(HashMap<String, u64>);

impl Parts {
    /// The file that the next lines for `path` go to.
    pub fn current(&mut self, path: &str, settings: &PartSettings) -> PathBuf {
        if !path.contains(PART) {
            return path.into();
        }
        if self.0.len() >= MOST_REMEMBERED {
            self.0.clear();
        }
        let file = |number: u64| PathBuf::from(path.replace(PART, &number.to_string()));
        let number = self.0.entry(path.to_owned()).or_default();
        while let Ok(found) = file(*number).metadata()
            && (settings.is_finished(&found) || file(*number + 1).exists())
        {
            *number += 1;
        }
        file(*number)
    }
}
