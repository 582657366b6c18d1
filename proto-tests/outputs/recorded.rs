//! The same file and input give the same printed lines, files, requests and Loki entries as in Fluentd or
//! Fluent Bit, also after `convert`.
//!
//! A case is `cases/NAME.conf`, and `NAME.jsonl` is what the tool made of `input.jsonl`. Where the
//! tool is at hand, that is checked, or rewritten if `RECORD` is set.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::file::files;
use super::mock_http::MockHttp;
use super::mock_loki::MockLoki;
use crate::support::differential::send_input;
use crate::support::environment::{peer, variable_value};
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::{Process, run};
use crate::support::server::{logweir, repository};
use crate::support::wait::wait_until;

fn case_file(name: &str) -> PathBuf {
    repository().join("proto-tests/outputs/cases").join(name)
}

/// What `convert` leaves out of the `http` cases.
fn secrets(http: &MockHttp) -> [(&'static str, String); 9] {
    [
        ("URL_10", http.url("/usual?a=%20$b")),
        ("URL_14", http.url("/${tag[1]:-}/%Y/%m%d?level=${$['level']:-}")),
        ("X_A_16", "100% $x ${tag}".into()),
        ("USERNAME_23", "ann".into()),
        ("PASSWORD_24", "sesame".into()),
        ("URL_12", http.url("/parsed/lines?a=%20")),
        ("X_B_17", "two $words".into()),
        ("HTTP_USER_18", "ann".into()),
        ("HTTP_PASSWD_19", "sesame".into()),
    ]
}

/// All that the program left behind once it was stopped, in sorted lines.
fn results(case: &str, mut program: Command, converts: bool) -> Vec<String> {
    let (folder, input, loki) =
        (TempDir::new().unwrap(), ReservedPort::new(), MockLoki::start(None));
    let http = MockHttp::start(|_| "200 OK");
    let prepare = |command: &mut Command| {
        let ports = [("INPUT_PORT", port_of(&input.address())), ("LOKI_PORT", loki.port)];
        command.current_dir(&folder).envs(ports.map(|(name, port)| (name, port.to_string())));
        command.env("TZ", "Asia/Kolkata").env("HTTP_PORT", http.port.to_string());
    };
    let mut file = folder.path().join("case.conf");
    std::fs::copy(case_file(&format!("{case}.conf")), &file).unwrap();
    if converts {
        // A URL with a variable would count as a secret.
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::write(&file, text.replace("#{ENV['HTTP_PORT']}", &http.port.to_string())).unwrap();
        let mut convert = logweir();
        prepare(&mut convert);
        let yaml = run(convert.arg("convert").arg(&file), "").expect_success();
        file.set_extension("yaml");
        std::fs::write(&file, yaml).unwrap();
        program.envs(secrets(&http));
    }
    prepare(&mut program);
    let mut process = Process::spawn(program.arg("-c").arg(&file));
    wait_until("the input", || {
        assert!(!process.has_ended(), "the program has ended");
        TcpStream::connect(input.address()).is_ok()
    });
    send_input(&case_file("input.jsonl"), &input.address());
    process.signal(Signal::TERM);
    process.wait();

    let printed = process.lines_from(0);
    let printed = printed.split_inclusive('\n').filter(|line| !line.contains(" [warn]: "));
    let files = files(&folder.path().join("out")).into_iter().map(|(name, bytes)| {
        json!({ "file": name, "content": String::from_utf8(bytes.clone()).unwrap_or(hex::encode(bytes)) })
    });
    let all = printed.map(|line| json!({ "printed": line })).chain(files).chain(loki.entries());
    let mut lines: Vec<_> = all.chain(http.entries()).map(|result| result.to_string()).collect();
    lines.sort();
    lines
}

fn check(case: &str, tool: &str, flags: &[&str]) {
    let recording = case_file(&format!("{case}.jsonl"));
    let compare = |who: &str, found: Vec<String>| {
        let expected = std::fs::read_to_string(&recording).unwrap();
        let missing = expected.lines().filter(|line| !found.iter().any(|it| it == line));
        let extra = found.iter().filter(|line| !expected.lines().any(|it| it == *line));
        let differences =
            missing.map(|it| format!("- {it}\n")).chain(extra.map(|it| format!("+ {it}\n")));
        assert!(expected.lines().eq(&found), "{who}:\n{}", differences.collect::<String>());
    };
    if let Some(program) = peer(tool) {
        let mut program = Command::new(program);
        program.args(flags);
        let found = results(case, program, false);
        if variable_value("RECORD").is_some() {
            std::fs::write(&recording, found.join("\n") + "\n").unwrap();
        }
        compare(tool, found);
    }
    compare("logweir", results(case, logweir(), false));
    compare("logweir after convert", results(case, logweir(), true));
}

const FLUENTD_FLAGS: &[&str] = &["--no-supervisor", "-q"];

#[test]
fn fluentds_printed_lines() {
    check("fluentd-stdout", "FLUENTD", FLUENTD_FLAGS);
}

#[test]
fn fluentds_files() {
    check("fluentd-file", "FLUENTD", FLUENTD_FLAGS);
}

#[test]
fn fluentds_loki_entries() {
    check("fluentd-loki", "FLUENTD", FLUENTD_FLAGS);
}

#[test]
fn fluent_bits_files_and_loki_entries() {
    check("fluent-bit", "FLUENT_BIT", &["-q"]);
}

#[test]
fn fluentds_http_requests() {
    check("fluentd-http", "FLUENTD", FLUENTD_FLAGS);
}

#[test]
fn fluent_bits_http_requests() {
    check("fluent-bit-http", "FLUENT_BIT", &["-q"]);
}
