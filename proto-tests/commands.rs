//! The commands other than `check`.

use serde_json::{Value, json};

use crate::support::mock_bulk::MockBulk;
use crate::support::net::ReservedPort;
use crate::support::process::{Finished, Process, run};
use crate::support::records::{assert_recent, numbered, numbers, padded, to_json_lines};
use crate::support::server::{ANY_PORT, Server, folder_with, logweir};
use crate::support::wait::wait_until;

fn send(address: &str, options: &[&str], input: &str) -> Finished {
    run(logweir().args(["send", "app.cli", "--to", address]).args(options), input)
}

#[test]
fn help_names_each_command_and_each_has_its_own() {
    let help = run(logweir().arg("--help"), "").expect_success();
    for command in ["check", "send", "status", "dead-letters"] {
        assert!(help.contains(command), "{help}");
        let own = run(logweir().args([command, "--help"]), "").expect_success();
        assert!(own.contains(&format!(" {command} ")), "{own}");
    }
}

#[test]
fn a_shell_completes_commands_and_flags() {
    let script = |shell| run(logweir().args(["completions", shell]), "").expect_success();
    for (typed, expected) in [("dead-letters rep", "replay\n"), ("drain --pat", "--patience\n")] {
        let tab = format!(
            "COMP_WORDS=(logweir {typed}) COMP_CWORD=2; _logweir logweir {}; echo ${{COMPREPLY[*]}}",
            typed.split(' ').rev().collect::<Vec<_>>().join(" "),
        );
        let bash = run(&mut std::process::Command::new("bash"), &(script("bash") + &tab));
        assert_eq!(bash.expect_success(), expected);
    }
    assert!(["zsh", "fish"].iter().all(|shell| script(shell).contains("dead-letters")));
}

