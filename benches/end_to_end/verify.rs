//! The checks that a run must pass before its figures count.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::output::Destination;
use crate::program::Program;
use crate::record::Record;
use crate::sink::{Sample, Tally};
use crate::traffic::Traffic;
use crate::workload::Workload;
use crate::{Result, http};

/// How the name of the counter of records by namespace ends.
const STREAM_METRIC: &str = "stream_records_total";
/// Fluent Bit publishes its counters on a timer.
const METRICS_DELAY_LIMIT: Duration = Duration::from_secs(10);

pub fn each_arrived_once(tally: &Tally) -> Result<()> {
    let records = tally.expected;
    if let Some(fault) = &tally.fault {
        return Err(format!("at the sink: {fault}").into());
    }
    match (records - tally.distinct, tally.duplicates) {
        (0, 0) => Ok(()),
        (lost, twice) => Err(format!("of {records} records, {lost} lost, {twice} repeated").into()),
    }
}

/// `record` gives what was sent under a sequence number.
pub fn documents(
    samples: &[Sample],
    record: impl Fn(u64) -> Record,
    workload: &Workload,
    program: Program,
) -> Result<()> {
    samples.iter().try_for_each(|sample| {
        document(sample, &record(sample.seq), workload, program).map_err(|error| {
            let action = String::from_utf8_lossy(&sample.action);
            let document = String::from_utf8_lossy(&sample.document);
            format!("record {}: {error}\n  {action}\n  {document}", sample.seq).into()
        })
    })
}

fn action(sample: &Sample, record: &Record, workload: &Workload) -> Result<()> {
    let action: Value = serde_json::from_slice(&sample.action)?;
    let index = record.time.strftime("logs-%Y.%m.%d").to_string();
    // Fluentd gives documents no ids, and then cannot use `create`.
    let may_index = workload.fluent_conf.is_some() && action["index"]["_index"] == index;
    if action["create"]["_index"] != index && !may_index {
        return Err(format!("the action should create it in {index}").into());
    }
    Ok(())
}

fn labels(sample: &Sample, record: &Record) -> Result<()> {
    let expected = json!({ "job": "bench", "namespace": record.pod.namespace });
    includes(&serde_json::from_slice(&sample.action)?, &expected, "labels")
}

fn document(sample: &Sample, record: &Record, workload: &Workload, program: Program) -> Result<()> {
    let mut actual: serde_json::Map<_, _> = serde_json::from_slice(&sample.document)?;
    match workload.output.destination {
        Destination::OpenSearch => action(sample, record, workload)?,
        Destination::Loki => labels(sample, record)?,
        _ => {}
    }
    if workload.output.destination != Destination::File {
        let time = actual.remove("@timestamp").unwrap_or_default();
        let time: Timestamp = time.as_str().ok_or("it has no @timestamp")?.parse()?;
        if time.as_millisecond() != record.time.as_millisecond() {
            return Err(format!("@timestamp should be {}", record.time).into());
        }
    }

    let expected = (workload.document)(record, program);
    if let Some(key) = actual.keys().find(|key| expected.get(key).is_none()) {
        return Err(format!("it should have no field {key}").into());
    }
    includes(&actual.into(), &expected, "$")
}

/// Checks every expected field. Keys may be in any order, and nested maps may have more of them.
fn includes(actual: &Value, expected: &Value, path: &str) -> Result<()> {
    let is_equal = match (expected, actual.as_f64()) {
        (Value::Object(fields), _) => {
            let field = |(key, value)| includes(&actual[key], value, &format!("{path}.{key}"));
            return fields.iter().try_for_each(field);
        }
        // Programs round the last digit of a float differently.
        (Value::Number(number), Some(actual)) if number.is_f64() => {
            number.as_f64().is_some_and(|n| (n - actual).abs() < 1e-9)
        }
        _ => actual == expected,
    };
    if is_equal { Ok(()) } else { Err(format!("{path} should be {expected}, not {actual}").into()) }
}

/// The server's counter must show, for each namespace, as many records as were sent.
pub fn stream_counts(address: SocketAddr, traffic: &Traffic) -> Result<()> {
    let (metric, expected) = (STREAM_METRIC, &traffic.records_by_namespace);
    let start = Instant::now();
    loop {
        let actual = http::get(address, "/metrics").map(|page| by_namespace(&page, metric));
        if actual.as_ref().is_ok_and(|actual| actual == expected) {
            return Ok(());
        }
        if start.elapsed() > METRICS_DELAY_LIMIT {
            return Err(format!("{metric} should be {expected:?}, not {:?}", actual?).into());
        }
        thread::sleep(Duration::from_millis(100));
    }
}

fn by_namespace(page: &str, metric: &str) -> BTreeMap<String, u64> {
    let series = |line: &str| {
        let (labels, rest) = line.split_once(metric)?.1.strip_prefix('{')?.split_once('}')?;
        let namespace = labels.split(',').find_map(|l| l.strip_prefix("namespace="))?;
        let count: f64 = rest.split_whitespace().next()?.parse().ok()?;
        Some((namespace.trim_matches('"').to_owned(), count as u64))
    };
    page.lines().filter_map(series).collect()
}
