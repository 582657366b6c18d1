//! The ways into the server: how records are encoded and sent, and each program's input for them.

use std::net::SocketAddr;

use crate::record::Record;
use crate::transport::Transport;
use crate::{Result, forward, otlp, text_inputs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Forward mode, with acks.
    Forward,
    /// The same without metadata, which Fluentd refuses.
    Plain,
    /// Forward mode, but some records are stack traces that are sent line by line.
    Traces,
    /// Forward's Message mode: one record a frame, no acks.
    Message,
    /// Protobuf over HTTP.
    Otlp,
    OtlpJson,
    /// Arrays of JSON over HTTP.
    Json,
    /// RFC 5424 over TCP.
    Syslog,
    /// Lines of JSON over TCP.
    Tcp,
    /// Lines of JSON, in a file for each sender.
    Files,
}

/// Only the protocols that have replies take a transport other than [`Transport::Bare`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Input {
    pub protocol: Protocol,
    pub transport: Transport,
}

impl Protocol {
    pub const fn bare(self) -> Input {
        self.with(Transport::Bare)
    }

    pub const fn with(self, transport: Transport) -> Input {
        Input { protocol: self, transport }
    }

    /// What stands before a record's sequence number in its document.
    pub fn seq_marker(self) -> &'static str {
        match self {
            Self::Otlp | Self::OtlpJson | Self::Syslog => " seq=",
            _ => "\"seq\":",
        }
    }
}

impl Input {
    pub fn encode(self, records: &[Record]) -> Vec<u8> {
        use Protocol::*;
        match (self.protocol, self.transport) {
            (Forward, Transport::Gzip) => forward::compressed_frame(&records[0].tag(), records),
            (Forward | Traces, _) => forward::forward_frame(&records[0].tag(), records),
            (Plain, _) => forward::plain_frame(&records[0].tag(), records),
            (Message, _) => forward::message_frame(&records[0]),
            (Otlp, transport) => otlp::protobuf_request(records, transport),
            (OtlpJson, transport) => otlp::json_request(records, transport),
            (Json, transport) => text_inputs::request(records, transport),
            (Syslog, _) => text_inputs::messages(records),
            (Tcp | Files, _) => text_inputs::lines(records),
        }
    }

    pub fn send(self, address: SocketAddr, frames: &[Vec<u8>]) -> Result<()> {
        use Protocol::*;
        let connect = || self.transport.connect(address);
        match self.protocol {
            Forward | Plain | Traces => forward::send_with_acks(connect()?, frames),
            Message | Syslog | Tcp => forward::send_without_acks(address, frames),
            Otlp | OtlpJson | Json => otlp::send(connect, frames),
            Files => Err("files have no address".into()),
        }
    }

    /// logweir's input, as a line of YAML.
    pub fn logweir(self, address: SocketAddr) -> String {
        use Protocol::*;
        let parsers = "parsers: [{ format: json, time: { format: iso8601 } }]";
        let tls = match self.transport {
            Transport::Tls => ", tls: { cert: cert.pem, key: key.pem }",
            _ => "",
        };
        let listen = format!(r#"listen: "{address}"{tls}"#);
        match self.protocol {
            Forward | Plain | Traces | Message => format!("forward: {{ {listen} }}"),
            Otlp | OtlpJson => format!("otlp: {{ {listen} }}"),
            Json => format!("http: {{ {listen} }}"),
            Syslog => format!("syslog: {{ {listen}, protocol: tcp }}"),
            Tcp => format!("lines: {{ {listen}, tag: tcp, {parsers} }}"),
            Files => format!("tail: {{ paths: [logs/*], {parsers} }}"),
        }
    }

    /// Fluent Bit's inputs, as a YAML list.
    pub fn fluent_bit(self, address: SocketAddr) -> String {
        use Protocol::*;
        let plugin = match self.protocol {
            // Beside `tail`, it only shows when Fluent Bit is ready.
            Forward | Plain | Traces | Message | Files => "forward",
            Otlp | OtlpJson => "opentelemetry, tag: otlp, tag_from_uri: off",
            Json => "http",
            Syslog => {
                "syslog, mode: tcp, format: octet_counting, parser: rfc5424, tag: syslog.local0.info"
            }
            Tcp => "tcp, tag: tcp, format: json, chunk_size: 512, buffer_size: 1024",
        };
        let tail = if self.protocol == Files { FLUENT_BIT_TAIL } else { "" };
        let tls = match self.transport {
            Transport::Tls => ", tls: on, tls.crt_file: cert.pem, tls.key_file: key.pem",
            _ => "",
        };
        let listen = format!("listen: 127.0.0.1, port: {}{tls}", address.port());
        format!("{tail}\n    - {{ name: {plugin}, {listen}, storage.type: filesystem }}")
    }
}

const FLUENT_BIT_TAIL: &str = "
    - { name: tail, tag: tail, path: logs/*, parser: timed_json, db: tail.db, read_from_head: on,
        refresh_interval: 1, buffer_chunk_size: 512K, buffer_max_size: 1M, storage.type: filesystem }";
