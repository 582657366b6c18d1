//! The same file and input give the same documents as in Fluentd 1.16 with
//! fluent-plugin-opensearch, which `FLUENTD` names. `support::differential` describes a case.
//!
//! A case may `@include sink.conf` in a `<match>` for the keys of the usual output. To record one:
//! `CASE=name RECORD=1 cargo test --test proto fluentd::differential::the_recordings`

use std::path::Path;
use std::process::Command;

use crate::support::differential::Tool;
use crate::support::environment::peer;

const SOURCE: &str = r##"<source>
  @type forward
  bind 127.0.0.1
  port "#{ENV['INPUT_PORT']}"
</source>
"##;

const SINK: &str = r##"@type opensearch
host 127.0.0.1
port "#{ENV['SINK_PORT']}"
include_timestamp true
include_tag_key true
<buffer>
  flush_interval 0.1
  flush_thread_interval 0.1
</buffer>
"##;

pub const FLUENTD: Tool = Tool { folder: "fluentd", recording: "fluentd.jsonl", main_file };

fn main_file(case: &Path) -> (&'static str, String) {
    let mut text = std::fs::read_to_string(case.join("pipeline.conf")).unwrap();
    if !text.contains("INPUT_PORT") {
        text += SOURCE;
    }
    if !text.contains("SINK_PORT") && !text.contains("sink.conf") {
        text += "<match **>\n@include sink.conf\n</match>\n";
    }
    ("fluent.conf", text.replace("@include sink.conf\n", SINK))
}

#[test]
fn each_case_gives_what_fluentd_gave() {
    FLUENTD.check_logweir();
}

#[test]
fn each_case_gives_the_same_once_it_is_converted() {
    FLUENTD.check_logweir_after_convert();
}

#[test]
fn the_recordings_are_what_fluentd_gives() {
    let Some(program) = peer("FLUENTD") else { return };
    FLUENTD.check_recordings(|_| {
        let mut command = Command::new(&program);
        command.args(["--no-supervisor", "-q"]);
        command
    });
}
