//! The server's own log: silent while all is well, brief and safe under faults, and never in the way.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Command;

use rustix::process::{Pid, Resource, getrlimit, prlimit};
use serde_json::{Value, json};

use crate::support::forward::{Frame, Login, Sender, message};
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::process::run;
use crate::support::records::{from_json_lines, merged, numbered, padded};
use crate::support::server::{ANY_PORT, Server};
use crate::support::tls::Pki;
use crate::support::wait::{wait_for, wait_until};

fn start(config: Value) -> Server {
    let server =
        Server::start(merged(json!({ "log": { "format": "json", "level": "debug" } }), &config));
    await_line(&server, "ready", json!({}));
    server
}

/// Each is checked for what all lines have.
fn lines(server: &Server) -> Vec<Value> {
    let log = server.log();
    let lines = from_json_lines(&log[..log.rfind('\n').unwrap_or(0)]);
    for line in &lines {
        assert!(line["time"].is_string() && line["message"].is_string(), "{line}");
        let is_fault = line["level"] == "warn" || line["level"] == "error";
        assert_eq!(line["advice"].is_string(), is_fault, "{line}");
    }
    lines
}

fn saying(server: &Server, words: &str) -> Vec<Value> {
    let says = |line: &Value| line["message"].as_str().unwrap().contains(words);
    lines(server).into_iter().filter(says).collect()
}

#[track_caller]
fn await_line(server: &Server, words: &str, fields: Value) -> Value {
    wait_for(&format!("{words:?} with {fields} in the log"), || {
        saying(server, words).into_iter().find(|line| merged(line.clone(), &fields) == *line)
    })
}

/// The lines that these stand for.
fn total(lines: &[Value]) -> u64 {
    lines.iter().map(|line| line["repeats"].as_u64().unwrap_or(1)).sum()
}

fn script(body: &str) -> Value {
    let code = format!("function f(tag, time, record)\n{body}\nreturn 0 end");
    json!({ "main": [{ "lua": { "code": code, "call": "f" } }, { "to": "out" }] })
}

/// Returns when the server has ended the connection.
fn knock(address: &str, bytes: &[u8]) {
    let mut stream = TcpStream::connect(address).unwrap();
    let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = stream.read_to_end(&mut Vec::new());
}

fn start_with_all_inputs(pki: &Pki) -> (Server, Vec<String>) {
    let inputs = json!({
        "forward": { "forward": { "listen": ANY_PORT } },
        "keyed": { "forward": { "listen": ANY_PORT, "shared_key": "open-sesame" } },
        "secure": { "forward": { "listen": ANY_PORT, "tls": pki.input_settings() } },
        "otlp": { "otlp": { "listen": ANY_PORT } },
        "https": { "otlp": { "listen": ANY_PORT, "tls": pki.input_settings() } },
        "http": { "http": { "listen": ANY_PORT } },
        "syslog": { "syslog": { "listen": ANY_PORT, "protocol": "tcp" } },
    });
    let server = start(json!({ "inputs": inputs }));
    let named = inputs.as_object().unwrap().keys().map(|name| server.address(name));
    let addresses = named.chain([server.http_address()]).map(String::from).collect();
    (server, addresses)
}

/// Starts it again through a line of bash, in which `"$@"` is the server.
fn restart_through(server: &mut Server, line: &str) {
    let (twin, mut shell) = (server.twin(), Command::new("bash"));
    server.kill();
    server.restart_as(shell.args(["-c", line, "-"]).arg(twin.get_program()).args(twin.get_args()));
}

#[test]
fn traffic_probes_and_scrapes_leave_no_line_even_from_libraries() {
    let (mut server, addresses) = start_with_all_inputs(&Pki::new());
    let before = lines(&server).len();
    for _ in 0..5 {
        addresses.iter().for_each(|address| knock(address, b""));
        server.send("app", &numbered(0..10));
        for path in ["/metrics", "/healthz", "/readyz", "/"] {
            server.get(path);
        }
    }
    server.drain();
    server.stop();
    let since: Vec<_> = lines(&server).split_off(before);
    assert!(since.len() == 1 && since[0]["message"] == "stopping", "{since:?}");
}

