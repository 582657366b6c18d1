//! The real Fluentd and Fluent Bit as receivers of `forward`.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use super::eager;
use crate::support::environment::peer;
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::Process;
use crate::support::records::{assert_each_once, merged, numbered};
use crate::support::server::{Server, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::{assert_becomes, wait_until};

const FLUENTD: &str = "<source>
  @type forward
  bind 127.0.0.1
  port PORT
  <transport tls>
    cert_path PKI/server.pem
    private_key_path PKI/server.key
    ca_path PKI/ca.pem
    client_cert_auth true
  </transport>
  <security>
    self_hostname receiver
    shared_key key
    user_auth true
    <user>
      username ann
      password sesame
    </user>
  </security>
</source>
<match app.*>
  @type stdout
  format json
</match>
";

const FLUENT_BIT: &str = "[SERVICE]
    flush 0.2
[INPUT]
    name forward
    listen 127.0.0.1
    port PORT
    tls on
    tls.ca_file PKI/ca.pem
    tls.crt_file PKI/server.pem
    tls.key_file PKI/server.key
    shared_key key
    security.users ann sesame
[OUTPUT]
    name stdout
    match app.*
    format json_lines
";

fn receives_everything(program: &mut Command, config: &str) {
    let (pki, port) = (Pki::new(), ReservedPort::new());
    let config = config
        .replace("PORT", &port_of(&port.address()).to_string())
        .replace("PKI/", pki.path("").to_str().unwrap());
    let folder = folder_with(&[("receiver.conf", &config)]);
    let receiver = Process::spawn(program.current_dir(&folder).args(["-c", "receiver.conf"]));
    wait_until("the receiver", || TcpStream::connect(port.address()).is_ok());
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|file| pki.path(file));
    let usual = json!({
        "servers": [port.address()],
        "tls": { "ca": ca, "cert": cert, "key": key },
        "shared_key": "key",
        "username": "ann",
        "password": "sesame",
    });
    let printed = || -> Vec<Value> {
        receiver.lines_from(0).lines().filter_map(|line| line.parse().ok()).collect()
    };
    let mut sent = 0;
    for settings in [
        json!({}),
        json!({ "compression": "gzip", "keepalive": false }),
        json!({ "ack": false, "keepalive": false, "whole_seconds": true }),
        json!({ "ack": false, "compression": "gzip" }),
    ] {
        let mut output = eager("forward", merged(usual.clone(), &settings));
        output["batch"]["max_wait"] = json!("300ms");
        let sender = Server::with_output(output);
        for frame in 0..150 {
            sender.send(&format!("app.{}", frame % 3), &numbered(sent..sent + 4));
            sent += 4;
        }
        sender.drain();
        assert_becomes("the receiver's count", sent, || printed().len() as u64);
        assert_eq!(sender.metric("logweir_output_failed_requests_total"), 0, "{settings}");
    }
    assert_each_once(&printed(), 0..sent);
}

#[test]
fn fluentd_receives_everything() {
    let Some(program) = peer("FLUENTD") else { return };
    receives_everything(Command::new(program).args(["--no-supervisor", "-q"]), FLUENTD);
}

#[test]
fn fluent_bit_receives_everything() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    receives_everything(&mut Command::new(program), FLUENT_BIT);
}