#[test]
fn version_is_the_packages() {
    let version = run(logweir().arg("--version"), "").expect_success();
    assert_eq!(version, concat!("logweir ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn wrong_usage_exits_with_two() {
    for arguments in [&["chek"][..], &["check"], &["convert"], &["send"], &["--no-such-option"]] {
        let finished = run(logweir().args(arguments), "");
        assert_eq!((finished.code, &*finished.stdout), (Some(2), ""), "{arguments:?}");
        assert!(finished.stderr.contains("Usage:"), "{}", finished.stderr);
    }
}

#[test]
fn a_wrong_way_to_start_the_server_is_shown_the_right_one() {
    for word in ["run", "fluent.conf"] {
        let said = run(logweir().arg(word), "").stderr;
        assert!(said.contains("logweir [-c FILE] [OPTIONS]    to run the server"), "{said}");
    }
}

#[test]
fn convert_takes_the_file_of_the_flag_too() {
    let folder = folder_with(&[("fluent.conf", "<source>\n@type forward\n</source>\n")]);
    let convert = |words: &[&str]| run(logweir().current_dir(&folder).args(words), "");
    assert_eq!(
        convert(&["-c", "fluent.conf", "convert"]).expect_success(),
        convert(&["convert", "fluent.conf"]).expect_success()
    );
}

#[test]
fn a_command_that_finds_no_data_directory_says_how_to_name_one() {
    let folder = folder_with(&[]);
    for words in [&["status"][..], &["top"], &["tap", "a"], &["dead-letters", "ls"], &["drain"]] {
        let error = run(logweir().current_dir(&folder).args(words), "").expect_failure();
        assert!(error.contains("-c FILE") && error.contains("--data-dir DIR"), "{error}");
    }
}

#[test]
fn an_empty_list_of_dead_letters_is_said_to_be_empty() {
    let listed = Server::start(json!({})).tool(&["dead-letters", "ls"]);
    assert_eq!((&*listed.stdout, &*listed.stderr), ("", "no dead letters found\n"));
}

#[test]
fn send_delivers_json_lines_in_order() {
    let mut server = Server::start(json!({}));
    let records = padded(0..3000, 1000);
    send(server.address("forward"), &[], &to_json_lines(&records)).expect_success();
    let documents = server.printed();
    assert_eq!(numbers(&documents), Vec::from_iter(0..3000));
    assert_eq!(
        [&documents[0]["log"], &documents[0]["tag"]],
        [&records[0]["log"], &json!("app.cli")]
    );
    assert_recent(&documents[0]["@timestamp"]);
}

#[test]
fn send_takes_a_bom_crlf_blank_lines_and_a_missing_last_newline() {
    let mut server = Server::start(json!({}));
    send(server.address("forward"), &[], "\u{feff}{\"n\":0}\r\n\r\n{\"n\":1}").expect_success();
    assert_eq!(numbers(&server.printed()), [0, 1]);
}

#[test]
fn send_does_not_wait_for_the_end_of_its_input() {
    let mut server = Server::start(json!({}));
    let mut sender =
        Process::spawn(logweir().args(["send", "app", "--to", server.address("forward")]));
    sender.feed("{\"n\":0}\n");
    assert_eq!(numbers(&server.await_printed(1)), [0]);
    sender.finish().expect_success();
}

#[test]
fn send_names_bad_lines_and_delivers_the_others() {
    let mut server = Server::start(json!({}));
    let input = "{\"n\":0}\nnot json\n[1]\n{\"n\":3}\n";
    let error = send(server.address("forward"), &[], input).expect_failure();
    assert!(error.contains("line 2") && error.contains("line 3"), "{error}");
    assert_eq!(numbers(&server.printed()), [0, 3]);
}

#[test]
fn send_shakes_hands_and_says_why_it_is_refused() {
    let folder = folder_with(&[("key.txt", "from-a-file\n")]);
    let mut server = Server::with_input(
        "forward",
        json!({
            "shared_key": { "file": folder.path().join("key.txt") },
            "users": [{ "username": "alice", "password": "secret" }],
        }),
    );
    let attempt = |options: &[&str]| send(server.address("forward"), options, "{}\n");
    let login =
        |key, password| ["--shared-key", key, "--username", "alice", "--password", password];
    for (options, cause) in [
        (&[][..], "shared key"),
        (&login("wrong", "secret"), "shared_key"),
        (&login("from-a-file", "wrong"), "password"),
    ] {
        let error = attempt(options).expect_failure();
        assert!(error.contains(cause), "{error}");
    }
    attempt(&login("from-a-file", "secret")).expect_success();
    assert_eq!(server.printed().len(), 1);
}

#[test]
fn send_names_the_address_that_does_not_answer() {
    let port = ReservedPort::new();
    let error = send(&port.address(), &[], "{}\n").expect_failure();
    assert!(error.contains(&port.address()), "{error}");
}

#[test]
fn status_tells_what_is_queued_until_the_server_is_gone() {
    let mock = MockBulk::down();
    let mut server = Server::with_output(mock.output(json!({})));
    server.send("app", &numbered(0..7));
    let text = run(logweir().arg("status").env("LOGWEIR_DATA_DIR", server.data_dir()), "")
        .expect_success();
    let status: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(status["state"], "running");
    assert_eq!(status["pid"], server.pid());
    assert_eq!(status["queued_records"]["output.out"], 7);

    server.kill();
    let error = run(&mut server.command(&["status"]), "").expect_failure();
    assert!(error.contains(server.data_dir().to_str().unwrap()), "{error}");
}

#[test]
fn dead_letters_of_a_mistyped_directory_are_an_error_and_not_an_empty_list() {
    let folder = folder_with(&[]);
    let absent = folder.path().join("absent");
    let error = run(logweir().args(["dead-letters", "show", "--data-dir"]).arg(&absent), "")
        .expect_failure();
    assert!(error.contains("absent"), "{error}");
    assert!(!absent.exists());
}

#[test]
fn the_data_directory_comes_from_the_flag_the_environment_or_the_file() {
    let config = json!({
        "data_dir": "from-file",
        "http": { "listen": ANY_PORT },
        "inputs": { "forward": { "forward": { "listen": ANY_PORT } } },
        "routes": { "main": [{ "drop": true }] },
    });
    let variable = Some(("LOGWEIR_DATA_DIR", "from-environment"));
    for (flag, variable, expected) in [
        (Some("--data-dir=from-flag"), variable, "from-flag"),
        (None, variable, "from-environment"),
        (None, None, "from-file"),
    ] {
        let folder = folder_with(&[("weir.yaml", &config.to_string())]);
        let server = Process::spawn(
            logweir().current_dir(&folder).args(["-c", "weir.yaml"]).args(flag).envs(variable),
        );
        wait_until("the server to start", || server.stderr().contains("ready"));
        assert!(server.stderr().contains(expected), "{}", server.stderr());
        assert!(folder.path().join(expected).is_dir());
    }
}

#[test]
fn a_port_that_is_taken_stops_the_start_and_is_named() {
    let first = Server::start(json!({}));
    let config = json!({
        "http": { "listen": ANY_PORT },
        "inputs": { "forward": { "forward": { "listen": first.address("forward") } } },
        "routes": { "main": [{ "drop": true }] },
    });
    let folder = folder_with(&[("weir.yaml", &config.to_string())]);
    let error = run(logweir().current_dir(&folder).args(["-c", "weir.yaml"]), "").expect_failure();
    assert!(error.contains(first.address("forward")), "{error}");
}
