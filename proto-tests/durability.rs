//! What is acked is kept: through kills, full buffers and dead outputs.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use serde_json::{Value, json};

use crate::support::forward::{Frame, message, send_until_acked};
use crate::support::mock_bulk::MockBulk;
use crate::support::net::ReservedPort;
use crate::support::otlp::{self, PROTOBUF};
use crate::support::process::run;
use crate::support::records::{assert_each_once, merged, numbered, padded};
use crate::support::server::Server;
use crate::support::wait::wait_until;

const PAUSED: &str = "logweir_input_paused_connections";

/// Sends 5,000 records of 1 kB, and waits for the ack of each 50.
fn flood(server: &Server, tag: &str) -> JoinHandle<()> {
    let frames: Vec<_> =
        padded(0..5000, 1000).chunks(50).map(|records| Frame::new(tag, records)).collect();
    let mut sender = server.connect();
    std::thread::spawn(move || frames.iter().for_each(|frame| sender.send(frame)))
}

fn with_small_buffer(config: Value) -> Server {
    Server::start(merged(json!({ "buffer": { "max_size": "1MiB" } }), &config))
}

#[test]
fn records_that_wait_for_a_batch_outlive_a_kill() {
    let mock = MockBulk::start();
    let waiting = merged(mock.output(json!({})), &json!({ "batch": { "max_wait": "1h" } }));
    let mut server = Server::with_output(waiting);
    server.send("app", &numbered(0..100));
    otlp::export(&server, &[PROTOBUF], &otlp::encode(&numbered(100..200)));
    server.kill();
    assert!(mock.stored().is_empty());

    server.restart();
    assert_eq!(server.metric("logweir_queue_recovered_records"), 200);
    server.stop();
    assert_each_once(&mock.stored(), 0..200);
}

#[test]
fn records_without_acks_are_synced_unasked() {
    let mock = MockBulk::down();
    let mut server = Server::with_output(mock.output(json!({})));
    let mut sender = server.connect();
    sender.write(&message("app", &json!({ "n": 0 })));
    server.await_at_least(r#"logweir_queue_sync_seconds_count{queue="output.out"}"#, 1);
    server.kill();
    mock.recover();
    server.restart();
    server.drain();
    assert_each_once(&mock.stored(), 0..1);
}

#[test]
fn kills_under_load_lose_nothing_acked_and_double_nothing() {
    const SENDERS: u64 = 4;
    const EACH: u64 = 5000;
    let (mock, port) = (MockBulk::start(), ReservedPort::new());
    let mut server = Server::start(json!({
        "inputs": { "forward": { "forward": { "listen": port.address() } } },
        "outputs": { "out": mock.output(json!({})) },
    }));
    let acked = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for sender in 0..SENDERS {
            let (port, acked) = (&port, &acked);
            scope.spawn(move || {
                for records in padded(sender * EACH..(sender + 1) * EACH, 100).chunks(25) {
                    send_until_acked(&port.address(), &Frame::new("app", records));
                    acked.fetch_add(records.len(), Ordering::Relaxed);
                }
            });
        }
        for progress in (2000..20_000).step_by(3000) {
            wait_until("more acks", || acked.load(Ordering::Relaxed) >= progress);
            server.kill();
            server.restart();
        }
    });
    server.drain();
    assert_each_once(&mock.stored(), 0..SENDERS * EACH);
}

#[test]
fn a_full_buffer_stops_acks_and_everything_arrives_afterwards() {
    let mock = MockBulk::down();
    let server = with_small_buffer(json!({ "outputs": { "out": mock.output(json!({})) } }));
    let sending = flood(&server, "app");
    server.await_metric(PAUSED, 1);
    let metrics = server.metrics();
    assert_eq!(metrics.sum(r#"logweir_queue_full{queue="output.out"}"#), 1);
    // The last frame that is let in may overshoot.
    let bytes = metrics.sum("logweir_queue_bytes");
    assert!((500_000..(1 << 20) + 60_000).contains(&bytes), "{bytes} bytes");
    assert!(!sending.is_finished());
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(
            server.get(probe).status,
            200,
            "{probe} with the output down and the buffer full"
        );
    }

    mock.recover();
    sending.join().unwrap();
    server.drain();
    assert_each_once(&mock.stored(), 0..5000);
    server.await_metric(PAUSED, 0);
}

/// Fills the queue of the output `dead` by the first tag, and then floods `healthy` by the second.
fn assert_isolated(route: Value, [dead_tag, healthy_tag]: [&str; 2]) {
    let (dead, healthy) = (MockBulk::down(), MockBulk::start());
    let server = with_small_buffer(json!({
        "routes": { "main": route },
        "outputs": { "dead": dead.output(json!({})), "healthy": healthy.output(json!({})) },
    }));
    let stuck = flood(&server, dead_tag);
    server.await_metric(PAUSED, 1);

    flood(&server, healthy_tag).join().expect("the healthy tag gets its acks");
    server.await_metric(r#"logweir_output_delivered_records_total{output="healthy"}"#, 5000);
    assert_each_once(&healthy.stored(), 0..5000);
    assert!(!stuck.is_finished());

    dead.recover();
    stuck.join().unwrap();
    server.drain();
    assert_each_once(&dead.stored(), 0..5000);
}

#[test]
fn a_full_queue_does_not_stop_the_tags_of_another_output() {
    let route = json!([{ "match": "dead", "to": ["dead"] }, { "to": ["healthy"] }]);
    assert_isolated(route, ["dead", "healthy"]);
}

#[test]
fn a_full_queue_does_not_stop_tags_that_a_rewrite_sends_elsewhere() {
    let rule = json!({ "field": "n", "pattern": ".", "tag": "${tag[1]}" });
    let route = json!([
        { "match": "kube.*", "rewrite_tag": [rule] },
        { "match": "dead", "to": ["dead"] },
        { "to": ["healthy"] },
    ]);
    assert_isolated(route, ["kube.dead", "kube.healthy"]);
}

#[test]
fn a_second_server_on_one_data_directory_is_refused() {
    let mut server = Server::start(json!({}));
    let error = run(&mut server.twin(), "").expect_failure();
    assert!(error.contains(server.data_dir().to_str().unwrap()), "{error}");
    assert!(error.contains("another"), "{error}");

    server.send("app", &numbered(0..1));
    assert_each_once(&server.printed(), 0..1);
    run(&mut server.command(&["status"]), "").expect_success();
}

#[test]
fn the_data_directory_is_private() {
    let server = Server::start(json!({}));
    assert_eq!(server.data_dir().metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn an_output_that_drops_when_full_counts_each_record_and_makes_nobody_wait() {
    let (mock, healthy) = (MockBulk::down(), MockBulk::start());
    let dropping = merged(mock.output(json!({})), &json!({ "when_full": "drop" }));
    let server = with_small_buffer(json!({
        "routes": { "main": [{ "match": "dead", "to": ["dead"] }, { "to": ["healthy"] }] },
        "outputs": { "dead": dropping, "healthy": healthy.output(json!({})) },
    }));
    let mut sender = server.connect();
    for records in padded(0..3000, 1000).chunks(50) {
        ["dead", "healthy"].iter().for_each(|tag| sender.send(&Frame::new(tag, records)));
    }
    let dropped = server.metric("logweir_output_dropped_records_total");
    assert!((1500..3000).contains(&dropped), "{dropped}");
    mock.recover();
    server.drain();
    assert_eq!(mock.stored().len() as u64, 3000 - dropped);
    assert_each_once(&healthy.stored(), 0..3000);
}
