use super::*;
use crate::testing::{batch, settings};

const RECORD: &str = r#"{"a":"x \"y\"\tz","tag":1,"n":null,"e":"","m":{"k":[1e-7]}}"#;

fn line_of(format: &str, tag: &str, record: &str) -> String {
    let (format, records) =
        (LineFormat::new(settings(format), "\n").unwrap(), batch(tag, &[record]));
    let mut out = Vec::new();
    format.writer().write(records.record(0), &mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn each_encoding_writes_awkward_values() {
    for (format, expected) in [
        ("json", r#"{"a":"x \"y\"\tz","tag":1,"n":null,"e":"","m":{"k":[1.0e-07]}}"#),
        ("ruby", r#"{"a"=>"x \"y\"\tz", "tag"=>1, "n"=>nil, "e"=>"", "m"=>{"k"=>[1.0e-07]}}"#),
        ("ltsv", "a:x \"y\" z\ttag:1\tn:\te:\tm:{\"k\"=>[1.0e-07]}"),
        ("logfmt", "a=\"x \\\"y\\\"\tz\" tag=1 n= e= m=\"{\\\"k\\\"=>[1.0e-07]}\""),
        (
            "{ record: csv, fields: [a, n, e, gone, '$.m.k[0]'] }",
            "\"x \"\"y\"\"\tz\",,\"\",,1.0e-07",
        ),
        ("{ record: csv, fields: [tag, n], quote_all: true, delimiter: ; }", "\"1\";\"\""),
        ("{ record: text, fields: [tag, gone, a] }", "1\t\tx \"y\"\tz"),
        ("{ record: text, values: json, fields: [a, n], delimiter: ',' }", r#""x \"y\"\tz",null"#),
    ] {
        assert_eq!(line_of(format, "t", RECORD), format!("{expected}\n"), "{format}");
    }
}

#[test]
fn a_line_has_time_tag_and_fields_around_the_record() {
    let format = "{ line: '${time} ${tag}: $$${$.tag} ${record}', time_format: '%T.%L %z',
        time_zone: '+09:00', record: text, fields: [a], trim_newline: true }";
    assert_eq!(
        line_of(format, "a\nb", r#"{"a":"x\r\n","tag":7}"#),
        "07:13:20.123 +0900 a\\u000ab: $7 x\n"
    );
}

#[test]
fn added_fields_replace_in_place_or_come_last() {
    let format = "{ add: { at: { time: '%s.%6N', as_number: true }, tag: '${tag}',
        nanos: { time: '%s%N', as_number: true }, day: { time: '%F', time_zone: '+09:00' } } }";
    assert_eq!(
        line_of(format, "t", r#"{"tag":1,"a":2,"tag":3}"#).trim_end(),
        r#"{"tag":"t","a":2,"at":1700000000.123456,"nanos":1700000000123456789,"day":"2023-11-15"}"#
    );
}

#[test]
fn a_setting_without_effect_is_an_error() {
    let error = LineFormat::new(settings("{ fields: [a] }"), "\n").err().unwrap();
    assert!(error.to_string().ends_with("`fields` has no effect with `record: json`"), "{error}");
}

#[test]
fn control_characters_cannot_reach_a_terminal() {
    let mut out = Vec::new();
    write_harmless(&mut out, "\x1b[2J\u{9b}é\x7f\ta\rb\r\n", &["\t", "\n", "\r\n"]);
    assert_eq!(out, "\\u001b[2J\\u009bé\\u007f\ta\\u000db\r\n".as_bytes());
}

#[test]
fn a_record_cannot_forge_a_line() {
    for (format, expected) in [
        ("logfmt", r"a\nb=x\r\ny"),
        ("ltsv", r"a\nb:x\r\ny"),
        ("text", r"x\r\ny"),
        ("{ single_field: text }", r"x\r\ny"),
        (r#"{ line: "${$['a\nb']}" }"#, r"x\r\ny"),
        ("csv", "\"x\r\ny\""),
        ("{ record: text, keep_line_breaks: true }", "x\r\ny"),
    ] {
        assert_eq!(
            line_of(format, "t", r#"{"a\nb":"x\r\ny"}"#),
            format!("{expected}\n"),
            "{format}"
        );
    }
}
