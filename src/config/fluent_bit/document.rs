//! What Fluent Bit's files say, whichever format they have.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{classic, yaml};
use crate::config::file_patterns;
pub use crate::config::section::Block;
use crate::settings::{Error, Role, Span, Spanned, files, read_text, read_text_as};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Service,
    Input,
    Filter,
    Output,
    Parser,
    MultilineParser,
}

pub struct Document {
    /// That of the first file.
    folder: PathBuf,
    /// Their keys are in lower case, and may be repeated.
    blocks: Vec<(Kind, Block)>,
    /// From `@SET` and `env`. They come before the process's environment.
    pub variables: BTreeMap<String, Spanned<String>>,
    files_read: Vec<PathBuf>,
    pub errors: Vec<Error>,
    pub notices: Vec<Error>,
}

impl Document {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            blocks: Vec::new(),
            variables: BTreeMap::new(),
            files_read: Vec::new(),
            errors: Vec::new(),
            notices: Vec::new(),
        }
    }

    pub fn blocks(&self, kind: Kind) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |(own, _)| *own == kind).map(|(_, block)| block)
    }

    /// Gives the block's position.
    pub fn add(&mut self, kind: Kind, block: Block) -> usize {
        self.blocks.push((kind, block));
        self.blocks.len() - 1
    }

    pub fn block_mut(&mut self, position: usize) -> &mut Block {
        &mut self.blocks[position].1
    }

    pub fn read(&mut self, path: &Path, text: &str) {
        self.files_read.push(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        let is_yaml = path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
        if super::is_classic(text) || !(is_yaml || super::is_yaml(text, path)) {
            classic::read(path, text, self);
        } else {
            yaml::read(path, text, self);
        }
    }

    /// Reads the files that a path or a pattern with `*` names, in the order of their names.
    pub fn include(&mut self, pattern: &Spanned<String>) {
        let (text, span) = (self.expand(&pattern.value, &mut drop), &pattern.span);
        if !text.contains('*') {
            let beside = span.folder().join(&text);
            return self.read_once(
                &if files::exists(&beside) { beside } else { self.locate(&text) },
                span,
            );
        }
        match files::matching(&self.folder, &file_patterns::of_c(&span.text(&text)).value, true) {
            Ok(paths) => {
                if paths.is_empty() {
                    self.notices.push(span.error(format!("no file matches {text:?}")));
                }
                paths.iter().for_each(|path| self.read_once(path, span));
            }
            Err(error) => self.errors.push(
                span.error(format!("{text:?} is not a file pattern that can be followed: {error}")),
            ),
        }
    }

    fn read_once(&mut self, path: &Path, named_at: &Span) {
        if path.canonicalize().is_ok_and(|path| self.files_read.contains(&path)) {
            return self
                .errors
                .push(named_at.error(format!("{} is included twice", path.display())));
        }
        match read_text(path) {
            Ok(text) => self.read(path, &text),
            Err(error) => self.errors.push(error.at(named_at)),
        }
    }

    /// Fluent Bit's images come with a `parsers.conf`, whose parsers logweir has built in.
    pub fn read_parser_files(&mut self) {
        let entries = self.blocks(Kind::Service).flat_map(|block| &block.entries);
        let named = entries.filter(|(key, _)| key.value == "parsers_file");
        let files: Vec<Spanned<String>> =
            named.flat_map(|(_, files)| files.parse::<Vec<_>>().unwrap_or_default()).collect();
        for file in files {
            let path = self.locate(&self.expand(&file.value, &mut drop));
            if !files::exists(&path) && path.ends_with("parsers.conf") {
                self.notices.push(file.span.error(format!(
                    "{} is not there, so the built-in parsers stand in for it",
                    path.display()
                )));
            } else if !path.canonicalize().is_ok_and(|path| self.files_read.contains(&path)) {
                self.read_once(&path, &file.span);
            }
        }
    }

    /// Beside the first file, or else in the working directory.
    pub fn locate(&self, path: &str) -> PathBuf {
        let beside = self.folder.join(path);
        if !files::exists(&beside) && files::exists(Path::new(path)) { path.into() } else { beside }
    }

    /// Puts in the values of `${NAME}` and `${NAME:-default}`. One that has none gives nothing.
    pub fn expand<'t>(&self, text: &'t str, note_unset: &mut impl FnMut(&'t str)) -> String {
        let (mut out, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inner, after)) =
                after.split_once('}').filter(|(inner, _)| !inner.is_empty())
        {
            let (name, default) = inner
                .split_once(":-")
                .map_or((inner, None), |(name, default)| (name, Some(default)));
            out.push_str(before);
            match self.variable(name).or(default.map(str::to_owned)) {
                Some(value) => out.push_str(&value),
                None => note_unset(name),
            }
            rest = after;
        }
        out + rest
    }

    fn variable(&self, name: &str) -> Option<String> {
        let own = self.variables.get(name).map(|own| own.value.clone());
        let value = own.or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty());
        value.or_else(|| (name == "HOSTNAME").then(crate::net::host_name))
    }

    /// A value of `file://PATH` stands for that file's text.
    pub fn set_variable(&mut self, name: &str, value: Spanned<String>) {
        let text = match value
            .value
            .strip_prefix("file://")
            .map(|path| read_text_as(Role::Secret, &self.locate(path)))
        {
            Some(Ok(text)) => text.trim_end_matches(['\r', '\n']).to_owned(),
            Some(Err(error)) => return self.errors.push(error.at(&value.span)),
            None => self.expand(&value.value, &mut drop),
        };
        self.variables.insert(name.to_owned(), value.map(|_| text));
    }
}