#[test]
fn garbage_is_reported_once_for_each_input_and_is_not_quoted() {
    let (mut server, addresses) = start_with_all_inputs(&Pki::new());
    let request = b"POST /v1/logs HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n{private}";
    for _ in 0..50 {
        for garbage in [&b"\x1b[2Jprivate\n"[..], request] {
            addresses.iter().for_each(|address| knock(address, garbage));
        }
        let mut sender = Sender::connect(server.address("keyed"));
        sender.shake_hands(Login::with_key("private")).unwrap_err();
    }
    server.await_metric(r#"logweir_input_refusals_total{input="keyed"}"#, 150);
    let refusals = server.metric("logweir_input_refusals_total");
    server.stop();
    for (input, reason) in [("keyed", "handshake"), ("https", "tls"), ("forward", "undecodable")] {
        await_line(&server, "refused", json!({ "input": input, "reason": reason }));
    }
    let (log, refused) = (server.log(), saying(&server, "refused"));
    assert!(total(&refused) >= refusals && refused.len() < 25, "{log}");
    assert!(!log.contains("private") && !log.contains("open-sesame"), "{log}");
}

#[test]
fn ten_thousand_failing_tags_take_a_few_lines_and_hide_no_other_fault() {
    let body = "print('seen')\nif tag == 'odd' then\nerror('other') end\nerror(record.secret)";
    let mut server = start(json!({ "routes": script(body) }));
    let record = json!({ "secret": "private" });
    let mut sender = server.connect();
    sender.write(&(0..10_000).flat_map(|n| message(&format!("t{n}"), &record)).collect::<Vec<_>>());
    sender.send(&Frame::new("odd", &[record]));
    await_line(&server, "a script failed", json!({ "at": "main.lua:4", "tag": "odd" }));
    assert_eq!(saying(&server, "a script says")[0]["at"], "main.lua:2");
    drop(sender);
    server.stop();
    for (words, most) in [("a script failed", 9), ("a script says", 22), ("dead letters", 8)] {
        let lines = saying(&server, words);
        assert!(total(&lines) == 10_001 && lines.len() <= most, "{lines:?}");
    }
    assert!(!server.log().contains("private"));
}

#[test]
fn a_tag_forges_no_line_in_either_format() {
    for format in ["text", "json"] {
        let routes = script("print(tag) error('no')");
        let server = Server::start(json!({ "log": { "format": format }, "routes": routes }));
        server.send("a\nforged\r\x1b[2J\u{9b}\u{2028}\u{202e}", &numbered(0..1));
        wait_until("the lines", || server.log().matches("forged").count() == 3);
        let log = server.log();
        assert!(log.chars().all(|letter| matches!(letter, ' '..='~' | '\n')), "{log:?}");
        assert!(!log.contains("\nforged"), "{log}");
    }
}

#[test]
fn each_fault_of_a_destination_has_one_line_and_so_has_its_end() {
    let mock = MockBulk::start();
    let server = start(json!({ "outputs": { "out": mock.output(json!({})) } }));
    for (n, (status, reason)) in
        (0..).zip([(401, "unauthorized"), (403, "forbidden"), (429, "overloaded")])
    {
        mock.answer(move |_| Reply::Whole(status, "private"));
        server.send("app", &numbered(n..n + 1));
        server.await_at_least(
            &format!("logweir_output_failed_requests_total{{reason={reason:?}}}"),
            3,
        );
        await_line(&server, "stay in the buffer", json!({ "output": "out", "reason": reason }));
    }
    assert_eq!(saying(&server, "delivery failed").len(), 3);
    mock.recover();
    await_line(&server, "delivery works again", json!({ "output": "out" }));

    mock.answer(|_| Reply::Refuse(vec![(3, 403, "cluster_block_exception")]));
    server.send("app", &numbered(3..4));
    await_line(&server, "parked", json!({ "destination": "logs", "reason": "blocked" }));
    mock.answer(|_| Reply::Refuse(vec![(4, 400, "fail_processor_exception")]));
    await_line(&server, "takes records again", json!({ "output": "out", "destination": "logs" }));
    server.send("app", &numbered(4..5));
    await_line(&server, "dead letters", json!({ "output": "out", "reason": "pipeline" }));
    assert!(!server.log().contains("private"));
}

#[test]
fn many_failing_outputs_are_each_named_once() {
    let mock = MockBulk::start();
    mock.answer(|_| Reply::Whole(503, ""));
    let names: Vec<_> = (0..8).map(|n| format!("out{n}")).collect();
    let outputs: Value = names.iter().map(|name| (name, mock.output(json!({})))).collect();
    let mut server = start(json!({ "outputs": outputs, "routes": { "main": [{ "to": names }] } }));
    server.send("app", &numbered(0..1));
    for name in &names {
        server
            .await_at_least(&format!("logweir_output_failed_requests_total{{output={name:?}}}"), 3);
    }
    server.stop();
    let lines = saying(&server, "delivery failed");
    assert!(lines.len() >= 9 && lines.last().unwrap()["affected"] == 8, "{lines:?}");
    assert_eq!(lines.iter().filter(|line| line["repeats"].is_null()).count(), 8);
}

#[test]
fn a_full_queue_is_reported_and_so_is_new_room() {
    let mock = MockBulk::down();
    let outputs = json!({ "out": mock.output(json!({})) });
    let server = start(json!({ "buffer": { "max_size": "1MiB" }, "outputs": outputs }));
    server.send("app", &padded(0..20, 100_000));
    await_line(&server, "a queue is full", json!({ "queue": "output.out" }));
    mock.recover();
    await_line(&server, "has room again", json!({ "queue": "output.out" }));
}

#[test]
fn a_port_at_its_limit_is_reported() {
    let input = json!({ "forward": { "listen": ANY_PORT, "max_connections": 1 } });
    let server = start(json!({ "inputs": { "forward": input } }));
    let _sender = server.connect();
    await_line(&server, "limit of connections", json!({ "address": server.address("forward") }));
}

#[test]
fn a_disk_that_refuses_writes_is_reported_and_so_is_its_return() {
    let mut server = start(json!({}));
    restart_through(&mut server, r#"trap '' XFSZ; ulimit -S -f 64; exec "$@""#);
    let mut sender = server.connect();
    sender.write(&Frame::new("app", &padded(0..2, 100_000)).bytes);
    server.await_at_least("logweir_queue_write_failures_total", 3);
    assert_eq!(saying(&server, "cannot write to the buffer").len(), 1);
    prlimit(Pid::from_raw(server.pid() as i32), Resource::Fsize, getrlimit(Resource::Fsize))
        .unwrap();
    await_line(&server, "the disk takes data again", json!({ "level": "info" }));
}

#[test]
fn every_refused_reload_and_a_failed_start_are_one_line_of_json() {
    let mut server = start(json!({}));
    let failure = run(&mut server.twin(), "").expect_failure();
    assert!(from_json_lines(&failure)[0]["error"].as_str().unwrap().contains("data directory"));
    server.rewrite(json!({ "routes": { "main": [{ "to": "nowhere" }] } }));
    for _ in 0..4 {
        server.tool(&["reload"]).expect_failure();
    }
    server.stop();
    let refusals = saying(&server, "the old one goes on");
    assert!(refusals.len() == 4 && refusals[3]["error"].as_str().unwrap().contains("nowhere"));
}

#[test]
fn a_blocked_or_closed_log_stalls_neither_traffic_nor_a_stop() {
    // Ten records make 2 MB of log, which is more than the pipe and the queue hold.
    let mut server = start(json!({ "routes": script(&"print(('x'):rep(4000))\n".repeat(50)) }));
    let pipe = server.data_dir().with_file_name("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let unread = format!(r#"exec "$@" 2<>{pipe:?}"#);
    let closed = format!(r#"exec 3<>{pipe:?}; exec "$@" 2>{pipe:?} 3<&-"#);
    for line in [&unread, &closed] {
        restart_through(&mut server, line);
        server.send("app", &numbered(0..20));
        assert_eq!(server.printed().len(), 20);
        server.stop();
        server.restart();
    }
    restart_through(&mut server, &unread);
    server.send("app", &numbered(0..20));
    let mut log = BufReader::new(std::fs::File::open(&pipe).unwrap()).lines().map(Result::unwrap);
    let loss: Value = log.find(|line| line.contains("were lost")).unwrap().parse().unwrap();
    assert!(loss["lines"].as_u64().unwrap() > 100, "{loss}");
}
