//! The output `http`.

use super::format::{self, Purpose};
use super::{Buffering, Lowered};
use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, Text};
use crate::config::http_output::{fixed_header, url_node, varying_header, without_user};

pub fn lower(
    section: &mut Section<'_>,
    buffering: &mut Buffering,
    context: &mut Context,
) -> Option<Lowered> {
    let [url_has_variables, headers_have_variables] =
        ["endpoint", "headers_from_placeholders"].map(|key| section.has_variables(key));
    let endpoint = section.required("endpoint")?;
    let varying = section.hash("headers_from_placeholders").unwrap_or_default();
    let has_percent = |text: &Text| text.value.contains('%');
    let has_time = buffering.has_key("time")
        && (has_percent(&endpoint) || varying.iter().any(|(_, value)| has_percent(value)));
    // `None` for text in which nothing is filled in.
    let template = |section: &Section<'_>, text: &Text| {
        let template = buffering.template(section, text);
        let varies = template.value.contains("${") || (has_time && has_percent(text));
        varies.then(|| template.map(|it| if has_time { it } else { it.replace("%%", "%") }))
    };
    let url = template(section, &endpoint).unwrap_or_else(|| match has_time {
        true => build::literal(&endpoint),
        false => endpoint.clone(),
    });

    let mut headers = section.map();
    for (name, value) in section.hash("headers").unwrap_or_default() {
        let node = fixed_header(section, &name.value, value, has_time);
        headers.set(&name.value.to_lowercase(), node);
    }
    for (name, value) in varying {
        let node = match template(section, &value) {
            Some(template) => varying_header(section, template, headers_have_variables),
            None => fixed_header(section, &name.value, value, has_time),
        };
        headers.set(&name.value.to_lowercase(), node);
    }
    let is_array = section.is_on("json_array");
    let (format, usual_type) = body_format(section, is_array);
    let content_type = build::literal(&section.text_or("content_type", usual_type));
    headers.set("content-type", content_type);

    let retried = section.list("retryable_response_codes").filter(|codes| !codes.is_empty());
    let tls = tls(section, context).filled().filter(|_| url.value.starts_with("https"));
    let [connect_timeout, timeout] = ["open_timeout", "read_timeout"]
        .map(|key| section.period(key).filter(|period| !period.value.is_zero()));
    section.ignore(&["ssl_timeout", "error_response_as_unrecoverable", "reuse_connections"]);
    let destination = without_user(&url.value).to_owned();
    let settings = section
        .map()
        .maybe("allowed_hosts", domain(section, &url).map(|pattern| vec![pattern]))
        .with("url", url_node(section, url, url_has_variables))
        .maybe("method", section.choice("http_method", &["post", "put"]))
        .with("headers", headers)
        .and(if has_time { buffering.time_settings() } else { section.map() })
        .maybe("body", is_array.then_some("json_array"))
        .with("format", format)
        .maybe(
            "compression",
            section.choice("compress", &["text", "gzip"]).filter(|it| *it != "text"),
        )
        .and(credentials(section))
        .maybe("tls", tls)
        .maybe("proxy", section.optional_secret("proxy"))
        .maybe("timeout", timeout)
        .maybe("connect_timeout", connect_timeout)
        .maybe("retry_statuses", retried);
    Some(Lowered { component: settings.under("http"), destination, steps: Vec::new() })
}

/// With the content type that the plugin gives it.
fn body_format(section: &mut Section<'_>, is_array: bool) -> (Map, &'static str) {
    let mut format = match section.child("format") {
        Some(child) => child.section,
        None => section.split_off(&[]),
    };
    if format.peek("type").is_none() {
        format.default_to("@type", "json");
    }
    let kind = format.clone().reserved("type").map(|kind| kind.value).unwrap_or_default();
    if is_array && kind != "json" {
        section.report.error(&section.span, "`json_array` needs the format `json`");
    }
    let content_type = match kind.as_str() {
        "json" if is_array => "application/json",
        "json" => "application/x-ndjson",
        "csv" => "text/csv",
        "tsv" | "ltsv" => "text/tab-separated-values",
        "msgpack" => "application/x-msgpack",
        _ => "text/plain",
    };
    (format::line_format(format, Purpose::File), content_type)
}

/// For a host with a placeholder: the domain that the file confines it to.
fn domain(section: &Section<'_>, url: &Text) -> Option<String> {
    let mut host = String::new();
    for piece in crate::event::Template::pieces(url.value.split_once("://")?.1) {
        host.push_str(if piece.starts_with("${") { "*" } else { piece });
    }
    let host = host.split(['/', '?', '#']).next()?.rsplit('@').next()?.split(':').next()?;
    let domain = host.rsplit_once('*')?.1.split_once('.').map_or("", |(_, domain)| domain);
    if !domain.contains('.') {
        let advice = "put a domain after it, or run `logweir convert` on a fixed host and list the hosts in `allowed_hosts`";
        section.report.error(&url.span, format!("a record could choose any host; {advice}"));
    }
    Some(format!("*.{domain}"))
}

fn credentials(plugin: &mut Section<'_>) -> Map {
    let Some(Child { mut section, .. }) = plugin.child("auth") else { return plugin.map() };
    let settings = if section.choice("method", &["basic", "aws_sigv4"]) == Some("aws_sigv4") {
        section
            .map()
            .maybe("region", section.required("aws_region"))
            .maybe("service", section.required("aws_service"))
            .maybe("role_arn", section.text("aws_role_arn"))
            .under("aws")
    } else {
        section
            .map()
            .maybe("username", section.optional_secret("username"))
            .maybe("password", section.optional_secret("password"))
    };
    section.finish_with_warnings();
    settings
}

fn tls(section: &mut Section<'_>, context: &Context) -> Map {
    section.refuse(&["tls_ciphers"], "logweir offers only modern ciphers; remove the key");
    let is_insecure = section.choice("tls_verify_mode", &["none", "peer"]) == Some("none");
    let needs_13 = section.text("tls_version").is_some_and(|it| it.value.ends_with("1_3"));
    let [ca, cert, key] = ["tls_ca_cert_path", "tls_client_cert_path", "tls_private_key_path"]
        .map(|key| section.text(key).map(|path| context.file(path)));
    let passphrase = section.optional_secret("tls_private_key_passphrase");
    section
        .map()
        .maybe("verify", is_insecure.then_some(false))
        .maybe("ca", ca.filter(|_| !is_insecure))
        .maybe("cert", cert)
        .maybe("key_passphrase", passphrase.filter(|_| key.is_some()))
        .maybe("key", key)
        .maybe("min_version", needs_13.then_some("1.3"))
}
