//! Every way in which senders put records into frames.

use std::net::UdpSocket;

use serde_json::{Value, json};

use crate::support::forward::{Frame, ack, entries, entry, event_time, message, usual_time};
use crate::support::msgpack::{NIL, Packed, array, bin, map, pack, str, str32};
use crate::support::records::{
    NANOS, SECONDS, TIMESTAMP, assert_recent, gzip, gzip_at, numbered, numbers, padded, zstd,
};
use crate::support::server::Server;
use crate::support::wait::DEADLINE;

/// The entries in each mode that holds several, as the frame's payload and its options.
fn payloads(entries: &[Packed]) -> Vec<(&'static str, Packed, Value)> {
    let plain = entries.concat();
    let each = |compress: fn(&[u8]) -> Vec<u8>| -> Vec<u8> {
        entries.iter().flat_map(|entry| compress(entry)).collect()
    };
    let label = |name| json!({ "compressed": name, "size": entries.len() });
    vec![
        ("forward", array(entries), json!({})),
        ("forward.wrong_size", array(entries), json!({ "size": 99 })),
        ("forward.signal", array(entries), json!({ "fluent_signal": 0, "added": "option" })),
        ("packed.bin", bin(&plain), json!({})),
        ("packed.str", str(&plain), json!({})),
        ("packed.str32.text", str32(&plain), label("text")),
        ("gzip.bin", bin(gzip(&plain)), label("gzip")),
        ("gzip.str32", str32(&gzip(&plain)), label("gzip")),
        ("gzip.members", str32(&each(gzip)), label("gzip")),
        ("gzip.unlabelled", bin(gzip(&plain)), json!({})),
        ("zstd", bin(zstd(&plain)), label("zstd")),
        ("zstd.frames", str32(&each(zstd)), label("zstd")),
    ]
}

fn numbered_documents(tag: &str, count: u64) -> Vec<Value> {
    (0..count).map(|n| json!({ "n": n, "@timestamp": TIMESTAMP, "tag": tag })).collect()
}

fn entry_with_metadata(time: Packed, metadata: Value, record: &Value) -> Packed {
    entry(array(&[time, pack(&metadata)]), record)
}

#[test]
fn every_mode_gives_the_same_documents() {
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    for (mode, payload, options) in payloads(&entries(&numbered(0..3))) {
        sender.send(&Frame::of_parts(mode, &[payload], options));
        assert_eq!(server.printed(), numbered_documents(mode, 3));
    }
    for record in numbered(0..3) {
        sender.send(&Frame::of_parts("message", &[usual_time(), pack(&record)], json!({})));
    }
    assert_eq!(server.printed(), numbered_documents("message", 3));
}

