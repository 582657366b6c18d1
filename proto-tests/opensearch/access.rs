//! Where requests go, and how they prove who sends them.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use aws_lc_rs::{digest, hmac};
use serde_json::json;

use crate::support::mock_bulk::{MockBulk, Reply, Request};
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{Server, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::wait_until;

const FAILED: &str = "logweir_output_failed_requests_total";

#[test]
fn keys_and_headers_are_sent() {
    for (settings, expected) in [
        (json!({ "api_key": "id:key" }), "ApiKey aWQ6a2V5"),
        (json!({ "api_key": "aWQ6a2V5" }), "ApiKey aWQ6a2V5"),
        (json!({ "basic_auth": "id:key" }), "Basic aWQ6a2V5"),
        (json!({ "headers": { "Authorization": "Bearer t" } }), "Bearer t"),
    ] {
        let mock = MockBulk::start();
        let server = Server::with_output(mock.output(settings));
        server.send("app", &numbered(0..1));
        server.drain();
        assert_eq!(mock.take_requests()[0].headers["authorization"], expected);
    }
}

#[test]
fn username_replaces_the_user_of_a_url() {
    for (mut settings, expected) in [
        (json!({}), "Basic b2xkOnA="),
        (json!({ "username": "id", "password": "key" }), "Basic aWQ6a2V5"),
    ] {
        let mock = MockBulk::start();
        settings["urls"] = json!([mock.url.replace("//", "//old:p@")]);
        let server = Server::with_output(mock.output(settings));
        server.send("app", &numbered(0..1));
        server.drain();
        assert_eq!(mock.take_requests()[0].headers["authorization"], expected);
    }
}

#[test]
fn an_index_is_named_only_in_its_url_and_a_forbidden_one_holds_up_no_other() {
    let mock = MockBulk::start();
    mock.answer(|request| match request.headers[":request"].starts_with("POST /open/_bulk?") {
        true => Reply::Accept,
        false => Reply::Whole(403, ""),
    });
    let settings = json!({ "index": "${$.to}", "index_in_url": true });
    let server = Server::with_output(mock.output(settings));
    let record = |(n, to)| json!({ "n": n, "to": to });
    let records: Vec<_> = ["shut", "open", "shut", "open"].iter().enumerate().map(record).collect();
    server.send("app", &records);
    server.await_metric("logweir_output_delivered_records_total", 2);
    server.await_at_least("logweir_output_parked_records_total", 2);
    assert_each_once(&mock.stored(), [1, 3]);
    assert!(mock.take_requests().iter().all(|request| !request.body.contains("_index")));
}

#[test]
fn a_record_picks_one_label_of_the_host_and_a_dead_host_holds_up_no_other() {
    let mock = MockBulk::start();
    let url = mock.url.replace("127.0.0.1", "127.0.0.${$.host}");
    let server = Server::with_output(mock.output(json!({ "urls": [url], "basic_auth": "u:p" })));
    let port = mock.url.rsplit(':').next().unwrap();
    let dead = TcpListener::bind(format!("127.0.0.2:{port}")).unwrap();
    std::thread::spawn(move || dead.incoming().for_each(drop));
    let hosts = ["2", "1", "1@127.0.0.1", &format!("1:{port}/"), "1.", "", "0x1", "1"];
    let record = |(n, host)| json!({ "n": n, "host": host });
    server.send("app", &hosts.iter().enumerate().map(record).collect::<Vec<_>>());
    server.await_metric("logweir_output_delivered_records_total", 2);
    server.await_at_least("logweir_output_parked_records_total", 1);
    assert_each_once(&mock.stored(), [1, 7]);
    let letters = server.dead_letters();
    assert_each_once(&letters.iter().map(|it| it["record"].clone()).collect::<Vec<_>>(), 2..7);
    assert!(letters.iter().all(|letter| letter["reason"] == "bad_host"));
}

/// Works out the signature as AWS documents it, and gives the id of the key.
fn verify(request: &Request, secret: &str, scope_end: &str) -> String {
    let sha256 = |text: &str| hex::encode(digest::digest(&digest::SHA256, text.as_bytes()));
    let mac = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
    };
    let encoded = |text: &str| -> String {
        let one = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        text.bytes().map(one).collect()
    };
    let authorization = request.headers["authorization"].strip_prefix("AWS4-HMAC-SHA256 ").unwrap();
    let parts: Vec<_> = authorization.split(", ").map(|it| it.split_once('=').unwrap().1).collect();
    let [credential, signed, signature] = parts[..] else { panic!("{authorization}") };
    let ((id, scope), time) = (credential.split_once('/').unwrap(), &request.headers["x-amz-date"]);
    assert_eq!(scope, format!("{}/{scope_end}/aws4_request", &time[..8]));
    assert!(signed.split(';').any(|name| name == "host"));

    let line: Vec<_> = request.headers[":request"].split(' ').collect();
    let (path, query) = line[1].split_once('?').unwrap_or((line[1], ""));
    let mut pairs: Vec<_> = form_urlencoded::parse(query.as_bytes())
        .map(|(key, value)| format!("{}={}", encoded(&key), encoded(&value)))
        .collect();
    pairs.sort();
    let headers: String =
        signed.split(';').map(|it| format!("{it}:{}\n", request.headers[it])).collect();
    let canonical = [line[0], path, &pairs.join("&"), &headers, signed, &sha256(&request.body)];
    let text = ["AWS4-HMAC-SHA256", time, scope, &sha256(&canonical.join("\n"))].join("\n");
    let key = scope.split('/').fold(format!("AWS4{secret}").into_bytes(), |key, it| mac(&key, it));
    assert_eq!(signature, hex::encode(mac(&key, &text)));
    id.to_owned()
}

