//! Replies that refuse documents, or leave their fate unknown.

use serde_json::json;

use crate::support::forward::{Frame, message};
use crate::support::mock_bulk::{MockBulk, Reply, Request};
use crate::support::records::{assert_each_once, merged, numbered, numbers, padded};
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_until};

const DELIVERED: &str = "logweir_output_delivered_records_total";

fn start() -> (MockBulk, Server) {
    let mock = MockBulk::start();
    let server = Server::with_output(mock.output(json!({})));
    (mock, server)
}

#[track_caller]
fn await_dead_letters(server: &Server, expected: &[u64]) {
    assert_becomes("the dead letters", expected.to_vec(), || {
        let letters = server.dead_letters();
        numbers(&letters.iter().map(|letter| letter["record"].clone()).collect::<Vec<_>>())
    });
}

#[test]
fn only_the_items_that_may_yet_pass_are_sent_again() {
    let (mock, server) = start();
    mock.answer_once(Reply::Refuse(vec![
        (1, 429, "rejected_execution_exception"),
        (2, 400, "strict_dynamic_mapping_exception"),
        (3, 409, "version_conflict_engine_exception"),
    ]));
    server.send("app", &numbered(0..5));
    server.await_metric(DELIVERED, 4);
    let requests = mock.take_requests();
    let sent: Vec<_> = requests.iter().map(Request::numbers).collect();
    assert_eq!(sent, [vec![0, 1, 2, 3, 4], vec![1]]);
    assert_eq!(requests[1].ids[0], requests[0].ids[1]);
    await_dead_letters(&server, &[2]);
}

#[test]
fn an_item_that_the_cluster_cannot_take_yet_waits_while_others_go_on() {
    let (mock, server) = start();
    let refusals = vec![
        (0, 400, "index_closed_exception"),
        (1, 400, "validation_exception"),
        (2, 403, "cluster_block_exception"),
        (3, 429, "cluster_block_exception"),
        (4, 503, "unavailable_shards_exception"),
        (5, 403, "security_exception"),
        (6, 404, "index_not_found_exception"),
        (7, 429, "rejected_execution_exception"),
    ];
    mock.answer(move |_| Reply::Refuse(refusals.clone()));
    server.send("app", &numbered(0..8));
    server.await_at_least("logweir_output_parked_records_total", 24);
    server.send("app", &numbered(8..10));
    server.await_metric(DELIVERED, 2);

    mock.recover();
    server.await_metric(DELIVERED, 10);
    assert_each_once(&mock.stored(), 0..10);
    assert_eq!(server.metric("logweir_dead_letters_total"), 0);
}

#[test]
fn an_item_that_keeps_failing_while_others_enter_its_index_becomes_a_dead_letter() {
    let (mock, server) = start();
    mock.answer(|_| Reply::Refuse(vec![(0, 500, "null_pointer_exception")]));
    server.send("app", &numbered(0..1));
    assert_becomes("the count of dead letters", 1, || {
        server.send("app", &numbered(1..2));
        server.metric("logweir_dead_letters_total")
    });
    await_dead_letters(&server, &[0]);
}

#[test]
fn a_request_that_is_too_large_is_split_until_only_the_large_record_is_left() {
    let (mock, server) = start();
    mock.answer(
        |request| if request.body.len() > 64 << 10 { Reply::Whole(413, "") } else { Reply::Accept },
    );
    server.send(
        "app",
        &[padded(0..500, 100), padded(500..501, 100 << 10), padded(501..1001, 100)].concat(),
    );
    server.drain();
    assert_each_once(&mock.stored(), (0..1001).filter(|n| *n != 500));
    await_dead_letters(&server, &[500]);
    assert_eq!(server.dead_letters()[0]["reason"], "too_large");
}

#[test]
fn the_item_that_fails_a_whole_request_is_found() {
    let invalid = r#"{"error":{"type":"action_request_validation_exception","reason":"too long"}}"#;
    for body in [invalid, "<html>Blocked by a firewall</html>"] {
        let (mock, server) = start();
        mock.answer(move |request| {
            if request.numbers().contains(&77) { Reply::Whole(400, body) } else { Reply::Accept }
        });
        server.send("app", &numbered(0..200));
        server.await_metric(DELIVERED, 199);
        let mut next = 200;
        assert_becomes("the count of dead letters", 1, || {
            server.send("app", &numbered(next..next + 1));
            next += 1;
            server.metric("logweir_dead_letters_total")
        });
        server.drain();
        assert_each_once(&mock.stored(), (0..next).filter(|n| *n != 77));
        await_dead_letters(&server, &[77]);
    }
}

