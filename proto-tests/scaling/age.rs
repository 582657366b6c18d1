//! Connections end for their age, and nothing is lost or doubled by that.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::unrecognisable;
use crate::support::forward::{Sender, ack, message};
use crate::support::http::Client;
use crate::support::mock_bulk::MockBulk;
use crate::support::msgpack::pack;
use crate::support::records::{assert_each_once, numbered, padded};
use crate::support::server::{ANY_PORT, Server, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::{DEADLINE, wait_until};

const AGED: &str = "logweir_input_aged_connections_total";

fn ageing(kind: &str) -> Server {
    Server::with_input(kind, json!({ "max_connection_age": "300ms" }))
}

fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket
}

#[test]
fn a_sender_without_acks_may_write_long_after_the_half_close() {
    let pki = Pki::new();
    let settings = json!({ "max_connection_age": "300ms", "tls": pki.input_settings() });
    let mut server = Server::with_input("forward", settings);
    let mut sender = Sender::connect_tls(server.address("forward"), pki.client(None));
    sender.write(&message("app", &json!({ "n": 0 })));
    assert_eq!(sender.read(), None);
    // A frame that asks for an ack does not make it a sender that can be closed.
    sender.write(&unrecognisable(100..101).bytes);
    sleep(Duration::from_millis(1500));
    sender.write(&message("app", &json!({ "n": 1 })));
    assert_each_once(&server.await_printed(2), 0..2);
    assert_eq!(server.metric(AGED), 1);
    drop(sender);
    server.await_metric("logweir_input_connections", 0);
}

#[test]
fn a_frame_that_can_get_no_ack_is_left_to_its_resend_and_the_connection_is_closed() {
    let mut server = ageing("forward");
    let (mut sender, frame) = (server.connect(), unrecognisable(1..5));
    // A connection that has carried nothing does not age.
    sleep(Duration::from_millis(400));
    sender.send(&unrecognisable(0..1));
    assert_eq!(sender.read(), None);
    assert!(!sender.offer(&frame));
    server.await_metric("logweir_input_late_frames_total", 1);
    server.await_metric("logweir_input_connections", 0);
    assert_eq!(server.metric("logweir_input_records_total"), 1);
    assert_eq!(server.metric("logweir_input_refusals_total"), 0);
    server.connect().send(&frame);
    assert_each_once(&server.printed(), 0..5);
}

