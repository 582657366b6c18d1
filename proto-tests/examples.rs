//! The binaries in examples/: what an output or a stage of one's own gets with no code for it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::process::{Finished, run};
use crate::support::records::{assert_each_once, from_json_lines, numbered, numbers};
use crate::support::server::{ANY_PORT, Server, folder_with};
use crate::support::wait::wait_for;

/// Keeps its input in `$1/got`. It fails while there is `$1/down`, and refuses a batch with `bad`.
const RECEIVER: &str = r#"
lines=$(cat)
[ -e "$1/down" ] && exit 1
case $lines in *'"bad"'*) exit 65 ;; esac
printf '%s\n' "$lines" >"$1/part.$$" && mv "$1/part.$$" "$(mktemp -u "$1/got.XXXXXXXX")"
"#;

pub fn example(name: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_BIN_EXE_logweir")).with_file_name("examples").join(name);
    assert!(path.exists(), "run `make test`, or first `cargo build --examples`");
    path
}

fn tool(name: &str, files: &[(&str, &str)], words: &[&str]) -> Finished {
    let folder = folder_with(files);
    run(Command::new(example(name)).args(words).current_dir(folder.path()), "")
}

struct Receiver(tempfile::TempDir);

impl Receiver {
    fn new() -> Self {
        Self(folder_with(&[("receive.sh", RECEIVER)]))
    }

    fn arguments(&self) -> Value {
        json!([self.0.path().join("receive.sh"), self.0.path()])
    }

    fn outputs(&self, workers: u8) -> Value {
        json!({ "out": {
            "pipe": { "program": "sh", "arguments": self.arguments() },
            "workers": workers,
            "batch": { "max_wait": "20ms", "max_records": 10 },
            "retry": { "first_wait": "20ms", "max_wait": "100ms" },
        } })
    }

    fn serve(&self, workers: u8) -> Server {
        let config = json!({
            "http": { "listen": ANY_PORT },
            "inputs": { "forward": { "forward": { "listen": ANY_PORT } } },
            "routes": { "main": [{ "to": "out" }] },
            "outputs": self.outputs(workers),
        });
        Server::of_program(example("pipe_output"), &config.to_string())
    }

    fn await_records(&self, count: usize) -> Vec<Value> {
        wait_for("the records", || {
            let files = std::fs::read_dir(self.0.path()).unwrap().map(Result::unwrap);
            let got = files.filter(|file| file.file_name().to_string_lossy().starts_with("got."));
            let text: String =
                got.map(|file| std::fs::read_to_string(file.path()).unwrap()).collect();
            Some(from_json_lines(&text)).filter(|records| records.len() >= count)
        })
    }
}

