//! Child processes that end with their test.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait::wait_for;

const LINES_SHOWN_ON_FAILURE: usize = 40;

/// Its output goes to files, so it never blocks on a full pipe.
pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let name = command.get_program().display().to_string();
        let child = command
            // A proxy from the environment could not reach loopback.
            .envs([("NO_PROXY", "*"), ("no_proxy", "*")])
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        Self { name, child, stdout, stderr }
    }

    /// A process that stops reading has failed, which its exit code tells better.
    pub fn feed(&mut self, input: &str) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(input.as_bytes());
    }

    /// The whole lines of standard output from this byte on.
    pub fn lines_from(&self, offset: usize) -> String {
        let file = self.stdout.as_file();
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize - offset];
        file.read_exact_at(&mut bytes, offset as u64).unwrap();
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
        String::from_utf8(bytes).expect("standard output is UTF-8")
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(!self.has_ended(), "{} has already ended", self.name);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to end", self.name), || self.child.try_wait().unwrap())
    }

    /// Closes standard input and waits for the end.
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        Finished { code: self.wait().code(), stdout: self.lines_from(0), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..];
            eprintln!("--- the end of the log of {}\n{}", self.name, last.join("\n"));
        }
    }
}

impl Finished {
    /// Gives standard output.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Gives standard error.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert_eq!(self.code, Some(1), "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

pub fn run(command: &mut Command, input: &str) -> Finished {
    let mut process = Process::spawn(command);
    process.feed(input);
    process.finish()
}
