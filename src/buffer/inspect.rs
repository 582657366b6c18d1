//! Reads a data directory without its lock and without changing it, so a server may be running.
//!
//! It sees what the saved cursor has not passed, which includes the records in flight. It keeps the
//! chunks open, because a server deletes them, also when it only moves their records.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::chunk::{ChunkFile, Extent, Folder};
use super::fs::FileSystem;
use super::recovery::{self, Survey};
use super::{Parcel, QUEUES};
use crate::event::Time;

/// One queue's files, as they were when it was opened.
pub struct Snapshot {
    folder: Folder,
    survey: Survey,
    /// For each of the survey's chunks, unless it was gone before it could be opened.
    files: Vec<Option<ChunkFile>>,
}

/// What a reading of every frame has found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Soundness {
    pub sound_records: u64,
    pub damaged_frames: u64,
    pub damaged_records: u64,
}

impl Snapshot {
    /// The names of the queues, sorted.
    pub fn names(fs: &dyn FileSystem, root: &Path) -> io::Result<Vec<String>> {
        let queues = root.join(QUEUES);
        let mut names = fs.list(&queues)?;
        names.retain(|name| {
            !fs.list(&queues.join(name))
                .is_err_and(|error| error.kind() == io::ErrorKind::NotADirectory)
        });
        names.sort_unstable();
        Ok(names)
    }

    pub fn open(fs: Arc<dyn FileSystem>, root: &Path, name: &str) -> io::Result<Self> {
        let folder = Folder::new(fs, root, name);
        let survey = recovery::survey(&folder)?;
        let files = survey.chunks.iter().map(|found| folder.read_if_there(found.id));
        Ok(Self { files: files.collect::<io::Result<_>>()?, survey, folder })
    }

    pub fn name(&self) -> &str {
        &self.folder.name
    }

    pub fn records(&self) -> u64 {
        self.unread()
            .map(|(found, _, from)| found.extent.records.saturating_sub(from.records))
            .sum()
    }

    pub fn bytes(&self) -> u64 {
        self.survey.chunks.iter().map(|found| found.size).sum()
    }

    /// Chunks of another format version.
    pub fn unknown_files(&self) -> usize {
        self.survey.unknown.len()
    }

    /// When the record at the head arrived.
    pub fn oldest(&self) -> io::Result<Option<Time>> {
        for (found, chunk, from) in self.unread() {
            if let Some(frame) = chunk.next_frame(from.offset..found.extent.offset)? {
                return Ok(Some(Time::from_nanos(frame.summary.oldest)));
            }
        }
        Ok(None)
    }

    /// Visits the sound parcels, oldest first.
    pub fn read(&self, mut visit: impl FnMut(&Parcel) -> io::Result<()>) -> io::Result<Soundness> {
        let mut seen = Soundness::default();
        for (found, chunk, mut from) in self.unread() {
            seen.damaged_frames += u64::from(found.damaged_tail.is_some());
            while from.offset < found.extent.offset {
                let next = chunk.next_frame(from.offset..found.extent.offset)?;
                let (parcels, end) = match next {
                    Some(frame) if frame.start.offset == from.offset => {
                        (chunk.parcels(&frame)?, frame.end())
                    }
                    _ => (None, next.map_or(found.extent, |frame| frame.start)),
                };
                let records = end.records.saturating_sub(from.records);
                if let Some(parcels) = parcels {
                    seen.sound_records += records;
                    parcels.iter().try_for_each(&mut visit)?;
                } else {
                    seen.damaged_frames += 1;
                    seen.damaged_records += records;
                }
                from = end;
            }
        }
        Ok(seen)
    }

    /// The chunks that the cursor has not passed, each with the place where reading starts.
    fn unread(&self) -> impl Iterator<Item = (&recovery::Found, &ChunkFile, Extent)> {
        let start = self.survey.cursor.position;
        let chunks = self.survey.chunks.iter().zip(&self.files);
        chunks.filter_map(move |(found, file)| {
            Some((found, file.as_ref()?, start.first_unread_in(found.id.number)?))
        })
    }
}
