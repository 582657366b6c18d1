//! The inputs `http`, `syslog`, `lines` and `tail`, and the settings that inputs share.

mod forward;
mod http;
mod import;
mod keys;
mod recorded;
mod syslog;
mod tail;

use serde_json::{Value, json};

use crate::support::net::ReservedPort;
use crate::support::records::{merged, padded};
use crate::support::server::{ANY_PORT, Server, eager_output};

/// With these settings on the only input, which is named after its kind. Documents show their tag.
fn server_with(kind: &str, settings: Value) -> Server {
    let settings = merged(json!({ "listen": ANY_PORT }), &settings);
    Server::start(json!({
        "inputs": { kind: { kind: settings } },
        "outputs": { "out": { "stdout": { "tag_key": "tag" } } },
    }))
}

/// Tags that end in `stuck` or `err` go to an output that is down, and have filled its queue.
fn full_server(inputs: Value, down: &ReservedPort) -> Server {
    let stuck = eager_output(json!({ "urls": [down.url()], "index": "stuck" }));
    let server = Server::start(json!({
        "inputs": merged(json!({ "filler": { "http": { "listen": ANY_PORT } } }), &inputs),
        "routes": { "main": [{ "match": "**.stuck **.err", "to": "stuck" }, { "to": "out" }] },
        "outputs": { "out": { "stdout": {} }, "stuck": merged(stuck, &json!({ "max_size": "64KiB" })) },
    }));
    let body = json!(padded(0..100, 1000)).to_string();
    let fill =
        |_: &u32| http::post(&server, "filler", "/stuck", &[http::JSON], &body).status == 503;
    (0..1000).find(fill).expect("the queue fills");
    server
}

/// Sorted, and without the times.
fn timeless(mut documents: Vec<Value>) -> Vec<Value> {
    documents.iter_mut().for_each(|it| _ = it.as_object_mut().unwrap().shift_remove("@timestamp"));
    documents.sort_by_key(Value::to_string);
    documents
}

/// From a fluent.conf whose output is down, so that the records stay [`queued`] as they came.
fn with_fluentd_sources(sources: &str, down: &ReservedPort) -> Server {
    let port = crate::support::net::port_of(&down.address());
    let text =
        format!("{sources}\n<match **>\n@type opensearch\nhost 127.0.0.1\nport {port}\n</match>");
    Server::on_text(crate::support::server::folder_with(&[]), &text)
}

/// The lines of `buffer cat`, once there are at least `count`.
fn queued(server: &Server, count: usize) -> Vec<Value> {
    crate::support::wait::wait_for("the records", || {
        let lines = server.tool(&["buffer", "cat", "--tag", "**"]).stdout;
        let mut records = crate::support::records::from_json_lines(&lines);
        records.retain(|record| record["queue"] != "dead-letters");
        Some(records).filter(|records| records.len() >= count)
    })
}
