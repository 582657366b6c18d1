//! The sources that receive messages of text: `syslog`, `tcp` and `udp`.

use super::transport::{self, Transport};
use super::{Lowered, parse_section, parsers_of};
use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section};

pub fn lower_syslog(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    let Transport { protocol, settings } =
        transport::lower(section, "5140", &["udp", "tcp", "tls"], context);
    let protocol = section.choice("protocol_type", &["tcp", "udp"]).unwrap_or(protocol);
    if settings.has("tls") && protocol != "tls" {
        section
            .report
            .error(&section.span, "`protocol_type` turns <transport tls> off; leave one out");
    }
    let is_counted =
        section.choice("frame_type", &["traditional", "octet_count"]) == Some("octet_count");
    let delimiter = section.text("delimiter").filter(|_| !is_counted);
    let framing = match protocol {
        "udp" => section.map(),
        _ => section
            .map()
            .with("protocol", "tcp")
            .maybe("framing", (!is_counted).then_some("delimiter"))
            .maybe("delimiter", delimiter),
    };
    let old_key = section.text_or("source_host_key", "source_host");
    if section.is_on("include_source_host") {
        section.default_to("source_address_key", &old_key.value);
    }
    // Fluentd cuts a datagram off there.
    section.ignore(&["message_length_limit"]);

    let (mut parse, kind) = parse_section(section, "syslog");
    let is_syslog = kind == "syslog";
    if is_syslog {
        parse.default_to("with_priority", "true");
    } else {
        parse.flag("with_priority");
    }
    let strips = !is_syslog || parse.clone().flag("with_priority") == Some(false);
    let severity_key = section.text("severity_key").or(section.text("priority_key"));
    let settings = settings
        .and(framing)
        .maybe("tag", section.required("tag"))
        .maybe("priority", strips.then_some("strip"))
        .maybe("parsers", parsers_of(parse, context))
        .maybe("unmatched", section.is_on("emit_unmatched_lines").then_some("emit"))
        .maybe("severity_key", severity_key)
        .maybe("facility_key", section.text("facility_key"))
        .and(transport::sender_keys(section));
    Some(Lowered { component: settings.under("syslog"), steps: Vec::new() })
}

pub fn lower_tcp(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    let allowed = section.child("security").map(|Child { mut section, .. }| {
        let clients = section.children("client");
        if clients.is_empty() {
            section.report.error(&section.span, "<security> needs a <client>");
        }
        section.finish_with_warnings();
        let network = |Child { mut section, .. }| {
            let network = transport::client_network(&mut section);
            section.finish_with_warnings();
            network
        };
        clients.into_iter().filter_map(network).collect::<Vec<_>>()
    });
    let settings = transport::lower(section, "5170", &["tcp", "tls"], context)
        .settings
        .maybe("allow", allowed)
        .maybe("delimiter", section.text("delimiter"))
        .maybe(
            "max_record_size",
            section.size("message_length_limit").map(|it| it.map(build::size)),
        );
    plain(settings, section, context)
}

pub fn lower_udp(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    section.ignore(&["message_length_limit", "body_size_limit"]);
    let settings = transport::lower(section, "5160", &["udp", "tcp"], context)
        .settings
        .with("protocol", "udp")
        .maybe("keep_newline", (section.flag("remove_newline") == Some(false)).then_some(true))
        .maybe("receive_buffer", section.size("receive_buffer_size").map(|it| it.map(build::size)));
    plain(settings, section, context)
}

fn plain(settings: Map, section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    if let Some(key) = section.text("source_host_key") {
        section.default_to("source_hostname_key", &key.value);
    }
    for Child { section, .. } in section.children("extract") {
        let advice = "take the time in <parse>, and the tag with `rewrite_tag_filter`";
        section.report.error(&section.span, format!("<extract> is not supported; {advice}"));
    }
    let settings = settings
        .maybe("tag", section.required("tag"))
        .maybe("parsers", parsers_of(parse_section(section, "").0, context))
        .and(transport::sender_keys(section));
    Some(Lowered { component: settings.under("lines"), steps: Vec::new() })
}
