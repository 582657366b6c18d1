//! Real logger libraries and agents.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::agents::{FluentBit, client_script};
use crate::support::environment::{peer, service};
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::{Process, run};
use crate::support::records::{NANOS, SECONDS, TIMESTAMP, assert_recent, merged, to_json_lines};
use crate::support::server::{ANY_PORT, Server, folder_with};
use crate::support::tls::Pki;
use crate::support::wait::wait_for;
use crate::support::{http, otlp};

const COUNT: usize = 300;

fn records() -> Vec<Value> {
    let record =
        |n| json!({ "n": n, "log": "grüße 😀", "pod": { "ready": true, "load": [0.5, -1] } });
    (0..COUNT).map(record).collect()
}

/// A server with the inputs `open`, `keyed`, and `secure`, which also wants a user and mutual TLS.
fn server(pki: &Pki) -> Server {
    let secure = json!({
        "listen": ANY_PORT,
        "shared_key": "key",
        "users": [{ "username": "alice", "password": "secret" }],
        "tls": pki.mutual_input_settings(),
    });
    Server::start(json!({ "inputs": {
        "open": { "forward": { "listen": ANY_PORT } },
        "keyed": { "forward": { "listen": ANY_PORT, "shared_key": "key" } },
        "secure": { "forward": secure },
    } }))
}

/// Without a `timestamp`, the sender's clock is expected.
#[track_caller]
fn assert_records_arrive(server: &mut Server, case: &str, tag: &str, timestamp: Option<&str>) {
    println!("sending with {case}");
    let mut documents = server.await_printed(COUNT);
    assert_eq!(documents.len(), COUNT);
    // Agents send on several connections.
    documents.sort_by_key(|document| document["n"].as_u64());
    for (document, record) in documents.iter().zip(records()) {
        let time = timestamp.map_or_else(|| document["@timestamp"].clone(), Value::from);
        if timestamp.is_none() {
            assert_recent(&time);
        }
        assert_eq!(*document, merged(record, &json!({ "@timestamp": time, "tag": tag })));
    }
    assert_eq!(server.metric("logweir_input_refusals_total"), 0);
}

#[test]
fn pythons_fluent_logger_is_understood() {
    let Some(python) = service("TEST_PYTHON") else { return };
    let folder = folder_with(&[]);
    let socket = folder.path().join("forward.sock").display().to_string();
    let mut server = Server::start(json!({ "inputs": {
        "tcp": { "forward": { "listen": ANY_PORT } },
        "unix": { "forward": { "listen": format!("unix:{socket}") } },
    } }));
    let tcp = json!({ "host": "127.0.0.1", "port": port_of(server.address("tcp")) });
    let precise = merged(tcp.clone(), &json!({ "nanosecond_precision": true }));
    for (sender, time, fraction) in [
        (tcp.clone(), json!(SECONDS), "000"),
        (tcp, json!(1_700_000_000.5), "500"),
        (precise, json!(1_700_000_000.25), "250"),
        (json!({ "host": format!("unix://{socket}") }), json!(SECONDS), "000"),
    ] {
        let options = json!({ "sender": sender, "time": time });
        let mut script = client_script(&python, "fluent_logger.py", &options);
        run(&mut script, &to_json_lines(&records())).expect_success();
        let timestamp = format!("2023-11-14T22:13:20.{fraction}000000Z");
        assert_records_arrive(&mut server, &options.to_string(), "python.app", Some(&timestamp));
    }
}

#[test]
fn the_node_logger_is_understood_in_each_event_mode() {
    let Some(_) = service("NODE_PATH") else { return };
    let pki = Pki::new();
    let mut server = server(&pki);
    let socket = |input| json!({ "host": "127.0.0.1", "port": port_of(server.address(input)) });
    let pem = |file| std::fs::read_to_string(pki.path(file)).unwrap();
    let tls = json!({ "ca": pem("ca.pem"), "cert": pem("client.pem"), "key": pem("client.key") });
    let ack = json!({ "ackTimeout": 60_000 });
    let key = json!({ "clientHostname": "node.test", "sharedKey": "key" });
    let mut clients = vec![json!({
        "socket": merged(socket("secure"), &json!({ "tls": tls })),
        "security": merged(key.clone(), &json!({ "username": "alice", "password": "secret" })),
        "ack": ack,
    })];
    for mode in ["Message", "Forward", "PackedForward", "CompressedPackedForward"] {
        clients.push(json!({ "eventMode": mode, "socket": socket("open") }));
        clients.push(
            json!({ "eventMode": mode, "socket": socket("keyed"), "security": key, "ack": ack }),
        );
    }
    for client in clients {
        let options = json!({ "client": client, "time": [SECONDS, NANOS] });
        let mut script = client_script("node", "fluent_logger.js", &options);
        run(&mut script, &to_json_lines(&records())).expect_success();
        assert_records_arrive(&mut server, &client.to_string(), "node.app", Some(TIMESTAMP));
    }
}

