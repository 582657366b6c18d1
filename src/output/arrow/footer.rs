//! The frame of an Arrow IPC file: its start, and the footer that lists its batches.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use arrow_ipc::convert::{metadata_to_fb, schema_to_fb_offset, try_fb_to_schema};
use arrow_ipc::{self as ipc, Block, MessageHeader, MetadataVersion};
use arrow_schema::{Field, Metadata, Schema};
use flatbuffers::{FlatBufferBuilder, InvalidFlatbuffer};

/// Of buffers, as Arrow advises. PG-Strom needs 8.
pub const ALIGNMENT: u64 = 64;

const START: &[u8; 8] = b"ARROW1\0\0";
const END: &[u8; 6] = b"ARROW1";
/// Comes before the length of each message.
const CONTINUATION: [u8; 4] = [0xff; 4];
const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
/// A length in a damaged file must not take all memory.
const LONGEST_METADATA: u64 = 64 << 20;

/// The least and the greatest value of a column in one batch.
pub type Bounds = Option<[i128; 2]>;

pub struct Footer {
    /// Readers want it of every batch too. Our types are the same in V4 and V5.
    pub version: MetadataVersion,
    pub schema: Schema,
    pub batches: Vec<Block>,
    metadata: Metadata,
}

pub fn unfit(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

pub fn read_at(file: &File, start: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

/// A message without its body, padded to end well if it is put at `start`. Readers skip `mark`.
pub fn message<'b>(
    mut builder: FlatBufferBuilder<'b>,
    content: ipc::MessageArgs<'b>,
    start: u64,
    mark: &[u8],
) -> Vec<u8> {
    let root = ipc::Message::create(&mut builder, &content);
    builder.finish(root, None);
    let content = &[builder.finished_data(), mark].concat()[..];
    let length = (start + 8 + content.len() as u64).next_multiple_of(ALIGNMENT) - start;
    let mut bytes = [&CONTINUATION, &(length as u32 - 8).to_le_bytes(), content].concat();
    bytes.resize(length as usize, 0);
    bytes
}

/// Where the message at `start` ends, if there is a whole one.
pub fn end_of_message(file: &File, start: u64) -> io::Result<Option<u64>> {
    let size = file.metadata()?.len();
    if start + 8 > size {
        return Ok(None);
    }
    let [a, b, c, d, length @ ..] = &read_at(file, start, 8)?[..] else { return Ok(None) };
    let length = u64::from(length.try_into().map_or(0, u32::from_le_bytes));
    if [*a, *b, *c, *d] != CONTINUATION || length > LONGEST_METADATA.min(size - start - 8) {
        return Ok(None);
    }
    let header = read_at(file, start + 8, length)?;
    let body = match ipc::root_as_message(&header) {
        Ok(message) => message.bodyLength().try_into().ok(),
        // One of PG-Strom's own writer, whose length cannot be read safely.
        Err(InvalidFlatbuffer::Unaligned { .. }) => return Ok(Some(size)),
        Err(_) => None,
    };
    Ok(body.map(|body: u64| start + 8 + length + body).filter(|end| *end <= size))
}

/// A whole file without rows.
pub fn blank_file(schema: Schema) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let header = Some(schema_to_fb_offset(&mut builder, &schema).as_union_value());
    let version = MetadataVersion::V5;
    let content = ipc::MessageArgs {
        version,
        header_type: MessageHeader::Schema,
        header,
        ..Default::default()
    };
    let footer = Footer { version, schema, batches: Vec::new(), metadata: Metadata::default() };
    [&START[..], &message(builder, content, START.len() as u64, &[]), &footer.ending()].concat()
}

