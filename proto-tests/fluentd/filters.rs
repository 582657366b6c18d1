//! What the differential cases cannot show: metrics, crashes, the present time, and messages.

use serde_json::{Value, json};

use crate::support::mock_bulk::MockBulk;
use crate::support::process::run;
use crate::support::server::{Server, folder_with, logweir};
use crate::support::wait::assert_becomes;

const SOURCE: &str = "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>\n";

fn indexing(rules: &str, index: &MockBulk) -> Server {
    let port = index.url.rsplit(':').next().unwrap();
    let output = format!(
        "<match **>\n@type opensearch\nhost 127.0.0.1\nport {port}\ninclude_tag_key\ninclude_timestamp\n\
        flush_interval 0.05\n</match>\n"
    );
    Server::on_text(folder_with(&[]), &format!("{SOURCE}{rules}{output}"))
}

fn lines(texts: &[&str]) -> Vec<Value> {
    texts.iter().map(|log| json!({ "log": log })).collect()
}

fn stored(index: &MockBulk, count: usize) -> Vec<Value> {
    assert_becomes("the count of documents", count, || index.stored().len());
    index.stored()
}

#[test]
fn a_parsed_line_gets_the_present_time_and_a_bad_time_makes_a_dead_letter() {
    let (index, before) = (MockBulk::start(), jiff::Timestamp::now());
    let filter =
        "<filter **>\n@type parser\nkey_name log\nformat json\ntime_format %F\n</filter>\n";
    let server = indexing(filter, &index);
    server.send("app", &lines(&["words", r#"{"time":"soon"}"#, r#"{"a":1}"#]));

    let document = &stored(&index, 1)[0];
    assert_eq!(document["a"], 1);
    assert!(document["@timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= before);
    let letters = server.dead_letters();
    assert_eq!(letters.iter().map(|letter| &letter["reason"]).collect::<Vec<_>>(), ["bad_time"]);
}

#[test]
fn concat_outlives_a_crash_and_a_timeout_is_no_error() {
    let index = MockBulk::start();
    let filter = |interval| {
        format!(
            "<filter {interval}>\n@type concat\nkey log\nmultiline_start_regexp /^S/\nstream_identity_key id\n\
            flush_interval {interval}\n</filter>\n"
        )
    };
    let errors = "<label @ERROR>\n<match **>\n@type null\n</match>\n</label>\n";
    let mut server = indexing(&(filter("1h") + &filter("1s") + errors), &index);
    let line = |id, log| json!({ "id": id, "log": log });
    server.send("1h", &[line("a", "S1"), line("b", "S2"), line("a", "a")]);
    server.send("1h", &[line("b", "b")]);
    server.kill();
    server.restart();
    server.send("1h", &[line("b", "b2"), line("a", "S3"), line("b", "S4")]);
    server.send("1s", &lines(&["S5", "c"]));

    let mut texts: Vec<_> = stored(&index, 3).iter().map(|it| it["log"].to_string()).collect();
    texts.sort();
    assert_eq!(texts, [r#""S1\na""#, r#""S2\nb\nb2""#, r#""S5\nc""#]);
}

#[test]
fn the_parser_output_emits_under_a_new_tag_and_keeps_the_time() {
    let index = MockBulk::start();
    let rule = "<match raw.**>\ntype parser\nremove_prefix raw\nadd_prefix parsed\nkey_name log\n\
        format /^(?<time>\\d+) (?<text>.*)/\ntime_parse no\n</match>\n";
    let server = indexing(rule, &index);
    server.send("raw.app", &lines(&["other", "12 hello"]));

    let mut document = stored(&index, 1).remove(0);
    let time = document.as_object_mut().unwrap().remove("@timestamp").unwrap();
    assert!(time.as_str().unwrap().starts_with("2023-11-1"), "{time}");
    assert_eq!(document, json!({ "time": "12", "text": "hello", "tag": "parsed.app" }));
}

#[test]
fn every_faulty_filter_is_named_with_its_cause() {
    let faults = [
        ("parser\nkey_name log", "needs a <parse> section"),
        ("parser\nkey_name log\nformat jsno", "did you mean `json`"),
        ("parser\nkey_name log\nformat regexp", "`expression` is missing"),
        ("parser\nkey_name log\nformat json\nutc true\nlocaltime true", "contradict"),
        ("grep\n<regexp>\nkey log\n</regexp>", "`pattern` is missing"),
        ("concat\nkey log", "needs just one of `n_lines`"),
        ("concat\nkey log\nn_lines 2\ntimeout_label @GONE", "no <label @GONE>"),
        ("detect_exceptions\nremove_tag_prefix raw", "a filter keeps the tag"),
        ("rename_key\nreplace_rule1 (a) \\1", "${md[1]}"),
    ];
    let filters: String =
        faults.iter().map(|(body, _)| format!("<filter>\n@type {body}\n</filter>\n")).collect();
    let folder = folder_with(&[("fluent.conf", &format!("{SOURCE}{filters}"))]);
    let errors =
        run(logweir().current_dir(&folder).args(["check", "fluent.conf"]), "").expect_failure();
    assert_eq!(errors.matches("fluent.conf:").count(), faults.len(), "{errors}");
    faults.iter().for_each(|(_, cause)| assert!(errors.contains(cause), "{cause}: {errors}"));
}
