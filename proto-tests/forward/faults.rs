//! Bad entries, bad frames and large frames.

use serde_json::{Value, json};

use crate::support::forward::{Frame, entries, entry, usual_time};
use crate::support::msgpack::{Packed, array, bin, map, pack, str, str32};
use crate::support::records::{gzip, numbered, numbers, padded, zstd};
use crate::support::server::Server;
use crate::support::wait::assert_becomes;

fn between_good_entries(middle: Packed) -> [Packed; 3] {
    [entry(usual_time(), &json!({ "n": 0 })), middle, entry(usual_time(), &json!({ "n": 2 }))]
}

#[test]
fn a_bad_entry_becomes_a_dead_letter_and_its_neighbours_arrive() {
    let deep = (0..110).fold(json!(1), |inner, _| json!({ "a": inner }));
    let cases = [
        (entry(usual_time(), &json!("not a map")), "malformed"),
        (entry(usual_time(), &Value::Null), "malformed"),
        (entry(str("yesterday"), &json!({})), "malformed"),
        (entry(array(&[usual_time(), str("not metadata")]), &json!({})), "malformed"),
        (array(&[usual_time()]), "malformed"),
        (pack(&json!(7)), "malformed"),
        (entry(usual_time(), &deep), "too_deep"),
        (entry(usual_time(), &padded(1..2, 5000)[0]), "too_large"),
    ];
    let mut server = Server::with_input("forward", json!({ "max_record_size": "4KiB" }));
    let mut sender = server.connect();
    let mut expected = Vec::new();
    for (bad, reason) in cases {
        let entries = between_good_entries(bad);
        for payload in [array(&entries), bin(entries.concat()), bin(gzip(&entries.concat()))] {
            sender.send(&Frame::of_parts("app", &[payload], json!({})));
            expected.push(json!(["input", "forward", "app", reason]));
        }
        assert_eq!(numbers(&server.printed()), [0, 2, 0, 2, 0, 2], "{reason}");
    }
    let letters = server.dead_letters();
    let summary = |letter: &Value| json!(["kind", "at", "tag", "reason"].map(|key| &letter[key]));
    assert_eq!(letters.iter().map(summary).collect::<Vec<_>>(), expected);
    assert!(letters[0]["record"].to_string().contains("not a map"), "{}", letters[0]);
    assert_eq!(server.metric("logweir_dead_letters_total"), expected.len() as u64);
}

#[test]
fn a_bad_message_becomes_a_dead_letter_and_keeps_its_connection() {
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    sender.send(&Frame::of_parts("app", &[usual_time(), str("not a map")], json!({})));
    sender.send(&Frame::new("app", &numbered(0..1)));
    assert_eq!(numbers(&server.printed()), [0]);
    assert_eq!(server.dead_letters().len(), 1);
}

#[test]
fn values_that_json_lacks_still_give_valid_json() {
    let controls: String = (0..32_u8).map(char::from).collect();
    let record = map(&[
        (str(b"bad\xff"), str(b"cut \xe2\x82")),
        (str("controls"), str(&controls)),
        (pack(&json!(1)), str("integer key")),
        (str("nan"), [&[0xcb], &f64::NAN.to_be_bytes()[..]].concat()),
        (str("infinite"), [&[0xca], &f32::NEG_INFINITY.to_be_bytes()[..]].concat()),
        (str("text"), bin("readable")),
        (str("bytes"), bin([0xff, 0])),
        (str("ext"), vec![0xd4, 5, 1]),
        (str("twice"), str("first")),
        (str("twice"), str("last")),
        (str("@timestamp"), str("its own")),
    ]);
    let mut server = Server::start(json!({}));
    server.connect().send(&Frame::of_entries("app", &[array(&[usual_time(), record])]));
    server.drain();
    let line = server.take_output();
    let expected = json!({
        "bad\u{fffd}": "cut \u{fffd}", "controls": controls, "1": "integer key", "nan": null,
        "infinite": null, "text": "readable", "bytes": "/wA=", "ext": "ext:5:AQ==",
        "twice": "last", "@timestamp": "its own", "tag": "app",
    });
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), expected);
    assert_eq!(["twice", "@timestamp"].map(|key| line.matches(key).count()), [1, 1]);
}

