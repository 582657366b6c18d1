//! The inputs that receive messages of text: `syslog` and `tcp`.

use super::{listen, transport};
use crate::config::build::Map;
use crate::config::fluent_bit::section::Section;
use crate::config::fluent_bit::{Context, parsers};

pub fn lower_syslog(
    section: &mut Section<'_>,
    context: &Context<'_>,
    number: usize,
) -> (Map, Vec<Map>) {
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

pub fn lower_tcp(
    section: &mut Section<'_>,
    context: &Context<'_>,
    number: usize,
) -> (Map, Vec<Map>) {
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
