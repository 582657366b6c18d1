//! A name that moves. The server gets a hosts file of its own, in a mount namespace.

use std::process::Command;

use serde_json::json;

use super::write;
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{Server, folder_with};
use crate::support::wait::wait_until;

fn with_own_hosts(server: &Server) -> Command {
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#]);
    command.arg(server.path("hosts"));
    command
}

#[test]
fn outputs_leave_an_address_that_has_gone_silent() {
    let old = MockBulk::start();
    let new = MockBulk::at(&old.url.replace("http://127.0.0.1", "127.0.0.2"));
    let url = old.url.replace("127.0.0.1", "moving.test");
    let mut search = old.output(json!({ "urls": [url], "timeout": "2s" }));
    search["batch"]["max_records"] = json!(1);
    let loki = json!({ "loki": { "url": url, "timeout": "2s" }, "batch": { "max_wait": "20ms" } });
    let steps = json!([{ "match": "many", "to": "search" }, { "to": ["search", "loki"] }]);
    let config =
        json!({ "routes": { "main": steps }, "outputs": { "search": search, "loki": loki } });
    let mut server = Server::start_in(folder_with(&[("hosts", "127.0.0.1 moving.test\n")]), config);
    if !with_own_hosts(&server).arg("true").status().is_ok_and(|status| status.success()) {
        return eprintln!("skipped: this system gives no mount namespace");
    }
    server.stop();
    let twin = server.twin();
    server.restart_as(with_own_hosts(&server).arg(twin.get_program()).args(twin.get_args()));
    server.send("app", &numbered(0..8));
    server.drain();

    old.answer(|_| Reply::Withhold);
    write(&server, "hosts", "127.0.0.2 moving.test\n");
    server.send("app", &numbered(8..16));
    server.drain();
    assert!(
        new.take_requests().iter().any(|request| request.headers[":request"].contains("/loki/"))
    );

    server.send("many", &numbered(16..20_016));
    let mut requests = 0;
    wait_until("20,000 requests", || {
        requests += new.take_requests().len();
        requests >= 20_000
    });
    server.drain();
    assert_each_once(&new.stored(), 8..20_016);
}
