//! Past a limit, the log and the metrics tell an operator who sent what.

use serde_json::{Value, json};

use crate::support::forward::{Frame, entries, entry, message, usual_time};
use crate::support::msgpack::{array, bin, pack, str};
use crate::support::records::{gzip, numbered, numbers, padded, zstd};
use crate::support::server::Server;

fn nested(levels: usize) -> Value {
    (1..levels).fold(json!({ "n": 0 }), |inner, _| json!({ "n": 0, "a": inner }))
}

#[test]
fn a_refused_frame_is_logged_and_counted_and_costs_nothing_before_or_beside_it() {
    let large = entries(&vec![json!({ "log": "private".repeat(100) }); 100]).concat();
    let packed = |payload: &[u8]| array(&[str("app"), bin(payload)]);
    let cases = [
        (packed(&large), "too_large", "over the limit of 65536 bytes (max_frame_size"),
        (packed(&gzip(&large)), "too_large", "unpacks to more than max_frame_size (65536"),
        (packed(&zstd(&large)), "too_large", "unpacks to more than max_frame_size (65536"),
        (message(&"t".repeat(1025), &json!({})), "too_large", "a tag of 1025 bytes"),
        (message(&"t".repeat(5000), &json!({})), "too_large", "over the limit of 1024"),
        (vec![0x92, 0xc1], "undecodable", "not MessagePack"),
        (packed(&large[..100]), "undecodable", "its last entry is cut short"),
    ];
    for (bad, reason, cause) in cases {
        // A server for each, because a repeated refusal is logged a few times only.
        let mut server = Server::with_input("forward", json!({ "max_frame_size": "64KiB" }));
        let (mut sender, mut bystander) = (server.connect(), server.connect());
        sender.write(&[message(&"t".repeat(1024), &json!({ "n": 0 })), bad].concat());
        assert_eq!(sender.read(), None, "{cause}");
        server.expect_refusal("forward", reason, cause);
        bystander.send(&Frame::new("app", &numbered(1..2)));
        assert_eq!(numbers(&server.printed()), [0, 1], "{cause}");
        assert!(!server.log().contains("private"));
    }
}

#[test]
fn a_refused_json_frame_is_logged_and_counted_and_the_one_before_it_stands() {
    let frame = |record: &str| format!(r#"["app",1,{record}]"#);
    let cases = [
        (frame(&padded(1..2, 2000)[0].to_string()), "too_large", "over the limit of 1024 bytes"),
        (frame(&("[".repeat(200) + &"]".repeat(200))), "undecodable", "recursion limit"),
        (frame("{private}"), "undecodable", "not JSON"),
    ];
    for (bad, reason, cause) in cases {
        let mut server = Server::with_input("forward", json!({ "max_frame_size": "1KiB" }));
        let mut sender = server.connect();
        sender.write((frame(r#"{"n":0}"#) + &bad).as_bytes());
        assert_eq!(sender.read(), None, "{cause}");
        server.expect_refusal("forward", reason, cause);
        assert_eq!(numbers(&server.await_printed(1)), [0], "{cause}");
        assert!(!server.log().contains("private"));
    }
}

#[test]
fn a_record_past_a_limit_is_logged_and_counted_and_one_at_the_limit_arrives() {
    let size = entry(usual_time(), &padded(0..1, 2000)[0]).len();
    let cases = [
        ([nested(100), nested(101)], "too_deep", "nests deeper than 100 levels"),
        ([2000, 2001].map(|bytes| padded(0..1, bytes).remove(0)), "too_large", "max_record_size"),
    ];
    let mut server = Server::with_input("forward", json!({ "max_record_size": size }));
    for (records, reason, cause) in cases {
        server.send("app", &records);
        assert_eq!(server.printed().len(), 1, "{cause}");
        server.expect_rejected_record("forward", reason, cause);
    }
}

#[test]
fn a_million_levels_of_nesting_cost_one_record_in_any_mode() {
    let deep = [&[0x81][..], &str("a"), &[0x91].repeat(1_000_000), &[0]].concat();
    let bad = array(&[usual_time(), deep.clone()]);
    let with_metadata = array(&[array(&[usual_time(), deep.clone()]), pack(&json!({}))]);
    let server = Server::start(json!({}));
    let mut sender = server.connect();
    for parts in [
        vec![usual_time(), deep],
        vec![bin(gzip(&bad))],
        vec![array(&[bad])],
        vec![array(&[with_metadata])],
    ] {
        sender.send(&Frame::of_parts("app", &parts, json!({})));
    }
    assert_eq!(server.metric(r#"logweir_dead_letters_total{reason="too_deep"}"#), 4);
    assert_eq!(server.dead_letters().len(), 4);
}
