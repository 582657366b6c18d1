//! A record batch as it grows. Its buffers are laid out as in the file, and go there without a copy.

use arrow_buffer::{BooleanBuffer, NullBufferBuilder};
use arrow_ipc::{self as ipc, MessageHeader};
use arrow_schema::DataType;
use flatbuffers::FlatBufferBuilder;
use half::f16;

use super::footer::{ALIGNMENT, Bounds, message};

pub struct Cells {
    kind: DataType,
    /// Of a value. A `Boolean` has a byte until the batch is finished, and `Utf8` has none.
    width: usize,
    /// A new value is written here, and then [`Cells::end_value`] follows.
    pub values: Vec<u8>,
    /// For `Utf8`: where each value starts, and the last one ends, in 32 bits.
    offsets: Vec<u8>,
    valid: NullBufferBuilder,
}

impl Cells {
    pub fn new(kind: &DataType) -> Self {
        let width = match kind {
            DataType::Boolean => 1,
            DataType::FixedSizeBinary(width) => *width as usize,
            _ => kind.primitive_width().unwrap_or(0),
        };
        let offsets = vec![0; if width == 0 { 4 } else { 0 }];
        let valid = NullBufferBuilder::new(0);
        Self { kind: kind.clone(), width, values: Vec::new(), offsets, valid }
    }

    #[inline]
    pub fn end_value(&mut self, is_valid: bool) {
        self.valid.append(is_valid);
        if self.width == 0 {
            self.offsets.extend_from_slice(&(self.values.len() as u32).to_le_bytes());
        } else if !is_valid {
            self.values.resize(self.values.len() + self.width, 0);
        }
    }

    /// Offsets into a column's text have 31 bits.
    pub fn is_overfull(&self) -> bool {
        self.width == 0 && self.values.len() > i32::MAX as usize
    }

    pub fn truncate(&mut self, rows: usize) {
        self.valid.truncate(rows);
        if self.width > 0 {
            return self.values.truncate(rows * self.width);
        }
        self.offsets.truncate(4 * (rows + 1));
        // Its offsets may have wrapped around, and cutting there would hide that.
        if self.is_overfull() {
            return;
        }
        let end = self.offsets.last_chunk().map_or(0, |end| u32::from_le_bytes(*end));
        self.values.truncate(end as usize);
    }

    pub fn size(&self) -> usize {
        self.values.len() + self.offsets.len() + self.valid.len() / 8
    }

    /// As PG-Strom reads them: the number that is stored, and of a float its bits.
    pub fn bounds(&self) -> Bounds {
        let is_signed = !self.kind.is_unsigned_integer();
        let number = |bytes: &[u8]| {
            let is_negative = is_signed && bytes.last().is_some_and(|top| *top >= 0x80);
            let mut wide = [if is_negative { 0xff } else { 0 }; 16];
            wide[..bytes.len()].copy_from_slice(bytes);
            i128::from_le_bytes(wide)
        };
        let float = |bits: i128| match self.kind {
            DataType::Float16 => f16::from_bits(bits as u16).to_f64(),
            DataType::Float32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits as u64),
        };
        let is_float = self.kind.is_floating();
        let order =
            |a: &i128, b: &i128| if is_float { float(*a).total_cmp(&float(*b)) } else { a.cmp(b) };
        let rows = has_bounds(&self.kind).then(|| self.values.chunks_exact(self.width))?;
        let valid = rows.enumerate().filter(|(row, _)| self.valid.is_valid(*row));
        valid.map(|(_, bytes)| [number(bytes); 2]).reduce(|[least, most], [next, _]| {
            [std::cmp::min_by(least, next, order), std::cmp::max_by(most, next, order)]
        })
    }

    /// Its number of nulls, and its buffers in Arrow's order.
    fn finish(mut self) -> (usize, Vec<Vec<u8>>) {
        let valid = self.valid.finish().filter(|valid| valid.null_count() > 0);
        let mut buffers = vec![valid.as_ref().map_or(Vec::new(), |it| it.validity().to_vec())];
        match self.kind {
            DataType::Utf8 => buffers.extend([self.offsets, self.values]),
            DataType::Boolean => {
                let bits = BooleanBuffer::collect_bool(self.values.len(), |at| self.values[at] > 0);
                buffers.push(bits.values().to_vec());
            }
            _ => buffers.push(self.values),
        }
        (valid.map_or(0, |valid| valid.null_count()), buffers)
    }
}

/// Those of a text or an address are no numbers, and PG-Strom would not use them.
pub fn has_bounds(kind: &DataType) -> bool {
    kind.is_primitive() || *kind == DataType::Boolean
}

/// A record batch as a message.
pub struct Encoded {
    /// No other message has the same, since it holds a random mark.
    pub header: Vec<u8>,
    /// Each with its place in the body. Zeros are between them.
    pub buffers: Vec<(u64, Vec<u8>)>,
    pub body_length: u64,
}

impl Encoded {
    pub fn new(columns: Vec<Cells>, rows: usize, version: ipc::MetadataVersion) -> Self {
        let (mut nodes, mut places, mut buffers, mut end) = (vec![], vec![], vec![], 0);
        for (nulls, parts) in columns.into_iter().map(Cells::finish) {
            nodes.push(ipc::FieldNode::new(rows as i64, nulls as i64));
            for part in parts {
                let start = end;
                places.push(ipc::Buffer::new(start as i64, part.len() as i64));
                end += (part.len() as u64).next_multiple_of(ALIGNMENT);
                buffers.push((start, part));
            }
        }
        let mut builder = FlatBufferBuilder::new();
        let batch = ipc::RecordBatchArgs {
            length: rows as i64,
            nodes: Some(builder.create_vector(&nodes)),
            buffers: Some(builder.create_vector(&places)),
            ..Default::default()
        };
        let batch = ipc::RecordBatch::create(&mut builder, &batch).as_union_value();
        let content = ipc::MessageArgs {
            version,
            header_type: MessageHeader::RecordBatch,
            header: Some(batch),
            bodyLength: end as i64,
            ..Default::default()
        };
        // It goes into the padding, since Arrow C++ refuses a V4 batch that has metadata.
        let mark = fastrand::u64(..).to_le_bytes();
        Self { header: message(builder, content, 0, &mark), buffers, body_length: end }
    }
}
