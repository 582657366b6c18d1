//! One fluent.conf that logweir and Fluentd both run, unchanged.

use serde_json::{Value, json};

use crate::input::Protocol;
use crate::record::Record;
use crate::workload::{SHIP, Workload};

pub const WORKLOAD: Workload = Workload {
    name: "fluentd",
    fluent_conf: Some(include_str!("fluent.conf")),
    input: Protocol::Plain.bare(),
    counts_streams: true,
    document: |record, _| transformed(record),
    ..SHIP
};

fn transformed(record: &Record) -> Value {
    let (kubernetes, namespace) = (&record.pod.kubernetes, record.pod.namespace);
    let app = kubernetes["labels"]["app.kubernetes.io/name"].as_str().unwrap_or_default();
    json!({
        "stream": record.stream,
        "seq": record.seq,
        "kubernetes": kubernetes,
        "hostname": kubernetes["host"],
        "message": record.log,
        "cluster": "prod-eu-1",
        "level": crate::workload::level(&record.log),
        "service": format!("{namespace}/{app}"),
        "source": "kube",
        "tag": format!("app.{namespace}"),
    })
}