#[test]
fn frames_may_arrive_one_byte_at_a_time() {
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    for (mode, payload, options) in payloads(&entries(&numbered(0..3))) {
        let frame = Frame::of_parts(mode, &[payload], options);
        for byte in [message(mode, &json!({ "n": 9 })), frame.bytes].concat() {
            sender.write(&[byte]);
            // Lets the server read the byte alone.
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        assert_eq!(sender.read(), Some(ack(&frame.chunk)), "{mode}");
        assert_eq!(numbers(&server.await_printed(4)), [9, 0, 1, 2], "{mode}");
    }
}

#[test]
fn frames_without_entries_are_acked() {
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    for (mode, payload, options) in payloads(&[]) {
        assert!(sender.offer(&Frame::of_parts(mode, &[payload], options)), "{mode}");
    }
    assert!(server.printed().is_empty());
}

#[test]
fn gzip_members_are_not_split_at_magic_bytes() {
    let mut server = Server::start(json!({}));
    let decoy = map(&[(str("n"), pack(&json!(1))), (str("blob"), bin(gzip(b"decoy")))]);
    let members = [
        gzip(&entry(usual_time(), &json!({ "n": 0 }))),
        gzip_at(flate2::Compression::none(), &array(&[usual_time(), decoy])),
        gzip(&entry(usual_time(), &json!({ "n": 2 }))),
    ];
    let options = json!({ "compressed": "gzip" });
    server.connect().send(&Frame::of_parts("app", &[str32(&members.concat())], options));
    assert_eq!(numbers(&server.printed()), [0, 1, 2]);
}

#[test]
fn options_may_be_absent_nil_or_empty_and_bring_no_ack() {
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    let record = json!({ "n": 0 });
    let single = [entry(usual_time(), &record)];
    for parts in [vec![usual_time(), pack(&record)], vec![array(&single)], vec![bin(&single[0])]] {
        for options in [vec![], vec![NIL.to_vec()], vec![map(&[])]] {
            sender.write(&array(&[vec![str("app")], parts.clone(), options].concat()));
        }
    }
    // The first answer must be this frame's.
    sender.send(&Frame::new("app", &[record]));
    assert_eq!(server.await_printed(10), vec![numbered_documents("app", 1).remove(0); 10]);
}

#[test]
fn every_time_encoding_is_read_in_every_mode() {
    let whole_second = "2023-11-14T22:13:20.000000000Z";
    let cases = [
        (pack(&json!(SECONDS)), whole_second),
        ([&[0xcf], &u64::from(SECONDS).to_be_bytes()[..]].concat(), whole_second),
        ([&[0xd2], &SECONDS.to_be_bytes()[..]].concat(), whole_second),
        ([&[0xd3], &u64::from(SECONDS).to_be_bytes()[..]].concat(), whole_second),
        (event_time(SECONDS, NANOS), TIMESTAMP),
        (event_time(SECONDS, 999_999_999), "2023-11-14T22:13:20.999999999Z"),
        ([&[0xc7, 8], &usual_time()[1..]].concat(), TIMESTAMP),
        (pack(&json!(1_700_000_000.25)), "2023-11-14T22:13:20.250000000Z"),
        (pack(&json!(1_700_000_000.123)), "2023-11-14T22:13:20.123000000Z"),
        ([&[0xca], &1.7e9_f32.to_be_bytes()[..]].concat(), whole_second),
        (event_time(0x8000_0000, 1), "2038-01-19T03:14:08.000000001Z"),
    ];
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    for (time, expected) in cases {
        let (record, single) = (map(&[]), entry(time.clone(), &json!({})));
        for parts in [vec![time.clone(), record], vec![bin(&single)], vec![array(&[single])]] {
            sender.send(&Frame::of_parts("app", &parts, json!({})));
        }
        let document = json!({ "@timestamp": expected, "tag": "app" });
        assert_eq!(server.printed(), vec![document; 3], "{time:02x?}");
    }
}

#[test]
fn a_nil_time_becomes_the_receive_time() {
    let mut server = Server::start(json!({}));
    server.connect().send(&Frame::of_entries("app", &[entry(NIL.to_vec(), &json!({}))]));
    assert_recent(&server.printed()[0]["@timestamp"]);
}

#[test]
fn json_frames_get_json_acks() {
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    sender.write(br#"["app",1700000000,{"n":0,"log":"] \" } ["}]{"not":"a frame"} "#);
    sender.write(b"[\"app\",[[1700000000,{\"n\":1}],[1700000000.5,{\"n\":2}]]]\n");
    for byte in br#"["app",1700000000,{"n":3},{"chunk":"id\n"}]"# {
        sender.write(&[*byte]);
    }
    let answer = br#"{"ack":"id\n"}"#;
    assert_eq!(sender.read_bytes(answer.len()), answer);
    let documents = server.await_printed(4);
    assert_eq!(numbers(&documents), [0, 1, 2, 3]);
    assert_eq!(documents[0]["log"], r#"] " } ["#);
    assert_eq!(documents[2]["@timestamp"], "2023-11-14T22:13:20.500000000Z");
}

#[test]
fn metadata_entries_are_read_in_every_mode() {
    let records = numbered(0..3);
    let mixed = [
        entry(usual_time(), &records[0]),
        entry_with_metadata(usual_time(), json!({}), &records[1]),
        entry_with_metadata(usual_time(), json!({ "file": "a.log" }), &records[2]),
    ];
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    for (mode, payload, options) in payloads(&mixed) {
        sender.send(&Frame::of_parts(mode, &[payload], options));
        let mut expected = numbered_documents(mode, 3);
        expected[2]["metadata"] = json!({ "file": "a.log" });
        assert_eq!(server.printed(), expected);
    }
    let options = json!({ "metadata": { "file": "b.log" } });
    sender.send(&Frame::of_parts("message", &[usual_time(), map(&[])], options));
    assert_eq!(server.printed()[0]["metadata"], json!({ "file": "b.log" }));
}

#[test]
fn group_markers_give_their_records_a_resource_and_are_no_documents() {
    let group = json!({
        "resource": { "attributes": { "service.name": "shop" } },
        "scope": { "name": "cart" },
    });
    let start = json!({ "schema": "otlp", "resource_id": 0, "scope_id": 0 });
    let records = entries(&numbered(0..4));
    let marked = [
        records[0].clone(),
        entry_with_metadata(event_time(0xffff_ffff, 0), start, &group),
        records[1].clone(),
        records[2].clone(),
        entry_with_metadata(event_time(0xffff_fffe, 0), json!({}), &json!({})),
        records[3].clone(),
    ];
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    for (mode, payload, options) in payloads(&marked) {
        sender.send(&Frame::of_parts(mode, &[payload], options));
        let mut expected = numbered_documents(mode, 4);
        expected[1]["otel"] = group.clone();
        expected[2]["otel"] = group.clone();
        assert_eq!(server.printed(), expected);
    }
}

#[test]
fn metrics_and_traces_are_acked_and_counted_but_are_no_records() {
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    let payload = pack(&json!({ "meta": {}, "metrics": [] }));
    let wrapped = array(&[array(&[usual_time(), array(std::slice::from_ref(&payload))])]);
    for (signal, payload) in [(1, bin(&payload)), (2, bin(&payload)), (1, wrapped)] {
        sender.send(&Frame::of_parts("app", &[payload], json!({ "fluent_signal": signal })));
    }
    sender.send(&Frame::new("app", &numbered(0..1)));
    assert_eq!(server.printed(), numbered_documents("app", 1));
    assert_eq!(server.metric(r#"logweir_input_refusals_total{reason="not_logs"}"#), 3);
}

#[test]
fn heartbeats_are_neither_records_nor_errors() {
    let mut server = Server::start(json!({}));
    drop(server.connect());

    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    udp.set_read_timeout(Some(DEADLINE)).unwrap();
    udp.send_to(&[0], server.address("forward")).unwrap();
    let mut answer = [1; 8];
    let length = udp.recv(&mut answer).unwrap();
    assert_eq!(answer[..length], [0]);

    let mut sender = server.connect();
    for record in numbered(0..2) {
        sender.write(NIL);
        sender.send(&Frame::new("app", &[record]));
    }
    assert_eq!(server.printed(), numbered_documents("app", 2));
    server.await_metric("logweir_input_connections", 1);
    assert_eq!(server.metric("logweir_input_refusals_total"), 0);
}

#[test]
fn an_ack_echoes_the_chunk_id_as_a_str() {
    let server = Server::start(json!({}));
    let mut sender = server.connect();
    let (fluentd, raw) = (b"YJ3kq1mB0dWl5m2vXo8xzg==\n", b"\x00\xff\xfe raw");
    for (sent, id) in [
        (str("p8n9gmxTQVC8/nh2wlKKeQ=="), &b"p8n9gmxTQVC8/nh2wlKKeQ=="[..]),
        (str(fluentd), fluentd),
        (bin(fluentd), fluentd),
        (bin(raw), raw),
        (str32(b"short"), b"short"),
    ] {
        let options = map(&[(str("chunk"), sent)]);
        sender.write(&array(&[str("app"), array(&entries(&numbered(0..1))), options]));
        let expected = map(&[(str("ack"), str(id))]);
        assert_eq!(sender.read_bytes(expected.len()), expected);
    }
}

#[test]
fn frames_written_back_to_back_keep_their_order_and_so_do_their_acks() {
    let mut server = Server::start(json!({}));
    let mut sender = server.connect();
    let frames: Vec<_> =
        padded(0..2000, 200).chunks(10).map(|records| Frame::new("app", records)).collect();
    frames.iter().for_each(|frame| sender.write(&frame.bytes));
    for frame in &frames {
        assert_eq!(sender.read(), Some(ack(&frame.chunk)));
    }
    assert_eq!(numbers(&server.printed()), Vec::from_iter(0..2000));
}

#[test]
fn values_and_key_order_arrive_unchanged() {
    let members = concat!(
        r#""z":3.0,"a":3,"odd":9007199254740993,"min":-9223372036854775808,"#,
        r#""max":18446744073709551615,"null":null,"list":[],"map":{},"holes":[7,null,8],"#,
        r#""text":"ü \"😀\"\n""#,
    );
    let mut server = Server::start(json!({}));
    server.send("app", &[serde_json::from_str(&format!("{{{members}}}")).unwrap()]);
    server.drain();
    let expected = format!("{{{members},\"@timestamp\":\"{TIMESTAMP}\",\"tag\":\"app\"}}\n");
    assert_eq!(server.take_output(), expected);
}
