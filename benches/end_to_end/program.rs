//! The programs under test, and how each is configured for a workload.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::SignedDuration;

use crate::parse::PARSERS;
use crate::workload::{ACCESS_LOG, Workload};
use crate::{Result, http, output};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Program {
    Logweir,
    FluentBit,
    Fluentd,
}

/// A program as it is run.
#[derive(Clone)]
pub struct Subject {
    pub program: Program,
    pub binary: PathBuf,
    pub conditions: Conditions,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Conditions {
    /// The destination answers each request this much later, such as 50ms
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub distance: Option<Duration>,
    /// Each sync takes this much longer, such as 20ms; it needs strace
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub slow_disk: Option<Duration>,
    /// logweir's `workers`, in its own YAML [default: its own choice]
    #[arg(long)]
    pub workers: Option<u32>,
    /// Leave Fluent Bit's `storage.max_chunks_up` at its default
    #[arg(long)]
    pub fluent_bit_defaults: bool,
}

fn duration(text: &str) -> Result<Duration> {
    Ok(text.parse::<SignedDuration>()?.try_into()?)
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
        conditions: Conditions,
    ) -> (&'static str, String) {
        let text = match (self, workload.fluent_conf) {
            (_, Some(text)) => return ("fluent.conf", with_ports(text, addresses)),
            (Self::Logweir, _) => logweir(workload, addresses, conditions),
            _ => fluent_bit(workload, addresses, conditions),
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
fn logweir(workload: &Workload, addresses: Addresses, conditions: Conditions) -> String {
    let Addresses { input, metrics, sink } = addresses;
    let (input, output) = (workload.input.logweir(input), output::logweir(workload, sink));
    let workers = conditions.workers.map(|count| format!("workers: {count}")).unwrap_or_default();
    let steps = workload.logweir_steps;
    format!(
        r#"data_dir: data
{workers}
http: {{ listen: "{metrics}" }}
inputs:
  senders:
    {input}
routes:
  main:{steps}
    - to: [logs]
outputs:
  logs:
    {output}
"#
    )
}

/// Tuned for CPU time, and spared some of logweir's work.
///
/// With `storage.sync: normal` Fluent Bit writes chunks into mapped files and at most calls
/// `msync(MS_ASYNC)`, which does nothing on Linux: it acks records that are only in the page
/// cache. It also computes no checksums and gives documents no ids.
fn fluent_bit(workload: &Workload, addresses: Addresses, conditions: Conditions) -> String {
    let inputs = workload.input.fluent_bit(addresses.input);
    let output = output::fluent_bit(workload, addresses.sink);
    // Costs memory; but with the default of 128 and more tags, each append maps its chunk again.
    // Its multiline filter closes connections when this is reached.
    let chunks_up = if conditions.fluent_bit_defaults { "" } else { "storage.max_chunks_up: 4096" };
    let filters = match workload.fluent_bit_filters {
        "" => String::new(),
        filters => format!("\n  filters:{filters}"),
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
  {chunks_up}
parsers:
  - {{ name: json, format: json }}
  - {{ name: access_log, format: regex, regex: 'ACCESS_LOG' }}{PARSERS}
pipeline:
  inputs:{inputs}{filters}
  outputs:
    - {{ {output}, match: "*", workers: 1, retry_limit: no_limits }}
    {exporter}
"#
    )
}
