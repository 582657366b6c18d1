//! How far the events have been read.
//!
//! A watch gives events in the order of their versions, so one number says it. A list gives them in
//! the order of their keys, so one that was cut short also leaves how far it came.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const ALL_NAMESPACES: &str = "*";
/// Past this the oldest is forgotten, which can only repeat events.
const MAX_CUT_LISTS: usize = 4;

/// By namespace. Those that are no longer read stay, for when the settings change back.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Positions(BTreeMap<String, Position>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// Every change up to this version is stored. Zero before the first whole list.
    pub version: u64,
    /// The uid of the event that was written last, until its deletion is seen. Events expire in the
    /// order of their writing, so while it exists no later one has expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cut_lists: Vec<CutList>,
}

/// Events with keys up to `through` are stored as they were at `version`.
#[derive(Clone, Serialize, Deserialize)]
struct CutList {
    through: String,
    version: u64,
}

impl Position {
    pub fn after_list(version: u64, newest: Option<String>) -> Self {
        Self { version, newest, cut_lists: Vec::new() }
    }

    pub fn needs_list(&self) -> bool {
        self.version == 0 || !self.cut_lists.is_empty()
    }

    pub fn highest_version(&self) -> u64 {
        self.cut_lists.iter().map(|list| list.version).fold(self.version, u64::max)
    }

    pub fn note_page(&mut self, through: String, version: u64) {
        self.cut_lists.retain(|earlier| earlier.through > through);
        if self.cut_lists.len() >= MAX_CUT_LISTS {
            self.cut_lists.remove(0);
        }
        self.cut_lists.push(CutList { through, version });
    }

    fn covers(&self, key: &str, version: u64) -> bool {
        version <= self.version
            || self.cut_lists.iter().any(|list| version <= list.version && key <= &*list.through)
    }
}

impl Positions {
    pub fn of(&self, scope: &str) -> Position {
        self.0.get(scope).cloned().unwrap_or_default()
    }

    pub fn edit(&mut self, scope: &str) -> &mut Position {
        self.0.entry(scope.to_owned()).or_default()
    }

    /// Whether this version of the event `NAMESPACE/NAME` is stored, also under earlier settings.
    pub fn covers(&self, key: &str, version: u64) -> bool {
        let namespace = key.split('/').next().unwrap_or(key);
        let mut positions = [namespace, ALL_NAMESPACES].into_iter().flat_map(|it| self.0.get(it));
        positions.any(|position| position.covers(key, version))
    }

    /// The highest version of all that bear on the events of `scope`.
    pub fn highest_version(&self, scope: &str) -> u64 {
        let bearing = self.0.iter().filter(|(other, _)| overlap(scope, other));
        bearing.map(|(_, position)| position.highest_version()).max().unwrap_or(0)
    }

    pub fn forget(&mut self, scope: &str) {
        self.0.retain(|other, _| !overlap(scope, other));
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its keys are text")
    }
}

fn overlap(scope: &str, other: &str) -> bool {
    scope == other || [scope, other].contains(&ALL_NAMESPACES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_that_were_cut_short_cover_just_what_they_gave() {
        let mut positions = Positions::default();
        let position = positions.edit("a");
        position.version = 10;
        position.note_page("a/c".into(), 20);
        position.note_page("a/m".into(), 20);
        position.note_page("a/d".into(), 30);
        let positions: Positions = serde_json::from_str(&positions.to_json()).unwrap();
        for (key, last) in [("a/a", 30), ("a/d", 30), ("a/e", 20), ("a/m", 20), ("a/n", 10)] {
            assert!(positions.covers(key, last) && !positions.covers(key, last + 1), "{key}");
        }
        assert!(positions.of("a").needs_list());
        assert_eq!(positions.highest_version("a"), 30);
    }

    #[test]
    fn positions_outlast_a_change_between_some_namespaces_and_all() {
        let mut positions = Positions::default();
        positions.edit("a").version = 20;
        assert!(positions.covers("a/x", 20) && !positions.covers("b/x", 1));
        positions.edit(ALL_NAMESPACES).version = 10;
        assert!(positions.covers("a/x", 20) && positions.covers("b/x", 10));
        positions.forget("b");
        assert!(positions.covers("a/x", 20) && !positions.covers("b/x", 1));
    }
}
