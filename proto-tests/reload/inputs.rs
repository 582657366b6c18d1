use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use serde_json::json;

use crate::support::forward::{Frame, Login, Sender, message};
use crate::support::http::Client;
use crate::support::net::{ReservedPort, port_of};
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{ANY_PORT, Server, folder_with};

fn write_after_the_half_close(mut sender: Sender, numbers: Range<u64>) -> JoinHandle<()> {
    std::thread::spawn(move || {
        assert!(sender.read().is_none());
        numbered(numbers).iter().for_each(|record| sender.write(&message("app", record)));
    })
}

#[test]
fn a_new_key_ends_connections_without_loss_and_keeps_the_socket() {
    let mut server = Server::with_input("forward", json!({}));
    let (address, mut sender) = (server.address("forward").to_owned(), server.connect());
    sender.send(&Frame::new("app", &numbered(0..1)));
    let input = json!({ "forward": { "listen": ANY_PORT, "shared_key": "new" } });
    let last_words = write_after_the_half_close(sender, 1..2);
    server.reload_with(json!({ "inputs": { "forward": input } }));
    last_words.join().unwrap();

    let mut sender = Sender::connect(&address);
    sender.shake_hands(Login::with_key("new")).unwrap();
    sender.send(&Frame::new("app", &numbered(2..3)));
    assert_each_once(&server.await_printed(3), 0..3);
}

#[test]
fn a_removed_input_finishes_on_its_own_route() {
    let forward = json!({ "listen": ANY_PORT });
    let mut server = Server::start(json!({
        "inputs": { "forward": { "forward": forward }, "old": { "forward": forward, "route": "old" } },
        "routes": { "main": [{ "drop": true }], "old": [{ "to": "out" }] },
    }));
    let address = server.address("old").to_owned();
    let last_words = write_after_the_half_close(Sender::connect(&address), 0..5);
    server.reload_with(json!({
        "inputs": { "forward": { "forward": forward } },
        "routes": { "main": [{ "drop": true }] },
        "outputs": {},
    }));
    last_words.join().unwrap();
    assert_each_once(&server.await_printed(5), 0..5);
    assert!(Sender::try_connect(&address).is_none());
}

#[test]
fn a_socket_passes_to_another_name_and_a_port_to_another_spelling() {
    let (port, folder) = (ReservedPort::new(), folder_with(&[]));
    let path = folder.path().join("in.sock");
    let inputs = |name: &str, host: &str| {
        json!({ "inputs": {
            "forward": { "forward": { "listen": format!("{host}:{}", port_of(&port.address())) } },
            name: { "forward": { "listen": format!("unix:{}", path.display()) } },
        } })
    };
    let mut server = Server::start(inputs("old", "127.0.0.1"));
    server.reload_with(inputs("new", "localhost"));
    server.send("app", &numbered(0..1));
    let mut socket = std::os::unix::net::UnixStream::connect(&path).unwrap();
    std::io::Write::write_all(&mut socket, &message("app", &numbered(1..2)[0])).unwrap();
    server.await_metric(r#"logweir_input_records_total{input="new"}"#, 1);
    server.stop();
    assert!(!path.exists());
}

#[test]
fn open_connections_take_a_new_tag_together_with_its_route() {
    let version = |tag: &str| {
        let settings = json!({ "listen": ANY_PORT, "tag": tag });
        json!({
            "inputs": { "forward": { "forward": settings }, "lines": { "lines": settings } },
            "routes": { "main": [{ "match": tag, "to": "out" }, { "drop": true }] },
        })
    };
    let mut server = Server::start(version("v0"));
    let (mut frames, mut lines) = (server.connect(), Sender::connect(server.address("lines")));
    for number in 1..4 {
        frames.send(&Frame::new("app", &numbered(0..1)));
        lines.write(b"line\n");
        server.reload_with(version(&format!("v{number}")));
    }
    assert_eq!(server.await_printed(6).len(), 6);
}

#[test]
fn a_request_on_a_new_connection_is_answered_although_its_input_changes() {
    let mut server = Server::with_input("http", json!({}));
    let (address, done) = (&server.address("http").to_owned(), AtomicBool::new(false));
    let answered = std::thread::scope(|scope| {
        let post = move |number: &u64| {
            let (url, json) =
                (format!("http://{address}/app"), [("content-type", "application/json")]);
            let answer = Client::plain().request(
                "POST",
                &url,
                &json,
                format!(r#"{{"n":{number}}}"#).as_bytes(),
            );
            assert_eq!(answer.unwrap().status, 200);
        };
        let numbers = (0..20_000).take_while(|_| !done.load(Ordering::Relaxed));
        let client = scope.spawn(move || numbers.inspect(post).count());
        for limit in 10..25 {
            let input = json!({ "http": { "listen": ANY_PORT, "max_connections": limit } });
            server.reload_with(json!({ "inputs": { "http": input } }));
        }
        done.store(true, Ordering::Relaxed);
        client.join().unwrap()
    });
    assert_each_once(&server.printed(), 0..answered as u64);
}
