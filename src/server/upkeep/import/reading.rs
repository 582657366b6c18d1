//! Reads one chunk file in slices.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use twox_hash::{XxHash3_64, XxHash3_128};

use super::finding::Heir;
use crate::codec::Compression;
use crate::codec::fluentd_chunk::{self, LineReader, Meta, Name, Record};
use crate::codec::forward::EntryFault;
use crate::event::msgpack::{Scan, Value};
use crate::event::{ByTag, Entry, RecordId, Slice, Store, Tag, Time, lossy};
use crate::intake::Load;

const SLICE_BYTES: usize = 1 << 20;
/// Fluentd's largest chunk. What claims to be longer is damage.
const MAX_ENTRY_BYTES: usize = 256 << 20;
const MAX_META_BYTES: u64 = 1 << 20;

pub struct Chunk<'c> {
    path: &'c Path,
    heir: &'c Heir,
    id: String,
    tag: String,
    meta: Meta,
    /// Why its meta file is of no use.
    pub meta_fault: Option<String>,
}

/// How a pass over a chunk has ended.
pub struct Pass {
    /// The entries before the damage, if there is any.
    pub records: u64,
    pub damage: Option<String>,
}

pub fn meta_path(chunk: &Path) -> PathBuf {
    let mut path = chunk.as_os_str().to_owned();
    path.push(".meta");
    path.into()
}

impl<'c> Chunk<'c> {
    /// `usual_tag` is for a chunk that names none.
    pub fn open(path: &'c Path, heir: &'c Heir, usual_tag: Option<&str>) -> Self {
        let name = path.file_name().and_then(|name| Name::parse(name.to_str()?));
        let name = name.expect("only such names are found");
        let mut bytes = Vec::new();
        let read = File::open(meta_path(path))
            .and_then(|file| file.take(MAX_META_BYTES).read_to_end(&mut bytes));
        let meta = match read {
            Ok(_) => Meta::parse(&bytes).ok_or_else(|| "its .meta file is damaged".to_owned()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let key = name.key(heir.prefix().as_deref());
                Ok(Meta { tag: Some(key).filter(|key| !key.is_empty()), ..Meta::default() })
            }
            Err(error) => Err(format!("its .meta file cannot be read: {error}")),
        };
        let (meta_fault, mut meta) = (meta.as_ref().err().cloned(), meta.unwrap_or_default());
        let tag = meta.tag.take().or(usual_tag.map(str::to_owned)).unwrap_or_default();
        Self { path, heir, id: name.id.to_owned(), tag, meta, meta_fault }
    }

    /// Gives `take` the records in order, as far as the chunk is sound. Its errors end the pass.
    pub fn read(&self, mut take: impl FnMut(Load) -> io::Result<()>) -> io::Result<Pass> {
        let mut slices = Slices::new(self);
        let damage = match self.plain() {
            Ok(plain) => slices.read(plain, &mut take)?,
            Err(error) => Some(format!("it cannot be read: {error}")),
        };
        take(slices.cut())?;
        // A formatted record may have several lines, so only a lack proves anything.
        let (records, expected) = (slices.records, self.meta.records);
        let lack = || format!("it ends after {records} of its {expected} records");
        Ok(Pass { records, damage: damage.or_else(|| (records < expected).then(lack)) })
    }

    fn plain(&self) -> io::Result<Box<dyn Read>> {
        let mut file = BufReader::new(File::open(self.path)?);
        let compression = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => Compression::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Compression::Zstd,
            _ => Compression::None,
        };
        compression.decoder(file)
    }
}

struct Slices<'s> {
    chunk: &'s Chunk<'s>,
    lines: LineReader,
    bodies: Vec<u8>,
    lists: ByTag,
    rejected: Vec<(Tag, Vec<u8>, EntryFault)>,
    next_id: Option<RecordId>,
    records: u64,
    now: Time,
}

impl<'s> Slices<'s> {
    fn new(chunk: &'s Chunk<'s>) -> Self {
        let (bodies, lists, rejected) = Default::default();
        let lines = LineReader::new(chunk.heir.buffer.line_field.clone());
        Self { chunk, lines, bodies, lists, rejected, next_id: None, records: 0, now: Time::now() }
    }

