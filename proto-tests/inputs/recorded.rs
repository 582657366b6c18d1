//! The same file and the same traffic give the statuses, tags, times and records that Fluentd and
//! Fluent Bit gave.
//!
//! Each folder in `recorded/` has the sources, what is `sent`, and what the tool made of it. With the
//! tool's variable set the recording is checked, and with `RECORD=1` too it is rewritten.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::syslog::send_datagram;
use super::{queued, with_fluentd_sources};
use crate::support::environment::{peer, variable_value};
use crate::support::http::Client;
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::Process;
use crate::support::records::{from_json_lines, to_json_lines};
use crate::support::server::{Server, folder_with, repository};
use crate::support::wait::wait_until;

/// The sources' ports are written `PORT_name`.
pub struct Tool {
    pub folder: &'static str,
    pub variable: &'static str,
    pub arguments: &'static [&'static str],
    /// An output to `SINK`, which for logweir refuses connections.
    pub stuck: &'static str,
    pub forwarding: &'static str,
}

pub const FLUENTD: Tool = Tool {
    folder: "fluentd",
    variable: "FLUENTD",
    arguments: &["--no-supervisor"],
    stuck: "<match **>\n@type opensearch\nhost 127.0.0.1\nport SINK\n</match>",
    forwarding: "<match fluent.**>\n@type null\n</match>\n<match **>\n@type forward\nheartbeat_type none
        <server>\nhost 127.0.0.1\nport SINK\n</server>\n<buffer>\nflush_interval 0\nflush_thread_interval 0.1\nflush_thread_burst_interval 0.01\nqueued_chunks_limit_size 100\n</buffer>\n</match>",
};

pub const FLUENT_BIT: Tool = Tool {
    folder: "fluent-bit",
    variable: "FLUENT_BIT",
    arguments: &["-f", "0.2"],
    stuck: "[OUTPUT]\n name opensearch\n match *\n host 127.0.0.1\n port SINK\n",
    forwarding: "[OUTPUT]\n    name forward\n    match *\n    host 127.0.0.1\n    port SINK\n",
};

#[test]
fn sources_give_what_fluentd_gives() {
    compare(&FLUENTD);
}

#[test]
fn inputs_give_what_fluent_bit_gives() {
    compare(&FLUENT_BIT);
}

pub fn compare(tool: &Tool) {
    let folder = repository().join("proto-tests/inputs/recorded").join(tool.folder);
    let read = |file| std::fs::read_to_string(folder.join(file)).unwrap();
    let logs = folder.with_file_name("logs").display().to_string();
    let (sources, sent) = (
        read("sources.conf").replace("FOLDER", folder.to_str().unwrap()).replace("LOGS", &logs),
        from_json_lines(&read("sent.jsonl")),
    );
    let down = ReservedPort::new();
    if let Some(program) = peer(tool.variable) {
        let source = "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>";
        let sink = with_fluentd_sources(source, &down);
        let (text, ports) =
            with_ports(&(sources.clone() + tool.forwarding), &sent, sink.address("forward"));
        let own = folder_with(&[("own.conf", &text)]);
        let _tool = Process::spawn(
            Command::new(program).current_dir(&own).args(tool.arguments).args(["-c", "own.conf"]),
        );
        wait_until("it to listen", || {
            sent.iter()
                .filter(|it| it.get("udp").is_none())
                .all(|it| TcpStream::connect(ports[it["to"].as_str().unwrap()].address()).is_ok())
        });
        std::thread::sleep(Duration::from_secs(1));
        let statuses = send(&sent, &ports);
        if variable_value("RECORD").is_some() {
            std::thread::sleep(Duration::from_secs(5));
            std::fs::write(folder.join("made.jsonl"), to_json_lines(&made(&statuses, &sink, 0)))
                .unwrap();
        }
        assert_made(&statuses, &sink, &read("made.jsonl"));
    }
    let (text, ports) = with_ports(&(sources + tool.stuck), &sent, &down.address());
    let server = Server::on_text(folder_with(&[]), &text);
    assert_made(&send(&sent, &ports), &server, &read("made.jsonl"));
}

fn with_ports<'s>(
    text: &str,
    sent: &'s [Value],
    sink: &str,
) -> (String, BTreeMap<&'s str, ReservedPort>) {
    let ports: BTreeMap<_, _> =
        sent.iter().map(|it| (it["to"].as_str().unwrap(), ReservedPort::new())).collect();
    let fill = |text: String, (name, port): (&&str, &ReservedPort)| {
        text.replace(&format!("PORT_{name}\n"), &format!("{}\n", port_of(&port.address())))
    };
    (ports.iter().fold(text.replace("SINK", &port_of(sink).to_string()), fill), ports)
}

/// Gives the statuses of the requests.
fn send(sent: &[Value], ports: &BTreeMap<&str, ReservedPort>) -> Vec<u16> {
    let one = |item: &Value| {
        let address = ports[item["to"].as_str().unwrap()].address();
        match ["udp", "tcp", "path"].map(|key| item[key].as_str()) {
            [Some(text), ..] => send_datagram(&address, text),
            [_, Some(text), _] => {
                TcpStream::connect(address).unwrap().write_all(text.as_bytes()).unwrap()
            }
            [.., path] => {
                let pairs = item["headers"].as_array().into_iter().flatten();
                let headers: Vec<_> =
                    pairs.map(|it| it.as_str().unwrap().split_once(": ").unwrap()).collect();
                let (method, body) =
                    (item["method"].as_str().unwrap_or("POST"), item["body"].as_str());
                let url = format!("http://{address}{}", path.unwrap());
                let answer = Client::plain().request(
                    method,
                    &url,
                    &headers,
                    body.unwrap_or_default().as_bytes(),
                );
                return Some(answer.unwrap().status);
            }
        }
        None
    };
    sent.iter().filter_map(one).collect()
}

/// Without what differs from run to run: the present, the repository's path, and the client's port and version.
fn made(statuses: &[u16], server: &Server, count: usize) -> Vec<Value> {
    let varying = regex::Regex::new(r"(127\.0\.0\.1:|ureq/)[\d.]+").unwrap();
    let root = repository().to_str().unwrap();
    let dotted_root = root[1..].replace('/', ".");
    let steady = |line: &Value| {
        let [time, received] = ["time", "received"].map(|key| line[key].as_str().unwrap());
        let [at, since] =
            [time, received].map(|text| text.parse::<jiff::Timestamp>().unwrap().as_second());
        let time = if at.abs_diff(since) < 60 {
            "now"
        } else {
            time.strip_prefix(&received[..4]).unwrap_or(time)
        };
        varying
            .replace_all(&json!([line["tag"], time, line["record"]]).to_string(), "$1")
            .replace(root, "")
            .replace(&dotted_root, "ROOT")
    };
    let mut lines: Vec<_> = queued(server, count).iter().map(steady).collect();
    lines.sort();
    [vec![json!(statuses)], from_json_lines(&lines.join("\n"))].concat()
}

#[track_caller]
fn assert_made(statuses: &[u16], server: &Server, recording: &str) {
    let found = to_json_lines(&made(statuses, server, recording.lines().count() - 1));
    let lacking = |all: &str, from: &str| {
        Vec::from_iter(all.lines().filter(|line| !from.lines().any(|it| it == *line))).join("\n")
    };
    assert!(
        found == recording,
        "missing:\n{}\nextra:\n{}",
        lacking(recording, &found),
        lacking(&found, recording)
    );
}
