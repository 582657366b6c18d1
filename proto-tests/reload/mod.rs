//! Reloading and flushing a running server.

mod inputs;
mod outputs;
mod stages;

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::forward::{Frame, message};
use crate::support::mock_bulk::MockBulk;
use crate::support::records::{assert_each_once, numbered, numbers, padded};
use crate::support::server::{ANY_PORT, Server};
use crate::support::wait::{assert_becomes, wait_until};

const APPLIED: &str = r#"logweir_reloads_total{result="applied"}"#;
const REFUSED: &str = r#"logweir_reloads_total{result="refused"}"#;

/// A step that sets `field`.
fn mark(field: &str, value: usize) -> Value {
    let code = format!(
        "function f(tag, time, record) record.{field} = {value} return 2, time, record end"
    );
    json!({ "lua": { "code": code, "call": "f" } })
}

fn marking(version: usize, output: &str) -> Value {
    json!({ "main": [mark("first", version), mark("last", version), { "to": output }] })
}

#[test]
fn reloads_under_traffic_lose_and_double_nothing_and_mix_no_versions() {
    let mut server = Server::start(json!({ "routes": marking(0, "out") }));
    let (mut acking, mut silent) =
        (server.connect(), TcpStream::connect(server.address("forward")).unwrap());
    let done = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut next = 0;
            while !done.load(Ordering::Relaxed) && next < 200_000 {
                acking.send(&Frame::new("app", &numbered(next..next + 10)));
                numbered(next + 10..next + 20)
                    .iter()
                    .for_each(|record| silent.write_all(&message("app", record)).unwrap());
                next += 20;
                std::thread::sleep(Duration::from_millis(2));
            }
            next
        });
        for version in 1..=12 {
            let name = ["out", "out", "other"][version % 3];
            let received = server.metric("logweir_input_records_total");
            server.await_at_least("logweir_input_records_total", received + 40);
            server.reload_with(json!({
                "workers": 1 + version % 2,
                "inputs": { "forward": { "forward": { "listen": ANY_PORT, "max_connections": 10 + version } } },
                "routes": marking(version, name),
                "outputs": { name: { "stdout": {}, "batch": { "max_records": 100 + version } } },
            }));
        }
        done.store(true, Ordering::Relaxed);
        sender.join().unwrap()
    });
    let documents = server.await_printed(sent as usize);
    assert_each_once(&documents, 0..sent);
    assert!(documents.iter().all(|document| document["first"] == document["last"]));
    assert!((0..12).all(|version| documents.iter().any(|document| document["last"] == version)));
    assert_eq!(server.metric("logweir_input_records_total"), sent);
    assert_eq!(server.metric("logweir_output_delivered_records_total"), sent);
}

