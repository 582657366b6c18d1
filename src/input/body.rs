//! A request's whole body, on a worker. Large ones take turns, since all workers could hold one.

use std::borrow::Cow;
use std::io::Read;
use std::sync::LazyLock;

use parking_lot::{Condvar, Mutex};

use super::request::Fault;
use crate::codec::Compression;
use crate::intake::Source;
use crate::resources::Resources;

const LARGE_BYTES: usize = 2 << 20;

static TURNS: LazyLock<Turns> =
    LazyLock::new(|| Turns::new(Resources::of_this_process().large_bodies()));

struct Turns {
    free: Mutex<usize>,
    freed: Condvar,
}

/// To be kept for as long as the body, and what is made of it.
pub struct Turn<'t>(&'t Turns);

impl Turns {
    fn new(count: usize) -> Self {
        Self { free: Mutex::new(count), freed: Condvar::new() }
    }

    fn take(&self) -> Turn<'_> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}

pub fn unpack(
    source: &Source,
    compression: Compression,
    max_bytes: usize,
) -> Result<(Option<Turn<'static>>, Cow<'_, [u8]>), Fault> {
    let mut turn = (source.all().len() > LARGE_BYTES).then(|| TURNS.take());
    let body = source.view(source.all()).map_err(|_| Fault::Unavailable)?;
    if compression == Compression::None || body.is_empty() {
        return Ok((turn, body));
    }
    let decoder = compression.decoder(&*body).map_err(Fault::Unpacking)?;
    let (mut rest, mut plain) = (decoder.take(max_bytes as u64 + 1), Vec::new());
    rest.by_ref().take(LARGE_BYTES as u64 + 1).read_to_end(&mut plain).map_err(Fault::Unpacking)?;
    if plain.len() > LARGE_BYTES {
        turn.get_or_insert_with(|| TURNS.take());
        rest.read_to_end(&mut plain).map_err(Fault::Unpacking)?;
    }
    if plain.len() > max_bytes { Err(Fault::TooLarge(max_bytes)) } else { Ok((turn, plain.into())) }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_a_body_that_is_or_becomes_large_takes_a_turn() {
        for (len, is_large) in [(LARGE_BYTES, false), (LARGE_BYTES + 9, true)] {
            let plain = vec![b'x'; len];
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&plain).unwrap();
            let packed = gzip.finish().unwrap();
            for (compression, bytes) in
                [(Compression::Gzip, packed), (Compression::None, plain.clone())]
            {
                let source = Source::Memory(bytes.into());
                let (turn, body) = unpack(&source, compression, len).unwrap();
                assert!(turn.is_some() == is_large && body == plain);
            }
        }
    }

    #[test]
    fn no_two_hold_the_same_turn() {
        let (turns, held) = (Turns::new(1), Mutex::new(()));
        let work = || {
            for _ in 0..200 {
                let _turn = turns.take();
                let _alone = held.try_lock().unwrap();
                std::thread::yield_now();
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    }
}
