use rustix::process::Signal;
use serde_json::{Value, json};

use super::relay::{Mode, Relay};
use super::{Site, id};
use crate::support::forward::{Frame, entry, event_time};
use crate::support::http;
use crate::support::net::ReservedPort;
use crate::support::process::Process;
use crate::support::records::merged;
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_until};

const POD_LISTS: &str = r#"logweir_kubernetes_lists_total{resource="pods"}"#;
const PODS_UP: &str = r#"logweir_kubernetes_watch_up{resource="pods"}"#;

fn route(steps: &[Value]) -> Value {
    let steps = steps.iter().map(|settings| json!({ "kubernetes": settings }));
    steps.chain([json!({ "to": "out" })]).collect()
}

fn metadata(server: &mut Server, tag: &str, record: Value) -> Value {
    server.send(tag, &[record]);
    server.printed().remove(0)["kubernetes"].take()
}

fn pod_id(server: &mut Server, tag: &str) -> Value {
    metadata(server, tag, json!({}))["pod_id"].take()
}

fn missed(server: &Server, reason: &str) -> u64 {
    server.metric(&format!("logweir_kubernetes_missed_records_total{{reason=\"{reason}\"}}"))
}

#[test]
fn the_first_record_has_its_metadata_however_it_names_its_pod() {
    let Some(site) = Site::new() else { return };
    let namespace = &site.cluster.namespace;
    let annotations = json!({
        "team": "a",
        "kubectl.kubernetes.io/last-applied-configuration": "secret",
        "kubernetes.io/config.mirror": "0123abcd",
    });
    let described =
        json!({ "name": "a.b", "labels": { "app": "web" }, "annotations": annotations });
    let uid = site.add_pod(described, &id('a'));
    let api = json!({ "kubeconfig": site.kubeconfig });
    let mut server = Server::with_route(route(&[json!({ "api": api })]));
    let expected = json!({
        "namespace_name": namespace,
        "pod_name": "a.b",
        "pod_id": uid,
        "container_name": "web",
        "container_id": id('a'),
        "container_image": "example.org/web:1",
        "container_image_id": "docker-pullable://example.org/web@sha256:ab",
        "host": "node-1",
        "pod_ip": "10.0.0.7",
        "labels": { "app": "web" },
        "namespace_id": site.uid(&format!("namespace/{namespace}")),
        "namespace_labels": { "kubernetes.io/metadata.name": namespace, "pod-security.kubernetes.io/enforce": "restricted" },
    });
    let tag = site.tag("a.b", "web", &id('a'));
    for tag in [
        tag.clone(),
        tag.replace("var.log.containers.", ""),
        format!("x.var.log.pods.{namespace}_a.b_{uid}.web.0.log"),
        format!("{namespace}_a.b_0123abcd.web.0.log"),
    ] {
        assert_eq!(
            metadata(&mut server, &tag, json!({})).to_string(),
            expected.to_string(),
            "{tag}"
        );
    }
    let told = json!({ "namespace_name": namespace, "pod_name": "a.b", "docker_id": id('a') });
    let mut with_own = expected.clone();
    with_own["docker_id"] = id('a').into();
    assert_eq!(metadata(&mut server, "app", json!({ "kubernetes": told })), with_own);
    let init = metadata(&mut server, &site.tag("a.b", "setup", &id('5')), json!({}));
    assert_eq!(init["container_image"], "example.org/setup:1");
    assert_eq!(metadata(&mut server, "app", json!({})), Value::Null);
    assert_eq!(missed(&server, "no_pod_named"), 1);

    // A second step and a reload share the watch, until other annotations are wanted.
    let steps = [json!({ "api": api, "labels": false }), json!({ "api": api, "owners": true })];
    server.reload_with(json!({ "routes": { "main": route(&steps) } }));
    assert_eq!(metadata(&mut server, &tag, json!({})), expected);
    assert_eq!(server.metric(POD_LISTS), 1);
    let steps = [json!({ "api": api, "annotations": ["team|applied"] })];
    server.reload_with(json!({ "routes": { "main": route(&steps) } }));
    assert_eq!(metadata(&mut server, &tag, json!({}))["annotations"], json!({ "team": "a" }));
}

#[test]
fn deleted_and_recreated_pods_stay_apart_through_an_outage_and_an_expired_watch() {
    let Some(site) = Site::new() else { return };
    let relay = Relay::to(&site.cluster, &site.kubeconfig);
    let add = |name, digit| json!(site.add_pod(json!({ "name": name }), &id(digit)));
    let tag = |name, digit| site.tag(name, "web", &id(digit));
    let (first, job) = (add("db-0", 'a'), add("job", 'e'));
    let mut server = Server::with_route(route(&[json!({ "api": { "url": relay.url } })]));

    site.delete_pod("db-0");
    let second = add("db-0", 'b');
    assert_becomes("the new pod", second.clone(), || pod_id(&mut server, &tag("db-0", 'b')));
    assert_eq!(pod_id(&mut server, &tag("db-0", 'a')), first);
    let before = missed(&server, "other_pod");
    assert_eq!(pod_id(&mut server, &tag("db-0", 'f')), Value::Null);
    assert_eq!(missed(&server, "other_pod"), before + 1);
    // A restart that the kubelet has not reported yet.
    let now = event_time(jiff::Timestamp::now().as_second() as u32, 0);
    server.connect().send(&Frame::of_entries(&tag("db-0", 'f'), &[entry(now, &json!({}))]));
    assert_eq!(server.printed()[0]["kubernetes"]["pod_id"], second);

    server.await_metric(PODS_UP, 1);
    relay.set(Mode::Cut);
    server.await_metric(PODS_UP, 0);
    site.delete_pod("db-0");
    let third = add("db-0", 'c');
    let bare = metadata(&mut server, &tag("db-0", 'c'), json!({}));
    assert_eq!((&bare["pod_name"], &bare["pod_id"]), (&json!("db-0"), &Value::Null));
    assert_eq!(missed(&server, "unavailable"), 1);
    assert_eq!(pod_id(&mut server, &tag("db-0", 'b')), second);
    wait_until("advice", || server.log().contains("check the way to the API server"));
    relay.set(Mode::Open);
    server.await_metric(PODS_UP, 1);
    assert_becomes("the missed pod", third, || pod_id(&mut server, &tag("db-0", 'c')));
    assert_eq!(server.metric(POD_LISTS), 1);

    relay.set(Mode::Cut);
    server.await_metric(PODS_UP, 0);
    site.delete_pod("job");
    let fourth = add("db-1", 'd');
    relay.set(Mode::Expiring);
    server.await_metric(POD_LISTS, 2);
    assert_eq!(pod_id(&mut server, &tag("db-1", 'd')), fourth);
    assert_eq!(pod_id(&mut server, &tag("job", 'e')), job);

    let steps = [json!({ "api": { "url": relay.url }, "keep_deleted": "1s" })];
    server.reload_with(json!({ "routes": { "main": route(&steps) } }));
    assert_becomes("the vanished pod", Value::Null, || pod_id(&mut server, &tag("job", 'e')));
    assert_eq!(pod_id(&mut server, &tag("db-1", 'd')), fourth);
}

