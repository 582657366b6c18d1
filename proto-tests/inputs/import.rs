//! `logweir buffer import`, on chunks that are written here as Fluentd does, and on its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::queued;
use crate::support::environment::peer;
use crate::support::forward::{Frame, entries, send_until_acked};
use crate::support::msgpack::pack;
use crate::support::net::{ReservedPort, port_of};
use crate::support::opensearch::OpenSearch;
use crate::support::process::{Process, run};
use crate::support::records::{assert_each_once, from_json_lines, gzip, numbered, numbers, padded};
use crate::support::server::{Server, folder_with, logweir};

const SOURCE: &str = "<source>\n@type forward\n@id forward\nbind 127.0.0.1\nport 0\n</source>\n";

/// Writes `FOLDER/PREFIX.qID.log` with its meta file.
fn chunk(folder: &Path, prefix: &str, tag: &str, count: usize, bytes: &[u8]) -> PathBuf {
    let path = folder.join(format!("{prefix}.q{:032x}.log", fastrand::u128(..)));
    let meta = pack(&json!({ "timekey": null, "tag": tag, "s": count, "c": 1_700_000_000 }));
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(&path, bytes).unwrap();
    let header = [&b"\xc1\0"[..], &(meta.len() as u32).to_be_bytes()].concat();
    std::fs::write(path.with_extension("log.meta"), [header, meta, b"rest".into()].concat())
        .unwrap();
    path
}

fn packed(records: &[Value]) -> Vec<u8> {
    entries(records).concat()
}

fn output(name: &str, lines: &str, down: &ReservedPort) -> String {
    let port = port_of(&down.address());
    format!(
        "<match {name}.**>\n@type opensearch\n@id {name}\nhost 127.0.0.1\nport {port}\n{lines}\n</match>\n"
    )
}

fn files_under(folder: &TempDir) -> usize {
    glob::glob(&format!("{}/**/*.*", folder.path().display())).unwrap().count()
}

/// `QUEUE TAG` for each record, in the order of their numbers.
fn places(mut records: Vec<Value>) -> Vec<String> {
    records.sort_by_key(|record| record["record"]["n"].as_u64());
    let text = |record: &Value, key| record[key].as_str().unwrap().to_owned();
    records.iter().map(|record| text(record, "queue") + " " + &text(record, "tag")).collect()
}

#[test]
fn a_running_server_reports_chunks_and_takes_each_to_its_output_past_the_filters() {
    let (buffers, down) = (folder_with(&[]), ReservedPort::new());
    let root = buffers.path();
    chunk(&root.join("a"), "buffer", "a.plain", 1, &packed(&numbered(0..1)));
    let members = [gzip(&packed(&numbered(1..2))), gzip(&packed(&numbered(2..3)))];
    chunk(&root.join("a/worker1"), "buffer", "", 2, &members.concat());
    std::fs::write(
        root.join("a/fsb.a%2Fsingle.b5f0c8e1a2b3c4d5e6f708192a3b4c5d6.buf"),
        packed(&numbered(3..4)),
    )
    .unwrap();
    std::fs::write(root.join("old.es.b.name.b513b61c9791029c2.buffer"), packed(&numbered(4..5)))
        .unwrap();
    let triple = pack(&json!(["b.own", 1_700_000_000, { "n": 5, "k": { "l": 1 } }]));
    std::fs::write(root.join("old.es..q513b61c9791029c3.buffer"), triple).unwrap();
    let config = [
        SOURCE.to_owned(),
        "<filter **>\n@type grep\n<exclude>\nkey n\npattern /./\n</exclude>\n</filter>\n"
            .to_owned(),
        output("a", &format!("<buffer>\n@type file\npath {}/a\n</buffer>", root.display()), &down),
        output(
            "b",
            &format!(
                "flatten_hashes true\nbuffer_type file\nbuffer_path {}/old.es.*.buffer",
                root.display()
            ),
            &down,
        ),
    ];
    let server = Server::on_text(folder_with(&[]), &config.concat());
    assert!(
        server.log().contains(&format!("logweir buffer import {}/a\"", root.display()))
            && server.log().contains("output=\"a\" chunks=3"),
        "{}",
        server.log()
    );

    let said = server.tool(&["buffer", "import", root.to_str().unwrap()]).expect_success();
    assert_eq!((said.as_str(), files_under(&buffers)), ("6 records imported from 5 chunks\n", 0));
    let records = queued(&server, 6);
    assert!(records.iter().any(|record| record["record"] == json!({ "n": 5, "k_l": 1 })));
    let expected = ["a a.plain", "a ", "a ", "a a/single", "b b.name", "b b.own"];
    assert_eq!(places(records), expected.map(|place| format!("output.{place}")));
}

