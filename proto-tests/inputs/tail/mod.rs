//! The input `tail`.

mod dialects;
mod positions;
mod rotation;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::records::merged;
use crate::support::server::{Server, folder_with};
use crate::support::wait::wait_until;

const UNREAD: &str = "logweir_tail_unread_bytes";

fn inputs(settings: Value) -> Value {
    let settings = merged(json!({ "paths": ["*.log"], "rotate_wait": "1s" }), &settings);
    json!({ "inputs": { "files": { "tail": settings } } })
}

fn tailing(files: &[(&str, &str)], settings: Value) -> Server {
    Server::start_in(folder_with(files), inputs(settings))
}

fn append(path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
    File::options().create(true).append(true).open(path).unwrap().write_all(text.as_ref()).unwrap();
}

fn rename(server: &Server, from: &str, to: &str) {
    fs::rename(server.path(from), server.path(to)).unwrap();
}

/// The next messages, and any others that are stored by then.
#[track_caller]
fn messages(server: &mut Server, count: usize) -> Vec<String> {
    let documents = server.await_printed(count);
    documents.iter().map(|it| it["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn lines_lose_their_endings_and_a_last_one_waits_for_its_own() {
    let mut server = tailing(&[("a.log", "\u{feff}one\r\n\ntwo\nthr")], json!({}));
    assert_eq!(messages(&mut server, 2), ["one", "two"]);
    append(server.path("a.log"), b"ee \xff\n");
    assert_eq!(messages(&mut server, 1), ["three \u{fffd}"]);
}

#[test]
fn long_and_unmatched_lines_become_dead_letters_and_harm_no_others() {
    let text =
        format!("{}\nno\n{}\n{{\"message\":\"fine\"}}\n", "x".repeat(101), "y".repeat(1 << 20));
    let settings = json!({ "max_record_size": "100B", "parsers": ["json"] });
    let mut server = tailing(&[("a.log", &text)], settings);
    assert_eq!(messages(&mut server, 1), ["fine"]);
    let letters = server.dead_letters();
    let reasons = Vec::from_iter(letters.iter().map(|it| it["reason"].as_str().unwrap()));
    assert_eq!(reasons[..3], ["too_large", "unmatched", "too_large"]);
    let kept = letters.iter().map(|it| it["record"]["entry"].as_str().unwrap().len());
    assert_eq!(kept.sum::<usize>(), 101 + 2 + (1 << 20));
}

#[test]
fn only_plain_files_that_are_wanted_are_read_and_each_once() {
    let folder = folder_with(&[("skip.log", "no\n"), (".hidden.log", "no\n"), ("target", "yes\n")]);
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("folder.log")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe.log"), rustix::fs::Mode::RWXU).unwrap();
    append(path("packed.log"), b"\x1f\x8b\x08\n");
    for link in ["link.log", "twin.log"] {
        std::os::unix::fs::symlink("target", path(link)).unwrap();
    }
    let settings = json!({ "exclude": ["skip.*"], "path_key": "file", "offset_key": "at" });
    let mut server = Server::start_in(folder, inputs(settings));
    let expected = json!({ "message": "yes", "file": "link.log", "at": 0, "tag": "tail" });
    assert_eq!(super::timeless(server.await_printed(1)), [expected]);
    wait_until("two warnings", || server.log().matches("a file is not read").count() == 2);
}

#[test]
fn many_files_share_few_descriptors() {
    let folder = folder_with(&[]);
    (0..300).for_each(|number| append(folder.path().join(format!("{number}.log")), "same\n"));
    let mut server = Server::start_in(folder, inputs(json!({ "max_open_files": 8 })));
    assert_eq!(messages(&mut server, 300).len(), 300);
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
    let open = descriptors.flat_map(|it| fs::read_link(it.path()));
    assert!(open.filter(|path| path.extension().is_some_and(|it| it == "log")).count() <= 9);
    append(server.path("99.log"), "last\n");
    rename(&server, "99.log", "99.old");
    assert_eq!(messages(&mut server, 1), ["last"]);
}

#[test]
fn a_record_of_several_lines_outlasts_a_kill() {
    let settings = json!({ "record_start": "^S", "record_timeout": "1h" });
    let mut server = tailing(&[("a.log", "stray\nS1\n a\nS2\n b\n")], settings);
    assert_eq!(messages(&mut server, 2), ["stray", "S1\n a"]);
    server.await_metric(UNREAD, 6);
    server.kill();
    append(server.path("a.log"), " c\nS3\n");
    server.restart();
    assert_eq!(messages(&mut server, 1), ["S2\n b\n c"]);
    server.reload_with(inputs(json!({ "record_start": "^S", "record_timeout": "100ms" })));
    assert_eq!(messages(&mut server, 1), ["S3"]);
}
