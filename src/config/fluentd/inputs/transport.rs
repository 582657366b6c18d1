//! What the sources that listen share: `<transport>`, `<client>`, and the keys for the sender.

use crate::config::addresses::{address, balancer_keys};
use crate::config::build::Map;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, Text};

const TUNING: &[&str] = &["backlog", "linger_timeout", "blocking_timeout", "send_keepalive_packet"];
const VERSIONS: &[&str] = &["TLSv1_1", "TLSv1_2", "TLSv1_3", "TLS1_1", "TLS1_2", "TLS1_3"];
/// Fluentd reads these only for TLS, and only as far as its way to a certificate needs them.
const TLS_KEYS: &[&str] = &[
    "version",
    "min_version",
    "max_version",
    "ciphers",
    "insecure",
    "ca_path",
    "cert_path",
    "private_key_path",
    "private_key_passphrase",
    "client_cert_auth",
    "ca_cert_path",
    "ca_private_key_path",
    "ca_private_key_passphrase",
    "cert_verifier",
    "generate_*",
];

pub struct Transport {
    pub protocol: &'static str,
    /// `listen`, and `tls` if there is any.
    pub settings: Map,
}

/// The first of `protocols` is the usual one.
pub fn lower(
    source: &mut Section<'_>,
    port: &str,
    protocols: &[&'static str],
    context: &Context,
) -> Transport {
    let mut settings = source
        .map()
        .with("listen", address(source, ["bind", "port"], "0.0.0.0", port))
        .and(balancer_keys(source));
    source.ignore(TUNING);
    let Some(Child { argument, mut section, .. }) = source.child("transport") else {
        return Transport { protocol: protocols[0], settings };
    };
    if argument.value.is_empty() && section.peek("transport").is_none() {
        let keys = ["cert_path", "ca_cert_path", "client_cert_auth"];
        section.refuse_idle_tls(&keys, ["<transport tls>", "<transport tcp>"]);
    }
    section.default_to("transport", &argument.value);
    let protocol = section.choice("transport", protocols).unwrap_or(protocols[0]);
    if protocol == "tls" {
        settings.add("tls", tls(&mut section, context));
    }
    section.ignore(TLS_KEYS);
    section.ignore(&["linger_timeout", "receive_buffer_size"]);
    section.finish_with_warnings();
    Transport { protocol, settings }
}

fn tls(section: &mut Section<'_>, context: &Context) -> Map {
    let file = |path: Option<Text>| path.map(|path| context.file(path));
    let pair = |section: &mut Section<'_>, prefix: &str| {
        let cert = section.text(&format!("{prefix}cert_path"))?;
        let key = section.required(&format!("{prefix}private_key_path"));
        let passphrase = section.optional_secret(&format!("{prefix}private_key_passphrase"));
        let files = section.map().with("cert", context.file(cert)).maybe("key", file(key));
        Some(files.maybe("key_passphrase", passphrase))
    };
    let identity = pair(section, "").unwrap_or_else(|| {
        let authority = pair(section, "ca_");
        if authority.is_none() && !section.is_on("insecure") {
            let message = "TLS needs `cert_path`, `ca_cert_path` or `insecure true`";
            section.report.error(&section.span, message);
        }
        let name = section.text_or("generate_cert_common_name", &crate::net::host_name());
        authority.unwrap_or_else(|| section.map()).with("generate_for", name)
    });
    let checks_clients = section.is_on("client_cert_auth");
    let trusted =
        if checks_clients { section.required("ca_path") } else { section.text("ca_path") };
    // OpenSSL completes the server's chain from the authorities that it trusts.
    let issuers = trusted.clone().filter(|path| !path.value.is_empty());
    let client_ca = trusted.filter(|_| checks_clients);
    section.refuse(&["cert_verifier"], "it is Ruby; let `ca_path` say whose certificates count");
    section.refuse_if_on("ensure_fips", "logweir is not built for FIPS");
    let [only, least, _] =
        ["version", "min_version", "max_version"].map(|key| section.choice(key, VERSIONS));
    let is_newest = least.or(only).is_some_and(|version| version.ends_with("1_3"));
    identity
        .maybe("issuers", file(issuers))
        .maybe("client_ca", file(client_ca))
        .maybe("min_version", is_newest.then_some("1.3"))
}

/// The senders that a `<client>` stands for.
pub fn client_network(client: &mut Section<'_>) -> Option<Text> {
    let (host, network) = (client.text("host"), client.text("network"));
    if host.is_some() == network.is_some() {
        client.report.error(&client.span, "a <client> needs either `host` or `network`");
    }
    host.or(network)
}

/// The two keys for the sender. Its name is looked up only where it goes into records.
pub fn sender_keys(source: &mut Section<'_>) -> Map {
    let name = source.text("source_hostname_key");
    if let (Some(key), Some(false)) = (&name, source.flag("resolve_hostname")) {
        source.report.error(&key.span, "`source_hostname_key` needs `resolve_hostname true`");
    }
    let address = source.text("source_address_key");
    source.map().maybe("source_address_key", address).maybe("source_hostname_key", name)
}
