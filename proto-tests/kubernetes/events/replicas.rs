//! Replicas that come and go. `stdout` shows every repeat, which OpenSearch would hide.

use rustix::process::Signal;
use serde_json::json;

use super::{LEADER, RECEIVED, Scene, leader, sorted_occurrences};
use crate::support::opensearch::OpenSearch;
use crate::support::process::run;
use crate::support::records::from_json_lines;
use crate::support::server::{Server, logweir};
use crate::support::wait::{assert_becomes, wait_until};

#[test]
fn clean_stops_hand_over_at_once_and_repeat_nothing_while_events_flow() {
    let Some(mut scene) = Scene::new() else { return };
    scene.happen(&["before-the-start"]);
    // A successor that waited for this Lease to run out would fail the test.
    let settings = json!({ "lease_duration": "10m" });
    let mut replicas = Vec::from([(); 3].map(|()| scene.replica(settings.clone())));
    for round in 0..3 {
        let mut leaving = replicas.remove(leader(&replicas));
        let before = leaving.metric(RECEIVED);
        let events = (0..40).map(|n| scene.event(&format!("e-{round}-{n}"))).collect();
        std::thread::scope(|threads| {
            threads.spawn(|| scene.create(events));
            leaving.await_at_least(RECEIVED, before + 2);
            leaving.stop();
        });
        scene.printed.extend(from_json_lines(&leaving.take_output()));
        replicas.push(scene.replica(settings.clone()));
        scene.repeat("before-the-start", round + 2);
        scene.expect_each_once(&mut replicas);
    }
    assert_eq!(replicas.iter().map(|replica| replica.metric(LEADER)).sum::<u64>(), 1);
}

#[test]
fn a_killed_or_paused_leader_is_replaced_and_cannot_go_back() {
    let Some(mut scene) = Scene::new() else { return };
    let mut replicas =
        Vec::from([(); 3].map(|()| scene.replica(json!({ "lease_duration": "3s" }))));
    scene.happen(&["a", "b"]);
    scene.expect_each_once(&mut replicas);
    scene.await_saved_position();
    replicas.remove(leader(&replicas)).kill();
    scene.happen(&["c"]);
    scene.repeat("a", 2);
    scene.expect_each_once(&mut replicas);

    scene.await_saved_position();
    let mut paused = replicas.remove(leader(&replicas));
    paused.signal(Signal::STOP);
    // These wait in its socket.
    scene.happen(&["d", "e"]);
    scene.expect_each_once(&mut replicas);
    scene.await_saved_position();
    paused.signal(Signal::CONT);
    paused.await_metric(LEADER, 0);
    assert!(scene.saved_version() >= scene.version);
    replicas.push(paused);
    scene.happen(&["f"]);
    scene.expect_each_once(&mut replicas);
}

#[test]
fn the_clock_of_another_holder_does_not_count() {
    let Some(mut scene) = Scene::new() else { return };
    let held = |name: &str, year: u32, seconds: u32| {
        let renewed = format!("{year}-01-01T00:00:00.000000Z");
        scene.cluster.apply(&json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": { "name": name },
            "spec": { "holderIdentity": "x", "renewTime": renewed, "leaseDurationSeconds": seconds },
        }));
        scene.replica(json!({ "lease": name }))
    };
    let (behind, ahead) = (held("behind", 2001, 600), held("ahead", 2999, 2));
    scene.happen(&["a"]);
    scene.expect_each_once(&mut [ahead]);
    assert_eq!(behind.metric(LEADER), 0);
}

#[test]
fn what_is_read_again_without_a_position_is_indexed_once() {
    let (Some(mut scene), Some(search)) = (Scene::new(), OpenSearch::find()) else { return };
    let config = json!({
        "inputs": scene.inputs(json!({})),
        "outputs": { "out": search.output(json!({})) },
    });
    let mut first = Server::start(config.clone());
    first.await_at_least("logweir_kubernetes_events_last_success_timestamp_seconds", 1);
    scene.happen(&["a", "b"]);
    scene.repeat("a", 2);
    assert_becomes("the documents", 3, || search.count());
    first.stop();
    scene.cluster.kubectl(&["delete", "leases", "--all"]);

    scene.happen(&["c"]);
    let second = Server::start(config);
    second.await_metric(RECEIVED, 3);
    second.await_metric("logweir_output_delivered_records_total", 3);
    assert_eq!(sorted_occurrences(&search.documents()), ["a 1", "a 2", "b 1", "c 1"]);
}

#[test]
fn a_reload_or_a_deleted_lease_repeats_nothing_and_other_leases_get_everything() {
    let Some(mut scene) = Scene::new() else { return };
    let own = json!({ "field": "$.metadata.namespace", "equals": scene.cluster.namespace });
    let routes = json!({ "main": [{ "grep": { "keep": own } }, { "to": ["out"] }] });
    let mut server =
        [Server::start(json!({ "inputs": scene.inputs(json!({})), "routes": routes }))];
    scene.happen(&["a"]);
    scene.expect_each_once(&mut server);

    let mut everywhere = scene.inputs(json!({}));
    everywhere["events"]["kubernetes_events"].as_object_mut().unwrap().remove("namespaces");
    server[0].reload_with(json!({ "inputs": everywhere }));
    scene.happen(&["b"]);
    scene.expect_each_once(&mut server);

    scene.cluster.kubectl(&["delete", "leases", "--all"]);
    scene.happen(&["c"]);
    scene.lease();
    server[0].reload_with(json!({ "inputs": scene.inputs(json!({ "tag": "other" })) }));
    scene.happen(&["d"]);
    scene.expect_each_once(&mut server);
    wait_until("one leader", || server[0].metric(LEADER) == 1);

    scene.printed.clear();
    scene.expect_each_once(&mut [scene.replica(json!({ "lease": "another-release" }))]);
}

#[test]
fn check_and_drain_leave_the_cluster_alone() {
    let Some(mut scene) = Scene::new() else { return };
    let mut server = scene.replica(json!({}));
    server.await_metric(LEADER, 1);
    server.stop();
    scene.happen(&["a"]);
    let before = scene.lease();
    let file = server.data_dir().with_file_name("logweir.yaml");
    run(logweir().arg("check").arg(file), "").expect_success();
    assert_eq!(server.tool(&["drain", "-c", "logweir.yaml"]).code, Some(0));
    assert_eq!(scene.lease(), before);
}