#[test]
fn with_the_sink_down_and_senders_paused_the_last_good_file_wins() {
    let mock = MockBulk::down();
    let version = |version: usize| {
        json!({
            "buffer": { "max_size": "1MiB" },
            "routes": marking(version, "out"),
            "outputs": { "out": mock.output(json!({ "index": format!("v{version}") })) },
        })
    };
    let mut server = Server::start(version(0));
    server.send("app", &padded(0..1200, 1000));
    let mut sender = server.connect();
    let waiting =
        std::thread::spawn(move || sender.send(&Frame::new("app", &numbered(1200..1201))));
    server.await_metric("logweir_input_paused_connections", 1);
    for (number, signal) in [(1, Signal::HUP), (2, Signal::USR2), (3, Signal::HUP)] {
        server.rewrite(version(number));
        server.signal(signal);
    }
    wait_until("the third file to run", || {
        mock.take_requests().iter().any(|request| request.indices[0] == "v3")
    });
    server.rewrite(json!({ "routes": { "main": [{ "to": "nowhere" }] } }));
    server.signal(Signal::HUP);
    server.await_metric("logweir_config_current", 0);
    assert!(server.log().contains(r#"there is no output or route \"nowhere\""#));
    assert_eq!(server.metric("logweir_input_paused_connections"), 1);

    mock.take_requests();
    mock.recover();
    waiting.join().unwrap();
    server.drain();
    assert_each_once(&mock.stored(), 0..1201);
    assert!(mock.take_requests().iter().all(|request| request.indices[0] == "v3"));
    assert_eq!(mock.stored().iter().find(|document| document["n"] == 1200).unwrap()["last"], 3);
}

#[test]
fn a_port_that_is_taken_leaves_everything_as_it_was() {
    let mut server = Server::start(json!({ "routes": marking(0, "out") }));
    let (mut sender, taken) = (server.connect(), TcpListener::bind(ANY_PORT).unwrap());
    let address = taken.local_addr().unwrap().to_string();
    server.rewrite(json!({
        "inputs": {
            "forward": { "forward": { "listen": ANY_PORT, "shared_key": "new" } },
            "more": { "otlp": { "listen": address } },
        },
        "routes": { "main": [{ "log_to_metrics": { "name": "never" } }, { "to": "new" }] },
        "outputs": { "new": { "stdout": {} } },
    }));
    assert!(
        server.tool(&["reload"]).expect_failure().contains(&format!("cannot listen on {address}"))
    );
    sender.send(&Frame::new("app", &numbered(0..1)));
    server.send("app", &numbered(1..2));
    let documents = server.printed();
    assert_eq!((numbers(&documents), &documents[1]["last"]), (vec![0, 1], &json!(0)));
    assert_eq!((server.metric(REFUSED), server.metric(APPLIED)), (1, 0));
    assert!(!server.metrics().0.contains("never"));

    drop(taken);
    server.reload_with(json!({}));
    assert_eq!((server.address("more"), server.metric("logweir_config_current")), (&*address, 1));
}

#[test]
fn settings_that_need_a_restart_are_named() {
    let mut server = Server::start(json!({}));
    let said =
        server.reload_with(json!({ "buffer": { "max_size": "8MiB", "max_memory": "1MiB" } }));
    assert!(said.starts_with("buffer.max_memory has changed"), "{said}");
    assert_eq!(server.metric("logweir_buffer_limit_bytes"), 8 << 20);
}

#[test]
fn many_reloads_leak_no_threads_and_no_descriptors() {
    let mock = MockBulk::start();
    let version = |version: usize| {
        let (input, output) = (format!("in{version}"), format!("out{version}"));
        let held = json!({ "name": format!("held{version}"), "multiline": { "parsers": "java" } });
        json!({
            "inputs": {
                "forward": { "forward": { "listen": ANY_PORT, "max_connections": 10 + version } },
                input: { "otlp": { "listen": ANY_PORT } },
            },
            "routes": { "main": [held, mark("last", version), { "to": [&output, "out"] }] },
            "outputs": {
                output: mock.output(json!({})),
                "out": mock.output(json!({ "index": format!("v{version}") })),
            },
        })
    };
    let mut server = Server::start(version(0));
    let count = |server: &Server, what: &str| {
        std::fs::read_dir(format!("/proc/{}/{what}", server.pid())).unwrap().count()
    };
    let mut round = |number: usize| {
        server.reload_with(version(number));
        server.send("app", &numbered(0..1));
        server.drain();
        [count(&server, "task"), count(&server, "fd")]
    };
    let [threads, descriptors] = (1..4).map(&mut round).last().unwrap();
    (4..30).for_each(|number| _ = round(number));
    assert_becomes("the old threads and descriptors to go", (true, true), || {
        (count(&server, "task") <= threads + 8, count(&server, "fd") <= descriptors + 8)
    });
}

#[test]
fn sigusr1_ends_batching_waits_and_retry_pauses() {
    let mock = MockBulk::down();
    let mut output = mock.output(json!({}));
    output["batch"] = json!({ "max_wait": "1h" });
    output["retry"] = json!({ "first_wait": "1h" });
    let mut server = Server::with_output(output);
    server.send("app", &numbered(0..3));
    for harmless in [Signal::CONT, Signal::WINCH, Signal::USR1] {
        server.signal(harmless);
    }
    server.await_metric("logweir_output_up", 0);
    mock.recover();
    server.signal(Signal::USR1);
    server.drain();
    assert_each_once(&mock.stored(), 0..3);
}

#[test]
fn a_stop_does_not_wait_for_ever_behind_a_reload_that_waits_for_the_disk() {
    let mut server = Server::start(json!({ "shutdown_grace": "1s" }));
    std::fs::remove_dir_all(server.data_dir().join("queues/output.out")).unwrap();
    server.connect().write(&Frame::new("app", &numbered(0..1)).bytes);
    server.await_at_least("logweir_queue_write_failures_total", 1);
    server.signal(Signal::HUP);
    wait_until("the reload", || server.log().contains("reloading"));
    server.signal(Signal::TERM);
    wait_until("the end", || server.log().contains("the disk did not finish in time"));
}
