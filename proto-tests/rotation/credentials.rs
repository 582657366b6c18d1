use std::io::{BufReader, Write};
use std::net::TcpStream;

use rustls::{ClientConnection, StreamOwned};
use serde_json::{Value, json};

use super::{APPLIED, CURRENT, REFUSED, Volume, watching, write};
use crate::support::forward::{Frame, Login, Sender};
use crate::support::http::Client;
use crate::support::mock_bulk::{MockBulk, Reply, read_http};
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{ANY_PORT, Server, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::wait_until;

const EXPIRY: &str = "logweir_certificate_expiry_timestamp_seconds";

fn text(pki: &Pki, file: &str) -> String {
    std::fs::read_to_string(pki.path(file)).unwrap()
}

fn put_pair(volume: &mut Volume, role: &str, certificate: &Pki, key: &Pki) {
    volume.swap(&[
        ("tls.crt", &text(certificate, &format!("{role}.pem"))),
        ("tls.key", &text(key, &format!("{role}.key"))),
        ("ca.crt", &text(certificate, "ca.pem")),
    ]);
}

/// With the settings that name its pair.
fn secret_of(role: &str, pki: &Pki) -> (Volume, Value) {
    let mut volume = Volume::new(&[]);
    put_pair(&mut volume, role, pki, pki);
    let tls = json!({ "cert": volume.path("tls.crt"), "key": volume.path("tls.key") });
    (volume, tls)
}

fn is_trusted_by(server: &Server, pki: &Pki) -> bool {
    Sender::connect_tls(server.address("forward"), pki.client(None))
        .offer(&Frame::new("probe", &[]))
}

#[test]
fn a_listeners_pair_is_swapped_under_open_connections_unless_it_does_not_match() {
    let (old, new) = (Pki::new(), Pki::new());
    let (mut volume, tls) = secret_of("server", &old);
    let input = |kind: &str| json!({ kind: { "listen": ANY_PORT, "tls": tls } });
    let inputs = json!({ "forward": input("forward"), "http": input("http") });
    let mut server = watching(Server::start(json!({ "inputs": inputs })));
    let mut sender = Sender::connect_tls(server.address("forward"), old.client(None));
    let client = ClientConnection::new(old.client(None), "localhost".try_into().unwrap()).unwrap();
    let socket = TcpStream::connect(server.address("http")).unwrap();
    let mut web = BufReader::new(StreamOwned::new(client, socket));
    let mut send_both = |n: u64| {
        sender.send(&Frame::new("app", &numbered(n..n + 1)));
        let head =
            "POST /app HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\ncontent-length: 7";
        write!(web.get_mut(), "{head}\r\n\r\n{{\"n\":{}}}", n + 1).unwrap();
        assert!(read_http(&mut web).unwrap().0[":request"].starts_with("HTTP/1.1 20"));
    };
    send_both(0);

    put_pair(&mut volume, "server", &new, &old);
    server.await_metric(CURRENT, 0);
    assert!(is_trusted_by(&server, &old) && server.log().contains("do not make a pair"));
    send_both(2);

    put_pair(&mut volume, "server", &new, &new);
    server.await_metric(CURRENT, 1);
    assert!(is_trusted_by(&server, &new) && !is_trusted_by(&server, &old));
    send_both(4);
    assert_each_once(&server.printed(), 0..6);
}

#[test]
fn the_expiry_of_the_certificate_in_force_is_a_metric() {
    let pair = |year| {
        let (key, mut params) =
            (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        params.self_signed(&key).unwrap().pem() + &key.serialize_pem()
    };
    let folder = folder_with(&[("served.pem", &pair(2050)), ("client.pem", &pair(2040))]);
    let tls = |file| json!({ "cert": file, "key": file });
    let mock = MockBulk::with_tls(Pki::new().mutual_server());
    let server = Server::start_in(
        folder,
        json!({
            "inputs": { "forward": { "forward": { "listen": ANY_PORT, "tls": tls("served.pem") } } },
            "outputs": { "out": mock.output(json!({ "tls": tls("client.pem") })) },
        }),
    );
    let of = |file| format!("{EXPIRY}{{file={:?}}}", server.path(file));
    server.await_metric(&of("served.pem"), 2_524_608_000);
    server.await_metric(&of("client.pem"), 2_208_988_800);
    write(&server, "client.pem", &pair(2050));
    server.await_metric(&of("client.pem"), 2_524_608_000);
}

#[test]
fn a_shared_key_is_swapped_under_open_connections() {
    let mut volume = Volume::new(&[("key", "old\n")]);
    let key = json!({ "shared_key": { "file": volume.path("key") } });
    let mut server = watching(Server::with_input("forward", key));
    let mut sender = server.connect();
    sender.shake_hands(Login::with_key("old")).unwrap();
    sender.send(&Frame::new("app", &numbered(0..1)));
    volume.swap(&[("key", "new\n")]);
    server.await_metric(APPLIED, 1);
    assert!(server.connect().shake_hands(Login::with_key("old")).is_err());
    server.connect().shake_hands(Login::with_key("new")).unwrap();
    sender.send(&Frame::new("app", &numbered(1..2)));
    assert_each_once(&server.printed(), 0..2);
}

#[test]
fn a_swapped_token_also_shuts_out_connections_that_were_open() {
    let mut volume = Volume::new(&[("token", "old\n")]);
    let token = json!({ "file": volume.path("token") });
    let input = |kind: &str| json!({ kind: { "listen": ANY_PORT, "bearer_token": token } });
    let inputs = json!({ "otlp": input("otlp"), "http": input("http") });
    let server = watching(Server::start(json!({ "inputs": inputs })));
    let client = Client::plain();
    let answers = |token: &str| {
        let bearer = format!("Bearer {token}");
        let headers = [("content-type", "application/json"), ("authorization", &bearer)];
        ["otlp", "http"].map(|input| {
            let url = format!("http://{}/v1/logs", server.address(input));
            client.request("POST", &url, &headers, b"{}").unwrap().status
        })
    };
    assert_eq!([answers("old"), answers("new")], [[200; 2], [401; 2]]);
    volume.swap(&[("token", "new\n")]);
    server.await_metric(APPLIED, 1);
    assert_eq!([answers("old"), answers("new")], [[401; 2], [200; 2]]);
}

fn demand_key(mock: &MockBulk, key: &'static str) {
    mock.answer(move |request| match request.headers["authorization"] == format!("ApiKey {key}") {
        true => Reply::Accept,
        false => Reply::Whole(401, ""),
    });
}

#[test]
fn credentials_are_renewed_behind_a_bad_configuration_and_beside_a_bad_credential() {
    let (old, new, mock) = (Pki::new(), Pki::new(), MockBulk::start());
    let (mut volume, tls) = secret_of("server", &old);
    let server = watching(Server::start_in(
        folder_with(&[("key", "one")]),
        json!({
            "inputs": { "forward": { "forward": { "listen": ANY_PORT, "tls": tls } } },
            "outputs": { "out": mock.output(json!({ "api_key": { "file": "key" } })) },
        }),
    ));
    let mut sender = Sender::connect_tls(server.address("forward"), old.client(None));
    server.edit("logweir.yaml", |text| text + "]");
    server.await_metric(CURRENT, 0);

    demand_key(&mock, "two");
    sender.send(&Frame::new("app", &numbered(0..10)));
    put_pair(&mut volume, "server", &new, &old);
    write(&server, "key", "two");
    server.drain();
    assert_each_once(&mock.stored(), 0..10);
    assert!(is_trusted_by(&server, &old));

    put_pair(&mut volume, "server", &new, &new);
    wait_until("the new certificate", || is_trusted_by(&server, &new));
    assert_eq!((server.metric(CURRENT), server.metric(REFUSED)), (0, 1));
}

#[test]
fn an_output_takes_a_new_authority_and_client_certificate_and_loses_nothing() {
    let (old, new) = (Pki::new(), Pki::new());
    let mock = MockBulk::with_tls(new.mutual_server());
    let (mut volume, mut tls) = secret_of("client", &old);
    tls["ca"] = json!(volume.path("ca.crt"));
    let server = watching(Server::with_output(mock.output(json!({ "tls": tls }))));
    server.send("app", &numbered(0..10));
    server.await_at_least("logweir_output_failed_requests_total", 1);
    put_pair(&mut volume, "client", &new, &new);
    server.drain();
    assert_each_once(&mock.stored(), 0..10);
}
