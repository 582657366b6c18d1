//! How many bytes one owner has in the queues, without reading them.
//!
//! A queue is consumed in order. So bytes count until as many records have left the queue as had
//! entered it with them. A [`Claim`] covers the time before they are appended.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Queue;

/// For each queue. Past it, neighbours are merged, and count until the later one leaves.
const MAX_MARKS: usize = 64;

#[derive(Default)]
pub struct Share {
    claimed: AtomicU64,
    stored: Mutex<Vec<Stored>>,
}

struct Stored {
    queue: Weak<Queue>,
    /// [`Queue::appended`] after some bytes, and their count.
    marks: VecDeque<(u64, u64)>,
}

impl Share {
    pub fn bytes(&self) -> u64 {
        let (mut bytes, mut stored) = (self.claimed.load(Ordering::Relaxed), self.stored.lock());
        stored.retain_mut(|Stored { queue, marks }| {
            let Some(queue) = queue.upgrade() else { return false };
            let left = queue.appended().saturating_sub(queue.records());
            marks.drain(..marks.partition_point(|(mark, _)| *mark <= left));
            bytes += marks.iter().map(|(_, bytes)| bytes).sum::<u64>();
            !marks.is_empty()
        });
        bytes
    }

    pub fn claim(self: &Arc<Self>) -> Claim {
        Claim { share: self.clone(), bytes: AtomicU64::new(0) }
    }

    /// For bytes that were just appended.
    pub fn charge(&self, queue: &Arc<Queue>, bytes: u64) {
        let mut stored = self.stored.lock();
        let known = stored.iter().position(|known| known.queue.as_ptr() == Arc::as_ptr(queue));
        let position = known.unwrap_or_else(|| {
            stored.push(Stored { queue: Arc::downgrade(queue), marks: VecDeque::new() });
            stored.len() - 1
        });
        let marks = &mut stored[position].marks;
        marks.push_back((queue.appended(), bytes));
        if marks.len() > MAX_MARKS {
            let smallest = (1..marks.len()).min_by_key(|&at| marks[at - 1].1 + marks[at].1);
            let earlier = smallest.expect("several marks") - 1;
            marks[earlier + 1].1 += marks[earlier].1;
            marks.remove(earlier);
        }
    }
}

/// Bytes on their way to a queue. They count for as long as it lives.
pub struct Claim {
    pub share: Arc<Share>,
    bytes: AtomicU64,
}

impl Claim {
    pub fn add(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.share.claimed.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.share.claimed.fetch_sub(*self.bytes.get_mut(), Ordering::Relaxed);
    }
}
