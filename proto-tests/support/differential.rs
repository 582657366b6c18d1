//! Runs the cases in which logweir must give the same documents as another tool.
//!
//! Each folder in a tool's `cases/` has:
//!
//! - `pipeline.conf` or `pipeline.yaml`, and the files that it names. An input and an output are
//!   added unless it has its own, which it points at the variables `INPUT_PORT` and `SINK_PORT`.
//! - `input.jsonl`, with a `record` in each line, a `tag` where that is not `app.test`, and a `time`
//!   as `[seconds, nanoseconds]` if it matters. Neighbours of one tag share a frame, unless a line
//!   has `"new_frame": true`.
//! - `TOOL.jsonl`, the indices and documents that the tool gave.
//! - `logweir.jsonl`, only where logweir differs on purpose. The pipeline's comment says why.
//!
//! Where the tool is at hand, the recordings are checked against it, or rewritten if `RECORD` is
//! set. `CASE` picks the folders whose names start with it.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::environment::variable_value;
use super::forward::{Frame, Sender, entry, event_time, usual_time};
use super::mock_bulk::MockBulk;
use super::net::{ReservedPort, port_of};
use super::process::{Process, run};
use super::records::from_json_lines;
use super::server::{logweir, repository};
use super::wait::wait_until;

/// Neither tool says when it is done.
const QUIET: Duration = Duration::from_secs(2);

pub struct Tool {
    /// Under `proto-tests`.
    pub folder: &'static str,
    pub recording: &'static str,
    /// The name and text of the file that is run for a case.
    pub main_file: fn(&Path) -> (&'static str, String),
}

impl Tool {
    pub fn check_logweir(&self) {
        self.for_each_case(|case| self.through_logweir(case, &Bench::new(self, case)));
    }

    pub fn check_logweir_after_convert(&self) {
        self.for_each_case(|case| {
            let mut bench = Bench::new(self, case);
            let converted = bench.converted();
            bench.file = "converted.yaml";
            std::fs::write(bench.folder.path().join(bench.file), converted).unwrap();
            self.through_logweir(case, &bench)
        });
    }

    /// Each case's name, and what `convert` prints for it.
    pub fn converted(&self) -> Vec<(String, String)> {
        let convert =
            |case: &PathBuf| (case.display().to_string(), Bench::new(self, case).converted());
        self.cases().iter().map(convert).collect()
    }

    /// `program` may change the copy of the case that it is given.
    pub fn check_recordings(&self, program: impl Fn(&Path) -> Command + Sync) {
        self.for_each_case(|case| {
            let (file, bench) = (case.join(self.recording), Bench::new(self, case));
            let least = recorded(&file)
                .filter(|_| variable_value("RECORD").is_none())
                .map_or(1, |lines| lines.len());
            let is_done = |count, quiet| quiet > if count >= least { QUIET } else { 5 * QUIET };
            let found = bench.documents(program(bench.folder.path()), is_done);
            if variable_value("RECORD").is_some() {
                std::fs::write(&file, found.join("\n") + "\n").unwrap();
            }
            [found, recorded(&file).unwrap_or_default()]
        });
    }

    fn through_logweir(&self, case: &Path, bench: &Bench) -> [Vec<String>; 2] {
        let expected =
            recorded(&case.join("logweir.jsonl")).or_else(|| recorded(&case.join(self.recording)));
        // Stopping flushes the stages and delivers everything.
        [bench.documents(logweir(), |_, _| true), expected.expect("a recording")]
    }

    fn cases(&self) -> Vec<PathBuf> {
        let wanted = variable_value("CASE").unwrap_or_default();
        let folders = repository()
            .join("proto-tests")
            .join(self.folder)
            .join("cases")
            .read_dir()
            .unwrap()
            .flatten();
        let mut cases: Vec<_> = folders
            .filter(|case| case.file_name().to_string_lossy().starts_with(&wanted))
            .map(|case| case.path())
            .collect();
        cases.sort();
        assert!(!cases.is_empty());
        cases
    }