impl Footer {
    /// Also gives the place for the next batch. A file that has no footer gives `InvalidData`.
    pub fn read(file: &File) -> io::Result<(Self, u64)> {
        let size = file.metadata()?.len();
        if size < 8 || read_at(file, 0, 8)? != START {
            return Err(unfit("it is not an Arrow file"));
        }
        let missing = || unfit("it does not end in an Arrow footer");
        let end = size.checked_sub(10).ok_or_else(missing)?;
        let last = read_at(file, end, 10)?;
        let length = last.strip_suffix(END).and_then(|length| length.try_into().ok());
        let length = u64::from(u32::from_le_bytes(length.ok_or_else(missing)?));
        let start = end.checked_sub(length).filter(|_| length <= LONGEST_METADATA);
        let start = start.ok_or_else(missing)?;
        let footer = Self::parse(&read_at(file, start, length)?)?;
        let next = match footer.end_of_batches(start)? {
            Some(end) => end,
            None => end_of_message(file, START.len() as u64)?.unwrap_or(start).min(start),
        };
        Ok((footer, next.next_multiple_of(8)))
    }

    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let damaged = || unfit("its footer is damaged");
        // PG-Strom's own writer aligns the one 64-bit list of a footer to just 4 bytes. All places
        // are relative, so a new root before the old one moves it to where the verifier wants it.
        let root = u32::from_le_bytes(*bytes.first_chunk().ok_or_else(damaged)?);
        let shifted = [&root.saturating_add(4).to_le_bytes(), bytes].concat();
        let footer = ipc::root_as_footer(bytes).or_else(|_| ipc::root_as_footer(&shifted));
        let footer = footer.map_err(|_| damaged())?;
        let schema = footer.schema().ok_or_else(damaged)?;
        if schema.endianness() != ipc::Endianness::Little
            || footer.version() < MetadataVersion::V4
            || footer.dictionaries().is_some_and(|blocks| !blocks.is_empty())
        {
            let cause = "it is big-endian, has dictionaries, or is older than Arrow 0.8";
            return Err(io::Error::new(ErrorKind::Unsupported, cause));
        }
        let pairs = footer.custom_metadata().into_iter().flatten();
        Ok(Self {
            version: footer.version(),
            schema: try_fb_to_schema(schema).map_err(|_| damaged())?,
            batches: footer.recordBatches().into_iter().flatten().copied().collect(),
            metadata: pairs.filter_map(|pair| pair.key().zip(pair.value())).collect(),
        })
    }

    fn end_of_batches(&self, limit: u64) -> io::Result<Option<u64>> {
        self.batches.iter().try_fold(None, |last, block| {
            let parts = [block.offset(), block.metaDataLength().into(), block.bodyLength()];
            let end = parts.iter().try_fold(0, |sum, &it| u64::try_from(it).ok()?.checked_add(sum));
            let end = end.filter(|end| (8..=limit).contains(end));
            Ok(last.max(Some(end.ok_or_else(|| unfit("its footer lists a batch that it lacks"))?)))
        })
    }

    /// `bounds` is asked for the columns that are `wanted`, and those that have statistics already.
    /// PG-Strom needs an entry for every batch, and takes `null` as unknown.
    pub fn add_statistics(
        &mut self,
        wanted: impl Fn(usize) -> bool,
        bounds: impl Fn(usize) -> Bounds,
    ) {
        const KEYS: [&str; 2] = ["min_values", "max_values"];
        let earlier = self.batches.len();
        let extended = |(column, field): (usize, &std::sync::Arc<Field>)| {
            let mut field = Field::clone(field);
            if wanted(column) || field.metadata().contains_key(KEYS[0]) {
                let bounds = bounds(column);
                for (side, key) in KEYS.into_iter().enumerate() {
                    let list = field.metadata().get(key);
                    let list = list.filter(|it| it.split(',').count() == earlier);
                    let list = list.map_or_else(|| "null,".repeat(earlier), |it| format!("{it},"));
                    let entry = bounds.map_or("null".to_owned(), |it| it[side].to_string());
                    field.metadata_mut().insert(key, list + &entry);
                }
            }
            field
        };
        self.schema.fields = self.schema.fields().iter().enumerate().map(extended).collect();
    }

    /// All that follows the last batch.
    pub fn ending(&self) -> Vec<u8> {
        let mut builder = FlatBufferBuilder::new();
        let metadata = Some(&self.metadata).filter(|metadata| !metadata.is_empty());
        let content = ipc::FooterArgs {
            version: self.version,
            schema: Some(schema_to_fb_offset(&mut builder, &self.schema)),
            dictionaries: Some(builder.create_vector::<Block>(&[])),
            recordBatches: Some(builder.create_vector(&self.batches)),
            custom_metadata: metadata.map(|metadata| metadata_to_fb(&mut builder, metadata)),
        };
        let root = ipc::Footer::create(&mut builder, &content);
        builder.finish(root, None);
        let footer = builder.finished_data();
        [&END_OF_STREAM[..], footer, &(footer.len() as u32).to_le_bytes(), END].concat()
    }
}
