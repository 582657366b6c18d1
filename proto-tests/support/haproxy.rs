//! The real HAProxy.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use tempfile::TempDir;

use super::environment::service;
use super::process::Process;
use super::server::folder_with;
use super::wait::wait_until;

const PREAMBLE: &str = "\
global
  nbthread 1
  maxconn 400
  log stderr format raw local0
  stats socket unix@admin.sock level admin
defaults
  mode tcp
  log global
  timeout connect 10s
  timeout client 10m
  timeout server 10m
";

pub struct Haproxy {
    process: Process,
    folder: TempDir,
}

impl Haproxy {
    /// `sections` follow the [`PREAMBLE`], and bind addresses of `ReservedPort`s. All of them listen
    /// when this returns, and none has seen a connection.
    pub fn start(sections: &str) -> Option<Self> {
        let mut command = Command::new(service("HAPROXY")?);
        let folder = folder_with(&[("haproxy.cfg", &format!("{PREAMBLE}{sections}\n"))]);
        command.args(["-db", "-f", "haproxy.cfg"]).current_dir(folder.path());
        let mut proxy = Self { process: Process::spawn(&mut command), folder };
        wait_until("HAProxy to start", || {
            assert!(!proxy.process.has_ended(), "HAProxy has ended");
            proxy.ask("show info").is_ok_and(|info| !info.is_empty())
        });
        Some(proxy)
    }

    /// A command of the runtime API, such as `show stat`.
    pub fn ask(&self, command: &str) -> io::Result<String> {
        let mut socket = UnixStream::connect(self.folder.path().join("admin.sock"))?;
        writeln!(socket, "{command}")?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).map(|_| answer)
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }
}
