//! The `log_to_metrics` stage, where Fluent Bit's filter does not reach.

use serde_json::{Value, json};

use crate::support::process::run;
use crate::support::records::numbered;
use crate::support::server::{Server, folder_with, logweir};
use crate::support::wait::wait_until;

fn steps(stages: &[Value]) -> Vec<Value> {
    stages.iter().map(|stage| json!({ "log_to_metrics": stage })).collect()
}

fn measuring(stages: &[Value]) -> Server {
    Server::with_route([steps(stages), vec![json!({ "to": "out" })]].concat().into())
}

#[test]
fn a_counter_adds_a_field_and_skips_what_is_no_amount() {
    let stage =
        json!({ "name": "sent_total", "value": "$.a.bytes", "labels": { "from": "${tag[0]}" } });
    let mut server = measuring(&[stage]);
    let amounts =
        [json!(10), json!("2.5kB"), json!(-1), json!("many"), json!(null), json!("1e999")];
    server.send("web.a", &amounts.map(|bytes| json!({ "a": { "bytes": bytes } })));
    assert_eq!(server.metrics().series("sent_total"), [(r#"from="web""#, 12.5)]);
    assert_eq!(server.metric("logweir_log_to_metrics_skipped_records_total"), 4);
    assert_eq!(server.printed().len(), 6);
}

#[test]
fn a_histogram_past_its_cap_overflows_and_idle_series_expire() {
    let server = measuring(&[
        json!({ "name": "h", "type": "histogram", "value": "n", "buckets": [100, 1],
                "labels": { "n": "$.n" }, "max_series": 1 }),
        json!({ "name": "g", "type": "gauge", "value": "n", "labels": { "n": "$.n" }, "expire_after": "100ms" }),
        json!({ "name": "lone", "expire_after": "100ms" }),
    ]);
    server.send("app", &numbered(0..1000));
    let metrics = server.metrics();
    let overflow: Vec<_> =
        metrics.series(r#"h_bucket{overflow="true"}"#).iter().map(|s| s.1).collect();
    assert_eq!(overflow, [1.0, 100.0, 999.0]);
    assert_eq!((metrics.series("h_count").len(), metrics.sum("h_sum")), (2, 499_500));
    wait_until("the gauges to expire", || server.metrics().series("g").is_empty());
    assert_eq!(server.metric("lone"), 1000);
}

#[test]
fn steps_that_define_a_metric_alike_share_it() {
    let server =
        measuring(&[json!({ "name": "twice" }), json!({ "name": "twice", "discard": true })]);
    server.send("app", &numbered(0..3));
    assert_eq!(server.metrics().series("twice"), [("", 6.0)]);
    assert_eq!(server.metric(r#"logweir_step_dropped_records_total{reason="discard"}"#), 3);
}

#[test]
fn settings_that_would_spoil_a_scrape_are_refused() {
    let histogram = json!({ "name": "h", "type": "histogram", "value": "v" });
    for (stages, expected) in [
        (vec![json!({ "name": "a.b" })], "not a Prometheus metric name"),
        (vec![json!({ "name": "a", "type": "gauge" })], "needs `value`"),
        (vec![json!({ "name": "a", "buckets": [1] })], "only a histogram"),
        (vec![json!({ "name": "a", "labels": { "overflow": "$.a" } })], "sets the label"),
        (
            vec![
                json!({ "name": "a", "type": "histogram", "value": "v", "labels": { "le": "$.a" } }),
            ],
            "sets the label",
        ),
        (vec![histogram.clone(), json!({ "name": "h" })], "there already is"),
        (vec![histogram, json!({ "name": "h_count" })], "there already is"),
    ] {
        let route = [steps(&stages), vec![json!({ "drop": true })]].concat();
        let config = json!({ "inputs": { "in": { "forward": {} } }, "routes": { "main": route } });
        let folder = folder_with(&[("weir.yaml", &config.to_string())]);
        let error =
            run(logweir().current_dir(&folder).args(["check", "weir.yaml"]), "").expect_failure();
        assert!(error.contains("weir.yaml:1") && error.contains(expected), "{error}");
    }
}
