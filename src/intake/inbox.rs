//! A connection's read buffer.
//!
//! - Enough to see a frame's tag costs nothing. A few kilobytes take one of a fixed number of slots,
//!   which nobody waits for. Anything larger, or without a slot, is drawn from the budget of all
//!   connections.
//! - An inbox waits for the budget only while it holds none of it. When it cannot grow, or its
//!   sender is slow, it reports `Full`, and its bytes go to a spool file.
//! - While it waits for a sender with nothing to say, it holds no buffer at all.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use twox_hash::XxHash3_128;

use crate::event::MAX_TAG_BYTES;

/// Covers the longest tag and the headers before it, so that admission never needs a grant.
const FREE_READ: usize = MAX_TAG_BYTES + 16;
const SMALL_READ: usize = 8 << 10;
/// Without a limit, 5,000 connections that wait for the budget would hold more than all of it.
const SMALL_SLOTS: usize = 512;
const LEAST_GRANT: usize = 256 << 10;
/// Above Fluent Bit's chunks of about 2 MB.
const LARGEST_GRANT: usize = 4 << 20;
/// A sender that takes longer than this over a frame does not keep its memory.
const GRANT_TIME: Duration = Duration::from_secs(2);
/// Nor does one that is silent for this long while others wait for the budget.
const STALL_TIME: Duration = Duration::from_millis(100);

pub struct Memory {
    budget: Arc<Semaphore>,
    slots: Arc<Semaphore>,
    largest_grant: usize,
    /// The data directory.
    pub(super) spool_folder: PathBuf,
}

