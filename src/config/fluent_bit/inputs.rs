//! The inputs.

use super::document::Kind;
use super::section::{Section, Text, words};
use super::service::address;
use super::{Context, MAIN_ROUTE, accessor, api_server, filters, parsers};
use crate::config::build::{IntoNode, Map};
use crate::config::section::balancer_keys;
use crate::settings::Span;

/// Gives the component, and the steps that its records meet first. The number is its place among all
/// inputs, which ends its usual tag.
type Lower = fn(&mut Section<'_>, &Context<'_>, usize) -> (Map, Vec<Map>);

const PLUGINS: &[(&str, Lower)] = &[
    ("dummy", dummy),
    ("forward", forward),
    ("http", http),
    ("kubernetes_events", kubernetes_events),
    ("opentelemetry", opentelemetry),
    ("syslog", syslog),
    ("tail", super::tail::lower),
    ("tcp", tcp),
];

const TUNING: &[&str] = &[
    "log_level",
    "log_suppress_interval",
    "mem_buf_limit",
    "storage.*",
    "threaded",
    "thread.*",
    "rate_*",
    "net.*",
    "ipv6",
    "buffer_chunk_size",
    "buffer_max_size",
    "workers",
    "http_server.*",
    "http2",
    "max_connections",
    "tls.debug",
    "tls.vhost",
    "tls.verify",
    "tls.verify_hostname",
];

pub fn lower(span: &Span, context: &mut Context<'_>) -> Map {
    let (mut inputs, mut kinds) = (Map::at(span), Vec::new());
    for mut section in context.sections(Kind::Input) {
        let Some((kind, lower)) = section.plugin("input", PLUGINS) else { continue };
        let number = kinds.iter().filter(|earlier| **earlier == kind).count();
        kinds.push(kind);
        let name = section.text_or("alias", &format!("{kind}.{number}")).value;
        let name = super::free_name(&name, |name| inputs.has(name));
        let (mut input, mut steps) = lower(&mut section, context, kinds.len() - 1);
        steps.extend(filters::lower_processors(&mut section, context));
        let routable = section.flag("routable") != Some(false);
        if !steps.is_empty() || !routable {
            steps.push(if routable {
                section.map().with("to", MAIN_ROUTE)
            } else {
                section.map().with("drop", true)
            });
            let route = context.free_name(&format!("from.{name}"));
            context.routes.add(&route, steps);
            input.add("route", route);
        }
        inputs.add(&name, input);
        section.ignore(TUNING);
        section.finish();
    }
    inputs
}

fn listen(section: &mut Section<'_>, port: &str) -> Text {
    let host = section.text_or("host", "0.0.0.0").value;
    address(section, ["listen", "port"], &host, port)
}

fn forward(section: &mut Section<'_>, context: &Context<'_>, _: usize) -> (Map, Vec<Map>) {
    let tcp = listen(section, "24224");
    let listen =
        section.text("unix_path").map_or(tcp, |path| path.map(|path| format!("unix:{path}")));
    section.refuse(&["unix_perm"], "set the socket's permissions by its folder or the umask");
    section.refuse_if_on("empty_shared_key", "give `shared_key`");
    let mut settings = section.map().with("listen", listen).and(transport(section, context));
    let (users, host) = (users(section), section.text("self_hostname"));
    match section.secret("shared_key") {
        Some(key) => {
            let host = host.map_or("localhost".to_owned(), |host| host.value);
            settings = settings.with("shared_key", key).with("self_hostname", host);
        }
        None if users.is_empty() => {}
        None => section.report.error(&section.span, "`security.users` needs `shared_key`"),
    }
    let settings = settings.maybe("users", Some(users).filter(|users| !users.is_empty()));

    let literal = |text: String| text.replace('$', "$$");
    let (prefix, tag) = (section.text("tag_prefix"), section.text("tag"));
    let tag = prefix
        .map(|prefix| prefix.map(|prefix| literal(prefix) + "${tag}"))
        .or(tag.map(|tag| tag.map(literal)));
    let retag = |tag| {
        section
            .map()
            .with("rules", vec![section.map().with("tag", tag)])
            .with("once", true)
            .under("rewrite_tag")
    };
    (settings.under("forward"), tag.map(retag).into_iter().collect())
}

