//! Neither a troubled index nor a backlog holds up the other records.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::records::{assert_each_once, merged, numbered, numbers, padded};
use crate::support::server::Server;
use crate::support::wait::wait_until;

#[test]
fn an_overloaded_index_is_parked_unsent_and_the_space_of_the_others_is_given_back() {
    let mock = MockBulk::start();
    mock.answer(|_| {
        Reply::Refuse((0..100).map(|n| (n, 429, "rejected_execution_exception")).collect())
    });
    let server = Server::start(json!({
        "buffer": { "max_size": "2MiB" },
        "outputs": { "out": mock.output(json!({ "index": "${tag}" })) },
    }));
    // The healthy index gets more than the buffer holds.
    for n in 0..100 {
        server.send("busy", &numbered(n..n + 1));
        server.send("healthy", &padded(100 + n * 50..150 + n * 50, 1000));
    }
    server.await_metric("logweir_output_delivered_records_total", 5000);
    assert!(server.metric("logweir_output_retried_records_total") < 100);
    assert!(server.metric("logweir_queue_bytes") < 500_000);

    mock.recover();
    server.drain();
    assert_each_once(&mock.stored(), 0..5100);
}

/// Sends one more record while a slow destination works off a backlog.
fn send_behind_a_backlog(workers: u64) -> (MockBulk, Server, Arc<Mutex<bool>>) {
    let mock = MockBulk::down();
    let pacing = json!({ "workers": workers, "batch": { "max_records": 1, "max_wait": "1ms" } });
    let server = Server::with_output(merged(mock.output(json!({})), &pacing));
    numbered(0..300).chunks(1).for_each(|record| server.send("app", record));
    // A backlog is what has waited for five seconds.
    std::thread::sleep(Duration::from_millis(5100));

    let is_slow = Arc::new(Mutex::new(true));
    let slow = is_slow.clone();
    mock.answer(move |_| {
        if *slow.lock() {
            std::thread::sleep(Duration::from_millis(200));
        }
        Reply::Accept
    });
    server.await_at_least("logweir_output_delivered_records_total", 2 * workers);
    server.send("app", &numbered(300..301));
    (mock, server, is_slow)
}

#[test]
fn after_an_outage_fresh_records_overtake_the_backlog() {
    let (mock, server, is_slow) = send_behind_a_backlog(4);
    wait_until("the fresh record", || numbers(&mock.stored()).contains(&300));
    assert!(mock.stored().len() < 250);
    *is_slow.lock() = false;
    server.drain();
    assert_each_once(&mock.stored(), 0..301);
}

#[test]
fn one_late_request_does_not_send_fresh_records_behind_the_backlog() {
    let (mock, server, _) = send_behind_a_backlog(4);
    let held = Arc::new(Mutex::new(vec![301, 302]));
    let holding = held.clone();
    mock.answer(move |request| {
        std::thread::sleep(Duration::from_millis(200));
        while holding.lock().contains(&request.numbers()[0]) {
            std::thread::sleep(Duration::from_millis(10));
        }
        Reply::Accept
    });
    numbered(301..303).chunks(1).for_each(|record| server.send("app", record));
    std::thread::sleep(Duration::from_millis(5100));
    // The other stays, since an empty queue is never behind.
    held.lock().remove(0);
    wait_until("the late record", || numbers(&mock.stored()).contains(&301));
    std::thread::sleep(Duration::from_millis(200));

    server.send("app", &numbered(303..304));
    wait_until("the fresh record", || numbers(&mock.stored()).contains(&303));
    assert!(mock.stored().len() < 250);
    held.lock().clear();
    mock.recover();
    server.drain();
    assert_each_once(&mock.stored(), 0..304);
}

#[test]
fn a_short_overload_does_not_send_fresh_records_behind_the_backlog() {
    let (mock, server, _) = send_behind_a_backlog(4);
    mock.answer(|_| Reply::Whole(429, ""));
    server.await_metric("logweir_output_up", 0);
    server.send("app", &numbered(301..302));
    mock.answer(|_| {
        std::thread::sleep(Duration::from_millis(200));
        Reply::Accept
    });
    wait_until("the fresh record", || numbers(&mock.stored()).contains(&301));
    assert!(mock.stored().len() < 250);
    mock.recover();
    server.drain();
    assert_each_once(&mock.stored(), 0..302);
}

#[test]
fn with_one_worker_nothing_overtakes() {
    let (mock, server, is_slow) = send_behind_a_backlog(1);
    *is_slow.lock() = false;
    server.drain();
    assert_eq!(mock.take_requests().last().unwrap().numbers(), [300]);
}
