//! The faults of a run, drawn from a seed. It fixes their order and their triggers; what the
//! processes are doing at that instant still varies.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use super::indices::Block;
use super::records::NAMESPACES;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub records: u64,
    pub kills: u64,
    pub restarts: u64,
    pub blocks: u64,
}

/// A burst of records, and one kill of logweir.
pub struct Round {
    pub numbers: Range<u64>,
    /// The burst starts once no more records than this wait, so that it meets deliveries under way.
    pub backlog: u64,
    pub kill: Kill,
    /// In force from before the burst.
    pub place: Option<Block>,
    /// Lifted after the kill.
    pub lift: Option<Block>,
    pub outage: Option<Outage>,
}

pub struct Kill {
    /// The part of the burst that is acked first.
    pub after_acked: f64,
    pub delay: Duration,
    /// The next process is killed too, at this age, which may find it recovering.
    pub again_after: Option<Duration>,
}

#[derive(Clone, Copy)]
pub struct Outage {
    pub signal: Signal,
    /// Whether the burst and the kill fall into it. If not, one logweir lives through all of it.
    pub spans_kill: bool,
}

pub fn draw(Sizes { records, kills, restarts, blocks }: Sizes, seed: u64) -> Vec<Round> {
    assert!(kills >= restarts.max(blocks).max(1), "each restart and each block needs a kill");
    assert!(records / kills >= 100, "each kill needs 100 records");
    let random = &mut Rng::with_seed(seed);
    let mut rounds: Vec<_> = shares(records, kills)
        .map(|numbers| Round {
            backlog: random.u64(records / kills / 4..records / kills),
            numbers,
            kill: draw_kill(random),
            place: None,
            lift: None,
            outage: None,
        })
        .collect();
    // The kinds take turns, so that a small run has them all.
    for (turn, share) in shares(kills, blocks).enumerate() {
        let namespace = NAMESPACES[random.usize(..NAMESPACES.len())];
        let block = Some([Block::Writes, Block::Closed][turn % 2](namespace));
        let first = random.u64(share.clone());
        let last = random.u64(first..share.end.min(first + 3));
        rounds[first as usize].place = block;
        rounds[last as usize].lift = block;
    }
    for (turn, share) in shares(kills, restarts).enumerate() {
        let signal = [Signal::KILL, Signal::TERM][turn % 2];
        let spans_kill = matches!(turn % 4, 1 | 2);
        rounds[random.u64(share) as usize].outage = Some(Outage { signal, spans_kill });
    }
    rounds
}

fn draw_kill(random: &mut Rng) -> Kill {
    // Most kills fall among the frames of the burst, and the others into its delivery.
    let (after_acked, micros) =
        if random.u8(..4) > 0 { (random.f64() * 0.9, 2000) } else { (1.0, 300_000) };
    Kill {
        after_acked,
        delay: Duration::from_micros(random.u64(..micros)),
        again_after: (random.u8(..5) == 0).then(|| Duration::from_micros(random.u64(..50_000))),
    }
}

/// Cuts `0..total` into `count` nearly equal ranges.
fn shares(total: u64, count: u64) -> impl Iterator<Item = Range<u64>> {
    (0..count).map(move |index| total * index / count..total * (index + 1) / count)
}
