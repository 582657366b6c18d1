//! Commands that must work outside a cluster.

use crate::support::process::run;
use crate::support::server::{folder_with, logweir};

const CONFIG: &str = "
inputs: { in: { forward: {} } }
routes:
  main:
    - kubernetes: { api: { url: 'https://127.0.0.1:1', token_file: absent, ca: absent } }
    - to: out
outputs: { out: { stdout: {} } }
";

const TESTS: &str = "
config: logweir.yaml
kubernetes:
  - { kind: Namespace, metadata: { name: shop, uid: n1 } }
  - kind: Pod
    metadata: { namespace: shop, name: cart, uid: p1 }
    status:
      containerStatuses:
        - { name: web, image: two, containerID: 'cri-o://b', restartCount: 1, lastState: { terminated: { containerID: 'cri-o://a' } } }
      ephemeralContainerStatuses: [{ name: debug, image: tools }]
tests:
  - name: finds containers
    send:
      - { tag: shop_cart_p1.web.0.log, record: {} }
      - { tag: shop_cart_p1.web.1.log, record: {} }
      - { tag: shop_cart_p1.debug.0.log, record: { kubernetes: text } }
    expect:
      out:
        - contains: { kubernetes: { container_id: a, namespace_id: n1 } }
        - contains: { kubernetes: { container_id: b } }
        - contains: { kubernetes: { container_image: tools }, kubernetes_: text }
";

#[test]
fn a_test_file_gives_the_stage_its_pods() {
    let folder = folder_with(&[("logweir.yaml", CONFIG), ("t.yaml", TESTS)]);
    run(logweir().current_dir(&folder).args(["check", "logweir.yaml"]), "").expect_success();
    let printed = run(logweir().current_dir(&folder).args(["test", "t.yaml"]), "").expect_success();
    assert!(printed.ends_with("1 passed, 0 failed\n"));
}

#[test]
fn preloaded_pods_count_by_their_file_s_name() {
    let config = "[INPUT]\n name forward\n[FILTER]\n name kubernetes\n match *\n kube_meta_preload_cache_dir pods\n[OUTPUT]\n name stdout\n alias out\n match *\n";
    let tests = "
config: a.conf
tests:
  - name: finds the pod
    send: [{ tag: shop_cart_p1.web.0.log, record: {} }]
    expect: { out: [{ contains: { kubernetes: { pod_id: p2 } } }] }";
    let pod = ("pods/shop_cart.meta", r#"{ "metadata": { "uid": "p2" } }"#);
    let folder = folder_with(&[("a.conf", config), ("t.yaml", tests), pod]);
    run(logweir().current_dir(&folder).args(["test", "t.yaml"]), "").expect_success();
}

#[test]
fn what_would_change_the_documents_is_refused_with_advice() {
    for (key, advice) in [
        ("dummy_meta on", "`modify`"),
        ("kube_token_command true", "kube_token_file"),
        ("aws_use_pod_association on", "on the node"),
        ("regex_parser json", "format regex"),
        ("kube_url https://user:hunter2@127.0.0.1", "without a user"),
    ] {
        let text =
            format!("[INPUT]\n name forward\n[FILTER]\n name kubernetes\n match *\n {key}\n");
        let folder = folder_with(&[("a.conf", &text)]);
        let error =
            run(logweir().current_dir(&folder).args(["check", "a.conf"]), "").expect_failure();
        assert!(error.contains(advice) && !error.contains("hunter2"), "{error}");
    }
}
