//! The output `arrow_file`, as pyarrow reads it.

use std::path::Path;
use std::process::Command;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::eager;
use crate::support::environment::service;
use crate::support::forward::{Frame, entry, event_time};
use crate::support::process::run;
use crate::support::records::{assert_each_once, numbered, padded};
use crate::support::server::{Server, folder_with, repository};

const DELIVERED: &str = "logweir_output_delivered_records_total";

fn pyarrow(python: &str, action: &str, file: &Path) -> Value {
    let script = repository().join("proto-tests/outputs/arrow.py");
    let printed = run(Command::new(python).arg(script).arg(action).arg(file), "").expect_success();
    serde_json::from_str(&printed).unwrap_or_default()
}

fn rows(python: &str, file: &Path) -> Vec<Value> {
    pyarrow(python, "read", file)["rows"].as_array().unwrap().clone()
}

#[test]
fn every_type_is_read_back_and_a_misfit_leaves_nothing() {
    let Some(python) = service("TEST_PYTHON") else { return };
    let columns = "ts=Timestamp,tag=Utf8,b=Bool,i=Int16;stat_enabled,u=Uint64;stat_enabled,h=Float16,\
        f=Float64;stat_enabled,d=Decimal(10,2);stat_enabled,t=Time,day=Date,s=Utf8,v6=Ipaddr6,v4=Ipaddr4";
    let settings =
        json!({ "path": "a", "schema_defs": columns, "ts_column": "ts", "tag_column": "tag" });
    let server = Server::with_output(eager("arrow_file", settings));
    let full = json!({
        "v4": "192.0.2.1", "b": true, "i": -7, "u": u64::MAX, "h": 1.5, "f": -0.25, "d": "12.5",
        "t": 3661, "day": "2024-02-29", "s": "é", "v6": "::1", "unknown": 1,
    });
    let misfit = json!({ "i": 999, "s": "gone", "v4": "nowhere" });
    for records in [vec![full, misfit, json!({ "i": "9", "f": -2, "s": [1] })], vec![json!({})]] {
        let entries: Vec<_> = records.iter().map(|it| entry(event_time(60, 5000), it)).collect();
        server.connect().send(&Frame::of_entries("app", &entries));
        server.drain();
    }
    let found = pyarrow(&python, "read", &server.path("a"));
    let first = json!({
        "ts": "1970-01-01 00:01:00.000005", "tag": "app", "b": true, "i": -7, "u": u64::MAX,
        "h": 1.5, "f": -0.25, "d": "12.50", "t": "01:01:01", "day": "2024-02-29", "s": "é",
        "v6": format!("{:032}", 1), "v4": "c0000201",
    });
    assert_eq!((&found["rows"][0], &found["batches"]), (&first, &json!(2)));
    assert_eq!([&found["rows"][1]["s"], &found["rows"][2]["s"]], [&json!("[1]"), &Value::Null]);
    let metadata = &found["metadata"];
    assert_eq!(metadata["i"], json!({ "min_values": "-7,null", "max_values": "9,null" }));
    assert_eq!(metadata["f"]["min_values"], format!("{},null", (-2_f64).to_bits() as i64));
    assert_eq!(metadata["d"]["max_values"], "1250,null");
    assert_eq!(metadata["v4"], json!({ "pg_type": "pg_catalog.inet" }));
    let letters = server.dead_letters();
    assert!(letters.len() == 1 && letters[0].to_string().contains("is not an IPv4 address"));
}

#[test]
fn kills_neither_lose_nor_double_a_row_though_the_path_changes() {
    let Some(python) = service("TEST_PYTHON") else { return };
    let mut output = eager("arrow_file", json!({ "path": "out/%p", "schema_defs": "n=Int64" }));
    output["batch"]["max_records"] = json!(40);
    let mut server = Server::with_output(output);
    for round in 0..6 {
        server.send("app", &padded(round * 1000..round * 1000 + 1000, 20));
        server.await_at_least(DELIVERED, 1);
        server.kill();
        server.restart();
    }
    server.drain();
    let files = server.path("out").read_dir().unwrap().flatten();
    assert_each_once(&files.flat_map(|it| rows(&python, &it.path())).collect::<Vec<_>>(), 0..6000);
}

