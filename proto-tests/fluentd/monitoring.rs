//! `monitor_agent`, the `fluentd_*` metrics, RPC and `@FLUENT_LOG`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::environment::{peer, service};
use crate::support::forward::{Frame, send_until_acked};
use crate::support::http::{self, Client};
use crate::support::metrics::Metrics;
use crate::support::mock_bulk::MockBulk;
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::Process;
use crate::support::prometheus::Prometheus;
use crate::support::records::{from_json_lines, numbered};
use crate::support::server::{Server, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::{assert_becomes, wait_for, wait_until};

fn source(kind: &str, port: u16, more: &str) -> String {
    format!("<source>\n@type {kind}\n@id {kind}\nbind 127.0.0.1\nport {port}\n{more}\n</source>\n")
}

/// With the ports of `forward`, `monitor_agent` and `prometheus`.
fn monitored([forward, agent, prometheus]: [u16; 3], sink: &MockBulk) -> String {
    let sources = source("forward", forward, "")
        + &source("monitor_agent", agent, "")
        + &source("prometheus", prometheus, "metrics_path /own");
    let sink = port_of(sink.url.trim_start_matches("http://"));
    format!(
        r#"{sources}
        <system>
          rpc_endpoint 127.0.0.1:0
          enable_get_dump true
        </system>
        <source>
          @type prometheus_monitor
          @id status
          interval 0.2
          <labels>
            worker "w\"${{worker_id}}"
          </labels>
        </source>
        <source>
          @type prometheus_output_monitor
          @id output_status
          interval 0.2
          gauge_all false
        </source>
        <filter app>
          @type grep
          @id some
          <exclude>
            key n
            pattern /0/
          </exclude>
        </filter>
        <match junk>
          @type null
          @id junk
        </match>
        <match app>
          @type opensearch
          @id search
          host 127.0.0.1
          port {sink}
          user logs
          password sesame
          verify_os_version_at_startup false
          default_opensearch_version 2
          <buffer>
            flush_interval 0.1
            retry_max_interval 1
          </buffer>
        </match>"#
    )
}

fn get(address: &str, path: &str) -> http::Response {
    http::get(&format!("http://{address}{path}")).unwrap()
}

fn plugins(address: &str, query: &str) -> Vec<Value> {
    get(address, &format!("/api/plugins.json?{query}")).json()["plugins"]
        .as_array()
        .unwrap()
        .clone()
}

fn send_some(address: &str) {
    send_until_acked(address, &Frame::new("app", &numbered(0..4)));
    send_until_acked(address, &Frame::new("junk", &numbered(0..2)));
}

#[test]
fn the_metrics_follow_an_outage_also_after_convert() {
    for converted in [false, true] {
        let sink = MockBulk::down();
        let mut server = Server::on_text(folder_with(&[]), &monitored([0; 3], &sink));
        if converted {
            let yaml = server.tool(&["convert", "logweir.yaml"]).expect_success();
            assert!(!yaml.contains("sesame"));
            let yaml = yaml.replace("env: ", "file: password # ");
            server = Server::on_text(folder_with(&[("password", "sesame")]), &yaml);
        }
        send_some(server.address("forward"));
        let search = |name: &str| {
            server.metric(&format!(
                r#"fluentd_output_status_{name}{{plugin_id="search",type="opensearch"}}"#
            ))
        };
        wait_until("a failure", || search("num_errors") > 0);
        assert_eq!(["buffer_queue_length", "emit_records", "emit_count"].map(search), [1, 3, 1]);
        assert!(
            search("buffer_total_bytes") > 0
                && search("queue_byte_size") > 0
                && search("retry_count") > 0
        );
        assert_eq!(
            server.metric(
                r#"fluentd_status_buffer_queue_length{worker="w\"0",plugin_category="output"}"#
            ),
            1
        );
        assert_eq!(server.metric(r#"fluentd_output_status_emit_records{type="null"}"#), 2);
        for path in ["/own", "/aggregated_metrics"] {
            assert!(
                server
                    .get(path)
                    .text()
                    .contains("# TYPE fluentd_output_status_emit_records counter")
            );
        }
        assert!(!get(server.endpoint("rpc"), "/api/config.getDump").text().contains("sesame"));

        sink.recover();
        assert_becomes("an empty buffer", [0, 0, 0, 100], || {
            [
                "buffer_queue_length",
                "buffer_total_bytes",
                "retry_wait",
                "buffer_available_space_ratio",
            ]
            .map(search)
        });
    }
}

#[test]
fn prometheus_scrapes_them() {
    let Some(program) = service("PROMETHEUS") else { return };
    let sink = MockBulk::start();
    let server = Server::on_text(folder_with(&[]), &monitored([0; 3], &sink));
    let mut prometheus = Prometheus::start(&program, server.http_address());
    send_some(server.address("forward"));
    let expected = BTreeMap::from([("junk".to_owned(), 2), ("search".to_owned(), 3)]);
    assert_becomes("the scraped counts", expected, || {
        prometheus.query_by("plugin_id", "fluentd_output_status_emit_records")
    });
}

#[test]
fn the_agent_lists_and_filters_plugins() {
    let sink = MockBulk::start();
    let server = Server::on_text(folder_with(&[]), &monitored([0; 3], &sink));
    let agent = server.endpoint("monitor_agent");
    send_some(server.address("forward"));
    let ids = |query| {
        Vec::from_iter(plugins(agent, query).iter().map(|plugin| plugin["plugin_id"].clone()))
    };
    assert_eq!(ids("").len(), 8);
    let found = ["tag=app", "tag=junk", "%40type=grep", "@id=forward"].map(ids).concat();
    assert_eq!(
        (found, ids("tag=other")),
        (["search", "junk", "some", "forward"].map(Value::from).to_vec(), vec![])
    );
    assert_eq!(plugins(agent, "id=some")[0]["emit_records"], 3);
    let config = &plugins(agent, "id=search")[0]["config"];
    assert_eq!((&config["user"], &config["password"]), (&json!("logs"), &json!("xxxxxx")));
    let bare = &plugins(agent, "id=search&with_config=false&with_retry=no")[0];
    assert_eq!((bare.get("config"), bare.get("retry")), (None, None));
    let line = get(agent, "/api/plugins?id=junk").text();
    assert!(line.starts_with("plugin_id:junk\tplugin_category:output\ttype:null\t"), "{line}");
    assert_eq!(get(agent, "/api/config.json").json()["pid"], server.pid());
    assert_eq!(get(agent, "/api/processes.killWorkers").status, 404);
}

#[test]
fn all_that_fluentd_shows_is_there() {
    let Some(program) = peer("FLUENTD") else { return };
    let (sink, ports) = (MockBulk::down(), [(); 3].map(|()| ReservedPort::new().address()));
    let file = monitored(ports.each_ref().map(|address| port_of(address)), &sink);
    let folder = folder_with(&[("fluent.conf", &file)]);
    let _fluentd = Process::spawn(
        Command::new(program)
            .args(["--no-supervisor", "-c"])
            .arg(folder.path().join("fluent.conf")),
    );
    let server = Server::on_text(folder_with(&[]), &monitored([0; 3], &sink));
    let observe = |[forward, agent, prometheus]: [&str; 3]| {
        send_some(forward);
        let metrics = wait_for("a failure", || {
            let metrics = Metrics(http::get(&format!("http://{prometheus}/own")).ok()?.text());
            let has_failed = |name| metrics.sum(name) > 0;
            ["fluentd_status_retry_count", "fluentd_output_status_num_errors"]
                .into_iter()
                .all(has_failed)
                .then_some(metrics.0)
        });
        let lines = metrics.lines().filter(|line| !line.starts_with("# HELP"));
        let series =
            lines.map(
                |line| if line.starts_with('#') { line } else { line.rsplit_once(' ').unwrap().0 },
            );
        let mut facts: BTreeSet<_> = series.map(str::to_owned).collect();
        for plugin in plugins(agent, "") {
            for (key, value) in plugin.as_object().unwrap() {
                let is_exact = ["plugin_category", "type", "output_plugin", "buffer_queue_length"]
                    .contains(&&**key)
                    || (key == "emit_records" && plugin["plugin_category"] != "input");
                let keys = value.as_object().map(|members| Vec::from_iter(members.keys()));
                facts.insert(format!(
                    "{} {key} {:?} {keys:?}",
                    plugin["plugin_id"],
                    is_exact.then_some(value)
                ));
            }
        }
        facts
    };
    let theirs = observe(ports.each_ref().map(String::as_str));
    let ours = observe([
        server.address("forward"),
        server.endpoint("monitor_agent"),
        server.http_address(),
    ]);
    assert!(theirs.len() > 100);
    assert_eq!(Vec::from_iter(theirs.difference(&ours)), [""; 0]);
}

#[test]
fn only_what_the_file_asks_for_is_served_and_tls_works() {
    let pki = Pki::new();
    let [cert, key] = ["server.pem", "server.key"].map(|file| pki.path(file).display().to_string());
    let tls = format!("<transport tls>\ncert_path {cert}\nprivate_key_path {key}\n</transport>");
    let file = source("forward", 0, "")
        + &source("prometheus", 0, &tls)
        + "<match **>\n@type stdout\n</match>";
    let server = Server::on_text(folder_with(&[]), &file);
    let url = format!("https://{}/metrics", server.http_address());
    let text = pki.http_client(None).request("GET", &url, &[], &[]).unwrap().text();
    assert!(text.contains("logweir_build_info") && !text.contains("fluentd_"));
    let status: Value = serde_json::from_str(&server.tool(&["status"]).expect_success()).unwrap();
    assert_eq!(status["endpoints"], json!({ "prometheus": server.http_address() }));
}

#[test]
fn rpc_reloads_flushes_and_stops() {
    let sink = MockBulk::start();
    let file = monitored([0; 3], &sink).replace("flush_interval 0.1", "flush_interval 1h");
    let mut server = Server::on_text(folder_with(&[]), &file);
    let (client, rpc) = (Client::plain(), server.endpoint("rpc").to_owned());
    let call = |method, name: &str| {
        client.request(method, &format!("http://{rpc}/api/{name}"), &[], &[]).unwrap()
    };
    send_some(server.address("forward"));
    assert_eq!(call("POST", "plugins.flushBuffers").text(), r#"{"ok":true}"#);
    server.drain();
    assert_eq!(call("DELETE", "processes.killWorkers").status, 405);

    server.edit("logweir.yaml", |text| text.replace("@type null", "@type nil"));
    let refusal = call("GET", "config.reload");
    assert!(refusal.status == 500 && refusal.json()["error"].as_str().unwrap().contains("\"nil\""));
    server.edit("logweir.yaml", |text| text.replace("@type nil", "@type stdout"));
    assert_eq!(call("GET", "config.gracefulReload").status, 200);
    let dump = call("GET", "config.getDump").json()["conf"].as_str().unwrap().to_owned();
    assert!(
        dump.contains("  <match junk>\n    @type stdout\n") && dump.contains("password xxxxxx"),
        "{dump}"
    );
    assert_eq!(server.metric(r#"fluentd_output_status_emit_records{plugin_id="search"}"#), 3);

    server.edit("logweir.yaml", |text| text.replace("enable_get_dump true", ""));
    assert_eq!(call("GET", "config.reload").status, 200);
    assert_eq!(get(&rpc, "/api/config.getDump").status, 404);
    assert_eq!(get(&rpc, "/api/processes.killWorkers").status, 200);
    server.expect_clean_exit();
}

#[test]
fn the_agent_emits_records_and_the_log_goes_to_its_label() {
    let file = source("forward", 0, "")
        + &source("monitor_agent", 0, "tag status\nemit_interval 0.1\n@label @FLUENT_LOG")
        + "<label @FLUENT_LOG>\n<match fluent.info status>\n@type stdout\n</match>\n</label>";
    let mut server = Server::on_text(folder_with(&[]), &file);
    let mut printed = String::new();
    wait_until("both kinds of record", || {
        printed += &server.take_output();
        printed.contains(r#""plugin_id":"forward""#) && printed.contains(r#""message":"ready""#)
    });
}

#[test]
fn the_own_log_does_not_feed_itself() {
    let code = "function f(tag, time, record) print('seen') return 0, time, record end";
    let mut server = Server::start(json!({
        "inputs": { "log": { "own_log": {} } },
        "routes": { "main": [{ "lua": { "code": code, "call": "f" } }, { "to": "out" }] },
    }));
    wait_until("the script to log", || server.log().contains("seen"));
    server.stop();
    let records = from_json_lines(&server.take_output());
    assert_eq!(records.last().unwrap()["message"], "stopping");
    assert!(records.iter().all(|record| record.get("text").is_none()));
}

#[test]
fn each_worker_has_its_port_and_only_one_reports() {
    let ports = [(); 3].map(|()| ReservedPort::new());
    let [first, second, agent] = ports.each_ref().map(|port| port_of(&port.address()));
    let in_worker = |number: u16, kind, port| {
        let source = source(kind, port - number, "").replace("@id", "#");
        format!("<worker {number}>\n{source}</worker>\n")
    };
    let file = source("forward", 0, "")
        + &in_worker(1, "prometheus", first)
        + &in_worker(2, "prometheus", second)
        + &source("monitor_agent", 0, "")
        + &in_worker(3, "monitor_agent", agent)
        + "<match **>\n@type stdout\n</match>";
    let _server = Server::on_text(folder_with(&[]), &file);
    let page = |number: usize, path| get(&ports[number].address(), path);
    assert!(page(0, "/metrics").text().contains("logweir_build_info"));
    assert_eq!((page(1, "/metrics").status, page(1, "/metrics").text()), (200, String::new()));
    assert_eq!(page(2, "/api/plugins.json").json(), json!({ "plugins": [] }));

    // The port of the second worker is the input's.
    let file = source("monitor_agent", first - 1, "").replace("127.0.0.1", "127.0.0.2")
        + &source("forward", first, "").replace("127.0.0.1", "127.0.0.2")
        + "<system>\nworkers 2\n</system>\n<match **>\n@type stdout\n</match>";
    let server = Server::on_text(folder_with(&[]), &file);
    assert!(server.log().contains("a spare port stays closed"));
    server.send("app", &numbered(0..1));
}
