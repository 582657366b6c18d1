//! One append, in steps that each leave a file that can be read, and the mending of one that was cut
//! short.
//!
//! 1. A spare copy of the footer is put past the place where the file will end, and synced.
//! 2. The batch and the new footer are written over the old one, and synced.
//! 3. The spare is cut off. This one step adds the rows.
//!
//! A crash within the first step, or while a file is made, leaves no footer at the end. The plan has
//! it. Mending never cuts a file that has a footer with other batches, nor off a whole batch of
//! another writer.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::columns::Encoded;
use super::footer::{ALIGNMENT, Footer, end_of_message, read_at};

/// A spare that fits in one page appears at once.
const PAGE: u64 = 4096;

/// What is about to be done to a file. One that makes a file starts at 0, and has only `before`.
#[derive(Clone, Default)]
pub struct Plan {
    pub path: PathBuf,
    pub inode: u64,
    /// Of the batch.
    pub start: u64,
    /// The checksum of what comes before it, which tells the file from a later one of its name.
    pub anchor: u64,
    pub header: Vec<u8>,
    pub body_length: u64,
    /// Where the spare goes.
    pub spare: u64,
    /// What belongs at `start` without the batch.
    pub before: Vec<u8>,
    /// What follows the batch.
    pub after: Vec<u8>,
}

pub enum Step<'p> {
    Write(u64, &'p [u8]),
    Sync,
    Cut(u64),
}

impl Step<'_> {
    pub fn take(&self, file: &File) -> io::Result<()> {
        match *self {
            Self::Write(start, bytes) => file.write_all_at(bytes, start),
            Self::Sync => file.sync_data(),
            Self::Cut(length) => file.set_len(length),
        }
    }
}

fn anchor(file: &File, end: u64) -> io::Result<u64> {
    let length = end.min(PAGE);
    Ok(crc32c::crc32c(&read_at(file, end - length, length)?).into())
}

impl Plan {
    /// Completes a plan that has its path, inode, start and both endings.
    pub fn for_batch(self, file: &File, batch: &Encoded) -> io::Result<Self> {
        let (header, body_length) = (batch.header.clone(), batch.body_length);
        let plan = Self { anchor: anchor(file, self.start)?, header, body_length, ..self };
        let end = plan.end_of_batch() + plan.after.len().max(plan.before.len()) as u64;
        Ok(Self { spare: end.max(file.metadata()?.len()).next_multiple_of(PAGE), ..plan })
    }

    fn end_of_batch(&self) -> u64 {
        self.start + self.header.len() as u64 + self.body_length
    }

    pub fn steps<'p>(&'p self, batch: &'p Encoded) -> Vec<Step<'p>> {
        use Step::{Cut, Sync, Write};
        let mut steps =
            vec![Write(self.spare, &self.before), Sync, Write(self.start, &self.header)];
        for (place, bytes) in &batch.buffers {
            let start = self.start + self.header.len() as u64 + place;
            let padding = bytes.len().next_multiple_of(ALIGNMENT as usize) - bytes.len();
            let padding = &[0; ALIGNMENT as usize][..padding];
            steps.extend([Write(start, bytes), Write(start + bytes.len() as u64, padding)]);
        }
        let end = self.end_of_batch();
        steps.extend([Write(end, &self.after), Sync, Cut(end + self.after.len() as u64), Sync]);
        steps
    }

    /// Mends the file if it can, and tells whether the batch is in it and synced. A batch that
    /// `was_added` is never taken back.
    pub fn settle(&self, file: &File, was_added: bool) -> io::Result<bool> {
        let size = file.metadata()?.len();
        let has_header = !self.header.is_empty()
            && size >= self.start + self.header.len() as u64
            && read_at(file, self.start, self.header.len() as u64)? == self.header;
        let largest = self.spare + self.before.len() as u64;
        match Footer::read(file) {
            Ok((_, next)) if next == self.start && size == largest && !was_added => {
                self.take_back(file)?;
            }
            Ok((footer, _)) => {
                let is_listed = footer.batches.iter().any(|it| it.offset() as u64 == self.start);
                return file.sync_data().map(|()| is_listed && has_header);
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
            Err(_) => {
                let foreign = if has_header { self.end_of_batch() } else { self.start };
                if end_of_message(file, foreign)?.is_some() {
                    return Ok(false);
                }
                if was_added && has_header && size >= self.end_of_batch() {
                    self.end_with(file, self.end_of_batch(), &self.after)?;
                } else if !was_added && (self.start..=largest).contains(&size) {
                    self.take_back(file)?;
                }
            }
        }
        Ok(was_added)
    }

    fn take_back(&self, file: &File) -> io::Result<()> {
        let is_ours = match self.start {
            0 => {
                let found = read_at(file, 0, file.metadata()?.len())?;
                found.iter().zip(&self.before).all(|(found, ours)| found == ours || *found == 0)
            }
            _ => anchor(file, self.start)? == self.anchor,
        };
        if is_ours { self.end_with(file, self.start, &self.before) } else { Ok(()) }
    }

    fn end_with(&self, file: &File, start: u64, ending: &[u8]) -> io::Result<()> {
        use Step::{Cut, Sync, Write};
        tracing::debug!(file = %self.path.display(), "restoring the footer of an Arrow file");
        let steps = [Write(start, ending), Sync, Cut(start + ending.len() as u64), Sync];
        steps.iter().try_for_each(|step| step.take(file))
    }
}
