use serde_json::json;

use crate::support::forward::Frame;
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::records::{assert_each_once, merged, numbered, numbers, padded};
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_until};

#[test]
fn a_changed_output_takes_its_queue_over_in_order() {
    let mock = MockBulk::down();
    let mut output = mock.output(json!({}));
    output["workers"] = json!(1);
    let mut server = Server::with_output(output);
    server.send("app", &numbered(0..5));
    server.await_metric("logweir_output_up", 0);
    server.send("app", &numbered(5..10));
    server.reload_with(json!({ "outputs": { "out": { "stdout": {} } } }));
    assert_eq!(numbers(&server.printed()), Vec::from_iter(0..10));
}

#[test]
fn a_request_that_hangs_does_not_hold_up_a_reload() {
    let (old, new) = (MockBulk::start(), MockBulk::start());
    let (release, held) = std::sync::mpsc::channel::<()>();
    let held = parking_lot::Mutex::new(held);
    old.answer(move |_| held.lock().recv().map_or(Reply::Accept, |()| Reply::Accept));
    let mut server = Server::with_output(old.output(json!({})));
    server.send("app", &numbered(0..5));
    wait_until("the request", || !old.take_requests().is_empty());
    server.reload_with(json!({ "outputs": { "out": new.output(json!({ "index": "skipped" })) } }));
    server.reload_with(json!({ "outputs": { "out": new.output(json!({})) } }));
    server.send("app", &numbered(5..10));
    drop(release);
    server.drain();
    assert_each_once(&old.stored(), 0..5);
    assert_each_once(&new.stored(), 5..10);
}

#[test]
fn what_a_removed_output_cannot_deliver_is_reported_and_comes_back_with_it() {
    const ORPHANED: &str = "logweir_queue_orphaned_records";
    let mock = MockBulk::down();
    let with = |name: &str| json!({ "routes": { "main": [{ "to": name }] }, "outputs": { name: mock.output(json!({})) } });
    let mut server = Server::start(with("old"));
    server.send("app", &numbered(0..5));
    server.reload_with(with("new"));
    server.await_metric(ORPHANED, 5);
    assert!(server.log().contains("no longer names this queue"));
    assert!(server.metrics().series(r#"logweir_output_up{output="old"}"#).is_empty());

    mock.recover();
    server.reload_with(with("old"));
    server.drain();
    assert_each_once(&mock.stored(), 0..5);
    assert!(server.metrics().series(ORPHANED).is_empty());
}

#[test]
fn reloads_let_no_more_into_a_full_queue() {
    let mock = MockBulk::down();
    let rule = json!({ "field": "n", "pattern": ".", "tag": "out" });
    let mut server = Server::start(json!({
        "buffer": { "max_size": "1MiB" },
        "routes": { "main": [{ "match": "in", "rewrite_tag": [rule] }, { "to": "out" }] },
        "outputs": { "out": mock.output(json!({})) },
    }));
    server.send("in", &padded(0..1200, 1000));
    let mut sender = server.connect();
    sender.write(&Frame::new("in", &numbered(1200..1201)).bytes);
    server.await_metric("logweir_input_paused_connections", 1);
    (0..3).for_each(|_| _ = server.reload_with(json!({})));
    server.connect().write(&Frame::new("in", &numbered(1201..1202)).bytes);
    server.await_metric("logweir_input_paused_connections", 2);
    assert_eq!(server.metric("logweir_input_records_total"), 1200);
}

#[test]
fn delivered_records_do_not_fill_a_queue_whose_limit_is_lowered() {
    let mock = MockBulk::start();
    let capped = merged(mock.output(json!({})), &json!({ "max_size": "100KiB" }));
    for change in
        [json!({ "outputs": { "out": capped } }), json!({ "buffer": { "max_size": "1MiB" } })]
    {
        let mut server = Server::with_output(mock.output(json!({})));
        server.send("app", &padded(0..1200, 1000));
        server.drain();
        server.reload_with(change);
        assert_becomes("the old file to go", true, || server.metric("logweir_queue_bytes") < 1000);
        server.send("app", &padded(0..1200, 1000));
        server.send("app", &numbered(0..1));
    }
}
