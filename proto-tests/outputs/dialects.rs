//! What the recorded cases cannot show of these outputs in imported files.

use serde_json::json;

use super::file::files;
use crate::support::forward::{Frame, entries};
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::run;
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{Server, folder_with, logweir};
use crate::support::tls::Pki;
use crate::support::wait::assert_becomes;

const SOURCE: &str = "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>\n";

#[test]
fn both_tools_forward_sections_reach_a_guarded_server() {
    let (pki, down) = (Pki::new(), ReservedPort::new());
    let input = json!({
        "tls": pki.mutual_input_settings(),
        "shared_key": "key",
        "users": [{ "username": "ann", "password": "sesame" }],
    });
    let mut receiver = Server::with_input("forward", input);
    let (port, down) = (port_of(receiver.address("forward")), port_of(&down.address()));
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|it| pki.path(it).display().to_string());
    let fluentd = format!(
        "{SOURCE}<match **>\n@type forward\ntransport tls\ntls_cert_path {ca}
        tls_client_cert_path {cert}\ntls_client_private_key_path {key}\ncompress gzip
        require_ack_response\nheartbeat_type none\nflush_interval 0.01
        <security>\nself_hostname me\nshared_key other\n</security>
        <server>\nhost 127.0.0.1\nport {down}\n</server>
        <server>\nname localhost\nhost 127.0.0.1\nport {port}\nstandby
        shared_key key\nusername ann\npassword sesame\n</server>\n</match>"
    );
    let fluent_bit = format!(
        "[INPUT]\n  name forward\n  alias forward\n  listen 127.0.0.1\n  port 0\n[OUTPUT]
  name forward\n  match *\n  port {port}\n  tag from.$TAG\n  tls on\n  tls.ca_file {ca}
  tls.crt_file {cert}\n  tls.key_file {key}\n  shared_key key\n  username ann\n  password sesame\n"
    );
    for (text, tag) in [(fluentd, "app"), (fluent_bit, "from.app")] {
        let sender = Server::on_text(folder_with(&[]), &text);
        sender.send("app", &numbered(0..3));
        let printed = receiver.await_printed(3);
        assert_each_once(&printed, 0..3);
        assert_eq!(printed[0]["tag"], tag);
        assert!(!sender.log().contains("no effect: unknown"), "{}", sender.log());
        let folder = folder_with(&[("any.conf", &text)]);
        let yaml = run(logweir().current_dir(&folder).args(["convert", "any.conf"]), "");
        assert!(!yaml.expect_success().contains("sesame"));
    }
}

#[test]
fn a_secondary_file_takes_what_no_server_does() {
    let (down, folder) = (ReservedPort::new(), folder_with(&[]));
    let out = folder.path().join("out");
    let text = format!(
        "{SOURCE}<match **>\n@type forward\n<server>\nhost 127.0.0.1\nport {}\n</server>
        <buffer tag>\nflush_interval 0.01\nretry_wait 0.01\nretry_timeout 0.1\n</buffer>
        <secondary>\n@type secondary_file\ndirectory {}\nbasename dump.${{tag}}\n</secondary>\n</match>",
        port_of(&down.address()),
        out.display()
    );
    // An old dump may be on its way to being replayed and removed.
    std::fs::create_dir(&out).unwrap();
    let old = std::fs::File::create(out.join("dump.app.0")).unwrap();
    old.set_modified(std::time::UNIX_EPOCH).unwrap();
    let server = Server::on_text(folder, &text);
    server.connect().send(&Frame::new("app", &numbered(0..3)));
    let new = entries(&numbered(0..3)).concat();
    let expected = vec![("dump.app.0".to_owned(), Vec::new()), ("dump.app.1".to_owned(), new)];
    assert_becomes("the dumps", expected, || files(&out));
}

#[test]
fn what_cannot_be_honoured_is_an_error() {
    for (section, complaint) in [
        ("@type file\npath a.*.log\n<buffer tag>\n</buffer>", "needs the chunk key `time`"),
        ("@type file\npath a.%Y%m", "needs all of %Y %m %d"),
        ("@type file\npath a\nformat jsno", "did you mean `json`?"),
        ("@type file\npath a\n<format>\n@type csv\n</format>", "needs `fields`"),
        ("@type stdout\nformat msgpack", "could take control of a terminal"),
        ("@type forward", "needs a <server>"),
        ("@type loki\nurl http://127.0.0.1:1\ntime_as_integer true", "keep their fractions"),
        (
            "@type forward\n<service_discovery>\n@type srv\n</service_discovery>",
            "\"srv\" is not supported",
        ),
        ("@type loki\nurl \"#{ENV['LOGWEIR_TEST_UNSET']}\"", "expected a URL"),
        ("@type loki\nurl http://127.0.0.1:1\ntenant a/b", "is not a tenant"),
    ] {
        let folder =
            folder_with(&[("fluent.conf", &format!("{SOURCE}<match **>\n{section}\n</match>"))]);
        let error =
            run(logweir().current_dir(&folder).args(["check", "fluent.conf"]), "").expect_failure();
        assert!(error.contains(complaint), "{section}: {error}");
    }
}