/// Credentials are only looked for once there is a record, so the first run has sought none.
fn restart_with(server: &mut Server, variables: &[(&str, &str)]) {
    let nothing_else = [
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ];
    server.stop();
    server.restart_as(server.twin().envs(nothing_else).envs(variables.iter().copied()));
}

#[test]
fn requests_are_signed_with_the_keys_of_the_environment() {
    let mock = MockBulk::start();
    let aws = json!({ "region": "eu-west-1", "service": "aoss" });
    let mut server = Server::with_output(mock.output(json!({ "aws": aws, "pipeline": "a b" })));
    let keys = [("AWS_ACCESS_KEY_ID", "TESTKEY"), ("AWS_SECRET_ACCESS_KEY", "test/secret")];
    restart_with(&mut server, &keys);
    server.send("app", &numbered(0..1));
    server.drain();
    let request = &mock.take_requests()[0];
    assert_eq!(verify(request, "test/secret", "eu-west-1/aoss"), "TESTKEY");
    assert_eq!(request.ids, [""], "serverless collections refuse ids");
}

#[test]
fn the_http_output_signs_its_requests() {
    let mock = MockBulk::start();
    let aws = json!({ "region": "eu-west-1", "service": "osis", "access_key_id": "TESTKEY", "secret_access_key": "test/secret" });
    let url = format!("{}/in?tag=${{tag}}", mock.url);
    let http = json!({ "url": url, "aws": aws, "headers": { "X-Tag": "${tag}" } });
    let server = Server::with_output(json!({ "http": http, "batch": { "max_wait": "20ms" } }));
    server.send("a b", &numbered(0..2));
    server.drain();
    assert_eq!(verify(&mock.take_requests()[0], "test/secret", "eu-west-1/osis"), "TESTKEY");
}

fn role_credentials(action: &str, id: &str, expiry: &str) -> Reply {
    let body = format!(
        "<{action}Response><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId>\
         <SecretAccessKey>role-secret</SecretAccessKey><SessionToken>token-{id}</SessionToken>\
         <Expiration>{expiry}</Expiration></Credentials></{action}Result></{action}Response>"
    );
    Reply::Whole(200, body.leak())
}

