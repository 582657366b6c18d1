//! All the files of an input: when each is looked at, and whose turn it is. Everything here blocks.

mod finding;

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use foldhash::HashSet;

use super::decode::Piece;
use super::file::{Followed, OpenFiles, State};
use super::journal::{Journal, Line, Memory};
use super::mark::{Key, Mark, key_of};
use super::patterns::Selection;
use super::{Plan, rotated, takeover, unpack};
use crate::intake::Port;
use crate::metrics::Gauge;
use crate::net::Peer;

/// How often a file that grows is looked at.
pub const TICK: Duration = Duration::from_millis(250);
/// For each file, what is added to the time between two looks at a quiet one, and between two
/// searches. That keeps the work at idle the same for any number of files.
const LOOK_COST: Duration = Duration::from_millis(2);
const SEARCH_COST: Duration = Duration::from_millis(6);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const ROUND_BYTES: usize = 4 << 20;

pub struct Files {
    plan: Arc<Plan>,
    port: Port,
    /// In the order in which they were found.
    all: Vec<Followed>,
    keys: HashSet<Key>,
    open: OpenFiles,
    journal: Journal,
    /// The generations that the journal has, and should not.
    gone: Vec<u128>,
    next_search: Instant,
    /// What the last search wanted.
    searched: Selection,
    /// Whose turn is next.
    cursor: usize,
    /// For each piece under way, its file and its end.
    under_way: Vec<(usize, u64)>,
    /// The paths that were warned of, and have not been read since.
    reported: HashSet<String>,
    gauges: [Gauge; 2],
    is_stopping: bool,
}

impl Files {
    pub fn open(plan: Arc<Plan>, port: Port, journal: PathBuf) -> io::Result<Self> {
        let journal = Journal::at(journal);
        let memory = match journal.load()? {
            Some(memory) => memory,
            None => Memory { paths: Some(Vec::new()), marks: takeover::marks(&plan)? },
        };
        let gauges = [
            ("logweir_tail_files", "Files that are followed."),
            ("logweir_tail_unread_bytes", "Bytes in those files that are not stored yet."),
        ];
        let mut files = Self {
            gauges: gauges
                .map(|(name, help)| port.metrics().gauge(name, help, &[("input", port.name())])),
            searched: plan.patterns.now(),
            plan,
            port,
            all: Vec::new(),
            keys: HashSet::default(),
            open: OpenFiles::default(),
            journal,
            gone: Vec::new(),
            next_search: Instant::now(),
            cursor: 0,
            under_way: Vec::new(),
            reported: HashSet::default(),
            is_stopping: false,
        };
        files.resume(memory);
        Ok(files)
    }

    /// Gives the next pieces, which the journal knows of. At a stop only those files are read that the
    /// next start would not find, and only as far as they went then, so that no writer holds it up.
    pub fn round(&mut self, is_stopping: bool) -> io::Result<Vec<Piece>> {
        if !is_stopping {
            self.look(false);
            if Instant::now() >= self.next_search {
                self.search(|_| false);
            }
        } else if !std::mem::replace(&mut self.is_stopping, true) {
            self.look(true);
            self.all.iter_mut().for_each(Followed::prepare_for_stop);
        }
        let pieces = self.read(is_stopping);
        self.save().map(|()| pieces)
    }

    /// The pieces of the last round are synced.
    pub fn commit(&mut self) -> io::Result<()> {
        self.under_way.drain(..).for_each(|(file, end)| self.all[file].advance(end));
        self.save()
    }

    /// Whether a round at once would find more.
    pub fn has_backlog(&self) -> bool {
        let now = Instant::now();
        self.all.iter().any(|file| file.readable(&self.plan, now, false).is_some())
    }

    fn pause(&self, cost: Duration) -> Duration {
        cost.saturating_mul(self.all.len() as u32).min(LONGEST_PAUSE)
    }

    fn look(&mut self, at_all: bool) {
        let (now, longest) = (Instant::now(), self.pause(LOOK_COST));
        let (mut successors, mut ended, mut next) = (Vec::new(), HashSet::default(), 0);
        while let Some(file) = self.all.get_mut(next) {
            next += 1;
            if file.due > now && !at_all {
                continue;
            }
            let at_path = fs::metadata(&file.mark.path);
            if at_path
                .as_ref()
                .is_ok_and(|it| key_of(it) != file.key && !self.keys.contains(&key_of(it)))
            {
                successors.push(file.mark.path.clone());
            }
            let state = file.look(at_path, &self.open);
            file.spare_descriptor(&self.open, self.plan.max_open_files);
            let pause = (now.duration_since(file.changed) / 4).min(longest);
            file.due = now + pause.max(TICK / 2);
            match state {
                Ok(State::Intact) if !file.is_finished(&self.plan, now) => {}
                Ok(State::Intact | State::Lost) => {
                    report_loss(&self.port, file);
                    ended.insert(file.mark.generation);
                    self.keys.remove(&file.key);
                }
                Ok(State::Rewritten) => {
                    next -= 1;
                    self.begin_again(next);
                }
                Err(error) => {
                    let path = file.mark.path.clone();
                    self.report(&path, error);
                }
            }
        }
        if !ended.is_empty() {
            self.all.retain(|file| !ended.contains(&file.mark.generation));
            self.gone.extend(ended);
        }
        self.add_successors(successors);
    }

