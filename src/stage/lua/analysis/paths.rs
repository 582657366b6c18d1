//! The tree of record paths that a script touches.

use std::collections::BTreeMap;

use super::Projection;

pub(super) type PathId = usize;

pub(super) const ROOT: PathId = 0;

/// These end walks such as `node = node.next`. The root is exempt, as it must stay partial.
const MAX_DEPTH: usize = 8;
const MAX_PATHS: usize = 512;

pub(super) struct Paths<'a>(Vec<Path<'a>>);

#[derive(Default)]
struct Path<'a> {
    children: BTreeMap<&'a str, PathId>,
    depth: usize,
    whole: bool,
    is_read: bool,
}

impl<'a> Paths<'a> {
    pub fn new() -> Self {
        Self(vec![Path { is_read: true, ..Path::default() }])
    }

    /// Projects `key` of `parent`. Past the limits, makes `parent` whole and returns `None`.
    pub fn child(&mut self, parent: PathId, key: &'a str) -> Option<PathId> {
        let next = self.0.len();
        let path = &mut self.0[parent];
        if let Some(&child) = path.children.get(key) {
            return Some(child);
        }
        if parent != ROOT && (path.whole || path.depth >= MAX_DEPTH || next >= MAX_PATHS) {
            path.whole = true;
            return None;
        }
        path.children.insert(key, next);
        let depth = path.depth + 1;
        self.0.push(Path { depth, ..Path::default() });
        Some(next)
    }

    /// Like [`Self::child`], for a field whose value the script gets.
    pub fn read_child(&mut self, parent: PathId, key: &'a str) -> Option<PathId> {
        self.child(parent, key).inspect(|&child| self.0[child].is_read = true)
    }

    pub fn make_whole(&mut self, path: PathId) {
        self.0[path].whole = true;
    }

    pub fn projection(&self, path: PathId) -> Projection {
        let path = &self.0[path];
        if path.whole {
            return Projection::Whole;
        }
        if !path.is_read {
            return Projection::Unread;
        }
        let children = path.children.iter();
        let keys = children.map(|(key, &child)| (key.as_bytes().to_vec(), self.projection(child)));
        Projection::Keys(keys.collect())
    }
}
