//! The same file and input give the same metrics as Fluent Bit's `prometheus_exporter`.
//!
//! `metrics/fluent-bit.txt` has what Fluent Bit 5.1.1 served. With `FLUENT_BIT` set, it is checked
//! against that program, or rewritten if `RECORD` is set too.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::environment::{peer, variable_value};
use crate::support::forward::{Frame, Sender};
use crate::support::http;
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::{Process, run};
use crate::support::records::from_json_lines;
use crate::support::server::{logweir, repository};
use crate::support::wait::{wait_for, wait_until};

fn file(name: &str) -> PathBuf {
    repository().join("proto-tests/fluent_bit/metrics").join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(file(name)).unwrap()
}

/// The lines that are not about logweir itself, sorted, with sorted labels and plain numbers.
fn canonical(scrape: &str) -> Vec<String> {
    let sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.trim_end_matches("\"}").split_once('{').unwrap_or((series, ""));
        let mut labels: Vec<_> = labels.split("\",").collect();
        labels.sort_unstable();
        format!("{name} {labels:?} {}", value.parse::<f64>().unwrap())
    };
    let theirs = scrape.lines().filter(|line| !line.contains("logweir_") && !line.is_empty());
    let mut lines: Vec<_> = theirs
        .map(|line| if line.starts_with('#') { line.to_owned() } else { sample(line) })
        .collect();
    lines.sort();
    lines
}

struct Bench {
    folder: TempDir,
    input: ReservedPort,
    exporter: ReservedPort,
}

impl Bench {
    fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            input: ReservedPort::new(),
            exporter: ReservedPort::new(),
        }
    }

    fn command(&self, mut command: Command) -> Command {
        command
            .current_dir(&self.folder)
            .env("INPUT_PORT", port_of(&self.input.address()).to_string())
            .env("EXPORTER_PORT", port_of(&self.exporter.address()).to_string());
        command
    }

    /// The first scrape that has every metric. The input is one frame, so each is complete.
    fn scrape(&self, program: Command, pipeline: &Path) -> String {
        let mut process = Process::spawn(self.command(program).arg("-c").arg(pipeline));
        wait_until("the input", || {
            assert!(!process.has_ended(), "the program has ended");
            TcpStream::connect(self.input.address()).is_ok()
        });
        let records = from_json_lines(&read("input.jsonl"));
        Sender::connect(&self.input.address()).send(&Frame::new("app", &records));
        let metrics = read("pipeline.conf").matches("metric_description").count();
        wait_for("the metrics", || {
            let text =
                http::get(&format!("http://{}/metrics", self.exporter.address())).ok()?.text();
            let found = canonical(&text).iter().filter(|line| line.starts_with("# TYPE")).count();
            (found == metrics).then_some(text)
        })
    }
}

#[test]
fn the_filter_gives_the_metrics_that_fluent_bit_gave_also_once_it_is_converted() {
    let (bench, pipeline) = (Bench::new(), file("pipeline.conf"));
    let converted = bench.folder.path().join("converted.yaml");
    let text = run(bench.command(logweir()).arg("convert").arg(&pipeline), "").expect_success();
    std::fs::write(&converted, text).unwrap();
    for (bench, file) in [(Bench::new(), pipeline), (bench, converted)] {
        assert_eq!(canonical(&bench.scrape(logweir(), &file)), canonical(&read("fluent-bit.txt")));
    }
}

#[test]
fn the_recorded_metrics_are_what_fluent_bit_gives() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    let scrape = Bench::new().scrape(Command::new(program), &file("pipeline.conf"));
    if variable_value("RECORD").is_some() {
        std::fs::write(file("fluent-bit.txt"), &scrape).unwrap();
    }
    assert_eq!(canonical(&scrape), canonical(&read("fluent-bit.txt")));
}