#[test]
fn a_damaged_chunk_is_reported_and_left_and_its_neighbours_are_imported() {
    let buffers = folder_with(&[("notes.txt", "not a chunk")]);
    let (root, bytes) = (buffers.path(), packed(&numbered(100..103)));
    let printing = json!({ "stdout": {}, "fluentd_buffer": root });
    let damaged = [
        (
            chunk(root, "buffer", "a", 3, &bytes[..bytes.len() - 1]),
            "after 2 records, the next is cut short",
        ),
        (chunk(root, "buffer", "a", 4, &bytes), "it ends after 3 of its 4 records"),
        (
            chunk(root, "buffer", "a", 3, &[&bytes[..], &[0; 9]].concat()),
            "after 3 records, the entry is not an array",
        ),
        (chunk(root, "buffer", "a", 1, b"a,b\n"), "neither entries nor lines"),
    ];
    let text = b"2023-11-14T23:13:20+01:00\tapp\t{\"n\":2}\n{\"n\":3}\n";
    chunk(
        root,
        "buffer",
        "a",
        3,
        &packed(&[json!({ "n": 0 }), json!("no map"), json!({ "n": 1 })]),
    );
    chunk(root, "buffer", "a", 2, text);
    chunk(root, "buffer", "a", 0, b"");
    let mut server = Server::with_output(printing);
    assert_eq!(server.metric(r#"logweir_fluentd_chunks{output="out"}"#), 7);

    let said = server.tool(&["buffer", "import", root.to_str().unwrap()]).expect_failure();
    for (path, cause) in &damaged {
        let line = said.lines().find(|line| line.contains(path.to_str().unwrap()));
        assert!(line.is_some_and(|line| line.contains(cause)) && path.exists(), "{cause}: {said}");
    }
    let documents = server.printed();
    assert_each_once(&documents, 0..4);
    let mut formatted = documents.iter().filter(|document| document["n"].as_u64() > Some(1));
    assert!(formatted.all(|document| document["@timestamp"] == "2023-11-14T22:13:20.000000000Z"));
    assert_eq!(server.dead_letters()[0]["record"]["entry"][1], "no map");
    assert_eq!((server.metric("logweir_fluentd_chunks"), files_under(&buffers)), (4, 9));

    server.tool(&["buffer", "import", "--salvage", root.to_str().unwrap()]).expect_failure();
    assert_eq!((numbers(&server.printed()).len(), files_under(&buffers)), (8, 9));
}

#[test]
fn an_import_before_the_first_start_and_a_second_one_index_each_record_once() {
    let Some(cluster) = OpenSearch::find() else { return };
    let config = json!({
        "inputs": { "forward": { "forward": {} } },
        "routes": { "main": [{ "to": ["search", "other"] }] },
        "outputs": { "search": cluster.output(json!({})), "other": { "stdout": {} } },
    });
    let folder = folder_with(&[("logweir.yaml", &config.to_string())]);
    let path =
        chunk(&folder.path().join("old"), "buffer", "a", 3000, &packed(&padded(0..3000, 1000)));
    let import = |more: &[&str]| {
        run(
            logweir()
                .current_dir(&folder)
                .args(["-c", "logweir.yaml", "buffer", "import", "old"])
                .args(more),
            "",
        )
    };
    assert!(import(&[]).expect_failure().contains("name the output with --output"));
    assert!(import(&["--output", "serch"]).expect_failure().contains("search"));
    let open = std::fs::File::open(&path).unwrap();
    assert!(import(&["--output", "search"]).expect_failure().contains("stop Fluentd first"));
    drop(open);
    import(&["--output", "search", "--keep"]).expect_success();
    assert!(path.exists());
    import(&["--output", "search"]).expect_success();
    assert!(!path.exists());
    run(logweir().current_dir(&folder).args(["-c", "logweir.yaml", "drain"]), "").expect_success();
    assert_each_once(&cluster.documents(), 0..3000);
}

#[test]
fn the_chunks_of_a_killed_fluentd_are_imported() {
    let Some(program) = peer("FLUENTD") else { return };
    let (folder, port, down) = (folder_with(&[]), ReservedPort::new(), ReservedPort::new());
    let buffer = |keys: &str, lines: &str| {
        format!("verify_os_version_at_startup false\n<buffer {keys}>\n{lines}\n</buffer>")
    };
    let config = [
        "<system>\nroot_dir root\n</system>\n".to_owned(),
        SOURCE.replace("port 0", &format!("port {}", port_of(&port.address()))),
        output("a", &buffer("tag,time", "@type file\ntimekey 60\nchunk_limit_records 40"), &down),
        output("b", &buffer("tag", "@type file\npath old/b.*.buffer\ncompress gzip"), &down),
        output("c", &buffer("tag", "@type file_single\npath old/c"), &down),
    ];
    std::fs::write(folder.path().join("fluent.conf"), config.concat()).unwrap();
    let mut fluentd = Process::spawn(Command::new(program).current_dir(&folder).args([
        "--no-supervisor",
        "-c",
        "fluent.conf",
    ]));
    for (start, tag) in (0..).step_by(50).zip(["a.x", "a.x", "b.y", "b.y", "c.z/", "c.z/"]) {
        send_until_acked(&port.address(), &Frame::new(tag, &numbered(start..start + 50)));
    }
    fluentd.signal(Signal::KILL);
    fluentd.wait();

    let tool = |words: &[&str]| {
        run(logweir().current_dir(&folder).args(["-c", "fluent.conf"]).args(words), "")
    };
    assert!(tool(&["buffer", "import", "."]).expect_success().starts_with("300 records"));
    let records = from_json_lines(&tool(&["buffer", "cat"]).expect_success());
    assert!(
        records
            .iter()
            .all(|record| record["time"] == records[0]["time"]
                && record["time"] != record["received"])
    );
    let expected = ["output.a a.x", "output.b b.y", "output.c c.z/"].map(|place| [place; 100]);
    assert_eq!(places(records), expected.concat());
    assert!(tool(&["buffer", "import", "."]).expect_success().starts_with("0 records"));
}

#[test]
fn the_text_that_a_file_output_had_buffered_reaches_its_file_unchanged() {
    let formats = [
        ("usual", "", "2023-11-14T22:13:20+00:00\tapp\t{\"n\":1,\"f\":3.0}\n"),
        (
            "json",
            "format json\ninclude_time_key true",
            "{\"n\":1,\"time\":\"2023-11-14T22:13:20+00:00\"}\n",
        ),
        (
            "single",
            "<format>\n@type single_value\nmessage_key log\n</format>",
            "{\"log\": 1}\nplain\n",
        ),
    ];
    let folder = folder_with(&[]);
    let mut config = SOURCE.to_owned();
    for (name, lines, text) in formats {
        config += &format!(
            "<match {name}>\n@type file\npath {name}\nappend true\ntimezone +00:00\n{lines}\n</match>\n"
        );
        chunk(&folder.path().join(name), "buffer", "", 1, text.as_bytes());
    }
    std::fs::write(folder.path().join("fluent.conf"), config).unwrap();
    run(logweir().current_dir(&folder).args(["-c", "fluent.conf", "buffer", "import", "."]), "")
        .expect_success();
    for (name, _, text) in formats {
        assert_eq!(
            std::fs::read_to_string(folder.path().join(format!("{name}.20231114.log"))).unwrap(),
            text
        );
    }
}

#[test]
fn the_text_that_an_http_output_had_buffered_is_read_back() {
    let (folder, down) = (folder_with(&[]), ReservedPort::new());
    let mut config = SOURCE.to_owned();
    for (name, lines, text) in [
        ("a", "", "{\"n\":0}\n"),
        ("b", "json_array true", "{\"n\":1}\n,{\"n\":2}\n,"),
        ("c", "<format>\n@type single_value\n</format>", ",plain\n"),
    ] {
        config += &format!(
            "<match {name}>\n@type http\nendpoint http://{}/\n{lines}\n<buffer>\n@type file\npath old/{name}\n</buffer>\n</match>\n",
            down.address()
        );
        chunk(
            &folder.path().join("old").join(name),
            "buffer",
            name,
            text.matches('\n').count(),
            text.as_bytes(),
        );
    }
    std::fs::write(folder.path().join("fluent.conf"), config).unwrap();
    let tool = |words: &[&str]| {
        let mut command = logweir();
        command.current_dir(&folder).args(["-c", "fluent.conf", "buffer"]).args(words);
        run(&mut command, "").expect_success()
    };
    tool(&["import", "old"]);
    let records = from_json_lines(&tool(&["cat", "--tag", "**"]));
    let mut bodies: Vec<_> = records.iter().map(|it| it["record"].to_string()).collect();
    bodies.sort();
    assert_eq!(bodies, [r#"{"message":",plain"}"#, r#"{"n":0}"#, r#"{"n":1}"#, r#"{"n":2}"#]);
}

#[test]
fn the_only_output_does_not_get_the_chunks_of_a_removed_one_beside_its_own() {
    let config = "<match **>\n@type file\npath out\nappend true\n<buffer>\npath old/own\n</buffer>\n</match>";
    let folder = folder_with(&[("fluent.conf", &[SOURCE, config].concat())]);
    let paths = ["old/own/worker0", "old/removed", "moved"]
        .map(|place| chunk(&folder.path().join(place), "buffer", "a", 1, b"{}\n"));
    let import = |place| {
        run(
            logweir().current_dir(&folder).args(["-c", "fluent.conf", "buffer", "import", place]),
            "",
        )
    };
    assert!(import("old").expect_failure().contains("name the output with --output"));
    import("moved").expect_success();
    assert_eq!(paths.map(|path| path.exists()), [false, true, false]);
}
