use serde_json::{Value, json};

use super::eager;
use super::mock_loki::MockLoki;
use crate::support::forward::Frame;
use crate::support::otlp::{self, JSON};
use crate::support::records::{assert_each_once, merged, numbered, numbers};
use crate::support::server::Server;
use crate::support::tls::Pki;
use crate::support::wait::assert_becomes;

fn pushing_to(loki: &MockLoki, settings: Value) -> Server {
    let url = json!({ "url": format!("http://127.0.0.1:{}", loki.port) });
    Server::with_output(eager("loki", merged(url, &settings)))
}

fn lines(loki: &MockLoki) -> Vec<Value> {
    loki.entries().iter().map(|entry| entry["line"].as_str().unwrap().parse().unwrap()).collect()
}

#[test]
fn an_outage_is_waited_out_and_a_refused_line_harms_only_itself() {
    let loki = MockLoki::start(None);
    let server = pushing_to(&loki, json!({ "headers": { "X-Key": "open-sesame" } }));
    loki.answer(|_| 503);
    server.send("app", &numbered(0..40));
    server.await_at_least("logweir_output_failed_requests_total", 2);
    assert!(!server.log().contains("as scripted"));
    loki.answer(|entry| if entry["line"] == r#"{"n":39}"# { 400 } else { 204 });
    server.drain();
    assert_each_once(&lines(&loki), 0..39);
    let letters = server.dead_letters();
    assert!(
        letters.len() == 1 && letters[0].to_string().contains("400: as scripted ***"),
        "{letters:?}"
    );
    assert_eq!(loki.entries()[0]["labels"], json!({ "job": "logweir" }));
}

#[test]
fn records_that_only_look_alike_stay_apart_and_a_resend_does_not() {
    let loki = MockLoki::start(None);
    let server = pushing_to(&loki, json!({}));
    let frame = Frame::new("app", &[1, 1, 2, 1].map(|n| json!({ "n": n })));
    for _ in 0..2 {
        server.connect().send(&frame);
    }
    server.drain();
    assert_eq!(numbers(&lines(&loki)), [1, 1, 1, 2]);
}

#[test]
fn a_tenant_in_trouble_holds_up_no_other() {
    let loki = MockLoki::start(None);
    let server = pushing_to(&loki, json!({ "tenant": "${$.team}" }));
    loki.answer(|entry| if entry["tenant"] == "loud" { 429 } else { 204 });
    let too_long = "a".repeat(150) + &"\u{1f600}".repeat(50);
    let teams = ["loud", "calm", "calm\r\nx-scope-orgid: admin", "calm|admin", &too_long];
    server.send("app", &teams.map(|team| json!({ "team": team })));
    server.send("app", &[json!({ "team": "later" })]);
    let tenants = || loki.entries().iter().map(|it| it["tenant"].clone()).collect::<Vec<_>>();
    assert_becomes("the tenants", vec![json!("calm"), json!("later")], tenants);
    loki.answer(|_| 204);
    server.drain();
    assert_eq!((tenants().len(), server.dead_letters().len()), (3, 3));
}

#[test]
fn credentials_go_over_mutual_tls() {
    let pki = Pki::new();
    let loki = MockLoki::start(Some(pki.mutual_server()));
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|file| pki.path(file));
    let settings = json!({
        "url": format!("https://127.0.0.1:{}", loki.port),
        "tls": { "ca": ca, "cert": cert, "key": key },
        "username": "ann",
        "password": "sesame",
        "headers": { "X-Team": "pay" },
        "compression": "gzip",
    });
    let server = pushing_to(&loki, settings);
    server.send("app", &numbered(0..3));
    server.drain();
    assert_each_once(&lines(&loki), 0..3);
    assert_eq!(
        [":request", "authorization", "x-team", "content-encoding"].map(|it| loki.last_header(it)),
        ["POST /loki/api/v1/push HTTP/1.1", "Basic YW5uOnNlc2FtZQ==", "pay", "gzip"]
    );
}

#[test]
fn what_otlp_says_about_a_record_is_in_its_line() {
    let loki = MockLoki::start(None);
    let server = pushing_to(&loki, json!({}));
    let attributes = json!([{ "key": "k", "value": { "stringValue": "v" } }]);
    let records = json!([{ "body": { "stringValue": "hello" }, "attributes": attributes }]);
    let logs = json!({ "resource": { "attributes": attributes }, "scopeLogs": [{ "logRecords": records }] });
    otlp::export(&server, &[JSON], json!({ "resourceLogs": [logs] }).to_string().as_bytes());
    server.drain();
    let otel = &lines(&loki)[0]["otel"];
    assert_eq!([&otel["attributes"]["k"], &otel["resource"]["attributes"]["k"]], ["v", "v"]);
}
