//! The whole job at once: agents and an SDK send, stages edit, the server is killed again and
//! again, and OpenSearch and Prometheus end up with the right records and counts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::agents::{FluentBit, client_script};
use crate::support::environment::{report, service, variable_value};
use crate::support::forward::{Frame, send_until_acked};
use crate::support::net::ReservedPort;
use crate::support::opensearch::OpenSearch;
use crate::support::otlp;
use crate::support::process::Process;
use crate::support::prometheus::Prometheus;
use crate::support::records::{assert_each_once, to_json_lines};
use crate::support::server::{Server, folder_with};
use crate::support::wait::{assert_becomes, wait_until};

const NAMESPACES: [&str; 3] = ["shop", "bank", "search"];
const TAG: &str = "kube.var.log.containers.web";
/// Records for each sender in each life of the server, and in each of its writes.
const WAVE: u64 = 3600;
const SLICE: usize = 300;
const DUPLICATES: &str = "logweir_opensearch_duplicates_total";
/// Each life but the last ends as soon as one of these counts shows work under way.
const KILL_WHEN: [&str; 6] = [
    r#"logweir_input_records_total{input="forward"}"#,
    r#"logweir_input_records_total{input="otlp"}"#,
    "logweir_output_sent_bytes_total",
    r#"logweir_input_records_total{input="forward"}"#,
    "logweir_output_delivered_records_total",
    r#"logweir_input_records_total{input="otlp"}"#,
];

const SCRIPT: &str = "
function enrich(tag, time, record)
  record.level = record.log:match('^%u+'):lower()
  record.log = record.log:gsub('card=%d+', 'card=hidden')
  return 2, time, record
end

function lift(tag, time, group, metadata, record)
  local attributes = metadata.otlp.attributes
  record.n = attributes.n
  record.kubernetes = { namespace_name = attributes.namespace }
  return 2, time, metadata, record
end
";

fn namespace(n: u64) -> &'static str {
    NAMESPACES[n as usize % NAMESPACES.len()]
}

fn line(n: u64, card: &str) -> String {
    format!("WARN payment {n} was declined, card={card}")
}

enum Agent {
    FluentBit(FluentBit),
    /// Where there is no Fluent Bit: a sender that also waits for acks and retries.
    StandIn(String),
}

impl Agent {
    fn start(address: &str) -> Self {
        match variable_value("FLUENT_BIT") {
            Some(program) => Self::FluentBit(FluentBit::start(
                &program,
                TAG,
                address,
                &["require_ack_response on"],
            )),
            None => Self::StandIn(address.to_owned()),
        }
    }

    fn log(&mut self, records: &[Value]) {
        match self {
            Self::FluentBit(agent) => agent.log(records),
            Self::StandIn(address) => send_until_acked(address, &Frame::new(TAG, records)),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::FluentBit(_) => "Fluent Bit",
            Self::StandIn(_) => "a stand-in for Fluent Bit",
        }
    }
}

/// Spreads the records over a while, so that a kill falls among them.
fn trickle(numbers: Range<u64>, record: fn(u64) -> Value, mut log: impl FnMut(&[Value])) {
    for records in numbers.map(record).collect::<Vec<_>>().chunks(SLICE) {
        log(records);
        std::thread::sleep(Duration::from_millis(60));
    }
}

fn container_record(n: u64) -> Value {
    let pod = json!({ "namespace_name": namespace(n), "pod_name": format!("web-{}", n % 7) });
    json!({ "n": n, "log": line(n, "4111"), "stream": "stdout", "kubernetes": pod })
}

fn sdk_record(n: u64) -> Value {
    json!({ "n": n, "log": line(n, "4111"), "namespace": namespace(n) })
}

