//! Replicas behind a balancer.

mod age;
mod proxy;
mod replicas;

use serde_json::json;

use crate::support::forward::{Frame, entry, event_time};
use crate::support::records::SECONDS;

/// With its coarse time it gets fresh ids, so storing it twice would show.
fn unrecognisable(numbers: std::ops::Range<u64>) -> Frame {
    let entries = numbers.map(|n| entry(event_time(SECONDS, 0), &json!({ "n": n })));
    Frame::of_entries("app", &entries.collect::<Vec<_>>())
}
