//! The chart's sweeper, with its own role and arguments, and the real controllers of StatefulSets
//! and Jobs. The test is the kubelet, and binds the claims.

use regex::Regex;
use serde_json::{Value, json};

use super::kubelet::{Container, text};
use crate::support::forward::{Frame, Sender};
use crate::support::http;
use crate::support::kubernetes::Kubernetes;
use crate::support::metrics::Metrics;
use crate::support::net::ReservedPort;
use crate::support::opensearch::OpenSearch;
use crate::support::process::{Finished, Process, run};
use crate::support::records::{assert_each_once, numbered};
use crate::support::wait::{assert_becomes, wait_for, wait_until};

fn values(index: &OpenSearch, replicas: u32) -> Value {
    let urls = json!([{ "file": "/etc/logweir-secrets/search/url" }]);
    let joining = json!({ "parsers": [{ "start": "^Error" }], "timeout": "1h" });
    json!({
        "replicas": replicas,
        "secrets": ["search"],
        "env": [{ "name": "POD", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } }],
        "sweeper": { "every": "200ms", "patience": "2s" },
        "config": {
            "inputs": { "forward": { "forward": { "listen": "0.0.0.0:24224" } } },
            "routes": { "main": [
                { "match": "trace", "multiline": joining },
                { "match": "odd", "to": "strict" },
                { "to": "logs" },
            ]},
            "outputs": {
                "logs": index.output(json!({ "urls": urls })),
                "strict": index.output(json!({ "urls": urls, "id_field": "id", "require_id": true })),
            },
        },
    })
}

struct Sweeper {
    process: Process,
    address: String,
}

impl Sweeper {
    fn start(cluster: &Kubernetes) -> Self {
        let pod = cluster.pod_of_deployment("logweir-sweeper");
        let rights = cluster.kubeconfig_for(text(&pod["spec"]["serviceAccountName"]));
        let mut command = Container::of(cluster, &pod).command();
        let process = Process::spawn(command.arg("--kubeconfig").arg(rights));
        let pattern = Regex::new(r"address=(\S+)\s").unwrap();
        let address =
            wait_for("the sweeper", || Some(pattern.captures(&process.stderr())?[1].to_owned()));
        Self { process, address }
    }