#[test]
fn a_sender_that_writes_ahead_of_its_acks_has_every_frame_stored() {
    let mut server = ageing("forward");
    let mut sender = server.connect();
    let frames = |numbers: std::ops::Range<u64>| -> Vec<_> {
        numbers.flat_map(|n| unrecognisable(n..n + 1).bytes).collect()
    };
    let (mut sent, mut acked) = (8, 0);
    sender.write(&frames(0..sent));
    while sender.read().is_some() {
        sender.write(&frames(sent..sent + 1));
        (sent, acked) = (sent + 1, acked + 1);
    }
    sender.write(&frames(sent..sent + 1));
    // logweir's own output writes ahead too, and sends such a frame again.
    let options = json!({ "chunk": "AAAAAAAAAAAAAAAAAAAAAA==\n" });
    sender.write(&pack(&json!(["app", 1, { "n": 0 }, options])));
    drop(sender);
    server.await_metric("logweir_input_connections", 0);
    assert_each_once(&server.await_printed(sent as usize + 1), 0..sent + 1);
    let late =
        |fate| server.metric(&format!(r#"logweir_input_late_frames_total{{fate="{fate}"}}"#));
    assert_eq!([late("stored"), late("left")], [sent + 1 - acked, 1]);
    assert_eq!(server.metric("logweir_input_records_total"), sent + 1);
}

#[test]
fn a_frame_that_waits_for_room_past_the_age_is_acked() {
    let mock = MockBulk::down();
    let server = Server::start(json!({
        "buffer": { "max_size": "1MiB" },
        "inputs": { "forward": { "forward": { "listen": ANY_PORT, "max_connection_age": "300ms" } } },
        "outputs": { "out": mock.output(json!({})) },
    }));
    server.send("app", &padded(0..1200, 1000));
    let frame = unrecognisable(1200..1210);
    let mut sender = server.connect();
    sender.write(&frame.bytes);
    server.await_metric("logweir_input_paused_connections", 1);
    sleep(Duration::from_millis(400));
    mock.recover();
    assert_eq!([sender.read(), sender.read()], [Some(ack(&frame.chunk)), None]);
    server.drain();
    assert_each_once(&mock.stored(), 0..1210);
}

#[test]
fn http_1_ends_with_an_answer_however_long_the_connection_has_been_idle() {
    let mut server = ageing("http");
    let mut socket = connect(server.address("http"));
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let mut answer = [0; 1000];
    let length = socket.read(&mut answer).unwrap();
    assert!(answer[..length].starts_with(b"HTTP/1.1 200"));

    let (client, url) = (Client::plain(), format!("http://{}/app", server.address("http")));
    let mut sent = 0;
    wait_until("the end to be announced", || {
        let (json, body) = ([("content-type", "application/json")], json!({ "n": sent }));
        let answer = client.request("POST", &url, &json, body.to_string().as_bytes()).unwrap();
        assert_eq!(answer.status, 200);
        sent += 1;
        answer.header("connection") == Some("close")
    });
    assert_each_once(&server.printed(), 0..sent);

    // On a slow machine the first answer was already the last.
    if !String::from_utf8_lossy(&answer).contains("connection: close") {
        sleep(Duration::from_millis(100));
        socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let mut rest = String::new();
        socket.read_to_string(&mut rest).unwrap();
        assert!(rest.contains("HTTP/1.1 200") && rest.contains("connection: close"), "{rest}");
    }
    assert_eq!(server.metric(AGED), 2);
}

#[test]
fn http_2_ends_with_a_goaway_that_leaves_room_for_requests_under_way() {
    const GOAWAY: u8 = 7;
    let server = ageing("otlp");
    let mut socket = connect(server.address("otlp"));
    let (preface, settings) = (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\0\0\0\x04\0\0\0\0\0");
    let get = |stream| [0, 0, 3, 1, 5, 0, 0, 0, stream, 0x82, 0x86, 0x84];
    socket.write_all(&[&preface[..], settings, &get(1)].concat()).unwrap();
    let mut frames = socket.try_clone().unwrap();
    let mut await_frame = |kind: u8, stream: u8| loop {
        let mut head = [0; 9];
        frames.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        frames.read_exact(&mut payload).unwrap();
        if (head[3], head[8]) == (kind, stream) {
            return payload;
        }
    };
    // Any stream may still start, and there is no error.
    assert_eq!(await_frame(GOAWAY, 0), [0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0]);
    socket.write_all(&get(3)).unwrap();
    await_frame(1, 3);
    assert_eq!(server.metric(AGED), 1);
}

#[test]
fn lines_are_stored_after_the_half_close() {
    let settings =
        json!({ "max_connection_age": "100ms", "idle_timeout": "50ms", "parsers": "json" });
    let mut server = Server::with_input("lines", settings);
    let mut socket = connect(server.address("lines"));
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    sleep(Duration::from_millis(200));
    numbered(0..3).iter().for_each(|record| writeln!(socket, "{record}").unwrap());
    assert_each_once(&server.await_printed(3), 0..3);
    assert_eq!(server.metric(AGED), 1);
}

#[test]
fn the_flag_serves_any_dialect_but_not_lines_nor_an_input_with_its_own_age() {
    let fluentd = "<source>\n@type forward\nbind 127.0.0.1\nport 0\n</source>\n\
        <source>\n@type forward\n@id own\nbind 127.0.0.1\nport 0\nmax_connection_age off\n</source>\n\
        <source>\n@type tcp\n@id text\ntag t\nbind 127.0.0.1\nport 0\n<parse>\n@type none\n</parse>\n</source>\n\
        <match **>\n@type stdout\n</match>\n";
    let fluent_bit = "[INPUT]\n name forward\n alias forward\n listen 127.0.0.1\n port 0\n\
        [INPUT]\n name forward\n alias own\n listen 127.0.0.1\n port 0\n max_connection_age off\n\
        [INPUT]\n name tcp\n alias text\n listen 127.0.0.1\n port 0\n\
        [OUTPUT]\n name stdout\n match *\n";
    for text in [fluentd, fluent_bit] {
        let mut server = Server::on_text(folder_with(&[]), text);
        server.stop();
        server.restart_as(server.twin().args(["--max-connection-age=200ms", "--http", ANY_PORT]));
        let greeted = |input| {
            let mut sender = Sender::connect(server.address(input));
            sender.write(&message("app", &json!({})));
            sender
        };
        let _others = ["own", "text"].map(greeted);
        assert_eq!([greeted("forward").read(), greeted("forward").read()], [None, None]);
        assert_eq!(server.metric(AGED), 2);
    }
}
