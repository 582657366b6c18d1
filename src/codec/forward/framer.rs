//! Finds frames in a stream that arrives in pieces, without going back to earlier ones.
//!
//! The caller passes the bytes of the current frame, from its start. It may drop the ones that
//! were already looked at, after [`Framer::forget`]. Offsets always count from the frame's start.

use std::ops::Range;

use super::FrameError;
use crate::event::msgpack::{Repeat, Scan, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    MessagePack,
    Json,
}

impl Encoding {
    /// A connection's first byte settles this for all its frames and acks.
    pub fn of(first_byte: u8) -> Self {
        if matches!(first_byte, b'[' | b'{') { Self::Json } else { Self::MessagePack }
    }
}

/// A JSON frame cannot be read in slices.
const MAX_JSON_FRAME_BYTES: usize = 16 << 20;

/// Where the parts of a whole frame are.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    pub len: usize,
    /// The number of elements. Zero for a heartbeat, and for JSON, which is not looked into.
    pub elements: usize,
    /// Where the first element starts and where each ends.
    bounds: [usize; 5],
    /// Whether the walk met enough maps and arrays in one element to warrant a depth test.
    pub may_be_too_deep: bool,
    /// In Forward mode, where each entry ends. Empty once the framer was told to forget.
    pub entry_ends: Vec<EntryEnd>,
}

#[derive(Debug, Clone, Copy)]
pub struct EntryEnd {
    pub offset: u32,
    pub may_be_too_deep: bool,
}

impl EntryEnd {
    /// For a scan that has just passed an entry.
    #[inline]
    pub fn of(scan: &Scan) -> Self {
        Self { offset: scan.position as u32, may_be_too_deep: scan.may_be_too_deep() }
    }
}

impl Layout {
    pub fn element(&self, index: usize) -> Option<Range<usize>> {
        (index < self.elements).then(|| self.bounds[index]..self.bounds[index + 1])
    }
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Start,
    /// At the start of the second element, whose type decides how it is walked.
    Mode,
    Element(usize),
    Entries {
        left: usize,
    },
    Json {
        depth: usize,
        in_string: bool,
    },
}

pub struct Framer {
    encoding: Encoding,
    max_frame_bytes: usize,
    step: Step,
    /// Its position counts from the first byte that was not forgotten.
    scan: Scan,
    forgotten: usize,
    layout: Layout,
}

impl Framer {
    pub fn new(encoding: Encoding, max_frame_bytes: usize) -> Self {
        Self {
            encoding,
            max_frame_bytes: match encoding {
                Encoding::MessagePack => max_frame_bytes,
                Encoding::Json => max_frame_bytes.min(MAX_JSON_FRAME_BYTES),
            },
            step: Step::Start,
            scan: Scan::at(0),
            forgotten: 0,
            layout: Layout::default(),
        }
    }

    /// Walks on. Once it gives a layout, the next call starts a new frame.
    #[inline]
    pub fn advance(&mut self, bytes: &[u8]) -> Result<Option<Layout>, FrameError> {
        let whole = match self.encoding {
            Encoding::MessagePack => self.walk_msgpack(bytes)?,
            Encoding::Json => self.walk_json(bytes),
        };
        if self.least_size() > self.max_frame_bytes {
            return Err(FrameError::TooLarge(self.max_frame_bytes));
        }
        if !whole {
            return Ok(None);
        }
        self.layout.len = self.forgotten + self.scan.position;
        (self.step, self.scan, self.forgotten) = (Step::Start, Scan::at(0), 0);
        Ok(Some(std::mem::take(&mut self.layout)))
    }

    /// What the lengths seen so far say that the frame takes at least.
    pub fn least_size(&self) -> usize {
        let entries = if let Step::Entries { left } = self.step { left } else { 0 };
        let values = (self.scan.pending as usize)
            .saturating_sub(1)
            .saturating_add(entries.saturating_sub(1));
        (self.forgotten + self.scan.position).saturating_add(values)
    }

    /// Gives up as many of the `held` bytes as it no longer needs, and tells how many.
    pub fn forget(&mut self, held: usize) -> usize {
        let count = self.scan.position.min(held);
        self.scan.position -= count;
        self.forgotten += count;
        self.layout.entry_ends = Vec::new();
        count
    }

