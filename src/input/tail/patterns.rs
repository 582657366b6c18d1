//! Which paths an input wants.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::Quirks;
use crate::event::{Time, TimePrinter, Zone};
use crate::settings::{Result, Spanned};

const AS_IN_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub struct Patterns {
    pub paths: Vec<String>,
    exclude: Vec<String>,
    /// Absolute, and ends with a slash.
    folder: String,
    zone: Option<Zone>,
    quirks: Option<Quirks>,
}

/// The patterns at one time.
#[derive(Clone)]
pub struct Selection {
    /// Each with the length of the folder that was put before it.
    paths: Vec<(Pattern, usize)>,
    exclude: Vec<Pattern>,
    exclusion: MatchOptions,
}

impl Patterns {
    pub fn new(
        paths: Spanned<Vec<Spanned<String>>>,
        exclude: Vec<Spanned<String>>,
        folder: &Path,
        zone: Option<Zone>,
        quirks: Option<Quirks>,
    ) -> Result<Self> {
        if paths.value.is_empty() {
            return Err(paths.span.error("expected at least one path"));
        }
        let folder = std::path::absolute(Path::new(".").join(folder));
        let folder = folder.map_err(|error| paths.span.error(error))?.join("");
        let texts = |all: &[Spanned<String>]| all.iter().map(|it| it.value.clone()).collect();
        let (folder, own) = (folder.display().to_string(), texts(&paths.value));
        let patterns = Self { paths: own, exclude: texts(&exclude), folder, zone, quirks };
        for Spanned { value, span } in paths.value.iter().chain(&exclude) {
            patterns.compile(value, true).map_err(|error| span.error(error))?;
        }
        Ok(patterns)
    }

    pub fn have_dates(&self) -> bool {
        self.zone.is_some()
    }

    fn compile(
        &self,
        text: &str,
        in_folder: bool,
    ) -> std::result::Result<(Pattern, usize), String> {
        let mut dated = String::new();
        match &self.zone {
            Some(zone) => TimePrinter::new(text, zone.rules())?.print(Time::now(), &mut dated),
            None => dated.push_str(text),
        }
        let folder = if in_folder && !dated.starts_with('/') { &*self.folder } else { "" };
        let whole: PathBuf = Path::new(&(Pattern::escape(folder) + &dated)).components().collect();
        let pattern = Pattern::new(&whole.to_string_lossy());
        Ok((pattern.map_err(|it| format!("{text:?} is not a pattern: {}", it.msg))?, folder.len()))
    }

    pub fn now(&self) -> Selection {
        self.with_paths(&self.paths)
    }

    pub fn with_paths(&self, paths: &[String]) -> Selection {
        // Fluent Bit's `*` spans folders in an exclusion.
        let is_loose = self.quirks == Some(Quirks::FluentBit);
        let excluded = |text: &String| match self.quirks {
            None if !text.contains('/') => self.compile(&format!("/**/{text}"), false),
            _ => self.compile(text, !(is_loose && text.starts_with('*'))),
        };
        Selection {
            paths: paths.iter().filter_map(|text| self.compile(text, true).ok()).collect(),
            exclude: self.exclude.iter().filter_map(|text| Some(excluded(text).ok()?.0)).collect(),
            exclusion: MatchOptions { require_literal_separator: !is_loose, ..MatchOptions::new() },
        }
    }
}

impl Selection {
    /// Adds the patterns of an earlier time, whose files may have appeared in its last moments.
    pub fn and(mut self, earlier: Self) -> Self {
        let pairs = self.paths.iter().zip(earlier.paths);
        let past = Vec::from_iter(pairs.filter(|(own, it)| *own != it).map(|(_, it)| it));
        if !past.is_empty() {
            self.paths.extend(past);
            self.exclude.extend(earlier.exclude);
        }
        self
    }

    pub fn excludes(&self, path: &str) -> bool {
        self.exclude.iter().any(|pattern| pattern.matches_with(path, self.exclusion))
    }

    /// A wanted path as its pattern has it, which may be relative.
    pub fn name_of<'p>(&self, path: &'p str) -> Option<&'p str> {
        let (_, folder) = self.paths.iter().find(|(it, _)| it.matches_with(path, AS_IN_A_SHELL))?;
        path.get(*folder..).filter(|_| !self.excludes(path))
    }

    pub fn find(&self) -> impl Iterator<Item = std::result::Result<String, glob::GlobError>> {
        // The crate's own way to pass over hidden files panics at a name that is not UTF-8.
        let found = self.paths.iter().flat_map(|(it, _)| glob::glob(it.as_str())).flatten();
        let found = found.map(|path| path.map(|path| path.display().to_string()));
        found.filter(|path| path.as_ref().map_or(true, |path| self.name_of(path).is_some()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_after_a_change_of_date_still_wants_the_old_one() {
        let on = |day: u8| Selection {
            paths: vec![(Pattern::new(&format!("/{day}/*")).unwrap(), 0)],
            exclude: vec![Pattern::new(&format!("/{day}/no")).unwrap()],
            exclusion: AS_IN_A_SHELL,
        };
        let both = on(2).and(on(1));
        let wanted = ["/1/a", "/2/a", "/1/no", "/2/no"].map(|path| both.name_of(path).is_some());
        assert_eq!(wanted, [true, true, false, false]);
        assert_eq!(on(2).and(on(2)).paths.len(), 1);
    }
}
