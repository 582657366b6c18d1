//! Stopping loses nothing that senders have written, acks or not.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use crate::support::forward::{Frame, Sender, message};
use crate::support::mock_bulk::MockBulk;
use crate::support::records::{assert_each_once, from_json_lines, merged, numbered, padded};
use crate::support::server::Server;
use crate::support::tls::Pki;
use crate::support::wait::{assert_becomes, wait_until};

/// Writes records from `first` on until the server half-closes, as Fluent Bit does without acks.
/// Gives the numbers that it wrote.
fn write_until_half_closed(mut socket: TcpStream, first: u64) -> std::ops::Range<u64> {
    for next in (first..first + 500_000).step_by(20) {
        socket.set_nonblocking(true).unwrap();
        match socket.peek(&mut [0]) {
            Ok(0) => return first..next,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            other => panic!("expected the end of the stream, not {other:?}"),
        }
        socket.set_nonblocking(false).unwrap();
        for record in padded(next..next + 20, 100) {
            socket.write_all(&message("app", &record)).unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    panic!("the server never half-closed");
}

#[test]
fn sigterm_under_load_loses_nothing_from_senders_without_acks() {
    let mut server = Server::start(json!({}));
    let senders = [0, 1, 2, 3].map(|sender| {
        let socket = TcpStream::connect(server.address("forward")).unwrap();
        std::thread::spawn(move || write_until_half_closed(socket, sender * 1_000_000))
    });
    server.await_at_least("logweir_input_records_total", 10_000);
    server.terminate();
    let written = senders.map(|sender| sender.join().unwrap());

    let mut documents = from_json_lines(&server.take_output());
    server.restart();
    documents.extend(server.printed());
    assert_each_once(&documents, written.into_iter().flatten());
}

#[test]
fn sigterm_empties_the_accept_queue() {
    let mut server = Server::with_input("forward", json!({ "max_connections": 1 }));
    let mut idle = server.connect();
    idle.send(&Frame::new("app", &numbered(0..1)));
    for record in numbered(1..20) {
        server.connect().write(&message("app", &record));
    }
    server.terminate();
    assert_each_once(&from_json_lines(&server.take_output()), 0..20);
}

#[test]
fn sigterm_stores_what_waits_in_sockets_behind_a_full_buffer() {
    let mock = MockBulk::down();
    let mut server = Server::start(json!({
        "buffer": { "max_size": "1MiB" },
        "shutdown_grace": "3s",
        "outputs": { "out": mock.output(json!({})) },
    }));
    server.send("app", &padded(0..1200, 1000));
    let mut sender = server.connect();
    padded(1200..1230, 1000).iter().for_each(|record| sender.write(&message("app", record)));
    drop(sender);
    server.await_metric("logweir_input_paused_connections", 1);
    server.terminate();

    mock.recover();
    server.restart();
    server.drain();
    assert_each_once(&mock.stored(), 0..1230);
}

#[test]
fn either_signal_delivers_the_batch_that_was_gathering_and_none_of_it_again() {
    for signal in [Signal::TERM, Signal::INT] {
        let mock = MockBulk::start();
        let waiting = merged(mock.output(json!({})), &json!({ "batch": { "max_wait": "1h" } }));
        let mut server = Server::with_output(waiting);
        server.send("app", &numbered(0..100));
        server.signal(signal);
        server.expect_clean_exit();
        assert_each_once(&mock.stored(), 0..100);
        server.restart();
        assert_eq!(server.metric("logweir_queue_recovered_records"), 0);
    }
}

#[test]
fn a_stopping_server_is_alive_but_not_ready_and_stores_the_frame_under_way() {
    let mut server = Server::start(json!({}));
    let probes = |server: &Server| ["/readyz", "/healthz"].map(|probe| server.get(probe).status);
    assert_eq!(probes(&server), [200, 200]);
    let (mut sender, frame) = (server.connect(), message("app", &padded(0..1, 10_000)[0]));
    let mut rest = &frame[..];
    // A sender that is not silent keeps the server from ending.
    let mut write_a_little = || sender.write(rest.split_off(..10).unwrap());
    write_a_little();
    server.signal(Signal::TERM);
    assert_becomes("the probes", [503, 200], || {
        write_a_little();
        probes(&server)
    });
    sender.write(rest);
    assert_eq!(sender.read(), None);
    drop(sender);
    server.expect_clean_exit();
    assert_each_once(&from_json_lines(&server.take_output()), 0..1);
}

#[test]
fn sigterm_loses_nothing_from_a_tls_sender_that_never_reads() {
    let pki = Pki::new();
    let mut server = Server::with_input("forward", json!({ "tls": pki.input_settings() }));
    let mut sender = Sender::connect_tls(server.address("forward"), pki.client(None));
    let frames: Vec<_> =
        padded(0..20_000, 300).iter().map(|record| message("app", record)).collect();
    sender.write(&frames[0]);
    server.signal(Signal::TERM);
    // Long enough for the half-close, and never silent.
    for frame in &frames[1..50] {
        sender.write(frame);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    sender.write(&frames[50..].concat());
    drop(sender);
    server.expect_clean_exit();
    assert_each_once(&from_json_lines(&server.take_output()), 0..20_000);
}

/// Has records for a destination that is down, and has found that out after a SIGTERM.
fn retiring_in_an_outage(mock: &MockBulk) -> Server {
    let patient = merged(
        mock.output(json!({})),
        &json!({ "retry": { "first_wait": "1h", "max_wait": "1h" } }),
    );
    let mut server =
        Server::start(json!({ "shutdown_grace": "1h", "outputs": { "out": patient } }));
    server.send("app", &numbered(0..100));
    server.await_metric("logweir_output_up", 0);
    server.signal(Signal::TERM);
    wait_until("the warning", || server.log().contains("tried until the grace period ends"));
    server
}

#[test]
fn sigterm_sits_out_a_short_outage_whatever_the_pauses_between_retries() {
    let mock = MockBulk::down();
    let mut server = retiring_in_an_outage(&mock);
    mock.recover();
    server.expect_clean_exit();
    assert_each_once(&mock.stored(), 0..100);
}

#[test]
fn a_second_signal_sigint_or_the_flags_grace_ends_the_wait_and_keeps_the_records() {
    let mock = MockBulk::down();
    let mut server = retiring_in_an_outage(&mock);
    server.terminate();
    server.restart();
    server.stop();
    server.restart_as(server.twin().args(["--shutdown-grace", "300ms"]));
    server.terminate();
    mock.recover();
    server.restart();
    server.drain();
    assert_each_once(&mock.stored(), 0..100);
}
