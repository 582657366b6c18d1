use std::io::Write;
use std::net::{TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};

use super::{full_server, server_with, timeless};
use crate::support::forward::Sender;
use crate::support::net::ReservedPort;
use crate::support::records::{assert_each_once, numbered, to_json_lines};
use crate::support::server::{ANY_PORT, folder_with};
use crate::support::tls::Pki;

pub fn send_datagram(address: &str, text: &str) {
    UdpSocket::bind(ANY_PORT).unwrap().send_to(text.as_bytes(), address).unwrap();
}

fn messages(documents: &[Value]) -> Vec<&str> {
    crate::support::records::sorted_texts(documents, "message")
}

#[test]
fn a_datagram_gets_its_tag_and_fields_or_becomes_a_dead_letter() {
    let keys = json!({ "severity_key": "level", "facility_key": "facility", "source_address_key": "from" });
    let mut server = server_with("syslog", keys);
    send_datagram(server.address("syslog"), "private text");
    send_datagram(server.address("syslog"), "<134>Jan  4 15:00:01 haproxy[9]: 192.0.2.1:5 in\n");
    assert_eq!(
        timeless(server.await_printed(1)),
        [
            json!({ "tag": "syslog.local0.info", "ident": "haproxy", "pid": "9", "message": "192.0.2.1:5 in",
            "level": "info", "facility": "local0", "from": "127.0.0.1" })
        ]
    );
    server.expect_rejected_record("syslog", "unmatched", "does not have the input's format");
    assert!(!server.log().contains("private"));
    server.stop();
    assert_eq!(server.dead_letters()[0]["record"]["entry"], "private text");
}

#[test]
fn counted_and_delimited_messages_share_a_tls_connection() {
    let pki = Pki::new();
    let mut server = server_with("syslog", json!({ "tls": pki.input_settings() }));
    let mut sender = Sender::connect_tls(server.address("syslog"), pki.client(None));
    for piece in ["<6>one\n1", "2 <6>two\nlines", "8 <6>three\n<6>fo", "ur\r\n"] {
        sender.write(piece.as_bytes());
    }
    assert_eq!(messages(&server.await_printed(4)), ["four", "one", "three", "two\nlines"]);
}

#[test]
fn long_messages_arrive_whole_and_overlong_ones_harm_only_themselves() {
    let mut server = server_with("lines", json!({ "max_record_size": "5MiB", "delimiter": "||" }));
    let (long, overlong) = ("x".repeat(5 << 20), "y".repeat(11 << 20));
    let mut sender = TcpStream::connect(server.address("lines")).unwrap();
    sender.write_all(format!("a||{overlong}||{long}||b").as_bytes()).unwrap();
    drop(sender);
    assert!(messages(&server.await_printed(3)) == ["a", "b", &long]);
    server.stop();
    let parts = server.dead_letters();
    let parts = parts.iter().map(|letter| letter["record"]["entry"].as_str().unwrap());
    assert!(parts.collect::<String>() == overlong);
}

#[test]
fn what_was_written_before_a_shutdown_is_stored() {
    let mut server = server_with("lines", json!({ "parsers": ["json"] }));
    let mut sender = TcpStream::connect(server.address("lines")).unwrap();
    sender.write_all(to_json_lines(&numbered(0..50_000)).as_bytes()).unwrap();
    server.stop();
    assert_each_once(&crate::support::records::from_json_lines(&server.take_output()), 0..50_000);
}

#[test]
fn a_full_queue_holds_back_a_connection_and_refuses_only_its_own_datagrams() {
    let (down, tcp) = (ReservedPort::new(), json!({ "listen": ANY_PORT, "protocol": "tcp" }));
    let inputs = json!({ "udp": { "syslog": { "listen": ANY_PORT } }, "tcp": { "syslog": tcp } });
    let mut server = full_server(inputs, &down);
    let mut sender = TcpStream::connect(server.address("tcp")).unwrap();
    sender.write_all(b"<3>waits\n").unwrap();
    server.await_metric(r#"logweir_input_paused_connections{input="tcp"}"#, 1);
    send_datagram(server.address("udp"), "<3>refused");
    send_datagram(server.address("udp"), "<6>passes");
    server.await_metric(r#"logweir_input_records_total{input="udp"}"#, 1);
    assert_eq!(
        server.metric(r#"logweir_input_refusals_total{input="udp",reason="buffer_full"}"#),
        1
    );
    assert_eq!(server.metric(r#"logweir_input_records_total{input="tcp"}"#), 0);
    server.stop();
    assert!(server.take_output().contains("passes"));
    assert!(server.tool(&["buffer", "cat", "--tag", "**.err"]).expect_success().contains("waits"));
}

#[test]
fn a_unix_socket_gets_its_permissions_and_survives_a_kill() {
    let folder = folder_with(&[]);
    let path = folder.path().join("run/log");
    let listen = format!("unix:{}", path.display());
    let mut server = server_with("syslog", json!({ "listen": listen, "socket_mode": "0660" }));
    server.kill();
    server.restart();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    UnixDatagram::unbound().unwrap().send_to(b"<14>Jan  4 15:00:01 app: local", &path).unwrap();
    assert_eq!(messages(&server.await_printed(1)), ["local"]);
    server.stop();
    assert!(!path.exists());
}

#[test]
fn a_reload_keeps_the_socket_and_only_listed_senders_get_in() {
    let mut server = server_with("syslog", json!({ "allow": ["192.0.2.0/255.255.255.0"] }));
    let address = server.address("syslog").to_owned();
    send_datagram(&address, "<6>refused");
    server.expect_refusal("syslog", "unauthorized", "not allowed");
    let settings = json!({ "listen": ANY_PORT, "allow": ["localhost"] });
    server.reload_with(json!({ "inputs": { "syslog": { "syslog": settings } } }));
    send_datagram(&address, "<6>taken");
    assert_eq!(messages(&server.await_printed(1)), ["taken"]);
}
