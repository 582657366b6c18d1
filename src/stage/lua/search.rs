//! Where `require` looks for files.
//!
//! A sandboxed script may set `package.path` as it likes, but gets only `.lua` files below its own
//! folder and below the folders in `LUA_PATH`. Links are followed, since a ConfigMap is made of them.

use std::path::{Component, Path, PathBuf, absolute};
use std::sync::Arc;

use crate::settings::LateReader;

pub struct Search {
    folder: PathBuf,
    lua_path: String,
}

impl Search {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), lua_path: std::env::var("LUA_PATH").unwrap_or_default() }
    }

    /// `path` with the script's folder in front.
    pub fn before(&self, path: &str) -> String {
        format!("{0}/?.lua;{0}/?/init.lua;{path}", self.folder.display())
    }

    pub fn sandbox_path(&self) -> String {
        self.before(&self.lua_path)
    }

    /// The source and file of a module, for a sandboxed script whose `package.path` is `path`.
    pub fn read(
        &self,
        name: &str,
        path: &str,
        reader: &LateReader,
    ) -> Option<(Arc<[u8]>, PathBuf)> {
        let name = name.replace('.', "/");
        let files = path.split(';').map(|template| template.replace('?', &name));
        let files = files.flat_map(|file| [absolute(&file).ok(), Some(self.folder.join(file))]);
        let mut allowed = files.flatten().filter(|file| self.allows(file));
        allowed.find_map(|file| Some((reader.read(&file)?, file)))
    }

    fn allows(&self, file: &Path) -> bool {
        let starts = self.lua_path.split(';').filter_map(|template| template.split_once('?'));
        let roots = starts.filter_map(|(start, _)| {
            Some(absolute(format!("{start}?")).ok()?.parent()?.to_owned())
        });
        let stays_below = |rest: &Path| rest.components().all(|part| part != Component::ParentDir);
        file.extension().is_some_and(|extension| extension == "lua")
            && roots
                .chain([self.folder.clone()])
                .any(|root| file.strip_prefix(root).is_ok_and(stays_below))
    }
}