    /// The tag of the frame that starts `bytes`, as soon as it is there.
    pub fn peek_tag(&self, bytes: &[u8]) -> Option<String> {
        match self.encoding {
            Encoding::MessagePack => {
                let (_, header) = Scan::array_header(bytes)?;
                let mut scan = Scan::at(header);
                scan.advance(bytes).ok().filter(|&whole| whole)?;
                let tag = Value::trusted(&bytes[header..scan.position]).token().bytes()?;
                Some(crate::event::lossy(tag).into_owned())
            }
            Encoding::Json => {
                let elements = bytes.trim_ascii_start().strip_prefix(b"[")?;
                serde_json::Deserializer::from_slice(elements).into_iter().next()?.ok()
            }
        }
    }

    #[inline]
    fn walk_msgpack(&mut self, bytes: &[u8]) -> Result<bool, FrameError> {
        let mut repeat = Repeat::default();
        loop {
            let rest = bytes.get(self.scan.position..).unwrap_or_default();
            match self.step {
                Step::Start => {
                    let (elements, header) = match (Scan::array_header(rest), rest.first()) {
                        (Some(array), _) => array,
                        (None, None | Some(0xdc | 0xdd)) => return Ok(false),
                        (None, Some(0xc0)) => return self.scan.advance(bytes).map_err(Into::into),
                        (None, Some(&other)) => return Err(FrameError::NotAnArray(other)),
                    };
                    if !(2..=4).contains(&elements) {
                        return Err(FrameError::Malformed("it must have 2 to 4 elements"));
                    }
                    (self.layout.elements, self.layout.bounds[0]) = (elements, header);
                    (self.step, self.scan) = (Step::Element(0), Scan::at(header));
                }
                Step::Mode => match (Scan::array_header(rest), rest.first()) {
                    (Some((left, header)), _) => {
                        self.layout.entry_ends.reserve(left.min(4096));
                        (self.step, self.scan) =
                            (Step::Entries { left }, Scan::at(self.scan.position + header));
                    }
                    (None, None | Some(0xdc | 0xdd)) => return Ok(false),
                    (None, Some(_)) => self.step = Step::Element(1),
                },
                Step::Entries { left: 0 } => {
                    if self.end_element(1) {
                        return Ok(true);
                    }
                }
                Step::Entries { left } => {
                    if !self.scan.advance_after(bytes, &mut repeat)? {
                        return Ok(false);
                    }
                    if self.forgotten == 0 {
                        self.layout.entry_ends.push(EntryEnd::of(&self.scan));
                    }
                    (self.step, self.scan) =
                        (Step::Entries { left: left - 1 }, Scan::at(self.scan.position));
                }
                Step::Element(index) => {
                    if !self.scan.advance(bytes)? {
                        return Ok(false);
                    }
                    self.layout.may_be_too_deep |= self.scan.may_be_too_deep();
                    if self.end_element(index) {
                        return Ok(true);
                    }
                }
                Step::Json { .. } => unreachable!("the encoding never changes"),
            }
        }
    }

    /// Tells whether it was the last.
    #[inline]
    fn end_element(&mut self, index: usize) -> bool {
        self.layout.bounds[index + 1] = self.forgotten + self.scan.position;
        self.step = if index == 0 { Step::Mode } else { Step::Element(index + 1) };
        self.scan = Scan::at(self.scan.position);
        index + 1 == self.layout.elements
    }

