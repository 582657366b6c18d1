//! A fluent.conf together with the files that it includes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;

use super::syntax::{self, Entries};
use crate::config::file_patterns;
use crate::config::section::{Block, Text};
use crate::settings::{Error, Result, Span, files, read_text};

/// Files that include each other several times over would otherwise take for ever.
const MAX_INCLUDES: usize = 10_000;

/// What is known of a value that has `"#{...}"` in it.
pub struct Origin {
    /// The environment variable, if the value is nothing else.
    pub variable: Option<String>,
}

pub struct Document {
    pub root: Block,
    pub errors: Vec<Error>,
    /// Fluentd passes over these.
    pub unmatched_includes: Vec<Text>,
    origins: HashMap<(Arc<Path>, u64, u64), Origin>,
    /// The included files that are being read, the outermost first.
    open_files: Vec<PathBuf>,
    includes: usize,
}

impl Document {
    pub fn read(path: &Path, text: &str) -> Self {
        let span = Span { file: path.into(), line: 1, column: 1 };
        let mut document = Self {
            root: Block { span, entries: Vec::new() },
            errors: Vec::new(),
            unmatched_includes: Vec::new(),
            origins: HashMap::default(),
            open_files: path.canonicalize().into_iter().collect(),
            includes: 0,
        };
        let mut entries = Entries::default();
        syntax::read(path, text, 0, &mut entries, &mut document);
        document.root.entries = entries.0;
        document
    }

    pub fn note_origin(&mut self, span: &Span, origin: Origin) {
        self.origins.insert((span.file.clone(), span.line, span.column), origin);
    }

    pub fn origin(&self, span: &Span) -> Option<&Origin> {
        self.origins.get(&(span.file.clone(), span.line, span.column))
    }

    /// Reads the files that a pattern names into `entries`, in the order of their paths.
    pub fn include(&mut self, pattern: &Text, depth: usize, entries: &mut Entries) {
        let outcome = matching_files(pattern).and_then(|paths| {
            if paths.is_empty() {
                self.unmatched_includes.push(pattern.clone());
            }
            paths.iter().try_for_each(|path| self.include_file(path, depth, entries))
        });
        self.errors.extend(outcome.err().map(|error| error.at(&pattern.span)));
    }

    fn include_file(&mut self, path: &Path, depth: usize, entries: &mut Entries) -> Result<()> {
        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        self.includes += 1;
        if self.open_files.contains(&identity) {
            return Err(Error::new(format!("{} includes itself", path.display())));
        }
        if self.includes > MAX_INCLUDES || depth > syntax::MAX_DEPTH {
            return Err(Error::new(format!(
                "there may be {MAX_INCLUDES} includes, {} deep",
                syntax::MAX_DEPTH
            )));
        }
        let text = read_text(path)?;
        self.open_files.push(identity);
        syntax::read(path, &text, depth, entries, self);
        self.open_files.pop();
        Ok(())
    }
}

fn matching_files(pattern: &Text) -> Result<Vec<PathBuf>> {
    let text = pattern.value.strip_prefix("file://").unwrap_or(&pattern.value);
    if text.is_empty() || text.contains("://") {
        return Err(Error::new("@include needs the path of a file; download a URL beforehand"));
    }

    let mut paths = Vec::new();
    for choice in file_patterns::of_ruby(&pattern.span.text(text)) {
        // Kubernetes keeps the real files of a ConfigMap in hidden folders.
        let found = files::matching(pattern.span.folder(), &choice.value, false);
        paths.extend(found.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => {
                Error::new(format!("{text:?} is not a file pattern: {error}"))
            }
            _ => Error::new(error),
        })?);
    }
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}
