//! The ways in which a configuration, its files and its secrets reach a replica.

use std::fs::read_to_string;

use serde_json::{Value, json};

use super::kubelet::{Container, items, text};
use crate::support::forward::{Frame, Sender};
use crate::support::kubernetes::Kubernetes;
use crate::support::records::from_json_lines;
use crate::support::server::{folder_with, repository};
use crate::support::tls::Pki;
use crate::support::wait::wait_for;

/// With all that Helm or YAML might take for its own.
const SCRIPT: &str = "  -- {{ .Release.Name }} \"\\n\" \t🪵 \r\n---\n\
    function mark(tag, time, record)\n  record.mark = ({{'<no value>'}})[1][1]\n  \
    return 2, time, record\nend\n\n\n";

fn replica(cluster: &Kubernetes) -> Container {
    Container::of(cluster, &cluster.admitted("pod/logweir-0"))
}

/// What a replica that is started now prints for one record.
fn printed_by(container: &Container) -> Value {
    container.check();
    let (process, status) = container.start();
    let address = text(status["inputs"].as_object().unwrap().values().next().unwrap());
    Sender::connect(address).send(&Frame::new("app", &[json!({ "n": 1 })]));
    wait_for("the record", || from_json_lines(&process.lines_from(0)).pop())
}

#[test]
fn a_map_and_its_script_arrive_unchanged_and_a_change_restarts_only_on_request() {
    let Some(cluster) = Kubernetes::find() else { return };
    let plain = SCRIPT.replace("<no value>", "\u{1b}\u{0}");
    let mut values = json!({
        "config": {
            "buffer": { "max_size": 2_000_000_000 },
            "inputs": { "forward": { "forward": { "listen": "0.0.0.0:24224" } } },
            "routes": { "main": [{ "lua": { "script": "mark.lua", "call": "mark" } }, { "to": "out" }] },
            "outputs": { "out": { "stdout": {} } },
        },
        "files": { "mark.lua": SCRIPT, "plain.lua": plain },
        "ports": { "otlp": null, "heartbeat": { "port": 24224, "protocol": "UDP" } },
        "persistence": { "accessMode": "ReadWriteOncePod", "storageClass": "fast" },
    });
    cluster.deploy(&values);
    let container = replica(&cluster);
    assert_eq!(read_to_string(container.path("/etc/logweir/mark.lua")).unwrap(), SCRIPT);
    assert_eq!(cluster.get("configmap/logweir")["data"]["plain.lua"], plain);
    assert_eq!(printed_by(&container)["mark"], "<no value>");
    let service = cluster.get("service/logweir");
    let protocols: Vec<_> = items(&service["spec"]["ports"]).map(|it| &it["protocol"]).collect();
    assert_eq!(protocols, ["TCP", "UDP"]);

    let template = || cluster.get("statefulset/logweir")["spec"]["template"].take();
    for restarts in [false, true] {
        values["restartOnChange"] = json!(restarts);
        cluster.deploy(&values);
        let before = template();
        values["files"][format!("{restarts}.lua")] = json!("return {}");
        cluster.deploy(&values);
        assert_eq!(template() != before, restarts);
    }
}

#[test]
fn a_fluent_conf_comes_by_set_file_with_the_folder_that_it_includes() {
    let Some(cluster) = Kubernetes::find() else { return };
    let example = read_to_string(repository().join("config/fluent.conf")).unwrap();
    let included = example + "# YAML has no plain form for \u{1b}\u{7f}\u{85}\u{2028}\u{feff}.";
    let folder = folder_with(&[("fluent.conf", "@include conf.d/*.conf"), ("all.conf", &included)]);
    let set = |key, file| format!("--set-file={key}={}", folder.path().join(file).display());
    let (config, file) =
        (set("config", "fluent.conf"), set(r"files.conf\.d/all\.conf", "all.conf"));
    cluster.helm(&["install", &config, &file, "logweir"], &json!({})).expect_success();
    let container = replica(&cluster);
    assert_eq!(read_to_string(container.path("/etc/logweir/conf.d/all.conf")).unwrap(), included);
    container.check();
}

#[test]
fn fluent_bits_files_come_from_an_existing_config_map() {
    let Some(cluster) = Kubernetes::find() else { return };
    let classic = "[INPUT]\n  Name forward\n  Listen 127.0.0.1\n  Port 0\n\
        [FILTER]\n  Name lua\n  Match *\n  Script mark.lua\n  Call mark\n\
        [OUTPUT]\n  Name stdout\n  Match *\n  Format json_lines\n";
    let yaml = json!({ "pipeline": {
        "inputs": [{ "name": "forward", "listen": "127.0.0.1", "port": 0 }],
        "filters": [{ "name": "lua", "match": "*", "script": "mark.lua", "call": "mark" }],
        "outputs": [{ "name": "stdout", "match": "*", "format": "json_lines" }],
    }});
    cluster.apply(&json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "mine" },
        "data": { "bit.conf": classic, "bit.yaml": yaml.to_string(), "mark.lua": SCRIPT },
    }));
    for file in ["bit.conf", "bit.yaml"] {
        let values = json!({ "existingConfigMap": "mine", "configFile": file, "replicas": 1 });
        cluster.helm(&["install", &format!("logweir-{file}")], &values).expect_success();
        let pod = cluster.admitted(&format!("pod/logweir-{}-0", file.replace('.', "-")));
        assert_eq!(printed_by(&Container::of(&cluster, &pod))["mark"], "<no value>");
    }
}

#[test]
fn the_built_in_configuration_finds_its_secrets() {
    let Some(cluster) = Kubernetes::find() else { return };
    let pki = Pki::new();
    let pem = |file| read_to_string(pki.path(file)).unwrap();
    cluster.add_secret("login", json!({ "username": "ann", "password": "secret" }));
    cluster.add_secret(
        "search.tls",
        json!({ "ca.crt": pem("ca.pem"), "tls.crt": pem("client.pem"), "tls.key": pem("client.key") }),
    );
    cluster.deploy(&json!({ "opensearch": {
        "url": "https://search.invalid:9200",
        "credentialsSecret": "login",
        "caSecret": "search.tls",
        "clientCertSecret": "search.tls",
    }}));
    let container = replica(&cluster);
    container.check();
    let config = read_to_string(container.path("/etc/logweir/logweir.yaml")).unwrap();
    assert_eq!(config.matches("/etc/logweir-secrets/").count(), 5, "{config}");
}
