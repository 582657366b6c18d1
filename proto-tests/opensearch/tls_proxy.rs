//! A private authority and client certificates, toward the real OpenSearch behind the real HAProxy.

use std::path::PathBuf;

use serde_json::json;

use crate::support::forward::{Frame, Sender};
use crate::support::haproxy::Haproxy;
use crate::support::net::{ReservedPort, port_of};
use crate::support::opensearch::OpenSearch;
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{ANY_PORT, Server, eager_output, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::wait_until;

/// The proxy listens here too, but its certificate does not say so.
const UNNAMED_HOST: &str = "127.0.0.2";

#[derive(Clone)]
struct Client<'c> {
    host: &'c str,
    port: u16,
    index: &'c str,
    ca: PathBuf,
    identity: Option<&'c Pki>,
}

impl Client<'_> {
    /// The files of `tls`, under a dialect's keys for the authority, the certificate and its key.
    fn files(&self, keys: [&'static str; 3]) -> impl Iterator<Item = (&'static str, String)> {
        let own = self.identity.map(|pki| [pki.path("client.pem"), pki.path("client.key")]);
        let files = [self.ca.clone()].into_iter().chain(own.into_iter().flatten());
        keys.into_iter().zip(files.map(|file| file.display().to_string()))
    }

    fn lines(&self, keys: [&'static str; 3]) -> String {
        self.files(keys).map(|(key, file)| format!("    {key} {file}\n")).collect()
    }
}

fn yaml(client: &Client<'_>) -> String {
    let output = eager_output(json!({
        "urls": [format!("https://{}:{}", client.host, client.port)],
        "index": client.index,
        "tls": serde_json::Value::from_iter(client.files(["ca", "cert", "key"])),
    }));
    let config = json!({
        "http": { "listen": ANY_PORT },
        "inputs": { "forward": { "forward": { "listen": ANY_PORT } } },
        "routes": { "main": [{ "to": "out" }] },
        "outputs": { "out": output },
    });
    format!("{config:#}")
}

fn fluentd(client @ Client { host, port, index, .. }: &Client<'_>) -> String {
    format!(
        "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>
<match **>\n@type opensearch\n@id out\nscheme https\nhost {host}\nport {port}\nindex_name {index}
{}<buffer>\nflush_interval 0.05s\n</buffer>\n</match>\n",
        client.lines(["ca_file", "client_cert", "client_key"])
    )
}

fn fluent_bit(client @ Client { host, port, index, .. }: &Client<'_>) -> String {
    format!(
        "[SERVICE]
    flush 0.05
[INPUT]
    name forward
    alias forward
    listen 127.0.0.1
    port 0
[OUTPUT]
    name opensearch
    alias out
    match *
    host {host}
    port {port}
    index {index}
    suppress_type_name on
    tls on
{}",
        client.lines(["tls.ca_file", "tls.crt_file", "tls.key_file"])
    )
}

/// Under each mistake records arrive and stay. Once the file is right, all are indexed.
fn mistakes_are_named_and_lose_nothing(dialect: fn(&Client<'_>) -> String, tls_version: &str) {
    let Some(cluster) = OpenSearch::find() else { return };
    let (pki, foreign, reserved) = (Pki::new(), Pki::new(), ReservedPort::new());
    let port = port_of(&reserved.address());
    // HAProxy looks for a certificate's key under this name.
    std::fs::copy(pki.path("server.key"), pki.path("server.pem.key")).unwrap();
    let Some(proxy) = Haproxy::start(&format!(
        "listen opensearch
  mode http
  bind 127.0.0.1:{port},{UNNAMED_HOST}:{port} ssl crt {} ca-file {} verify required ssl-max-ver {tls_version}
  server only {}",
        pki.path("server.pem").display(),
        pki.path("ca.pem").display(),
        cluster.url.trim_start_matches("http://").trim_end_matches('/'),
    )) else {
        return;
    };
    let (ca, index) = (pki.path("ca.pem"), cluster.name.as_str());
    let right = Client { host: "localhost", port, index, ca, identity: Some(&pki) };
    let mistakes = [
        (Client { ca: foreign.path("ca.pem"), ..right.clone() }, "no trusted authority has signed"),
        (Client { identity: None, ..right.clone() }, "the server demands a client certificate"),
        (
            Client { identity: Some(&foreign), ..right.clone() },
            "does not accept the client certificate",
        ),
        (Client { host: UNNAMED_HOST, ..right.clone() }, "not valid for name"),
    ];
    let mut server = Server::on_text(folder_with(&[]), &dialect(&right));
    for (number, (client, cause)) in (0..).zip(&mistakes) {
        server.kill();
        server.edit("logweir.yaml", |_| dialect(client));
        server.restart();
        let frame = Frame::new("app", &numbered(number * 10..(number + 1) * 10));
        Sender::connect(server.address("forward")).send(&frame);
        wait_until(cause, || server.log().contains(cause));
    }
    assert_eq!(cluster.count(), 0, "{}", proxy.log());
    server.edit("logweir.yaml", |_| dialect(&right));
    server.tool(&["reload"]).expect_success();
    server.tool(&["drain", "--expect-empty"]).expect_success();
    assert_each_once(&cluster.documents(), 0..40);
}

#[test]
fn in_yaml() {
    mistakes_are_named_and_lose_nothing(yaml, "TLSv1.3");
}

#[test]
fn in_yaml_with_tls_1_2() {
    mistakes_are_named_and_lose_nothing(yaml, "TLSv1.2");
}

#[test]
fn in_a_fluentd_file() {
    mistakes_are_named_and_lose_nothing(fluentd, "TLSv1.3");
}

#[test]
fn in_a_fluent_bit_file() {
    mistakes_are_named_and_lose_nothing(fluent_bit, "TLSv1.3");
}