fn users(section: &mut Section<'_>) -> Vec<Map> {
    let mut users = Vec::new();
    for (_, node) in section.nodes(&["security.users"]) {
        let part = |value: &String| Text { value: value.clone(), span: node.span.clone() };
        let [name, password] = &words(node.text().unwrap_or_default(), 2)[..] else {
            section.report.error(&node.span, "expected a user's name, a space and a password");
            continue;
        };
        let name = section.expanded(&part(name).into_node(&node.span));
        let password = section.secret_from("password", part(password));
        users.push(Map::at(&node.span).maybe("username", name).with("password", password));
    }
    users
}

fn opentelemetry(
    section: &mut Section<'_>,
    context: &Context<'_>,
    number: usize,
) -> (Map, Vec<Map>) {
    let from_uri = section.flag("tag_from_uri") != Some(false);
    let tag = section.text_or(
        "tag",
        &if from_uri { "v1_logs".to_owned() } else { format!("opentelemetry.{number}") },
    );
    let body_key = section
        .text("logs_body_key")
        .map(|key| key.map(|key| key.trim_start_matches('$').to_owned()));
    section.choice("logs_metadata_key", &["otlp"]);
    section.ignore(&[
        "tag_key",
        "successful_response_code",
        "raw_traces",
        "profiles_support",
        "encode_profiles_as_log",
    ]);
    let settings = section
        .map()
        .with("listen", listen(section, "4318"))
        .and(transport(section, context))
        .with("tag", tag)
        .maybe("wrap_maps", body_key.as_ref().map(|_| true))
        .maybe("body_key", body_key);
    (settings.under("otlp"), Vec::new())
}

fn http(section: &mut Section<'_>, context: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let address_key = section.text_or("remote_addr_key", "REMOTE_ADDR");
    let address_key = section.is_on("add_remote_addr").then_some(address_key);
    let tag_field = section.text("tag_key").and_then(|key| accessor::field(section, &key));
    let mut headers = section.map();
    for line in section.all("success_header") {
        match &words(&line.value, 2)[..] {
            [name, value] => headers.add(name, line.clone().map(|_| value.clone())),
            _ => {
                section.report.error(&line.span, "expected a header's name, a space and its value")
            }
        }
    }
    let status = section.choice("successful_response_code", &["200", "201", "204"]);
    // Every GET is answered as a probe.
    section.ignore(&["enable_health_endpoint"]);
    let settings = section
        .map()
        .with("listen", listen(section, "9880"))
        .and(transport(section, context))
        .with("tag", section.text_or("tag", &format!("http.{number}")))
        .maybe("tag_field", tag_field)
        .maybe("trust_forwarded_for", address_key.as_ref().map(|_| true))
        .maybe("source_address_key", address_key)
        .with("reply", status.unwrap_or("201"))
        .maybe("reply_headers", Some(headers).filter(|headers| !headers.is_empty()))
        .with("quirks", "fluent_bit");
    (settings.under("http"), Vec::new())
}

fn syslog(section: &mut Section<'_>, context: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let mode =
        section.choice("mode", &["unix_udp", "unix_tcp", "udp", "tcp"]).unwrap_or("unix_udp");
    let (is_unix, is_stream) = (mode.starts_with("unix"), mode.ends_with("tcp"));
    let (ip_address, permissions) = (listen(section, "5140"), section.text_or("unix_perm", "0644"));
    let path = if is_unix { section.required("path") } else { section.text("path").and(None) };
    let usual_parser = if is_unix { "syslog-rfc3164-local" } else { "syslog-rfc5424" };
    let parser = parsers::lower(&section.text_or("parser", usual_parser), context);
    let is_counted = section
        .choice("format", &["newline", "octet_counting", "octet"])
        .is_some_and(|it| it != "newline");
    let address_key = section.text("source_address_key");
    section.ignore(&["receive_buffer_size"]);
    let settings = section
        .map()
        .with("listen", path.map_or(ip_address, |path| path.map(|path| format!("unix:{path}"))))
        .maybe("protocol", is_stream.then_some("tcp"))
        .and(transport(section, context))
        .maybe("socket_mode", is_unix.then_some(permissions))
        .maybe("framing", (is_stream && !is_counted).then_some("newline_or_nul"))
        .maybe("keep_newline", (!is_stream).then_some(true))
        .with("tag", section.text_or("tag", &format!("syslog.{number}")))
        .with("priority", "ignore")
        .with("parsers", Vec::from_iter(parser))
        .maybe("raw_key", section.text("raw_message_key"))
        .maybe("source_address_as_url", address_key.as_ref().map(|_| true))
        .maybe("source_address_key", address_key);
    (settings.under("syslog"), Vec::new())
}

