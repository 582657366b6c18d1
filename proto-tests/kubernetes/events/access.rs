use std::fs;

use serde_json::{Value, json};

use super::proxy::Proxy;
use super::{FAILURES, LEADER, Scene};
use crate::support::process::run;
use crate::support::server::{ANY_PORT, folder_with, logweir};
use crate::support::wait::assert_becomes;

#[test]
fn a_replaced_credential_is_used_without_a_restart_and_no_proxy_is() {
    let Some(mut scene) = Scene::new() else { return };
    let good = fs::read(&scene.kubeconfig).unwrap();
    let mut expired: Value = serde_json::from_slice(&good).unwrap();
    expired["users"][0]["user"]["token"] = "expired".into();
    fs::write(&scene.kubeconfig, expired.to_string()).unwrap();
    let mut replica = scene.replica(json!({}));
    replica.stop();
    replica.restart_as(replica.twin().env("HTTPS_PROXY", "http://user:hunter2@127.0.0.1:1"));
    replica.await_at_least(FAILURES, 1);

    fs::write(&scene.kubeconfig, good).unwrap();
    scene.happen(&["a"]);
    scene.expect_each_once(std::slice::from_mut(&mut replica));
    assert!(!replica.log().contains("hunter2"));

    // No alert stays for an input that is removed.
    replica.reload_with(json!({ "inputs": { "in": { "forward": { "listen": ANY_PORT } } } }));
    assert_becomes("the gauges to go", 0, || replica.metrics().series(LEADER).len());
}

#[test]
fn a_watch_that_opens_and_gives_only_errors_is_no_success() {
    const SUCCESS: &str = "logweir_kubernetes_events_last_success_timestamp_seconds";
    let Some(scene) = Scene::new() else { return };
    let proxy = Proxy::start(&scene);
    proxy.refuse(|request| request.contains("watch=true").then_some(200));
    let replica = scene.replica(proxy.settings(&scene));
    replica.await_at_least(SUCCESS, 1);
    let (listed, failures) = (replica.metric(SUCCESS), replica.metric(FAILURES));
    replica.await_at_least(FAILURES, failures + 2);
    assert_eq!(replica.metric(SUCCESS), listed);
}

#[test]
fn two_inputs_cannot_share_a_lease() {
    let check = |second: Value| {
        let config = json!({
            "inputs": {
                "a": { "kubernetes_events": { "lease": "one", "lease_namespace": "shop" } },
                "b": { "kubernetes_events": second },
            },
            "routes": { "main": [{ "to": "out" }] },
            "outputs": { "out": { "stdout": {} } },
        });
        let folder = folder_with(&[("a.yaml", &format!("{config:#}"))]);
        run(logweir().current_dir(&folder).args(["check", "a.yaml"]), "")
    };
    let error = check(json!({ "lease": "one", "lease_namespace": "shop" })).expect_failure();
    assert!(error.contains(r#"the input "a" has the Lease shop/one"#), "{error}");
    check(json!({ "lease": "one", "lease_namespace": "billing" })).expect_success();
    check(json!({ "lease_namespace": "shop" })).expect_success();
}
