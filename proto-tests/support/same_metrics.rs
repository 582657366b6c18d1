//! Checks that the same file and input give the same metrics as in another tool.
//!
//! A folder has `pipeline.conf`, `input.jsonl`, and what the tool served. Where the tool is at hand,
//! that is checked against it, or rewritten if `RECORD` is set.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::environment::variable_value;
use super::forward::{Frame, Sender};
use super::http;
use super::net::{ReservedPort, port_of};
use super::process::{Process, run};
use super::records::from_json_lines;
use super::server::{logweir, repository};
use super::wait::{wait_for, wait_until};

pub struct MetricsCase {
    /// Under `proto-tests`.
    pub folder: &'static str,
    pub recording: &'static str,
    pub tag: &'static str,
    /// Whether a scrape, in its canonical lines, has seen all of the input.
    pub is_complete: fn(&[String]) -> bool,
}

impl MetricsCase {
    /// Also after `convert`.
    pub fn check_logweir(&self) {
        let (bench, pipeline) = (Bench::new(), self.file("pipeline.conf"));
        let converted = bench.folder.path().join("converted.yaml");
        let text = run(bench.command(logweir()).arg("convert").arg(&pipeline), "").expect_success();
        std::fs::write(&converted, text).unwrap();
        for (bench, file) in [(Bench::new(), pipeline), (bench, converted)] {
            let scrape = self.scrape(&bench, logweir(), &file);
            assert_eq!(canonical(&scrape), canonical(&self.read(self.recording)));
        }
    }

    pub fn check_recording(&self, program: Command) {
        let scrape = self.scrape(&Bench::new(), program, &self.file("pipeline.conf"));
        if variable_value("RECORD").is_some() {
            std::fs::write(self.file(self.recording), &scrape).unwrap();
        }
        assert_eq!(canonical(&scrape), canonical(&self.read(self.recording)));
    }

    fn file(&self, name: &str) -> PathBuf {
        repository().join("proto-tests").join(self.folder).join(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap()
    }

    fn scrape(&self, bench: &Bench, program: Command, pipeline: &Path) -> String {
        let mut process = Process::spawn(bench.command(program).arg("-c").arg(pipeline));
        wait_until("the input", || {
            assert!(!process.has_ended(), "the program has ended");
            TcpStream::connect(bench.input.address()).is_ok()
        });
        let records = from_json_lines(&self.read("input.jsonl"));
        Sender::connect(&bench.input.address()).send(&Frame::new(self.tag, &records));
        wait_for("the metrics", || {
            let url = format!("http://{}/metrics", bench.exporter.address());
            Some(http::get(&url).ok()?.text()).filter(|text| (self.is_complete)(&canonical(text)))
        })
    }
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
}
