//! The end-to-end benchmark: real server processes, driven and judged from outside.
//!
//! A run starts one server, sends it prepared [`traffic`] on loopback and takes its output in a
//! counting `_bulk` endpoint, the [`sink`]. The run counts only if every record arrived exactly
//! once and the [`workload`] was really done. Its figure is events per CPU-second of the server,
//! which depends far less than a wall rate on the cores that the senders and the sink take.
//!
//! A [`scenario`] uses the same parts to measure logweir's memory and delays under one stress.
//!
//! It reads `/proc`, so it runs on Linux only.

mod disk;
mod editing;
mod fluentd;
mod forward;
mod http;
mod kubernetes;
mod line;
mod log_metrics;
mod multiline;
mod otlp;
mod parse;
mod privacy;
mod program;
mod record;
mod report;
mod rig;
mod run;
mod scenario;
mod server;
mod sink;
mod text_inputs;
mod traffic;
mod verify;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::program::Program;
use crate::report::Row;
use crate::scenario::{SCENARIOS, Sizes};
use crate::traffic::Traffic;
use crate::workload::{WORKLOADS, Workload};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Measures logweir end to end, beside Fluent Bit and Fluentd when given their executables.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench end_to_end --")]
struct Arguments {
    /// The workloads and scenarios to run [default: all workloads]
    #[arg(value_parser = PossibleValuesParser::new(names()))]
    names: Vec<String>,
    /// Records in each run of a workload; they are held in memory, at about 600 bytes each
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
    /// The Fluentd executable to compare with, on the workload `fluentd`
    #[arg(long, env = "FLUENTD", required_if_eq("only", "fluentd"))]
    fluentd: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
    #[command(flatten, next_help_heading = "Sizes of the scenarios")]
    sizes: Sizes,
}

fn names() -> impl Iterator<Item = &'static str> {
    WORKLOADS.iter().map(|workload| workload.name).chain(SCENARIOS.iter().map(|(name, _)| *name))
}

impl Arguments {
    fn is_named(&self, name: &str) -> bool {
        self.names.iter().any(|named| named == name)
    }

    fn workloads(&self) -> impl Iterator<Item = &'static Workload> {
        WORKLOADS.iter().filter(|workload| self.names.is_empty() || self.is_named(workload.name))
    }

    fn logweir(&self) -> PathBuf {
        self.logweir.clone().unwrap_or_else(|| env!("CARGO_BIN_EXE_logweir").into())
    }

    fn programs(&self, workload: &Workload) -> Vec<(Program, PathBuf)> {
        let mut programs = vec![(Program::Logweir, self.logweir())];
        programs.extend(self.fluent_bit.clone().map(|b| (Program::FluentBit, b)));
        programs.extend(self.fluentd.clone().map(|b| (Program::Fluentd, b)));
        programs.retain(|(program, _)| program.runs(workload));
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
    let passed = run_workloads(&arguments) & run_scenarios(&arguments);
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Tells whether all passed.
fn run_workloads(arguments: &Arguments) -> bool {
    let mut rows = Vec::new();
    let mut prepared: Option<Traffic> = None;
    for workload in arguments.workloads() {
        prepared.take_if(|traffic| traffic.protocol != workload.protocol);
        let traffic = prepared.get_or_insert_with(|| {
            let traffic = Traffic::generate(workload.protocol, arguments.records);
            eprintln!("Prepared {traffic}");
            traffic
        });
        rows.extend(compare(workload, traffic, arguments));
    }

    if !rows.is_empty() {
        report::print(&rows);
    }
    rows.iter().all(|row| !row.failed)
}

/// Tells whether all passed.
fn run_scenarios(arguments: &Arguments) -> bool {
    let mut passed = true;
    for (name, scenario) in SCENARIOS.iter().filter(|(name, _)| arguments.is_named(name)) {
        println!("\n{name}");
        if let Err(error) = scenario(&arguments.logweir(), &arguments.sizes) {
            println!("  FAILED: {error}");
            passed = false;
        }
    }
    passed
}

/// The programs take turns, so that a change in the machine's load falls on both.
fn compare(workload: &Workload, traffic: &Traffic, arguments: &Arguments) -> Vec<Row> {
    let programs = arguments.programs(workload);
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
