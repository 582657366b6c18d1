//! logweir with one more output, `pipe`, which gives each batch to a program as JSON lines.

use std::io::{self, Write};
use std::ops::Range;
use std::process::{Command, ExitCode, Stdio};

use logweir::tokio::runtime::Handle;
use logweir::{Answer, Batch, Cause, Commit, JsonLines, Output, Registry, Sink, Verdict};

/// Runs a program for each batch. It exits with 0 once the records are safe, and with 65 if it has
/// kept none because one is bad. After any other end, it gets them again.
#[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Pipe {
    /// The program, which gets the records on its standard input.
    program: String,
    /// Its arguments.
    #[serde(default)]
    arguments: Vec<String>,
}

impl Output for Pipe {
    fn open(&self, _checkpoint: &[u8], _: &Handle) -> io::Result<Box<dyn Sink>> {
        Ok(Box::new(Feeder { pipe: self.clone(), json: JsonLines::default(), lines: Vec::new() }))
    }
}

struct Feeder {
    pipe: Pipe,
    json: JsonLines,
    lines: Vec<u8>,
}

impl Sink for Feeder {
    fn write(&mut self, _partition: &str, batch: &Batch, records: Range<usize>) {
        self.json.write(batch, records, &mut self.lines);
    }

    fn size(&self) -> usize {
        self.lines.len()
    }

    fn commit(&mut self) -> Commit {
        let answer = run(&self.pipe, &std::mem::take(&mut self.lines));
        answer.unwrap_or_else(|error| Answer::Failed(Cause::new("program", error))).into()
    }
}

fn run(Pipe { program, arguments }: &Pipe, lines: &[u8]) -> io::Result<Answer> {
    let mut child = Command::new(program).args(arguments).stdin(Stdio::piped()).spawn()?;
    let written = child.stdin.take().expect("it is piped").write_all(lines);
    let status = child.wait()?;
    match status.code() {
        Some(0) => written.map(|()| Answer::Delivered),
        // logweir halves the batch until the bad record is alone, and makes it a dead letter.
        Some(65) => Ok(Answer::Split(Verdict::Reject(Cause::new("refused", status)))),
        _ => Ok(Answer::Failed(Cause::new("program", status))),
    }
}

logweir::allocator!();

fn main() -> ExitCode {
    logweir::main(&Registry::built_in().output("pipe", |pipe: Pipe, _| Ok(pipe)))
}