#[test]
fn two_servers_append_to_a_file_of_pyarrows_while_it_is_read() {
    let Some(python) = service("TEST_PYTHON") else { return };
    let folder = folder_with(&[]);
    let file = folder.path().join("shared");
    pyarrow(&python, "write", &file);
    let settings = json!({ "path": file, "schema_defs": "n=Int64;stat_enabled" });
    let mut output = eager("arrow_file", settings);
    output["batch"]["max_records"] = json!(10);
    let servers = [(); 2].map(|()| Server::with_output(output.clone()));
    let locked = std::fs::File::options().write(true).open(&file).unwrap();
    fcntl_lock(&locked, FlockOperation::LockExclusive).unwrap();
    servers[0].send("app", &numbered(1..501));
    servers[1].send("app", &numbered(501..1001));
    assert_eq!(servers[0].metric(DELIVERED), 0);
    drop(locked);
    assert!((0..3).map(|_| rows(&python, &file).len()).is_sorted());
    servers.iter().for_each(Server::drain);
    assert_each_once(&rows(&python, &file), 0..1001);
    let least = pyarrow(&python, "read", &file)["metadata"]["n"]["min_values"].to_string();
    assert!(least.starts_with("\"null,") && least.split(',').count() == 101, "{least}");
}

#[test]
fn fluentds_section_sets_the_batch_and_signals_flush_it() {
    let Some(python) = service("TEST_PYTHON") else { return };
    let text = "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>
        <source>\n@type prometheus\nbind 127.0.0.1\nport 0\n</source>
        <match **>\n@type arrow_file\npath HERE/a\nschema_defs \"n=Uint32\"\nfilesize_threshold 16
        <buffer>\nflush_interval 1h\nchunk_limit_records 12000\n</buffer>\n</match>";
    let folder = folder_with(&[]);
    let text = text.replace("HERE", folder.path().to_str().unwrap());
    let mut server = Server::on_text(folder, &text);
    server.send("app", &numbered(0..12_000));
    server.await_metric(DELIVERED, 12_000);
    server.send("app", &numbered(12_000..12_001));
    crate::support::wait::wait_until("a flush", || {
        server.signal(Signal::USR1);
        server.metric(DELIVERED) == 12_001
    });
    server.send("app", &numbered(12_001..12_002));
    server.stop();
    let found = pyarrow(&python, "read", &server.path("a"));
    assert_eq!((&found["batches"], &found["types"]), (&json!(3), &json!(["uint32"])));
    assert_each_once(found["rows"].as_array().unwrap(), 0..12_002);
}

#[test]
fn what_the_plugin_takes_is_taken() {
    let Some(python) = service("TEST_PYTHON") else { return };
    for inject in [
        "<inject>\ntag_key from\ntime_key at\ntime_type unixtime\n</inject>",
        "tag_key from\ntime_key at\ntime_as_epoch true",
    ] {
        let folder = folder_with(&[]);
        let text = format!(
            "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>
            <source>\n@type prometheus\nbind 127.0.0.1\nport 0\n</source>
            <match **>\n@type arrow_file\npath {}/a%q\ntag_column absent\n{inject}
            schema_defs \"from=Utf8;stat_enabled,at=Int64,b=Bool;stat_enabled\"\n</match>",
            folder.path().display()
        );
        let mut server = Server::on_text(folder, &text);
        let entries = [entry(event_time(60, 5000), &json!({ "from": "old", "b": true }))];
        server.connect().send(&Frame::of_entries("app", &entries));
        server.stop();
        let found = pyarrow(&python, "read", &server.path("a0"));
        assert_eq!(found["rows"], json!([{ "from": "app", "at": 60, "b": true }]));
        assert_eq!(found["metadata"], json!({ "b": { "min_values": "1", "max_values": "1" } }));
    }
}

#[test]
fn the_example_turns_an_access_log_into_rows() {
    let Some(python) = service("TEST_PYTHON") else { return };
    let line =
        "192.0.2.1 - - [29/Feb/2024:09:00:00 +0900] \"GET /a HTTP/1.1\" 304 - \"-\" \"curl\"\n";
    let example = std::fs::read_to_string(repository().join("config/apache-arrow.conf")).unwrap();
    let folder = folder_with(&[("access.log", line)]);
    let text =
        example.replace("/apache2/", "/").replace("/var/log", folder.path().to_str().unwrap())
            + "<source>\n@type prometheus\nbind 127.0.0.1\nport 0\n</source>";
    let mut server = Server::on_text(folder, &text);
    server.await_metric("logweir_output_received_records_total", 1);
    server.stop();
    let file = server.path("arrow").read_dir().unwrap().next().unwrap().unwrap().path();
    let row = json!({
        "ts": "2024-02-29 00:00:00", "host": "192.0.2.1", "method": "GET", "path": "/a",
        "code": 304, "size": null, "referer": null, "agent": "curl",
    });
    assert_eq!(rows(&python, &file), [row]);
}