    /// Gives the damage that it stops at.
    fn read(
        &mut self,
        mut plain: impl Read,
        take: &mut impl FnMut(Load) -> io::Result<()>,
    ) -> io::Result<Option<String>> {
        let (mut bytes, mut has_entries, mut scan) = (Vec::new(), None, Scan::at(0));
        loop {
            let read = plain.by_ref().take(SLICE_BYTES as u64).read_to_end(&mut bytes);
            let Some(&first) = bytes.first() else {
                return Ok(read.err().map(|error| self.damage(error)));
            };
            let is_end = matches!(read, Ok(0));
            let used = match *has_entries.get_or_insert(fluentd_chunk::starts_entries(first)) {
                true => self.entries(&bytes, &mut scan),
                false => self.lines(&bytes, &mut scan.position),
            };
            match (used, read) {
                (Err(cause), _) => return Ok(Some(self.damage(cause))),
                (_, Err(error)) => return Ok(Some(self.damage(error))),
                (Ok(used), _) if is_end && self.ends_array(&bytes[used..]) => return Ok(None),
                (Ok(used), _) if is_end || scan.position - used > MAX_ENTRY_BYTES => {
                    return Ok(Some(self.damage("the next is cut short")));
                }
                (Ok(used), _) => {
                    bytes.drain(..used);
                    scan.position -= used;
                }
            }
            take(self.cut())?;
        }
    }

    /// With `json_array`, a comma follows even the last line.
    fn ends_array(&self, rest: &[u8]) -> bool {
        rest == b"," && self.records > 0 && self.chunk.heir.buffer.line_field.is_none()
    }

    fn damage(&self, cause: impl std::fmt::Display) -> String {
        format!("after {} records, {cause}", self.records)
    }

    /// Takes the whole entries, and tells where they end. `scan` stays within the next.
    fn entries(&mut self, bytes: &[u8], scan: &mut Scan) -> Result<usize, String> {
        let mut start = 0;
        while scan.advance(bytes).map_err(|error| error.to_string())? {
            let entry = &bytes[start..scan.position];
            match fluentd_chunk::read_entry(Value::trusted(entry)) {
                Ok(record) => {
                    let id = self.next_id(entry);
                    add(&record, id, self.chunk, self.now, &mut self.lists, &mut self.bodies)?
                }
                Err(fault @ EntryFault::Shape) => return Err(fault.to_string()),
                Err(fault) => {
                    let tag = Tag::new(&self.chunk.tag).map_err(|error| error.to_string())?;
                    self.rejected.push((tag, entry.to_vec(), fault));
                }
            }
            (start, *scan, self.records) =
                (scan.position, Scan::at(scan.position), self.records + 1);
        }
        Ok(start)
    }

    /// The same for lines, with no line break before `searched`.
    fn lines(&mut self, bytes: &[u8], searched: &mut usize) -> Result<usize, String> {
        let (mut start, from) = (0, std::mem::replace(searched, bytes.len()));
        for end in memchr::memchr_iter(b'\n', &bytes[from..]).map(|at| from + at) {
            let id = self.next_id(&bytes[start..end]);
            let record = self.lines.read(&bytes[start..end]).ok_or(
                "the data is neither entries nor lines in the format `out_file` or `json`; if it is the text of a `file` output, append it to that file",
            )?;
            add(&record, id, self.chunk, self.now, &mut self.lists, &mut self.bodies)?;
            (start, self.records) = (end + 1, self.records + 1);
        }
        Ok(start)
    }

    /// Ids depend on the chunk's own id and its first record. They stay the same when it is renamed,
    /// moved or appended to, and differ for chunks that only share a name.
    fn next_id(&mut self, raw: &[u8]) -> RecordId {
        let id = &self.chunk.id;
        let next = self.next_id.get_or_insert_with(|| {
            let digest = XxHash3_128::oneshot_with_seed(XxHash3_64::oneshot(id.as_bytes()), raw);
            RecordId::of_frame(made_at(id), digest)
        });
        std::mem::replace(next, next.next())
    }

    fn cut(&mut self) -> Load {
        let store = Store::new([std::mem::take(&mut self.bodies).into()]);
        Load {
            batches: std::mem::take(&mut self.lists).into_batches(&store).collect(),
            rejected: std::mem::take(&mut self.rejected),
        }
    }
}

/// A chunk's id starts with 52 bits of microseconds.
fn made_at(id: &str) -> Time {
    Time::from_seconds(i64::from_str_radix(&id[..13], 16).unwrap_or(0) / 1_000_000)
}

fn add(
    record: &Record<'_>,
    id: RecordId,
    chunk: &Chunk<'_>,
    now: Time,
    lists: &mut ByTag,
    bodies: &mut Vec<u8>,
) -> Result<(), String> {
    let tag = record.tag.map_or(chunk.tag.as_str().into(), lossy);
    let body = Slice::new(0, bodies.len()..bodies.len() + record.body.len());
    let entry = Entry::new(id, record.time.or(chunk.meta.time).unwrap_or(now), now, body);
    lists.list(&tag).map_err(|error| error.to_string())?.push(entry);
    bodies.extend_from_slice(record.body);
    Ok(())
}
