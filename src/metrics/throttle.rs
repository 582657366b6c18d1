use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Keeps a fault that repeats from flooding the log. Its counter still counts every occurrence.
#[derive(Default)]
pub struct Throttle(Mutex<Option<(Instant, u32)>>);

impl Throttle {
    const WINDOW: Duration = Duration::from_secs(30);
    const LINES_PER_WINDOW: u32 = 3;

    pub fn allows(&self) -> bool {
        let mut window = self.0.lock();
        window.take_if(|(start, _)| start.elapsed() >= Self::WINDOW);
        let (_, lines) = window.get_or_insert_with(|| (Instant::now(), 0));
        *lines = lines.saturating_add(1);
        *lines <= Self::LINES_PER_WINDOW
    }
}
