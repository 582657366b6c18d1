use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;
use crate::event::msgpack::{self, MAX_DEPTH};
use crate::settings::{Content, Node, Span};
use crate::testing::{TIME, seeded, text};

fn node(value: &Json) -> Node {
    let content = match value {
        Json::Array(items) => Content::List(items.iter().map(node).collect()),
        Json::Object(members) => Content::Map(
            members.iter().map(|(key, value)| (node(&json!(key)), node(value))).collect(),
        ),
        Json::String(text) => Content::Text(text.as_str().into()),
        other => Content::Text(other.to_string().into()),
    };
    Node { content, span: Span { file: Path::new("test.yaml").into(), line: 1, column: 1 } }
}

fn parsers(settings: &Json) -> Result<Parsers> {
    Parsers::new(node(settings).parse()?, MAX_DEPTH)
}

/// Null stands for no match, and the key `@` for the time.
#[track_caller]
fn assert_parses(settings: Json, cases: &[(&str, Json)]) {
    let (parsers, mut scratch) = (parsers(&settings).unwrap(), Scratch::default());
    for (line, expected) in cases {
        let parsed = parsers.parse(line.as_bytes(), Time::new(TIME.0, 0), &mut scratch).unwrap();
        let found = parsed.map_or(Json::Null, |parsed| {
            let mut fields: Json = serde_json::from_str(&text(parsed.fields)).unwrap();
            if let Some(time) = parsed.time {
                fields["@"] = time.timestamp().unwrap().to_string().into();
            }
            fields
        });
        assert_eq!(&found, expected, "{line:?}");
    }
}

