//! What a component was built from, so that a reload can tell whether it has changed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_64;

use super::{Node, Result};

thread_local! {
    /// Of the component that this thread is building. Files are read deep inside settings types,
    /// where no argument reaches.
    static READ: RefCell<Option<Files>> = const { RefCell::new(None) };
}

/// Files, each with the digest of what it held.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Files(BTreeMap<PathBuf, u64>);

impl Files {
    /// A file that is read again keeps its first digest.
    pub fn note(&mut self, path: &Path, content: &[u8]) {
        self.0.entry(path.to_owned()).or_insert_with(|| XxHash3_64::oneshot(content));
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, &digest)| {
            !std::fs::read(path).is_ok_and(|content| XxHash3_64::oneshot(&content) == digest)
        })
    }
}

/// Reads a file, and makes it part of the origin of the component that is being built.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let content = std::fs::read(path)?;
    READ.with_borrow_mut(|files| files.iter_mut().for_each(|files| files.note(path, &content)));
    Ok(content)
}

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
        READ.set(Some(Files::default()));
        let built = build();
        let files = READ.take().unwrap_or_default();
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
}
