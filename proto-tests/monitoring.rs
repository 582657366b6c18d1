//! The rules and the dashboard in config/monitoring, with the real Prometheus and promtool.

use std::path::PathBuf;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::environment::service;
use crate::support::mock_bulk::MockBulk;
use crate::support::opensearch::OpenSearch;
use crate::support::process::run;
use crate::support::prometheus::Prometheus;
use crate::support::records::padded;
use crate::support::server::{ANY_PORT, Server, folder_with, repository};
use crate::support::tls::Pki;
use crate::support::wait::assert_becomes;

fn path(name: &str) -> PathBuf {
    repository().join("config").join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn items<'v>(parent: &'v Value, key: &str) -> impl Iterator<Item = &'v Value> + use<'v> {
    parent[key].as_array().unwrap().iter()
}

/// The steps of config/access-logs.yaml, in a server that has met each trouble that a rule or a
/// panel shows: an overflow, a drop, a repair, a dead letter, and an output that is `down`.
fn troubled_server(cluster: &OpenSearch, down: &MockBulk) -> Server {
    let mut steps = vec![
        json!({ "name": "few", "volume": { "max_series": 1 } }),
        json!({ "match": "late", "to": ["down"] }),
        json!({ "match": "odd", "to": ["strict"] }),
        json!({ "grep": { "drop": { "field": "level", "equals": "debug" } } }),
    ];
    steps.extend(items(&yaml(&read("access-logs.yaml"))["routes"], "main").cloned());
    let outputs = json!({
        "logs": cluster.output(json!({})),
        "strict": cluster.output(json!({ "id_field": "id", "require_id": true })),
        "down": down.output(json!({})),
    });
    let buffer = json!({ "max_size": "64MiB" });
    let routes = json!({ "main": steps });
    let pki = Pki::new();
    let read = |file| std::fs::read_to_string(pki.path(file)).unwrap();
    let folder = folder_with(&[("cert", &read("server.pem")), ("key", &read("server.key"))]);
    let inputs = json!({
        "forward": { "forward": { "listen": ANY_PORT } },
        "secure": { "forward": { "listen": ANY_PORT, "tls": { "cert": "cert", "key": "key" } } },
    });
    let server = Server::start_in(
        folder,
        json!({ "buffer": buffer, "inputs": inputs, "routes": routes, "outputs": outputs }),
    );
    server.send("app", &[json!({ "user": "ann" }), json!({ "user": { "id": 7 } })]);
    server.send("app", &[json!({ "level": "debug" })]);
    server.send("odd", &[json!({})]);
    send_traffic(&server);
    server.await_at_least("logweir_opensearch_repaired_records_total", 1);
    server.await_at_least("logweir_dead_letters_total", 1);
    server
}

fn send_traffic(server: &Server) {
    let response = |code| {
        let log = format!(
            r#"10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" {code} 5 "-" "curl""#
        );
        json!({ "log": log, "kubernetes": { "namespace_name": "shop" } })
    };
    server.send("app", &[200, 200, 200, 503].map(response));
    server.send("late", &padded(0..100, 100));
}

#[test]
fn the_rules_pass_their_tests_and_each_alert_has_one() {
    let Some(promtool) = service("PROMTOOL") else { return };
    let tests = "monitoring/rules-test.yml";
    // Without a deadline: it computes days of samples, for over a minute on a busy machine.
    let outcome = Command::new(promtool).args(["test", "rules"]).arg(path(tests)).output().unwrap();
    let said = [outcome.stdout, outcome.stderr].concat();
    assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&said));

    let (rules, tests) = (yaml(&read("monitoring/rules.yml")), read(tests));
    let rules = items(&rules, "groups").flat_map(|group| items(group, "rules"));
    for alert in rules.filter_map(|rule| rule["alert"].as_str()) {
        assert!(tests.contains(&format!("- alertname: {alert}\n")), "{alert} has no test");
    }
}

#[test]
fn the_metrics_suit_promtool_and_hold_all_that_the_rules_name() {
    let (Some(cluster), Some(promtool)) = (OpenSearch::find(), service("PROMTOOL")) else { return };
    let down = MockBulk::down();
    let metrics = troubled_server(&cluster, &down).metrics();
    run(Command::new(promtool).args(["check", "metrics"]), &metrics.0).expect_success();

    let rules = read("monitoring/rules.yml");
    for name in Regex::new(r"\b(logweir|http)_\w+_\w+").unwrap().find_iter(&rules) {
        // The tests in kubernetes/ look for these.
        let needs_kubernetes =
            ["_sweep_", "_kubernetes_"].iter().any(|it| name.as_str().contains(it));
        let is_served = !metrics.series(name.as_str()).is_empty();
        assert!(is_served || needs_kubernetes, "{} is not served", name.as_str());
    }
}

#[test]
fn each_query_of_the_dashboard_has_an_answer() {
    let (Some(cluster), Some(program)) = (OpenSearch::find(), service("PROMETHEUS")) else {
        return;
    };
    let down = MockBulk::down();
    let server = troubled_server(&cluster, &down);
    // There is no time to wait for a past.
    let rules = read("monitoring/rules.yml").replace(" offset 1h", "");
    let rules = Regex::new(r"interval: \w+").unwrap().replace_all(&rules, "interval: 1s");
    let mut prometheus = Prometheus::with_rules(&program, server.http_address(), &rules);

    let dashboard: Value = serde_json::from_str(&read("monitoring/dashboard.json")).unwrap();
    let as_grafana_sends = |target: &Value| {
        let query = target["expr"].as_str().unwrap();
        query.replace("$job", ".*").replace("$label", "namespace").replace("$__rate_interval", "1m")
    };
    let targets = items(&dashboard, "panels").flat_map(|panel| items(panel, "targets"));
    let mut unanswered: Vec<_> = targets.map(as_grafana_sends).collect();
    assert!(unanswered.len() >= 16);
    assert_becomes("the queries without an answer", Vec::new(), || {
        send_traffic(&server);
        unanswered.retain(|query| prometheus.query(query).is_empty());
        unanswered.clone()
    });
    assert_becomes("the share of 5xx", Some(true), || {
        send_traffic(&server);
        let found = prometheus.query(r#"logweir:http_5xx:ratio_rate5m{namespace="shop"}"#);
        let share: f64 = found.first()?["value"][1].as_str()?.parse().ok()?;
        Some((0.2..0.3).contains(&share))
    });
}
