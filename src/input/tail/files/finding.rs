//! How files come to be followed: from the journal, by a search, or as the successor of another.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::{Files, SEARCH_COST};
use crate::event::Time;
use crate::input::tail::file::{self, Followed, is_absence};
use crate::input::tail::journal::Memory;
use crate::input::tail::mark::{self, Key, Mark, Sample, key_of};
use crate::input::tail::patterns::Selection;
use crate::input::tail::{Start, rotated};

const SHORTEST_SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// How long a file that looks like a fresh copy of another waits for that one's truncation.
const COPY_SECONDS: u64 = 5;

/// The heads of the followed files, by the stems of their places.
type Originals = HashMap<String, Vec<Sample>>;

impl Files {
    pub(super) fn resume(&mut self, Memory { paths, marks }: Memory) {
        let (plan, mut between) = (self.plan.clone(), Vec::new());
        let wanted = plan.patterns.now();
        let known: HashSet<_> = marks.iter().map(|mark| mark.path.clone()).collect();
        let mut located = Vec::from_iter(marks.into_iter().map(|mark| (file::locate(&mark), mark)));
        // Of two marks with one inode, that counts whose file has not moved.
        located.sort_by_key(|(found, mark)| (!matches!(found, Some((None, _))), mark.born));
        for (found, mut mark) in located {
            let Some((place, found)) = found else {
                if let Some(old) = self.if_wanted(mark, Key::default(), &wanted) {
                    self.follow_compressed(&old);
                }
                continue;
            };
            if let Some(place) = place {
                let later = rotated::later(&mark.place, &place, &found);
                between.extend(later.into_iter().map(|later| (mark.path.clone(), later)));
                mark.place = place;
            }
            self.adopt(mark, key_of(&found), &wanted);
        }
        for (path, (place, found)) in between {
            self.adopt(Mark { place, ..Mark::new(&path, found.ino(), 0) }, key_of(&found), &wanted);
        }
        let earlier = paths.map(|paths| plan.patterns.with_paths(&paths));
        self.search(|path| {
            plan.start == Start::End
                && !known.contains(path)
                && earlier.as_ref().is_some_and(|earlier| earlier.name_of(path).is_none())
        });
        self.look(true);
    }

    fn adopt(&mut self, mark: Mark, key: Key, wanted: &Selection) {
        if let Some(file) = self.if_wanted(mark, key, wanted) {
            self.follow(file);
        }
    }

    /// The file, if its path is wanted, or may have been on an earlier date.
    fn if_wanted(&mut self, mark: Mark, key: Key, wanted: &Selection) -> Option<Followed> {
        let was_wanted = self.plan.patterns.have_dates() && !wanted.excludes(&mark.path);
        let name = wanted.name_of(&mark.path).or(was_wanted.then_some(&mark.path))?;
        let Some(tag) = self.plan.naming.tag_of(name) else {
            self.report(&mark.path, "its path does not match tag_pattern");
            return None;
        };
        Some(Followed::new(mark.clone(), key, name, tag))
    }

    pub(super) fn search(&mut self, starts_at_end: impl Fn(&str) -> bool) {
        let now = self.plan.patterns.now();
        let wanted = now.clone().and(std::mem::replace(&mut self.searched, now));
        let (mut matched, mut new, mut troubled) = (HashSet::default(), Vec::new(), Vec::new());
        for path in wanted.find() {
            match path.map(|path| (fs::metadata(&path), path)) {
                Ok((Ok(found), _)) if found.is_dir() => {}
                Ok((Ok(found), path)) if found.is_file() => {
                    if matched.insert(key_of(&found)) {
                        new.push((key_of(&found), path));
                    }
                }
                Ok((Ok(_), path)) => troubled.push((path, "not a regular file".to_owned())),
                Ok((Err(error), _)) if is_absence(&error) => {}
                Ok((Err(error), path)) => troubled.push((path, error.to_string())),
                Err(it) => troubled.push((it.path().display().to_string(), it.error().to_string())),
            }
        }
        self.reported.retain(|path| fs::symlink_metadata(path).is_ok());
        troubled.into_iter().for_each(|(path, error)| self.report(&path, error));
        if new.iter().any(|(key, path)| !self.keys.contains(key) && !self.reported.contains(path)) {
            // One of them may be the copy of a file whose truncation has not been seen.
            self.look(true);
        }
        new.retain(|(key, _)| !self.keys.contains(key));
        let originals = if new.is_empty() { Originals::default() } else { self.originals() };
        for (_, path) in new {
            self.add(&path, starts_at_end(&path), &originals, &wanted);
        }
        self.all.iter_mut().for_each(|file| file.is_matched = matched.contains(&file.key));
        self.next_search = Instant::now() + self.pause(SEARCH_COST).max(SHORTEST_SEARCH_PAUSE);
    }

    pub(super) fn add_successors(&mut self, paths: Vec<String>) {
        if !paths.is_empty() {
            let wanted = self.plan.patterns.now();
            paths.iter().for_each(|path| self.add(path, false, &Originals::default(), &wanted));
        }
    }

    fn originals(&self) -> Originals {
        let mut originals = Originals::default();
        for file in self.all.iter().filter(|file| !file.has_left && !file.mark.head.is_empty()) {
            originals
                .entry(rotated::stem(&file.mark.place).into())
                .or_default()
                .push(file.mark.head);
        }
        originals
    }

    fn add(&mut self, path: &str, at_end: bool, originals: &Originals, wanted: &Selection) {
        let add = |files: &mut Self| -> io::Result<()> {
            if !fs::metadata(path)?.is_file() {
                return Ok(());
            }
            let (file, found) = mark::open(path)?;
            let age = found.modified()?.elapsed().unwrap_or_default();
            let at_end = at_end || files.plan.ignore_older.is_some_and(|limit| age > limit);
            let offset = if at_end { file::last_line_start(&file, found.len())? } else { 0 };
            let mut mark = Mark::new(path, found.ino(), offset);
            if at_end || !may_be_copy(&mark.place, &file, &found, originals) {
                mark.learn(&file, &found)?;
                files.adopt(mark, key_of(&found), wanted);
            }
            Ok(())
        };
        if let Some(error) = add(self).err().filter(|error| !is_absence(error)) {
            self.report(path, error);
        }
    }
}

fn may_be_copy(place: &str, file: &File, found: &Metadata, originals: &Originals) -> bool {
    let stems = place.match_indices(['.', '-', '_']).map(|(end, _)| &place[..end]);
    let mut heads = stems.filter_map(|stem| originals.get(stem)).flatten();
    Time::now().seconds().abs_diff(found.ctime()) <= COPY_SECONDS
        && heads.any(|head| found.len() == 0 || head.is_in(file).unwrap_or(false))
}
