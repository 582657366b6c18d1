//! Where a fluent.conf sends what fails.

use serde_json::json;

use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::records::{assert_each_once, numbered};
use crate::support::server::{Server, folder_with};
use crate::support::wait::assert_becomes;

const SOURCE: &str = "<source>\n@type forward\nbind 127.0.0.1\nport 0\n</source>\n";

fn output(mock: &MockBulk, buffer: &str) -> String {
    format!(
        "@type opensearch\nhosts {}\n<buffer>\nflush_mode immediate\n{buffer}\n</buffer>",
        mock.url
    )
}

fn start(text: &str) -> Server {
    Server::on_text(folder_with(&[]), &format!("{SOURCE}{text}"))
}

#[test]
fn the_error_label_gets_what_would_be_dead_letters() {
    let (logs, errors) = (MockBulk::start(), MockBulk::start());
    logs.answer(|_| Reply::Refuse(vec![(1, 400, "strict_dynamic_mapping_exception")]));
    let server = start(&format!(
        "<match long>\n@type rewrite_tag_filter\n<rule>\nkey log\npattern /(.+)/\ntag $1\n</rule>\n</match>\n\
        <match **>\n{}\n</match>\n<label @ERROR>\n<match **>\n{}\n</match>\n</label>",
        output(&logs, ""),
        output(&errors, ""),
    ));
    server.send("app", &numbered(0..3));
    server.send("long", &[json!({ "n": 3, "log": "x".repeat(2000) })]);
    assert_becomes("the failures", 2, || errors.stored().len());
    assert_each_once(&errors.stored(), [1, 3]);
    assert_each_once(&logs.stored(), [0, 2]);
    assert!(server.dead_letters().is_empty());
}

#[test]
fn a_secondary_takes_what_the_retries_do_not_deliver() {
    let (primary, secondary) = (MockBulk::down(), MockBulk::start());
    let server = start(&format!(
        "<match **>\n{}\n<secondary>\nhosts {}\n</secondary>\n</match>",
        output(&primary, "retry_wait 0.05\nretry_max_times 2"),
        secondary.url,
    ));
    server.send("app", &numbered(0..3));
    assert_becomes("the secondary", 3, || secondary.stored().len());
    assert_each_once(&secondary.stored(), 0..3);
}

#[test]
fn what_fluentd_would_discard_after_its_retries_is_kept() {
    let down = MockBulk::down();
    let server = start(&format!(
        "<match **>\n{}\n</match>",
        output(&down, "retry_wait 0.05\nretry_timeout 0.2")
    ));
    server.send("app", &numbered(0..3));
    assert_becomes("the dead letters", 3, || server.dead_letters().len());
}

#[test]
fn a_full_store_that_ignores_errors_holds_nobody_up() {
    let (down, healthy) = (MockBulk::down(), MockBulk::start());
    let server = start(&format!(
        "<match **>\n@type copy\n<store ignore_error>\n{}\n</store>\n<store>\n{}\n</store>\n</match>",
        output(&down, "total_limit_size 4k"),
        output(&healthy, ""),
    ));
    (0..100).for_each(|frame| server.send("app", &numbered(frame * 10..frame * 10 + 10)));
    assert_becomes("the healthy store", 1000, || healthy.stored().len());
}

#[test]
fn records_follow_their_buffer_path_to_a_new_host() {
    let (old, new) = (MockBulk::down(), MockBulk::start());
    let buffer = "@type file\npath buffers/logs";
    let server = start(&format!("<match app>\n{}\n</match>", output(&old, buffer)));
    server.send("app", &numbered(0..3));
    server.edit("logweir.yaml", |text| text.replace(&old.url, &new.url).replace("app>", "**>"));
    server.tool(&["reload"]).expect_success();
    assert_becomes("the new host", 3, || new.stored().len());
}
