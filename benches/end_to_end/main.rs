//! The end-to-end benchmark: real server processes, driven and judged from outside.
//!
//! A run starts one server, sends it prepared [`traffic`] on loopback and takes its output in a
//! counting [`sink`]. The run counts only if every record arrived exactly
//! once and the [`workload`] was really done. Its figure is events per CPU-second of the server,
//! which depends far less than a wall rate on the cores that the senders and the sink take.
//!
//! A workload chooses an [`input`], stages and an [`output`], and either end has a [`transport`].
//! The [`shape`] of the records and the [`Conditions`] are chosen on the command line.
//!
//! A [`scenario`] uses the same parts to measure logweir's memory and delays under one stress.
//!
//! It reads `/proc`, so it runs on Linux only.

mod disk;
mod editing;
mod fluentd;
mod forward;
mod http;
mod input;
mod kubernetes;
mod line;
mod log_metrics;
mod multiline;
mod otlp;
mod output;
mod parse;
mod privacy;
mod program;
mod record;
mod report;
mod rig;
mod routing;
mod run;
mod scenario;
mod server;
mod shape;
mod sink;
mod text_inputs;
mod threads;
mod traffic;
mod transport;
mod verify;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::program::{Conditions, Program, Subject};
use crate::report::Row;
use crate::scenario::{SCENARIOS, Sizes};
use crate::shape::{SHAPES, Shape};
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
    /// What the records look like; several give a row each, and larger records are fewer
    #[arg(long, default_value = "usual", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(SHAPES.iter().map(|(name, _)| *name)))]
    shape: Vec<String>,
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
    #[command(flatten, next_help_heading = "Conditions")]
    conditions: Conditions,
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

    fn has_shape(&self, name: &str) -> bool {
        self.shape.iter().any(|named| named == name)
    }

    fn workloads(&self) -> impl Iterator<Item = &'static Workload> {
        WORKLOADS.iter().filter(|workload| self.names.is_empty() || self.is_named(workload.name))
    }

    fn subject(&self, program: Program, binary: PathBuf) -> Subject {
        Subject { program, binary, conditions: self.conditions }
    }

    fn logweir(&self) -> Subject {
        let binary = self.logweir.clone().unwrap_or_else(|| env!("CARGO_BIN_EXE_logweir").into());
        self.subject(Program::Logweir, binary)
    }

    fn subjects(&self, workload: &Workload) -> Vec<Subject> {
        let mut subjects = vec![self.logweir()];
        subjects.extend(self.fluent_bit.clone().map(|b| self.subject(Program::FluentBit, b)));
        subjects.extend(self.fluentd.clone().map(|b| self.subject(Program::Fluentd, b)));
        subjects.retain(|subject| subject.program.runs(workload));
        subjects.retain(|subject| self.only.is_none_or(|only| only == subject.program));
        subjects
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
    for &(shape_name, shape) in SHAPES.iter().filter(|(name, _)| arguments.has_shape(name)) {
        let mut prepared: Option<Traffic> = None;
        for workload in arguments.workloads() {
            let name = match shape {
                Shape::Usual => workload.name.to_owned(),
                _ => format!("{}/{shape_name}", workload.name),
            };
            if !shape.fits(workload.input.protocol) {
                eprintln!("{name}: left out, as its protocol does not carry that shape");
                continue;
            }
            if arguments.conditions.distance.is_some() && !workload.output.destination.has_address()
            {
                eprintln!("{name}: left out, as its destination cannot be at a distance");
                continue;
            }
            prepared.take_if(|traffic| traffic.input != workload.input);
            let traffic = prepared.get_or_insert_with(|| {
                let records = shape.scaled(arguments.records);
                let traffic = Traffic::generate(workload.input, shape, records);
                eprintln!("Prepared {traffic}");
                traffic
            });
            rows.extend(compare(&name, workload, traffic, arguments));
        }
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
fn compare(name: &str, workload: &Workload, traffic: &Traffic, arguments: &Arguments) -> Vec<Row> {
    let subjects = arguments.subjects(workload);
    let mut rows: Vec<Row> =
        subjects.iter().map(|subject| Row::new(name.to_owned(), subject.program)).collect();
    for round in 1..=arguments.rounds {
        for (subject, row) in subjects.iter().zip(&mut rows) {
            if row.failed {
                continue;
            }
            eprint!("{name}, round {round}, {}: ", subject.program);
            match run::measure(subject, workload, traffic) {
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