    /// Only matches brackets; the parser judges the rest. Each byte between values is a frame of
    /// its own, so that a newline after a frame does not look like the start of another.
    fn walk_json(&mut self, bytes: &[u8]) -> bool {
        let (mut depth, mut in_string) = match self.step {
            Step::Json { depth, in_string } => (depth, in_string),
            _ => (0, false),
        };
        while let Some(&byte) = bytes.get(self.scan.position) {
            self.scan.position += 1;
            match byte {
                b'"' => in_string = !in_string,
                b'\\' if in_string => self.scan.position += 1,
                b'[' | b'{' if !in_string => depth += 1,
                b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth == 0 && !in_string {
                return true;
            }
        }
        self.step = Step::Json { depth, in_string };
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::event::msgpack::write;
    use crate::testing::{any_record, seeded};

    /// A frame's length and elements.
    type Found = (usize, Vec<Range<usize>>);

    /// Feeds `stream` in pieces.
    fn frames(stream: &[u8], piece: usize, forget: bool) -> Result<Vec<Found>, FrameError> {
        let mut framer = Framer::new(Encoding::of(stream[0]), 1 << 20);
        let (mut held, mut forgotten, mut found) = (Vec::new(), 0, Vec::new());
        for piece in stream.chunks(piece) {
            held.extend_from_slice(piece);
            while let Some(layout) = framer.advance(&held)? {
                held.drain(..layout.len - std::mem::take(&mut forgotten));
                found.push((layout.len, (0..).map_while(|index| layout.element(index)).collect()));
            }
            if forget {
                let count = framer.forget(held.len());
                held.drain(..count);
                forgotten += count;
            }
        }
        Ok(found)
    }

    #[test]
    fn a_declared_size_over_the_limit_is_refused_before_the_data() {
        for start in [
            &b"\x93\xa1t\xdb\x10\x00\x00\x00"[..],
            b"\x93\xa1t\xdd\x10\x00\x00\x00",
            b"\x93\xa1t\x01\xdf\xff\xff\xff\xff",
        ] {
            assert!(matches!(frames(start, 1, false), Err(FrameError::TooLarge(_))));
        }
    }

    #[test]
    fn json_values_end_at_their_closing_bracket() {
        let stream = br#"["a]\"",1,{"b":"\\"}] {"c":[]}"#;
        for piece in [1, 100] {
            let lengths: Vec<_> =
                frames(stream, piece, true).unwrap().into_iter().map(|frame| frame.0).collect();
            assert_eq!(lengths, [21, 1, 8]);
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn frames_are_found_however_the_stream_is_cut(records in prop::collection::vec(any_record(), 0..20), piece in 1..64_usize, forget: bool) {
            let entries: Vec<u8> = records.iter().flat_map(|record| [&[0x92, 7][..], record].concat()).collect();
            let mut forward = b"\x93\xa1t".to_vec();
            write::array(&mut forward, records.len());
            forward.extend([&entries[..], b"\x80"].concat());
            let mut packed = b"\x92\xa1t".to_vec();
            write::bin(&mut packed, &entries);

            let (a, b) = (forward.len(), packed.len());
            let expected = [(a, vec![1..3, 3..a - 1, a - 1..a]), (1, vec![]), (b, vec![1..3, 3..b])];
            prop_assert_eq!(frames(&[forward, vec![0xc0], packed].concat(), piece, forget).unwrap(), expected);
        }

        #[test]
        fn repeated_maps_change_no_entry(maps in prop::collection::vec(any_record(), 2), picks in prop::collection::vec(0..3_usize, 1..12), piece in 1..400_usize) {
            let deep = [b"\x81\xa1d".repeat(100), vec![1]].concat();
            let mut frame = b"\x92\xa1t".to_vec();
            write::array(&mut frame, picks.len());
            let mut expected = Vec::new();
            for pick in picks {
                frame.extend([b"\x92\x07\x82\xa1k", &maps.get(pick).unwrap_or(&deep)[..], b"\xa1n\x01"].concat());
                expected.push((frame.len(), pick == 2));
            }
            let mut framer = Framer::new(Encoding::MessagePack, 1 << 20);
            let mut ends = (piece..frame.len()).step_by(piece).chain([frame.len()]);
            let layout = ends.find_map(|end| framer.advance(&frame[..end]).unwrap()).unwrap();
            let found: Vec<_> = layout.entry_ends.iter().map(|end| (end.offset as usize, end.may_be_too_deep)).collect();
            prop_assert_eq!(found, expected);
        }

        #[test]
        fn noise_gives_the_same_result_in_any_pieces(noise in prop::collection::vec(any::<u8>(), 0..40)) {
            let stream = [&b"\x93\xa1t"[..], &noise].concat();
            prop_assert_eq!(frames(&stream, 1, true).ok(), frames(&stream, 1, false).ok());
        }
    }
}
