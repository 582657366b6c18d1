use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{
    APPLIED, CURRENT, REFUSED, Volume, await_field, outwait_the_rest, sample, watching, write,
};
use crate::support::mock_bulk::MockBulk;
use crate::support::process::run;
use crate::support::records::numbered;
use crate::support::server::{ANY_PORT, Server, folder_with, logweir};
use crate::support::wait::wait_until;

fn setting(field: &str, value: &str) -> String {
    format!(
        "function f(tag, time, record)\nrecord.{field} = {value}\nreturn 2, time, record\nend\n"
    )
}

fn through(script: impl serde::Serialize) -> Value {
    json!({ "routes": { "main": [{ "lua": { "script": script, "call": "f" } }, { "to": "out" }] } })
}

fn with_script(source: &str) -> Server {
    watching(Server::start_in(folder_with(&[("a.lua", source)]), through("a.lua")))
}

#[test]
fn a_script_follows_a_rewrite_and_a_rename_but_not_a_touch() {
    let mut server = with_script(&setting("v", "1"));
    write(&server, "a.lua", &setting("v", "2"));
    await_field(&mut server, "v", 2);
    write(&server, "a.lua~", &setting("v", "3"));
    std::fs::rename(server.path("a.lua~"), server.path("a.lua")).unwrap();
    await_field(&mut server, "v", 3);
    write(&server, "a.lua", &setting("v", "3"));
    outwait_the_rest();
    assert_eq!((server.metric(APPLIED), server.metric(REFUSED)), (2, 0));
}

#[test]
fn modules_follow_a_swap_whenever_they_are_required() {
    let early =
        format!("local early = require('early')\n{}", setting("v", "early .. require('late')"));
    for sandbox in [true, false] {
        let files = |a, b| [("a.lua", &*early), ("early.lua", a), ("late.lua", b)];
        let mut volume = Volume::new(&files("return 'a'", "return 'a'"));
        let mut config = through(volume.path("a.lua"));
        config["routes"]["main"][0]["lua"]["sandbox"] = json!(sandbox);
        let mut server = watching(Server::start(config));
        assert_eq!(sample(&mut server)["v"], "aa");
        volume.swap(&files("return 'a'", "return 'b'"));
        await_field(&mut server, "v", "ab");
        volume.swap(&files("return 'c'", "return return"));
        server.await_metric(CURRENT, 0);
        assert_eq!(sample(&mut server)["v"], "ab");
        volume.swap(&files("return 'c'", "return 'c'"));
        await_field(&mut server, "v", "cc");
        assert_eq!(server.metric(APPLIED), 2);
    }
}

#[test]
fn a_file_that_a_script_runs_follows_a_swap() {
    for call in ["dofile(FILE)", "loadfile(FILE)()"] {
        let mut volume = Volume::new(&[("v.lua", "return 1")]);
        let call = call.replace("FILE", &json!(volume.path("v.lua")).to_string());
        let script = format!("local v = {call}\n{}", setting("v", "v"));
        let step = json!({ "lua": { "code": script, "call": "f", "sandbox": false } });
        let mut server = watching(Server::with_route(json!([step, { "to": "out" }])));
        assert_eq!(sample(&mut server)["v"], 1);
        volume.swap(&[("v.lua", "return 2")]);
        await_field(&mut server, "v", 2);
    }
}

