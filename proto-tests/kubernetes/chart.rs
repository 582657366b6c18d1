//! What the chart installs, in a namespace at the `restricted` level of Pod Security.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::kubelet::{Container, items, text};
use super::release::{chart, run_with_values, with_url};
use crate::support::forward::{Frame, Sender};
use crate::support::http;
use crate::support::kubernetes::Kubernetes;
use crate::support::opensearch::OpenSearch;
use crate::support::process::run;
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{folder_with, repository};

fn drain_job(cluster: &Kubernetes, sweeper: &str) -> Value {
    let file = &cluster.get(&format!("configmap/{sweeper}"))["data"]["job.json"];
    serde_json::from_str(text(file)).unwrap()
}

fn selects(selector: &Value, pod: &Value) -> bool {
    let mut labels = selector.as_object().unwrap().iter();
    labels.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

fn may(cluster: &Kubernetes, account: &str, words: &str) -> bool {
    let user = format!("--as=system:serviceaccount:{}:{account}", cluster.namespace);
    let mut command = cluster.command("kubectl");
    run(command.args(["auth", "can-i", &user]).args(words.split(' ')), "").code == Some(0)
}

#[test]
fn a_url_is_enough_for_a_replica_that_delivers_and_is_closed_to_the_outside() {
    let (Some(cluster), Some(index)) = (Kubernetes::find(), OpenSearch::find()) else { return };
    cluster.deploy(&json!({ "opensearch": { "url": index.url, "index": index.name } }));
    let pod = cluster.admitted("pod/logweir-1");
    cluster.pod_of_deployment("logweir-sweeper");
    assert_eq!(pod["spec"]["securityContext"]["fsGroup"], 65532);
    assert_eq!(pod["spec"]["enableServiceLinks"], false);
    assert!(items(&pod["spec"]["volumes"]).all(|volume| volume.get("projected").is_none()));
    assert!(cluster.list("services").iter().all(|it| it["spec"]["type"] == "ClusterIP"));
    let claim = cluster.get("pvc/data-logweir-1")["metadata"].take();
    assert!(claim.get("ownerReferences").is_none());
    assert_eq!(claim["annotations"]["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
    assert!(!may(&cluster, "logweir", "list pods"));

    let container = Container::of(&cluster, &pod);
    container.check();
    let (mut process, status) = container.start();
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let path = text(&pod["spec"]["containers"][0][probe]["httpGet"]["path"]);
        let url = format!("http://{}{path}", text(&status["http"]));
        assert_eq!(http::get(&url).unwrap().status, 200);
    }
    Sender::connect(text(&status["inputs"]["forward"])).send(&Frame::new("app", &numbered(0..50)));
    process.signal(Signal::TERM);
    assert!(process.wait().success());
    assert_each_once(&index.documents(), 0..50);

    cluster.uninstall();
    assert_eq!(cluster.list("pvc").len(), 2);
}

#[test]
fn on_openshift_no_pod_names_an_id() {
    let Some(cluster) = Kubernetes::find() else { return };
    let names_ids = |values: Value| {
        let words = ["template", "--api-versions=security.openshift.io/v1", "logweir"];
        cluster.helm(&words, &with_url(values)).expect_success().contains("65532")
    };
    assert!(!names_ids(json!({})));
    assert!(names_ids(json!({ "openshift": false })));

    cluster.deploy(&with_url(json!({ "openshift": true })));
    let expected = json!({ "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } });
    for pod in [
        cluster.admitted("pod/logweir-0"),
        cluster.pod_of_deployment("logweir-sweeper"),
        drain_job(&cluster, "logweir-sweeper")["spec"]["template"].take(),
    ] {
        assert_eq!(pod["spec"]["securityContext"], expected);
    }
}

#[test]
fn the_longest_release_names_fit_and_stay_apart() {
    let Some(cluster) = Kubernetes::find() else { return };
    for last in ["a", "b"] {
        let release = format!("x.{}{last}", "y".repeat(50));
        cluster.helm(&["install", &release], &with_url(json!({}))).expect_success();
    }
    let sets = cluster.list("statefulsets");
    assert_eq!(sets.len(), 2);
    for set in sets {
        let name = text(&set["metadata"]["name"]);
        cluster.admitted(&format!("pod/{name}-1"));
        assert!(format!("{name}-drain-9999").len() <= 63);
    }
}

#[test]
fn what_is_missing_or_mistyped_is_named() {
    let Some(cluster) = Kubernetes::find() else { return };
    run_with_values(
        cluster.command("helm").args(["lint", "--strict"]).arg(chart()),
        &with_url(json!({})),
    )
    .expect_success();
    for (values, cause) in [
        (json!({}), "Set opensearch.url"),
        (with_url(json!({ "image": {} })), "Set image.repository"),
        (with_url(json!({ "image": { "repository": "host:5000/logweir:1" } })), "takes no tag"),
        (json!({ "config": "conf/fluent.conf" }), "not its file's name"),
        (with_url(json!({ "replicaCount": 3 })), "replicaCount"),
        (with_url(json!({ "enabled": false })), "enabled is only for"),
        (with_url(json!({ "sweeper": { "enable": false } })), "'enable'"),
        (with_url(json!({ "ports": { "forward": { "protocl": "UDP" } } })), "protocl"),
        (with_url(json!({ "ports": { "syslog": { "port": 5140 } } })), "no input for ports.syslog"),
        (with_url(json!({ "files": { "../a.lua": "" } })), "../a.lua"),
        (with_url(json!({ "config": "inputs: {}" })), "only the built-in configuration"),
        (json!({ "existingConfigMap": "mine", "files": { "a": "b" } }), "goes with none"),
        (json!({ "opensearch": { "url": "https://a:b@search.invalid" } }), "credentialsSecret"),
    ] {
        let said = cluster.helm(&["template", "logweir"], &values).expect_failure();
        assert!(said.contains(cause), "{values}: {said}");
    }
}

#[test]
fn a_patch_that_would_mistake_ports_of_one_number_is_refused() {
    let Some(cluster) = Kubernetes::find() else { return };
    let plain = json!({ "config": "x" });
    let twins = json!({ "config": "x", "ports": { "beat": { "port": 24224, "protocol": "UDP" } } });
    let as_helm_3 =
        |values| cluster.helm(&["upgrade", "--install", "--server-side=false", "logweir"], values);
    let ports = || items(&cluster.get("service/logweir")["spec"]["ports"]).count();
    as_helm_3(&plain).expect_success();
    let said = as_helm_3(&twins).expect_failure();
    for advice in said.lines().filter_map(|line| line.strip_prefix("kubectl ")) {
        cluster.kubectl(&advice.split(' ').collect::<Vec<_>>());
    }
    as_helm_3(&twins).expect_success();
    as_helm_3(&twins).expect_success();
    assert!(as_helm_3(&plain).expect_failure().contains("share a number"));
    assert_eq!(ports(), 3);

    cluster.uninstall();
    cluster.deploy(&twins);
    cluster.deploy(&plain);
    assert_eq!(ports(), 2);
}

#[test]
fn another_chart_can_depend_on_it_under_a_condition() {
    let Some(cluster) = Kubernetes::find() else { return };
    let needs = json!([{ "name": "logweir", "version": "*", "condition": "logweir.enabled" }]);
    let about =
        json!({ "apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": needs });
    let (image, ports) = (json!({ "repository": "logweir" }), json!({ "otlp": false }));
    let values = with_url(json!({ "enabled": true, "image": image, "ports": ports }));
    let parent = folder_with(&[
        ("Chart.yaml", &about.to_string()),
        ("values.yaml", &json!({ "logweir": values }).to_string()),
    ]);
    std::fs::create_dir(parent.path().join("charts")).unwrap();
    std::os::unix::fs::symlink(chart(), parent.path().join("charts/logweir")).unwrap();
    run(cluster.command("helm").args(["install", "all"]).arg(parent.path()), "").expect_success();
    assert_eq!(items(&cluster.get("service/all-logweir")["spec"]["ports"]).count(), 1);
}

/// Prometheus Operator's kinds, with any content.
fn define_monitoring_kinds(cluster: &Kubernetes) {
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let plural = format!("{}s", kind.to_lowercase());
        let name = format!("{plural}.monitoring.coreos.com");
        let any = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        cluster.apply(&json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": name },
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": { "kind": kind, "plural": plural },
                "versions": [
                    { "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": any } },
                ],
            },
        }));
        cluster.kubectl(&["wait", "--for=condition=Established", &format!("crd/{name}")]);
    }
}

