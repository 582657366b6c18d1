//! `--daemon`, for units of `Type=forking` and for init scripts.
//!
//! The program runs itself again, and ends when that copy is ready or has failed. The copy reports
//! through its standard input, which is a socket.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Result;

/// Set for the copy.
const MARK: &str = "LOGWEIR_DETACHED";
const READY: &str = "ready";

pub struct Daemon {
    pid_file: PathBuf,
    /// Until it has been told.
    starter: Option<UnixStream>,
}

impl Daemon {
    /// `None` in the process that was started by hand, once the copy is ready. What the copy prints
    /// goes to `log`.
    pub fn detach(pid_file: &Path, log: Option<&Path>) -> Result<Option<Self>> {
        if std::env::var_os(MARK).is_some() {
            rustix::process::setsid()?;
            let starter = Some(io::stdin().as_fd().try_clone_to_owned()?.into());
            return Ok(Some(Self { pid_file: pid_file.to_owned(), starter }));
        }
        let printed = || {
            log.map_or(Ok(Stdio::null()), |log| {
                File::options().append(true).open(log).map(Stdio::from)
            })
        };
        let (mut report, reporter) = UnixStream::pair()?;
        let mut arguments = std::env::args_os();
        Command::new(std::env::current_exe()?)
            .arg0(arguments.next().unwrap_or_default())
            .args(arguments)
            .env(MARK, "1")
            .stdin(OwnedFd::from(reporter))
            .stdout(printed()?)
            .stderr(printed()?)
            .spawn()?;
        let mut said = String::new();
        report.read_to_string(&mut said)?;
        match said.as_str() {
            READY => Ok(None),
            "" => Err("the server ended before it was ready".into()),
            _ => Err(said.into()),
        }
    }

    pub fn announce(&mut self) -> io::Result<()> {
        std::fs::write(&self.pid_file, format!("{}\n", std::process::id())).map_err(|error| {
            io::Error::other(format!("cannot write {}: {error}", self.pid_file.display()))
        })?;
        self.tell(READY);
        Ok(())
    }

    /// One that never became ready leaves the pid file alone, since it may be another server's.
    pub fn end(mut self, outcome: &Result) {
        match outcome {
            Err(error) if self.starter.is_some() => self.tell(&error.to_string()),
            _ => drop(std::fs::remove_file(&self.pid_file)),
        }
    }

    fn tell(&mut self, text: &str) {
        if let Some(mut starter) = self.starter.take() {
            let _ = starter.write_all(text.as_bytes());
            let _ = starter.shutdown(std::net::Shutdown::Write);
        }
    }
}
