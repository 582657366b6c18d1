//! An output's own size limit, and what it may do in place of retrying for ever.

use serde_json::{Value, json};

use crate::support::forward::Frame;
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::records::{assert_each_once, merged, numbered, numbers};
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_until};

const REJECTION: (u64, u16, &str) = (1, 400, "strict_dynamic_mapping_exception");

/// About 10 KB that do not shrink on disk.
fn noise(frame: u64) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(frame);
    let mut text =
        || std::iter::repeat_with(|| random.alphanumeric()).take(1000).collect::<String>();
    (frame * 10..frame * 10 + 10).map(|n| json!({ "n": n, "log": text() })).collect()
}

fn with_second_route(first: &MockBulk, keys: &Value, steps: Value, second: Value) -> Server {
    Server::start(json!({
        "routes": { "main": [{ "to": "out" }], "other": steps },
        "outputs": { "out": merged(first.output(json!({})), keys), "second": second },
    }))
}

#[test]
fn senders_wait_at_the_size_limit_of_an_output() {
    let mock = MockBulk::down();
    let server =
        Server::with_output(merged(mock.output(json!({})), &json!({ "max_size": "100KiB" })));
    let is_full = || server.metric(r#"logweir_queue_full{queue="output.out"}"#) == 1;
    let sent =
        (0..20).take_while(|_| !is_full()).map(|frame| server.send("a", &noise(frame))).count()
            as u64;
    assert!((9..=11).contains(&sent), "{sent}");

    let (mut sender, waiting) = (server.connect(), Frame::new("a", &noise(sent)));
    sender.write(&waiting.bytes);
    mock.recover();
    assert!(sender.read().is_some());
    server.drain();
    assert_each_once(&mock.stored(), 0..sent * 10 + 10);
}

#[test]
fn the_oldest_records_make_room_and_are_counted() {
    let mock = MockBulk::down();
    // The wait would let one request take the whole queue.
    let keys = json!({
        "max_size": "200KiB",
        "when_full": "drop_oldest",
        "batch": { "max_wait": "1m" },
        "retry": { "first_wait": "1m" },
    });
    let mut server = Server::with_output(merged(mock.output(json!({})), &keys));
    (0..100).for_each(|frame| server.send("a", &noise(frame)));
    assert_becomes("room", 0, || server.metric(r#"logweir_queue_full{queue="output.out"}"#));
    let dropped = server.metric("logweir_output_dropped_records_total");
    assert!((800..=900).contains(&dropped), "{dropped}");

    mock.recover();
    server.stop();
    assert_each_once(&mock.stored(), dropped..1000);
}

#[test]
fn a_healthy_output_drops_nothing_of_a_frame_over_its_limit() {
    let mock = MockBulk::start();
    let keys = json!({ "max_size": "4KiB", "when_full": "drop_oldest" });
    let server = Server::with_output(merged(mock.output(json!({})), &keys));
    (0..5).for_each(|frame| server.send("a", &noise(frame)));
    server.drain();
    assert_each_once(&mock.stored(), 0..50);
}

#[test]
fn records_that_are_given_up_become_dead_letters_and_can_be_replayed() {
    let mock = MockBulk::down();
    let keys =
        json!({ "retry": { "first_wait": "20ms", "max_wait": "50ms", "give_up_after": "300ms" } });
    let server = Server::with_output(merged(mock.output(json!({})), &keys));
    server.send("a", &numbered(0..5));
    server
        .await_metric(r#"logweir_dead_letters_total{at="out",kind="output",reason="given_up"}"#, 5);
    assert!(mock.take_requests().len() > 1);

    mock.recover();
    server.send("a", &numbered(5..10));
    wait_until("the recovery", || server.metric("logweir_output_up") == 1);
    server.tool(&["dead-letters", "replay"]).expect_success();
    assert_becomes("all records", 10, || mock.stored().len());
    assert_each_once(&mock.stored(), 0..10);
}

#[test]
fn a_second_destination_takes_over_and_gives_way_again() {
    let (first, second) = (MockBulk::down(), MockBulk::start());
    let retry = json!({ "first_wait": "20ms", "max_wait": "50ms", "give_up_after": "1s", "then_to": "other" });
    let steps = json!([{ "to": "second" }]);
    let server =
        with_second_route(&first, &json!({ "retry": retry }), steps, second.output(json!({})));
    server.send("a", &numbered(0..5));
    assert_becomes("the second destination", 5, || second.stored().len());
    first.recover();
    server.send("a", &numbered(5..10));
    server.drain();
    assert_each_once(&second.stored(), 0..5);
    assert_each_once(&first.stored(), 5..10);
}

#[test]
fn rejected_records_go_to_a_route() {
    let (first, second) = (MockBulk::start(), MockBulk::start());
    first.answer(|_| Reply::Refuse(vec![REJECTION]));
    let steps = json!([{ "to": "second" }]);
    let server =
        with_second_route(&first, &json!({ "on_error": "other" }), steps, second.output(json!({})));
    server.send("a", &numbered(0..3));
    assert_becomes("the rejected record", vec![1], || numbers(&second.stored()));
    assert_each_once(&first.stored(), [0, 2]);
    server.await_metric("logweir_output_rerouted_records_total", 1);
    assert_eq!(server.metric("logweir_dead_letters_total"), 0);
}

#[test]
fn a_route_that_leads_back_to_the_output_makes_no_loop() {
    let mock = MockBulk::start();
    mock.answer(|_| Reply::Refuse(vec![REJECTION]));
    let steps = json!([{ "copy_to": "second" }, { "to": "out" }]);
    let mut server =
        with_second_route(&mock, &json!({ "on_error": "other" }), steps, json!({ "stdout": {} }));
    server.send("a", &numbered(1..2));
    server.await_metric("logweir_dead_letters_total", 1);
    assert_eq!((server.await_printed(1).len(), mock.take_requests().len()), (1, 2));
}

#[test]
fn a_step_that_holds_records_makes_no_loop_either() {
    let mock = MockBulk::start();
    mock.answer(|_| Reply::Refuse(vec![REJECTION]));
    let steps = json!([{ "multiline": { "parsers": "java" } }, { "to": "out" }]);
    let server =
        with_second_route(&mock, &json!({ "on_error": "other" }), steps, json!({ "stdout": {} }));
    server.send("a", &[json!({ "n": 1, "log": "java.lang.RuntimeException: open" })]);
    server.await_metric("logweir_dead_letters_total", 1);
    assert_eq!(mock.take_requests().len(), 2);
}

#[test]
fn only_records_that_have_had_a_detour_are_denied_another() {
    let (down, third) = (MockBulk::down(), MockBulk::start());
    let giving_up_to = |route: &str, max_records: u64| {
        let retry = json!({ "max_wait": "20ms", "give_up_after": "50ms", "then_to": route });
        let batch = json!({ "max_records": max_records, "max_wait": "1h" });
        merged(down.output(json!({})), &json!({ "retry": retry, "batch": batch }))
    };
    let server = Server::start(json!({
        "routes": {
            "main": [{ "match": "a", "to": "first" }, { "to": "second" }],
            "other": [{ "to": "second" }],
            "last": [{ "to": "third" }],
        },
        "outputs": {
            "first": giving_up_to("other", 1),
            "second": giving_up_to("last", 2),
            "third": third.output(json!({})),
        },
    }));
    server.send("a", &numbered(0..1));
    server.send("b", &numbered(1..2));
    assert_becomes("the third destination", vec![1], || numbers(&third.stored()));
    server.await_metric("logweir_dead_letters_total", 1);
}

#[test]
fn records_get_a_last_try_before_they_are_given_up() {
    let mock = MockBulk::start();
    mock.answer_once(Reply::Whole(503, ""));
    let keys = json!({ "retry": { "first_wait": "1h", "give_up_after": "100ms" } });
    let server = Server::with_output(merged(mock.output(json!({})), &keys));
    server.send("a", &numbered(0..5));
    server.drain();
    assert_each_once(&mock.stored(), 0..5);
}

#[test]
fn a_replay_is_not_dropped_for_being_old() {
    let mock = MockBulk::down();
    let keys = json!({ "retry": { "first_wait": "20ms", "give_up_after": "50ms" } });
    let mut server = Server::with_output(merged(mock.output(json!({})), &keys));
    (0..20).for_each(|frame| server.send("a", &noise(frame)));
    server.await_metric("logweir_dead_letters_total", 200);
    wait_until("the letters to be late", || {
        server.metric(r#"logweir_queue_oldest_record_age_seconds{queue="dead-letters"}"#) > 5
    });
    mock.recover();
    let keys = json!({ "max_size": "16KiB", "when_full": "drop_oldest" });
    server.reload_with(json!({ "outputs": { "out": merged(mock.output(json!({})), &keys) } }));
    server.tool(&["dead-letters", "replay"]).expect_success();
    server.drain();
    assert_each_once(&mock.stored(), 0..200);
}
