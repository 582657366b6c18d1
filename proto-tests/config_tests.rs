//! `logweir test`.

use crate::support::process::{Finished, run};
use crate::support::server::{folder_with, logweir};

const CONFIG: &str = r#"
inputs: { in: { forward: {} } }
routes:
  main:
    - { match: noise, drop: true }
    - lua: { call: f, code: "function f(t, s, r) r.twice = r.n * 2 return 2, s, r end" }
    - to: logs
outputs:
  logs: { opensearch: { urls: [{ env: LOGWEIR_TEST_UNSET }], index: "${tag}-%Y" } }
"#;

const TESTS: &str = r#"
config: conf/logweir.yaml
tests:
  - name: doubles
    send:
      - { tag: app, time: "2030-01-01T00:00:00.5Z", record: { n: 2, text: "2", deep: { a: 1 } } }
      - { tag: noise, record: {} }
    expect:
      logs:
        - { tag: app, index: app-2030, time: "2030-01-01T00:00:00.5Z", record: { twice: 4, n: 2, text: "2", deep: { a: 1 } } }
    dropped: 1
  - name: fails without n
    send: [{ tag: app, record: {} }]
    dead_letters: 1
"#;

fn with_change(old: &str, new: &str) -> Finished {
    assert!(TESTS.contains(old), "{old}");
    let folder =
        folder_with(&[("conf/logweir.yaml", CONFIG), ("t.yaml", &TESTS.replace(old, new))]);
    let finished = run(logweir().arg("test").arg(folder.path().join("t.yaml")), "");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    finished
}

#[test]
fn a_reader_that_has_left_does_not_change_the_exit_code() {
    for (tests, code) in [(TESTS.to_owned(), 0), (TESTS.replace("twice: 4", "twice: 5"), 1)] {
        let folder = folder_with(&[("conf/logweir.yaml", CONFIG), ("t.yaml", &tests)]);
        let (_, unread) = std::io::pipe().unwrap();
        let ended = logweir().arg("test").arg(folder.path().join("t.yaml")).stdout(unread).output();
        assert_eq!(ended.unwrap().status.code(), Some(code));
    }
}

#[test]
fn right_expectations_pass() {
    assert!(with_change("doubles", "doubles").expect_success().ends_with("2 passed, 0 failed\n"));
    with_change(
        "record: { twice: 4, n: 2, text: \"2\", deep: { a: 1 } }",
        "contains: { twice: 4 }",
    )
    .expect_success();
}

#[test]
fn each_difference_is_named() {
    for (old, new, said) in [
        ("twice: 4", "twice: \"4\"", "logs, record 1: record.twice: expected \"4\", found 4"),
        ("twice: 4, ", "", "record.twice: expected nothing, found 4"),
        ("twice: 4", "twice: 4, more: [1]", "record.more: expected [1], found nothing"),
        ("app-2030", "app", "index: expected \"app\", found \"app-2030\""),
        (
            "tag: noise, record: {}",
            "tag: app, record: { n: 1 }",
            "logs, record 2: was not expected",
        ),
        ("- { tag: app, time:", "- { tag: noise, time:", "logs, record 1: did not arrive"),
        ("dropped: 1", "dropped: 0", "dropped: expected 0, found 1"),
        ("dead_letters: 1", "dropped: 0", "arithmetic"),
    ] {
        let finished = with_change(old, new);
        assert!(
            finished.stdout.contains(said) && finished.stdout.ends_with("1 passed, 1 failed\n"),
            "{finished:?}"
        );
        finished.expect_failure();
    }
}

#[test]
fn a_test_that_cannot_fail_or_has_a_typo_is_an_error() {
    for blank in ["record: ", "contains: ", "contains: {}"] {
        with_change("record: { twice: 4, n: 2, text: \"2\", deep: { a: 1 } }", blank)
            .expect_failure();
    }
    assert!(with_change("    dead_letters: 1\n", "").expect_failure().contains("a test needs"));
    assert!(
        with_change("      logs:", "      log:").expect_failure().contains("did you mean `logs`")
    );
    assert!(with_change("dropped:", "droped:").expect_failure().contains("t.yaml:11:"));
}

#[test]
fn a_configuration_in_place_of_its_tests_is_recognised() {
    let folder = folder_with(&[("logweir.yaml", CONFIG)]);
    let error = run(logweir().current_dir(&folder).args(["test", "logweir.yaml"]), "");
    assert!(error.expect_failure().contains("logweir.yaml is a configuration"));
}
