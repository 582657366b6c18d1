//! The ways out of the server: each program's output for them, and their workloads.

use std::net::SocketAddr;

use crate::editing::take;
use crate::transport::Transport;
use crate::workload::{SHIP, Workload};

/// Where [`Destination::File`] is, within the run's directory.
pub const FILE: &str = "records.jsonl";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    OpenSearch,
    /// Lines of JSON.
    Http,
    Loki,
    /// With acks.
    Forward,
    /// Lines of JSON without a time, as Fluent Bit can add none.
    File,
    /// Lines of JSON, into a pipe.
    Stdout,
}

/// Only the destinations that have an address take a transport other than [`Transport::Bare`].
#[derive(Clone, Copy)]
pub struct Output {
    pub destination: Destination,
    pub transport: Transport,
}

impl Destination {
    pub fn has_address(self) -> bool {
        !matches!(self, Self::File | Self::Stdout)
    }

    pub const fn with(self, transport: Transport) -> Output {
        Output { destination: self, transport }
    }
}

pub static WORKLOADS: &[Workload] = &[
    to("to-opensearch-tls", Destination::OpenSearch, Transport::Tls),
    to("to-opensearch-gzip", Destination::OpenSearch, Transport::Gzip),
    to("to-http", Destination::Http, Transport::Bare),
    to("to-http-tls", Destination::Http, Transport::Tls),
    to("to-http-gzip", Destination::Http, Transport::Gzip),
    to("to-loki", Destination::Loki, Transport::Bare),
    to("to-loki-gzip", Destination::Loki, Transport::Gzip),
    to("to-forward", Destination::Forward, Transport::Bare),
    to("to-forward-tls", Destination::Forward, Transport::Tls),
    to("to-forward-gzip", Destination::Forward, Transport::Gzip),
    to("to-file", Destination::File, Transport::Bare),
    to("to-stdout", Destination::Stdout, Transport::Bare),
];

const fn to(name: &'static str, destination: Destination, transport: Transport) -> Workload {
    let workload = Workload { name, output: destination.with(transport), ..SHIP };
    match destination {
        Destination::OpenSearch | Destination::Forward => workload,
        // Fluent Bit takes a label's field out of the line.
        Destination::Loki => Workload {
            document: |record, _| {
                let mut document = record.fields();
                take(&mut document["kubernetes"], "namespace_name");
                document
            },
            ..workload
        },
        _ => Workload { document: |record, _| record.fields(), ..workload },
    }
}

/// logweir's output, as a line of YAML.
pub fn logweir(workload: &Workload, sink: SocketAddr) -> String {
    let (scheme, transport) = match workload.output.transport {
        Transport::Bare => ("http", ""),
        Transport::Tls => ("https", ", tls: { ca: cert.pem }"),
        Transport::Gzip => ("http", ", compression: gzip"),
    };
    let (url, index) = (format!("{scheme}://{sink}"), workload.logweir_index);
    let labels =
        "labels: { job: bench }, move_to_labels: { namespace: $.kubernetes.namespace_name }";
    let (kind, settings) = match workload.output.destination {
        Destination::OpenSearch => {
            ("opensearch", format!(r#"urls: ["{url}"], index: "{index}", tag_key: tag"#))
        }
        Destination::Http => ("http", format!(r#"url: "{url}/lines""#)),
        Destination::Loki => ("loki", format!(r#"url: "{url}", {labels}"#)),
        Destination::Forward => ("forward", format!(r#"servers: ["{sink}"]"#)),
        Destination::File => ("file", format!("path: {FILE}, format: json")),
        Destination::Stdout => ("stdout", "bare: true".to_owned()),
    };
    format!("{kind}: {{ {settings}{transport}{} }}", workload.logweir_output)
}

/// Fluent Bit's output, as the members of a YAML map in one line.
pub fn fluent_bit(workload: &Workload, sink: SocketAddr) -> String {
    let transport = match workload.output.transport {
        Transport::Bare => "",
        Transport::Tls => ", tls: on, tls.ca_file: cert.pem",
        Transport::Gzip => ", compress: gzip",
    };
    let peer = format!("host: 127.0.0.1, port: {}{transport}", sink.port());
    let lines = "format: json_lines, json_date_key: '@timestamp', json_date_format: iso8601";
    let labels = r#""job=bench, namespace=$kubernetes['namespace_name']""#;
    let plugin = match workload.output.destination {
        // A reply that does not fit the buffer is cut, and its chunk may be sent again.
        Destination::OpenSearch => format!(
            "opensearch, {peer}, logstash_format: on, logstash_prefix: logs, \
             suppress_type_name: on, include_tag_key: on, tag_key: tag, buffer_size: 4M"
        ),
        Destination::Http => format!("http, {peer}, uri: /lines, {lines}"),
        Destination::Loki => format!("loki, {peer}, labels: {labels}, line_format: json"),
        Destination::Forward => format!("forward, {peer}, require_ack_response: on"),
        Destination::File => format!("file, file: {FILE}, format: plain"),
        Destination::Stdout => format!("stdout, {lines}"),
    };
    format!("name: {plugin}{}", workload.fluent_bit_output)
}
