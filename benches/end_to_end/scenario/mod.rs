//! Scenarios put logweir, with its default settings, under one stress each, and print its memory
//! and delays. They fail if a record is lost or repeated, and leave judging the figures to the reader.

mod acks;
mod arrow;
mod backlog;
mod connections;
mod growth;
mod idle;
mod indexing;
mod isolation;
mod lag;
mod live;
mod scrape;
mod tags;
mod tap;
mod workers;

use std::time::Duration;

use bytesize::ByteSize;
use clap::value_parser;

use crate::Result;
use crate::program::Subject;
use crate::report::{self, Measurement};

/// Longer than the server takes to give back the memory and the files that it no longer uses.
const SETTLING_TIME: Duration = Duration::from_secs(5);

const ROUNDS: usize = 3;

type Scenario = fn(logweir: &Subject, &Sizes) -> Result<()>;

pub static SCENARIOS: &[(&str, Scenario)] = &[
    ("arrow", arrow::run),
    ("backlog", backlog::run),
    ("connections", connections::run),
    ("tags", tags::run),
    ("isolation", isolation::run),
    ("scrape", scrape::run),
    ("tap", tap::run),
    ("idle", idle::run),
    ("acks", acks::run),
    ("workers", workers::run),
    ("growth", growth::run),
    ("indexing", indexing::run),
];

#[derive(clap::Args)]
pub struct Sizes {
    /// arrow: the rows that are sent; they are held in memory, at about 250 bytes each
    #[arg(long, default_value_t = 3_000_000, value_parser = value_parser!(u32).range(1..))]
    rows: u32,
    /// backlog: its size on disk; twice as much must be free
    #[arg(long, default_value = "10GB")]
    backlog_size: ByteSize,
    /// connections: how many send at once
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(1..))]
    connections: u32,
    /// connections: the frames that each sends; they are held in memory, at about 50 kB each
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    frames: u32,
    /// tags: how many distinct ones are sent
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    tags: u32,
    /// scrape: how many have series; each has five
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    streams: u32,
    /// backlog, isolation: records a second in each stream of live traffic
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(100..))]
    rate: u32,
    /// backlog, isolation: how long live traffic is sent
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// tap: the records of each run; they are held in memory, at about 600 bytes each
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u64).range(1..))]
    tapped_records: u64,
    /// acks: the records of each run; they are held in memory, at about 600 bytes each
    #[arg(long, default_value_t = 3_000_000, value_parser = value_parser!(u64).range(1..))]
    acked_records: u64,
    /// workers: the records of each run; they are held in memory, at about 600 bytes each
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u64).range(1..))]
    scripted_records: u64,
    /// growth: the records of a usual run; eleven times as many are held in memory
    #[arg(long, default_value_t = 300_000, value_parser = value_parser!(u64).range(1..))]
    growth_records: u64,
    /// indexing: the documents in each of its eight indices
    #[arg(long, default_value_t = 400_000, value_parser = value_parser!(u64).range(1..))]
    documents: u64,
    /// indexing: an idle OpenSearch, as http://HOST:PORT
    #[arg(long, env = "OPENSEARCH_URL", hide_env_values = true)]
    opensearch: Option<String>,
}

/// For each case, its run of median CPU time. The cases take turns, so that a change in the
/// machine's load falls on all.
fn medians_in_turns<C, T, const N: usize>(
    cases: [C; N],
    run: impl Fn(&C) -> Result<(Measurement, T)>,
) -> Result<[(Measurement, T); N]> {
    let mut runs = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (case, runs) in cases.iter().zip(&mut runs) {
            runs.push(run(case)?);
        }
    }
    Ok(runs.map(|mut runs| {
        runs.sort_by_key(|(measurement, _)| measurement.cpu);
        runs.swap_remove(ROUNDS / 2)
    }))
}

fn report_run(measurement: &Measurement) {
    report::figure("records, each delivered once", measurement.records);
    report::time("first send to last arrival", measurement.wall);
    report::time("CPU time", measurement.cpu);
    report::size("peak memory", measurement.peak_memory);
}
