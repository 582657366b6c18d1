//! The file of a sink's journal, in its queue's folder.
//!
//! An entry is a length, a checksum and MessagePack. Reading stops at the first that is not sound.
//! A plan is synced before an append. Its outcome follows it, or it is taken back.
//!
//! A queue on a full disk must still drain, so a sink goes on where its journal cannot be written.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::buffer::fs::{Access, Disk, File, FileSystem};
use crate::event::msgpack::{self, Value};

/// Records that were written come first in the queue. Ids that are left after this many leases are
/// of records that had left it.
const LEASES_TO_WAIT: u32 = 100;

pub struct JournalFile {
    file: Box<dyn File>,
    /// Where the last plan starts.
    planned_at: u64,
    end: u64,
    leases: u32,
}

impl JournalFile {
    /// Also gives what is in it. [`Self::go_on`] is to follow.
    pub fn open(folder: &Path, name: &str) -> io::Result<(Self, Vec<u8>)> {
        let file = Disk.open(&folder.join(name), Access::Write)?;
        Disk.sync_dir(folder)?;
        let mut content = vec![0; file.size()? as usize];
        file.read_at(&mut content, 0)?;
        Ok((Self { file, planned_at: 0, end: content.len() as u64, leases: 0 }, content))
    }

    /// From where the last plan starts, and where the sound entries end.
    pub fn go_on(&mut self, planned_at: usize, end: usize) -> io::Result<()> {
        self.planned_at = planned_at as u64;
        self.cut(end as u64)
    }

    pub fn plan(&mut self, plan: &[u8]) -> io::Result<()> {
        self.planned_at = self.end;
        self.add(plan, true)
    }

    /// Follows the last plan with its outcome, or without one takes it back.
    pub fn conclude(&mut self, outcome: Option<&[u8]>, syncs_outcome: bool) {
        // A plan that could not be noted has no outcome either.
        if self.planned_at >= self.end {
            return;
        }
        let noted = match outcome {
            Some(outcome) => self.add(outcome, syncs_outcome),
            None => self.cut(self.planned_at).and_then(|()| self.file.sync()),
        };
        if noted.is_err() {
            // Forgetting can only double records, while a plan left open could cut later ones.
            let _ = self.clear();
        }
    }

    pub fn clear(&mut self) -> io::Result<()> {
        if self.end > 0 { self.cut(0) } else { Ok(()) }
    }

    /// Counts a finished lease, and tells whether the records of an earlier run may still come.
    pub fn count_lease(&mut self) -> bool {
        self.leases = self.leases.saturating_add(1);
        self.leases < LEASES_TO_WAIT
    }

    fn cut(&mut self, end: u64) -> io::Result<()> {
        self.file.truncate(end).map(|()| self.end = end)
    }

    pub fn add(&mut self, content: &[u8], syncs: bool) -> io::Result<()> {
        let head = [content.len() as u32, crc32c::crc32c(content)].map(u32::to_le_bytes);
        let entry = [head.as_flattened(), content].concat();
        let written = self.file.write_at(&entry, self.end);
        match written.and_then(|()| if syncs { self.file.sync() } else { Ok(()) }) {
            Ok(()) => self.end += entry.len() as u64,
            Err(error) => return self.file.truncate(self.end).and(Err(error)),
        }
        Ok(())
    }
}

pub fn next_entry<'j>(journal: &mut &'j [u8]) -> Option<Value<'j>> {
    let (length, rest) = journal.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (content, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let is_sound = crc32c::crc32c(content) == u32::from_le_bytes(*checksum);
    let entry = msgpack::check(content).ok().filter(|_| is_sound)?;
    *journal = rest;
    Some(entry)
}

/// `None` if the disk has no room for a journal.
pub fn unless_full<J>(opened: io::Result<J>, output: &str) -> io::Result<Option<J>> {
    match opened {
        Err(error) if error.kind() == ErrorKind::StorageFull => {
            warn(output, &error);
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

pub fn warn(output: &str, error: &io::Error) {
    tracing::warn!(
        output,
        %error,
        advice = "free space on the data directory's disk",
        "cannot note an append; a crash now could write some records twice"
    );
}