#[test]
fn records_that_fail_whole_requests_hold_up_no_others() {
    let mock = MockBulk::start();
    mock.answer(
        |request| if request.numbers()[0] < 40 { Reply::Whole(400, "") } else { Reply::Accept },
    );
    let patient = json!({ "retry": { "first_wait": "1h" } });
    let server = Server::with_output(merged(mock.output(json!({})), &patient));
    server.send("app", &numbered(0..50));
    server.await_metric(DELIVERED, 10);
}

#[test]
fn a_blocked_index_recovers_although_its_requests_are_too_large() {
    let (mock, server) = start();
    mock.answer(|_| Reply::Refuse((0..400).map(|n| (n, 403, "cluster_block_exception")).collect()));
    server.send("app", &numbered(0..400));
    server.await_at_least("logweir_output_parked_records_total", 400);
    mock.answer(
        |request| if request.ids.len() > 10 { Reply::Whole(413, "") } else { Reply::Accept },
    );
    server.drain();
    assert_each_once(&mock.stored(), 0..400);
}

#[test]
fn a_destination_that_answers_400_to_everything_makes_no_dead_letters() {
    let (mock, server) = start();
    mock.answer(|_| Reply::Whole(400, "The plain HTTP request was sent to HTTPS port"));
    server.send("app", &numbered(0..2));
    server.await_metric("logweir_output_up", 0);
    mock.recover();
    server.drain();
    assert_each_once(&mock.stored(), 0..2);
}

#[test]
fn a_failed_request_is_held_and_sent_again_with_the_same_ids() {
    let too_few = r#"{"errors":false,"items":[{"create":{"status":201}}]}"#;
    let cases = [
        (Reply::Whole(405, "{}"), "refused"),
        (Reply::Whole(401, "Unauthorized"), "unauthorized"),
        (Reply::Whole(403, ""), "forbidden"),
        (Reply::Whole(404, ""), "not_found"),
        (Reply::Whole(429, ""), "overloaded"),
        (Reply::Whole(502, "<html>Bad Gateway</html>"), "server_error"),
        (Reply::Whole(200, "<html>Please log in</html>"), "unknown_reply"),
        (Reply::Whole(200, too_few), "unknown_reply"),
        (Reply::Whole(200, r#"{"errors":false,"items":[{"create":{"sta"#), "unknown_reply"),
        (Reply::Cut, "connection"),
    ];
    let (mock, server) = start();
    let mut sent = 0;
    for (reply, reason) in cases {
        let failures = format!("logweir_output_failed_requests_total{{reason={reason:?}}}");
        let before = server.metric(&failures);
        mock.answer(move |_| reply.clone());
        server.send("app", &numbered(sent..sent + 3));
        server.await_at_least(&failures, before + 2);
        let metrics = server.metrics();
        assert_eq!([metrics.sum(DELIVERED), metrics.queued()], [sent, 3], "{reason}");
        assert_eq!(metrics.sum("logweir_output_up"), 0, "{reason}");

        mock.recover();
        server.drain();
        let requests = mock.take_requests();
        assert!(requests.iter().all(|request| request.ids == requests[0].ids), "{reason}");
        sent += 3;
    }
    assert_each_once(&mock.stored(), 0..sent);
    assert_eq!(server.metric("logweir_dead_letters_total"), 0);
}

#[test]
fn a_request_that_was_applied_but_never_answered_is_not_indexed_twice() {
    let mock = MockBulk::start();
    mock.answer(|_| Reply::Withhold);
    let mut server = Server::with_output(mock.output(json!({ "timeout": "1s" })));
    // Frames in Message mode get fresh ids, which only the buffer can keep the same.
    let mut sender = server.connect();
    numbered(0..50).iter().for_each(|record| sender.write(&message("app", record)));
    sender.send(&Frame::new("app", &numbered(50..100)));
    server.await_at_least(r#"logweir_output_failed_requests_total{reason="timeout"}"#, 1);
    wait_until("a request to be applied", || !mock.stored().is_empty());

    server.kill();
    mock.recover();
    server.restart();
    server.drain();
    assert_each_once(&mock.stored(), 0..100);
    assert!(server.metric("logweir_opensearch_duplicates_total") > 0);
}
