//! The configuration in config/agents/fluent-bit-values.yaml, in the real Fluent Bit.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::kubelet::text;
use crate::support::environment::peer;
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::Process;
use crate::support::records::{TIMESTAMP, sorted_texts};
use crate::support::server::{Server, folder_with, repository};
use crate::support::wait::wait_until;

#[test]
fn the_agent_keeps_its_lines_over_an_outage_and_its_own_restart() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    let values = fs::read_to_string(repository().join("config/agents/fluent-bit-values.yaml"));
    let values: Value = serde_saphyr::from_str(&values.unwrap()).unwrap();
    let (port, no_api) = (ReservedPort::new(), ReservedPort::new());
    let log = format!("logs/web-0_shop_app-{}.log", "a".repeat(64));
    let lines = |words: &[&str]| -> String {
        words.iter().map(|word| format!("{TIMESTAMP} stdout {word}\n")).collect()
    };
    let node = folder_with(&[
        (&log, &lines(&["F a", "P b", "F c"])),
        (&log.replace("web-0", "agent-x"), &lines(&["F its own"])),
        ("parsers.conf", ""),
    ]);
    let here = node.path().display().to_string();

    let part = |name: &str| text(&values["config"][name]);
    // The pod's names then come from the tag, and no API server is asked.
    let offline = format!(
        "    Use_Tag_For_Meta On\n    Kube_URL {}\n    Kube_Tag_Prefix kube{}.logs.\n",
        no_api.url(),
        here.replace('/', ".").replace("..", "."),
    );
    let config = [part("service"), part("inputs"), part("filters"), &offline, part("outputs")]
        .concat()
        .replace("/var/log/containers", &format!("{here}/logs"))
        .replace("/var/lib/fluent-bit", &here)
        .replace("/fluent-bit/etc", &here)
        .replace("HTTP_Server   On", "HTTP_Server Off")
        .replace("24224", &port_of(&port.address()).to_string());
    fs::write(node.path().join("agent.conf"), config).unwrap();
    let start = || {
        let mut command = Command::new(&program);
        command.current_dir(&node).env("LOGWEIR_HOST", "127.0.0.1").env("HOSTNAME", "agent-x");
        Process::spawn(command.args(["-c", "agent.conf"]))
    };

    let mut agent = start();
    wait_until("a second retry", || agent.stderr().matches("retry in").count() >= 2);
    agent.signal(Signal::KILL);
    agent.wait();
    let before = fs::read_to_string(node.path().join(&log)).unwrap();
    fs::write(node.path().join(&log), before + &lines(&["F d"])).unwrap();

    let _agent = start();
    let mut server = Server::with_input("forward", json!({ "listen": port.address() }));
    let documents = server.await_printed(3);
    assert_eq!(sorted_texts(&documents, "log"), ["a", "bc", "d"]);
    assert_eq!(server.metric("logweir_input_records_total"), 3);
    assert_eq!(documents[0]["@timestamp"], TIMESTAMP);
    assert_eq!(documents[0]["kubernetes"]["namespace_name"], "shop");
    assert_eq!(server.metric("logweir_input_unacked_records_total"), 0);
}
