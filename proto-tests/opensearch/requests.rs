//! How bulk requests are cut, paced and secured.

use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::records::{assert_each_once, merged, numbered, padded};
use crate::support::server::Server;
use crate::support::tls::Pki;
use crate::support::wait::{assert_becomes, wait_until};

fn paced(mock: &MockBulk, pacing: Value) -> Server {
    Server::with_output(merged(mock.output(json!({})), &pacing))
}

#[test]
fn a_full_batch_is_sent_without_waiting_for_the_time() {
    let mock = MockBulk::start();
    let server = paced(&mock, json!({ "batch": { "max_size": "64KiB", "max_wait": "1h" } }));
    padded(0..1000, 1000).chunks(20).for_each(|records| server.send("app", records));
    server.await_at_least("logweir_output_delivered_records_total", 800);
    for request in mock.take_requests() {
        // A request ends with the record that fills it.
        assert!(request.body.len() <= (64 << 10) + 1200, "{} bytes", request.body.len());
        assert_eq!(request.headers["content-type"], "application/x-ndjson");
    }
}

#[test]
fn small_frames_gather_until_a_batch_has_its_records() {
    let mock = MockBulk::start();
    let server = paced(&mock, json!({ "batch": { "max_records": 10, "max_wait": "1h" } }));
    numbered(0..30).chunks(1).for_each(|record| server.send("app", record));
    server.drain();
    let sizes: Vec<_> = mock.take_requests().iter().map(|request| request.ids.len()).collect();
    assert_eq!(sizes, [10, 10, 10]);
}

#[test]
fn a_lone_record_is_sent_when_its_time_is_up() {
    let mock = MockBulk::start();
    let server = paced(&mock, json!({ "batch": {} }));
    server.send("app", &numbered(0..1));
    server.drain();
    assert_each_once(&mock.stored(), 0..1);
}

#[test]
fn as_many_requests_are_in_flight_as_there_are_workers() {
    let (mock, gate) = (MockBulk::start(), Arc::new(Mutex::new(())));
    let (closed, waiting) = (gate.lock(), gate.clone());
    mock.answer(move |_| {
        drop(waiting.lock());
        Reply::Accept
    });
    let server = paced(&mock, json!({ "workers": 3, "batch": { "max_records": 10 } }));
    numbered(0..100).chunks(10).for_each(|records| server.send("app", records));
    let mut in_flight = 0;
    assert_becomes("the requests in flight", 3, || {
        in_flight += mock.take_requests().len();
        in_flight
    });
    drop(closed);
    server.drain();
    assert_each_once(&mock.stored(), 0..100);
}

#[test]
fn overload_lowers_the_requests_in_flight_and_good_answers_restore_them() {
    const LIMIT: &str = "logweir_output_request_limit";
    let mock = MockBulk::start();
    let server = paced(&mock, json!({ "batch": { "max_records": 10 } }));
    assert_eq!(server.metric(LIMIT), 4);
    mock.answer(|_| Reply::Whole(429, ""));
    server.send("app", &numbered(0..200));
    server.await_metric(LIMIT, 1);
    mock.recover();
    server.drain();
    assert_eq!(server.metric(LIMIT), 4);
    assert_each_once(&mock.stored(), 0..200);
}

#[test]
fn retry_after_holds_back_every_worker() {
    let (mock, arrivals) = (MockBulk::start(), Arc::new(Mutex::new(Vec::new())));
    let noted = arrivals.clone();
    mock.answer(move |_| {
        let mut noted = noted.lock();
        noted.push(Instant::now());
        if noted.len() == 1 { Reply::Later(3) } else { Reply::Accept }
    });
    let server = paced(&mock, json!({}));
    server.send("app", &numbered(0..1));
    server.await_metric("logweir_output_failed_requests_total", 1);
    server.send("app", &numbered(1..2));
    server.drain();
    assert_each_once(&mock.stored(), 0..2);
    let arrivals = arrivals.lock();
    assert!(arrivals[1] - arrivals[0] >= Duration::from_secs(3));
}

/// As when a name moves to another address, and the old one drops packets.
#[test]
fn one_timeout_ends_the_use_of_all_old_connections() {
    let (mock, all_open) = (MockBulk::start(), Barrier::new(3));
    mock.answer(move |_| {
        all_open.wait();
        Reply::Accept
    });
    let pacing = json!({ "workers": 3, "batch": { "max_records": 1 } });
    let server = Server::with_output(merged(mock.output(json!({ "timeout": "3s" })), &pacing));
    numbered(0..3).chunks(1).for_each(|record| server.send("app", record));
    server.drain();

    let old = mock.take_requests().iter().map(|request| request.connection).max().unwrap();
    mock.answer(
        move |request| if request.connection <= old { Reply::Withhold } else { Reply::Accept },
    );
    server.send("app", &numbered(3..4));
    server.drain();
    assert_eq!(mock.take_requests().iter().filter(|request| request.connection <= old).count(), 1);
}

#[test]
fn requests_are_shared_among_the_nodes() {
    let nodes = [MockBulk::start(), MockBulk::start()];
    let urls = nodes.each_ref().map(|node| &node.url);
    let server = Server::with_output(nodes[0].output(json!({ "urls": urls })));
    for record in numbered(0..6) {
        server.send("app", &[record]);
        server.drain();
    }
    assert_eq!(nodes.each_ref().map(|node| node.stored().len()), [3, 3]);
}

#[test]
fn basic_auth_comes_from_the_settings_or_the_url_and_stays_out_of_the_log() {
    let mock = MockBulk::start();
    let with_login = mock.url.replace("://", "://alice:p%40ss-word@");
    for settings in [
        json!({ "username": "alice", "password": "p@ss-word", "compression": "gzip" }),
        json!({ "urls": [with_login] }),
    ] {
        mock.answer_once(Reply::Whole(401, ""));
        let server = Server::with_output(mock.output(settings.clone()));
        server.send("app", &numbered(0..1));
        server.drain();
        let request = &mock.take_requests()[1];
        assert_eq!(request.headers["authorization"], "Basic YWxpY2U6cEBzcy13b3Jk");
        let encoding = request.headers.get("content-encoding");
        assert_eq!(encoding.map(String::as_str), settings["compression"].as_str());
        assert!(server.log().contains("401") && !server.log().contains("ss-word"));
    }
}

#[test]
fn tls_needs_a_trusted_server_and_shows_the_client_certificate() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let identity = json!({ "cert": pki.path("client.pem"), "key": pki.path("client.key") });
    let with = |more| merged(identity.clone(), &more);
    for (tls, delivered) in [
        (with(json!({ "ca": pki.path("ca.pem") })), 1),
        (with(json!({ "verify": false })), 1),
        (with(json!({ "ca": stranger.path("ca.pem") })), 0),
        (json!({ "ca": pki.path("ca.pem") }), 0),
    ] {
        let mock = MockBulk::with_tls(pki.mutual_server());
        let server = Server::with_output(mock.output(json!({ "tls": tls })));
        server.send("app", &numbered(0..1));
        wait_until("the first request to end", || {
            server.metrics().queued() == 0 || server.metric("logweir_output_up") == 0
        });
        assert_eq!(mock.stored().len() as u64, delivered, "{tls}");
        assert_eq!(server.metrics().queued(), 1 - delivered, "{tls}");
    }
}
