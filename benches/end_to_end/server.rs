//! A server process in a directory of its own, and what it has used.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{path, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::output::Destination;
use crate::program::{Addresses, Subject};
use crate::threads::Threads;
use crate::workload::Workload;
use crate::{Result, disk, transport};

/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);
pub const POLL: Duration = Duration::from_millis(5);
const START_OR_STOP_LIMIT: Duration = Duration::from_secs(60);

pub struct Server {
    process: Child,
    command: Command,
    directory: TempDir,
}

impl Server {
    pub fn start(subject: &Subject, workload: &Workload, addresses: Addresses) -> Result<Self> {
        let Subject { program, binary, conditions } = subject;
        let directory = TempDir::with_prefix_in("bench-", disk::scratch()?)?;
        let (name, text) = program.configuration(workload, addresses, *conditions);
        let configuration = directory.path().join(name);
        fs::write(&configuration, text)?;
        transport::write_identity(directory.path())?;
        if let Some(script) = workload.script {
            fs::write(directory.path().join("filter.lua"), script)?;
        }
        // A bare name is looked up in PATH; a relative path must survive the change of directory.
        let binary = match binary.components().count() {
            1 => binary.to_owned(),
            _ => path::absolute(binary)?,
        };
        let log = File::options().create(true).append(true).open(directory.path().join("log"))?;
        let stdout = match workload.output.destination {
            Destination::Stdout => Stdio::piped(),
            _ => log.try_clone()?.into(),
        };
        let mut command = match conditions.slow_disk {
            Some(delay) => with_slow_syncs(&binary, delay),
            None => Command::new(binary),
        };
        command
            .args(program.flags())
            .arg("-c")
            .arg(configuration)
            .current_dir(&directory)
            .env_remove("LOGWEIR_DATA_DIR")
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(log);
        Ok(Self { process: spawn(&mut command)?, command, directory })
    }

    /// Starts another process on what a killed one has left.
    pub fn start_again(&mut self) -> Result<()> {
        self.process = spawn(&mut self.command)?;
        Ok(())
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// The pipe of a server whose output is `stdout`.
    pub fn take_stdout(&mut self) -> Option<ChildStdout> {
        self.process.stdout.take()
    }

    /// Of a file or a folder in its directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// The folder of logweir's queues.
    pub fn queues(&self) -> PathBuf {
        self.data_dir().join("queues")
    }

    pub fn wait_until_ready(&mut self, is_ready: impl Fn() -> bool) -> Result<()> {
        self.poll_until("start", |server| {
            server.ensure_running()?;
            Ok(is_ready())
        })
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => Err(format!("the server ended by itself ({status})").into()),
            None => Ok(()),
        }
    }

    /// User and system time of all its threads, ended ones included.
    ///
    /// Both sources can only fall short: the process's by its coarse ticks, and the sum of its
    /// threads by those that have ended.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = self.proc_file("stat")?;
        // The name in parentheses may hold spaces. `utime` and `stime` are fields 14 and 15.
        let (_, from_third) = stat.rsplit_once(") ").ok_or("no name in /proc/PID/stat")?;
        let times = from_third.split(' ').skip(11).take(2);
        let ticks = times.map(|ticks| Ok(ticks.parse::<u32>()?)).sum::<Result<u32>>()?;
        Ok(self.threads()?.total().max(TICK * ticks))
    }

    pub fn threads(&self) -> Result<Threads> {
        Ok(Threads::read(self.proc_path("task").as_ref())?)
    }

    /// The most bytes that were resident since the last call, mapped files included.
    pub fn take_peak_memory(&self) -> Result<u64> {
        let peak = self.memory_status("VmHWM:")?;
        // 5 is the kernel's code for resetting the peak.
        fs::write(self.proc_path("clear_refs"), "5")?;
        Ok(peak)
    }

    /// The bytes that are resident now.
    pub fn memory(&self) -> Result<u64> {
        self.memory_status("VmRSS:")
    }

    pub fn stop(&mut self) -> Result<()> {
        self.ensure_running()?;
        kill_process(self.pid(), Signal::TERM)?;
        self.poll_until("stop", |server| match server.process.try_wait()? {
            Some(status) if !status.success() => Err(format!("it stopped with {status}").into()),
            status => Ok(status.is_some()),
        })
    }

    pub fn kill(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub fn log_tail(&self) -> String {
        let log = fs::read(self.path("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let skipped = log.lines().count().saturating_sub(15);
        let lines = log.lines().skip(skipped);
        lines.flat_map(|line| ["\n  | ", line]).collect()
    }

    fn memory_status(&self, key: &str) -> Result<u64> {
        let status = self.proc_file("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix(key));
        let kib = line.and_then(|line| line.split_whitespace().next());
        Ok(kib.ok_or_else(|| format!("no {key} in /proc/PID/status"))?.parse::<u64>()? << 10)
    }

    fn proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.process.id())
    }

    fn proc_file(&self, name: &str) -> Result<String> {
        let path = self.proc_path(name);
        fs::read_to_string(&path).map_err(|error| format!("{path}: {error}").into())
    }

    fn poll_until(&mut self, verb: &str, done: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !done(self)? {
            if start.elapsed() > START_OR_STOP_LIMIT {
                return Err(format!("the server did not {verb} in {START_OR_STOP_LIMIT:?}").into());
            }
            thread::sleep(POLL);
        }
        Ok(())
    }
}

/// strace stops it at syncs alone, and leaves it our own child, which is what gets measured.
fn with_slow_syncs(binary: &Path, delay: Duration) -> Command {
    let mut command = Command::new("strace");
    command
        .args(["--daemonize", "--follow-forks", "--seccomp-bpf", "--output=/dev/null"])
        .arg("--trace=fsync,fdatasync")
        .arg(format!("--inject=fsync,fdatasync:delay_exit={}us", delay.as_micros()))
        .arg(binary);
    command
}

fn spawn(command: &mut Command) -> Result<Child> {
    let spawned = command.spawn();
    spawned
        .map_err(|error| format!("cannot run {}: {error}", command.get_program().display()).into())
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
