//! `logweir check`, and what a bad configuration is told.

use crate::support::process::{Finished, run};
use crate::support::server::{folder_with, logweir};

const GOOD: &str = "\
inputs:
  agents:
    forward:
      listen: 127.0.0.1:0
routes:
  main:
    - match: kube.**
      lua: { script: filter.lua, call: filter }
    - match: kube.**
      rewrite_tag:
        - { field: $.namespace, pattern: '^(.+)$', tag: app.$1 }
    - to: [logs]
outputs:
  logs:
    opensearch:
      urls: [http://127.0.0.1:1]
      index: logs
http: { listen: '127.0.0.1:0' }
";
const SCRIPT: &str = "function filter(tag, time, record)\n  return 0\nend\n";

/// Runs the program in a folder with these files, and checks that it leaves nothing there.
fn run_on(arguments: &[&str], config: &str, script: &str) -> Finished {
    let folder = folder_with(&[("weir.yaml", config), ("filter.lua", script)]);
    let finished = run(logweir().current_dir(&folder).args(arguments).arg("weir.yaml"), "");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    finished
}

fn check(config: &str) -> Finished {
    run_on(&["check"], config, SCRIPT)
}

fn changed(old: &str, new: &str) -> String {
    assert!(GOOD.contains(old), "{old}");
    GOOD.replacen(old, new, 1)
}

fn as_windows_writes(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[track_caller]
fn assert_names(error: &str, line: usize, cause: &str) {
    let place = format!("weir.yaml:{line}:");
    assert!(error.contains(&place) && error.contains(cause), "no {place} and {cause:?} in {error}");
}

#[test]
fn a_good_file_passes_without_its_ports_being_opened() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = GOOD.replace("127.0.0.1:0", &taken.local_addr().unwrap().to_string());
    assert!(check(&config).expect_success().contains("weir.yaml"));
}

#[test]
fn files_from_windows_pass_and_keep_their_line_numbers() {
    run_on(&["check"], &as_windows_writes(GOOD), &as_windows_writes(SCRIPT)).expect_success();
    let error = check(&as_windows_writes(&changed("index:", "indx:"))).expect_failure();
    assert_names(&error, 17, "index");
}

#[test]
fn a_mistake_is_told_with_file_line_and_cause() {
    let cases = [
        ("inputs:", "imputs:", 1, "inputs"),
        ("forward:", "foward:", 3, "forward"),
        ("forward:", "kafka:", 3, "kafka"),
        ("listen:", "lisen:", 4, "listen"),
        ("127.0.0.1:0", "24224", 4, "HOST:PORT"),
        ("listen: 127.0.0.1:0", "max_frame_size: huge", 4, "size"),
        ("listen: 127.0.0.1:0", "tls: { cert: no.pem, key: no.pem }", 4, "no.pem"),
        ("listen: 127.0.0.1:0", "shared_key: { env: LOGWEIR_TEST_UNSET }", 4, "LOGWEIR_TEST_UNSET"),
        ("  main:", "  mian:", 2, "main"),
        ("- match:", "- mach:", 7, "match"),
        ("kube.**", "kube.{a", 7, "{"),
        ("lua:", "python:", 8, "python"),
        ("filter.lua", "absent.lua", 8, "absent.lua"),
        ("call: filter", "call: fliter", 8, "fliter"),
        ("^(.+)$", "^(.+$", 11, "parenthesis"),
        ("app.$1", "app.$2", 11, "$2"),
        ("$.namespace", "$.", 11, "$."),
        ("[logs]", "[log]", 12, "logs"),
        ("- to: [logs]", "- { match: app.**, to: [logs] }", 12, "must end"),
        ("- to: [logs]", "- copy_to: [logs]", 12, "must end"),
        ("- to: [logs]", "- to: [logs]\n    - drop: true", 13, "no record"),
        ("opensearch:", "opnsearch:", 15, "opensearch"),
        ("http://127.0.0.1:1", "opensearch", 16, "URL"),
        ("index: logs", "index: a/b", 17, "index name"),
        ("index: logs", "index: logs\n      index: again", 18, "index"),
        ("      index: logs", "\tindex: logs", 17, "tab"),
    ];
    for (old, new, line, cause) in cases {
        assert_names(&check(&changed(old, new)).expect_failure(), line, cause);
    }
}

#[test]
fn a_broken_script_is_told_with_its_own_line() {
    for (script, cause) in [
        ("function filter(tag, time, record)\n  return 0 0\nend\n", "filter.lua:2:"),
        ("\n\nerror('at load')\n", "filter.lua:3: at load"),
        ("require('absent')\n", "absent"),
        ("filter = 7\n", "function"),
    ] {
        assert_names(&run_on(&["check"], GOOD, script).expect_failure(), 8, cause);
    }
}

#[test]
fn the_server_refuses_a_bad_file_before_it_touches_the_disk() {
    let error = run_on(&["-c"], &changed("listen:", "lisen:"), SCRIPT).expect_failure();
    assert_names(&error, 4, "listen");
}

#[test]
fn a_missing_or_empty_file_is_named() {
    let error = run(logweir().args(["check", "absent.yaml"]), "").expect_failure();
    assert!(error.contains("absent.yaml"), "{error}");
    assert_names(&check("").expect_failure(), 1, "");
}

#[test]
fn errors_never_show_a_secret() {
    let listen = "listen: 127.0.0.1:0";
    for (old, new) in [
        (listen, "shared_kye: hunter2"),
        (listen, "shared_key: [hunter2]"),
        (listen, "shared_key: { hunter2 }"),
        (listen, "shared_key: { env: [hunter2] }"),
        (listen, "shared_key: \"hunter2"),
        (listen, "shared_key: hunter2: more"),
        (listen, "shared_key: *hunter2"),
        (listen, "shared_key: !hunter2"),
        (listen, "shared_key:hunter2"),
        (listen, "shared_key: hunter2\n      shared_key: hunter2"),
        (listen, "shared_key: hunter2\n      users: [{ password: hunter2 }]"),
        (listen, "shared_key: key\n      users: ['alice:hunter2']"),
        ("http://127.0.0.1:1", "'http://alice:hunter2@127.0.0.1:port'"),
        ("index: logs", "index: logs\n      password: hunter2"),
    ] {
        let error = check(&changed(old, new)).expect_failure();
        assert!(error.contains("weir.yaml:") && !error.contains("hunter2"), "{new}: {error}");
    }
}

#[test]
fn a_route_that_leads_back_to_itself_is_refused() {
    let circle =
        changed("    - to: [logs]\n", "    - to: [logs, other]\n  other:\n    - to: main\n");
    assert_names(&check(&circle).expect_failure(), 12, "circle");
    let again = changed("call: filter }\n", "call: filter }\n      on_error: main\n");
    assert_names(&check(&again).expect_failure(), 9, "fail here again");
}

#[test]
fn settings_without_their_kind_are_told_where_they_belong() {
    let nameless = changed("  agents:\n    forward:\n      listen", "  forward:\n    listen");
    assert_names(&check(&nameless).expect_failure(), 3, "a kind here, with its settings inside");
}
