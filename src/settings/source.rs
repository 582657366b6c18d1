//! What loading a configuration asks of the file system, and a cheap sign that the answer has changed.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// What a file holds.
    File(PathBuf),
    /// Whether there is such a file.
    Presence(PathBuf),
    /// The files that a pattern matches.
    Pattern { text: PathBuf, matches_hidden: bool },
}

/// Links are followed, so swapping one changes the stamp of each file behind it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stamp {
    Missing(io::ErrorKind),
    /// A pipe, a device or a folder.
    Irregular,
    File {
        identity: Identity,
        size: u64,
        modified: Option<SystemTime>,
        changed: SystemTime,
    },
    Found(Vec<PathBuf>),
}

/// File systems reuse numbers at once, so the time of birth is part of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Identity(u64, u64, Option<SystemTime>);

impl Source {
    pub fn path(&self) -> &Path {
        match self {
            Self::File(path) | Self::Presence(path) | Self::Pattern { text: path, .. } => path,
        }
    }

    /// Reads no file.
    pub fn stamp(&self) -> Stamp {
        match self {
            Self::File(path) => Stamp::of(path),
            _ => self.matches().map_or_else(|error| Stamp::Missing(error.kind()), Stamp::Found),
        }
    }

    /// A list of paths is given as bytes too, which [`paths_in`] reads.
    pub(super) fn content(&self) -> io::Result<Vec<u8>> {
        if let Self::File(path) = self {
            return std::fs::read(path);
        }
        let bytes = |path: PathBuf| [path.as_os_str().as_bytes(), b"\0"].concat();
        Ok(self.matches()?.into_iter().flat_map(bytes).collect())
    }

    fn matches(&self) -> io::Result<Vec<PathBuf>> {
        let Self::Pattern { text, matches_hidden } = self else {
            return Ok(self.path().exists().then(|| self.path().to_owned()).into_iter().collect());
        };
        let options = glob::MatchOptions {
            require_literal_leading_dot: !matches_hidden,
            ..glob::MatchOptions::new()
        };
        let found = glob::glob_with(&text.to_string_lossy(), options)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        found.map(|path| path.map_err(|it| io::Error::new(it.error().kind(), it))).collect()
    }
}

pub(super) fn paths_in(content: &[u8]) -> Vec<PathBuf> {
    let paths = content.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        match path.metadata() {
            Err(error) => Self::Missing(error.kind()),
            Ok(found) if !found.is_file() => Self::Irregular,
            Ok(found) => Self::File {
                identity: Identity(found.dev(), found.ino(), found.created().ok()),
                size: found.len(),
                modified: found.modified().ok(),
                changed: SystemTime::UNIX_EPOCH
                    + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32),
            },
        }
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        matches!((self, other), (Self::File { identity: a, .. }, Self::File { identity: b, .. }) if a == b)
    }

    /// Whether something is gone since `earlier`, as it is while files are being written.
    pub fn is_less_than(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::File { size, .. }, Self::File { size: before, .. }) => {
                size < before && self.is_same_file(earlier)
            }
            (Self::Found(paths), Self::Found(before)) => {
                before.iter().any(|it| !paths.contains(it))
            }
            (Self::Missing(_), earlier) => self != earlier,
            _ => false,
        }
    }

    /// Whether the file was changed within `period`, by its own file system's clock.
    pub fn is_younger_than(&self, period: Duration) -> bool {
        matches!(self, Self::File { changed, .. } if !changed.elapsed().is_ok_and(|age| age >= period))
    }
}
