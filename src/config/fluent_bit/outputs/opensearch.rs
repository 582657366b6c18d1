//! The outputs `opensearch` and `es`, which differ only in that `es` takes no accessor in `index`.

use super::Lowered;
use crate::config::addresses::address;
use crate::config::build::{Map, timeless_literal};
use crate::config::fluent_bit::filters::fields;
use crate::config::fluent_bit::section::{Section, Text};
use crate::config::fluent_bit::{Context, accessor, tls};

const TUNING: &[&str] = &[
    "suppress_type_name",
    "buffer_size",
    "generate_id",
    "trace_output",
    "trace_error",
    "tls.debug",
    "tls.verify_hostname",
];

pub fn lower(
    section: &mut Section<'_>,
    context: &mut Context<'_>,
    index_takes_accessors: bool,
) -> Option<Lowered> {
    let tls = tls::is_on(section).then(|| tls::client(section, context));
    let (scheme, path) =
        (if tls.is_some() { "https" } else { "http" }, section.text_or("path", "").value);
    let url = address(section, ["host", "port"], "127.0.0.1", "9200")
        .map(|address| format!("{scheme}://{address}{path}"));
    let replaces_dots = section.is_on("replace_dots");
    let (index, index_time) = index(section, index_takes_accessors, replaces_dots)?;
    let cloud_id = section.text("cloud_id");
    let destination = format!("{} {}", cloud_id.as_ref().unwrap_or(&url).value, index.value);

    let id = section
        .text("id_key")
        .and_then(|key| fields::accessed(section, &as_accessor(key, replaces_dots)));
    let action = section.choice("write_operation", &["create", "index", "update", "upsert"]);
    if id.is_none() && matches!(action, Some("update" | "upsert")) && !section.is_on("generate_id")
    {
        section.report.error(&section.span, "this `write_operation` needs `id_key`");
    }
    let action = action.filter(|&action| action != "create" && id.is_some());
    let fraction = if section.is_on("time_key_nanos") { "%N" } else { "%L" };
    let time_format = section
        .text_or("time_key_format", "%Y-%m-%dT%H:%M:%S")
        .map(|format| format!("{format}.{fraction}Z"));
    let tag_key = section.text_or("tag_key", "flb-key");

    let settings = section
        .map()
        .maybe("urls", cloud_id.is_none().then(|| vec![url]))
        .maybe("cloud_id", cloud_id)
        .maybe("index_time", index.value.contains('%').then_some(index_time))
        .with("index", index)
        .and(credentials(section))
        .maybe("tls", tls.filter(|tls| !tls.is_empty()))
        .maybe("compression", section.choice("compress", &["gzip", "none"]))
        .maybe("pipeline", section.text("pipeline"))
        .maybe("id_field", id)
        .maybe("action", action)
        .maybe("legacy_type", section.text("type").filter(|name| name.value != "_doc"))
        .maybe("time_key", section.text("time_key"))
        .with("time_format", time_format)
        .maybe("tag_key", section.is_on("include_tag_key").then_some(tag_key))
        .with("otel", false);
    section.refuse(
        &["upstream"],
        "give `host` and `port`, or run `logweir convert` and list the nodes in `urls`",
    );
    section.ignore(&["aws_*", "http_user", "http_passwd", "cloud_auth", "http_api_key"]);
    section.ignore(TUNING);
    let steps = replaces_dots.then(|| section.map().under("dedot")).into_iter().collect();
    Some(Lowered { component: Some(settings.under("opensearch")), destination, steps })
}

/// Of several kinds, the one that Fluent Bit would use.
fn credentials(section: &mut Section<'_>) -> Map {
    if section.is_on("aws_auth") {
        let service = section.text("aws_service_name");
        return aws(section, service);
    }
    if let Some(user) = section.optional_secret("http_user") {
        let password = section.optional_secret("http_passwd");
        if password.is_none() {
            section.report.error(&user.span, "`http_user` needs `http_passwd`");
        }
        return section.map().with("username", user).maybe("password", password);
    }
    match section.optional_secret("cloud_auth") {
        Some(pair) => section.map().with("basic_auth", pair),
        None => section.map().maybe("api_key", section.optional_secret("http_api_key")),
    }
}

pub fn aws(section: &mut Section<'_>, service: Option<Text>) -> Map {
    let mut aws = section
        .map()
        .maybe("region", section.required("aws_region"))
        .maybe("service", service)
        .maybe("profile", section.text("aws_profile").filter(|name| name.value != "default"));
    if let Some(role) = section.text("aws_role_arn") {
        aws = aws
            .with("role_arn", role)
            .maybe("external_id", section.optional_secret("aws_external_id"))
            .maybe("sts_endpoint", section.text("aws_sts_endpoint").map(with_scheme));
    }
    aws.under("aws")
}

fn with_scheme(endpoint: Text) -> Text {
    endpoint.map(|it| if it.contains("://") { it } else { format!("https://{it}") })
}

/// The name's template, and which time it takes.
fn index(
    section: &mut Section<'_>,
    takes_accessors: bool,
    replaces_dots: bool,
) -> Option<(Text, &'static str)> {
    let plain = section.text_or("index", "fluent-bit");
    let prefix = section.text_or("logstash_prefix", "logstash");
    let prefix_key = section.text("logstash_prefix_key");
    let separator = section.text_or("logstash_prefix_separator", "-").value;
    let date = section.text_or("logstash_dateformat", "%Y.%m.%d").value;
    let by_clock = section.is_on("current_time_index");
    if section.is_on("logstash_format") {
        let start = match prefix_key {
            Some(key) => {
                let is_one_key = !key.value.contains('$');
                let key = as_accessor(key, replaces_dots);
                match is_one_key {
                    true => fields::accessed(section, &key)?
                        .map(|path| format!("${{{path}:-{}}}", prefix.value)),
                    false => accessor::template(section, &key, 0, &prefix.value)?,
                }
            }
            None => prefix.map(|prefix| timeless_literal(&prefix)),
        };
        let name = start.map(|start| format!("{start}{}{date}", timeless_literal(&separator)));
        return Some((name, if by_clock { "received" } else { "record" }));
    }
    if takes_accessors && !by_clock && plain.value.contains('$') {
        let text = plain.map(|text| with_plain_keys(&text.replace('%', "%%"), replaces_dots));
        return Some((accessor::template(section, &text, 0, "")?, "record"));
    }
    Some((plain.map(|name| name.replace('$', "$$")), "received"))
}

/// Here the `$` may be left out.
fn as_accessor(key: Text, replaces_dots: bool) -> Text {
    key.map(|key| with_plain_keys(&format!("${}", key.trim_start_matches('$')), replaces_dots))
}

/// The dots in keys are gone by the time that the output looks.
fn with_plain_keys(accessors: &str, replaces_dots: bool) -> String {
    let parts = accessors.split('\'').enumerate();
    let part = |(position, text): (usize, &str)| {
        if replaces_dots && position % 2 == 1 { text.replace('.', "_") } else { text.to_owned() }
    };
    parts.map(part).collect::<Vec<_>>().join("'")
}