    /// The states of the claims from that of replica 1 on, with `none` for one that is not shown.
    #[track_caller]
    fn expect<const N: usize>(&self, states: [&str; N]) {
        assert_becomes("the volumes' states", (1, states), || {
            let url = format!("http://{}/metrics", self.address);
            let metrics = Metrics(http::get(&url).unwrap().text());
            let state_of = |place: usize| {
                let claim = format!(r#"claim="data-logweir-{}""#, place + 1);
                let is_so = |state: &&str| {
                    metrics.sum(&format!(r#"logweir_sweep_volume{{{claim},state="{state}"}}"#)) == 1
                };
                ["stopping", "draining", "dead_letters", "empty"].into_iter().find(is_so)
            };
            let states = std::array::from_fn(|place| state_of(place).unwrap_or("none"));
            (metrics.sum("logweir_sweep_current"), states)
        });
    }
}

fn bind(cluster: &Kubernetes, ordinal: u32) -> Container {
    let pod = cluster.admitted(&format!("pod/logweir-{ordinal}"));
    cluster.set_status(&format!("pvc/data-logweir-{ordinal}"), json!({ "phase": "Bound" }));
    Container::of(cluster, &pod)
}

/// The replica acks these, and is killed.
fn fill(cluster: &Kubernetes, ordinal: u32, frames: &[Frame]) {
    let (_process, status) = bind(cluster, ordinal).start();
    let mut sender = Sender::connect(text(&status["inputs"]["forward"]));
    frames.iter().for_each(|frame| sender.send(frame));
}

/// Runs the next pod of that replica's Job, and reports how it has ended.
fn run_drain_pod(cluster: &Kubernetes, ordinal: u32) -> Finished {
    let job = format!("logweir-drain-{ordinal}");
    let pod = wait_for("a pod of the Job", || {
        cluster.list("pods").into_iter().find(|pod| {
            pod["metadata"]["labels"]["job-name"] == *job && pod["status"]["phase"] == "Pending"
        })
    });
    assert_eq!(pod["spec"]["hostname"], format!("logweir-{ordinal}"));
    assert_eq!(pod["spec"]["containers"][0]["env"][1]["value"], pod["spec"]["hostname"]);
    let outcome = run(&mut Container::of(cluster, &pod).command(), "");
    let code = outcome.code.unwrap();
    // Long ago, so that the Job's back-off is over.
    let end = json!({ "terminated": { "exitCode": code, "finishedAt": "2020-01-01T00:00:00Z" } });
    let status = json!({
        "phase": if code == 0 { "Succeeded" } else { "Failed" },
        "containerStatuses": [{ "name": pod["spec"]["containers"][0]["name"], "state": end }],
    });
    cluster.set_status(&format!("pod/{}", text(&pod["metadata"]["name"])), status);
    outcome
}

/// A busy OpenSearch can outlast a pod's short patience, and then the next pod goes on.
fn finish_drain(cluster: &Kubernetes, ordinal: u32) -> i32 {
    wait_for("the drain", || {
        let outcome = run_drain_pod(cluster, ordinal);
        eprint!("{}", outcome.stderr);
        outcome.code.filter(|_| !outcome.stderr.contains("error: records stay in the buffer"))
    })
}

#[test]
fn what_removed_replicas_hold_in_an_outage_is_delivered_once() {
    let (Some(cluster), Some(index)) = (Kubernetes::find(), OpenSearch::find()) else { return };
    let down = ReservedPort::new();
    cluster.add_secret("search", json!({ "url": down.url() }));
    cluster.deploy(&values(&index, 3));
    let trace = [json!({ "n": 100, "log": "Error: held" }), json!({ "log": "  at 1" })];
    fill(&cluster, 1, &[Frame::new("app", &numbered(0..100)), Frame::new("trace", &trace)]);
    fill(&cluster, 2, &[Frame::new("app", &numbered(101..200)), Frame::new("odd", &[json!({})])]);
    let sweeper = Sweeper::start(&cluster);
    sweeper.expect(["none", "none"]);

    // A replica that is still stopping keeps its volume.
    let finalizers = |list: Value| {
        let change = json!({ "metadata": { "finalizers": list } }).to_string();
        cluster.kubectl(&["patch", "pod/logweir-2", "--type=merge", "--patch", &change]);
    };
    finalizers(json!(["example.com/stopping"]));
    cluster.deploy(&values(&index, 1));
    sweeper.expect(["draining", "stopping"]);
    let said = run_drain_pod(&cluster, 1).expect_failure();
    // The held lines overtake the others if those have waited long enough to be a backlog.
    let splits = ["buffer: 101 in output.logs\n", "buffer: 1 in fresh.logs, 100 in output.logs\n"];
    assert!(splits.iter().any(|split| said.ends_with(split)), "{said}");
    assert_eq!(cluster.list("jobs").len(), 1);
    finalizers(json!([]));
    sweeper.expect(["draining", "draining"]);

    cluster.add_secret("search", json!({ "url": index.url }));
    assert_eq!([finish_drain(&cluster, 1), finish_drain(&cluster, 2)], [0, 3]);
    sweeper.expect(["empty", "dead_letters"]);
    let documents = index.documents();
    assert_each_once(&documents, 0..200);
    assert!(documents.iter().any(|document| document["log"] == "Error: held\n  at 1"));

    // The replicas come back to their volumes, and the next drain starts afresh.
    cluster.deploy(&values(&index, 3));
    sweeper.expect(["none", "none"]);
    wait_until("the Jobs to go", || cluster.list("jobs").is_empty());
    let purge = ["dead-letters", "purge", "--tag=odd"];
    run(&mut bind(&cluster, 2).exec(&purge), "").expect_success();
    cluster.add_secret("search", json!({ "url": down.url() }));
    fill(&cluster, 1, &[Frame::new("app", &numbered(200..300))]);
    cluster.add_secret("search", json!({ "url": index.url }));
    cluster.deploy(&values(&index, 1));
    sweeper.expect(["draining", "draining"]);
    assert_eq!([finish_drain(&cluster, 1), finish_drain(&cluster, 2)], [0, 0]);
    sweeper.expect(["empty", "empty"]);
    assert_each_once(&index.documents(), 0..300);
    assert_eq!(cluster.list("pvc").len(), 3);
    assert!(!sweeper.process.stderr().contains("forbidden"), "{}", sweeper.process.stderr());
}

#[test]
fn the_volume_of_a_replica_that_never_started_is_empty_and_its_claim_can_go() {
    let (Some(cluster), Some(index)) = (Kubernetes::find(), OpenSearch::find()) else { return };
    cluster.add_secret("search", json!({ "url": index.url }));
    cluster.deploy(&values(&index, 2));
    let volume = bind(&cluster, 1).path("/var/lib/logweir");
    std::fs::create_dir(volume.join("lost+found")).unwrap();
    std::fs::create_dir(volume.join("elsewhere")).unwrap();
    cluster.deploy(&values(&index, 1));
    let sweeper = Sweeper::start(&cluster);
    // That folder might hold records.
    assert!(run_drain_pod(&cluster, 1).expect_failure().contains("is not a data directory"));
    std::fs::remove_dir(volume.join("elsewhere")).unwrap();
    run_drain_pod(&cluster, 1).expect_success();
    sweeper.expect(["empty"]);

    cluster.kubectl(&["delete", "pvc/data-logweir-1", "--timeout=60s"]);
    sweeper.expect(["none"]);
    wait_until("the Job to go", || cluster.list("jobs").is_empty());
}