#[test]
fn an_added_output_is_retried_and_its_records_outlive_a_kill() {
    let receiver = Receiver::new();
    let down = receiver.0.path().join("down");
    std::fs::write(&down, "").unwrap();
    let mut server = receiver.serve(3);
    server.send("app", &numbered(0..100));
    server.await_at_least(r#"logweir_output_failed_requests_total{reason="program"}"#, 5);
    assert_eq!(server.metric("logweir_output_up"), 0);
    server.kill();
    std::fs::remove_file(down).unwrap();
    server.restart();
    server.await_metric("logweir_output_delivered_records_total", 100);
    assert_each_once(&receiver.await_records(100), 0..100);
}

#[test]
fn the_workers_of_an_added_output_run_at_once() {
    let receiver = Receiver::new();
    // Each run ends only when there has been a second one.
    let script = r#"touch "$1/run.$$"; until [ "$(ls "$1" | grep -c '^run')" -gt 1 ]; do [ -d "$1" ] || exit 1; sleep 0.02; done"#;
    std::fs::write(receiver.0.path().join("receive.sh"), format!("{script}{RECEIVER}")).unwrap();
    let server = receiver.serve(4);
    (0..4).for_each(|frame| server.send("app", &numbered(frame * 10..frame * 10 + 10)));
    assert_each_once(&receiver.await_records(40), 0..40);
}

#[test]
fn only_the_record_that_is_refused_becomes_a_dead_letter() {
    let receiver = Receiver::new();
    let server = receiver.serve(1);
    let mut records = numbered(0..8);
    records[5]["bad"] = true.into();
    server.send("app", &records);
    assert_each_once(&receiver.await_records(7), (0..8).filter(|number| *number != 5));
    let letters =
        wait_for("a dead letter", || Some(server.dead_letters()).filter(|it| it.len() == 1));
    let letter = letters[0].to_string();
    assert!(letter.contains("refused") && letter.contains(r#""bad":true"#), "{letter}");
}

#[test]
fn a_reload_changes_an_added_output() {
    let (first, second) = (Receiver::new(), Receiver::new());
    let mut server = first.serve(1);
    server.send("app", &numbered(0..1));
    server.drain();
    server.reload_with(json!({ "outputs": second.outputs(1) }));
    server.send("app", &numbered(1..2));
    assert_eq!(numbers(&second.await_records(1)), [1]);
    assert_eq!(numbers(&first.await_records(1)), [0]);
}

#[test]
fn an_added_output_runs_from_the_other_tools_files() {
    let fluentd = "<source>\n@type sample\ntag app\nsample {\"from\":\"here\"}\n</source>
        <match **>\n@type pipe\nprogram sh\narguments ARGUMENTS
        <buffer>\nflush_interval 0.1\n</buffer>\n</match>\n";
    let fluent_bit = "[INPUT]\n  Name dummy\n  Dummy {\"from\":\"here\"}
[OUTPUT]\n  Name Pipe\n  Match *\n  Program sh\n  Arguments ARGUMENTS\n";
    for text in [fluentd, fluent_bit] {
        let receiver = Receiver::new();
        let text = text.replace("ARGUMENTS", &receiver.arguments().to_string());
        let _server = Server::of_program(example("pipe_output"), &text);
        assert_eq!(receiver.await_records(1)[0]["from"], "here");
    }
}

#[test]
fn a_queue_stays_with_its_parameters_when_sections_are_swapped() {
    let converted = |arguments: [&str; 2]| {
        let outputs = arguments
            .map(|it| json!({ "name": "pipe", "match": "*", "program": "sh", "arguments": [it] }));
        let file = json!({ "pipeline": { "inputs": [{ "name": "forward" }], "outputs": outputs } });
        let text = format!("pipeline: {}", file["pipeline"]);
        let yaml = tool("pipe_output", &[("c.yaml", &text)], &["convert", "c.yaml"]);
        serde_saphyr::from_str::<Value>(&yaml.expect_success()).unwrap()["outputs"].take()
    };
    let outputs = converted(["a,b", "c"]);
    assert!(outputs.to_string().contains(r#"["a,b"]"#), "{outputs}");
    assert_eq!(outputs, converted(["c", "a,b"]));
}

#[test]
fn check_and_schema_know_an_added_kind() {
    let config = "inputs: { in: { forward: {} } }\nroutes: { main: [{ to: out }] }
outputs: { out: { pipe: { program: cat } } }";
    let check = |text| tool("pipe_output", &[("c.yaml", text)], &["check", "c.yaml"]);
    check(config).expect_success();
    let typo = config.replace("program", "progam");
    let said = check(&typo).expect_failure();
    assert!(said.contains("c.yaml:3:") && said.contains("did you mean `program`?"), "{said}");

    let schema: Value =
        serde_json::from_str(&tool("pipe_output", &[], &["schema"]).expect_success()).unwrap();
    let keys = &schema["definitions"]["output"]["properties"]["pipe"]["properties"];
    assert_eq!(keys["arguments"]["description"], "Its arguments.");
}

#[test]
fn an_added_stage_is_tested_like_any_other() {
    let yaml = "inputs: { in: { forward: {} } }\noutputs: { out: { stdout: {} } }
routes: { main: [{ level: { from: status, into: $.log.level } }, { to: out }] }";
    let fluentd = "<source>\n@type forward\n</source>
        <filter **>\n@type logweir\nstep level: { from: status, into: $.log.level }\n</filter>
        <match **>\n@type stdout\n@id out\n</match>\n";
    let tests = "config: config
tests:
  - name: levels
    send:
      - { tag: web, record: { status: 503 } }
      - { tag: web, record: { status: 101 } }
      - { tag: web, record: { status: none } }
    expect:
      out: [{ record: { status: 503, log: { level: error } } }]
    dropped: 1
    dead_letters: 1";
    for config in [yaml, fluentd] {
        let files = [("config", config), ("tests.yaml", tests)];
        tool("level_stage", &files, &["test", "tests.yaml"]).expect_success();
    }
}

#[test]
fn an_added_stage_has_metrics_of_its_own() {
    let config = json!({
        "http": { "listen": ANY_PORT },
        "inputs": { "forward": { "forward": { "listen": ANY_PORT } } },
        "routes": { "main": [{ "level": { "from": "status", "into": "level" } }, { "to": "out" }] },
        "outputs": { "out": { "stdout": {} } },
    });
    let mut server = Server::of_program(example("level_stage"), &config.to_string());
    server.send("web", &[json!({ "status": 404 }), json!({ "status": 500 })]);
    assert_eq!(server.await_printed(2)[0]["level"], "warn");
    assert_eq!(server.metric(r#"level_errors_total{step="main.level"}"#), 1);
}
