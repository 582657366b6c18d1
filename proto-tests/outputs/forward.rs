//! With logweir as the receiver.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::eager;
use crate::support::mock_bulk::MockBulk;
use crate::support::net::ReservedPort;
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{ANY_PORT, Server};
use crate::support::tls::Pki;

const FAILED: &str = "logweir_output_failed_requests_total";

fn forwarding(settings: Value) -> Server {
    Server::with_output(eager("forward", settings))
}

#[test]
fn records_arrive_unchanged_over_mutual_tls_with_a_login() {
    let pki = Pki::new();
    let input = json!({
        "tls": pki.mutual_input_settings(),
        "shared_key": "key",
        "users": [{ "username": "ann", "password": "sesame" }],
    });
    let mut receiver = Server::with_input("forward", input);
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|file| pki.path(file));
    let settings = json!({
        "servers": [receiver.address("forward")],
        "tls": { "ca": ca, "cert": cert, "key": key },
        "shared_key": "key",
        "username": "ann",
        "password": "sesame",
        "compression": "gzip",
    });
    let record = json!({ "big": u64::MAX, "float": 3.0, "none": null, "empty": {} });
    let mut direct = Server::start(json!({}));
    direct.send("a.b", std::slice::from_ref(&record));
    let expected = direct.printed();
    for (ack, keepalive) in [(true, true), (false, false), (false, true)] {
        let more = json!({ "ack": ack, "keepalive": keepalive });
        let sender = forwarding(crate::support::records::merged(settings.clone(), &more));
        for _ in 0..2 {
            sender.send("a.b", std::slice::from_ref(&record));
            assert_eq!(receiver.await_printed(1), expected);
        }
        sender.drain();
        assert_eq!(sender.metric(FAILED), 0);
    }
}

#[test]
fn a_server_that_refuses_or_cannot_be_trusted_gets_nothing_and_nothing_is_lost() {
    let (pki, other) = (Pki::new(), Pki::new());
    let secure = Server::with_input("forward", json!({ "tls": pki.input_settings() }));
    let keyed = Server::with_input("forward", json!({ "shared_key": "key" }));
    let (tls, plain) = (secure.address("forward"), keyed.address("forward"));
    let misnamed = json!([{ "address": tls, "tls_name": "other.test" }]);
    for (settings, complaint) in [
        (
            json!({ "servers": [tls], "tls": { "ca": other.path("ca.pem") } }),
            "no trusted authority",
        ),
        (json!({ "servers": misnamed, "tls": { "ca": pki.path("ca.pem") } }), "not valid for name"),
        (json!({ "servers": [plain], "shared_key": "guess-5" }), "the server refused"),
        (json!({ "servers": [plain], "ack": false, "keepalive": false }), "wants a shared key"),
    ] {
        let sender = forwarding(settings);
        sender.send("app", &numbered(0..1));
        sender.await_at_least(FAILED, 2);
        assert!(
            sender.log().contains(complaint) && !sender.log().contains("guess-5"),
            "{}",
            sender.log()
        );
        assert_eq!(sender.metrics().queued(), 1);
    }
    let lenient = json!({ "ca": pki.path("ca.pem"), "verify_name": false });
    let sender = forwarding(json!({ "servers": misnamed, "tls": lenient }));
    sender.send("app", &numbered(0..1));
    sender.drain();
}

#[test]
fn a_standby_stands_in_until_the_server_is_back() {
    let (port, mut standby) = (ReservedPort::new(), Server::start(json!({})));
    let servers =
        json!([port.address(), { "address": standby.address("forward"), "standby": true }]);
    let sender = forwarding(json!({ "servers": servers, "sit_out": "1ms" }));
    let send = |numbers| {
        sender.send("app", &numbered(numbers));
        sender.drain();
    };
    send(0..5);
    let mut regular = Server::with_input("forward", json!({ "listen": port.address() }));
    send(5..10);
    assert_each_once(&regular.printed(), 5..10);
    regular.kill();
    send(10..15);
    assert_each_once(&standby.printed(), (0..5).chain(10..15));
    assert_eq!((sender.metric("logweir_forward_server_up"), sender.metric(FAILED)), (1, 0));
}

#[test]
fn a_resend_after_a_lost_ack_and_a_crash_is_indexed_once() {
    let index = MockBulk::start();
    let receiver = Server::with_output(index.output(json!({})));
    let relay = TcpListener::bind(ANY_PORT).unwrap();
    // Whole seconds leave only the chunk id to tell a resend by.
    let settings = json!({ "servers": [relay.local_addr().unwrap()], "whole_seconds": true });
    let mut sender = forwarding(settings);
    let connect = |passes_acks: bool| {
        let mut from = relay.accept().unwrap().0;
        let mut to = TcpStream::connect(receiver.address("forward")).unwrap();
        let (mut back, mut acks) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        if passes_acks {
            std::thread::spawn(move || std::io::copy(&mut acks, &mut back));
        } else {
            acks.read_exact(&mut [0]).unwrap();
        }
    };
    sender.send("app", &numbered(0..10));
    connect(false);
    sender.send("app", &numbered(10..20));
    assert_eq!(sender.metrics().queued(), 20);
    sender.kill();
    sender.restart();
    connect(true);
    sender.drain();
    receiver.drain();
    assert_eq!(receiver.metric("logweir_opensearch_duplicates_total"), 10);
    assert_each_once(&index.stored(), 0..20);
}

#[test]
fn otlp_records_keep_their_surroundings() {
    let (mut direct, mut receiver) = (Server::start(json!({})), Server::start(json!({})));
    let sender = forwarding(json!({ "servers": [receiver.address("forward")] }));
    let resource = |name: &str| {
        json!({
            "resource": { "attributes": [{ "key": "service.name", "value": { "stringValue": name } }] },
            "scopeLogs": [{ "logRecords": [{
                "timeUnixNano": "1700000000123456789",
                "severityText": "WARN",
                "body": { "stringValue": "low" },
            }] }],
        })
    };
    let request = json!({ "resourceLogs": [resource("a"), resource("b")] }).to_string();
    for server in [&direct, &sender] {
        let url = format!("http://{}/v1/logs", server.address("otlp"));
        let headers = [("content-type", "application/json")];
        crate::support::http::Client::plain()
            .request("POST", &url, &headers, request.as_bytes())
            .unwrap();
    }
    assert_eq!(receiver.await_printed(2), direct.await_printed(2));
}