fn tcp(section: &mut Section<'_>, context: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let own = section.text("parser");
    let is_json = section.choice("format", &["json", "none"]) != Some("none") && own.is_none();
    // Fluent Bit leaves the address out of plain lines.
    let address_key = section.text("source_address_key").filter(|_| is_json || own.is_some());
    let mut parsers = Vec::from_iter(own.and_then(|name| parsers::lower(&name, context)));
    parsers.push(match is_json {
        true => section.map().with("format", "json"),
        false => section.map().with("whole", "log"),
    });
    let unescape = |text: String| {
        let escapes = [("\\n", "\n"), ("\\r", "\r"), ("\\t", "\t")];
        escapes.iter().fold(text, |text, (written, meant)| text.replace(written, meant))
    };
    let delimiter = section.text("separator").filter(|_| !is_json).map(|it| it.map(unescape));
    section.ignore(&["chunk_size", "buffer_size"]);
    let settings = section
        .map()
        .with("listen", listen(section, "5170"))
        .and(transport(section, context))
        .maybe("delimiter", delimiter)
        .with("tag", section.text_or("tag", &format!("tcp.{number}")))
        .with("parsers", parsers)
        .maybe("source_address_as_url", address_key.as_ref().map(|_| true))
        .maybe("source_address_key", address_key);
    (settings.under("lines"), Vec::new())
}

fn dummy(section: &mut Section<'_>, _: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let unsupported = ["copies", "metadata", "interval_*", "start_time_*", "fixed_timestamp"];
    section.refuse(&unsupported, "`rate` records are made each second, with the present time");
    section.ignore(&["flush_on_startup"]);
    let settings = section
        .map()
        .with("tag", section.text_or("tag", &format!("dummy.{number}")))
        .with("records", vec![section.text_or("dummy", r#"{"message":"dummy"}"#)])
        .maybe("per_second", section.text("rate"))
        .maybe("total", section.text("samples").filter(|count| count.value != "0"));
    (settings.under("generate"), Vec::new())
}

fn transport(section: &mut Section<'_>, context: &Context<'_>) -> Map {
    section.map().maybe("tls", tls(section, context)).and(balancer_keys(section))
}

fn kubernetes_events(
    section: &mut Section<'_>,
    context: &Context<'_>,
    number: usize,
) -> (Map, Vec<Map>) {
    let max_age = with_unit(section.text_or("kube_retention_time", "1h"));
    let settings = section
        .map()
        .with("tag", section.text_or("tag", &format!("kubernetes_events.{number}")))
        .maybe("namespaces", section.text("kube_namespace").map(|only| vec![only]))
        .with("max_age", max_age)
        .maybe("lease", section.text("lease"))
        .maybe("lease_namespace", section.text("lease_namespace"))
        .with("lease_optional", true)
        .with("quirks", "fluent_bit")
        .maybe("api", api_server::lower(section, context));
    section.ignore(&["interval_sec", "interval_nsec", "kube_watch_timeout", "kube_request_limit"]);
    section.ignore(&["db", "db.sync", "db.locking", "db.journal_mode"]);
    // Every network input takes these, and this one does not look at them.
    section.ignore(&["host", "listen", "port", "tls", "tls.*"]);
    (settings.under("kubernetes_events"), Vec::new())
}

fn tls(section: &mut Section<'_>, context: &Context<'_>) -> Option<Map> {
    if !super::outputs::uses_tls(section) {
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

/// Fluent Bit takes a bare number for seconds.
pub fn with_unit(period: Text) -> Text {
    period.map(|period| {
        let unit = if period.ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
        period.to_ascii_lowercase() + unit
    })
}
