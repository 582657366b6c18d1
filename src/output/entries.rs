//! The file of a sink's journal, in its queue's folder.
//!
//! An entry is a length, a checksum and MessagePack. Reading stops at the first that is not sound.

use std::io;
use std::path::Path;

use crate::buffer::fs::{Access, Disk, File, FileSystem};
use crate::event::msgpack::{self, Value};

/// Records that were written come first in the queue. Ids that are left after this many leases are
/// of records that had left it.
pub const LEASES_TO_WAIT: u32 = 100;

pub struct Entries {
    file: Box<dyn File>,
    end: u64,
}

impl Entries {
    /// Also gives what is in it. It is to be [cut](Self::cut) where the sound entries end.
    pub fn open(folder: &Path, name: &str) -> io::Result<(Self, Vec<u8>)> {
        let file = Disk.open(&folder.join(name), Access::Write)?;
        Disk.sync_dir(folder)?;
        let mut content = vec![0; file.size()? as usize];
        file.read_at(&mut content, 0)?;
        Ok((Self { file, end: content.len() as u64 }, content))
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn cut(&mut self, end: u64) -> io::Result<()> {
        self.file.truncate(end).map(|()| self.end = end)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file.sync()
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
