//! Fluent Bit's input of the same name, with a role that has no right to leases.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{LEADER, Scene};
use crate::support::environment::peer;
use crate::support::process::{Process, run};
use crate::support::records::{from_json_lines, merged};
use crate::support::server::{Server, folder_with, logweir};
use crate::support::wait::{wait_for, wait_until};

fn file(scene: &Scene, output: &str) -> String {
    let config: Value = serde_json::from_slice(&std::fs::read(&scene.kubeconfig).unwrap()).unwrap();
    let text = |path: &str| config.pointer(path).unwrap().as_str().unwrap();
    let (folder, namespace) = (scene.cluster.folder(), &scene.cluster.namespace);
    let authority = BASE64_STANDARD.decode(text("/clusters/0/cluster/certificate-authority-data"));
    std::fs::write(folder.join("ca.crt"), authority.unwrap()).unwrap();
    std::fs::write(folder.join("token"), format!("{}\n", text("/users/0/user/token"))).unwrap();
    let (url, folder) = (text("/clusters/0/cluster/server"), folder.display());
    format!(
        "[SERVICE]\n  Flush 0.2\n\
         [INPUT]\n  Name kubernetes_events\n  Kube_URL {url}\n  Kube_Namespace {namespace}\n  \
           Kube_CA_File {folder}/ca.crt\n  Kube_Token_File {folder}/token\n  Kube_Retention_Time 1800\n\
         [OUTPUT]\n  Match kubernetes_events.0\n{output}"
    )
}

fn with_metrics(text: String) -> String {
    text.replace("Flush 0.2", "HTTP_Server On\n  HTTP_Listen 127.0.0.1\n  HTTP_Port 0")
}

#[test]
fn without_a_lease_the_position_is_on_disk_and_that_is_said_once() {
    let Some(mut scene) = Scene::new() else { return };
    let too_old = json!({ "lastTimestamp": "2020-01-01T00:00:00Z" });
    scene.create(vec![merged(scene.event("too-old"), &too_old)]);
    scene.expected.clear();
    let text = with_metrics(file(&scene, "  Name stdout\n"));
    let mut server = [Server::on_text(folder_with(&[]), &text)];
    scene.happen(&["a"]);
    scene.expect_each_once(&mut server);
    assert_eq!(server[0].log().matches("without a Lease").count(), 1);
    server[0].stop();
    scene.happen(&["b"]);
    server[0].restart();
    scene.expect_each_once(&mut server);
    server[0].stop();

    // The Lease takes the position over.
    let own = format!("  lease_namespace {}\n[OUTPUT]", scene.cluster.namespace);
    server[0].edit("logweir.yaml", |text| text.replace("[OUTPUT]", &own));
    server[0].restart();
    scene.happen(&["c"]);
    scene.expect_each_once(&mut server);
    scene.await_saved_position();
    assert_eq!(server[0].metric(LEADER), 1);
}

#[test]
fn the_records_are_those_of_fluent_bit() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    let Some(mut scene) = Scene::new() else { return };
    let ago = |seconds| jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds);
    let times = |name: &str, times: Value| merged(scene.event(name), &times);
    let new_style = json!({
        "eventTime": format!("{:.6}", ago(100)),
        "reportingComponent": "test",
        "reportingInstance": "test",
        "action": "Pull",
        "message": "é \"<a>\"\n",
    });
    scene.create(vec![
        times("a", json!({ "firstTimestamp": ago(300), "lastTimestamp": ago(200) })),
        times("b", json!({ "firstTimestamp": ago(300) })),
        times("c", new_style),
        times("too-old", json!({ "lastTimestamp": ago(2000) })),
    ]);
    let output = |name: &str| {
        let folder = scene.cluster.folder().display();
        file(&scene, &format!("  Name file\n  Path {folder}\n  File {name}\n"))
    };
    let theirs = folder_with(&[("fluent-bit.conf", &output("theirs"))]);
    let fluent_bit =
        Process::spawn(Command::new(program).arg("-c").arg(theirs.path().join("fluent-bit.conf")));
    let server = Server::on_text(folder_with(&[]), &with_metrics(output("ours")));
    let folder = scene.cluster.folder().to_owned();
    let lines = |name: &str, count: usize| {
        wait_for("the records", || {
            let text = std::fs::read_to_string(folder.join(name)).ok()?;
            let lines = text.replace("kubernetes_events.0: ", "");
            (text.matches('\n').count() >= count).then(|| from_json_lines(&lines))
        })
    };
    wait_until("Fluent Bit's watch", || fluent_bit.stderr().contains("watch=1"));
    lines("ours", 3);
    scene.repeat("a", 2);
    scene.cluster.kubectl(&["delete", "event", "b"]);
    scene.happen(&["d"]);
    assert_eq!(lines("ours", 5), lines("theirs", 5));
    drop(server);
}

#[test]
fn every_parameter_is_known() {
    let convert = |keys: &str| {
        let text =
            format!("[INPUT]\n  Name kubernetes_events\n{keys}[OUTPUT]\n  Name null\n  Match *\n");
        let folder = folder_with(&[("fluent-bit.conf", &text)]);
        run(logweir().arg("convert").arg(folder.path().join("fluent-bit.conf")), "")
    };
    let keys = [
        "kube_url https://kubernetes.default.svc:443",
        "kube_ca_file /var/run/secrets/kubernetes.io/serviceaccount/ca.crt",
        "kube_token_file /var/run/secrets/kubernetes.io/serviceaccount/token",
        "kube_token_ttl 10m",
        "kube_request_limit 100",
        "kube_retention_time 2H",
        "kube_watch_timeout 5m",
        "kube_namespace shop",
        "interval_sec 1",
        "interval_nsec 0",
        "tls.debug 1",
        "tls.verify off",
        "tls.vhost api",
        "db events.db",
        "db.sync off",
        "db.locking true",
        "db.journal_mode WAL",
        "tag k8s",
    ];
    let yaml = convert(&keys.map(|key| format!("  {key}\n")).concat()).expect_success();
    let config: Value = serde_saphyr::from_str(&yaml).unwrap();
    let expected = json!({
        "tag": "k8s",
        "namespaces": ["shop"],
        "max_age": "2h",
        "lease_optional": true,
        "quirks": "fluent_bit",
        "api": { "verify": false, "server_name": "api" },
    });
    assert_eq!(config["inputs"]["kubernetes_events.0"]["kubernetes_events"], expected);
    assert!(convert("  kube_ca_path /certs\n").expect_failure().contains("give `kube_ca_file`"));
}
