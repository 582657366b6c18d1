//! Forward frames that are made as they are sent, for runs too long to prepare. All have the same
//! length, so a frame's number gives its sequence numbers.

use std::net::SocketAddr;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use super::Sizes;
use crate::record::Pod;
use crate::sink::Tally;
use crate::traffic::{self, RECORDS_PER_FRAME};
use crate::workload::SHIP;
use crate::{Result, forward, http};

fn seqs(frame: u64) -> Range<u64> {
    frame * RECORDS_PER_FRAME..(frame + 1) * RECORDS_PER_FRAME
}

pub fn has_arrived(frame: u64, tally: &Tally) -> bool {
    tally.has_all(seqs(frame))
}

/// Sends each frame with its pod's records, on one connection and with acks.
pub fn send(address: SocketAddr, frames: impl Iterator<Item = (u64, &'static Pod)>) -> Result<()> {
    let frames =
        frames.map(|(number, pod)| SHIP.input.encode(&traffic::records(seqs(number), pod)));
    forward::send_with_acks(&http::connect(address)?, frames)
}

/// The frames of a steady stream.
pub struct Schedule {
    pub frames: Range<u64>,
    start: Instant,
    interval: Duration,
}

impl Schedule {
    pub fn frame_count(sizes: &Sizes) -> u64 {
        (u64::from(sizes.rate) * u64::from(sizes.seconds)).div_ceil(RECORDS_PER_FRAME)
    }

    pub fn starting_now(first_frame: u64, sizes: &Sizes) -> Self {
        Self {
            frames: first_frame..first_frame + Self::frame_count(sizes),
            start: Instant::now(),
            interval: Duration::from_secs(RECORDS_PER_FRAME) / sizes.rate,
        }
    }

    pub fn due(&self, frame: u64) -> Instant {
        self.start + self.interval * (frame - self.frames.start) as u32
    }

    /// Gives each frame when it is due.
    pub fn paced(&self) -> impl Iterator<Item = u64> {
        self.frames.clone().inspect(|&frame| {
            thread::sleep(self.due(frame).saturating_duration_since(Instant::now()));
        })
    }
}
