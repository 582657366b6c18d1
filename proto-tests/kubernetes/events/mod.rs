//! The input `kubernetes_events`, with the rights that the chart gives it.

mod access;
mod faults;
mod fluent_bit;
mod proxy;
mod records;
mod replicas;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::kubernetes::Kubernetes;
use crate::support::process::run;
use crate::support::records::merged;
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_for, wait_until};

const LEADER: &str = "logweir_kubernetes_events_leader";
const FAILURES: &str = "logweir_kubernetes_events_failures_total";
const GAPS: &str = "logweir_kubernetes_events_gaps_total";
const RECEIVED: &str = "logweir_input_records_total{input=\"events\"}";

/// A namespace with the chart's service account, and the account of what happened there.
struct Scene {
    cluster: Kubernetes,
    kubeconfig: PathBuf,
    /// Each occurrence as `NAME COUNT`.
    expected: Vec<String>,
    printed: Vec<Value>,
    version: u64,
}

impl Scene {
    fn new() -> Option<Self> {
        let cluster = Kubernetes::find()?;
        cluster.create_account("events");
        let kubeconfig = cluster.kubeconfig_for("logweir");
        Some(Self { cluster, kubeconfig, expected: Vec::new(), printed: Vec::new(), version: 0 })
    }

    fn inputs(&self, settings: Value) -> Value {
        let defaults = json!({
            "namespaces": [self.cluster.namespace],
            "api": { "kubeconfig": self.kubeconfig },
        });
        json!({ "events": { "kubernetes_events": merged(defaults, &settings) } })
    }

    fn replica(&self, settings: Value) -> Server {
        Server::start(json!({ "inputs": self.inputs(settings) }))
    }

    fn event(&self, name: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": name },
            "involvedObject": { "kind": "Pod", "name": "web", "namespace": self.cluster.namespace },
            "reason": "BackOff",
            "count": 1,
        })
    }

    fn create(&mut self, events: Vec<Value>) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": events }).to_string();
        let words = ["create", "-f", "-", "-o", "json"];
        let answer = run(self.cluster.command("kubectl").args(words), &list).expect_success();
        self.note(&answer);
    }

    fn happen(&mut self, names: &[&str]) {
        self.create(names.iter().map(|name| self.event(name)).collect());
    }

    fn repeat(&mut self, name: &str, count: u64) {
        let change = json!({ "count": count }).to_string();
        self.note(&self.cluster.kubectl(&["patch", "event", name, "-p", &change, "-o", "json"]));
    }

    fn note(&mut self, answer: &str) {
        for event in serde_json::Deserializer::from_str(answer).into_iter::<Value>() {
            let event = event.unwrap();
            self.version = event["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
            self.expected.push(occurrence(&event));
        }
    }

    /// Waits until `replicas` and those before them have printed each occurrence, and no more.
    #[track_caller]
    fn expect_each_once(&mut self, replicas: &mut [Server]) {
        self.expected.sort();
        assert_becomes("each occurrence once", self.expected.clone(), || {
            self.printed.extend(replicas.iter_mut().flat_map(Server::printed));
            sorted_occurrences(&self.printed)
        });
    }

    fn lease(&self) -> Value {
        wait_for("the Lease", || self.cluster.list("leases").pop())
    }

    fn saved_version(&self) -> u64 {
        let lease = self.lease();
        let text = lease["metadata"]["annotations"]["logweir/position"].as_str().unwrap();
        let positions: Value = serde_json::from_str(text).unwrap();
        positions[&self.cluster.namespace]["version"].as_u64().unwrap_or(0)
    }

    fn await_saved_position(&self) {
        wait_until("the position on the Lease", || self.saved_version() >= self.version);
    }

    fn forbid_leases(&self) {
        self.cluster.kubectl(&["delete", "rolebinding", "logweir-leases"]);
    }

    fn allow_leases(&self) {
        let account = format!("--serviceaccount={}:logweir", self.cluster.namespace);
        self.cluster.kubectl(&[
            "create",
            "rolebinding",
            "again",
            "--role=logweir-leases",
            &account,
        ]);
    }
}

fn occurrence(event: &Value) -> String {
    format!("{} {}", event["metadata"]["name"].as_str().unwrap(), event["count"])
}

fn sorted_occurrences(events: &[Value]) -> Vec<String> {
    let mut found: Vec<_> = events.iter().map(occurrence).collect();
    found.sort();
    found
}

fn leader(replicas: &[Server]) -> usize {
    wait_for("a leader", || replicas.iter().position(|replica| replica.metric(LEADER) == 1))
}
