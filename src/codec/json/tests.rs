use proptest::prelude::*;

use super::*;
use crate::event::msgpack::{self, Value, write};
use crate::event::{RecordId, Time};
use crate::testing::{any_record, packed, seeded, text};

#[test]
fn json_survives_the_round_trip_exactly() {
    let wide: Vec<_> = (0..70_000).map(|key| format!("\"k{key}\":[]")).collect();
    for json in [
        r#"{"z":3.0,"a":3,"big":9007199254740993,"min":-9223372036854775808,"max":18446744073709551615}"#,
        r#"{"null":null,"list":[],"map":{},"holes":[7,null,8],"text":"é\n\"\\\u0001","f":0.1}"#,
        &format!("{{{}}}", wide[..16].join(",")),
        &format!("{{{}}}", wide.join(",")),
    ] {
        assert_eq!(text(msgpack::check(&packed(json)).unwrap()), json);
    }
}

#[test]
fn awkward_values_have_a_documented_form() {
    for (bytes, expected) in [
        (&b"\x92\xca\x7f\xc0\x00\x00\xcb\xff\xf0\x00\x00\x00\x00\x00\x00"[..], "[null,null]"),
        (b"\xca\x3d\xcc\xcc\xcd", "0.1"),
        (b"\x81\xa2k\xff\xa3a\xe2\x82", "{\"k\u{fffd}\":\"a\u{fffd}\"}"),
        (b"\x92\xc4\x02hi\xc4\x02\xff\x00", r#"["hi","/wA="]"#),
        (b"\xd4\x05\x01", r#""ext:5:AQ==""#),
        (b"\xd7\x00\x00\x00\x00\x01\x00\x00\x00\x02", r#""1970-01-01T00:00:01.000000002Z""#),
        (b"\x83\x01\x01\xc0\x02\x91\x01\x03", r#"{"1":1,"null":2,"kQE=":3}"#),
        (b"\x84\xa11\x01\xa1a\x02\x01\x03\xc4\x01a\x04", r#"{"1":3,"a":4}"#),
    ] {
        assert_eq!(text(msgpack::check(bytes).unwrap()), expected);
    }
}

#[test]
fn each_byte_is_escaped_at_each_place_of_a_string() {
    for len in (1..=50).chain([63, 64, 65, 96, 97, 130]) {
        for (at, byte) in (0..len).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut string = vec![b' '; len];
            string[at] = byte;
            assert_written_like_serde(&string);
        }
    }
}

/// Also as a key and a value that are followed by bytes which need escapes.
fn assert_written_like_serde(string: &[u8]) {
    let (mut out, expected) = (Vec::new(), serde_json::json!(String::from_utf8_lossy(string)));
    write_string(&mut out, string);
    assert_eq!(out, expected.to_string().as_bytes());

    let (mut list, after) = (b"\x92\x81".to_vec(), "\"".repeat(40));
    [string, string, after.as_bytes()].into_iter().for_each(|it| write::str(&mut list, it));
    let expected = format!("[{{{expected}:{expected}}},{}]", serde_json::json!(after));
    assert_eq!(text(Value::trusted(&list)), expected);
}

#[test]
fn a_wide_object_has_a_repeated_key_once() {
    let members: Vec<_> = (0..100).map(|key| format!("\"k{key}\":1")).collect();
    let written = text(Value::trusted(&packed(&format!("{{\"k50\":0,{}}}", members.join(",")))));
    assert_eq!(written, format!("{{{}}}", members.join(",")));
}

#[test]
fn half_a_surrogate_pair_costs_one_character() {
    let json = r#"["cut \ud83d","\uDE00 \ud83d\ude00 \\ud83d"]"#;
    assert_eq!(text(Value::trusted(&packed(json))), "[\"cut \u{fffd}\",\"\u{fffd} 😀 \\\\ud83d\"]");
    assert!(to_msgpack(r#""\Ud83d""#, &mut Vec::new()).is_err());
}

#[test]
fn terminal_commands_stay_text() {
    let mut out = Vec::new();
    write_for_terminal(&mut out, "\"\u{9b}2J\u{7f}©\"".as_bytes()).unwrap();
    assert_eq!(out, "\"\\u009b2J\\u007f©\"".as_bytes());
}

#[test]
fn times_have_nine_digits() {
    let (mut times, mut out) = (TimeWriter::default(), Vec::new());
    times.write(&mut out, Time::new(1_700_000_000, 1_000_000));
    times.write(&mut out, Time::new(1_700_000_000, 999_999_999));
    assert_eq!(out, br#""2023-11-14T22:13:20.001000000Z""2023-11-14T22:13:20.999999999Z""#);
}

#[test]
fn nesting_is_limited_exactly() {
    let nested = |levels| {
        let mut out = vec![0x91; levels - 1];
        write::array(&mut out, 0);
        out
    };
    assert!(msgpack::check(&nested(msgpack::MAX_DEPTH)).is_ok());
    assert!(msgpack::check(&nested(msgpack::MAX_DEPTH + 1)).is_err());
    assert!(msgpack::check(&nested(1_000_000)).is_err());
}

proptest! {
    #![proptest_config(seeded(500))]

    /// A parser that keeps the order merges repeated keys, and so would print fewer.
    #[test]
    fn any_record_gives_strict_json_with_each_key_once(record in any_record()) {
        let json = text(Value::trusted(&record));
        let reprinted = serde_json::from_str::<serde_json::Value>(&json).unwrap().to_string();
        prop_assert_eq!(text(Value::trusted(&packed(&json))), text(Value::trusted(&packed(&reprinted))));
        prop_assert_eq!(json.matches("\":").count(), reprinted.matches("\":").count());
    }

    #[test]
    fn strings_with_many_escapes_are_exact(string in "[a\"\\\\\\x00-\\x1fé]{0,300}", cut in 0..400_usize) {
        assert_written_like_serde(&string.as_bytes()[..cut.min(string.len())]);
    }

    #[test]
    fn whatever_passes_the_check_can_be_encoded(bytes in prop::collection::vec(any::<u8>(), 0..24)) {
        for len in 0..=bytes.len() {
            if let Ok(value) = msgpack::check(&bytes[..len]) {
                prop_assert!(serde_json::from_str::<serde_json::Value>(&text(value)).is_ok());
            }
        }
    }

    #[test]
    fn ids_are_url_safe_base64(id: u128) {
        use base64::Engine;
        let expected = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(id.to_be_bytes());
        prop_assert_eq!(&RecordId(id).text(), expected.as_bytes());
    }
}
