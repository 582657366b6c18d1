//! Each file in `cases` has a recording of what its own tool printed, key order included.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{Site, id};
use crate::support::environment::{peer, variable_value};
use crate::support::forward::{Frame, entry, event_time, send_until_acked};
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::{Process, run};
use crate::support::server::{logweir, repository};
use crate::support::wait::wait_for;

struct Scene {
    site: Site,
    /// What differs from run to run, and what stands for it in the files.
    variables: Vec<(&'static str, String)>,
}

fn case(name: &str) -> PathBuf {
    repository().join("proto-tests/kubernetes/metadata/cases").join(name)
}

impl Scene {
    fn new() -> Option<Self> {
        let site = Site::new()?;
        let namespace = site.cluster.namespace.clone();
        site.cluster.kubectl(&["annotate", "namespace", &namespace, "example.org/team=shop"]);
        let owner = json!({ "apiVersion": "example.org/v1", "kind": "App", "name": "cart", "uid": "1", "controller": true });
        let described = json!({
            "name": "cart.v2",
            "labels": { "app.kubernetes.io/name": "cart", "tier": "" },
            "annotations": { "a/b": "1", "example.org/note": "{\"x\": 1}", "z": "2" },
            "ownerReferences": [owner],
        });
        let wishes = json!({
            "fluentbit.io/parser_stdout": "words",
            "fluentbit.io/parser-other": "json",
            "fluentbit.io/exclude_stderr-web": "On",
        });
        let (url, token, ca) = site.access();
        let variables = vec![
            ("CART_UID", site.add_pod(described, &id('a'))),
            (
                "PICKY_UID",
                site.add_pod(json!({ "name": "picky", "annotations": wishes }), &id('b')),
            ),
            ("SPACE_UID", site.uid(&format!("namespace/{namespace}"))),
            ("SPACE", namespace),
            ("API_URL", url),
            ("TOKEN_FILE", token.display().to_string()),
            ("CA_FILE", ca.display().to_string()),
            ("ID_A", id('a')),
            ("ID_B", id('b')),
            ("ID_5", id('5')),
        ];
        Some(Self { site, variables })
    }

    fn filled(&self, file: &str) -> String {
        let text = std::fs::read_to_string(case(file)).unwrap();
        self.variables.iter().fold(text, |text, (name, value)| text.replace(name, value))
    }

    /// Sends `TOOL.input`, whose lines have a tag and a record, and waits for `count` documents.
    /// A record with `excluded` gives none.
    fn documents(&self, name: &str, program: impl FnOnce(&str) -> Command) -> String {
        let (port, folder) = (ReservedPort::new(), self.site.cluster.folder());
        let text = self.filled(&format!("{name}.conf"));
        let text = text.replace("INPUT_PORT", &port_of(&port.address()).to_string());
        let file = folder.join("case.conf");
        std::fs::write(&file, text).unwrap();
        std::fs::copy(case("parsers.conf"), folder.join("parsers.conf")).unwrap();
        let process = Process::spawn(program(file.to_str().unwrap()).current_dir(folder));
        let input = self.filled(&format!("{name}.input"));
        for (number, line) in input.lines().enumerate() {
            let (tag, record) = line.split_once(' ').unwrap();
            let mut record: Value = serde_json::from_str(record).unwrap();
            record["line"] = (number + 1).into();
            let entries = [entry(event_time(2_000_000_000, 0), &record)];
            send_until_acked(&port.address(), &Frame::of_entries(tag, &entries));
        }
        let count = input.lines().filter(|line| !line.contains("excluded")).count();
        let mut documents = wait_for("the documents", || {
            let printed = process.lines_from(0);
            let all = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            Some(all.collect::<Vec<_>>()).filter(|all| all.len() >= count)
        });
        documents.sort_by_key(|document| document["line"].as_u64());
        let text: String = documents.iter().map(|document| format!("{document}\n")).collect();
        self.variables.iter().fold(text, |text, (name, value)| text.replace(value, name))
    }

    fn check(&self, name: &str, tool: Option<impl FnOnce(&str) -> Command>) {
        let recording = case(&format!("{name}.jsonl"));
        let compare = |who: &str, found: &str| {
            let expected = std::fs::read_to_string(&recording).unwrap();
            let pairs =
                found.lines().zip(expected.lines()).filter(|(found, expected)| found != expected);
            let wrong: Vec<_> =
                pairs.map(|(found, expected)| format!("+{found}\n-{expected}")).collect();
            assert!(found == expected, "{who} differs on {name}:\n{}", wrong.join("\n"));
        };
        if let Some(tool) = tool {
            let found = self.documents(name, tool);
            if variable_value("RECORD").is_some() {
                std::fs::write(&recording, &found).unwrap();
            }
            compare("the tool", &found);
        }
        let serve = |file: &str| {
            let mut command = logweir();
            command.args(["-c", file, "--data-dir", &format!("data-{}", fastrand::u64(..))]);
            command
        };
        compare("logweir", &self.documents(name, serve));
        let converted = |file: &str| {
            let text = run(logweir().args(["convert", file]), "").expect_success();
            std::fs::write(file, text).unwrap();
            serve(file)
        };
        compare("the converted file", &self.documents(name, converted));
    }
}

#[test]
fn fluent_bit_s_filter_gives_its_documents() {
    let Some(scene) = Scene::new() else { return };
    let tool = peer("FLUENT_BIT").map(|program| {
        move |file: &str| {
            let mut command = Command::new(program);
            command.args(["-c", file]);
            command
        }
    });
    scene.check("fluent-bit", tool);
}

#[test]
fn fluentd_s_filter_gives_its_documents_in_both_versions() {
    let Some(scene) = Scene::new() else { return };
    for version in [2, 3] {
        let plugin = peer(&format!("KUBERNETES_METADATA_{version}"));
        let tool = peer("FLUENTD").zip(plugin).map(|(program, plugin)| {
            move |file: &str| {
                let mut command = Command::new(program);
                command.args(["--no-supervisor", "-I", &plugin, "-c", file]);
                command
            }
        });
        scene.check(&format!("fluentd-{version}"), tool);
    }
}
