//! Waiting on conditions. Only a failing test ever reaches the deadline.

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub const DEADLINE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(15);

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = attempt();
        if found.is_some() || start.elapsed() > DEADLINE {
            return found;
        }
        std::thread::sleep(PAUSE + start.elapsed() / 50);
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(attempt) else { panic!("gave up waiting for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Unlike [`wait_until`], it fails with the value that was seen last.
#[track_caller]
pub fn assert_becomes<T: PartialEq + Debug>(what: &str, expected: T, mut read: impl FnMut() -> T) {
    if poll(|| (read() == expected).then_some(())).is_none() {
        assert_eq!(read(), expected, "gave up waiting for {what}");
    }
}