impl Memory {
    pub fn new(bytes: usize, spool_folder: PathBuf) -> Self {
        let bytes = bytes.clamp(LEAST_GRANT, Semaphore::MAX_PERMITS);
        Self {
            budget: Arc::new(Semaphore::new(bytes)),
            slots: Arc::new(Semaphore::new(SMALL_SLOTS)),
            largest_grant: bytes.min(LARGEST_GRANT),
            spool_folder,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Data,
    End,
    /// Nothing more can be read before [`Inbox::spill`].
    Full,
}

pub struct Inbox {
    memory: Arc<Memory>,
    bytes: Vec<u8>,
    slot: Option<OwnedSemaphorePermit>,
    /// With the time at which it must be given back.
    grant: Option<(OwnedSemaphorePermit, Instant)>,
    /// What precedes `bytes`, and its length.
    spool: Option<(Arc<File>, usize)>,
}

impl Inbox {
    pub(super) fn new(memory: Arc<Memory>) -> Self {
        Self { memory, bytes: Vec::new(), slot: None, grant: None, spool: None }
    }

    /// What is in memory.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn spilled(&self) -> usize {
        self.spool.as_ref().map_or(0, |(_, len)| *len)
    }

    /// Whether it holds too much to wait with.
    pub fn is_large(&self) -> bool {
        self.grant.is_some() || self.bytes.len() > 2 * SMALL_READ
    }

    /// Whether the next read has to wait for the budget first.
    pub fn waits_for_memory(&self) -> bool {
        !self.is_large() && self.bytes.len() >= self.allowance()
    }

    /// Below this length it reads without a grant.
    fn allowance(&self) -> usize {
        if self.slot.is_some() { SMALL_READ } else { FREE_READ }
    }

    /// Reads at least one byte. `expected` is a guess at the size of the frame, and `read_ahead`
    /// allows reading much before the caller has seen its start. Cancelling it loses nothing.
    pub async fn read(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        expected: usize,
        read_ahead: bool,
    ) -> io::Result<Arrival> {
        if self.grant.is_none() && self.bytes.len() < self.allowance() {
            match self.read_small(stream).await? {
                0 => return Ok(Arrival::End),
                SMALL_READ if read_ahead && self.try_grow(expected) => {
                    // An error or the end will show again at the next read.
                    let mut more = pin!(stream.read_buf(&mut self.bytes));
                    let _ =
                        std::future::poll_fn(|context| Poll::Ready(more.as_mut().poll(context)))
                            .await;
                }
                _ => {}
            }
            return Ok(Arrival::Data);
        }
        if self.waits_for_memory() {
            let size = self.grant_size(expected);
            let permit = self
                .memory
                .budget
                .clone()
                .acquire_many_owned(size as u32)
                .await
                .map_err(io::Error::other)?;
            self.add_grant(permit);
        }
        let has_room = self.grant.is_some() && self.bytes.len() < self.bytes.capacity();
        if !has_room && !self.try_grow(expected) {
            return Ok(Arrival::Full);
        }
        while let Some(&(_, until)) = self.grant.as_ref().filter(|(_, end)| *end > Instant::now()) {
            let until = until.min(Instant::now() + STALL_TIME);
            match tokio::time::timeout_at(until, stream.read_buf(&mut self.bytes)).await {
                Ok(read) => return Ok(if read? == 0 { Arrival::End } else { Arrival::Data }),
                // A waiter takes whatever is free, even if that is not enough.
                Err(_) if self.memory.budget.available_permits() == 0 => break,
                Err(_) => {}
            }
        }
        Ok(Arrival::Full)
    }

    /// The buffer is on the stack of each poll, and so is no part of the waiting task.
    async fn read_small(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        std::future::poll_fn(|context| {
            let mut space = [MaybeUninit::uninit(); SMALL_READ];
            let has_slot = self.slot.is_some() || self.memory.slots.available_permits() > 0;
            let len = if has_slot { SMALL_READ } else { FREE_READ };
            let mut space = ReadBuf::uninit(&mut space[..len]);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut space))?;
            self.bytes.extend_from_slice(space.filled());
            self.try_take_slot();
            Poll::Ready(Ok(space.filled().len()))
        })
        .await
    }

    fn try_take_slot(&mut self) {
        if self.slot.is_none() && self.bytes.len() >= FREE_READ {
            self.slot = self.memory.slots.clone().try_acquire_owned().ok();
        }
    }

    fn grant_size(&self, expected: usize) -> usize {
        let wanted = if self.spool.is_some() { 0 } else { expected.max(2 * self.bytes.len()) };
        wanted.clamp(LEAST_GRANT, self.memory.largest_grant)
    }

    fn try_grow(&mut self, expected: usize) -> bool {
        let (size, held) = (
            self.grant_size(expected),
            self.grant.as_ref().map_or(0, |(permit, _)| permit.num_permits()),
        );
        let more = (size > held.max(self.bytes.len()))
            .then(|| self.memory.budget.clone().try_acquire_many_owned((size - held) as u32));
        more.and_then(Result::ok).map(|permit| self.add_grant(permit)).is_some()
    }

    fn add_grant(&mut self, more: OwnedSemaphorePermit) {
        self.slot = None;
        match &mut self.grant {
            Some((permit, _)) => permit.merge(more),
            None => self.grant = Some((more, Instant::now() + GRANT_TIME)),
        }
        let size = self.grant.as_ref().map_or(0, |(permit, _)| permit.num_permits());
        self.bytes.reserve_exact(size - self.bytes.len());
    }

    /// Splits off the first `count` bytes in memory, with the grant or the slot.
    fn split(&mut self, count: usize) -> Granted {
        let rest = self.bytes[count..].to_vec();
        self.bytes.truncate(count);
        let granted = Granted {
            bytes: std::mem::replace(&mut self.bytes, rest),
            _permit: self.grant.take().map(|(permit, _)| permit).or(self.slot.take()),
        };
        self.try_take_slot();
        granted
    }

    /// Moves the first `count` bytes in memory to the spool file. It waits for as long as the disk
    /// refuses them, since the sender may not know to send them again.
    pub async fn spill(&mut self, count: usize) {
        let (granted, offset) = (Arc::new(self.split(count)), self.spilled());
        if count == 0 {
            return;
        }
        loop {
            let (granted, memory, file) = (
                granted.clone(),
                self.memory.clone(),
                self.spool.as_ref().map(|(file, _)| file.clone()),
            );
            let write = move || {
                let file = file.map_or_else(
                    || tempfile::tempfile_in(&memory.spool_folder).map(Arc::new),
                    Ok,
                )?;
                file.write_all_at(&granted.bytes, offset as u64).map(|()| file)
            };
            match tokio::task::spawn_blocking(write).await.unwrap_or_else(|error| Err(error.into()))
            {
                Ok(file) => return self.spool = Some((file, offset + count)),
                Err(error) => {
                    tracing::error!(%error, advice = "free space on the data directory's disk, or repair it", "cannot spool a frame to the data directory; its sender waits")
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Takes what was spilled and the first `count` bytes in memory.
    pub async fn take(&mut self, count: usize) -> Source {
        if self.spool.is_none() {
            return Source::Memory(Bytes::from_owner(self.split(count)));
        }
        self.spill(count).await;
        let (file, len) = self.spool.take().expect("checked above");
        Source::File(file, len)
    }
}

/// Bytes that keep their part of the budget for as long as anything points into them.
struct Granted {
    bytes: Vec<u8>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Granted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Whole frames, for a worker to decode. Reading a spooled one blocks.
pub enum Source {
    Memory(Bytes),
    File(Arc<File>, usize),
}

impl Source {
    pub fn all(&self) -> Range<usize> {
        match self {
            Self::Memory(bytes) => 0..bytes.len(),
            Self::File(_, len) => 0..*len,
        }
    }

    #[inline]
    pub fn view(&self, range: Range<usize>) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory(bytes) => Ok(Cow::Borrowed(&bytes[range])),
            Self::File(file, _) => {
                let mut bytes = vec![0; range.len()];
                file.read_exact_at(&mut bytes, range.start as u64).map(|()| bytes.into())
            }
        }
    }

    pub fn reader(&self, range: Range<usize>) -> Box<dyn BufRead + '_> {
        match self {
            Self::Memory(bytes) => Box::new(&bytes[range]),
            Self::File(file, _) => {
                Box::new(BufReader::with_capacity(LEAST_GRANT, FilePart(file, range)))
            }
        }
    }

    /// The same for equal bytes, in memory or not.
    pub fn digest(&self, range: Range<usize>, seed: u64) -> io::Result<u128> {
        if let Self::Memory(bytes) = self {
            return Ok(XxHash3_128::oneshot_with_seed(seed, &bytes[range]));
        }
        let mut digest = XxHash3_128::with_seed(seed);
        for start in range.clone().step_by(LEAST_GRANT) {
            digest.write(&self.view(start..range.end.min(start + LEAST_GRANT))?);
        }
        Ok(digest.finish_128())
    }
}

/// Has a position of its own, so several can read one file.
struct FilePart<'f>(&'f File, Range<usize>);