#[test]
fn a_silent_server_delays_the_start_only_so_long() {
    let Some(site) = Site::new() else { return };
    let relay = Relay::to(&site.cluster, &site.kubeconfig);
    let (uid, tag) =
        (site.add_pod(json!({ "name": "a" }), &id('a')), site.tag("a", "web", &id('a')));
    relay.set(Mode::Stalled);
    let settings = json!({ "api": { "url": relay.url }, "wait": "200ms" });
    let mut server = Server::with_route(route(&[settings]));
    let told = json!({ "namespace_name": site.cluster.namespace, "pod_name": "a", "container_name": "web", "container_id": id('a') });
    assert_eq!(metadata(&mut server, &tag, json!({})), told);
    assert!(server.log().contains("has not been listed yet"));
    relay.set(Mode::Open);
    assert_becomes("the pod", json!(uid), || pod_id(&mut server, &tag));
}

#[test]
fn a_start_that_waits_for_the_list_is_alive_but_not_ready_and_can_be_stopped() {
    let Some(site) = Site::new() else { return };
    let (relay, port) = (Relay::to(&site.cluster, &site.kubeconfig), ReservedPort::new());
    let mut server = Server::start(json!({
        "http": { "listen": port.address() },
        "routes": { "main": route(&[json!({ "api": { "url": relay.url } })]) },
    }));
    server.stop();
    let probe = |path| Some(http::get(&format!("{}{path}", port.url())).ok()?.text());
    let start = || {
        relay.set(Mode::Stalled);
        let process = Process::spawn(&mut server.twin());
        assert_becomes("liveness", Some("ok\n".into()), || probe("/healthz"));
        assert_eq!(probe("/readyz").unwrap(), "starting\n");
        process
    };

    let mut stopped = start();
    stopped.signal(Signal::TERM);
    assert_eq!(stopped.wait().code(), Some(0));
    assert!(!stopped.stderr().contains("has not been listed yet"));

    let _served = start();
    relay.set(Mode::Open);
    assert_becomes("readiness", Some("ok\n".into()), || probe("/readyz"));
}

#[test]
fn pods_work_without_namespaces_until_the_token_is_replaced() {
    let Some(site) = Site::new() else { return };
    let (cluster, role) = (&site.cluster, &site.cluster.namespace);
    cluster.kubectl(&["create", "clusterrole", role, "--verb=list,watch", "--resource=pods"]);
    let (grant, account) =
        (format!("--clusterrole={role}"), format!("--serviceaccount={role}:default"));
    cluster.kubectl(&["create", "clusterrolebinding", role, &grant, &account]);
    site.await_right("default");
    let (uid, tag) =
        (site.add_pod(json!({ "name": "a" }), &id('a')), site.tag("a", "web", &id('a')));
    let (url, token, ca) = site.access();
    let narrow = cluster.token_for("default");
    std::fs::write(&token, &narrow).unwrap();
    let settings = json!({ "api": { "url": url, "token_file": token, "ca": ca } });
    let mut server = Server::with_route(route(std::slice::from_ref(&settings)));
    let found = metadata(&mut server, &tag, json!({}));
    assert_eq!((&found["pod_id"], &found["namespace_id"]), (&json!(uid), &Value::Null));
    assert_eq!(missed(&server, "unknown_namespace"), 1);
    wait_until("advice", || server.log().contains("rbac.metadata"));
    assert!(!server.log().contains(narrow.trim()));

    // No alert stays for a watch that is given up.
    let namespaces_up = |server: &Server| {
        server.metrics().series(r#"logweir_kubernetes_watch_up{resource="namespaces"}"#).len()
    };
    assert_eq!(namespaces_up(&server), 1);
    let only_pods = merged(settings.clone(), &json!({ "namespaces": false }));
    server.reload_with(json!({ "routes": { "main": route(&[only_pods]) } }));
    assert_becomes("the gauge to go", 0, || namespaces_up(&server));
    server.reload_with(json!({ "routes": { "main": route(&[settings]) } }));

    site.access();
    wait_until("the namespace", || {
        metadata(&mut server, &tag, json!({}))["namespace_id"].is_string()
    });
    cluster.kubectl(&["delete", "clusterrole,clusterrolebinding", role]);
}
