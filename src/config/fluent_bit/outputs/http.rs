//! The output `http`.

use super::{Lowered, json_date, opensearch};
use crate::config::addresses::address;
use crate::config::build::Map;
use crate::config::fluent_bit::section::{Section, Text, words};
use crate::config::fluent_bit::{Context, tls};
use crate::config::http_output::{fixed_header, url_node};

const BY_SCRIPT: &str = "run `logweir convert`, and build the body with the output's `lua`";

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Option<Lowered> {
    let tls = tls::connector(section, context);
    let has_variables = section.has_variables("uri");
    let (scheme, uri) = (if tls.is_some() { "https" } else { "http" }, section.text_or("uri", "/"));
    let path = uri.value.strip_prefix('/').unwrap_or(&uri.value).replace("${", "$%7B");
    let address = address(section, ["host", "port"], "127.0.0.1", "80").value;
    let url = uri.map(|_| format!("{scheme}://{address}/{path}"));
    let destination = url.value.clone();

    section.refuse(&["body_key", "headers_key"], BY_SCRIPT);
    section.refuse_if_on(
        "oauth2.enable",
        "send a token that is renewed in a file, as `bearer_token` in logweir's own YAML",
    );
    let compression = section.choice("compress", &["gzip", "zstd", "none", "off", "false"]);
    let timeout = section.period("http.response_timeout");
    let settings = section
        .map()
        .with("url", url_node(section, url, has_variables))
        .maybe("method", section.choice("http_method", &["post", "put"]))
        .maybe("headers", headers(section))
        .and(body(section))
        .maybe("compression", compression.filter(|name| ["gzip", "zstd"].contains(name)))
        .and(credentials(section))
        .maybe("tls", tls.and_then(Map::filled))
        .maybe("proxy", section.optional_secret("proxy"))
        .maybe("timeout", timeout)
        .maybe("connect_timeout", section.period("net.connect_timeout"));
    section.ignore(&["allow_duplicated_headers", "log_response_payload", "http.read_idle_timeout"]);
    section.ignore(&["oauth2.*", "gelf_*", "aws_*", "http_user", "http_passwd"]);
    Some(Lowered { component: Some(settings.under("http")), destination, steps: Vec::new() })
}

fn body(section: &mut Section<'_>) -> Map {
    let format =
        section.choice("format", &["json", "json_stream", "json_lines", "msgpack", "gelf"]);
    let date = json_date(section);
    match format.unwrap_or("json") {
        "msgpack" => section.map().with("body", "fluent_bit"),
        "gelf" => {
            let message = format!("the format `gelf` is not supported; {BY_SCRIPT}");
            section.report.error(&section.span, message);
            section.map()
        }
        "json" => section.map().with("body", "json_array").and(date),
        name => section.map().with("body", name).and(date),
    }
}

/// Values for the same name are joined, which HTTP takes for the same as repeating it.
fn headers(section: &mut Section<'_>) -> Option<Map> {
    let joins = section.flag("allow_duplicated_headers") != Some(false);
    let mut values: Vec<(String, Text)> = Vec::new();
    for line in section.all("header") {
        let [name, value] = &words(&line.value, 2)[..] else {
            section.report.error(&line.span, "expected a header's name and its value");
            continue;
        };
        let name = name.trim_end_matches(':').to_lowercase();
        match values.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) if joins => known.value = format!("{}, {value}", known.value),
            Some((_, known)) => known.value.clone_from(value),
            None => values.push((name, line.map(|_| value.clone()))),
        }
    }
    let mut headers = section.map();
    for (name, value) in values {
        headers.set(&name, fixed_header(section, &name, value, false));
    }
    if let Some(name) = section.text("header_tag") {
        headers.set(&name.value.to_lowercase(), "${tag}");
    }
    headers.filled()
}

fn credentials(section: &mut Section<'_>) -> Map {
    if section.is_on("aws_auth") {
        let service = section.required("aws_service");
        return opensearch::aws(section, service);
    }
    let Some(user) = section.optional_secret("http_user") else { return section.map() };
    section.map().with("username", user).maybe("password", section.optional_secret("http_passwd"))
}
