//! A chunk file: a file header, frames, and a seal once it is complete. docs/buffer-format.md
//! has the byte layout.
//!
//! The checksum of a frame header or seal covers its offset and the random salt in the file's
//! name. So bytes inside a record can never pass for one when a reader searches past damage.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::frame::{self, Parcel, Summary};
use super::fs::{Access, File, FileSystem};

pub const FORMAT_VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: u64 = 16;
pub const FRAME_HEADER_BYTES: u64 = 40;
pub const SEAL_BYTES: u64 = 24;

const FILE_MAGIC: &[u8; 8] = b"logweir\0";
const FRAME_MAGIC: &[u8; 4] = b"\xc1LWF";
const SEAL_MAGIC: &[u8; 4] = b"\xc1LWS";

/// The directory of one queue.
#[derive(Clone)]
pub struct Folder {
    pub fs: Arc<dyn FileSystem>,
    pub path: PathBuf,
    pub name: String,
    damaged: PathBuf,
}

impl Folder {
    pub fn new(fs: Arc<dyn FileSystem>, root: &Path, name: &str) -> Self {
        Self {
            fs,
            path: root.join(super::QUEUES).join(name),
            name: name.to_owned(),
            damaged: root.join(super::DAMAGED),
        }
    }

    pub fn path_of(&self, id: ChunkId) -> PathBuf {
        self.path.join(format!("{:012}-{:08x}.chunk", id.number, id.salt))
    }

    pub fn open(&self, id: ChunkId, access: Access) -> io::Result<ChunkFile> {
        Ok(ChunkFile { id, file: self.fs.open(&self.path_of(id), access)? })
    }

