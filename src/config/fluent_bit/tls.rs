//! The `tls.*` keys of inputs and outputs.

use super::Context;
use super::section::{Section, Text};
use crate::config::build::Map;

/// Whether TLS is on. Its keys that logweir lacks are dealt with here.
pub fn is_on(section: &mut Section<'_>) -> bool {
    if section.peek("tls").is_none() {
        let keys = ["tls.ca_file", "tls.crt_file", "tls.verify_client_cert"];
        section.refuse_idle_tls(&keys, ["tls on", "tls off"]);
    }
    if !section.is_on("tls") {
        if section.is_on("tls.verify_client_cert") {
            section
                .report
                .notice(&section.span, "`tls` is off, so no client's certificate is checked");
        }
        section.ignore(&["tls.*"]);
        return false;
    }
    section.refuse(
        &["tls.ca_path"],
        "put the authorities into one file, and name it in `tls.ca_file`",
    );
    section.refuse(&["tls.key_passwd"], "give a key that is not encrypted");
    section.refuse(
        &["tls.max_version", "tls.ciphers"],
        "logweir offers TLS 1.2 and 1.3 with modern ciphers; remove the key",
    );
    if let Some(version) =
        section.text("tls.min_version").filter(|version| version.value.ends_with("1.3"))
    {
        section.report.error(
            &version.span,
            "logweir also offers TLS 1.2; enforce 1.3 at the other end, and remove the key",
        );
    }
    true
}

/// The `tls` of an input, if it is on.
pub fn server(section: &mut Section<'_>, context: &Context<'_>) -> Option<Map> {
    if !is_on(section) {
        return None;
    }
    let checks_clients = section.is_on("tls.verify_client_cert");
    let authority = if checks_clients {
        section.required("tls.ca_file")
    } else {
        section.ignore(&["tls.ca_file"]);
        None
    };
    let (cert, key) = (section.required("tls.crt_file"), section.required("tls.key_file"));
    let file = |path: Option<Text>| path.map(|path| context.file(path));
    Some(
        section
            .map()
            .maybe("cert", file(cert))
            .maybe("key", file(key))
            .maybe("client_ca", file(authority)),
    )
}

/// What every output takes, once TLS is on.
pub fn client(section: &mut Section<'_>, context: &Context<'_>) -> Map {
    let verifies = section.flag("tls.verify") != Some(false);
    if verifies {
        section.refuse(&["tls.vhost"], "put the name that the certificate has into `host`");
    } else {
        section.ignore(&["tls.ca_file", "tls.vhost"]);
    }
    let mut tls = section.map().maybe("verify", (!verifies).then_some(false));
    for (theirs, ours) in [("tls.ca_file", "ca"), ("tls.crt_file", "cert"), ("tls.key_file", "key")]
    {
        tls = tls.maybe(ours, section.text(theirs).map(|path| context.file(path)));
    }
    tls
}

/// The `tls` of `forward`, `http` and `loki`, if it is on.
pub fn connector(section: &mut Section<'_>, context: &Context<'_>) -> Option<Map> {
    let passphrase = section.optional_secret("tls.key_passwd");
    let needs_13 = section.text("tls.min_version").is_some_and(|it| it.value.ends_with("1.3"));
    let checks_name = section.flag("tls.verify_hostname") != Some(false);
    section.ignore(&["tls.debug"]);
    is_on(section).then(|| {
        client(section, context)
            .maybe("key_passphrase", passphrase)
            .maybe("verify_name", (!checks_name).then_some(false))
            .maybe("min_version", needs_13.then_some("1.3"))
    })
}
