//! Positions that are of no use, missing rights, outages and a full buffer.

use serde_json::{Value, json};

use super::proxy::Proxy;
use super::{FAILURES, GAPS, LEADER, RECEIVED, Scene};
use crate::support::mock_bulk::MockBulk;
use crate::support::records::merged;
use crate::support::server::Server;
use crate::support::wait::wait_until;

/// As after a compaction: no watch works until a list has given a newer version.
fn expire(proxy: &Proxy, scene: &Scene, cuts_lists: bool) {
    let expired = scene.saved_version();
    proxy.refuse(move |request| {
        let is_old = request.contains(&format!("resourceVersion={expired} "));
        (is_old || (cuts_lists && request.contains("continue="))).then_some(410)
    });
}

#[test]
fn after_an_expired_position_only_new_events_come_even_if_the_list_is_cut_short() {
    let Some(mut scene) = Scene::new() else { return };
    let proxy = Proxy::start(&scene);
    scene.happen(&["b", "d", "f"]);
    let mut first = [scene.replica(proxy.settings(&scene))];
    scene.expect_each_once(&mut first);
    first[0].stop();

    expire(&proxy, &scene, true);
    scene.happen(&["a"]);
    scene.repeat("b", 2);
    let mut second = [scene.replica(proxy.settings(&scene))];
    second[0].await_at_least(FAILURES, 1);
    scene.expect_each_once(&mut second);
    second[0].stop();

    scene.happen(&["a0", "e", "g"]);
    scene.repeat("a", 2);
    scene.repeat("f", 2);
    expire(&proxy, &scene, false);
    let mut third = [scene.replica(proxy.settings(&scene))];
    scene.expect_each_once(&mut third);
    scene.happen(&["h"]);
    scene.expect_each_once(&mut third);
    assert_eq!(third[0].metric(GAPS), 0);
    third[0].stop();

    // As when their time to live ends.
    scene.cluster.kubectl(&["delete", "events", "--all"]);
    scene.happen(&["i"]);
    expire(&proxy, &scene, false);
    let mut fourth = [scene.replica(proxy.settings(&scene))];
    scene.expect_each_once(&mut fourth);
    fourth[0].await_metric(GAPS, 1);
}

#[test]
fn a_position_ahead_of_a_restored_store_starts_over() {
    let Some(mut scene) = Scene::new() else { return };
    let ahead = json!({ "*": { "version": 1_u64 << 50 } }).to_string();
    scene.cluster.apply(&json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": "restored", "annotations": { "logweir/position": ahead } },
    }));
    scene.happen(&["a"]);
    let mut server = [scene.replica(json!({ "lease": "restored" }))];
    scene.expect_each_once(&mut server);
    assert_eq!(server[0].metric(GAPS), 1);
}

#[test]
fn an_outage_that_outlasts_the_lease_loses_and_repeats_nothing() {
    let Some(mut scene) = Scene::new() else { return };
    let proxy = Proxy::start(&scene);
    let settings = merged(proxy.settings(&scene), &json!({ "lease_duration": "3s" }));
    let mut server = [scene.replica(settings)];
    scene.happen(&["a"]);
    scene.expect_each_once(&mut server);
    proxy.refuse(|_| Some(500));
    server[0].await_metric(LEADER, 0);
    scene.happen(&["b"]);
    scene.repeat("b", 2);
    proxy.refuse(|_| None);
    scene.expect_each_once(&mut server);
    assert!(server[0].metric(FAILURES) > 0);
}

#[test]
fn missing_rights_are_named_and_reading_starts_when_they_are_given() {
    let Some(mut scene) = Scene::new() else { return };
    scene.forbid_leases();
    scene.happen(&["a"]);
    let mut server = [scene.replica(json!({}))];
    wait_until("the advice", || server[0].log().contains("get, create and update leases"));
    assert_eq!(server[0].metric(RECEIVED), 0);
    scene.allow_leases();
    scene.expect_each_once(&mut server);

    let binding = format!("{}:logweir:events", scene.cluster.namespace);
    scene.cluster.kubectl(&["delete", "clusterrolebinding", &binding]);
    let blind = scene.replica(json!({ "lease": "blind" }));
    wait_until("the advice", || blind.log().contains("list and watch events"));
}

#[test]
fn a_replica_with_a_full_buffer_loses_nothing_and_makes_way() {
    let Some(mut scene) = Scene::new() else { return };
    let mock = MockBulk::down();
    let server = Server::start(json!({
        "inputs": scene.inputs(json!({ "lease_duration": "3s" })),
        "outputs": { "out": merged(mock.output(json!({})), &json!({ "max_size": "1MiB" })) },
    }));
    let large = |n: u32| -> Value {
        let message: String =
            std::iter::repeat_with(fastrand::alphanumeric).take(600_000).collect();
        merged(scene.event(&format!("large-{n}")), &json!({ "message": message }))
    };
    scene.create((0..3).map(large).collect());
    server.await_metric("logweir_queue_full{queue=\"output.out\"}", 1);
    scene.happen(&["waits"]);
    server.await_metric(LEADER, 0);
    assert!(scene.saved_version() < scene.version);

    let mut roomy = scene.replica(json!({}));
    roomy.await_at_least(RECEIVED, 1);
    scene.await_saved_position();
    mock.recover();
    server.drain();
    scene.printed = mock.stored();
    scene.expect_each_once(std::slice::from_mut(&mut roomy));
}
