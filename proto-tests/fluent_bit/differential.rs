//! The same file and input give the same documents as in Fluent Bit 5.1.1, which `FLUENT_BIT` names.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::differential::Tool;
use crate::support::environment::peer;

const INPUT: &str = "name forward, listen 127.0.0.1, port ${INPUT_PORT}";
const OUTPUT: &str = "name opensearch, match *, host 127.0.0.1, port ${SINK_PORT}, logstash_format on, \
    time_key_nanos on, include_tag_key on, tag_key tag, suppress_type_name on";

pub const FLUENT_BIT: Tool =
    Tool { folder: "fluent_bit", recording: "fluent-bit.jsonl", main_file };

fn main_file(case: &Path) -> (&'static str, String) {
    let is_yaml = case.join("pipeline.yaml").exists();
    let (file, pipeline) =
        if is_yaml { ("main.yaml", "pipeline.yaml") } else { ("main.conf", "pipeline.conf") };
    let own = std::fs::read_to_string(case.join(pipeline)).unwrap();
    let mut text = if is_yaml {
        format!(
            "service:\n  flush: 0.1\n  grace: 1\nincludes:\n  - {pipeline}\npipeline:\n  filters: []\n"
        )
    } else {
        format!("[SERVICE]\n    flush 0.1\n    grace 1\n@INCLUDE {pipeline}\n")
    };
    for (kind, port, keys) in [("input", "INPUT_PORT", INPUT), ("output", "SINK_PORT", OUTPUT)] {
        let pairs = keys.split(", ").map(|pair| pair.split_once(' ').unwrap());
        if own.contains(port) {
            continue;
        }
        if is_yaml {
            text += &format!("  {kind}s:\n    -\n");
            text.extend(pairs.map(|(key, value)| format!("      {key}: '{value}'\n")));
        } else {
            text += &format!("[{}]\n", kind.to_uppercase());
            text.extend(pairs.map(|(key, value)| format!("    {key} {value}\n")));
        }
    }
    (file, text)
}

#[test]
fn each_case_gives_what_fluent_bit_gave() {
    FLUENT_BIT.check_logweir();
}

#[test]
fn each_case_gives_the_same_once_it_is_converted() {
    FLUENT_BIT.check_logweir_after_convert();
}

/// Where Fluent Bit has its own `parsers.conf`. logweir is not told, and uses its built-in parsers.
fn stock_folder(program: &Path) -> Option<PathBuf> {
    let places = |above: &Path| ["conf", "etc", "etc/fluent-bit"].map(|folder| above.join(folder));
    program.ancestors().flat_map(places).find(|folder| folder.join("parsers.conf").exists())
}

#[test]
fn the_recordings_are_what_fluent_bit_gives() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    FLUENT_BIT.check_recordings(|case| {
        // Fluent Bit refuses this key.
        let file = case.join("pipeline.conf");
        if let Ok(text) = std::fs::read_to_string(&file) {
            std::fs::write(file, text.replace("    on_error pass\n", "")).unwrap();
        }
        let mut command = Command::new(&program);
        command.envs(stock_folder(program.as_ref()).map(|folder| ("STOCK_FOLDER", folder)));
        command
    });
}
