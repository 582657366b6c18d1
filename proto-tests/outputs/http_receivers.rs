//! The output `http` against real receivers.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use super::eager;
use crate::support::environment::peer;
use crate::support::haproxy::Haproxy;
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::Process;
use crate::support::records::{assert_each_once, from_json_lines, merged, numbered};
use crate::support::server::{Server, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::{wait_for, wait_until};

/// Sends the numbers below 100 with each of these settings, a hundred higher each time.
fn send_with_each(common: &Value, variants: &[Value]) {
    for (first, variant) in (0..).step_by(100).zip(variants) {
        let server = Server::with_output(eager("http", merged(common.clone(), variant)));
        server.send("app", &numbered(first..first + 100));
        server.drain();
        assert_eq!(server.dead_letters(), [] as [Value; 0]);
    }
}

#[test]
fn logweir_takes_each_body_through_haproxy_with_a_client_certificate() {
    let (pki, port) = (Pki::new(), ReservedPort::new());
    let mut receiver = Server::with_input("http", json!({}));
    let both =
        ["server.pem", "server.key"].map(|it| std::fs::read_to_string(pki.path(it)).unwrap());
    std::fs::write(pki.path("both.pem"), both.concat()).unwrap();
    let sections = format!(
        "listen tls\n  mode http\n  bind {} ssl crt {} ca-file {} verify required\n  \
         http-request deny unless {{ req.hdr(authorization) -m str 'Basic YW5uOnNlc2FtZQ==' }}\n  \
         server logweir {}",
        port.address(),
        pki.path("both.pem").display(),
        pki.path("ca.pem").display(),
        receiver.address("http"),
    );
    let Some(_proxy) = Haproxy::start(&sections) else { return };
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|file| pki.path(file));
    let common = json!({
        "url": format!("https://{}/copy/${{tag}}", port.address()),
        "tls": { "ca": ca, "cert": cert, "key": key },
        "username": "ann",
        "password": "sesame",
        "id_key": "id",
    });
    let variants = [
        json!({ "compression": "gzip" }),
        json!({ "body": "json_array", "compression": "zstd" }),
        json!({ "body": "json_stream" }),
        json!({ "body": "msgpack" }),
    ];
    send_with_each(&common, &variants);
    let documents = receiver.await_printed(400);
    assert_each_once(&documents, 0..400);
    assert!(documents.iter().all(|it| it["tag"] == "copy.app" && it["id"].is_string()));
}

fn assert_peer_takes(tool: &str, flags: &[&str], config: &str, variants: &[Value]) {
    let (Some(program), port) = (peer(tool), ReservedPort::new()) else { return };
    let config = config.replace("PORT", &port_of(&port.address()).to_string());
    let folder = folder_with(&[("peer.conf", &config)]);
    let mut command = Command::new(program);
    let process =
        Process::spawn(command.args(flags).args(["-c", "peer.conf"]).current_dir(&folder));
    wait_until("the receiver", || TcpStream::connect(port.address()).is_ok());
    send_with_each(&json!({ "url": format!("{}/${{tag}}", port.url()) }), variants);
    let count = variants.len() * 100;
    let documents = wait_for("the records", || {
        let printed = process.lines_from(0);
        let lines: String =
            printed.split_inclusive('\n').filter(|it| it.starts_with('{')).collect();
        Some(from_json_lines(&lines)).filter(|documents| documents.len() >= count)
    });
    assert_each_once(&documents, 0..count as u64);
}

#[test]
fn fluentd_takes_lines_arrays_and_msgpack() {
    let config = "<source>\n@type http\nbind 127.0.0.1\nport PORT\n</source>\n\
        <match app>\n@type stdout\n<format>\n@type json\n</format>\n</match>\n";
    let variants = [
        json!({ "compression": "gzip" }),
        json!({ "body": "json_array" }),
        json!({ "body": "msgpack" }),
    ];
    assert_peer_takes("FLUENTD", &["--no-supervisor", "-q"], config, &variants);
}

#[test]
fn fluent_bit_takes_arrays_and_streams() {
    let config = "[SERVICE]\n  flush 0.1\n[INPUT]\n  name http\n  listen 127.0.0.1\n  port PORT\n\
        [OUTPUT]\n  name stdout\n  match app\n  format json_lines\n";
    let variants =
        [json!({ "body": "json_array", "compression": "gzip" }), json!({ "body": "json_stream" })];
    assert_peer_takes("FLUENT_BIT", &["-q"], config, &variants);
}
