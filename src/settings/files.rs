//! The one way in which a configuration reads files.
//!
//! - Within a [`Files::trace`], each source is read once, so all its readers get the same answer.
//! - Every answer is noted, a missing file included. That is how the server knows what to watch.
//! - A trace may pin sources to earlier answers. That is how a certificate is renewed under the
//!   running configuration, whatever has become of its files.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::source::{Source, Stamp, paths_in};

/// A load that files keep changing under is taken as it is after so many tries.
const MOST_TRIES: usize = 3;

thread_local! {
    /// The outermost first. Files are read deep inside settings types, where no argument reaches.
    static TRACES: RefCell<Vec<Weak<Trace>>> = const { RefCell::new(Vec::new()) };
}

/// A file with several roles has the last of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A key or an authority.
    Tls,
    /// One that logweir shows to its peers.
    Certificate,
    Secret,
    /// Also scripts and templates.
    Configuration,
}

#[derive(Clone)]
pub struct Answer {
    /// From just before it was read.
    pub stamp: Stamp,
    content: Result<Arc<[u8]>, (io::ErrorKind, String)>,
    pub role: Role,
    /// Shared by the files of one component, such as a certificate and its key.
    pub component: u64,
}

impl Answer {
    fn of(source: &Source, role: Role, shuns_pipes: bool) -> Self {
        let stamp = source.stamp();
        let is_pipe = || source.path().metadata().is_ok_and(|it| it.file_type().is_fifo());
        let content = match shuns_pipes && stamp == Stamp::Irregular && is_pipe() {
            true => Err(io::Error::other(
                "it is a pipe, which is read only at a start or a reload by hand",
            )),
            false => source.content(),
        };
        let content = content.map(Arc::from).map_err(|error| (error.kind(), error.to_string()));
        Self { stamp, content, role, component: 0 }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.content.as_deref().ok()
    }

    /// It has come from a pipe or a device, which may not give the same again.
    pub fn is_used_up(&self) -> bool {
        self.stamp == Stamp::Irregular && self.content.is_ok()
    }

    fn into_content(self) -> io::Result<Arc<[u8]>> {
        self.content.map_err(|(kind, text)| io::Error::new(kind, text))
    }
}

/// Sources, each with its answer. They are equal if they held the same.
#[derive(Clone, Default)]
pub struct Files(BTreeMap<Source, Answer>);

impl PartialEq for Files {
    fn eq(&self, other: &Self) -> bool {
        self.0.keys().eq(other.0.keys())
            && self.0.values().map(Answer::bytes).eq(other.0.values().map(Answer::bytes))
    }
}

impl Eq for Files {}

struct Trace {
    id: u64,
    pinned: Files,
    shuns_pipes: bool,
    noted: Mutex<Files>,
}

impl Trace {
    fn new(pinned: Files, shuns_pipes: bool) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, pinned, shuns_pipes, noted: Mutex::default() })
    }

    fn run<T>(self: Arc<Self>, work: impl FnOnce() -> T) -> (T, Files) {
        TRACES.with_borrow_mut(|traces| {
            traces.retain(|trace| trace.strong_count() > 0);
            traces.push(Arc::downgrade(&self));
        });
        let done = work();
        (done, self.noted.lock().clone())
    }
}

fn open_traces() -> Vec<Arc<Trace>> {
    TRACES.with_borrow(|traces| traces.iter().filter_map(Weak::upgrade).collect())
}

fn ask(traces: &[Arc<Trace>], source: &Source, role: Role) -> Answer {
    let known = traces
        .iter()
        .rev()
        .find_map(|trace| trace.noted.lock().0.get(source).or(trace.pinned.0.get(source)).cloned());
    let shuns_pipes = traces.iter().any(|trace| trace.shuns_pipes);
    let mut answer = known.unwrap_or_else(|| Answer::of(source, role, shuns_pipes));
    answer.component = traces.last().map_or(0, |trace| trace.id);
    for trace in traces {
        let noted = &mut trace.noted.lock().0;
        let noted = noted.entry(source.clone()).or_insert_with(|| answer.clone());
        noted.role = noted.role.max(role);
    }
    answer
}

impl Files {
    /// Gives what `work` has read too. Sources in `pinned` give their old answers.
    pub fn trace<T>(pinned: Self, work: impl FnOnce() -> T) -> (T, Self) {
        Trace::new(pinned, false).run(work)
    }

    /// The same for a load that nobody has asked for, which must not wait for a pipe's writer.
    pub fn trace_unattended<T>(pinned: Self, work: impl FnOnce() -> T) -> (T, Self) {
        Trace::new(pinned, true).run(work)
    }

