//! What is remembered of a file: how to know it again, and how far it is read.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::event::{RecordId, Time};

pub const SAMPLE_BYTES: u64 = 1024;

/// The device and the inode. The device's number may change at a boot, so it is not stored.
pub type Key = (u64, u64);

pub fn key_of(found: &Metadata) -> Key {
    (found.dev(), found.ino())
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    /// Random, and new for each content. The ids of lines derive from it.
    pub generation: u128,
    /// The path that matched.
    pub path: String,
    /// Where the file was last seen, without links.
    pub place: String,
    pub inode: u64,
    /// Tells a file from an earlier one with its inode, where the file system knows it.
    pub born: Option<u64>,
    pub head: Sample,
    /// All before it is synced.
    pub offset: u64,
    /// The offset lies within a line that is over the limit.
    pub in_long_line: bool,
    /// It ends where the last piece does. That is past the offset until the piece is synced.
    pub seam: Sample,
    /// When that piece was first read, in nanoseconds.
    pub read_at: u64,
}

/// Stands for the last bytes before `end`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sample {
    pub end: u64,
    len: u64,
    digest: u64,
}

impl Sample {
    /// `bytes` end at `end`.
    pub fn of(bytes: &[u8], end: u64) -> Self {
        let bytes = &bytes[bytes.len().saturating_sub(SAMPLE_BYTES as usize)..];
        Self { end, len: bytes.len() as u64, digest: XxHash3_64::oneshot(bytes) }
    }

    pub fn take(file: &File, end: u64) -> io::Result<Self> {
        let len = end.min(SAMPLE_BYTES);
        Ok(Self::of(&read(file, end - len, len)?, end))
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn is_in(&self, file: &File) -> io::Result<bool> {
        let start = self.end.saturating_sub(self.len);
        Ok(self.is_empty() || XxHash3_64::oneshot(&read(file, start, self.len)?) == self.digest)
    }
}

impl Mark {
    pub fn new(path: &str, inode: u64, offset: u64) -> Self {
        let place = std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
        Self {
            generation: RecordId::fresh(Time::now()).0,
            path: path.to_owned(),
            place: place.display().to_string(),
            inode,
            born: None,
            head: Sample::default(),
            offset,
            in_long_line: false,
            seam: Sample::of(&[], offset),
            read_at: 0,
        }
    }

    /// False for a later file that has got its inode.
    pub fn may_be_of(&self, found: &Metadata) -> bool {
        self.born.zip(birth(found)).is_none_or(|(own, other)| own == other)
    }

    /// Whether the file still has what was seen in it.
    pub fn fits(&self, file: &File, found: &Metadata) -> io::Result<bool> {
        Ok(self.may_be_of(found)
            && found.len() >= self.seam.end
            && self.head.is_in(file)?
            && self.seam.is_in(file)?)
    }

    /// Takes the samples that it lacks, and tells whether there were any.
    pub fn learn(&mut self, file: &File, found: &Metadata) -> io::Result<bool> {
        let (head_end, before) = (found.len().min(SAMPLE_BYTES), (self.head.end, self.seam.len));
        self.born = birth(found);
        if head_end > self.head.end {
            self.head = Sample::take(file, head_end)?;
        }
        if self.seam.is_empty() {
            self.seam = Sample::take(file, self.seam.end)?;
        }
        Ok(before != (self.head.end, self.seam.len))
    }
}

pub fn birth(found: &Metadata) -> Option<u64> {
    found.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

/// It does not wait if a FIFO has just taken the file's place.
pub fn open(path: impl AsRef<Path>) -> io::Result<(File, Metadata)> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let found = file.metadata()?;
    found.is_file().then_some((file, found)).ok_or_else(|| io::Error::other("not a regular file"))
}

/// Gives fewer bytes at the end of the file.
pub fn read(mut file: &File, offset: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len as usize);
    file.seek(SeekFrom::Start(offset))?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}
