//! What a component was built from, so that a reload can tell whether it has changed.

use std::hash::{Hash, Hasher};

use twox_hash::XxHash3_64;

use super::files::Role;
use super::{Files, Node, Result};

/// A component's kind and settings, and the scripts, secrets and certificates that they name.
#[derive(Clone, PartialEq, Eq)]
pub struct Origin {
    settings: u64,
    files: Files,
}

impl Origin {
    pub fn trace<T>(
        kind: &str,
        settings: &Node,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Self)> {
        let (built, files) = Files::trace(Files::default(), build);
        Ok((built?, Self { settings: Self::digest(kind, settings), files }))
    }

    /// Whether building from these would give the same again.
    pub fn is_that_of(&self, kind: &str, settings: &Node) -> bool {
        self.settings == Self::digest(kind, settings) && !self.files.have_changed()
    }

    pub fn digest(kind: &str, settings: &Node) -> u64 {
        let mut digest = XxHash3_64::new();
        (kind, settings, settings.span.folder()).hash(&mut digest);
        digest.finish()
    }

    /// The digest of all but its certificates, keys and authorities.
    pub fn apart_from_tls(&self) -> u64 {
        let mut digest = XxHash3_64::with_seed(self.settings);
        let others = self.files.iter().filter(|(_, it)| it.role > Role::Certificate);
        others.for_each(|(_, it)| it.bytes().hash(&mut digest));
        digest.finish()
    }
}