    /// What the file had goes on in its copy, if there is one.
    fn begin_again(&mut self, index: usize) {
        let Followed { mark, key, name, tag, .. } = &self.all[index];
        let new = Followed::new(Mark::new(&mark.path, key.1, 0), *key, name, tag.clone());
        let old = std::mem::replace(&mut self.all[index], new);
        let copy = rotated::copy(&old.mark, |key| self.keys.contains(&key));
        tracing::info!(
            input = self.port.name(),
            path = old.mark.path,
            has_copy = copy.is_some(),
            "a file was truncated, and is read from its start"
        );
        match copy {
            Some((mark, key)) => self.follow(Followed::new(mark, key, &old.name, old.tag.clone())),
            None if self.follow_compressed(&old) => {}
            None => {
                report_loss(&self.port, &old);
                self.gone.push(old.mark.generation);
            }
        }
    }

    /// Tells whether a compressed file has what `old` had.
    fn follow_compressed(&mut self, old: &Followed) -> bool {
        let rest = unpack::rest(&old.mark, self.port.data_dir());
        match rest.and_then(|rest| rest.map(|rest| old.moved_to(rest, &self.open)).transpose()) {
            Ok(file) => file.map(|file| self.follow(file)).is_some(),
            Err(error) => {
                tracing::warn!(input = self.port.name(), path = old.mark.path, %error, advice = "rotate with delaycompress", "the rest of a rotated file could not be unpacked");
                false
            }
        }
    }

    fn follow(&mut self, mut file: Followed) {
        if self.keys.insert(file.key) {
            // This opens it before it can be deleted. The next look meets any trouble again.
            let _ = file.look(fs::metadata(&file.mark.path), &self.open);
            file.spare_descriptor(&self.open, self.plan.max_open_files);
            self.all.push(file);
        }
    }

    /// Rotated files come first, with up to half of the round, and hold back their successors.
    fn read(&mut self, is_stopping: bool) -> Vec<Piece> {
        let (now, count) = (Instant::now(), self.all.len());
        let (mut pieces, mut bytes, mut behind) = (Vec::new(), 0, HashSet::default());
        self.under_way.clear();
        let cursor = self.cursor;
        let rotated = (0..count).map(|index| (index, true));
        for (index, has_left) in rotated.chain((0..count).map(|it| ((cursor + it) % count, false)))
        {
            let file = &mut self.all[index];
            let readable = file.readable(&self.plan, now, is_stopping);
            let Some(readable) = readable.filter(|_| file.has_left == has_left) else { continue };
            if behind.contains(&file.mark.path) || !self.port.admits(Peer::LOCAL, &file.tag) {
                continue;
            }
            if !has_left && bytes >= ROUND_BYTES {
                self.cursor = index;
                break;
            }
            if has_left && bytes >= ROUND_BYTES / 2 {
                behind.insert(file.mark.path.clone());
                continue;
            }
            let piece = file.read(readable, &self.plan, &self.open);
            file.spare_descriptor(&self.open, self.plan.max_open_files);
            match piece {
                Ok(None) => {}
                Ok(Some(piece)) => {
                    let end = piece.offset + piece.bytes.len() as u64;
                    if has_left && end < readable.0 {
                        behind.insert(file.mark.path.clone());
                    }
                    self.reported.remove(&file.mark.path);
                    self.under_way.push((index, end));
                    bytes += piece.bytes.capacity();
                    pieces.push(piece);
                }
                Err(error) => {
                    let path = file.mark.path.clone();
                    self.report(&path, error);
                }
            }
        }
        pieces
    }

    fn save(&mut self) -> io::Result<()> {
        let is_afresh = self.journal.starts_afresh(self.all.len());
        let mut lines =
            Vec::from_iter(is_afresh.then(|| Line::Paths(self.plan.patterns.paths.clone())));
        lines.extend(self.gone.drain(..).map(Line::Gone));
        let mut unread = 0;
        for file in &mut self.all {
            unread += file.unread();
            if std::mem::take(&mut file.is_unsaved) || is_afresh {
                lines.push(Line::File(file.mark.clone()));
            }
        }
        if !lines.is_empty() {
            self.journal.write(&lines)?;
        }
        self.gauges[0].set(self.all.len() as _);
        self.gauges[1].set(unread as _);
        Ok(())
    }

    fn report(&mut self, path: &str, error: impl Display) {
        if self.reported.insert(path.to_owned()) {
            tracing::warn!(input = self.port.name(), path, %error, advice = "let logweir's user read it, or exclude it", "a file is not read");
        }
    }
}

fn report_loss(port: &Port, file: &Followed) {
    if file.unread() > 0 {
        tracing::warn!(
            input = port.name(),
            path = file.mark.path,
            bytes = file.unread(),
            advice = "rotate by renaming, keep rotated files for longer, or raise max_open_files",
            "a file's content went away before it was read to its end"
        );
    }
}
