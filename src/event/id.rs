use twox_hash::XxHash3_128;

use super::{Entry, Time};

/// The identity that a record gets on arrival, and its document id.
///
/// From the top: 32 bits of seconds, 72 bits that name the frame, and 24 bits of position. Ids
/// thus rise within a frame and roughly over time, which is the order Lucene looks up fastest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(pub(crate) u128);

const FRAME_BITS: u128 = ((1 << 72) - 1) << 24;

impl RecordId {
    /// The first id of a frame that any replica will recognise by its `digest`.
    pub(crate) fn of_frame(first_time: Time, digest: u128) -> Self {
        Self(u128::from(first_time.seconds() as u32) << 96 | digest & FRAME_BITS)
    }

    /// The first id of a frame that nothing identifies.
    pub(crate) fn fresh(now: Time) -> Self {
        let mut random = [0; 16];
        aws_lc_rs::rand::fill(&mut random).expect("the system has a random source");
        Self::of_frame(now, u128::from_le_bytes(random))
    }

    #[inline]
    #[must_use]
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// Whether it seems to come from the same frame as the one `before` it. Derived ids have kept only
    /// their seconds and their position.
    #[inline]
    pub(crate) fn continues(self, before: Self) -> bool {
        (self.0 ^ before.0) >> 96 == 0 && self.position() > before.position()
    }

    /// The record's place in its frame.
    #[inline]
    fn position(self) -> u32 {
        self.0 as u32 & ((1 << 24) - 1)
    }

    /// Gives `entries` this id and the ones after it, and moves on past them.
    #[inline]
    pub(crate) fn hand_out(&mut self, entries: &mut [Entry]) {
        for entry in entries {
            entry.id = std::mem::replace(self, self.next());
        }
    }

    /// The id of a record made from this one. Equal parents and salts give equal ids.
    #[inline]
    #[must_use]
    pub(crate) fn derive(self, salt: u64) -> Self {
        let digest = XxHash3_128::oneshot_with_seed(salt, &(self.0 >> 24).to_le_bytes());
        Self(self.0 & !FRAME_BITS | digest & FRAME_BITS)
    }

    /// URL-safe Base64, which OpenSearch stores as the 16 bytes that it encodes.
    #[inline]
    pub fn text(self) -> [u8; 22] {
        const DIGITS: &[u8; 64] =
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        // A general encoder's set-up outweighs its work on 16 bytes.
        std::array::from_fn(|digit| {
            let bits = if digit < 21 { self.0 >> (122 - 6 * digit) } else { self.0 << 4 };
            DIGITS[bits as usize & 63]
        })
    }
}
