//! Real senders: the client scripts, and Fluent Bit.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::net::port_of;
use super::process::Process;
use super::records::to_json_lines;
use super::server::{folder_with, repository};

/// Runs a script from `clients/`. Each takes its options as JSON, and records as JSON lines.
pub fn client_script(interpreter: &str, script: &str, options: &Value) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(repository().join("proto-tests/clients").join(script)).arg(options.to_string());
    // Python's requests would let these override the authority that the options name.
    command.env_remove("REQUESTS_CA_BUNDLE").env_remove("CURL_CA_BUNDLE");
    command
}

/// Tails a file of JSON lines, and forwards them until they are taken.
pub struct FluentBit {
    _process: Process,
    file: File,
    _folder: TempDir,
}

impl FluentBit {
    /// `output` holds further lines for the `forward` output, as `key value`.
    pub fn start(program: &str, tag: &str, address: &str, output: &[&str]) -> Self {
        let config = format!(
            "\
[SERVICE]
    flush 0.2
    parsers_file parsers.conf
    scheduler.base 1
    scheduler.cap 2
[INPUT]
    name tail
    path input.log
    read_from_head on
    parser json
    tag {tag}
[OUTPUT]
    name forward
    match *
    host 127.0.0.1
    port {}
    retry_limit no_limits
    {}
",
            port_of(address),
            output.join("\n    "),
        );
        let parsers = "[PARSER]\n    name json\n    format json\n";
        let folder = folder_with(&[("agent.conf", &config), ("parsers.conf", parsers)]);
        let file = File::create(folder.path().join("input.log")).unwrap();
        let process =
            Process::spawn(Command::new(program).current_dir(&folder).args(["-c", "agent.conf"]));
        Self { _process: process, file, _folder: folder }
    }

    pub fn log(&mut self, records: &[Value]) {
        self.file.write_all(to_json_lines(records).as_bytes()).unwrap();
    }
}