    /// Runs `check` on a few cases at a time, and fails with the lines that differ.
    fn for_each_case(&self, check: impl Fn(&Path) -> [Vec<String>; 2] + Sync) {
        let mut differences = String::new();
        for some in self.cases().chunks(4) {
            std::thread::scope(|scope| {
                let start = |case| {
                    std::thread::Builder::new()
                        .name(format!("{case:?}"))
                        .spawn_scoped(scope, {
                            let check = &check;
                            move || check(case)
                        })
                        .unwrap()
                };
                let running: Vec<_> = some.iter().map(PathBuf::as_path).map(start).collect();
                for (case, outcome) in some.iter().zip(running) {
                    let [found, expected] = outcome.join().unwrap();
                    if found != expected {
                        differences += &format!(
                            "\n{}: {} documents, {} expected\n",
                            case.display(),
                            found.len(),
                            expected.len()
                        );
                        for (sign, these, others) in
                            [('-', &expected, &found), ('+', &found, &expected)]
                        {
                            differences.extend(
                                these
                                    .iter()
                                    .filter(|line| !others.contains(line))
                                    .map(|line| format!("{sign} {line}\n")),
                            );
                        }
                    }
                }
            });
        }
        assert!(differences.is_empty(), "{differences}");
    }
}

/// A copy of a case, with its ports.
struct Bench {
    folder: TempDir,
    file: &'static str,
    input: ReservedPort,
    sink: MockBulk,
}

impl Bench {
    fn new(tool: &Tool, case: &Path) -> Self {
        let folder = TempDir::new().unwrap();
        for file in case.read_dir().unwrap().flatten() {
            std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        let (file, text) = (tool.main_file)(case);
        std::fs::write(folder.path().join(file), text).unwrap();
        Self { folder, file, input: ReservedPort::new(), sink: MockBulk::start() }
    }

    fn command(&self, mut command: Command) -> Command {
        command
            .current_dir(&self.folder)
            .env("INPUT_PORT", port_of(&self.input.address()).to_string())
            .env("SINK_PORT", self.sink.url.rsplit(':').next().unwrap())
            .env("TZ", "UTC");
        command
    }

    fn converted(&self) -> String {
        run(self.command(logweir()).args(["convert", self.file]), "").expect_success()
    }

    /// Runs the program until `is_done` with the count of documents, and the time since the last.
    fn documents(
        &self,
        program: Command,
        is_done: impl Fn(usize, Duration) -> bool,
    ) -> Vec<String> {
        let mut process = Process::spawn(self.command(program).args(["-c", self.file]));
        wait_until("the input", || {
            assert!(!process.has_ended(), "the program has ended");
            TcpStream::connect(self.input.address()).is_ok()
        });
        send_input(&self.folder.path().join("input.jsonl"), &self.input.address());

        let (mut documents, mut last) = (Vec::new(), Instant::now());
        let mut collect = || {
            for request in self.sink.take_requests() {
                last = Instant::now();
                let pairs = request.indices.into_iter().zip(request.documents);
                documents.extend(
                    pairs.map(|(index, document)| json!({ "index": index, "document": document })),
                );
            }
            is_done(documents.len(), last.elapsed())
        };
        wait_until("the documents", &mut collect);
        process.signal(Signal::TERM);
        process.wait();
        collect();
        canonical(documents)
    }
}

/// Sends a file in the form of `input.jsonl`, and waits for the acks.
pub fn send_input(file: &Path, address: &str) {
    let lines = from_json_lines(&std::fs::read_to_string(file).unwrap());
    let mut sender = Sender::connect(address);
    for frame in lines.chunk_by(|a, b| a["tag"] == b["tag"] && b["new_frame"] != true) {
        let time = |line: &Value| {
            let parts = serde_json::from_value(line["time"].clone());
            parts.map_or(usual_time(), |(seconds, nanos)| event_time(seconds, nanos))
        };
        let entries: Vec<_> = frame.iter().map(|line| entry(time(line), &line["record"])).collect();
        sender.send(&Frame::of_entries(frame[0]["tag"].as_str().unwrap_or("app.test"), &entries));
    }
}

/// Neither the order of documents nor that of their keys counts.
fn canonical(mut documents: Vec<Value>) -> Vec<String> {
    documents.iter_mut().for_each(Value::sort_all_objects);
    let mut lines: Vec<_> = documents.iter().map(Value::to_string).collect();
    lines.sort();
    lines
}

fn recorded(file: &Path) -> Option<Vec<String>> {
    std::fs::read_to_string(file).ok().map(|text| canonical(from_json_lines(&text)))
}
