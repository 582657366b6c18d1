//! `excess: slow` on the inputs other than Forward.

use std::io::Write;
use std::net::SocketAddr;

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::support::http::{Client, Response};
use crate::support::otlp;
use crate::support::records::{numbered, sorted_texts};
use crate::support::server::{ANY_PORT, Server};
use crate::support::wait::wait_until;

/// The key `loud` may send one record a day.
fn slowing(input: &str, key: &str) -> Server {
    slowing_with(input, json!({ "listen": ANY_PORT }), key)
}

fn slowing_with(input: &str, settings: Value, key: &str) -> Server {
    let quota = json!({ "key": key, "excess": "slow", "summary": false });
    let server = Server::start(json!({
        "inputs": { input: { input: settings } },
        "routes": { "main": [{ "quota": quota }, { "to": ["out"] }] },
    }));
    server.tool(&["throttle", "loud", "1/d"]).expect_success();
    server
}

fn lift(server: &Server) {
    server.tool(&["throttle", "loud", "--lift"]).expect_success();
}

fn expect_retries(mut server: Server, post: impl Fn(&Server) -> Response) {
    assert_eq!(post(&server).status, 200);
    let refused = post(&server);
    assert_eq!((refused.status, refused.header("retry-after").is_some()), (503, true));
    assert_eq!(server.printed().len(), 3);
    lift(&server);
    wait_until("a request to pass", || post(&server).status == 200);
    assert_eq!(server.printed().len(), 3);
}

#[test]
fn an_otlp_request_is_told_to_retry() {
    let body = otlp::encode(&vec![json!({ "ns": "loud" }); 3]);
    let headers = [("content-type", "application/x-protobuf")];
    expect_retries(slowing("otlp", "$.ns"), |server| otlp::post(server, &headers, &body));
}

#[test]
fn an_http_request_is_told_to_retry_and_other_tags_go_on() {
    let post = |server: &Server, tag: &str, count| {
        let url = format!("http://{}/{tag}", server.address("http"));
        let body = json!(numbered(0..count)).to_string();
        let headers = [("content-type", "application/json")];
        Client::plain().request("POST", &url, &headers, body.as_bytes()).unwrap()
    };
    expect_retries(slowing("http", "${tag}"), |server| post(server, "loud", 3));

    let server = slowing("http", "${tag}");
    assert_eq!(["loud", "calm", "calm"].map(|tag| post(&server, tag, 3).status), [200; 3]);
}

/// A socket on another address of the loopback network.
fn host(number: u8, kind: Type, server: &Server) -> Socket {
    let socket = Socket::new(Domain::IPV4, kind, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, number], 0)).into()).unwrap();
    socket.connect(&server.address("syslog").parse::<SocketAddr>().unwrap().into()).unwrap();
    socket
}

fn say(mut socket: &Socket, ident: &str, message: &str) {
    socket.write_all(format!("<14>Jan  4 15:00:01 h {ident}: {message}\n").as_bytes()).unwrap();
}

fn overdraw(socket: &Socket, server: &mut Server) {
    for _ in 0..2 {
        say(socket, "loud", "early");
        server.await_printed(1);
    }
}

#[test]
fn a_syslog_host_waits_on_all_its_connections_and_another_with_the_same_tag_goes_on() {
    let tcp = json!({ "listen": ANY_PORT, "protocol": "tcp" });
    let mut server = slowing_with("syslog", tcp, "$.ident");
    let [loud, again, calm] = [2, 2, 3].map(|number| host(number, Type::STREAM, &server));
    overdraw(&loud, &mut server);
    say(&loud, "loud", "one");
    say(&again, "loud", "two");
    server.await_metric("logweir_input_paused_connections", 2);
    say(&calm, "calm", "passes");
    assert_eq!(sorted_texts(&server.await_printed(1), "message"), ["passes"]);
    lift(&server);
    assert_eq!(sorted_texts(&server.await_printed(2), "message"), ["one", "two"]);
}

#[test]
fn the_datagrams_of_a_slowed_host_are_refused_and_counted() {
    let mut server = slowing("syslog", "$.ident");
    let [loud, calm] = [2, 3].map(|number| host(number, Type::DGRAM, &server));
    overdraw(&loud, &mut server);
    say(&loud, "loud", "lost");
    say(&calm, "calm", "passes");
    assert_eq!(sorted_texts(&server.await_printed(1), "message"), ["passes"]);
    assert_eq!(server.metric("logweir_input_refusals_total"), 1);
}
