//! Finds the repository's pages, and parts each into prose and fenced blocks.

use std::path::{Path, PathBuf};

use crate::support::server::repository;

pub struct Page {
    /// From the repository's root.
    pub path: PathBuf,
    /// The lines outside the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// `FILE:LINE`.
    pub place: String,
    pub language: String,
    pub text: String,
}

/// The files that fit a glob, from the repository's root.
pub fn files(pattern: &str) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(&repository().display().to_string());
    let found = glob::glob(&format!("{root}/{pattern}")).unwrap().map(Result::unwrap);
    let files = found.filter(|path| path.is_file());
    files.map(|path| path.strip_prefix(repository()).unwrap().to_owned()).collect()
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

pub fn pages() -> Vec<Page> {
    let patterns = ["*.md", "docs/**/*.md", "charts/**/*.md", "config/**/*.md"];
    patterns.into_iter().flat_map(files).map(Page::read).collect()
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = read(&path);
        let (mut prose, mut blocks) = (String::new(), Vec::new());
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let Some((indent, language)) = fence(line) else {
                prose.extend([line, "\n"]);
                continue;
            };
            let inside =
                lines.by_ref().map(|(line, _)| line).take_while(|line| fence(line).is_none());
            blocks.push(Block {
                place: format!("{}:{number}", path.display()),
                language: language.to_owned(),
                text: inside.flat_map(|line| [line.get(indent..).unwrap_or(""), "\n"]).collect(),
            });
        }
        Self { path, prose, blocks }
    }
}

/// The indent of a fence, and what follows it.
fn fence(line: &str) -> Option<(usize, &str)> {
    let (indent, language) = line.split_once("```")?;
    indent.trim().is_empty().then_some((indent.len(), language))
}

impl Block {
    /// A first line such as `# tests.yaml` or `-- enrich.lua` names the file that the block is.
    pub fn file_name(&self) -> Option<&str> {
        let first = self.text.lines().next()?;
        let name = first.strip_prefix("# ").or_else(|| first.strip_prefix("-- "))?;
        (name.contains('.') && !name.contains(' ')).then_some(name)
    }
}
