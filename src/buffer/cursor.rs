//! The saved read position. Its file has two slots that are overwritten in turn, so a torn write
//! leaves the other, and saving needs no new space on a full disk.
//!
//! No fresh file can take its place after a failed sync. So no sync here relies on an earlier
//! write: what it is to make durable is written anew, whole, just before.

use std::io::{self, ErrorKind};

use bytes::{Buf, BufMut};

use super::chunk::{Extent, FORMAT_VERSION, Folder};
use super::fs::{Access, File};

const SLOT_BYTES: usize = 4096;
/// Version, generation, position, checkpoint length and checksum.
const FIXED_BYTES: usize = 4 + 8 + 24 + 4 + 4;

/// A place in a queue. All frames before it have been consumed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub(super) chunk: u64,
    pub(super) within: Extent,
}

impl Position {
    pub(super) fn start_of(chunk: u64) -> Self {
        Self { chunk, within: Extent::EMPTY }
    }

    /// `None` if all of that chunk lies before this place.
    pub(super) fn first_unread_in(self, chunk: u64) -> Option<Extent> {
        (chunk >= self.chunk).then_some(if chunk == self.chunk {
            self.within
        } else {
            Extent::EMPTY
        })
    }
}

#[derive(Debug, Clone)]
pub struct Saved {
    generation: u64,
    pub position: Position,
    pub checkpoint: Vec<u8>,
}

impl Saved {
    pub fn load(folder: &Folder) -> io::Result<Self> {
        let mut slots = Vec::new();
        match folder.fs.open(&folder.path.join("cursor"), Access::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            opened => {
                let file = opened?;
                slots.resize(file.size()?.min(2 * SLOT_BYTES as u64) as usize, 0);
                file.read_at(&mut slots, 0)?;
            }
        }
        let newest =
            slots.chunks(SLOT_BYTES).filter_map(Self::parse).max_by_key(|saved| saved.generation);
        Ok(newest.unwrap_or(Self {
            generation: 0,
            position: Position::start_of(0),
            checkpoint: Vec::new(),
        }))
    }

    fn parse(slot: &[u8]) -> Option<Self> {
        let mut fields = slot.get(..FIXED_BYTES)?;
        let (version, generation, chunk) =
            (fields.get_u32_le(), fields.get_u64_le(), fields.get_u64_le());
        let within = Extent { offset: fields.get_u64_le(), records: fields.get_u64_le() };
        let (covered, checksum) =
            slot.get(..FIXED_BYTES + fields.get_u32_le() as usize)?.split_last_chunk()?;
        let sound =
            version == FORMAT_VERSION && crc32c::crc32c(covered) == u32::from_le_bytes(*checksum);
        sound.then(|| Self {
            generation,
            position: Position { chunk, within },
            checkpoint: covered[FIXED_BYTES - 4..].to_vec(),
        })
    }
}

pub struct Cursor {
    file: Box<dyn File>,
    pub saved: Saved,
}

impl Cursor {
    pub fn open(folder: &Folder, saved: Saved) -> io::Result<Self> {
        let file = folder.fs.open(&folder.path.join("cursor"), Access::Write)?;
        let mut slots = vec![0; 2 * SLOT_BYTES];
        let size = slots.len().min(file.size()? as usize);
        file.read_at(&mut slots[..size], 0)?;
        // A later write that begins alike could complete the remains of a torn one, and so revive
        // a checkpoint that the output has undone.
        for slot in slots.chunks_mut(SLOT_BYTES) {
            let sound = Saved::parse(slot).map_or(0, |saved| FIXED_BYTES + saved.checkpoint.len());
            slot[sound..].fill(0);
        }
        // After a kill or a failed sync the disk may hold other slots than the page cache showed,
        // and the output is about to undo work on the word of these.
        if let Err(error) = file.write_at(&slots, 0).and_then(|()| file.sync()) {
            // A full copy-on-write disk refuses even this, and a queue must still drain from it.
            let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
            if !is_full || size < slots.len() || !saved.checkpoint.is_empty() {
                return Err(error);
            }
        }
        folder.fs.sync_dir(&folder.path)?;
        Ok(Self { file, saved })
    }

    /// A position alone is not synced, since losing it only repeats records under the same ids. A
    /// checkpoint is, since its output relies on it to undo work.
    pub fn save(&mut self, position: Position, checkpoint: Option<&[u8]>) -> io::Result<()> {
        let stored = checkpoint.unwrap_or(&self.saved.checkpoint);
        if FIXED_BYTES + stored.len() > SLOT_BYTES {
            return Err(io::Error::other(format!(
                "a checkpoint of {} bytes is too large",
                stored.len()
            )));
        }
        let next =
            Saved { generation: self.saved.generation + 1, position, checkpoint: stored.to_vec() };
        let mut slot = Vec::new();
        slot.put_u32_le(FORMAT_VERSION);
        for field in
            [next.generation, position.chunk, position.within.offset, position.within.records]
        {
            slot.put_u64_le(field);
        }
        slot.put_u32_le(stored.len() as u32);
        slot.put_slice(stored);
        slot.put_u32_le(crc32c::crc32c(&slot));
        self.file.write_at(&slot, next.generation % 2 * SLOT_BYTES as u64)?;
        if checkpoint.is_some() || !stored.is_empty() {
            self.file.sync()?;
        }
        self.saved = next;
        Ok(())
    }
}
