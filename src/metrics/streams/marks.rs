//! The marks by which records name their streams, in memory and on disk.
//!
//! A record has one for each stream that a `volume` step counted it in, end to end. A mark is MessagePack:
//! the step's name, the label values, and a digest of the label names, which version 0.1 left out.
//! One without a step names an [`Owner`] instead.

use std::ops::Range;

use rmp::{decode, encode};
use twox_hash::XxHash3_64;

use super::Volume;
use crate::metrics::series::count_values;
use crate::metrics::{LabelName, LabelValues, Owner};

pub struct Mark<'a> {
    pub step: &'a [u8],
    pub values: &'a [u8],
    shape: Option<u32>,
}

pub fn shape(names: &[LabelName]) -> u32 {
    let mix =
        |seed, name: &LabelName| XxHash3_64::oneshot_with_seed(seed, name.as_str().as_bytes());
    names.iter().fold(0, mix) as u32
}

/// Whether `wanted`, which is one mark, is among `marks`.
pub fn has_mark(mut marks: &[u8], wanted: &[u8]) -> bool {
    while !marks.starts_with(wanted) {
        if Mark::read(&mut marks).is_none() {
            return false;
        }
    }
    true
}

impl<'a> Mark<'a> {
    pub fn write(step: &str, values: &LabelValues, shape: u32, out: &mut Vec<u8>) {
        encode::write_str(out, step)
            .and_then(|()| encode::write_bin(out, values.as_bytes()))
            .and_then(|()| encode::write_u32(out, shape))
            .expect("writing to memory cannot fail");
    }

    fn read(rest: &mut &'a [u8]) -> Option<Self> {
        let len = decode::read_str_len(rest).ok()?;
        let step = rest.split_off(..len as usize)?;
        let len = decode::read_bin_len(rest).ok()?;
        let values = rest.split_off(..len as usize)?;
        let mut ahead = *rest;
        let shape = decode::read_u32(&mut ahead).ok().inspect(|_| *rest = ahead);
        Some(Self { step, values, shape })
    }

    /// Whether the values are those of the labels that the step has now.
    pub fn fits(&self, shape: u32, labels: usize) -> bool {
        self.shape.is_none_or(|own| own == shape) && count_values(self.values) == labels
    }
}

impl Owner {
    pub fn write_mark(self, out: &mut Vec<u8>) {
        encode::write_str(out, "")
            .and_then(|()| encode::write_bin(out, &self.0.to_le_bytes()))
            .expect("writing to memory cannot fail");
    }

    pub fn all_in(mut marks: &[u8]) -> impl Iterator<Item = Self> {
        let own =
            std::iter::from_fn(move || Mark::read(&mut marks)).filter(|it| it.step.is_empty());
        own.filter_map(|mark| Some(Self(u64::from_le_bytes(mark.values.try_into().ok()?))))
    }
}

/// The volume of some records, by runs of neighbours with the same marks. It leaves out those that
/// have none, and so costs nothing without a `volume` step.
#[derive(Debug, Clone, Default)]
pub struct Shares {
    marks: Vec<u8>,
    runs: Vec<(Range<usize>, Volume)>,
}

impl Shares {
    #[inline]
    pub fn add(&mut self, marks: &[u8], volume: Volume) {
        match self.runs.last_mut() {
            _ if marks.is_empty() || volume.records == 0 => {}
            Some((last, sum)) if self.marks[last.clone()] == *marks => sum.add(volume),
            _ => {
                let start = self.marks.len();
                self.marks.extend_from_slice(marks);
                self.runs.push((start..self.marks.len(), volume));
            }
        }
    }

    pub fn extend(&mut self, other: &Self) {
        other.runs.iter().for_each(|(at, volume)| self.add(&other.marks[at.clone()], *volume));
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(super) fn size_in_memory(&self) -> usize {
        size_of::<Self>() + self.marks.len() + size_of_val(&self.runs[..])
    }

    pub(super) fn marks(&self) -> impl Iterator<Item = (Mark<'_>, Volume)> {
        self.runs.iter().flat_map(|(at, volume)| {
            let mut rest = &self.marks[at.clone()];
            std::iter::from_fn(move || Some((Mark::read(&mut rest)?, *volume)))
        })
    }
}
