//! One file that is followed. It is known by its inode, wherever it moves.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::cut::{Kind, Sequel};
use super::decode::Piece;
use super::mark::{self, Key, Mark, Sample, key_of};
use super::{Plan, rotated};
use crate::event::{RecordId, Tag, Time};

/// A file's turn, unless one record is larger.
const PIECE_BYTES: u64 = 512 << 10;
/// How long a renamed file is still watched, for a writer that has not let go of it.
const LINGER: Duration = Duration::from_secs(3600);
/// How files of gzip, zstd, xz and bzip2 start.
const COMPRESSED: [&[u8]; 4] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ\0", b"BZh91AY&SY"];

/// Its count of references is one more than the number of open files.
pub type OpenFiles = Arc<()>;

pub struct Followed {
    pub mark: Mark,
    pub key: Key,
    pub tag: Tag,
    /// The path as its pattern has it.
    pub name: String,
    /// The journal has an older mark.
    pub is_unsaved: bool,
    /// The last search found it, under any name.
    pub is_matched: bool,
    /// Its path leads to another file, or to none.
    pub has_left: bool,
    pub due: Instant,
    handle: Option<(File, OpenFiles)>,
    size: u64,
    modified: Option<SystemTime>,
    pub changed: Instant,
    is_deleted: bool,
    /// Known at a stop: the next start would not find it.
    is_out_of_reach: bool,
    is_compressed: bool,
    /// With this size and sequel, there was no whole record.
    starved: Option<(u64, Sequel)>,
    /// Whether the piece that is under way ends within a line over the limit.
    pending: Option<bool>,
}

#[derive(PartialEq, Eq)]
pub enum State {
    Intact,
    /// The file at its path has the same inode, and other content.
    Rewritten,
    Lost,
}

impl Followed {
    pub fn new(mark: Mark, key: Key, name: &str, tag: Tag) -> Self {
        let now = Instant::now();
        Self {
            mark,
            key,
            tag,
            name: name.to_owned(),
            is_unsaved: true,
            is_matched: true,
            has_left: false,
            due: now,
            handle: None,
            size: 0,
            modified: None,
            changed: now,
            is_deleted: false,
            is_out_of_reach: false,
            is_compressed: false,
            starved: None,
            pending: None,
        }
    }

    /// What goes on in `rest`, which has no name, and no inode that the next start could look for.
    pub fn moved_to(&self, rest: File, open: &OpenFiles) -> io::Result<Self> {
        let mark = Mark { inode: 0, born: None, ..self.mark.clone() };
        let new = Self::new(mark, key_of(&rest.metadata()?), &self.name, self.tag.clone());
        Ok(Self { handle: Some((rest, open.clone())), ..new })
    }

    pub fn unread(&self) -> u64 {
        if self.is_compressed { 0 } else { self.size.saturating_sub(self.mark.offset) }
    }

    /// `at_path` is what the mark's path leads to now.
    pub fn look(&mut self, at_path: io::Result<Metadata>, open: &OpenFiles) -> io::Result<State> {
        let own = match at_path {
            Err(error) if !is_absence(&error) => return Err(error),
            found => found.ok().filter(|found| key_of(found) == self.key),
        };
        if std::mem::replace(&mut self.has_left, own.is_none()) != self.has_left {
            self.changed = Instant::now();
        }
        let found = match (own, &self.handle) {
            (Some(found), _) => found,
            (None, Some((file, _))) => file.metadata()?,
            (None, None) => {
                let Some((place, found)) = rotated::renamed(&self.mark) else {
                    return Ok(State::Lost);
                };
                self.is_unsaved |= place != self.mark.place;
                self.mark.place = place;
                found
            }
        };
        self.is_deleted = found.nlink() == 0;
        if (found.len(), found.modified().ok()) == (self.size, self.modified) {
            return Ok(State::Intact);
        }
        self.open(open)?;
        let Some((file, _)) = &self.handle else { return Ok(State::Intact) };
        if !self.mark.fits(file, &found)? {
            return Ok(if self.has_left { State::Lost } else { State::Rewritten });
        }
        self.is_unsaved |= self.mark.learn(file, &found)?;
        (self.size, self.modified, self.changed) =
            (found.len(), found.modified().ok(), Instant::now());
        Ok(State::Intact)
    }

    /// If the file has just moved it stays closed, and the next look finds it.
    fn open(&mut self, open: &OpenFiles) -> io::Result<()> {
        if self.handle.is_none() {
            match mark::open(if self.has_left { &self.mark.place } else { &self.mark.path }) {
                Ok((file, found)) if key_of(&found) == self.key => {
                    self.handle = Some((file, open.clone()));
                }
                Err(error) if !is_absence(&error) => return Err(error),
                _ => self.due = Instant::now(),
            }
        }
        Ok(())
    }

    /// Half of the descriptors are for files whose deletion would lose lines.
    pub fn spare_descriptor(&mut self, open: &OpenFiles, most: usize) {
        let allowed = if self.unread() > 0 || self.is_deleted { most } else { most / 2 };
        if Arc::strong_count(open) - 1 > allowed {
            self.handle = None;
        }
    }

