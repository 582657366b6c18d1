//! The output `forward`.

use super::{Buffering, Lowered};
use crate::config::addresses::address;
use crate::config::build::Map;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section};

/// A server is judged by the records that are sent to it, and its name is resolved each time.
const TUNING: &[&str] = &[
    "heartbeat_type",
    "heartbeat_interval",
    "hard_timeout",
    "phi_threshold",
    "phi_failure_detector",
    "read_interval_msec",
    "read_length",
    "expire_dns_cache",
    "ignore_network_errors_at_startup",
    "verify_connection_at_startup",
];

const USUAL_CIPHERS: &str = "ALL:!aNULL:!eNULL:!SSLv2";

pub fn lower(
    section: &mut Section<'_>,
    _: &mut Buffering,
    context: &mut Context,
) -> Option<Lowered> {
    if section.peek("transport").is_none() {
        let keys = ["tls_cert_path", "tls_ca_cert_path", "tls_client_cert_path"];
        section.refuse_idle_tls(&keys, ["transport tls", "transport tcp"]);
    }
    let tls = (section.choice("transport", &["tcp", "tls"]) == Some("tls"))
        .then(|| tls(section, context));
    let security = section.child("security").map(|Child { mut section, .. }| {
        let (name, key) = (section.required("self_hostname"), section.secret("shared_key"));
        if key.is_none() {
            section.report.error(&section.span, "the key `shared_key` is missing");
        }
        let security = section.map().maybe("self_hostname", name).maybe("shared_key", key);
        section.finish_with_warnings();
        security
    });
    let mut sections = section.children("server");
    sections.extend(section.children("service_discovery").into_iter().flat_map(discovered));
    let server = |child: Child<'_>| server(child.section, tls.is_some(), security.is_some());
    let (mut addresses, servers): (Vec<_>, Vec<_>) = sections.into_iter().map(server).unzip();
    section.refuse(&["host", "port"], "name the server in a <server> section");
    if servers.is_empty() {
        section.report.error(&section.span, "`forward` needs a <server>");
    }

    let mut settings = section
        .map()
        .with("servers", servers)
        .with("ack", section.is_on("require_ack_response"))
        .with("keepalive", section.is_on("keepalive"))
        .with("metadata", false)
        .and(security.unwrap_or_else(|| section.map()))
        .maybe("tls", tls)
        .maybe(
            "compression",
            section.choice("compress", &["text", "gzip", "zstd"]).filter(|it| *it != "text"),
        )
        .maybe("whole_seconds", section.is_on("time_as_integer").then_some(true))
        .maybe("shuffle_addresses", section.is_on("dns_round_robin").then_some(true));
    for (theirs, ours) in [
        ("keepalive_timeout", "max_connection_age"),
        ("connect_timeout", "connect_timeout"),
        ("send_timeout", "send_timeout"),
        ("ack_response_timeout", "ack_timeout"),
        ("recover_wait", "sit_out"),
    ] {
        settings = settings.maybe(ours, section.period(theirs).filter(|it| !it.value.is_zero()));
    }
    section.ignore(TUNING);
    section.ignore(&["tls_*"]);
    addresses.sort();
    let destination = addresses.join(" ");
    Some(Lowered { component: settings.under("forward"), destination, steps: Vec::new() })
}

fn discovered(Child { mut section, .. }: Child<'_>) -> Vec<Child<'_>> {
    if let Some(kind) = section.reserved("type").filter(|kind| kind.value != "static") {
        let advice = "list the servers, or give one name for all with `dns_round_robin true`";
        let message = format!("the service discovery {:?} is not supported; {advice}", kind.value);
        section.report.error(&kind.span, message);
        return Vec::new();
    }
    let services = section.children("service");
    section.finish_with_warnings();
    services
}

/// Gives its address too. Without `<security>` there is no handshake, and its keys are left over.
fn server(mut section: Section<'_>, uses_tls: bool, shakes_hands: bool) -> (String, Map) {
    let host = section.clone().required("host");
    let is_number = host.is_some_and(|host| host.value.parse::<std::net::IpAddr>().is_ok());
    let address = address(&mut section, ["host", "port"], "localhost", "24224");
    let mut server = section
        .map()
        .with("address", address.clone())
        .maybe("weight", section.integer("weight"))
        .maybe("standby", section.is_on("standby").then_some(true))
        .maybe("tls_name", section.text("name").filter(|_| uses_tls && is_number));
    if shakes_hands {
        let (user, password) =
            (section.optional_secret("username"), section.optional_secret("password"));
        server = server
            .maybe("shared_key", section.optional_secret("shared_key"))
            .maybe("password", password.filter(|_| user.is_some()))
            .maybe("username", user);
    }
    section.finish_with_warnings();
    (address.value, server)
}

fn tls(section: &mut Section<'_>, context: &Context) -> Map {
    let needs_13 =
        section.text("tls_version").is_some_and(|version| version.value.ends_with("1_3"));
    if let Some(ciphers) = section.text("tls_ciphers").filter(|it| it.value != USUAL_CIPHERS) {
        let advice = "logweir offers only modern ciphers; remove the key";
        section.report.error(&ciphers.span, format!("`tls_ciphers` is not supported; {advice}"));
    }
    section.refuse(
        &["tls_cert_thumbprint", "tls_cert_logical_store_name"],
        "it is for Windows; name the certificates' files",
    );
    let tls = section.map().maybe("min_version", needs_13.then_some("1.3"));
    // Fluentd then shows no certificate of its own either.
    if section.is_on("tls_insecure_mode") {
        return tls.with("verify", false);
    }
    let lists = ["tls_cert_path", "tls_ca_cert_path"].map(|key| section.list(key));
    let authorities = lists.into_iter().flatten().find(|files| !files.is_empty());
    let file = |path| context.file(path);
    tls.maybe("ca", authorities.map(|files| files.into_iter().map(file).collect::<Vec<_>>()))
        .maybe("cert", section.text("tls_client_cert_path").map(file))
        .maybe("key", section.text("tls_client_private_key_path").map(file))
        .maybe("key_passphrase", section.optional_secret("tls_client_private_key_passphrase"))
        .maybe("verify_name", section.flag("tls_verify_hostname").filter(|verifies| !verifies))
}
