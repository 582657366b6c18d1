//! The keys for a host and a port, which the other tools' plugins have in common.

use super::build::{Map, single_or_list};
use super::section::{Dialect, Section, Text};

/// `HOST:PORT` from two keys.
pub fn address(
    section: &mut Section<'_, impl Dialect>,
    [host_key, port_key]: [&str; 2],
    host: &str,
    port: &str,
) -> Text {
    let (Text { value: host, span }, port) =
        (section.text_or(host_key, host), section.text_or(port_key, port));
    if port.value.parse::<u16>().is_err() {
        section.report.error(&port.span, format!("`{port_key}` must be a number up to 65535"));
    }
    if host.contains(['@', '/']) {
        section.report.error(&span, format!("`{host_key}` must be just a host's name or address"));
    }
    let host = if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]") } else { host };
    port.map(|port| format!("{host}:{port}"))
}

/// logweir's own keys for a port behind a balancer, which the other tools lack.
pub fn balancer_keys<D: Dialect>(section: &mut Section<'_, D>) -> Map {
    let words = |text: Text| -> Vec<_> {
        let words = text.value.split([',', ' ']).filter(|word| !word.is_empty());
        words.map(|word| text.span.text(word)).collect()
    };
    let proxy = section.text("proxy_protocol").map(words).and_then(single_or_list);
    let age = section.text("max_connection_age");
    section.map().maybe("proxy_protocol", proxy).maybe("max_connection_age", age)
}