    pub fn prepare_for_stop(&mut self) {
        self.is_out_of_reach =
            self.has_left && self.unread() > 0 && rotated::renamed(&self.mark).is_none();
    }

    /// The end of what may be read, and what follows it. `None` if that has no whole record.
    pub fn readable(&self, plan: &Plan, now: Instant, is_stopping: bool) -> Option<(u64, Sequel)> {
        let quiet = now.duration_since(self.changed);
        let readable = if self.unread() == 0 || is_stopping && !self.is_out_of_reach {
            return None;
        } else if self.mark.seam.end > self.mark.offset {
            (self.mark.seam.end, Sequel::Nothing)
        } else if is_stopping || self.is_abandoned() && quiet >= plan.rotate_wait {
            (self.size, Sequel::Nothing)
        } else if quiet >= plan.record_timeout {
            (self.size, Sequel::NewRecord)
        } else {
            (self.size, Sequel::Unknown)
        };
        Some(readable).filter(|_| self.starved != Some(readable))
    }

    fn is_abandoned(&self) -> bool {
        self.has_left || !self.is_matched
    }

    pub fn is_finished(&self, plan: &Plan, now: Instant) -> bool {
        let wait = if self.is_deleted { plan.rotate_wait } else { plan.rotate_wait.max(LINGER) };
        (self.is_deleted || !self.is_matched)
            && self.unread() == 0
            && now.duration_since(self.changed) >= wait
    }

    pub fn read(
        &mut self,
        (end, sequel): (u64, Sequel),
        plan: &Plan,
        open: &OpenFiles,
    ) -> io::Result<Option<Piece>> {
        self.open(open)?;
        let Some((file, _)) = &self.handle else { return Ok(None) };
        let (offset, mut window) = (self.mark.offset, PIECE_BYTES);
        let is_repeat = self.mark.seam.end > offset;
        let (mut bytes, cut) = loop {
            let len = if is_repeat { end - offset } else { window.min(end - offset) };
            let (bytes, is_all) = (mark::read(file, offset, len)?, offset + len == end);
            // Checked after the read, which a truncation may have overtaken.
            let found = file.metadata()?;
            if bytes.len() as u64 != len || !self.mark.fits(file, &found)? {
                (self.modified, self.due) = (None, Instant::now());
                return Ok(None);
            }
            if offset == 0 && COMPRESSED.iter().any(|magic| bytes.starts_with(magic)) {
                self.is_compressed = true;
                return Err(io::Error::other("it is compressed"));
            }
            let has_woken = !is_repeat && found.len() != end;
            if has_woken {
                self.due = Instant::now();
            }
            let sequel = if is_all && !has_woken { sequel } else { Sequel::Unknown };
            match plan.rules.cut(&bytes, self.mark.in_long_line, sequel) {
                None if !is_all => window *= 2,
                cut => break (bytes, cut),
            }
        };
        let Some((kind, len)) = cut else {
            self.starved = Some((end, sequel));
            return Ok(None);
        };
        bytes.truncate(len);
        if !is_repeat {
            let end = offset + len as u64;
            // A short piece alone would say little about the file.
            self.mark.seam =
                if len < 1024 { Sample::take(file, end)? } else { Sample::of(&bytes, end) };
            (self.mark.read_at, self.is_unsaved) = (Time::now().as_nanos(), true);
        }
        self.pending = Some(kind == Kind::PartOfTooLarge && !bytes.ends_with(b"\n"));
        let (generation, time) =
            (RecordId(self.mark.generation), Time::from_nanos(self.mark.read_at));
        let (tag, name) = (self.tag.clone(), self.name.clone());
        Ok(Some(Piece { bytes, kind, offset, generation, time, tag, name }))
    }

    /// Moves past the piece that was read last, which must be synced.
    pub fn advance(&mut self, to: u64) {
        if let Some(in_long_line) = self.pending.take() {
            (self.mark.offset, self.mark.in_long_line, self.is_unsaved) = (to, in_long_line, true);
        }
    }
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Where the line starts that the file ends in, so that no half of one becomes a record.
pub fn last_line_start(file: &File, size: u64) -> io::Result<u64> {
    let start = size.saturating_sub(64 << 10);
    let last = memchr::memrchr(b'\n', &mark::read(file, start, size - start)?);
    Ok(last.map_or(if start == 0 { 0 } else { size }, |last| start + last as u64 + 1))
}

/// The file of a mark from an earlier run.
pub fn locate(mark: &Mark) -> Option<(Option<String>, Metadata)> {
    match fs::metadata(&mark.path) {
        Ok(found) if found.is_file() && found.ino() == mark.inode => Some((None, found)),
        _ => {
            let (place, found) = rotated::renamed(mark)?;
            let fits = mark::open(&place).and_then(|(file, found)| mark.fits(&file, &found));
            fits.unwrap_or(true).then_some((Some(place), found))
        }
    }
}
