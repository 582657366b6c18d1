//! Keys and certificates as OpenSSL's own commands write them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion};
use serde_json::json;

use super::{server_with, with_fluentd_sources};
use crate::support::net::ReservedPort;
use crate::support::process::run;
use crate::support::server::{folder_with, logweir};

fn openssl(folder: &Path, arguments: &str) -> String {
    run(Command::new("openssl").current_dir(folder).args(arguments.split(' ')), "").expect_success()
}

const AUTHORITY: &str = "req -x509 -newkey rsa:2048 -passout pass:private -keyout ca.key -out ca.pem \
    -subj /C=US/O=Example/CN=authority/emailAddress=ca@example.com";

#[test]
fn an_encrypted_key_opens_with_its_passphrase_only() {
    let folder = folder_with(&[]);
    openssl(folder.path(), AUTHORITY);
    let check = |key: &str, passphrase: Option<&str>| {
        let mut tls = json!({ "cert": "ca.pem", "key": key });
        passphrase.inspect(|passphrase| tls["key_passphrase"] = json!(passphrase));
        let config = json!({ "inputs": { "a": { "forward": { "tls": tls } } }, "routes": { "main": [{ "drop": true }] } });
        std::fs::write(folder.path().join("logweir.yaml"), config.to_string()).unwrap();
        run(logweir().current_dir(&folder).args(["check", "logweir.yaml"]), "")
    };
    let forms = [
        "pkey -aes256",
        "pkey -des3",
        "pkey -traditional -aes128",
        "pkey -traditional -aes256",
        "pkey -traditional -des3",
        "pkcs8 -topk8 -v2 aes192 -v2prf hmacWithSHA1",
    ];
    for form in forms {
        openssl(
            folder.path(),
            &format!("{form} -in ca.key -passin pass:private -passout pass:private -out own.key"),
        );
        check("own.key", Some("private")).expect_success();
        let said = check("own.key", Some("privateer")).expect_failure();
        assert!(
            said.contains("the passphrase is wrong") && !said.contains("privateer"),
            "{form}: {said}"
        );
        assert!(check("own.key", None).expect_failure().contains("no passphrase is given"));
    }
}

#[test]
fn clients_trust_a_generated_certificate_and_one_of_version_one() {
    let folder = folder_with(&[]);
    let path = |file| folder.path().join(file);
    openssl(folder.path(), AUTHORITY);
    openssl(
        folder.path(),
        "req -newkey rsa:2048 -nodes -keyout old.key -out old.csr -subj /CN=logs.test",
    );
    openssl(
        folder.path(),
        "x509 -req -in old.csr -CA ca.pem -CAkey ca.key -passin pass:private -set_serial 1 -out old.pem",
    );
    for tls in [
        json!({ "cert": path("ca.pem"), "key": path("ca.key"), "key_passphrase": "private", "generate_for": "logs.test" }),
        json!({ "cert": path("old.pem"), "key": path("old.key"), "min_version": "1.3" }),
    ] {
        let server = server_with("http", json!({ "tls": tls }));
        let client =
            "s_client -CAfile ca.pem -verify_return_error -verify_hostname logs.test -connect";
        let said = openssl(folder.path(), &format!("{client} {}", server.address("http")));
        assert!(said.contains("Verification: OK"), "{said}");
    }
}

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Writes `NAME.key` and `NAME.pem`.
fn issue(folder: &Path, name: &str, issuer: &str, more: &str) {
    openssl(folder, &format!("req {NEW_KEY} -keyout {name}.key -out csr -subj /CN={name}"));
    let signer = format!("-CA {issuer}.pem -CAkey {issuer}.key -set_serial 1");
    openssl(folder, &format!("x509 -req -in csr {signer} -out {name}.pem {more}"));
}

fn authority(folder: &Path, file: &str) {
    openssl(
        folder,
        &format!("req -x509 {NEW_KEY} -keyout {file}.key -out {file}.pem -subj /CN=root"),
    );
}

#[test]
fn a_fluent_conf_has_the_rest_of_its_chain_in_ca_path() {
    let (folder, down) =
        (folder_with(&[("extensions", "basicConstraints=CA:TRUE")]), ReservedPort::new());
    let folder = folder.path();
    authority(folder, "root");
    issue(folder, "middle", "root", "-extfile extensions");
    issue(folder, "server", "middle", "-days 1");
    let files = "ca_path AT/middle.pem\ncert_path AT/server.pem\nprivate_key_path AT/server.key";
    for checks_clients in [false, true] {
        let tls =
            format!("<transport tls>\n{files}\nclient_cert_auth {checks_clients}\n</transport>");
        let source = format!("<source>\n@type http\nbind 127.0.0.1\nport 0\n{tls}\n</source>");
        let server = with_fluentd_sources(&source.replace("AT", folder.to_str().unwrap()), &down);
        let client =
            "s_client -CAfile root.pem -verify_return_error -cert server.pem -key server.key";
        let said = openssl(folder, &format!("{client} -connect {}", server.address("http")));
        assert!(said.contains("Verification: OK"), "{said}");
        assert_eq!(said.contains("Acceptable client certificate"), checks_clients, "{said}");
    }
}

#[test]
fn a_client_may_show_a_plain_certificate_of_the_authority_or_the_authority_itself() {
    let folder = folder_with(&[]);
    let folder = folder.path();
    authority(folder, "root");
    authority(folder, "namesake");
    issue(folder, "plain", "root", "-days 20000");
    issue(folder, "foreign", "namesake", "-days 1");
    issue(folder, "second", "plain", "-days 1");
    let (cert, key) = (folder.join("root.pem"), folder.join("root.key"));
    let tls = json!({ "cert": cert, "key": key, "generate_for": "logs.test", "client_ca": cert });
    let server = server_with("http", json!({ "tls": tls }));
    for version in [&TLS12, &TLS13] {
        let serves =
            |cert: &str, key: &str| serves(server.address("http"), folder, version, cert, key);
        let all = ["root", "namesake", "plain", "foreign", "second"];
        assert_eq!(all.map(|name| serves(name, name)), [true, false, true, false, false]);
        assert!(!serves("plain", "foreign") && !serves("root", "foreign"));
    }
}

/// The client shows `plain` as its issuer, and may have a key that is not its certificate's.
fn serves(
    address: &str,
    folder: &Path,
    version: &'static SupportedProtocolVersion,
    cert: &str,
    key: &str,
) -> bool {
    let read = |name| CertificateDer::from_pem_file(folder.join(format!("{name}.pem"))).unwrap();
    let (provider, mut roots) =
        (rustls::crypto::aws_lc_rs::default_provider(), RootCertStore::empty());
    roots.add(read("root")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join(format!("{key}.key"))).unwrap();
    let pair = CertifiedKey::new(
        vec![read(cert), read("plain")],
        provider.key_provider.load_private_key(key).unwrap(),
    );
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(roots)
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    let client = ClientConnection::new(config.into(), "logs.test".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(client, TcpStream::connect(address).unwrap());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_exact(&mut [0])).is_ok()
}
