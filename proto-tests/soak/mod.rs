//! Numbered records flow while logweir is killed, indices are blocked and OpenSearch restarts.
//! In the end OpenSearch must hold each of them once.
//!
//! The sizes here are the short form's. `make soak` raises them through the `SOAK_*` variables.

mod indices;
mod node;
mod plan;
mod records;
mod run;
mod senders;
mod verdict;

use std::time::{Duration, Instant};

use crate::support::environment::{report, variable_value};
use crate::support::opensearch::OpenSearch;
use node::Node;
use plan::Sizes;
use run::Run;
use verdict::Verdict;

const PROGRESS_EVERY: Duration = Duration::from_secs(10);

fn setting(variable: &str, default: u64) -> u64 {
    variable_value(variable).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text}"))
    })
}

/// Bounds the whole run. Its waits can outlast the usual deadline: a backlog takes its time.
#[derive(Clone, Copy)]
struct Clock {
    start: Instant,
    limit: u64,
}

impl Clock {
    fn seconds(self) -> u64 {
        self.start.elapsed().as_secs()
    }

    #[track_caller]
    fn wait_until(self, what: &str, mut holds: impl FnMut() -> bool) {
        loop {
            assert!(self.seconds() < self.limit, "{} s are up, waiting for {what}", self.limit);
            if holds() {
                return;
            }
            std::thread::sleep(Duration::from_millis(40));
        }
    }
}

#[test]
fn each_record_is_indexed_once_through_faults() {
    let sizes = Sizes {
        records: setting("SOAK_RECORDS", 100_000),
        kills: setting("SOAK_KILLS", 25),
        restarts: setting("SOAK_RESTARTS", 0),
        blocks: setting("SOAK_BLOCKS", 6),
    };
    let seed = setting("SOAK_SEED", fastrand::u32(..).into());
    let clock = Clock { start: Instant::now(), limit: setting("SOAK_SECONDS", 600) };
    let rounds = plan::draw(sizes, seed);

    let node = (sizes.restarts > 0).then(|| Node::launch(clock));
    let cluster = node.as_ref().map(|node| OpenSearch::at(node.url())).or_else(OpenSearch::find);
    let Some(cluster) = cluster else { return };
    report(&format!("SOAK_SEED={seed}, at most {} s", clock.limit));

    let mut run = Run::start(&cluster, node, sizes, clock);
    let mut shown = Instant::now();
    for round in &rounds {
        run.play(round);
        if shown.elapsed() >= PROGRESS_EVERY {
            report(&format!("{} seconds={}", run.tally, clock.seconds()));
            shown = Instant::now();
        }
    }
    let dead_letters = run.finish();

    report("reading every document back");
    let verdict = Verdict::reach(&cluster, sizes.records);
    report(&format!(
        "{} {verdict} dead_letters={} seconds={}",
        run.tally,
        dead_letters.len(),
        clock.seconds()
    ));
    assert!(dead_letters.is_empty(), "the first dead letter: {}", dead_letters[0]);
    assert!(verdict.is_clean(), "SOAK_SEED={seed}: {}", verdict.examples());
}
