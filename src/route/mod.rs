//! Routes: which steps a tag meets, and the loop that takes batches through them.

mod pattern;
mod router;
mod table;
mod tap;

pub use pattern::TagPattern;
pub use router::{DROPPED_RECORDS, Destination, MAX_HOPS, Router, Start, count_dropped};
pub use table::{Action, OnError, Reach, Route, RouteTable, StageStep, Step, Target};
pub use tap::{Catch, Point, Taps};
