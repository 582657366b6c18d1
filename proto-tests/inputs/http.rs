use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::{full_server, queued, server_with, timeless, with_fluentd_sources};
use crate::support::http::{Client, Headers, Response};
use crate::support::net::{ReservedPort, port_of};
use crate::support::records::{assert_each_once, gzip, numbers, padded};
use crate::support::server::Server;

pub const JSON: (&str, &str) = ("content-type", "application/json");

pub fn post(
    server: &Server,
    input: &str,
    path: &str,
    headers: Headers<'_>,
    body: impl AsRef<[u8]>,
) -> Response {
    let url = format!("http://{}{path}", server.address(input));
    Client::plain().request("POST", &url, headers, body.as_ref()).unwrap()
}

fn ask(server: &Server, input: &str, method: &str, path: &str, headers: Headers<'_>) -> Response {
    let url = format!("http://{}{path}", server.address(input));
    Client::plain().request(method, &url, headers, &[]).unwrap()
}

#[test]
fn every_form_of_body_gives_its_records() {
    let mut server = server_with("http", json!({ "store_get": true }));
    let kind = |name| ("content-type", name);
    let mut deflated = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    deflated.write_all(br#"{"n":8}"#).unwrap();
    let multipart =
        "--b\r\nContent-Disposition: form-data; name=\"json\"\r\n\r\n{\"n\":6}\r\n--b--\r\n";
    let cases: [(&str, Headers<'_>, &[u8]); 8] = [
        ("/a/b", &[JSON], br#"[{"n":0},{"n":1}]"#),
        ("/a.b", &[kind("application/x-ndjson")], b"{\"n\":2}\r\n\n{\"n\":3}"),
        ("/a.b/", &[kind("application/msgpack")], b"\x81\xa1n\x04"),
        ("/a.b", &[kind("application/x-www-form-urlencoded")], b"msgpack=%81%A1n%05"),
        ("/a.b", &[kind("multipart/form-data; boundary=\"b\"")], multipart.as_bytes()),
        ("/a.b", &[JSON, ("content-encoding", "gzip")], &gzip(br#"{"n":7}"#)),
        ("/a.b", &[JSON, ("content-encoding", "deflate")], &deflated.finish().unwrap()),
        ("/a.b?json=%7B%22n%22:9%7D", &[], b""),
    ];
    for (path, headers, body) in cases {
        assert_eq!(post(&server, "http", path, headers, body).status, 200, "{headers:?}");
    }
    assert_eq!(ask(&server, "http", "GET", "/a.b?json=%7B%22n%22:10%7D", &[]).status, 200);
    let documents = server.printed();
    assert_eq!(numbers(&documents), Vec::from_iter(0..11));
    assert!(documents.iter().all(|document| document["tag"] == "a.b"));
}

#[test]
fn the_time_comes_from_the_parameter_or_the_record() {
    let mut server = server_with("http", json!({}));
    let batch =
        r#"[{"time":1700000000.123},{"time":"2023-11-14T23:13:20.123+01:00"},{"time":"noon"}]"#;
    post(&server, "http", "/", &[JSON], batch);
    post(&server, "http", "/?time=1700000000.123", &[JSON], r#"{"time":5}"#);
    post(&server, "http", "/", &[JSON], r#"{"time":0.35}"#);
    let (documents, time) = (server.printed(), "2023-11-14T22:13:20.123000000Z");
    let stamped = json!({ "@timestamp": time, "tag": "http" });
    assert_eq!(documents[..2], [stamped.clone(), stamped]);
    assert_eq!((&documents[2]["time"], &documents[3]["time"]), (&json!("noon"), &json!(5)));
    assert_eq!(documents[3]["@timestamp"], time);
    assert_eq!(documents[4]["time"], 0.35);
}

#[test]
fn a_refused_request_stores_nothing_and_a_bad_record_harms_only_itself() {
    let settings =
        json!({ "max_request_size": "64KiB", "bearer_token": "private", "add_headers": true });
    let mut server = server_with("http", settings);
    let token = ("authorization", "Bearer private");
    let large = json!(padded(0..100, 1000)).to_string();
    let cases: [(Headers<'_>, Vec<u8>, _); 7] = [
        (&[JSON], "{}".into(), 401),
        (&[JSON, token], r#"[{"n":1},{"private"#.into(), 400),
        (&[JSON, token], "[1,2]".into(), 400),
        (&[token], "{}".into(), 400),
        (&[JSON, token, ("content-encoding", "gzip")], gzip(large.as_bytes()), 413),
        (&[JSON, token], large.into(), 413),
        (&[JSON, token], format!("[{}{{}}]", "{},".repeat(20_000)).into(), 413),
    ];
    for (headers, body, status) in cases {
        let response = post(&server, "http", "/a", headers, body);
        assert_eq!(response.status, status, "{}", response.text());
        assert!(!response.text().contains("private"));
    }
    assert_eq!(
        post(&server, "http", &format!("/{}", "a".repeat(1025)), &[JSON, token], "{}").status,
        414
    );
    assert_eq!(server.metric("logweir_input_records_total"), 0);

    assert_eq!(post(&server, "http", "/a", &[JSON, token], r#"[7,{"n":0}]"#).status, 200);
    let documents = server.printed();
    assert_eq!(numbers(&documents), [0]);
    assert!(!(server.log() + &documents[0].to_string()).contains("private"));
    server.expect_rejected_record(
        "http",
        "malformed",
        r#""malformed" error="the record is not a map"#,
    );
}

#[test]
fn what_was_answered_survives_a_kill() {
    let down = ReservedPort::new();
    let mut server = Server::start(json!({
        "inputs": { "http": { "http": { "listen": "127.0.0.1:0" } } },
        "outputs": { "out": { "opensearch": { "urls": [down.url()], "index": "a" } } },
    }));
    assert_eq!(
        post(&server, "http", "/a", &[JSON], json!(padded(0..6000, 1000)).to_string()).status,
        200
    );
    server.kill();
    let queued =
        crate::support::records::from_json_lines(&server.tool(&["buffer", "cat"]).expect_success());
    assert_each_once(
        &queued.iter().map(|it| it["record"].clone()).collect::<Vec<Value>>(),
        0..6000,
    );
}

#[test]
fn probes_and_other_tags_pass_while_a_queue_is_full() {
    let down = ReservedPort::new();
    let mut server = full_server(json!({}), &down);
    assert_eq!(post(&server, "filler", "/stuck", &[JSON], "{}").header("retry-after"), Some("1"));
    assert_eq!(ask(&server, "filler", "GET", "/stuck?json=%7B%7D", &[]).status, 200);
    assert_eq!(post(&server, "filler", "/health", &[JSON], r#"{"n":1}"#).status, 200);
    let printed = crate::support::wait::wait_for("the record", || {
        Some(server.take_output()).filter(|it| !it.is_empty())
    });
    assert!(printed.contains(r#""n":1"#), "{printed}");
}

#[test]
fn browsers_send_only_from_the_named_origins() {
    let cors = json!({ "origins": ["https://*.example.com"], "credentials": true });
    let mut server = server_with("http", json!({ "cors": cors, "reply": "image" }));
    let (own, other) = (("origin", "https://app.example.com"), ("origin", "https://example.org"));
    let wish = ("access-control-request-method", "POST");
    let preflight = ask(&server, "http", "OPTIONS", "/a", &[own, wish]);
    assert_eq!(
        (preflight.status, preflight.header("access-control-allow-origin")),
        (200, Some(own.1))
    );
    assert_eq!(ask(&server, "http", "OPTIONS", "/a", &[other, wish]).status, 403);
    assert_eq!(post(&server, "http", "/a", &[JSON, other], r#"{"n":0}"#).status, 403);
    let sent = post(&server, "http", "/a", &[JSON, own], r#"{"n":1}"#);
    assert!(sent.body.starts_with(b"GIF89a"));
    assert_eq!(sent.header("access-control-allow-credentials"), Some("true"));
    assert_eq!(timeless(server.printed()), [json!({ "tag": "a", "n": 1 })]);
}

#[test]
fn a_query_may_be_written_without_escapes() {
    let mut server = server_with("http", json!({}));
    for line in [r#"GET /health?json={"ping":"pong"}"#, r#"POST /a?json={"n":"<b>"}"#] {
        let (mut stream, mut answer) =
            (TcpStream::connect(server.address("http")).unwrap(), String::new());
        write!(stream, "{line} HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    }
    assert_eq!(timeless(server.printed()), [json!({ "tag": "a", "n": "<b>" })]);
}

#[test]
fn one_port_can_have_a_source_for_each_version_of_ip() {
    if TcpListener::bind("[::1]:0").is_err() {
        return;
    }
    let (reserved, down) = (ReservedPort::new(), ReservedPort::new());
    let port = port_of(&reserved.address());
    let source = |host, name| {
        format!(
            "<source>\n@type http\nbind {host}\nport {port}\nadd_tag_prefix {name}\n</source>\n"
        )
    };
    let server = with_fluentd_sources(&(source("::", "six") + &source("127.0.0.1", "four")), &down);
    for (count, (host, tag)) in
        [("[::1]", "six.a"), ("127.0.0.1", "four.a")].into_iter().enumerate()
    {
        Client::plain()
            .request("POST", &format!("http://{host}:{port}/a"), &[JSON], b"{}")
            .unwrap();
        assert_eq!(queued(&server, count + 1)[count]["tag"], tag);
    }
}
