//! The parameters of Fluentd's `forward` and `unix` sources.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::{Value, json};

use super::queued;
use crate::support::environment::peer;
use crate::support::forward::{Frame, Login, Sender, ack};
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::Process;
use crate::support::records::{assert_recent, numbered, padded};
use crate::support::server::{Server, folder_with};
use crate::support::tls::Pki;

fn with_source(lines: &str, down: &ReservedPort) -> Server {
    super::with_fluentd_sources(&format!("<source>\n@id forward\n{lines}\n</source>"), down)
}

const FORWARD: &str = "@type forward\nbind 127.0.0.1\nport 0";

#[test]
fn records_get_the_tag_and_the_sender_and_a_large_chunk_is_left_out() {
    let down = ReservedPort::new();
    let keys = "source_address_key from\nsource_hostname_key host\nchunk_size_limit 8k\nchunk_size_warn_limit 1k";
    let server = with_source(&format!("{FORWARD}\ntag own\nadd_tag_prefix edge\n{keys}"), &down);
    let mut sender = server.connect();
    sender.write(&Frame::new("a", &padded(0..10, 1000)).bytes);
    sender.send(&Frame::new("a", &[json!({ "from": "me", "n": 1 })]));
    assert!(server.log().contains("gets no ack"));
    assert!(server.log().contains("over warn_of_frames_over"));
    let [letter] = &queued(&server, 1)[..] else { panic!() };
    assert_eq!(letter["tag"], "edge.own");
    assert_eq!(letter["record"].to_string(), r#"{"from":"127.0.0.1","n":1,"host":"localhost"}"#);
}

#[test]
fn without_keepalive_a_connection_ends_after_its_ack_and_loses_nothing() {
    let down = ReservedPort::new();
    let server = with_source(&format!("{FORWARD}\ndeny_keepalive true"), &down);
    let (mut sender, first) = (server.connect(), Frame::new("a", &numbered(0..1)));
    sender.write(&first.bytes);
    assert_eq!([sender.read(), sender.read()], [Some(ack(&first.chunk)), None]);
    sender.write(&crate::support::forward::message("a", &numbered(1..2)[0]));
    assert_eq!(queued(&server, 2).len(), 2);
}

#[test]
fn the_unix_source_makes_its_folder_and_takes_zero_for_the_present() {
    let (folder, down) = (folder_with(&[]), ReservedPort::new());
    let path = folder.path().join("run/fluent.sock");
    let server = with_source(&format!("@type unix\npath {}", path.display()), &down);
    UnixStream::connect(path).unwrap().write_all(br#"["a",0,{"n":1}]"#).unwrap();
    assert_recent(&queued(&server, 1)[0]["time"]);
}

const AGENT: &str = "
<source>
  @type sample
  tag app
  sample {\"n\":1}
</source>
<match app>
  @type forward
  transport tls
  tls_cert_path AUTHORITY
  require_ack_response true
  compress gzip
  <security>
    self_hostname agent
    shared_key own
  </security>
  <server>
    name localhost
    host 127.0.0.1
    port PORT
    username alice
    password secret
  </server>
  <buffer>
    flush_mode immediate
  </buffer>
</match>";

#[test]
fn fluentd_sends_to_a_source_with_tls_users_and_clients() {
    let Some(program) = peer("FLUENTD") else { return };
    let (pki, down) = (Pki::new(), ReservedPort::new());
    let [cert, key, authority] =
        ["server.pem", "server.key", "ca.pem"].map(|file| pki.path(file).display().to_string());
    let source = format!(
        "{FORWARD}\n<transport tls>\ncert_path {cert}\nprivate_key_path {key}\nversion TLSv1_2\n</transport>
        <security>\nself_hostname aggregator\nshared_key usual\nuser_auth true\nallow_anonymous_source false
        <user>\nusername alice\npassword secret\n</user>
        <client>\nhost localhost\nshared_key own\nusers alice\n</client>\n</security>"
    );
    let server = with_source(&source, &down);
    let port = port_of(server.address("forward")).to_string();
    let folder = folder_with(&[(
        "fluent.conf",
        &AGENT.replace("PORT", &port).replace("AUTHORITY", &authority),
    )]);
    let _agent = Process::spawn(Command::new(program).current_dir(&folder).args([
        "--no-supervisor",
        "-c",
        "fluent.conf",
    ]));
    let records: Vec<Value> = queued(&server, 1);
    assert_eq!((&records[0]["tag"], &records[0]["record"]), (&json!("app"), &json!({ "n": 1 })));

    let mut stranger = Sender::connect_tls(server.address("forward"), pki.client(None));
    assert!(
        stranger.shake_hands(Login { key: "usual", user: "alice", password: "secret" }).is_err()
    );
}
