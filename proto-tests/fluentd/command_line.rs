//! Fluentd's flags and variables.

use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::process::{Process, run};
use crate::support::records::from_json_lines;
use crate::support::server::{folder_with, logweir};
use crate::support::wait::wait_until;

const FILE: &str = "<source>\n@type forward\nbind 127.0.0.1\nport 0\nbacklog 5\n</source>\n<match **>\n@type stdout\n</match>\n";

fn with_system(keys: &str) -> String {
    format!("<system>\n{keys}\n</system>\n{FILE}")
}

fn fluentd(folder: &Path, flags: &str) -> Command {
    let mut command = logweir();
    command.current_dir(folder).args(flags.split_whitespace());
    command
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

#[test]
fn an_images_entrypoint_is_taken_as_it_is() {
    let folder = folder_with(&[("fluent.conf", FILE), ("bad.conf", "<source>\n")]);
    let flags = "--dry-run -p /plugins --plugin /more --gemfile Gemfile -r lib --under-supervisor --no-supervisor \
        --workers 2 --use-v1-config --suppress-repeated-stacktrace --conf-encoding UTF-8 -vv";
    for variable in ["FLUENTD_CONF", "FLUENT_CONF"] {
        let checked = run(fluentd(folder.path(), flags).env(variable, "fluent.conf"), "");
        assert_eq!(checked.stderr.matches("these flags tune Fluentd").count(), 1);
        assert_eq!(checked.expect_success(), "fluent.conf is valid\n");
    }
    assert!(!folder.path().join("data").exists());
    let quiet =
        run(&mut fluentd(folder.path(), "-c bad.conf -c fluent.conf --dry-run -q -p x"), "");
    assert_eq!((quiet.code, &*quiet.stderr), (Some(0), ""));
    let mut bad = fluentd(folder.path(), "--dry-run -c bad.conf");
    assert!(run(bad.env("FLUENTD_CONF", "fluent.conf"), "").expect_failure().contains("bad.conf"));
    for (flags, cause) in
        [("--user td-agent", "User="), ("-i text", "@include"), ("-o x status", "--log is for")]
    {
        let refused = run(&mut fluentd(folder.path(), flags), "");
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{refused:?}");
    }
}

#[test]
fn the_file_sets_the_level_and_format_and_flags_come_first() {
    let folder =
        folder_with(&[("f.conf", &with_system("log_level error\n<log>\nformat json\n</log>"))]);
    let log_of = |flags: &str| {
        let mut server = Process::spawn(&mut fluentd(folder.path(), flags));
        wait_until("the start", || run(&mut fluentd(folder.path(), "status"), "").code == Some(0));
        server.signal(Signal::QUIT);
        let finished = server.finish();
        assert_eq!(finished.code, Some(0));
        from_json_lines(&finished.stderr)
    };
    assert_eq!(log_of("-c f.conf"), [Value::Null; 0]);
    let lines = log_of("-c f.conf -v");
    assert!(lines[0]["message"].as_str().unwrap().contains("backlog"));
    assert!(lines.iter().any(|line| line["message"] == "ready" && line["level"] == "info"));
}

/// Ends a process that is no child of the test.
struct Detached(Pid);

impl Drop for Detached {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill_process(self.0, Signal::KILL);
        }
    }
}

#[test]
fn a_forking_unit_gets_its_pid_file_and_logrotate_its_new_file() {
    let folder = folder_with(&[("f.conf", FILE)]);
    let start = || run(&mut fluentd(folder.path(), "-c f.conf --log log/f.log --daemon f.pid"), "");
    let [log, old, pid_file] =
        ["log/f.log", "log/f.log.1", "f.pid"].map(|name| folder.path().join(name));
    start().expect_success();
    let daemon = Detached(Pid::from_raw(read(&pid_file).trim().parse().unwrap()).unwrap());
    assert!(read(&log).contains("ready"));
    assert!(
        start().expect_failure().contains("cannot use the data directory") && pid_file.exists()
    );

    std::fs::rename(&log, &old).unwrap();
    kill_process(daemon.0, Signal::USR1).unwrap();
    wait_until("the new file", || read(&log).contains("flushing"));
    kill_process(daemon.0, Signal::TERM).unwrap();
    wait_until("the pid file to go", || !pid_file.exists());
}