    /// `None` means that someone removed the file.
    pub fn read_if_there(&self, id: ChunkId) -> io::Result<Option<ChunkFile>> {
        match self.open(id, Access::Read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub fn chunk_ids(&self) -> io::Result<Vec<ChunkId>> {
        let parse = |name: &String| {
            let (number, salt) = name.strip_suffix(".chunk")?.split_once('-')?;
            Some(ChunkId {
                number: number.parse().ok()?,
                salt: u32::from_str_radix(salt, 16).ok()?,
            })
        };
        let mut ids: Vec<_> = self.fs.list(&self.path)?.iter().filter_map(parse).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    /// Copies damaged bytes to where they outlive their chunk.
    pub fn set_aside(&self, id: ChunkId, range: Range<u64>) -> io::Result<PathBuf> {
        let chunk = self.open(id, Access::Read)?;
        let mut bytes =
            vec![0; range.end.min(chunk.file.size()?).saturating_sub(range.start) as usize];
        chunk.file.read_at(&mut bytes, range.start)?;
        super::create_synced_dir(&*self.fs, &self.damaged)?;
        let path = self.damaged.join(format!("{}-{}-{}", self.name, id.number, range.start));
        let copy = self.fs.open(&path, Access::Write)?;
        copy.write_at(&bytes, 0)?;
        copy.sync()?;
        self.fs.sync_dir(&self.damaged)?;
        Ok(path)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkId {
    pub number: u64,
    pub salt: u32,
}

/// How far a chunk's frames reach. A seal states this.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent {
    pub offset: u64,
    pub records: u64,
}

impl Extent {
    pub const EMPTY: Self = Self { offset: FILE_HEADER_BYTES, records: 0 };
}

/// A frame with a sound header.
#[derive(Debug, Clone, Copy)]
pub struct FrameAt {
    pub start: Extent,
    pub summary: Summary,
}

impl FrameAt {
    pub fn end(&self) -> Extent {
        Extent {
            offset: self.start.offset + FRAME_HEADER_BYTES + u64::from(self.summary.stored_bytes),
            records: self.start.records + u64::from(self.summary.records),
        }
    }
}

impl ChunkId {
    pub fn put_file_header(out: &mut Vec<u8>) {
        let start = out.len();
        out.put_slice(FILE_MAGIC);
        out.put_u32_le(FORMAT_VERSION);
        out.put_u32_le(crc32c::crc32c(&out[start..]));
    }

    pub fn put_frame_header(self, out: &mut Vec<u8>, FrameAt { start, summary }: FrameAt) {
        let from = out.len();
        out.put_slice(FRAME_MAGIC);
        out.put_u32_le(summary.stored_bytes);
        out.put_u32_le(summary.plain_bytes);
        out.put_u32_le(summary.records);
        out.put_u64_le(start.records);
        out.put_u64_le(summary.oldest);
        out.put_u32_le(summary.checksum);
        out.put_u32_le(self.checksum(start.offset, &out[from..]));
    }

    /// Appends a seal that will be written at `offset`.
    pub fn put_seal(self, out: &mut Vec<u8>, offset: u64, extent: Extent) {
        let from = out.len();
        out.put_slice(SEAL_MAGIC);
        out.put_u64_le(extent.offset);
        out.put_u64_le(extent.records);
        out.put_u32_le(self.checksum(offset, &out[from..]));
    }

    fn checksum(self, offset: u64, bytes: &[u8]) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c_append(self.salt, &offset.to_le_bytes()), bytes)
    }

    /// The fields between the magic and the checksum, if both are right.
    fn verified<'a>(self, offset: u64, magic: &[u8], bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (covered, checksum) = bytes.split_last_chunk()?;
        covered
            .strip_prefix(magic)
            .filter(|_| self.checksum(offset, covered) == u32::from_le_bytes(*checksum))
    }

    fn parse_frame_header(self, offset: u64, bytes: &[u8]) -> Option<FrameAt> {
        let mut fields =
            self.verified(offset, FRAME_MAGIC, bytes.get(..FRAME_HEADER_BYTES as usize)?)?;
        let (stored_bytes, plain_bytes, records) =
            (fields.get_u32_le(), fields.get_u32_le(), fields.get_u32_le());
        let start = Extent { offset, records: fields.get_u64_le() };
        let (oldest, checksum) = (fields.get_u64_le(), fields.get_u32_le());
        Some(FrameAt {
            start,
            summary: Summary { stored_bytes, plain_bytes, records, oldest, checksum },
        })
    }
}

pub struct ChunkFile {
    pub id: ChunkId,
    pub file: Box<dyn File>,
}

impl ChunkFile {
    /// `None` when the file ends first. Any other failure may pass, and is not taken for damage.
    fn read(&self, offset: u64, len: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; len as usize];
        match self.file.read_at(&mut bytes, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Some(bytes)),
        }
    }

    /// `None` when the header is damaged or missing. Frames vouch for themselves, so they can
    /// still be read.
    pub fn version(&self) -> io::Result<Option<u32>> {
        let header = self.read(0, FILE_HEADER_BYTES)?;
        Ok(header.as_ref().and_then(|header| {
            let (covered, checksum) = header.split_last_chunk()?;
            let mut version = covered.strip_prefix(FILE_MAGIC)?;
            (crc32c::crc32c(covered) == u32::from_le_bytes(*checksum)).then(|| version.get_u32_le())
        }))
    }

    pub fn seal(&self, size: u64) -> io::Result<Option<Extent>> {
        let Some(offset) = size.checked_sub(SEAL_BYTES) else { return Ok(None) };
        let seal = self.read(offset, SEAL_BYTES)?;
        let fields = seal.as_ref().and_then(|seal| self.id.verified(offset, SEAL_MAGIC, seal));
        Ok(fields
            .map(|mut fields| Extent { offset: fields.get_u64_le(), records: fields.get_u64_le() }))
    }

    /// The first frame that starts in `range`. Unless there is damage, it starts right at its start.
    pub fn next_frame(&self, range: Range<u64>) -> io::Result<Option<FrameAt>> {
        if range.is_empty() {
            return Ok(None);
        }
        let header = self.read(range.start, FRAME_HEADER_BYTES)?;
        if let Some(frame) =
            header.and_then(|header| self.id.parse_frame_header(range.start, &header))
        {
            return Ok(Some(frame));
        }
        let rest = self.read_up_to(range.clone())?;
        let mut candidates = memchr::memmem::find_iter(&rest, FRAME_MAGIC);
        Ok(candidates
            .find_map(|at| self.id.parse_frame_header(range.start + at as u64, &rest[at..])))
    }

    /// Whether `range` holds what an interrupted write leaves: zeros, or the start of a header.
    pub fn is_unfinished_write(&self, range: Range<u64>) -> io::Result<bool> {
        let bytes = self.read_up_to(range)?;
        let written = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Ok(written < FRAME_HEADER_BYTES as usize)
    }

    fn read_up_to(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let len = range.end.min(self.file.size()?).saturating_sub(range.start);
        Ok(self.read(range.start, len)?.unwrap_or_default())
    }

    /// `None` when the payload is damaged.
    pub fn parcels(&self, frame: &FrameAt) -> io::Result<Option<Vec<Parcel>>> {
        let payload =
            self.read(frame.start.offset + FRAME_HEADER_BYTES, frame.summary.stored_bytes.into())?;
        Ok(payload.and_then(|payload| frame::decode(&frame.summary, &payload)))
    }
}