fn everything() -> Value {
    let on = json!({ "enabled": true });
    with_url(json!({
        "replicas": 3,
        "ipv6": true,
        "rbac": { "metadata": true, "events": true },
        "service": { "type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/8"] },
        "podLabels": { "team": "logs", "app.kubernetes.io/component": "mine" },
        "networkPolicy": { "enabled": true, "metricsFrom": [], "egress": [{ "ports": [{ "port": 9200 }] }] },
        "tolerations": [{ "operator": "Exists" }],
        "extraVolumes": [{ "name": "tmp", "emptyDir": {} }],
        "extraVolumeMounts": [{ "name": "tmp", "mountPath": "/tmp" }],
        "autoscaling": on, "serviceMonitor": on, "prometheusRule": on, "dashboard": on,
    }))
}

#[test]
fn an_upgrade_to_a_packaged_version_turns_everything_on() {
    let Some(cluster) = Kubernetes::find() else { return };
    define_monitoring_kinds(&cluster);
    cluster.deploy(&with_url(json!({ "replicas": 3 })));
    cluster.admitted("pod/logweir-2");
    // The chart needs nothing outside its folder.
    run(Command::new("cp").arg("-RP").arg(chart()).arg(cluster.folder()), "").expect_success();
    let mut package = cluster.command("helm");
    package.args(["package", "--version=99.0.0", "--app-version=99.0.0", "logweir"]);
    run(package.current_dir(cluster.folder()), "").expect_success();
    let upgrade = || {
        let mut helm = cluster.command("helm");
        helm.args(["upgrade", "logweir"]).arg(cluster.folder().join("logweir-99.0.0.tgz"));
        run_with_values(&mut helm, &everything()).expect_success();
    };
    upgrade();

    let set = cluster.get("statefulset/logweir");
    assert_eq!(set["spec"]["replicas"], 3, "turning the autoscaler on must not scale down");
    cluster.kubectl(&["scale", "statefulset/logweir", "--replicas=4"]);
    let replica = cluster.admitted("pod/logweir-3");
    assert_eq!(replica["spec"]["containers"][0]["image"], "logweir:99.0.0");
    upgrade();
    assert_eq!(cluster.get("statefulset/logweir")["spec"]["replicas"], 4);
    cluster.kubectl(&["scale", "statefulset/logweir", "--replicas=5"]);
    run(cluster.command("helm").args(["rollback", "logweir", "3"]), "").expect_success();
    assert_eq!(cluster.get("statefulset/logweir")["spec"]["replicas"], 5);

    let sweeper = cluster.pod_of_deployment("logweir-sweeper");
    let drain = drain_job(&cluster, "logweir-sweeper")["spec"]["template"].take();
    for (object, selector, expected) in [
        ("service/logweir", "/spec/selector", [true, false, false]),
        ("service/logweir-headless", "/spec/selector", [true, false, false]),
        ("service/logweir-sweeper", "/spec/selector", [false, true, false]),
        ("statefulset/logweir", "/spec/selector/matchLabels", [true, false, false]),
        ("pdb/logweir", "/spec/selector/matchLabels", [true, false, false]),
        ("networkpolicy/logweir", "/spec/podSelector/matchLabels", [true, true, true]),
    ] {
        let selector = cluster.get(object).pointer(selector).unwrap().clone();
        assert_eq!(
            [&replica, &sweeper, &drain].map(|it| selects(&selector, it)),
            expected,
            "{object}"
        );
    }
    assert_eq!(items(&cluster.get("networkpolicy/logweir")["spec"]["ingress"]).count(), 1);
    let services = cluster.list("services");
    for monitor in cluster.list("servicemonitors") {
        let scraped =
            services.iter().filter(|it| selects(&monitor["spec"]["selector"]["matchLabels"], it));
        let ports = scraped.flat_map(|service| items(&service["spec"]["ports"]));
        assert_eq!(ports.filter(|port| port["name"] == "http").count(), 1);
    }

    let read =
        |name| std::fs::read_to_string(repository().join("config/monitoring").join(name)).unwrap();
    let rules: Value = serde_saphyr::from_str(&read("rules.yml")).unwrap();
    assert_eq!(cluster.get("prometheusrule/logweir")["spec"], rules);
    assert_eq!(
        cluster.get("configmap/logweir-dashboard")["data"]["logweir.json"],
        read("dashboard.json")
    );

    for (account, words, expected) in [
        ("logweir", "watch pods --all-namespaces", true),
        ("logweir", "watch events --all-namespaces", true),
        ("logweir", "update leases", true),
        ("logweir", "update leases --all-namespaces", false),
        ("logweir", "create jobs", false),
        ("logweir-sweeper", "delete persistentvolumeclaims", false),
        ("logweir-sweeper", "list pods --all-namespaces", false),
    ] {
        assert_eq!(may(&cluster, account, words), expected, "{account}: {words}");
    }
    // The cluster roles would outlast the namespace.
    cluster.uninstall();
}
