//! Finds out what a queue's directory holds, without changing it.

use std::io;
use std::ops::Range;

use super::chunk::{ChunkFile, ChunkId, Extent, FORMAT_VERSION, Folder};
use super::cursor::Saved;

/// A chunk as it was found.
pub struct Found {
    pub id: ChunkId,
    pub size: u64,
    pub extent: Extent,
    pub sealed: bool,
    /// Bytes after the last frame that are not just an interrupted write.
    pub damaged_tail: Option<Range<u64>>,
}

pub struct Survey {
    pub cursor: Saved,
    /// Oldest first.
    pub chunks: Vec<Found>,
    /// Chunks of another format, with their versions.
    pub unknown: Vec<(ChunkId, u32)>,
    /// Above every number that a chunk or the cursor has had.
    pub next_number: u64,
}

pub fn survey(folder: &Folder) -> io::Result<Survey> {
    let cursor = Saved::load(folder)?;
    let ids = folder.chunk_ids()?;
    let next_number = ids.last().map_or(0, |id| id.number).max(cursor.position.chunk) + 1;
    let mut survey = Survey { cursor, chunks: Vec::new(), unknown: Vec::new(), next_number };
    for id in ids {
        let Some(chunk) = folder.read_if_there(id)? else { continue };
        match chunk.version()? {
            Some(version) if version != FORMAT_VERSION => survey.unknown.push((id, version)),
            _ => survey.chunks.push(examine(&chunk)?),
        }
    }
    Ok(survey)
}

fn examine(chunk: &ChunkFile) -> io::Result<Found> {
    let size = chunk.file.size()?;
    let mut found =
        Found { id: chunk.id, size, extent: Extent::EMPTY, sealed: false, damaged_tail: None };
    if let Some(extent) = chunk.seal(size)? {
        return Ok(Found { extent, sealed: true, ..found });
    }
    while let Some(frame) = chunk.next_frame(found.extent.offset..size)? {
        if frame.end().offset > size {
            // The write was interrupted, so it was never acknowledged.
            return Ok(Found { extent: frame.start, ..found });
        }
        found.extent = frame.end();
    }
    let tail = found.extent.offset..size;
    found.damaged_tail = (!chunk.is_unfinished_write(tail.clone())?).then_some(tail);
    Ok(found)
}