impl Read for FilePart<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.1.len());
        self.0
            .read_at(&mut buffer[..wanted], self.1.start as u64)
            .inspect(|read| self.1.start += read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn after_one_read(memory: &Arc<Memory>, mut stream: &[u8]) -> Inbox {
        let mut inbox = Inbox::new(memory.clone());
        assert_eq!(inbox.read(&mut stream, 0, false).await.unwrap(), Arrival::Data);
        inbox
    }

    #[tokio::test]
    async fn small_buffers_are_limited_and_the_rest_use_the_budget() {
        let memory = Arc::new(Memory::new(LEAST_GRANT, PathBuf::new()));
        let frame = [0; SMALL_READ / 2];
        let mut holders = Vec::new();
        for _ in 0..SMALL_SLOTS {
            let mut inbox = after_one_read(&memory, &frame).await;
            assert_eq!(inbox.bytes(), frame);
            holders.push(inbox.take(frame.len()).await);
        }

        let mut late = after_one_read(&memory, &frame).await;
        assert_eq!(late.bytes().len(), FREE_READ);
        assert!(late.waits_for_memory());
        late.read(&mut &frame[FREE_READ..], 0, false).await.unwrap();
        assert_eq!(late.bytes(), frame);

        holders.pop();
        assert_eq!(after_one_read(&memory, &frame).await.bytes(), frame);
    }

    #[tokio::test]
    async fn a_stalled_sender_keeps_its_memory_only_while_there_is_more() {
        let hour = Duration::from_secs(3600);
        for (budget, wait, outcome) in
            [(LEAST_GRANT, hour / 60, Some(Arrival::Full)), (2 * LEAST_GRANT, 2 * STALL_TIME, None)]
        {
            let mut inbox = Inbox::new(Arc::new(Memory::new(budget, PathBuf::new())));
            assert!(inbox.try_grow(0));
            inbox.grant.as_mut().unwrap().1 += hour;
            let (_sender, mut silence) = tokio::io::duplex(1);
            let read = tokio::time::timeout(wait, inbox.read(&mut silence, 0, false)).await;
            assert_eq!(read.ok().map(Result::unwrap), outcome);
        }
    }
}
