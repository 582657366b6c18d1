use std::time::Duration;

use super::{Lowered, transport};
use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::parsers;
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    let [image, no_content, headers, query, address] = [
        "respond_with_empty_img",
        "use_204_response",
        "add_http_headers",
        "add_query_params",
        "add_remote_addr",
    ]
    .map(|key| section.is_on(key).then_some(true));
    // Fluentd counts whole seconds, and closes in the one after them.
    let idle = section.period("keepalive_timeout");
    let idle =
        idle.map(|time| time.map(|time| Duration::from_secs(time.as_secs().saturating_add(1))));
    section.ignore(&["dump_error_log"]);
    let settings = transport::lower(section, "9880", &["tcp", "tls"], context)
        .settings
        .with("tag", "")
        .maybe("tag_prefix", section.text("add_tag_prefix").map(|it| it.map(|prefix| prefix + ".")))
        .and(body(section, context))
        .maybe("add_headers", headers)
        .maybe("add_query", query)
        .maybe("source_address_key", address.map(|_| "REMOTE_ADDR"))
        .maybe("trust_forwarded_for", address)
        .maybe("cors", cors(section))
        .maybe("reply", image.map(|_| "image").or(no_content.map(|_| "204")))
        .maybe("max_request_size", section.size("body_size_limit").map(|it| it.map(build::size)))
        .maybe("idle_timeout", idle)
        .with("quirks", "fluentd");
    Some(Lowered { component: settings.under("http"), steps: Vec::new() })
}

fn cors(section: &mut Section<'_>) -> Option<Map> {
    let (origins, credentials) =
        (section.list("cors_allow_origins"), section.is_on("cors_allow_credentials"));
    if credentials && origins.is_none() {
        section.report.error(&section.span, "`cors_allow_credentials` needs `cors_allow_origins`");
    }
    Some(section.map().with("origins", origins?).maybe("credentials", credentials.then_some(true)))
}

fn body(source: &mut Section<'_>, context: &mut Context) -> Map {
    let (mut parse, kind) = super::parse_section(source, "in_http");
    let body = match kind.as_str() {
        "in_http" | "default" => None,
        "msgpack" => Some("msgpack"),
        _ => {
            let body = source.map().maybe("body", (kind == "json").then_some("json"));
            return body.maybe("parsers", super::parsers_of(parse, context));
        }
    };
    parse.reserved("type");
    let is_numeric =
        parse.choice("time_type", &["float", "unixtime", "string"]).filter(|it| *it != "string");
    let format = parse.text("time_format").filter(|_| is_numeric.is_none());
    let zone = Some(parsers::zone(&mut parse)).filter(|_| format.is_some());
    let time = parse
        .map()
        .maybe("field", parse.text("time_key"))
        .maybe("format", is_numeric.map(|kind| if kind == "float" { "unix" } else { "%s" }))
        .maybe("format", format)
        .maybe("zone", zone)
        .maybe("keep", parse.is_on("keep_time_key").then_some(true));
    if body.is_some() {
        parse.refuse(&["types"], "convert the fields in a filter");
    }
    parse.finish_with_warnings();
    source.map().maybe("body", body).unless_empty("time", time)
}
