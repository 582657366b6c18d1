//! The end-to-end benchmark: real server processes, driven and judged from outside.
//!
//! A run starts one server, sends it prepared [`traffic`] on loopback and takes its output in a
//! counting `_bulk` endpoint, the [`sink`]. The run counts only if every record arrived exactly
//! once and the [`workload`] was really done. Its figure is events per CPU-second of the server,
//! which depends far less than a wall rate on the cores that the senders and the sink take.
//!
//! It reads `/proc`, so it runs on Linux only.

mod forward;
mod http;
mod line;
mod multiline;
mod otlp;
mod program;
mod record;
mod report;
mod run;
mod server;
mod sink;
mod traffic;
mod verify;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::program::Program;
use crate::report::Row;
use crate::traffic::Traffic;
use crate::workload::{WORKLOADS, Workload};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Measures logweir end to end, beside Fluent Bit when given its binary.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench end_to_end --")]
struct Arguments {
    /// The workloads to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|w| w.name)))]
    workloads: Vec<String>,
    /// Records in each run; they are held in memory, at about 600 bytes each
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    records: u64,
    /// Runs of each program on each workload; the table shows medians
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run this program alone
    #[arg(long)]
    only: Option<Program>,
    /// The logweir binary [default: the one that cargo built]
    #[arg(long, env = "LOGWEIR")]
    logweir: Option<PathBuf>,
    /// The Fluent Bit binary to compare with
    #[arg(long, env = "FLUENT_BIT", required_if_eq("only", "fluent-bit"))]
    fluent_bit: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Arguments {
    fn workloads(&self) -> impl Iterator<Item = &'static Workload> {
        let is_named = |workload: &Workload| self.workloads.iter().any(|n| n == workload.name);
        WORKLOADS.iter().filter(move |workload| self.workloads.is_empty() || is_named(workload))
    }

    fn programs(&self) -> Vec<(Program, PathBuf)> {
        let built = || env!("CARGO_BIN_EXE_logweir").into();
        let mut programs = vec![(Program::Logweir, self.logweir.clone().unwrap_or_else(built))];
        programs.extend(self.fluent_bit.clone().map(|b| (Program::FluentBit, b)));
        programs.retain(|(program, _)| self.only.is_none_or(|only| only == *program));
        programs
    }
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        eprintln!("This is a benchmark: run it with `make bench`.");
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::parse();

    let mut rows = Vec::new();
    let mut prepared: Option<Traffic> = None;
    for workload in arguments.workloads() {
        prepared.take_if(|traffic| traffic.protocol != workload.protocol);
        let traffic = prepared.get_or_insert_with(|| {
            let traffic = Traffic::generate(workload.protocol, arguments.records);
            eprintln!("Prepared {traffic}");
            traffic
        });
        rows.extend(compare(workload, traffic, &arguments));
    }

    report::print(&rows);
    if rows.iter().any(|row| row.failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// The programs take turns, so that a change in the machine's load falls on both.
fn compare(workload: &Workload, traffic: &Traffic, arguments: &Arguments) -> Vec<Row> {
    let programs = arguments.programs();
    let mut rows: Vec<Row> =
        programs.iter().map(|(program, _)| Row::new(workload.name, *program)).collect();
    for round in 1..=arguments.rounds {
        for ((program, binary), row) in programs.iter().zip(&mut rows) {
            if row.failed {
                continue;
            }
            eprint!("{}, round {round}, {program}: ", workload.name);
            match run::measure(*program, binary, workload, traffic) {
                Ok(measurement) => {
                    eprintln!("{measurement}");
                    row.measurements.push(measurement);
                }
                Err(error) => {
                    eprintln!("FAILED: {error}");
                    row.failed = true;
                }
            }
        }
    }
    rows
}
