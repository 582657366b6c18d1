//! Who may connect, and over what.

use serde_json::{Value, json};

use crate::support::forward::{Frame, Login, Sender, message};
use crate::support::msgpack::{Packed, bin, str};
use crate::support::records::{assert_each_once, numbered, numbers, padded};
use crate::support::server::{Server, folder_with};
use crate::support::tls::Pki;

const KEY: Login = Login::with_key("global-key");
const ALICE: Login = Login { user: "alice", password: "alice-password", ..KEY };
const BOB: Login = Login { user: "bob", password: "bob-password", ..KEY };

fn users() -> Value {
    json!([ALICE, BOB].map(|login| json!({ "username": login.user, "password": login.password })))
}

fn frame() -> Frame {
    Frame::new("app", &numbered(0..1))
}

/// Only the records of the accepted logins may arrive, and the log may show no secret.
#[track_caller]
fn assert_logins(mut settings: Value, accepted: &[Login], refused: &[Login]) {
    settings["shared_key"] = KEY.key.into();
    let mut server = Server::with_input("forward", settings);
    for login in refused {
        let mut sender = server.connect();
        let reason = sender.shake_hands(*login).expect_err(&format!("{login:?} is refused"));
        assert_ne!(reason, "");
        assert!(!sender.offer(&frame()), "{login:?} keeps its connection");
    }
    for login in accepted {
        let mut sender = server.connect();
        sender.shake_hands(*login).unwrap_or_else(|reason| panic!("{login:?}: {reason}"));
        sender.send(&frame());
    }
    assert_eq!(server.printed().len(), accepted.len());
    server
        .await_metric(r#"logweir_input_refusals_total{reason="handshake"}"#, refused.len() as u64);
    for secret in [KEY.key, ALICE.password, BOB.password] {
        assert!(!server.log().contains(secret));
    }
}

#[test]
fn the_shared_key_decides_and_users_are_ignored_where_there_are_none() {
    assert_logins(json!({}), &[KEY, ALICE], &[Login::with_key("wrong"), Login::with_key("")]);
}

#[test]
fn a_user_needs_the_key_and_their_own_password() {
    let refused = [
        KEY,
        Login { key: "wrong", ..ALICE },
        Login { password: BOB.password, ..ALICE },
        Login { user: "mallory", ..ALICE },
    ];
    assert_logins(json!({ "users": users() }), &[ALICE, BOB], &refused);
}

#[test]
fn the_first_matching_client_rule_gives_the_key_and_the_users() {
    let clients = json!([
        { "network": "192.0.2.0/24", "shared_key": "far-key" },
        { "network": "127.0.0.0/8", "shared_key": "near-key", "users": ["bob"] },
        { "network": "127.0.0.1", "shared_key": "late-key" },
    ]);
    let refused = [
        BOB,
        Login { key: "far-key", ..BOB },
        Login { key: "late-key", ..BOB },
        Login { key: "near-key", ..ALICE },
    ];
    let settings = json!({ "users": users(), "clients": clients });
    assert_logins(settings, &[Login { key: "near-key", ..BOB }], &refused);
}

#[test]
fn a_sender_without_a_client_rule_is_let_in_only_if_anonymous_ones_are() {
    let far = json!([{ "network": "192.0.2.0/24", "shared_key": "far-key" }]);
    assert_logins(json!({ "clients": far }), &[KEY], &[Login::with_key("far-key")]);
    assert_logins(json!({ "clients": far, "allow_anonymous": false }), &[], &[KEY]);
    let near = json!([{ "network": "127.0.0.1" }]);
    assert_logins(json!({ "clients": near, "allow_anonymous": false }), &[KEY], &[]);
}

#[test]
fn a_salt_may_be_str_or_bin_of_any_length() {
    let settings = json!({ "shared_key": KEY.key, "self_hostname": "weir.test" });
    let server = Server::with_input("forward", settings);
    let encodings: [fn(&[u8]) -> Packed; 2] = [|salt| str(salt), |salt| bin(salt)];
    for encode in encodings {
        for salt in [&b""[..], b"\xff\x00", &[b'x'; 300]] {
            let host = server.connect().shake_hands_salted(KEY, salt, encode);
            assert_eq!(host.as_deref(), Ok("weir.test"));
        }
    }
}

#[test]
fn each_helo_has_sixteen_fresh_bytes_of_nonce_and_auth() {
    let server = Server::with_input("forward", json!({ "shared_key": KEY.key }));
    let [first, second] = [(); 2].map(|()| server.connect().read().unwrap());
    for key in ["nonce", "auth"] {
        assert_eq!(first[1][key].as_slice().map(<[u8]>::len), Some(16));
        assert_ne!(first[1][key], second[1][key]);
    }
    assert_eq!(first[1]["keepalive"].as_bool(), Some(true));
}

#[test]
fn a_frame_in_place_of_the_ping_is_refused() {
    let mut server = Server::with_input("forward", json!({ "shared_key": KEY.key }));
    let mut sender = server.connect();
    sender.read().expect("a HELO");
    sender.write(&frame().bytes);
    assert_eq!(sender.read().expect("a PONG")[1].as_bool(), Some(false));
    assert_eq!(sender.read(), None);
    assert!(server.printed().is_empty());
}

#[test]
fn a_tls_input_takes_tls_and_nothing_else() {
    let pki = Pki::new();
    let settings = json!({ "tls": pki.input_settings(), "shared_key": KEY.key });
    let mut server = Server::with_input("forward", settings);
    let mut plain = server.connect();
    plain.write(&frame().bytes);
    server.await_metric(r#"logweir_input_refusals_total{reason="tls"}"#, 1);

    let mut sender = Sender::connect_tls(server.address("forward"), pki.client(None));
    sender.shake_hands(KEY).unwrap();
    sender.send(&Frame::new("app", &padded(1..1000, 300)));
    assert_each_once(&server.printed(), 1..1000);
}

#[test]
fn a_tls_sender_that_closes_without_reading_loses_nothing() {
    let pki = Pki::new();
    let mut server = Server::with_input("forward", json!({ "tls": pki.input_settings() }));
    let mut sender = Sender::connect_tls(server.address("forward"), pki.client(None));
    padded(0..3000, 300).iter().for_each(|record| sender.write(&message("app", record)));
    drop(sender);
    assert_each_once(&server.await_printed(3000), 0..3000);
}

#[test]
fn mutual_tls_takes_only_certificates_of_its_own_authority() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let mut server = Server::with_input("forward", json!({ "tls": pki.mutual_input_settings() }));
    let is_taken = |identity| {
        Sender::connect_tls(server.address("forward"), pki.client(identity)).offer(&frame())
    };
    assert_eq!([None, Some(&stranger), Some(&pki)].map(is_taken), [false, false, true]);
    assert_eq!(server.printed().len(), 1);
    server.await_metric(r#"logweir_input_refusals_total{reason="tls"}"#, 2);
}

#[test]
fn a_unix_socket_is_served_even_where_a_killed_server_left_one() {
    let folder = folder_with(&[]);
    let address = format!("unix:{}", folder.path().join("forward.sock").display());
    let mut server = Server::with_input("forward", json!({ "listen": address }));
    server.kill();
    server.restart();
    Sender::connect(&address).send(&Frame::new("app", &numbered(0..2)));
    assert_eq!(numbers(&server.printed()), [0, 1]);
}

#[test]
fn connections_beyond_the_limit_wait_and_lose_nothing() {
    let mut server = Server::with_input("forward", json!({ "max_connections": 1 }));
    let mut first = server.connect();
    first.send(&frame());
    for record in numbered(1..6) {
        server.connect().write(&message("app", &record));
    }
    first.send(&Frame::new("app", &numbered(6..7)));
    assert_eq!(numbers(&server.printed()), [0, 6]);
    drop(first);
    assert_each_once(&server.await_printed(5), 1..6);
}
