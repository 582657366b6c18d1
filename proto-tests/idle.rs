//! Connections that fall silent.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::forward::{Frame, ack, message};
use crate::support::mock_bulk::MockBulk;
use crate::support::records::{numbered, numbers, padded};
use crate::support::server::{ANY_PORT, Server};
use crate::support::wait::DEADLINE;

const CONNECTIONS: &str = "logweir_input_connections";

fn impatient(kind: &str) -> Server {
    Server::with_input(kind, json!({ "idle_timeout": "500ms" }))
}

#[test]
fn an_idle_sender_without_acks_is_half_closed_and_loses_nothing() {
    let mut server = impatient("forward");
    let mut sender = server.connect();
    sender.write(&message("app", &json!({ "n": 0 })));
    assert_eq!(sender.read(), None);
    sender.write(&message("app", &json!({ "n": 1 })));
    assert_eq!(numbers(&server.await_printed(2)), [0, 1]);
}

#[test]
fn an_idle_sender_with_acks_is_closed() {
    let server = impatient("forward");
    let mut sender = server.connect();
    sender.send(&Frame::new("app", &numbered(0..1)));
    server.await_metric(CONNECTIONS, 0);
    assert_eq!(server.metric("logweir_input_refusals_total"), 0);
}

#[test]
fn silent_peers_do_not_keep_the_last_places() {
    let server =
        Server::with_input("forward", json!({ "idle_timeout": "500ms", "max_connections": 2 }));
    let _silent = [server.connect(), server.connect()];
    server.await_metric(CONNECTIONS, 2);
    server.send("app", &numbered(0..1));
}

#[test]
fn silence_inside_a_frame_is_a_refusal() {
    let server = impatient("forward");
    let mut sender = server.connect();
    sender.write(&Frame::new("app", &numbered(0..10)).bytes[..20]);
    server.await_metric(r#"logweir_input_refusals_total{reason="idle"}"#, 1);
    server.await_metric(CONNECTIONS, 0);
    assert!(server.log().contains("idle_timeout") && server.log().contains("peer=127.0.0.1"));
}

#[test]
fn a_sender_that_waits_for_room_is_not_idle() {
    let mock = MockBulk::down();
    let server = Server::start(json!({
        "buffer": { "max_size": "1MiB" },
        "inputs": { "forward": { "forward": { "listen": ANY_PORT, "idle_timeout": "1s" } } },
        "outputs": { "out": mock.output(json!({})) },
    }));
    server.send("app", &padded(0..1100, 1000));
    let (mut sender, frame) = (server.connect(), Frame::new("app", &numbered(0..1)));
    sender.write(&frame.bytes);
    server.await_metric("logweir_input_paused_connections", 1);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    mock.recover();
    assert_eq!(sender.read(), Some(ack(&frame.chunk)));
}

#[test]
fn an_http_connection_without_a_request_is_closed() {
    let server = impatient("otlp");
    let http2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let starts: [&[u8]; 4] =
        [b"", b"POST /v1/logs HTTP/1.1\r\nHo", b"GET / HTTP/1.1\r\n\r\n", http2];
    let sockets = starts.map(|start| {
        let mut socket = TcpStream::connect(server.address("otlp")).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.write_all(start).unwrap();
        socket
    });
    for (mut socket, start) in sockets.into_iter().zip(starts) {
        assert!(socket.read_to_end(&mut Vec::new()).is_ok(), "{}", start.escape_ascii());
    }
}
