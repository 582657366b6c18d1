//! Tells, after a crash, which of the queued records are in their files already.
//!
//! - Before lines are appended, a plan is synced here: for each file its end, the length and
//!   checksum of what is added, and the ids of the records. The outcome follows it.
//! - A plan without an outcome was cut short, and the files decide: an append that is whole counts,
//!   and the start of one is cut off. Whole lines are never taken back, so a reader sees each once.
//! - The queue offers all those records again, and the ones that count are passed over.
//! - The journal is emptied only when its records have left the queue for good. A plan of which
//!   nothing came is taken back at once, so retries do not add up.

use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use foldhash::HashSet;

use crate::event::RecordId;
use crate::event::msgpack::{Token, Value, write};
use crate::output::disk::journal_file::{JournalFile, next_entry};

/// What is about to be added to one file.
pub struct Planned<'p> {
    pub path: &'p Path,
    pub start: u64,
    pub bytes: &'p [u8],
    pub ids: &'p [RecordId],
}

pub struct Journal {
    file: JournalFile,
    /// Records that an earlier run wrote.
    written: HashSet<RecordId>,
}

impl Journal {
    /// A file that has changed since `started` has another writer, and is not cut.
    pub fn open(folder: &Path, started: SystemTime) -> io::Result<Self> {
        let (file, content) = JournalFile::open(folder, "appends")?;
        let mut journal = Self { file, written: HashSet::default() };
        let (mut rest, mut planned_at, mut end) = (&content[..], 0, 0);
        while let Some(plan) = next_entry(&mut rest) {
            let recorded = next_entry(&mut rest);
            planned_at = end;
            end = content.len() - rest.len();
            let appends: Vec<_> = plan.items().map(Append::read).collect();
            let outcome: Vec<_> = match recorded {
                Some(outcome) => {
                    outcome.items().map(|it| it.token() == Token::Bool(true)).collect()
                }
                None => appends.iter().map(|it| it.is_some_and(|it| it.settle(started))).collect(),
            };
            for (append, _) in appends.iter().zip(&outcome).filter(|(_, counts)| **counts) {
                let ids = append.iter().flat_map(|append| append.ids.as_chunks().0);
                journal.written.extend(ids.map(|id| RecordId(u128::from_le_bytes(*id))));
            }
            if recorded.is_none() {
                journal.file.go_on(planned_at, end)?;
                journal.conclude(&outcome);
                return Ok(journal);
            }
        }
        journal.file.go_on(planned_at, end)?;
        Ok(journal)
    }

    /// Whether an earlier run wrote this record. It says so once.
    #[inline]
    pub fn take_written(&mut self, id: RecordId) -> bool {
        !self.written.is_empty() && self.written.remove(&id)
    }

    pub fn expects_repeats(&self) -> bool {
        !self.written.is_empty()
    }

    pub fn plan(&mut self, appends: &[Planned<'_>]) -> io::Result<()> {
        let mut plan = Vec::new();
        write::array(&mut plan, appends.len());
        for Planned { path, start, bytes, ids } in appends {
            write::array(&mut plan, 5);
            write::bin(&mut plan, std::path::absolute(path)?.as_os_str().as_bytes());
            for number in [*start, bytes.len() as u64, crc32c::crc32c(bytes).into()] {
                write::uint(&mut plan, number);
            }
            write::bin(
                &mut plan,
                &ids.iter().flat_map(|id| id.0.to_le_bytes()).collect::<Vec<_>>(),
            );
        }
        self.file.plan(&plan)
    }

    /// Says which appends of the last plan were made.
    pub fn conclude(&mut self, outcome: &[bool]) {
        let mut entry = Vec::new();
        write::array(&mut entry, outcome.len());
        outcome.iter().for_each(|&is_made| write::bool(&mut entry, is_made));
        // Files can prove a success, but other lines may take the place of an append that failed.
        self.file.conclude(outcome.contains(&true).then_some(&entry), outcome.contains(&false));
    }

    /// All records that were appended in this run have left the queue.
    pub fn lease_finished(&mut self) {
        if !self.file.count_lease() || self.written.is_empty() {
            self.written = HashSet::default();
            let _ = self.file.clear();
        }
    }
}

/// A [`Planned`] append as it was read back.
#[derive(Clone, Copy)]
struct Append<'j> {
    path: &'j Path,
    start: u64,
    length: u64,
    checksum: u64,
    ids: &'j [u8],
}

impl<'j> Append<'j> {
    fn read(append: Value<'j>) -> Option<Self> {
        use Token::{Bin, Uint};
        match append.items().map(Value::token).collect::<Vec<_>>()[..] {
            [Bin(path), Uint(start), Uint(length), Uint(checksum), Bin(ids)] => {
                Some(Self { path: OsStr::from_bytes(path).as_ref(), start, length, checksum, ids })
            }
            _ => None,
        }
    }

    /// Whether it is whole and synced. In doubt it is not, and its records are written again.
    fn settle(self, started: SystemTime) -> bool {
        let settled = || {
            let file = OpenOptions::new().read(true).write(true).open(self.path)?;
            let _ = file.lock();
            let found = file.metadata()?;
            let added = found.len().saturating_sub(self.start);
            let is_whole = added >= self.length && {
                let mut bytes = vec![0; self.length as usize];
                file.read_exact_at(&mut bytes, self.start)?;
                u64::from(crc32c::crc32c(&bytes)) == self.checksum
            };
            if !is_whole && (1..=self.length).contains(&added) && found.modified()? < started {
                file.set_len(self.start)?;
            }
            file.sync_data().map(|()| is_whole)
        };
        settled().unwrap_or_else(|error: io::Error| {
            if error.kind() != ErrorKind::NotFound {
                tracing::warn!(file = %self.path.display(), %error, advice = "check the file's permissions and disk", "cannot check the end of a file; its last lines may be written twice");
            }
            false
        })
    }
}
