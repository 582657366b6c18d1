//! The same file and input give the same documents as in Fluent Bit.
//!
//! Each folder in `cases/` has:
//!
//! - `pipeline.conf` or `pipeline.yaml`, and the files that it names. An input and an output are
//!   added unless it has its own, which it points at `${INPUT_PORT}` and `${SINK_PORT}`.
//! - `input.jsonl`, with a `record` in each line, and a `tag` where that is not `app.test`.
//!   Neighbours of one tag share a frame, unless a line has `"new_frame": true`.
//! - `fluent-bit.jsonl`, the indices and documents that Fluent Bit 5.1.1 gave.
//! - `logweir.jsonl`, only where logweir differs on purpose. The pipeline's comment says why.
//!
//! With `FLUENT_BIT` set, the recordings are checked against it, or rewritten if `RECORD` is set
//! too. `CASE` picks the folders whose names start with it.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::environment::{peer, variable_value};
use crate::support::forward::{Frame, Sender};
use crate::support::mock_bulk::MockBulk;
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::{Process, run};
use crate::support::records::from_json_lines;
use crate::support::server::{logweir, repository};
use crate::support::wait::wait_until;

const INPUT: &str = "name forward, listen 127.0.0.1, port ${INPUT_PORT}";
const OUTPUT: &str = "name opensearch, match *, host 127.0.0.1, port ${SINK_PORT}, logstash_format on, \
    time_key_nanos on, include_tag_key on, tag_key tag, suppress_type_name on";
/// Fluent Bit does not say when it is done.
const QUIET: Duration = Duration::from_secs(2);

fn cases() -> Vec<PathBuf> {
    let wanted = variable_value("CASE").unwrap_or_default();
    let folders = repository().join("proto-tests/fluent_bit/cases").read_dir().unwrap().flatten();
    let mut cases: Vec<_> = folders
        .filter(|case| case.file_name().to_string_lossy().starts_with(&wanted))
        .map(|case| case.path())
        .collect();
    cases.sort();
    assert!(!cases.is_empty());
    cases
}

/// A copy of a case, with its ports.
struct Bench {
    folder: TempDir,
    file: &'static str,
    input: ReservedPort,
    sink: MockBulk,
}

impl Bench {
    fn new(case: &Path) -> Self {
        let folder = TempDir::new().unwrap();
        for file in case.read_dir().unwrap().flatten() {
            std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        let is_yaml = case.join("pipeline.yaml").exists();
        let (file, pipeline) =
            if is_yaml { ("main.yaml", "pipeline.yaml") } else { ("main.conf", "pipeline.conf") };
        let own = std::fs::read_to_string(case.join(pipeline)).unwrap();
        let mut text = if is_yaml {
            format!(
                "service:\n  flush: 0.1\n  grace: 1\nincludes:\n  - {pipeline}\npipeline:\n  filters: []\n"
            )
        } else {
            format!("[SERVICE]\n    flush 0.1\n    grace 1\n@INCLUDE {pipeline}\n")
        };
        for (kind, port, keys) in [("input", "INPUT_PORT", INPUT), ("output", "SINK_PORT", OUTPUT)]
        {
            let pairs = keys.split(", ").map(|pair| pair.split_once(' ').unwrap());
            if own.contains(port) {
                continue;
            }
            if is_yaml {
                text += &format!("  {kind}s:\n    -\n");
                text.extend(pairs.map(|(key, value)| format!("      {key}: '{value}'\n")));
            } else {
                text += &format!("[{}]\n", kind.to_uppercase());
                text.extend(pairs.map(|(key, value)| format!("    {key} {value}\n")));
            }
        }
        std::fs::write(folder.path().join(file), text).unwrap();
        Self { folder, file, input: ReservedPort::new(), sink: MockBulk::start() }
    }

    /// Fluent Bit refuses this key.
    fn without_on_error(self) -> Self {
        let file = self.folder.path().join("pipeline.conf");
        if let Ok(text) = std::fs::read_to_string(&file) {
            std::fs::write(file, text.replace("    on_error pass\n", "")).unwrap();
        }
        self
    }

    fn command(&self, mut command: Command) -> Command {
        command
            .current_dir(&self.folder)
            .env("INPUT_PORT", port_of(&self.input.address()).to_string())
            .env("SINK_PORT", self.sink.url.rsplit(':').next().unwrap())
            .env("TZ", "UTC");
        command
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
        let lines = from_json_lines(
            &std::fs::read_to_string(self.folder.path().join("input.jsonl")).unwrap(),
        );
        let mut sender = Sender::connect(&self.input.address());
        for frame in lines.chunk_by(|a, b| a["tag"] == b["tag"] && b["new_frame"] != true) {
            let records: Vec<_> = frame.iter().map(|line| line["record"].clone()).collect();
            sender.send(&Frame::new(frame[0]["tag"].as_str().unwrap_or("app.test"), &records));
        }
        drop(sender);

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

/// Runs `check` on a few cases at a time, and fails with the lines that differ.
fn for_each_case(check: impl Fn(&Path) -> [Vec<String>; 2] + Sync) {
    let mut differences = String::new();
    for some in cases().chunks(4) {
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

fn through_logweir(case: &Path, bench: &Bench) -> [Vec<String>; 2] {
    let expected =
        recorded(&case.join("logweir.jsonl")).or_else(|| recorded(&case.join("fluent-bit.jsonl")));
    // Stopping flushes the stages and delivers everything.
    [bench.documents(logweir(), |_, _| true), expected.expect("a recording")]
}

#[test]
fn each_case_gives_what_fluent_bit_gave() {
    for_each_case(|case| through_logweir(case, &Bench::new(case)));
}

#[test]
fn each_case_gives_the_same_once_it_is_converted() {
    for_each_case(|case| {
        let mut bench = Bench::new(case);
        let converted =
            run(bench.command(logweir()).args(["convert", bench.file]), "").expect_success();
        bench.file = "converted.yaml";
        std::fs::write(bench.folder.path().join(bench.file), converted).unwrap();
        through_logweir(case, &bench)
    });
}

/// Where Fluent Bit has its own `parsers.conf`. logweir is not told, and uses its built-in parsers.
fn stock_folder(program: &Path) -> Option<PathBuf> {
    let places = |above: &Path| ["conf", "etc", "etc/fluent-bit"].map(|folder| above.join(folder));
    program.ancestors().flat_map(places).find(|folder| folder.join("parsers.conf").exists())
}

#[test]
fn the_recordings_are_what_fluent_bit_gives() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    for_each_case(|case| {
        let file = case.join("fluent-bit.jsonl");
        let least = recorded(&file)
            .filter(|_| variable_value("RECORD").is_none())
            .map_or(1, |lines| lines.len());
        let is_done = |count, quiet| quiet > if count >= least { QUIET } else { 5 * QUIET };
        let mut command = Command::new(&program);
        command.envs(stock_folder(program.as_ref()).map(|folder| ("STOCK_FOLDER", folder)));
        let found = Bench::new(case).without_on_error().documents(command, is_done);
        if variable_value("RECORD").is_some() {
            std::fs::write(&file, found.join("\n") + "\n").unwrap();
        }
        [found, recorded(&file).unwrap_or_default()]
    });
}