    /// Starts over if a file changes meanwhile, so that all are of one generation.
    pub fn trace_steadily<T>(mut work: impl FnMut() -> T) -> (T, Self) {
        let (mut done, mut files) = Self::trace(Self::default(), &mut work);
        for _ in 1..MOST_TRIES {
            if files.iter().all(|(source, answer)| source.stamp() == answer.stamp) {
                break;
            }
            (done, files) = Self::trace(files.only(|_, answer| answer.is_used_up()), &mut work);
        }
        (done, files)
    }

    /// Whether this thread is loading the running configuration again, for its credentials' sake.
    pub fn is_configuration_pinned() -> bool {
        let is_kept = |it: &Answer| it.role == Role::Configuration && !it.is_used_up();
        open_traces().iter().any(|trace| trace.pinned.0.values().any(is_kept))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Source, &Answer)> {
        self.0.iter()
    }

    pub fn get(&self, source: &Source) -> Option<&Answer> {
        self.0.get(source)
    }

    #[must_use]
    pub fn only(&self, mut is_wanted: impl FnMut(&Source, &Answer) -> bool) -> Self {
        let wanted = self.iter().filter(|(source, answer)| is_wanted(source, answer));
        Self(wanted.map(|(source, answer)| (source.clone(), answer.clone())).collect())
    }

    /// Adds those that are new.
    pub fn adopt(&mut self, others: Self) {
        others
            .0
            .into_iter()
            .for_each(|(source, answer)| _ = self.0.entry(source).or_insert(answer));
    }

    pub fn have_changed(&self) -> bool {
        let traces = open_traces();
        self.iter().any(|(source, it)| ask(&traces, source, it.role).bytes() != it.bytes())
    }

    /// Those that now hold something else. Only files with a new stamp are read.
    pub fn find_changes(&mut self) -> Self {
        let mut changes = Self::default();
        for (source, answer) in self.0.iter_mut().filter(|(it, old)| it.stamp() != old.stamp) {
            match Answer::of(source, answer.role, true) {
                now if now.bytes() == answer.bytes() => answer.stamp = now.stamp,
                _ => _ = changes.0.insert(source.clone(), answer.clone()),
            }
        }
        changes
    }
}

/// Reads a script's modules, on any thread and at any time. Each keeps its first content. While the
/// load that has made the reader lasts, they are part of it.
#[derive(Clone)]
pub struct LateReader {
    load: Vec<Weak<Trace>>,
    found: Arc<Trace>,
}

impl LateReader {
    pub fn for_this_load() -> Self {
        Self { load: TRACES.with_borrow(Vec::clone), found: Trace::new(Files::default(), false) }
    }

    pub fn read(&self, path: &Path) -> Option<Arc<[u8]>> {
        let mut traces: Vec<_> = self.load.iter().filter_map(Weak::upgrade).collect();
        // Later, names may come from records, and noting each miss would have no bound.
        let source = Source::File(path.to_owned());
        if traces.is_empty() && !path.is_file() && self.found.noted.lock().get(&source).is_none() {
            return None;
        }
        traces.push(self.found.clone());
        ask(&traces, &source, Role::Configuration).content.ok()
    }

    pub fn is_loading(&self) -> bool {
        self.load.iter().any(|trace| trace.strong_count() > 0)
    }

    pub fn files(&self) -> Files {
        self.found.noted.lock().clone()
    }
}

pub fn read(path: &Path, role: Role) -> io::Result<Vec<u8>> {
    Ok(ask(&open_traces(), &Source::File(path.to_owned()), role).into_content()?.to_vec())
}

pub fn exists(path: &Path) -> bool {
    let answer = ask(&open_traces(), &Source::Presence(path.to_owned()), Role::Configuration);
    answer.bytes().is_some_and(|found| !found.is_empty())
}

/// What `pattern` matches, from `folder` on.
pub fn matching(folder: &Path, pattern: &str, matches_hidden: bool) -> io::Result<Vec<PathBuf>> {
    let text = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let source = Source::Pattern { text, matches_hidden };
    Ok(paths_in(&ask(&open_traces(), &source, Role::Configuration).into_content()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_that_a_swap_has_cut_in_two_starts_over() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for generation in ["1", "2"] {
            std::fs::create_dir(path(generation)).unwrap();
            for file in ["a", "b"] {
                std::fs::write(path(generation).join(file), generation).unwrap();
            }
            std::os::unix::fs::symlink(generation, path(&format!("link{generation}"))).unwrap();
        }
        let (both, _) = Files::trace_steadily(|| {
            let first = read(&path("link1/a"), Role::Secret).unwrap();
            let _ = std::fs::rename(path("link2"), path("link1"));
            [first, read(&path("link1/b"), Role::Secret).unwrap()]
        });
        assert_eq!(both, [b"2", b"2"]);
    }
}