#[test]
fn an_undecodable_frame_closes_only_its_connection_after_the_acks_owed() {
    let secret = entry(usual_time(), &json!({ "log": "private text" }));
    let asking = |payload, options| Frame::of_parts("app", &[payload], options).bytes;
    let zipped = gzip(&secret);
    let cases = [
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("a reserved byte", vec![0x92, 0xc1]),
        ("a number for a tag", array(&[pack(&json!(1)), array(std::slice::from_ref(&secret))])),
        ("a time without a record", array(&[str("app"), usual_time()])),
        ("a cut entry", asking(bin(&secret[..secret.len() - 1]), json!({}))),
        ("cut gzip", asking(bin(&zipped[..zipped.len() / 2]), json!({ "compressed": "gzip" }))),
        ("another compression", asking(bin("private text"), json!({ "compressed": "snappy" }))),
    ];
    let mut server = Server::start(json!({}));
    let mut bystander = server.connect();
    for (count, (case, bad)) in (1..).zip(cases) {
        let (mut sender, mut good) = (server.connect(), Frame::new("app", &numbered(0..1)));
        good.bytes.extend(bad);
        assert!(sender.offer(&good), "{case}");
        assert_eq!(sender.read(), None, "{case}");
        bystander.send(&Frame::new("app", &numbered(1..2)));
        assert_eq!(numbers(&server.printed()), [0, 1], "{case}");
        server.await_metric(r#"logweir_input_refusals_total{reason="undecodable"}"#, count);
    }
    assert!(!server.log().contains("private text"));
}

#[test]
fn a_connection_that_ends_inside_a_frame_is_counted() {
    let mut server = Server::start(json!({}));
    let frame = Frame::new("app", &numbered(0..10));
    server.connect().write(&frame.bytes[..frame.bytes.len() / 2]);
    server.await_metric(r#"logweir_input_refusals_total{reason="cut_short"}"#, 1);
    assert!(server.printed().is_empty());
}

#[test]
fn a_frame_over_the_size_limit_is_not_acked() {
    let mut server = Server::with_input("forward", json!({ "max_frame_size": "64KiB" }));
    let large = entries(&vec![json!({ "log": "x".repeat(1000) }); 100]);
    let packed = large.concat();
    let payloads = [array(&large), bin(&packed), bin(gzip(&packed)), bin(zstd(&packed))];
    for (count, payload) in (1..).zip(payloads) {
        assert!(!server.connect().offer(&Frame::of_parts("app", &[payload], json!({}))));
        server.await_metric(r#"logweir_input_refusals_total{reason="too_large"}"#, count);
    }
    // A claimed length is refused before any of its bytes.
    let mut sender = server.connect();
    sender.write(&[&[0x92], &str("app")[..], &[0xc6, 0xff, 0xff, 0xff, 0xff]].concat());
    assert_eq!(sender.read(), None);

    server.connect().send(&Frame::of_entries("app", &large[..60]));
    assert_eq!(server.printed().len(), 60);
}

#[test]
fn a_frame_larger_than_the_memory_budget_arrives_in_order_with_one_ack() {
    let records = padded(0..5000, 4200);
    let large = entries(&records);
    let packed = large.concat();
    let mut server = Server::start(json!({ "buffer": { "max_memory": "8MiB" } }));
    let mut sender = server.connect();
    for (mode, payload, options) in [
        ("packed", str32(&packed), json!({ "compressed": "text" })),
        ("gzip", str32(&gzip(&packed)), json!({ "compressed": "gzip" })),
        ("forward", array(&large), json!({})),
    ] {
        sender.send(&Frame::of_parts(mode, &[payload], options));
        // A second ack would be read here.
        sender.send(&Frame::of_entries(mode, &[]));
        let documents = server.printed();
        assert!(numbers(&documents).into_iter().eq(0..5000), "{mode}");
        let intact = documents.iter().zip(&records).all(|(got, sent)| got["log"] == sent["log"]);
        assert!(intact, "{mode}");
    }
}

#[test]
fn a_message_with_text_for_its_time_is_one_dead_letter_with_its_record() {
    let server = Server::start(json!({}));
    let frame = array(&[str("app"), str("2026-01-01T00:00:00Z"), pack(&json!({ "log": "kept" }))]);
    server.connect().write(&frame);
    // Without an ack it reaches the disk within a second.
    assert_becomes("the count of dead letters", 1, || server.dead_letters().len());
    assert_eq!(server.dead_letters()[0]["record"]["entry"][2], json!({ "log": "kept" }));
}

#[test]
fn a_message_with_text_for_its_time_is_acked_and_keeps_its_record_when_spooled() {
    let server = Server::start(json!({ "buffer": { "max_memory": "256KiB" } }));
    let records = [numbered(0..1), padded(1..2, 1 << 20)].concat();
    let mut sender = server.connect();
    for record in &records {
        sender.write(&array(&[str("app"), str("noon"), pack(record)]));
        sender.send(&Frame::of_parts("app", &[str("noon"), pack(record)], json!({})));
    }
    let kept = |letter: &Value| letter["record"]["entry"][2].clone();
    assert_eq!(numbers(&server.dead_letters().iter().map(kept).collect::<Vec<_>>()), [0, 0, 1, 1]);
}

#[test]
fn a_large_frame_that_fails_late_stores_nothing_that_a_resend_would_double() {
    let mut server = Server::start(json!({}));
    let coarse = |record| entry(pack(&json!(1_700_000_000)), record);
    let mut payload = padded(0..3000, 1000).iter().map(coarse).collect::<Vec<_>>().concat();
    payload.pop();
    assert!(!server.connect().offer(&Frame::of_parts("app", &[bin(gzip(&payload))], json!({}))));
    assert!(server.printed().is_empty());
}

#[test]
fn a_huge_record_is_kept_in_parts_and_its_frame_is_acked() {
    let mut server = Server::start(json!({}));
    let huge = json!({ "log": "x".repeat(20 << 20) });
    let entries = between_good_entries(entry(usual_time(), &huge));
    let mut sender = server.connect();
    sender.send(&Frame::of_parts("app", &[bin(gzip(&entries.concat()))], json!({})));
    sender.send(&Frame::of_parts("app", &[usual_time(), pack(&huge)], json!({})));
    assert_eq!(numbers(&server.printed()), [0, 2]);
    assert_eq!(server.metric(r#"logweir_dead_letters_total{reason="too_large"}"#), 6);
}

#[test]
fn full_dead_letters_do_not_stop_a_tag_for_good() {
    let mut server = Server::start(json!({ "buffer": { "max_size": "1MiB" } }));
    let junk: Vec<_> = padded(0..1200, 1000).iter().map(|record| record["log"].clone()).collect();
    server.send("junk", &junk);
    server.await_metric(r#"logweir_queue_full{queue="dead-letters"}"#, 1);
    server.send("app", &[json!("not a map")]);
    server.send("app", &numbered(0..1));
    assert_eq!(numbers(&server.printed()), [0]);
}
