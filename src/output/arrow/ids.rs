//! The ids of millions of records, as runs: those of one frame follow each other.

use std::collections::BTreeMap;

use crate::event::RecordId;

const RUN_BYTES: usize = 20;

#[derive(Default, Clone)]
pub struct Ids(Vec<(u128, u32)>);

impl Ids {
    #[inline]
    pub fn push(&mut self, RecordId(id): RecordId) {
        match self.0.last_mut() {
            Some((first, count)) if id.checked_sub(*first) == Some((*count).into()) => *count += 1,
            _ => self.0.push((id, 1)),
        }
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }

    pub fn encode(&self) -> Vec<u8> {
        let run = |(first, count): &(u128, u32)| {
            first.to_le_bytes().into_iter().chain(count.to_le_bytes())
        };
        self.0.iter().flat_map(run).collect()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let run = |run: &[u8; RUN_BYTES]| {
            Some((u128::from_le_bytes(*run.first_chunk()?), u32::from_le_bytes(*run.last_chunk()?)))
        };
        Self(bytes.as_chunks().0.iter().filter_map(run).collect())
    }
}

/// Ids to look up. One that was added twice is found twice.
#[derive(Default)]
pub struct IdBag {
    /// The length of each run, by its first id and a number of its own.
    runs: BTreeMap<(u128, u64), u32>,
    added: u64,
}

impl IdBag {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn add(&mut self, ids: &Ids) {
        for &(first, count) in &ids.0 {
            self.added += 1;
            self.runs.insert((first, self.added), count);
        }
    }

    pub fn take(&mut self, RecordId(id): RecordId) -> bool {
        let nearest = self.runs.range(..=(id, u64::MAX)).next_back();
        let Some((&(first, number), &count)) = nearest else { return false };
        let Some(before) = u32::try_from(id - first).ok().filter(|it| *it < count) else {
            return false;
        };
        self.runs.remove(&(first, number));
        let rests = [(first, before), (id.wrapping_add(1), count - before - 1)];
        for (first, count) in rests.into_iter().filter(|(_, count)| *count > 0) {
            self.runs.insert((first, number), count);
        }
        true
    }
}
