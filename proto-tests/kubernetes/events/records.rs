//! What a record holds, and which settings are refused.

use serde_json::{Value, json};

use super::{GAPS, Scene};
use crate::support::process::run;
use crate::support::records::merged;
use crate::support::server::{folder_with, logweir, repository};

#[test]
fn a_list_and_a_watch_give_the_same_records_and_a_deletion_gives_none() {
    let Some(mut scene) = Scene::new() else { return };
    let mut watcher = [scene.replica(json!({}))];
    scene.happen(&["gone"]);
    scene.expect_each_once(&mut watcher);
    scene.cluster.kubectl(&["delete", "event", "gone"]);
    let old = json!({ "firstTimestamp": "2026-03-01T10:00:00Z", "lastTimestamp": "2026-03-02T10:00:00Z" });
    let series = json!({
        "eventTime": "2026-03-01T10:00:00.000001Z",
        "series": { "count": 2, "lastObservedTime": "2026-03-03T10:00:00.250000Z" },
        "reportingComponent": "test",
        "reportingInstance": "test",
        "action": "Pull",
    });
    scene.create(vec![merged(scene.event("old"), &old), merged(scene.event("series"), &series)]);
    scene.expect_each_once(&mut watcher);

    let watched = &scene.printed[1..];
    let time = |event: &Value| event["@timestamp"].as_str().unwrap().parse::<jiff::Timestamp>();
    assert_eq!(time(&watched[0]).unwrap().to_string(), "2026-03-02T10:00:00Z");
    assert_eq!(time(&watched[1]).unwrap().to_string(), "2026-03-03T10:00:00.25Z");
    assert_eq!((&watched[0]["kind"], &watched[0]["reason"]), (&json!("Event"), &json!("BackOff")));
    assert_eq!(watched[0]["metadata"].get("managedFields"), None);
    assert_eq!(scene.replica(json!({ "lease": "second" })).await_printed(2), watched);
    assert_eq!(watcher[0].metric(GAPS), 0);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (settings, cause) in [
        ("namespaces: []", "leave the key out to read all"),
        ("namespaces: [a/../b]", "is no namespace's name"),
        ("lease: My_Lease", "is no Lease's name"),
        ("lease_namespace: '*'", "is no namespace's name"),
        ("lease_duration: 2500ms", "whole seconds from 2s to 10m"),
    ] {
        let text = format!(
            "inputs: {{ e: {{ kubernetes_events: {{ {settings} }} }} }}\n\
             routes: {{ main: [{{ to: [out] }}] }}\noutputs: {{ out: {{ stdout: {{}} }} }}\n"
        );
        let folder = folder_with(&[("logweir.yaml", &text)]);
        let said = run(logweir().arg("check").arg(folder.path().join("logweir.yaml")), "");
        assert!(said.expect_failure().contains(cause), "{settings}");
    }
    let example = repository().join("config/kubernetes-events.yaml");
    run(logweir().arg("check").arg(example), "").expect_success();
}