#[test]
fn a_failed_refresh_does_not_end_later_ones_and_good_credentials_are_kept() {
    let (mock, sts, calls) = (MockBulk::start(), MockBulk::start(), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    // The first have run out as they arrive, so each use of them asks for the next.
    sts.answer(move |_| match counted.fetch_add(1, Ordering::Relaxed) {
        1 | 2 => role_credentials("AssumeRole", "FIRST", "2001-01-01T00:00:00Z"),
        0 | 3 => Reply::Whole(403, ""),
        _ => role_credentials("AssumeRole", "SECOND", "2999-01-01T00:00:00Z"),
    });
    let aws = json!({
        "region": "eu-west-1",
        "access_key_id": "TESTKEY",
        "secret_access_key": "test/secret",
        "role_arn": "arn:aws:iam::123456789012:role/logs",
        "sts_endpoint": sts.url,
    });
    let server = Server::with_output(mock.output(json!({ "aws": aws })));
    for records in numbered(0..4).chunks(1) {
        server.send("app", records);
        server.drain();
    }
    assert_each_once(&mock.stored(), 0..4);
    let requests = mock.take_requests();
    let ids: Vec<_> = requests.iter().map(|it| verify(it, "role-secret", "eu-west-1/es")).collect();
    assert_eq!(ids, ["FIRST", "SECOND", "SECOND", "SECOND"]);
    assert_eq!(requests[3].headers["x-amz-security-token"], "token-SECOND");
    assert_eq!((calls.load(Ordering::Relaxed), server.metric(FAILED)), (5, 2));
    assert_eq!(verify(&sts.take_requests()[0], "test/secret", "eu-west-1/sts"), "TESTKEY");
    assert!(!server.log().contains("secret"), "{}", server.log());
}

#[test]
fn a_web_identity_is_exchanged_for_a_roles_credentials_and_read_anew_each_time() {
    let (mock, sts) = (MockBulk::start(), MockBulk::start());
    sts.answer(|request| match request.body.contains("WebIdentityToken=second") {
        true => role_credentials("AssumeRoleWithWebIdentity", "NEXT", "2999-01-01T00:00:00Z"),
        false => role_credentials("AssumeRoleWithWebIdentity", "POD", "2999-01-01T00:00:00Z"),
    });
    let aws = json!({
        "region": "eu-west-1",
        "role_arn": "arn:aws:iam::123456789012:role/logs",
        "web_identity_token_file": "token",
    });
    let config = json!({ "outputs": { "out": mock.output(json!({ "aws": aws })) } });
    let mut server = Server::start_in(folder_with(&[("token", "test-token")]), config);
    restart_with(&mut server, &[("AWS_ENDPOINT_URL_STS", &sts.url)]);
    server.send("app", &numbered(0..1));
    server.drain();
    assert!(sts.take_requests()[0].body.contains("WebIdentityToken=test-token"));
    assert_eq!(verify(&mock.take_requests()[0], "role-secret", "eu-west-1/es"), "POD");

    // The credentials are revoked long before they expire.
    server.edit("token", |_| "second".to_owned());
    mock.answer(|request| match request.headers["authorization"].contains("=NEXT/") {
        true => Reply::Accept,
        false => Reply::Whole(403, ""),
    });
    server.send("app", &numbered(1..2));
    server.drain();
    assert_each_once(&mock.stored(), 0..2);
}

#[test]
fn a_redirect_from_plain_http_has_its_certificate_checked() {
    let (plain, stranger) = (MockBulk::start(), MockBulk::with_tls(Pki::new().mutual_server()));
    let url = stranger.url.clone();
    plain.answer(move |_| Reply::Moved(url.clone()));
    let server = Server::with_output(plain.output(json!({})));
    server.send("app", &numbered(0..1));
    wait_until("the cause", || server.log().contains("no trusted authority has signed"));
}
