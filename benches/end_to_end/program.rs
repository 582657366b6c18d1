//! The programs under test, and how each is configured for a workload.

use std::fmt;
use std::net::SocketAddr;

use crate::http;
use crate::parse::PARSERS;
use crate::traffic::Protocol;
use crate::workload::{ACCESS_LOG, Workload};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Program {
    Logweir,
    FluentBit,
    Fluentd,
}

/// The loopback addresses of one run.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub input: SocketAddr,
    pub metrics: SocketAddr,
    pub sink: SocketAddr,
}

impl Program {
    pub fn runs(self, workload: &Workload) -> bool {
        self == Self::Logweir || (self == Self::Fluentd) == workload.fluent_conf.is_some()
    }

    /// The name and the text of its file. Its paths are relative to the run's directory.
    pub fn configuration(
        self,
        workload: &Workload,
        addresses: Addresses,
    ) -> (&'static str, String) {
        let text = match (self, workload.fluent_conf) {
            (_, Some(text)) => return ("fluent.conf", with_ports(text, addresses)),
            (Self::Logweir, _) => logweir(workload, addresses),
            _ => fluent_bit(workload, addresses),
        };
        ("config.yaml", crate::kubernetes::with_server(text).replace("ACCESS_LOG", ACCESS_LOG))
    }

    /// Without a supervisor, the process that is measured is the one that does Fluentd's work.
    pub fn flags(self) -> &'static [&'static str] {
        if self == Self::Fluentd { &["--no-supervisor"] } else { &[] }
    }

    pub fn is_ready(self, workload: &Workload, addresses: Addresses) -> bool {
        match (self, workload.fluent_conf) {
            (Self::Logweir, None) => http::get(addresses.metrics, "/readyz").is_ok(),
            _ => http::connect(addresses.input).is_ok(),
        }
    }
}

fn with_ports(text: &str, Addresses { input, metrics, sink }: Addresses) -> String {
    let ports = [("INPUT_PORT", input), ("METRICS_PORT", metrics), ("SINK_PORT", sink)];
    let put_in = |text: String, (name, address): (&str, SocketAddr)| {
        text.replace(name, &address.port().to_string())
    };
    ports.into_iter().fold(text.to_owned(), put_in)
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Logweir => "logweir",
            Self::FluentBit => "fluent-bit",
            Self::Fluentd => "fluentd",
        })
    }
}

/// Default settings throughout: a sync before each ack, checksums and document ids.
fn logweir(workload: &Workload, addresses: Addresses) -> String {
    let Addresses { input, metrics, sink } = addresses;
    let kind = match workload.protocol {
        Protocol::Forward | Protocol::Plain | Protocol::Lines | Protocol::Message => "forward",
        Protocol::Otlp => "otlp",
        Protocol::Json => "http",
        Protocol::Syslog => "syslog",
        Protocol::Files => "tail",
    };
    let settings = match workload.protocol {
        Protocol::Syslog => format!(r#"listen: "{input}", protocol: tcp"#),
        Protocol::Files => {
            "paths: [logs/*], parsers: [{ format: json, time: { format: iso8601 } }]".to_owned()
        }
        _ => format!(r#"listen: "{input}""#),
    };
    let (steps, index) = (workload.logweir_steps, workload.logweir_index);
    let more_output = workload.logweir_output;
    let output = match workload.http_output {
        Some(packing) => {
            format!(r#"http: {{ url: "http://{sink}/lines", compression: {packing} }}"#)
        }
        None => format!(
            r#"opensearch: {{ urls: ["http://{sink}"], index: "{index}", tag_key: tag{more_output} }}"#
        ),
    };
    format!(
        r#"data_dir: data
http: {{ listen: "{metrics}" }}
inputs:
  senders:
    {kind}: {{ {settings} }}
routes:
  main:{steps}
    - to: [logs]
outputs:
  logs:
    {output}
"#
    )
}

const FLUENT_BIT_OPENSEARCH: &str = "name: opensearch
      logstash_format: on
      logstash_prefix: logs
      suppress_type_name: on
      include_tag_key: on
      tag_key: tag
      # A reply that does not fit is cut, and its chunk may be sent again.
      buffer_size: 4M";

const FLUENT_BIT_HTTP: &str = "name: http
      uri: /lines
      format: json_lines
      json_date_key: '@timestamp'
      json_date_format: iso8601";

/// Tuned for CPU time, and spared some of logweir's work.
///
/// With `storage.sync: normal` Fluent Bit writes chunks into mapped files and at most calls
/// `msync(MS_ASYNC)`, which does nothing on Linux: it acks records that are only in the page
/// cache. It also computes no checksums and gives documents no ids.
fn fluent_bit(workload: &Workload, addresses: Addresses) -> String {
    let input = match workload.protocol {
        Protocol::Forward | Protocol::Plain | Protocol::Lines | Protocol::Message => {
            "name: forward"
        }
        Protocol::Otlp => "name: opentelemetry\n      tag: otlp\n      tag_from_uri: off",
        Protocol::Json => "name: http",
        // The second input only shows when it is ready.
        Protocol::Files => {
            "{ name: tail, tag: tail, path: logs/*, parser: timed_json, db: tail.db, read_from_head: on, refresh_interval: 1,
        buffer_chunk_size: 512K, buffer_max_size: 1M, storage.type: filesystem }
    - name: forward"
        }
        Protocol::Syslog => {
            "name: syslog\n      mode: tcp\n      format: octet_counting\n      parser: rfc5424\n      tag: syslog.local0.info"
        }
    };
    let (input_port, sink_port) = (addresses.input.port(), addresses.sink.port());
    let filters = match workload.fluent_bit_filters {
        "" => String::new(),
        filters => format!("\n  filters:{filters}"),
    };
    let output = workload.fluent_bit_output;
    let plugin = match workload.http_output {
        Some("none") => FLUENT_BIT_HTTP.to_owned(),
        Some(packing) => format!("{FLUENT_BIT_HTTP}\n      compress: {packing}"),
        None => FLUENT_BIT_OPENSEARCH.to_owned(),
    };
    let exporter = if workload.counts_streams {
        let port = addresses.metrics.port();
        format!("- {{ name: prometheus_exporter, match: metrics, host: 127.0.0.1, port: {port} }}")
    } else {
        String::new()
    };
    format!(
        r#"service:
  flush: 1
  grace: 1
  log_level: warn
  json.escape_unicode: off
  storage.path: data
  storage.sync: normal
  storage.checksum: off
  # Costs memory; but with the default of 128 and more tags, each append maps its chunk again.
  # Its multiline filter closes connections when this is reached.
  storage.max_chunks_up: 4096
parsers:
  - {{ name: json, format: json }}
  - {{ name: access_log, format: regex, regex: 'ACCESS_LOG' }}{PARSERS}
pipeline:
  inputs:
    - {input}
      listen: 127.0.0.1
      port: {input_port}
      storage.type: filesystem{filters}
  outputs:
    - {plugin}
      match: "*"
      host: 127.0.0.1
      port: {sink_port}
      workers: 1
      retry_limit: no_limits
      {output}
    {exporter}
"#
    )
}