const FLUENTD: &str = "
<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>
<source>\n@type prometheus\nbind 127.0.0.1\nport 0\n</source>
@include VOLUME/*.conf
<match **>\n@type stdout\n<format>\n@type json\n</format>\n</match>
";

const FLUENT_BIT: &str = "
[SERVICE]\n  http_server on\n  http_listen 127.0.0.1\n  http_port 0
[INPUT]\n  name forward\n  alias forward\n  listen 127.0.0.1\n  port 0
@INCLUDE VOLUME/*.conf
[OUTPUT]\n  name stdout\n  match *\n  format json_lines
";

fn a_pattern_gains_and_loses_a_file(main: &str, filter: &str) {
    let [one, two] = ["one", "two"].map(|field| filter.replace("FIELD", field));
    let mut volume = Volume::new(&[("1.conf", &one)]);
    let main = main.replace("VOLUME", volume.folder.path().to_str().unwrap());
    let mut server = watching(Server::on_text(folder_with(&[]), &main));
    volume.swap(&[("1.conf", &one), ("2.conf", &two)]);
    await_field(&mut server, "two", "yes");
    volume.swap(&[("2.conf", &two)]);
    await_field(&mut server, "one", Value::Null);
    assert_eq!((server.metric(APPLIED), server.metric(REFUSED)), (2, 0));
}

#[test]
fn fluentds_includes_are_followed() {
    let filter =
        "<filter **>\n@type record_transformer\n<record>\nFIELD yes\n</record>\n</filter>\n";
    a_pattern_gains_and_loses_a_file(FLUENTD, filter);
}

#[test]
fn fluent_bits_includes_are_followed() {
    let filter = "[FILTER]\n  name modify\n  match *\n  add FIELD yes\n";
    a_pattern_gains_and_loses_a_file(FLUENT_BIT, filter);
}

#[test]
fn a_file_is_left_alone_while_its_writer_has_it_open() {
    let mut server = with_script(&setting("v", "1"));
    let mut file = std::fs::File::create(server.path("a.lua")).unwrap();
    file.write_all(setting("v", "'half'").as_bytes()).unwrap();
    outwait_the_rest();
    assert_eq!(sample(&mut server)["v"], 1);
    file.write_all(setting("v", "2").as_bytes()).unwrap();
    drop(file);
    await_field(&mut server, "v", 2);
    assert_eq!((server.metric(APPLIED), server.metric(REFUSED)), (1, 0));
}

#[test]
fn an_include_that_is_emptied_in_place_needs_a_reload_by_hand() {
    let folder = folder_with(&[("1.conf", "[FILTER]\n  name modify\n  match *\n  remove n\n")]);
    let mut server = watching(Server::on_text(folder, &FLUENT_BIT.replace("VOLUME/", "")));
    write(&server, "1.conf", "");
    server.await_metric(CURRENT, 0);
    assert_eq!(sample(&mut server)["n"], Value::Null);
    assert!(server.log().contains("1.conf was rewritten in place"));
    server.tool(&["reload"]).expect_success();
    assert_eq!((&sample(&mut server)["n"], server.metric(CURRENT)), (&json!(0), 1));
}

#[test]
fn a_refusal_ends_with_a_revert_or_with_a_file_that_only_it_names() {
    let mut server = with_script(&setting("v", "1"));
    server.rewrite(through("b.lua"));
    server.await_metric(CURRENT, 0);
    server.rewrite(through("a.lua"));
    server.await_metric(CURRENT, 1);

    write(
        &server,
        "b.lua",
        &setting("v", "m").replace("function", "local m = require('m') function"),
    );
    server.rewrite(through("b.lua"));
    server.await_metric(CURRENT, 0);
    assert_eq!(sample(&mut server)["v"], 1);
    write(&server, "m.lua", "return 2");
    await_field(&mut server, "v", 2);
    assert_eq!((server.metric(CURRENT), server.metric(REFUSED)), (1, 2));
}

#[test]
fn a_port_in_use_is_logged_once_and_tried_again() {
    let (server, taken) =
        (watching(Server::start(json!({}))), TcpListener::bind(ANY_PORT).unwrap());
    let listen = taken.local_addr().unwrap().to_string();
    server.rewrite(json!({ "inputs": {
        "forward": { "forward": { "listen": ANY_PORT } },
        "a_longer_name": { "otlp": { "listen": listen } },
    } }));
    server.await_metric(CURRENT, 0);
    outwait_the_rest();
    drop(taken);
    server.await_metric(CURRENT, 1);
    assert_eq!(server.log().matches("was not reloaded").count(), 1);
    std::net::TcpStream::connect(listen).unwrap();
}

#[test]
fn without_watching_a_script_waits_for_a_reload_and_a_secret_does_not() {
    for by_flag in [true, false] {
        let folder = folder_with(&[("a.lua", &setting("v", "FLB_ENV.KEY")), ("key", "one")]);
        let mut config = through("a.lua");
        config["routes"]["main"][0]["lua"]["env"] = json!({ "KEY": { "file": "key" } });
        config["watch"] = json!(by_flag);
        let server = Server::start_in(folder, config);
        let mut server = if by_flag { server } else { watching(server) };
        write(&server, "a.lua", &setting("v", "'by hand'"));
        write(&server, "key", "two");
        await_field(&mut server, "v", "two");
        server.tool(&["reload"]).expect_success();
        assert_eq!(sample(&mut server)["v"], "by hand");
    }
}

#[test]
fn the_other_dialects_can_turn_watching_off() {
    let fluentd = format!("<system>\nwatch false\n</system>{FLUENTD}");
    for text in [fluentd, FLUENT_BIT.replace("[SERVICE]", "[SERVICE]\n  watch off")] {
        let folder = folder_with(&[("main", &text)]);
        let converted = run(logweir().arg("convert").arg(folder.path().join("main")), "");
        assert!(converted.expect_success().lines().any(|line| line == "watch: false"));
    }
}

#[test]
fn neither_a_pipe_nor_the_servers_own_log_causes_a_reload() {
    let folder = folder_with(&[("a.lua", &setting("v", "FLB_ENV.PIPED .. 1")), ("log", "start\n")]);
    let mut server = Server::start_in(folder, json!({}));
    server.stop();
    let mut config = through("a.lua");
    config["routes"]["main"][0]["lua"]["env"] =
        json!({ "LOG": { "file": "log" }, "PIPED": { "file": "/dev/stdin" } });
    server.rewrite(config);
    let (twin, mut shell) = (server.watching_twin(), std::process::Command::new("bash"));
    shell.args(["-c", r#"exec "$@" < <(echo piped)"#, "-"]).arg(twin.get_program());
    server.restart_as(shell.args(twin.get_args()).arg("-o").arg(server.path("log")));
    write(&server, "a.lua", &setting("v", "FLB_ENV.PIPED .. 2"));
    await_field(&mut server, "v", "piped2");
    wait_until("the log to change", || {
        std::fs::read_to_string(server.path("log")).unwrap().contains("reloaded")
    });
    outwait_the_rest();
    assert_eq!((server.metric(APPLIED), server.metric(REFUSED)), (1, 0));
}

#[test]
fn a_changed_template_is_installed_before_the_next_record() {
    let mock = MockBulk::start();
    let body = |version| json!({ "index_patterns": ["logs"], "version": version }).to_string();
    let templates = json!([{ "name": "logs", "file": "logs.json", "overwrite": true }]);
    let config = json!({ "outputs": { "out": mock.output(json!({ "templates": templates })) } });
    let server = watching(Server::start_in(folder_with(&[("logs.json", &body(1))]), config));
    for version in [1, 2] {
        write(&server, "logs.json", &body(version));
        server.await_metric(APPLIED, version - 1);
        server.send("app", &numbered(0..1));
        server.drain();
        assert!(mock.take_requests().iter().any(|request| *request.body == body(version)));
    }
}

#[test]
fn a_file_that_is_abandoned_at_the_end_of_a_line_drops_no_record() {
    let whole = FLUENTD.replace("@include VOLUME/*.conf", "");
    let mut server = watching(Server::on_text(folder_with(&[]), &whole));
    write(&server, "logweir.yaml", &whole[..whole.find("<match").unwrap()]);
    server.await_metric(CURRENT, 0);
    assert_eq!(sample(&mut server)["n"], 0);
}

#[test]
fn a_filter_stays_in_force_when_its_included_file_vanishes() {
    let filter = "<filter **>\n@type record_transformer\n<record>\nv 1\n</record>\n</filter>\n";
    let text = FLUENTD.replace("VOLUME/*.conf", "filter.conf");
    let mut server = watching(Server::on_text(folder_with(&[("filter.conf", filter)]), &text));
    std::fs::remove_file(server.path("filter.conf")).unwrap();
    server.await_metric(CURRENT, 0);
    assert_eq!(sample(&mut server)["v"], "1");
    server.tool(&["reload"]).expect_success();
    assert!(sample(&mut server)["v"].is_null());
}
