//! Descriptors, memory and syncs do not grow with tags, backlog or senders, and a backlog drains.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::forward::{Frame, ack, entries, message};
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::msgpack::bin;
use crate::support::records::{assert_each_once, numbered, padded};
use crate::support::server::Server;

const DELIVERED: &str = "logweir_output_delivered_records_total";
const PAUSED: &str = "logweir_input_paused_connections";

fn restart_with_descriptors(server: &mut Server, limit: u32) {
    let (twin, mut shell) = (server.twin(), Command::new("sh"));
    shell.arg("-c").arg(format!("ulimit -n {limit} && exec \"$0\" \"$@\""));
    server.kill();
    server.restart_as(shell.arg(twin.get_program()).args(twin.get_args()));
}

#[test]
fn fifty_thousand_tags_queue_and_drain_with_few_descriptors() {
    let mock = MockBulk::down();
    let mut server = Server::with_output(mock.output(json!({})));
    restart_with_descriptors(&mut server, 128);
    let mut sender = server.connect();
    let tagged = |record: &Value| message(&format!("pod.{}", record["n"]), record);
    sender.write(&numbered(1..50_000).iter().flat_map(tagged).collect::<Vec<_>>());
    sender.send(&Frame::new("pod.0", &numbered(0..1)));

    restart_with_descriptors(&mut server, 128);
    mock.recover();
    server.drain();
    assert_each_once(&mock.stored(), 0..50_000);
}

#[test]
fn a_restart_on_a_large_backlog_holds_a_small_part_of_it() {
    const BACKLOG_MIB: u64 = 160;
    let mock = MockBulk::down();
    let mut server = Server::start(json!({
        "workers": 2,
        "buffer": { "max_memory": "8MiB" },
        "outputs": { "out": mock.output(json!({})) },
    }));
    let mebibyte = [bin(entries(&padded(0..16, 64 << 10)).concat())];
    let mut sender = server.connect();
    (0..BACKLOG_MIB).for_each(|_| sender.send(&Frame::of_parts("app", &mebibyte, json!({}))));
    server.kill();

    // The mock would keep all of it in memory.
    server.edit("logweir.yaml", |text| {
        let mut config: Value = serde_json::from_str(&text).unwrap();
        config["outputs"]["out"] = json!({ "stdout": {} });
        config.to_string()
    });
    server.restart();
    server.await_metric(DELIVERED, 16 * BACKLOG_MIB);
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak_mib = peak.unwrap().trim().parse::<u64>().unwrap() >> 10;
    assert!(peak_mib < BACKLOG_MIB / 2, "{peak_mib} MiB");
}

#[test]
fn senders_that_wait_together_share_syncs() {
    let mut server = Server::start(json!({}));
    let mut senders: Vec<_> =
        (0..100).map(|n| (server.connect(), Frame::new("app", &numbered(n..n + 1)))).collect();
    server.await_metric("logweir_input_connections", 100);
    // The frames are then all there at once, however slowly the test writes them.
    server.signal(Signal::STOP);
    senders.iter_mut().for_each(|(sender, frame)| sender.write(&frame.bytes));
    server.signal(Signal::CONT);
    for (sender, frame) in &mut senders {
        assert_eq!(sender.read(), Some(ack(&frame.chunk)));
    }
    assert_each_once(&server.printed(), 0..100);
    let syncs = server.metric(r#"logweir_queue_sync_seconds_count{queue="output.out"}"#);
    assert!((1..=50).contains(&syncs), "{syncs} syncs");
}

/// Sends the records until the server makes the sender wait, and then heals the mock.
fn stall_and_recover(server: &Server, mock: &MockBulk, records: &[Value], stalled: impl Fn()) {
    let frames: Vec<_> = records.chunks(100).map(|records| Frame::new("in", records)).collect();
    let mut sender = server.connect();
    let sending = std::thread::spawn(move || frames.iter().for_each(|frame| sender.send(frame)));
    stalled();
    server.await_metric(PAUSED, 1);
    mock.recover();
    sending.join().unwrap();
    server.drain();
}

#[test]
fn a_full_buffer_with_full_dead_letters_drains_and_no_script_runs_twice() {
    let mock = MockBulk::start();
    mock.answer(|request| {
        let refusal = |n| (n, 400, "strict_dynamic_mapping_exception");
        Reply::Refuse(request.numbers().into_iter().map(refusal).collect())
    });
    let code = "local calls = 0
        function count(tag, time, record)
          record.earlier_calls = calls
          calls = calls + 1
          return 2, time, record
        end";
    let server = Server::start(json!({
        "buffer": { "max_size": "1MiB" },
        "routes": { "main": [{ "lua": { "code": code, "call": "count" } }, { "to": "out" }] },
        "outputs": { "out": mock.output(json!({})) },
    }));
    stall_and_recover(&server, &mock, &padded(0..4000, 1000), || {
        server.await_metric(r#"logweir_queue_full{queue="dead-letters"}"#, 1);
        server.await_at_least("logweir_output_parked_records_total", 1);
    });
    let mut records = mock.stored();
    records.extend(server.dead_letters().iter().map(|letter| letter["record"].clone()));
    assert_each_once(&records, 0..4000);
    assert!(records.iter().all(|record| record["earlier_calls"] == record["n"]));
}

#[test]
fn retagged_records_outlast_a_stalled_output_with_little_memory() {
    let mock = MockBulk::down();
    let rule = json!({ "field": "n", "pattern": ".$", "tag": "digit.$0" });
    let server = Server::start(json!({
        "buffer": { "max_size": "1MiB", "max_memory": "256KiB" },
        "routes": { "main": [{ "match": "in", "rewrite_tag": [rule] }, { "to": "out" }] },
        "outputs": { "out": mock.output(json!({ "tag_key": "tag" })) },
    }));
    stall_and_recover(&server, &mock, &padded(0..100_000, 16), || {});
    let documents = mock.stored();
    assert_each_once(&documents, 0..100_000);
    let tag = |document: &Value| format!("digit.{}", document["n"].as_u64().unwrap() % 10);
    assert!(documents.iter().all(|document| document["tag"] == tag(document)));
}
