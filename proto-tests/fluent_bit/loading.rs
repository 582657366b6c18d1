//! What Fluent Bit's files are told, and what they open.

use serde_json::{Value, json};

use crate::support::mock_bulk::MockBulk;
use crate::support::net::port_of;
use crate::support::otlp::{self, JSON};
use crate::support::process::{Finished, run};
use crate::support::records::{merged, numbered};
use crate::support::server::{Server, folder_with, logweir};

const CLASSIC: &str = "\
[SERVICE]
    Flush 5
    storage.sync full
@INCLUDE parts/*.conf
[OUTPUT]
    Name opensearch
    Match *
    HTTP_User elastic
    HTTP_Passwd hunter2
";
const INPUT: &str =
    "[INPUT]\n    Name forward\n    Shared_Key ${LOGWEIR_TEST_KEY}\n    Mem_Buf_Limit 5M\n";

fn on_files(command: &str, files: &[(&str, &str)]) -> Finished {
    let folder = folder_with(files);
    run(
        logweir()
            .current_dir(&folder)
            .env("LOGWEIR_TEST_KEY", "swordfish")
            .args([command, files[0].0]),
        "",
    )
}

fn on_classic(command: &str, text: &str) -> Finished {
    on_files(command, &[("main.conf", text), ("parts/input.conf", INPUT)])
}

#[test]
fn tuning_keys_get_one_notice() {
    let checked = on_classic("check", CLASSIC);
    assert_eq!(checked.stderr.lines().count(), 1, "{}", checked.stderr);
    assert!(checked.stderr.contains("flush, mem_buf_limit, storage.sync"), "{}", checked.stderr);
    checked.expect_success();
}

#[test]
fn a_file_as_people_type_it_converts_like_a_clean_one() {
    let clean = on_classic("convert", CLASSIC).expect_success();
    for typed in [
        format!("\u{feff}{}", CLASSIC.replace('\n', "\r\n")),
        CLASSIC.replace("[SERVICE]", "[SERVICE] # not the rest").replace('\n', "\r"),
        CLASSIC
            .replace("    ", "\t")
            .replace("Name ", "NAME\t\t")
            .replace("opensearch", "OpenSearch"),
        CLASSIC
            .replace('\n', "  \n")
            .replace("[OUTPUT]", "  [output] # the cluster")
            .replace("@INCLUDE", "@include"),
    ] {
        assert_eq!(on_classic("convert", &typed).expect_success(), clean, "{typed}");
    }
}

#[test]
fn unknown_keys_of_a_multiline_parser_and_its_rules_get_notices() {
    let file = "\
multiline_parsers:
  - name: own
    type: regex
    skip_empty_lines: on
    rules: [{ state: start_state, regex: /a/, next_state: start_state, colour: red }]
pipeline:
  inputs: [{ name: forward }]
  filters: [{ name: multiline, match: '*', multiline.parser: own, multiline.key_content: log }]
  outputs: [{ name: stdout, match: '*' }]
";
    let checked = on_files("check", &[("main.yaml", file)]);
    for key in ["skip_empty_lines", "colour"] {
        assert!(
            checked.stderr.contains(&format!("no effect: unknown key {key:?}")),
            "{}",
            checked.stderr
        );
    }
    checked.expect_success();
}

#[test]
fn convert_prints_no_secret() {
    let converted = on_classic("convert", CLASSIC);
    let all = format!("{}{}", converted.stdout, converted.stderr);
    assert!(!all.contains("hunter2") && !all.contains("swordfish"), "{all}");
    assert!(
        converted.stdout.contains("env: LOGWEIR_TEST_KEY")
            && converted.stdout.contains("env: HTTP_PASSWD_9")
    );
    assert!(
        converted.stderr.contains("main.conf:9:") && converted.stderr.contains("HTTP_PASSWD_9")
    );
}

#[test]
fn every_line_that_needs_a_change_is_listed_at_once() {
    let more = "    Upstream nodes.conf\n    Indx logs\n[INPUT]\n    Name systemd\n    Read_From_Tail On\n\
                [FILTER]\n    Name rewrite_tag\n    Match *\n    Rule $a b\n[CUSTOM]\n    Name calyptia\n@INCLUDE absent.conf\n";
    let error = on_classic("check", &format!("{CLASSIC}{more}")).expect_failure();
    let expected = [
        (10, "upstream"),
        (11, "`index`"),
        (13, "forwards here"),
        (18, "a new tag"),
        (19, "CUSTOM"),
        (21, "absent.conf"),
    ];
    assert_eq!(error.lines().count(), expected.len(), "{error}");
    for (said, (line, cause)) in error.lines().zip(expected) {
        assert!(said.contains(&format!("main.conf:{line}:")) && said.contains(cause), "{error}");
    }
}

#[test]
fn faults_that_only_the_stages_find_are_listed_at_once_too() {
    let more = "[FILTER]\n    Name grep\n    Match *\n    Regex a (\n[FILTER]\n    Name modify\n    Match *\n    Remove_regex [\n";
    let error = on_classic("check", &format!("{CLASSIC}{more}")).expect_failure();
    assert!(error.contains("main.conf:13:") && error.contains("main.conf:17:"), "{error}");
}

#[test]
fn lines_that_would_leak_or_do_nothing_are_refused() {
    for (more, cause) in [
        (
            "[FILTER]\n    Name record_modifier\n    Mach *\n    Remove_key password\n",
            "needs `match`",
        ),
        ("    Host user:hunter2@example.test\n", "just a host"),
        ("    HTTP_Passwd=hunter2 x\n", "unknown key"),
        ("    Write_Operation upsert\n", "needs `id_key`"),
        ("[INPUT] Name forward\n", "end of the line"),
    ] {
        let error = on_classic("convert", &format!("{CLASSIC}{more}")).expect_failure();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    let tabbed = on_files("convert", &[("a.yaml", "pipeline:\n\tinputs: []\n")]).expect_failure();
    assert!(tabbed.contains("a.yaml:2:"), "{tabbed}");
}

#[test]
fn secrets_in_equal_lines_of_two_files_get_a_variable_each() {
    let output = "[OUTPUT]\n    Name es\n    Match *\n    HTTP_User u\n    HTTP_Passwd p\n";
    let files = [("main.conf", "@INCLUDE *.part\n"), ("a.part", output), ("b.part", output)];
    let converted = on_files("convert", &files).expect_success();
    assert!(
        converted.contains("env: HTTP_PASSWD_5\n") && converted.contains("env: HTTP_PASSWD_5_2\n")
    );
}

#[test]
fn credentials_from_unset_variables_mean_no_authentication() {
    let optional = CLASSIC
        .replace("elastic", "${LOGWEIR_TEST_UNSET}")
        .replace("hunter2", "${LOGWEIR_TEST_UNSET}");
    let checked = on_classic("check", &optional);
    assert!(checked.stderr.contains("LOGWEIR_TEST_UNSET"), "{}", checked.stderr);
    checked.expect_success();
}

#[test]
fn a_shared_key_from_an_unset_variable_does_not_open_the_input() {
    let error =
        on_files("check", &[("a.conf", &INPUT.replace("TEST_KEY", "TEST_UNSET"))]).expect_failure();
    assert!(error.contains("a.conf:3:") && error.contains("LOGWEIR_TEST_UNSET"), "{error}");
}

#[test]
fn two_stars_in_an_include_mean_what_one_does() {
    let convert = |text: &str| on_classic("convert", text).expect_success();
    assert_eq!(convert(&CLASSIC.replace("*.conf", "**.conf")), convert(CLASSIC));
}

#[test]
fn a_key_of_a_refused_family_gets_its_advice() {
    let text = "[INPUT]\n    Name dummy\n    Interval_Sec 5\n";
    let errors = on_classic("check", text).expect_failure();
    assert!(errors.contains(":3:5: `interval_sec` is not supported; `rate`"), "{errors}");
}

#[test]
fn a_file_that_includes_itself_is_refused() {
    assert!(
        on_files("check", &[("a.conf", "@INCLUDE a.conf\n")]).expect_failure().contains("twice")
    );
    assert!(
        on_files("check", &[("a.yaml", "includes: [a.yaml]\n")]).expect_failure().contains("twice")
    );
}

/// With the inputs `forward` and `otlp`, and metrics.
fn start(otlp: Value, outputs: Value) -> Server {
    let input = |name: &str, alias: &str| json!({ "name": name, "alias": alias, "listen": "127.0.0.1", "port": 0 });
    let otlp = merged(input("opentelemetry", "otlp"), &otlp);
    Server::on_file(
        folder_with(&[]),
        &json!({
            "service": { "http_server": true, "http_listen": "127.0.0.1", "http_port": 0 },
            "pipeline": { "inputs": [input("forward", "forward"), otlp], "outputs": outputs },
        }),
    )
}

#[test]
fn only_records_that_went_nowhere_count_as_dropped() {
    let output = |pattern| json!({ "name": "stdout", "match": pattern, "format": "json_lines", "json_date_format": "epoch" });
    let mut server = start(json!({}), json!([output("a*"), output("ab")]));
    ["a", "ab", "b"].iter().for_each(|tag| server.send(tag, &numbered(0..1)));
    assert_eq!(server.printed(), vec![json!({ "n": 0, "date": 1_700_000_000 }); 3]);
    assert_eq!(server.metric(r#"logweir_step_dropped_records_total{step="unmatched"}"#), 1);
    assert_eq!(server.metric("logweir_step_created_records_total"), 1);
    assert_eq!(server.get("/api/v1/health").status, 200);
}

#[test]
fn otlp_records_get_fluent_bits_tag_and_shape() {
    let mock = MockBulk::start();
    let output =
        json!({ "name": "opensearch", "match": "v1_logs", "port": port_of(&mock.url[7..]) });
    let mut server = start(json!({ "logs_body_key": "body" }), json!([output]));
    let record = json!({ "timeUnixNano": "1700000000123456789", "severityText": "INFO", "body": { "kvlistValue": { "values": [{ "key": "a", "value": { "intValue": 1 } }] } } });
    let request = json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [record] }] }] });
    otlp::export(&server, &[JSON], request.to_string().as_bytes());
    server.stop();
    assert_eq!(
        mock.stored(),
        [json!({ "body": { "a": 1 }, "@timestamp": "2023-11-14T22:13:20.123Z" })]
    );
}

#[test]
fn an_id_from_the_record_stands_unless_it_cannot_be_one() {
    let mock = MockBulk::start();
    let output = json!({ "name": "es", "match": "*", "port": port_of(&mock.url[7..]), "id_key": "id", "pipeline": "a&b" });
    let server = start(json!({}), json!([output]));
    let ids = [json!("x\"\n"), json!("x\"\n"), json!(""), json!("y".repeat(513)), json!(7)];
    server.send("app", &ids.map(|id| json!({ "id": id })));
    server.await_metric("logweir_opensearch_id_conflicts_total", 1);
    let request = &mock.take_requests()[0];
    assert_eq!(request.ids.iter().map(String::len).collect::<Vec<_>>(), [3, 3, 22, 22, 22]);
    assert!(request.headers[":request"].contains("&pipeline=a%26b "));
}

#[test]
fn an_sts_endpoint_needs_no_scheme() {
    let text = "[OUTPUT]\n  name es\n  match *\n  aws_auth on\n  aws_region eu-west-1
  aws_role_arn role\n  aws_sts_endpoint sts.test\n";
    assert!(on_classic("convert", text).expect_success().contains("https://sts.test"));
}

#[test]
fn updates_and_cloud_credentials_reach_the_output() {
    let role = "AWS_Auth On\nAWS_Region eu-west-1\nAWS_Role_ARN arn:role\nHTTP_User unused";
    let cloud = "TLS On\nCloud_ID logs:Y2xvdWQudGVzdCRlcyRrYg==\nCloud_Auth elastic:hunter2";
    for (keys, expected) in [
        ("Id_Key id\nWrite_Operation Upsert", "action: upsert"),
        (role, "role_arn: "),
        (cloud, "basic_auth:"),
        ("HTTP_API_Key hunter2", "api_key:"),
    ] {
        let file = format!(
            "{}    {}\n",
            CLASSIC.split("    HTTP_User").next().unwrap(),
            keys.replace('\n', "\n    ")
        );
        on_classic("check", &file).expect_success();
        let converted = on_classic("convert", &file).expect_success();
        assert!(converted.contains(expected) && !converted.contains("hunter2"), "{converted}");
    }
}

#[test]
fn a_certificate_without_tls_is_an_error_unless_that_is_turned_off() {
    let text = format!("{CLASSIC}    tls.ca_file ca.pem\n");
    assert!(on_classic("check", &text).expect_failure().contains("`tls.ca_file` needs `tls on`"));
    on_classic("check", &format!("{text}    tls off\n")).expect_success();
}