#[test]
fn logfmt_needs_a_pair_and_keeps_whole_values() {
    assert_parses(
        json!("logfmt"),
        &[
            (
                "url=/a?b=c msg=\"say \\\"hi\\\" \\u00e9\" empty= ok\nnext=1",
                json!({ "url": "/a?b=c", "msg": "say \"hi\" é", "empty": "", "ok": true, "next": "1" }),
            ),
            (r#"msg="cut off\"#, json!({ "msg": "cut off\\" })),
            ("just some words", Json::Null),
        ],
    );
    assert_parses(json!({ "format": "logfmt", "bare_keys": false }), &[("a=1 b", Json::Null)]);
}

#[test]
fn ltsv_and_csv_match_only_whole_lines() {
    assert_parses(
        json!("ltsv"),
        &[("a:1\tb:x:y\tc:\n", json!({ "a": "1", "b": "x:y", "c": "" })), ("a:1\tb", Json::Null)],
    );
    assert_parses(
        json!({ "csv": ["a", "b", "c"], "delimiter": ";", "empty_values": "skip" }),
        &[
            ("1;\"x;\"\"y\"\"\n\";\r\n", json!({ "a": "1", "b": "x;\"y\"\n" })),
            ("1;2", Json::Null),
            ("1;2;3;4", Json::Null),
            ("1;\"2\"x;3", Json::Null),
            ("1;2;\"3", Json::Null),
        ],
    );
}

#[test]
fn a_value_that_is_not_of_its_type_stays_text() {
    let types = json!({ "i": "integer", "f": "float", "b": "bool", "h": "hex" });
    assert_parses(
        json!({ "format": "logfmt", "types": types }),
        &[
            ("i=-7 f=3 b=TRUE h=0xff", json!({ "i": -7, "f": 3.0, "b": true, "h": 255 })),
            ("i=18446744073709551615", json!({ "i": u64::MAX })),
            ("i=1.0 b=yes", json!({ "i": 1, "b": true })),
            ("i=1e3 b=0", json!({ "i": 1000, "b": false })),
            ("i=- f=nan b=2 h=g", json!({ "i": "-", "f": "nan", "b": "2", "h": "g" })),
        ],
    );
}

#[test]
fn a_time_leaves_the_fields_only_when_it_was_read() {
    let time = json!({ "field": "ts", "format": ["iso8601", "unix"], "zone": "+01:00" });
    assert_parses(
        json!({ "format": "json", "time": time }),
        &[
            (r#"{"ts":"2023-01-02 03:04:05.6"}"#, json!({ "@": "2023-01-02T02:04:05.6Z" })),
            (r#"{"ts":1700000000.123}"#, json!({ "@": "2023-11-14T22:13:20.123Z" })),
            (r#"{"ts":"soon"}"#, json!({ "ts": "soon" })),
            (r#"{"ts":null}"#, json!({ "ts": null })),
        ],
    );
}

#[test]
fn syslog_takes_both_standards_and_any_precision() {
    assert_parses(
        json!({ "format": "syslog", "time": { "keep": false }, "types": { "pri": "integer" } }),
        &[
            (
                "<34>1 2023-10-11T22:14:15Z web su - ID47 - failed",
                json!({ "pri": 34, "host": "web", "ident": "su", "pid": "-", "msgid": "ID47",
                    "extradata": "-", "message": "failed", "@": "2023-10-11T22:14:15Z" }),
            ),
            (
                "<13>Dec  5 17:32:18 web cron[7]: done",
                json!({ "pri": 13, "host": "web", "ident": "cron", "pid": "7", "message": "done",
                    "@": "2022-12-05T17:32:18Z" }),
            ),
        ],
    );
}

#[test]
fn grok_has_the_usual_patterns_and_takes_more() {
    assert_parses(
        json!({ "grok": "^%{COMBINEDAPACHELOG}", "time": { "field": "timestamp", "format": "%d/%b/%Y:%T %z" } }),
        &[(
            r#"::ffff:10.0.0.1 - ann [10/Oct/2023:13:55:36 +0000] "GET /a?b HTTP/1.1" 200 - "-" "a \"b\"""#,
            json!({ "clientip": "::ffff:10.0.0.1", "ident": "-", "auth": "ann", "verb": "GET",
                "request": "/a?b", "httpversion": "1.1", "response": "200", "referrer": "\"-\"",
                "agent": r#""a \"b\"""#, "@": "2023-10-10T13:55:36Z" }),
        )],
    );
    assert_parses(
        json!({ "grok": "/%{ORDER:[order][id]} from %{IP:ip} in %{NUMBER:s:float}/", "patterns": { "ORDER": "o-%{INT}" } }),
        &[
            (
                "/o-7 from 2001:db8::1 in 2/",
                json!({ "order.id": "o-7", "ip": "2001:db8::1", "s": 2.0 }),
            ),
            ("/o-7 from 10.0.0.256 in 2/", Json::Null),
            ("o-7 from 10.0.0.1 in 2", Json::Null),
        ],
    );
}

#[test]
fn grok_patterns_take_all_of_their_samples() {
    for (name, sample) in [
        ("TIMESTAMP_ISO8601", "2023-12-31T23:59:59,123+01:00"),
        ("DATESTAMP_RFC2822", "Tue, 31 Oct 2023 23:59:60 -0700"),
        ("DATESTAMP", "31.12.2023-08:00:00"),
        ("URI", "https://ann:pw@example.com:8443/a/b.c?d=[e]"),
        ("IP", "2001:db8:0:0:0:0:2:1"),
        ("IP", "fe80::1%eth0"),
        ("IPORHOST", "web-1.example.com"),
        ("PATH", "/var/log/zoë.log"),
        ("MAC", "00:1b:44:11:3a:B7"),
        ("EMAILADDRESS", "a.b+c@example.com"),
        ("LOGLEVEL", "Warning"),
        ("JAVACLASS", "com.example.A$1"),
        ("PROG", "postfix/smtpd"),
    ] {
        let line = format!("[{sample} ]");
        assert_parses(
            json!({ "grok": format!(r"\[%{{{name}:a}}") }),
            &[(&line, json!({ "a": sample }))],
        );
    }
}

#[test]
fn every_built_in_name_compiles() {
    let patterns = grok::built_in().map(|(name, _)| json!({ "grok": format!("%{{{name}:a}}") }));
    for settings in patterns.chain(stock_names().into_iter().map(Json::from)) {
        assert_eq!(parsers(&settings).err().map(|error| error.to_string()), None);
    }
}

#[test]
fn with_fluentd_s_quirks_logfmt_has_numbers_and_takes_any_line() {
    assert_parses(
        json!({ "format": "logfmt", "quirks": "fluentd" }),
        &[
            (
                r#"a=1 b=-2.5e1 c="3" d=4ms e=5. f= g u=/?x=y q="\"\n""#,
                json!({ "a": 1, "b": -25.0, "c": "3", "d": "4ms", "e": "5.", "f": true, "g": true, "u": "/?x=y", "q": "\"\\n" }),
            ),
            ("", json!({})),
        ],
    );
}

#[test]
fn nothing_nests_deeper_than_a_record_may() {
    let nested = |levels: usize| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    let (deepest, too_deep) = (nested(MAX_DEPTH), nested(MAX_DEPTH + 1));
    let parsed = serde_json::from_str(&deepest).unwrap();
    assert_parses(json!("json"), &[(&deepest, parsed), (&too_deep, Json::Null)]);
    let decoding = json!({ "regex": "(?<a>.+)", "decode": { "field": "a", "as": "json" } });
    assert_parses(decoding, &[(&deepest, Json::Null)]);
}

#[test]
fn useless_settings_are_refused() {
    for (settings, cause) in [
        (json!([]), "at least one parser"),
        (json!("ngnix"), "did you mean `nginx`"),
        (json!("csv"), "{ csv: [COLUMN"),
        (json!({ "format": "json", "regex": "(?<a>.)" }), "just one of"),
        (json!({ "regex": "(.)" }), "no named group"),
        (json!({ "format": "json", "delimiter": ";" }), "only for CSV"),
        (json!({ "csv": ["a"], "delimiter": "::" }), "one ASCII character"),
        (json!({ "format": "nginx", "types": { "status": "integer" } }), "no field \"status\""),
        (json!({ "regex": "(?<a>.)", "time": {} }), "no field \"time\""),
        (json!({ "format": "json", "time": { "zone": "Mars/Base" } }), "not a zone"),
        (json!({ "format": "json", "time": { "format": "%f" } }), "`%f`"),
        (json!({ "grok": "%{NUMBR:a}" }), "did you mean `NUMBER`"),
        (json!({ "grok": "%{A:a}", "patterns": { "A": "%{B}", "B": "x%{A}" } }), "contains itself"),
        (
            json!({ "format": "json", "decode": { "field": "a", "as": "escaped", "merge": true } }),
            "only JSON",
        ),
    ] {
        let error = parsers(&settings).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn any_line_gives_a_sound_map_or_none() {
    let mut all = Vec::new();
    for quirks in ["none", "fluent_bit"] {
        for (kind, value) in [
            ("format", "json"),
            ("format", "logfmt"),
            ("format", "ltsv"),
            ("csv", "a"),
            ("regex", "(?<a>.*)"),
        ] {
            for (encoding, kind_of_a) in
                [("escaped", "integer"), ("escaped_utf8", "float"), ("mysql_quoted", "hex")]
            {
                let decode = json!([{ "field": "a", "as": encoding }, { "field": "a", "as": "json", "merge": true }]);
                let time = json!({ "field": "a", "format": ["%s%L%z", "iso8601", "%b%e%p"], "keep": true });
                let settings = json!({ kind: value, "quirks": quirks, "decode": decode, "time": time, "types": { "a": kind_of_a } });
                all.push(parsers(&settings).unwrap());
            }
        }
    }
    let pieces = "a a= a: \" ' \\ \\u \\ud83d \\U \\x { } {\"a\":\" \"} \t \n 1 99999999999 - . e é may +09 ,";
    let pieces: Vec<_> = pieces.split(' ').map(str::as_bytes).chain([&b" "[..], b"\xff"]).collect();
    let lines = prop::collection::vec(prop::sample::select(pieces), 0..10);
    proptest!(seeded(5000), |(line in lines)| {
        let mut scratch = Scratch::default();
        for parsers in &all {
            if let Some(parsed) = parsers.parse(&line.concat(), Time::EPOCH, &mut scratch).unwrap() {
                prop_assert!(msgpack::check(parsed.fields.encoded()).is_ok_and(Value::is_map));
            }
        }
    });
}