/// On ports that stay the same from one life to the next.
fn start_server(cluster: &OpenSearch, ports: &[ReservedPort; 3]) -> Server {
    let [forward, otlp, http] = ports.each_ref().map(|port| json!({ "listen": port.address() }));
    let field = "$.kubernetes.namespace_name";
    let rule = json!({ "field": field, "pattern": "^(.+)$", "tag": "app.$1" });
    let index = format!("{}-${{tag[1]}}", cluster.name);
    let config = json!({
        "http": http,
        "inputs": { "forward": { "forward": forward }, "otlp": { "otlp": otlp } },
        "routes": { "main": [
            { "match": "otlp", "lua": { "script": "filters.lua", "call": "lift" } },
            { "match": "otlp kube.**", "lua": { "script": "filters.lua", "call": "enrich" } },
            { "match": "otlp kube.**", "rewrite_tag": [rule] },
            { "match": "app.**", "volume": { "labels": { "namespace": field } } },
            { "to": ["out"] },
        ] },
        "outputs": { "out": cluster.output(json!({ "index": index, "tag_key": "tag" })) },
    });
    Server::start_in(folder_with(&[("filters.lua", SCRIPT)]), config)
}

fn assert_edited_and_filed(cluster: &OpenSearch, hit: &Value) {
    let document = &hit["_source"];
    let n = document["n"].as_u64().unwrap();
    assert_eq!(hit["_index"], format!("{}-{}", cluster.name, namespace(n)));
    assert_eq!(document["tag"], format!("app.{}", namespace(n)));
    assert_eq!([&document["log"], &document["level"]], [&line(n, "hidden"), "warn"]);
    let is_from_sdk = n / WAVE % 2 == 1;
    let service = &document["otel"]["resource"]["attributes"]["service.name"];
    assert_eq!(service.as_str(), is_from_sdk.then_some("checkout"));
}

#[test]
fn every_record_is_indexed_once_and_counted_through_kills() {
    let (Some(cluster), Some(python), Some(prometheus)) =
        (OpenSearch::find(), service("TEST_PYTHON"), service("PROMETHEUS"))
    else {
        return;
    };
    let ports = [(); 3].map(|()| ReservedPort::new());
    let mut server = start_server(&cluster, &ports);
    let mut prometheus = Prometheus::start(&prometheus, server.http_address());
    let mut agent = Agent::start(server.address("forward"));
    let endpoint = json!({ "endpoint": otlp::url(&server) });
    let mut sdk = Process::spawn(&mut client_script(&python, "otel_sdk.py", &endpoint));

    let (mut sent, mut duplicates) = (0, 0);
    for kill_when in KILL_WHEN.map(Some).into_iter().chain([None]) {
        let (agents_wave, sdks_wave) = (sent..sent + WAVE, sent + WAVE..sent + 2 * WAVE);
        sent += 2 * WAVE;
        let before = kill_when.map(|selector| (selector, server.metric(selector)));
        std::thread::scope(|scope| {
            scope.spawn(|| trickle(agents_wave, container_record, |records| agent.log(records)));
            scope.spawn(|| {
                trickle(sdks_wave, sdk_record, |records| sdk.feed(&to_json_lines(records)))
            });
            if let Some((selector, before)) = before {
                server.await_at_least(selector, before + 1);
                duplicates += server.metric(DUPLICATES);
                server.kill();
                server.restart();
            }
        });
    }
    sdk.finish().expect_success();
    wait_until("the agent's last retries", || cluster.count() >= sent);
    server.drain();
    duplicates += server.metric(DUPLICATES);

    let hits = cluster.hits();
    assert_each_once(&hits.iter().map(|hit| hit["_source"].clone()).collect::<Vec<_>>(), 0..sent);
    hits.iter().for_each(|hit| assert_edited_and_filed(&cluster, hit));
    assert!(server.dead_letters().is_empty());

    // Counters start at zero in each life, and the last has seen the last waves at least.
    let mut scraped = BTreeMap::new();
    assert_becomes("Prometheus to agree with the server", [0; 3], || {
        scraped = prometheus.query_by("namespace", r#"logweir_stream_records_total{overflow=""}"#);
        NAMESPACES.map(|name| {
            let own = server.metric(&format!("logweir_stream_records_total{{namespace={name:?}}}"));
            own.abs_diff(scraped.get(name).copied().unwrap_or_default())
        })
    });
    assert_eq!(scraped.len(), NAMESPACES.len());
    assert!(scraped.values().all(|count| *count >= 2 * WAVE / 3), "{scraped:?}");

    report(&format!(
        "sent {sent} (half by {}, half by the OpenTelemetry SDK), found {}, \
        at least {duplicates} duplicates absorbed, {} kills; scraped since the last: {scraped:?}",
        agent.name(),
        hits.len(),
        KILL_WHEN.len(),
    ));
}
