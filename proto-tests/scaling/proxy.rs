//! The PROXY protocol.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::forward::{Frame, Login, Sender};
use crate::support::haproxy::Haproxy;
use crate::support::http::Client;
use crate::support::net::ReservedPort;
use crate::support::records::{merged, numbered, sorted_texts};
use crate::support::server::{ANY_PORT, Server, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::assert_becomes;

const HEADER: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 24224\r\n";

#[test]
fn haproxy_names_the_sender_before_tls_and_its_checks_are_no_refusals() {
    let pki = Pki::new();
    let input = |kind: &str, more| {
        let settings = json!({ "listen": ANY_PORT, "proxy_protocol": "127.0.0.0/8", "source_address_key": "from" });
        json!({ kind: merged(settings, &more) })
    };
    let mut server = Server::start(json!({ "inputs": {
        "forward": input("forward", json!({ "tls": pki.input_settings() })),
        "http": input("http", json!({})),
        "lines": input("lines", json!({})),
    } }));
    for version in ["send-proxy", "send-proxy-v2"] {
        let fronts = ["forward", "http", "lines"].map(|input| (input, ReservedPort::new()));
        let section = |(input, front): &(&str, ReservedPort)| {
            format!(
                "listen {input}\n bind {}\n tcp-request connection set-src ipv4(192.0.2.7)\n \
                 server one {} {version} check inter 100\n",
                front.address(),
                server.address(input)
            )
        };
        let Some(balancer) = Haproxy::start(&fronts.iter().map(section).collect::<String>()) else {
            return;
        };
        assert_becomes("passed checks", 3, || {
            balancer.ask("show stat").unwrap().matches(",L4OK,").count()
        });
        let [forward, http, lines] = fronts.each_ref().map(|(_, front)| front.address());
        Sender::connect_tls(&forward, pki.client(None)).send(&Frame::new("app", &numbered(0..1)));
        let (url, json) = (format!("http://{http}/app"), [("content-type", "application/json")]);
        assert_eq!(Client::plain().request("POST", &url, &json, b"{}").unwrap().status, 200);
        writeln!(TcpStream::connect(lines).unwrap(), "text").unwrap();
        assert_eq!(sorted_texts(&server.await_printed(3), "from"), ["192.0.2.7"; 3]);
    }
    assert_eq!(server.metric("logweir_input_refusals_total"), 0, "{}", server.log());
}

#[test]
fn a_connection_without_a_header_or_from_elsewhere_is_refused() {
    let cases = [
        ("forward", json!(true), &b"\x93\xa1a\x01\x80"[..], "does not start with a PROXY header"),
        ("otlp", json!(true), b"POST /v1/logs HTTP/1.1\r\n", "does not start with a PROXY header"),
        ("lines", json!(["192.0.2.0/24", "::1"]), HEADER, "in none of the networks"),
    ];
    for (kind, setting, start, cause) in cases {
        let server = Server::with_input(kind, json!({ "proxy_protocol": setting }));
        drop(TcpStream::connect(server.address(kind)));
        let mut socket = TcpStream::connect(server.address(kind)).unwrap();
        socket.write_all(start).unwrap();
        server.expect_refusal(kind, "proxy", cause);
        assert!(!matches!(socket.read(&mut [0]), Ok(1..)));
    }
}

#[test]
fn access_rules_and_the_log_see_the_named_sender() {
    let server = Server::with_input(
        "forward",
        json!({
            "proxy_protocol": true,
            "shared_key": "key",
            "allow_anonymous": false,
            "clients": [{ "network": "192.0.2.7" }],
        }),
    );
    let is_let_in = |header: &[u8]| {
        let mut sender = server.connect();
        sender.write(header);
        sender.shake_hands(Login::with_key("key")).is_ok()
    };
    assert!(is_let_in(HEADER));
    assert!(!is_let_in(b"PROXY TCP6 2001:db8::8 ::1 4000 24224\r\n"));
    assert_becomes("the log", true, || server.log().contains("[2001:db8::8]:4000"));
    assert!(!is_let_in(b"PROXY UNKNOWN\r\n"));
}

#[test]
fn imported_files_can_turn_it_on() {
    let fluentd = "<source>\n@type forward\nbind 127.0.0.1\nport 0\nproxy_protocol true\n</source>\n\
        <match **>\n@type stdout\n</match>\n";
    let fluent_bit = "[INPUT]\n name forward\n alias forward\n listen 127.0.0.1\n port 0\n \
        proxy_protocol 192.0.2.0/24, 127.0.0.1\n[OUTPUT]\n name stdout\n match *\n";
    for text in [fluentd, fluent_bit] {
        let server = Server::on_text(folder_with(&[]), text);
        let frame = Frame::new("app", &numbered(0..1));
        assert!(!server.connect().offer(&frame));
        let mut sender = server.connect();
        sender.write(HEADER);
        sender.send(&frame);
    }
}
