//! Keys and certificates as OpenSSL's own commands write them.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::server_with;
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
