use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::eager;
use crate::support::forward::{Frame, entry, event_time};
use crate::support::records::{assert_each_once, from_json_lines, numbered, padded};
use crate::support::server::Server;

fn out(server: &Server) -> PathBuf {
    server.data_dir().with_file_name("out")
}

/// The files below `folder`, by their path from there. Those of gzip are unpacked.
pub fn files(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let paths = glob::glob(&format!("{}/**/*", folder.display())).unwrap().flatten();
    let read = |path: PathBuf| {
        let mut bytes = std::fs::read(&path).unwrap();
        if path.extension().is_some_and(|ending| ending == "gz") {
            let packed = std::mem::take(&mut bytes);
            std::io::copy(&mut flate2::read::MultiGzDecoder::new(&packed[..]), &mut bytes).unwrap();
        }
        (path.strip_prefix(folder).unwrap().display().to_string(), bytes)
    };
    paths.filter(|path| path.is_file() && !path.is_symlink()).map(read).collect()
}

#[test]
fn kills_neither_lose_nor_double_nor_tear_a_line() {
    let settings = json!({ "path": "out/${tag}.${part}.gz", "compression": "gzip", "parts": { "max_size": "8KiB" } });
    let mut output = eager("file", settings);
    output["batch"]["max_records"] = json!(40);
    let mut server = Server::with_output(output);
    for round in 0..8 {
        for (tag, start) in [("a", round * 1000), ("b", round * 1000 + 500)] {
            server.send(tag, &padded(start..start + 500, 200));
        }
        server.await_at_least("logweir_output_delivered_records_total", 1);
        server.kill();
        server.restart();
    }
    server.drain();
    let text: Vec<_> = files(&out(&server)).into_iter().flat_map(|(_, bytes)| bytes).collect();
    assert_each_once(&from_json_lines(str::from_utf8(&text).unwrap()), 0..8000);
}

#[test]
fn many_paths_stay_within_their_folder_and_keep_no_file_open() {
    let settings = json!({ "path": "out/${$.n}/${tag}", "permissions": { "files": "600" } });
    let server = Server::with_output(eager("file", settings));
    server.send("../../escape", &numbered(0..100));
    server.send(&"long".repeat(100), &numbered(0..1));
    server.drain();
    let found = files(&out(&server));
    assert!(found.len() == 100 && found.iter().all(|(name, _)| name.ends_with("/.._.._escape")));
    let mode = out(&server).join(&found[0].0).metadata().unwrap().permissions().mode();
    assert_eq!((mode & 0o777, server.dead_letters().len()), (0o600, 1));
    let mut open = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
    assert!(!open.any(|fd| fd.path().read_link().is_ok_and(|it| it.starts_with(out(&server)))));
}

#[test]
fn the_link_leads_to_the_newest_slice() {
    let settings = json!({ "path": "out/%H%M.log", "time_slice": "15m", "symlink": "out/now" });
    let server = Server::with_output(eager("file", settings));
    for seconds in [100, 1000, 200] {
        let entries = [entry(event_time(seconds, 0), &json!({}))];
        server.connect().send(&Frame::of_entries("app", &entries));
        server.drain();
    }
    let names: Vec<_> = files(&out(&server)).into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["0000.log", "0015.log"]);
    assert_eq!(out(&server).join("now").read_link().unwrap(), out(&server).join("0015.log"));
}

#[test]
fn records_wait_for_a_path_that_cannot_be_written() {
    let server = Server::with_output(eager("file", json!({ "path": "out/log" })));
    std::fs::write(out(&server), "in the way").unwrap();
    server.send("app", &numbered(0..3));
    server.await_at_least("logweir_output_failed_requests_total", 1);
    std::fs::remove_file(out(&server)).unwrap();
    server.drain();
    let text = std::fs::read_to_string(out(&server).join("log")).unwrap();
    assert_each_once(&from_json_lines(&text), 0..3);
}