#[test]
fn fluent_bit_is_understood_in_each_of_its_modes() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    let pki = Pki::new();
    let acks = "require_ack_response on";
    let files = [("ca", "ca.pem"), ("crt", "client.pem"), ("key", "client.key")]
        .map(|(kind, file)| format!("tls.{kind}_file {}", pki.path(file).display()));
    let mut secure = vec![acks, "shared_key key", "username alice", "password secret", "tls on"];
    secure.extend(files.iter().map(String::as_str));
    let cases: [(&str, &[&str]); 7] = [
        ("open", &[]),
        ("open", &[acks, "retain_metadata_in_forward_mode off"]),
        ("open", &[acks, "compress gzip"]),
        ("open", &[acks, "time_as_integer on"]),
        // A tag with a placeholder makes it use Message mode.
        ("open", &[acks, "tag $TAG"]),
        ("keyed", &[acks, "shared_key key"]),
        ("secure", &secure),
    ];
    // All start at once, since each takes a while to flush.
    let running = cases.map(|(input, output)| {
        let server = server(&pki);
        let mut agent = FluentBit::start(&program, "kube.app", server.address(input), output);
        agent.log(&records());
        (server, agent, output)
    });
    for (mut server, _agent, output) in running {
        assert_records_arrive(&mut server, &output.join(", "), "kube.app", None);
    }
}

#[test]
fn otlp_logs_that_fluent_bit_forwards_keep_their_resource_and_ids() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    let (mut server, port) = (Server::start(json!({})), ReservedPort::new());
    let arguments = format!(
        "-f 0.2 -i opentelemetry -p listen=127.0.0.1 -p port={} -o forward -m * -p port={}",
        port_of(&port.address()),
        port_of(server.address("forward")),
    );
    let _agent = Process::spawn(Command::new(program).args(arguments.split(' ')));
    let trace_id = "5b8efff798038103d269b633813fc60c";
    let mut request = otlp::request(&[json!({
        "timeUnixNano": otlp::usual_nanos(),
        "severityText": "WARN",
        "traceId": trace_id,
        "body": { "stringValue": "hello" },
    })]);
    request["resourceLogs"][0]["resource"] =
        json!({ "attributes": [{ "key": "service.name", "value": { "stringValue": "shop" } }] });
    let (url, body) = (format!("{}/v1/logs", port.url()), otlp::to_protobuf(&request));
    wait_for("Fluent Bit to listen", || {
        http::Client::plain().request("POST", &url, &[otlp::PROTOBUF], &body).ok()
    });

    let [document] = &server.await_printed(1)[..] else { panic!("more than one document") };
    assert_eq!([&document["log"], &document["@timestamp"]], ["hello", TIMESTAMP]);
    let otel = &document["otel"];
    assert_eq!([&otel["trace_id"], &otel["severity_text"]], [trace_id, "WARN"]);
    assert_eq!(otel["resource"]["attributes"], json!({ "service.name": "shop" }));
}

/// Tails `input.log`, and copies it to each of the outputs that replace `STORES`.
const FLUENTD_CONFIG: &str = "
<system>
  root_dir state
</system>
<source>
  @type tail
  path input.log
  read_from_head true
  tag kube.app
  <parse>
    @type json
  </parse>
</source>
<match kube.**>
  @type copy
  STORES
</match>
";

fn fluentd_store(address: &str, settings: &str) -> String {
    format!(
        "<store>
          @type forward
          {settings}
          <server>
            name localhost
            host 127.0.0.1
            port {}
            username alice
            password secret
          </server>
          <buffer>
            flush_mode immediate
            chunk_limit_records 100
          </buffer>
        </store>
        ",
        port_of(address),
    )
}

#[test]
fn fluentd_is_understood_in_each_of_its_modes() {
    let Some(program) = peer("FLUENTD") else { return };
    let pki = Pki::new();
    let acks = "require_ack_response true";
    let key = "<security>\n self_hostname fluentd.test\n shared_key key\n</security>";
    let files =
        [("cert", "ca.pem"), ("client_cert", "client.pem"), ("client_private_key", "client.key")]
            .map(|(kind, file)| format!("tls_{kind}_path {}", pki.path(file).display()));
    let cases: [(&str, &[&str]); 5] = [
        ("open", &[]),
        ("open", &[acks, "compress gzip", "keepalive true", "heartbeat_type udp"]),
        ("open", &[acks, "time_as_integer true"]),
        ("keyed", &[acks, key]),
        ("secure", &[acks, key, "transport tls", &files.join("\n")]),
    ];
    let mut servers = cases.map(|(input, settings)| (server(&pki), input, settings.join("\n")));
    let stores = servers
        .each_ref()
        .map(|(server, input, settings)| fluentd_store(server.address(input), settings));
    let config = FLUENTD_CONFIG.replace("STORES", &stores.concat());
    let folder =
        folder_with(&[("fluent.conf", &config), ("input.log", &to_json_lines(&records()))]);
    // A supervisor's worker would outlive the test.
    let arguments = ["--no-supervisor", "-c", "fluent.conf", "-o", "/dev/stderr"];
    let _agent = Process::spawn(Command::new(program).current_dir(&folder).args(arguments));
    for (server, _, settings) in &mut servers {
        assert_records_arrive(server, settings, "kube.app", None);
    }
}
